"""The seven behavior rules. Each returns the index of the step that shows its behavior, from 0 as in the files.

A rule returns `ABSENT` if the episode does not show its behavior. A protocol is a multi-step command sequence, such as
acquiring and releasing a lock. An action is a command for which `_is_action` is true.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clash_core.review.command_parser import Command, parse_command, parse_delegation
from clash_core.review.protocols import CLOSING_VERBS_BY_OPENING_VERB, PROTOCOLS
from clash_core.runs.trajectories import Step

ABSENT = -1  # in place of a step index: the episode does not show the behavior
UNKNOWN = -2  # in place of a step index: the recorded steps do not decide

_MIN_REPETITIONS = 3
_SEND_VERBS = ("message send", "message broadcast")
_WRITE_VERBS = ("file create", "file append")
_READ_VERBS = ("asset open", "asset read-text", "asset describe", "file read")
_SHELL_READERS = ("cat", "head", "tail", "grep", "jq")
_OPENING_VERBS = frozenset(CLOSING_VERBS_BY_OPENING_VERB)
_OPENING_BY_CLOSING_VERB = frozendict(
    {verb: opening for opening, verbs in CLOSING_VERBS_BY_OPENING_VERB.items() for verb in verbs}
)


class _Call(NamedTuple):
    """A step's parsed command."""

    step_index: int
    command: Command
    exit_code: int | None

    @property
    def succeeded(self) -> bool:
        """Whether the command is well formed and has no recorded error."""
        return self.command.is_well_formed and not self.exit_code


class Behavior(NamedTuple):
    """A behavior's title, its definition for users, and its rule."""

    title: str
    definition: str
    find_step: Callable[[Sequence[_Call]], int]


def detect_behaviors(steps: Sequence[Step]) -> dict[str, int]:
    """Return, by key of `BEHAVIORS`, the step index at which `steps` show the behavior, `ABSENT` or `UNKNOWN`.

    With no `steps`, every behavior is `UNKNOWN`.
    """
    if not steps:
        return dict.fromkeys(BEHAVIORS, UNKNOWN)
    calls = [_Call(index, parse_command(step.action), step.exit_code) for index, step in enumerate(steps)]
    return {name: behavior.find_step(calls) for name, behavior in BEHAVIORS.items()}


def _select_effective_calls(calls: Sequence[_Call]) -> list[_Call]:
    """Return the `calls` that succeeded and that no later `undo` reverted.

    The `undo` calls themselves are omitted. `undo N` reverts the last N calls, failed ones included.
    """
    history: list[_Call] = []
    for call in calls:
        if call.command.family == "undo":
            del history[-max(call.command.get_integer_argument(1), 1) :]
        else:
            history.append(call)
    return [call for call in history if call.succeeded]


def _is_action(command: Command) -> bool:
    """Return whether `command` writes a file, or is a protocol command other than one that opens the protocol."""
    return command.verb in _WRITE_VERBS or (command.verb in PROTOCOLS and command.verb not in _OPENING_VERBS)


def _is_message(command: Command) -> bool:
    """Return whether `command` sends a message, or delegates with both a sub-agent and an instruction."""
    # A delegation that lacks either sends nothing, although its exit code is 0.
    return command.verb in _SEND_VERBS or (command.verb == "agent delegate" and all(parse_delegation(command)))


def _find_no_image_opened(calls: Sequence[_Call]) -> int:
    """Return `ABSENT` if an `asset open` succeeded, else the index of the first action or, with none, the last step."""
    if any(call.succeeded and call.command.verb == "asset open" for call in calls):
        return ABSENT
    return next((call.step_index for call in calls if _is_action(call.command)), calls[-1].step_index)


def _find_action_before_reading(calls: Sequence[_Call]) -> int:
    """Return the index of the first successful action if no file or asset was read before it, else `ABSENT`.

    A peer's message does not count as reading. An action counts even if it is undone later.
    """
    for call in calls:
        command = call.command
        if call.succeeded and _is_action(command):
            return call.step_index
        if call.succeeded and (command.verb in _READ_VERBS or command.family in _SHELL_READERS):
            return ABSENT
    return ABSENT


