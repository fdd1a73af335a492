"""Decide how much of a file with no final newline is safe to read while its writer may still be appending to it."""

import csv
import json
from collections.abc import Collection

from clash_core.io.schema import cell_parsers, fields
from clash_core.io.tabular.sheets import HEADER_SEARCH_ROWS
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.verdicts import Verdict

_SEPARATORS = ",;\t|"
_VERDICT_COLUMNS = ("passed", "passed?")
# A truncated cell in these columns changes no score. "" stands for any column that is not read.
_UNSCORED_COLUMNS = ("", "message", "stop_reason", "steps", "duration_s")


def drop_incomplete_tail(data: bytes, suffix: str) -> bytes:
    """Return `data` without its last record if that appears to be truncated.

    A possibly truncated verdict or score in the last cell becomes an empty cell, so its row is still counted. `suffix`
    selects the format: a table for ".csv" and ".tsv", and otherwise JSON Lines.
    """
    last_line_offset = data.rfind(b"\n") + 1
    if suffix in (".csv", ".tsv"):
        return _drop_incomplete_row(data)
    try:
        json.loads(data[last_line_offset:])
    except ValueError, RecursionError:
        return data[:last_line_offset]
    return data


def _drop_incomplete_row(data: bytes) -> bytes:
    """Return the delimited table `data` unchanged if its last row appears complete, and otherwise without that row.

    If only the row's last cell may be truncated, and it is a verdict or a score, just that cell is emptied. Without a
    header, the last line is always dropped.
    """
    byte_lines = data.splitlines(keepends=True)
    lines = [line.decode(errors="replace") for line in byte_lines]
    header_index, separator = _find_header(lines[:-1])
    if not separator:
        return b"".join(byte_lines[:-1])
    reader = csv.reader(lines[header_index:], delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    earlier_values: set[str] = set()
    complete_line_count = header_index
    try:
        for row in reader:
            if header_index + reader.line_num == len(lines):
                break
            complete_line_count = header_index + reader.line_num
            header = header or row
            earlier_values.update(row[-1:])
    except csv.Error:
        if header_index + reader.line_num < len(lines):  # not caused by truncation, so the table reader decides
            return b"".join(byte_lines[:-1])
        row = []  # the data ends inside a quoted cell
    if row and len(row) >= len(header):
        column = fields.KEY_BY_HEADING.get(fields.normalize_heading(header[-1]), "") if header else ""
        if data.endswith(b'"') or _is_complete_cell(row[-1], column, earlier_values):
            return data
        if column in (*_VERDICT_COLUMNS, "score"):
            return data[: data.rfind(separator.encode()) + 1]
    return b"".join(byte_lines[:complete_line_count])


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Return the line index and the separator of the header in `lines`. The separator is empty if there is none."""
    for line_index, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        for separator in _SEPARATORS:
            if fields.is_header(line.split(separator)):
                return line_index, separator
    return 0, ""


def _is_complete_cell(value: str, column: str, earlier_values: Collection[str]) -> bool:
    """Return whether the cell `value` is assumed to be complete, given the `earlier_values` of `column`.

    A cell of `_UNSCORED_COLUMNS` is always accepted. Any other must be a decided verdict, a v8 task id or an earlier
    value, as its column requires, and must not be a non-empty proper prefix of an earlier value.
    """
    if column in _UNSCORED_COLUMNS:
        return True
    if value and any(earlier != value and earlier.startswith(value) for earlier in earlier_values):
        return False
    if column in _VERDICT_COLUMNS:
        return _is_decided_verdict(value) and (value.lower() != "n" or value in earlier_values)  # "n" may become "NA"
    if column.startswith("task_id") and get_v8_corpus().normalize_task_id(value) in get_v8_corpus().position:
        return True
    return value in earlier_values


def _is_decided_verdict(value: str) -> bool:
    """Return whether the cell `value` parses as a pass or a failure."""
    try:
        return cell_parsers.parse_verdict(value) != Verdict.UNKNOWN
    except ValueError:
        return False
