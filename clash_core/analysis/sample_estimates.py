"""What a sampled run says about a full run: its table columns, its description and its difference from another run."""

from typing import Literal

import numpy as np

from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import Metric
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_percent
from clash_core.scoring.arrays import Array, Bounds, to_string_array
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED
from clash_core.stats.stratified import (
    DIFFERENCE_RANGE,
    StratifiedEstimate,
    estimate_stratified_mean,
    subtract_independent_estimates,
)

type Recommendation = Literal["stop", "continue"]

SAMPLE_KEY = "sample"  # the display column that says which rows are estimates; absent if no row is a sample

_BLOCK_PAIR_COUNT = 100  # pairs estimated at once: few enough to stay in the CPU cache
_MIN_SHARED_FRACTION = 0.95  # the fraction of a sample's rounds that an unsampled run needs to be compared with it
_SAMPLE_METHOD = Diagnostic(
    "sample_method",
    "A sampled run's figures are stratified estimates, and its 95% interval is for this run's result on all rounds. "
    "It covers neither new domains nor a rerun, so the run gets no rank and no significance test.",
)


def build_sample_columns(matrix: ScoreMatrix) -> dict[str, Array]:
    """Return the columns that describe the sampled rows of `matrix`, or {} if it has none. Other rows are null.

    The keys are `estimated_pass_rate` and `estimated_mean_score` with their bounds, `estimate_ci_low`,
    `estimate_ci_high`, `sample_size` (NaN while in progress), `sample_seed` and `SAMPLE_KEY`.
    """
    if not matrix.is_sample.any():
        return {}
    rate = matrix.estimate_from_samples(matrix.passed)
    samples = [entry.sample if matrix.is_sample[row] else None for row, entry in enumerate(matrix.entries)]
    return {
        **rate.mean.to_columns("estimated_pass_rate"),
        "estimate_ci_low": rate.interval.low,
        "estimate_ci_high": rate.interval.high,
        **matrix.estimate_from_samples(matrix.score).mean.to_columns("estimated_mean_score"),
        "sample_size": np.array([sample.size if sample and not sample.in_progress else np.nan for sample in samples]),
        "sample_seed": np.array([sample.seed if sample else np.nan for sample in samples]),
        **build_sample_label_column(matrix),
    }


def build_sample_label_column(matrix: ScoreMatrix) -> dict[str, Array]:
    """Return the `SAMPLE_KEY` column of `matrix`, or {} if no row is a sample.

    A sampled row has the text of `describe_sample`, and any other row None.
    """
    if not matrix.is_sample.any():
        return {}
    return {SAMPLE_KEY: to_string_array([describe_sample(matrix, row) or None for row in range(len(matrix.entries))])}


def describe_sample(matrix: ScoreMatrix, row: int) -> str:
    """Return a label such as "estimate from 150 rounds, seed 0" for `row`, or "" if it is not a sample.

    A sample in progress gets its progress instead, such as "in progress: 70 of at least 150 rounds".
    """
    entry = matrix.entries[row]
    if entry.sample is None or not matrix.is_sample[row]:
        return ""
    if entry.sample.in_progress:
        return f"in progress: {len(entry.grading.rounds.task_id)} of at least {entry.sample.size} rounds"
    return f"estimate from {format_count(matrix.in_sample[row].sum(), 'round')}, seed {entry.sample.seed}"


def describe_estimate(matrix: ScoreMatrix, row: int, policy: Policy) -> str:
    """Return a sentence with the estimated Pass Rate of the sampled `row` and its interval, or why it has none.

    `matrix` must be scored under `policy`, which the sentence names.
    """
    name = matrix.names[row]
    sample = matrix.entries[row].sample
    if sample and sample.in_progress:
        return f"{name} is a sample {describe_sample(matrix, row)}. It has no estimate yet."
    estimate = matrix.estimate_from_samples(matrix.passed)
    if np.isnan(estimate.mean.low[row]):
        return f"{name} is a sample, with no estimate for these rounds {format_policy_phrase(policy)}."
    return (
        f"{name} would pass an estimated {format_percent(*estimate.mean.select(row))} of "
        f"{format_count(matrix.expected[row].sum(), 'round')} {format_policy_phrase(policy)} (95% interval "
        f"{format_percent(*estimate.interval.select(row))}), from a sample of {matrix.in_sample[row].sum()}."
    )


def format_policy_phrase(policy: Policy) -> str:
    """Return "as published", or a phrase such as "under the conservative policy"."""
    return "as published" if policy.name == AS_PUBLISHED else f"under the {policy.title.lower()} policy"


def describe_sample_method(matrix: ScoreMatrix) -> list[Diagnostic]:
    """Return a note on what the estimates of `matrix` mean, or no note if it has no sample."""
    return [_SAMPLE_METHOD] if matrix.is_sample.any() else []


