"""The state of the harness's protocol commands, and the transition that each command requests.

A protocol is a simulated workflow with preconditions, such as holding and then confirming a booking. Here, "family" is
a command's first word, such as "booking", and not a check family. A record is one JSON object of a protocol's state.
"""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from clash_core.io.json_records import Json
from clash_core.review.command_parser import Command
from clash_core.review.protocols import PROTOCOLS

type RecordKey = tuple[str, ...]  # the family, the record's kind, then the values that identify it
type ProtocolState = dict[RecordKey, Json]  # records are never mutated, so a shallow copy is a snapshot

_DEFAULT_HOLDER = "coordinator"
_DEFAULT_TTL_SECONDS = 300
_UNRESTRICTED_SCOPES = ("", "all", "*")
_GATE_STATES = ("ready", "pending", "failed", "stale", "expired")
_CONTROL_POINTS = {
    "revoke-sessions": "sessions",
    "disable-forwarding": "forwarding",
    "isolate-device": "device",
    "block-token": "token",
}
# By family and kind, the fields that identify an initial record. An empty kind matches every record of the family.
_KEY_FIELDS = {
    ("approval", "request"): ("resource",),
    ("approval", "approval"): ("resource", "approver_role"),
    ("booking", ""): ("resource",),
    ("containment", ""): ("point",),
    ("deploy", "deployment"): ("change",),
    ("deploy", "gate"): ("gate",),
    ("lock", ""): ("resource", "section"),
    ("pairing", ""): ("device",),
    ("review", "aspect"): ("aspect",),
}


class Transition(NamedTuple):
    """What a protocol command does if it succeeds: its effect's fields, and the records to store (None deletes one)."""

    is_allowed: bool  # whether its preconditions hold
    fields: Mapping[str, object] | None  # None if it succeeds without an effect
    updates: Mapping[RecordKey, Json | None] = frozendict()


class _Call(NamedTuple):
    """A protocol command, with the state and the virtual time in seconds (`clock`) at which it runs.

    `action` is its second word, such as "hold". `target` is the value of its first required option, such as a resource.
    """

    command: Command
    action: str
    target: str
    state: ProtocolState
    clock: int

    def get_option(self, name: str) -> str:
        """Return the value of the option `--name`, or "" if it is absent."""
        return self.command.get_option(f"--{name}", with_equals=True)

    def get_ttl(self, default: object = _DEFAULT_TTL_SECONDS) -> object:
        """Return the `--ttl` option in seconds, or `default` if it is missing or invalid."""
        with suppress(ValueError):
            return int(self.get_option("ttl"))
        return default

    def find_records(self, *key_prefix: str) -> ProtocolState:
        """Return the records whose key starts with `key_prefix`."""
        return {key: record for key, record in self.state.items() if key[: len(key_prefix)] == key_prefix}

    def is_expired(self, record: Json, start_field: str = "created_at", ttl_field: str = "ttl") -> bool:
        """Return whether the clock has reached the start time of `record` plus its time to live.

        `start_field` and `ttl_field` are their keys. A record without a numeric time to live never expires.
        """
        start = record.get(start_field, 0)
        ttl = record.get(ttl_field)
        return isinstance(start, int | float) and isinstance(ttl, int | float) and self.clock >= start + ttl


def load_protocol_state(state_files: Mapping[str, Any]) -> ProtocolState:
    """Return the protocol records that exist before the first command, from the `<family>.json` of `state_files`.

    Of several records with the same `RecordKey`, the first is kept. Malformed entries are skipped.
    """
    state: ProtocolState = {}
    for (family, kind), key_fields in _KEY_FIELDS.items():
        for record in _parse_records(state_files.get(f"{family}.json"), family):
            if not kind or record.get("kind") == kind:
                state.setdefault((family, kind, *(str(record.get(name, "")) for name in key_fields)), record)
    return state


def compute_transition(command: Command, state: ProtocolState, clock: int) -> Transition:
    """Return what `command`, whose verb is in `PROTOCOLS`, does to `state` at `clock` virtual seconds.

    `state` is not modified. A malformed command, or one that lacks a required option, is not allowed.
    """
    family, action = command.verb.split()
    values = [command.get_option(f"--{name}", with_equals=True) for name in PROTOCOLS[command.verb].required_options]
    transition = _HANDLERS[family](_Call(command, action, values[0], state, clock))
    return transition._replace(is_allowed=transition.is_allowed and command.is_well_formed and all(values))


