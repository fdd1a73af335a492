"""Decoding of bytes into text, lines and JSON, within the size limits."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
lazy from bs4.dammit import UnicodeDammit

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.io import limits
from clash_core.io.limits import MB, ResourceCounter

UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_CHUNK_BYTES = 2 * MB  # a chunk is scanned several times, so it should fit in the CPU cache
_NON_ASCII = re.compile(rb"[\x80-\xff]+")
# Whole JSON records have no such bytes at a line's start or end, or before the record that a resumed run appends.
_TRUNCATED_CHARACTER = re.compile(
    rb'(?m)^[\x80-\xbf]+|(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})(?=\{"|\r?$)'
)
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
# A non-ASCII value, between separators or quotes, that is valid UTF-8 as a whole. One character is too little evidence:
# Windows-1252 text forms one by chance where an accented letter precedes a closing quotation mark.
_UTF8_VALUE = re.compile(
    rb'(?<![^,;|\t"\n])(?:[^,;|\t"\n\x80-\xff]*+(?:%b))++[^,;|\t"\n\x80-\xff]*+(?![\x80-\xff])'
    % _UTF8_CHARACTER.pattern
)

# msgspec is strict. What it rejects is parsed again by `json`, which wrote most of our input.
STRICT_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class NotJsonError(InputError):
    """The input is not valid JSON, as opposed to valid JSON with the wrong schema."""


def _decode_with_detection(data: bytes) -> UnicodeDammit:
    """Return an object with the text and encoding of `data`: by its byte-order mark, else UTF-8, else Windows-1252."""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])


def decode_text(data: bytes) -> str:
    """Return `data`, a whole file, as text: by its byte-order mark, else as UTF-8, else as Windows-1252.

    It never raises. Use `Transcoder` for a file that is read in chunks.
    """
    return _decode_with_detection(data).unicode_markup or ""


class Transcoder:
    """Converts the chunks of one file to UTF-8, all from the encoding of its first non-ASCII characters.

    With `is_json`, a character that was truncated with its record becomes `?`, so that only that record is skipped.
    """

    def __init__(self, file: str, *, is_json: bool = False) -> None:
        self._file = file
        self._is_json = is_json
        self._encoding = ""

    def to_utf8(self, chunk: bytes, first_line: int) -> bytes:
        """Return `chunk`, whole lines that are numbered from `first_line`, as UTF-8.

        The first non-ASCII chunk sets the file's encoding. Raise `InputError`, naming the line, if another is detected.
        """
        if chunk.isascii():
            return chunk
        if not self._encoding:
            sample = _find_non_ascii(chunk)
            # A truncated character starts or ends the sample. The pattern looks ahead by two bytes.
            truncated = _TRUNCATED_CHARACTER.search(chunk, sample.start(), sample.end() + 2)
            if self._is_json and truncated and truncated.start() < sample.end():
                return self.to_utf8(_TRUNCATED_CHARACTER.sub(b"?", chunk), first_line)
            # The line feed keeps a sample that is only a byte-order mark from being logged as undecodable.
            self._encoding = _decode_with_detection(sample[0] + b"\n").original_encoding or "utf-8"
        try:
            text = chunk.decode(self._encoding)
        except UnicodeDecodeError as error:
            if self._is_json and _TRUNCATED_CHARACTER.match(chunk, error.start):
                return self.to_utf8(_TRUNCATED_CHARACTER.sub(b"?", chunk), first_line)
            cause = f"byte 0x{chunk[error.start]:02X} is not valid"
            raise self._build_mixed_encodings_error(first_line + chunk.count(b"\n", 0, error.start), cause) from None
        if self._encoding == "utf-8":
            return chunk
        # A single-byte encoding decodes UTF-8 without an error, but into other characters.
        if _UTF8_CHARACTER.search(chunk) and (value := _UTF8_VALUE.search(chunk)):
            cause = f"{quote_value(value[0].decode(errors='replace'))} is UTF-8, and would be misread"
            raise self._build_mixed_encodings_error(first_line + chunk.count(b"\n", 0, value.start()), cause)
        return text.encode()

    def _build_mixed_encodings_error(self, line: int, cause: str) -> InputError:
        """Return the error for text at `line` in another encoding than the file's. `cause` describes that text."""
        location = f"{self._file}, line {line}"
        message = f"{location}: {cause} in the file's encoding, {self._encoding}. Save the whole file as UTF-8."
        return InputError(message, "mixed_encodings", location)


