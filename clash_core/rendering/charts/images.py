"""Render charts as SVG, PNG and PDF images, without a browser or network access."""

import json
import textwrap

import vl_convert

from clash_core.formatting import to_printable
from clash_core.rendering.charts.chart import Chart, VegaLiteSpec

_WIDTH_PIXELS = 520
_PAPER_WIDTH_PIXELS = 320  # so that the labels are legible when the figure is scaled to a paper's line width
_SUBTITLE_LINE_LENGTH = 105


def render_svg(chart: Chart, caption: str = "") -> str:
    """Return `chart` as SVG. A `caption` is drawn with the title and the note, except in a figure for a paper."""
    return vl_convert.vegalite_to_svg(_build_standalone_spec(chart, caption), allowed_base_urls=[])


def render_png(chart: Chart, caption: str = "") -> bytes:
    """Return `chart` as a PNG at double resolution, or quadruple for a paper. See `render_svg` for `caption`."""
    scale = 4 if chart.is_paper_figure else 2
    return vl_convert.vegalite_to_png(_build_standalone_spec(chart, caption), scale=scale, allowed_base_urls=[])


def render_pdf(chart: Chart, caption: str = "") -> bytes:
    """Return `chart` as a one-page vector PDF. `caption` is used as in `render_svg`."""
    return vl_convert.vegalite_to_pdf(_build_standalone_spec(chart, caption), allowed_base_urls=[])


def _build_standalone_spec(chart: Chart, caption: str) -> VegaLiteSpec:
    """Return the spec of `chart` with inline data, a fixed width and a light theme.

    With a `caption`, it has a title, and a subtitle of the caption and the note, unless it is a figure for a paper.
    """
    spec: VegaLiteSpec = {
        "width": _PAPER_WIDTH_PIXELS if chart.is_paper_figure else _WIDTH_PIXELS,
        **chart.spec,
        "autosize": "pad",
        "data": {"values": json.loads(chart.frame.to_json(orient="records"))},
        "background": "white",
        "config": {
            "axis": {"labelFontSize": 11, "gridColor": "#e8e8e8", "domain": False, "ticks": False},
            "view": {"stroke": None},
        },
    }
    if caption and not chart.is_paper_figure:
        subtitle = textwrap.wrap(to_printable(f"{caption} {chart.note}"), _SUBTITLE_LINE_LENGTH)
        spec["title"] = {"text": chart.title, "subtitle": subtitle, "anchor": "start", "frame": "bounds"}
    return spec
