"""Format the cells of a result table for display."""

from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.results import Columns, ResultTable
from clash_core.rendering.columns import COLUMNS, UNKNOWN_TEXT, NumberFormat, is_missing
from clash_core.scoring.arrays import Array, Bounds


class FormattedTable(NamedTuple):
    """The visible columns of a table as text."""

    headings: list[str]
    rows: list[tuple[str, ...]]
    is_numeric: list[bool]  # one item per column


def get_bounds(columns: Columns | pd.DataFrame, key: str) -> Bounds:
    """Return the columns `<key>_min` and `<key>_max`, or the column `key` twice if it has no bounds."""
    if f"{key}_min" in columns:
        return Bounds(get_numbers(columns, f"{key}_min"), get_numbers(columns, f"{key}_max"))
    return Bounds(get_numbers(columns, key), get_numbers(columns, key))


def get_numbers(columns: Columns | pd.DataFrame, key: str) -> Array:
    """Return the column `key` as floats, with NaN for a missing value."""
    return np.asarray(columns[key], float)


def format_column(columns: Columns | pd.DataFrame, key: str) -> list[str]:
    """Return the text of each cell of the column `key`, in its `COLUMNS` format. A missing or empty value is a dash.

    A number whose `<key>_min` and `<key>_max` differ is a range. A key such as "interval" combines other columns.
    """
    column = COLUMNS[key]
    formatter = column.formatter
    values: list[Any]
    if isinstance(formatter, NumberFormat):
        bounds = get_bounds(columns, key)
        values = list(zip(bounds.low.tolist(), bounds.high.tolist(), strict=True))
        formatter = formatter.format_range
    elif column.sources:
        values = list(zip(*(columns[source].tolist() for source in column.sources), strict=True))
    else:
        values = columns[key].tolist()
    texts = {value: UNKNOWN_TEXT if is_missing(value) or value == "" else formatter(value) for value in set(values)}
    return [texts[value] for value in values]


def get_heading(table: ResultTable, key: str) -> str:
    """Return the heading of the column `key`, which `table` may override."""
    return table.headings.get(key, COLUMNS[key].title)


def format_table(table: ResultTable) -> FormattedTable:
    """Return the headings and cells of the visible columns of `table`."""
    keys = table.visible_keys
    return FormattedTable(
        headings=[get_heading(table, key) for key in keys],
        rows=list(zip(*(format_column(table.columns, key) for key in keys), strict=True)),
        is_numeric=[COLUMNS[key].is_numeric for key in keys],
    )
