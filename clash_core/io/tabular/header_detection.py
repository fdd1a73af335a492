"""Finds the header line and the separator of delimited text, for verdict tables and labels files alike."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from clash_core.io.tabular.sheets import HEADER_SEARCH_ROWS

type HeaderPredicate = Callable[[Sequence[str]], bool]

_SEPARATORS = ",;\t|"
_SEPARATORS_TO_SPACES = str.maketrans(dict.fromkeys(_SEPARATORS, " "))
_QUOTED_CELL = re.compile(r'"[^"]*"')
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
_MAX_LINE_BYTES = 100_000


class HeaderLine(NamedTuple):
    """The position and separator of a header."""

    line_number: int
    byte_offset: int
    separator: str


def detect_separator(line: str, is_header: HeaderPredicate) -> str:
    """Return the separator that splits `line` into cells that `is_header` accepts, or "" if none does."""
    for separator in _SEPARATORS:
        if separator in line and is_header(line.split(separator)):
            return separator
    return ""


def find_header(data: bytes, is_header: HeaderPredicate) -> HeaderLine | None:
    """Return the first line of the UTF-8 `data` whose cells `is_header` accepts, or None.

    The search ends after `HEADER_SEARCH_ROWS` lines, or at a line longer than `_MAX_LINE_BYTES`.
    """
    for line_number, line in enumerate(islice(_LINE.finditer(data), HEADER_SEARCH_ROWS), start=1):
        if line.end() - line.start() > _MAX_LINE_BYTES:
            break
        # A title may be one quoted cell that contains separators.
        text = _QUOTED_CELL.sub(lambda cell: cell[0].translate(_SEPARATORS_TO_SPACES), line[0].decode())
        if separator := detect_separator(text, is_header):
            return HeaderLine(line_number, line.start(), separator)
    return None
