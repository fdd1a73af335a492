"""Measure the stratified estimate beside a uniform sample and AIPW: `python -m benchmarks.sampling`."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.sampling_agents import REAL_MODELS, Agent, build_populations, build_strata, load_published_scores
from clash_core.reference.sample_order import ASSUMED_SDS
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES
from clash_core.stats.stratified import (
    DIFFERENCE_RANGE,
    RATE_RANGE,
    StratifiedEstimate,
    allocate_draws,
    estimate_stratified_mean,
)

SAMPLE_SIZE = 150
DRAW_COUNT = 3_000

_RIDGE_PENALTY = 10  # as in the authors' implementation of AIPW
_TIE_SWAP_COUNT = 35  # gained and lost rounds; two published runs of one model differ on 69
_LARGE_DEFICIT = 0.05  # the baseline's Pass Rate minus the candidate's


class Accuracy(NamedTuple):
    """The errors in one population under one policy, as fractions. Unprefixed fields are the stratified estimate's."""

    rmse: float
    uniform_rmse: float
    aipw_rmse: float
    bias: float
    coverage: float  # of the worst agent
    half_width: float


class PairAccuracy(NamedTuple):
    """The errors of a difference estimated from a sample, and how often it recommends `stop`, as fractions.

    The candidate is the agent compared with a baseline. `stop` means that its whole 95% interval is below 0.
    """

    rmse: float
    coverage: float  # of the worst pair
    false_stop_rate: float  # the highest among candidates that truly score at least as high as their baseline
    stop_power: float  # the mean among candidates that truly score at least `_LARGE_DEFICIT` lower


def draw_samples(strata: Array, counts: Array, draw_count: int, generator: np.random.Generator) -> Array:
    """Return `draw_count` masks of rounds, each with `counts[s]` random rounds of those whose `strata` value is s."""
    masks = np.zeros((draw_count, len(strata)), bool)
    for stratum, count in enumerate(counts):
        is_member = strata == stratum
        is_drawn = np.arange(is_member.sum()) < count
        masks[:, is_member] = generator.permuted(np.tile(is_drawn, (draw_count, 1)), axis=1)
    return masks


def draw_stratified_samples(strata: Array, draw_count: int, generator: np.random.Generator) -> Array:
    """Return `draw_count` masks of 150 rounds, allocated to `strata` as the product allocates them."""
    stratum_by_draw = allocate_draws(np.bincount(strata), np.array(ASSUMED_SDS))
    return draw_samples(strata, np.bincount(stratum_by_draw[:SAMPLE_SIZE]), draw_count, generator)


def compute_aipw_weights(source_scores: Array, masks: Array) -> Array:
    """Return, for each uniform sample in `masks`, the weight of each round's outcome in the AIPW estimate.

    AIPW is augmented inverse propensity weighting (Zhang, Dorner and Hardt, arXiv:2506.07673). It fits a ridge
    regression of the sampled outcomes on those of the published models in `source_scores`. The estimate is the sample
    mean, plus the mean prediction on all rounds, minus that on the sample.
    """
    features = (source_scores == 1).T.astype(float)
    round_count, feature_count = features.shape
    sample_means = masks @ features / SAMPLE_SIZE
    products = (features[:, :, None] * features[:, None, :]).reshape(round_count, -1)
    gram = (masks @ products).reshape(-1, feature_count, feature_count)
    gram -= SAMPLE_SIZE * sample_means[:, :, None] * sample_means[:, None, :]
    mean_differences = features.mean(axis=0) - sample_means
    directions = np.linalg.solve(gram + _RIDGE_PENALTY * np.eye(feature_count), mean_differences[:, :, None])[:, :, 0]
    corrections = directions @ features.T - (directions * sample_means).sum(axis=1, keepdims=True)
    return np.asarray(np.where(masks, 1 / SAMPLE_SIZE + corrections, 0))


