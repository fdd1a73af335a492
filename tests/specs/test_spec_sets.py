"""Lookup of the specs of a set by short task id."""

import json

import pytest

from clash_core.specs.spec_sets import SpecSet
from clash_core.specs.task import parse_task


def build_spec(task_id, check_name):
    """Return a spec of `task_id` whose only check is named `check_name`."""
    spec_json = {"task_id": task_id, "ground_truth": {"evaluation_checks": [{"name": check_name}]}}
    return parse_task(json.dumps(spec_json).encode(), "specs.json").spec


@pytest.mark.parametrize(("check_name", "expected_ids"), [("first", ["custom_r01"]), ("second", [])])
def test_by_id_same_id_with_and_without_prefix_is_kept_only_with_equal_checks(check_name, expected_ids):
    specs = (build_spec("conflict_vlm_custom_r01", "first"), build_spec("custom_r01", check_name))
    assert list(SpecSet(specs).by_id) == expected_ids
