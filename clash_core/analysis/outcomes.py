"""The names of round outcomes and check verdicts, and a round's checks as table rows."""

from typing import Any

import numpy as np

from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.scoring import families
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import ROLE_NAMES
from clash_core.scoring.votes import parse_vote_counts

OUTCOMES = to_string_array(["passed", "passed in some repeats", "failed", "crashed", "undecided", "not supplied"])
VERDICTS = to_string_array(["failed", "passed", "no verdict"])  # indexed by `Verdict`


def compute_outcome_codes(matrix: ScoreMatrix) -> Array:
    """Return the index in `OUTCOMES` of each cell of `matrix`.

    A cell with no outcome, because its round is absent or its row is unscored, is "not supplied". Averaged repeats are
    "crashed" only if all of them crashed.
    """
    masks_by_outcome = {  # the first true mask decides
        "not supplied": np.isnan(matrix.passed.low),
        "undecided": matrix.passed.undecided,
        "passed": matrix.passed.low == 1,
        "passed in some repeats": matrix.passed.low > 0,
        "crashed": matrix.crashed == 1,
    }
    names = list(OUTCOMES)
    codes = [names.index(outcome) for outcome in masks_by_outcome]
    return np.select(list(masks_by_outcome.values()), codes, default=names.index("failed"))


def compute_outcome_names(matrix: ScoreMatrix) -> Array:
    """Return the item of `OUTCOMES` for each cell of `matrix`."""
    return np.asarray(OUTCOMES[compute_outcome_codes(matrix)])


def get_family_title(family: int) -> str:
    """Return the title of the check `family`, or "" for unnamed and unclassified checks."""
    return "" if family in (Family.UNNAMED, Family.OTHER) else families.TITLES[families.KEYS[family]]


def build_check_rows(grading: Grading, task_id: str) -> list[dict[str, Any]]:
    """Return one record per check of the round `task_id`; none if `grading` lacks it or has no per-check verdicts.

    The keys are `check_index`, `model`, `verdict`, `what` (the family's title, or else the check's name), `role`,
    `votes` (such as "2 of 3") and `message`.
    """
    if task_id not in grading.task_ids or not grading.has_check_verdicts:
        return []
    checks = grading.checks
    records = []
    for row in grading.get_check_rows(task_id):
        pass_votes, total_votes = parse_vote_counts(checks.message[row])
        records.append(
            {
                "check_index": int(checks.index[row]),
                "model": grading.name,
                "verdict": VERDICTS[checks.verdict[row]],
                "what": get_family_title(checks.family[row]) or checks.name[row],
                "role": ROLE_NAMES[checks.role[row]],
                "votes": f"{pass_votes} of {total_votes}" if total_votes else "",
                "message": checks.message[row],
            }
        )
    return records
