"""Ranks, counts and sentences at ties, missing rounds and undecided rounds."""

import re

import numpy as np
import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.scores import round_outcomes, standing, what_if
from clash_core.analysis.scores.paper import build_paper_table
from clash_core.analysis.topics.domains import describe_extremes
from clash_core.examples.episodes import build_example_files
from clash_core.reference.benchmark import get_named_policy
from clash_core.scoring.arrays import Bounds
from tests.support.samples import ALPHA, BETA, HEADER, R02, build_rows, load_table, load_upload


def build_rows_with_missing_verdict():
    """Return the table rows of the sample run alpha, without the row of check 6 of `R02`."""
    return [row for row in build_rows() if row[1:3] != [R02, 6]]


def test_partial_standing_rate_equal_to_audited_model_is_joint_rank():
    published = build_context(clash_core.load(ALPHA), {}).replace_settings(published="context").published_context.matrix
    is_passed = published.passed.low[0] == 1
    is_failed_by_all = (published.passed.high == 0).all(axis=0)
    # 3 of 80 is 3.75%, halfway between two multiples of 0.1%.
    columns = [*np.flatnonzero(is_passed)[:3], *np.flatnonzero(is_failed_by_all)[:77]]
    rows = [["m", published.task_id[column], bool(is_passed[column])] for column in columns]
    context = build_context(load_table(rows, ["model", "task_id", "passed"]), {})
    assert standing.build_partial_standing_table(context).columns["place"][0].startswith("joint 1st")


def test_round_outcome_missing_round_counted_as_failed_has_no_check_counts():
    context = build_context(clash_core.load(ALPHA), {}).replace_settings(missing_fail=True, published="absent")
    task_id = next(task_id for task_id in context.matrix.task_id if task_id not in context.gradings[0].task_ids)
    (table,) = round_outcomes.build_round_outcome_tables(context, task_id)
    assert table.row_count == 1
    assert table.frame[["failed", "required"]].isna().all(axis=None)


def test_list_check_toggles_run_with_only_outcomes_has_no_toggle():
    context = build_context(load_table([["m", "t1", False]], ["model", "task_id", "passed"]), {})
    assert what_if.list_check_toggles(context, "t1", context.matrix.corpus[0]) == []


def test_describe_extremes_tied_minimum_and_undecided_maximum_names_all_three():
    rates = Bounds(np.array([0, 0, 0.5]), np.array([0, 0, 0.6]))
    assert re.findall("“(.)”", describe_extremes("m", np.array(["a", "b", "c"]), rates).lower()) == ["a", "b", "c"]


def test_describe_extremes_undecided_minimum_names_only_maximum():
    rates = Bounds(np.array([0, 0.1, 0.5]), np.array([0.2, 0.1, 0.5]))
    assert re.findall("“(.)”", describe_extremes("m", np.array(["a", "b", "c"]), rates).lower()) == ["c"]


def test_methods_paragraph_round_crashed_in_two_repeats_counts_two_episodes():
    rows = [["m", run, "t1", None, None, None, "boom"] for run in ("r01", "r02")]
    rows += [["m", run, "t2", 0, "required", run == "r01", None] for run in ("r01", "r02")]
    context = build_context(load_table(rows, ["model", "run", *HEADER[1:], "error"]), {})
    assert re.findall(r"(\d+) \w+ crashed", build_paper_table(context).metadata["methods"]) == ["2"]


@pytest.mark.parametrize("code", ["policy_not_applicable", "published_rates_only"])
def test_paper_table_warning_about_its_conservative_column_names_the_conservative_policy(code):
    """The selected policy is the default, so the warning must not appear to be about that one."""
    context = build_context(load_upload(build_example_files()), {}).replace_settings(published="compared")
    (warning,) = [warning for warning in build_paper_table(context).warnings if warning.code == code]
    assert "conservative policy" in warning


def test_paper_table_round_filter_reports_cost_of_scored_rounds():
    context = build_context(clash_core.load(BETA, tokens=True), {})
    context = context.replace_settings(prices=((context.gradings[0].run.id, (2, 10)),), rounds=frozenset([R02]))
    paper = build_paper_table(context)
    assert paper["runs"].columns["cost_usd"][0] == pytest.approx(0.10972)  # 0.26058 on all rounds that were run
    assert "run and scored" in paper.metadata["methods"]


@pytest.mark.parametrize(("code", "expected_titles"), [("missing_verdicts", ["Conservative"]), ("partial_run", [])])
def test_paper_table_warning_names_its_columns_unless_all_policies_have_it(code, expected_titles):
    rows = build_rows_with_missing_verdict()
    warnings = build_paper_table(build_context(load_table(rows), {})).warnings
    (warning,) = [warning for warning in warnings if warning.code == code]
    assert re.findall("“(.+?)”", warning) == expected_titles


def build_paper_table_with_policy_range():
    """Return a paper table with exact rates as published, and a range once the failed check 4 of `R02` is excluded."""
    rows = build_rows_with_missing_verdict()
    policy = get_named_policy().with_check((R02, 4), excluded=True)
    return build_paper_table(build_context(load_table(rows), {"policy": policy}))


def test_methods_paragraph_range_under_only_one_policy_is_explained():
    assert "undecided" in build_paper_table_with_policy_range().metadata["methods"]


def test_paper_table_range_under_only_one_policy_has_note():
    assert any("undecided" in note for note in build_paper_table_with_policy_range()["runs"].notes)
