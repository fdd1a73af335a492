"""Formatting of numbers, lists and untrusted text for messages, pages and reports."""

import math
import re
from collections.abc import Sequence
from typing import SupportsFloat

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}


def to_printable(text: str) -> str:
    """Return `text` on one line, with a space for each control character. Terminals obey those and XML rejects them."""
    return text if text.isprintable() else _UNPRINTABLE.sub(" ", text)


def quote_value(value: object, max_length: int = 80) -> str:
    """Return `value` as printable text in double quotes, truncated with an ellipsis after `max_length` characters."""
    text = to_printable(str(value)[: max_length + 1])
    return f'"{text[:max_length]}…"' if len(text) > max_length else f'"{text}"'


def build_excerpt(text: str, start: int, end: int, margin: int) -> str:
    """Return `text[start:end]` with up to `margin` characters on each side, and an ellipsis where text is omitted."""
    excerpt_start = max(start - margin, 0)
    excerpt_end = end + margin
    prefix = "…" if excerpt_start > 0 else ""
    suffix = "…" if excerpt_end < len(text) else ""
    return prefix + text[excerpt_start:excerpt_end] + suffix


def format_count(count: float, noun: str, plural: str = "") -> str:
    """Return `count`, rounded to an integer, and its `noun`, as in "1 round" or "1,200 rounds".

    `plural` replaces the default of `noun` + "s".
    """
    number = f"{count:,.0f}"
    return f"{number} {noun if number == '1' else plural or noun + 's'}"


def truncate_messages(messages: Sequence[str], max_count: int, noun: str) -> list[str]:
    """Return the first `max_count` of `messages`, then a count of any others, such as "And 2 more errors."."""
    lines = list(messages[:max_count])
    if len(messages) > max_count:
        lines.append(f"And {format_count(len(messages) - max_count, f'more {noun}')}.")
    return lines


def format_list(items: Sequence[str], max_items: int = 3) -> str:
    """Return `items` as "a, b and c", or as "a, b, c and 4 more" if there are more than `max_items`."""
    visible_items = list(items[:max_items])
    if len(items) > max_items:
        visible_items.append(f"{len(items) - max_items:,} more")
    return " and ".join(filter(None, [", ".join(visible_items[:-1]), *visible_items[-1:]]))


def format_ordinal(number: int) -> str:
    """Return `number` as "1st", "2nd", "11th" and so on."""
    if 11 <= number % 100 <= 13:
        return f"{number}th"
    return f"{number}{_ORDINAL_SUFFIXES.get(number % 10, 'th')}"


def humanize_identifier(identifier: str) -> str:
    """Return a snake_case `identifier` in sentence case, keeping the acronyms of v8's domain names in capitals."""
    words = identifier.replace("_", " ").capitalize()
    return re.sub(r"^(Sla|It(?= deployment))\b", lambda match: match[0].upper(), words)


def format_percent(low: SupportsFloat, high: SupportsFloat | None = None) -> str:
    """Return the fraction `low` as "25.2%", or the range up to `high` as "25.2 to 26.0%"."""
    return _format_range(low, high, ".1f") + "%"


def format_points(low: SupportsFloat, high: SupportsFloat | None = None, *, signed: bool = False) -> str:
    """Return the fraction `low` in percentage points, or the range up to `high`: 0.051 gives "5.1 points".

    With `signed`, a value that is not negative has a plus sign.
    """
    return _format_range(low, high, "+z.1f" if signed else "z.1f") + " points"


def format_dollars(amount: float) -> str:
    """Return the finite, non-negative `amount` in dollars and cents, such as "$1,200.50".

    Less than a cent keeps two significant digits, so it never reads as 0.
    """
    if amount >= 0.01 or amount == 0:
        return f"${amount:,.2f}"
    decimals = 1 - math.floor(math.log10(amount))
    return f"${amount:.{decimals}f}"


def format_p_value(p: float) -> str:
    """Return `p` with three decimals, with five if it is below 0.001, or in scientific notation below 0.0001."""
    if p >= 0.001:
        return f"{p:.3f}"
    return f"{p:.5f}" if p >= 0.0001 else f"{p:.1e}"


def _format_range(low: SupportsFloat, high: SupportsFloat | None, format_spec: str) -> str:
    """Return the fractions `low` and `high` times 100 as "low to high", or one value if `high` is None or the same."""
    low_text = format(100 * float(low), format_spec)
    high_text = low_text if high is None else format(100 * float(high), format_spec)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"
