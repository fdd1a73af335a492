"""Messages, tables, charts and progress bars.

Messages, headings and tables show user text literally. The labels of expanders, spinners and progress bars are
Markdown, so they must contain none.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Literal

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from clash_core.analysis.results import ResultTable
from clash_core.formatting import format_count
from clash_core.rendering.charts.chart import Chart
from clash_core.rendering.zero_columns import hide_zero_columns
from pages.components import exports, html_tables, templates
from pages.state import caveats, links

type MessageStyle = Literal["text", "answer", "bullet", "note", "info", "warning", "error"]

_SPINNER_RUN_THRESHOLD = 100
_MAX_VISIBLE_WARNINGS = 3
_MAX_SVG_MARKS = 1_000  # a canvas draws more in half the time
_PROGRESS_INTERVAL_SECONDS = 0.15


def render_message(*lines: str, style: MessageStyle = "text", scroll_id: str = "") -> None:
    """Render each non-empty line as a paragraph of literal text, in which known task ids link to their rounds.

    The browser scrolls to the message once per `scroll_id`. An empty message still occupies an element, because the
    browser rebuilds every chart whose position changes.
    """
    paragraphs = [links.link_task_ids(line) for line in lines if line]
    if paragraphs:
        st.html(templates.MESSAGE.render(paragraphs=paragraphs, style=style, scroll_id=scroll_id))
    else:
        st.empty()


def render_heading(text: str) -> None:
    """Render `text` literally as a section heading."""
    st.html(templates.HEADING.render(text=text))


def render_notes(*notes: str, suffix: str = "") -> None:
    """Render as one paragraph those of `notes` that the page has not displayed yet, and then `suffix` in any case."""
    new_notes = caveats.select_undisplayed(notes)
    caveats.mark_displayed(new_notes)
    render_message(" ".join([*new_notes, suffix]).strip(), style="note")


def render_warnings(warnings: Sequence[str]) -> None:
    """Render those of `warnings` that the page has not displayed yet: the first few, and the rest in an expander."""
    warnings = caveats.select_undisplayed(warnings)
    caveats.mark_displayed(warnings[:_MAX_VISIBLE_WARNINGS])
    render_message(*warnings[:_MAX_VISIBLE_WARNINGS], style="warning")
    if remaining_warnings := warnings[_MAX_VISIBLE_WARNINGS:]:
        with st.expander(format_count(len(remaining_warnings), "more warning")):
            render_message(*remaining_warnings, style="warning")
    else:
        st.empty()


def render_table(
    table: ResultTable,
    *,
    show_title: bool = True,
    empty_message: str | None = None,
    key_prefix: str = "",
    cell_urls: html_tables.CellUrls | None = None,
) -> None:
    """Render `table` with its summary, notes and download menu, or `empty_message` if it has no rows.

    The default `empty_message` is the table's first note. The display is paginated, and may hide all-zero columns.
    A download has every row and column, in the displayed order.
    `key_prefix` distinguishes tables with the same key on one page. `cell_urls` makes some columns links.
    """
    if show_title:
        render_heading(table.title)
    render_message(table.summary)
    if not table.row_count:
        if empty_message is None:
            empty_message = table.notes[0] if table.notes else "None."
        render_message(empty_message, style="info")
        return
    displayed_table = hide_zero_columns(table)
    html_tables.render_paginated_table(displayed_table, cell_urls or {})
    hidden_columns_note = " ".join(displayed_table.notes[len(table.notes) :])  # true of this table only
    render_notes(*table.notes, suffix=hidden_columns_note)
    exports.render_table_exports(html_tables.sort_table(table), key_prefix + table.key)


def render_collapsed_table(table: ResultTable, key: str, key_prefix: str = "") -> None:
    """Render `table` in an expander, identified by `key`, that has the table's title."""
    render_expander(table.title, key, partial(render_table, table, show_title=False, key_prefix=key_prefix))


def render_chart(
    chart: Chart | None,
    name: str,
    caption: str = "",
    *,
    show_title: bool = False,
    get_mark_url: Callable[[str], str] | None = None,
    source_table: ResultTable | None = None,
) -> None:
    """Render `chart`, if there is one, with `caption`, its note and a download menu whose files start with `name`.

    `show_title` puts the chart's title above it, for a chart that has no heading of its own. `get_mark_url` maps a
    mark's `key` to the URL that a click opens; a chart may instead have its own `link` column. `source_table` supplies
    the export metadata.
    """
    if chart is None:
        return
    if show_title:
        render_heading(chart.title)
    frame = chart.frame
    spec = chart.spec
    if get_mark_url and "key" in frame:
        urls_by_key = {key: get_mark_url(key) for key in frame["key"].unique()}
        frame = frame.assign(link=frame["key"].map(urls_by_key))
    if len(frame) > _MAX_SVG_MARKS:
        spec = spec | {"usermeta": {"embedOptions": {"renderer": "canvas"}}}
    with st.container(key=f"clickable_chart_{name}" if "link" in frame else None):
        st.vega_lite_chart(frame, spec, width="stretch", alt=chart.title)
    render_notes(caption, chart.note)
    exports.render_chart_exports(chart, f"{name}_chart", source_table)


def create_anchor(name: str) -> DeltaGenerator:
    """Return a container that the browser scrolls to when it follows a URL with the fragment `name`."""
    return st.container(key=f"anchor_{name}")


def render_expander(title: str, key: str, render_content: Callable[[], object]) -> None:
    """Render an expander that calls `render_content` only while open. `title` is Markdown, so never user text."""
    expander = st.expander(title, key=f"expander_{key}", on_change="rerun")
    if expander.open:
        with expander:
            render_content()


def show_spinner(text: str, run_count: int) -> AbstractContextManager[object]:
    """Return a context that shows a spinner with `text`, but only if `run_count` exceeds `_SPINNER_RUN_THRESHOLD`.

    A spinner makes the browser redraw everything after it.
    """
    return st.spinner(text, show_time=True) if run_count > _SPINNER_RUN_THRESHOLD else nullcontext()


def render_progress_bar(placeholder: DeltaGenerator, completed: int, total: int, text: str) -> None:
    """Render the fraction `completed / total`, at most 1, with the label `text`, in `placeholder`."""
    placeholder.progress(min(completed / max(total, 1), 1), text)


@contextmanager
def show_progress(activity: str, unit: str = "file") -> Iterator[Callable[[int, int], None]]:
    """Yield a `(completed, total)` callback for a throttled progress bar, which is removed on exit.

    Its label is "`activity`: 3 of 10 `unit`s".
    """
    placeholder = st.empty()
    last_update_time = time.monotonic()

    def update_progress(completed: int, total: int) -> None:
        """Redraw the bar, unless it was drawn within `_PROGRESS_INTERVAL_SECONDS`."""
        nonlocal last_update_time
        if time.monotonic() - last_update_time > _PROGRESS_INTERVAL_SECONDS:
            last_update_time = time.monotonic()
            text = f"{activity}: {completed:,} of {format_count(total, unit)}"
            render_progress_bar(placeholder, completed, total, text)

    try:
        yield update_progress
    finally:
        placeholder.empty()
