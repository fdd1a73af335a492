"""Convert each type of plot description (`analysis.plots`) to a chart."""

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from clash_core.analysis.plots import BarPlot, DotPlot, HeatMap, IntervalPlot, Plot
from clash_core.analysis.results import CONTEXT_KEY, PUBLISHED_KEY
from clash_core.rendering.cells import format_column, get_bounds, get_numbers
from clash_core.rendering.charts import vega_specs
from clash_core.rendering.charts.chart import Chart, build_labeled_chart
from clash_core.rendering.charts.vega_specs import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, SKY
from clash_core.rendering.columns import COLUMNS, COUNT, DECIMAL, DOLLARS, PERCENT, NumberFormat
from clash_core.scoring.arrays import Array

INTERVAL_NOTE = "Thin lines are 95% intervals."
RANGE_NOTE = "A thick line is a range: undecided rounds are counted both as passes and as failures."
_FAINT_ROWS_NOTE = "Faint rows are published models."
_STAR_NOTE = "A star marks your runs; the other rows are published models."
_BAR_RANGE_NOTE = "A bar whose value is a range has the length of its lower bound."
_HEAT_MAP_RANGE_NOTE = "A cell whose value is a range has the color of its lower bound."

_AXIS_FORMATS = frozendict({PERCENT: ".0%", COUNT: "d", DOLLARS: "$~f", DECIMAL: "~f"})
_WHOLE_PERCENT = NumberFormat("%.0f%%", 100)
_HEADING_WRAPPER = textwrap.TextWrapper(12, break_long_words=False, break_on_hyphens=False)
_MAX_COLUMNS_WITH_VALUES = 8  # a heat map with more columns has no space for text in its cells

_STACK_COLORS = (BLUE, GRAY, PURPLE, ORANGE, SKY, GREEN, RED, "#6b5b3e", "#d8c84a", "#8b909a70")
# One color for each of the failure `CAUSES`, in their order. RED is for the cause "remaining".
_CAUSE_COLORS = ("#6b5b3e", "#7a4fd0", ORANGE, GREEN, GRAY, "#d8c84a", BLUE, SKY, PURPLE, RED, "#4a4f59")


class _SeriesStyle(NamedTuple):
    """The legend text and color of one series of an interval chart."""

    title: str
    color: str


# The series of an interval chart, by the keys in `IntervalPlot.series`.
_SERIES_STYLES = frozendict(
    compared=_SeriesStyle("Compared", BLUE),
    full=_SeriesStyle("Full run", BLUE),
    partial=_SeriesStyle("Partial run", ORANGE),
    sample=_SeriesStyle("Estimate from a sample", GREEN),
    upstream=_SeriesStyle("Upstream's rate", GRAY),
    context=_SeriesStyle("Published", "#8b909a90"),
)


def build_chart(plot: Plot) -> Chart | None:
    """Return the chart that `plot` describes, or None if it has no values."""
    match plot:
        case IntervalPlot():
            return _build_interval_chart(plot)
        case DotPlot():
            return _build_dot_chart(plot)
        case BarPlot():
            return _build_bar_chart(plot)
        case HeatMap():
            return _build_heat_map(plot)


def find_faint_rows(frame: pd.DataFrame) -> Array:
    """Return a mask of the rows of `frame` to draw faint: published models displayed beside the user's runs.

    They are the context rows (`CONTEXT_KEY`), and the published models that are ranked with the user's runs
    (`PUBLISHED_KEY`). The latter column is ignored if it is true in every row.
    """
    is_context = _get_boolean_column(frame, CONTEXT_KEY)
    is_published = _get_boolean_column(frame, PUBLISHED_KEY)
    return is_context if is_published.all() else np.asarray(is_context | is_published)


def label_user_runs(frame: pd.DataFrame) -> tuple[pd.Series[str], str]:
    """Return the `model` column with a star on the user's runs, and a note that explains the star.

    It is for charts in which color encodes a value. Unless `frame` has both kinds of row, there is no star or note.
    """
    labels = frame["model"]
    is_published = find_faint_rows(frame)
    if is_published.all() or not is_published.any():
        return labels, ""
    return labels.where(is_published, labels + " *"), _STAR_NOTE


