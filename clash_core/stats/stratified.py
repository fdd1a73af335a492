"""Stratified random sampling with Neyman allocation: the allocation, the estimate of a mean and its 95% interval."""

from typing import NamedTuple

import numpy as np

from clash_core.scoring.arrays import Array, Bounds, divide_or_nan

RATE_RANGE = (0.0, 1.0)
DIFFERENCE_RANGE = (-1.0, 1.0)

_Z_95 = 1.96
_INITIAL_DRAWS = 2  # per stratum: the least that gives a variance
_PSEUDO_WEIGHT = 0.5  # of an observation at each end of the range, so that a constant stratum has a positive variance


class StratifiedEstimate(NamedTuple):
    """The estimated population mean of each row. Every field is NaN for a row whose sample is too small."""

    mean: Bounds
    se: Bounds  # of `mean.low` and of `mean.high`, so `se.low` may be the larger
    interval: Bounds  # 95%, containing the intervals of both bounds

    def select(self, row: int) -> StratifiedEstimate:
        """Return the estimate of the one `row`, as scalars."""
        return StratifiedEstimate(self.mean.select(row), self.se.select(row), self.interval.select(row))


def allocate_draws(stratum_sizes: Array, sds: Array) -> Array:
    """Return the stratum of each successive draw, until strata of `stratum_sizes` with SDs `sds` are exhausted.

    The first two draws of every stratum come first. Each later draw goes to the stratum with the largest N s / sqrt(n
    (n + 1)), where N is its size, s its SD and n its draws so far. Every longer prefix is then a Neyman allocation
    with at least two draws per stratum, or all of a smaller one.
    """
    strata = np.repeat(np.arange(len(stratum_sizes)), stratum_sizes)
    prior_counts = np.concatenate([np.arange(size) for size in stratum_sizes])
    priorities = divide_or_nan((stratum_sizes * sds)[strata], np.sqrt(prior_counts * (prior_counts + 1)))
    priorities[prior_counts < _INITIAL_DRAWS] = np.inf
    return strata[np.argsort(-priorities, kind="stable")]


def estimate_stratified_mean(
    values: Bounds,
    strata: Array,
    *,
    population: Array | bool = True,
    value_range: tuple[float, float] = RATE_RANGE,
    finite_population: bool = True,
) -> StratifiedEstimate:
    """Return the estimated mean of each row of `values` over the columns in the mask `population`.

    `values` is NaN in the columns that were not sampled, and `strata` has each column's stratum. `value_range` is
    `DIFFERENCE_RANGE` for paired differences. With `finite_population` the interval is for this run's result on the
    whole population; without it, it also covers a rerun. A row is NaN unless every stratum has two sampled columns or
    is sampled completely.
    """
    membership = (strata[:, None] == np.arange(strata.max() + 1)).astype(float)
    population = np.broadcast_to(population, values.low.shape)
    low_mean, low_se = _estimate_bound(values.low, membership, population, value_range, finite_population)
    high_mean = low_mean
    high_se = low_se
    if values.high is not values.low:
        high_mean, high_se = _estimate_bound(values.high, membership, population, value_range, finite_population)
    return _build_estimate(Bounds(low_mean, high_mean), Bounds(low_se, high_se), value_range)


def subtract_independent_estimates(first: StratifiedEstimate, second: StratifiedEstimate) -> StratifiedEstimate:
    """Return the estimate of `first` minus `second`, two rates from independently drawn samples."""
    se = Bounds(np.hypot(first.se.low, second.se.high), np.hypot(first.se.high, second.se.low))
    return _build_estimate(first.mean.subtract(second.mean), se, DIFFERENCE_RANGE)


def compute_expected_half_width(stratum_sizes: Array, sample_counts: Array, sds: Array) -> Array:
    """Return the half-width of the 95% interval from `sample_counts` draws of strata of `stratum_sizes` and SDs `sds`.

    The strata are on the last axis. With a single stratum, this is the half-width of a uniform sample.
    """
    weights = stratum_sizes / stratum_sizes.sum()
    variances = weights**2 * (1 - sample_counts / stratum_sizes) * sds**2 / sample_counts
    return np.asarray(_Z_95 * np.sqrt(variances.sum(axis=-1)))


def _build_estimate(mean: Bounds, se: Bounds, value_range: tuple[float, float]) -> StratifiedEstimate:
    """Return the estimate whose interval contains the intervals of both bounds of `mean`, clipped to `value_range`."""
    interval = Bounds(
        np.minimum(mean.low - _Z_95 * se.low, mean.high - _Z_95 * se.high),
        np.maximum(mean.low + _Z_95 * se.low, mean.high + _Z_95 * se.high),
    )
    return StratifiedEstimate(mean, se, interval.map(lambda limit: np.clip(limit, *value_range)))


def _estimate_bound(
    values: Array, membership: Array, population: Array, value_range: tuple[float, float], finite_population: bool
) -> tuple[Array, Array]:
    """Return the mean and standard error of each row of `values`. `membership` is a column x stratum indicator.

    Both are NaN for a row with too few samples in some stratum. The variance includes a pseudo-observation at each end
    of `value_range`. The other parameters are those of `estimate_stratified_mean`.
    """
    is_sampled = population & ~np.isnan(values)
    sampled_values = np.where(is_sampled, values, 0)
    sizes = population @ membership
    counts = is_sampled @ membership
    sums = sampled_values @ membership
    weights = divide_or_nan(sizes, sizes.sum(axis=-1, keepdims=True))

    minimum, maximum = value_range
    padded_counts = counts + 2 * _PSEUDO_WEIGHT
    padded_means = (sums + _PSEUDO_WEIGHT * (minimum + maximum)) / padded_counts
    padded_squares = (sampled_values**2 @ membership + _PSEUDO_WEIGHT * (minimum**2 + maximum**2)) / padded_counts
    mean_variances = (padded_squares - padded_means**2) / np.maximum(counts - 1, 1)
    if finite_population:
        mean_variances *= 1 - counts / np.maximum(sizes, 1)

    is_estimable = (counts >= np.minimum(sizes, _INITIAL_DRAWS)).all(axis=-1)
    mean = (weights * sums / np.maximum(counts, 1)).sum(axis=-1)
    se = np.sqrt((weights**2 * mean_variances).sum(axis=-1))
    return np.where(is_estimable, mean, np.nan), np.where(is_estimable, se, np.nan)
