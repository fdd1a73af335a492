"""A few of the judge's reasons for the checks that it failed."""

from collections import defaultdict

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.terminal_escapes import strip_escapes
from clash_core.analysis.failure_attribution import find_failed_checks, get_family_codes
from clash_core.analysis.results import ResultTable, rows_to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import select_spaced_examples
from clash_core.formatting import build_excerpt, to_printable
from clash_core.scoring import families
from clash_core.scoring.verdicts import Flag
from clash_core.scoring.votes import parse_judge_reason

_MAX_REASON_LENGTH = 300
_KEYS = ("model", "family", "task_id", "check_index", "reason")

type _ReasonRow = tuple[str, str, str, int, str]  # the values of `_KEYS`


def build_judge_reasons_table(context: AnalysisContext, matrix: ScoreMatrix) -> ResultTable:
    """Return a few distinct reasons for each entry of `matrix` and each family in which the judge failed a check."""
    rows = [row for entry in matrix.entries for row in _select_reasons(context, entry)]
    note = "Evenly spaced examples, not the most common reasons."
    if not rows:
        note = "No failed required check has a recorded reason from the judge."
    return ResultTable("reasons", "Some of the judge's reasons", rows_to_columns(rows, _KEYS), notes=[note])


def _select_reasons(context: AnalysisContext, entry: MatrixEntry) -> list[_ReasonRow]:
    """Return a few rows with distinct reasons for each family in which the judge failed a required check of `entry`.

    A check is omitted if it has a grader error or an empty reason, or if the harness failed it without calling the
    judge. A reason is truncated to `_MAX_REASON_LENGTH` characters.
    """
    rows_by_family: dict[str, dict[str, _ReasonRow]] = defaultdict(dict)  # the inner key is the reason
    for grading in entry.gradings:
        checks = grading.checks
        run_name = context.get_display_name(grading)
        family_codes = get_family_codes(grading)
        has_judge_reply = grading.is_judged & (checks.judge_invoked != Flag.NO) & (checks.ok != Flag.NO)
        for row in np.flatnonzero(find_failed_checks(context, grading) & has_judge_reply).tolist():
            reason = build_excerpt(strip_escapes(parse_judge_reason(checks.message[row])), 0, _MAX_REASON_LENGTH, 0)
            if reason:
                family = families.KEYS[family_codes[row]]
                task_id = grading.rounds.task_id[checks.round[row]]
                values = (run_name, family, task_id, int(checks.index[row]), to_printable(reason))
                rows_by_family[family].setdefault(reason, values)
    return [row for _, rows in sorted(rows_by_family.items()) for row in select_spaced_examples(list(rows.values()))]
