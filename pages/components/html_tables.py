"""Sortable, paginated tables whose task ids link to their rounds. The URL stores the page and the sort order.

A navigation list is the sequence of rounds that an opened round's Previous and Next links step through.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import streamlit as st
from jinja2 import Template
from markupsafe import Markup

from clash_core.analysis.results import CONTEXT_KEY, ResultTable
from clash_core.rendering.columns import COLUMNS
from clash_core.rendering.html_table import render_html
from clash_core.scoring.arrays import Array
from pages.state import links

type CellUrls = Mapping[str, Sequence[str | list[str]]]  # by column key: per row, a URL or one per item of the cell

_ROUNDS_PER_PAGE = 25
_ROWS_PER_PAGE = 60
_MIN_SORTABLE_ROWS = 11
_MAX_PAGE_DIGITS = 8
_TABLE_WITH_PAGINATION = Template(
    '<div class="paginated-table" data-table-key="{{ key }}"><div class="table-top"></div>{{ table_html }}'
    '{% if page_count > 1 %}<nav class="link-row pagination" aria-label="Table pages">'
    '{% if previous_url %}<a data-go rel="prev" href="{{ previous_url }}">‹ Previous rows</a>{% endif %}'
    "<span>{{ row_range }}</span>"
    '{% if next_url %}<a data-go rel="next" href="{{ next_url }}">Next rows ›</a>{% endif %}'
    "</nav>{% endif %}</div>",
    autoescape=True,
)


class _Page(NamedTuple):
    """One page of a table. `number` counts from 1, and `rows` indexes the sorted rows."""

    number: int
    page_count: int
    rows: slice


def sort_table(table: ResultTable) -> ResultTable:
    """Return every row and column of `table`, with the rows in the order that the URL selects."""
    return table.select_rows(_read_row_order(table))


def get_visible_rows(table: ResultTable) -> pd.DataFrame:
    """Return the rows of `table` that `render_paginated_table` displays, in their displayed order."""
    return table.frame.iloc[_read_row_order(table)[_read_page(table).rows]]


def render_paginated_table(table: ResultTable, cell_urls: CellUrls) -> None:
    """Render the page of `table` that the URL selects, in its sort order, with links to sort and to change page.

    `cell_urls` has, by column key, a URL for each row of the unsorted `table`. Task ids and example rounds link to
    their rounds, and those links take precedence.
    """
    row_order = _read_row_order(table)
    page_number, page_count, rows = _read_page(table)
    page_table = table.select_rows(row_order[rows])

    page_urls = {key: [urls[row_index] for row_index in row_order[rows]] for key, urls in cell_urls.items()}
    round_urls = _build_round_urls(table.select_rows(row_order), rows)
    all_urls = {**page_urls, **_build_example_urls(page_table), **round_urls}
    sort_order = _read_sort_order(table)
    table_html = render_html(page_table, all_urls, _build_sort_urls(table, sort_order), sort_order)
    st.html(
        _TABLE_WITH_PAGINATION.render(
            key=table.key,
            table_html=Markup(table_html),
            page_count=page_count,
            row_range=f"Rows {rows.start + 1:,} to {rows.stop:,} of {table.row_count:,}",
            previous_url=_build_page_url(table, page_number - 1) if page_number > 1 else "",
            next_url=_build_page_url(table, page_number + 1) if page_number < page_count else "",
        )
    )


def _get_sortable_keys(table: ResultTable) -> list[str]:
    """Return the keys of the visible columns that can be sorted, or [] below `_MIN_SORTABLE_ROWS` rows.

    A column with `sources`, such as an interval, is formatted from other columns and has no values to sort.
    """
    if table.row_count < _MIN_SORTABLE_ROWS:
        return []
    return [key for key in table.visible_keys if not COLUMNS[key].sources]


def _read_sort_order(table: ResultTable) -> str:
    """Return the key that the URL sorts `table` by, prefixed with "-" if descending, or "" for no sortable key."""
    sort_order = _read_table_parameter("sort", table)
    return sort_order if sort_order.removeprefix("-") in _get_sortable_keys(table) else ""


def _read_row_order(table: ResultTable) -> Array:
    """Return the row indices of `table` in the URL's sort order. A range is sorted by its lower bound.

    Unknown values follow known ones. Context rows stay last, unless the sort column is the one that marks them.
    """
    sort_order = _read_sort_order(table)
    if not sort_order:
        return np.arange(table.row_count)
    key = sort_order.removeprefix("-")
    sort_column = f"{key}_min" if f"{key}_min" in table.columns else key
    frame = table.frame.sort_values(sort_column, ascending=sort_order == key, kind="stable")
    if CONTEXT_KEY in frame and key != CONTEXT_KEY:
        frame = frame.sort_values(CONTEXT_KEY, kind="stable")
    return frame.index.to_numpy()


def _read_table_parameter(key: str, table: ResultTable) -> str:
    """Return VALUE if the URL has `key=TABLE_KEY.VALUE` for `table`, and otherwise ""."""
    table_key, _, value = st.query_params.get(key, "").partition(".")
    return value if table_key == table.key else ""


def _read_page(table: ResultTable) -> _Page:
    """Return the page of `table` that the URL selects. An empty table has one page."""
    page_size = _ROUNDS_PER_PAGE if "task_id" in table.columns else _ROWS_PER_PAGE
    page_count = max(math.ceil(table.row_count / page_size), 1)
    page_number = _read_page_number(table, page_count)
    rows = slice((page_number - 1) * page_size, min(page_number * page_size, table.row_count))
    return _Page(page_number, page_count, rows)


def _read_page_number(table: ResultTable, page_count: int) -> int:
    """Return the URL's page number for `table`, clamped to at most `page_count`, or 1 if it is missing or invalid."""
    text = _read_table_parameter("page", table)
    if not text.isdecimal() or len(text) > _MAX_PAGE_DIGITS:
        return 1
    return min(max(int(text), 1), page_count)


