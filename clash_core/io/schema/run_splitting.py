"""Assigns the rows or episodes of one file to runs, by their label columns."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from clash_core.io import limits
from clash_core.io.limits import ResourceCounter
from clash_core.io.schema.fields import REPEAT_KEYS
from clash_core.scoring.arrays import Array
from clash_core.scoring.run import SETTING_NAMES, RunConfig

type RunLabels = dict[str, str]

# These labels may vary within a run: the judge may be named on judged checks only, for example.
# They split a run only if it has the same check under two values. The effort always splits a run.
_VARIABLE_SETTINGS = tuple(name for name in SETTING_NAMES if name != "effort")
_VARIABLE_KEYS = ("agent", *REPEAT_KEYS, "judge", *_VARIABLE_SETTINGS, "seed", "second_opinion")
_UNSTATED = "unstated"
_MAX_BINCOUNT_LENGTH = 1 << 22


class EncodedColumn(NamedTuple):
    """A dictionary-encoded column: `values[codes]` gives its cells."""

    codes: Array
    values: Array  # sorted, distinct and all used, so "" has code 0 if it occurs


class RunAssignment(NamedTuple):
    """Row `rows[i]` belongs to the run with index `run[i]`."""

    rows: Array  # a row that several runs share occurs once for each
    run: Array
    labels: list[RunLabels]  # by run index


def assign_rows_to_runs(columns: Mapping[str, EncodedColumn], check_codes: Array) -> RunAssignment:
    """Return the runs that the label `columns` define. `check_codes` is equal for rows of the same round and check.

    The model (or else the agent), the first of `REPEAT_KEYS` that has values, the effort and the run name always split
    runs. Any other of `_VARIABLE_KEYS` splits a run only if the same check occurs under two of its values. The rows
    whose value has no such conflict are then copied into every part. Raise `LimitError` for too many runs or rows.
    """
    columns = {key: column for key, column in columns.items() if any(column.values)}
    varying_columns = {key: column for key, column in columns.items() if len(column.values) > 1}
    model_key = next((key for key in ("model", "agent") if key in columns), "")
    repeat_key = next((key for key in REPEAT_KEYS if key in columns), "")
    rows = np.arange(len(check_codes))
    identifying_codes = [columns[key].codes for key in (model_key, repeat_key, "effort") if key in varying_columns]
    run_indices = reduce(_split_by_codes, identifying_codes or [np.zeros(len(rows), np.intp)])
    if "run_name" in varying_columns:
        run_indices = _split_by_codes(run_indices, _fill_blank_codes(columns["run_name"], run_indices))

    splitting_keys = set()
    for key in _VARIABLE_KEYS:
        if key in varying_columns and key not in (model_key, repeat_key):
            previous_max_index = run_indices.max()
            kept_rows, run_indices = _split_conflicting_runs(run_indices, check_codes[rows], columns[key].codes[rows])
            rows = rows[kept_rows]
            if run_indices.max() > previous_max_index:
                splitting_keys.add(key)
    run_count = int(run_indices.max(initial=0)) + 1
    ResourceCounter().add("runs", run_count)  # enforces the limit
    if splitting_keys:
        columns = {key: EncodedColumn(codes[rows], values) for key, (codes, values) in columns.items()}
    values_by_run = _collect_label_values(columns, run_indices, run_count)
    labels = [_build_labels(values_by_key, model_key, splitting_keys) for values_by_key in values_by_run]
    return RunAssignment(rows, run_indices, labels)


def apply_labels(fallback: RunConfig, labels: RunLabels) -> RunConfig:
    """Return `fallback`, the config inferred from a file's path, overridden by the non-empty `labels` of its rows.

    A `model` label also clears `name_source`, unless `labels` has one.
    """
    overrides = {field.name: labels[field.name] for field in fields(RunConfig) if labels.get(field.name)}
    if "model" in overrides:
        overrides.setdefault("name_source", "")
    return replace(fallback, **overrides)


def _collect_label_values(
    columns: Mapping[str, EncodedColumn], run_indices: Array, run_count: int
) -> list[dict[str, list[str]]]:
    """Return for each run a dict of its sorted, distinct, non-empty values, by key of `columns`.

    `run_indices` has each row's run, which is below `run_count`.
    """
    values_by_run: list[dict[str, list[str]]] = [{key: [] for key in columns} for _ in range(run_count)]
    is_run_change = run_indices[1:] != run_indices[:-1]
    for key, (codes, values) in columns.items():
        # A row with the run and value of the preceding row adds nothing.
        changes = np.flatnonzero(np.concatenate(([True], is_run_change | (codes[1:] != codes[:-1]))))
        pair_codes = _find_distinct(run_indices[changes] * len(values) + codes[changes])
        for run_index, code in zip(*np.divmod(pair_codes, len(values)), strict=True):
            if values[code]:
                values_by_run[run_index][key].append(values[code])
    return values_by_run


def _build_labels(values_by_key: dict[str, list[str]], model_key: str, splitting_keys: set[str]) -> RunLabels:
    """Return one run's labels from `values_by_key`, the distinct values of its rows in each label column.

    Several values of a key are joined by " / ". `repeat` combines the repeat columns, and `agent` replaces a missing
    model. `model_key` is the column that names the model. `splitting_keys` are the `_VARIABLE_KEYS` that split any run
    of the file: a missing `judge`, `budget` or `images` among them becomes "unstated".
    """
    # Grouping lets an empty label match any value, so the runs that it separates would be averaged as repeats.
    unstated_keys = [key for key in splitting_keys & {"judge", "budget", "images"} if not values_by_key[key]]
    values_by_key = values_by_key | {key: [_UNSTATED] for key in unstated_keys}
    constant_labels = {key: values[0] for key, values in values_by_key.items() if len(values) == 1}
    labels = {key: _join_labels(" / ", values) for key, values in values_by_key.items()} | constant_labels
    # Upstream also calls a domain a seed, so `seed` numbers a repeat only if it split a run.
    repeat_keys = (*REPEAT_KEYS, "seed") if "seed" in splitting_keys else REPEAT_KEYS
    labels["repeat"] = _join_labels(" ", [constant_labels[key] for key in repeat_keys if key in constant_labels])
    if not labels.get("model"):
        return labels | {"model": labels.get("agent", "")}
    # An agent that differs from the model goes in `variant`, the label for miscellaneous settings.
    agent = constant_labels.get("agent", "")
    agent_variant = agent if model_key == "model" and agent != labels["model"] else ""
    variant = ", ".join(filter(None, [labels.get("variant"), agent_variant]))
    return labels | {"variant": variant[: limits.NAME_CHARACTERS]}


def _join_labels(separator: str, values: list[str]) -> str:
    """Return `values` joined by `separator`, truncated to `NAME_CHARACTERS`."""
    return separator.join(values)[: limits.NAME_CHARACTERS].strip()


def _fill_blank_codes(column: EncodedColumn, run_indices: Array) -> Array:
    """Return the codes of `column`, with blanks filled in each run that has exactly one other value.

    Rows that a user appended to an export lack its metadata columns.
    """
    if column.values[0]:
        return column.codes
    run_count = run_indices.max() + 1
    has_value = column.codes > 0
    min_codes = np.full(run_count, len(column.values))
    max_codes = np.zeros(run_count, int)
    np.minimum.at(min_codes, run_indices[has_value], column.codes[has_value])
    np.maximum.at(max_codes, run_indices, column.codes)
    return np.where((min_codes == max_codes)[run_indices], max_codes[run_indices], column.codes)


def _find_distinct(numbers: Array) -> Array:
    """Return the sorted distinct values of the non-negative `numbers`. Small values use the faster `bincount`."""
    if numbers.max(initial=0) < _MAX_BINCOUNT_LENGTH:
        return np.flatnonzero(np.bincount(numbers))
    return np.unique(numbers)


def _split_by_codes(run_indices: Array, codes: Array) -> Array:
    """Return new consecutive run indices, one for each distinct pair of `run_indices` and `codes`."""
    pair_codes = run_indices * (int(codes.max()) + 1) + codes
    if pair_codes.max() < _MAX_BINCOUNT_LENGTH:
        return np.asarray((np.cumsum(np.bincount(pair_codes) > 0) - 1).take(pair_codes))
    return np.asarray(np.unique(pair_codes, return_inverse=True)[1])


def _split_conflicting_runs(run_indices: Array, check_codes: Array, label_codes: Array) -> tuple[Array, Array]:
    """Return row indices and their new run indices, after splitting each run that has a check under two labels.

    Each conflicting label gets its own run. The rows with any other label are copied into all of those runs. Raise
    `LimitError` if that gives too many runs or rows.
    """
    run_check_codes = run_indices * (int(check_codes.max()) + 1) + check_codes
    order = np.argsort(run_check_codes, kind="stable")
    conflicts = np.flatnonzero((np.diff(run_check_codes[order]) == 0) & (np.diff(label_codes[order]) != 0))
    if not len(conflicts):
        return np.arange(len(run_indices)), run_indices
    group_indices = _split_by_codes(run_indices, label_codes)  # a group is the rows of one run with one label
    conflicting_rows = order[np.concatenate([conflicts, conflicts + 1])]
    conflicting_groups, first_occurrences = np.unique(group_indices[conflicting_rows], return_index=True)
    ResourceCounter().add("runs", len(conflicting_groups))
    parent_runs = run_indices[conflicting_rows[first_occurrences]]
    is_shared = ~np.isin(group_indices, conflicting_groups)
    shared_counts = np.bincount(run_indices[is_shared], minlength=run_indices.max() + 1)
    ResourceCounter().add("verdicts", int(shared_counts[parent_runs].sum()))  # enforces the limit before copying

    row_sets = [np.flatnonzero(~np.isin(run_indices, parent_runs))]  # the runs that are not split
    for group_index, parent_run in zip(conflicting_groups, parent_runs, strict=True):
        row_sets.append(np.flatnonzero((group_indices == group_index) | (is_shared & (run_indices == parent_run))))
    rows = np.concatenate(row_sets)
    row_set_indices = np.repeat(np.arange(len(row_sets)), [len(row_set) for row_set in row_sets])
    return rows, _split_by_codes(run_indices[rows], row_set_indices)
