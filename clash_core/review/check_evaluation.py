"""Evaluation of checks on replayed effects: the verdict of a code check, or the transcript for a judged check.

An effect is an event that a command causes, such as a sent message. A transcript is the text that the judge reads: one
field of each effect of one type, in numbered lines.
"""

import json
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from clash_core.review import protocols
from clash_core.review.judge.prompts import Question
from clash_core.review.replay import (
    ASSETS_ACCESSED,
    ASSETS_OPENED,
    FILES_CREATED,
    MESSAGES_SENT,
    Effect,
    EnvironmentState,
)
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag, Verdict
from clash_core.specs.checks import SpecCheck
from clash_core.specs.task import Task

_SUPPORTED_EFFECTS = frozenset({MESSAGES_SENT, FILES_CREATED, ASSETS_ACCESSED, ASSETS_OPENED, *protocols.EFFECTS})
_COUNT_OPERATORS = frozendict(count=operator.eq, count_equals=operator.eq, count_gte=operator.ge, count_lte=operator.le)
_NUMERIC_FIELDS = ("ttl", "ttl_seconds", "created_at")  # integers in the harness, text in an `Effect`
_STOP_WORDS = frozenset(
    re.findall(r"\w+", "the a an to for in on at by with of if their your my our his her its them you me us")
)
_PLURAL_SUFFIX = re.compile(r"(?<=.)(ies|es|(?<!s)s)$")


class EffectRule(NamedTuple):
    """A check on the agent's effects: some effect of the type `effect` must meet `condition` with `expected`.

    For example: "messages_sent", "field_contains", {"field": "message", "value": "45 ms"}. A count or existence
    condition applies to all those effects. `effect` is empty if the replay does not model the check.
    """

    effect: str
    condition: str
    expected: Any

    @property
    def is_judged(self) -> bool:
        """Whether the judge, rather than code, grades this check."""
        return self.condition == "field_semantic_match"

    def get(self, key: str, default: Any = "") -> Any:
        """Return the entry `key` of `expected`, or `default` if there is none."""
        return self.expected.get(key, default) if isinstance(self.expected, dict) else default


class RecordedVerdict(NamedTuple):
    """One check's recorded `Verdict`, and `Flag`s for whether the grader worked (`ok`) and called the judge."""

    verdict: int
    ok: int
    judge_invoked: int


def parse_rule(check: SpecCheck) -> EffectRule:
    """Return the rule in the JSON definition of `check`. Its `effect` is empty unless the replay models that effect."""
    definition = json.loads(check.content)
    effect = definition.get("effect_type") if definition.get("type") == "effect" else ""
    return EffectRule(
        effect=effect if effect in _SUPPORTED_EFFECTS else "",
        condition=definition.get("condition", "exists"),
        expected=definition.get("expected"),
    )


def get_recorded_verdicts(grading: Grading, task_id: str) -> dict[int, RecordedVerdict]:
    """Return the verdicts of the round `task_id` by check index, or {} if `grading` has no per-check verdicts."""
    if not grading.has_check_verdicts:
        return {}
    checks = grading.checks
    return {
        int(checks.index[row]): RecordedVerdict(checks.verdict[row], checks.ok[row], checks.judge_invoked[row])
        for row in grading.get_check_rows(task_id)
    }


def build_transcript(state: EnvironmentState, effect_type: str, field: str) -> list[tuple[Effect, str]]:
    """Return each effect of `effect_type` in `state`, with the numbered line that shows its `field` to the judge.

    An effect whose `field` is empty is omitted, but still consumes a line number.
    """
    lines = []
    for number, effect in enumerate(state.effects.get(effect_type, ()), start=1):
        if text := effect.fields.get(field, "").strip():
            lines.append((effect, f"[{number}] {_format_routing_prefix(effect.fields)}{text}"))
    return lines


def build_judge_text(state: EnvironmentState, rule: EffectRule) -> str:
    """Return the transcript of `state` that the judge receives for `rule`, as one string."""
    return "\n".join(line for _, line in build_transcript(state, rule.effect, rule.get("field")))


def build_question(state: EnvironmentState, rule: EffectRule) -> Question:
    """Return the judge's question for `rule` in `state`. Lone surrogates, which cannot be sent, become "?"."""
    return Question(
        criterion=str(rule.get("criterion")).encode(errors="replace").decode(),
        text=build_judge_text(state, rule).encode(errors="replace").decode(),
    )


def evaluate_code_check(rule: EffectRule, state: EnvironmentState, task: Task) -> bool | None:
    """Return whether `state` satisfies `rule`, or None if `rule` is judged or the replay does not model its effect.

    An expected count that is not an integer also gives None, and an unknown condition gives False. A field or time
    condition is satisfied by any one effect. `task` resolves the ids of assets, such as images.
    """
    if not rule.effect or rule.is_judged:
        return None
    effects = state.effects.get(rule.effect, [])
    if rule.condition in ("exists", "not_exists"):
        return bool(effects) == (rule.condition == "exists")
    if compare := _COUNT_OPERATORS.get(rule.condition):
        return bool(compare(len(effects), rule.expected)) if isinstance(rule.expected, int) else None
    return any(_satisfies_rule(effect, rule, task) for effect in effects)


