"""The check families that changed against the baseline, with advice on those that got worse."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clash_core.analysis.comparison.changes import FamilyChange, compute_family_changes
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import ResultTable, rows_to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import pair_with_baseline
from clash_core.formatting import format_list, format_p_value, format_percent
from clash_core.scoring import families
from clash_core.stats.multiplicity import ALPHA

# A family's `z_score` is its standardized net change in passed checks, so a loss is negative. At or below this value it
# is a regression even without significance, which a sample or a run on few domains cannot reach.
_REGRESSION_Z_SCORE = -3
_ADVICE = frozendict(
    F1="Check that each message reaches the right recipient and states the value and the decision.",
    F2="Check that the report is written, and that it states the finding and its evidence.",
    F3="Make the agent open the assets that the round refers to before it answers.",
    F4="Make the agent copy exact values from the evidence into its report.",
    F5="Make the agent run the protocol command that the round asks for.",
    F6="Make the agent send its message before the deadline, with fewer or shorter waits.",
    other="Open the example episodes to see what these checks ask for.",
)


# The JSON key of each field of `_ChangeRow`.
_CHANGE_KEYS = (
    "model",
    "family",
    "baseline_fail_rate",
    "fail_rate",
    "change",
    "p_adjusted",
    "newly_failing",
    "newly_passing",
    "checks",
    "commonest",
    "advice",
)


class _ChangeRow(NamedTuple):
    """A row of the table "changes"."""

    model: str
    family: str
    baseline_fail_rate: float
    fail_rate: float
    change: float
    p_adjusted: float
    newly_failing: float
    newly_passing: float
    checks: int
    common_reasons: str  # the most common reasons of the new failures
    advice: str


class BaselineChanges(NamedTuple):
    """The comparison of some runs with the baseline. Every field is empty if there is no baseline."""

    tables: list[ResultTable]
    answer: str
    regressed: dict[str, list[str]]  # by run: the families with a regression, significant ones first, then by z-score


def compare_with_baseline(context: AnalysisContext, matrix: ScoreMatrix) -> BaselineChanges:
    """Return the changes by family of the user's entries of `matrix` against the baseline of `context`.

    Regressions (see `_is_regression`) come first, then other significant changes. A family with no changed check is
    omitted, and p is NaN if either side is a sample. The answer mentions entries that cannot be compared. If none can
    be, there is no table.
    """
    paired = pair_with_baseline(context, matrix)
    if paired is None:
        return BaselineChanges([], _describe_missing_comparison(context, matrix), {})
    baseline, *entries = paired.entries
    paired_context = context.restrict_to_named_rows(list(paired.names))
    # `paired` names a row after its group, which may differ from the name of that row in `matrix`.
    name_by_grading = {grading: entry.name for entry in matrix.entries for grading in entry.gradings}
    changes: list[tuple[str, FamilyChange]] = []
    for row, entry in enumerate(entries, start=1):
        name = name_by_grading.get(entry.grading, entry.name)
        is_tested = not paired.is_sample[[0, row]].any()
        for change in compute_family_changes(paired_context, baseline, entry):
            changes.append((name, change if is_tested else change._replace(p_adjusted=np.nan)))
    omissions = _describe_uncompared_entries(context, matrix, baseline.name, {name for name, _ in changes})
    if not changes:
        return BaselineChanges([], omissions, {})

    changes.sort(key=lambda item: (not _is_regression(item[1]), not item[1].p_adjusted < ALPHA, item[1].z_score))
    rows = [_build_change_row(name, change) for name, change in changes if change.newly_failing or change.newly_passing]
    regressed: dict[str, list[str]] = {}
    for name, change in changes:
        if _is_regression(change):
            regressed.setdefault(name, []).append(change.family)
    table = _build_changes_table(rows, baseline.name, show_runs=len(matrix.entries) > 1)
    return BaselineChanges([table], f"{_describe_top_change(rows, baseline.name)} {omissions}".strip(), regressed)


def _describe_uncompared_entries(
    context: AnalysisContext, matrix: ScoreMatrix, baseline_name: str, compared_names: set[str]
) -> str:
    """Return a sentence on the user's entries that are neither the baseline nor in `compared_names`, or "" if none."""
    names = [
        entry.name
        for entry in matrix.entries
        if not entry.is_published and entry.group != context.baseline_group and entry.name not in compared_names
    ]
    if not names:
        return ""
    return (
        f"The changes of {format_list(names)} against {baseline_name} are not known: "
        "no required check has a usable verdict on both sides."
    )


