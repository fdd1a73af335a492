"""Carry a user's choices over when a served run's id changes because a harness log supplies its model or effort.

Effort is the model's reasoning effort setting.
"""

import hashlib
import json

from clash_core.runs.collection import RunCollection
from clash_core.scoring.grading import Grading
from clash_core.workspace.schema import RunSignature, WorkspaceState

_SIGNATURE_ROUND_COUNT = 10


def track_served_runs(state: WorkspaceState, served: RunCollection) -> WorkspaceState:
    """Return `state` with its choices under the current ids of the `served` runs. The argument is not modified.

    The choices of an id that is no longer served move if exactly one run matches its stored `RunSignature`. The result
    also has a current signature for each served run that has episodes, and whose model or effort is unknown.
    """
    gradings_by_run = {grading.run.id: grading for grading in reversed(served.gradings) if grading.parsed_run.episodes}
    new_ids = {}
    for old_id in state.signatures.keys() - gradings_by_run.keys():
        old_signature = state.signatures[old_id]
        matches = [run_id for run_id, grading in gradings_by_run.items() if _matches_signature(grading, old_signature)]
        if len(matches) == 1:
            new_ids[old_id] = matches[0]
    new_signatures = {}
    for run_id, grading in gradings_by_run.items():
        has_final_id = _get_stated_model(grading) and grading.parsed_run.config.effort
        signature = state.signatures.get(run_id)
        if not has_final_id and not (signature and _matches_signature(grading, signature)):
            new_signatures[run_id] = _create_signature(grading)
    if not new_ids and not new_signatures:
        return state
    tracked = state.copy()
    for old_id, new_id in sorted(new_ids.items()):
        tracked.replace_run_id(old_id, new_id)
        del tracked.signatures[old_id]
    tracked.signatures |= new_signatures
    return tracked


def _get_stated_model(grading: Grading) -> str:
    """Return the model that the run's files or a `model=NAME` directory state, or "" if neither states one."""
    config = grading.parsed_run.config
    return "" if config.name_source else config.model


def _create_signature(grading: Grading) -> RunSignature:
    """Return the origin, stated model and effort of `grading`, with digests of its first rounds that did not crash.

    If every round crashed, the first crashed ones are used.
    """
    rounds = grading.rounds
    # A retry may replace a crashed round, so those are used only if there is no other.
    task_ids = rounds.task_id if rounds.crashed.all() else rounds.task_id[~rounds.crashed]
    digests = {task_id: _hash_round(grading, task_id) for task_id in task_ids[:_SIGNATURE_ROUND_COUNT]}
    return RunSignature(
        grading.parsed_run.origin, _get_stated_model(grading), grading.parsed_run.config.effort, digests
    )


def _matches_signature(grading: Grading, signature: RunSignature) -> bool:
    """Return whether `grading` agrees with everything that `signature` records."""
    return (
        grading.parsed_run.origin == signature.origin
        and signature.model in ("", grading.parsed_run.config.model)
        and signature.effort in ("", grading.parsed_run.config.effort)
        and signature.round_digests.keys() <= set(grading.rounds.task_id)
        and all(_hash_round(grading, task_id) == digest for task_id, digest in signature.round_digests.items())
    )


def _hash_round(grading: Grading, task_id: str) -> str:
    """Return a digest of the step count, duration, verdicts and check messages of `task_id` in `grading`.

    Workspaces store it, so the hashed text must never change.
    """
    row = grading.get_round_row(task_id)
    checks = [
        (int(grading.checks.verdict[index]), grading.checks.message[index]) for index in grading.get_check_rows(task_id)
    ]
    values = [float(grading.rounds.steps[row]), float(grading.rounds.seconds[row]), checks]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
