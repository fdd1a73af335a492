"""Difference in differences between gated and ungated round positions, in treated and control domains.

A position here is a round's number in its scenario. A gate is a required action that changes the environment. Treated
domains have a gate at the gated positions, and control domains have none; these two sets of domains are the arms.

Each bound of `totals` has the shape (sum of outcomes, round count) x domain x position. `is_treated` is a mask over
domains, and `is_gated` a mask over positions.
"""

from functools import cache
from itertools import combinations

import numpy as np

from clash_core.scoring.arrays import TOLERANCE, Array, Bounds, divide_or_nan
from clash_core.stats.resampling import compute_percentile_interval, create_generator, resample_sums


def compute_effect(totals: Bounds, is_treated: Array, is_gated: Array) -> Bounds:
    """Return (gated - ungated) in treated domains minus the same in control domains.

    `is_gated` may have one column for each of many choices of positions, which gives one effect per column.
    """
    treated_totals = np.array(totals)[:, :, is_treated].sum(axis=2)
    control_totals = np.array(totals)[:, :, ~is_treated].sum(axis=2)
    return _compute_contrast(_sum_by_gating(treated_totals, is_gated), _sum_by_gating(control_totals, is_gated))


def compute_exact_p(totals: Bounds, is_treated: Array, is_gated: Array) -> float:
    """Return the p-value: the share of choices of gated positions whose effect may be as large as the observed one.

    Positions are permuted; domains are not. The test is two-sided, undecided rounds count against significance, and an
    undefined effect gives NaN.
    """
    observed = compute_effect(totals, is_treated, is_gated)
    min_observed = max(float(observed.low), -float(observed.high))
    if np.isnan(min_observed):
        return np.nan
    all_masks = _list_position_masks(len(is_gated), int(is_gated.sum()))
    max_effects = np.abs(compute_effect(totals, is_treated, all_masks)).max(axis=0)
    return float((max_effects[~np.isnan(max_effects)] >= min_observed - TOLERANCE).mean())


def compute_bootstrap_interval(totals: Bounds, is_treated: Array, is_gated: Array, *, by_arm: bool) -> Bounds:
    """Return the 95% interval of the effect, or NaN if it has zero width or an arm has fewer than two domains.

    With `by_arm`, domains are resampled within each arm. Otherwise they are resampled together, as in the paper.
    """
    has_rounds = totals.low[1].sum(axis=1) > 0
    cells = _sum_by_gating(np.array(totals), is_gated)[..., has_rounds]
    is_treated = is_treated[has_rounds]
    if min(is_treated.sum(), (~is_treated).sum()) < 2:
        return Bounds(np.array(np.nan), np.array(np.nan))
    if by_arm:
        generator = create_generator()
        treated_draws = resample_sums(cells[..., is_treated], generator=generator)
        control_draws = resample_sums(cells[..., ~is_treated], generator=generator)
    else:
        treated_draws, control_draws = resample_sums(np.array([cells * is_treated, cells * ~is_treated]))
    return compute_percentile_interval(_compute_contrast(treated_draws, control_draws))


@cache
def _list_position_masks(position_count: int, gated_count: int) -> Array:
    """Return a boolean matrix with one column for each choice of `gated_count` of `position_count` positions."""
    positions = range(position_count)
    return np.array([np.isin(positions, chosen) for chosen in combinations(positions, gated_count)]).T


def _sum_by_gating(totals_by_position: Array, is_gated: Array) -> Array:
    """Return the sums of the last axis over the gated and the ungated positions, stacked on a new first axis."""
    return np.array([totals_by_position @ is_gated, totals_by_position @ ~is_gated])


def _compute_contrast(treated_cells: Array, control_cells: Array) -> Bounds:
    """Return the difference in differences of two arms, each shaped (gated, ungated) x (low, high) x (sum, count)."""

    def compute_gap(cells: Array) -> Bounds:
        """Return the gated rate minus the ungated rate in the `cells` of one arm."""
        gated_rate, ungated_rate = (Bounds(divide_or_nan(*low), divide_or_nan(*high)) for low, high in cells)
        return gated_rate.subtract(ungated_rate)

    return compute_gap(treated_cells).subtract(compute_gap(control_cells))