def _parse_records(content: object, family: str) -> list[Json]:
    """Return the JSON objects in `content`: a list, an object with one under `family`, or the JSON text of either.

    Any other `content` gives [].
    """
    if isinstance(content, str):
        with suppress(ValueError, RecursionError):
            content = msgspec.json.decode(content)
    records = content.get(family) if isinstance(content, dict) else content
    return [record for record in records if isinstance(record, dict)] if isinstance(records, list) else []


def _handle_approval(call: _Call) -> Transition:
    """Return the transition of an `approval` command. Only `grant` has a precondition: see `_can_grant`.

    Revoking without an approver deletes the request and all its approvals. If no record is deleted, `fields` is None.
    """
    request_key = ("approval", "request", call.target)
    approver = call.get_option("approver")
    approval_key = ("approval", "approval", call.target, approver)
    request = call.state.get(request_key)
    requested_scope = (request or {}).get("scope", "")
    fields: Json = {"resource": call.target}
    match call.action:
        case "request":
            roles = [role.strip() for role in call.get_option("approvers").split(",") if role.strip()]
            fields["scope"] = call.get_option("scope")
            updates: dict[RecordKey, Json] = {request_key: fields | {"approvers": roles}}
            return Transition(True, fields | {"approvers": ", ".join(roles)}, updates)
        case "approve" | "provisional":
            fields["scope"] = call.get_option("scope") or requested_scope
            fields["status"] = "approved" if call.action == "approve" else "provisional"
            fields["ttl_seconds"] = call.get_ttl()
            updates = {approval_key: fields | {"granted_at": call.clock}}
            return Transition(True, fields | {"approver": approver}, updates)
        case "grant":
            return Transition(request is not None and _can_grant(call, request), fields | {"scope": requested_scope})
        case "revoke":
            keys = [approval_key] if approver else [request_key, *call.find_records(*approval_key[:3])]
            deleted = dict.fromkeys(key for key in keys if key in call.state)
            return Transition(True, fields | {"approver": approver} if deleted else None, deleted)
    return Transition(True, fields | {"to": call.get_option("to")})


def _can_grant(call: _Call, request: Json) -> bool:
    """Return whether each approver of `request` has given an unexpired approval whose `scope` string matches.

    A scope in `_UNRESTRICTED_SCOPES` matches any other. The approvers default to all who have given an unexpired
    approval, and must not be empty.
    """
    scopes_by_role = {
        key[-1]: record.get("scope", "")
        for key, record in call.find_records("approval", "approval", call.target).items()
        if record.get("status") in ("approved", "provisional")
        and not call.is_expired(record, "granted_at", "ttl_seconds")
    }
    approvers = request.get("approvers")
    roles = list(map(str, approvers)) if approvers and isinstance(approvers, list) else list(scopes_by_role)
    if not roles or any(role not in scopes_by_role for role in roles):
        return False
    scope = request.get("scope", "")
    if scope in _UNRESTRICTED_SCOPES:
        return True
    return all(scopes_by_role[role] in (scope, *_UNRESTRICTED_SCOPES) for role in roles)


def _handle_booking(call: _Call) -> Transition:
    """Return the transition of a `booking` command.

    `hold` fails if another holder has an active hold. `confirm` and `extend` need an active hold, and `confirm` must
    not name another holder. `release` always succeeds.
    """
    key = ("booking", "", call.target)
    hold = call.state.get(key, {})
    is_active = key in call.state and hold.get("status") != "released" and not call.is_expired(hold)
    holder = call.get_option("holder")
    fields: Json = {"resource": call.target}
    match call.action:
        case "hold":
            fields |= {"holder": holder or _DEFAULT_HOLDER, "ttl": call.get_ttl(), "created_at": call.clock}
            return Transition(not is_active or hold.get("holder") == fields["holder"], fields, {key: fields})
        case "confirm":
            fields["holder"] = hold.get("holder", holder)
            return Transition(is_active and holder in ("", hold.get("holder")), fields)
        case "extend":
            fields["ttl"] = call.get_ttl(hold.get("ttl"))
            return Transition(is_active, fields, {key: hold | fields | {"created_at": call.clock}})
    return Transition(True, fields, {key: None})


