"""The regression gate: tests whether a new run, or a group of repeats, has a lower Pass Rate than its baseline."""

from dataclasses import dataclass

import numpy as np

from clash_core.analysis.comparability import get_comparability_warnings
from clash_core.analysis.comparison.changes import build_changes_table
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import (
    find_external_errors,
    find_failed_checks,
    find_failed_rounds,
    find_rounds_with_checks,
)
from clash_core.analysis.gate.decision import (
    GateOutcome,
    Stratification,
    compute_minimum_detectable_drop,
    decide_outcome,
    estimate_round_mean,
)
from clash_core.analysis.gate.sides import GateSide, build_gate_context
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.sample_estimates import describe_sample
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import AnalysisSettings
from clash_core.analysis.warnings import (
    build_synthetic_warning,
    describe_differing_conditions,
    describe_replaced_episodes,
    group_warnings_by_run,
)
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_percent, format_points
from clash_core.runs.collection import RunCollection
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.grading import Grading
from clash_core.stats.intervals import Estimate

EXIT_CODES: frozendict[GateOutcome, int] = frozendict({"pass": 0, "regression": 1, "unknown": 2})
_TITLE = "Gate"
_STATISTIC_KEYS = ("difference", "difference_min", "difference_max", "ci_low", "ci_high", "detectable", "rounds")
_BASELINE_ROW = 0
_NEW_ROW = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class GateResult(AnalysisResult):
    """The result of the gate. Its `answer` is `verdict` followed by `explanation`."""

    verdict: str  # one sentence, with its period
    explanation: str


def run_gate(
    new: RunCollection,
    old: RunCollection,
    settings: AnalysisSettings,
    max_drop: float = 0,
    *,
    new_name: str = "",
    old_name: str = "",
) -> tuple[GateResult, AnalysisContext]:
    """Return the gate's result for the only group of `new` against that of `old`, and a context with a row for each.

    `max_drop` is the allowed drop in Pass Rate, as a fraction. `new_name` and `old_name` choose among several groups.
    The metadata's `outcome` is a key of `EXIT_CODES`. If the sides cannot be compared, it is "unknown" and each
    statistic is None. Raise `InputError` as `build_gate_context` does.
    """
    context = build_gate_context(GateSide(old, old_name), GateSide(new, new_name), settings)
    if reason := _explain_incomparable_sides(context.matrix):
        metadata: dict[str, object] = {"outcome": "unknown", **dict.fromkeys(_STATISTIC_KEYS)}
        return GateResult(
            _TITLE, [], f"Unknown. {reason}", metadata=metadata, verdict="Unknown.", explanation=reason
        ), context
    return _compare_with_baseline(context, max_drop), context


def _explain_incomparable_sides(matrix: ScoreMatrix) -> str:
    """Return why the two rows of `matrix` cannot be compared, or "" if they can."""
    if matrix.corpus[_BASELINE_ROW] != matrix.corpus[_NEW_ROW]:
        return "The two runs are of different corpora."
    for entry in matrix.entries:
        if entry.unscored_reason:
            return f"{entry.name}: {entry.unscored_reason}"
    samples = {row: sample for row, entry in enumerate(matrix.entries) if (sample := entry.sample)}
    for row, sample in samples.items():
        if sample.in_progress and matrix.is_sample[row]:
            return f"{matrix.names[row]} is a sample {describe_sample(matrix, row)}. Run the gate when it is finished."
    if matrix.is_sample.all() and len({sample.seed for sample in samples.values()}) > 1:
        seed = samples[_BASELINE_ROW].seed
        return f"The samples have different seeds, so their rounds differ. Plan the new run with --seed {seed}."
    if matrix.present.all(axis=0).sum() < 2:
        return "The two runs share too few rounds for an interval."
    if np.isnan(matrix.pass_rate.low[matrix.is_sample]).any():
        return "The selected rounds leave fewer than two sampled rounds in a stratum."
    return ""


