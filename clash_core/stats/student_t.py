"""Quantiles of Student's t distribution.

SciPy has them, but importing it takes longer than all the rest of `clash-audit score`. The tests compare the two.
"""

import math
from functools import cache

import numpy as np

_BISECTION_STEPS = 53  # the precision of a float, in bits


@cache
def compute_t_quantile(level: float, degrees_of_freedom: int) -> float:
    """Return the t with P(T < t) equal to `level`, which is from 0.5 to below 1, found by bisection.

    It is NaN if `degrees_of_freedom` is below 1.
    """
    if degrees_of_freedom < 1:
        return math.nan
    low_angle = 0.0
    high_angle = math.pi / 2
    for _ in range(_BISECTION_STEPS):
        angle = (low_angle + high_angle) / 2
        if _compute_central_probability(angle, degrees_of_freedom) < 2 * level - 1:
            low_angle = angle
        else:
            high_angle = angle
    return math.sqrt(degrees_of_freedom) * math.tan(high_angle)


def _compute_central_probability(angle: float, degrees_of_freedom: int) -> float:
    """Return P(|T| < t), where t is sqrt(`degrees_of_freedom`) * tan(`angle`).

    For whole degrees of freedom this is an exact finite series in the odd or the even powers of cos(`angle`).
    """
    cosine = math.cos(angle)
    powers = np.arange(degrees_of_freedom % 2, degrees_of_freedom - 1, 2)
    coefficients = np.cumprod(np.where(powers < 2, 1, 1 - 1 / np.maximum(powers, 1)))
    series = math.sin(angle) * float(coefficients @ cosine**powers)
    return 2 / math.pi * (angle + series) if degrees_of_freedom % 2 else series
