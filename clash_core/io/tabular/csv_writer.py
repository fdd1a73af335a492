"""CSV output, with reversible escaping of the text that a spreadsheet would run as a formula."""

import csv
import io
from collections.abc import Iterable

_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. Text that came from a user must pass through `escape_formula` first."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def quote_cell(text: str) -> str:
    """Return `text` as `format_csv` writes it among other cells: quoted if it has a comma, a quote or a line break."""
    if "," in text or '"' in text or "\n" in text or "\r" in text:
        return '"' + text.replace('"', '""') + '"'
    return text


def escape_formula(text: str) -> str:
    """Return `text`, with an apostrophe prepended if a spreadsheet could read it as a formula.

    Text that starts with an apostrophe gets another, so that `unescape_formula` can restore any text.
    """
    return f"'{text}" if text.lstrip(" ").startswith(_ESCAPED_PREFIXES) else text


def unescape_formula(text: str) -> str:
    """Return the text that `escape_formula` turned into `text`."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text
