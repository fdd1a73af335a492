"""Simulate the corrected Pass Rate's coverage: `python -m benchmarks.simulations`."""

from itertools import product

import numpy as np

from clash_core.stats.review_correction import ReviewStratum, compute_rate_correction

ROUND_COUNT = 600
# Each is ((passed rounds, failed rounds), the judge's error rate on each, reviewed rounds of each).
REVIEW_SCENARIOS = list(
    product([(150, 300), (30, 450), (400, 100)], product([0, 0.02, 0.1, 0.3], repeat=2), [10, 20, 40, 100])
)


def simulate_review_coverage(
    passed_count: int, failed_count: int, error_rates: tuple[float, ...], sample_size: int, trial_count: int
) -> float:
    """Return the share of `trial_count` trials in which the corrected rate's interval covers the true change.

    The judge passed `passed_count` rounds and failed `failed_count`, and is wrong on them at the two `error_rates`.
    A reviewer labels `sample_size` rounds of each kind, without error. The true change is the shift in the Pass Rate
    if all of the judge's errors were corrected.
    """
    generator = np.random.default_rng([passed_count, failed_count, sample_size])

    def simulate_review(round_count: int, error_count: int) -> ReviewStratum:
        """Return a random review of `sample_size` of `round_count` rounds, of which `error_count` are misjudged."""
        reviewed_count = min(sample_size, round_count)
        overturned_count = generator.hypergeometric(error_count, round_count - error_count, reviewed_count)
        return ReviewStratum(round_count, reviewed_count, overturned_count, 0)

    covered_count = 0
    for _ in range(trial_count):
        false_passes, false_fails = generator.binomial((passed_count, failed_count), error_rates).tolist()
        passed = simulate_review(passed_count, false_passes)
        failed = simulate_review(failed_count, false_fails)
        _, interval = compute_rate_correction(passed, failed, ROUND_COUNT)
        true_change = (false_fails - false_passes) / ROUND_COUNT
        covered_count += bool(interval.low - 1e-12 <= true_change <= interval.high + 1e-12)
    return covered_count / trial_count


def main() -> None:
    """Print the median and the lowest coverage of `REVIEW_SCENARIOS`."""
    coverages = [
        simulate_review_coverage(*round_counts, error_rates, sample_size, 2_000)
        for round_counts, error_rates, sample_size in REVIEW_SCENARIOS
    ]
    print(
        f"corrected rate, {len(coverages)} cases: median coverage {np.median(coverages):.1%}, min {min(coverages):.1%}"
    )


if __name__ == "__main__":
    main()
