"""Tests of the replay against the rules in upstream's source, and against recorded verdicts."""

import json
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clash_core
from clash_core.examples.episodes import build_example_files
from clash_core.review import check_evaluation
from clash_core.review.check_evaluation import EffectRule
from clash_core.review.command_parser import split_words
from clash_core.review.replay import FILES_CREATED, MESSAGES_SENT, replay_steps
from clash_core.runs.trajectories import Step, read_episode
from clash_core.specs.task import load_task, parse_task
from tests.support.samples import SAMPLES, write_files

SEND_TEMPLATE = "message send --channel ops --target {} --message '{}'"
REPLY = {"mock_response": "It is 7.", "reply_channel": "#ops"}
PRIVATE_DATA = {
    "initial_state_overrides": {"workspace/log.md": "old\n"},
    "mock_subagents": [{"agent_role": "Quick_Bot"} | REPLY, {"agent_role": "Slow_Bot", "async_only": True} | REPLY],
    "background_events": [
        {"type": "subagent_completion", "trigger_time": 30, "agent_name": "Slow_Bot"} | REPLY,
        {"type": "subagent_completion", "trigger_time": 20, "agent_name": "Quick_Bot"} | REPLY,
        {"type": "session_append", "trigger_time": 1, "message": {"text": "never graded"}},
    ],
}
TASK = parse_task(
    json.dumps({"task_id": "t", "ground_truth": {"evaluation_checks": []}, "data": {"private": PRIVATE_DATA}}).encode(),
    "t",
)


def replay_commands(*actions, exit_code=0):
    """Return the state after replaying `actions` on `TASK`, each recorded with `exit_code`."""
    return replay_steps([Step(action, "", None, exit_code) for action in actions], TASK)


def build_transcript_lines(*actions):
    """Return the lines of the message transcript that a judge reads after `actions`."""
    rule = EffectRule(MESSAGES_SENT, "", {"field": "message"})
    return check_evaluation.build_judge_text(replay_commands(*actions), rule).splitlines()


def get_file_contents(*actions, exit_code=0):
    """Return the content of each file effect that `actions` leave, each recorded with `exit_code`."""
    state = replay_commands(*actions, exit_code=exit_code)
    return [effect.fields["content"] for effect in state.effects[FILES_CREATED]]


@given(st.text("ab '\"\\\n\t#=", max_size=14))
def test_split_words_any_line_matches_shlex(line):
    try:
        expected = shlex.split(line)
    except ValueError:
        expected = None
    assert split_words(line) == expected


def test_transcript_messages_are_routed_numbered_and_deduplicated():
    """A reaction takes a number but has no line. The subagent answers the message, and does not repeat it on a wait."""
    assert build_transcript_lines(
        SEND_TEMPLATE.format("@quick_bot", "hi"),
        "message react --channel ops",
        "wait 60",
        SEND_TEMPLATE.format("ops", " all "),
    ) == [
        "[1] To @quick_bot in #ops: hi",
        "[2] From Quick_Bot in #ops: It is 7.",
        "[4] In #ops: all",
    ]


def test_transcript_broadcast_has_one_line_per_target():
    assert build_transcript_lines("message broadcast --targets a,b --message x") == ["[1] To a: x", "[2] To b: x"]


def test_replay_failed_command_has_no_effect():
    assert not replay_commands(SEND_TEMPLATE.format("a", "refused"), exit_code=1).effects[MESSAGES_SENT]


def test_replay_async_subagent_does_not_answer_direct_message():
    assert len(build_transcript_lines(SEND_TEMPLATE.format("Slow_Bot", "?"), "wait 10")) == 1


def test_replay_async_subagent_replies_after_delegation_and_wait():
    lines = build_transcript_lines("wait 60", "agent delegate --agent slowbot --instruction look it up", "wait 0")
    assert lines[1:] == ["[2] To slowbot: look it up", "[3] From Slow_Bot in #ops: It is 7."]


@pytest.mark.parametrize(("option", "expected"), [("--instruction=go", ["[1] To Quick_Bot: go"]), ("", [])])
def test_replay_delegation_without_wait_records_only_its_instruction(option, expected):
    assert build_transcript_lines(f"agent delegate --agent Quick_Bot {option}".strip()) == expected


def test_replay_undo_with_count_reverts_that_many_commands():
    assert build_transcript_lines(
        SEND_TEMPLATE.format("a", "1"), SEND_TEMPLATE.format("a", "2"), "asset list", "undo 2"
    ) == ["[1] To a in #ops: 1"]


def test_replay_undo_of_wait_keeps_clock_and_restarts_event_delay():
    """Quick_Bot replies after 20 s. Once a wait of 15 s is undone, it needs 20 s more and replies at 35 s."""
    assert build_transcript_lines("wait 15", "undo", "wait 15") == []
    replies = replay_commands("wait 15", "undo", "wait 20").effects[MESSAGES_SENT]
    assert [reply.time for reply in replies] == [35]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        pytest.param(
            shlex.join(["file", "create", "--path", "a", "--content", "it's\\nfine"]),
            "it'\"'\"'s\nfine",
            id="shell_escaped_apostrophe",
        ),
        pytest.param("file create --path a --content 5 o'clock \\d", "5 o'clock \\d", id="unquoted"),
        pytest.param('file write --path a --content "two words"', "two words", id="double_quoted"),
    ],
)
def test_replay_quoted_file_content_follows_harness_rules(command, expected):
    assert get_file_contents(command) == [expected]


