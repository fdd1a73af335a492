"""The name, group and note of each run, and the baseline, as a user sees and edits them.

They are stored under the ids of a run's parts: the loaded runs that were merged into it, or else the run itself.
"""

from collections.abc import Mapping
from typing import NamedTuple

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.io.schema import cell_parsers
from clash_core.runs.collection import RunCollection, parse_typed_name
from clash_core.runs.run_paths import format_source_path
from clash_core.workspace.assembly import WorkspaceView, key_by_run
from clash_core.workspace.schema import StoredBaseline, WorkspaceState

MAX_NOTE_LENGTH = 1000


class RunEdit(NamedTuple):
    """New values for a run. None, or the current value, changes nothing. An empty `group` restores the default."""

    name: str | None = None
    group: str | None = None
    note: str | None = None


class RunDetails(NamedTuple):
    """A run as the run table shows it."""

    run_id: str
    name: str
    source_path: str
    group: str  # that of its recorded grading
    note: str


def list_run_details(view: WorkspaceView) -> list[RunDetails]:
    """Return the details of each run in `view`, in the order of its collection."""
    collection = view.collection
    notes = key_by_run(view.state.notes, view.parts)
    details = []
    for run in collection.runs:
        grading = collection.recorded_gradings[run.id]
        group = collection.group_by_grading[grading]
        details.append(RunDetails(run.id, run.name, format_source_path(grading), group, notes.get(run.id, "")))
    return details


def choose_page_baseline(collection: RunCollection) -> str:
    """Return the name of the group of `collection` that pages use as the baseline, or "" for none.

    It is the user's choice, which may be to have none. If the user has not chosen, or the chosen group is gone, it is
    the group named "baseline", or else the only one whose name ends with that. Case is ignored.
    """
    mark = collection.baseline_mark
    if mark and (collection.baseline_group or not mark.group):
        return collection.baseline_group
    candidates = [name for name in collection.groups if name.lower().endswith("baseline")]
    candidates = [name for name in candidates if name.lower() == "baseline"] or candidates
    return candidates[0] if len(candidates) == 1 else ""


def mark_baseline(state: WorkspaceState, view: WorkspaceView, group: str | None) -> None:
    """Store `group` of `view` as the baseline in `state`, or that there is none if it is None or empty.

    Raise `InputError` if `view` has no such group.
    """
    if group and group not in view.collection.groups:
        message = f"There is no group {quote_value(group)}. It may have been changed in another tab."
        raise InputError(message, "unknown_group", group)
    repeats = view.collection.groups.get(group or "", ())
    part_ids = tuple(part_id for grading in repeats for part_id in view.get_part_ids(grading.run.id))
    state.baseline = StoredBaseline(group or "", part_ids)


def apply_edits(state: WorkspaceState, view: WorkspaceView, edits: Mapping[str, RunEdit]) -> None:
    """Store `edits`, keyed by the ids of runs in `view`, in `state`. Raise `InputError` if one is invalid.

    Assigning a run to an existing group also stores that group for its current members.
    """
    details = {run.run_id: run for run in list_run_details(view)}
    names = {}
    groups = {}
    for run_id, edit in edits.items():
        current = details[run_id]
        error_prefix = f"Editing {quote_value(current.name)}"
        if edit.name is not None and (name := parse_typed_name(edit.name, error_prefix)) != current.name:
            names[run_id] = name
        if edit.group is not None and (group := parse_typed_name(edit.group, error_prefix)) != current.group:
            groups[run_id] = group
        if edit.note is not None:
            _store_value(state.notes, view.get_part_ids(run_id), _parse_note(edit.note, error_prefix))
    _check_names(view.collection, names)
    for run_id, name in names.items():
        _store_value(state.custom_names, view.get_part_ids(run_id), name)
        for part_id in view.get_part_ids(run_id):
            state.names.pop(part_id, None)

    # The current members of a target group may be in it only by default, so their group is stored too.
    target_groups = dict.fromkeys(filter(None, groups.values()))
    groups = {run.run_id: run.group for run in details.values() if run.group in target_groups} | groups
    view.collection.assign_groups(groups).check_groups(target_groups)
    for run_id, group in groups.items():
        _store_value(state.groups, view.get_part_ids(run_id), group)


def _parse_note(text: str, error_prefix: str) -> str:
    """Return the note `text` as one line. Raise `InputError` if `text` is longer than `MAX_NOTE_LENGTH`."""
    if len(text) > MAX_NOTE_LENGTH:
        message = f"{error_prefix}: the note has {len(text):,} characters, and the limit is {MAX_NOTE_LENGTH:,}."
        raise InputError(message, "note_too_long")
    return cell_parsers.normalize_line(text)


def _check_names(collection: RunCollection, new_names: Mapping[str, str]) -> None:
    """Raise `InputError` if one of `new_names`, by run id, is empty, is given twice, or is taken in `collection`.

    A name is taken by a run, grading or group, unless all of its runs are being renamed.
    """
    taken_names = set()
    for grading in collection.gradings:
        if grading.run.id not in new_names:
            taken_names |= {grading.name, grading.run.name}
    for name, repeats in collection.groups.items():
        if any(grading.run.id not in new_names for grading in repeats):
            taken_names.add(name)
    for run_id, name in new_names.items():
        old_name = collection.recorded_gradings[run_id].run.name
        if not name:
            raise InputError(f"The new name of {quote_value(old_name)} is empty. Type one.", "empty_name", old_name)
        if name in taken_names:
            message = f"A run or group is already called {quote_value(name)}. To average runs, give them one group."
            raise InputError(message, "duplicate_name", old_name)
        taken_names.add(name)


def _store_value(values_by_part: dict[str, str], part_ids: list[str], value: str) -> None:
    """Remove `part_ids` from `values_by_part`, then store `value` under the first of them unless it is empty."""
    for part_id in part_ids:
        values_by_part.pop(part_id, None)
    if value:
        values_by_part[part_ids[0]] = value
