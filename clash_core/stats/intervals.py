"""Means over rounds with clustered standard errors (Miller 2024, arXiv:2411.00640), and their 95% intervals."""

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.stats.student_t import compute_t_quantile

_ZERO_SE = 1e-12  # a smaller standard error is rounding noise


class Estimate(NamedTuple):
    """The mean and standard error of each row of a run x round matrix. NaN values are omitted."""

    mean: Array
    se: Array  # clustered; NaN with fewer than two clusters, unless `by_round`
    round_se: Array  # with rounds treated as independent
    round_count: Array
    cluster_count: Array
    by_round: bool  # every round is its own cluster

    def compute_quantile(self, probability: float) -> Array:
        """Return, for each row, the quantile at `probability` (at least 0.5) of the distribution its intervals use.

        That is the normal distribution if `by_round`. Otherwise it is Student's t with `cluster_count` - 1 degrees of
        freedom, which is NaN with fewer than two clusters.
        """
        if self.by_round:
            return np.full(self.mean.shape, NormalDist().inv_cdf(probability))
        counts, count_indices = np.unique(self.cluster_count, return_inverse=True)
        quantiles = np.array([compute_t_quantile(probability, count - 1) for count in counts.tolist()])
        return np.asarray(quantiles[count_indices])

    @property
    def effective_round_count(self) -> Array:
        """The number of independent pass-or-fail rounds that would give the same standard error.

        It uses the larger of `se` and `round_se`, so clustering never raises it. With zero variance it is
        `round_count`.
        """
        se = np.maximum(self.se, self.round_se)
        return np.where(se < _ZERO_SE, self.round_count, divide_or_nan(self.mean * (1 - self.mean), se**2))

    def compute_wilson_interval(self) -> Bounds:
        """Return the 95% Wilson interval of a mean between 0 and 1. Its width is positive even at 0 and 1."""
        quantile = self.compute_quantile(0.975)
        return compute_wilson_bounds(self.mean, divide_or_nan(quantile**2, self.effective_round_count))

    def compute_difference_interval(self) -> Bounds:
        """Return the 95% interval of a paired difference, clipped to the range from -1 to 1.

        With zero variance, its half-width is the Wilson upper limit for 0 events in `round_count` rounds.
        """
        quantile = self.compute_quantile(0.975)
        zero_event_width = divide_or_nan(quantile**2, self.round_count + quantile**2)
        half_width = np.where(self.se < _ZERO_SE, zero_event_width, quantile * self.se)
        return Bounds(np.maximum(self.mean - half_width, -1), np.minimum(self.mean + half_width, 1))

    def compute_minimum_detectable_difference(self) -> Array:
        """Return the smallest true difference that a test at the 5% level detects with 80% power.

        It is NaN for a row with zero variance.
        """
        multiplier = self.compute_quantile(0.975) + self.compute_quantile(0.8)
        return np.asarray(np.where(self.se < _ZERO_SE, np.nan, multiplier * self.se))


def compute_wilson_bounds(mean: Array | float, z_squared_over_n: Array | float) -> Bounds:
    """Return the Wilson interval of the proportion `mean`, given the squared quantile divided by the sample size."""
    center = mean + z_squared_over_n / 2
    half_width = np.sqrt(np.maximum(z_squared_over_n * mean * (1 - mean), 0) + z_squared_over_n**2 / 4)
    scale = 1 + z_squared_over_n
    return Bounds(np.clip((center - half_width) / scale, 0, mean), np.clip((center + half_width) / scale, mean, 1))


def sum_by_cluster(values: Array, cluster_starts: Array) -> tuple[Array, Array]:
    """Return the sum and the count of the non-NaN `values` in each cluster of adjacent columns.

    `cluster_starts` has the first column of each cluster.
    """
    is_known = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_known, values, 0), cluster_starts, axis=-1)
    counts = np.add.reduceat(is_known, cluster_starts, axis=-1, dtype=np.intp)
    return sums, counts


def estimate_mean(values: Array, cluster_starts: Array) -> Estimate:
    """Return the estimate for each row of `values`. `cluster_starts` has the first column of each cluster.

    If every round is its own cluster, the standard error is the paper's, which has no small-sample correction.
    """
    sums, counts = sum_by_cluster(values, cluster_starts)
    round_count = counts.sum(axis=-1)
    cluster_count = (counts > 0).sum(axis=-1)
    mean = divide_or_nan(sums.sum(axis=-1), round_count)
    round_se = divide_or_nan(np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1)), round_count)
    if len(cluster_starts) == values.shape[-1]:
        return Estimate(mean, round_se, round_se, round_count, cluster_count, by_round=True)
    squared_residuals = ((sums - counts * mean[..., None]) ** 2).sum(axis=-1)
    correction = divide_or_nan(cluster_count, np.maximum(cluster_count - 1, 0))
    se = divide_or_nan(np.sqrt(correction * squared_residuals), round_count)
    return Estimate(mean, se, round_se, round_count, cluster_count, by_round=False)


class BoundedEstimate(NamedTuple):
    """Two estimates: with every undecided round at its lower bound, and at its upper bound."""

    low: Estimate
    high: Estimate

    @classmethod
    def from_bounds(cls, values: Bounds, cluster_starts: Array) -> BoundedEstimate:
        """Return the estimates of both bounds of `values`."""
        low = estimate_mean(values.low, cluster_starts)
        high = estimate_mean(values.high, cluster_starts) if values.undecided.any() else low
        return cls(low, high)

    @property
    def mean(self) -> Bounds:
        """The bounds of each row's mean."""
        return Bounds(self.low.mean, self.high.mean)

    def mask_undecided(self, statistic: Array) -> Array:
        """Return `statistic`, with NaN for each row whose mean is not exact."""
        return np.where(self.mean.undecided, np.nan, statistic)

    def compute_widest_interval(self, compute_interval: Callable[[Estimate], Bounds]) -> Bounds:
        """Return the smallest interval that contains `compute_interval` of both estimates."""
        low_interval = compute_interval(self.low)
        high_interval = compute_interval(self.high)
        return Bounds(
            np.minimum(low_interval.low, high_interval.low), np.maximum(low_interval.high, high_interval.high)
        )
