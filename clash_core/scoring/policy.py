"""Policies: which required checks are excluded, and so count as diagnostic. A policy never changes a verdict."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from clash_core.errors import InputError
from clash_core.formatting import format_count, format_list, quote_value
from clash_core.scoring import corpus_identity
from clash_core.scoring.arrays import Array
from clash_core.scoring.corpus import SLOTS_PER_ROUND, V8, CheckId, Corpus
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.policy_names import CUSTOM, POLICIES, POLICY_TITLES, SETS

_EDITED_SUFFIX = re.compile(r", edited( #\d+)?$")  # a saved copy may be numbered
MAX_INDIVIDUAL_CHECKS = 1_000  # keeps a link short enough for a web server


class ExclusionReason(NamedTuple):
    """A reviewer's label and reason for a check that a policy excludes."""

    task_id: str
    check_index: int
    reviewer: str
    label: str
    reason: str
    corpus: str


@dataclass(frozen=True)
class Policy:
    """Excludes the checks of the audit's `sets`, plus those in `demote`, minus those in `restore`."""

    corpus: Corpus = field(repr=False)
    sets: frozenset[str] = frozenset()
    demote: frozenset[CheckId] = frozenset()
    restore: frozenset[CheckId] = frozenset()
    custom_name: str = ""
    other_corpus_checks: frozenset[tuple[str, CheckId]] = frozenset()  # excluded outside v8, with their corpus id
    reasons: tuple[ExclusionReason, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def create(
        cls, corpus: Corpus, sets: Iterable[str], demote: Iterable[CheckId], restore: Iterable[CheckId], name: str = ""
    ) -> Policy:
        """Return a policy called `name` from user input, with normalized task ids and without redundant entries.

        Raise `InputError` for an unknown set or task id, a check index outside `range(SLOTS_PER_ROUND)`, a check in
        both `demote` and `restore`, or more than `MAX_INDIVIDUAL_CHECKS` in the two if `name` is empty.
        """
        sets = frozenset(sets)
        if unknown_sets := sorted(sets - SETS.keys()):
            message = f"The audit has no set {quote_value(unknown_sets[0])}. Its sets are {format_list(list(SETS), 6)}."
            raise InputError(message, "unknown_audit_set")
        added = frozenset(_validate_check_id(corpus, *check) for check in demote)
        restored = frozenset(_validate_check_id(corpus, *check) for check in restore)
        if conflicts := added & restored:
            task_id, index = min(conflicts)
            message = f"Check {index} of {task_id} is both excluded and restored. Keep one."
            raise InputError(message, "check_excluded_and_restored")
        if len(added) + len(restored) > MAX_INDIVIDUAL_CHECKS and not name:
            message = f"A policy can name at most {MAX_INDIVIDUAL_CHECKS:,} individual checks. Use sets instead."
            raise InputError(message, "too_many_policy_checks")
        set_checks = _get_set_checks(corpus, sets)
        return cls(corpus, sets, added - set_checks, restored & set_checks, name)

    @cached_property
    def excluded_checks(self) -> frozenset[CheckId]:
        """The excluded checks of v8."""
        return (_get_set_checks(self.corpus, self.sets) | self.demote) - self.restore

    @cached_property
    def excluded_slots(self) -> Array:
        """A boolean mask of the slots of `excluded_checks`."""
        mask = np.zeros(self.corpus.slot_count, bool)
        mask[[self.corpus.get_slot(*check) for check in self.excluded_checks]] = True
        return mask

    @cached_property
    def name(self) -> str:
        """The name of the built-in policy that excludes exactly the same checks, or `CUSTOM`.

        A policy with a `custom_name` or with checks of another corpus is always `CUSTOM`.
        """
        if not self.custom_name and not self.other_corpus_checks:
            for name, named_policy in POLICIES.items():
                if _get_set_checks(self.corpus, named_policy.sets) == self.excluded_checks:
                    return name
        return CUSTOM

    @property
    def is_empty(self) -> bool:
        """Whether this policy excludes no check of any corpus."""
        return not (self.excluded_checks or self.other_corpus_checks)

    @property
    def post_hoc(self) -> bool:
        """Whether `name` is `CUSTOM`. Such a policy may have been chosen after seeing the results."""
        return self.name == CUSTOM

    @property
    def title(self) -> str:
        """The display name: `custom_name` followed by "(post hoc)", or else the title for `name`."""
        return f"{self.custom_name} (post hoc)" if self.custom_name else POLICY_TITLES[self.name]

    @property
    def summary(self) -> str:
        """Text for users that says how many checks this policy excludes, and their kind or who labelled them."""
        if self.custom_name or self.other_corpus_checks:
            return f"{self.title} excludes {self._describe_reviewed_checks()}."
        unflagged_count = len(self.excluded_checks - self.corpus.flagged_checks.keys())
        flagged_count = len(self.excluded_checks) - unflagged_count
        if unflagged_count:  # the audit cannot say whether these checks exist
            count_text = format_count(flagged_count, "flagged check")
            count_text += f", and up to {unflagged_count:,} more where a run has them as required"
        else:
            count_text = format_count(flagged_count, "check")
        description = self._describe_components() if self.post_hoc else POLICIES[self.name].description
        return f"{self.title} excludes {count_text}: {description}."

    def get_excluded_checks(self, grading: Grading) -> frozenset[CheckId]:
        """Return the checks excluded from the corpus of `grading`, including those of rounds that `grading` lacks.

        A corpus other than v8 is matched by its corpus id. A v8 grading gets none unless its `fit` is `CorpusFit.V8`.
        """
        if grading.is_v8:
            return self.excluded_checks if grading.fit == CorpusFit.V8 else frozenset()
        return frozenset(
            check
            for corpus_id, check in self.other_corpus_checks
            if corpus_identity.do_signatures_match(corpus_identity.parse_corpus_id(corpus_id), grading.round_signatures)
        )

    def with_check(self, check: CheckId, *, excluded: bool) -> Policy:
        """Return a copy that excludes the v8 check `check` if `excluded`, and otherwise counts it.

        A custom name gets the suffix ", edited", and the reasons for checks that are no longer excluded are dropped.
        Raise `InputError` as `create` does.
        """
        checks = self.excluded_checks | {check} if excluded else self.excluded_checks - {check}
        set_checks = _get_set_checks(self.corpus, self.sets)
        reasons = tuple(
            reason for reason in self.reasons if reason.corpus != V8 or (reason.task_id, reason.check_index) in checks
        )
        policy = Policy.create(
            self.corpus, self.sets, checks - set_checks, set_checks - checks, self._get_edited_name()
        )
        return replace(policy, other_corpus_checks=self.other_corpus_checks, reasons=reasons)

    def with_other_corpus_check(
        self, check: CheckId, signatures: corpus_identity.RoundSignatures, *, excluded: bool
    ) -> Policy:
        """Return a copy that excludes `check` if `excluded`, and otherwise counts it, in a corpus other than v8.

        `signatures` identify that corpus. The name and reasons change as in `with_check`. Raise `InputError` if
        `signatures` is empty, since the policy could then match no run.
        """
        if not signatures:
            message = "No round of this corpus is known to have all its checks, so a policy cannot identify the corpus."
            raise InputError(f"{message} Load its episode files or task specs.", "unidentified_corpus")

        def is_edited_check(corpus_id: str, other_check: CheckId) -> bool:
            """Return whether `other_check` of the corpus `corpus_id` is `check` of the corpus with `signatures`."""
            other_signatures = corpus_identity.parse_corpus_id(corpus_id)
            return other_check == check and corpus_identity.do_signatures_match(other_signatures, signatures)

        checks = {entry for entry in self.other_corpus_checks if not is_edited_check(*entry)}
        if excluded:
            checks.add((corpus_identity.format_corpus_id(signatures, check[0]), check))
        reasons = tuple(
            reason
            for reason in self.reasons
            if excluded or not is_edited_check(reason.corpus, (reason.task_id, reason.check_index))
        )
        name = self._get_edited_name()
        return replace(self, custom_name=name, other_corpus_checks=frozenset(checks), reasons=reasons)

    def _get_edited_name(self) -> str:
        """Return `custom_name`, truncated to 70 characters, with one suffix ", edited", or "" if it is empty."""
        return _EDITED_SUFFIX.sub("", self.custom_name)[:70] + ", edited" if self.custom_name else ""

    def _describe_reviewed_checks(self) -> str:
        """Return a phrase with the number of excluded checks in all corpora, and the reviewers in `reasons`."""
        text = format_count(len(self.excluded_checks) + len(self.other_corpus_checks), "check")
        if self.other_corpus_checks:
            text += f" ({len(self.other_corpus_checks):,} of a corpus other than v8)"
        if reviewers := format_list(list(dict.fromkeys(reason.reviewer for reason in self.reasons)), 8):
            text += f", by the labels of {reviewers}"
        return text

    def _describe_components(self) -> str:
        """Return a phrase with the titles of the sets, and the numbers of added and restored checks."""
        parts = [audit_set.title.lower() for name, audit_set in SETS.items() if name in self.sets]
        if self.demote:
            parts.append(f"{format_count(len(self.demote), 'individual check')} added")
        if self.restore:
            parts.append(f"{format_count(len(self.restore), 'individual check')} restored")
        return "; ".join(parts)


def _validate_check_id(corpus: Corpus, raw_task_id: str, index: int) -> CheckId:
    """Return the check id with its task id normalized. The round need not have a check at `index`.

    Raise `InputError` if the task id is not in `corpus`, or `index` is not in `range(SLOTS_PER_ROUND)`.
    """
    task_id = corpus.normalize_task_id(raw_task_id)
    if task_id not in corpus.position:
        message = f"{quote_value(task_id)} is not one of the 600 rounds, so a policy cannot name it."
        raise InputError(message, "unknown_task_id")
    if not 0 <= index < SLOTS_PER_ROUND:
        raise InputError(f"{task_id} has no check {index}. Checks are numbered from 0.", "unknown_check_index")
    return task_id, index


@cache
def _get_set_checks(corpus: Corpus, sets: frozenset[str]) -> frozenset[CheckId]:
    """Return the flagged checks of `corpus` that are in any of the audit's `sets`."""
    return frozenset(check_id for check_id, check in corpus.flagged_checks.items() if not sets.isdisjoint(check.sets))
