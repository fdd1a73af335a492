"""Streaming scanners that check the XML parts of a workbook against the limits, without building a tree."""

import re
from functools import cache
from typing import override
from xml.parsers import expat

from clash_core.errors import InputError
from clash_core.io import limits

_MAX_TAG_BYTES = 8 * limits.MB
_CELL_REFERENCE = re.compile(r"([A-Za-z]{1,3})([0-9]{1,9})")


def build_corrupt_error(label: str) -> InputError:
    """Return the error for the malformed workbook `label`."""
    return InputError(f"{label} cannot be read as a workbook. Save it again, or as CSV.", "corrupt_workbook", label)


class XmlScanner:
    """Limits the nodes (elements and attributes) of one XML part, a zip member of the workbook named `label`."""

    record_tag = ""  # an element that counts as one node once it is closed
    forbidden_tags: tuple[str, ...] = ("sst", "sheetData")  # content that only another scanner measures

    def __init__(self, label: str) -> None:
        self._label = label
        self._node_count = 0
        self._node_count_after_record = 0  # what `_node_count` becomes when the open `record_tag` closes
        self._parser = expat.ParserCreate()

    def scan(self, xml: bytes) -> None:
        """Raise `InputError` if `xml` exceeds a limit or has a DTD, and `ExpatError` if it is malformed."""
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start_element
        self._parser.EndElementHandler = self._end_element
        self._parser.CharacterDataHandler = self._handle_text
        self._parser.StartDoctypeDeclHandler = self._reject_doctype
        for offset in range(0, len(xml), limits.MB):
            self._parser.Parse(xml[offset : offset + limits.MB])
            if offset - self._parser.CurrentByteIndex > _MAX_TAG_BYTES:  # attributes are built before they are counted
                raise self._build_error("has an XML tag of several MB", "xml_tag_too_long")
        self._parser.Parse(b"", True)

    def _handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        """Inspect an opening `tag`, which has no namespace prefix."""

    def _handle_end(self, tag: str) -> None:
        """Inspect a closing `tag`, which has no namespace prefix."""

    def _handle_text(self, text: str) -> None:
        """Inspect character data."""

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        """Count the element `name` and its `attributes`, and call `_handle_start`. Reject any of `forbidden_tags`."""
        tag = name.rpartition(":")[2]
        if tag in self.forbidden_tags:
            raise build_corrupt_error(self._label)
        if tag == self.record_tag:
            self._node_count_after_record = self._node_count + 1
        self._node_count += 1 + len(attributes)
        self._check_node_count(self._node_count)
        self._handle_start(tag, attributes)

    def _end_element(self, name: str) -> None:
        """Call `_handle_end`. A closed `record_tag` counts as one node, without its attributes and descendants."""
        tag = name.rpartition(":")[2]
        if tag == self.record_tag:
            self._node_count = self._node_count_after_record
        self._handle_end(tag)

    def _check_node_count(self, node_count: int) -> None:
        """Raise `InputError` if `node_count` exceeds `WORKBOOK_XML_NODES`."""
        if node_count > limits.WORKBOOK_XML_NODES:
            problem = f"exceeds the limit of {limits.WORKBOOK_XML_NODES:,} rows, strings or other XML nodes in one part"
            raise self._build_error(problem, "too_many_xml_nodes")

    def _reject_doctype(self, *_declaration: object) -> None:
        """Raise `InputError`, as a DTD could declare entities that expand without limit."""
        raise self._build_error("has an XML DTD, whose entity declarations are not expanded", "xml_doctype")

    def _build_error(self, problem: str, code: str) -> InputError:
        """Return an error with `code`, whose message is the workbook's label followed by the predicate `problem`."""
        return InputError(f"{self._label} {problem}. Save it again, or as CSV.", code, self._label)


class SharedStringScanner(XmlScanner):
    """Collects in `sizes` the UTF-8 size of each shared string."""

    record_tag = "si"
    forbidden_tags = ("sheetData",)

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.sizes: list[int] = []
        self._is_in_string = False

    @override
    def _handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        """Check the declared count of an `sst`, or start a string at an `si`, which must not be nested."""
        if tag == "sst":  # calamine reserves memory for the declared count
            self._check_node_count(int(attributes.get("uniqueCount") or 0))
        elif tag == "si":
            if self._is_in_string:
                raise build_corrupt_error(self._label)
            self._is_in_string = True
            self.sizes.append(0)

    @override
    def _handle_end(self, tag: str) -> None:
        """End the current string if `tag` is `si`."""
        if tag == "si":
            self._is_in_string = False

    @override
    def _handle_text(self, text: str) -> None:
        """Add the UTF-8 size of `text` to that of the current string, if there is one."""
        if self._is_in_string:
            self.sizes[-1] += len(text.encode())


