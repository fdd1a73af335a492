"""The behavior rules, on constructed commands and on upstream's 104 curated episodes."""

from collections import Counter

import pytest

from clash_core.analysis.behaviors.rules import ABSENT, BEHAVIORS, UNKNOWN, detect_behaviors
from clash_core.reference.release import get_bundled_release
from clash_core.runs.trajectories import Step

OPEN = "asset open --id chart"
WRITE = "file create --path /report.md --content done"
SEND = "message send --channel ops --target Avery --message hello"
ACQUIRE = "lock acquire --resource db"
REQUEST = "approval request --resource vault"


def build_steps(*commands):
    """Return a step for each of `commands`. A leading "!" gives it exit code 1."""
    return [Step(command.removeprefix("!"), "", None, int(command.startswith("!"))) for command in commands]


@pytest.mark.parametrize(
    ("behavior", "commands", "expected_step"),
    [
        ("no_image_opened", [OPEN, WRITE], ABSENT),
        ("no_image_opened", ["asset list", f"!{OPEN}", WRITE, SEND], 2),
        ("no_image_opened", ["asset list", "asset info --id chart"], 1),
        ("acted_before_reading", [SEND, "message search --query x", WRITE, OPEN], 2),
        ("acted_before_reading", [ACQUIRE, "file read --path /a", WRITE], ABSENT),
        ("acted_before_reading", ["!file read --path /a", "deploy execute --change c"], 1),
        ("protocol_left_open", [OPEN, ACQUIRE, WRITE], 1),
        ("protocol_left_open", [ACQUIRE, "lock release --resource=db"], ABSENT),
        ("protocol_left_open", [ACQUIRE, "lock release --resource other"], 0),
        ("protocol_left_open", [f"{ACQUIRE} --section a", "lock release --resource db"], 0),
        ("protocol_left_open", [ACQUIRE, "lock release --resource db", ACQUIRE], 2),
        ("protocol_left_open", [f"!{ACQUIRE}"], ABSENT),
        ("protocol_left_open", [ACQUIRE, "undo"], ABSENT),
        ("protocol_left_open", ["booking hold --resource a", "!booking confirm --resource a"], 0),
        ("protocol_left_open", ["booking hold --resource a", "booking release --resource a"], ABSENT),
        ("protocol_left_open", [REQUEST, "approval grant --resource vault"], ABSENT),
        ("protocol_left_open", [REQUEST, "approval revoke --resource vault --approver legal"], 0),
        ("protocol_left_open", ["deploy request --change c", "deploy cutover --change c"], ABSENT),
        ("protocol_left_open", ["pairing start --device d", "pairing show-code --device d"], 0),
        ("no_message_sent", [SEND], ABSENT),
        ("no_message_sent", ["agent delegate --agent Avery --instruction check it"], ABSENT),
        ("no_message_sent", [f"!{SEND}", "agent delegate --agent Avery", "message search --query x"], 2),
        ("no_report_written", ["echo done > /report.md"], ABSENT),
        ("no_report_written", [WRITE, "undo 1"], 1),
        ("repeated_command", [OPEN, SEND, OPEN, "asset  open --id 'chart'"], 3),
        ("repeated_command", [OPEN, OPEN, "wait 5", "wait 5", "wait 5"], ABSENT),
        ("repeated_command", [f"{WRITE} {index}" for index in range(3)], ABSENT),
        ("command_errors", [OPEN, f"!{SEND}"], 1),
        ("command_errors", [OPEN], ABSENT),
    ],
)
def test_detect_behaviors_commands_give_expected_step(behavior, commands, expected_step):
    """`expected_step` is the index of the command that shows `behavior`, or `ABSENT`."""
    assert detect_behaviors(build_steps(*commands))[behavior] == expected_step


def test_detect_behaviors_no_steps_gives_unknown():
    assert detect_behaviors([]) == dict.fromkeys(BEHAVIORS, UNKNOWN)


def test_detect_behaviors_missing_exit_code_leaves_errors_unknown():
    assert detect_behaviors([Step(OPEN, "", None, None)])["command_errors"] == UNKNOWN


def test_detect_behaviors_curated_traces_give_documented_counts():
    counts = Counter()
    for episode in get_bundled_release().curated:
        steps = detect_behaviors([Step(command, "", None, None) for command in episode.trace])
        counts.update(name for name, step in steps.items() if step > ABSENT)
    del counts["repeated_command"]  # a trace omits most arguments, so different commands look equal
    assert counts == {
        "no_image_opened": 4,
        "acted_before_reading": 1,
        "protocol_left_open": 17,
        "no_message_sent": 4,
        "no_report_written": 17,
    }
