"""Decides whether a file's `check_index` values can be trusted. Wrong indices would exclude the wrong checks.

Task specs number all checks from 0. A file may instead start at 1, or skip diagnostic checks when it counts.
A message check is one of `Family.MESSAGE`, which grades the messages that the agent sent.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import families
from clash_core.scoring.corpus_fit import (
    find_check_slots,
    find_flagged_check_mismatches,
    find_rounds_with_diagnostic_checks,
)
from clash_core.scoring.families import Family
from clash_core.scoring.grading import CorpusFit
from clash_core.scoring.verdicts import Verdicts


def validate_table_numbering(runs: Sequence[Verdicts], exported_fits: Sequence[str]) -> list[Verdicts]:
    """Return the `runs` of one table with `numbering_confirmed` set: whether indices match those of the task specs.

    `exported_fits` has each run's result of the v8 test as an export recorded it, or "". A run with "v8" is
    confirmed, and one with "unconfirmed" is not. Any other run is confirmed by its check names, or by an index 0 plus
    evidence that the table numbers diagnostic checks too. A run without checks is always confirmed.
    """
    diagnostic_masks = [find_rounds_with_diagnostic_checks(verdicts) for verdicts in runs]
    any_run_has_diagnostics = np.zeros(len(get_v8_corpus().task_id) + 1, bool)  # by position; -1 is the extra entry
    for verdicts, has_diagnostics in zip(runs, diagnostic_masks, strict=True):
        any_run_has_diagnostics[verdicts.rounds.position[has_diagnostics]] = True

    validated_runs = []
    for verdicts, has_diagnostics, exported_fit in zip(runs, diagnostic_masks, exported_fits, strict=True):
        if exported_fit in (CorpusFit.V8, CorpusFit.UNCONFIRMED):
            is_confirmed = exported_fit == CorpusFit.V8
        else:
            # Another run of the table confirms this one, unless it has diagnostics in a round where this one has none.
            graded_positions = verdicts.rounds.position[~verdicts.rounds.crashed]
            is_confirmed_by_others = (
                any_run_has_diagnostics.any() and not any_run_has_diagnostics[graded_positions].any()
            )
            are_diagnostics_numbered = bool(has_diagnostics.any() or is_confirmed_by_others)
            is_confirmed = (_has_index_zero(verdicts) and are_diagnostics_numbered) or _is_confirmed_by_names(verdicts)
        validated_runs.append(replace(verdicts, numbering_confirmed=is_confirmed or not len(verdicts.checks)))
    return validated_runs


def validate_single_task_numbering(verdicts: Verdicts) -> Verdicts:
    """Return `verdicts` from `verdicts.json` files with `numbering_confirmed` set, and `listed_by="user"`.

    That value means that the user's files enumerate the checks. An index 0 or the check names confirm the indices.
    """
    is_confirmed = _has_index_zero(verdicts) or _is_confirmed_by_names(verdicts)
    return replace(verdicts, listed_by="user", numbering_confirmed=is_confirmed)


def _has_index_zero(verdicts: Verdicts) -> bool:
    """Return whether any check of `verdicts` has the index 0."""
    return bool((verdicts.checks.index == 0).any())


def _is_confirmed_by_names(verdicts: Verdicts) -> bool:
    """Return whether `verdicts` have the harness's check names, and show no sign of shifted indices.

    With an index 0, the only sign tested is `_has_shifted_message_check`. Without one, the indices must be shown not to
    start at 1: subtracting 1 must put a check of the wrong family or role, or no check, at a flagged check's index.
    """
    if not families.has_harness_names(verdicts.checks.family):
        return False
    if _has_index_zero(verdicts):
        return not _has_shifted_message_check(verdicts)
    v8 = get_v8_corpus()
    shifted = find_flagged_check_mismatches(verdicts, v8, find_check_slots(verdicts, v8, shift=-1))
    unshifted = find_flagged_check_mismatches(verdicts, v8, find_check_slots(verdicts, v8))
    return bool(shifted.has_wrong_check.any() or (shifted.absent_count > unshifted.absent_count).any())


def _has_shifted_message_check(verdicts: Verdicts) -> bool:
    """Return whether, in some round, more message checks precede a flagged message check than the audit states.

    That shows shifted indices. The audit's id `msg:N` states that N message checks precede the flagged one.
    """
    checks = verdicts.checks
    flagged_checks = get_v8_corpus().flagged_checks
    message_counts = Counter[int]()  # by round row
    for row in np.flatnonzero(checks.family == Family.MESSAGE):
        round_row = checks.round[row]
        ordinal = message_counts[round_row]
        message_counts[round_row] += 1
        flagged = flagged_checks.get((verdicts.rounds.task_id[round_row], checks.index[row]))
        if flagged and flagged.kind == "message" and ordinal > int(flagged.check_id.removeprefix("msg:")):
            return True
    return False
