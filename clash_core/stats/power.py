"""The repeats that the paired test on domains needs to detect a gain, at the 5% level with 80% power.

The variance of a mean difference on D equal domains and N rounds is `domain_variance / D + noise_variance / N *
(1 / candidate_repeats + 1 / baseline_repeats)`. Repeats shrink only the second term.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from clash_core.scoring.arrays import Array
from clash_core.stats.student_t import compute_t_quantile

_MAX_REPEATS = 10**9  # at which the noise is negligible


class PowerModel(NamedTuple):
    """The sources of variance in a comparison with a baseline that already has `baseline_repeats` runs."""

    noise_variance: float  # of one round's outcome between runs: half the share of rounds on which two runs differ
    domain_variance: float  # of the true gain between domains
    round_count: int
    domain_count: int
    baseline_repeats: int = 1

    def compute_detectable_gain(self, repeats: float) -> float:
        """Return the minimum detectable gain, as a fraction, for a candidate with `repeats` runs (possibly infinite).

        The baseline has the larger of `repeats` and `baseline_repeats` runs. The result is NaN with a single domain.
        """
        noise = self.noise_variance / self.round_count * (1 / repeats + 1 / max(repeats, self.baseline_repeats))
        multiplier = sum(compute_t_quantile(level, self.domain_count - 1) for level in (0.975, 0.8))
        # The exact test counts ties against the gain, and its totals are 2 / `repeats` rounds apart.
        continuity_correction = 1 / (repeats * self.round_count)
        return multiplier * math.sqrt(self.domain_variance / self.domain_count + noise) + continuity_correction

    def compute_required_repeats(self, gain: float) -> float:
        """Return the fewest repeats whose minimum detectable gain is at most `gain`, or infinity if there is none."""
        candidates = range(1, _MAX_REPEATS)
        index = bisect_left(candidates, True, key=lambda repeats: self.compute_detectable_gain(repeats) <= gain)
        return candidates[index] if index < len(candidates) else math.inf


def estimate_domain_variance(differences: Array, domain_starts: Array, difference_noise: float) -> Array:
    """Return, for each row of per-round `differences`, the variance between domain means that noise does not explain.

    `domain_starts` has the first column of each domain, and `difference_noise` is the run-to-run variance of one
    round's difference. A negative estimate becomes 0.
    """
    domain_sizes = np.diff(domain_starts, append=differences.shape[-1])
    domain_means = np.add.reduceat(differences, domain_starts, axis=-1) / domain_sizes
    return np.asarray(np.maximum(domain_means.var(axis=-1, ddof=1) - difference_noise * np.mean(1 / domain_sizes), 0))
