"""Simulate the gate's false alarms and power with repeats and on samples: `python -m benchmarks.gate_errors`.

The gate is the command that tests whether a new agent's Pass Rate is lower than the baseline's.
"""

from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from clash_core.analysis.comparison.paired_differences import compute_paired_differences
from clash_core.analysis.gate.decision import Stratification, compute_minimum_detectable_drop, decide_outcome
from clash_core.reference.sample_order import SEED_COUNT, Sample, get_strata
from clash_core.scoring.arrays import Array, Bounds
from clash_core.stats.multiplicity import ALPHA

TRIAL_COUNT = 10_000
ROUND_COUNT = 600
PASS_RATE = 0.25
DISAGREEMENT_RATE = 69 / 600  # two published runs of Gemini 3.7 Flash differ on 69 rounds

_DOMAIN_STARTS = np.arange(0, ROUND_COUNT, 30)
# Beta-distributed pass probabilities of this concentration give reruns that disagree at `DISAGREEMENT_RATE`.
_CONCENTRATION = 1 / (1 - DISAGREEMENT_RATE / (2 * PASS_RATE * (1 - PASS_RATE))) - 1


class Scenario(NamedTuple):
    """The repeat counts of the baseline and the new agent, their sample size, and the baseline's true Pass Rate."""

    baseline_repeats: int = 1
    new_repeats: int = 1
    sample_size: int = ROUND_COUNT
    pass_rate: float = PASS_RATE
    follows_strata: bool = True  # the agent tends to pass the rounds that the published models pass


class GateRates(NamedTuple):
    """The share of trials that the gate calls a regression, and the median of its minimum detectable drop."""

    alarm_rate: float
    detectable_drop: float


SCENARIOS = (
    *(Scenario(*repeats) for repeats in [(1, 1), (2, 2), (3, 3), (5, 5), (3, 1), (1, 3), (10, 1), (1, 10)]),
    Scenario(10, 1, pass_rate=0.05),
    Scenario(1, 10, pass_rate=0.05),
    *(Scenario(sample_size=size) for size in (60, 150, 300)),
    Scenario(3, 1, sample_size=150),
    Scenario(3, 3, sample_size=150),
    Scenario(sample_size=150, follows_strata=False),
    Scenario(3, 1, sample_size=150, pass_rate=0.5, follows_strata=False),
)


def draw_pass_shares(scenario: Scenario, true_drop: float, generator: np.random.Generator) -> tuple[Array, Array]:
    """Return two simulated arrays, (baseline, new), with the share of repeats that pass each of the 600 rounds.

    The expected Pass Rate of the new side is lower by `true_drop`, a fraction.
    """
    rate = scenario.pass_rate
    probabilities = generator.beta(rate * _CONCENTRATION, (1 - rate) * _CONCENTRATION, ROUND_COUNT)
    if scenario.follows_strata:
        probabilities[np.argsort(generator.normal(get_strata()))] = np.sort(probabilities)
    baseline = generator.binomial(scenario.baseline_repeats, probabilities) / scenario.baseline_repeats
    new = generator.binomial(scenario.new_repeats, probabilities * (1 - true_drop / rate)) / scenario.new_repeats
    return baseline, new


def simulate_scenario(scenario: Scenario, true_drop: float, trial_count: int, seed: int = 0) -> GateRates:
    """Return the gate's rates over `trial_count` trials of `scenario`, in which the Pass Rate falls by `true_drop`.

    The gate's allowed drop is 0. With a sample, each trial uses the next sample seed.
    """
    generator = np.random.default_rng(seed)
    alarm_count = 0
    detectable_drops = []
    for trial in range(trial_count):
        baseline, new = draw_pass_shares(scenario, true_drop, generator)
        difference = Bounds(new - baseline, new - baseline)
        stratification = None
        if scenario.sample_size < ROUND_COUNT:
            positions = Sample(scenario.sample_size, trial % SEED_COUNT).positions
            difference = difference.keep_where(np.isin(np.arange(ROUND_COUNT), positions))
            stratification = Stratification(get_strata(), np.ones(ROUND_COUNT, bool))
        outcome, estimate = decide_outcome(difference, 0, stratification)
        alarm_count += outcome == "regression"
        detectable_drops.append(compute_minimum_detectable_drop(estimate.low, 0))
    return GateRates(alarm_count / trial_count, float(np.median(detectable_drops)))


def simulate_pair_test(scenario: Scenario, trial_count: int, seed: int = 0) -> float:
    """Return how often the two-sided test of `compare` is significant for equal agents in `scenario`.

    It tests all 600 rounds, whatever `scenario.sample_size` is.
    """
    generator = np.random.default_rng(seed)
    baseline, new = np.stack([draw_pass_shares(scenario, 0, generator) for _ in range(trial_count)], axis=1)
    paired = compute_paired_differences(Bounds(baseline, baseline), Bounds(new, new), _DOMAIN_STARTS)
    return float((paired["p"] < ALPHA).mean())


def main() -> None:
    """Print the power of one run against one at several true drops, then a row for each of `SCENARIOS`."""
    for points in (0, 2, 3, 4, 5, 6.7):
        alarm_rate = simulate_scenario(Scenario(), points / 100, TRIAL_COUNT).alarm_rate
        print(f"A true drop of {points} points exits 1 in {alarm_rate:.1%} of trials.")
    rows = []
    for scenario in SCENARIOS:
        false_alarm_rate, detectable_drop = simulate_scenario(scenario, 0, TRIAL_COUNT)
        power = simulate_scenario(scenario, min(detectable_drop, scenario.pass_rate), TRIAL_COUNT // 5).alarm_rate
        is_full_run = scenario.sample_size == ROUND_COUNT
        pair_rate = f"{simulate_pair_test(scenario, TRIAL_COUNT):.1%}" if is_full_run else ""
        rows.append((*scenario, f"{false_alarm_rate:.1%}", f"{100 * detectable_drop:.1f}", f"{power:.0%}", pair_rate))
    headings = [*Scenario._fields, "false alarms", "detectable", "power there", "compare, p < 0.05"]
    print(tabulate(rows, headings))


if __name__ == "__main__":
    main()
