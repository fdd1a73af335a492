"""The typed frames agree with the scores and the files, and hold null for whatever is unknown."""

import pandas as pd
import pytest

import clash_core
from tests.support.samples import ALPHA, R02, RESULTS, V02, get_checks, read_episodes, read_written_steps
from tests.support.tables import build_sample_table, build_undecided_table


def test_dir_of_package_lists_every_public_name():
    assert set(clash_core.__all__) <= set(dir(clash_core))


@pytest.mark.parametrize(
    "options", [{}, {"policy": "conservative"}, {"policy": "upper_bound"}, {"missing": "fail"}, {"rounds": [R02]}]
)
def test_load_rounds_under_options_averages_to_the_scores(options):
    means = clash_core.load_rounds(RESULTS, **options).groupby("model")[["passed", "score"]].mean()
    scores = clash_core.score(RESULTS, **options).set_index("model")
    assert means["passed"].to_dict() == pytest.approx(scores["pass_rate"].to_dict())
    assert means["score"].to_dict() == pytest.approx(scores["mean_score"].to_dict())


@pytest.mark.parametrize(
    "key", ["passed", "score", "failed_checks", "steps", "duration_s", "provider_impacted", "stop_reason"]
)
def test_load_rounds_with_undecided_table_has_null(key):
    assert clash_core.load_rounds(build_undecided_table())[key].item() is pd.NA


def test_load_rounds_with_undecided_round_has_score_bounds():
    rounds = clash_core.load_rounds(build_undecided_table())
    assert rounds[["outcome", "score_min", "score_max"]].to_numpy().tolist() == [["undecided", 0.75, 1]]


def test_load_rounds_with_missing_fail_marks_absent_rounds():
    rounds = clash_core.load_rounds(ALPHA, missing="fail").query("outcome == 'missing'")
    assert len(rounds) == 600 - len(read_episodes(ALPHA))
    assert rounds["crashed"].isna().all()


def test_load_rounds_with_inapplicable_policy_has_null_outcomes():
    rounds = clash_core.load_rounds(build_sample_table(), policy="conservative")
    assert len(rounds) == 150
    assert rounds[["passed", "outcome"]].isna().all(axis=None)


def test_load_rounds_with_sampled_outcomes_marks_sample_and_counts_no_checks():
    rounds = clash_core.load_rounds(build_sample_table())
    assert rounds["sampled"].all()
    assert rounds[["required_checks", "failed_checks"]].isna().all(axis=None)


def test_load_checks_of_harness_run_equals_its_files():
    expected = {
        (episode["task_id"], index): (check["role"], check["passed"], check["message"])
        for episode in read_episodes()
        for index, check in enumerate(get_checks(episode))
    }
    checks = clash_core.load_checks(ALPHA).itertuples()
    assert {(row.task_id, row.check_index): (row.role, row.passed, row.message) for row in checks} == expected


def test_load_checks_under_policy_reproduces_round_outcomes_from_unexcluded_required_checks():
    checks = clash_core.load_checks(ALPHA, policy="conservative")
    passed = checks.query("role == 'required' and not excluded").groupby("task_id")["passed"].all()
    rounds = clash_core.load_rounds(ALPHA, policy="conservative").set_index("task_id")
    assert passed.to_dict() == rounds["passed"].to_dict()


def test_load_checks_with_sparse_table_has_nulls():
    checks = clash_core.load_checks(build_undecided_table())
    assert checks["passed"].tolist() == [True, pd.NA, True, True, True]
    assert checks[["ok", "judge_invoked", "pass_votes", "message"]].isna().all(axis=None)


def test_load_steps_of_harness_run_equals_its_files():
    steps = clash_core.load_steps(ALPHA, rounds=[R02])
    rows = steps[["action", "stdout", "stderr", "exit_code"]].to_dict("split")["data"]
    assert list(map(tuple, rows)) == read_written_steps(ALPHA, R02)
    assert steps["step_index"].tolist() == list(range(len(steps)))


@pytest.mark.parametrize(
    ("load_frame", "code"), [(clash_core.load_checks, "no_checks"), (clash_core.load_steps, "no_steps")]
)
def test_load_frame_with_only_outcomes_is_empty_and_typed(load_frame, code):
    frame = load_frame(build_sample_table())
    assert frame.empty
    assert frame.dtypes.to_dict() == load_frame(ALPHA).dtypes.to_dict()
    assert [warning.code for warning in frame.attrs["warnings"]] == [code]


@pytest.mark.parametrize(("grade", "expected"), [("C", True), ("I", False), ("N", False)])
def test_load_with_inspect_grade_gives_verdict(grade, expected):
    table = pd.DataFrame({"task_id": [V02], "passed": [grade]})
    assert clash_core.load_rounds(table)["passed"].tolist() == [expected]


def test_load_with_inspect_partial_grade_is_rejected():
    with pytest.raises(clash_core.InputError, match='"P"') as raised:
        clash_core.load(pd.DataFrame({"task_id": [V02], "passed": ["P"]}))
    assert raised.value.code == "load_failed"
