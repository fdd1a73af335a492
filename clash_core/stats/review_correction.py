"""The change in a Pass Rate that a review of sampled rounds implies, with its 95% interval.

Two Wilson intervals are combined by the method of variance estimates recovery (MOVER). The interval describes the
run's own rounds, not new ones.
"""

from typing import NamedTuple

import numpy as np

from clash_core.scoring.arrays import Bounds
from clash_core.stats.intervals import compute_wilson_bounds

_Z_95 = 1.959964


class ReviewStratum(NamedTuple):
    """The review counts of the passed rounds, or of the failed rounds, whose outcome depends on the judge."""

    round_count: int
    reviewed_count: int
    overturned_count: int  # the reviewed rounds whose outcome the review reverses
    unsure_count: int  # counted as not overturned in the lower bound, and as overturned in the upper bound

    def compute_overturned_share(self) -> tuple[float, float]:
        """Return the bounds of the overturned share of the reviewed rounds, or (0, 1) if none was reviewed."""
        if not self.reviewed_count:
            return 0, 1
        max_overturned_count = self.overturned_count + self.unsure_count
        return self.overturned_count / self.reviewed_count, max_overturned_count / self.reviewed_count

    def compute_interval(self) -> tuple[float, float]:
        """Return the 95% interval of the overturned share. A fully reviewed stratum has no sampling error.

        With no reviewed round, it is (0, 1).
        """
        low, high = self.compute_overturned_share()
        if self.reviewed_count in (0, self.round_count):
            return low, high
        z_squared_over_n = _Z_95**2 / self.reviewed_count
        lower_limit = compute_wilson_bounds(low, z_squared_over_n).low
        upper_limit = compute_wilson_bounds(high, z_squared_over_n).high
        return float(lower_limit), float(upper_limit)


def compute_rate_correction(passed: ReviewStratum, failed: ReviewStratum, round_count: int) -> tuple[Bounds, Bounds]:
    """Return the change in the Pass Rate of a run of `round_count` rounds, and its 95% interval.

    `passed` and `failed` are the reviews of the rounds with that recorded outcome. Overturned failures raise the rate,
    and overturned passes lower it.
    """
    weights = np.array([[failed.round_count], [-passed.round_count]]) / round_count
    # One row per stratum: its contribution to the lower bound, and to the upper bound.
    contributions = weights * [failed.compute_overturned_share(), passed.compute_overturned_share()[::-1]]
    limits = weights * [failed.compute_interval(), passed.compute_interval()[::-1]]
    change = contributions.sum(axis=0)
    margins = np.hypot(*(limits - contributions))
    return Bounds(*change), Bounds(change[0] - margins[0], change[1] + margins[1])
