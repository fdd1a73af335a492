"""Builds a format-independent table of dictionary-encoded text, so that each distinct cell is parsed once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.io import limits
from clash_core.io.limits import ResourceCounter
from clash_core.io.schema import fields
from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array

HEADER_SEARCH_ROWS = 100
BATCH_ROWS = 20_000  # the most rows that a reader passes to `build_block`
type NumberedRow = tuple[int, Sequence[Any]]  # the line, row or item number, and the cells
type Header = tuple[str, ...]
type _TextColumn = pa.DictionaryArray  # `NamedTuple` evaluates its annotations, but not an alias's value
type CellFormatter = Callable[[Any], str]

_MAX_TASK_ID_HEADING_BYTES = 19
_FREE_TEXT_KEYS = ("message", "name", "error", "stop_reason")
_UNQUOTED_ADVICE = "Put quotes around cells that contain the separator."
_JOINED_HEADER_ADVICE = "A header is joined to its end, because the preceding file had no final line break. Add one."


class Column(NamedTuple):
    """A dictionary-encoded column: the text of row `i` is `values[codes[i]]`."""

    codes: Array
    values: list[str]


class RowBlock(NamedTuple):
    """Rows with the same number of cells."""

    row_numbers: Array  # of lines, rows or items
    columns: list[_TextColumn]

    def take(self, row_indices: Array) -> RowBlock:
        """Return a block of only the rows at `row_indices`, which must be distinct and ascending."""
        if len(row_indices) == len(self.row_numbers):
            return self
        return RowBlock(self.row_numbers[row_indices], [column.take(row_indices) for column in self.columns])


class _SheetPart(NamedTuple):
    """The recognized columns of one block, by field key."""

    header: Header
    row_numbers: Array
    columns: dict[str, _TextColumn]


@dataclass
class Sheet:
    """A table's recognized columns by field key, with the line, row or item number of each row."""

    file: str
    unit: str  # what `row_numbers` count, for messages: "line", "row" or "item"
    columns: dict[str, Column]
    row_numbers: Array
    header: Header  # the distinct headings of all its headers, recognized or not


def get_text_type() -> pa.DataType:
    """Return the Arrow type of a block's columns. As a constant, it would import pyarrow with this module."""
    return pa.dictionary(pa.int32(), pa.string())


def build_block(numbered_rows: Iterable[NumberedRow], format_cell: CellFormatter = str) -> RowBlock:
    """Return `numbered_rows`, one or more rows of equal length, as a block. `format_cell` gives a cell's text."""
    row_numbers = []
    cells: list[Any] = []
    for number, row in numbered_rows:
        row_numbers.append(number)
        cells += row
    width = len(cells) // len(row_numbers)
    columns = [_encode_as_text(cells[index::width], format_cell) for index in range(width)]
    return RowBlock(np.array(row_numbers), columns)


def _encode_as_text(cells: Sequence[Any], format_cell: CellFormatter) -> pa.DictionaryArray:
    """Return `cells` as dictionary-encoded strings: "" for None, and otherwise the result of `format_cell`.

    Cells that Arrow can convert to one type are converted first, so 1 is formatted as 1.0 in a column with 2.5.
    """
    try:
        column = pa.array(cells).dictionary_encode(null_encoding="encode")
    except pa.ArrowException, OverflowError, TypeError:  # cells with no common type
        return pa.array(["" if cell is None else format_cell(cell) for cell in cells]).dictionary_encode()
    texts = ["" if value is None else format_cell(value) for value in column.dictionary.to_pylist() or [None]]
    return pa.DictionaryArray.from_arrays(column.indices.fill_null(0), texts)


def build_no_header_error(location: str) -> UnrecognizedFileError:
    """Return the error for a file or worksheet at `location` that has no verdict table header."""
    return UnrecognizedFileError(
        f"{location}: no header with task_id and passed in its first {HEADER_SEARCH_ROWS} rows, "
        "so it is not a verdict table.",
        "missing_header",
        location,
    )


