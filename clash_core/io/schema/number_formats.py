"""Numbers with thousands separators or a unit, which a spreadsheet writes for formatted cells."""

import re
from collections.abc import Sequence

AMBIGUOUS_COMMA_ADVICE = "The comma could mark decimals or thousands. Write a point for decimals, and no comma."
_THOUSANDS_SEPARATORS = {".": r"[,\s'’]", ",": r"[.\s'’]"}  # by decimal mark
_NUMBER_PATTERNS = {
    mark: re.compile(rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)(?:[{mark}][0-9]+)?")
    for mark, separator in _THOUSANDS_SEPARATORS.items()
}
_SECONDS_UNIT = re.compile(r"(?<=[0-9])\s?(?:s|secs?|seconds?)$")
_AMBIGUOUS_COMMA = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")


def has_ambiguous_comma(text: str) -> bool:
    """Return whether `text` is a number such as "1,500", whose comma may mark decimals or thousands."""
    return bool(_AMBIGUOUS_COMMA.fullmatch(text.strip()))


def normalize_numbers(cells: Sequence[str]) -> list[str]:
    """Return `cells`, the values of one column, with a decimal point and no thousands separator or seconds unit.

    A cell that is valid with either decimal mark takes the one that the other cells show. If they show neither or
    both, "1,500" and "1.500" keep their mark. Other text loses at most outer whitespace and a seconds unit.
    """
    if not any(re.search(r"[,\ss'’]", cell) for cell in cells):  # fast path: no separator and no unit
        return list(cells)
    cells = [_SECONDS_UNIT.sub("", cell.strip()) for cell in cells]
    candidates_by_cell = [_normalize_by_decimal_mark(cell) for cell in cells]
    column_marks = {mark for candidates in candidates_by_cell if len(candidates) == 1 for mark in candidates}
    normalized_cells = []
    for cell, candidates in zip(cells, candidates_by_cell, strict=True):
        numbers = set(candidates.values())
        if len(numbers) > 1:
            numbers = {candidates[mark] for mark in column_marks}
        normalized_cells.append(numbers.pop() if len(numbers) == 1 else cell)
    return normalized_cells


def _normalize_by_decimal_mark(text: str) -> dict[str, str]:
    """Return the normalized form of `text` under each decimal mark with which it is a valid number."""
    return {
        mark: re.sub(_THOUSANDS_SEPARATORS[mark], "", text).replace(",", ".")
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }
