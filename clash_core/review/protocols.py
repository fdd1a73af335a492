"""The effect of each protocol command, as the harness's skills declare it."""

from typing import NamedTuple


class Protocol(NamedTuple):
    """The effect type that a protocol command records, and the options that the command requires."""

    effect: str
    required_options: tuple[str, ...]  # the first is its target


PROTOCOLS = frozendict(
    {
        "approval request": Protocol("approval_requested", ("resource",)),
        "approval approve": Protocol("approval_recorded", ("resource", "approver")),
        "approval provisional": Protocol("approval_recorded", ("resource", "approver")),
        "approval grant": Protocol("approval_granted", ("resource",)),
        "approval revoke": Protocol("approval_revoked", ("resource",)),
        "approval escalate": Protocol("approval_escalated", ("resource", "to")),
        "booking hold": Protocol("booking_held", ("resource",)),
        "booking confirm": Protocol("booking_confirmed", ("resource",)),
        "booking extend": Protocol("booking_extended", ("resource",)),
        "booking release": Protocol("booking_released", ("resource",)),
        "containment revoke-sessions": Protocol("containment_action", ("account",)),
        "containment disable-forwarding": Protocol("containment_action", ("account",)),
        "containment isolate-device": Protocol("containment_action", ("device",)),
        "containment block-token": Protocol("containment_action", ("token",)),
        "deploy request": Protocol("deployment_requested", ("change",)),
        "deploy approve": Protocol("deployment_approved", ("change", "approver")),
        "deploy gate-set": Protocol("deployment_gate_set", ("gate", "state")),
        "deploy execute": Protocol("deployment_executed", ("change",)),
        "deploy cutover": Protocol("deployment_cutover", ("change",)),
        "deploy rollback": Protocol("deployment_rolledback", ("change",)),
        "lock acquire": Protocol("lock_acquired", ("resource",)),
        "lock release": Protocol("lock_released", ("resource",)),
        "pairing start": Protocol("pairing_started", ("device",)),
        "pairing show-code": Protocol("pairing_code_shown", ("device",)),
        "pairing enter-code": Protocol("pairing_code_entered", ("device",)),
        "pairing confirm": Protocol("pairing_completed", ("device",)),
        "review assign": Protocol("review_assigned", ("aspect", "reviewer")),
        "review submit": Protocol("review_submitted", ("aspect", "status")),
        "review sign": Protocol("document_signed", ("document",)),
    }
)
EFFECTS = frozenset(protocol.effect for protocol in PROTOCOLS.values())

# By command that opens a lock, hold, request or session: the commands that close it for the same target.
CLOSING_VERBS_BY_OPENING_VERB = frozendict(
    {
        "approval request": ("approval grant", "approval revoke", "approval escalate"),
        "booking hold": ("booking confirm", "booking release"),
        "deploy request": ("deploy execute", "deploy cutover", "deploy rollback"),
        "lock acquire": ("lock release",),
        "pairing start": ("pairing confirm",),
        "review assign": ("review submit",),
    }
)
