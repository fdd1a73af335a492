"""Rounds whose check results come as JSON lists, and their conversion to validated verdicts."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from clash_core.errors import build_value_error
from clash_core.io import limits
from clash_core.io.limits import ResourceCounter
from clash_core.io.schema import cell_parsers
from clash_core.io.schema.fields import ALIASES, LABEL_FIELDS
from clash_core.io.schema.round_fields import ROUND_FIELDS, FieldKind, RoundField
from clash_core.io.schema.run_splitting import EncodedColumn, RunLabels, assign_rows_to_runs
from clash_core.io.schema.validation import VerdictRows, build_verdicts
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.families import classify_check
from clash_core.scoring.run import RecordLocation
from clash_core.scoring.verdicts import ROLE_NAMES, Flag, Role, Verdict, Verdicts

# The codes are plain integers, which NumPy converts faster than enum members.
FLAG_CODES = {False: Flag.NO.value, True: Flag.YES.value, None: Flag.UNKNOWN.value}
_VERDICT_CODES = {False: Verdict.FAIL.value, True: Verdict.PASS.value, None: Verdict.UNKNOWN.value}
_ROLE_CODES = {name: code for code, name in enumerate(ROLE_NAMES)} | {None: Role.UNSTATED.value}
_BOOLEAN_BY_FLAG = {code: value for value, code in FLAG_CODES.items()}
LABEL_KEY_BY_ALIAS = {alias: key for key in LABEL_FIELDS for alias in ALIASES[key]}
_NO_LOCATION = RecordLocation()

type LabelItems = tuple[tuple[str, str], ...]  # (key, value) pairs of the labels that identify a run, such as model


class CheckResult(msgspec.Struct, gc=False):
    """One check's result, as the harness writes it. None and NaN mean not recorded."""

    name: str = ""
    passed: bool | None = None
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] = math.nan
    weight: Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_WEIGHT)] = math.nan
    message: str = ""
    role: Literal["required", "scored", "diagnostic"] | None = None
    ok: bool | None = None  # False is a grader error
    judge_invoked: bool | None = None  # whether a judge model was called


class EpisodeValues(msgspec.Struct, kw_only=True, gc=False):
    """The round fields that are copied unchanged from an episode. Each is named as its column in `ROUND_FIELDS`."""

    steps: float | None = None
    duration_s: float | None = None
    stop_reason: str = ""
    error: str = ""
    compact_fallback: bool | None = None  # whether the harness resent a rejected prompt without images and history


class GradedRound(EpisodeValues, gc=False):
    """One round's check results and round fields. A round without check results crashed."""

    task_id: str
    checks: list[CheckResult]
    round_checks: int  # the number of checks that the round has; -1 if `checks` may be incomplete
    indices: list[int] | None = None  # the check index of each of `checks`; by default its list index
    recorded_success: bool | None = None  # the round's result as the file states it, like `recorded_score`
    recorded_score: float | None = None
    provider_impacted: int = Flag.UNKNOWN  # whether it had a provider error
    second_try: int = Flag.NO  # whether it replaces a validly graded episode; named as its stored column
    backend_mode: str = ""  # the harness's `--mode`
    labels: LabelItems = ()
    location: RecordLocation = _NO_LOCATION

    def get_check_indices(self) -> Sequence[int]:
        """Return the check index of each of `checks`."""
        return self.indices or range(len(self.checks))

    def with_default_labels(self, default_labels: LabelItems) -> GradedRound:
        """Return a copy that also has those of `default_labels` whose keys it lacks."""
        return msgspec.structs.replace(self, labels=tuple((dict(default_labels) | dict(self.labels)).items()))

    def count_resources(self, counter: ResourceCounter) -> None:
        """Add this round's verdicts and text to `counter`, which raises `LimitError` over a limit."""
        counter.add("verdicts", len(self.checks) or 1)
        check_text_length = sum([len(check.message) + len(check.name) for check in self.checks])
        counter.add("characters of text", check_text_length + len(self.error) + len(self.stop_reason))


def _build_round_column(rounds: Sequence[GradedRound], field: RoundField) -> Array:
    """Return the value of `field` for each of `rounds`. It is unknown if `GradedRound` lacks the field."""
    unknown = field.parser("")
    values = [getattr(graded_round, field.column, unknown) for graded_round in rounds]
    if field.kind in (FieldKind.FLAG, FieldKind.BOOLEAN):
        values = [unknown if value is None else value for value in values]
    return np.array(values, field.dtype)


def extract_labels(record: Mapping[str, Any], location: str) -> LabelItems:
    """Return the run labels in `record` as (key, label) pairs. Empty values, lists and objects are ignored.

    An invalid label raises `InputError`, naming `location`.
    """
    values = (record.get(alias) for alias in LABEL_KEY_BY_ALIAS)
    return parse_labels(tuple(None if isinstance(value, list | dict) else value for value in values), location)


@lru_cache(maxsize=16)
def parse_labels(values: tuple[Any, ...], location: str) -> LabelItems:
    """Return the non-empty run labels in `values`, which are in the order of `LABEL_KEY_BY_ALIAS`.

    They are (key, label) pairs, and a key's first alias takes precedence. An invalid label raises `InputError`.
    """
    labels: RunLabels = {}
    for (alias, key), value in zip(LABEL_KEY_BY_ALIAS.items(), values, strict=True):
        if value is not None and (label := cell_parsers.parse_cell(LABEL_FIELDS[key].parse, value, location, alias)):
            labels.setdefault(key, label)
    return tuple(labels.items())


