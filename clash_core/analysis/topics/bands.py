"""Pass Rate on easy, mid and hard rounds."""

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot
from clash_core.analysis.rates import MIN_RELIABLE_DOMAINS, build_interval_columns
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    compute_rates_by_slice,
    format_pool_name,
    require_v8_rounds,
    select_usable_entries,
)
from clash_core.formatting import format_count, format_points
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array, Bounds
from clash_core.stats.band_gap import compute_within_domain_gap

_BANDS = ("easy", "mid", "hard")


def _analyze_bands(context: AnalysisContext) -> AnalysisResult:
    """Return the tables "rows" (each v8 run's Pass Rate by band) and "gap" (easy minus hard, within domains).

    A band is a difficulty level, set by the length of a round's reference solution. A gap is tested only if at least
    `MIN_RELIABLE_DOMAINS` domains have both easy and hard rounds, and it varies between them.
    """
    matrix, warnings = select_usable_entries(context, require_v8_rounds)
    round_bands = matrix.map_v8_values(get_v8_corpus().band, "")
    rates = compute_rates_by_slice(context, matrix, "band", {band: round_bands == band for band in _BANDS})
    easy = matrix.passed.keep_where(round_bands == "easy")
    hard = matrix.passed.keep_where(round_bands == "hard")
    gap, interval, domain_count = compute_within_domain_gap(easy, hard, matrix.domain_starts)
    # A bootstrap interval from fewer domains is far too narrow.
    interval = interval.keep_where(domain_count >= MIN_RELIABLE_DOMAINS)
    gaps = to_columns({"model": matrix.names, **gap.to_columns("gap"), **build_interval_columns(interval)})
    rate_keys = ["model", "band", "rounds", "pass_rate", "interval", "se"]
    note = f"Intervals resample domains, are not corrected, and need {MIN_RELIABLE_DOMAINS} domains with both bands."
    tables = [
        ResultTable("rows", "Pass Rate by band", to_columns(rates), rate_keys, [context.describe_method("interval")]),
        ResultTable("gap", "Easy against hard, within domains", gaps, ["model", "gap", "points_interval"], [note]),
    ]
    tested_rows = np.flatnonzero(~np.isnan(interval.low))
    answer = _describe_gaps(matrix, gap, interval, tested_rows) if len(rates) else ""
    return build_topic_result(TOPIC, tables, answer, warnings, [format_pool_name(matrix, matrix.names[tested_rows])])


def _describe_gaps(matrix: ScoreMatrix, gap: Bounds, interval: Bounds, tested_rows: Array) -> str:
    """Return the answer: the gap of the only run in `tested_rows`, or how many gaps are significant each way.

    `tested_rows` are row indices of `matrix`. If there are none, return what a test needs.
    """
    if not len(tested_rows):
        return (
            f"Not tested: this needs easy and hard rounds from {MIN_RELIABLE_DOMAINS} domains, "
            "and a gap that varies between domains."
        )
    if len(tested_rows) > 1:
        tested_runs = format_count(len(tested_rows), matrix.row_noun)
        higher_count = (interval.low[tested_rows] > 0).sum()
        answer = f"The Pass Rate is significantly higher on easy rounds for {higher_count} of {tested_runs} tested."
        lower_count = (interval.high[tested_rows] < 0).sum()
        return f"{answer} It is significantly lower for {lower_count}." if lower_count else answer
    row = tested_rows[0]
    finding = "significant" if interval.low[row] * interval.high[row] > 0 else "not significant"
    gap_text = format_points(*gap.select(row), signed=True)
    return f"For {matrix.names[row]}, easy minus hard rounds is {gap_text} within domains, which is {finding}."


TOPIC = Topic(
    name="bands",
    title="Difficulty bands",
    analyze=_analyze_bands,
    build_plot=lambda result: DotPlot(result["rows"].title, result["rows"].frame, "model", "band", "pass_rate", _BANDS),
    reading_guide="A band is the length of the reference solution: easy up to 9 commands, mid 10 or 11, hard 12 or "
    "more. Longer rounds also have more checks to pass.",
    in_report=True,
)
