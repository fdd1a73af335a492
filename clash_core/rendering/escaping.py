"""Escape and truncate untrusted text of any length for a terminal, Markdown and HTML."""

import re
from collections.abc import Iterator

from markupsafe import Markup, escape

from clash_core.formatting import to_printable

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.|(?<!\S)#(?=#*(?: |$))")
# Ends just before the character that would start a list item or a rule.
_BLOCK_MARKER_PREFIX = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+](?: |$)|[-= ]+$))")
_EXCERPT_MARGIN = 150  # characters on each side of a match
_MAX_EXCERPTS = 5


def replace_control_characters(text: str) -> str:
    """Return `text` with U+FFFD for each control character except line feeds and tabs. CRLF becomes a line feed.

    Lone surrogates, U+FFFE and U+FFFF are replaced too.
    """
    return _CONTROL_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n"))


def escape_markdown(text: str) -> str:
    """Return `text` on one line, escaped so that Markdown renders it literally, at the start of a block too."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", to_printable(text).strip())
    return _BLOCK_MARKER_PREFIX.sub(r"\g<0>\\", escaped)


def fence_code(text: str) -> str:
    """Return `text` as a Markdown code block that its backticks cannot close. Control characters are replaced."""
    max_backtick_count = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, max_backtick_count + 1)
    return f"{fence}text\n{replace_control_characters(text)}\n{fence}"


def truncate_middle(text: str, max_length: int | None, query: str = "") -> str:
    """Return the start and end of `text`, at most `max_length` characters in total. None keeps all of it.

    Excerpts around the first matches of `query` are kept too. A marker gives the length of each omitted part.
    Excerpts and markers do not count toward `max_length`.
    """
    if max_length is None or len(text) <= max_length:
        return text
    head_end = max_length * 3 // 4
    tail_start = len(text) - max_length // 4
    pieces = [text[:head_end]]
    position = head_end
    for start, end in [*_find_excerpt_ranges(text, query, head_end, tail_start), (tail_start, len(text))]:
        if start > position:
            pieces.append(f"\n[… {start - position:,} characters omitted …]\n")
        pieces.append(text[max(start, position) : end])
        position = max(position, end)
    return "".join(pieces)


def highlight_matches(text: str, query: str) -> Markup:
    """Return `text` as escaped HTML, with each case-insensitive match of `query` in a <mark> element.

    Control characters are replaced, as in `replace_control_characters`.
    """
    text = replace_control_characters(text)
    if not query:
        return escape(text)
    parts = re.split(f"({re.escape(query)})", text, flags=re.IGNORECASE)  # matches are at the odd indices
    return Markup().join(Markup("<mark>%s</mark>") % part if index % 2 else part for index, part in enumerate(parts))


def _find_excerpt_ranges(text: str, query: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield (start, end) of an excerpt around each match of `query` in or adjacent to `text[start:end]`, ignoring case.

    There are at most `_MAX_EXCERPTS`, not clipped to `text`. A match inside the previous excerpt gets none.
    """
    if not query:
        return
    pattern = re.compile(re.escape(query), re.IGNORECASE)
    position = max(start - len(query), 0)
    for _ in range(_MAX_EXCERPTS):
        match = pattern.search(text, position, end + len(query))
        if not match:
            return
        position = match.end() + _EXCERPT_MARGIN
        yield match.start() - _EXCERPT_MARGIN, position