class WorksheetScanner(XmlScanner):
    """Limits a worksheet's grid (rows times columns), and adds each cell's shared string size to `text_bytes`.

    `text_bytes` starts at the total of the earlier worksheets. `string_sizes` has the size of each shared string.
    """

    record_tag = "row"
    forbidden_tags = ("sst",)

    def __init__(self, label: str, part_name: str, string_sizes: list[int], text_bytes: int) -> None:
        super().__init__(label)
        self.text_bytes = text_bytes
        self._part_name = part_name
        self._string_sizes = string_sizes
        self._row_number = 0  # of the current row element
        self._cell_row = 0  # the position of the current cell, from 1
        self._cell_column = 0
        self._grid_height = 0
        self._grid_width = 0
        self._cell_type: str | None = None  # None outside a cell
        self._string_index: str | None = None  # the text so far of a shared string cell's value
        self._is_in_sheet_data = False

    @override
    def _handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        """Enter `sheetData`, or a row, cell or child of a cell within it."""
        if self._cell_type is not None:
            self._start_cell_child(tag)
        elif tag == "sheetData":
            self._is_in_sheet_data = True
        elif tag == "c" and self._is_in_sheet_data:
            self._start_cell(attributes)
        elif tag == "row" and self._is_in_sheet_data:
            self._start_row(int(attributes.get("r", self._row_number + 1)))

    @override
    def _handle_end(self, tag: str) -> None:
        """Leave a cell or `sheetData`. The end of a shared string's index adds that string's size to `text_bytes`."""
        if tag == "c":
            self._cell_type = None
        elif tag == "sheetData":
            self._is_in_sheet_data = False
        elif self._string_index is not None:
            self._add_shared_string(int(self._string_index or 0))
            self._string_index = None

    @override
    def _handle_text(self, text: str) -> None:
        """Append `text` to the shared string index that is being read, if there is one."""
        if self._string_index is not None:
            self._string_index += text

    def _start_row(self, row_number: int) -> None:
        """Make `row_number` the current row. Raise `InputError` unless it exceeds the previous one."""
        if row_number <= self._row_number:  # a repeated row would silently overwrite the first
            raise self._build_error(f"stores row {row_number} out of order", "rows_out_of_order")
        self._row_number = row_number
        self._cell_column = 0

    def _start_cell(self, attributes: dict[str, str]) -> None:
        """Set the current cell's type and position from `attributes`. Raise `InputError` for an invalid reference.

        A cell without a reference follows the previous cell of its row.
        """
        self._cell_type = attributes.get("t", "")
        if "r" not in attributes:
            self._cell_row = self._row_number
            self._cell_column += 1
        elif reference := _CELL_REFERENCE.fullmatch(attributes["r"]):
            self._cell_row = int(reference[2])
            self._cell_column = _parse_column(reference[1])
        else:
            raise build_corrupt_error(self._label)

    def _start_cell_child(self, tag: str) -> None:
        """Extend the grid to the current cell if `tag` contains its value. Formatted empty cells take no memory.

        It also starts collecting a shared string's index. Invalid nesting or too large a grid raises `InputError`.
        """
        if tag in ("c", "row", "sheetData") or self._string_index is not None:
            raise build_corrupt_error(self._label)
        if tag == "v" and self._cell_type == "s":
            self._string_index = ""
        if tag in ("v", "is") and (self._cell_row > self._grid_height or self._cell_column > self._grid_width):
            self._grid_height = max(self._grid_height, self._cell_row)
            self._grid_width = max(self._grid_width, self._cell_column)
            if self._grid_height * self._grid_width > limits.WORKBOOK_GRID_CELLS:
                problem = f"makes its worksheet exceed the limit of {limits.WORKBOOK_GRID_CELLS:,} rows times columns"
                raise self._build_cell_error(f"{problem}. Delete distant cells", "worksheet_too_large")

    def _add_shared_string(self, index: int) -> None:
        """Add the size of shared string `index` to `text_bytes`. Raise `InputError` if either is out of range."""
        if not 0 <= index < len(self._string_sizes):
            raise build_corrupt_error(self._label)
        self.text_bytes += self._string_sizes[index]
        if self.text_bytes > limits.WORKBOOK_BYTES:
            problem = f"makes the workbook's text exceed the limit of {limits.WORKBOOK_BYTES // limits.MB} MB"
            raise self._build_cell_error(f"{problem}. Shorten its text", "workbook_too_large")

    def _build_cell_error(self, problem: str, code: str) -> InputError:
        """Return an error with `code`, whose message is the current cell's location followed by `problem`."""
        location = f"{self._label}, {self._part_name}, cell {_format_column(self._cell_column)}{self._cell_row}"
        return InputError(f"{location} {problem}, or save it as CSV.", code, location)


@cache
def _parse_column(letters: str) -> int:
    """Return the number of the column named `letters`: 1 for A, 27 for AA."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number


def _format_column(number: int) -> str:
    """Return the letters of column `number`, counted from 1."""
    letters = ""
    while number:
        number, letter_index = divmod(number - 1, 26)
        letters = chr(ord("A") + letter_index) + letters
    return letters
