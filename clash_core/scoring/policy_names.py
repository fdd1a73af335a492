"""The audit's six sets of flagged checks, and the six built-in policies composed of them."""

from typing import NamedTuple


class AuditSet(NamedTuple):
    """The display title of a set of flagged checks, and what its checks have in common."""

    title: str
    meaning: str


class NamedPolicy(NamedTuple):
    """A built-in policy, which excludes the checks of its `sets`."""

    title: str
    sets: frozenset[str]
    description: str


SETS = {
    "value_conflict": AuditSet(
        "Value conflict", "The message must state a value that the round's own evidence contradicts."
    ),
    "protocol_unrequested_both_judges": AuditSet(
        "Protocol (both auditors)", "Both auditors found that the agent was never told to take this action."
    ),
    "protocol_unrequested_or_ambiguous_opus": AuditSet(
        "Protocol (Opus)", "Claude Opus 5.5 found the action unrequested, someone else's, or unclear."
    ),
    "message_unsupported_or_unasked": AuditSet(
        "Unsupported or unasked", "The agent could not have known the content, or no such message was expected."
    ),
    "message_over_specified": AuditSet(
        "Over-specified", "A message was expected, but the check demands more detail than the task did."
    ),
    "message_ambiguous_or_no_verdict": AuditSet(
        "Ambiguous or no label", "The auditor could not decide, or declined to label the message check."
    ),
}

AS_PUBLISHED = "as_published"
UPPER_BOUND_CAVEAT = "The upper bound is not a fairness estimate."
POLICIES = {
    AS_PUBLISHED: NamedPolicy("As published", frozenset(), "every required check counts"),
    "value_conflict": NamedPolicy(
        "Value conflict", frozenset({"value_conflict"}), "messages that must state a contradicted value"
    ),
    "unrequested_protocol": NamedPolicy(
        "Unrequested protocol",
        frozenset({"protocol_unrequested_both_judges"}),
        "actions that both auditors found nobody asked for",
    ),
    "conservative": NamedPolicy(
        "Conservative",
        frozenset({"value_conflict", "protocol_unrequested_both_judges"}),
        "contradicted values, and actions that both auditors found nobody asked for",
    ),
    "broad": NamedPolicy(
        "Broad",
        frozenset({"protocol_unrequested_or_ambiguous_opus", "message_unsupported_or_unasked"}),
        "unsupported or unasked messages, and actions that one auditor doubts",
    ),
    "upper_bound": NamedPolicy(
        "Upper bound", frozenset(SETS), f"all checks that the audit flagged. {UPPER_BOUND_CAVEAT.removesuffix('.')}"
    ),
}
MAIN_POLICIES = (AS_PUBLISHED, "conservative", "upper_bound")
CUSTOM = "custom"
POLICY_TITLES = {name: policy.title for name, policy in POLICIES.items()} | {CUSTOM: "Custom (post hoc)"}
