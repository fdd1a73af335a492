"""Menus and buttons that download a file or copy text. The content is generated only after a click."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import streamlit as st

from clash_core.analysis.results import ResultTable
from clash_core.rendering import tables
from clash_core.rendering.charts import images
from clash_core.rendering.charts.chart import Chart
from clash_core.rendering.export_metadata import ExportMetadata, add_metadata_columns, add_metadata_note
from pages.components import templates

type ButtonType = Literal["primary", "secondary", "tertiary"]

# These tables are also offered as Markdown and LaTeX.
_PAPER_TABLE_KEYS = ("changes", "runs", "pairs", "policies", "robustness", "standing", "rank_agreement")


class ExportFormat(NamedTuple):
    """The `label` of a button or menu item, its file's `extension`, and the function that returns the file's bytes."""

    label: str
    extension: str
    encode: Callable[[ExportMetadata], bytes]


def render_table_exports(table: ResultTable, file_stem: str) -> None:
    """Render a menu that downloads `table` as CSV, to a file whose name starts with `file_stem`.

    A table in `_PAPER_TABLE_KEYS` is also offered as Markdown and LaTeX.
    """

    def encode_csv(metadata: ExportMetadata) -> bytes:
        """Return `table`, with `metadata` as extra columns, as UTF-8 with a byte order mark for Excel."""
        return tables.render_csv(add_metadata_columns(table, metadata)).encode("utf-8-sig")

    def encode_markdown(metadata: ExportMetadata) -> bytes:
        """Return `table` as Markdown, with `metadata` as a note."""
        return tables.render_markdown(add_metadata_note(table, metadata)).encode()

    def encode_latex(metadata: ExportMetadata) -> bytes:
        """Return `table` as LaTeX, with `metadata` as a note."""
        return tables.render_latex(add_metadata_note(table, metadata)).encode()

    formats = [ExportFormat("CSV", "csv", encode_csv)]
    if table.key in _PAPER_TABLE_KEYS:
        formats += [ExportFormat("Markdown", "md", encode_markdown), ExportFormat("LaTeX", "tex", encode_latex)]
    _render_download_menu("Download table", formats, file_stem, table)


def render_chart_exports(chart: Chart, file_stem: str, source_table: ResultTable | None) -> None:
    """Render a menu that downloads `chart` as an image, with the metadata of `source_table`."""
    formats = [
        ExportFormat("PNG", "png", lambda metadata: images.render_png(chart, metadata.caption)),
        ExportFormat("SVG", "svg", lambda metadata: images.render_svg(chart, metadata.caption).encode()),
        ExportFormat("PDF", "pdf", lambda metadata: images.render_pdf(chart, metadata.caption)),
    ]
    _render_download_menu("Download chart", formats, file_stem, source_table)


def _render_download_menu(
    label: str, formats: Sequence[ExportFormat], file_stem: str, source_table: ResultTable | None
) -> None:
    """Render a menu of `formats`, and send the file of the chosen one. See `_send_export` for its name."""
    formats_by_label = {export_format.label: export_format for export_format in formats}
    with st.container(horizontal=True, key=f"export_row_{file_stem}"):
        choice = st.menu_button(
            label, list(formats_by_label), key=f"export_menu_{file_stem}", type="tertiary", icon=":material/download:"
        )
        if choice:
            _send_export(formats_by_label[choice], file_stem, source_table)


def _send_export(export_format: ExportFormat, file_stem: str, source_table: ResultTable | None) -> None:
    """Send a file in `export_format`, named `file_stem` plus the runs, policy and method.

    Those come from `source_table`, and from the page's context if it is None or does not state them.
    """
    label, extension, encode = export_format
    metadata: ExportMetadata = st.session_state["build_export_metadata"](source_table)
    _send_file(label, partial(encode, metadata), metadata.build_file_name(file_stem, extension))


def render_export_button(
    export_format: ExportFormat,
    file_stem: str,
    source_table: ResultTable | None = None,
    button_type: ButtonType = "secondary",
) -> None:
    """Render a button that downloads a file in `export_format`. See `_send_export` for its name."""
    if _render_trigger_button(export_format.label, f"{file_stem}.{export_format.extension}", button_type):
        _send_export(export_format, file_stem, source_table)


def render_download_button(
    label: str, get_data: Callable[[], bytes], file_name: str, button_type: ButtonType = "secondary", key: str = ""
) -> None:
    """Render a button that downloads `get_data()` as `file_name`. `key` distinguishes buttons with one file name."""
    if _render_trigger_button(label, key + file_name, button_type):
        _send_file(label, get_data, file_name)


def _render_trigger_button(label: str, key: str, button_type: ButtonType) -> bool:
    """Render a plain button and return whether it was clicked.

    The click reruns the page, so the file reflects a value typed just before it, even after a reconnection.
    `st.download_button` with a callable does not: it runs the previous render's callable, with the old value.
    """
    return st.button(label, key=f"download_{key}", type=button_type, icon=":material/download:")


def _send_file(label: str, get_data: Callable[[], bytes], file_name: str) -> None:
    """Render a hidden download button for `get_data()`, which `browser.js` clicks once."""
    with st.spinner("Generating the file"):
        data = get_data()
    # The key is on the button itself: a keyed container would arrive first, still with the previous file's button.
    st.download_button(label, data, file_name, key=f"auto_click_{uuid.uuid4().hex}", on_click="ignore")


def render_copy_button(label: str, get_text: Callable[[], str]) -> None:
    """Render a button that shows `get_text()`. `browser.js` copies it, or selects it if the clipboard is denied."""
    if st.button(label, icon=":material/content_copy:"):
        st.html(templates.COPIED_TEXT.render(text=get_text(), copy_id=uuid.uuid4().hex))
