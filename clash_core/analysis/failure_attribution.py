"""Attribution of failed rounds to causes, and of failed checks to families."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clash_core.analysis import check_descriptions
from clash_core.analysis.context import AnalysisContext
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.scoring.arrays import Array, Bounds, to_string_array
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import find_excluded_checks
from clash_core.scoring.verdicts import Flag, Verdict

_MAX_REASONS = 3
_MAX_NAME_LENGTH = 40
_REASON_BY_FAMILY = frozendict(
    {Family.ASSET: "not opened", Family.LITERAL: "missing text", Family.TIME_WINDOW: "not in time"}
)


class Cause(NamedTuple):
    """The title and the explanation that users see for a cause of failure."""

    title: str
    meaning: str


CAUSES = {  # in order of precedence: a failed round has the first cause that applies
    "crashed": Cause("Crashed", "The episode ended in an error before it was graded."),
    "emptied": Cause("No check left", "No required check counts under this policy, so no episode can pass the round."),
    "provider": Cause("Provider error", "The model's provider failed during the episode."),
    "unwinnable": Cause("Unwinnable", "The round asks for a value that the agent was never shown."),
    "unknown": Cause("Not known", "No per-check verdicts are recorded."),
    "grader_fault": Cause("Grader error", "Every failed check ended in a grader error."),
    "conservative": Cause("Audit, conservative", "The conservative policy excludes the failed checks."),
    "upper_bound": Cause("Audit, upper bound", "The audit flags the failed checks, but only as an upper bound."),
    "split_vote": Cause("Split vote", "The judge's votes were split on the remaining failed checks."),
    "remaining": Cause("Remaining", "A check failed, and no other recorded cause explains it."),
    "not_run": Cause("Not run", "The run lacks the round, and you chose to count that as a failure."),
}


class ExternalErrors(NamedTuple):
    """Boolean masks of the errors that may explain a failure without implicating the agent."""

    crashed: Array  # by round
    provider_error: Array  # by round
    grader_error: Array  # by check


def find_external_errors(grading: Grading) -> ExternalErrors:
    """Return the crashes, provider errors and grader errors that `grading` records. An unknown flag is False."""
    return ExternalErrors(
        crashed=grading.rounds.crashed,
        provider_error=grading.rounds.provider_impacted == Flag.YES,
        grader_error=grading.checks.ok == Flag.NO,
    )


def find_failed_checks(context: AnalysisContext, grading: Grading) -> Array:
    """Return a boolean mask of the checks of `grading` that are required under `context` and failed."""
    return np.asarray(context.find_required_checks(grading) & (grading.checks.verdict == Verdict.FAIL))


def find_rounds_with_checks(grading: Grading, check_mask: Array) -> Array:
    """Return a boolean mask of the rounds of `grading` that have at least one check in `check_mask`."""
    return np.asarray(grading.verdicts.count_checks(check_mask) > 0)


def find_failed_rounds(context: AnalysisContext, grading: Grading) -> Array:
    """Return a boolean mask of the rounds of `grading` that failed. Undecided rounds are False.

    `context` must contain `grading` and must not average repeats.
    """
    row = context.gradings.index(grading)
    return np.asarray(context.matrix.passed.high[row, context.matrix.round_columns[grading]] == 0)


def find_emptied_rounds(context: AnalysisContext, grading: Grading) -> Array:
    """Return a boolean mask of the rounds of `grading` in which the policy leaves no check that could decide a pass.

    `context` must contain `grading` and must not average repeats.
    """
    row = context.gradings.index(grading)
    return np.asarray(context.matrix.has_no_checks[row, context.matrix.round_columns[grading]] == 1)


def attribute_failures(context: AnalysisContext, grading: Grading) -> Array:
    """Return the key in `CAUSES` for each round of `grading`, or "" for a round that did not fail.

    A round gets the first cause that applies, never "not_run". The causes from "grader_fault" to "split_vote" are
    cumulative: one applies if it and the earlier ones explain every failed check of the round. `context` must not
    average repeats.
    """
    rounds = grading.rounds
    errors = find_external_errors(grading)
    round_masks = {
        "crashed": errors.crashed,
        "emptied": find_emptied_rounds(context, grading),
        "provider": errors.provider_error,
        "unwinnable": get_v8_corpus().unwinnable[rounds.position] & (rounds.position >= 0) & grading.is_v8,
        "unknown": np.full(len(rounds), not grading.has_check_verdicts),
    }
    check_masks = {
        "grader_fault": errors.grader_error,
        "conservative": find_excluded_checks(grading, get_named_policy("conservative")),
        "upper_bound": find_excluded_checks(grading, get_named_policy("upper_bound")),
        "split_vote": grading.checks.has_split_votes,
    }
    is_unexplained = find_failed_checks(context, grading)
    for cause, is_explained in check_masks.items():
        is_unexplained = np.logical_and(is_unexplained, ~is_explained)
        round_masks[cause] = ~find_rounds_with_checks(grading, is_unexplained)
    cause_keys = to_string_array([*round_masks, "remaining"])
    cause_indices = np.select(list(round_masks.values()), range(len(round_masks)), len(round_masks))
    return np.where(find_failed_rounds(context, grading), cause_keys[cause_indices], "")


def get_family_codes(grading: Grading) -> Array:
    """Return the `Family` value of each check of `grading`, or `Family.OTHER` if the files give the check no name."""
    return np.where(grading.checks.family == Family.UNNAMED, Family.OTHER, grading.checks.family)


def find_rounds_gained(context: AnalysisContext, grading: Grading, family: int) -> Bounds:
    """Return masks of the failed rounds of `grading` that would pass if every check of `family` passed.

    `low` has the rounds that certainly would. `high` adds those with another required check whose verdict is unknown,
    and those whose files may omit a required check.
    """
    in_family = get_family_codes(grading) == family
    is_failed = find_failed_checks(context, grading)
    is_not_passed = context.find_required_checks(grading) & (grading.checks.verdict != Verdict.PASS)
    may_pass = (
        find_failed_rounds(context, grading)
        & find_rounds_with_checks(grading, is_failed & in_family)
        & ~find_rounds_with_checks(grading, is_failed & ~in_family)
        & ~find_emptied_rounds(context, grading)
    )
    must_pass = may_pass & ~find_rounds_with_checks(grading, is_not_passed & ~in_family) & ~grading.may_lack_checks
    return Bounds(must_pass, may_pass)


def summarize_pooled_failure_reasons(check_masks: Mapping[Grading, Array]) -> str:
    """Return the `_MAX_REASONS` most common failure reasons as text, such as "rejected by the judge (12), ...".

    `check_masks` has a mask of failed checks for each grading. Counts are summed over all of them.
    """
    counts: Counter[str] = Counter()
    for grading, check_mask in check_masks.items():
        checks = grading.checks
        columns = (checks.name, checks.family, checks.ok, checks.judge_invoked, grading.is_judged)
        kind_counts = Counter(zip(*(column[check_mask].tolist() for column in columns), strict=True))
        for (name, family, ok, judge_invoked, is_judged), count in kind_counts.items():
            counts[_describe_failure(name, family, ok, judge_invoked, is_judged=is_judged)] += count
    return ", ".join(f"{reason} ({count:,})" for reason, count in counts.most_common(_MAX_REASONS))


def _describe_failure(name: str, family: Family, ok: Flag, judge_invoked: Flag, *, is_judged: bool) -> str:
    """Return a short reason, such as "grader error" or "not opened", why a check with these `Checks` values failed."""
    if ok == Flag.NO:
        return "grader error"
    if is_judged:
        return "nothing to judge" if judge_invoked == Flag.NO else "rejected by the judge"
    if family == Family.OTHER:  # its condition may forbid the effect, so "no <action>" could be false
        return f"failed “{name[:_MAX_NAME_LENGTH]}”"
    if family == Family.PROTOCOL:
        action = check_descriptions.describe_action(name)
        return f"no “{action[:_MAX_NAME_LENGTH].lower()}”"
    return _REASON_BY_FAMILY.get(family, "reason not recorded")
