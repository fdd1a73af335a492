"""Multiple-testing corrections. A NaN p-value is a test that was not run: it stays NaN, outside the family."""

import numpy as np

from clash_core.scoring.arrays import Array

ALPHA = 0.05


def count_tests(p_values: Array) -> int:
    """Return the number of `p_values` that are not NaN."""
    return int((~np.isnan(p_values)).sum())


def adjust_holm(p_values: Array) -> Array:
    """Return the Holm-adjusted `p_values`, in the same order."""
    order = np.argsort(p_values)  # NaN sorts last
    multipliers = count_tests(p_values) - np.arange(len(p_values))
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * multipliers), 1)
    return adjusted


def adjust_bonferroni(p_values: Array, family_size: int = 0) -> Array:
    """Return the Bonferroni-adjusted `p_values`. `family_size` defaults to the number of tests."""
    return np.asarray(np.minimum(p_values * (family_size or count_tests(p_values)), 1))