def _get_boolean_column(frame: pd.DataFrame, key: str) -> Array:
    """Return the boolean column `key`, with False for a missing value or column."""
    return frame[key].eq(True).to_numpy() if key in frame else np.zeros(len(frame), bool)


def _get_number_format(key: str) -> NumberFormat:
    """Return the format of the column `key`, which must be numeric."""
    number_format = COLUMNS[key].formatter
    assert isinstance(number_format, NumberFormat)
    return number_format


def _get_axis_format(key: str) -> str:
    """Return the d3 format string for an axis of the numeric column `key`."""
    return _AXIS_FORMATS[_get_number_format(key)]


def _build_value_fields(frame: pd.DataFrame, key: str) -> dict[str, object]:
    """Return the data fields that all plot types share, for the numeric column `key` of `frame`.

    They are `value` and `value_max` (its bounds), `text` (formatted) and `context` (whether the row is faint).
    """
    bounds = get_bounds(frame, key)
    return {
        "value": bounds.low,
        "value_max": np.where(bounds.undecided, bounds.high, bounds.low),
        "text": format_column(frame, key),
        "context": find_faint_rows(frame),
    }


def _build_chart_note(frame: pd.DataFrame, key: str, note: str = "", range_note: str = RANGE_NOTE) -> str:
    """Return `note`, then `range_note` if the column `key` has a range, then a note on any faint rows of `frame`."""
    sentences = [note] if note else []
    if get_bounds(frame, key).undecided.any():
        sentences.append(range_note)
    if find_faint_rows(frame).any():
        sentences.append(_FAINT_ROWS_NOTE)
    return " ".join(sentences)


def _format_values(key: str, values: Sequence[str]) -> list[str]:
    """Return `values` as the column `key` displays them."""
    return format_column(pd.DataFrame({key: list(values)}), key)


def _build_interval_chart(plot: IntervalPlot) -> Chart | None:
    """Return a point and a 95% interval for each run of `plot`, colored by series, or None if it has no values."""
    frame = plot.frame
    series_keys = np.where(find_faint_rows(frame), "context", list(plot.series) or ["compared"] * len(frame))
    styles = [_SERIES_STYLES[key] for key in series_keys]
    bounds = get_bounds(frame, plot.value_key)
    drawn_styles = compress(styles, ~np.isnan(bounds.low))
    colors = {style.title: style.color for style in drawn_styles}
    low = get_numbers(frame, "ci_low")
    high = get_numbers(frame, "ci_high")
    fields = _build_value_fields(frame, plot.value_key) | {
        "low": low,
        "high": high,
        "text_x": np.fmax(high, bounds.high),
        "series": [style.title for style in styles],
        "interval_text": list(map(_get_number_format(plot.value_key).format_range, zip(low, high, strict=True))),
    }
    build_spec = partial(
        vega_specs.build_interval_spec,
        title=COLUMNS[plot.value_key].title,
        axis_format=_get_axis_format(plot.value_key),
        series=tuple(colors),
        colors=tuple(colors.values()),
        reference_line=plot.reference_line,
    )
    note = _build_chart_note(frame, plot.value_key, plot.note)
    return build_labeled_chart(plot.title, frame["model"], fields, build_spec, note)


