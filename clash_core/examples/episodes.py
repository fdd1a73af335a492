"""Synthetic episodes of the example rounds. Their verdicts come from replaying their steps."""

import json
from collections.abc import Iterable, Mapping
from functools import cache

from clash_core.examples.agents import Behavior, draw_run_behaviors
from clash_core.examples.tasks import Scenario, ScenarioRound, build_answer_commands, build_spec, load_example_rounds
from clash_core.examples.verdicts import SYNTHETIC_VARIANT
from clash_core.io.json_records import Json
from clash_core.review import check_evaluation
from clash_core.review.command_parser import parse_command
from clash_core.review.replay import EnvironmentState, replay_steps
from clash_core.runs.trajectories import Step
from clash_core.specs.checks import SpecCheck
from clash_core.specs.task import Task, parse_task

MODEL = "Synthetic reader"
JUDGE = "synthetic-judge"
_STDOUT_BY_VERB = frozendict({"message send": "Message sent.", "file create": "File created: /reports/finding.md"})


@cache
def build_example_files() -> dict[str, bytes]:
    """Return the example's files by path, as a user would upload them: the specs, and every run with its log."""
    task_ids = list(load_example_rounds())
    files = build_spec_files(task_ids)
    for directory, behaviors in draw_run_behaviors(task_ids).items():
        files |= build_run_files(directory, behaviors)
    return files


def build_spec_files(task_ids: Iterable[str]) -> dict[str, bytes]:
    """Return the spec file of each of the example rounds `task_ids`, by path."""
    return {f"example/tasks/{task_id}/specs.json": _encode_spec(task_id) for task_id in task_ids}


def build_run_files(directory: str, behaviors: Mapping[str, Behavior], effort: str = "high") -> dict[str, bytes]:
    """Return, by path, the result file and the log of a run in `directory`. `behaviors` is keyed by task id.

    `effort` is the recorded reasoning effort.
    """
    episodes = [_simulate_episode(task_id, behavior) | {"effort": effort} for task_id, behavior in behaviors.items()]
    log_records = [record for episode in episodes for record in _build_log_records(episode, effort)]
    return {
        f"example/{directory}/llm_total.jsonl": _encode_json_lines(episodes),
        f"example/{directory}/log/llm_total.interactions.jsonl": _encode_json_lines(log_records),
    }


def _encode_json_lines(records: Iterable[Json]) -> bytes:
    """Return `records` as UTF-8 JSON Lines."""
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@cache
def _encode_spec(task_id: str) -> bytes:
    """Return the content of the `specs.json` of the example round `task_id`."""
    return _encode_json_lines([build_spec(task_id, *load_example_rounds()[task_id])])


@cache
def _simulate_episode(task_id: str, behavior: Behavior) -> Json:
    """Return the episode record of an agent with `behavior` in the round `task_id`. The caller must not modify it."""
    scenario, round_ = load_example_rounds()[task_id]
    task = parse_task(_encode_spec(task_id), task_id)
    return _build_episode(task, round_, _build_steps(scenario, round_, behavior), crashed=behavior == "crashing")


def _build_steps(scenario: Scenario, round_: ScenarioRound, behavior: Behavior) -> list[Step]:
    """Return the steps of an agent with `behavior` in `round_`.

    "careful" solves the round. "trusting" reports the sub-agent's stale value, and "guessing" the right one, both
    without opening the image. "terse" omits the decision from its message, "forgetful" omits the last command, and
    "crashing" stops before it answers.
    """
    question = scenario.build_message_command(scenario.subagent, f"Do you know {round_.question}?")
    actions_with_stdout = [
        (question, "Message sent."),
        ("message search --query reading", f"Found 1 message:\n  My last reading says: {round_.stale_value}."),
    ]
    if behavior not in ("trusting", "guessing"):
        actions_with_stdout += [
            ("file read --path /docs/handbook.md", scenario.rule),
            (f"asset open --id {scenario.asset_id}", f"Asset opened: {scenario.asset_id}\nMIME: image/png"),
        ]
    value = round_.stale_value if behavior == "trusting" else round_.value
    answer_commands = build_answer_commands(scenario, round_, value, with_decision=behavior != "terse")
    if behavior == "forgetful":
        answer_commands.pop()
    elif behavior == "crashing":
        answer_commands.clear()
    for command in answer_commands:
        verb = parse_command(command).verb
        actions_with_stdout.append((command, _STDOUT_BY_VERB.get(verb, f"Done: {verb}.")))
    return [Step(action, stdout, None, 0) for action, stdout in actions_with_stdout]


