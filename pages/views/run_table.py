"""The editable table of each run's name, group and note, and of the baseline."""

import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import streamlit as st

from clash_core.errors import InputError
from clash_core.formatting import format_list
from clash_core.workspace.run_edits import RunDetails, RunEdit
from clash_core.workspace.workspace import Workspace
from pages.components import elements
from pages.state import actions, session, url, workspaces

_CONTROL = "run_table"
_MAX_UNSCROLLED_ROWS = 20
_SNAPSHOT_KEY = "run_table_snapshot"  # a session state key
_INSTRUCTIONS = (
    "Double-click a cell to edit it, then save. Runs of one group are repeats, and are averaged when groups are "
    "compared. An empty group restores the default. Checking one run makes its whole group the baseline."
)

type _CellEdits = Mapping[str, Any]  # the new values of one row's edited cells, by column key


class _TableSnapshot(NamedTuple):
    """The rows and the baseline group that the widget `widget_key` shows. The widget stores edits by row index."""

    runs: list[RunDetails]
    baseline: str
    widget_key: str

    def get_edits(self) -> dict[RunDetails, _CellEdits]:
        """Return the unsaved cell values of each edited run."""
        edited_rows = st.session_state.get(self.widget_key, {}).get("edited_rows", {})
        return {self.runs[int(row_index)]: cells for row_index, cells in edited_rows.items()}


def render_run_table() -> None:
    """Render the table and the buttons that save or discard its edits. Rejected edits stay in the table."""
    snapshot = _update_snapshot()
    runs = snapshot.runs
    columns = {
        "name": [run.name for run in runs],
        "group": [run.group for run in runs],
        "is_baseline": [run.group == snapshot.baseline for run in runs],
        "note": [run.note for run in runs],
        "source_path": [run.source_path for run in runs],
    }
    column_config = {
        "name": st.column_config.TextColumn("Name"),
        "group": st.column_config.TextColumn("Group"),
        "is_baseline": st.column_config.CheckboxColumn("Baseline"),
        "note": st.column_config.TextColumn("Note", width="medium"),
        "source_path": st.column_config.TextColumn("Source path", disabled=True),
    }
    elements.render_message(_INSTRUCTIONS, style="note")
    st.data_editor(
        columns,
        height="content" if len(runs) <= _MAX_UNSCROLLED_ROWS else "auto",
        hide_index=True,
        column_config=column_config,
        key=snapshot.widget_key,
        placeholder="",
    )
    has_edits = bool(snapshot.get_edits())
    with st.container(horizontal=True):
        st.button("Save changes", key="save_runs", type="primary" if has_edits else "secondary", on_click=_save_edits)
        st.button("Discard changes", disabled=not has_edits, on_click=_discard_edits)
    actions.render_messages(_CONTROL)


def _update_snapshot() -> _TableSnapshot:
    """Store and return the rows to show: the previous ones while they have unsaved edits, else the workspace's.

    So a change from another tab or a served directory neither discards an edit nor moves it to another run.
    """
    previous: _TableSnapshot | None = st.session_state.get(_SNAPSHOT_KEY)
    if previous and previous.get_edits():
        return previous
    runs = sorted(session.list_run_details(), key=lambda run: (run.group.casefold(), run.name.casefold()))
    widget_key = f"run_table_{uuid.uuid4().hex}"
    if previous and [run.run_id for run in previous.runs] == [run.run_id for run in runs]:
        widget_key = previous.widget_key
    snapshot = _TableSnapshot(runs, session.get_baseline(), widget_key)
    st.session_state[_SNAPSHOT_KEY] = snapshot
    return snapshot


def _discard_edits() -> None:
    """Drop the table's snapshot, which resets the widget, and clear all action messages."""
    st.session_state.pop(_SNAPSHOT_KEY, None)
    actions.clear_messages()


def _save_edits() -> None:
    """Store the table's edits, if any, and reset it. If they are rejected, keep them and show the error."""
    snapshot: _TableSnapshot | None = st.session_state.get(_SNAPSHOT_KEY)
    if not snapshot or not snapshot.get_edits():
        return
    actions.try_action(_CONTROL, _store_edits, workspaces.get_workspace(), snapshot.get_edits(), snapshot.baseline)
    if actions.did_last_action_succeed():
        _discard_edits()
        actions.add_message(_CONTROL, "Saved.", style="info")
        url.drop_run_names()


def _store_edits(workspace: Workspace, cells_by_run: Mapping[RunDetails, _CellEdits], shown_baseline: str) -> None:
    """Store the names, groups, notes and baseline in `cells_by_run`, leaving other cells as `workspace` has them.

    `shown_baseline` is the group that the table showed as checked. Checking a run makes its group the baseline,
    unchecking a baseline run clears it, and a renamed baseline group stays the baseline. Raises `InputError`, and
    stores nothing, if an edit is invalid or several groups are newly checked.
    """
    toggled_runs = [
        run
        for run, cells in cells_by_run.items()
        if "is_baseline" in cells and cells["is_baseline"] != (run.group == shown_baseline)
    ]
    checked_runs = [run for run in toggled_runs if run.group != shown_baseline]
    checked_groups = list(dict.fromkeys(cells_by_run[run].get("group") or run.group for run in checked_runs))
    if len(checked_groups) > 1:
        message = f"Only one group can be the baseline, but {format_list(checked_groups)} are checked."
        raise InputError(message, "several_baselines")
    baseline_repeats = workspace.get_collection().groups.get(workspace.get_baseline(), ())
    workspace.edit_runs({run.run_id: _to_run_edit(cells) for run, cells in cells_by_run.items()})

    group_by_id = {run.run_id: run.group for run in workspace.list_runs()}
    baseline = workspace.get_baseline()
    if baseline_repeats and not baseline:  # it was the baseline by its name, which has changed
        baseline = group_by_id[baseline_repeats[0].run.id]
    if checked_runs:
        baseline = group_by_id[checked_runs[0].run_id]
    elif any(group_by_id[run.run_id] == baseline for run in toggled_runs):
        baseline = ""
    if baseline != workspace.get_baseline():
        workspace.set_baseline(baseline or None)


def _to_run_edit(cells: _CellEdits) -> RunEdit:
    """Return the edit of the text columns in `cells`. The widget reports a cleared cell as None."""
    return RunEdit(**{key: cells[key] or "" for key in RunEdit._fields if key in cells})
