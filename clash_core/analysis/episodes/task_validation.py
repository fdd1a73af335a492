"""Validation of loaded task specs: their checks, leaks, structural faults and reference solutions.

A leak is text that shows the agent the decisive value, which is the finding that the round's report must state. The
solver view is the part of a spec that an agent may see. The reference solution is the spec's own list of commands.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

lazy import pandas as pd

from clash_core.analysis.check_descriptions import describe_requirement, get_audit_label
from clash_core.analysis.episodes.reference_solutions import ReferenceCheckResult, replay_reference_solutions
from clash_core.analysis.episodes.spec_lookup import name_spec_corpora
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list
from clash_core.runs.collection import RunCollection
from clash_core.scoring import families, task_ids
from clash_core.scoring.corpus import V8
from clash_core.specs import leaks
from clash_core.specs.solver_view import build_solver_view
from clash_core.specs.spec import Spec
from clash_core.specs.structural_faults import PAPER_STEP_BUDGET, find_budget_faults

type _TaskRecord = dict[str, Any]  # a row of the `tasks` table

_TASK_DISPLAY_KEYS = (
    *("task_id", "leak_count", "fault_count", "checks_total"),
    *("required", "reference_steps", "value", "note"),
)
_MAX_UNCHECKED_REASONS = 4


def validate_tasks(
    collection: RunCollection,
    step_budget: int = PAPER_STEP_BUDGET,
    only: str | None = None,
    replay: Callable[[list[Spec]], list[list[ReferenceCheckResult]]] = replay_reference_solutions,
) -> AnalysisResult:
    """Return the tables `tasks`, `leaks`, `faults`, `reference` and `inventory` for the specs of `collection`.

    `only` restricts them to one task id. `replay` evaluates the reference solutions, and may call a judge. A reference
    solution longer than `step_budget` is a fault. Raise `InputError` if `collection` has no specs.
    """
    if not collection.specs:
        raise InputError(
            "No task spec was found. Give a specs.json file, or a directory that contains some.", "no_specs"
        )
    records, warnings = _build_task_records(collection, step_budget, only)

    unchecked_reasons = Counter[str]()
    specs = [spec for spec in collection.specs if only in (None, spec.task_id)]
    for record, results in zip(records, replay(specs), strict=True):
        record["reference_failures"] = [
            _encode_reference_result(result) for result in results if result.passed is False
        ]
        record["reference_unchecked"] = sum(result.passed is None for result in results)
        unchecked_reasons.update(result.reason for result in results if result.passed is None)

    tables = _build_tables(records, unchecked_reasons, show_task_id=not only)
    spec_counts = Counter(record["task_id"] for record in records)
    if repeated_ids := [task_id for task_id, count in spec_counts.items() if count > 1]:
        message = f"Several versions were loaded together, so each row names its file: {format_list(repeated_ids)}."
        warnings.append(Diagnostic("multiple_spec_versions", message))
        tables = [replace(table, display_keys=[*table.display_keys, "file"]) for table in tables]
    return AnalysisResult("Task check", tables, _summarize_tasks(records, unchecked_reasons.total()), warnings=warnings)


def _build_task_records(
    collection: RunCollection, step_budget: int, only: str | None
) -> tuple[list[_TaskRecord], list[Diagnostic]]:
    """Return a record for each spec of `collection`, or of task id `only`, and the warnings about them.

    A record is that of `_build_task_record`, plus `corpus`. One warning states the limitations of the leak scan, and
    each spec set that is not from v8 adds another.
    """
    records = []
    warnings = [Diagnostic("leak_scan_limits", leaks.CAVEAT)]
    corpus_by_set_id = {id(spec_set): name for name, spec_set in name_spec_corpora(collection.spec_sets).items()}
    for spec_set in collection.spec_sets:
        specs = [spec for spec in spec_set.specs if only in (None, spec.task_id)]
        for spec in specs:
            is_audited = not spec_set.v8_mismatch_reason and task_ids.strip_prefix(spec.task_id) in spec_set.by_id
            record = _build_task_record(spec, step_budget, is_audited=is_audited)
            records.append(record | {"corpus": corpus_by_set_id.get(id(spec_set), V8)})
        if specs and spec_set.v8_mismatch_reason:
            file_name = spec_set.specs[0].input.name
            message = f"The specs beside {file_name} have no audit labels. {spec_set.v8_mismatch_reason}"
            warnings.append(Diagnostic("specs_not_v8", message, file_name))
    return records, warnings


def _build_task_record(spec: Spec, step_budget: int, *, is_audited: bool) -> _TaskRecord:
    """Return the `tasks` row of `spec`, with its leaks, faults, checks and solver view.

    A reference solution longer than `step_budget` adds a fault, as does an invalid solver view, which is then None.
    `leak_count` is None if the spec could not be scanned. Checks have audit labels only if `is_audited`.
    """
    faults = [*spec.faults, *find_budget_faults(spec.reference_steps, step_budget)]
    try:
        solver_view = build_solver_view(spec.task_id, spec.instruction, spec.public_data, spec.visible_constraints)
    except InputError as error:
        solver_view = None
        faults.append(str(error))
    return {
        "task_id": spec.task_id,
        "file": spec.input.name,
        "checks_total": len(spec.checks),
        "required": sum(check.role == "required" for check in spec.checks),
        "reference_steps": spec.reference_steps,
        "value": " | ".join(spec.scan.values),
        "scanned": spec.scan.leaks is not None,
        "note": spec.scan.note,
        "leak_count": None if spec.scan.leaks is None else len(spec.scan.leaks),
        "fault_count": len(faults),
        "leaks": [_encode_leak(leak) for leak in spec.scan.leaks or ()],
        "faults": faults,
        "checks": list(_encode_checks(spec, is_audited=is_audited)),
        "solver_view": solver_view,
    }


def _build_tables(
    records: Sequence[_TaskRecord], unchecked_reasons: Counter[str], *, show_task_id: bool
) -> list[ResultTable]:
    """Return the tables `tasks`, `leaks`, `faults`, `reference` and `inventory` for `records`.

    `unchecked_reasons` counts the checks that were not evaluated, by reason. A note on `reference` gives the most
    frequent reasons. `inventory` displays the column `task_id` only if `show_task_id`.
    """

    def build_detail_table(
        key: str, title: str, detail_keys: list[str], get_items: Callable[[_TaskRecord], Iterable[dict[str, Any]]]
    ) -> ResultTable:
        """Return a table with a row for each item that `get_items` gives for a record, showing `detail_keys`."""
        rows = [record | item for record in records for item in get_items(record)]
        columns = {name: [row[name] for row in rows] for name in ("task_id", *detail_keys, "file", "corpus")}
        return ResultTable(key, title, to_columns(columns), ["task_id", *detail_keys], headings={"place": "Location"})

    leak_keys = ["surface", "place", "value", "excerpt"]
    leak_table = build_detail_table("leaks", "Where the decisive value appears", leak_keys, itemgetter("leaks"))
    fault_table = build_detail_table(
        "faults", "Structural faults", ["fault"], lambda record: [{"fault": fault} for fault in record["faults"]]
    )
    reference_table = build_detail_table(
        "reference",
        "Checks that the reference solution fails",
        ["check_index", "role", "criterion", "why"],
        itemgetter("reference_failures"),
    )
    if unchecked_reasons:
        sentences = [
            f"Not checked: {format_count(count, 'check')}. {reason}"
            for reason, count in unchecked_reasons.most_common(_MAX_UNCHECKED_REASONS)
        ]
        reference_table = replace(reference_table, notes=[" ".join(sentences)])
    check_keys = ["check_index", "family", "role", "weight", "audit_label", "criterion"]
    inventory_table = build_detail_table("inventory", "Checks", check_keys, itemgetter("checks"))
    if not show_task_id:
        inventory_table = replace(inventory_table, display_keys=check_keys)
    task_table = ResultTable("tasks", "Tasks", to_columns(pd.DataFrame(records)), _TASK_DISPLAY_KEYS)
    return [task_table, leak_table, fault_table, reference_table, inventory_table]


def _summarize_tasks(records: Sequence[_TaskRecord], unchecked_count: int) -> str:
    """Return the headline for `records`. `unchecked_count` checks could not be run against a reference solution."""

    def count_records_with(key: str) -> int:
        """Return the number of `records` whose value of `key` is truthy."""
        return sum(bool(record[key]) for record in records)

    task_count = len({record["task_id"] for record in records})
    subject = format_count(task_count, "task")
    if task_count < len(records):
        subject = f"{len(records):,} specs of {subject}"
    parts = [
        f"{count_records_with('leaks'):,} with a leak found",
        f"{count_records_with('faults'):,} with a structural fault",
    ]
    if failing_count := count_records_with("reference_failures"):
        parts.append(f"{failing_count:,} whose reference solution fails a check")
    if unscanned_count := len(records) - count_records_with("scanned"):
        parts.append(f"{unscanned_count:,} not scanned")
    summary = f"Of {subject}: {', '.join(parts)}."
    if unchecked_count:
        summary += f" The reference solution was not evaluated on {format_count(unchecked_count, 'check')}."
    return summary


def _encode_leak(leak: leaks.Leak) -> dict[str, str]:
    """Return `leak` as a row of the table `leaks`."""
    return {"surface": leak.surface, "place": leak.location, "value": leak.value, "excerpt": leak.excerpt}


def _encode_reference_result(result: ReferenceCheckResult) -> dict[str, object]:
    """Return `result` as a row of the table `reference`."""
    return {
        "check_index": result.check_index,
        "role": result.role,
        "criterion": result.criterion,
        "passed": result.passed,
        "why": result.reason,
    }


def _encode_checks(spec: Spec, *, is_audited: bool) -> Iterator[dict[str, Any]]:
    """Yield an `inventory` row for each check of `spec`. `audit_label` is None unless `is_audited`."""
    for check_index, check in enumerate(spec.checks):
        yield {
            "check_index": check_index,
            "name": check.name,
            "family": families.KEYS[families.classify_check(check.kind)] or "other",
            "role": check.role,
            "weight": check.weight,
            "audit_label": get_audit_label(spec.task_id, check_index) if is_audited else None,
            "criterion": describe_requirement(check),
        }