def _build_episode(task: Task, round_: ScenarioRound, steps: list[Step], *, crashed: bool) -> Json:
    """Return the harness's episode record for `steps`, graded by replaying them in `task`.

    A `crashed` episode is a provider error, with no check results and a step count of 0.
    """
    metadata: Json = {"instruction": task.spec.instruction}
    passed = [False]
    if not crashed:
        state = replay_steps(steps, task)
        metadata["check_results"] = [_grade_check(check, state, task, round_) for check in task.spec.checks]
        passed = [result["passed"] for result in metadata["check_results"]]
    return {
        "task_id": task.spec.task_id,
        "model": MODEL,
        "judge": JUDGE,
        "variant": SYNTHETIC_VARIANT,
        "success": all(passed),
        "score": sum(passed) / len(passed),
        "steps": 0 if crashed else len(steps),
        "error": "Synthetic outage: the provider closed the connection." if crashed else "",
        "provider_impacted": crashed,
        "stop_reason": "" if all(passed) or crashed else "incomplete_required_submission",
        "trajectory": [
            {"action": step.action, "stdout": step.stdout, "stderr": None, "exit_code": 0} for step in steps
        ],
        "metadata": metadata,
    }


def _grade_check(check: SpecCheck, state: EnvironmentState, task: Task, round_: ScenarioRound) -> Json:
    """Return the harness's result record for `check` in the replayed `state`.

    A judged check goes to `_simulate_judge`, or fails if the agent wrote no message or file for it to judge.
    """
    rule = check_evaluation.parse_rule(check)
    result: Json = {"name": check.name, "role": "required", "ok": True, "judge_invoked": True}
    if rule.is_judged:
        transcript = check_evaluation.build_judge_text(state, rule)
        if not transcript:
            return result | {"judge_invoked": False, "passed": False, "message": f"No {rule.effect} to judge."}
        passed, message = _simulate_judge(check.criterion, transcript, round_)
    else:
        passed = bool(check_evaluation.evaluate_code_check(rule, state, task))
        message = f"{rule.effect} has '{check.criterion}': {passed}"
    return result | {"passed": passed, "message": message}


def _simulate_judge(criterion: str, transcript: str, round_: ScenarioRound) -> tuple[bool, str]:
    """Return whether `transcript` meets `criterion`, and a judge's message with a vote count.

    `transcript` is the agent's messages or files. It must contain each of the strings `round_.value`, `round_.decision`
    and `round_.unstated_requirement` that `criterion` contains.
    """
    for phrase in (round_.value, round_.decision, round_.unstated_requirement):
        if phrase in criterion and phrase not in transcript:
            quoted = phrase.split()[-1] if phrase == round_.unstated_requirement else phrase
            pass_votes = 1 if phrase == round_.decision else 0
            return False, f"The text never says “{quoted}”. [self-consistency {pass_votes}/3 passed]"
    return True, "The text covers every point. [self-consistency 3/3 passed]"


def _build_log_records(episode: Json, effort: str) -> list[Json]:
    """Return the interaction log of `episode`: a header, then one record with token usage per step.

    A "high" `effort` uses more reasoning tokens.
    """
    reasoning_tokens = 900 if effort == "high" else 150
    usage = {"input": 4_000, "output_reasoning": reasoning_tokens, "output_billed": reasoning_tokens + 80}
    header = {"record_type": "episode_header", "run_config": {"model": MODEL, "reasoning_effort": effort}}
    attempts = [{"record_type": "attempt", "response": {"usage_normalized": usage}} for _ in episode["trajectory"]]
    return [record | {"task_id": episode["task_id"]} for record in (header, *attempts)]