def measure_population(agents: list[Agent], draw_count: int, generator: np.random.Generator) -> dict[str, Accuracy]:
    """Return the accuracy pooled over `agents`, by policy name, from `draw_count` samples of each agent."""
    results: dict[str, list[Accuracy]] = {name: [] for name in POLICIES}
    for agent in agents:
        strata = build_strata(agent.source_scores)
        masks = draw_stratified_samples(strata, draw_count, generator)
        uniform_masks = draw_samples(np.zeros_like(strata), np.array([SAMPLE_SIZE]), draw_count, generator)
        aipw_weights = compute_aipw_weights(agent.source_scores, uniform_masks)
        for name, outcomes in agent.outcomes.items():
            truth = outcomes.mean()
            estimate = _estimate_draws(outcomes, masks, strata, RATE_RANGE)
            accuracy = Accuracy(
                rmse=_compute_rms(estimate.mean.low - truth),
                uniform_rmse=_compute_rms(uniform_masks @ outcomes / SAMPLE_SIZE - truth),
                aipw_rmse=_compute_rms(aipw_weights @ outcomes - truth),
                bias=estimate.mean.low.mean() - truth,
                coverage=_compute_coverage(estimate, truth),
                half_width=(estimate.interval.high - estimate.interval.low).mean() / 2,
            )
            results[name].append(accuracy)
    return {name: _pool_agents(accuracies) for name, accuracies in results.items()}


def measure_real_pairs(draw_count: int, generator: np.random.Generator) -> PairAccuracy:
    """Return the accuracy of the difference for the 78 pairs of published models, with strata from the other 11."""
    _, scores = load_published_scores()
    cases = []
    for first, second in combinations(range(len(scores)), 2):
        differences = (scores[first] == 1).astype(float) - (scores[second] == 1)
        cases.append((differences, build_strata(np.delete(scores, [first, second], axis=0))))
    return _measure_differences(cases, draw_count, generator)


def measure_tied_pairs(agents: list[Agent], draw_count: int, generator: np.random.Generator) -> PairAccuracy:
    """Return the accuracy for an exact tie with each of `agents`, the case in which a false `stop` is likeliest.

    The candidate fails up to `_TIE_SWAP_COUNT` random rounds that the agent passes, and passes as many that it fails.
    """
    cases = []
    for agent in agents:
        passed = agent.outcomes[AS_PUBLISHED] == 1
        swap_count = min(_TIE_SWAP_COUNT, int(passed.sum()))
        differences = np.zeros(len(passed))
        differences[generator.choice(np.flatnonzero(passed), swap_count, replace=False)] = -1
        differences[generator.choice(np.flatnonzero(~passed), swap_count, replace=False)] = 1
        cases.append((differences, build_strata(agent.source_scores)))
    return _measure_differences(cases, draw_count, generator)


def _measure_differences(
    cases: list[tuple[Array, Array]], draw_count: int, generator: np.random.Generator
) -> PairAccuracy:
    """Return the accuracy over `cases`, each the (per-round outcome differences, strata) of a pair of agents.

    Each case is sampled `draw_count` times, and each of its agents is the candidate once. `stop_power` is NaN if no
    pair differs by at least `_LARGE_DEFICIT`.
    """
    rmses = []
    coverages = []
    true_differences = []
    stop_rates = []
    for differences, strata in cases:
        masks = draw_stratified_samples(strata, draw_count, generator)
        estimate = _estimate_draws(differences, masks, strata, DIFFERENCE_RANGE)
        truth = differences.mean()
        rmses.append(_compute_rms(estimate.mean.low - truth))
        coverages.append(_compute_coverage(estimate, truth))
        true_differences += [truth, -truth]
        stop_rates += [(estimate.interval.high < 0).mean(), (estimate.interval.low > 0).mean()]
    deficits = -np.array(true_differences)
    large_deficit_stop_rates = np.array(stop_rates)[deficits >= _LARGE_DEFICIT - TOLERANCE]
    return PairAccuracy(
        rmse=_compute_rms(np.array(rmses)),
        coverage=min(coverages),
        false_stop_rate=np.array(stop_rates)[deficits <= 0].max(),
        stop_power=large_deficit_stop_rates.mean() if len(large_deficit_stop_rates) else np.nan,
    )


def _estimate_draws(values: Array, masks: Array, strata: Array, value_range: tuple[float, float]) -> StratifiedEstimate:
    """Return the estimated mean of the per-round `values`, which lie in `value_range`, from each sample in `masks`."""
    sampled = np.where(masks, values, np.nan)
    return estimate_stratified_mean(Bounds(sampled, sampled), strata, value_range=value_range)


