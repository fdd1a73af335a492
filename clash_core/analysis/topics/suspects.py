"""Checks that deserve a review: those that alone block passes, and those that no run passes."""

from functools import cache
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.check_descriptions import NOT_FLAGGED, get_audit_label
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import BarPlot
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.settings import AnalysisSettings
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    describe_missing_published_verdicts,
    find_recorded_rows,
    format_mean_count,
    format_mean_qualifier,
    format_pool_name,
    require_check_counts,
    select_loaded_entries,
)
from clash_core.errors import Diagnostic
from clash_core.formatting import humanize_identifier
from clash_core.io.limits import ROUND_CHECKS
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.runs.collection import RunCollection
from clash_core.scoring import families, task_ids
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.verdicts import Verdict

_CHECK_KEYS = ("task_id", "check_index", "family", "audited", "audit_label")
_SERIES_BY_AUDITED = frozendict({True: "Flagged by the audit", False: NOT_FLAGGED, None: "Not audited"})
_MAX_PLOTTED_CHECKS = 15
_CHECK_ID_BASE = ROUND_CHECKS + 1  # a check's id is its round's column times this, plus its index


class _CheckResults(NamedTuple):
    """Parallel arrays with an element for each required check of one or more runs."""

    check_id: Array
    family: Array
    is_failed: Array
    blocked_passes: Array  # 1 / the group's repeat count if the check is certainly its round's only failure, else 0
    is_in_complete_round: Array  # its round is known to have a row for every check


