"""The stratified estimator against its formula, and a small seeded version of the sampling benchmark."""

import numpy as np
import pytest

from benchmarks import sampling
from benchmarks.sampling_agents import REAL_MODELS, build_populations, load_published_scores
from clash_core.scoring.arrays import Bounds
from clash_core.stats.stratified import DIFFERENCE_RANGE, estimate_stratified_mean

STRATA = np.repeat([0, 1], [6, 4])
NAN = np.nan  # the value of a round that was not sampled


def estimate_decided_mean(values, **options):
    """Return the stratified estimate over `STRATA` of `values`, in which no round is undecided."""
    return estimate_stratified_mean(Bounds(np.array(values), np.array(values)), STRATA, **options)


@pytest.mark.parametrize("finite_population", [True, False])
@pytest.mark.parametrize("value_range", [(0, 1), DIFFERENCE_RANGE])
def test_estimate_on_uneven_strata_matches_explicit_formula(value_range, finite_population):
    """Each stratum's variance is padded with half an observation at each end of `value_range`."""
    variance = 0
    for observed, size in (([0, 0, 0], 6), ([1, 0.25], 4)):
        count = len(observed)
        padded_variance = np.cov([*observed, *value_range], aweights=[1] * count + [0.5, 0.5], ddof=0)
        correction = 1 - count / size if finite_population else 1
        variance += (size / len(STRATA)) ** 2 * correction * padded_variance / (count - 1)
    values = [0, 0, 0, NAN, NAN, NAN, 1, 0.25, NAN, NAN]
    estimate = estimate_decided_mean(values, value_range=value_range, finite_population=finite_population)
    assert estimate.mean.exact == pytest.approx(0.25)
    assert estimate.se.low == pytest.approx(variance**0.5)
    assert estimate.interval.low == pytest.approx(max(0.25 - 1.96 * variance**0.5, value_range[0]))


def test_estimate_with_one_sampled_round_in_a_stratum_is_unknown():
    assert np.isnan(estimate_decided_mean([0, 0, 0, NAN, NAN, NAN, 1, NAN, NAN, NAN]).mean.low)


def test_estimate_with_population_mask_ignores_excluded_stratum():
    estimate = estimate_decided_mean([1, 0, 0, NAN, NAN, NAN, 1, NAN, NAN, NAN], population=STRATA == 0)
    assert estimate.mean.exact == pytest.approx(1 / 3)


def test_aipw_weights_on_published_scores_match_explicit_ridge_fit():
    """AIPW (augmented inverse propensity weighting) is the estimator that the benchmark compares with."""
    sample_size = 150
    ridge_penalty = 10
    scores = load_published_scores()[1]
    outcomes = (scores[0] == 1).astype(float)
    features = (scores[1:] == 1).T.astype(float)
    round_count, feature_count = features.shape
    mask = np.random.default_rng(0).permutation(round_count) < sample_size
    centered = features - features[mask].mean(axis=0)
    design = np.vstack([centered[mask], ridge_penalty**0.5 * np.eye(feature_count)])
    predictions = centered @ np.linalg.lstsq(design, np.append(outcomes[mask], np.zeros(feature_count)))[0]
    unsampled_fraction = 1 - sample_size / round_count
    expected = outcomes[mask].mean() + unsampled_fraction * (predictions[~mask].mean() - predictions[mask].mean())
    assert (sampling.compute_aipw_weights(scores[1:], mask[None]) @ outcomes).item() == pytest.approx(expected)


@pytest.fixture(scope="module")
def accuracies():
    """The benchmark's accuracy over 500 draws, by population and then by policy."""
    generator = np.random.default_rng(0)
    populations = build_populations(generator)
    return {title: sampling.measure_population(agents, 500, generator) for title, agents in populations.items()}


def test_benchmark_on_real_models_has_lower_error_than_uniform_and_aipw(accuracies):
    """The mean squared error is at most a third of a uniform sample's, and 67% of the AIPW estimate's."""
    real = accuracies[REAL_MODELS]["as_published"]
    assert real.rmse**2 <= real.uniform_rmse**2 / 3
    assert real.rmse**2 <= 0.67 * real.aipw_rmse**2


def test_benchmark_in_every_population_and_policy_has_low_bias_and_high_interval_coverage(accuracies):
    cases = [accuracy for by_policy in accuracies.values() for accuracy in by_policy.values()]
    # The targets are 0.2 points and 93%. These limits allow for the Monte Carlo error of 500 draws.
    assert max(abs(case.bias) for case in cases) < 0.003
    assert min(case.coverage for case in cases) >= 0.92


def test_benchmark_on_real_pairs_has_few_false_stops_and_high_power():
    """A sample recommends `stop` if the whole interval of the candidate's difference from its baseline is below 0."""
    pairs = sampling.measure_real_pairs(200, np.random.default_rng(0))
    assert pairs.false_stop_rate <= 0.025
    assert pairs.stop_power > 0.8
