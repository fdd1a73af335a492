"""A permutation test of whether models differ more on a category of domains than on random sets of its size.

`pass_counts` and `round_counts` are model x domain.
"""

import numpy as np

from clash_core.scoring.arrays import Array, divide_or_nan
from clash_core.stats.resampling import create_generator

NULL_SETS = 4_000  # the number of random sets of domains


def compute_residual_spread(pass_counts: Array, round_counts: Array, memberships: Array) -> Array:
    """Return the range over models of (rate on a set - overall rate), for each set (column) of `memberships`.

    `memberships` is a boolean domain x set matrix. The result is NaN for a set in which some model has no round.
    """
    overall_rates = divide_or_nan(pass_counts.sum(axis=1), round_counts.sum(axis=1))[:, None]
    set_rates = divide_or_nan(pass_counts @ memberships, round_counts @ memberships)
    return np.asarray(np.ptp(set_rates - overall_rates, axis=0))


def run_residual_test(pass_counts: Array, round_counts: Array, is_member: Array) -> tuple[float, float]:
    """Return the residual spread of the domains marked by `is_member`, and its p-value.

    The p-value compares it with `NULL_SETS` random sets of the same size. Both are NaN if the spread is undefined.
    Every model must have rounds in every domain, or the p-value may be too small.
    """
    observed = compute_residual_spread(pass_counts, round_counts, is_member[:, None])[0]
    if np.isnan(observed):
        return np.nan, np.nan
    random_sets = create_generator().permuted(np.tile(is_member, (NULL_SETS, 1)), axis=1).T
    extreme_count = (compute_residual_spread(pass_counts, round_counts, random_sets) >= observed - 1e-9).sum()
    return float(observed), float((1 + extreme_count) / (NULL_SETS + 1))