class SheetBuilder:
    """Collects blocks of rows of `file` into a `Sheet`, and adds their size to `counter`.

    `unit` says what the row numbers count in messages: "line", "row" or "item".
    """

    def __init__(self, file: str, unit: str, counter: ResourceCounter) -> None:
        self.file = file
        self.unit = unit
        self._counter = counter
        self._indices_by_header: dict[Header, dict[str, int]] = {}
        self._parts: list[_SheetPart] = []
        self._header: Header = ()
        self._heading_count = 0

    def add_block(self, header: Header, block: RowBlock) -> None:
        """Add the recognized columns of `block`, whose headings are `header`, and count its rows and text.

        Its rows may be shorter than `header`, as trailing empty cells are optional. Raise `InputError` for a duplicate
        heading or an exceeded limit.
        """
        indices = self._register_header(header, self.file)
        columns = {key: block.columns[index] for key, index in indices.items() if index < len(block.columns)}
        self._counter.add("verdicts", len(block.row_numbers))
        self._counter.add("characters of text", sum(_count_characters(key, column) for key, column in columns.items()))
        self._parts.append(_SheetPart(header, block.row_numbers, columns))

    def set_header(self, header: Header, location: str) -> None:
        """Use `header` in `add_rows`. Raise `InputError` at `location` for a missing or duplicate column."""
        fields.require_columns(
            self._register_header(header, location), header, location, is_known_table=bool(self._header)
        )
        self._header = header

    def add_rows(self, blocks: Sequence[RowBlock], *, reject_extra_cells: bool) -> None:
        """Add `blocks`, which may contain headers, as concatenated files do. A row uses the last header above it.

        With `reject_extra_cells`, a non-blank cell beyond its header raises `InputError`. Otherwise it is ignored.
        """
        headers = [self._header]
        header_numbers = [-1]
        for number, row in sorted(numbered_row for block in blocks for numbered_row in self._find_header_rows(block)):
            if row not in self._indices_by_header:
                self.set_header(row, f"{self.file}, {self.unit} {number}")
            headers.append(row)
            header_numbers.append(number)
        self._header = headers[-1]
        code_by_header = {header: code for code, header in enumerate(dict.fromkeys(headers))}
        section_codes = np.array([code_by_header[header] for header in headers])
        for block in blocks:
            if len(headers) == 1:
                self._add_section(self._header, block, reject_extra_cells=reject_extra_cells)
                continue
            sections = np.searchsorted(header_numbers, block.row_numbers, "right") - 1
            is_header_row = np.take(header_numbers, sections) == block.row_numbers
            row_codes = np.where(is_header_row, -1, section_codes[sections])
            for header, code in code_by_header.items():
                section = block.take(np.flatnonzero(row_codes == code))
                self._add_section(header, section, reject_extra_cells=reject_extra_cells)

    def drop_superseded_columns(self) -> None:
        """Drop a column from every block if some header has both its heading and a preferred synonym.

        For example, if some JSON rows have both `passed` and `success`, a row with only `success` has no verdict. Task
        ids and run labels are never dropped.
        """
        superseded_headings = {
            heading
            for header, indices in self._indices_by_header.items()
            for heading in set(header) - {header[index] for index in indices.values()}
        }
        for part in self._parts:
            for key, index in self._indices_by_header[part.header].items():
                if part.header[index] in superseded_headings and key.removesuffix("?") in fields.VALUE_FIELDS:
                    part.columns.pop(key, None)

    def build_sheet(self) -> Sheet:
        """Return all added rows in file order. Raise `InputError` if there are none or a required column is missing."""
        if not self._parts:
            raise UnrecognizedFileError(
                f"{self.file}: a header and no rows. Add one row for each check.", "no_rows", self.file
            )
        header = tuple(dict.fromkeys(name for header in self._indices_by_header for name in header))
        keys = dict.fromkeys(key for indices in self._indices_by_header.values() for key in indices)
        fields.require_columns(keys, header, self.file)
        row_numbers = np.concatenate([part.row_numbers for part in self._parts])
        order = np.argsort(row_numbers, kind="stable") if (row_numbers[1:] < row_numbers[:-1]).any() else slice(None)
        columns = {}
        for key in keys:
            chunks = [
                part.columns[key] if key in part.columns else _build_empty_column(len(part.row_numbers))
                for part in self._parts
            ]
            combined = pa.chunked_array(chunks, get_text_type()).combine_chunks()
            columns[key] = Column(combined.indices.to_numpy()[order], combined.dictionary.to_pylist())
        return Sheet(self.file, self.unit, columns, row_numbers[order], header)

    def _add_section(self, header: Header, block: RowBlock, *, reject_extra_cells: bool) -> None:
        """Add `block` under `header`, unless it is empty. See `add_rows` for `reject_extra_cells`."""
        if len(block.row_numbers):
            if reject_extra_cells:
                self._reject_extra_cells(header, block)
            self.add_block(header, block)

    def _register_header(self, header: Header, location: str) -> dict[str, int]:
        """Record `header` as known, and return the column index of each of its recognized fields, by key.

        Raise `InputError` for a duplicate column, or if the known headers have too many columns in total.
        """
        if header not in self._indices_by_header:
            validate_column_count(self._heading_count + len(header), self.file)
            self._indices_by_header[header] = fields.find_columns(header, location)
            self._heading_count += len(header)
        return self._indices_by_header[header]

    def _find_header_rows(self, block: RowBlock) -> Iterator[tuple[int, Header]]:
        """Yield the row number and cells of each row of `block` that is a header with a task id column.

        Such a row equals a known header, or has a verdict table's headings and no number or task id.
        """
        # A header has a heading of the task id, which is short and has no digit. Few distinct cells are like that.
        cells = pa.concat_arrays([column.dictionary for column in block.columns])
        short_cells = cells.filter(pc.binary_length(cells).to_numpy() <= _MAX_TASK_ID_HEADING_BYTES)
        digitless_cells = short_cells.filter(pc.match_substring_regex(short_cells, "^[^0-9]+$")).to_pylist()
        headings = list(filter(fields.is_task_id_heading, digitless_cells))
        if not headings:
            return
        is_candidate = np.zeros(len(block.row_numbers), bool)
        for column in block.columns:
            is_heading = pc.is_in(column.dictionary, pa.array(headings)).to_numpy(zero_copy_only=False)
            is_candidate |= is_heading.take(column.indices.to_numpy())
        rows = np.flatnonzero(is_candidate)
        candidates = zip(*(column.take(rows).to_pylist() for column in block.columns), strict=True) if len(rows) else ()
        # A row of verdicts may contain such headings too, but it has a number or an id among its cells.
        for number, row in zip(block.row_numbers[rows].tolist(), candidates, strict=False):
            if row in self._indices_by_header or (not any(map(_is_number_or_task_id, row)) and fields.is_header(row)):
                yield number, row

    def _reject_extra_cells(self, header: Header, block: RowBlock) -> None:
        """Raise `InputError` if a row of `block` has a non-blank cell beyond the end of `header`."""
        for column in block.columns[len(header) :]:
            if len(filled_rows := np.flatnonzero([bool(cell.strip()) for cell in column.to_pylist()])):
                advice = (
                    _JOINED_HEADER_ADVICE
                    if block.columns[-1][filled_rows[0]].as_py() == header[-1]
                    else _UNQUOTED_ADVICE
                )
                location = f"{self.file}, {self.unit} {block.row_numbers[filled_rows[0]]}"
                raise InputError(
                    f"{location} has {len(block.columns)} cells and the header has {len(header)}. {advice}",
                    "too_many_cells",
                    location,
                )


def _count_characters(key: str, column: pa.DictionaryArray) -> int:
    """Return how many characters `column`, of the field `key`, counts towards the limit on text.

    Free text counts in every row, as it would in an export. In other fields, each distinct value counts once.
    """
    lengths = pc.utf8_length(column.dictionary).to_numpy()
    if key in _FREE_TEXT_KEYS and lengths.any():
        lengths = lengths[column.indices.to_numpy()]
    return int(lengths.sum())


def validate_column_count(column_count: int, file: str) -> None:
    """Raise `InputError` if `column_count` exceeds the limit on columns."""
    if column_count > limits.COLUMNS:
        raise InputError(
            f"{file} exceeds the limit of {limits.COLUMNS:,} columns, summed over its row layouts.",
            "too_many_columns",
            file,
        )


def _is_number_or_task_id(cell: str) -> bool:
    """Return whether `cell` has only digits, or has the form of the harness's task ids."""
    return cell.strip().isdigit() or bool(task_ids.get_scenario(cell.strip()))


def _build_empty_column(row_count: int) -> pa.DictionaryArray:
    """Return a column of `row_count` empty strings."""
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [""])
