"""A round whose id is also a label of total rows, such as "mean", is not dropped."""

import pytest

from tests.support.samples import R02, R04, load_table

HEADER = ["task_id", "check_index", "role", "passed"]
CHECK_ROWS = [["sort", 0, "required", 1], ["mean", 0, "required", 0], ["sum", 0, "required", 0]]


def test_load_table_check_of_round_named_like_total_is_kept():
    assert load_table(CHECK_ROWS, HEADER).load_report.ignored_rows == []


def test_load_table_total_without_check_index_or_valid_role_is_ignored():
    total_rows = [["Total", "", "required", 1], ["Total", 3, 3, 1]]
    report = load_table([*CHECK_ROWS, *total_rows], HEADER).load_report
    assert report.ignored_rows == ["verdicts.csv, line 5", "verdicts.csv, line 6"]


@pytest.mark.parametrize("task_id", ["custom", "sort a list"])
def test_load_table_word_id_with_verdict_among_harness_ids_is_round(task_id):
    collection = load_table([[R02, "true"], [R04, "true"], [task_id, "false"]], ["task_id", "passed"])
    assert task_id in collection.gradings[0].task_ids
