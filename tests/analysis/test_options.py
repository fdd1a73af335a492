"""The options that commands and notebook functions share."""

import pytest

from clash_core.analysis.options import build_context
from tests.support.samples import load_table

COLUMNS = ["model", "effort", "task_id", "success"]


@pytest.mark.parametrize("names", [("batch", "m"), ("m", "batch")])
@pytest.mark.parametrize("option", ["labels", "groups"])
def test_build_context_overlapping_prices_apply_the_most_specific(option, names):
    collection = load_table([["m", "low", "d_r1", True], ["m", "high", "d_r1", False]], COLUMNS)
    batch_run, other_run = collection.runs
    options = {"labels": {batch_run.name: "batch"}} if option == "labels" else {"groups": {"batch": [batch_run.name]}}
    price_by_name = {"batch": (1, 5), "m": (2, 10)}
    context = build_context(collection, options, {name: price_by_name[name] for name in names})
    assert dict(context.settings.prices) == {batch_run.id: (1, 5), other_run.id: (2, 10)}
