"""Statistics over the repeats of one configuration: pass@k, pass^k and the spread of the repeats' rates."""

import math

import numpy as np

from clash_core.scoring.arrays import Array, Bounds


def estimate_pass_all_k(pass_counts: Array, repeat_count: int, k: int) -> Array:
    """Return pass^k by round: the share of the `k`-subsets of `repeat_count` repeats in which every repeat passes.

    `pass_counts` has each round's integer number of passing repeats. C(c, k) / C(n, k) is unbiased for p**k, and never
    decreases with c, so bounds on the counts give bounds on the estimate. Raise `ValueError` unless `k` is from 1 to
    `repeat_count`.
    """
    if not 1 <= k <= repeat_count:
        raise ValueError(f"k must be from 1 to repeat_count ({repeat_count}), got {k}.")
    subset_count = math.comb(repeat_count, k)
    share_by_count = np.array([math.comb(count, k) / subset_count for count in range(repeat_count + 1)])
    return np.asarray(share_by_count[pass_counts])


def estimate_pass_at_k(pass_counts: Array, repeat_count: int, k: int) -> Array:
    """Return pass@k by round: the share of the `k`-subsets of `repeat_count` repeats in which some repeat passes.

    1 - C(n - c, k) / C(n, k) is unbiased for 1 - (1 - p)**k, and never decreases with the count c in `pass_counts`.
    """
    return 1 - estimate_pass_all_k(repeat_count - pass_counts, repeat_count, k)


def compute_repeat_sd(rates: Bounds) -> Bounds:
    """Return bounds on the sample standard deviation of `rates`, which has one item for each of two or more repeats.

    The bounds are equal if every rate is exact. Otherwise they are conservative: moving the rates by a vector d from
    their midpoints changes the standard deviation by at most |d| / sqrt(n - 1).
    """
    midpoint_sd = np.std((rates.low + rates.high) / 2, ddof=1)
    max_change = np.linalg.norm((rates.high - rates.low) / 2) / math.sqrt(len(rates.low) - 1)
    return Bounds(np.maximum(midpoint_sd - max_change, 0), np.asarray(midpoint_sd + max_change))
