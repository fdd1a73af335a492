"""Bounds the memory that calamine needs for a workbook, by scanning the workbook's XML first.

Calamine allocates a worksheet's full grid and copies a shared string into every cell that refers to it. A failed
allocation aborts the process, so the limits must apply before it runs.
"""

import io
import re
import zipfile

import numpy as np

from clash_core.io import limits
from clash_core.io.tabular.workbook_xml import SharedStringScanner, WorksheetScanner, XmlScanner, build_corrupt_error

_SHARED_STRINGS_NAME = "sharedstrings.xml"
_METADATA_NAMES = ("workbook.xml", "styles.xml", ".rels")

# The rows that common writers produce: every cell states its position, in its own row and in columns A to AZ.
_REGULAR_COLUMN_COUNT = 52
# A match is one such row, with its number as the group, or else the rest of the input, with an empty group.
# The first three alternatives for a cell are special cases of the last, which takes twice as long.
_REGULAR_ROW = re.compile(
    rb"""
    <row\ r="(\d{1,7}+)"(?:\ (?!r=)[\w:]++="[^"<>]*+")*+\ ?+
    (?:/>|>(?:
        <c\ r="[A-Z]\1"(?:
            \ t="inlineStr"(?:><is><t>[^<]*+</t></is></c>|\ />)
            |\ t="[nb]"><v>[^<]*+</v></c>
            |\ t="s"><v>\d{1,9}+</v></c>
        )
        |<c\ r="A?[A-Z]\1"(?:\ s="\d++")?+(?:
            \ t="s"><v>\d{1,9}+</v></c>
            |(?:\ t="(?!s")\w++")?+(?:
                ><v>[^<]*+</v></c>|\ ?+/>|></c>|><is><t(?:\ xml:space="preserve")?+>[^<]*+</t></is></c>
            )
        )
    )*+</row>)
    |.++
    """,
    re.VERBOSE | re.DOTALL,
)
# The type attribute of an error cell, which other attributes may follow.
_ERROR_TYPE_ATTRIBUTE = re.compile(rb' t="e"(?=(?: [\w:]++="[^"<>]*+")*+><)')
_SHARED_STRING_INDEX = re.compile(rb't="s"><v>(\d+)')


def build_checked_workbook(archive: zipfile.ZipFile, label: str) -> io.BytesIO:
    """Return an uncompressed copy of the parts of `archive` that calamine needs. Raise `InputError` over a limit.

    The copy contains only scanned parts, so calamine cannot read an unscanned one or detect another format. Error
    cells, such as #REF!, become text cells.
    """
    entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith((".xml", ".rels"))]
    string_entries = [entry for entry in entries if entry.filename.lower().endswith(_SHARED_STRINGS_NAME)]
    if len(string_entries) > 1 or len({entry.filename for entry in entries}) < len(entries):
        raise build_corrupt_error(label)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as copy:
        strings = SharedStringScanner(label)
        for entry in string_entries:
            xml = archive.read(entry)
            strings.scan(xml)
            copy.writestr(entry.filename, xml)
        text_bytes = 0
        for entry in entries:
            if entry in string_entries:
                continue
            xml = archive.read(entry)
            if b"sheetData" in xml:
                text_bytes = _scan_worksheet(xml, strings.sizes, text_bytes, label, entry.filename)
                if b't="e"' in xml:  # calamine would read an error such as #REF! as empty
                    xml = _ERROR_TYPE_ATTRIBUTE.sub(b' t="str"', xml)
            elif entry.filename.lower().endswith(_METADATA_NAMES):
                XmlScanner(label).scan(xml)
            else:
                continue
            copy.writestr(entry.filename, xml)
    output.seek(0)
    return output


def _scan_worksheet(xml: bytes, string_sizes: list[int], text_bytes: int, label: str, part_name: str) -> int:
    """Return `text_bytes` plus the expanded size of the shared strings in the worksheet `xml`.

    `string_sizes` has the size of each shared string. If the text or the grid exceeds its limit, raise `InputError`,
    which names the workbook `label` and its zip member `part_name`.
    """
    scanner = WorksheetScanner(label, part_name, string_sizes, text_bytes)
    start = xml.find(b"<sheetData>")
    end = xml.rfind(b"</sheetData>")
    if 0 <= start < end:
        other_xml = xml[:start] + xml[end + len(b"</sheetData>") :]
        row_text_bytes = _measure_regular_rows(memoryview(xml)[start + len(b"<sheetData>") : end], string_sizes)
        if (
            row_text_bytes is not None
            and b"sheetData" not in other_xml
            and text_bytes + row_text_bytes <= limits.WORKBOOK_BYTES
        ):
            scanner.scan(other_xml)
            return text_bytes + row_text_bytes
    scanner.scan(xml)  # several times slower, but it accepts any layout and locates the cell that exceeds a limit
    return scanner.text_bytes


def _measure_regular_rows(rows: memoryview, string_sizes: list[int]) -> int | None:
    """Return the expanded size of the shared strings in `rows`, the content of a `sheetData` element.

    Return None unless all rows match `_REGULAR_ROW`, ascend, fit the grid limit and index only `string_sizes`.
    If `string_sizes` is empty, the indices are not checked and the size is 0.
    """
    matches = _REGULAR_ROW.findall(rows)
    if not all(matches):
        return None
    row_numbers = np.array([0, *map(int, matches)])
    if (np.diff(row_numbers) <= 0).any() or row_numbers[-1] * _REGULAR_COLUMN_COUNT > limits.WORKBOOK_GRID_CELLS:
        return None
    if not string_sizes:
        return 0
    try:
        return sum(map(string_sizes.__getitem__, map(int, _SHARED_STRING_INDEX.findall(rows))))
    except IndexError:
        return None
