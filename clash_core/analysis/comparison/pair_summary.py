"""The sentences that report the test of one pair of runs.

A pair with a sample has a projection instead: an estimate of the difference on all rounds. It recommends whether to
stop or continue the candidate, the run that is compared with the baseline.
"""

from typing import Any

import numpy as np
lazy import pandas as pd

from clash_core.analysis.comparison.paired_differences import (
    NOT_TESTED,
    SIGNIFICANT,
    SIGNIFICANT_UNCORRECTED,
    compute_smallest_p,
    excludes_zero,
)
from clash_core.analysis.comparison.projections import PROJECTION_KEY
from clash_core.formatting import format_count, format_p_value, format_points
from clash_core.scoring.arrays import Bounds
from clash_core.stats.multiplicity import ALPHA

NO_MCNEMAR = "McNemar's test needs binary outcomes, so Mean Scores and averaged repeats need the clustered method"


def summarize_pair(pair: pd.Series[Any]) -> str:
    """Return sentences on the test or the projection of `pair`, a row of `run_pair_tests`.

    They end with each run's count of shared rounds that failed with a crash or a provider error, if any.
    """
    rerun_counts = ((pair["a"], pair["to_rerun_a"]), (pair["b"], pair["to_rerun_b"]))
    losses = [f"{name} lost {count:,}" for name, count in rerun_counts if count]
    is_projected = pd.notna(pair.get(PROJECTION_KEY))
    finding = str(pair[PROJECTION_KEY]) if is_projected else _describe_pair_test(pair)
    if not losses:
        return finding
    rounds = "the shared rounds" if is_projected else "these rounds"
    return f"{finding} Of {rounds}, {' and '.join(losses)} to a crash or with a provider error."


def abbreviate_projection(pair: pd.Series[Any]) -> str:
    """Return a phrase for `pair`, a row of `add_projections`: candidate minus baseline, and the recommendation.

    It says "no projection" if there is no estimate, and "same episodes" for two gradings of one run.
    """
    difference = Bounds(pair["difference_min"], pair["difference_max"])
    baseline = pair["b"]
    if pair["candidate"] == baseline:
        difference = Bounds(-difference.high, -difference.low)
        baseline = pair["a"]
    subject = f"{pair['candidate']} against {baseline}"
    if np.isnan(difference.low):
        return f"{subject}, no projection"
    recommendation = "same episodes" if pd.isna(pair["recommendation"]) else pair["recommendation"]
    return f"{subject}, {format_points(*difference, signed=True)} ({recommendation})"


def _describe_pair_test(pair: pd.Series[Any]) -> str:
    """Return the difference and the test result of `pair`, naming the run with the higher rate first.

    A result that is not significant also gives its cause, or else the minimum detectable difference if that is known.
    """
    difference = Bounds(pair["difference_min"], pair["difference_max"])
    first, second = pair[["a", "b"]]
    if not (difference.high > 0 or difference.low == 0):
        first, second = second, first
        difference = Bounds(-difference.high, -difference.low)
    has_unknown_sign = bool(difference.low < 0)
    gap = f"{format_points(*difference, signed=has_unknown_sign)} on {format_count(pair['rounds'], 'shared round')}"
    if pair["undecided"]:
        gap += f", with {pair['undecided']:,} lacking a verdict and counted both ways"
    subject = f"The gap between {first} and {second}, {gap},"
    if pair["conclusion"] == NOT_TESTED:
        return f"{subject} was not tested: {NO_MCNEMAR}."

    raw_p = f"p = {format_p_value(pair['p'])}"
    adjusted_p = f"adjusted p = {format_p_value(pair['p_adjusted'])}"
    if pair["conclusion"] == SIGNIFICANT:
        return f"{first} is ahead of {second} by {gap} ({raw_p}, {adjusted_p})."
    finding = f"{subject} is not significant"
    if pair["conclusion"] == SIGNIFICANT_UNCORRECTED:
        family = format_count(pair["family_size"], "comparison")
        return (
            f"{finding}: {first} leads when tested alone ({raw_p}), "
            f"but not after correcting for {family} ({adjusted_p})."
        )
    if has_unknown_sign:
        return f"{finding}: either could be ahead."
    if compute_smallest_p(pair["clusters"]) >= ALPHA:
        units = f"{format_count(pair['clusters'], 'independent unit')} (domains, or rounds in the paper's method)"
        return f"{finding} ({raw_p}); with {units} no gap could be."
    if excludes_zero(pair):
        return f"{finding} ({raw_p}). Its interval excludes zero, but is approximate; the exact test decides."
    if np.isnan(pair["detectable"]):
        return f"{finding} ({raw_p})."
    detectable = format_points(pair["detectable"])
    return f"{finding} ({raw_p}). Minimum detectable difference: {detectable} (80% power, uncorrected)."
