"""Adding, joining and removing runs. Widget values are run ids, never names."""

import gc
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import streamlit as st

from clash_core.errors import InputError
from clash_core.examples import verdicts
from clash_core.examples.episodes import build_example_files
from clash_core.formatting import format_count
from clash_core.runs.collection import RunCollection
from clash_core.scoring.grading import CorpusFit
from clash_core.workspace.workspace import UNDO_SECONDS, Workspace
from pages.components import elements, exports, uploads
from pages.state import actions, session, url, workspaces
from pages.views import run_table

UPLOAD_ANCHOR = "add_runs"


def _load_example() -> None:
    """Add the synthetic example's runs and files to the workspace, and a message that describes them."""
    workspace = workspaces.get_workspace()
    workspace.add_runs(verdicts.add_example_runs)
    workspace.upload_files(build_example_files().items())
    actions.add_message(
        "example",
        "The example has three runs of verdicts on v8's rounds. On a small corpus of its own, it also has a baseline "
        "and two variants with full episodes: see Compare and Diagnose, or open example_night_release_v01_r02.",
        style="info",
    )


def render_upload_controls() -> None:
    """Render the uploaders for runs, and the buttons for the example and the template."""
    with elements.create_anchor(UPLOAD_ANCHOR):
        elements.render_heading("Add runs")
    files_column, directory_column = st.columns(2)
    with files_column:
        uploads.render_runs_uploader("Drop files, one run's directory, or a zip", "files", "runs")
    with directory_column:
        uploads.render_runs_uploader("Or browse to a directory, which may contain many runs", "directory", "runs")
    uploads.render_upload_status("runs")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Load a synthetic example",
            type="secondary" if session.get_collection().runs else "primary",
            on_click=partial(actions.try_action, "runs", _load_example),
        )
        exports.render_download_button(
            "Download a template", lambda: verdicts.build_template_csv().encode(), "template.csv"
        )


def _build_widget_key(prefix: str, names_by_id: Mapping[str, str]) -> str:
    """Return a widget key that changes with `names_by_id`.

    With a constant key, the browser would keep showing an old name, and a second click would act on another run.
    """
    return f"{prefix} {hash(tuple(names_by_id.items()))}"


def render_numbering_confirmation(collection: RunCollection) -> None:
    """Render a multiselect that confirms that a run's `check_index` follows v8's numbering, so the audit applies.

    It lists the runs of `collection` that are unconfirmed or were confirmed here. With none, nothing is rendered.
    """
    stored_ids = set(session.get_workspace_state().confirmed_run_ids)
    unconfirmed_ids = {grading.run.id for grading in collection.gradings if grading.fit == CorpusFit.UNCONFIRMED}
    names_by_id = {
        run.id: run.name
        for run in collection.runs
        if run.id in unconfirmed_ids or session.get_part_ids(run.id) & stored_ids
    }
    if not names_by_id:
        return
    confirmed_ids = [run_id for run_id in names_by_id if run_id not in unconfirmed_ids]
    widget_key = _build_widget_key("numbering", names_by_id)
    st.session_state[widget_key] = confirmed_ids

    def store_confirmations() -> None:
        """Store the confirmations that this change of the multiselect added or withdrew."""
        selected_ids = set(st.session_state[widget_key])
        changes = {run_id: run_id in selected_ids for run_id in selected_ids ^ set(confirmed_ids)}
        actions.try_action("numbering", workspaces.get_workspace().confirm_numbering, changes)

    st.multiselect(
        "Runs whose check numbers count from 0 and include diagnostic checks",
        list(names_by_id),
        format_func=names_by_id.__getitem__,
        key=widget_key,
        on_change=store_confirmations,
        select_all=False,
        placeholder="Confirm a run to apply the audit to it",
    )
    actions.render_messages("numbering")


def _edit_runs(control: str, action: Callable[..., object], *arguments: object) -> None:
    """Try `action(*arguments)`, which changes the runs, and on success remove run names from the URL.

    An error becomes a message of `control`, the key that `actions.render_messages` takes.
    """
    actions.try_action(control, action, *arguments)
    if actions.did_last_action_succeed():
        url.drop_run_names()


def _get_selected_run_id(widget_key: str) -> str:
    """Return the run id selected in `widget_key`. Raises `InputError` if there is none."""
    run_id: str | None = st.session_state.get(widget_key)
    if not run_id:
        raise InputError("Choose a run first.", "no_run_selected")
    return run_id


