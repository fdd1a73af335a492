"""Removal of terminal escape sequences from text that is displayed or searched. The replay keeps the recorded text."""

import re

import msgspec

from clash_core.runs.trajectories import Step

# ECMA-48. `click.unstyle` removes only the first form, and leaves titles, hyperlinks and character set selection.
_ESCAPE_SEQUENCE = re.compile(
    r"""\x1b(?:
        \[ [0-?]*+ [ -/]*+ [@-~]                       # control sequence: color, cursor movement
      | [\]PX^_] [^\x07\x1b\n]*+ (?:\x07|\x1b\\)       # control string: title, hyperlink
      | [ -/]*+ [0-~]                                  # other escape: character set, reset
    )""",
    re.VERBOSE,
)


def strip_escapes(text: str) -> str:
    """Return `text` without terminal escape sequences."""
    return _ESCAPE_SEQUENCE.sub("", text) if "\x1b" in text else text


def strip_step_escapes(step: Step) -> Step:
    """Return `step` without terminal escape sequences in its command and output."""
    return msgspec.structs.replace(
        step,
        action=strip_escapes(step.action),
        stdout=strip_escapes(step.stdout),
        stderr=step.stderr and strip_escapes(step.stderr),
    )