def _select_compared_rounds(matrix: ScoreMatrix) -> tuple[Array, Stratification | None]:
    """Return a mask of the compared rounds, and their `Stratification` if either side is a sample, else None.

    Without a sample they are all the baseline's rounds, even those that the new side lacks. Otherwise they are the
    rounds of the sample, or those common to both samples.
    """
    if not matrix.is_sample.any():
        return matrix.present[_BASELINE_ROW], None
    return matrix.in_sample[matrix.is_sample].all(axis=0), Stratification(matrix.strata, matrix.expected.all(axis=0))


def _compare_with_baseline(context: AnalysisContext, max_drop: float) -> GateResult:
    """Return the gate's result for the two comparable rows of `context`.

    Its tables are "changes" and "undecided". A round with a reason in `_find_undecided_reasons` counts as a failure in
    the low bound and as a pass in the high bound. `reading_guide` states the minimum detectable drop.
    """
    matrix = context.matrix
    is_compared, stratification = _select_compared_rounds(matrix)
    run_context = context.replace_settings(average_repeats=False)
    reasons = np.array([_find_undecided_reasons(run_context, grading) for grading in context.gradings])
    passed = Bounds(
        low=np.where(reasons == "", run_context.matrix.passed.low, 0),
        high=np.where(reasons == "", run_context.matrix.passed.high, 1),
    ).keep_where(is_compared)
    baseline_count = len(matrix.entries[_BASELINE_ROW].gradings)
    baseline_passed = passed.map(lambda bound: bound[:baseline_count].mean(axis=0))
    new_passed = passed.map(lambda bound: bound[baseline_count:].mean(axis=0))
    baseline_rate = estimate_round_mean(baseline_passed, stratification).mean
    new_rate = estimate_round_mean(new_passed, stratification).mean
    outcome, estimate = decide_outcome(new_passed.subtract(baseline_passed), max_drop, stratification)
    interval = estimate.compute_widest_interval(Estimate.compute_difference_interval)

    detectable_drop = max(compute_minimum_detectable_drop(bound, max_drop) for bound in estimate)
    detectable_drop += float(estimate.mean.high - estimate.mean.low)  # undecided rounds could hide this much more
    if detectable_drop <= baseline_rate.high:
        power_note = f"Minimum detectable drop: {format_points(detectable_drop)} (80% power)."
    else:  # a run cannot drop below 0%
        detectable_drop = np.nan
        power_note = "No drop is reliably detectable: the minimum detectable drop exceeds the baseline's Pass Rate."

    statistics = {**estimate.mean.to_columns("difference"), "ci_low": interval.low, "ci_high": interval.high}
    statistics["detectable"] = np.array(detectable_drop)
    metadata: dict[str, object] = {"outcome": outcome, "rounds": int(is_compared.sum()), "max_drop": max_drop}
    metadata |= {key: None if np.isnan(value) else float(value) for key, value in statistics.items()}
    metadata |= {
        "baseline_repeats": baseline_count,
        "new_repeats": len(matrix.entries[_NEW_ROW].gradings),
        "estimated": stratification is not None,
    }
    verdict = _describe_outcome(outcome, max_drop)
    # A sample's estimate of the side with more rounds would contradict that side's own Pass Rate.
    rates_phrase = "" if stratification else f"from {format_percent(*baseline_rate)} to {format_percent(*new_rate)} "
    explanation = (
        f"The {'estimated ' if stratification else ''}Pass Rate changed by "
        f"{format_points(*estimate.mean, signed=True)} (95% interval {format_points(*interval, signed=True)}), "
        f"{rates_phrase}{_describe_scope(matrix, is_compared)}."
    )
    if outcome == "unknown":
        explanation = f"Run them again. {explanation}"
    return GateResult(
        title=_TITLE,
        tables=[
            build_changes_table(context, *matrix.entries),
            _build_undecided_table(run_context.matrix.names, matrix.task_id[is_compared], reasons[:, is_compared]),
        ],
        answer=f"{verdict} {explanation}",
        reading_guide=power_note,
        warnings=_collect_gate_warnings(context),
        metadata=metadata,
        verdict=verdict,
        explanation=explanation,
    )


