"""Gradings. A grading is one set of verdicts on a run's episodes; the gradings of a run are never averaged."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

import numpy as np

from clash_core.errors import Diagnostic
from clash_core.scoring import corpus_identity, families
from clash_core.scoring.arrays import Array
from clash_core.scoring.run import ParsedRun, Run
from clash_core.scoring.verdicts import Checks, Rounds, Verdicts


class CorpusFit(StrEnum):
    """Whether the audit applies to a grading. The values appear as `audit_fit` in JSON and in exports."""

    V8 = "v8"
    UNCONFIRMED = "unconfirmed"  # v8 rounds, but the file does not show how its checks are numbered
    MISNUMBERED = "misnumbered"
    OTHER_CORPUS = "other_corpus"
    NO_CHECKS = "no_checks"  # v8 rounds without a verdict per check


@dataclass(frozen=True, eq=False)
class Grading:
    """Verdicts that were tested against v8, and completed with the other known facts about their rounds."""

    run: Run
    name: str  # the run's name, with the judge if the run has other gradings
    judge: str
    parsed_run: ParsedRun  # as read from its files, before task specs and the v8 corpus completed its verdicts
    verdicts: Verdicts
    fit: CorpusFit
    no_audit_reason: Diagnostic | Literal[""]  # why the audit does not apply, and the remedy; empty if it applies
    basis: str  # for display: the source that says which checks a round requires
    may_lack_checks: Array  # a boolean mask of the rounds that may require a check that has no row
    check_slots: Array  # the `Corpus` slot of each check
    uses_published_counts: bool  # whether v8's counts of required checks apply to rounds without a `check_count`

    @property
    def rounds(self) -> Rounds:
        """The per-round columns."""
        return self.verdicts.rounds

    @property
    def checks(self) -> Checks:
        """The per-check columns."""
        return self.verdicts.checks

    @property
    def has_check_verdicts(self) -> bool:
        """Whether there are per-check verdicts, rather than only an outcome or a count per round."""
        return self.verdicts.detail == "checks"

    @property
    def is_v8(self) -> bool:
        """Whether `fit` is anything but `OTHER_CORPUS`. The audit applies only if it is `CorpusFit.V8`."""
        return self.fit != CorpusFit.OTHER_CORPUS

    @property
    def has_unknown_requirements(self) -> bool:
        """Whether there are per-check verdicts, and a graded round has no check count from its file or from v8."""
        has_no_count = (self.rounds.check_count < 0) & ~self.rounds.crashed
        return self.has_check_verdicts and not self.uses_published_counts and bool(has_no_count.any())

    def with_run(self, run: Run, name: str | None = None) -> Grading:
        """Return a copy that belongs to `run`, and is called `name` if that is given."""
        return replace(self, run=run, name=self.name if name is None else name)

    def get_round_row(self, task_id: str) -> int:
        """Return the row index of `task_id`, which must be in this grading."""
        return int(np.searchsorted(self.rounds.task_id, task_id))

    def get_check_rows(self, task_id: str) -> range:
        """Return the row indices in `checks` of the round `task_id`, which must be in this grading."""
        return self.checks.get_round_range(self.get_round_row(task_id))

    @cached_property
    def is_judged(self) -> Array:
        """A boolean mask of the checks that a model grades."""
        return families.find_judged_checks(self.checks.name)

    @cached_property
    def round_signatures(self) -> corpus_identity.RoundSignatures:
        """Hashes of the required checks of each complete round, by hashed task id. They identify the corpus."""
        return corpus_identity.compute_signatures(self.verdicts)

    @property
    def task_ids(self) -> frozenset[str]:
        """The task ids of all rounds, including crashed ones."""
        return self.rounds.task_ids
