"""Rates and their confidence intervals as table columns. All tables use these functions, so they cannot disagree."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.sample_estimates import SAMPLE_KEY, build_sample_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.scoring.verdicts import Flag
from clash_core.stats.intervals import BoundedEstimate, Estimate

MIN_RELIABLE_DOMAINS = 10  # with fewer clusters, a clustered interval is unreliable
PROBLEM_KEYS = ("crashed", "undecided", "provider_impacted")


class _Rate(NamedTuple):
    """Each row's mean, its standard error (NaN if the mean is a range) and its 95% interval."""

    mean: Bounds
    se: Array
    interval: Bounds

    @classmethod
    def from_estimate(cls, estimate: BoundedEstimate) -> _Rate:
        """Return the unweighted `estimate` with its Wilson interval."""
        interval = estimate.compute_widest_interval(Estimate.compute_wilson_interval)
        return cls(estimate.mean, estimate.mask_undecided(estimate.low.se), interval)

    def replace_samples(self, matrix: ScoreMatrix, values: Bounds) -> _Rate:
        """Return this rate with the stratified estimate of `values` in each sampled row of `matrix`."""
        if not matrix.is_sample.any():
            return self
        estimate = matrix.estimate_from_samples(values)
        return _Rate(
            Bounds(*np.where(matrix.is_sample, estimate.mean, self.mean)),
            np.where(matrix.is_sample, np.where(estimate.mean.undecided, np.nan, estimate.se.low), self.se),
            Bounds(*np.where(matrix.is_sample, estimate.interval, self.interval)),
        )


def build_interval_columns(interval: Bounds, prefix: str = "ci") -> dict[str, Array]:
    """Return `interval` as the columns `<prefix>_low` and `<prefix>_high`."""
    return {f"{prefix}_low": interval.low, f"{prefix}_high": interval.high}


def build_rate_columns(matrix: ScoreMatrix, cluster_starts: Array, within: Array | bool = True) -> dict[str, Array]:
    """Return each row's round count, Pass Rate, standard error and interval over the rounds in the mask `within`.

    The keys are `rounds`, `pass_rate` with its bounds, `se`, `ci_low` and `ci_high`. `cluster_starts` has the first
    column of each cluster. If `within` keeps every round, a sampled row has its stratified estimate. Otherwise it has
    the unweighted rate of its rounds in `within`, because a subset has too few rounds per stratum.
    """
    rate = _Rate.from_estimate(BoundedEstimate.from_bounds(matrix.passed.keep_where(within), cluster_starts))
    if np.all(within):
        rate = rate.replace_samples(matrix, matrix.passed)
    return {
        "rounds": (matrix.present & within).sum(axis=1),
        **rate.mean.to_columns("pass_rate"),
        "se": rate.se,
        **build_interval_columns(rate.interval),
    }


def build_summary_columns(context: AnalysisContext, matrix: ScoreMatrix) -> dict[str, Array]:
    """Return the counts, Pass Rate and Mean Score by row of `matrix`, with intervals as `context` specifies.

    The counts are `rounds`, `rounds_expected`, `passed` (undecided rounds excluded), `PROBLEM_KEYS` and `seeds` (the
    domains). A sampled row has its estimates and their intervals, never its raw rates; if there is such a row, the
    columns of `build_sample_columns` are included too. `design_effect` and `effective_rounds` measure the effect of
    clustering, and are NaN for a sample or a range.
    """
    unweighted = BoundedEstimate.from_bounds(matrix.passed, context.cluster_starts)
    rate = _Rate.from_estimate(unweighted).replace_samples(matrix, matrix.passed)
    score = _Rate.from_estimate(BoundedEstimate.from_bounds(matrix.score, context.cluster_starts))
    score = score.replace_samples(matrix, matrix.score)
    clustered_se = np.where(matrix.is_sample, np.nan, rate.se)

    def sum_present_rounds(values: Array) -> Array:
        """Return each row's sum of `values` over the rounds that count for it."""
        return np.asarray(np.where(matrix.present, values, 0).sum(axis=1))

    return {
        "model": matrix.names,
        **build_sample_columns(matrix),
        "rounds": matrix.round_count,
        "rounds_expected": matrix.expected.sum(axis=1),
        "passed": sum_present_rounds(matrix.passed.low),
        "crashed": sum_present_rounds(matrix.crashed),
        "undecided": np.where(matrix.is_scored, matrix.passed.undecided.sum(axis=1), np.nan),
        "provider_impacted": np.array([count_provider_errors(context, entry) for entry in matrix.entries]),
        **matrix.pass_rate.to_columns("pass_rate"),
        "se": rate.se,
        **build_interval_columns(rate.interval),
        **score.mean.to_columns("mean_score"),
        "score_se": score.se,
        **build_interval_columns(score.interval, "score_ci"),
        "seeds": matrix.domain_count,
        "design_effect": divide_or_nan(clustered_se**2, unweighted.low.round_se**2),
        "effective_rounds": np.where(np.isnan(clustered_se), np.nan, unweighted.low.effective_round_count),
    }


def count_provider_errors(context: AnalysisContext, entry: MatrixEntry) -> float:
    """Return the number of included rounds with a provider error, passed or not, over all repeats of `entry`.

    It is NaN instead of 0 if some repeat records the flag for none of its included rounds.
    """
    flags_by_repeat = [
        grading.rounds.provider_impacted[context.find_included_rounds(grading)] for grading in entry.gradings
    ]
    error_count = sum(int((flags == Flag.YES).sum()) for flags in flags_by_repeat)
    if error_count == 0 and any((flags == Flag.UNKNOWN).all() for flags in flags_by_repeat):
        return np.nan
    return float(error_count)


def get_leading_keys(
    columns: Mapping[str, Array], rate_key: str = "pass_rate", interval_key: str = "interval"
) -> list[str]:
    """Return the first display keys for `columns`: "model", `rate_key`, `interval_key` and "coverage".

    "coverage" shows `rounds` of `rounds_expected`. If `columns` has `SAMPLE_KEY`, that key is inserted before it.
    Otherwise, if some row has fewer rounds than expected, "coverage" precedes `interval_key`.
    """
    if SAMPLE_KEY in columns:
        return ["model", rate_key, interval_key, SAMPLE_KEY, "coverage"]
    if (columns["rounds"] < columns["rounds_expected"]).any():
        return ["model", rate_key, "coverage", interval_key]
    return ["model", rate_key, interval_key, "coverage"]


def get_problem_keys(columns: Mapping[str, Array]) -> list[str]:
    """Return the `PROBLEM_KEYS` for which some row of `columns` has a positive count."""
    return [key for key in PROBLEM_KEYS if (columns[key] > 0).any()]
