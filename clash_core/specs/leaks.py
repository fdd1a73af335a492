"""Finds leaks: text in which a solver can read a round's decisive value without solving the round.

The solver is the agent under test, and the decisive value is the finding that its report must state. As in upstream's
own leak test, the search ignores case and runs of whitespace, and skips values under three characters.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from clash_core.formatting import build_excerpt, format_count
from clash_core.scoring import families
from clash_core.scoring.families import Family
from clash_core.specs.checks import SpecCheck

FINDING_PREFIX = "A written report states the decisive finding: "
CAVEAT = (
    "The scan finds the value as written. It proves no text clean: a paraphrase or another spelling (45ms for 45 ms) "
    "passes, and images are not read. Whether a workspace file is the intended source of the value, whether an image "
    "shows it legibly, and whether a round is unwinnable all need the scenario package."
)
_MIN_VALUE_LENGTH = 3
_EXCERPT_MARGIN = 60
_MAX_LEAKS = 200
_MAX_VALUES = 20

type SurfaceText = tuple[str, str, str]  # surface (the kind of text that a solver can read), location, text


class Leak(NamedTuple):
    """One occurrence of a decisive value."""

    surface: str
    location: str
    value: str
    excerpt: str


class LeakScan(NamedTuple):
    """The decisive values of a round, a note on their source or on why there was no scan, and their leaks."""

    values: tuple[str, ...]
    note: str
    leaks: tuple[Leak, ...] | None  # None if none was found, and the scan was skipped or incomplete


def iterate_surfaces(
    instruction: str,
    public_data: Any,
    initial_state: dict[str, Any],
    events: Sequence[dict[str, Any]],
    subagents: Sequence[dict[str, Any]],
) -> Iterator[SurfaceText]:
    """Yield (surface, location, text) for the texts that a solver can read in these parts of a spec.

    The surface is "instruction", "public", "chat", "workspace" or "subagent". Assets and their manifest are skipped.
    """
    yield "instruction", "the prompt", instruction
    yield "public", "the public data and visible constraints", _flatten_text(public_data)
    for path, content in initial_state.items():
        is_session = path.startswith("sessions/")
        if is_session and isinstance(content, str):
            for number, line in enumerate(content.split("\n"), start=1):
                yield "chat", f"{path}, line {number}", _flatten_text(_decode_chat_line(line), include_keys=False)
        elif path != "asset_manifest.json" and content is not None:
            yield "chat" if is_session else "workspace", path, _flatten_text(content, include_keys=not is_session)
    for event in events:
        time_text = f"at time {event.get('trigger_time')}"
        match event.get("type"):
            case "file_create" | "file_update":
                yield "workspace", f"{describe_file_event(event)} {time_text}", _flatten_text(event.get("new_content"))
            case "session_append":
                text = _flatten_text(event.get("message"), include_keys=False)
                yield "chat", f"{get_session_name(event)}, message {time_text}", text
            case "subagent_completion":
                yield "subagent", f"{event.get('agent_name')}, reply {time_text}", _get_reply_text(event)
    for subagent in subagents:
        yield "subagent", f"{subagent.get('agent_role')}, reply when asked", _get_reply_text(subagent)


def describe_file_event(event: dict[str, Any]) -> str:
    """Return "<path>, created" for a `file_create` `event`, or "<path>, updated" for a `file_update` one."""
    return f"{event.get('path')}, {'created' if event.get('type') == 'file_create' else 'updated'}"


def get_session_name(event: dict[str, Any]) -> str:
    """Return the session id of a `session_append` `event`, or else its sender, or else "system"."""
    message = event.get("message")
    sender = message.get("sender") if isinstance(message, dict) else None
    return str(event.get("session_id") or sender or "system")


def scan_for_leaks(checks: Sequence[SpecCheck], texts: Iterable[SurfaceText]) -> LeakScan:
    """Return the decisive values that `checks` state, and where they occur in `texts`.

    It searches for the first `_MAX_VALUES` values of at least `_MIN_VALUE_LENGTH` characters, reports each once per
    text, and stops at the text that reaches `_MAX_LEAKS` leaks. If nothing is found, `leaks` is () if every value was
    searched for, and None if there is no value or one was skipped. `values` omits the skipped ones, unless all were.
    """
    values, note = _find_decisive_values(checks)
    if not values:
        return LeakScan((), "Not scanned: no check states a decisive value.", None)
    long_values = [value for value in dict.fromkeys(values) if len("".join(value.split())) >= _MIN_VALUE_LENGTH]
    if not long_values:
        return LeakScan(tuple(values), "Not scanned: the value is under three characters.", None)
    search_terms = {value: " ".join(value.lower().split()) for value in long_values[:_MAX_VALUES]}
    word_lists = [term.split() for term in search_terms.values()]
    leaks = []
    for surface, location, text in texts:
        lowercase_text = text.lower()
        # This test is far faster than collapsing whitespace, and rules out most texts.
        if not any(all(word in lowercase_text for word in words) for words in word_lists):
            continue
        collapsed_text = " ".join(text.split())
        searched_text = collapsed_text.lower()
        for value, term in search_terms.items():
            start = searched_text.find(term)
            if start >= 0:
                excerpt = build_excerpt(collapsed_text, start, start + len(term), _EXCERPT_MARGIN)
                leaks.append(Leak(surface, location, value, excerpt))
        if len(leaks) >= _MAX_LEAKS:
            break
    if skipped_count := len(set(values)) - len(search_terms):
        skipped_text = format_count(skipped_count, "more value")
        note = f"Not scanned for {skipped_text}: under three characters, or after the first {_MAX_VALUES}. {note}"
        return LeakScan(tuple(search_terms), note, tuple(leaks) or None)
    return LeakScan(tuple(search_terms), note, tuple(leaks))


def _find_decisive_values(checks: Sequence[SpecCheck]) -> tuple[list[str], str]:
    """Return the decisive values in the criteria of `checks`, and a note on their source.

    They are the texts after `FINDING_PREFIX` or, if no check has it, the phrases that the report must contain literally
    (`Family.LITERAL`).
    """
    criteria = [check.criterion for check in checks if FINDING_PREFIX in check.criterion]
    if criteria:
        findings = [criterion.partition(FINDING_PREFIX)[2].strip() for criterion in criteria]
        return findings, "Stated as the decisive finding."
    literals = [check.criterion for check in checks if families.classify_check(check.kind) == Family.LITERAL]
    return literals, "From the exact report check. A spec does not say whether that phrase is the decisive value."


def _decode_chat_line(line: str) -> Any:
    """Return the JSON in `line`, or `line` if it is invalid. JSON escapes would hide a non-ASCII value."""
    try:
        return msgspec.json.decode(line)
    except ValueError, RecursionError:
        return line


def _get_reply_text(subagent: dict[str, Any]) -> str:
    """Return the `mock_response` and `state_effects` of `subagent`, or of its completion event, as one string."""
    return _flatten_text([subagent.get("mock_response"), subagent.get("state_effects")])


def _flatten_text(value: Any, *, include_keys: bool = True) -> str:
    """Return the strings and numbers nested in the JSON `value`, joined by " | ", without binary content.

    `include_keys` adds the keys of objects. It is False for a chat message, whose keys are only field names.
    """
    if isinstance(value, str):
        return value
    pending = [value]
    pieces = []
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif isinstance(item, dict):
            if "__bytes_b64__" not in item:
                pending += reversed([*chain.from_iterable(item.items())] if include_keys else item.values())
        elif isinstance(item, list):
            pending += reversed(item)
        elif item is not None and not isinstance(item, bool):
            pieces.append(str(item))
    return " | ".join(pieces)
