"""Converts a verdict table, with one row for each check or for each round, into runs."""

from dataclasses import replace
from functools import partial

import numpy as np

from clash_core.errors import UnrecognizedFileError
from clash_core.io.diagnostics import LoadReport
from clash_core.io.path_metadata import infer_config_from_path
from clash_core.io.schema import cell_parsers, fields
from clash_core.io.schema.cell_parsers import WHOLE_ROUND
from clash_core.io.schema.numbering import validate_table_numbering
from clash_core.io.schema.run_splitting import EncodedColumn, RunLabels, apply_labels, assign_rows_to_runs
from clash_core.io.schema.validation import VerdictRows, build_verdicts
from clash_core.io.sources import Source
from clash_core.io.tabular.sheets import Sheet
from clash_core.io.tabular.table_cells import TableCells
from clash_core.scoring.arrays import Array
from clash_core.scoring.families import classify_check
from clash_core.scoring.run import ParsedRun, RunConfig
from clash_core.scoring.verdicts import Flag, Role, Verdict


def read_table(sheet: Sheet, source: Source, load_report: LoadReport, default_model: str = "") -> list[ParsedRun]:
    """Return the runs in `sheet`, split by their run labels. Raise `InputError` if it is invalid or empty.

    Run labels that the table lacks are inferred from `default_model` and the path of `source`. A table that this
    product exported takes only the model from them. Ignored rows are recorded in `load_report`.
    """
    table = TableCells(sheet)
    if not len(table.row_numbers):
        raise UnrecognizedFileError(
            f"{sheet.file}: a header and no rows. Add one row for each check.", "no_rows", sheet.file
        )
    rows = _parse_rows(table)
    label_columns = {
        key: table.encode_column(key, field.parse)
        for key, field in (fields.LABEL_FIELDS | fields.EXPORT_LABEL_FIELDS).items()
        if key in table
    }
    _reject_merged_cells(table, label_columns)
    slots_per_round = int(rows["check_index"].max()) + 2  # a row for a whole round has index -1
    check_codes = rows["task"] * slots_per_round + rows["check_index"] + 1
    assignment = assign_rows_to_runs(label_columns, check_codes)
    rows.select_rows(assignment.rows)
    rows.columns["run"] = assignment.run
    run_verdicts = build_verdicts(rows)
    if not table.is_export:
        _reject_round_level_values(table, rows)
        _reject_low_check_counts(table, rows)
    load_report.ignored_rows += table.ignored_rows

    path_config, origin = infer_config_from_path(source, default_model)
    path_config = RunConfig(path_config.model) if table.is_export else path_config  # an export states all that is known
    # An export records each run's result of the v8 test in `audit_fit`.
    exported_fits = [run_labels.get("audit_fit", "") for run_labels in assignment.labels]
    return [
        ParsedRun(
            config := apply_labels(path_config, run_labels),
            run_labels.get("judge", ""),
            replace(
                verdicts,
                listed_by="user",  # the check lists come from the table, not from the harness's episodes
                known_other_corpus=fit == "other_corpus",
                second_opinion=run_labels.get("second_opinion", ""),
            ),
            origin,
            (source.input,),
            run_name=_get_exported_name(run_labels, "run_name", config.model),
            exported_group=_get_exported_name(run_labels, "run_group", config.model),
            exported_group_key=run_labels.get("group_key", ""),
            exported_from=run_labels.get("run_key", ""),
        )
        for verdicts, run_labels, fit in zip(
            validate_table_numbering(run_verdicts, exported_fits), assignment.labels, exported_fits, strict=True
        )
    ]


def _get_exported_name(labels: RunLabels, key: str, model: str) -> str:
    """Return the exported run or group name under `key` in `labels`, or "" if it is missing or outdated.

    It is outdated if the run's `model` is no longer the one that it was exported with, because a user edited the
    column.
    """
    name = labels.get(key, "")
    if "named_model" in labels:
        return name if labels["named_model"] == model else ""
    # In an export without that column, every name is its model plus a suffix.
    return name if name.startswith((f"{model} (", f"{model} #")) or name == model else ""


