"""The sentences of the methods paragraph on the intervals, differences and tests that its table has."""

from collections.abc import Iterator

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import Columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.formatting import format_list
from clash_core.scoring.arrays import Array
from clash_core.stats.multiplicity import count_tests


def describe_intervals(context: AnalysisContext, matrix: ScoreMatrix, lower_limits: Array) -> Iterator[str]:
    """Yield sentences on how the Pass Rate intervals of `matrix` were computed, for samples and for other runs.

    `lower_limits` has the lower limit of each row's interval. A row where it is NaN has no interval, and is ignored.
    """
    has_interval = ~np.isnan(lower_limits)
    subject = "We"
    if sampled_names := list(matrix.names[has_interval & matrix.is_sample]):
        yield (
            f"For {format_list(sampled_names, len(sampled_names))}, we report stratified estimates of the results on "
            "all rounds, with 95% normal intervals that cover only the sampling of rounds."
        )
        subject = "Otherwise, we"
    if not (has_interval & ~matrix.is_sample).any():
        return
    if context.settings.method == "clustered":
        yield f"{subject} report 95% Wilson intervals, adjusted for the clustering of rounds by domain (Miller, 2024)."
    else:
        yield f"{subject} report 95% Wilson intervals that treat rounds as independent."


def describe_differences(context: AnalysisContext, columns: Columns) -> Iterator[str]:
    """Yield the methods paragraph's sentences on how differences from the baseline were estimated and tested.

    `columns` are those of an ablation table: one row per configuration, of which exactly one `is_baseline`. Nothing is
    yielded if no row has a difference.
    """
    if np.isnan(columns["difference_min"]).all():
        return
    is_clustered = context.settings.method == "clustered"
    is_estimate = columns["is_estimate"]
    (baseline,) = columns["model"][columns["is_baseline"]]
    yield f"Each difference is a configuration's Pass Rate minus that of {baseline}."
    subject = "Differences"
    if is_estimate.any():
        yield "A difference that involves a sample is a stratified estimate with a 95% interval, and is not tested."
        subject = "The other differences"
    if not np.isnan(columns["shared_rounds"]).all():
        sentence = f"{subject} are paired on shared rounds"
        if not np.isnan(columns["difference_ci_low"][~is_estimate]).all():
            intervals = "t intervals clustered by domain" if is_clustered else "normal intervals over rounds"
            sentence += f", with unadjusted 95% {intervals}"
        yield f"{sentence}."
    if test_count := count_tests(columns["p"]):
        test = "a two-sided paired sign-flip test on domains" if is_clustered else "the exact two-sided McNemar test"
        sentence = f"We test them at the 5% level using {test}"
        if test_count > 1:
            correction = "Holm" if is_clustered else "Bonferroni"
            sentence += f", with {correction}'s correction over the {test_count:,} comparisons with {baseline}"
        yield f"{sentence}."
