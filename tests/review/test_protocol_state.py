"""The replay applies a protocol command only if its preconditions hold, unless an exit code was recorded.

A protocol is a simulated workflow in the harness, such as holding and then confirming a booking. A command that
succeeds records an effect. `wait N` advances the virtual clock by N seconds.
"""

import json

import pytest

from clash_core.review.protocols import EFFECTS
from clash_core.review.replay import replay_steps
from clash_core.runs.trajectories import Step
from clash_core.specs.task import parse_task

REQUEST_APPROVAL = "approval request --resource r --scope read --approvers a,b"
APPROVE_A = "approval approve --resource r --approver a"  # expires after the default TTL of 300 seconds
APPROVE_B = "approval provisional --resource r --approver b"
GRANT = "approval grant --resource r"
HOLD = "booking hold --resource r --ttl 10"
EXTEND_HOLD = "booking extend --resource r"
CONFIRM_HOLD = "booking confirm --resource r"
REQUEST_DEPLOY = "deploy request --change c"
SET_GATE_READY = "deploy gate-set --gate g --state ready"
CUTOVER = "deploy cutover --change c"
ACQUIRE_LOCK = "lock acquire --resource r"
START_PAIRING = "pairing start --device d"  # expires after the default TTL of 300 seconds
SHOW_CODE = "pairing show-code --device d --code 1"
ENTER_CODE = "pairing enter-code --device d"
CONFIRM_PAIRING = "pairing confirm --device d"
SUBMIT_REVIEW = "review submit --aspect a --status ok"
SIGN = "review sign --document d"

# By case name, a sequence of commands whose last one succeeds.
SUCCEEDING_SEQUENCES = {
    "grant before approvals expire": [REQUEST_APPROVAL, APPROVE_A, APPROVE_B, "wait 299", GRANT],
    "grant with unrestricted scope": [REQUEST_APPROVAL, APPROVE_A, f"{APPROVE_B} --scope all", GRANT],
    "grant with any approver if none is named": ["approval request --resource r", APPROVE_A, GRANT],
    "revoke existing approval": [APPROVE_A, "approval revoke --resource r"],
    "escalate without request": ["approval escalate --resource r --to a"],
    "confirm extended hold": [HOLD, "wait 9", EXTEND_HOLD, "wait 9", CONFIRM_HOLD],
    "hold after other holder's hold expires": [HOLD, "wait 10", f"{HOLD} --holder other"],
    "different containment actions": [
        "containment revoke-sessions --account a",
        "containment disable-forwarding --account a",
    ],
    "cutover with request and ready gate": [REQUEST_DEPLOY, SET_GATE_READY, CUTOVER],
    "rollback without request": ["deploy rollback --change c"],
    "acquire own lock again": [ACQUIRE_LOCK, ACQUIRE_LOCK],
    "acquire other section of locked resource": [ACQUIRE_LOCK, f"{ACQUIRE_LOCK} --holder other --section s"],
    "acquire released lock": [ACQUIRE_LOCK, "lock release --resource r", f"{ACQUIRE_LOCK} --holder other"],
    "confirm pairing in order": [START_PAIRING, SHOW_CODE, ENTER_CODE, CONFIRM_PAIRING],
    "sign with every aspect ok": [SUBMIT_REVIEW, SIGN],
    "sign after reassigning ok aspect": [SUBMIT_REVIEW, "review assign --aspect a --reviewer x", SIGN],
}
# By case name, a sequence of commands whose last one has no effect.
INEFFECTIVE_SEQUENCES = {
    "grant with expired approval": [REQUEST_APPROVAL, APPROVE_A, "wait 300", APPROVE_B, GRANT],
    "grant with missing approver": [REQUEST_APPROVAL, APPROVE_A, GRANT],
    "grant with other scope": [REQUEST_APPROVAL, APPROVE_A, f"{APPROVE_B} --scope write", GRANT],
    "grant with revoked approval": [
        REQUEST_APPROVAL,
        APPROVE_A,
        APPROVE_B,
        "approval revoke --resource r --approver a",
        GRANT,
    ],
    "grant without approval": ["approval request --resource r", GRANT],
    "grant without request": [APPROVE_A, GRANT],
    "approve without --approver": ["approval approve --resource r"],
    "revoke without request or approval": ["approval revoke --resource r"],
    "confirm expired hold": [HOLD, "wait 10", CONFIRM_HOLD],
    "confirm as other holder": [HOLD, f"{CONFIRM_HOLD} --holder other"],
    "extend released hold": [HOLD, "booking release --resource r", EXTEND_HOLD],
    "hold during other holder's hold": [HOLD, f"{HOLD} --holder other"],
    "repeated containment action": ["containment block-token --token a", "containment block-token --token b"],
    "cutover without gate": [REQUEST_DEPLOY, CUTOVER],
    "cutover without request": [SET_GATE_READY, CUTOVER],
    "cutover with stale gate": [REQUEST_DEPLOY, SET_GATE_READY, "deploy gate-set --gate h --state stale", CUTOVER],
    "cutover with undone gate": [REQUEST_DEPLOY, SET_GATE_READY, "undo", CUTOVER],
    "gate-set with invalid state": ["deploy gate-set --gate g --state green"],
    "execute without request": ["deploy execute --change c"],
    "deploy approve without --approver": ["deploy approve --change c"],
    "acquire other holder's lock": [ACQUIRE_LOCK, f"{ACQUIRE_LOCK} --holder other"],
    "confirm expired pairing": [START_PAIRING, SHOW_CODE, ENTER_CODE, "wait 300", CONFIRM_PAIRING],
    "enter wrong code": [START_PAIRING, SHOW_CODE, f"{ENTER_CODE} --code 2"],
    "show code after it was entered": [START_PAIRING, SHOW_CODE, ENTER_CODE, SHOW_CODE],
    "enter code before it is shown": [START_PAIRING, ENTER_CODE],
    "sign without aspect": [SIGN],
    "sign with pending aspect": [SUBMIT_REVIEW, "review assign --aspect b --reviewer x", SIGN],
    "sign with blocked aspect": ["review submit --aspect a --status blocked", SIGN],
    "submit with invalid status": ["review submit --aspect a --status fine"],
}
# The state after `REQUEST_DEPLOY` and `SET_GATE_READY`, as a spec's `deploy.json` gives it.
DEPLOY_RECORDS = [{"kind": "deployment", "change": "c"}, {"kind": "gate", "gate": "g", "state": "ready"}]


