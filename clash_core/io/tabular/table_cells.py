"""Parses a sheet's cells into typed columns, resolving ambiguous headings and dropping comment and total rows."""

import re
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from clash_core.errors import InputError, build_value_error
from clash_core.io.schema import cell_parsers, fields, number_formats
from clash_core.io.schema.round_fields import TABLE_ROUND_FIELDS, FieldKind
from clash_core.io.schema.run_splitting import EncodedColumn
from clash_core.io.tabular.csv_writer import unescape_formula
from clash_core.io.tabular.sheets import Column, Sheet
from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.verdicts import ROLE_NAMES

TABLE_VERSION = "1"
_NON_ID_TEXT = re.compile(r"[^\d_-]+")  # no digit, underscore or hyphen
_TOTAL_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "avg", "overall", "passrate"}


class TableCells:
    """The verdict rows of `sheet`. `ignored_rows` has the locations of the comment and total rows that were dropped.

    `is_export` is true if this product wrote the table, as its version column `clash_table` shows. Formulas are then
    unescaped. Construction raises `InputError` for a missing column, a later version or an ambiguous number ("1,200").
    """

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self._columns = dict(sheet.columns)
        self.row_numbers = sheet.row_numbers  # the line, row or item number of each row in the file
        ids = self._columns.get("task_id?", Column(self.row_numbers, [])).values
        self._apply_alias("task_id", is_plausible=any(task_ids.get_scenario(text.strip()) for text in ids))
        self._apply_alias("passed", is_plausible=True)
        fields.require_columns(self._columns.keys() - fields.AMBIGUOUS_ALIASES.keys(), sheet.header, sheet.file)
        is_empty, is_ignored = self._build_empty_and_ignored_masks()
        self.ignored_rows = [self.format_location(row) for row in np.flatnonzero(is_ignored & ~is_empty).tolist()]
        if is_ignored.any():
            self._columns = {
                key: Column(column.codes[~is_ignored], column.values) for key, column in self._columns.items()
            }
            self.row_numbers = self.row_numbers[~is_ignored]
        self._apply_alias(
            "check_index", is_plausible="check_index?" in self and self._has_check_indices("check_index?")
        )
        version = self.parse_column("clash_table", cell_parsers.parse_index, np.int16)
        self.reject_rows(version > int(TABLE_VERSION), "clash_table", "Upgrade CLASHarness Audit to read this table.")
        self.is_export = bool((version >= 0).any())
        if self.is_export:
            self._columns = {
                key: Column(column.codes, list(map(unescape_formula, column.values)))
                for key, column in self._columns.items()
            }
        for field in TABLE_ROUND_FIELDS:
            if field.kind == FieldKind.NUMBER and field.column in self:
                self._normalize_numbers(field.column)

    def __contains__(self, key: str) -> bool:
        return key in self._columns

    def format_location(self, row: int) -> str:
        """Return the location of the row at index `row`, such as "verdicts.csv, line 7"."""
        return f"{self.sheet.file}, {self.sheet.unit} {self.row_numbers[row]}"

    def get_raw_cell(self, row: int, key: str) -> str:
        """Return the unparsed text at `row` of column `key`, or "" if there is no such column."""
        return self._columns[key].values[self._columns[key].codes[row]] if key in self else ""

    def reject_rows(self, is_invalid: Array, key: str, advice: str) -> None:
        """Raise `InputError` with `advice` for the cell `key` of the first row in the mask `is_invalid`, if any."""
        if is_invalid.any():
            raise self._build_cell_error(int(is_invalid.argmax()), key, advice)

    def parse_column(self, key: str, parse: Callable[[str], Any], dtype: Any) -> Array:
        """Return column `key`, converted by `parse`, as an array of `dtype`. A missing column has empty cells.

        If `parse` raises ValueError for a row's cell, raise `InputError` with that row's location.
        """
        if key not in self:
            return np.broadcast_to(np.array(parse(""), dtype), len(self.row_numbers))
        parsed = [0 if value is None else value for value in self._parse_distinct_values(key, parse)]
        if len(set(parsed)) == 1:  # as for most tests of validity; filling is far faster than indexing
            return np.full(len(self.row_numbers), parsed[0], dtype)
        return np.array(parsed, dtype)[self._columns[key].codes]

    def encode_column(self, key: str, parse: Callable[[str], str]) -> EncodedColumn:
        """Return column `key`, which must exist, converted by `parse`, as codes into its sorted distinct values.

        If `parse` raises ValueError for a row's cell, raise `InputError` with that row's location.
        """
        codes = self._columns[key].codes
        parsed = self._parse_distinct_values(key, parse)
        is_used = np.zeros(len(parsed), bool)
        is_used[codes] = True
        used_values = sorted(set(compress(parsed, is_used)))
        code_by_value = {value: code for code, value in enumerate(used_values)}
        return EncodedColumn(
            np.array([code_by_value.get(value, 0) for value in parsed])[codes], to_string_array(used_values)
        )

    def _build_cell_error(self, row: int, key: str, advice: str) -> InputError:
        """Return the error that quotes the cell at `row` of column `key`, followed by `advice`."""
        return build_value_error(self.format_location(row), key, self.get_raw_cell(row, key), advice)

    def _parse_distinct_values(self, key: str, parse: Callable[[str], Any]) -> list[Any]:
        """Return each distinct value of column `key`, converted by `parse`. An unused invalid value becomes None.

        An invalid value that a row uses raises `InputError`.
        """
        codes, values = self._columns[key]
        parsed = []
        advice_by_code = {}
        for code, value in enumerate(values):
            try:
                parsed.append(parse(value))
            except ValueError as error:
                parsed.append(None)
                advice_by_code[code] = str(error)
        # An invalid value is allowed only in rows that were dropped, such as a repeated header.
        if advice_by_code and (is_invalid := np.isin(codes, list(advice_by_code))).any():
            raise self._build_cell_error(int(is_invalid.argmax()), key, advice_by_code[int(codes[is_invalid.argmax()])])
        return parsed

    def _normalize_numbers(self, key: str) -> None:
        """Rewrite column `key` with decimal points, and without thousands separators or a seconds unit.

        Raise `InputError` if a comma remains ambiguous.
        """
        codes, values = self._columns[key]
        self._columns[key] = Column(codes, number_formats.normalize_numbers(values))
        is_ambiguous = self.parse_column(key, number_formats.has_ambiguous_comma, bool)
        self.reject_rows(is_ambiguous, key, number_formats.AMBIGUOUS_COMMA_ADVICE)

    def _apply_alias(self, key: str, *, is_plausible: bool) -> None:
        """Fill column `key` from its alias `key?`: a column with an ambiguous heading, such as `id` for `task_id`.

        If `key` is missing, the alias becomes it only if `is_plausible`, the caller's test of the alias's values. If
        both exist, as in concatenated files with different headers, the alias fills the empty cells of `key`.
        """
        if (alias := self._columns.get(f"{key}?")) is None or not (is_plausible or key in self):
            return
        if (primary := self._columns.get(key)) is not None:
            codes = np.where(
                self.parse_column(key, lambda text: not text, bool), alias.codes + len(primary.values), primary.codes
            )
            alias = Column(codes, primary.values + alias.values)
        self._columns[key] = alias

    def _has_check_indices(self, key: str) -> bool:
        """Return whether column `key` looks like check indices, which recur across rounds, unlike row numbers.

        All its cells must be numbers or blank, and some round must have several. The column may have at most twice as
        many distinct numbers as its largest round.
        """
        numbers = self.parse_column(key, cell_parsers.parse_number_or_nan, float)
        is_number = ~np.isnan(numbers)
        if not is_number.any() or not (is_number | self.parse_column(key, cell_parsers.is_blank, bool)).all():
            return False
        task_codes = self._columns["task_id"].codes[is_number]
        pairs = np.unique(np.column_stack([task_codes, numbers[is_number]]), axis=0)
        round_count = len(np.unique(pairs[:, 0]))
        number_count = len(np.unique(pairs[:, 1]))
        if len(pairs) <= round_count:
            return False
        return round_count == 1 or (number_count < len(pairs) and number_count <= 2 * _count_most_frequent(pairs[:, 0]))

    def _build_empty_and_ignored_masks(self) -> tuple[Array, Array]:
        """Return a mask of the empty rows, and a mask of the rows to ignore: empty, comment and total rows.

        A total row has a label such as "Total" in place of a task id, and lacks a check index or a valid role. A
        comment row has no check index, role, verdict or error, and its task id is blank or looks like free text.
        """
        # The harness's task ids end in `_r<NN>`. If all verdict rows have such ids, any other id is free text.
        has_harness_id = self.parse_column(
            "task_id", lambda text: bool(task_ids.get_scenario(text.strip().lower())), bool
        )
        if has_harness_id.all():
            return ~has_harness_id, ~has_harness_id
        is_blank = {
            key: self.parse_column(key, cell_parsers.is_blank, bool)
            for key in ("task_id", "check_index", "passed", "error")
        }
        has_no_result = (
            is_blank["passed"]
            & is_blank["check_index"]
            & is_blank["error"]
            & self.parse_column("role", cell_parsers.is_blank, bool)
        )
        has_comment_text = self.parse_column(
            "task_id", lambda text: " " in text.strip() or text.strip()[:1] in ("", "#"), bool
        )
        is_total = self.parse_column("task_id", _is_total_label, bool) | (
            is_blank["task_id"] & self.parse_column("model", _is_total_label, bool)
        )
        # Outside v8, a round may be named "mean". A row with a check index and a valid role is one of its checks.
        has_valid_role = self.parse_column("role", lambda text: text.strip().lower() in ROLE_NAMES, bool)
        is_total &= is_blank["check_index"] | ~has_valid_role
        has_non_id_text = (
            self.parse_column("task_id", lambda text: bool(_NON_ID_TEXT.fullmatch(text.strip())), bool)
            & is_blank["check_index"]
            # A total is a number, so `custom,false` is a round.
            & ~self.parse_column("passed", cell_parsers.is_verdict_word, bool)
        )
        # A label outside `_TOTAL_LABELS`, such as "Total passed", is recognized only among a majority of harness ids.
        if (
            has_harness_id.sum() > has_non_id_text.sum()
            and has_harness_id[~has_no_result & ~is_total & ~has_non_id_text].all()
        ):
            is_total |= has_non_id_text
        is_ignored = is_total | (
            has_no_result & (has_comment_text | (~has_harness_id & has_harness_id[~has_no_result & ~is_total].all()))
        )
        is_empty = np.all(
            [self.parse_column(key, lambda text: not text.strip(), bool) for key in self._columns], axis=0
        )
        return is_empty, is_ignored


def _is_total_label(text: str) -> bool:
    """Return whether `text` is under 20 characters and in `_TOTAL_LABELS`, ignoring case and punctuation."""
    return len(text) < 20 and fields.normalize_heading(text) in _TOTAL_LABELS


def _count_most_frequent(values: Array) -> int:
    """Return how many times the most frequent of `values` occurs."""
    return int(np.unique(values, return_counts=True)[1].max())