def decode_uniform_text(data: bytes, file: str) -> str:
    """Return `data`, the content of `file`, as text. Raise `InputError` if a mix of encodings is detected."""
    if data.startswith(UTF16_MARKS):
        return decode_text(data)
    return Transcoder(file).to_utf8(data, first_line=1).decode("utf-8-sig")


def _find_non_ascii(chunk: bytes) -> re.Match[bytes]:
    """Return the first run of non-ASCII bytes in `chunk`, which must have one."""
    step = 4096  # `isascii` skips a slice far faster than the pattern does
    offset = next(start for start in range(0, len(chunk), step) if not chunk[start : start + step].isascii())
    return next(_NON_ASCII.finditer(chunk, offset))


def iterate_utf8_chunks(stream: IO[bytes], location: str, *, is_json: bool = False) -> Iterator[bytes]:
    """Yield `stream` as UTF-8, in chunks of whole lines, with each CRLF or CR replaced by LF.

    The first chunk has about 64 KB and the others about `_CHUNK_BYTES`, but UTF-16 is one chunk. A byte-order mark at
    the start of a chunk is removed. See `Transcoder` for `is_json`. Raise `InputError`, naming the file `location`, for
    mixed encodings, or for a line or a UTF-16 file over its size limit.
    """
    chunk = _read_whole_lines(stream, _CHUNK_BYTES // 32, location)  # enough to reject another format
    if chunk.startswith(UTF16_MARKS):  # UTF-16 cannot be split at the byte of a line feed
        yield _normalize_line_endings(decode_text(read_bounded(stream, location, chunk)).encode("utf-8", "replace"))
        return
    transcoder = Transcoder(location, is_json=is_json)
    line = 1
    while chunk:
        chunk = transcoder.to_utf8(_normalize_line_endings(chunk), line).removeprefix(codecs.BOM_UTF8)
        yield chunk
        line += count_line_feeds(chunk)
        chunk = _read_whole_lines(stream, _CHUNK_BYTES, location)


def count_line_feeds(data: bytes) -> int:
    """Return the number of line feeds in `data`, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _read_whole_lines(stream: IO[bytes], size: int, location: str) -> bytes:
    """Return `size` bytes of `stream` and the rest of the line in which they end.

    Raise `InputError`, naming `location`, if that rest exceeds `LINE_BYTES`.
    """
    block = stream.read(size) + stream.readline(limits.LINE_BYTES + 1)
    if len(block) > limits.LINE_BYTES + size:
        raise InputError(
            f"{location} has a line that exceeds the limit of {limits.LINE_BYTES // MB} MB. Write one record a line.",
            "line_too_long",
            location,
        )
    return block


def _normalize_line_endings(data: bytes) -> bytes:
    """Return `data` with each CRLF or CR replaced by LF."""
    if b"\r" not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    is_lone_return = codes == ord("\r")
    is_lone_return[:-1] &= codes[1:] != ord("\n")
    if is_lone_return.any():
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace(b"\r", b"")  # ten times as fast as replacing two bytes


def read_bounded(stream: IO[bytes], location: str, start: bytes = b"") -> bytes:
    """Return `start`, the bytes already read, and the rest of `stream`.

    Raise `InputError`, naming `location`, if together they exceed `WHOLE_FILE_BYTES`.
    """
    max_size = limits.WHOLE_FILE_BYTES - len(start)
    size = max_size  # what a stream that cannot seek may contain
    if stream.seekable():
        position = stream.tell()
        size = stream.seek(0, io.SEEK_END) - position
        stream.seek(position)
    if size > max_size or len(remainder := stream.read(size + 1)) > max_size:
        raise InputError(
            f"{location} exceeds the limit of {limits.WHOLE_FILE_BYTES // MB} MB for a file that is read whole. "
            "Split it into several files.",
            "file_too_large",
            location,
        )
    return start + remainder


def read_file(path: Path) -> tuple[bytes, str]:
    """Return the content of `path`, and its name for messages. Raise `InputError` if it is unreadable or too large."""
    try:
        with path.open("rb") as stream:
            return read_bounded(stream, str(path)), str(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "unreadable_file", str(path)) from None


def iterate_numbered_lines(
    stream: IO[bytes], location: str, counter: ResourceCounter, transcoder: Transcoder
) -> Iterator[tuple[int, bytes]]:
    """Yield the non-blank lines of `stream` as UTF-8, with their numbers from 1.

    Nothing after the first line is read until the second is requested. Lines are added to `counter`, 1,000 at a time.
    `transcoder` converts the bytes, and `location` names the file in errors.
    """
    number = 0
    block_size = 0
    while block := _read_whole_lines(stream, block_size, location):
        block = transcoder.to_utf8(_normalize_line_endings(block), number + 1)
        for line in io.BytesIO(block):  # finds line ends ten times as fast as a file does
            number += 1
            if number % 1000 == 0:
                counter.add("lines", 1000)
            if not line.isspace():
                yield number, line
                block_size = MB


def check_value_count(data: bytes | msgspec.Raw, location: str) -> None:
    """Raise `InputError` if the JSON in `data` is over 16 MB and has more than `JSON_VALUES` values.

    Values take far more memory than their text. Their count is estimated from commas and opening brackets.
    """
    if len(data) > 16 * MB and sum(map(bytes(data).count, (b",", b"[", b"{"))) > limits.JSON_VALUES:
        raise InputError(
            f"{location} exceeds the limit of {limits.JSON_VALUES:,} values in one JSON document. "
            "Use JSON Lines or CSV.",
            "too_many_json_values",
            location,
        )


def to_strict_json(data: bytes | msgspec.Raw, location: str) -> bytes:
    """Return `data`, any output of Python's `json`, as standard JSON: NaN becomes null and a lone surrogate `?`.

    Raise `NotJsonError`, naming `location`, if `data` is invalid, and `InputError` if it exceeds a limit.
    """
    check_value_count(data, location)
    try:
        value = json.loads(decode_text(bytes(data)), parse_constant=lambda _: None, strict=False)
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode("utf-8", "replace")
    except RecursionError:
        raise InputError(
            f"{location} exceeds the limit of about 900 levels of nesting.", "json_too_deep", location
        ) from None
    except json.JSONDecodeError as error:
        line_prefix = f"line {error.lineno}, " if "\n" in error.doc.strip() else ""
        remainder = error.doc[error.pos : error.pos + 30].strip()
        is_truncated = not remainder or error.msg.startswith("Unterminated")
        cause = (
            "It seems truncated."
            if is_truncated
            else f"Look for a stray comma, comment or code fence near {quote_value(remainder)}."
        )
        raise NotJsonError(
            f"{location} is not valid JSON at {line_prefix}column {error.colno}. {cause}", "invalid_json", location
        ) from None
    except ValueError:
        raise NotJsonError(
            f"{location} contains a number that is too large to read.", "number_too_large", location
        ) from None


def decode_json[T](data: bytes | msgspec.Raw, target_type: type[T], location: str, *, lax: bool = False) -> T:
    """Return the JSON in `data` as a `target_type`. With `lax`, 4.0 and "4" are accepted as integers.

    Input that strict decoding rejects is normalized by `to_strict_json`, which may raise `NotJsonError`. Raise
    `InputError`, naming `location`, if it does not match `target_type`.
    """
    check_value_count(data, location)
    try:
        return msgspec.json.decode(data, type=target_type)
    except STRICT_DECODE_ERRORS:
        strict_json = to_strict_json(data, location)
    try:
        return msgspec.json.decode(strict_json, type=target_type, strict=not lax)
    except STRICT_DECODE_ERRORS as error:
        raise InputError(
            f"{location} does not have the expected shape. {error}.", "unexpected_json_shape", location
        ) from None


def decode_any(data: bytes | msgspec.Raw, location: str) -> Any:
    """Return the JSON in `data` as built-in Python objects. It raises as `decode_json` does."""
    return decode_json(data, object, location)
