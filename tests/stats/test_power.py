"""The repeats formula, against simulations of the product's own paired test."""

import math

import numpy as np
import pytest

from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.paired_tests import compute_sign_flip_p
from clash_core.stats.power import PowerModel, estimate_domain_variance

NOISE_VARIANCE = 69 / 600 / 2  # per round and run: half the share of rounds that differ between two repeats
DOMAIN_STARTS = np.arange(0, 600, 30)  # the first round index of each of v8's 20 domains


def simulate_differences(gain, domain_sd, repeats, baseline_repeats, trial_count=1000):
    """Return a `trial_count` x 600 array of a candidate's pass rate minus a baseline's, by round.

    The rates are means of `repeats` and `baseline_repeats` runs. Each domain's true gain is drawn from a normal
    distribution with mean `gain` and SD `domain_sd`, both fractions. For both agents, 23% of the rounds pass with
    probability 1/2, and the rest are deterministic.
    """
    generator = np.random.default_rng(0)
    # The pass probabilities in each domain: 1/2 at indices 0 to 6, 1 from index 7, and 0 from index 15.
    baseline = np.tile([0.5] * 7 + [1.0] * 8 + [0.0] * 15, (trial_count, 20))
    domain_gains = generator.normal(gain, domain_sd, (trial_count, 20))
    # A domain gains by solving rounds that always failed, and loses by failing rounds that always passed.
    # Rounding the running total keeps the mean gain exact.
    changes = np.diff(np.rint(30 * domain_gains.cumsum(axis=1)), prepend=0).repeat(30, axis=1)
    round_index = np.arange(600) % 30
    is_solved = (baseline == 0) & (round_index - 15 < changes)
    is_lost = (baseline == 1) & (round_index - 7 < -changes)
    candidate = baseline + is_solved - is_lost
    return (
        generator.binomial(repeats, candidate) / repeats
        - generator.binomial(baseline_repeats, baseline) / baseline_repeats
    )


def measure_power(differences):
    """Return the share of trials in `differences` whose gain is positive and significant at 0.05."""
    p_values = compute_sign_flip_p(sum_by_cluster(differences, DOMAIN_STARTS)[0])
    return np.mean((p_values < 0.05) & (differences.mean(axis=1) > 0))


@pytest.mark.parametrize(
    ("domain_sd", "repeats", "baseline_repeats"), [(0, 1, 1), (0, 1, 3), (0.05, 2, 1), (0.08, 5, 1)]
)
def test_detectable_gain_in_simulation_has_about_80_percent_power(domain_sd, repeats, baseline_repeats):
    gain = PowerModel(NOISE_VARIANCE, domain_sd**2, 600, 20, baseline_repeats).compute_detectable_gain(repeats)
    power = measure_power(simulate_differences(gain, domain_sd, repeats, max(repeats, baseline_repeats)))
    assert power == pytest.approx(0.8, abs=0.05)


def test_required_repeats_for_gain_too_small_for_domain_variance_is_infinite():
    """Repeats do not reduce the variance between domains, so even 1,000 of them leave the power below 65%."""
    assert PowerModel(NOISE_VARIANCE, 0.08**2, 600, 20).compute_required_repeats(0.04) == math.inf
    assert measure_power(simulate_differences(0.04, 0.08, 1000, 1000)) < 0.65


@pytest.mark.parametrize("baseline_repeats", [1, 3, 40])
@pytest.mark.parametrize("gain", [0.021, 0.025, 0.03, 0.05, 0.5])
def test_required_repeats_for_reachable_gain_is_the_minimum_that_detects_it(gain, baseline_repeats):
    model = PowerModel(NOISE_VARIANCE, 0.03**2, 600, 20, baseline_repeats)
    expected = next(repeats for repeats in range(1, 1000) if model.compute_detectable_gain(repeats) <= gain)
    assert model.compute_required_repeats(gain) == expected


def test_domain_variance_in_simulation_excludes_the_noise():
    variances = estimate_domain_variance(simulate_differences(0.05, 0.08, 1, 1), DOMAIN_STARTS, 2 * NOISE_VARIANCE)
    assert math.sqrt(variances.mean()) == pytest.approx(0.08, abs=0.005)
