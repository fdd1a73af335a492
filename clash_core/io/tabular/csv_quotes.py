"""Validates quotes in delimited text. A CSV parser silently merges the rows after a stray quote into one cell."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from clash_core.errors import InputError
from clash_core.io import limits
from clash_core.io.decoding import count_line_feeds
from clash_core.scoring.arrays import Array

_QUOTED_CELL = re.compile(rb'"(?:[^"]++|"")*+"')
_TASK_ID_CELL = re.compile(rb"(?i)(?:^|[,;|\t])\"*\w+_r\d+\"*(?:[,;|\t]|$)")
_VERDICT_CELL = re.compile(
    rb"(?i)(?:^|[,;|\t])(?:true|false|pass|fail|passed|failed|yes|no|required)(?:[,;|\t](?! )|$)"
)


def iterate_complete_records(
    chunks: Iterator[bytes], separator: str, line: int, file: str
) -> Iterator[tuple[bytes, Array]]:
    """Yield (data, line numbers) for `chunks` of CSV text, joined where needed so that none ends in a quoted cell.

    The line numbers have one entry per record in the data: the line on which it starts. The first chunk must start with
    the header, which is at `line`. Spaces before a quoted cell are removed, and a missing final line feed is added.
    Raise `InputError`, naming `file`, for an unclosed or stray quote.
    """
    delimiter = separator.encode()
    pending = b""  # data that ends inside a quoted cell
    open_quote_line = 0
    header_separator_count = 0
    for chunk in chunks:
        # `pending` is scanned again, so the new data grows with it. That keeps the total time linear.
        data = b"".join([pending, chunk, *islice(chunks, len(pending) // limits.MB)]) if pending else chunk
        if not data.endswith(b"\n"):
            data += b"\n"
        header_separator_count = header_separator_count or data[: data.find(b"\n")].count(delimiter)
        segments: list[tuple[int, int]] = []  # the spans of `data` between the removed spaces
        segment_start = 0
        continuation_indices: list[int] = []  # of the lines that start inside a quoted cell
        line_index = 0
        counted_offset = 0
        for start, quote, end in _find_irregular_quoted_cells(data, delimiter):
            line_index += data.count(b"\n", counted_offset, quote)
            counted_offset = quote
            is_open = end < 0 or _is_stray_quote(data, quote, end, delimiter, header_separator_count)
            open_quote_line = line + line_index if is_open else 0
            if is_open and (end >= 0 or len(data) - quote > limits.LINE_BYTES):
                raise _build_unclosed_quote_error(file, open_quote_line)
            if start < quote:
                segments.append((segment_start, start))
                segment_start = quote
            continuation_indices += range(line_index + 1, line_index + 1 + data.count(b"\n", quote, max(end, 0)))
        pending = data if open_quote_line else b""
        if pending:
            continue
        segments.append((segment_start, len(data)))
        line_numbers = np.arange(line, line + count_line_feeds(data))
        yield b"".join(data[start:end] for start, end in segments), np.delete(line_numbers, continuation_indices)
        line += len(line_numbers)
    if pending:
        raise _build_unclosed_quote_error(file, open_quote_line)


def _build_unclosed_quote_error(file: str, line: int) -> InputError:
    """Return the error for a quote that opens on `line` of `file` and is not closed."""
    location = f"{file}, line {line}"
    return InputError(
        f"{location} opens a quote that is not closed. Remove it, or close it.", "unclosed_quote", location
    )


def _find_irregular_quoted_cells(data: bytes, separator: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (start, quote, end) for each quoted cell of `data` that has leading spaces or spans lines.

    These are the offsets of the first space, of the opening quote and of the byte after the closing quote. Without
    spaces, start equals quote. If the quote is not closed, end is -1 and no other cell follows.
    """
    regular_text = re.compile(rb'(?:[^"]++|(?<![^\n%b])"(?:[^"\n]++|"")*+")*+' % re.escape(separator))
    offset = 0 if b'"' in data else len(data)
    while (offset := regular_text.match(data, offset).end()) < len(data):  # type: ignore[union-attr]
        start = offset
        while data[start - 1 : start] == b" ":
            start -= 1
        if data[start - 1 : start] not in (b"", b"\n", separator):  # a literal quote inside a cell, as in 5" disk
            offset += 1
        elif cell := _QUOTED_CELL.match(data, offset):
            yield start, offset, cell.end()
            offset = cell.end()
        else:
            yield start, offset, -1
            return


def _is_stray_quote(data: bytes, quote: int, end: int, separator: bytes, header_separator_count: int) -> bool:
    """Return whether the quoted cell `data[quote:end]` spans lines because of a stray quote.

    This heuristic is true if text directly follows the closing quote, or if a later line of the cell resembles a table
    row. Such a line has at least min(2, `header_separator_count`) separators, and a task id or a verdict word. A
    verdict word counts only if no task id precedes `quote` in its line.
    """
    lines = data[quote:end].split(b"\n")[1:]
    if not lines:
        return False
    if data[end : end + 1] not in (b"\n", b" ", separator):
        return True
    row_prefix = data[data.rfind(b"\n", 0, quote) + 1 : quote][:10_000]
    row_pattern = _TASK_ID_CELL if _TASK_ID_CELL.search(row_prefix) else _VERDICT_CELL
    delimited_lines = (line for line in lines if line.count(separator) >= min(header_separator_count, 2))
    return any(row_pattern.search(line) or _TASK_ID_CELL.search(line) for line in delimited_lines)
