"""The effect of reasoning effort on the Pass Rate."""

import re

import numpy as np
lazy import pandas as pd

from clash_core.analysis.comparison.pair_summary import summarize_pair
from clash_core.analysis.comparison.paired_differences import (
    NOT_TESTED,
    SIGNIFICANT,
    build_pairs_table,
    find_comparable_pairs,
    run_pair_tests,
)
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot
from clash_core.analysis.rates import build_rate_columns
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import Topic, build_topic_result, select_usable_entries
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_points
from clash_core.scoring.arrays import Array, Bounds

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_PUBLISHED_LEVELS = ("low", "medium", "high")
_REQUIREMENT = "two runs of one model on shared rounds, which differ only in effort level or in token budget"


def _require_effort(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic unless the run of `entry` records its reasoning effort."""
    if entry.grading.run.config.effort:
        return None
    message = "Its effort is not recorded, or was never sent. Load its logs, or add an effort column."
    return Diagnostic("no_effort", message)


def _analyze_effort(context: AnalysisContext) -> AnalysisResult:
    """Return the Pass Rate at each effort, and paired tests of the user's runs that differ only in effort.

    Published models come from upstream's totals, and are not tested.
    """
    matrix, warnings = select_usable_entries(
        context, _require_effort, include=lambda entry: not entry.is_published, weighted=True
    )
    upstream_totals, upstream_warnings = context.get_upstream_totals("efforts")
    pairs = run_pair_tests(context, matrix, *_find_effort_pairs(matrix))
    tables = [_build_rates_table(context, matrix, upstream_totals)]
    if context.user_gradings:
        tables.append(build_pairs_table(context, "One model at two efforts, the greater as A", pairs))
    sentences = []
    if len(pairs):
        sentences.append(_describe_effort_pairs(pairs))
    if len(upstream_totals):
        sentences.append(_describe_upstream_totals(upstream_totals))
    answer = " ".join(sentences) or f"Not tested: this needs {_REQUIREMENT}."
    subjects = [*pairs["a"], *pairs["b"]] if len(pairs) == 1 else []
    return build_topic_result(TOPIC, tables, answer, [*warnings, *upstream_warnings], subjects)


def _build_rates_table(context: AnalysisContext, matrix: ScoreMatrix, upstream_totals: pd.DataFrame) -> ResultTable:
    """Return the table "rows": the effort, Pass Rate and Mean Score of each of `matrix`, then of `upstream_totals`."""
    configs = [entry.grading.run.config for entry in matrix.entries]
    user_columns = {
        "model": matrix.names,
        "base_model": [config.model for config in configs],
        "effort": [config.effort for config in configs],
        **build_rate_columns(matrix, context.cluster_starts),
        **matrix.get_rate("mean_score").to_columns("mean_score"),
        "reasoning_per_round": np.nan,
    }
    upstream_rows = upstream_totals.drop(columns="se").assign(base_model=upstream_totals["model"])
    for metric in ("pass_rate", "mean_score"):
        values = upstream_totals[metric].to_numpy(float)
        upstream_rows = upstream_rows.assign(**Bounds(values, values).to_columns(metric))
    frame = concatenate_frames([pd.DataFrame(user_columns), upstream_rows])
    notes = []
    if len(upstream_totals):
        notes.append("Upstream publishes rounds only at high effort, so its models have no interval or test here.")
    display_keys = ["model", "effort", "pass_rate", "rounds", "interval", "mean_score", "reasoning_per_round"]
    return ResultTable("rows", "Pass Rate by effort", to_columns(frame), display_keys, notes)


def _parse_effort(effort: str) -> tuple[float, float]:
    """Return (index in `_LEVELS`, token budget) of `effort`, with NaN for a scale that it is not on.

    "low" gives (2, NaN), "16k" gives (NaN, 16000) and "auto" gives (NaN, NaN). Only "none" is on both: (0, 0).
    """
    effort = effort.lower()
    if effort in _LEVELS:
        return _LEVELS.index(effort), 0 if effort == "none" else np.nan
    if match := re.fullmatch(r"(\d{1,9})(k?)", effort):
        return np.nan, int(match[1]) * (1000 if match[2] else 1)
    return np.nan, np.nan


def _find_effort_pairs(matrix: ScoreMatrix) -> tuple[Array, Array]:
    """Return the row indices of the pairs that differ only in effort: the greater efforts, and the lesser ones.

    A pair must also have one corpus, share a round, and have both efforts on one scale of `_parse_effort`. A step
    budget, image setting or judge that is not recorded matches any.
    """
    configs = [entry.grading.run.config for entry in matrix.entries]
    levels, token_budgets = np.reshape([_parse_effort(config.effort) for config in configs], (-1, 2)).T
    greater_rows, lesser_rows = np.nonzero(
        find_comparable_pairs(matrix)
        & ((levels[:, None] > levels) | (token_budgets[:, None] > token_budgets))
        & _find_equal_pairs([config.model for config in configs])
        & _find_equal_pairs([config.variant for config in configs])
        & _find_compatible_pairs([config.budget for config in configs])
        & _find_compatible_pairs([config.images for config in configs])
        & _find_compatible_pairs([entry.grading.judge for entry in matrix.entries])
    )
    return greater_rows, lesser_rows


def _find_equal_pairs(values: list[str]) -> Array:
    """Return a square boolean matrix of the pairs of `values` that are equal."""
    return np.asarray(np.array(values)[:, None] == np.array(values))


def _find_compatible_pairs(values: list[str]) -> Array:
    """Return a square boolean matrix of the pairs of `values` that are equal, or of which one is not recorded."""
    is_unknown = np.array([not value for value in values], bool)
    return np.asarray(_find_equal_pairs(values) | is_unknown[:, None] | is_unknown)


def _describe_effort_pairs(pairs: pd.DataFrame) -> str:
    """Return the range of the differences in `pairs`, and the results of their tests."""
    change = format_points(pairs["difference_min"].min(), pairs["difference_max"].max(), signed=True)
    summary = f"On shared rounds, more effort changes the Pass Rate by {change}."
    if len(pairs) == 1:
        return f"{summary} {summarize_pair(pairs.iloc[0])}"
    tested_count = int((pairs["conclusion"] != NOT_TESTED).sum())
    if not tested_count:
        return f"{summary} The pairs were not tested."
    significant = pairs[pairs["conclusion"] == SIGNIFICANT]
    gain_count = (significant["leader"] == significant["a"]).sum()
    return (
        f"{summary} Of {format_count(tested_count, 'pair')} tested, the greater effort is ahead in {gain_count} "
        f"and behind in {len(significant) - gain_count}, after correction."
    )


def _describe_upstream_totals(totals: pd.DataFrame) -> str:
    """Return how high effort compares with low effort for the published models in `totals`."""
    rates = totals.pivot(index="model", columns="effort", values="pass_rate")
    gains = (rates["high"] - rates["low"]).dropna()
    return (
        f"High effort scores above low for {(gains > 0).sum()} of {format_count(len(gains), 'published model')}. "
        f"The change is {format_points(gains.min(), gains.max(), signed=True)}, and is not tested."
    )


def _build_effort_dot_plot(result: AnalysisResult) -> DotPlot:
    """Return a dot plot of each model's Pass Rate by effort, with a separate line for each number of rounds."""
    frame = result["rows"].frame
    has_unequal_rounds = frame.groupby("base_model")["rounds"].transform("nunique") > 1
    labels = [
        f"{model}, on {round_count:,.0f} rounds" if is_separate else model
        for model, round_count, is_separate in zip(
            frame["base_model"], frame["rounds"], has_unequal_rounds, strict=True
        )
    ]
    frame = frame.assign(base_model=labels)
    return DotPlot(result["rows"].title, frame, "base_model", "effort", "pass_rate", _PUBLISHED_LEVELS)


TOPIC = Topic(
    name="effort",
    title="Reasoning effort",
    analyze=_analyze_effort,
    build_plot=_build_effort_dot_plot,
    reading_guide="Each row is one model at each effort, on the rounds that the run has. The tests use shared rounds.",
    is_related=lambda focus, other: focus.run.config.model == other.run.config.model,
    estimates_samples=True,
)
