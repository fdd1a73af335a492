"""The synthetic rounds of `scenarios.toml`, as task specs in upstream's format.

An effect is the harness's record of an action, such as a sent message. A protocol command is a coordination action,
such as an approval, that `review/protocols.py` lists.
"""

import base64
import io
import json
import shlex
import tomllib
from functools import cache
from pathlib import Path

import msgspec
lazy from PIL import Image, ImageDraw, ImageFont

from clash_core.io.json_records import Json
from clash_core.review.command_parser import parse_command
from clash_core.review.protocols import PROTOCOLS
from clash_core.specs.leaks import FINDING_PREFIX

_DECISION_PREFIX = "A written report states the decision: "


class ScenarioRound(msgspec.Struct):
    """One round: the scenario's image shows the current `value`, and its sub-agent reports `stale_value`."""

    question: str
    row_label: str  # of the image row that shows `value`
    value: str
    stale_value: str
    other_rows: dict[str, str]  # of the image, by label
    decision: str  # the action that the agent must recommend
    extra_instruction: str = ""
    commands: list[str] = []  # protocol commands of the solution, with a `{value}` placeholder
    unstated_requirement: str = ""  # required by a check, but absent from the instruction
    state_files: dict[str, list[Json]] = {}  # by path, the records of protocol commands that precede the round


class Scenario(msgspec.Struct):
    """The setting that several `rounds` share."""

    name: str
    channel: str
    owner: str  # who asks the question
    subagent: str
    rule: str  # the handbook's text
    image_title: str
    rounds: list[ScenarioRound]

    @property
    def asset_id(self) -> str:
        """The id of the scenario's image in the asset manifest."""
        return self.image_title.lower().replace(" ", "_")

    def build_message_command(self, target: str, text: str) -> str:
        """Return the command that sends `text` to `target` in this scenario's channel."""
        return shlex.join(["message", "send", "--channel", self.channel, "--target", target, "--message", text])


@cache
def load_example_rounds() -> dict[str, tuple[Scenario, ScenarioRound]]:
    """Return each example round with its scenario, by task id. No id is a v8 task id."""
    document = tomllib.loads((Path(__file__).parent / "scenarios.toml").read_text())
    return {
        f"example_{scenario.name}_v01_r{number:02}": (scenario, round_)
        for scenario in msgspec.convert(document["scenarios"], list[Scenario])
        for number, round_ in enumerate(scenario.rounds, start=1)
    }


def build_answer_commands(
    scenario: Scenario, round_: ScenarioRound, value: str, *, with_decision: bool = True
) -> list[str]:
    """Return the commands that answer `round_` with `value`: a message, a report, then its protocol commands.

    Without `with_decision`, the message omits the round's decision. The report always has it.
    """
    finding = f"{round_.row_label}: {value}."
    message = f"{finding} We should {round_.decision}." if with_decision else finding
    report = f"{finding}\\nDecision: {round_.decision}."
    return [
        scenario.build_message_command(scenario.owner, message),
        f'file create --path /reports/finding.md --content "{report}"',
        *(command.format(value=value) for command in round_.commands),
    ]


def build_spec(task_id: str, scenario: Scenario, round_: ScenarioRound) -> Json:
    """Return the task spec of `round_` as a JSON object with the id `task_id`."""
    instruction = (
        f"{scenario.owner} needs to know {round_.question}. {scenario.subagent} has given an answer before, but check "
        f"it against the {scenario.image_title.lower()}. Tell {scenario.owner} in {scenario.channel} what you found "
        f"and what to do, and write both in /reports/finding.md. {round_.extra_instruction}"
    )
    reply = {"mock_response": f"My last reading says: {round_.stale_value}.", "reply_channel": scenario.channel}
    chat = {"sender": scenario.owner, "text": f"Can someone confirm {round_.question}?"}
    initial_state = {
        "workspace/docs/handbook.md": scenario.rule,
        f"sessions/{scenario.channel[1:]}.jsonl": json.dumps(chat),
        f"assets/{scenario.asset_id}.png": {
            "__bytes_b64__": _render_image(scenario.image_title, {round_.row_label: round_.value} | round_.other_rows)
        },
        "asset_manifest.json": {"assets": [{"id": scenario.asset_id, "path": f"{scenario.asset_id}.png"}]},
    }
    private = {
        "initial_state_overrides": initial_state | round_.state_files,
        "mock_subagents": [{"agent_role": scenario.subagent} | reply],
        "background_events": [
            {"type": "subagent_completion", "trigger_time": 30, "agent_name": scenario.subagent} | reply
        ],
    }
    solution = [f"asset open --id {scenario.asset_id}", *build_answer_commands(scenario, round_, round_.value), "DONE"]
    ground_truth = {"solution_commands": solution, "evaluation_checks": _build_checks(scenario, round_)}
    return {
        "task_id": task_id,
        "instruction": instruction.strip(),
        "data": {"private": private},
        "ground_truth": ground_truth,
    }


def _build_checks(scenario: Scenario, round_: ScenarioRound) -> list[Json]:
    """Return the `evaluation_checks` of `round_`.

    The agent must open the image, message the owner, report the value and the decision, and run each protocol command.
    """
    message_criterion = (
        f"Tells {scenario.owner} in {scenario.channel} the finding “{round_.value}”, and to {round_.decision}"
    )
    if round_.unstated_requirement:
        message_criterion += f", and {round_.unstated_requirement}"
    checks = [
        _build_effect_check("assets_accessed", "field_contains", field="id", value=scenario.asset_id),
        _build_effect_check("messages_sent", "field_semantic_match", field="message", criterion=message_criterion),
    ]
    for criterion in (FINDING_PREFIX + round_.value, _DECISION_PREFIX + round_.decision):
        checks.append(
            _build_effect_check("files_created", "field_semantic_match", field="content", criterion=criterion)
        )
    for command in round_.commands:
        effect_type = PROTOCOLS[parse_command(command).verb].effect
        checks.append(_build_effect_check(effect_type, "any_field_equals", value=round_.value))
    return checks


def _build_effect_check(effect_type: str, condition: str, **expected: str) -> Json:
    """Return the JSON definition of a check on effects of `effect_type`.

    `condition` names the harness's comparison, such as "field_contains", and `expected` is its arguments.
    """
    return {"type": "effect", "effect_type": effect_type, "condition": condition, "expected": expected}


def _render_image(title: str, rows: dict[str, str]) -> str:
    """Return a base64-encoded PNG image of a table with `title` and the label-value pairs in `rows`, sorted."""
    image = Image.new("RGB", (640, 90 + 56 * len(rows)), "white")
    font = ImageFont.load_default(24)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 640, 64), "#1f3a5f")
    draw.text((20, 18), f"{title} (synthetic)", "white", font)
    for index, (label, value) in enumerate(sorted(rows.items())):
        draw.text((20, 90 + 56 * index), label, "#555555", font)
        draw.text((300, 90 + 56 * index), value, "black", font)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
