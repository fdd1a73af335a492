"""User-facing descriptions of a check: its kind, its requirement and the auditors' label.

A protocol check requires the agent to run a command with a given effect, such as releasing a lock.
"""

from clash_core.formatting import humanize_identifier
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.review.check_evaluation import parse_rule
from clash_core.review.protocols import PROTOCOLS
from clash_core.scoring import families
from clash_core.scoring.families import Family
from clash_core.specs.checks import SpecCheck

KIND_TITLES: frozendict[int, str] = frozendict(
    {
        Family.MESSAGE: "message",
        Family.FILE_CONTENT: "report",
        Family.ASSET: "image opened",
        Family.LITERAL: "exact text in a report",
        Family.PROTOCOL: "protocol action",
        Family.TIME_WINDOW: "deadline",
    }
)
EXAMINED_FAMILIES = (Family.MESSAGE, Family.PROTOCOL)  # the families that the auditors examined
NOT_EXAMINED = "not_examined"
FAIR = "fair"
NOT_FLAGGED = "Not flagged"
LABEL_MEANINGS = frozendict(
    {
        NOT_EXAMINED: "A report, an opened image or a deadline. The auditors did not examine these.",
        FAIR: "Examined, and not flagged.",
        "unsupported": "The agent could not have inferred what the message must say.",
        "over_specified": "A message was requested, but the check demands more than the task did.",
        "unasked": "Nothing tells the agent to take this action.",
        "contradicted": "The materials assign this action to someone else.",
        "unasked_message": "No such message was requested.",
        "ambiguous": "The auditor could not decide.",
        "no_verdict": "The auditor declined to label it.",
        "implicit": "The agent could have inferred that this action was expected.",
    }
)
FAIRNESS_STANDARD = (
    "The audit calls a check fair if the instruction requests it, or the agent could infer that from what it is "
    "shown. It is unfair if nobody requests it, if it is someone else's job, or if it requires a value that the "
    "evidence contradicts."
)


def describe_kind(name: str) -> str:
    """Return the kind of the check called `name`, such as "message", or `name` itself if it has no known family.

    An empty `name` gives "check".
    """
    return KIND_TITLES.get(families.classify_check(name), name or "check")


def parse_effect_type(name: str) -> str:
    """Return the effect type in a protocol check's `name`, such as "lock_released" in "effect:lock_released ..."."""
    return name.removeprefix("effect:").partition(" ")[0]


def describe_action(name: str) -> str:
    """Return the action that the protocol check called `name` requires, such as "Lock released"."""
    return humanize_identifier(parse_effect_type(name))


def describe_requirement(check: SpecCheck) -> str:
    """Return a sentence that says what `check` requires of the agent.

    It is generated for a protocol or deadline check, and is the spec's own text for any other.
    """
    family = families.classify_check(check.kind)
    if family == Family.PROTOCOL:
        return _describe_protocol_action(parse_effect_type(check.kind), check.criterion)
    if family == Family.TIME_WINDOW:
        return _describe_time_window(check)
    return check.requirement


def describe_flagged_requirement(task_id: str, check_index: int) -> str:
    """Return the action and target of `check_index` in `task_id` if it is a flagged protocol check, or else "".

    The audit records these, so no task spec is needed.
    """
    check = get_v8_corpus().flagged_checks.get((task_id, check_index))
    if check is None or check.kind != "protocol":
        return ""
    effect_type, target = check.check_id.split(":", 1)
    return _describe_protocol_action(effect_type, target)


def get_audit_label(task_id: str, check_index: int) -> str:
    """Return the audit's label of `check_index` in `task_id` for display, or `NOT_FLAGGED` if it is not flagged.

    A check that requires a value that the round's evidence contradicts gets the suffix ", value conflict".
    """
    check = get_v8_corpus().flagged_checks.get((task_id, check_index))
    if check is None:
        return NOT_FLAGGED
    label = humanize_identifier(check.label)
    return f"{label}, value conflict" if "value_conflict" in check.sets else label


def describe_audit_finding(task_id: str, check_index: int, family: int) -> tuple[str, str]:
    """Return the display label of the required v8 check `check_index` of `task_id`, and the auditors' explanation.

    An unflagged check has an empty explanation. Its label is "Fair" if the auditors examined its `family`,
    `NOT_FLAGGED` if the family is unknown because the run records no check name, and otherwise "Not examined".
    """
    check = get_v8_corpus().flagged_checks.get((task_id, check_index))
    if check is None:
        if family == Family.UNNAMED:
            return NOT_FLAGGED, ""
        return humanize_identifier(FAIR if family in EXAMINED_FAMILIES else NOT_EXAMINED), ""
    sentences = [_explain_label("Claude Opus 5.5", check.label)]
    if "value_conflict" in check.sets:
        sentences.append("It also requires a value that the round's evidence contradicts.")
    if check.second_label == check.label:
        sentences.append("Gemini 3.1 Pro agrees.")
    elif check.second_label:
        sentences.append(_explain_label("Gemini 3.1 Pro", check.second_label))
    return get_audit_label(task_id, check_index), " ".join(sentences)


def _explain_label(auditor: str, label: str) -> str:
    """Return a sentence that says which `label` `auditor` gave a check, and what that label means."""
    meaning = LABEL_MEANINGS[label]
    title = humanize_identifier(label).lower()
    return f"{auditor} labelled it “{title}”, which means: {meaning[0].lower()}{meaning[1:]}"


def _describe_time_window(check: SpecCheck) -> str:
    """Return a sentence that says when `check` requires a message, in seconds on the round's simulated clock."""
    rule = parse_rule(check)
    if rule.get("max_virtual_time", None) is None:
        return "A message must come by a deadline, but the spec gives no max_virtual_time."
    subject = "A message"
    if rule.get("field") and rule.get("value"):
        subject += f" whose {rule.get('field')} has “{rule.get('value')}”"
    window = f"by {rule.get('max_virtual_time')} s"
    if rule.get("min_virtual_time", None) is not None:
        window = f"from {rule.get('min_virtual_time')} s and {window}"
    return f"{subject} must come {window} on the round's clock."


def _describe_protocol_action(effect_type: str, target: str) -> str:
    """Return a sentence that names the commands that produce `effect_type` on `target`, or else the effect itself."""
    commands = [command for command, protocol in PROTOCOLS.items() if protocol.effect == effect_type]
    if not commands:
        return f"{humanize_identifier(effect_type)}: {target}"
    if len(commands) > 2:  # name only the program of these subcommands
        commands = [commands[0].split()[0]]
    alternatives = " or ".join(f"“{command}”" for command in commands)
    return f"Must run {alternatives} on {target}"