def _build_dot_chart(plot: DotPlot) -> Chart | None:
    """Return a row per label of `plot` with a point for each series, or None if it has no values."""
    frame = plot.frame[~np.isnan(get_bounds(plot.frame, plot.value_key).low)]
    series = format_column(frame, plot.series_key)
    # A fixed series reserves its style even if it is absent, so it has the same style in every chart.
    all_series = dict.fromkeys([*_format_values(plot.series_key, plot.fixed_series), *series])
    style_indices = {title: index for index, title in enumerate(all_series) if title in series}
    build_spec = partial(
        vega_specs.build_dot_spec,
        title=COLUMNS[plot.value_key].title,
        axis_format=_get_axis_format(plot.value_key),
        series=tuple(style_indices),
        style_indices=tuple(style_indices.values()),
        has_highlight=bool(plot.highlighted),
    )
    is_highlighted = frame[plot.series_key] == plot.highlighted
    fields = {"series": series, "is_highlighted": is_highlighted, **_build_value_fields(frame, plot.value_key)}
    labels = format_column(frame, plot.label_key)
    return build_labeled_chart(plot.title, labels, fields, build_spec, _build_chart_note(frame, plot.value_key))


def _build_bar_chart(plot: BarPlot) -> Chart | None:
    """Return a bar per label of `plot`, stacked in the order of `plot.stack`, or None if it has no values.

    A segment that undecided rounds make a range has the length of its lower bound.
    """
    frame = plot.frame
    series = format_column(frame, plot.series_key)
    palette = _CAUSE_COLORS if plot.series_key == "cause" else _STACK_COLORS
    stack_titles = _format_values(plot.series_key, plot.stack)
    listed_titles = stack_titles if plot.lists_empty_series else series
    colors = {title: color for title, color in zip(stack_titles, palette, strict=False) if title in listed_titles}
    fields = _build_value_fields(frame, plot.value_key) | {
        "series": series,
        "stack": list(map(list(colors).index, series)),
        "total": _format_bar_totals(plot),
    }
    if plot.click_key:
        fields["key"] = frame[plot.click_key]
    build_spec = partial(
        vega_specs.build_bar_spec,
        title=COLUMNS[plot.value_key].title,
        axis_format=_get_axis_format(plot.value_key),
        series=tuple(colors),
        colors=tuple(colors.values()),
    )
    note = _build_chart_note(frame, plot.value_key, range_note=_BAR_RANGE_NOTE)
    return build_labeled_chart(plot.title, format_column(frame, plot.label_key), fields, build_spec, note)


def _format_bar_totals(plot: BarPlot) -> list[str]:
    """Return for each row of `plot.frame` the total of its bar, or empty strings unless all are exact counts."""
    frame = plot.frame
    if not _get_number_format(plot.value_key).is_count or get_bounds(frame, plot.value_key).undecided.any():
        return [""] * len(frame)
    return list(map(COUNT.format_value, frame.groupby(plot.label_key, sort=False)[plot.value_key].transform("sum")))


def _build_heat_map(plot: HeatMap) -> Chart | None:
    """Return a run x column heat map of `plot`, limited to `plot.columns` if set, or None if it has no values.

    A cell's shade encodes only its value, so published models are not faint: the user's runs get a star instead.
    """
    column_values = list(plot.columns) or sorted(set(plot.frame[plot.column_key]))
    frame = plot.frame[plot.frame[plot.column_key].isin(column_values)]
    bounds = get_bounds(frame, plot.value_key)
    column_titles = format_column(frame, plot.column_key)
    headings = list(map(_HEADING_WRAPPER.fill, column_titles))
    fields = _build_value_fields(frame, plot.value_key) | {
        "cell_text": list(map(_WHOLE_PERCENT.format_range, zip(*bounds, strict=True))),
        "column": column_titles,
        "heading": headings,
        "column_index": frame[plot.column_key].map(column_values.index),
        "is_dark": bounds.low > np.nanmax(bounds.low, initial=0) / 2,
    }
    build_spec = partial(
        vega_specs.build_heat_map_spec,
        title=COLUMNS[plot.value_key].title,
        headings=tuple(dict.fromkeys(headings)),
        show_values=len(column_values) <= _MAX_COLUMNS_WITH_VALUES,
    )
    notes = [_HEAT_MAP_RANGE_NOTE] if bounds.undecided.any() else []
    labels, star_note = label_user_runs(frame)
    return build_labeled_chart(plot.title, labels, fields, build_spec, " ".join([*notes, star_note]).strip())
