"""Topics do not present an unknown order, grader or audit label as a known one."""

import pandas as pd
import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.analysis.topics.failures.baseline_changes import compare_with_baseline
from clash_core.rendering.charts.plots import build_chart
from tests.support.runs import build_full_episodes, build_verdict_rows
from tests.support.samples import ALPHA, HEADER, R02, load_table


@pytest.mark.parametrize(
    ("efforts", "expected_pairs"),
    [
        (["low", "high"], [["m (high)", "m (low)"]]),
        (["none", "512"], [["m (512)", "m (none)"]]),
        (["max", "512"], []),
        (["high", "auto"], []),
        (["auto", "default"], []),
    ],
)
def test_effort_pair_is_tested_only_if_order_of_its_efforts_is_known(efforts, expected_pairs):
    collection = load_table([["m", effort, R02, True] for effort in efforts], ["model", "effort", "task_id", "passed"])
    pairs = analyze_topic("effort", build_context(collection, {}))["pairs"].frame
    assert pairs[["a", "b"]].to_numpy().tolist() == expected_pairs


def test_checks_unnamed_check_is_not_counted_as_code_graded():
    rows = [
        ["m", "t1", 0, "required", True, "state_equals"],
        ["m", "t1", 1, "required", True, "semantic_match"],
        ["m", "t1", 2, "required", False, ""],
    ]
    result = analyze_topic("checks", build_context(load_table(rows, [*HEADER, "name"]), {}))
    assert result["rows"].frame["required"].tolist() == [1, 1]
    assert result["rows"].frame["check_pass_rate"].tolist() == [1, 1]
    assert "unnamed_checks" in [warning.code for warning in result.warnings]


def test_suspects_chart_of_other_corpus_shows_checks_as_not_audited():
    rows = [["m", task_id, index, "required", index == 0, 2] for task_id in ("t1", "t2") for index in (0, 1)]
    result = analyze_topic("suspects", build_context(load_table(rows, [*HEADER, "round_checks"]), {}))
    assert build_chart(TOPICS["suspects"].build_plot(result)).frame["series"].tolist() == ["Not audited"]


def test_compare_with_baseline_no_other_user_run_gives_empty_answer():
    collection = clash_core.load(ALPHA)
    context = build_context(collection, {"baseline": collection.runs[0].name}).replace_settings(published="compared")
    assert len(context.matrix.entries) == 1 + 13  # the baseline and the published models
    assert compare_with_baseline(context, context.matrix).answer == ""


def load_repeats_with_fits(fits):
    """Return a collection with one repeat of the model "m" for each result of the v8 test (`audit_fit`) in `fits`."""
    tables = [
        build_verdict_rows(build_full_episodes(number, model="m")[:30]).assign(repeat=f"r0{number}", audit_fit=fit)
        for number, fit in enumerate(fits, start=1)
    ]
    return clash_core.load(pd.concat(tables))


@pytest.mark.parametrize("fits", [("v8", "unconfirmed"), ("unconfirmed", "v8")])
def test_failures_of_group_warn_of_only_its_unconfirmed_repeat(fits):
    collection = load_repeats_with_fits(fits)
    result = analyze_topic("failures", build_context(collection, {}).replace_settings(average_repeats=True))
    locations = [warning.location for warning in result.warnings if warning.code == "audit_not_applicable"]
    assert locations == [collection.gradings[fits.index("unconfirmed")].name]


@pytest.mark.parametrize("fits", [("v8", "unconfirmed"), ("unconfirmed", "v8")])
def test_score_of_group_lists_audit_fit_of_every_repeat(fits):
    frame = clash_core.score(load_repeats_with_fits(fits), average_repeats=True)
    assert list(frame["audit_fit"]) == ["unconfirmed / v8"]