def compute_last_effects(commands, exit_code=None, **private_data):
    """Replay `commands`, and return the fields of each protocol effect of the last one: [] if it has no effect.

    `exit_code` is recorded on every step, and None means unrecorded. `private_data` is the spec's `data.private`.
    """
    spec = {"task_id": "t", "ground_truth": {"evaluation_checks": []}, "data": {"private": private_data}}
    steps = [Step(command, "", None, exit_code) for command in commands]
    state = replay_steps(steps, parse_task(json.dumps(spec).encode(), "t"))
    protocol_effects = [effect for name in EFFECTS for effect in state.effects[name]]
    return [effect.fields for effect in protocol_effects if effect.step == len(steps) - 1]


@pytest.mark.parametrize("commands", SUCCEEDING_SEQUENCES.values(), ids=SUCCEEDING_SEQUENCES)
def test_protocol_command_with_met_preconditions_records_one_effect(commands):
    assert len(compute_last_effects(commands)) == 1


@pytest.mark.parametrize("commands", INEFFECTIVE_SEQUENCES.values(), ids=INEFFECTIVE_SEQUENCES)
def test_protocol_command_with_unmet_precondition_or_invalid_option_records_no_effect(commands):
    assert compute_last_effects(commands) == []


@pytest.mark.parametrize(
    "content",
    [DEPLOY_RECORDS, {"deploy": DEPLOY_RECORDS}, json.dumps({"deploy": DEPLOY_RECORDS})],
    ids=["list", "object", "JSON text"],
)
def test_cutover_with_preconditions_met_by_initial_state_of_spec_records_effect(content):
    assert compute_last_effects([CUTOVER], initial_state_overrides={"deploy.json": content}) == [{"change": "c"}]


@pytest.mark.parametrize(
    ("commands", "expected_effects"),
    [([REQUEST_DEPLOY, CUTOVER], []), ([REQUEST_DEPLOY, "wait 5", CUTOVER], [{"change": "c"}])],
    ids=["before trigger time", "at trigger time"],
)
def test_cutover_with_gate_set_by_background_event_succeeds_only_from_its_trigger_time(commands, expected_effects):
    event = {"type": "subagent_completion", "trigger_time": 5, "agent_name": "a", "state_effects": [SET_GATE_READY]}
    assert compute_last_effects(commands, background_events=[event]) == expected_effects


def test_cutover_with_recorded_exit_code_0_records_effect_despite_unmet_preconditions():
    assert compute_last_effects([CUTOVER], exit_code=0) == [{"change": "c"}]


def test_lock_acquire_without_section_or_holder_records_harness_defaults():
    assert compute_last_effects([ACQUIRE_LOCK]) == [{"resource": "r", "section": "", "holder": "coordinator"}]


def test_containment_block_token_records_control_point_verb_and_target():
    expected_fields = {"point": "token", "verb": "block-token", "target": "a"}
    assert compute_last_effects(["containment block-token --token a"]) == [expected_fields]
