"""Render a result table as HTML, with optional links in its cells and headings."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import escape

from clash_core.analysis.results import CONTEXT_KEY, ResultTable
from clash_core.rendering.cells import format_column, get_heading
from clash_core.rendering.columns import COLUMNS, is_missing
from clash_core.rendering.template_loader import load_template

type CellUrls = str | Sequence[str]  # one URL for the whole cell, or one for each of its items; "" is no link
# The CSS class, the text, and (label, URL) pairs that replace the text. Plain tuples are faster to build.
type _Cell = tuple[str, str, Sequence[tuple[str, str]]]

_MAX_UNWRAPPED_LENGTH = 30  # a text column wraps if any cell has more characters


def render_link(url: str, label: str) -> str:
    """Return an HTML link to `url`. Its `data-go` attribute makes the dashboard follow it without a reload."""
    return f'<a data-go href="{escape(url)}">{escape(label)}</a>'


def render_html(
    table: ResultTable,
    cell_urls: Mapping[str, Sequence[CellUrls]] | None = None,
    sort_urls: Mapping[str, str] | None = None,
    sort_order: str = "",
) -> str:
    """Return `table` as HTML. By column key, `cell_urls` links the cells of each row and `sort_urls` the heading.

    `sort_order` is the key of the column to mark as sorted, prefixed with "-" if descending.
    Each cell has the CSS class `figure`, `word` or `prose` for alignment and wrapping, and may have `good` or `bad`.
    """
    cell_urls = cell_urls or {}
    sort_urls = sort_urls or {}
    sort_directions = {sort_order.removeprefix("-"): "descending" if sort_order.startswith("-") else "ascending"}
    header = []
    cell_columns = []
    for key in table.visible_keys:
        texts = format_column(table.columns, key)
        layout_class = _get_layout_class(key, texts)
        header.append((layout_class, get_heading(table, key), sort_urls.get(key, ""), sort_directions.get(key, "")))
        cell_columns.append(_build_cells(table, key, texts, layout_class, cell_urls.get(key)))
    context_flags = table.columns.get(CONTEXT_KEY, [False] * table.row_count)
    rows = zip(context_flags, zip(*cell_columns, strict=True), strict=True)
    return load_template("table.html").render(header=header, rows=rows)


def _get_layout_class(key: str, texts: Sequence[str]) -> str:
    """Return the CSS class of the column `key`: "figure" (numbers), "word" (task ids, short `texts`) or "prose"."""
    if COLUMNS[key].is_numeric:
        return "figure"
    if key == "task_id" or max(map(len, texts), default=0) <= _MAX_UNWRAPPED_LENGTH:
        return "word"
    return "prose"


def _build_cells(
    table: ResultTable, key: str, texts: Sequence[str], layout_class: str, urls: Sequence[CellUrls] | None
) -> list[_Cell]:
    """Return the cells of the column `key`. `texts` and `urls` have one item for each row of `table`.

    A cell is (CSS classes, text, links). Its classes are `layout_class` and its value's "good" or "bad", if any.
    """
    get_css_class = COLUMNS[key].get_css_class
    if not get_css_class and not urls:
        return [(layout_class, text, ()) for text in texts]
    cells: list[_Cell] = []
    for row_index, text in enumerate(texts):
        value = table.columns[key][row_index] if key in table.columns else None  # a derived column has no values
        value_class = get_css_class(value) if get_css_class and not is_missing(value) else ""
        links = _build_links(key, value, text, urls[row_index]) if urls else ()
        cells.append((f"{layout_class} {value_class}" if value_class else layout_class, text, links))
    return cells


def _build_links(key: str, value: Any, text: str, urls: CellUrls) -> list[tuple[str, str]]:
    """Return the (label, URL) pairs of a cell: one for its whole `text`, or one for each item of its `value`.

    The first applies if `urls` is a string, and the second if it is a sequence. `key` is the cell's column.
    """
    if isinstance(urls, str):
        return [(text, urls)]
    return list(zip(map(COLUMNS[key].format_item, value), urls, strict=True))
