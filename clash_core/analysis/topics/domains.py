"""Pass Rate in each domain."""

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import HeatMap
from clash_core.analysis.results import CONTEXT_KEY, AnalysisResult, ResultTable, to_columns
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    find_poolable_rows,
    format_pool_name,
    select_usable_entries,
)
from clash_core.formatting import format_list, format_percent, humanize_identifier
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds, divide_or_nan
from clash_core.stats.intervals import sum_by_cluster

_MAX_PLOTTED_DOMAINS = 40


def _analyze_domains(context: AnalysisContext) -> AnalysisResult:
    """Return each run's Pass Rate in each domain in which it has a round.

    The answer names the domains with the lowest and the highest mean rate over the runs with the same rounds, as
    selected by `find_poolable_rows`.
    """
    matrix, warnings = select_usable_entries(context)
    starts = matrix.domain_starts
    domains = matrix.domain[starts]
    _, round_counts = sum_by_cluster(matrix.passed.low, starts)
    rates = matrix.passed.map(lambda passed: divide_or_nan(*sum_by_cluster(passed, starts)))
    rows, columns = np.nonzero(round_counts)
    table_columns = {"model": matrix.names[rows], "domain": domains[columns], "rounds": round_counts[rows, columns]}
    table_columns |= rates.select(rows, columns).to_columns("pass_rate")
    table = ResultTable("rows", "Pass Rate by domain", to_columns(table_columns))

    is_pooled = find_poolable_rows(context, matrix)
    pool_name = format_pool_name(matrix, matrix.names[is_pooled])
    answer = ""
    if is_pooled.any():
        is_shared = round_counts[is_pooled].all(axis=0)
        mean_rates = rates.map(lambda rate: np.asarray(rate[is_pooled][:, is_shared].mean(axis=0)))
        preposition = "For" if is_pooled.sum() == 1 else "Over"
        answer = describe_extremes(f"{preposition} {pool_name}", domains[is_shared], mean_rates)
    return build_topic_result(TOPIC, [table], answer, warnings, [pool_name])


def describe_extremes(prefix: str, names: Array, rates: Bounds, noun: str = "domain") -> str:
    """Return a sentence that starts with `prefix` and says which of `names` have the lowest and highest Pass Rate.

    `rates` has one element per name, and `noun` is what a name denotes. If there is only one name, if all tie, or if
    undecided rounds leave an extreme open, the sentence says that instead.
    """
    if len(names) == 1:
        return f"{prefix}, there is only one {noun}, so there is nothing to compare."
    may_be_lowest = rates.low <= rates.high.min() + TOLERANCE
    may_be_highest = rates.high >= rates.low.max() - TOLERANCE
    if (may_be_lowest & may_be_highest).all() and not rates.undecided.any():
        return f"{prefix}, every {noun} has the same Pass Rate: {format_percent(rates.low[0])}."
    is_lowest_unknown = may_be_lowest.sum() > 1 and rates.undecided[may_be_lowest].any()
    is_highest_unknown = may_be_highest.sum() > 1 and rates.undecided[may_be_highest].any()
    if is_lowest_unknown and is_highest_unknown:
        return f"{prefix}, undecided rounds leave open which {noun} has the lowest and which the highest Pass Rate."

    def format_extreme(mask: Array) -> str:
        """Return the quoted names in `mask`, which tie, followed by their rate."""
        titles = [f"“{humanize_identifier(name)}”" for name in names[mask]]
        return f"{format_list(titles, 2)} ({format_percent(*rates.select(mask.argmax()))})"

    if is_lowest_unknown:
        extreme = format_extreme(may_be_highest)
        return f"{prefix}, the Pass Rate is highest in {extreme}. Undecided rounds leave open where it is lowest."
    if is_highest_unknown:
        extreme = format_extreme(may_be_lowest)
        return f"{prefix}, the Pass Rate is lowest in {extreme}. Undecided rounds leave open where it is highest."
    return (
        f"{prefix}, the Pass Rate is lowest in {format_extreme(may_be_lowest)} and highest in "
        f"{format_extreme(may_be_highest)}. Their difference is not tested."
    )


def _build_domain_heat_map(result: AnalysisResult) -> HeatMap:
    """Return a heat map of the Pass Rate by run in the `_MAX_PLOTTED_DOMAINS` easiest domains, easiest first.

    Context rows do not affect the order, unless there is no other row.
    """
    frame = result["rows"].frame
    has_analyzed_rows = CONTEXT_KEY in frame and not frame[CONTEXT_KEY].all()
    analyzed = frame[~frame[CONTEXT_KEY]] if has_analyzed_rows else frame
    mean_rates = analyzed.groupby("domain")["pass_rate_min"].mean().sort_values(ascending=False)
    return HeatMap(result["rows"].title, frame, "domain", "pass_rate", list(mean_rates.index[:_MAX_PLOTTED_DOMAINS]))


TOPIC = Topic(
    name="domains",
    title="Domains",
    analyze=_analyze_domains,
    build_plot=_build_domain_heat_map,
    reading_guide="Darker is a higher Pass Rate. A cell has few rounds (30 in v8), so it is noisy and has no interval.",
)