def _compute_rms(values: Array) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt((values**2).mean()))


def _compute_coverage(estimate: StratifiedEstimate, truth: float) -> float:
    """Return the share of the intervals of `estimate` that contain `truth`."""
    return float(((estimate.interval.low <= truth) & (truth <= estimate.interval.high)).mean())


def _pool_agents(accuracies: list[Accuracy]) -> Accuracy:
    """Return the root mean square of each RMSE, the mean bias and half-width, and the lowest coverage."""
    rmse, uniform_rmse, aipw_rmse, bias, coverage, half_width = np.array(accuracies).T
    return Accuracy(
        _compute_rms(rmse),
        _compute_rms(uniform_rmse),
        _compute_rms(aipw_rmse),
        bias.mean(),
        coverage.min(),
        half_width.mean(),
    )


def _print_accuracies(results: dict[str, dict[str, Accuracy]]) -> None:
    """Print `results`, by population title and policy name, as a Markdown table in points."""
    rows = [
        (title, policy, *(100 * value for value in accuracy))
        for title, accuracy_by_policy in results.items()
        for policy, accuracy in accuracy_by_policy.items()
    ]
    headings = ["Population", "Policy", "RMSE", "Uniform", "AIPW", "Bias", "Worst coverage, %", "Half-width"]
    print(tabulate(rows, headings, "pipe", floatfmt=".2f"), end="\n\n")


def _print_targets(results: dict[str, dict[str, Accuracy]], pairs: list[PairAccuracy]) -> None:
    """Print each accuracy requirement, its value in `results` or `pairs`, and whether it is met."""
    real = results[REAL_MODELS][AS_PUBLISHED]
    accuracies = [accuracy for by_policy in results.values() for accuracy in by_policy.values()]
    uniform_ratio = (real.rmse / real.uniform_rmse) ** 2
    aipw_ratio = (real.rmse / real.aipw_rmse) ** 2
    coverage = 100 * min(accuracy.coverage for accuracy in accuracies)
    bias = 100 * max(abs(accuracy.bias) for accuracy in accuracies)
    stop_rate = 100 * max(pair.false_stop_rate for pair in pairs)
    rows = [
        ("Variance over a uniform sample's, real models", uniform_ratio, "at most 1/3", uniform_ratio <= 1 / 3),
        ("Variance over AIPW's, real models", aipw_ratio, "at most 0.67", aipw_ratio <= 0.67),
        ("Variance over AIPW's, real models", aipw_ratio, "later, 0.5", aipw_ratio <= 0.5),
        ("Worst coverage, %", coverage, "at least 93", coverage >= 93),
        ("Largest bias, points", bias, "under 0.2", bias < 0.2),
        ("Worst `stop` rate with no deficit, %", stop_rate, "at most 2.5", stop_rate <= 2.5),
    ]
    cells = [(*row, "yes" if is_met else "no") for *row, is_met in rows]
    print(tabulate(cells, ["Measure", "Measured", "Target", "Met"], "pipe", floatfmt=".3f"))


def main() -> None:
    """Print the accuracy of every population and policy in points, that of the differences, and the targets."""
    generator = np.random.default_rng(0)
    populations = build_populations(generator)
    results = {title: measure_population(agents, DRAW_COUNT, generator) for title, agents in populations.items()}
    _print_accuracies(results)
    all_agents = [agent for agents in populations.values() for agent in agents]
    pairs = {
        "78 real pairs": measure_real_pairs(DRAW_COUNT, generator),
        "An exact tie with each agent": measure_tied_pairs(all_agents, DRAW_COUNT, generator),
    }
    rows = [(title, *(100 * value for value in accuracy)) for title, accuracy in pairs.items()]
    headings = ["Difference", "RMSE", "Worst coverage, %", "Worst stop, no deficit, %", "Stop, 5-point deficit, %"]
    print(tabulate(rows, headings, "pipe", floatfmt=".2f"), end="\n\n")
    _print_targets(results, list(pairs.values()))


if __name__ == "__main__":
    main()