def _require_confirmed_indices(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic if `entry` has no check rows, or v8 rounds whose `check_index` may differ from v8's."""
    if entry.grading.fit in (CorpusFit.UNCONFIRMED, CorpusFit.MISNUMBERED):
        return Diagnostic("unconfirmed_check_indices", entry.grading.no_audit_reason)
    return require_check_counts(entry)


def _analyze_suspects(context: AnalysisContext) -> AnalysisResult:
    """Return the tables of the checks and rounds that may be unfair.

    "rows" has the checks that are the only failure of a round, and "never_passed" those that fail in every run that
    has them. "unsolved" is `_build_unsolved_table`. Second gradings, and runs outside the top-ranked run's corpus, are
    skipped with a warning.
    """
    run_context, matrix, warnings = select_loaded_entries(context, _require_confirmed_indices)
    if len(set(matrix.corpus)) > 1:
        message = f"Only the runs of corpus {matrix.corpus[0]} are counted: other corpora have other checks."
        warnings.append(Diagnostic("mixed_corpora", message))
        matrix = matrix.select_rows(np.flatnonzero(matrix.corpus == matrix.corpus[0]))
    is_recorded = find_recorded_rows(run_context, matrix)
    if not is_recorded.all():
        warnings.append(Diagnostic("second_gradings_skipped", "Only the first grading of each run is counted."))
        matrix = matrix.select_rows(np.flatnonzero(is_recorded))
    warnings += describe_missing_published_verdicts(context)

    checks = _find_suspect_checks(run_context, matrix)
    blocking = checks[checks["blocks"] > 0].sort_values("blocks", ascending=False, kind="stable")
    never_passed = checks[checks["failed"] == checks["runs"]]
    run_names = [context.get_display_name(grading) for entry in matrix.entries for grading in entry.gradings]
    notes = []
    if len(run_names) > len(matrix.entries):
        notes.append("For a group of repeats, the blocked passes are the mean per run. The other counts are totals.")
    tables = [
        ResultTable("rows", "Checks that alone block a pass", to_columns(blocking), notes=notes, run_names=run_names),
        ResultTable(
            "never_passed",
            "Checks that no loaded run passes",
            to_columns(never_passed),
            [*_CHECK_KEYS, "runs"],
            run_names=run_names,
        ),
        _build_unsolved_table(),
    ]
    answer = _describe_suspects(matrix, blocking, len(never_passed)) if matrix.entries else ""
    return build_topic_result(TOPIC, tables, answer, warnings, [format_pool_name(matrix, matrix.names)])


def _describe_suspects(matrix: ScoreMatrix, blocking: pd.DataFrame, never_passed_count: int) -> str:
    """Return the answer: the number of `blocking` checks and of the passes that they cost.

    With several runs or repeats it adds `never_passed_count`. The counts are lower bounds if `matrix` lacks a verdict.
    """
    qualifier = "at least " if matrix.failed_count.undecided.any() else ""
    answer = (
        f"For {format_pool_name(matrix, matrix.names)}, checks that alone block a pass: {qualifier}{len(blocking):,}, "
        f"costing {format_mean_count(blocking['blocks'].sum(), 'pass', 'passes')}"
        f"{format_mean_qualifier(matrix, matrix.names)}."
    )
    if sum(len(entry.gradings) for entry in matrix.entries) > 1:
        answer += f" Checks never passed: {qualifier}{never_passed_count:,}."
    return answer


def _collect_check_results(context: AnalysisContext, grading: Grading, repeat_count: int) -> _CheckResults:
    """Return the results of the required checks of `grading`, which is one of `repeat_count` averaged repeats."""
    matrix = context.matrix
    row = context.gradings.index(grading)
    checks = grading.checks
    required_rows = np.flatnonzero(context.find_required_checks(grading))
    columns = matrix.round_columns[grading][checks.round[required_rows]]
    is_failed = checks.verdict[required_rows] == Verdict.FAIL
    max_failed_count = matrix.failed_count.high[row, columns]
    return _CheckResults(
        check_id=columns * _CHECK_ID_BASE + checks.index[required_rows],
        family=checks.family[required_rows],
        is_failed=is_failed,
        blocked_passes=np.where(is_failed & (max_failed_count == 1), 1 / repeat_count, 0),
        is_in_complete_round=~np.isinf(max_failed_count),
    )


def _find_suspect_checks(context: AnalysisContext, matrix: ScoreMatrix) -> pd.DataFrame:
    """Return a row for each required check that is the only failure of an episode, or that fails in all its `runs`.

    `failed` counts the runs that fail the check, and `runs` those that have it or may lack check rows in its round.
    `blocks` counts the episodes in which it is the only failure, as a mean over averaged repeats. The other columns are
    `_CHECK_KEYS`; `audited` and `audit_label` are None outside v8. `context` must not average repeats.
    """
    if not matrix.entries:
        return pd.DataFrame(columns=[*_CHECK_KEYS, "blocks", "failed", "runs"])
    repeat_counts = {grading: len(entry.gradings) for entry in matrix.entries for grading in entry.gradings}
    run_results = [_collect_check_results(context, grading, count) for grading, count in repeat_counts.items()]
    results = _CheckResults(*map(np.concatenate, zip(*run_results, strict=True)))
    check_ids, id_indices = np.unique(results.check_id, return_inverse=True)
    columns, check_indices = np.divmod(check_ids, _CHECK_ID_BASE)
    block_counts = np.bincount(id_indices, results.blocked_passes, len(check_ids))
    failure_counts = np.bincount(id_indices[results.is_failed], minlength=len(check_ids))
    run_counts = np.bincount(id_indices[results.is_in_complete_round], minlength=len(check_ids))
    # A run that may lack rows in a round may have passed any check of that round.
    rows = [context.gradings.index(grading) for grading in repeat_counts]
    run_counts += np.isinf(context.matrix.failed_count.high[rows]).sum(axis=0)[columns]
    family_codes = np.zeros(len(check_ids), int)
    is_named = results.family != families.Family.UNNAMED
    family_codes[id_indices[is_named]] = results.family[is_named]

    suspects = np.flatnonzero((block_counts > 0) | (failure_counts == run_counts))
    suspect_task_ids = matrix.task_id[columns[suspects]]
    labels = [
        get_audit_label(task_id, index) if matrix.corpus[0] == V8 else None
        for task_id, index in zip(suspect_task_ids, check_indices[suspects].tolist(), strict=True)
    ]
    table_columns = {
        "task_id": suspect_task_ids,
        "check_index": check_indices[suspects],
        "family": to_string_array(families.KEYS)[family_codes[suspects]],
        "audited": [None if label is None else label != NOT_FLAGGED for label in labels],
        "audit_label": labels,
        "blocks": block_counts[suspects],
        "failed": failure_counts[suspects],
        "runs": run_counts[suspects],
    }
    return pd.DataFrame(table_columns)


@cache
def _build_unsolved_table() -> ResultTable:
    """Return the v8 rounds that no audited model passes as published and that have no flagged check."""
    corpus = get_v8_corpus()
    matrix = AnalysisContext(RunCollection(), AnalysisSettings(published="compared")).matrix
    unsolved = (matrix.passed.high == 0).all(axis=0)
    unexplained = unsolved & (corpus.flagged_count == 0)
    columns = {
        "task_id": corpus.task_id[unexplained],
        "band": corpus.band[unexplained],
        "required": corpus.required_count[unexplained],
        "unwinnable": corpus.unwinnable[unexplained],
    }
    summary = (
        f"Of the {unsolved.sum()} rounds that none of the {len(matrix.entries)} audited models passes as published, "
        f"{unexplained.sum()} have no check flagged by the audit."
    )
    title = "Unsolved rounds that the audit does not explain"
    return ResultTable(
        "unsolved", title, to_columns({**columns, "corpus": V8}), list(columns), summary=summary, is_upstream=True
    )


def _build_blocking_checks_plot(result: AnalysisResult) -> BarPlot:
    """Return a bar for each of the checks that block the most passes, or for each family if those checks all tie.

    They always tie for a single run, in which a check blocks at most one pass.
    """
    checks = result["rows"].frame
    checks = checks.assign(what=[_SERIES_BY_AUDITED[audited] for audited in checks["audited"]])
    stack = tuple(_SERIES_BY_AUDITED.values())
    frame = checks.head(_MAX_PLOTTED_CHECKS)
    if frame["blocks"].nunique() == 1:
        segments = checks.groupby(["family", "what"], as_index=False)[["blocks"]].sum()
        totals = segments.groupby("family")["blocks"].transform("sum").to_numpy()
        segments = segments.iloc[np.argsort(-totals, kind="stable")]
        return BarPlot("Passes blocked by a single check, by family", segments, "family", "what", "blocks", stack)
    names = [
        f"{humanize_identifier(task_ids.strip_prefix(task_id))}, check {index}"
        for task_id, index in zip(frame["task_id"], frame["check_index"], strict=True)
    ]
    title = "Checks that block the most passes"
    return BarPlot(title, frame.assign(name=names), "name", "what", "blocks", stack, "task_id")


TOPIC = Topic(
    name="suspects",
    title="Suspect checks",
    analyze=_analyze_suspects,
    build_plot=_build_blocking_checks_plot,
    reading_guide="A check blocks a pass when it is the only required check that the run failed. "
    "It may be unfair, or just hard.",
)
