"""Two-sided tests of paired differences.

Each method's p-value is monotonic: it never increases as a difference moves in favor of the leading run, the one with
the higher total. So counting the undecided rounds against the leader gives that method's largest possible p-value.
A tail approximation would lose this property. An oriented difference is positive if it favors the leading run.
"""

import math
from functools import cache

import numpy as np
from scipy.special import bdtr

from clash_core.scoring.arrays import TOLERANCE, Array
from clash_core.stats.resampling import DRAWS, create_generator

_MAX_ENUMERATED_DOMAINS = 24  # counting only domains with a nonzero difference; v8 has 20
_MAX_CONVOLVED_DOMAINS = 200  # unless every difference is an integer
_GRID_STEPS = 840  # every fraction with a denominator of up to 8 checks or repeats is a multiple of 1/840
_DRAWS_PER_TEST = 100  # so that the smallest p-value, times the family size, is 0.01
_BLOCK_ROWS = 256
_BLOCK_CELLS = 2_000_000


def compute_mcnemar_p(only_a: Array, only_b: Array) -> Array:
    """Return McNemar's exact p-value, given the numbers of rounds that only run A and only run B passed."""
    discordant_count = (only_a + only_b).astype(int)
    return np.asarray(np.minimum(2 * bdtr(np.minimum(only_a, only_b), discordant_count, 0.5), 1))


def compute_sign_flip_p(differences: Array, family_size: int = 1) -> Array:
    """Return the sign-flip p-value of each row of per-domain `differences`.

    That is the share of all sign patterns whose total is at least as far from 0 as the observed one. It is enumerated
    for up to 24 nonzero domains, convolved for up to 200 or for integers, and otherwise simulated. `family_size`, the
    number of tests that will be corrected together, only sets the number of simulated draws. `differences` must have no
    NaN.
    """
    totals = differences.sum(axis=1)
    leader_signs = np.where(np.abs(totals) > TOLERANCE, np.sign(totals), 0)
    oriented_differences = differences * leader_signs[:, None]
    nonzero_counts = (np.abs(oriented_differences) > TOLERANCE).sum(axis=1)
    p_values = np.ones(len(oriented_differences))

    is_large = nonzero_counts > _MAX_ENUMERATED_DOMAINS
    for count in np.unique(nonzero_counts[(nonzero_counts > 0) & ~is_large]):
        matching_rows = np.flatnonzero(nonzero_counts == count)
        for rows in np.array_split(matching_rows, math.ceil(len(matching_rows) / _BLOCK_ROWS)):
            magnitudes = -np.sort(-np.abs(oriented_differences[rows]), axis=1)[:, :count]
            p_values[rows] = _compute_p_by_enumeration(magnitudes, np.abs(totals[rows]))

    is_integral = (np.abs(oriented_differences - np.rint(oriented_differences)) < TOLERANCE).all(axis=1)
    is_convolved = is_large & (is_integral | (nonzero_counts <= _MAX_CONVOLVED_DOMAINS))
    p_values[is_convolved] = [_compute_p_by_convolution(row) for row in oriented_differences[is_convolved]]

    is_simulated = is_large & ~is_convolved
    if is_simulated.any():
        draw_count = max(DRAWS, _DRAWS_PER_TEST * family_size)
        p_values[is_simulated] = _compute_p_by_simulation(oriented_differences[is_simulated], draw_count)
    return p_values


@cache
def _list_sign_patterns(count: int) -> Array:
    """Return a `count` x 2**`count` matrix whose columns are all patterns of +1 and -1."""
    return np.where(np.arange(1 << count) >> np.arange(count)[:, None] & 1, -1.0, 1.0)


def _compute_p_by_enumeration(magnitudes: Array, observed_totals: Array) -> Array:
    """Return each row's exact p-value, by meet in the middle: 2 x 1,024 half-sums cover the patterns of 20 domains.

    `magnitudes` is row x domain, and `observed_totals` has each row's absolute total.
    """
    middle = magnitudes.shape[1] // 2
    left_sums = _list_signed_sums(magnitudes[:, :middle])
    right_sums = _list_signed_sums(magnitudes[:, middle:])
    right_limits = TOLERANCE - observed_totals[:, None] - left_sums[:, ::-1]  # a tie counts as extreme
    tail_counts = [
        sums.searchsorted(limits, "right").sum() for sums, limits in zip(right_sums, right_limits, strict=True)
    ]
    return np.asarray(2 * np.array(tail_counts) / (left_sums.shape[1] * right_sums.shape[1]))


def _list_signed_sums(magnitudes: Array) -> Array:
    """Return, for each row of `magnitudes`, its sums under all sign patterns in ascending order."""
    # Negating a pattern negates its sum, so only half of the sums are computed and sorted.
    patterns = _list_sign_patterns(magnitudes.shape[1])
    absolute_sums = np.sort(np.abs(magnitudes @ patterns[:, patterns.shape[1] // 2 :]))
    return np.hstack([-absolute_sums[:, ::-1], absolute_sums])


def _compute_p_by_convolution(oriented_differences: Array) -> float:
    """Return the sign-flip p-value of one row of per-domain `oriented_differences`.

    It is exact for multiples of 1 / `_GRID_STEPS`. Other values are rounded down, which never lowers it.
    """
    steps = np.floor(oriented_differences * _GRID_STEPS + 1e-6).astype(np.int64)
    if steps.sum() <= 0:
        return 1.0
    steps = steps[steps != 0] // np.gcd.reduce(steps)
    # A pattern is as extreme as the observed one if its negative steps sum to at most `observed_negative_sum`.
    observed_negative_sum = -steps[steps < 0].sum()
    magnitudes, counts = np.unique(np.abs(steps), return_counts=True)
    mode_index = counts.argmax()  # all domains of the most frequent magnitude are handled as one binomial
    sum_probabilities = np.zeros(observed_negative_sum + 1)  # indexed by the negative sum of the other domains
    sum_probabilities[0] = 1
    for magnitude in np.repeat(np.delete(magnitudes, mode_index), np.delete(counts, mode_index)):
        sum_probabilities[magnitude:] += sum_probabilities[:-magnitude]
        sum_probabilities /= 2
    max_flips = np.minimum(np.arange(observed_negative_sum, -1, -1) // magnitudes[mode_index], counts[mode_index])
    binomial_cdf = bdtr(np.arange(max_flips[0] + 1), counts[mode_index], 0.5)
    return min(2 * float(sum_probabilities @ binomial_cdf[max_flips]), 1.0)


def _compute_p_by_simulation(oriented_differences: Array, draw_count: int) -> Array:
    """Return each row's Monte Carlo p-value from `draw_count` sign patterns, which all rows share.

    `oriented_differences` is row x domain.
    """
    generator = create_generator()
    observed_totals = oriented_differences.sum(axis=1, keepdims=True) - TOLERANCE
    block_size = max(_BLOCK_CELLS // max(oriented_differences.shape), 1)
    extreme_counts = np.zeros(len(oriented_differences))
    for start in range(0, draw_count, block_size):
        shape = (min(block_size, draw_count - start), oriented_differences.shape[1])
        signs = np.where(generator.random(shape) < 0.5, -1.0, 1.0)
        extreme_counts += (np.abs(oriented_differences @ signs.T) >= observed_totals).sum(axis=1)
    return (extreme_counts + 1) / (draw_count + 1)
