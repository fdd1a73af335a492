"""Reads and writes the labels file, which has one row for each reviewer decision. Released formats must always load."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import PurePath
from typing import Literal

import msgspec
from msgspec import field

from clash_core.errors import InputError, build_value_error
from clash_core.formatting import quote_value
from clash_core.io import limits
from clash_core.io.decoding import decode_uniform_text
from clash_core.io.schema import cell_parsers, fields
from clash_core.io.schema.timestamps import format_timestamp, infer_day_first, parse_timestamp
from clash_core.io.tabular import workbook_rows
from clash_core.io.tabular.csv_writer import escape_formula, format_csv, unescape_formula
from clash_core.io.tabular.header_detection import find_header
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.release import V8_CORPUS
from clash_core.scoring.corpus import SLOTS_PER_ROUND, V8
from clash_core.scoring.verdicts import Verdict

VERSION = 2  # in 1, `sample` does not record the population
LabelValue = Literal["fair", "unfair", "unsure", "pass", "fail"]


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    """A reviewer's decision: about one run's verdict if it has a `model`, and otherwise about the check itself."""

    task_id: str = field(name="task_id")
    check_index: int = field(name="check_index")
    reviewer: str = field(name="reviewer")
    label: LabelValue = field(name="label")
    reason: str = field(name="reason", default="")
    model: str = field(name="model", default="")
    sample: str = field(name="sample", default="")  # identifies the review sample that it came from
    time: str = field(name="time", default="")
    corpus: str = field(name="corpus", default=V8)
    family: str = field(name="family", default="")
    episode: str = field(name="episode", default="")  # identifies the verdicts that were reviewed
    run_id: str = field(name="run_id", default="")  # in a workspace only
    source_file: str = field(name="source_file", default="")  # in a workspace only: the uploaded file that added it

    def get_timestamp(self) -> datetime | None:
        """Return `time` in UTC, or None if it is empty or invalid: a workspace may store unvalidated times."""
        try:
            return parse_timestamp(self.time) if self.time else None
        except ValueError:
            return None


COLUMNS = (
    *("task_id", "check_index", "reviewer", "label", "reason", "model"),
    *("sample", "time", "corpus", "family", "episode", "version"),
)
_ALIASES: dict[str, tuple[str, ...]] = {
    "task_id": ("task", "round"),
    "check_index": ("check",),
    "reason": ("note", "comment"),
    "reviewer": ("annotator", "rater", "labeller", "labeler"),
    "time": ("timestamp", "datetime", "date"),
}
_KEY_BY_HEADING = {fields.normalize_heading(name): key for key in COLUMNS for name in (key, *_ALIASES.get(key, ()))}
_REQUIRED_KEYS = {"task_id", "check_index", "label"}
_CHECK_LABELS: dict[str, LabelValue] = {"fair": "fair", "unfair": "unfair", "unsure": "unsure", "not sure": "unsure"}
_VERDICT_LABELS: dict[int, LabelValue] = {Verdict.PASS: "pass", Verdict.FAIL: "fail"}
_NULL_MARKERS = {"NA", "NaN", "nan", "<NA>", "#N/A", "NULL"}  # what R, pandas, Excel and SQL write for an empty cell

type Row = tuple[str, Sequence[str]]  # location, cells


def encode_labels(labels: Iterable[Label]) -> bytes:
    """Return `labels` as UTF-8 CSV with a byte-order mark, without which Excel misreads non-ASCII names."""
    return format_csv([COLUMNS, *map(_format_row, labels)]).encode("utf-8-sig")


def _format_row(label: Label) -> list[object]:
    """Return the cells of `label` in the order of `COLUMNS`.

    Formulas, and a reason that equals a null marker, are escaped. An invalid time is written as an empty cell.
    """
    row = {key: escape_formula(str(getattr(label, key))) for key in COLUMNS[:-1]}
    timestamp = label.get_timestamp()
    row["time"] = format_timestamp(timestamp) if timestamp else ""
    if label.reason in _NULL_MARKERS:
        row["reason"] = f"'{label.reason}"
    return [*row.values(), VERSION]


def read_labels(data: bytes, file: str, existing_reviewers: Collection[str] = ()) -> list[Label]:
    """Return the labels in `data`, the CSV or workbook named `file`, skipping unlabelled rows.

    Every row must name a reviewer, or none. With none, the reviewer is the stem of `file`, which must not be in
    `existing_reviewers`, and the rows must not conflict. Raise `InputError` if the file is invalid or too large.
    """
    if len(data) > limits.LABEL_BYTES:
        raise InputError(
            f"{file} exceeds the limit of {limits.LABEL_BYTES // limits.MB} MB for a labels file.",
            "file_too_large",
            file,
        )
    records = list(_read_records(data, file))
    day_first = infer_day_first(record.get("time", "") for _, record in records)
    labels = [_parse_record(record, location, day_first) for location, record in records]
    anonymous_locations = [location for (location, _), label in zip(records, labels, strict=True) if not label.reviewer]
    if not anonymous_locations:
        return labels
    if len(anonymous_locations) < len(labels):
        raise build_value_error(
            anonymous_locations[0], "reviewer", "", "Give it in every row; merged cells save as empty ones."
        )
    _reject_conflicts(labels, file)
    reviewer = cell_parsers.normalize_line(PurePath(file).stem)
    if reviewer.casefold() in map(str.casefold, existing_reviewers):
        raise InputError(
            f"{file} names no reviewer, and {quote_value(reviewer)} already has labels, which may be another person's. "
            "Add a reviewer column, or give the file its reviewer's name.",
            "ambiguous_reviewer",
            file,
        )
    return [msgspec.structs.replace(label, reviewer=reviewer) for label in labels]


def _read_records(data: bytes, file: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location of each labelled row and its raw cells by column.

    A later header replaces the earlier one. Raise `InputError` if there is none, or if a row has extra cells.
    """
    keys = None
    for location, row in _iterate_rows(data, file):
        if header_keys := _parse_header(row, location):
            keys = header_keys
        elif keys and any(map(str.strip, row[len(keys) :])):
            raise InputError(
                f"{location} has more cells than the header. Put quotes around a cell that contains the separator.",
                "too_many_cells",
                location,
            )
        elif keys and _is_labeled(record := dict(zip(keys, row, strict=False))):
            yield location, record
    if keys is None:
        raise InputError(
            f"{file} is not a labels file: it has no header with task_id, check_index and label.",
            "missing_header",
            file,
        )


