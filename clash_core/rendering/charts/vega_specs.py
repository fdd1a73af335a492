"""Vega-Lite specs for each chart type. Building a spec with Altair is slow, so the builders are cached.

A spec that takes `row_height`, in pixels, reads the data fields `label`, `name` and `order` of `build_labeled_chart`.
A range of possible values extends from `value` to `value_max`. `axis_format` is a d3 format string.
"""

import json
from functools import lru_cache, partial
from typing import Any, cast

import altair as alt

from clash_core.rendering.charts.chart import VegaLiteSpec

# Distinguishable with any color vision, and legible on both light and dark backgrounds.
BLUE = "#2f7fd0"
ORANGE = "#e0900b"
GREEN = "#159c74"
PURPLE = "#c070a8"
SKY = "#6cbcec"
RED = "#d9542b"
GRAY = "#8b909a"
PALETTE = (BLUE, ORANGE, PURPLE, GREEN, SKY, RED, GRAY)
FAINT_GRAY = "#8b909a38"
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right")

type Strings = tuple[str, ...]  # hashable, as the cache requires

_cache_spec = lru_cache(maxsize=64)


def _build_base_chart(row_height: int, *, has_grid: bool = False) -> alt.Chart:
    """Return a chart with one row for each `label`, sorted by `order`. Multi-line labels are centered on their row."""
    lines = "split(datum.label, '\\n')"
    axis = alt.Axis(
        labelExpr=lines,
        labelLimit=400,
        labelOverlap=False,
        ticks=False,
        grid=has_grid,
        labelFlush=False,
        labelOffset=alt.expr(f"-6 * (length({lines}) - 1)"),
    )
    rows = alt.Y("label:N", sort=alt.EncodingSortField("order", op="min"), title=None, axis=axis)
    return alt.Chart(alt.NamedData("rows"), height=alt.Step(row_height)).encode(y=rows)


def _build_x_encoding(field: str, title: str, axis_format: str, *, includes_zero: bool = True) -> alt.X:
    """Return a quantitative x axis for `field`. With `includes_zero`, its scale includes 0."""
    return alt.X(
        f"{field}:Q",
        title=title,
        axis=alt.Axis(format=axis_format, tickCount=5, grid=True),
        scale=alt.Scale(zero=includes_zero, nice=True),
    )


def _build_color_encoding(series: Strings, colors: Strings) -> alt.Color:
    """Return an encoding that maps each of `series` to its item of `colors`, with a legend if there are several."""
    columns = alt.expr(f"max(1, floor(width / {6 * max(map(len, series)) + 20}))")
    legend = alt.Legend(orient="top", title=None, columns=columns, labelLimit=300) if len(series) > 1 else None
    return alt.Color("series:N", scale=alt.Scale(domain=series, range=colors[: len(series)]), legend=legend)


def _build_opacity_encoding(normal: float = 1, faint: float = 0.35) -> Any:
    """Return an encoding with opacity `faint` where the data field `context` is true, and `normal` elsewhere."""
    return alt.when(alt.datum.context).then(alt.value(faint)).otherwise(alt.value(normal))


def _build_range_layer(base: alt.Chart, x: alt.X, color: alt.Color, series: Strings = ()) -> alt.Chart:
    """Return thick lines from `value` to `value_max`, where they differ, offset vertically for each of `series`."""
    width = min(9, 18 / max(len(series), 1))
    offset = f"indexof({json.dumps(series)}, datum.series) - {(len(series) - 1) / 2}" if series else "0"
    rules = base.transform_filter(alt.datum.value_max > alt.datum.value).mark_rule(
        strokeWidth=width, strokeCap="round", opacity=0.6, yOffset=alt.expr(f"({offset}) * {width}")
    )
    return cast(alt.Chart, rules.encode(x, alt.X2("value_max"), color))


def _build_tooltips(**titles: str) -> list[alt.Tooltip]:
    """Return a tooltip line for each of `titles`: `name="Run"` shows the data field `name` with the label "Run"."""
    return [alt.Tooltip(f"{field}:N", title=title) for field, title in titles.items()]


