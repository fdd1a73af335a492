"""Agreement between two rankings, two gradings or many reviewers. A statistic is NaN where it is undefined."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from clash_core.scoring.arrays import TOLERANCE, Array, divide_or_nan

_TIE_DECIMALS = 9  # values that are equal to this precision are ties


def compute_ranks(values: ArrayLike, competitor_values: ArrayLike | None = None) -> Array:
    """Return the rank of each of `values`: 1 for the highest, and the better rank for a tie.

    If `competitor_values` is given, `values[i]` is ranked against `competitor_values[j]` for every other j. A NaN value
    has a NaN rank, and lowers no other rank. For example, [5, 7, 7, NaN] gives [3, 1, 1, NaN].
    """
    own_values = np.asarray(values, float)
    other_values = own_values if competitor_values is None else np.asarray(competitor_values, float)
    is_higher = other_values[None, :] > own_values[:, None] + TOLERANCE
    ranks = 1 + is_higher.sum(axis=1) - is_higher.diagonal()
    return np.asarray(np.where(np.isnan(own_values), np.nan, ranks))


def compute_spearman(x: ArrayLike, y: ArrayLike) -> float:
    """Return Spearman's rank correlation of `x` and `y`."""
    return float(_compute_correlation(stats.spearmanr, x, y))


def compute_kendall_tau_b(x: ArrayLike, y: ArrayLike) -> Array:
    """Return Kendall's tau-b of `x` and `y` along the first axis, so one call can handle many resampled rankings."""
    return _compute_correlation(stats.kendalltau, x, y)


def _compute_correlation(correlate: Callable[..., Any], x: ArrayLike, y: ArrayLike) -> Array:
    """Return the statistic of the SciPy function `correlate` along the first axis, after rounding to detect ties."""
    rounded_x = np.round(np.asarray(x, float), _TIE_DECIMALS)
    rounded_y = np.round(np.asarray(y, float), _TIE_DECIMALS)
    with warnings.catch_warnings(action="ignore", category=stats.ConstantInputWarning):
        return np.asarray(correlate(rounded_x, rounded_y, axis=0).statistic)


def compute_cohen_kappa(first: Array, second: Array) -> float:
    """Return Cohen's kappa of `first` and `second`, two boolean gradings of the same checks."""
    chance_agreement = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    return float(divide_or_nan((first == second).mean() - chance_agreement, 1 - chance_agreement))


def compute_krippendorff_alpha(value_counts: ArrayLike) -> float:
    """Return Krippendorff's alpha for nominal data, where `value_counts[u, v]` reviewers gave item u the value v.

    An item with fewer than two reviewers is ignored. The result is NaN if the other items all have the same value.
    """
    counts = np.asarray(value_counts, float)
    counts = counts[counts.sum(axis=1) > 1]
    reviewer_counts = counts.sum(axis=1)
    rating_count = reviewer_counts.sum()
    # Both count the ordered pairs of unequal values: within each item, and among all values.
    observed_disagreement = ((reviewer_counts**2 - (counts**2).sum(axis=1)) / (reviewer_counts - 1)).sum()
    expected_disagreement = rating_count**2 - (counts.sum(axis=0) ** 2).sum()
    return float(1 - divide_or_nan((rating_count - 1) * observed_disagreement, expected_disagreement))
