"""Builds the view of a spec for the solver, the agent under test: only the fields that the spec declares public."""

import math
import re
from typing import Any

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.reference.pins import REVISION

# Keys that may reveal an answer or a verdict, in lowercase and without punctuation. The `solver-view` command of
# daiwk/auto-research rejects the same keys.
_SCORER_KEYS = re.compile(
    "answer|checkresults|evaluationchecks|expectedanswer|experttrajectory|gold(answer|solution)?|groundtruth(value)?"
    "|hidden(constraints|state)|judge|oracleanswer|passed|private(state)?|reference(answer|commands|solution)?|score"
    "|solution(code|commands)?|success|verdict"
)


def build_solver_view(task_id: str, instruction: str, public: dict[str, Any], constraints: list[Any]) -> dict[str, Any]:
    """Return the JSON object to show a solver: the arguments, and four constant provenance fields.

    Raise `InputError` if `instruction` is blank, or if `public` or `constraints` has a non-finite number or a key that
    matches `_SCORER_KEYS`. Values are not searched for answers.
    """
    if not instruction.strip():
        raise InputError(f"{task_id} has no instruction, so there is nothing to show a solver.", "missing_instruction")
    _validate_public_data(task_id, [public, constraints])
    return {
        "task_id": task_id,
        "instruction": instruction,
        "public_data": public,
        "visible_constraints": constraints,
        "upstream_revision": REVISION,
        "solver_reference_access": None,
        "reference_isolation_verified": False,
        "public_input_trust_boundary": "caller_declared_public_not_content_audited",
    }


def _validate_public_data(task_id: str, data: Any) -> None:
    """Raise `InputError` if `data` contains, at any depth, a key that matches `_SCORER_KEYS` or a non-finite number."""
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            for key in item:
                if _SCORER_KEYS.fullmatch(re.sub("[^a-z0-9]", "", key.lower())):
                    message = f"{task_id} has the scorer's key {quote_value(key)} in its public data. Remove it."
                    raise InputError(message, "scorer_key_in_public_data")
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, float) and not math.isfinite(item):
            message = f"{task_id} has {item} in its public data, which JSON cannot represent. Give a number or null."
            raise InputError(message, "non_finite_public_data")
