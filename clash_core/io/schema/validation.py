"""Validates parsed rows of any format and builds verdicts from them. The rows need not be sorted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from clash_core.errors import InputError, build_value_error
from clash_core.io import limits
from clash_core.io.schema.cell_parsers import WHOLE_ROUND
from clash_core.io.schema.fields import VALUE_FIELDS
from clash_core.io.schema.round_fields import ROUND_FIELDS, FieldKind
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array
from clash_core.scoring.families import Family
from clash_core.scoring.verdicts import Checks, Flag, Role, Rounds, Verdicts, compute_check_scores, take_rows

_COMPARED_KEYS = ("check_index", "role", "passed", "score", "weight", "family")  # duplicate rows must agree on these
_DEFAULT_VALUES = {key: np.array(field.parse(""), field.dtype) for key, field in VALUE_FIELDS.items()}
_DEFAULT_VALUES["family"] = np.array(Family.UNNAMED, np.int8)


@dataclass
class VerdictRows:
    """Parsed rows in columnar form. A row is a check, a crash or a whole round's outcome.

    Besides those of `VALUE_FIELDS` and `ROUND_FIELDS`, the columns are `run` (a run index), `task` (an index into
    `task_ids`), `crashed`, `family` and `origin` (the row's index in its source, which reordering preserves).
    """

    columns: dict[str, Array]
    task_ids: Array  # sorted
    format_origin: Callable[[int], str]  # gives an origin's location, such as "runs.csv, line 7"
    get_raw_cell: Callable[[int, str], object] = lambda origin, key: ""  # gives a cell before parsing, for messages

    def __getitem__(self, key: str) -> Array:
        """Return the column `key`, or a column of its default value if the source lacks it."""
        if key in self.columns:
            return self.columns[key]
        return np.broadcast_to(_DEFAULT_VALUES[key], len(self.columns["run"]))

    def select_rows(self, rows: Array) -> None:
        """Keep only the row indices `rows`, in that order. It changes this object."""
        if len(rows) != len(self["run"]) or (rows[1:] <= rows[:-1]).any():
            self.columns = {key: take_rows(column, rows) for key, column in self.columns.items()}

    def format_location(self, row: int) -> str:
        """Return the location of the row at index `row` in its source."""
        return self.format_origin(int(self["origin"][row]))

    def reject_rows(self, is_invalid: Array, key: str, advice: str) -> None:
        """Raise `InputError` with `advice` for the cell `key` of the first row in the mask `is_invalid`, if any."""
        if is_invalid.any():
            origin = int(self["origin"][is_invalid.argmax()])
            raise build_value_error(self.format_origin(origin), key, self.get_raw_cell(origin, key), advice)

    def build_round_start_mask(self) -> Array:
        """Return a boolean mask of the first row of each round. The rows must be sorted by run and task."""
        return np.asarray(_build_group_start_mask(self["run"]) | _build_group_start_mask(self["task"]))


def build_verdicts(rows: VerdictRows) -> list[Verdicts]:
    """Return the verdicts of each run in `rows`, by run index. It sorts and deduplicates `rows` in place.

    Raise `InputError` if rows conflict, a round has too many checks, or a run mixes check rows with outcome rows.
    """
    index_range = int(rows["check_index"].max()) + 2  # indices start at -1
    sort_keys = (rows["run"] * len(rows.task_ids) + rows["task"]) * index_range + rows["check_index"]
    if (sort_keys[1:] < sort_keys[:-1]).any():
        rows.select_rows(np.argsort(sort_keys, kind="stable"))
    _drop_duplicate_rows(rows)
    row_count = len(rows["run"])
    round_starts = np.flatnonzero(rows.build_round_start_mask())
    round_sizes = np.diff(round_starts, append=row_count)
    if round_sizes.max() > limits.ROUND_CHECKS:
        location = rows.format_location(int(round_starts[round_sizes.argmax()]))
        message = f"{location} has {round_sizes.max():,} checks in a round, over the limit of {limits.ROUND_CHECKS:,}."
        raise InputError(message, "too_many_checks", location)
    round_indices = np.repeat(np.arange(len(round_starts)), round_sizes)
    rounds = _build_rounds(rows, round_starts, round_indices)
    checks = _build_checks(rows, round_indices)
    run_boundaries = [*np.flatnonzero(_build_group_start_mask(rows["run"])), row_count]
    return [_extract_run(rows, rounds, checks, slice(start, end)) for start, end in pairwise(run_boundaries)]


def _build_group_start_mask(values: Array) -> Array:
    """Return a boolean mask of the `values` that are first or differ from their predecessor."""
    return np.concatenate(([True], values[1:] != values[:-1]))


def _drop_duplicate_rows(rows: VerdictRows) -> None:
    """Keep, in place, the first of the sorted `rows` of each check, crash or round outcome.

    Raise `InputError` if two rows of a check or outcome differ in `_COMPARED_KEYS`, as neither is known to be newer, or
    if a crash or an outcome shares its round with another kind of row. Two crash rows never conflict.
    """
    indices = rows["check_index"]
    crashed = rows["crashed"]
    follows_crash_or_outcome = np.roll(indices < 0, 1)  # such a row must be its round's only row
    duplicates = np.flatnonzero(
        ~rows.build_round_start_mask() & (~_build_group_start_mask(indices) | follows_crash_or_outcome)
    )
    if not len(duplicates):
        return
    values_differ = np.zeros(len(duplicates), bool)
    for key in _COMPARED_KEYS:
        values_differ |= ~np.isclose(rows[key][duplicates], rows[key][duplicates - 1], rtol=0, atol=0, equal_nan=True)
    is_conflict = (crashed[duplicates] != crashed[duplicates - 1]) | (values_differ & ~crashed[duplicates])
    if is_conflict.any():
        raise _build_conflict_error(rows, int(duplicates[is_conflict.argmax()]))
    rows.select_rows(np.delete(np.arange(len(indices)), duplicates))


def _build_conflict_error(rows: VerdictRows, row: int) -> InputError:
    """Return the error for a `row` that contradicts the preceding row."""
    indices = rows["check_index"]
    if rows["crashed"][row] != rows["crashed"][row - 1]:
        subject = "whether there was a crash"
    else:
        subject = "the outcome" if indices[row] < 0 else f"check {indices[row]}"
    advice = "Keep one attempt, or distinguish runs with a run column"
    if (indices < 0).all():
        advice += "; per-check rows need a check_index column"
    location = rows.format_location(row)
    task_id = rows.task_ids[rows["task"][row]]
    message = f"{rows.format_location(row - 1)} and {location} disagree on {subject} in {task_id}. {advice}."
    return InputError(message, "conflicting_rows", location)


def _build_rounds(rows: VerdictRows, round_starts: Array, round_indices: Array) -> Rounds:
    """Return the rounds of all runs in `rows`. A field that `rows` lacks gets its default.

    `round_starts` has each round's first row, and `round_indices` each row's round. Inconsistent `round_checks` values
    raise `InputError`.
    """
    columns = {
        field.attribute: _merge_round_values(rows[field.column], round_starts, field.kind)
        for field in ROUND_FIELDS
        if field.column in rows.columns
    }
    task_codes = rows["task"][round_starts]
    positions = get_v8_corpus().get_positions(rows.task_ids)[task_codes]
    rounds = Rounds.create(rows.task_ids[task_codes], positions, crashed=rows["crashed"][round_starts], **columns)
    if "round_checks" in rows.columns:
        _validate_check_counts(rows, rounds.check_count, round_indices)
    return rounds


def _merge_round_values(values: Array, round_starts: Array, kind: FieldKind) -> Array:
    """Return the `values` of each round, merged as `kind` specifies. `round_starts` has each round's first row."""
    match kind:
        case FieldKind.NUMBER:
            return np.fmax.reduceat(values, round_starts)
        case FieldKind.COUNT | FieldKind.TEXT:
            return np.maximum.reduceat(values, round_starts)
        case FieldKind.ERROR:
            return take_rows(values, round_starts)
        case FieldKind.BOOLEAN:
            return np.logical_or.reduceat(values == Flag.YES, round_starts)
        case FieldKind.FLAG:
            has_yes = np.logical_or.reduceat(values == Flag.YES, round_starts)
            has_no = np.logical_or.reduceat(values == Flag.NO, round_starts)
            return np.select([has_yes, has_no], [Flag.YES, Flag.NO], Flag.UNKNOWN).astype(np.int8)


def _validate_check_counts(rows: VerdictRows, check_counts: Array, round_indices: Array) -> None:
    """Raise `InputError` if the rows of a round state different `round_checks`, or fewer than its row count.

    `check_counts` has the largest stated value of each round, and `round_indices` each row's round. Blank values,
    crashes and outcomes are not validated.
    """
    has_count = (rows["round_checks"] >= 0) & (rows["check_index"] >= 0)
    differs = rows["round_checks"] != check_counts[round_indices]
    rows.reject_rows(has_count & differs, "round_checks", "Another row of its round has a different count.")
    is_too_low = (np.bincount(round_indices) > check_counts)[round_indices]
    advice = "The round has more checks. Count them all, diagnostics included."
    rows.reject_rows(has_count & is_too_low, "round_checks", advice)


def _build_checks(rows: VerdictRows, round_indices: Array) -> Checks:
    """Return one check for each of `rows`, whose rounds are `round_indices`, scored by `compute_check_scores`.

    A round's outcome becomes one required check with index 0 and the round's score. `_extract_run` drops the checks of
    crashes.
    """
    indices = rows["check_index"]
    roles = rows["role"]
    scores = compute_check_scores(rows["passed"], rows["score"])
    is_outcome = roles == WHOLE_ROUND
    if is_outcome.any():  # one required placeholder check represents the outcome, and has the round's score
        indices = np.where(is_outcome, 0, indices)
        roles = np.where(is_outcome, np.int8(Role.REQUIRED), roles)
        scores = np.where(is_outcome, rows["score"], scores)
    copied_columns = {key: rows[key] for key in ("weight", "name", "family", "message", "ok", "judge_invoked")}
    return Checks(
        round=round_indices, index=indices, role=roles, verdict=rows["passed"], score=scores, **copied_columns
    )


def _extract_run(rows: VerdictRows, rounds: Rounds, checks: Checks, run_rows: slice) -> Verdicts:
    """Return the verdicts of the run at `run_rows` of `rows`, cut from the `rounds` and `checks` of all runs.

    A crash has a round and no check. The arrays are copies, so removing a run frees its memory. Raise `InputError` if
    the run mixes checks with round outcomes.
    """
    graded_rows = run_rows.start + np.flatnonzero(~rows["crashed"][run_rows])
    is_outcome = take_rows(rows["role"], graded_rows) == WHOLE_ROUND
    if is_outcome.any() and not is_outcome.all():
        location = rows.format_location(graded_rows[is_outcome.argmax()])
        message = f"{location}: a run has rows of checks or of rounds, not both."
        raise InputError(message, "mixed_row_types", location)
    first_round = checks.round[run_rows.start]
    last_round = checks.round[run_rows.stop - 1]
    run_checks = checks.take(graded_rows)
    return Verdicts(
        rounds=rounds.take(np.arange(first_round, last_round + 1)),
        checks=replace(run_checks, round=run_checks.round - first_round),
        detail="outcomes" if is_outcome.any() else "checks",
    )