def _build_tooltip_expression(**titles: str) -> alt.ExprRef:
    """Return a mark's tooltip with a line for each field in `titles`, for a chart with thousands of marks.

    Vega evaluates every mark's tooltip in advance, and `_build_tooltips` compiles to a much longer expression.
    """
    lines = ", ".join(f"{json.dumps(title)}: datum.{field}" for field, title in titles.items())
    return alt.ExprRef(f"{{{lines}}}")


def _to_spec(chart: Any) -> VegaLiteSpec:
    """Return the Altair `chart` as a spec without data or theme, which fits the width of its container."""
    spec = {key: value for key, value in chart.to_dict(validate=False).items() if key not in ("data", "config")}
    return spec | {
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": {"left": 2, "right": 12, "top": 4, "bottom": 4},
    }


@_cache_spec
def build_interval_spec(
    row_height: int, title: str, axis_format: str, series: Strings, colors: Strings, reference_line: float | None
) -> VegaLiteSpec:
    """Return a spec with a point at `value`, a line from `low` to `high`, and the label `text` at x = `text_x`.

    A range gets a thick line instead of the point. `title` labels the x axis, and `interval_text` is in the tooltip.
    `reference_line`, if given, is the x value of a dashed line, and the axis then need not include 0.
    """
    tooltips = _build_tooltips(name="Name", text="Value", interval_text="95% interval")
    base = _build_base_chart(row_height).encode(tooltip=tooltips)
    color = _build_color_encoding(series, colors)
    exact_values = base.transform_filter(alt.datum.value_max == alt.datum.value)
    encode_x = partial(_build_x_encoding, title=title, axis_format=axis_format, includes_zero=reference_line is None)
    layers = [
        _build_range_layer(base, encode_x("value"), color),
        base.mark_rule(strokeWidth=2).encode(encode_x("low"), alt.X2("high"), color),
        exact_values.mark_point(filled=True, size=80, opacity=1).encode(encode_x("value"), color),
        base.mark_text(align="left", dx=8, color=GRAY, fontSize=11).encode(encode_x("text_x"), text="text:N"),
    ]
    if reference_line is not None:
        line = base.transform_filter(alt.datum.order == 0).mark_rule(color=GRAY, strokeDash=[3, 3])
        layers.append(line.encode(x=alt.datum(reference_line), y=alt.value(0), y2=alt.value("height")))
    return _to_spec(alt.layer(*layers))


@_cache_spec
def build_forest_spec(
    row_height: int, title_lines: Strings, series: Strings, colors: Strings, shapes: Strings
) -> VegaLiteSpec:
    """Return a spec with a point at `value`, a line from `low` to `high`, and a dashed line at zero.

    A range gets a thick line instead of the point. `text` is in a column to the right of the plot area, so no line
    crosses it. `title_lines` label the x axis. `colors` and `shapes` are parallel to `series`.
    """
    tooltips = _build_tooltips(name="Group", text="Difference, points", p_adjusted="Adjusted p", series="Finding")
    base = _build_base_chart(row_height + 6).encode(tooltip=tooltips)
    columns = alt.expr("max(1, floor(width / 105))")
    legend = alt.Legend(orient="bottom", title=None, columns=columns, labelLimit=300, symbolOpacity=1)
    text_color = alt.expr(f"background == 'white' ? 'black' : '{GRAY}'")  # an exported image is white
    color = alt.Color("series:N", scale=alt.Scale(domain=series, range=colors), legend=legend)
    shape = alt.Shape("series:N", scale=alt.Scale(domain=series, range=shapes), legend=legend)
    axis = alt.Axis(tickCount=5, grid=False, domain=True, ticks=True, labelOverlap=True, titleFontWeight="normal")
    encode_x = partial(alt.X, title=list(title_lines), axis=axis, scale=alt.Scale(zero=True, nice=True, padding=10))
    zero_line = base.transform_window(row_number="row_number()").transform_filter(alt.datum.row_number == 1)
    exact_values = base.transform_filter(alt.datum.value_max == alt.datum.value)
    intervals = base.transform_filter("isValid(datum.low)")
    layers = [
        zero_line.mark_rule(color=GRAY, strokeDash=[3, 3]).encode(
            x=alt.datum(0), y=alt.value(0), y2=alt.value("height")
        ),
        _build_range_layer(base, encode_x("value:Q"), color),
        intervals.mark_rule(strokeWidth=2).encode(encode_x("low:Q"), alt.X2("high"), color),
        exact_values.mark_point(filled=True, size=90, opacity=1).encode(encode_x("value:Q"), color, shape),
        base.mark_text(align="left", dx=10, fontSize=11, color=text_color).encode(x=alt.value("width"), text="text:N"),
    ]
    return _to_spec(alt.layer(*layers))


