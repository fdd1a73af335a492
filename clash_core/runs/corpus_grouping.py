"""Group gradings by corpus. Equal task ids do not prove equal tasks, so the rounds' required checks decide."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clash_core.scoring.corpus import V8
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Role


class _RequiredChecks(NamedTuple):
    """What a grading shows of one round's required checks. A crash or a missing row makes their count a range."""

    max_count: float  # infinite if unknown
    families: bytes  # one `Family` for each listed check, so its length is the minimum count

    def contradicts(self, other: _RequiredChecks) -> bool:
        """Return whether this and `other` cannot describe the same round.

        They cannot if their ranges of counts are disjoint, or if both list every check and a check's family differs.
        `Family.UNNAMED`, that of a check without a name, matches any family.
        """
        if len(self.families) > other.max_count or len(other.families) > self.max_count:
            return True
        are_both_complete = len(self.families) == self.max_count == len(other.families) == other.max_count
        if not are_both_complete or self == other:
            return False
        family_pairs = zip(self.families, other.families, strict=True)
        return any(a != b and Family.UNNAMED not in (a, b) for a, b in family_pairs)

    def rank_precision(self) -> tuple[float, int]:
        """Return a sort key that grows with a narrower range of counts, then with more checks that have a name."""
        return len(self.families) - self.max_count, len(self.families) - self.families.count(Family.UNNAMED)


class _CorpusGroup(NamedTuple):
    """Gradings of one corpus, and what they together show of its rounds."""

    required_checks: dict[str, _RequiredChecks]  # by task id
    gradings: list[Grading]


def assign_corpora(gradings: Sequence[Grading]) -> list[str]:
    """Return a corpus label for each of `gradings`: `V8`, or "other 1", "other 2" and so on, largest corpus first.

    A grading joins each corpus that it shares a round with, unless two gradings would then contradict each other. The
    order of `gradings` does not matter.
    """
    non_v8_gradings = [grading for grading in gradings if not grading.is_v8]
    groups: list[_CorpusGroup] = []
    for grading in sorted(non_v8_gradings, key=lambda grading: (-len(grading.checks), grading.verdicts.fingerprint)):
        merged = _CorpusGroup(_get_required_checks(grading), [grading])
        task_ids = merged.required_checks.keys()
        for candidate in [group for group in groups if not task_ids.isdisjoint(group.required_checks.keys())]:
            if combined := _merge_groups(candidate, merged):
                merged = combined
                groups = [group for group in groups if group is not candidate]
        groups.append(merged)
    groups.sort(key=lambda group: -len(group.required_checks))
    labels = {grading: f"other {number}" for number, group in enumerate(groups, start=1) for grading in group.gradings}
    return [labels.get(grading, V8) for grading in gradings]


def _merge_groups(first: _CorpusGroup, second: _CorpusGroup) -> _CorpusGroup | None:
    """Return the union of `first` and `second`, or None if they contradict each other in some round.

    Of a shared round, the union has the more precise description.
    """
    first_checks = first.required_checks
    second_checks = second.required_checks
    shared_ids = first_checks.keys() & second_checks.keys()
    if any(first_checks[task_id].contradicts(second_checks[task_id]) for task_id in shared_ids):
        return None
    most_precise = {
        task_id: max(first_checks[task_id], second_checks[task_id], key=_RequiredChecks.rank_precision)
        for task_id in shared_ids
    }
    return _CorpusGroup(first_checks | second_checks | most_precise, first.gradings + second.gradings)


def _get_required_checks(grading: Grading) -> dict[str, _RequiredChecks]:
    """Return what `grading` shows of each round's required checks, by task id."""
    rounds = grading.rounds
    is_required = (grading.checks.role == Role.REQUIRED) & grading.has_check_verdicts
    listed_counts = grading.verdicts.count_checks(is_required)
    families = grading.checks.family[is_required].tobytes()
    has_known_count = (rounds.check_count >= 0) & ~rounds.crashed & grading.has_check_verdicts
    unlisted_counts = rounds.check_count - grading.verdicts.count_checks()
    max_counts = np.where(has_known_count, listed_counts + unlisted_counts, math.inf)
    ends = np.cumsum(listed_counts)
    rows = zip(rounds.task_id, max_counts.tolist(), (ends - listed_counts).tolist(), ends.tolist(), strict=True)
    return {task_id: _RequiredChecks(max_count, families[start:end]) for task_id, max_count, start, end in rows}
