"""Reads files of one task each: `verdicts.json` with its inventory, and the JSON of upstream's recorder.

`verdicts.json` has a `task_id` and a list of `checks`, each with its `check_index` and verdict. The recorder saves
one episode per file, with its steps and an `evaluation` object.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from clash_core.errors import InputError, build_value_error
from clash_core.io.harness.graded_rounds import (
    CheckResult,
    GradedRound,
    extract_labels,
    parse_checks_leniently,
    parse_flag_leniently,
)
from clash_core.io.json_records import OBJECT_DECODER, Json
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import InventoryFile, ParsedItem, TaskFile
from clash_core.io.schema import cell_parsers, fields
from clash_core.scoring.run import RecordLocation

type ChecksByIndex = dict[int, CheckResult]


def can_read(file: OpenFile) -> bool:
    """Return whether `file` contains records of one task each, or an inventory."""
    keys = file.first_record.keys()
    is_task = "task_id" in keys and ("checks" in keys or "evaluation" in keys) and "check_index" not in keys
    return is_task or _is_inventory(file)


def read_file(file: OpenFile) -> Sequence[ParsedItem]:
    """Return a list of one `InventoryFile` or `TaskFile` for `file`, or an empty list if it has no task.

    Tasks are added to `file.counter`. An invalid record raises `InputError`.
    """
    records = file.get_json_records()
    if _is_inventory(file):
        entries = [entry for _, entry in records.decode_records(OBJECT_DECODER)]
        return [InventoryFile(file.source, parse_indexed_checks(entries, file.label, "the inventory"))]
    rounds = []
    for number, record in records.decode_records(OBJECT_DECODER):
        location = records.format_location(number)
        graded_round = _parse_task_record(record, location)
        labels = extract_labels(record, location)
        rounds.append(replace(graded_round, labels=labels, location=RecordLocation(file.label, number)))
        graded_round.count_resources(file.counter)
    model = records.get_wrapper_value("llm_model", "model")
    wrapper_labels = extract_labels(records.get_shared_labels(), file.label) if records.wrapper else ()
    return [TaskFile(file.source, rounds, model, wrapper_labels)] if rounds else []


def parse_indexed_checks(entries: Any, location: str, field: str) -> ChecksByIndex:
    """Return the checks in the list `entries`, keyed and sorted by their `check_index`. List order is ignored.

    Raise `InputError` for `field` at `location` if an index is missing or duplicated.
    """
    checks: ChecksByIndex = {}
    for list_index, check in enumerate(parse_checks_leniently(entries, location, field)):
        raw_index = entries[list_index].get("check_index")
        index_field = f"{field}[{list_index}].check_index"
        index = cell_parsers.parse_cell(cell_parsers.parse_index, raw_index, location, index_field)
        if index < 0 or index in checks:
            advice = "Give each check its own index in the task's spec, from 0."
            raise build_value_error(location, index_field, raw_index, advice)
        checks[index] = check
    return dict(sorted(checks.items()))


def apply_inventory(graded_round: GradedRound, inventory: ChecksByIndex, location: str) -> GradedRound:
    """Return `graded_round` with the checks and roles of `inventory`. A check that it lacked has no verdict.

    Raise `InputError`, naming `location`, if one of its checks is not in `inventory` or has another role there. A role
    that `inventory` omits is "required". A crashed round is returned unchanged.
    """
    if not graded_round.checks:
        return graded_round
    results = dict(zip(graded_round.get_check_indices(), graded_round.checks, strict=True))
    for index, result in results.items():
        if index not in inventory:
            message = f"{location}: check {index} is not in the inventory. Is the inventory of another task?"
            raise InputError(message, "check_not_in_inventory", location)
        expected_role = inventory[index].role or "required"
        if result.role and result.role != expected_role:
            advice = f"The inventory says {expected_role}."
            raise build_value_error(location, f"the role of check {index}", result.role, advice)
    checks = []
    for index, entry in inventory.items():
        result = results.get(index) or replace(entry, passed=None)
        checks.append(replace(result, role=entry.role or "required"))
    return replace(graded_round, checks=checks, indices=list(inventory), round_checks=len(inventory))


def _is_inventory(file: OpenFile) -> bool:
    """Return whether `file` is a JSON array whose first item has `check_index`, but no task id or verdict key."""
    if "check_index" not in file.first_record or file.get_json_records().unit != "item":
        return False
    field_keys = {fields.KEY_BY_HEADING.get(fields.normalize_heading(key)) for key in file.first_record}
    return field_keys.isdisjoint({"task_id", "passed", "passed?"})


def _parse_task_record(record: Json, location: str) -> GradedRound:
    """Return the round in `record`, which has either `checks` (`verdicts.json`) or `evaluation` (the recorder).

    With `checks`, any `expected_checks` is applied as the inventory. Without one, `checks` may be incomplete. An
    invalid value raises `InputError`, naming `location`.
    """
    task_id = cell_parsers.parse_cell(cell_parsers.parse_task_id, record.get("task_id"), location, "task_id")
    if "checks" not in record:
        return _parse_recorder_evaluation(task_id, record.get("evaluation"), location)
    results = parse_indexed_checks(record["checks"], location, "checks")
    graded_round = GradedRound(task_id, list(results.values()), round_checks=-1, indices=list(results))
    if record.get("expected_checks") is None:
        return graded_round
    inventory = parse_indexed_checks(record["expected_checks"], location, "expected_checks")
    return apply_inventory(graded_round, inventory, location)


def _parse_recorder_evaluation(task_id: str, evaluation: Any, location: str) -> GradedRound:
    """Return the round `task_id` with the checks, success and score in the recorder's `evaluation` object.

    A null `evaluation`, or one without `details`, is a crash. Raise `InputError`, naming `location`, if it is not an
    object, or lacks `details` and has a key besides `success`, `score` and `metadata`.
    """
    if evaluation is None:
        evaluation = {}
    is_valid = isinstance(evaluation, dict) and (
        "details" in evaluation or evaluation.keys() <= {"success", "score", "metadata"}
    )
    if not is_valid:
        raise build_value_error(location, "evaluation", evaluation, "Give an object with a list of details.")
    checks = parse_checks_leniently(evaluation.get("details"), location, "evaluation.details")
    success = parse_flag_leniently(evaluation.get("success"), location, "evaluation.success")
    score = cell_parsers.parse_number_or_nan(cell_parsers.to_cell_text(evaluation.get("score")))
    return GradedRound(task_id, checks, len(checks), recorded_success=success, recorded_score=score)
