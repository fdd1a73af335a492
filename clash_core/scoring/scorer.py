"""Computes each round's outcome from verdicts and a policy. No other module decides whether a round passes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.policy import Policy
from clash_core.scoring.verdicts import Role, Verdict

SplitVotes = Literal["recorded", "fail", "pass"]  # the verdict of a check on which the judge's votes differ

_RECORDED_SCORE_TOLERANCE = 1e-3  # recorded scores may be rounded


class Outcomes(NamedTuple):
    """Arrays with one entry for each round of each grading, in order."""

    passed: Bounds  # from 0 to 1 if the round is undecided
    score: Bounds
    required_count: Array  # required checks that have a row and that the policy does not exclude
    failed_count: Bounds  # the upper bound is infinite if the round may lack checks
    has_no_checks: Array  # graded, with no check left that could decide a pass


class Scorer:
    """Scores many gradings at once. Their checks are concatenated, so applying a policy takes one mask.

    Unless `split_votes` is "recorded", it overrides the verdict of each check on which the judge's votes differ.
    """

    def __init__(self, gradings: Sequence[Grading], split_votes: SplitVotes = "recorded") -> None:
        """Concatenate the checks of `gradings`, which must not be empty, and precompute what no policy changes."""

        def concatenate_check_column(name: str) -> Array:
            """Return a new array with the attribute `name` of the checks of all `gradings`, in order."""
            return np.concatenate([getattr(grading.checks, name) for grading in gradings])

        self._gradings = gradings
        round_offsets = np.cumsum([0, *(len(grading.rounds) for grading in gradings[:-1])])
        check_counts = [len(grading.checks) for grading in gradings]
        self._round_rows = concatenate_check_column("round") + np.repeat(round_offsets, check_counts)
        self._slots = np.concatenate([grading.check_slots for grading in gradings])
        self._may_lack_checks = np.concatenate([grading.may_lack_checks for grading in gradings])
        self.crashed = np.concatenate([grading.rounds.crashed for grading in gradings])

        roles = concatenate_check_column("role")
        verdicts = concatenate_check_column("verdict")
        scores = concatenate_check_column("score")
        if split_votes != "recorded":
            forced_verdict = Verdict.PASS if split_votes == "pass" else Verdict.FAIL
            is_overridden = concatenate_check_column("has_split_votes") & (verdicts != forced_verdict)
            verdicts[is_overridden] = forced_verdict
            scores[is_overridden] = forced_verdict.value
        self._is_required = roles == Role.REQUIRED
        self._required_count = self._sum_by_round(self._is_required)
        self._failed_rows = np.flatnonzero(self._is_required & (verdicts == Verdict.FAIL))
        self._unknown_rows = np.flatnonzero(self._is_required & (verdicts == Verdict.UNKNOWN))
        self._unscored_rows = np.flatnonzero(np.isnan(scores))
        self._weights = concatenate_check_column("weight")
        self._weights[roles == Role.DIAGNOSTIC] = 0
        scores[self._unscored_rows] = 0
        self._scores = scores

    def compute_outcomes(self, policy: Policy) -> Outcomes:
        """Return the outcome of every round of the gradings under `policy`.

        A round passes if it did not crash, has a required check and a positive total weight, and passes every required
        check that `policy` does not exclude. Its score is the weighted mean of its included, non-diagnostic checks. The
        bounds cover every outcome of the unknown verdicts and of checks that may lack a row. The results are valid only
        for gradings where `is_policy_applicable` is True.
        """
        if policy.other_corpus_checks:
            is_excluded = np.concatenate([find_excluded_checks(grading, policy) for grading in self._gradings])
        else:
            is_excluded = self._is_required & policy.excluded_slots.take(self._slots)
        is_included = ~is_excluded
        excluded_rows = np.flatnonzero(is_excluded)
        weights = self._weights.copy()
        weights[excluded_rows] = 0
        required_count = self._required_count - self._sum_by_round(is_excluded, excluded_rows)
        failed_count = self._sum_by_round(is_included, self._failed_rows)
        unknown_count = self._sum_by_round(is_included, self._unknown_rows)
        total_weight = self._sum_by_round(weights)
        unscored_weight = self._sum_by_round(weights, self._unscored_rows)
        earned_weight = self._sum_by_round(np.multiply(weights, self._scores, out=weights))

        is_graded = ~self.crashed
        may_lack_checks = self._may_lack_checks
        # As in the harness, a round with no required check, or with no weight, cannot pass.
        has_no_checks = is_graded & ~may_lack_checks & ((required_count == 0) | (total_weight == 0))
        may_pass = is_graded & ~has_no_checks & (failed_count == 0)
        must_pass = may_pass & ~may_lack_checks & (unknown_count == 0)
        divisor = np.where(total_weight > 0, total_weight, 1)
        min_score = np.where(may_lack_checks, 0, earned_weight / divisor)
        max_score = np.where(may_lack_checks, 1, (earned_weight + unscored_weight) / divisor)
        return Outcomes(
            passed=Bounds(must_pass.astype(float), may_pass.astype(float)),
            score=Bounds(min_score, max_score),
            required_count=required_count,
            failed_count=Bounds(failed_count, np.where(may_lack_checks, np.inf, failed_count + unknown_count)),
            has_no_checks=has_no_checks,
        )

    def _sum_by_round(self, check_values: Array, rows: Array | slice = slice(None)) -> Array:
        """Return for each round the sum of `check_values`, which has one entry per check, over the indices `rows`."""
        sums = np.bincount(self._round_rows[rows], check_values[rows], len(self.crashed))
        return sums.astype(float, copy=False)  # `bincount` returns integers if `rows` is empty


def is_policy_applicable(policy: Policy, grading: Grading) -> bool:
    """Return whether `policy` is empty, or excludes checks of the corpus that `grading` is known to have."""
    return policy.is_empty or bool(policy.get_excluded_checks(grading))


def find_excluded_checks(grading: Grading, policy: Policy) -> Array:
    """Return a boolean mask of the required checks of `grading` that `policy` excludes."""
    checks = grading.checks
    if policy.other_corpus_checks and not grading.is_v8:
        excluded_ids = policy.get_excluded_checks(grading)
        check_ids = zip(grading.rounds.task_id[checks.round].tolist(), checks.index.tolist(), strict=True)
        is_excluded = np.array([check_id in excluded_ids for check_id in check_ids], bool)
    else:
        is_excluded = policy.excluded_slots.take(grading.check_slots) & (grading.fit == CorpusFit.V8)
    return np.asarray(is_excluded & (checks.role == Role.REQUIRED))


def find_recorded_result_mismatches(grading: Grading, policy: Policy) -> list[str]:
    """Return the task ids in `grading` whose recorded success or score differs from that computed under `policy`.

    An undecided or unrecorded value is no mismatch.
    """
    rounds = grading.rounds
    if np.isnan(rounds.recorded_success).all() and np.isnan(rounds.recorded_score).all():
        return []
    outcomes = Scorer([grading]).compute_outcomes(policy)
    success_differs = np.abs(outcomes.passed.exact - rounds.recorded_success) > 0
    score_differs = np.abs(outcomes.score.exact - rounds.recorded_score) > _RECORDED_SCORE_TOLERANCE
    return list(rounds.task_id[success_differs | score_differs])
