"""Each estimator against scipy or a slow reference implementation, on uneven and partial runs."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from clash_core.analysis.comparison.paired_differences import compute_paired_differences
from clash_core.scoring.arrays import Bounds
from clash_core.stats import difference_in_differences
from clash_core.stats.agreement import compute_cohen_kappa, compute_kendall_tau_b, compute_spearman
from clash_core.stats.band_gap import compute_within_domain_gap
from clash_core.stats.intervals import estimate_mean
from clash_core.stats.lift import assign_difficulty_terciles, compute_lift, compute_lift_terms
from clash_core.stats.multiplicity import adjust_bonferroni, adjust_holm
from clash_core.stats.paired_tests import compute_mcnemar_p, compute_sign_flip_p
from clash_core.stats.resampling import compute_lead_shares, compute_percentile_interval, resample_sums
from clash_core.stats.residuals import run_residual_test

seeded_generators = st.integers(0, 2**32).map(np.random.default_rng)
DOMAIN_STARTS = np.arange(0, 600, 30)  # the first round index of each of v8's 20 domains


def generate_uneven_runs(generator, run_count=1, binary=True):
    """Return runs over domains of very different sizes with a fifth of the rounds missing, and the domain starts."""
    sizes = generator.integers(2, 25, generator.integers(3, 9))
    values = generator.random((run_count, sizes.sum()))
    values = (values < 0.4).astype(float) if binary else values
    values[generator.random(values.shape) < 0.2] = np.nan
    starts = np.cumsum(sizes) - sizes
    values[:, starts] = np.nan_to_num(values[:, starts])
    return values, starts


def to_exact_bounds(values):
    """Return `values` as bounds with no undecided part."""
    return Bounds(values, values)


def split_by_domain(row, starts):
    """Return the non-NaN values of `row` in one list per domain, given each domain's first index in `starts`."""
    return [[value for value in group if not math.isnan(value)] for group in np.split(row, starts[1:])]


def compute_reference_se(groups):
    """Return the cluster-robust standard error of the mean of all values in `groups`."""
    values = [value for group in groups for value in group]
    mean = sum(values) / len(values)
    squared_residuals = sum(sum(value - mean for value in group) ** 2 for group in groups)
    return math.sqrt(len(groups) / (len(groups) - 1) * squared_residuals) / len(values)


@given(seeded_generators, st.booleans())
def test_estimate_mean_uneven_domains_matches_reference_se(generator, binary):
    values, starts = generate_uneven_runs(generator, binary=binary)
    assert estimate_mean(values, starts).se[0] == pytest.approx(
        compute_reference_se(split_by_domain(values[0], starts))
    )


@given(seeded_generators)
def test_wilson_interval_by_round_matches_scipy(generator):
    values, _ = generate_uneven_runs(generator)
    known_values = values[~np.isnan(values)]
    reference = scipy.stats.binomtest(int(known_values.sum()), len(known_values)).proportion_ci(method="wilson")
    assert np.ravel(estimate_mean(values, np.arange(values.shape[1])).compute_wilson_interval()) == pytest.approx(
        tuple(reference), abs=1e-9
    )


def test_wilson_interval_at_rates_0_and_1_has_width():
    low, high = estimate_mean(np.array([[0.0] * 600, [1.0] * 600]), DOMAIN_STARTS).compute_wilson_interval()
    assert low == pytest.approx([0, 0.9928], abs=1e-4)
    assert high == pytest.approx([0.0072, 1], abs=1e-4)


def test_wilson_interval_for_one_domain_is_nan():
    estimate = estimate_mean(np.array([[1.0] * 30 + [np.nan] * 570]), DOMAIN_STARTS)
    assert np.isnan(estimate.compute_wilson_interval()).all()


def test_paired_differences_of_identical_runs_have_interval_around_0():
    run = to_exact_bounds(np.ones((1, 600)))
    differences = compute_paired_differences(run, run, DOMAIN_STARTS)
    assert differences["ci_low"][0] < 0 < differences["ci_high"][0]
    assert differences["p"][0] == 1


