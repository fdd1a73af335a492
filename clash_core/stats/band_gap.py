"""The Pass Rate gap between easy and hard rounds, computed within domains to control for domain difficulty.

A band is a difficulty level, set by the length of a round's reference solution.
"""

import numpy as np

from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.resampling import compute_percentile_interval, resample_sums


def compute_within_domain_gap(easy: Bounds, hard: Bounds, cluster_starts: Array) -> tuple[Bounds, Bounds, Array]:
    """Return each run's gap `easy` - `hard`, its bootstrap interval, and the number of domains that have both bands.

    `easy` and `hard` are run x round outcomes that are NaN outside their band. `cluster_starts` has the first column of
    each domain. The gap is a weighted mean of the domains' gaps, with the weight e h / (e + h) for e easy and h hard
    rounds.
    """
    _, easy_counts = sum_by_cluster(easy.low, cluster_starts)
    _, hard_counts = sum_by_cluster(hard.low, cluster_starts)
    weights = np.nan_to_num(divide_or_nan(easy_counts * hard_counts, easy_counts + hard_counts))

    def compute_domain_rates(outcomes: Array) -> Array:
        """Return the mean of `outcomes` by run and domain, or NaN where a domain has none."""
        return divide_or_nan(*sum_by_cluster(outcomes, cluster_starts))

    domain_gaps = easy.map(compute_domain_rates).subtract(hard.map(compute_domain_rates)).map(np.nan_to_num)
    # The numerator and denominator of the weighted mean, for each domain that has a weight in some run.
    terms = domain_gaps.map(lambda gaps: np.array([weights * gaps, weights])[..., weights.any(axis=0)])
    gap = terms.map(lambda bound: divide_or_nan(*bound.sum(axis=-1)))
    interval = compute_percentile_interval(terms.map(lambda bound: divide_or_nan(*resample_sums(bound))))
    return gap, interval, (weights > 0).sum(axis=1)
