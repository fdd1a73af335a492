"""The results of analyses: tables with stable keys and raw values, plus the text that accompanies them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import quote_value
from clash_core.scoring.arrays import Array

CONTEXT_KEY = "context"  # marks the rows that enter no headline, rank or test
PUBLISHED_KEY = "published"  # marks the rows of published models
SEVERAL_POLICIES = "each as labelled"  # the `policy` of a table whose columns or rows name their own

_NUMBER_TYPES = (int, float, np.number, np.bool)

type Columns = dict[str, Array]


@dataclass(frozen=True, eq=False)
class ResultTable:
    """One table of results. A value known only as a range is null, with bounds in `<key>_min` and `<key>_max`."""

    key: str
    title: str
    columns: Columns
    display_keys: Sequence[str] = ()  # the columns to display, from `rendering/columns.py`; all if empty
    notes: Sequence[str] = ()
    summary: str = ""  # the table's finding, in one sentence
    run_names: Sequence[str] = ()  # the runs that the table covers, if its rows do not name them
    is_pair: bool = False  # the table compares its two `run_names`, and calls them A and B
    policy: str = ""  # the policy's name or description, if it differs from the context's
    is_upstream: bool = False  # the values are quoted from upstream, not computed here
    headings: Mapping[str, str] = field(default_factory=dict)  # by column key; overrides `rendering/columns.py`
    export_overrides: Columns = field(default_factory=dict)  # replace columns in JSON, CSV and notebooks only

    @property
    def row_count(self) -> int:
        """The length of each column."""
        return max(map(len, self.columns.values()), default=0)

    @property
    def export_columns(self) -> Columns:
        """The columns as JSON, CSV and the notebook functions give them."""
        return self.columns | self.export_overrides

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The columns as a DataFrame, for charts and grouping. The first use imports pandas."""
        return pd.DataFrame(self.columns)

    @property
    def captions(self) -> list[str]:
        """The summary and the notes, without empty ones."""
        return [caption for caption in (self.summary, *self.notes) if caption]

    @property
    def visible_keys(self) -> list[str]:
        """`display_keys`, or else every column except `CONTEXT_KEY`, `PUBLISHED_KEY` and the bounds of a column."""
        bound_keys = {f"{key}_{suffix}" for key in self.columns for suffix in ("min", "max")}
        hidden_keys = {CONTEXT_KEY, PUBLISHED_KEY, *bound_keys}
        return list(self.display_keys) or [key for key in self.columns if key not in hidden_keys]

    def select_rows(self, row_indices: Array) -> ResultTable:
        """Return this table with the rows at `row_indices`, in that order, on display and in exports."""
        return replace(
            self,
            columns={key: values[row_indices] for key, values in self.columns.items()},
            export_overrides={key: values[row_indices] for key, values in self.export_overrides.items()},
        )

    def append_context_rows(self, rows: pd.DataFrame) -> ResultTable:
        """Return this table with the published `rows` appended and marked in the `context` column.

        They are reduced to this table's columns, and a first note explains them. With no `rows` the table is unchanged.
        """
        if rows.empty:
            return self
        frames = [
            self.frame.assign(**{CONTEXT_KEY: False}),
            rows.reindex(columns=self.frame.columns).assign(**{CONTEXT_KEY: True}),
        ]
        note = "The last rows are published models, shown as context: they enter no headline, rank or test."
        return replace(self, columns=to_columns(concatenate_frames(frames)), notes=[note, *self.notes])


@dataclass(frozen=True, eq=False)
class AnalysisResult:
    """The tables of one command or topic. The first is the main one."""

    title: str
    tables: Sequence[ResultTable]
    answer: str = ""  # the headline
    reading_guide: str = ""
    warnings: Sequence[Diagnostic] = ()
    metadata: dict[str, object] = field(default_factory=dict)

    def __getitem__(self, key: str) -> ResultTable:
        """Return the table whose key is `key`, or raise `InputError`."""
        tables = {table.key: table for table in self.tables}
        if key not in tables:
            message = f"There is no table {quote_value(key)} here. Choose from {', '.join(tables)}."
            raise InputError(message, "unknown_table")
        return tables[key]


def to_columns(data: Mapping[str, Any] | pd.DataFrame) -> Columns:
    """Return `data` as arrays of equal length. A scalar is repeated in every row, and text has dtype object."""
    values_by_key = {str(key): values for key, values in data.items()}
    row_count = max((len(values) for values in values_by_key.values() if not _is_scalar(values)), default=0)
    return {
        key: _to_array([values] * row_count if _is_scalar(values) else values) for key, values in values_by_key.items()
    }


def rows_to_columns(rows: Iterable[Sequence[object]], keys: Sequence[str]) -> Columns:
    """Return `rows`, each of which has one value per item of `keys`, as columns. With no rows they are empty."""
    row_list = list(rows)
    return to_columns({key: [row[index] for row in row_list] for index, key in enumerate(keys)})


def _is_scalar(value: object) -> bool:
    """Return whether `value` is one cell (None, a number or a string) rather than a column."""
    return value is None or np.isscalar(value)


def _to_array(values: Any) -> Array:
    """Return `values` as a one-dimensional array: numeric if all are numbers, else of dtype object.

    An existing array keeps its dtype, unless it holds text.
    """
    if hasattr(values, "dtype") or (len(values) > 0 and all(isinstance(value, _NUMBER_TYPES) for value in values)):
        array = np.asarray(values)
        return array.astype(object) if array.dtype.kind == "U" else array
    return np.fromiter(values, object, len(values))


def concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all `frames`, with the columns of the first."""
    # An empty frame would change numeric columns to dtype object.
    non_empty = [frame for frame in frames if len(frame)] or list(frames[:1])
    return pd.concat(non_empty, ignore_index=True).reindex(columns=frames[0].columns)