def simulate_coverage(rate, correlation, check_count, trial_count=20_000):
    """Return the share of Wilson intervals that contain `rate`, given the within-domain `correlation`.

    Each trial is a run of 20 domains of 30 rounds. A round's score is the share of its `check_count` checks that pass.
    """
    generator = np.random.default_rng(0)
    concentration = 1 / max(correlation, 1e-6) - 1
    domain_rates = generator.beta(rate * concentration, (1 - rate) * concentration, (trial_count, 20))
    scores = generator.binomial(check_count, np.repeat(domain_rates, 30, axis=1)) / check_count
    low, high = estimate_mean(scores, DOMAIN_STARTS).compute_wilson_interval()
    return ((low <= rate) & (rate <= high)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.1, 0.2, 0.3, 0.5])
@pytest.mark.parametrize("correlation", [0, 0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize("check_count", [1, 5], ids=["pass_rate", "mean_score"])
def test_wilson_interval_with_clustering_covers_93_to_97_percent(rate, correlation, check_count):
    """Without correlation the limit is 97.5%, because the clustering adjustment can only widen an interval."""
    max_coverage = 0.97 if correlation else 0.975
    assert 0.93 <= simulate_coverage(rate, correlation, check_count) <= max_coverage


def test_wilson_interval_at_typical_rate_and_clustering_covers_93_to_97_percent():
    assert 0.93 <= simulate_coverage(rate=0.2, correlation=0.05, check_count=1) <= 0.97


@given(seeded_generators, st.booleans())
def test_paired_differences_on_shared_rounds_match_enumeration(generator, binary):
    (first, second), starts = generate_uneven_runs(generator, 2, binary)
    groups = split_by_domain(first - second, starts)
    sums = [sum(group) for group in groups]
    totals = [abs(np.dot(signs, sums)) for signs in itertools.product((1, -1), repeat=len(sums))]
    expected_difference = np.nanmean(first - second)
    expected_se = compute_reference_se(groups)

    actual = compute_paired_differences(to_exact_bounds(first[None]), to_exact_bounds(second[None]), starts)
    assert actual["p"][0] == pytest.approx(np.mean([total >= abs(sum(sums)) - 1e-9 for total in totals]))
    assert actual["difference"][0] == pytest.approx(expected_difference)
    assert actual["se"][0] == pytest.approx(expected_se)
    if expected_se > 1e-9:
        critical_t, power_t = scipy.stats.t.ppf([0.975, 0.8], len(groups) - 1)
        assert actual["detectable"][0] == pytest.approx((critical_t + power_t) * expected_se)
        assert actual["ci_high"][0] == pytest.approx(min(expected_difference + critical_t * expected_se, 1))


@pytest.mark.parametrize(("win_count", "loss_count"), [(14, 6), (20, 10), (40, 25), (4000, 3000)])
def test_sign_flip_equal_magnitudes_matches_sign_test(win_count, loss_count):
    p = compute_sign_flip_p(np.array([[1.0] * win_count + [-1.0] * loss_count + [0.0] * 5]))
    assert p[0] == pytest.approx(scipy.stats.binomtest(win_count, win_count + loss_count).pvalue, abs=1e-12)


@given(st.integers(0, 300), st.integers(1, 300))
def test_mcnemar_any_counts_matches_binomial_test(win_count, loss_count):
    expected = scipy.stats.binomtest(win_count, win_count + loss_count).pvalue
    assert compute_mcnemar_p(np.array([win_count]), np.array([loss_count]))[0] == pytest.approx(expected)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(0, 3))
def test_holm_with_untested_entries_excludes_them_from_family(p_values, untested_count):
    step_down = [(p, min(1, (len(p_values) - rank) * p)) for rank, p in enumerate(sorted(p_values))]
    expected = [max(adjusted for p, adjusted in step_down if p <= p_value) for p_value in p_values]
    family = np.array([*[np.nan] * untested_count, *p_values])
    assert list(adjust_holm(family)[untested_count:]) == pytest.approx(expected)
    assert (adjust_holm(family) <= adjust_bonferroni(family))[untested_count:].all()


@given(seeded_generators)
def test_rank_correlation_with_ties_matches_scipy(generator):
    x, y = generator.integers(0, 5, (2, 12))
    x[:2] = (0, 4)  # neither input may be constant
    y[:2] = (0, 4)
    assert compute_spearman(x, y) == pytest.approx(scipy.stats.spearmanr(x, y).statistic)
    assert compute_kendall_tau_b(x, y) == pytest.approx(scipy.stats.kendalltau(x, y).statistic)


@pytest.mark.parametrize("compute_correlation", [compute_spearman, compute_kendall_tau_b])
def test_rank_correlation_with_constant_input_is_nan(compute_correlation):
    assert np.isnan(compute_correlation(np.array([0, 4, 2, 2]), np.zeros(4, int)))


def test_cohen_kappa_worked_example_matches_known_value():
    a, b = np.repeat([[True, True, False, False], [True, False, True, False]], [20, 5, 10, 15], axis=1)
    assert compute_cohen_kappa(a, b) == pytest.approx(0.4)


def test_bootstrap_interval_and_lead_shares_match_scipy():
    sums = np.random.default_rng(1).integers(0, 15, (4, 20)).astype(float)
    reference = scipy.stats.bootstrap((sums,), np.sum, axis=-1, method="percentile", rng=0)
    assert np.ravel(compute_percentile_interval(to_exact_bounds(resample_sums(sums)))) == pytest.approx(
        np.ravel(reference.confidence_interval), abs=2.5
    )
    leaders = reference.bootstrap_distribution.argmax(axis=0)
    assert compute_lead_shares(to_exact_bounds(sums)).low == pytest.approx(
        np.bincount(leaders, minlength=4) / len(leaders), abs=0.03
    )


def test_lead_shares_of_two_identical_runs_are_one_half():
    sums = np.random.default_rng(1).integers(0, 15, 20).astype(float)
    assert list(compute_lead_shares(to_exact_bounds(np.array([sums, sums]))).low) == [0.5, 0.5]


@given(seeded_generators)
def test_lift_random_rounds_matches_pair_enumeration(generator):
    """The lift is P(a check fails | another check of its round failed) / P(a check fails)."""
    rounds = [[True, True, False], *(generator.random(generator.integers(1, 9)) < 0.4 for _ in range(30))]
    co_failures = []  # for each ordered pair of checks whose first failed: whether the second failed too
    for checks in rounds:
        co_failures += [second for first, second in itertools.permutations(checks, 2) if first]
    expected = np.mean(co_failures) / np.mean(np.concatenate(rounds))
    required_counts, failed_counts = np.array([(len(checks), sum(checks)) for checks in rounds]).T
    terms = compute_lift_terms(required_counts, failed_counts).sum(axis=1)
    assert compute_lift(to_exact_bounds(terms)).low == pytest.approx(expected)


def test_difficulty_terciles_of_each_run_come_from_failures_of_other_run():
    failed = np.array([[0, 1, 2, 3, 3, 3, 3], [3, 3, 2, 2, 1, 0, 0]])
    assert assign_difficulty_terciles(np.full((2, 7), 3), failed).tolist() == [
        [2, 2, 1, 2, 1, 0, 0],
        [0, 0, 1, 1, 2, 2, 2],
    ]


@given(seeded_generators)
def test_within_domain_gap_uneven_domains_matches_weighted_mean(generator):
    (easy, hard), starts = generate_uneven_runs(generator, 2)
    hard[: starts[1]] = np.nan
    gaps = []
    weights = []
    for easy_values, hard_values in zip(split_by_domain(easy, starts), split_by_domain(hard, starts), strict=True):
        if easy_values and hard_values:
            gaps.append(np.mean(easy_values) - np.mean(hard_values))
            weights.append(len(easy_values) * len(hard_values) / len(easy_values + hard_values))
    actual = compute_within_domain_gap(to_exact_bounds(easy[None]), to_exact_bounds(hard[None]), starts)[0]
    assert actual.low[0] == pytest.approx(np.average(gaps, weights=weights))


def compute_pooled_rate(successes, counts, positions):
    """Return the total of `successes` divided by the total of `counts`, both over the indices `positions`."""
    return sum(successes[position] for position in positions) / sum(counts[position] for position in positions)


@given(seeded_generators)
def test_difference_in_differences_random_totals_matches_enumeration(generator):
    counts = generator.integers(1, 6, (7, 10))
    successes = generator.binomial(counts, 0.4)
    treated = np.arange(7) < 4
    arms = [(successes[mask].sum(axis=0).tolist(), counts[mask].sum(axis=0).tolist()) for mask in (treated, ~treated)]

    def compute_reference_effect(gated_positions):
        """Return the pooled rate at `gated_positions` minus that at the others, treated arm minus control arm."""
        ungated_positions = set(range(10)) - set(gated_positions)
        treated_gap, control_gap = (
            compute_pooled_rate(*arm, gated_positions) - compute_pooled_rate(*arm, ungated_positions) for arm in arms
        )
        return treated_gap - control_gap

    gated_positions = (1, 2, 4, 5, 7, 8)
    expected_effect = compute_reference_effect(gated_positions)
    effects = np.array([compute_reference_effect(choice) for choice in itertools.combinations(range(10), 6)])
    expected_p = np.mean(abs(effects) >= abs(expected_effect) - 1e-9)

    arguments = (to_exact_bounds(np.array([successes, counts], float)), treated, np.isin(range(10), gated_positions))
    assert difference_in_differences.compute_effect(*arguments).low == pytest.approx(expected_effect)
    assert difference_in_differences.compute_exact_p(*arguments) == pytest.approx(expected_p)


def test_residual_test_ten_domains_matches_enumeration():
    """A model's residual is its rate on a set of 3 domains minus its overall rate. The spread is the residuals' range.

    The Monte Carlo p-value must be close to the share of all such sets with at least the observed spread.
    """
    sums = np.random.default_rng(2).integers(0, 30, (5, 10)).astype(float)
    counts = np.full((5, 10), 30)
    spreads = [
        np.ptp(sums[:, domains].mean(axis=1) - sums.mean(axis=1)) / 30
        for domains in itertools.combinations(range(10), 3)
    ]
    spread, p = run_residual_test(sums, counts, np.arange(10) < 3)
    assert spread == pytest.approx(spreads[0])
    assert p == pytest.approx(np.mean(np.array(spreads) >= spreads[0] - 1e-9), abs=0.03)


def compute_reference_sign_flip_p(differences, scale):
    """Return the sign-flip p-value by counting the patterns of each total, in integer steps of 1 / `scale`."""
    steps = [round(difference * scale) for difference in differences]
    pattern_counts = Counter({0: 1})
    for step in steps:
        added = Counter({total + step: count for total, count in pattern_counts.items()})
        subtracted = Counter({total - step: count for total, count in pattern_counts.items()})
        pattern_counts = added + subtracted
    return sum(count for total, count in pattern_counts.items() if abs(total) >= abs(sum(steps))) / 2 ** len(steps)


@given(seeded_generators, st.sampled_from([1, 3, 7]), st.integers(20, 60))
def test_sign_flip_many_domains_is_exact(generator, scale, domain_count):
    differences = generator.integers(-6, 12, domain_count) / scale
    assert compute_sign_flip_p(differences[None])[0] == pytest.approx(
        compute_reference_sign_flip_p(differences, scale), rel=1e-9
    )


@given(seeded_generators, st.sampled_from([12, 40, 250]))
def test_sign_flip_larger_lead_never_raises_p(generator, domain_count):
    weaker = generator.normal(0.2, 1, domain_count)
    weaker *= np.sign(weaker.sum())
    stronger = weaker + generator.random(domain_count) * (generator.random(domain_count) < 0.1)
    assert compute_sign_flip_p(stronger[None])[0] <= compute_sign_flip_p(weaker[None])[0] + 1e-12


def test_sign_flip_simulated_for_large_family_can_be_significant():
    """The Monte Carlo p-value has enough resolution to stay below 0.05 after a Bonferroni correction."""
    clear_differences = np.random.default_rng(0).normal(1, 0.5, (1, 250))
    family_size = math.comb(33, 2)  # all pairs of 33 runs
    assert compute_sign_flip_p(clear_differences, family_size=family_size)[0] * family_size < 0.05


@given(seeded_generators)
def test_lead_shares_with_bounds_match_worst_and_best_case(generator):
    low = generator.integers(0, 4, (4, 8)).astype(float)
    high = low + (generator.random((4, 8)) < 0.2)
    high[0, 0] += 1
    shares = compute_lead_shares(Bounds(low, high))
    row = generator.integers(4)
    for bound, row_sums, competitor_sums in ((shares.low, low, high), (shares.high, high, low)):
        case = np.where(np.arange(4)[:, None] == row, row_sums, competitor_sums)
        assert bound[row] == pytest.approx(compute_lead_shares(to_exact_bounds(case)).low[row], abs=1e-5)