def _remove_selected_run(widget_key: str) -> None:
    """Remove the run selected in `widget_key`, and free its storage after the undo period."""
    workspace = workspaces.get_workspace()

    def remove_run() -> None:
        """Remove the selected run, and add a message if a full disk left it no undo period."""
        can_undo = workspace.remove_run(_get_selected_run_id(widget_key))
        if not can_undo:
            message = "The disk is full, so the run was removed without an undo period."
            actions.add_message("undo", message, style="info")

    _edit_runs("remove", remove_run)
    if actions.did_last_action_succeed():
        st.session_state["has_removed_run"] = True
        actions.schedule_call(UNDO_SECONDS + 0.5, partial(_purge_removed_runs, workspace))


def _purge_removed_runs(workspace: Workspace) -> None:
    """Free the storage and memory of the runs of `workspace` whose undo period has ended. `InputError` is ignored."""
    with suppress(InputError):  # the next page load retries
        workspace.purge_removed_runs()
    gc.collect()


def render_removed_runs() -> None:
    """Render a button that undoes the last removal if it is recent, and one that restores removed served runs."""
    state = session.get_workspace_state()
    removal_times = state.removal_times
    recent_ids = [run_id for run_id, removed_at in removal_times.items() if time.time() - removed_at < UNDO_SECONDS]
    served_ids = {run.id for run in workspaces.watcher.collection.runs}
    removed_served_ids = [run_id for run_id in removal_times if run_id in served_ids and run_id not in recent_ids]
    restore_runs = partial(_edit_runs, "undo", workspaces.get_workspace().restore_runs)
    with st.container(horizontal=True, vertical_alignment="center"):
        if recent_ids:
            last_id = max(recent_ids, key=removal_times.__getitem__)
            name = state.names[last_id].run if last_id in state.names else "a run"
            st.button("Undo", key=f"undo_{last_id}", on_click=restore_runs, args=[[last_id]], icon=":material/undo:")
            elements.render_message(f"Removed {name}. That can be undone for {UNDO_SECONDS} seconds.")
        if removed_served_ids:
            label = f"Show {format_count(len(removed_served_ids), 'served run')} again"
            st.button(label, on_click=restore_runs, args=[removed_served_ids])
    actions.render_messages("undo")


def render_run_editor(collection: RunCollection) -> None:
    """Render the run table, and the controls that remove, join and separate the runs of `collection`."""
    names_by_id = {run.id: run.name for run in collection.runs}
    run_table.render_run_table()
    _render_remove_form(names_by_id)
    actions.render_messages("remove")
    render_removed_runs()
    if len(names_by_id) > 1:
        _render_join_form(names_by_id)
    actions.render_messages("join")
    _render_separate_buttons(names_by_id)


def _render_remove_form(names_by_id: Mapping[str, str]) -> None:
    """Render a form that removes one run of `names_by_id`. The first is preselected until a run has been removed."""
    run_ids = list(names_by_id)
    widget_key = _build_widget_key("removed_run", names_by_id)
    # After a removal nothing is selected, so the second click of a double click removes no other run.
    default_index = None if st.session_state.get("has_removed_run") else 0
    with st.form("remove_run", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox("Run", run_ids, default_index, names_by_id.__getitem__, key=widget_key, placeholder="Choose a run")
        st.form_submit_button("Remove", on_click=_remove_selected_run, args=[widget_key])


def _render_join_form(names_by_id: Mapping[str, str]) -> None:
    """Render a form that joins the selected runs of `names_by_id` into one."""
    widget_key = _build_widget_key("joined_runs", names_by_id)

    def join_selected_runs() -> None:
        """Join the runs selected in the form, and show any error beside it."""
        _edit_runs("join", workspaces.get_workspace().join_runs, st.session_state.get(widget_key, []))

    with st.form("join", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.multiselect(
            "Parts of one run: a run and its retry",
            list(names_by_id),
            format_func=names_by_id.__getitem__,
            key=widget_key,
            placeholder="Choose two or more",
        )
        st.form_submit_button("Join", on_click=join_selected_runs)


def _render_separate_buttons(names_by_id: Mapping[str, str]) -> None:
    """Render a button that undoes the join, for each run of `names_by_id` that the user joined."""
    joined_ids = {part_id for join in session.get_workspace_state().joins for part_id in join}
    split_run = partial(_edit_runs, "join", workspaces.get_workspace().split_joined_run)
    for run_id, name in names_by_id.items():
        if session.get_part_ids(run_id) & joined_ids:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.button("Separate", key=f"separate_{run_id}", on_click=split_run, args=[run_id])
                elements.render_message(f"Undoes the join of {name}.", style="note")
