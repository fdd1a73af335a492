"""Token usage and cost per solved round. A missing count or price gives an unknown cost, never a cost of 0."""

import math

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import IntervalPlot
from clash_core.analysis.rates import build_interval_columns, build_rate_columns
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.scores.token_prices import compute_token_cost
from clash_core.analysis.topics.base import (
    Topic,
    average_over_repeats,
    build_runs_warning,
    build_topic_result,
    select_usable_entries,
)
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_dollars
from clash_core.scoring.arrays import Bounds, divide_or_nan
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import TokenUsage

_COST_BOUND_KEYS = ("cost_per_solved_min", "cost_per_solved_max")
_DISPLAY_KEYS = (
    *("model", "cost_per_solved", "dollar_interval", "cost_usd", "passed", "rounds"),
    *("input_tokens", "output_tokens", "reasoning_share", "calls"),
)


def _require_token_usage(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic unless the run of `entry` records token counts."""
    if entry.grading.run.usage:
        return None
    message = (
        "Its token counts are unknown. They are recorded only in its log/*.interactions.jsonl files, "
        "which a notebook's load() reads in full only with tokens=True."
    )
    return Diagnostic("no_token_usage", message)


def _analyze_cost(context: AnalysisContext) -> AnalysisResult:
    """Return each run's token usage and cost per solved round, cheapest first.

    Published models come from upstream's totals. A run with no price or with incomplete logs gets a warning and NaN
    costs.
    """
    matrix, warnings = select_usable_entries(
        context, _require_token_usage, include=lambda entry: not entry.is_published, weighted=True
    )
    prices = dict(context.settings.prices)
    user_rows = _build_cost_rows(context, matrix, prices)
    has_unknown_totals = np.isnan(user_rows[["input_tokens", "output_tokens"]].to_numpy(float)).any(axis=1)
    if has_unknown_totals.any():
        message = "Its logs lack some rounds or counts, or mix models, so its totals are unknown."
        warnings.append(build_runs_warning("incomplete_token_usage", matrix.names[has_unknown_totals], message))
    unpriced_names = [
        entry.name for entry in matrix.entries if any(grading.run.id not in prices for grading in entry.gradings)
    ]
    if unpriced_names:
        message = "No price was given, so there is no cost (--price MODEL=INPUT,OUTPUT, or the fields on the page)."
        warnings.append(build_runs_warning("no_price", unpriced_names, message))

    upstream_rows, upstream_warnings = context.get_upstream_totals("costs")
    upstream_rows = upstream_rows.assign(**dict.fromkeys(_COST_BOUND_KEYS, upstream_rows["cost_per_solved"]))
    frame = concatenate_frames([user_rows, upstream_rows])
    frame = frame.sort_values("cost_per_solved_min", kind="stable").reset_index(drop=True)
    notes = ["The interval holds the total cost fixed and varies the Pass Rate."]
    if len(upstream_rows):
        notes.append("Published open-weight models are priced at their vendors' list prices.")
    table = ResultTable("rows", "Cost per solved round", to_columns(frame), list(_DISPLAY_KEYS), notes)
    answer, subjects = _describe_costs(frame) if len(frame) else ("", [])
    return build_topic_result(TOPIC, [table], answer, [*warnings, *upstream_warnings], subjects)


def _build_cost_rows(
    context: AnalysisContext, matrix: ScoreMatrix, prices: dict[str, tuple[float, ...]]
) -> pd.DataFrame:
    """Return each entry's cost, cost per solved round with its interval, and token usage, averaged over repeats.

    `prices` maps a run id to the `price` of `compute_token_cost`. A cost is NaN without a price or a token count. The
    cost per solved round is also NaN if no round is known to pass. `passed` does not count undecided rounds.
    """
    usage_by_grading = {
        grading: sum_token_usage(context, grading) for entry in matrix.entries for grading in entry.gradings
    }

    def compute_cost(grading: Grading) -> float:
        """Return the cost of `grading` in dollars, or NaN if its price or usage is unknown."""
        return compute_token_cost(usage_by_grading[grading], prices.get(grading.run.id), grading.name)

    usages = [average_over_repeats(entry, usage_by_grading.__getitem__) for entry in matrix.entries]
    costs = np.array([average_over_repeats(entry, compute_cost) for entry in matrix.entries])
    totals = TokenUsage(*np.reshape(usages, (-1, len(TokenUsage._fields))).T)  # each field has one value per run
    rates = build_rate_columns(matrix, context.cluster_starts)

    def compute_cost_per_solved(pass_rate: Bounds) -> Bounds:
        """Return each entry's cost / (`pass_rate` x its round count), or NaN if no round is known to pass."""
        lowest = divide_or_nan(costs, pass_rate.high * matrix.round_count)
        highest = divide_or_nan(costs, pass_rate.low * matrix.round_count)
        return Bounds(lowest, highest).keep_where(matrix.pass_rate.low > 0)

    columns = {
        "model": matrix.names,
        **compute_cost_per_solved(matrix.pass_rate).to_columns("cost_per_solved"),
        **build_interval_columns(compute_cost_per_solved(Bounds(rates["ci_low"], rates["ci_high"]))),
        "cost_usd": costs,
        "passed": np.nansum(matrix.passed.low, axis=1),
        "rounds": matrix.round_count,
        "input_tokens": totals.input,
        "output_tokens": totals.output,
        "reasoning_share": divide_or_nan(totals.reasoning, totals.output),
        "calls": totals.calls,
    }
    return pd.DataFrame(columns)


def sum_token_usage(context: AnalysisContext, grading: Grading) -> TokenUsage:
    """Return the total usage of the included rounds of `grading`, or NaN counts if a graded round has no log.

    A crashed round needs no log, because it may have crashed before the first call. The counts are also NaN if no
    included round has a log.
    """
    usage_by_task = grading.run.usage
    rounds = grading.rounds
    included = context.find_included_rounds(grading)
    has_log = np.array([task_id in usage_by_task for task_id in rounds.task_id])
    if (included & ~has_log & ~rounds.crashed).any() or not (included & has_log).any():
        return TokenUsage(*[math.nan] * len(TokenUsage._fields))
    return TokenUsage(*np.sum([usage_by_task[task_id] for task_id in rounds.task_id[included & has_log]], axis=0))


def _describe_costs(frame: pd.DataFrame) -> tuple[str, list[str]]:
    """Return (answer, the runs that it names) for `frame`, which is sorted by cost per solved round.

    Of the runs with a known cost, only those with the largest round count are considered. The answer names the first
    and the last of them: the cheapest and the most expensive, by the lower bound of that cost.
    """
    priced = frame.dropna(subset="cost_per_solved_min")
    if priced.empty:
        return "The cost of a solved round is unknown: it needs a price, every token count, and a pass.", []
    round_count = priced["rounds"].max()
    priced = priced[priced["rounds"] == round_count]
    extremes = priced if len(priced) == 1 else priced.iloc[[0, -1]]
    phrases = []
    for row in extremes.to_dict("records"):
        amounts = dict.fromkeys(format_dollars(row[key]) for key in _COST_BOUND_KEYS)
        phrases.append(f"{' to '.join(amounts)} for {row['model']}")
    answer = f"On {format_count(round_count, 'round')}, a solved round costs {', and '.join(phrases)}."
    return answer, list(extremes["model"])


TOPIC = Topic(
    name="cost",
    title="Tokens and cost",
    analyze=_analyze_cost,
    build_plot=lambda result: IntervalPlot(result["rows"].title, result["rows"].frame, "cost_per_solved"),
    reading_guide="The cost of all calls, including failed rounds and retries, is divided by the rounds passed. "
    "Reasoning is billed as output.",
    needs_tokens=True,
    estimates_samples=True,
)
