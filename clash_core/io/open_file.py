"""The open file that is passed to each format's reader."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from clash_core.io import json_records
from clash_core.io.decoding import iterate_utf8_chunks, read_bounded
from clash_core.io.diagnostics import LoadReport
from clash_core.io.json_records import JsonRecords, RawFields
from clash_core.io.limits import ResourceCounter
from clash_core.io.sources import Source

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_LEADING_BYTES = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space and byte-order marks


@dataclass
class OpenFile:
    """A source with its open `stream`. `head` contains its first bytes, which are still unread in `stream`."""

    source: Source
    stream: IO[bytes]
    head: bytes
    counter: ResourceCounter
    load_report: LoadReport
    should_read_tokens: bool = False  # the token usage in interaction logs

    @property
    def label(self) -> str:
        """The name of the file in messages."""
        return self.source.label

    @cached_property
    def records(self) -> JsonRecords | None:
        """The file's JSON records, or None if neither its suffix nor its first bytes indicate JSON.

        The first access starts to consume `stream`, and raises `InputError` if no record can be found. A file with a
        byte-order mark, UTF-16 or CR line endings is first converted in memory.
        """
        prefix = self.head[:4096].replace(b"\0", b"").lstrip(_LEADING_BYTES)
        starts_as_json = prefix[:1] in (b"{", b"[") and prefix[1:].lstrip()[:1] in (b"{", b"[", b'"', b"]", b"}", b"")
        if not starts_as_json and self.source.suffix not in (*_JSON_LINES_SUFFIXES, ".json"):
            return None
        stream = self.stream
        has_bom_or_utf16 = b"\0" in self.head[:4] or self.head[:1] >= b"\x80"
        has_cr_line_endings = b"\r" in self.head and b"\n" not in self.head
        if has_bom_or_utf16 or has_cr_line_endings:
            chunks = iterate_utf8_chunks(io.BytesIO(read_bounded(stream, self.label)), self.label, is_json=True)
            stream = io.BytesIO(b"".join(chunks))
        is_json_lines = self.source.suffix in _JSON_LINES_SUFFIXES
        return json_records.read_records_from_stream(
            stream, self.label, self.counter, self.load_report.unreadable_lines, is_json_lines=is_json_lines
        )

    @property
    def first_record(self) -> RawFields:
        """The top-level fields of the first JSON object, which identify a JSON file's format. Empty if not JSON."""
        return self.records.first_record if self.records else {}

    def get_json_records(self) -> JsonRecords:
        """Return `records` of a file that is known to be JSON."""
        assert self.records is not None
        return self.records