@_cache_spec
def build_dot_spec(
    row_height: int,
    title: str,
    axis_format: str,
    series: Strings,
    style_indices: tuple[int, ...],
    *,
    has_highlight: bool,
) -> VegaLiteSpec:
    """Return a spec with a point for each of `series` on every row, styled by the parallel `style_indices`.

    A style index selects a color of `PALETTE` and one of `_SHAPES`. A range gets a thick line instead of the point.
    With `has_highlight`, the data rows whose field `is_highlighted` is true have larger points, and their `text` is
    printed at the right edge. The highlight is in the data because new data is redrawn much faster than a new spec.
    """
    base = _build_base_chart(row_height, has_grid=True)
    is_highlighted = alt.datum.is_highlighted
    shape = alt.Shape(
        "series:N",
        scale=alt.Scale(
            domain=series, range=[_SHAPES[(index + index // len(PALETTE)) % len(_SHAPES)] for index in style_indices]
        ),
    )
    color = _build_color_encoding(series, tuple(PALETTE[index % len(PALETTE)] for index in style_indices))
    exact_values = base.transform_filter(alt.datum.value_max == alt.datum.value)
    x_encoding = _build_x_encoding("value", title, axis_format)
    points = exact_values.mark_point(filled=True).encode(
        x_encoding,
        color,
        shape if len(series) > 1 else shape.legend(None),
        size=alt.when(is_highlighted).then(alt.value(190)).otherwise(alt.value(55 if has_highlight else 90)),
        opacity=_build_opacity_encoding(0.85),
        tooltip=_build_tooltips(name="Name", series="Series", text="Value"),
    )
    marks = _build_range_layer(base, x_encoding, color, series) + points
    if not has_highlight:
        return _to_spec(marks)
    values = base.transform_filter(is_highlighted).mark_text(align="left", dx=10, color=GRAY, fontWeight="bold")
    return _to_spec(marks + values.encode(x=alt.value("width"), text="text:N"))


@_cache_spec
def build_bar_spec(row_height: int, title: str, axis_format: str, series: Strings, colors: Strings) -> VegaLiteSpec:
    """Return a spec of bars labeled with `total`, whose `value` segments are stacked in order of the field `stack`."""
    tooltips = _build_tooltips(name="Name", series="Series", text="Value")
    base = _build_base_chart(row_height)
    color = _build_color_encoding(series, colors)
    stacked = base.mark_bar().encode(
        _build_x_encoding("value", title, axis_format),
        color,
        order="stack:Q",
        opacity=_build_opacity_encoding(),
        tooltip=tooltips,
    )
    totals = base.transform_aggregate(end="sum(value)", groupby=["label", "order", "total"])
    totals = totals.mark_text(align="left", dx=5, color=GRAY, fontSize=11).encode(
        _build_x_encoding("end", title, axis_format), text="total:N"
    )
    return _to_spec(stacked + totals)


@_cache_spec
def build_heat_map_spec(row_height: int, title: str, headings: Strings, show_values: bool) -> VegaLiteSpec:
    """Return a spec of rates by row and `heading`, sorted by `column_index`. `show_values` prints each `cell_text`.

    `headings` are the distinct values of the field `heading`, which labels the columns and may have line breaks. They
    are horizontal if the columns are wide enough, and otherwise rotated and on one line.
    """
    line_length = max(len(line) for heading in headings for line in heading.split("\n"))
    line_break_count = max(heading.count("\n") for heading in headings)
    is_wide = f"width >= {len(headings) * 6 * line_length}"
    lines = "split(datum.label, '\\n')"
    axis = alt.Axis(
        orient="top",
        labelExpr=f"{is_wide} ? {lines} : join({lines}, ' ')",
        labelAngle=alt.expr(f"{is_wide} ? 0 : -90"),
        labelAlign=alt.expr(f"{is_wide} ? 'center' : 'left'"),
        labelBaseline=alt.expr(f"{is_wide} ? 'bottom' : 'middle'"),
        labelPadding=alt.expr(f"{is_wide} ? {4 + 14 * line_break_count} : 4"),
        labelLimit=300,
        labelOverlap=False,
        ticks=False,
    )
    x_encoding = alt.X("heading:N", sort=alt.EncodingSortField("column_index", op="min"), title=None, axis=axis)
    base = _build_base_chart(row_height).encode(
        x_encoding, tooltip=_build_tooltips(name="Run", column="Column", text=title)
    )
    legend = alt.Legend(orient="bottom", format=".0%", title=title, gradientLength=140)
    cells = base.mark_rect().encode(
        alt.Color("value:Q", scale=alt.Scale(range=["#eef4fb", "#0d3f78"], interpolate="lab", zero=True), legend=legend)
    )
    if not show_values:
        return _to_spec(cells)
    text_color = alt.when(alt.datum.is_dark).then(alt.value("white")).otherwise(alt.value("#1b1f27"))
    return _to_spec(cells + base.mark_text(fontSize=10).encode(text="cell_text:N", color=text_color))


@_cache_spec
def build_matrix_spec(row_height: int, series: Strings, colors: Strings) -> VegaLiteSpec:
    """Return a spec with one cell for each pair of runs, in the color of its `series`.

    Columns are headed by the data field `column_number`: the number, from 1, that starts that run's row label.
    """
    x_encoding = alt.X(
        "column_number:O",
        title="Run in the column, by its number",
        axis=alt.Axis(orient="top", labelAngle=0, labelOverlap="parity", ticks=False),
        scale=alt.Scale(paddingInner=0.08),
    )
    tooltip = _build_tooltip_expression(
        name="Row", column_label="Column", text="Difference, points", p="p", p_adjusted="Adjusted p"
    )
    return _to_spec(
        _build_base_chart(row_height)
        .mark_rect(height=alt.RelativeBandSize(0.92), tooltip=tooltip)
        .encode(x_encoding, _build_color_encoding(series, colors))
    )


@_cache_spec
def build_strip_spec(row_height: int, series: Strings, colors: Strings) -> VegaLiteSpec:
    """Return a spec with one rectangle for each range of rounds from `start` to `end`, in the color of its `series`.

    `start` and `end` (exclusive) are indices among the rounds, which are sorted with the most often solved first.
    """
    x_encoding = alt.X(
        "start:Q",
        title="Rounds, most often solved first",
        scale=alt.Scale(nice=False),
        axis=alt.Axis(tickMinStep=1, tickCount=6, format="d", grid=False),
    )
    tooltip = _build_tooltip_expression(name="Run", series="Outcome", first_task_id="From round")
    return _to_spec(
        _build_base_chart(row_height)
        .mark_rect(height=alt.RelativeBandSize(0.85), tooltip=tooltip, aria=False, cursor="pointer")
        .encode(x_encoding, alt.X2("end"), _build_color_encoding(series, colors))
        # This selection changes no mark. It makes Vega add the clicked mark to the event that the dashboard reads.
        .add_params(alt.selection_point("clicked", fields=["order"]))
    )


@_cache_spec
def build_curve_spec(x_title: str, y_title: str, series: Strings, colors: Strings) -> VegaLiteSpec:
    """Return a spec with a line of `value` against `size` for each of `series`, and a point where `is_selected`."""
    base = alt.Chart(alt.NamedData("rows"), height=280).encode(
        _build_x_encoding("size", x_title, "d"),
        alt.Y("value:Q", title=y_title, axis=alt.Axis(tickCount=5)),
        _build_color_encoding(series, colors),
        tooltip=_build_tooltips(series="Series", size=x_title, text=y_title),
    )
    selected = base.transform_filter(alt.datum.is_selected)
    points = selected.mark_point(filled=True, size=90, opacity=1)
    return _to_spec(base.mark_line() + points)
