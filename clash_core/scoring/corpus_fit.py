"""Builds a grading by testing verdicts against v8. The audit applies only to v8, whose task ids other corpora reuse."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clash_core.errors import Diagnostic
from clash_core.formatting import format_list
from clash_core.scoring import families, task_ids
from clash_core.scoring.arrays import Array
from clash_core.scoring.corpus import Corpus
from clash_core.scoring.families import Family
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.run import ParsedRun, Run
from clash_core.scoring.verdicts import Checks, Role, Rounds, Verdicts

_RENUMBER_ADVICE = "check_index must count from 0 and include diagnostic checks."
_CONFIRM_ADVICE = "If it does, confirm it (--trust-indices, or on the Score page)."
_NO_CHECKS_MESSAGES = {
    "outcomes": "It has one row per round, so no check can be excluded. Give one row per check, with check_index.",
    "counts": "Upstream publishes how many checks it passed in each round, but not which.",
}


class _FitResult(NamedTuple):
    """The result of the v8 test, with the reason if the audit does not apply."""

    fit: CorpusFit
    reason: Diagnostic | None = None  # why the audit does not apply


class FlaggedCheckMismatches(NamedTuple):
    """For each round, how its rows contradict the audit."""

    has_wrong_check: Array  # the row at a flagged index has another role or family
    absent_count: Array  # flagged indices without a row


def build_grading(run: Run, judge: str, parsed: Verdicts, v8: Corpus, *, assume_v8: bool = False) -> Grading:
    """Return the grading of `run` with the verdicts `parsed`. Its `fit` is the result of the v8 test.

    An unstated role becomes required, and an unstated weight 1. If `fit` is `V8`, a round with too few checks gets its
    absent flagged checks, with unknown verdicts. `assume_v8` sets `fit` to `V8` without the test, adds no check, and
    ignores v8's check counts.
    """
    rounds = parsed.rounds
    roles = np.where(parsed.checks.role == Role.UNSTATED, np.int8(Role.REQUIRED), parsed.checks.role)
    weights = np.where(np.isnan(parsed.checks.weight), 1.0, parsed.checks.weight)
    verdicts = replace(parsed, checks=replace(parsed.checks, role=roles, weight=weights))
    # Checks without a row: required ones according to v8, and all according to the file's own count.
    missing_by_v8 = v8.required_count[rounds.position] - verdicts.count_checks(roles == Role.REQUIRED)
    missing_by_file = rounds.check_count - verdicts.count_checks()
    slots = find_check_slots(verdicts, v8)

    if assume_v8:
        result = _FitResult(CorpusFit.V8)
    else:
        round_mismatch = _test_rounds(verdicts, missing_by_v8, missing_by_file)
        result = round_mismatch or _test_check_indices(verdicts, v8, slots, missing_by_v8)
    uses_published_counts = result.fit != CorpusFit.OTHER_CORPUS and not assume_v8
    # A round with no count from either source may always lack a check.
    missing_counts = np.where(rounds.check_count >= 0, missing_by_file, missing_by_v8 if uses_published_counts else 1)
    missing_counts[rounds.crashed] = 0
    if result.fit == CorpusFit.V8 and not assume_v8 and (missing_counts > 0).any():
        absent_checks = _build_absent_flagged_checks(verdicts, v8, missing_counts > 0)
        verdicts = replace(verdicts, checks=Checks.concatenate([verdicts.checks, absent_checks]).sort_rows())
        missing_counts -= np.bincount(absent_checks.round, minlength=len(rounds))
        slots = find_check_slots(verdicts, v8)
    return Grading(
        run=run,
        name=run.name,
        judge=judge,
        parsed_run=ParsedRun(run.config, judge, parsed),
        verdicts=verdicts,
        fit=result.fit,
        no_audit_reason=result.reason or "",
        basis=_describe_basis(parsed, uses_published_counts=uses_published_counts),
        may_lack_checks=(missing_counts > 0) & (parsed.detail == "checks"),
        check_slots=slots,
        uses_published_counts=uses_published_counts,
    )


def find_check_slots(verdicts: Verdicts, v8: Corpus, shift: int = 0) -> Array:
    """Return the slot in `v8` of each check of `verdicts`, after `shift` is added to every check index."""
    return v8.get_slots(verdicts.rounds.position.take(verdicts.checks.round), verdicts.checks.index + shift)


def find_flagged_check_mismatches(
    verdicts: Verdicts, v8: Corpus, slots: Array, *, compare_families: bool = True
) -> FlaggedCheckMismatches:
    """Return how `verdicts` contradict the flagged checks of `v8`, if their checks have these `slots`.

    With `compare_families`, a named check must also have the flagged check's family.
    """
    positions = verdicts.rounds.position
    checks = verdicts.checks
    expected_families = v8.flagged_family.take(slots)
    flagged_rows = np.flatnonzero(expected_families > 0)
    roles = checks.role[flagged_rows]
    is_wrong = (roles != Role.REQUIRED) & (roles != Role.UNSTATED)
    if compare_families:
        actual_families = checks.family[flagged_rows]
        is_wrong |= (actual_families != Family.UNNAMED) & (actual_families != expected_families[flagged_rows])
    flagged_counts = np.where(positions >= 0, v8.flagged_count[positions], 0)
    return FlaggedCheckMismatches(
        has_wrong_check=verdicts.count_checks(flagged_rows[is_wrong]) > 0,
        absent_count=flagged_counts - verdicts.count_checks(flagged_rows),
    )


def find_rounds_with_diagnostic_checks(verdicts: Verdicts, shift: int = 0) -> Array:
    """Return a boolean mask of the rounds with a diagnostic check, or with a gap in their check indices.

    A gap may be an omitted diagnostic check. `shift` is first added to every check index.
    """
    checks = verdicts.checks
    follows_gap = checks.index + shift >= verdicts.count_checks().take(checks.round)
    return verdicts.count_checks((checks.role == Role.DIAGNOSTIC) | follows_gap) > 0


def _test_rounds(verdicts: Verdicts, missing_by_v8: Array, missing_by_file: Array) -> _FitResult | None:
    """Return why the task ids, detail or check counts of `verdicts` rule out the audit, or None if they do not.

    By round, `missing_by_v8` counts the required checks that have no row according to `v8`, and `missing_by_file`
    counts all checks that have none according to the file.
    """
    rounds = verdicts.rounds
    is_graded = ~rounds.crashed
    is_outside = rounds.position < 0
    # A crashed round is no evidence of another corpus, unless no task id at all is in v8.
    implies_other_corpus = is_outside & (is_graded | is_outside.all())
    if implies_other_corpus.any():
        return _build_other_corpus_result(
            "unknown_task_id", f"an id is not among the 600 ({_format_ids(rounds, implies_other_corpus)})"
        )
    if verdicts.detail != "checks":
        return _FitResult(CorpusFit.NO_CHECKS, Diagnostic("no_check_verdicts", _NO_CHECKS_MESSAGES[verdicts.detail]))
    has_too_few = (rounds.check_count >= 0) & (missing_by_v8 > missing_by_file)
    is_miscounted = is_graded & ((missing_by_v8 < 0) | has_too_few)
    if is_miscounted.any():
        cause = f"the number of required checks is not the published one ({_format_ids(rounds, is_miscounted)})"
        return _build_other_corpus_result("required_count_mismatch", cause)
    return None


def _test_check_indices(verdicts: Verdicts, v8: Corpus, slots: Array, missing_by_v8: Array) -> _FitResult:
    """Return the v8 test's result for `verdicts`, whose ids and counts match `v8`, by comparing the flagged checks.

    - `OTHER_CORPUS` if an export says so, or if a flagged index has another check or none.
    - `MISNUMBERED` instead of the latter, if indices that a table or `verdicts.json` states seem to count from 1 or to
      skip diagnostic checks.
    - Otherwise `V8`, or `UNCONFIRMED` unless `verdicts.numbering_confirmed`.

    `slots` has the slot of each check, and `missing_by_v8` is as in `_test_rounds`.
    """
    # A table's `name` column may contain its author's own labels, which say nothing about a check's family.
    compare_families = verdicts.listed_by == "episodes" or families.has_harness_names(verdicts.checks.family)

    def find_contradicting_rounds(check_slots: Array) -> Array:
        """Return a mask of the graded rounds that contradict the flagged checks under `check_slots`."""
        mismatches = find_flagged_check_mismatches(verdicts, v8, check_slots, compare_families=compare_families)
        contradicts = mismatches.has_wrong_check | (mismatches.absent_count > missing_by_v8)
        return np.asarray(contradicts & ~verdicts.rounds.crashed)

    has_index_zero = (verdicts.checks.index == 0).any()
    is_contradicting = find_contradicting_rounds(slots)
    if is_contradicting.any():
        cause = f"a flagged index has another check, or none ({_format_ids(verdicts.rounds, is_contradicting)})"
        if verdicts.listed_by == "user" and not verdicts.known_other_corpus:
            if not has_index_zero and not find_contradicting_rounds(find_check_slots(verdicts, v8, shift=-1)).any():
                message = f"Its indices seem to count from 1: {cause}. {_RENUMBER_ADVICE}"
                return _FitResult(CorpusFit.MISNUMBERED, Diagnostic("indices_from_one", message))
            if not find_rounds_with_diagnostic_checks(verdicts, shift=0 if has_index_zero else -1).any():
                defect = "skip diagnostic checks" if has_index_zero else "count from 1 and skip diagnostic checks"
                message = f"Its indices seem to {defect}: {cause}. {_RENUMBER_ADVICE}"
                return _FitResult(CorpusFit.MISNUMBERED, Diagnostic("indices_skip_diagnostics", message))
        return _build_other_corpus_result("flagged_check_mismatch", cause)
    if verdicts.known_other_corpus:
        return _build_other_corpus_result("exported_as_other_corpus", "this was determined before it was exported")
    if not verdicts.numbering_confirmed:
        if has_index_zero:
            cause = "the indices show no diagnostic row or gap, so they may skip diagnostic checks"
        else:
            cause = "no index is 0, so they may count from 1"
        message = f"Its numbering cannot be verified from its file: {cause}. {_RENUMBER_ADVICE} {_CONFIRM_ADVICE}"
        return _FitResult(CorpusFit.UNCONFIRMED, Diagnostic("numbering_unconfirmed", message))
    return _FitResult(CorpusFit.V8)


def _build_other_corpus_result(code: str, cause: str) -> _FitResult:
    """Return an `OTHER_CORPUS` result whose reason has the diagnostic `code` and states `cause`."""
    return _FitResult(CorpusFit.OTHER_CORPUS, Diagnostic(code, f"It is not of the v8 corpus: {cause}."))


def _format_ids(rounds: Rounds, mask: Array) -> str:
    """Return the short task ids of the `rounds` in `mask`, as an abbreviated list for a message."""
    return format_list([task_ids.strip_prefix(task_id) for task_id in rounds.task_id[mask]])


def _build_absent_flagged_checks(verdicts: Verdicts, v8: Corpus, is_incomplete: Array) -> Checks:
    """Return a row with no verdict for each flagged check that the rounds in the mask `is_incomplete` lack.

    A flagged check is known to be required, and a policy can exclude it only if it has a row.
    """
    checks = verdicts.checks
    is_absent = v8.flagged_grid[verdicts.rounds.position] & is_incomplete[:, None]
    is_in_grid = checks.index < is_absent.shape[1]
    is_absent[checks.round[is_in_grid], checks.index[is_in_grid]] = False
    return Checks.create(*np.nonzero(is_absent), weight=np.ones(is_absent.sum()))


def _describe_basis(verdicts: Verdicts, *, uses_published_counts: bool) -> str:
    """Return a phrase for `Grading.basis`: the source that says which checks the rounds of `verdicts` require.

    An example is "episode lists, else published counts": the source for the rounds that have a check count, then that
    for the others. `uses_published_counts` says whether v8's check counts apply to those others.
    """
    if verdicts.detail != "checks":
        return "published counts" if verdicts.detail == "counts" else "round outcomes as given"
    count_source = "episode lists" if verdicts.listed_by == "episodes" else "your inventory"
    fallback_source = "published counts" if uses_published_counts else "unknown"
    has_count = verdicts.rounds.check_count[~verdicts.rounds.crashed] >= 0
    if has_count.all():
        return count_source
    return f"{count_source}, else {fallback_source}" if has_count.any() else fallback_source
