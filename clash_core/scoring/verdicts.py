"""Verdicts in columnar form: `Rounds` has a row per round, and `Checks` a row per check."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, Self

import numpy as np

from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.families import Family
from clash_core.scoring.votes import parse_vote_counts


# The columns below contain these enums' values as int8, and workspaces store them, so no value ever changes.
class Role(IntEnum):
    """How a check counts. Only required checks decide a pass; scored checks also enter the Mean Score."""

    REQUIRED = 0
    SCORED = 1
    DIAGNOSTIC = 2
    UNSTATED = 3


class Verdict(IntEnum):
    """The result of one check."""

    FAIL = 0
    PASS = 1
    UNKNOWN = 2


class Flag(IntEnum):
    """A boolean that a file may not record."""

    NO = 0
    YES = 1
    UNKNOWN = 2


ROLE_NAMES = ("required", "scored", "diagnostic")  # indexed by `Role`
PAPER_BACKEND_MODE = "multi"  # the harness's `--mode` in the published runs

Detail = Literal["checks", "outcomes", "counts"]  # per-check verdicts, round outcomes or passed-check counts

_BLANK = to_string_array("")
_FALSE = np.array(False)
_NAN = np.array(np.nan)
_UNKNOWN = np.array(Flag.UNKNOWN, np.int8)


@dataclass(frozen=True, eq=False)
class _Columns:
    """A table whose dataclass fields are arrays of equal length."""

    def _get_columns(self) -> list[Array]:
        """Return the array of each field, in the order of declaration."""
        return [getattr(self, name) for name in self.__dataclass_fields__]

    @classmethod
    def _build_defaults(cls, row_count: int) -> dict[str, Array]:
        """Return a constant column of `row_count` rows for each field that has a default."""
        optional_fields = [column for column in fields(cls) if "default" in column.metadata]
        return {column.name: np.broadcast_to(column.metadata["default"], row_count) for column in optional_fields}

    def take(self, rows: Array) -> Self:
        """Return the table of the row indices `rows`, in that order."""
        return type(self)(*[take_rows(column, rows) for column in self._get_columns()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return one table with the rows of all `parts`, in order."""
        parts_by_column = zip(*(part._get_columns() for part in parts), strict=True)
        return cls(*map(np.concatenate, parts_by_column))


def take_rows(column: Array, rows: Array) -> Array:
    """Return `column` at the indices `rows`. A broadcast constant column stays broadcast, so it uses no memory."""
    if column.strides == (0,) and len(column):
        return column[: len(rows)] if len(rows) <= len(column) else np.broadcast_to(column[:1], len(rows))
    return column.take(rows)


@dataclass(frozen=True, eq=False)
class Rounds(_Columns):
    """The per-round columns, sorted by task id. `io/schema/round_fields.py` maps them to table columns."""

    task_id: Array
    position: Array  # the index among the 600 v8 rounds, or -1
    crashed: Array = field(metadata={"default": _FALSE})
    check_count: Array = field(metadata={"default": np.array(-1)})  # diagnostic checks included; -1 if unknown
    recorded_success: Array = field(metadata={"default": _NAN})  # the file's own result, as 0 or 1
    recorded_score: Array = field(metadata={"default": _NAN})
    steps: Array = field(metadata={"default": _NAN})
    seconds: Array = field(metadata={"default": _NAN})
    stop_reason: Array = field(metadata={"default": _BLANK})
    error: Array = field(metadata={"default": _BLANK})
    provider_impacted: Array = field(metadata={"default": _UNKNOWN})  # a `Flag`
    replaces_valid_episode: Array = field(metadata={"default": _FALSE})  # it superseded a validly graded episode
    # A `Flag`: whether the harness resent a rejected prompt without images and history.
    compact_fallback: Array = field(metadata={"default": _UNKNOWN})
    backend_mode: Array = field(metadata={"default": _BLANK})  # the harness's `--mode`

    def __len__(self) -> int:
        return len(self.task_id)

    @classmethod
    def create(cls, task_id: Array, position: Array, **columns: Array) -> Rounds:
        """Return rounds with the given `columns`, and the default of every other column."""
        return cls(task_id, position, **cls._build_defaults(len(task_id)) | columns)

    @cached_property
    def task_ids(self) -> frozenset[str]:
        """The set of `task_id`."""
        return frozenset(self.task_id.tolist())

    @cached_property
    def backend_modes(self) -> frozenset[str]:
        """The distinct backend modes that these rounds record."""
        return frozenset(self.backend_mode.tolist()) - {""}