def _parse_rows(table: TableCells) -> VerdictRows:
    """Return the typed columns of `table`, with `crashed` and `family` derived. The rows are not yet split into runs.

    Without a `check_index` column, each row is a round's outcome. Raise `InputError` for an invalid cell, or if a row's
    index, role, verdict and error conflict.
    """
    task = table.encode_column("task_id", cell_parsers.parse_task_id)
    columns = {
        key: table.parse_column(key, field.parse, field.dtype)
        for key, field in fields.VALUE_FIELDS.items()
        if key in table
    }
    columns |= {"task": task.codes, "origin": np.arange(len(task.codes)), "run": np.broadcast_to(0, len(task.codes))}
    rows = VerdictRows(columns, task.values, table.format_location, table.get_raw_cell)
    index = rows["check_index"]
    role = rows["role"]
    if "check_index" not in table:
        advice = "Rows with a role need it: the check's index in the task's spec, from 0, diagnostics included."
        rows.reject_rows((role != Role.UNSTATED) & (role != WHOLE_ROUND), "check_index", advice)
        role = columns["role"] = np.full(len(role), WHOLE_ROUND, np.int8)
    crashed = columns["crashed"] = (index < 0) & table.parse_column(
        "error", lambda text: bool(cell_parsers.parse_error(text)), bool
    )
    advice = "Give the check's index in the task's spec, or an error if the round crashed."
    rows.reject_rows((index < 0) & ~crashed & (role != WHOLE_ROUND), "check_index", advice)
    rows.reject_rows((index >= 0) & (role == WHOLE_ROUND), "role", "A row for a whole round has no check_index.")
    advice = "A round with an error crashed, yet this one passed. Clear one cell."
    rows.reject_rows(crashed & (rows["passed"] == Verdict.PASS), "error", advice)
    columns["family"] = table.parse_column("name", lambda text: classify_check(cell_parsers.parse_text(text)), np.int8)
    if "mode" in table:
        columns["backend_mode"] = np.where(rows["backend_mode"] == "", rows["mode"], rows["backend_mode"])
    if "error_type" in table:  # an outage recorded there is a provider error too
        resolved_by_flag = [
            table.parse_column("error_type", partial(cell_parsers.resolve_provider_error_flag, flag), np.int8)
            for flag in (Flag.NO, Flag.YES, Flag.UNKNOWN)
        ]
        columns["provider_impacted"] = np.choose(rows["provider_impacted"], resolved_by_flag)
    return rows


def _reject_merged_cells(table: TableCells, label_columns: dict[str, EncodedColumn]) -> None:
    """Raise `InputError` if one of `label_columns` has the blanks of merged cells, which would split a run.

    The model may not be blank in only some rows. Unless this product exported `table`, a repeat or effort column is
    rejected if its first row is filled and every filled cell is followed by a blank one.
    """
    for key in ("model", *fields.REPEAT_KEYS, "effort"):
        column = label_columns.get(key)
        if column is not None and len(column.values) > 1 and not column.values[0]:  # sorted, so "" is first
            is_blank = column.codes == 0
            if key == "model":
                table.reject_rows(is_blank, key, "Name the model in every row; merged cells save as empty ones.")
            elif not table.is_export and is_blank[-1] and not (is_blank[0] or (~is_blank[:-1] & ~is_blank[1:]).any()):
                table.reject_rows(is_blank, key, "Give it in every row of its run; merged cells save as empty ones.")


def _reject_round_level_values(table: TableCells, rows: VerdictRows) -> None:
    """Raise `InputError` if the sorted check `rows` appear to repeat their round's score or result.

    A score is rejected if all checks of a round share it, although some pass and some fail. A verdict column with an
    ambiguous heading, such as `success`, is rejected if some row fails, some round has several checks, and no round has
    both a pass and a failure.
    """
    if "score" not in table and "passed" in table.sheet.columns:
        return
    is_round_start = rows.build_round_start_mask()
    starts = np.flatnonzero(is_round_start)
    round_indices = np.cumsum(is_round_start) - 1
    is_check_row = rows["check_index"] >= 0

    def any_in_round(mask: Array) -> Array:
        """Return, for each row, whether `mask` is true for any row of its round."""
        return np.asarray(np.logical_or.reduceat(mask, starts)[round_indices])

    has_mixed_verdicts = any_in_round(rows["passed"] == Verdict.FAIL) & any_in_round(rows["passed"] == Verdict.PASS)
    if "score" in table:
        rows.reject_rows(
            has_mixed_verdicts & ~any_in_round(rows["score"] != rows["score"][starts][round_indices]),
            "score",
            "Passed and failed checks share it, so it looks like the round's score. Give each check's, or drop it.",
        )
    if "passed" not in table.sheet.columns and not has_mixed_verdicts.any():
        rows.reject_rows(
            is_check_row
            & ~is_round_start
            & (rows["passed"] != Verdict.UNKNOWN)
            & (rows["passed"] == Verdict.FAIL).any(),
            "passed",
            "All checks of a round share it, so it looks like the round's result. "
            "If it is each check's verdict, name that column passed.",
        )


def _reject_low_check_counts(table: TableCells, rows: VerdictRows) -> None:
    """Raise `InputError` if one of `rows` has a `check_index` of at least `round_checks`, its round's check count.

    If no row has the index 0, nothing is raised: the numbering may start at 1, which is reported later.
    """
    if "round_checks" in table and (rows["check_index"] == 0).any():
        is_out_of_range = (rows["round_checks"] >= 0) & (rows["check_index"] >= rows["round_checks"])
        rows.reject_rows(
            is_out_of_range, "round_checks", "The round has more checks. Count them all, diagnostics included."
        )
