"""Reads JSON Lines, a JSON array, one object or a column-oriented table as a stream of undecoded records."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, Any

import msgspec
from msgspec import Raw

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.io import limits
from clash_core.io.decoding import (
    STRICT_DECODE_ERRORS,
    NotJsonError,
    Transcoder,
    check_value_count,
    decode_any,
    decode_json,
    decode_text,
    iterate_numbered_lines,
    read_bounded,
)
from clash_core.io.limits import ResourceCounter
from clash_core.io.schema import cell_parsers, fields
from clash_core.io.schema.fields import ALIASES, REPEAT_KEYS, is_task_id_heading
from clash_core.scoring import task_ids

type Record = tuple[int, bytes | Raw]  # (line or item number from 1, undecoded JSON)
RawFields = dict[str, Raw]
Json = dict[str, Any]

OBJECT_DECODER = msgspec.json.Decoder(Json)
_WRAPPER_KEYS = ("results", "episodes", "verdicts", "rows", "records", "data")
_SHARED_LABEL_KEYS = (*REPEAT_KEYS, *ALIASES["effort"], *ALIASES["judge"])
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_SEPARATOR = re.compile(r"[\s,\ufeff]*")
_OBJECT_START = re.compile(r'\{\s*"[^"]*"')
_MAX_TRUNCATIONS = 10  # in one line


@dataclass
class JsonRecords:
    """The numbered, undecoded records of one JSON file. `items` can be iterated once."""

    file: str
    unit: str  # "line" or "item"; empty for a file of one object
    items: Iterator[Record]
    first_record: RawFields
    unreadable_lines: list[str]
    wrapper: RawFields = field(default_factory=dict)  # the outer fields, in a file such as {"results": [...]}

    def format_location(self, number: int) -> str:
        """Return the location of record `number`, such as "runs.jsonl, line 7"."""
        return f"{self.file}, {self.unit} {number}" if self.unit else self.file

    def skip_record(self, number: int) -> None:
        """Report record `number` as unreadable. Raise `InputError` if too many are."""
        self.unreadable_lines.append(self.format_location(number))
        if len(self.unreadable_lines) > limits.UNREADABLE_LINES:
            raise InputError(
                f"{self.file} has over {limits.UNREADABLE_LINES:,} lines that cannot be read.",
                "too_many_unreadable_lines",
                self.file,
            )

    def get_wrapper_value(self, *keys: str) -> str:
        """Return the first non-empty value that `wrapper` has for `keys`, or "".

        The value is converted to one line of text. Raise `InputError` if `cell_parsers.parse_name` rejects it.
        """
        for key in keys:
            if key in self.wrapper:
                value = decode_any(self.wrapper[key], self.file)
                if name := cell_parsers.parse_cell(cell_parsers.parse_name, value, self.file, key):
                    return name
        return ""

    def get_shared_labels(self) -> dict[str, str]:
        """Return the repeat, effort and judge labels that `wrapper` gives for all its records, by their JSON keys.

        Empty values, lists and objects are omitted.
        """
        scalar_keys = (
            key
            for key in _SHARED_LABEL_KEYS
            if key in self.wrapper and not _starts_with(self.wrapper[key], (b"[", b"{"))
        )
        return {key: label for key in scalar_keys if (label := self.get_wrapper_value(key))}

    def decode_records[T](
        self, decoder: msgspec.json.Decoder[T], accept: Callable[[T], object] = lambda _: True
    ) -> Iterator[tuple[int, T | Json]]:
        """Consume `items`, and yield (number, record): typed if `decoder` and `accept` allow it, else as a dict.

        A record that is rejected goes to `decode_leniently`, and so may yield several dicts or none. Raise `InputError`
        if a record has too many JSON values.
        """
        for number, data in self.items:
            check_value_count(data, self.file)
            try:
                if accept(record := decoder.decode(data)):
                    yield number, record
                    continue
            except STRICT_DECODE_ERRORS:
                pass
            yield from ((number, record) for record in self.decode_leniently(number, data))

    def decode_leniently(self, number: int, data: bytes | Raw) -> list[Json]:
        """Return the objects that can be recovered from `data`, and report record `number` if it has invalid JSON.

        `data` may contain a list, or concatenated and truncated values. If it is truncated, only objects with a task id
        are kept. A record without any object is reported too.
        """
        try:
            values = [decode_any(data, self.format_location(number))]
            is_complete = True
        except NotJsonError:
            values, is_complete = _decode_concatenated(data)
        objects = [record for record in _flatten_lists(values) if isinstance(record, dict)]
        # Next to a truncation, an object may be a fragment of a record.
        objects = [record for record in objects if is_complete or any(map(is_task_id_heading, record))]
        if not (is_complete and objects):
            self.skip_record(number)
        return objects


def read_records_from_stream(
    stream: IO[bytes], file: str, counter: ResourceCounter, unreadable_lines: list[str], *, is_json_lines: bool
) -> JsonRecords:
    """Return the records in `stream`, which contains JSON Lines or one JSON document; see `_unwrap_records`.

    If the first line is not a complete object, the stream is parsed as one document. With `is_json_lines`, such a line
    is instead unreadable, unless it starts with "[" or is "{". Lines are added to `counter`, and the locations of
    unreadable records to `unreadable_lines`. Raise `InputError` for an invalid document, and `UnrecognizedFileError` if
    no line contains an object.
    """
    transcoder = Transcoder(file, is_json=True)
    lines = iterate_numbered_lines(stream, file, counter, transcoder)
    consumed_lines = []
    scratch_records = JsonRecords(file, "line", iter(()), {}, [])
    for number, line in lines:
        consumed_lines.append((number, line))
        first_record = _decode_object_line(line, scratch_records.format_location(number))
        if (
            first_record is None
            and len(consumed_lines) == 1
            and (not is_json_lines or _starts_with(line, b"[") or line.strip() == b"{")
        ):
            remainder = transcoder.to_utf8(read_bounded(stream, file), number + 1)
            document = read_bounded(io.BytesIO(remainder), file, b"\n" * (number - 1) + line)
            del remainder
            return _unwrap_records(_read_document(document, file, counter, unreadable_lines), counter)
        if first_record is None and (recovered := scratch_records.decode_leniently(number, line)):
            first_record = decode_json(_encode_json(recovered[0]), RawFields, file)
        if first_record is not None:
            return _unwrap_records(
                JsonRecords(file, "line", chain(consumed_lines, lines), first_record, unreadable_lines), counter
            )
    raise UnrecognizedFileError(
        f"{file}: no line is a complete JSON object. Was the run interrupted?", "no_json_objects", file
    )


def build_records_from_objects(
    objects: Iterable[Any], file: str, counter: ResourceCounter, unreadable_lines: list[str]
) -> JsonRecords:
    """Return `objects` as JSON-encoded records of `file`, numbered from 1.

    They are encoded lazily to save memory. Decoding them later appends unreadable locations to `unreadable_lines`.
    """

    def encode_objects() -> Iterator[bytes]:
        """Yield each of `objects` as JSON, and add it to the lines and bytes in `counter`."""
        for record in objects:
            data = _encode_json(record)
            counter.add("lines")
            counter.add("bytes unpacked", len(data))
            yield data

    items = encode_objects()
    head = list(islice(items, 1))
    first_record = decode_json(head[0], RawFields, file) if head and _starts_with(head[0], b"{") else {}
    return JsonRecords(file, "item", enumerate(chain(head, items), start=1), first_record, unreadable_lines)


def _build_records_from_items(
    items: list[Raw], file: str, counter: ResourceCounter, unreadable_lines: list[str]
) -> JsonRecords:
    """Return the elements `items` of a JSON array as records numbered from 1, and add them to `counter`."""
    counter.add("lines", len(items))
    first_record = decode_json(items[0], RawFields, file) if items and _starts_with(items[0], b"{") else {}
    return JsonRecords(file, "item", enumerate(items, start=1), first_record, unreadable_lines)


def _read_document(data: bytes, file: str, counter: ResourceCounter, unreadable_lines: list[str]) -> JsonRecords:
    """Return the records of `data`: an array, one object, or several concatenated documents.

    Invalid JSON raises `NotJsonError` if it contains "task_id", and otherwise `UnrecognizedFileError`.
    """
    try:
        if _starts_with(data, b"["):
            return _build_records_from_items(decode_json(data, list[Raw], file), file, counter, unreadable_lines)
        return JsonRecords(file, "", iter([(1, data)]), decode_json(data, RawFields, file), unreadable_lines)
    except NotJsonError as error:
        documents, is_complete = _decode_concatenated(data)
        if is_complete and len(documents) > 1:
            return build_records_from_objects(_flatten_lists(documents), file, counter, unreadable_lines)
        if b"task_id" in data:
            raise
        raise UnrecognizedFileError(str(error), error.code, error.location) from None


def _unwrap_records(records: JsonRecords, counter: ResourceCounter) -> JsonRecords:
    """Return the records nested in the first object of `records`, or `records` itself if none are nested there.

    They may be a list under one of `_WRAPPER_KEYS`, or a table keyed by column or by row, as pandas writes it.
    Raise `InputError` if a second document follows such an object.
    """
    outer = records.first_record
    file = records.file
    has_task_id = any(map(is_task_id_heading, outer))
    # pandas' "split" layout. Weights & Biases writes it too, beside scalars such as `nrows`.
    is_split = all(key in outer and _starts_with(outer[key], b"[") for key in ("columns", "data"))
    if is_split and not has_task_id:
        outer = {key: outer[key] for key in ("columns", "data")}
    if not (has_task_id or is_split) and (wrapper_key := _find_wrapper_key(outer, file)):
        _require_single_document(records)
        inner = _build_records_from_items(
            decode_json(outer[wrapper_key], list[Raw], file), file, counter, records.unreadable_lines
        )
        inner.wrapper = outer
        return inner
    if not outer or not all(_starts_with(value, (b"[", b"{")) for value in outer.values()):
        return records
    table = {name: decode_any(value, file) for name, value in outer.items()}
    is_by_column = has_task_id or is_split or isinstance(table.get("passed"), dict)
    is_by_row = all(isinstance(row, dict) and ("task_id" in row or "passed" in row) for row in table.values())
    if not (is_by_column or is_by_row):
        return records
    _require_single_document(records)
    rows = _convert_columns_to_rows(table, file) if is_by_column else _add_task_ids(table)
    return build_records_from_objects(rows, file, counter, records.unreadable_lines)


def _find_wrapper_key(outer: RawFields, file: str) -> str | None:
    """Return the one of `_WRAPPER_KEYS` whose list in `outer` has task ids, else the first with a list, else None.

    Raise `InputError`, naming `file`, if two lists have task ids.
    """
    list_keys = [key for key in _WRAPPER_KEYS if key in outer and _starts_with(outer[key], b"[")]
    if len(list_keys) > 1:
        record_keys = [key for key in list_keys if _has_task_ids(outer[key], file)]
        if len(record_keys) > 1:
            message = (
                f"{file} has records under both {record_keys[0]} and {record_keys[1]}. Give each list its own file."
            )
            raise InputError(message, "multiple_record_lists", file)
        if record_keys:
            return record_keys[0]
    return list_keys[0] if list_keys else None


def _has_task_ids(array: Raw, file: str) -> bool:
    """Return whether the JSON `array` contains "task_id", or its first object has an unambiguous alias of that key."""
    if b'"task_id"' in bytes(array):
        return True
    items = decode_json(array, list[Raw], file)
    keys = decode_json(items[0], RawFields, file) if items and _starts_with(items[0], b"{") else {}
    return any(fields.KEY_BY_HEADING.get(fields.normalize_heading(key)) == "task_id" for key in keys)


def _require_single_document(records: JsonRecords) -> None:
    """Consume the first item of `records`, and raise `InputError` if another follows."""
    next(records.items)
    if second_item := next(records.items, None):
        location = records.format_location(second_item[0])
        message = f"{location}: a second document follows the first. Give each its own file."
        raise InputError(message, "multiple_documents", location)


def _convert_columns_to_rows(table: Json, file: str) -> Iterable[Json]:
    """Return the rows of `table`, which has pandas' "split", "columns" or "list" layout.

    In the "split" layout, a duplicate column or a malformed row raises `InputError`, naming `file`. In the others, a
    row's index label may become its task id; see `_add_task_ids`.
    """
    if {"columns", "data"} <= table.keys():
        header = list(map(str, table["columns"]))
        fields.find_columns(header, file)  # rejects a duplicate column, which `dict` would drop
        for number, row in enumerate(table["data"], start=1):
            if not isinstance(row, list) or len(row) > len(header):
                location = f"{file}, item {number}"
                message = f"{location}: a row of data must be a list of up to {len(header)} cells."
                raise InputError(message, "invalid_row", location)
        return (dict(zip(header, row, strict=False)) for row in table["data"])
    rows: dict[str, Json] = {}
    for name, column in table.items():
        for label, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(str(label), {})[name] = cell
    return _add_task_ids(rows)


def _add_task_ids(rows: dict[str, Json]) -> Iterator[Json]:
    """Yield the values of `rows`. A row without a task id gets its key as `task_id`, if the key parses as one."""
    for label, row in rows.items():
        if task_ids.get_scenario(label) and not any(map(is_task_id_heading, row)):
            yield {"task_id": label} | row
        else:
            yield row


def _decode_concatenated(data: bytes | Raw) -> tuple[list[Any], bool]:
    """Return the JSON values concatenated in `data`, and whether all were complete.

    Such data comes from files joined without a newline, or from a run that resumed after a truncated record. After an
    invalid value, decoding resumes at the next record start, and it stops after `_MAX_TRUNCATIONS` of them. NaN becomes
    None.
    """
    text = decode_text(bytes(data))
    record_prefixes = ['{"task_id"', *_OBJECT_START.findall(text[:200])[:1]]
    values = []
    offset = 0
    truncation_count = 0
    while truncation_count < _MAX_TRUNCATIONS:
        offset = _SEPARATOR.match(text, offset).end()  # type: ignore[union-attr]
        if offset >= len(text):
            break
        try:
            value, offset = _LENIENT_DECODER.raw_decode(text, offset)
            values.append(value)
        except ValueError, RecursionError:
            truncation_count += 1
            record_starts = [text.find(prefix, offset + 1) for prefix in record_prefixes]
            offset = min((start for start in record_starts if start > 0), default=len(text))
    return [decode_any(_encode_json(value), "a line") for value in values], truncation_count == 0


def _flatten_lists(values: list[Any]) -> Iterator[Any]:
    """Yield `values`, with each list replaced by its elements. Deeper lists are not flattened."""
    return chain.from_iterable(value if isinstance(value, list) else [value] for value in values)


def _encode_json(value: Any) -> bytes:
    """Return `value` as JSON, with NumPy values as lists or numbers and other unknown types as strings."""
    try:
        return msgspec.json.encode(value, enc_hook=lambda other: getattr(other, "tolist", other.__str__)())
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(value).encode()


def _decode_object_line(line: bytes, location: str) -> RawFields | None:
    """Return the top-level fields of `line`, or None if it is not one complete JSON object."""
    if not (_starts_with(line, b"{") and line[-200:].rstrip()[-1:] in (b"}", b"")):
        return None
    try:
        return decode_json(line, RawFields, location)
    except NotJsonError:
        return None


def _starts_with(data: bytes | Raw, prefix: bytes | tuple[bytes, ...]) -> bool:
    """Return whether `data` starts with `prefix` after any whitespace."""
    return bytes(memoryview(data)[:4096]).lstrip().startswith(prefix)
