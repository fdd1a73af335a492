"""Pairs with a sampled run: the projected difference on all rounds, stop or continue, and the next stage.

A projection is a stratified estimate, from a sample, of the result on all rounds. The candidate is the run of a pair
that is compared with the baseline, and the recommendation is to "stop" or "continue" running it. The next stage is the
extension of a sample to the next larger size.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.planning.costs import NextStage, estimate_next_stage
from clash_core.analysis.sample_estimates import describe_sample, estimate_differences, get_recommendation
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import METRIC_TITLES, Metric
from clash_core.formatting import format_count, format_points
from clash_core.runs.relations import has_same_episodes
from clash_core.scoring.arrays import Array, Bounds
from clash_core.stats.stratified import StratifiedEstimate

PROJECTION_KEY = "projection"  # the sentences on a pair with a sampled run; the column is absent if no pair has one
PROJECTION_NOTE = (
    "A pair with a sampled run is not tested. Its rates and difference are stratified estimates of these runs' results "
    "on all rounds; the difference is paired by round, so it need not equal the gap between the rates. "
    "The recommendation is to stop if the 95% interval of candidate minus baseline is below zero."
)

_SAME_EPISODES_NOTE = "These are gradings of the same episodes, so neither is a candidate to stop or continue."
_NO_NEXT_STAGE = NextStage(0, 0, np.nan, "")


def add_projections(
    context: AnalysisContext, matrix: ScoreMatrix, pairs: pd.DataFrame, pair_rows: Array, metric: Metric
) -> pd.DataFrame:
    """Return `pairs`, whose rows of `matrix` are `pair_rows` (n x 2), with the projection of each sampled pair.

    The estimates replace the rates, difference and interval of the pair's unweighted rounds. If any pair has a
    sample, the columns `recommendation`, `candidate`, `PROJECTION_KEY`, `estimated_difference`, `estimate_ci_*` and
    `next_stage_*` are added, and are NaN for the other pairs. Two gradings of the same episodes get no recommendation
    and no next stage.
    """
    indices = np.flatnonzero(matrix.is_sample[pair_rows].any(axis=1))
    if not len(indices):
        return pairs
    rows_a, rows_b = pair_rows[indices].T
    is_a_candidate = _find_pairs_with_candidate_a(context, matrix, rows_a, rows_b)
    candidates = np.where(is_a_candidate, rows_a, rows_b)
    baselines = np.where(is_a_candidate, rows_b, rows_a)
    estimates = estimate_differences(matrix, candidates, baselines, metric)
    get_next_stage = cache(partial(_estimate_next_stage, context, matrix))
    records = [
        _build_recommendation_record(matrix, candidate, baseline, estimates.select(index), metric, get_next_stage)
        for index, (candidate, baseline) in enumerate(zip(candidates.tolist(), baselines.tolist(), strict=True))
    ]
    rates = matrix.get_rate(metric)
    columns = {
        **_build_estimate_columns(estimates, is_reversed=~is_a_candidate),
        **rates.select(rows_a).to_columns("rate_a"),
        **rates.select(rows_b).to_columns("rate_b"),
    }
    projected = pd.concat([pd.DataFrame(columns), pd.DataFrame(records)], axis=1).set_index(pairs.index[indices])
    replaced_keys = projected.columns.intersection(pairs.columns)
    pairs = pairs.join(projected.drop(columns=replaced_keys))
    pairs.loc[projected.index, replaced_keys] = projected[replaced_keys]
    return pairs


def _find_pairs_with_candidate_a(context: AnalysisContext, matrix: ScoreMatrix, rows_a: Array, rows_b: Array) -> Array:
    """Return a mask of the pairs in which `rows_a` is the candidate and `rows_b` the baseline.

    A pair's baseline is its only row in the baseline group, else its only row that is not a sample, else row A.
    """
    is_baseline = matrix.groups == context.baseline_group if context.baseline_group else ~matrix.is_sample
    is_only_a_sample = matrix.is_sample[rows_a] & ~matrix.is_sample[rows_b]
    return np.where(is_baseline[rows_a] != is_baseline[rows_b], is_baseline[rows_b], is_only_a_sample)


def _build_recommendation_record(
    matrix: ScoreMatrix,
    candidate: int,
    baseline: int,
    estimate: StratifiedEstimate,
    metric: Metric,
    get_next_stage: Callable[[int], NextStage],
) -> dict[str, object]:
    """Return `recommendation`, `candidate`, `next_stage_*`, `finding` and `PROJECTION_KEY` for one pair of rows.

    `estimate` is of row `candidate` minus row `baseline`. If it is NaN, or if both rows grade the same episodes, there
    is no recommendation and no next stage. `get_next_stage` takes a row of `matrix`.
    """
    recommendation = None
    next_stage = _NO_NEXT_STAGE
    if np.isnan(estimate.mean.low):
        sentences = _explain_missing_projection(matrix, candidate, baseline)
        finding = "Sample: no projection"
    elif _have_same_episodes(matrix, candidate, baseline):
        sentences = f"{_describe_difference(matrix, candidate, baseline, estimate, metric)} {_SAME_EPISODES_NOTE}"
        finding = "Projected: two gradings, no recommendation"
    else:
        recommendation = get_recommendation(estimate)
        # The smaller sample limits the precision, so it is the one to extend.
        sampled_rows = [row for row in (candidate, baseline) if matrix.is_sample[row]]
        next_stage = get_next_stage(min(sampled_rows, key=lambda row: np.count_nonzero(matrix.in_sample[row])))
        sentences = _describe_projection(matrix, candidate, baseline, estimate, metric, next_stage)
        finding = f"Projected: {recommendation} {matrix.names[candidate]}"
    return {
        "recommendation": recommendation,
        "candidate": matrix.names[candidate],
        "next_stage_size": next_stage.size or np.nan,
        "next_stage_rounds": next_stage.round_count or np.nan,
        "next_stage_cost_usd": next_stage.cost_usd,
        "finding": finding,
        PROJECTION_KEY: sentences,
    }


def _have_same_episodes(matrix: ScoreMatrix, row_a: int, row_b: int) -> bool:
    """Return whether a grading in `row_a` of `matrix` and one in `row_b` are known to grade the same episodes."""
    pairs = product(matrix.entries[row_a].gradings, matrix.entries[row_b].gradings)
    return any(a.run.id == b.run.id or has_same_episodes(a, b) for a, b in pairs)


def _estimate_next_stage(context: AnalysisContext, matrix: ScoreMatrix, row: int) -> NextStage:
    """Return the size and cost of extending the sample in `row` of `matrix`, or `_NO_NEXT_STAGE` for no sample."""
    entry = matrix.entries[row]
    if entry.sample is None:
        return _NO_NEXT_STAGE
    return estimate_next_stage(context, entry.gradings, entry.sample)


def _build_estimate_columns(estimates: StratifiedEstimate, *, is_reversed: Array) -> dict[str, Array]:
    """Return the columns of A - B for `estimates`, which are of B - A where `is_reversed`.

    They are `difference` and `estimated_difference`, each with its bounds and interval, `se`, and a NaN `detectable`.
    """

    def orient_bounds(bounds: Bounds) -> Bounds:
        """Return `bounds`, negated where `is_reversed`. Subtracting from 0.0 never gives -0.0."""
        return Bounds(*np.where(is_reversed, (0.0 - bounds.high, 0.0 - bounds.low), bounds))

    mean = orient_bounds(estimates.mean)
    interval = orient_bounds(estimates.interval)
    return {
        **mean.to_columns("estimated_difference"),
        "estimate_ci_low": interval.low,
        "estimate_ci_high": interval.high,
        **mean.to_columns("difference"),
        "ci_low": interval.low,
        "ci_high": interval.high,
        "se": np.where(mean.undecided, np.nan, estimates.se.low),
        "detectable": np.full(len(is_reversed), np.nan),
    }


def _describe_difference(
    matrix: ScoreMatrix, candidate: int, baseline: int, estimate: StratifiedEstimate, metric: Metric
) -> str:
    """Return a sentence with `estimate`, the `metric` of row `candidate` minus row `baseline`, and its interval."""
    rounds = format_count(matrix.expected[candidate].sum(), "round")
    return (
        f"Projected to all {rounds}, the {METRIC_TITLES[metric]} of {matrix.names[candidate]} differs from that of "
        f"{matrix.names[baseline]} by {format_points(*estimate.mean, signed=True)} "
        f"(95% interval {format_points(*estimate.interval, signed=True)})."
    )


def _describe_projection(
    matrix: ScoreMatrix,
    candidate: int,
    baseline: int,
    estimate: StratifiedEstimate,
    metric: Metric,
    next_stage: NextStage,
) -> str:
    """Return sentences on `estimate` of row `candidate` minus row `baseline`, the recommendation and `next_stage`.

    A last sentence warns if both rows are samples that differ in seed or size.
    """
    candidate_name = matrix.names[candidate]
    sentences = [_describe_difference(matrix, candidate, baseline, estimate, metric)]
    if get_recommendation(estimate) == "stop":
        sentences.append(f"Recommendation: stop, because the whole interval has {candidate_name} behind.")
    else:
        sentences.append(f"Recommendation: continue, because {candidate_name} may be level or ahead.")
    sentences.append(next_stage.description)
    samples = [matrix.entries[row].sample for row in (candidate, baseline) if matrix.is_sample[row]]
    if len({sample.seed for sample in samples if sample}) > 1:
        sentences.append(
            "The samples have different seeds, so they are not paired. One seed gives a narrower interval."
        )
    elif len(set(samples)) > 1:
        sentences.append("The samples differ in size. They are paired on the smaller one, so extend that one.")
    return " ".join(sentences)


def _explain_missing_projection(matrix: ScoreMatrix, candidate: int, baseline: int) -> str:
    """Return why rows `candidate` and `baseline` of `matrix`, of which one or both are samples, have no projection."""
    for row in (candidate, baseline):
        sample = matrix.entries[row].sample
        if sample and sample.in_progress and matrix.is_sample[row]:
            return f"No projection yet: {matrix.names[row]} is a sample {describe_sample(matrix, row)}."
    for row in (candidate, baseline):
        if not matrix.is_sample[row] and not matrix.is_complete[row]:
            return f"No projection: {matrix.names[row]} is a partial run that lacks rounds of the sample."
    return "No projection: the selected rounds leave fewer than two sampled rounds in a stratum."
