"""Reads the rows of an Excel workbook's worksheets with calamine, once `workbook_scan` has bounded their size."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

lazy from python_calamine import CalamineWorkbook, SheetTypeEnum

from clash_core.errors import InputError
from clash_core.io import archives, limits
from clash_core.io.limits import ResourceCounter
from clash_core.io.tabular.sheets import NumberedRow
lazy from clash_core.io.tabular.workbook_scan import build_checked_workbook
lazy from clash_core.io.tabular.workbook_xml import build_corrupt_error

type NumberedRows = Iterable[NumberedRow]  # a worksheet's non-empty rows, all of equal length


def format_cell(cell: object) -> str:
    """Return `cell` as text: "" for None, and no decimal point for a whole number."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def iterate_worksheets(
    stream: IO[bytes], label: str, counter: ResourceCounter | None = None
) -> Iterator[tuple[str, NumberedRows]]:
    """Yield the title and the non-empty, numbered rows of each worksheet in `stream`.

    The workbook's zip members, unpacked bytes and rows are added to `counter`, which may raise `LimitError`. Raise
    `InputError`, naming the workbook `label`, if it is corrupt or exceeds `WORKBOOK_BYTES` when unpacked.
    """
    counter = counter or ResourceCounter()
    with _translate_errors(label):
        archive = archives.open_zip(label, stream, counter)
        unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
        if unpacked_bytes > limits.WORKBOOK_BYTES:
            message = f"{label}, unzipped, exceeds the limit of {limits.WORKBOOK_BYTES // limits.MB} MB for a workbook."
            raise InputError(f"{message} Save it as CSV.", "workbook_too_large", label)
        workbook = CalamineWorkbook.from_filelike(build_checked_workbook(archive, label))
        titles = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if len(titles) > len(archive.infolist()):  # worksheets that share a part would multiply its scanned size
            raise build_corrupt_error(label)
    for title in titles:
        with _translate_errors(label):
            rows = workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
        counter.add("lines", len(rows))
        yield title, _enumerate_nonempty_rows(rows)


def _enumerate_nonempty_rows(rows: list[list[Any]]) -> NumberedRows:
    """Return each non-empty row, truncated to `WORKBOOK_COLUMNS` cells, with its 1-based number among all `rows`."""
    width = len(rows[0]) if rows else 0
    if width > limits.WORKBOOK_COLUMNS:
        width = limits.WORKBOOK_COLUMNS
        rows = [row[:width] for row in rows]
    empty_row = [""] * width
    return ((number, row) for number, row in enumerate(rows, start=1) if row != empty_row)


@contextmanager
def _translate_errors(label: str) -> Iterator[None]:
    """Re-raise an `InputError`, and convert any other exception or Rust panic to `build_corrupt_error(label)`."""
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # PyO3's PanicException cannot be imported, and does not derive from Exception.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            raise build_corrupt_error(label) from error
        raise