def _build_page_url(table: ResultTable, page_number: int) -> str:
    """Return the current URL with page `page_number` of `table` selected."""
    return links.build_current_url(page=f"{table.key}.{page_number}")


def _build_sort_urls(table: ResultTable, sort_order: str) -> dict[str, str]:
    """Return the URL that sorts by each sortable column: descending if `sort_order` is its key, else ascending."""
    return {
        key: links.build_current_url(sort=f"{table.key}.-{key}" if sort_order == key else f"{table.key}.{key}")
        for key in _get_sortable_keys(table)
    }


def _build_example_urls(table: ResultTable) -> CellUrls:
    """Return {"examples": the URLs of each row's example rounds}, or {} if `table` has no such column.

    `example_runs` and `example_steps` give the run and step to open. The rounds are registered as a navigation list.
    """
    if "examples" not in table.columns:
        return {}
    columns = table.columns
    targets_by_row = []
    for row, task_ids in enumerate(columns["examples"]):
        steps = columns["example_steps"][row] if "example_steps" in columns else [None] * len(task_ids)
        examples = zip(task_ids, columns["example_runs"][row], steps, strict=True)
        targets_by_row.append([links.RoundTarget(task_id, run, step=step) for task_id, run, step in examples])
    navigation_id = links.register_navigation(table.title, [target for row in targets_by_row for target in row])
    return {"examples": [[links.build_round_url(target, navigation_id) for target in row] for row in targets_by_row]}


def _build_round_urls(table: ResultTable, rows: slice) -> CellUrls:
    """Return the URL of the round in each of `rows`, under the key of the column to link, or {} without `task_id`.

    A visible `task_id` column is linked, and all of `table` is registered as a navigation list. Otherwise `model` is
    linked. The URL is "" for a round or run that cannot be opened.
    """
    if "task_id" not in table.columns:
        return {}
    targets = links.get_round_targets(table)
    if "task_id" in table.visible_keys:
        navigation_id = links.register_navigation(table.title, targets)
        urls = [links.build_round_url(target, navigation_id) if target.task_id else "" for target in targets[rows]]
        return {"task_id": urls}
    # The table lists the runs of one round. Each run links to that round, within the list that it was opened from.
    navigation_id = st.query_params.get("list", "")
    run_names = st.session_state["run_names"]
    urls = [
        links.build_round_url(target, navigation_id) if target.task_id and target.run in run_names else ""
        for target in targets[rows]
    ]
    return {"model": urls}
