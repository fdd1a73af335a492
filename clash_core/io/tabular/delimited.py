"""Reads CSV and other delimited text in chunks. It is the fallback for a file that matches no other format."""

import re
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import csv

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.io.decoding import UTF16_MARKS, iterate_utf8_chunks
from clash_core.io.open_file import OpenFile
from clash_core.io.schema import fields
from clash_core.io.tabular import sheets
from clash_core.io.tabular.csv_quotes import iterate_complete_records
from clash_core.io.tabular.header_detection import detect_separator, find_header
from clash_core.io.tabular.sheets import RowBlock, SheetBuilder
from clash_core.io.tabular.verdict_table import read_table
from clash_core.scoring.arrays import Array
from clash_core.scoring.run import ParsedRun

_MAX_THREADS = 4  # one thread decodes the chunks, and cannot supply more


def can_read(file: OpenFile) -> bool:
    """Return True, as any file may be delimited text."""
    return True


def read_file(file: OpenFile) -> list[ParsedRun]:
    """Return the runs in the verdict table `file`. Lines above its header are ignored.

    Raise `UnrecognizedFileError` if it is binary or has no header, and `InputError` if it is invalid or exceeds a
    limit.
    """
    if b"\0" in file.head[:4096] and not file.head.startswith(UTF16_MARKS):
        raise UnrecognizedFileError(
            f"{file.label}: not text that can be read. Save it as UTF-8 CSV, Parquet or .xlsx.",
            "binary_file",
            file.label,
        )
    chunks = iterate_utf8_chunks(file.stream, file.label)
    first_chunk = next(chunks)
    header_line = find_header(first_chunk, fields.is_header)
    if header_line is None:
        raise sheets.build_no_header_error(file.label)
    line, offset, separator = header_line
    builder = SheetBuilder(file.label, "line", file.counter)
    chunks = chain([_add_row_name_heading(first_chunk[offset:], separator)], chunks)
    records = iterate_complete_records(chunks, separator, line, file.label)
    with closing(_parse_in_threads(records, separator, file)) as parsed_chunks:
        for chunk_index, blocks in enumerate(parsed_chunks):
            if chunk_index == 0:
                header_block = next(block for block in blocks if block.row_numbers[:1] == [line])
                builder.set_header(tuple(column[0].as_py() for column in header_block.columns), file.label)
            _reject_other_separator(blocks, file.label)
            builder.add_rows(blocks, reject_extra_cells=True)
    return read_table(builder.build_sheet(), file.source, file.load_report)


def _add_row_name_heading(data: bytes, separator: str) -> bytes:
    """Return `data`, which starts at its header, with an empty heading prepended if R wrote unnamed row numbers.

    They are detected if the first three rows start with distinct numbers and have one cell more than the header,
    unless all three end in a separator.
    """
    delimiter = separator.encode()
    sample_lines = data.split(b"\n", 4)[:4]
    # Unquote numbers, and blank the other quoted cells, which may contain the separator.
    header, *rows = (re.sub(rb'"(\d+)"|"[^"]*"', rb"\1", line).split(delimiter) for line in sample_lines if line)
    is_numbered = all(len(row) == len(header) + 1 and row[0].isdigit() for row in rows)
    has_trailing_separator = all(line.endswith(delimiter) for line in sample_lines[1:] if line)
    has_distinct_numbers = len({row[0] for row in rows}) == len(rows)
    return delimiter + data if is_numbered and has_distinct_numbers and not has_trailing_separator else data


def _reject_other_separator(blocks: list[RowBlock], file: str) -> None:
    """Raise `InputError` if a one-cell row of `blocks` is a header with another separator."""
    for block in (block for block in blocks if len(block.columns) == 1):
        for number, cell in zip(block.row_numbers, block.columns[0].to_pylist(), strict=True):
            if len(cell) < 1000 and detect_separator(cell, fields.is_header):
                location = f"{file}, line {number}"
                message = f"{location} starts a table with another separator. Give it its own file."
                raise InputError(message, "mixed_separators", location)


def _parse_in_threads(
    records: Iterator[tuple[bytes, Array]], separator: str, file: OpenFile
) -> Generator[list[RowBlock]]:
    """Yield the blocks of each chunk of `records`, in order, and add its lines to `file.counter` before it is parsed.

    Arrow releases the GIL, so the next chunks are decoded and parsed while the caller handles this one. An
    `InputError` from `records` is raised only after the earlier chunks are yielded, so that errors come in file order
    for any number of threads.
    """
    futures: deque[Future[list[RowBlock]]] = deque()
    thread_count = min(pa.cpu_count(), _MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        try:
            for data, line_numbers in records:
                file.counter.add("lines", len(line_numbers))
                futures.append(executor.submit(_parse_blocks, data, line_numbers, separator, file.label))
                if len(futures) > thread_count:
                    yield futures[0].result()  # a failed future stays first, so the handler raises its error again
                    futures.popleft()
        except InputError:
            yield from (future.result() for future in futures)
            raise
        yield from (future.result() for future in futures)


def _parse_blocks(data: bytes, line_numbers: Array, separator: str, file: str) -> list[RowBlock]:
    """Return the records of `data`, which start at `line_numbers`, as one block for each row width.

    Arrow parses one width at a time. Raise `InputError`, naming `file`, if there are too many columns.
    """
    first_width = _count_first_record_cells(data, separator)
    sheets.validate_column_count(first_width, file)
    columns, other_rows = _parse_columns(data, first_width, separator)
    blocks = [RowBlock(np.delete(line_numbers, [row.number - 1 for row in other_rows]), columns)]
    rows_by_width = defaultdict(list)
    for row in other_rows:
        rows_by_width[row.actual_columns].append(row)
    sheets.validate_column_count(sum(rows_by_width), file)
    for width, rows in rows_by_width.items():
        columns, _ = _parse_columns("".join(f"{row.text}\n" for row in rows).encode(), width, separator)
        blocks.append(RowBlock(line_numbers[[row.number - 1 for row in rows]], columns))
    return blocks


def _count_first_record_cells(data: bytes, separator: str) -> int:
    """Return the number of cells in the first record of `data`.

    As in Arrow, a quote is special only at the start of a cell. Elsewhere, as in `5" disk`, it is literal.
    """
    delimiter = separator.encode()
    quoted_cell = rb'(?<![^%b])"(?:[^"]++|"")*+"' % re.escape(delimiter)
    first_record = next(re.finditer(rb'(?:[^"\n]++|%b|")*+' % quoted_cell, data))[0]
    return re.sub(quoted_cell, b"", first_record).count(delimiter) + 1


def _parse_columns(data: bytes, width: int, separator: str) -> tuple[list[pa.DictionaryArray], list[csv.InvalidRow]]:
    """Return the text columns of the rows of `data` that have `width` cells, and a list of the other rows."""
    other_rows = []

    def skip_row(row: csv.InvalidRow) -> str:
        """Append `row` to `other_rows`, and tell Arrow to skip it."""
        other_rows.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(data),
        # Arrow numbers invalid rows only when single-threaded.
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip_row
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, sheets.get_text_type()), check_utf8=False),
    )
    return [column.combine_chunks() for column in table.columns], other_rows
