"""Reads verdict tables from Excel workbooks. Each worksheet is read as a table or reported as skipped."""

from functools import lru_cache
from itertools import chain, islice

from clash_core.errors import InputError, LimitError, UnrecognizedFileError
from clash_core.io import archives
from clash_core.io.open_file import OpenFile
from clash_core.io.schema import fields
from clash_core.io.sources import Source
from clash_core.io.tabular import sheets, workbook_rows
from clash_core.io.tabular.sheets import Sheet, SheetBuilder
from clash_core.io.tabular.verdict_table import read_table
from clash_core.scoring.run import ParsedRun

SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_PART_PREFIXES = (b"[Content_Types].xml", b"docProps/", b"_rels/", b"xl/workbook", b"xl/worksheets/")
_FIRST_NAME_OFFSET = 30  # of the first member's name in a zip


def is_workbook(source: Source, head: bytes) -> bool:
    """Return whether `source`, which starts with `head`, is a workbook, in a supported format or not.

    It must be a zip with one of `SUFFIXES` or with a workbook part as its first member, or have one of
    `UNSUPPORTED_SUFFIXES`.
    """
    is_xlsx = archives.detect_archive_format(head) == "zip" and (
        source.suffix in SUFFIXES or head.startswith(_PART_PREFIXES, _FIRST_NAME_OFFSET)
    )
    return is_xlsx or source.suffix in UNSUPPORTED_SUFFIXES


def can_read(file: OpenFile) -> bool:
    """Return whether `file` is a workbook, in a supported format or not."""
    return is_workbook(file.source, file.head)


def read_file(file: OpenFile) -> list[ParsedRun]:
    """Return the runs of all worksheets in `file`. Raise `InputError` if no worksheet has any.

    With several tables, a worksheet's title is its default model name. Worksheets that fail are recorded in
    `file.load_report`. An unsupported format also raises `InputError`.
    """
    if file.source.suffix in UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{file.label} is in an unsupported format. Save it as .xlsx or CSV.", "unsupported_workbook", file.label
        )
    worksheets = workbook_rows.iterate_worksheets(file.stream, file.label, file.counter)
    results = {
        title: _build_sheet_or_error(rows, _format_worksheet_location(file, title), file) for title, rows in worksheets
    }
    tables = {title: sheet for title, sheet in results.items() if isinstance(sheet, Sheet)}
    parsed_runs = []
    for title, sheet in tables.items():
        try:
            parsed_runs += read_table(sheet, file.source, file.load_report, title if len(tables) > 1 else "")
        except LimitError:
            raise
        except InputError as error:
            results[title] = error
    errors = [result for result in results.values() if isinstance(result, InputError)]
    table_errors = [error for error in errors if not isinstance(error, UnrecognizedFileError)]
    if not parsed_runs:
        # A worksheet with a header and no rows explains more than one that has no table.
        errors.sort(key=lambda error: error.code != "no_rows")
        raise next(iter(table_errors or errors), sheets.build_no_header_error(file.label))
    file.load_report.errors += [error.diagnostic for error in table_errors]
    file.load_report.skipped_files += [error.diagnostic for error in errors if isinstance(error, UnrecognizedFileError)]
    return parsed_runs


def _format_worksheet_location(file: OpenFile, title: str) -> str:
    """Return the location of the worksheet `title` for messages, such as "runs.xlsx, sheet A"."""
    return f"{file.label}, sheet {title}"


def _build_sheet_or_error(rows: workbook_rows.NumberedRows, location: str, file: OpenFile) -> Sheet | InputError:
    """Return the table below the first header in `rows`, or the error that makes the worksheet at `location` unusable.

    Only a `LimitError` is raised. Cells beyond the header are ignored.
    """
    builder = SheetBuilder(location, "row", file.counter)
    remaining_rows = iter(rows)
    try:
        header = next(
            (row for _, row in islice(remaining_rows, sheets.HEADER_SEARCH_ROWS) if fields.is_header(row)), ()
        )
        if not header:
            raise sheets.build_no_header_error(location)
        builder.set_header(tuple(map(workbook_rows.format_cell, header)), location)
        # In a column of mixed types, `build_block` formats every cell instead of every distinct value.
        format_cell = lru_cache(typed=True)(workbook_rows.format_cell)
        for first_row in remaining_rows:
            # Unlike `itertools.batched`, this retains no tuple per row, which the garbage collector would traverse.
            batch = chain([first_row], islice(remaining_rows, sheets.BATCH_ROWS - 1))
            builder.add_rows([sheets.build_block(batch, format_cell)], reject_extra_cells=False)
        return builder.build_sheet()
    except LimitError:
        raise
    except InputError as error:
        return error