def describe_sample_limits(matrix: ScoreMatrix, row: int) -> list[Diagnostic]:
    """Return the warnings of the sampled `row`: why it has no estimate, or which rounds its estimate cannot use.

    Those are the sampled rounds that the run lacks, and the run's rounds outside the sample. If the run has every round
    that the `rounds` setting keeps, the warning says that its rate is not an estimate. An unscored row, or an entry
    without a `sample`, gets none.
    """
    entry = matrix.entries[row]
    if entry.sample is None or entry.unscored_reason:
        return []
    if not matrix.is_sample[row]:
        message = (
            "A sample that has every listed round, so its rate is for those rounds only. A sample favors rounds that "
            "can be passed: omit the list of rounds to estimate the full run's Pass Rate."
        )
        return [Diagnostic("sample_covers_round_list", message)]
    if entry.sample.in_progress:
        message = (
            f"A sample of seed {entry.sample.seed}, {describe_sample(matrix, row)}. It has no estimate yet, "
            "and the raw rate of a sample overstates the Pass Rate."
        )
        return [Diagnostic("sample_in_progress", message)]
    if np.isnan(matrix.pass_rate.low[row]):
        message = "No estimate: the selected rounds leave fewer than two sampled rounds in a stratum."
        return [Diagnostic("sample_too_small", message)]
    warnings = []
    if absent_count := (matrix.in_sample[row] & ~matrix.present[row]).sum():
        message = (
            f"The sample of {entry.sample.size} lacks {format_count(absent_count, 'round')}. "
            "Absent rounds are counted both ways, so the estimate is a range."
        )
        warnings.append(Diagnostic("sample_rounds_absent", message))
    if extra_count := (matrix.present[row] & ~matrix.in_sample[row]).sum():
        message = (
            f"The estimate omits {format_count(extra_count, 'round')} outside the sample of {entry.sample.size}. "
            "If a larger sample is in progress, they count when it is finished."
        )
        warnings.append(Diagnostic("rounds_past_sample", message))
    return warnings


def estimate_differences(
    matrix: ScoreMatrix, candidate_rows: Array, baseline_rows: Array, metric: Metric = "pass_rate"
) -> StratifiedEstimate:
    """Return, for each `i`, the estimate of `metric` in `candidate_rows[i]` minus `baseline_rows[i]` over all rounds.

    It is paired on the rounds of the smaller sample; samples of different seeds are treated as independent. It is NaN
    unless both rows have `metric` on the same corpus, one is a finished sample, and the other is one too or has 95% of
    that sample's rounds. A sampled round that a row lacks is bounded by 0 and 1, which makes the estimate a range.
    """
    values = matrix.get_values(metric)
    has_unknown_values = (np.isnan(values.low) & matrix.present).any(axis=1, keepdims=True)
    values = matrix.bound_absent_rounds(values, ~matrix.present).keep_where(~has_unknown_values)
    pair_rows = np.stack([candidate_rows, baseline_rows])
    blocks = np.array_split(pair_rows, len(candidate_rows) // _BLOCK_PAIR_COUNT + 1, axis=1)
    estimates = np.concatenate([_estimate_difference_block(matrix, values, block) for block in blocks], axis=-1)
    return StratifiedEstimate(*(Bounds(*bounds) for bounds in estimates))


def _estimate_difference_block(matrix: ScoreMatrix, values: Bounds, pair_rows: Array) -> Array:
    """Return `estimate_differences` of `values` as an array indexed by [mean, se or interval][low or high][pair].

    `pair_rows[0]` has the candidates' row indices in `matrix`, and `pair_rows[1]` the baselines'.
    """
    seeds = np.array([entry.sample.seed if entry.sample else -1 for entry in matrix.entries])[pair_rows]
    is_sample = matrix.is_sample[pair_rows]
    is_paired = (seeds[0] == seeds[1]) | ~is_sample.all(axis=0)
    own_rounds = matrix.in_sample[pair_rows]  # side x pair x round
    common_rounds = (own_rounds | ~is_sample[..., None]).all(axis=0)
    rounds = np.where(is_paired[:, None], common_rounds, own_rounds)
    has_enough_rounds = (matrix.present[pair_rows] & rounds).sum(axis=-1) >= _MIN_SHARED_FRACTION * rounds.sum(axis=-1)
    corpora = matrix.corpus[pair_rows]
    is_estimable = is_sample.any(axis=0) & (corpora[0] == corpora[1]) & (is_sample | has_enough_rounds).all(axis=0)
    sampled = values.select(pair_rows).keep_where(rounds & is_estimable[:, None])
    population = matrix.expected[pair_rows].all(axis=0)

    differences = sampled.select(0).subtract(sampled.select(1))
    estimates: Array = np.array(
        estimate_stratified_mean(differences, matrix.strata, population=population, value_range=DIFFERENCE_RANGE)
    )
    if not is_paired.all():
        candidate = estimate_stratified_mean(sampled.select(0), matrix.strata, population=population)
        baseline = estimate_stratified_mean(sampled.select(1), matrix.strata, population=population)
        estimates = np.where(is_paired, estimates, np.array(subtract_independent_estimates(candidate, baseline)))
    return estimates


def get_recommendation(difference: StratifiedEstimate) -> Recommendation | None:
    """Return "stop" if the interval of `difference` is wholly below zero, None if it is NaN, and else "continue".

    `difference` is candidate minus baseline.
    """
    if np.isnan(difference.interval.high):
        return None
    return "stop" if difference.interval.high < 0 else "continue"
