"""Holm's correction of one pair's p for a family of pairs, testing only the pairs that can affect it."""

from typing import NamedTuple

import numpy as np

from clash_core.analysis.comparison.paired_differences import compute_bounded_p, compute_smallest_p
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.grading import Grading
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.multiplicity import adjust_holm
from clash_core.stats.paired_tests import compute_sign_flip_p

_BLOCK_PAIRS = 64


class PairFamily(NamedTuple):
    """The tests that one pair's p is corrected for. With no `other_pairs`, Holm's correction equals Bonferroni's."""

    size: int
    other_pairs: tuple[tuple[Grading, Grading], ...] = ()  # each entry is identified by its first grading


def adjust_p_in_family(p: float, values: Bounds, pair_rows: Array, cluster_starts: Array, family_size: int) -> float:
    """Return `p` after Holm's correction in a family of `family_size` tests, or NaN if `p` is NaN.

    `values` is runs x rounds, and `cluster_starts` has the first column of each domain. `pair_rows` (n x 2 row indices)
    are the family's other pairs. Those whose sign-flip p must exceed `p` cannot affect it, and are not tested.
    """
    if np.isnan(p):
        return np.nan
    sums = _sum_differences_by_cluster(values, pair_rows, cluster_starts)
    # Reversing a domain that opposes the leader gives a more extreme total, which bounds each p from below.
    leading_counts = (sums.low * np.sign(sums.low.sum(axis=1, keepdims=True)) > TOLERANCE).sum(axis=1)
    candidates = np.flatnonzero(compute_smallest_p(leading_counts) <= p)
    candidates = candidates[np.argsort(leading_counts[candidates])]

    p_values = np.ones(family_size)
    p_values[0] = p
    for start in range(0, len(candidates), _BLOCK_PAIRS):
        unknown_count = len(candidates) - start
        min_multiplier = (p_values >= p).sum() - unknown_count
        if min_multiplier * p >= 1:
            return 1.0
        block = candidates[start : start + _BLOCK_PAIRS]
        p_values[1 + block] = compute_bounded_p(sums.select(block), lambda rows: compute_sign_flip_p(rows, family_size))
    return float(adjust_holm(p_values)[0])


def _sum_differences_by_cluster(values: Bounds, pair_rows: Array, cluster_starts: Array) -> Bounds:
    """Return pairs x clusters: for each (a, b) in `pair_rows`, row a of `values` minus row b, over shared rounds."""
    rows_a, rows_b = pair_rows.T
    is_present = ~np.isnan(values.low)
    packed_sets = np.packbits(is_present, axis=1)
    set_indices = np.unique(packed_sets, return_inverse=True, axis=0)[1]

    def sum_shared_rounds(rows: Array, other_rows: Array) -> Bounds:
        """Return the cluster sums of each of `rows`, over the rounds that the matching one of `other_rows` has."""
        # Runs have few distinct sets of rounds, so a row is summed once per set instead of once per pair.
        keys = rows * len(is_present) + set_indices[other_rows]
        _, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        shared = values.select(rows[first_indices]).keep_where(is_present[other_rows[first_indices]])
        return shared.map(lambda bound: sum_by_cluster(bound, cluster_starts)[0]).select(key_indices)

    return sum_shared_rounds(rows_a, rows_b).subtract(sum_shared_rounds(rows_b, rows_a))
