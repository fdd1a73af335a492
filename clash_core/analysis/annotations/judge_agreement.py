"""Per-check agreement between two gradings of the same episodes."""

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.runs.relations import find_shared_checks, has_same_episodes
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag, Verdict
from clash_core.stats.agreement import compute_cohen_kappa


def compute_judge_agreement(context: AnalysisContext, a: Grading, b: Grading) -> dict[str, object]:
    """Return the agreement of `a` and `b` on the required checks that both judges may have graded.

    The keys are `same_episodes`, the number of checks `compared`, the counts `fail_to_pass` and `pass_to_fail` (from
    `a` to `b`), the share of `agreement` and Cohen's `kappa`. Unknown verdicts are not compared. Unless `a` and `b` are
    known to grade the same episodes, no check is compared and the statistics are NaN.
    """
    same_episodes = a.run.id == b.run.id or has_same_episodes(a, b)
    rows_a, rows_b = find_shared_checks(a, b)
    is_compared = context.find_required_checks(a)[rows_a] & (a.is_judged[rows_a] | b.is_judged[rows_b])
    is_compared &= _get_own_judge_mask(a)[rows_a] & _get_own_judge_mask(b)[rows_b]
    if not (same_episodes and is_compared.any()):
        unknown = dict.fromkeys(("fail_to_pass", "pass_to_fail", "agreement", "kappa"), np.nan)
        return {"same_episodes": same_episodes, "compared": 0, **unknown}
    passed_a = a.checks.verdict[rows_a[is_compared]] == Verdict.PASS
    passed_b = b.checks.verdict[rows_b[is_compared]] == Verdict.PASS
    return {
        "same_episodes": same_episodes,
        "compared": len(passed_a),
        "fail_to_pass": (~passed_a & passed_b).sum(),
        "pass_to_fail": (passed_a & ~passed_b).sum(),
        "agreement": (passed_a == passed_b).mean(),
        "kappa": compute_cohen_kappa(passed_a, passed_b),
    }


def _get_own_judge_mask(grading: Grading) -> Array:
    """Return a mask of the checks of `grading` that its own judge may have graded, without a grader error.

    For a recorded grading, those are all checks except the ones marked as not sent to the judge. A second judge's
    grading starts as a copy of the recorded one, so a check needs positive evidence of a judge call. A grading by
    reviewers, or by a judge of only the grader errors, has no such check.
    """
    checks = grading.checks
    match grading.verdicts.second_opinion:
        case "":
            is_invoked = checks.judge_invoked != Flag.NO
        case "judge":
            is_invoked = (checks.judge_invoked == Flag.YES) | (checks.votes[1] > 0)
        case _:  # reviewers, or a judge of only the grader errors: the verdicts of the first judge are copies
            is_invoked = np.zeros(len(checks), bool)
    return np.asarray(is_invoked & (checks.ok != Flag.NO))