def _handle_containment(call: _Call) -> Transition:
    """Return the transition of a `containment` action, such as `block-token`. Each succeeds once over all targets."""
    point = _CONTROL_POINTS[call.action]
    key = ("containment", "", point)
    fields = {"point": point, "verb": call.action, "target": call.target}
    return Transition(call.state.get(key, {}).get("status") != "contained", fields, {key: {"status": "contained"}})


def _handle_deploy(call: _Call) -> Transition:
    """Return the transition of a `deploy` command.

    A gate is a named readiness condition, which `gate-set` sets to one of `_GATE_STATES`. `execute` and `cutover` need
    a requested deployment, and `cutover` also needs at least one gate, with all gates ready.
    """
    key = ("deploy", "deployment", call.target)
    fields = {"change": call.target}
    match call.action:
        case "request":
            return Transition(True, fields, {key: fields})
        case "approve":
            return Transition(True, fields | {"approver": call.get_option("approver")})
        case "gate-set":
            gate = {"gate": call.target, "state": call.get_option("state")}
            return Transition(gate["state"] in _GATE_STATES, gate, {("deploy", "gate", call.target): gate})
        case "execute":
            return Transition(key in call.state, fields)
        case "cutover":
            gates = call.find_records("deploy", "gate").values()
            is_ready = bool(gates) and all(record.get("state") == "ready" for record in gates)
            return Transition(key in call.state and is_ready, fields)
    return Transition(True, fields)


def _handle_lock(call: _Call) -> Transition:
    """Return the transition of a `lock` command. `acquire` fails if another holder has the resource's section."""
    fields = {"resource": call.target, "section": call.get_option("section")}
    key = ("lock", "", *fields.values())
    if call.action == "release":
        return Transition(True, fields, {key: None})
    fields["holder"] = call.get_option("holder") or _DEFAULT_HOLDER
    return Transition(key not in call.state or call.state[key].get("holder") == fields["holder"], fields, {key: fields})


def _handle_pairing(call: _Call) -> Transition:
    """Return the transition of a `pairing` command.

    The order must be `start`, `show-code`, `enter-code` and `confirm`, before the session expires. An entered code must
    equal the shown one, which by default is derived from the device.
    """
    key = ("pairing", "", call.target)
    session = call.state.get(key, {})
    stage = "expired" if call.is_expired(session) else session.get("state")
    code = call.get_option("code")
    fields: Json = {"device": call.target}
    match call.action:
        case "start":
            fields["ttl"] = call.get_ttl()
            return Transition(True, fields, {key: fields | {"state": "started", "created_at": call.clock}})
        case "show-code":
            digest = hashlib.sha256(call.target.encode(errors="replace")).digest()
            fields["code"] = code or f"{int.from_bytes(digest) % 10**6:06}"
            updates: dict[RecordKey, Json] = {key: session | fields | {"state": "code_shown"}}
            return Transition(stage in ("started", "code_shown"), fields, updates)
        case "enter-code":
            fields["code"] = session.get("code") or ""
            is_allowed = stage == "code_shown" and code in ("", fields["code"])
            return Transition(is_allowed, fields, {key: session | {"state": "entered"}})
    return Transition(stage == "entered", fields, {key: session | {"state": "confirmed"}})


def _handle_review(call: _Call) -> Transition:
    """Return the transition of a `review` command.

    An aspect is a named part of the review, which `submit` sets to "ok" or "blocked". `sign` needs at least one aspect,
    with all aspects "ok" and without `blocking_issues`.
    """
    key = ("review", "aspect", call.target)
    match call.action:
        case "assign":
            fields = {"aspect": call.target, "reviewer": call.get_option("reviewer")}
            return Transition(True, fields, {key: call.state.get(key, {"status": "pending"})})
        case "submit":
            fields = {"aspect": call.target, "status": call.get_option("status")}
            return Transition(fields["status"] in ("ok", "blocked"), fields, {key: fields})
    aspects = call.find_records("review", "aspect").values()
    are_all_ok = all(record.get("status") == "ok" and not record.get("blocking_issues") for record in aspects)
    return Transition(bool(aspects) and are_all_ok, {"document": call.target})


_HANDLERS: dict[str, Callable[[_Call], Transition]] = {
    "approval": _handle_approval,
    "booking": _handle_booking,
    "containment": _handle_containment,
    "deploy": _handle_deploy,
    "lock": _handle_lock,
    "pairing": _handle_pairing,
    "review": _handle_review,
}
