"""Reads a verdict table in JSON or JSON Lines. It is the fallback for JSON that matches no other format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched
from typing import Any

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.io.json_records import OBJECT_DECODER, JsonRecords
from clash_core.io.limits import MB
from clash_core.io.open_file import OpenFile
from clash_core.io.schema import fields
from clash_core.io.tabular.sheets import BATCH_ROWS, Header, NumberedRow, SheetBuilder, build_block
from clash_core.io.tabular.verdict_table import read_table
from clash_core.scoring.run import ParsedRun

_BATCH_BYTES = 8 * MB


def can_read(file: OpenFile) -> bool:
    """Return whether `file` is JSON."""
    return file.records is not None


def read_file(file: OpenFile) -> list[ParsedRun]:
    """Return the runs in `file`, a verdict table with one JSON object a row.

    An enclosing object's model, repeat label, effort and judge are defaults for the rows. Raise `InputError` if a row
    is unreadable or invalid, and `UnrecognizedFileError` if the JSON does not resemble verdicts.
    """
    records = file.get_json_records()
    if not any(map(fields.is_task_id_heading, records.first_record)):
        has_indexed_checks = b"check_index" in bytes(records.first_record.get("checks", b""))
        is_policy_file = "sets" in records.first_record
        if has_indexed_checks and not is_policy_file:
            raise InputError(
                f"{file.label} has checks and no task_id. Add the id of the round.", "missing_task_id", file.label
            )
        raise UnrecognizedFileError(
            f"{file.label}: JSON with no episodes, verdicts or task spec.", "unrecognized_json", file.label
        )
    builder = SheetBuilder(file.label, records.unit or "item", file.counter)
    # Objects need not all have the same keys: a crash has an `error` and no `check_index`.
    shared_labels = records.get_shared_labels()
    skipped_count = len(records.unreadable_lines)
    for batch in _split_records(records):
        rows = (
            (number, shared_labels | row if shared_labels else row)
            for number, row in batch.decode_records(OBJECT_DECODER)
            if row
        )
        for row_batch in batched(rows, BATCH_ROWS, strict=False):
            for header, numbered_rows in _group_rows_by_header(row_batch).items():
                builder.add_block(header, build_block(numbered_rows))
        # An episode's line is a whole round, but a row is one check: without a failed one, its round would pass.
        if skipped_locations := records.unreadable_lines[skipped_count:]:
            raise InputError(
                f"{skipped_locations[0]} is not a valid JSON object, so a verdict may be lost. Fix or remove it.",
                "invalid_json_row",
                skipped_locations[0],
            )
    builder.drop_superseded_columns()
    return read_table(
        builder.build_sheet(), file.source, file.load_report, records.get_wrapper_value("llm_model", "model")
    )


def _group_rows_by_header(objects: Iterable[tuple[int, dict[str, Any]]]) -> dict[Header, list[NumberedRow]]:
    """Return the number and values of each of the numbered JSON `objects`, grouped by the tuple of its keys."""
    rows_by_header: dict[Header, list[NumberedRow]] = defaultdict(list)
    for number, values in objects:
        rows_by_header[tuple(values)].append((number, tuple(values.values())))
    return rows_by_header


def _split_records(records: JsonRecords) -> Iterator[JsonRecords]:
    """Yield `records` in batches of about `_BATCH_BYTES`, so that memory does not grow with the length of the rows."""
    batch = []
    byte_count = 0
    for item in records.items:
        batch.append(item)
        byte_count += len(item[1])
        if byte_count >= _BATCH_BYTES:
            yield replace(records, items=iter(batch))
            batch = []
            byte_count = 0
    yield replace(records, items=iter(batch))