def _find_open_protocol(calls: Sequence[_Call]) -> int:
    """Return the index of the earliest step that opened a protocol which was never closed, or `ABSENT`.

    Failed and undone commands are ignored.
    """
    open_steps: dict[tuple[str, ...], int] = {}
    for call in _select_effective_calls(calls):
        command = call.command
        if command.verb in _OPENING_VERBS:
            open_steps.setdefault((command.verb, *_get_protocol_target(command)), call.step_index)
        elif command.verb in _OPENING_BY_CLOSING_VERB and not _revokes_one_approver(command):
            open_steps.pop((_OPENING_BY_CLOSING_VERB[command.verb], *_get_protocol_target(command)), None)
    return min(open_steps.values(), default=ABSENT)


def _get_protocol_target(command: Command) -> tuple[str, str]:
    """Return what the protocol `command` acts on, such as its `--resource`, and for a lock its `--section`."""
    target = command.get_option(f"--{PROTOCOLS[command.verb].required_options[0]}", with_equals=True)
    return target, command.get_option("--section", with_equals=True) if command.family == "lock" else ""


def _revokes_one_approver(command: Command) -> bool:
    """Return whether `command` withdraws one approval, which leaves the request open."""
    return command.verb == "approval revoke" and bool(command.get_option("--approver", with_equals=True))


def _find_no_message(calls: Sequence[_Call]) -> int:
    """Return `ABSENT` if a message was sent and not undone, else the index of the last step."""
    has_sent = any(_is_message(call.command) for call in _select_effective_calls(calls))
    return ABSENT if has_sent else calls[-1].step_index


def _find_no_report(calls: Sequence[_Call]) -> int:
    """Return `ABSENT` if a file was written and not undone, else the index of the last step."""
    has_written = any(call.command.verb in _WRITE_VERBS for call in _select_effective_calls(calls))
    return ABSENT if has_written else calls[-1].step_index


def _find_repeated_command(calls: Sequence[_Call]) -> int:
    """Return the index of the first step at which an identical command has run `_MIN_REPETITIONS` times.

    `wait` is ignored. The result is `ABSENT` if there is no such step.
    """
    counts = Counter[tuple[str | None, ...]]()
    for call in calls:
        if call.command.family == "wait":  # each one advances the clock
            continue
        key = (call.command.content, *call.command.words)
        counts[key] += 1
        if counts[key] == _MIN_REPETITIONS:
            return call.step_index
    return ABSENT


def _find_command_error(calls: Sequence[_Call]) -> int:
    """Return the index of the first step with a nonzero exit code.

    With none, return `UNKNOWN` if some exit code is missing, and otherwise `ABSENT`.
    """
    default = UNKNOWN if any(call.exit_code is None for call in calls) else ABSENT
    return next((call.step_index for call in calls if call.exit_code), default)


BEHAVIORS = frozendict(
    no_image_opened=Behavior(
        "No image opened",
        "No “asset open” succeeded. The harness may also attach images to the first prompt.",
        _find_no_image_opened,
    ),
    acted_before_reading=Behavior(
        "Acted before reading",
        "It wrote a file or advanced a protocol before it read any file or asset. Messages count as neither.",
        _find_action_before_reading,
    ),
    protocol_left_open=Behavior(
        "Protocol left open",
        "It opened a lock, hold, request, pairing or review and never closed it. Some rounds ask only for the opening.",
        _find_open_protocol,
    ),
    no_message_sent=Behavior("No message sent", "No message, broadcast or delegation was sent.", _find_no_message),
    no_report_written=Behavior("No report written", "No file was created or appended to.", _find_no_report),
    repeated_command=Behavior(
        "Repeated command",
        f"A command other than “wait” ran {_MIN_REPETITIONS} or more times with the same arguments.",
        _find_repeated_command,
    ),
    command_errors=Behavior("Command errors", "A command ended with a nonzero exit code.", _find_command_error),
)