def _describe_missing_comparison(context: AnalysisContext, matrix: ScoreMatrix) -> str:
    """Return why `matrix` has no comparison with the baseline, or "" if there is no baseline or other user's run."""
    user_groups = {entry.group for entry in matrix.entries if not entry.is_published}
    if not context.baseline_group or user_groups <= {context.baseline_group}:
        return ""
    return f"Not compared with {context.baseline_group}: no scored round is shared."


def _is_regression(change: FamilyChange) -> bool:
    """Return whether `change` is a significant rise in failures, or its `z_score` is at most `_REGRESSION_Z_SCORE`."""
    return change.z_score <= _REGRESSION_Z_SCORE or (change.z_score < 0 and change.p_adjusted < ALPHA)


def _build_change_row(run_name: str, change: FamilyChange) -> _ChangeRow:
    """Return the row of `change` for the run `run_name`. Only a regression has advice."""
    return _ChangeRow(
        model=run_name,
        family=change.family,
        baseline_fail_rate=change.old_fail_rate,
        fail_rate=change.new_fail_rate,
        change=change.new_fail_rate - change.old_fail_rate,
        p_adjusted=change.p_adjusted,
        newly_failing=change.newly_failing,
        newly_passing=change.newly_passing,
        checks=change.checks,
        common_reasons=change.common_reasons,
        advice=_ADVICE[change.family] if _is_regression(change) else "",
    )


def _build_changes_table(rows: Sequence[_ChangeRow], baseline_name: str, *, show_runs: bool) -> ResultTable:
    """Return the table "changes". It displays the run column only if `show_runs`."""
    display_keys = ["family", "checks", "baseline_fail_rate", "fail_rate", "change", "p_adjusted"]
    if show_runs:
        display_keys.insert(0, "model")
    if any(row.advice for row in rows):
        display_keys.append("advice")
    note = (
        "Counts the required checks that both sides have, averaged over repeats, except those with a provider error "
        "or a grader error. p is from a sign-flip test on domains, with Holm's correction for one run's families. "
        "A comparison with a sample describes only its rounds, and is not tested."
    )
    title = f"What changed against {baseline_name}"
    columns = rows_to_columns(rows, _CHANGE_KEYS)
    return ResultTable("changes", title, columns, display_keys, [note if rows else "No compared check changed."])


def _describe_top_change(rows: Sequence[_ChangeRow], baseline_name: str) -> str:
    """Return sentences on the first of `rows`, which are in order of importance.

    If that row is neither a regression nor significant, the one sentence says that no family is.
    """
    if not rows:
        return f"No compared check changed against {baseline_name}."
    row = rows[0]
    if not row.advice and row.p_adjusted >= ALPHA:
        return f"No check family changed significantly against {baseline_name}."
    if not row.advice and np.isnan(row.p_adjusted):
        return f"No check family has a strongly one-sided loss against {baseline_name} (not tested)."
    finding = "not tested"
    if not np.isnan(row.p_adjusted):
        significance = "significant" if row.p_adjusted < ALPHA else "not significant"
        finding = f"{significance}, adjusted p = {format_p_value(row.p_adjusted)}"
    return (
        f"In {families.TITLES[row.family]}, {row.model} fails {format_percent(row.fail_rate)} of the checks, against "
        f"{format_percent(row.baseline_fail_rate)} for {baseline_name} ({finding}). {row.advice}"
    ).strip()
