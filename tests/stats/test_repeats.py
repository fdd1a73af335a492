"""pass@k, pass^k and the standard deviation (SD) of the repeats' rates agree with brute-force enumeration."""

from itertools import combinations, product
from statistics import fmean

import numpy as np
import pytest

from clash_core.scoring.arrays import Bounds
from clash_core.stats.repeats import compute_repeat_sd, estimate_pass_all_k, estimate_pass_at_k

MAX_REPEAT_COUNT = 6


def list_outcomes(repeat_count):
    """Return every sequence of fails (0) and passes (1) that one round can have in `repeat_count` repeats."""
    return list(product((0, 1), repeat=repeat_count))


@pytest.mark.parametrize(
    ("estimator", "subset_passes"), [(estimate_pass_at_k, any), (estimate_pass_all_k, all)], ids=["pass@k", "pass^k"]
)
def test_estimator_for_every_outcome_equals_fraction_of_passing_k_subsets(estimator, subset_passes):
    for repeat_count in range(1, MAX_REPEAT_COUNT + 1):
        outcomes = list_outcomes(repeat_count)
        pass_counts = np.sum(outcomes, axis=1)
        for k in range(1, repeat_count + 1):
            subsets_by_outcome = [combinations(outcome, k) for outcome in outcomes]
            expected = [fmean(map(subset_passes, subsets)) for subsets in subsets_by_outcome]
            assert estimator(pass_counts, repeat_count, k) == pytest.approx(expected)


def test_estimators_with_independent_repeats_are_unbiased():
    """For a pass probability p, the expected pass@k is 1 - (1 - p)**k and the expected pass^k is p**k."""
    pass_probability = 0.3
    fail_probability = 1 - pass_probability
    repeat_count = 5
    k = 3
    pass_counts = np.sum(list_outcomes(repeat_count), axis=1)
    outcome_probabilities = pass_probability**pass_counts * fail_probability ** (repeat_count - pass_counts)
    mean_pass_at_k = outcome_probabilities @ estimate_pass_at_k(pass_counts, repeat_count, k)
    mean_pass_all_k = outcome_probabilities @ estimate_pass_all_k(pass_counts, repeat_count, k)
    assert mean_pass_at_k == pytest.approx(1 - fail_probability**k)
    assert mean_pass_all_k == pytest.approx(pass_probability**k)


@pytest.mark.parametrize("k", [0, 4], ids=["below_one", "above_repeat_count"])
def test_estimate_pass_at_k_with_k_out_of_range_raises_value_error(k):
    with pytest.raises(ValueError, match=f"got {k}"):
        estimate_pass_at_k(pass_counts=np.array([1]), repeat_count=3, k=k)


def test_compute_repeat_sd_with_exact_rates_is_the_sample_sd():
    rates = np.array([0.2, 0.3, 0.4])
    assert compute_repeat_sd(Bounds(rates, rates)).exact == pytest.approx(0.1)


def test_compute_repeat_sd_with_rate_ranges_bounds_sd_of_any_rates_in_them():
    rates = Bounds(np.array([0.1, 0.3, 0.5]), np.array([0.2, 0.3, 0.56]))
    grid_by_repeat = np.linspace(rates.low, rates.high, num=6).T
    possible_sds = [np.std(exact_rates, ddof=1) for exact_rates in product(*grid_by_repeat)]
    sd_bounds = compute_repeat_sd(rates)
    assert sd_bounds.low > 0  # the ranges do not overlap, so the rates cannot be equal
    assert sd_bounds.low <= min(possible_sds)
    assert sd_bounds.high >= max(possible_sds)