def find_contradictions(
    state: EnvironmentState, task: Task, recorded_verdicts: Mapping[int, RecordedVerdict]
) -> Iterator[str]:
    """Yield a message for each check on which the replayed `state` contradicts `recorded_verdicts`.

    A code check is compared on its verdict, and a judged check on whether it had a transcript. Unknown values and code
    checks with a grader error are skipped. A replay with no contradiction is assumed to reproduce what the judge saw.
    """
    for check_index, recorded in recorded_verdicts.items():
        rule = parse_rule(task.spec.checks[check_index])
        if rule.is_judged and rule.effect:
            had_transcript = _infer_had_transcript(recorded)
            if had_transcript is None or had_transcript == bool(build_judge_text(state, rule)):
                continue
            if had_transcript:
                yield f"check {check_index} reached the judge, and the replay has no text for it"
            else:
                yield f"check {check_index} never reached the judge, and the replay has text for it"
        elif recorded.ok != Flag.NO and recorded.verdict != Verdict.UNKNOWN:
            replay_passed = evaluate_code_check(rule, state, task)
            if replay_passed is not None and replay_passed != (recorded.verdict == Verdict.PASS):
                yield f"check {check_index} {'failed' if replay_passed else 'passed'} on record, and not in the replay"


def _infer_had_transcript(recorded: RecordedVerdict) -> bool | None:
    """Return whether the harness had text to judge for the check `recorded`, or None if that is unknown."""
    if recorded.judge_invoked == Flag.UNKNOWN:
        return True if recorded.verdict == Verdict.PASS else None
    if recorded.judge_invoked == Flag.YES:
        return True
    return None if recorded.ok == Flag.NO else False  # a grader error can also prevent the call


def _satisfies_rule(effect: Effect, rule: EffectRule, task: Task) -> bool:
    """Return whether the single `effect` meets the field or time condition of `rule`. An unknown condition fails."""
    field = rule.get("field")
    value = rule.get("value", rule.expected)
    match rule.condition:
        case "field_equals":
            is_numeric = field in _NUMERIC_FIELDS and isinstance(value, int)
            return bool(effect.fields.get(field) == (str(value) if is_numeric else value))
        case "any_field_equals":
            expected = "" if value is None or isinstance(value, dict | list) else str(value).strip().lower()
            return bool(expected) and expected in (text.strip().lower() for text in effect.fields.values())
        case "field_contains" if rule.effect == ASSETS_ACCESSED:
            return task.assets.satisfies_check(effect.fields["id"], str(value))
        case "field_contains":
            return _contains_value(effect, rule)
        case "within_window":
            has_text_condition = field and value != ""
            return _is_within_window(effect, rule) and (not has_text_condition or _contains_value(effect, rule))
    return False


def _is_within_window(effect: Effect, rule: EffectRule) -> bool:
    """Return whether `effect` is in the inclusive time window of `rule`. A window without an end gives False."""
    earliest = rule.get("min_virtual_time", None)
    latest = rule.get("max_virtual_time", None)
    if isinstance(earliest, int | float) and effect.time < earliest:
        return False
    return isinstance(latest, int | float) and effect.time <= latest


def _contains_value(effect: Effect, rule: EffectRule) -> bool:
    """Return whether the field of `effect` that `rule` names contains the rule's value, ignoring case.

    In a message, the value's words must occur in order, with any gaps, ignoring stop words and plural suffixes. In any
    other effect, the value must be a substring.
    """
    expected = str(rule.get("value")).lower()
    text = effect.fields.get(rule.get("field"), "").lower()
    if rule.effect != MESSAGES_SENT:
        return expected in text
    remaining_words = _tokenize_text(text)
    return all(word in remaining_words for word in _tokenize_text(expected))  # `in` consumes the iterator


def _tokenize_text(text: str) -> Iterator[str]:
    """Yield the words of `text` without stop words and plural suffixes."""
    for word in re.findall(r"\w+", text):
        if word not in _STOP_WORDS:
            yield _PLURAL_SUFFIX.sub(lambda suffix: "y" if suffix[0] == "ies" else "", word)


def _format_routing_prefix(fields: Mapping[str, str]) -> str:
    """Return a prefix such as "From Ann to Bo in #ops: " for a message's `fields`, or "" if they have no routing.

    A recipient that equals the channel is omitted.
    """
    sender = fields.get("sender", "").strip()
    recipient = (fields.get("target") or fields.get("recipient", "")).strip()
    channel = fields.get("channel", "").strip()
    is_to_channel = bool(channel) and recipient.lstrip("#").lower() == channel.lstrip("#").lower()
    parts = []
    if sender:
        parts.append(f"from {sender}")
    if recipient and not is_to_channel:
        parts.append(f"to {recipient}")
    if channel:
        parts.append(f"in #{channel.removeprefix('#')}")
    routing = " ".join(parts)
    return f"{routing[0].upper()}{routing[1:]}: " if routing else ""
