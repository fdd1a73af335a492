"""The warnings and error counts that accompany a score."""

import math

import pytest

import clash_core
from clash_core.analysis.warnings import describe_differing_conditions
from tests.support.samples import load_table


def test_describe_differing_conditions_judge_named_none_keeps_its_name():
    rows = [["a", "d_r1", True, "none"], ["b", "d_r1", False, "judge-2"]]
    (warning,) = describe_differing_conditions(load_table(rows, ["model", "task_id", "success", "judge"]).gradings)
    assert "none for a" in warning


def test_score_repeat_without_provider_flags_has_unknown_provider_error_count():
    rows = [["m", "r01", "d_r1", True, False], ["m", "r02", "d_r1", False, ""]]
    collection = load_table(rows, ["model", "repeat", "task_id", "success", "provider_impacted"])
    (count,) = clash_core.score(collection, average_repeats=True)["provider_impacted"]
    assert math.isnan(count)


def test_score_later_repeat_without_check_counts_warns_of_unknown_checks():
    rows = [["m", "r01", "d_r1", 0, "required", False, 1], ["m", "r02", "d_r1", 0, "required", True, ""]]
    collection = load_table(rows, ["model", "repeat", "task_id", "check_index", "role", "passed", "round_checks"])
    frame = clash_core.score(collection, average_repeats=True)
    assert len(frame) == 1
    assert "unknown_required_checks" in [warning.code for warning in frame.attrs["warnings"]]


@pytest.mark.parametrize(("run_count", "expected_locations"), [(3, ["m0", "m1", "m2"]), (5, ["m0, m1, m2 and 2 more"])])
def test_score_provider_errors_share_one_warning_only_if_many_runs_have_them(run_count, expected_locations):
    rows = [[f"m{run}", f"d_r{index}", False, index == run] for run in range(run_count) for index in range(run_count)]
    frame = clash_core.score(load_table(rows, ["model", "task_id", "success", "provider_impacted"]))
    locations = [warning.location for warning in frame.attrs["warnings"] if warning.code == "provider_errors"]
    assert locations == expected_locations
    assert "d_r2" in frame.set_index("model")["note"]["m2"]