def _is_labeled(record: dict[str, str]) -> bool:
    """Return whether the `label` cell of `record` is not blank. Here "?" and "unknown" are not blank."""
    text = record.get("label", "").strip()
    may_mean_unsure = text.lower() in ("?", "unknown")  # rejected later, and so not skipped as blank
    return may_mean_unsure or not cell_parsers.is_blank(text)


def _reject_conflicts(labels: Iterable[Label], file: str) -> None:
    """Raise `InputError` if `labels`, which name no reviewer, give the same check and model two different values."""
    value_by_check: dict[tuple[object, ...], LabelValue] = {}
    for label in labels:
        check_key = (label.task_id, label.check_index, label.model, label.corpus)
        if value_by_check.setdefault(check_key, label.label) != label.label:
            raise InputError(
                f"{file} gives check {label.check_index} of {label.task_id} two labels, and has no reviewer column "
                "that says whose they are. Name the reviewer in every row.",
                "conflicting_labels",
                file,
            )


def _parse_header(row: Sequence[str], location: str) -> list[str] | None:
    """Return the column key of each cell of `row` ("" if unknown), or None if `row` is not a header.

    Raise `InputError` if two cells have the same key.
    """
    keys = [_KEY_BY_HEADING.get(fields.normalize_heading(cell), "") for cell in row]
    if not set(keys) >= _REQUIRED_KEYS:
        return None
    if duplicate_key := next((key for key in keys if key and keys.count(key) > 1), None):
        raise InputError(
            f"{location} has two columns for {duplicate_key}. Remove or rename one.", "duplicate_column", location
        )
    return keys


def _iterate_rows(data: bytes, file: str) -> Iterator[Row]:
    """Yield the location and cells of each row of `data`, a workbook or delimited text.

    All worksheets are read. Malformed CSV raises `InputError`.
    """
    if data.startswith(b"PK\x03\x04"):
        for title, rows in workbook_rows.iterate_worksheets(io.BytesIO(data), file):
            yield from (
                (f"{file}, sheet {title}, row {number}", list(map(workbook_rows.format_cell, row)))
                for number, row in rows
            )
        return
    text = decode_uniform_text(data, file)
    header_line = find_header(text.encode(errors="replace"), lambda row: _parse_header(row, file) is not None)
    separator = header_line.separator if header_line else ","
    # The verdict table's parser rejects a quoted cell whose lines look like rows, which a reason may contain.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from ((f"{file}, line {reader.line_num}", row) for row in reader)
    except csv.Error:
        location = f"{file}, line {reader.line_num}"
        raise InputError(f"{location}: a quote is misplaced, or a cell is too long.", "invalid_csv", location) from None


