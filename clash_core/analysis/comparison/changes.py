"""What changed between two entries of a score matrix, by check family. Repeats are averaged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import find_external_errors, summarize_pooled_failure_reasons
from clash_core.analysis.results import ResultTable, rows_to_columns, to_columns
from clash_core.analysis.score_matrix import MatrixEntry
from clash_core.formatting import format_count
from clash_core.scoring import families
from clash_core.scoring.arrays import TOLERANCE, Array
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Verdict
from clash_core.stats.multiplicity import adjust_holm
from clash_core.stats.paired_tests import compute_sign_flip_p

_FAMILY_KEYS = ("family", "newly_failing", "newly_passing", "checks", "commonest")
_INDEX_BITS = 32  # a check's key is its matrix column, followed by this many bits of its index


class FamilyChange(NamedTuple):
    """The change in one family's checks. A check counts by the change in the share of repeats that pass it."""

    family: str  # a key of `families.TITLES`
    newly_failing: float  # the sum of the decreases in pass share; a count of checks if neither side has repeats
    newly_passing: float  # the sum of the increases
    checks: int  # the number of checks that are valid on both sides
    common_reasons: str  # the most common reasons of the new failures, counted over all repeats
    old_fail_rate: float
    new_fail_rate: float
    z_score: float  # negative for a net loss; McNemar's statistic if neither side has repeats
    p_adjusted: float  # sign-flip test on domains, with Holm's correction for all compared families


class _CheckMeans(NamedTuple):
    """The checks that are valid in at least one repeat of an entry, sorted by key."""

    keys: Array
    pass_share: Array  # among the repeats in which the check is valid
    family: Array  # `Family.UNNAMED` if no repeat names the check


def compute_family_changes(context: AnalysisContext, old: MatrixEntry, new: MatrixEntry) -> list[FamilyChange]:
    """Return the change from `old` to `new`, two entries of `context`, in each family that has a valid check in both.

    A check is valid if the policy requires it, and it has a verdict and no provider or grader error. Entries of two
    corpora give []. The order is by ascending `z_score`, not by count: any rerun flips many judged checks both ways.
    """
    old_means = _average_checks(context, old.gradings)
    new_means = _average_checks(context, new.gradings)
    keys, old_rows, new_rows = np.intersect1d(old_means.keys, new_means.keys, assume_unique=True, return_indices=True)
    if old.corpus != new.corpus or not len(keys):
        return []
    new_codes = new_means.family[new_rows]
    codes = np.where(new_codes != Family.UNNAMED, new_codes, old_means.family[old_rows])
    codes = np.where(codes == Family.UNNAMED, Family.OTHER, codes)
    old_share = old_means.pass_share[old_rows]
    new_share = new_means.pass_share[new_rows]
    difference = new_share - old_share

    domain_starts = context.matrix.domain_starts
    domain_indices = np.searchsorted(domain_starts, keys >> _INDEX_BITS, "right") - 1
    masks = {code: codes == code for code in np.unique(codes).tolist()}
    domain_sums = [np.bincount(domain_indices[mask], difference[mask], len(domain_starts)) for mask in masks.values()]
    p_values = adjust_holm(compute_sign_flip_p(np.array(domain_sums), len(masks)))

    changes = []
    for (code, mask), p_adjusted in zip(masks.items(), p_values.tolist(), strict=True):
        family_difference = difference[mask]
        norm = float(np.linalg.norm(family_difference))
        change = FamilyChange(
            family=families.KEYS[code],
            newly_failing=float(np.maximum(-family_difference, 0).sum()),
            newly_passing=float(np.maximum(family_difference, 0).sum()),
            checks=int(mask.sum()),
            common_reasons=_summarize_new_failures(context, new.gradings, keys[mask & (difference < 0)]),
            old_fail_rate=float(1 - old_share[mask].mean()),
            new_fail_rate=float(1 - new_share[mask].mean()),
            z_score=float(family_difference.sum()) / norm if norm else 0.0,
            p_adjusted=p_adjusted,
        )
        changes.append(change)
    return sorted(changes, key=lambda change: change.z_score)


