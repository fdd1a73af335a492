"""The rounds that a run would gain by passing every check of one family."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import (
    find_failed_checks,
    find_rounds_gained,
    get_family_codes,
    summarize_pooled_failure_reasons,
)
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import (
    average_over_repeats,
    format_mean,
    format_mean_qualifier,
    select_spaced_examples,
)
from clash_core.formatting import format_count, format_list
from clash_core.scoring import families
from clash_core.scoring.arrays import Array
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading

_MAX_SUMMARIZED_FAMILIES = 3
MISSING_CHECK_NAMES_NOTE = "This needs failed checks with names. Add a name column, or load the task specs."


# The JSON key of each field of `_FixRow`.
_FIX_KEYS = (
    "model",
    "family",
    "rounds_gained",
    "rounds_gained_min",
    "rounds_gained_max",
    "failed",
    "commonest",
    "examples",
    "example_runs",
)


class _FixRow(NamedTuple):
    """A row of the table "fixes": what one run would gain by passing every check of one family."""

    model: str
    family: str
    rounds_gained: float  # NaN if the bounds differ
    rounds_gained_min: float
    rounds_gained_max: float
    failed: float  # the failed required checks of the family
    common_reasons: str  # the most common reasons of those failures
    examples: tuple[str, ...]
    example_runs: tuple[str, ...]


def build_fixes_table(
    context: AnalysisContext, matrix: ScoreMatrix, pooled_names: list[str], regressed: Mapping[str, Sequence[str]]
) -> ResultTable:
    """Return the table "fixes": by run and family, the failed rounds that would pass if the family's checks did.

    The summary counts only the runs `pooled_names`. `regressed` has, by run, the families that got worse than in the
    baseline, which are listed first. `context` must not average repeats.
    """
    rows = [row for entry in matrix.entries for row in _build_fix_rows(context, entry, regressed.get(entry.name, ()))]
    frame = pd.DataFrame(rows, columns=_FIX_KEYS)
    display_keys = ["family", "rounds_gained", "failed", "commonest", "examples"]
    if len(matrix.entries) > 1:
        display_keys.insert(0, "model")
    gradings = [grading for entry in matrix.entries for grading in entry.gradings]
    notes = [_build_fixes_note(context, gradings, has_rows=bool(rows))]
    if rows and len(gradings) > len(matrix.entries):
        notes.append(
            "For a group of repeats, rounds gained and failed checks are the mean per run. "
            "Reasons and grader errors are counted over all repeats."
        )
    if rows and (omitted_names := [entry.name for entry in matrix.entries if _lacks_check_names(entry)]):
        notes.append(f"Not counted, for lack of check names: {format_list(omitted_names)}.")
    summary = _describe_best_fixes(
        frame[frame["model"].isin(pooled_names)], format_mean_qualifier(matrix, pooled_names)
    )
    if regressed_rows := [row for row in rows if row.family in regressed.get(row.model, ())]:
        notes.append("The families that got worse than in the baseline are first.")
        if len(matrix.entries) == 1:
            title = families.TITLES[regressed_rows[0].family]
            summary = f"Start with {title}, which is worse than in the baseline. {summary}"
    return ResultTable("fixes", "What should be fixed?", to_columns(frame), display_keys, notes, summary.strip())


def _lacks_check_names(entry: MatrixEntry) -> bool:
    """Return whether some repeat of `entry` has no named check at all, although not all its rounds crashed."""
    return any(
        (grading.checks.family == Family.UNNAMED).all() and not grading.rounds.crashed.all()
        for grading in entry.gradings
    )


def _build_fix_rows(context: AnalysisContext, entry: MatrixEntry, regressed: Sequence[str]) -> list[_FixRow]:
    """Return a row for each family in which `entry` fails a required check, or [] if it lacks check names.

    The families `regressed` come first, in that order, and then the others by descending `rounds_gained_min`.
    """
    if _lacks_check_names(entry):
        return []
    failed = {grading: find_failed_checks(context, grading) for grading in entry.gradings}
    family_codes = np.unique(np.concatenate([get_family_codes(grading)[mask] for grading, mask in failed.items()]))
    rows = [_build_fix_row(context, entry, family, failed) for family in family_codes.tolist()]
    ranks = {family: rank for rank, family in enumerate(regressed)}
    return sorted(rows, key=lambda row: (ranks.get(row.family, len(ranks)), -row.rounds_gained_min, -row.failed))


def _build_fix_row(
    context: AnalysisContext, entry: MatrixEntry, family: int, failed: Mapping[Grading, Array]
) -> _FixRow:
    """Return the row of the `Family` code `family`. `failed` has each repeat's mask of failed required checks.

    Counts are means over the repeats of `entry`, except those in `common_reasons`, which are sums. The examples are
    rounds that may pass once `family` does, or if there are none, rounds that fail a check of `family`.
    """
    failed_in_family = {grading: mask & (get_family_codes(grading) == family) for grading, mask in failed.items()}
    gained = {grading: find_rounds_gained(context, grading, family) for grading in entry.gradings}
    min_gain, max_gain = average_over_repeats(entry, lambda grading: np.sum(gained[grading], axis=1)).tolist()
    run_by_task: dict[str, str] = {}  # one candidate episode per round
    for grading, mask in failed_in_family.items():
        round_rows = np.flatnonzero(gained[grading].high) if max_gain else np.unique(grading.checks.round[mask])
        run_by_task |= dict.fromkeys(grading.rounds.task_id[round_rows], context.get_display_name(grading))
    task_ids, run_names = zip(*select_spaced_examples(list(run_by_task.items())), strict=True)
    return _FixRow(
        model=entry.name,
        family=families.KEYS[family],
        rounds_gained=min_gain if min_gain == max_gain else np.nan,
        rounds_gained_min=min_gain,
        rounds_gained_max=max_gain,
        failed=average_over_repeats(entry, lambda grading: failed_in_family[grading].sum()).item(),
        common_reasons=summarize_pooled_failure_reasons(failed_in_family),
        examples=task_ids,
        example_runs=run_names,
    )


def _build_fixes_note(context: AnalysisContext, gradings: list[Grading], *, has_rows: bool) -> str:
    """Return the note that explains the table "fixes", or why it is empty.

    It also counts the required checks of `gradings` that ended in a grader error, if the table `has_rows`.
    """
    if not has_rows:
        if any(find_failed_checks(context, grading).any() for grading in gradings):
            return MISSING_CHECK_NAMES_NOTE
        return "No failed required check is recorded."
    note = "Rounds gained: the failed rounds that would pass if every check of the family did."
    error_counts = [context.count_grader_errors(grading, context.find_required_checks(grading)) for grading in gradings]
    if error_count := int(np.nansum(error_counts)):
        note += f" {format_count(error_count, 'failed check')} ended in a grader error: use `regrade --only-faults`."
    return note


def _describe_best_fixes(fixes: pd.DataFrame, mean_qualifier: str) -> str:
    """Return a sentence on the families in `fixes` that gain the most rounds, or "" if none gains any.

    Gains are summed over the runs in `fixes`. `mean_qualifier` is text that marks them as means over repeats, or "".
    """
    totals = fixes.groupby("family")[["rounds_gained_min", "rounds_gained_max"]].sum()
    totals = totals[totals["rounds_gained_max"] > 0].sort_values("rounds_gained_min", ascending=False, kind="stable")
    phrases = []
    for family, min_gain, max_gain in totals.head(_MAX_SUMMARIZED_FAMILIES).itertuples():
        gain = " to ".join(dict.fromkeys([format_mean(min_gain), format_mean(max_gain)]))
        phrases.append(f"{gain} for {families.TITLES[str(family)]}")
    if not phrases:
        return ""
    return f"Rounds gained by passing every check of one family{mean_qualifier}: {format_list(phrases)}."
