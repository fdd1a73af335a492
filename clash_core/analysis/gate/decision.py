"""The gate's statistics: a paired, round-level interval of the change in Pass Rate, and the drop it can detect."""

import math
from typing import Literal, NamedTuple

import numpy as np

from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.stats.intervals import BoundedEstimate, Estimate
from clash_core.stats.stratified import DIFFERENCE_RANGE, estimate_stratified_mean

type GateOutcome = Literal["pass", "regression", "unknown"]


class Stratification(NamedTuple):
    """The design of a sample: each round's stratum, and a mask of the rounds whose mean the sample estimates."""

    strata: Array
    population: Array


class GateDecision(NamedTuple):
    """The outcome of the gate, and the estimated change in Pass Rate that it is based on."""

    outcome: GateOutcome
    estimate: BoundedEstimate


def estimate_round_mean(values: Bounds, stratification: Stratification | None = None) -> BoundedEstimate:
    """Return the mean of `values` and its standard error, with rounds as independent units. NaN rounds are ignored.

    A `stratification` weights the rounds. The gate asks about a rerun, so the variance has no finite population factor.
    """
    unweighted = BoundedEstimate.from_bounds(values, np.arange(len(values.low)))
    if stratification is None:
        return unweighted
    weighted = estimate_stratified_mean(
        values,
        stratification.strata,
        population=stratification.population,
        value_range=DIFFERENCE_RANGE,
        finite_population=False,
    )
    return BoundedEstimate(
        unweighted.low._replace(mean=weighted.mean.low, se=weighted.se.low),
        unweighted.high._replace(mean=weighted.mean.high, se=weighted.se.high),
    )


def decide_outcome(difference: Bounds, max_drop: float, stratification: Stratification | None = None) -> GateDecision:
    """Return the decision for `difference`, the new side's share of passes minus the baseline's in each round.

    The 95% interval of the mean is computed twice, with undecided rounds counted against the new side and for it. The
    outcome is "regression" if both intervals lie below -`max_drop`, "unknown" if only one does or there is no interval,
    and otherwise "pass".
    """
    estimate = estimate_round_mean(difference, stratification)
    upper_limits = np.array([bound.compute_difference_interval().high for bound in estimate])
    has_dropped = upper_limits < -max_drop - TOLERANCE
    if has_dropped.all():
        return GateDecision("regression", estimate)
    return GateDecision("unknown" if has_dropped.any() or np.isnan(upper_limits).any() else "pass", estimate)


def compute_minimum_detectable_drop(estimate: Estimate, max_drop: float) -> float:
    """Return the drop in Pass Rate that the gate would detect with 80% power, given `estimate` and `max_drop`.

    `estimate` is of the paired difference. The drop itself adds variance, so it is the root of a quadratic.
    """
    scale = float((estimate.compute_quantile(0.975) + estimate.compute_quantile(0.8)) ** 2 / estimate.round_count)
    chance_flip_rate = max(float(estimate.se**2 * estimate.round_count + estimate.mean**2 - abs(estimate.mean)), 0)
    return max_drop + scale / 2 + math.sqrt(scale**2 / 4 + scale * (chance_flip_rate + max_drop))