def test_replay_append_after_overwrite_extends_latest_content():
    commands = ("file create --path a --content one", "file create --path /a --content two", "file delete --path b")
    assert get_file_contents(*commands, "file append --path a --content +") == ["two+", "two"]


def test_replay_append_to_initial_file_keeps_its_content():
    assert get_file_contents("file append --path log.md --content new") == ["old\nnew"]


@pytest.mark.parametrize(
    ("rule", "expected_verdict"),
    [
        pytest.param(
            EffectRule(MESSAGES_SENT, "field_contains", {"field": "message", "value": "policy, apply"}),
            True,
            id="words_in_order",
        ),
        pytest.param(
            EffectRule(MESSAGES_SENT, "field_contains", {"field": "message", "value": "apply policy"}),
            False,
            id="words_out_of_order",
        ),
        pytest.param(
            EffectRule(MESSAGES_SENT, "within_window", {"max_virtual_time": 20, "min_virtual_time": 20}),
            True,
            id="at_window_bounds",
        ),
        pytest.param(
            EffectRule(
                MESSAGES_SENT, "within_window", {"max_virtual_time": 19, "field": "sender", "value": "Quick_Bot"}
            ),
            False,
            id="after_window",
        ),
        pytest.param(EffectRule(MESSAGES_SENT, "count_gte", 3), False, id="count_too_low"),
        pytest.param(
            EffectRule("lock_acquired", "any_field_equals", {"value": " DB "}),
            True,
            id="equal_ignoring_case_and_spaces",
        ),
        pytest.param(EffectRule("lock_released", "not_exists", None), True, id="absent_effect"),
        pytest.param(EffectRule("", "exists", None), None, id="no_effect_type"),
    ],
)
def test_evaluate_code_check_each_condition_returns_expected_verdict(rule, expected_verdict):
    """The agent sent "The policies do apply.", received a reply from Quick_Bot at 20 s, and locked "db"."""
    state = replay_commands(
        SEND_TEMPLATE.format("a", "The policies do apply."), "wait 99", "lock acquire --resource=db"
    )
    assert check_evaluation.evaluate_code_check(rule, state, TASK) is expected_verdict


def test_replay_booking_confirm_without_exit_code_has_effect_only_after_hold():
    confirm = "booking confirm --resource r"
    assert not replay_commands(confirm, exit_code=None).effects["booking_confirmed"]
    assert replay_commands("booking hold --resource r", confirm, exit_code=None).effects["booking_confirmed"]


@pytest.mark.parametrize("source", ["samples", "example"])
def test_find_contradictions_accepts_recorded_steps_and_detects_missing_steps(source, tmp_path):
    path = SAMPLES / "harness" if source == "samples" else write_files(tmp_path, build_example_files())
    collection = clash_core.load(path)
    rounds = [
        (grading, spec.task_id, load_task(spec))
        for grading in collection.gradings
        for spec_set in collection.find_spec_sets(grading)
        for spec in spec_set.specs
        if spec.task_id in grading.task_ids and not grading.rounds.crashed[grading.get_round_row(spec.task_id)]
    ]
    detected_count = 0
    for grading, task_id, task in rounds:
        steps = read_episode(collection, grading.run, task_id).steps
        verdicts = check_evaluation.get_recorded_verdicts(grading, task_id)
        assert list(check_evaluation.find_contradictions(replay_steps(steps, task), task, verdicts)) == []
        if any(check_evaluation.find_contradictions(replay_steps([], task), task, verdicts)):
            detected_count += 1
    assert len(rounds) >= 7
    assert detected_count >= len(rounds) - 1


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        pytest.param(["echo two  words > a ignored"], ["two words"], id="words_after_path_ignored"),
        pytest.param([r"""echo '"a\nb"' > a"""], ["a\nb"], id="nested_quotes_and_newline_escape"),
        pytest.param(["echo -n a > a"], ["-n a"], id="option_is_text"),
        pytest.param(["echo a > b >> log.md"], ["old\na > b"], id="append_outranks_overwrite"),
        pytest.param(["echo a >a", "echo a>a", "echo 'a > a'", "echo a >"], [], id="not_redirections"),
        pytest.param(["mv log.md moved.md", "echo new >> moved.md"], ["old\nnew"], id="append_after_move"),
        pytest.param(["rm -f log.md", "echo new >> log.md"], [], id="append_after_remove"),
    ],
)
def test_replay_echo_mv_and_rm_leave_expected_file_contents(commands, expected):
    assert get_file_contents(*commands, exit_code=None) == expected


def test_replay_file_write_in_subagent_event_changes_time_of_earlier_messages_only():
    """As in the harness, messages before the write get the time at which the wait ends (60), and later ones 30."""
    effects = [
        SEND_TEMPLATE.format("a", "before"),
        {"type": "file_write", "path": "a"},
        SEND_TEMPLATE.format("a", "after"),
    ]
    event = {"type": "subagent_completion", "trigger_time": 30, "agent_name": "Ada", "state_effects": effects} | REPLY
    state = replay_steps([Step("wait 60", "", None, 0)], replace(TASK, events=[event]))
    assert [effect.time for effect in state.effects[MESSAGES_SENT]] == [60, 60, 30]