def build_changes_table(context: AnalysisContext, old: MatrixEntry, new: MatrixEntry) -> ResultTable:
    """Return the table "changes": the newly failing and newly passing checks from `old` to `new`, by family.

    A family in which no check's pass share changed is omitted. The order is that of `compute_family_changes`.
    """
    all_changes = compute_family_changes(context, old, new)
    changes = [change for change in all_changes if change.newly_failing or change.newly_passing]
    columns = rows_to_columns(changes, _FAMILY_KEYS)
    notes = ["Counts the required checks that both runs have, except those with a provider error or a grader error."]
    has_repeats = len(old.gradings) > 1 or len(new.gradings) > 1
    if has_repeats:
        notes.append(
            "A check counts by the change in the share of repeats that pass it. Reasons are counted over all repeats."
        )
    return ResultTable(
        key="changes",
        title=f"What changed from {old.name} to {new.name}, by family",
        columns=to_columns({**columns, "from_run": old.name, "to_run": new.name}),
        display_keys=_FAMILY_KEYS,
        notes=notes,
        summary=_describe_largest_losses(changes, old.name, new.name, has_repeats=has_repeats) if all_changes else "",
        run_names=[old.name, new.name],
        is_pair=True,
        headings={
            "newly_failing": f"Fail {'more' if has_repeats else 'only'} in {new.name}",
            "newly_passing": f"Fail {'more' if has_repeats else 'only'} in {old.name}",
            "commonest": f"Most common {'new failures' if has_repeats else 'failures only'} in {new.name}",
        },
    )


def _find_valid_checks(context: AnalysisContext, grading: Grading) -> Array:
    """Return a mask of the required checks of `grading` that have a verdict, and no provider or grader error."""
    errors = find_external_errors(grading)
    has_error = errors.grader_error | errors.provider_error[grading.checks.round]
    has_verdict = (grading.checks.verdict != Verdict.UNKNOWN) & grading.has_check_verdicts
    return np.asarray(context.find_required_checks(grading) & has_verdict & ~has_error)


def _compute_check_keys(context: AnalysisContext, grading: Grading) -> Array:
    """Return an integer for each check of `grading` that identifies it in every grading of `context`."""
    columns = context.matrix.round_columns[grading][grading.checks.round].astype(np.int64)
    return np.asarray((columns << _INDEX_BITS) + grading.checks.index)


def _average_checks(context: AnalysisContext, repeats: Sequence[Grading]) -> _CheckMeans:
    """Return each check's pass share, among those of `repeats` in which it is valid (see `_find_valid_checks`)."""
    is_valid = np.concatenate([_find_valid_checks(context, grading) for grading in repeats])
    all_keys = np.concatenate([_compute_check_keys(context, grading) for grading in repeats])[is_valid]
    is_passed = np.concatenate([grading.checks.verdict == Verdict.PASS for grading in repeats])[is_valid]
    all_codes = np.concatenate([grading.checks.family for grading in repeats])[is_valid]
    keys, key_indices, counts = np.unique(all_keys, return_inverse=True, return_counts=True)
    codes = np.zeros(len(keys), all_codes.dtype)
    np.maximum.at(codes, key_indices, all_codes)
    return _CheckMeans(keys, np.bincount(key_indices, is_passed, len(keys)) / counts, codes)


def _summarize_new_failures(context: AnalysisContext, repeats: Sequence[Grading], keys: Array) -> str:
    """Return the most common reasons why the checks `keys`, from `_compute_check_keys`, failed in `repeats`.

    Checks with no name, a provider error or a grader error are omitted.
    """
    masks = {}
    for grading in repeats:
        is_failed = _find_valid_checks(context, grading) & (grading.checks.verdict == Verdict.FAIL)
        is_named = grading.checks.family != Family.UNNAMED
        masks[grading] = is_failed & is_named & np.isin(_compute_check_keys(context, grading), keys)
    return summarize_pooled_failure_reasons(masks)


def _describe_largest_losses(changes: list[FamilyChange], old_name: str, new_name: str, *, has_repeats: bool) -> str:
    """Return sentences on the families of `changes` in which the new run, and the old run, do worst against the other.

    `changes` must be sorted by `z_score`: the first is the new run's worst, and the last the old run's. A run with no
    net loss in any family gets no sentence. If `has_repeats`, the counts are worded as means over repeats.
    """

    def describe_loss(family: str, name: str, count: float, other_name: str, other_count: float) -> str:
        """Return the sentence on `family`, in which `name` loses `count` checks and `other_name` `other_count`."""
        subject = f"The clearest loss of {name} is in {families.TITLES[family]}"
        if not has_repeats:
            counts = f"{format_count(count, 'check')} failed only in {name}, against {other_count:,.0f} only in"
            return f"{subject}: {counts} {other_name}."
        counts = f"{count:,.1f} checks fail more in {name}, against {other_count:,.1f} in {other_name}"
        return f"{subject}: averaged over repeats, {counts}."

    sentences = []
    if changes:
        worst = changes[0]
        if worst.z_score < -TOLERANCE:
            sentences.append(describe_loss(worst.family, new_name, worst.newly_failing, old_name, worst.newly_passing))
        best = changes[-1]
        if best.z_score > TOLERANCE:
            sentences.append(describe_loss(best.family, old_name, best.newly_passing, new_name, best.newly_failing))
    return (
        " ".join(sentences) or f"In every family, {old_name} and {new_name} fail equally many of the compared checks."
    )