def _parse_record(record: dict[str, str], location: str, day_first: bool | None) -> Label:
    """Return the label in `record`, a row's raw cells by column. `day_first` is the file's date order, if known.

    A `fair` or `unfair` label gets no `model`. Raise `InputError` for an invalid cell, a `version` above
    `VERSION`, or a v8 label without a `model` whose round or check index is out of v8's range.
    """
    cells = {key: unescape_formula(cell) for key, cell in record.items()}

    def parse_name(key: str) -> str:
        """Return the normalized name in the cell `key`. Raise `InputError` if it is too long."""
        return cell_parsers.parse_cell(cell_parsers.parse_name, cells.get(key), location, key)

    if cell_parsers.parse_cell(cell_parsers.parse_index, cells.get("version"), location, "version") > VERSION:
        raise InputError(
            f"{location} has a later version than {VERSION}. Upgrade CLASHarness Audit.",
            "unsupported_version",
            location,
        )
    task_id = cell_parsers.parse_cell(cell_parsers.parse_task_id, cells.get("task_id"), location, "task_id")
    index = cell_parsers.parse_cell(cell_parsers.parse_index, cells.get("check_index"), location, "check_index")
    model = cell_parsers.parse_cell(cell_parsers.parse_label, cells.get("model"), location, "model")
    value = cell_parsers.parse_cell(
        partial(_parse_label_value, has_model=bool(model)), cells["label"], location, "label"
    )
    if value in ("fair", "unfair"):  # these are about the check, whichever run it was seen in
        model = ""
    corpus = cell_parsers.parse_text(parse_name("corpus"))
    corpus = V8 if corpus.lower() in ("", V8, V8_CORPUS) else corpus
    if index < 0 or (corpus == V8 and not model and index >= SLOTS_PER_ROUND):
        raise build_value_error(
            location, "check_index", cells.get("check_index"), "Give the check's index in its spec, from 0."
        )
    if corpus == V8 and not model and task_id not in get_v8_corpus().position:
        raise build_value_error(
            location, "task_id", task_id, "It is not one of v8's 600 rounds. Correct it, or give its corpus."
        )
    reason = _parse_reason(record.get("reason", ""))
    sample = cell_parsers.parse_text(cell_parsers.normalize_line(cells.get("sample", "")))
    time = cell_parsers.parse_cell(partial(_normalize_time, day_first=day_first), cells.get("time"), location, "time")
    optional_fields = {key: cell_parsers.parse_text(parse_name(key)) for key in ("family", "episode")}
    return Label(task_id, index, parse_name("reviewer"), value, reason, model, sample, time, corpus, **optional_fields)


def _parse_reason(cell: str) -> str:
    """Return the reason in `cell`, unescaped and stripped. A null marker such as NA gives "", unless it is escaped."""
    if cell.strip() in _NULL_MARKERS:
        return ""
    if cell.removeprefix("'") in _NULL_MARKERS:
        return cell[1:]
    return unescape_formula(cell).replace("\r\n", "\n").strip()


def _normalize_time(text: str, *, day_first: bool | None) -> str:
    """Return the timestamp `text` as ISO 8601 in UTC, or "" if it is blank. Raise ValueError if it is invalid.

    `day_first` is whether 01/02/2026 means 1 February, or None if that is unknown.
    """
    if cell_parsers.is_blank(text) or text.strip() == "NaT":
        return ""
    return format_timestamp(parse_timestamp(text, day_first=day_first))


def _parse_label_value(text: str, *, has_model: bool) -> LabelValue:
    """Return the label that `text` spells, or raise ValueError. Pass and fail are valid only if the row `has_model`."""
    if value := _CHECK_LABELS.get(cell_parsers.normalize_line(text).lower()):
        return value
    if has_model and text.strip().lower() not in ("correct", "incorrect"):  # ambiguous: they may describe the verdict
        try:
            return _VERDICT_LABELS[cell_parsers.parse_verdict(text)]
        except KeyError, ValueError:
            pass
    raise ValueError("Write fair, unfair or unsure; or, with the run's name under model, pass, fail or unsure.")
