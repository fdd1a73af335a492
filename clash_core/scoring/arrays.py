"""Array helpers, and `Bounds` for values that are known only within an interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
TOLERANCE = 1e-9  # values closer than this are equal


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Return `numerator / denominator` elementwise, with NaN where `denominator` is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.asarray(numerator) / np.asarray(denominator)
    return np.asarray(np.where(np.asarray(denominator) == 0, np.nan, quotient))


def to_string_array(values: Any) -> Array:
    """Return the strings `values` as an object array, which references them instead of copying them."""
    return np.array(values, dtype=object)


class Bounds(NamedTuple):
    """Lower and upper bounds of values, valid for any outcome of the missing verdicts. Both are NaN if absent."""

    low: Array
    high: Array

    @property
    def undecided(self) -> Array:
        """A boolean mask of the values whose bounds differ."""
        return np.asarray(self.high - self.low > TOLERANCE)

    @property
    def exact(self) -> Array:
        """The values, with NaN where the bounds differ."""
        return np.where(self.undecided, np.nan, self.low)

    def map(self, function: Callable[[Array], Array]) -> Bounds:
        """Return the bounds after applying `function`, which must be non-decreasing."""
        return Bounds(function(self.low), function(self.high))

    def select(self, *index: Any) -> Bounds:
        """Return the bounds at the NumPy index `index`."""
        return Bounds(self.low[index], self.high[index])

    def keep_where(self, mask: Array | bool) -> Bounds:
        """Return these bounds, with NaN where `mask` is False."""
        return self.map(lambda bound: np.where(mask, bound, np.nan))

    def subtract(self, other: Bounds) -> Bounds:
        """Return the bounds of these values minus those of `other`."""
        return Bounds(self.low - other.high, self.high - other.low)

    def to_columns(self, key: str) -> dict[str, Array]:
        """Return the table columns `key`, which is NaN where the bounds differ, `{key}_min` and `{key}_max`."""
        return {key: self.exact, f"{key}_min": self.low, f"{key}_max": self.high}