def _describe_scope(matrix: ScoreMatrix, is_compared: Array) -> str:
    """Return a phrase with the number of rounds in the mask `is_compared`, and any repeats of the rows of `matrix`."""
    scope = f"on {format_count(is_compared.sum(), 'round')}"
    if matrix.is_sample.any():
        scope = f"on all {matrix.expected.all(axis=0).sum():,} rounds, from a sample of {is_compared.sum():,}"
    baseline_count, new_count = (len(entry.gradings) for entry in matrix.entries)
    if baseline_count > 1 or new_count > 1:
        baseline_runs = format_count(baseline_count, "baseline run")
        scope += f", averaged over {baseline_runs} and {format_count(new_count, 'new run')}"
    return scope


def _find_undecided_reasons(context: AnalysisContext, grading: Grading) -> Array:
    """Return, for each matrix column, why the gate treats that round of `grading` as undecided, or "".

    The reasons are an absent round, a retry that replaced a validly graded episode, a crash, a failure with a provider
    error or only on grader errors, and a missing verdict. `context` must have a row per repeat.
    """
    matrix = context.matrix
    columns = matrix.round_columns[grading]
    errors = find_external_errors(grading)
    failed_checks = find_failed_checks(context, grading)
    has_failed_check = find_rounds_with_checks(grading, failed_checks)
    has_valid_failure = find_rounds_with_checks(grading, failed_checks & ~errors.grader_error)
    conditions = {
        "replaced a graded episode": grading.rounds.replaces_valid_episode,
        "crashed": errors.crashed,
        "provider error": errors.provider_error & find_failed_rounds(context, grading),
        "grader error": has_failed_check & ~has_valid_failure,
        "a verdict is missing": matrix.passed.undecided[context.gradings.index(grading), columns],
    }
    reasons = np.full(len(matrix.task_id), "not supplied", object)
    reasons[columns] = np.select(list(conditions.values()), list(conditions), "")
    return reasons


def _build_undecided_table(run_names: Array, task_ids: Array, reasons: Array) -> ResultTable:
    """Return a row for each nonempty element of `reasons`, whose axes are `run_names` and `task_ids`."""
    rows, columns = np.nonzero(reasons != "")
    table_columns = to_columns({"model": run_names[rows], "task_id": task_ids[columns], "why": reasons[rows, columns]})
    round_count = len(set(columns))
    summary = f"Undecided, and counted both ways: {format_count(round_count, 'round')}." if round_count else ""
    return ResultTable("undecided", "Undecided rounds", table_columns, summary=summary)


def _describe_outcome(outcome: GateOutcome, max_drop: float) -> str:
    """Return the verdict sentence for `outcome`."""
    drop = f"significant drop of more than {format_points(max_drop)}" if max_drop else "significant drop"
    sentences = {
        "regression": f"Regression: a {drop}.",
        "pass": f"Pass: no {drop}.",
        "unknown": f"Unknown: the undecided rounds leave open whether there is a {drop}.",
    }
    return sentences[outcome]


def _collect_gate_warnings(context: AnalysisContext) -> list[Diagnostic]:
    """Return the warnings about the runs of `context`.

    They cover synthetic runs, retries, differing conditions, and rounds of the new side that the baseline lacks.
    """
    gradings = context.gradings
    warnings = [
        *build_synthetic_warning(context),
        *get_comparability_warnings(gradings),
        *group_warnings_by_run([grading.name for grading in gradings], map(describe_replaced_episodes, gradings)),
        *describe_differing_conditions(gradings),
    ]
    present = context.matrix.present
    is_compared, _ = _select_compared_rounds(context.matrix)
    if extra_count := int((present[_NEW_ROW] & ~present[_BASELINE_ROW] & ~is_compared).sum()):
        message = f"The baseline lacks {format_count(extra_count, 'round')} of the new run, which are not compared."
        warnings.append(Diagnostic("rounds_not_in_baseline", message))
    return warnings