@dataclass(frozen=True, eq=False)
class Checks(_Columns):
    """The per-check columns, sorted by round and then index. A check that is known to exist may lack a verdict."""

    round: Array  # row in `Rounds`
    index: Array  # the index in the task's spec, diagnostic checks included
    role: Array = field(metadata={"default": np.array(Role.REQUIRED, np.int8)})
    verdict: Array = field(metadata={"default": np.array(Verdict.UNKNOWN, np.int8)})
    score: Array = field(metadata={"default": _NAN})  # NaN without a verdict
    weight: Array = field(metadata={"default": _NAN})  # NaN where the file gives none
    name: Array = field(metadata={"default": _BLANK})
    family: Array = field(metadata={"default": np.array(Family.UNNAMED, np.int8)})
    message: Array = field(metadata={"default": _BLANK})
    ok: Array = field(metadata={"default": _UNKNOWN})  # a `Flag`; NO is a grader error
    judge_invoked: Array = field(metadata={"default": _UNKNOWN})  # a `Flag`

    def __len__(self) -> int:
        return len(self.round)

    @classmethod
    def create(cls, round_row: Array, index: Array, **columns: Array) -> Checks:
        """Return checks with the given `columns`, and the default of every other column."""
        return cls(round_row, index, **cls._build_defaults(len(index)) | columns)

    def sort_rows(self) -> Checks:
        """Return these checks sorted by round and then index."""
        return self.take(np.lexsort((self.index, self.round)))

    def get_round_range(self, row: int) -> range:
        """Return the row indices of the checks of the round at `row` in `Rounds`."""
        return range(*np.searchsorted(self.round, [row, row + 1]))

    @cached_property
    def records_grader_errors(self) -> bool:
        """Whether `ok` is known for any check."""
        return bool((self.ok != Flag.UNKNOWN).any())

    @cached_property
    def votes(self) -> Array:
        """An array of shape (2, checks): the judge's pass votes and total votes. Both are 0 if not recorded."""
        return np.array([parse_vote_counts(message) for message in self.message], np.int16).reshape(-1, 2).T

    @cached_property
    def has_split_votes(self) -> Array:
        """A boolean mask of the checks that have a verdict on which the judge's votes differ."""
        pass_votes, total_votes = self.votes
        return np.asarray((pass_votes > 0) & (pass_votes < total_votes) & (self.verdict != Verdict.UNKNOWN))


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The rounds and checks of one grading.

    Unless `detail` is "checks", `checks` contains placeholders: one per round outcome, or one per counted check.
    """

    rounds: Rounds
    checks: Checks
    detail: Detail = "checks"
    # "episodes": the harness's episodes list every check of a round, in order. "user": a table or `verdicts.json`
    # states the check indices, so checks may be omitted or misnumbered.
    listed_by: Literal["episodes", "user"] = "episodes"
    numbering_confirmed: bool = True  # check indices are known to count from 0 and include diagnostic checks
    known_other_corpus: bool = False  # an exported table states that the corpus is not v8
    second_opinion: str = ""  # the regrader: "judge", "faults" (a judge of grader errors only) or "reviewers"

    def count_checks(self, check_rows: Array | slice = slice(None)) -> Array:
        """Return for each round how many of `check_rows` it has. `check_rows` is a mask or indices; all by default."""
        return np.bincount(self.checks.round[check_rows], minlength=len(self.rounds))

    @cached_property
    def retryable(self) -> Array:
        """A boolean mask of the rounds that crashed, or that failed a required check and had a provider error."""
        provider_error = self.rounds.provider_impacted == Flag.YES
        if not provider_error.any():
            return self.rounds.crashed
        is_required = (self.checks.role == Role.REQUIRED) | (self.checks.role == Role.UNSTATED)
        failed = self.count_checks(is_required & (self.checks.verdict == Verdict.FAIL)) > 0
        return is_retryable(crashed=self.rounds.crashed, failed=failed, provider_error=provider_error)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the task ids, the crashed rounds and the non-diagnostic checks' verdicts, scores and weights.

        It includes their indices and roles, but no name or message, so files of different formats can share it.
        """
        checks = self.checks
        is_counted = checks.role != Role.DIAGNOSTIC
        columns = (checks.round, checks.index, checks.role, checks.verdict, checks.score, checks.weight)
        values = np.concatenate([self.rounds.crashed, *(column[is_counted] for column in columns)])
        return hashlib.sha1("\n".join(self.rounds.task_id).encode() + np.fmax(values, -1).tobytes()).hexdigest()

    def with_second_opinion(self, second_opinion: str, **columns: Array) -> Verdicts:
        """Return a copy whose check `columns` are replaced, and whose recorded successes and scores are NaN.

        `second_opinion` names the regrader: "judge", "faults" (a judge of grader errors only) or "reviewers".
        """
        unknown_results = np.broadcast_to(_NAN, len(self.rounds))
        rounds = replace(self.rounds, recorded_success=unknown_results, recorded_score=unknown_results)
        return replace(self, rounds=rounds, checks=replace(self.checks, **columns), second_opinion=second_opinion)

    def with_retry(self, retry: Verdicts) -> Verdicts:
        """Return these verdicts, with the rounds of `retry` added or replacing those of the same task id.

        `replaces_valid_episode` stays set for a task id if either version of its round has it. The result keeps the
        `detail` of these verdicts if they have checks, has confirmed numbering only if both do, and is a second
        opinion if either is.
        """
        rounds = Rounds.concatenate([retry.rounds, self.rounds])
        shifted_checks = replace(self.checks, round=self.checks.round + len(retry.rounds))
        checks = Checks.concatenate([retry.checks, shifted_checks])
        if rounds.replaces_valid_episode.any():
            replacing_ids = set(rounds.task_id[rounds.replaces_valid_episode])
            is_replacing = np.array([task_id in replacing_ids for task_id in rounds.task_id])
            rounds = replace(rounds, replaces_valid_episode=is_replacing)
        _, retained_rows = np.unique(rounds.task_id, return_index=True)  # first occurrences, so `retry` wins
        new_round_rows = np.full(len(rounds), -1)
        new_round_rows[retained_rows] = np.arange(len(retained_rows))
        checks = replace(checks, round=new_round_rows[checks.round])
        return Verdicts(
            rounds=rounds.take(retained_rows),
            checks=checks.take(np.flatnonzero(checks.round >= 0)).sort_rows(),
            detail=self.detail if len(self.checks) else retry.detail,
            listed_by="user" if "user" in (self.listed_by, retry.listed_by) else "episodes",
            numbering_confirmed=self.numbering_confirmed and retry.numbering_confirmed,
            known_other_corpus=self.known_other_corpus or retry.known_other_corpus,
            second_opinion=self.second_opinion or retry.second_opinion,
        )


def compute_check_scores(verdicts: Array, recorded_scores: Array) -> Array:
    """Return each check's score: that in `recorded_scores` if strictly between 0 and 1, else its verdict as 0 or 1.

    It is NaN where `verdicts` is unknown.
    """
    scores = verdicts.astype(float)
    np.copyto(scores, recorded_scores, where=(recorded_scores > 0) & (recorded_scores < 1))
    scores[verdicts == Verdict.UNKNOWN] = np.nan
    return scores


def is_retryable[T: (bool, Array)](*, crashed: T, failed: T, provider_error: T) -> T:
    """Return whether a round may be retried: it crashed, or it failed and had a provider error.

    The arguments are all booleans, or all boolean arrays with one entry per round.
    """
    return crashed | (failed & provider_error)
