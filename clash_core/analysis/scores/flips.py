"""The rounds whose outcome a policy changes, and the excluded checks that cause each change."""

from collections import defaultdict

import numpy as np

from clash_core.analysis.check_descriptions import get_audit_label
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.outcomes import compute_outcome_names
from clash_core.analysis.results import ResultTable, rows_to_columns
from clash_core.formatting import format_count
from clash_core.scoring.arrays import Array
from clash_core.scoring.policy_names import AS_PUBLISHED
from clash_core.scoring.scorer import find_excluded_checks
from clash_core.scoring.verdicts import Verdict


def find_flipped_rounds(context: AnalysisContext) -> Array:
    """Return a mask of the matrix cells that are decided both as published and under the policy, and differ."""
    as_published = context.replace_settings(AS_PUBLISHED).matrix
    return np.asarray(np.abs(context.matrix.passed.exact - as_published.passed.exact) > 0)


def build_flips_table(context: AnalysisContext, run_name: str | None = None) -> ResultTable:
    """Return the rounds that the policy flips in the run `run_name`, or in all runs.

    A round that is undecided before or after is included if its missing verdicts could make it flip. A row has the
    outcomes `before` (as published) and `after`, and the excluded checks that cause the change. Repeats are not
    averaged.
    """
    context = context.replace_settings(average_repeats=False)
    after = context.matrix
    before = context.replace_settings(AS_PUBLISHED).matrix
    may_flip = (after.passed.undecided | before.passed.undecided) & (after.passed.high + before.passed.high > 0)
    is_flipped = (find_flipped_rounds(context) | may_flip) & after.is_scored[:, None]
    outcomes_before = compute_outcome_names(before)
    outcomes_after = compute_outcome_names(after)
    rows = []
    for row in after.get_rank_order() if run_name is None else [after.find_row(run_name)]:
        is_v8 = after.entries[row].grading.is_v8
        for column, indices in _find_causing_checks(context, row, is_flipped[row]).items():
            task_id = after.task_id[column]
            checks_text = "; ".join(
                f"{index}: {get_audit_label(task_id, index).lower()}" if is_v8 else str(index) for index in indices
            )
            outcomes = (outcomes_before[row, column], outcomes_after[row, column])
            rows.append((after.names[row], task_id, *outcomes, indices, checks_text))
    display_keys = ["task_id", "checks_text", "before", "after"]
    if run_name is None:
        display_keys.insert(0, "model")
    columns = rows_to_columns(rows, ["model", "task_id", "before", "after", "check_indices", "checks_text"])
    notes = ["Checks are numbered from 0, as in the task's spec."]
    return ResultTable("flips", "Rounds that the policy flips", columns, display_keys, notes)


def summarize_flips(context: AnalysisContext, name: str, table: ResultTable) -> str:
    """Return a sentence that counts the certain and the possible flips in `table`, the flips of the run `name`.

    `table` comes from `build_flips_table(context, name)`. For a run with no score, the sentence says so instead.
    """
    matrix = context.replace_settings(average_repeats=False).matrix
    if not matrix.is_scored[matrix.find_row(name)]:
        return f"{name} has no score under this policy, so its flips are not known."
    undecided_count = int(((table.columns["before"] == "undecided") | (table.columns["after"] == "undecided")).sum())
    sentence = f"This policy flips {format_count(table.row_count - undecided_count, 'round')} of {name}"
    return f"{sentence}, and perhaps {undecided_count:,} more, undecided." if undecided_count else f"{sentence}."


def _find_causing_checks(context: AnalysisContext, row: int, is_flipped: Array) -> dict[int, list[int]]:
    """Return, by matrix column, the indices of the excluded checks that can change an outcome of `row`.

    Only the columns in the mask `is_flipped` are considered. A column with no such check is omitted.
    """
    matrix = context.matrix
    grading = matrix.entries[row].grading
    checks = grading.checks
    check_columns = matrix.round_columns[grading][checks.round]
    # A round that loses its last required check flips because of checks that it had passed.
    affects_outcome = (checks.verdict != Verdict.PASS) | (matrix.has_no_checks[row, check_columns] == 1)
    is_cause = find_excluded_checks(grading, context.settings.policy) & affects_outcome & is_flipped[check_columns]
    indices_by_column = defaultdict(list)
    for check_row in np.flatnonzero(is_cause):
        indices_by_column[check_columns[check_row]].append(int(checks.index[check_row]))
    return indices_by_column
