"""The forest plot of an ablation: each group's paired difference from the baseline, with its interval."""

import textwrap
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from clash_core.analysis.comparison.ablation import find_partly_shared_rows
from clash_core.analysis.comparison.paired_differences import NOT_TESTED, SIGNIFICANT
from clash_core.analysis.results import AnalysisResult, Columns
from clash_core.formatting import format_count, format_list, to_printable
from clash_core.rendering.cells import format_column
from clash_core.rendering.charts import plots, vega_specs
from clash_core.rendering.charts.chart import Chart, build_labeled_chart
from clash_core.rendering.columns import POINTS

_AXIS_TITLE_LINE_LENGTH = 44
_AXIS_UNIT = "(points, with 95% interval)"


class _Series(NamedTuple):
    """A legend entry: the color and shape of the rows that have one kind of finding."""

    title: str
    color: str
    shape: str  # distinguishes the series in grayscale


_BETTER = _Series("Significantly better", vega_specs.BLUE, "square")
_WORSE = _Series("Significantly worse", vega_specs.RED, "diamond")
_NOT_SIGNIFICANT = _Series("Not significant", vega_specs.GRAY, "circle")
_NOT_TESTED = _Series("Not tested", vega_specs.ORANGE, "triangle-up")
_ESTIMATE = _Series("Sample estimate, not tested", vega_specs.PURPLE, "triangle-down")


def build_forest_plot(ablation: AnalysisResult) -> Chart | None:
    """Return the forest plot of `ablation`, a result of `build_ablation`, or None if no group has a difference.

    It is a figure for a paper, and its legend has only the series that occur.
    """
    table = ablation["runs"]
    columns = table.columns
    row_series = [_select_series(columns, row) for row in range(table.row_count)]
    has_difference = ~np.isnan(columns["difference_min"])
    drawn_series = {series for series, is_drawn in zip(row_series, has_difference, strict=True) if is_drawn}
    legend = [
        series for series in (_BETTER, _WORSE, _NOT_SIGNIFICANT, _NOT_TESTED, _ESTIMATE) if series in drawn_series
    ]
    is_range = np.isnan(columns["difference"])
    fields = {
        "value": 100 * columns["difference_min"],
        "value_max": 100 * np.where(is_range, columns["difference_max"], columns["difference_min"]),
        "low": 100 * columns["difference_ci_low"],
        "high": 100 * columns["difference_ci_high"],
        "text": _format_differences(columns),
        "p_adjusted": format_column(columns, "p_adjusted"),
        "series": [series.title for series in row_series],
        "key": columns["group"],
    }
    axis_title = to_printable(f"Pass Rate difference from {ablation.metadata['baseline']}")
    build_spec = partial(
        vega_specs.build_forest_spec,
        title_lines=(*textwrap.wrap(axis_title, _AXIS_TITLE_LINE_LENGTH, break_on_hyphens=False), _AXIS_UNIT),
        series=tuple(series.title for series in legend),
        colors=tuple(series.color for series in legend),
        shapes=tuple(series.shape for series in legend),
    )
    chart = build_labeled_chart(table.title, _build_row_labels(columns), fields, build_spec, _describe_plot(columns))
    return replace(chart, is_paper_figure=True) if chart else None


def _select_series(columns: Columns, row: int) -> _Series:
    """Return the legend series of `row` of the ablation `columns`, from its test's conclusion and its sign."""
    if columns["is_estimate"][row]:
        return _ESTIMATE
    conclusion = columns["conclusion"][row]
    if conclusion == SIGNIFICANT:
        return _BETTER if columns["difference_min"][row] > 0 else _WORSE
    return _NOT_TESTED if conclusion == NOT_TESTED else _NOT_SIGNIFICANT


def _format_differences(columns: Columns) -> list[str]:
    """Return each row's difference followed by its interval, if it has one, as in "+6.5 [+2.1, +10.9]"."""
    texts = format_column(columns, "difference")
    for row in np.flatnonzero(~np.isnan(columns["difference_ci_low"])):
        low = POINTS.format_value(columns["difference_ci_low"][row])
        high = POINTS.format_value(columns["difference_ci_high"][row])
        texts[row] += f" [{low}, {high}]"
    return [text.replace("-", "\N{MINUS SIGN}") for text in texts]


def _build_row_labels(columns: Columns) -> list[str]:
    """Return each row's name, with " (150 shared rounds)" or the like if it is paired on only some of the rounds."""
    labels = list(map(to_printable, columns["model"]))
    for row in np.flatnonzero(find_partly_shared_rows(columns)):
        labels[row] += f" ({format_count(columns['shared_rounds'][row], 'shared round')})"
    return labels


def _describe_plot(columns: Columns) -> str:
    """Return the text beside the plot of the ablation `columns`: what its lines mean, and which groups it omits."""
    sentences = [plots.INTERVAL_NOTE]
    if not np.isnan(columns["p"]).all():
        sentences.append("Significance is after correction.")
    if (np.isnan(columns["difference"]) & ~np.isnan(columns["difference_min"])).any():
        sentences.append(plots.RANGE_NOTE)
    if omitted_names := list(columns["model"][np.isnan(columns["difference_min"]) & ~columns["is_baseline"]]):
        sentences.append(f"No difference can be computed for {format_list(omitted_names)}.")
    return " ".join(sentences)