def split_by_run(rounds: Sequence[GradedRound]) -> list[tuple[RunLabels, list[GradedRound]]]:
    """Return the labels and rounds of each run in `rounds`, by `assign_rows_to_runs`. Runs may share rounds."""
    labels_by_items = {graded_round.labels: dict(graded_round.labels) for graded_round in rounds}
    if labels_by_items.keys() == {()}:
        return [({}, list(rounds))]
    label_keys = {key for labels in labels_by_items.values() for key in labels}
    columns = {
        key: _encode_strings([labels_by_items[graded_round.labels].get(key, "") for graded_round in rounds])
        for key in label_keys
    }
    task_codes = _encode_strings([graded_round.task_id for graded_round in rounds]).codes
    assignment = assign_rows_to_runs(columns, task_codes)
    return [
        (labels, [rounds[row] for row in assignment.rows[assignment.run == run_index]])
        for run_index, labels in enumerate(assignment.labels)
    ]


def build_run_verdicts(rounds: Sequence[GradedRound]) -> Verdicts:
    """Return the validated verdicts of one run's `rounds`, sorted by task id. The ids must be distinct.

    A round without checks is marked as crashed. Raise `InputError` if validation fails.
    """
    rounds = sorted(rounds, key=attrgetter("task_id"))
    # A crashed round has one placeholder row, with check index -1.
    results = [check for graded_round in rounds for check in graded_round.checks or [CheckResult()]]
    indices = np.array([index for graded_round in rounds for index in graded_round.get_check_indices() or [-1]])
    round_indices = np.repeat(np.arange(len(rounds)), [len(graded_round.checks) or 1 for graded_round in rounds])
    names = [sys.intern(check.name) for check in results]
    columns = {
        **{field.column: _build_round_column(rounds, field)[round_indices] for field in ROUND_FIELDS},
        "run": np.zeros_like(round_indices),
        "task": round_indices,
        "origin": round_indices,
        "check_index": indices,
        "crashed": indices < 0,
        "role": np.array([_ROLE_CODES[check.role] for check in results], np.int8),
        "passed": np.array([_VERDICT_CODES[check.passed] for check in results], np.int8),
        "score": np.array([check.score for check in results], float),
        "weight": np.array([check.weight for check in results], float),
        "name": to_string_array(names),
        "family": np.array(list(map(classify_check, names)), np.int8),
        "message": to_string_array([check.message for check in results]),
        "ok": np.array([FLAG_CODES[check.ok] for check in results], np.int8),
        "judge_invoked": np.array([FLAG_CODES[check.judge_invoked] for check in results], np.int8),
    }
    task_ids = to_string_array([graded_round.task_id for graded_round in rounds])

    def format_round_location(round_index: int) -> str:
        """Return "FILE, TASK_ID" of the round at `round_index`, for error messages."""
        return f"{rounds[round_index].location.file}, {task_ids[round_index]}"

    return build_verdicts(VerdictRows(columns, task_ids, format_round_location))[0]


def parse_checks_leniently(entries: Any, location: str, field: str) -> list[CheckResult]:
    """Return the check results in the list `entries`, accepting each value in any form that a table cell may have.

    None gives no checks. Invalid `entries` raise `InputError`, which names `location` and the JSON path `field`.
    """
    if entries is None:
        return []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise build_value_error(location, field, entries, "Give a list with one object for each check.")
    return [_parse_check_leniently(entry, location, f"{field}[{index}]") for index, entry in enumerate(entries)]


def parse_flag_leniently(value: object, location: str, field: str) -> bool | None:
    """Return `value`, in any form that a table cell may have, as a boolean, or None if it is blank.

    Any other value raises `InputError` for `field` at `location`.
    """
    return _BOOLEAN_BY_FLAG[cell_parsers.parse_cell(cell_parsers.parse_flag, value, location, field)]


def _parse_check_leniently(entry: dict[str, Any], location: str, field: str) -> CheckResult:
    """Return the check result in `entry`. An invalid value raises `InputError` for `field` at `location`."""

    def parse_value[T](parser: Callable[[str], T], key: str) -> T:
        """Return `entry[key]` as parsed by `parser`. A missing key is parsed as a blank cell."""
        return cell_parsers.parse_cell(parser, entry.get(key), location, f"{field}.{key}")

    role_names: tuple[Any, ...] = (*ROLE_NAMES, None)  # indexed by `Role`
    return CheckResult(
        name=cell_parsers.to_cell_text(entry.get("name")),
        passed=parse_flag_leniently(entry.get("passed"), location, f"{field}.passed"),
        score=parse_value(cell_parsers.parse_score, "score"),
        weight=parse_value(cell_parsers.parse_weight, "weight"),
        message=cell_parsers.to_cell_text(entry.get("message")),
        role=role_names[parse_value(cell_parsers.parse_role, "role")],
        ok=parse_flag_leniently(entry.get("ok"), location, f"{field}.ok"),
        judge_invoked=parse_flag_leniently(entry.get("judge_invoked"), location, f"{field}.judge_invoked"),
    )


def _encode_strings(strings: list[str]) -> EncodedColumn:
    """Return `strings` as their sorted distinct values, and the index of each string among those."""
    values, codes = np.unique(to_string_array(strings), return_inverse=True)
    return EncodedColumn(codes, values)
