"""The storage panel: where a visitor's work is stored, and how to recover, repair or delete it.

A token is the secret in a browser's cookie that identifies its private workspace. A recovery code is its typed form.
"""

import time
from contextlib import suppress

import streamlit as st

from clash_core.errors import InputError
from clash_core.formatting import format_count, format_list
from clash_core.workspace import locations
from clash_core.workspace.served.watcher import POLL_INTERVAL_SECONDS
from clash_core.workspace.store import is_workspace, measure_disk_usage
from clash_core.workspace.workspace import Workspace
from pages.components import elements
from pages.state import actions, session, url, workspaces


@st.fragment(run_every=POLL_INTERVAL_SECONDS)
def poll_for_changes() -> None:
    """Rerun the page when the served directories change, or another tab changes the workspace.

    Also purges removed runs whose undo period has ended, and renders a note on the served paths. The periodic fragment
    makes the browser rerun the page after a reconnection.
    """
    watcher = workspaces.watcher
    watcher.poll_if_due()
    with suppress(InputError):
        workspaces.get_workspace().purge_removed_runs()
    if session.is_outdated():
        st.rerun()
    if watcher.paths:
        paths = format_list(list(watcher.paths), 2)
        runs = format_count(len(watcher.collection.runs), "run")
        elapsed = format_count(time.time() - watcher.last_poll_time, "second")
        elements.render_message(f"Watching {paths}: {runs}. Last checked {elapsed} ago.", style="note")


def _open_workspace(recovery_code: str) -> None:
    """Switch to the workspace of `recovery_code`, report the result, and on success remove run names from the URL."""
    actions.try_action("recovery", lambda: workspaces.switch_workspace(locations.parse_recovery_code(recovery_code)))
    if actions.did_last_action_succeed():
        actions.add_message("recovery", "This browser now opens that workspace.", style="info")
        url.drop_run_names()


def _delete_workspace() -> None:
    """Delete all of the workspace's data. On success, close the menu and remove run names from the URL."""
    actions.try_action("delete_workspace", workspaces.reset_database, Workspace.delete_all)
    if actions.did_last_action_succeed():
        st.session_state["delete_workspace_menu"] = False
        url.drop_run_names()


def _rebuild_database() -> None:
    """Rebuild the workspace's database from its stored files, and report the result beside the repair controls."""
    actions.try_action("repair", workspaces.reset_database, Workspace.rebuild)
    if actions.did_last_action_succeed():
        actions.add_message("repair", "The database was rebuilt from the stored files.", style="info")


def render_repair_controls() -> None:
    """Offer to rebuild a corrupt database, or to delete stored files that cannot be decoded."""
    with st.container(gap="xsmall"):
        if session.is_database_corrupt():
            st.button("Rebuild from stored files", type="primary", on_click=_rebuild_database)
            elements.render_message(
                "Rebuilding recovers uploaded runs, their episodes and task specs. Names, joins, labels, prices and "
                "policies were only in the database: to recover those too, restore a backup instead.",
                style="note",
            )
        else:
            with suppress(InputError):  # the page already shows why the workspace cannot be read
                _render_corrupt_files_menu(workspaces.get_workspace())
        actions.render_messages("repair")


def _render_corrupt_files_menu(workspace: Workspace) -> None:
    """Render a menu that deletes the stored uploads of `workspace` that cannot be decoded, if it has any."""
    if file_count := workspace.count_corrupt_files():
        with st.popover(f"Delete {format_count(file_count, 'corrupt upload')}"):
            elements.render_message("This also deletes their stored episodes and materials. It cannot be undone.")
            st.button("Delete", on_click=actions.try_action, args=["repair", workspace.delete_corrupt_files])


def render_storage_panel() -> None:
    """Render the workspace's location and size, any recovery code, and the menu that deletes it."""
    elements.render_heading("Where your work is stored")
    elements.render_message(_describe_storage(), style="note")
    with st.container(horizontal=True):
        if token := workspaces.get_token():
            with st.popover("Recovery code"):
                _render_recovery_controls(token)
        with st.popover("Delete everything", key="delete_workspace_menu", on_change="rerun"):
            scope = ", for every visitor" if workspaces.get_storage_mode() == "shared" else ""
            elements.render_message(
                f"This deletes all uploads, names, specs, labels, prices and policies{scope}. It cannot be undone."
            )
            st.button("Yes, delete it all", type="primary", on_click=_delete_workspace)
            actions.render_messages("delete_workspace")


def _describe_storage() -> str:
    """Return a sentence on who can open the workspace, and its directory, size and quota, or that it is not stored."""
    store = workspaces.get_workspace().store
    if not store:
        return "This server stores nothing: a reload, or two minutes without a connection, discards your uploads."
    scope = "for this browser only" if workspaces.get_storage_mode() == "private" else "for every visitor"
    used_mb = measure_disk_usage(store.directory) / 2**20
    quota_gb = locations.get_quotas_gb()[0]
    return (
        f"Runs, names, specs, labels, prices and policies are stored until removed, {scope}, on the machine that "
        f"serves this page: {store.directory} ({used_mb:,.1f} MB of {quota_gb:g} GB)."
    )


def _render_recovery_controls(token: str) -> None:
    """Render the recovery code of `token`, a form that opens another workspace, and the previous workspaces."""
    elements.render_message("Save this code. It opens your work in another browser, or after cookies are cleared.")
    st.code(locations.format_recovery_code(token), language=None)
    with st.form("recovery_form", clear_on_submit=True, border=False):
        st.text_input("Recovery code of another workspace", key="recovery_code", max_chars=60, autocomplete="off")
        elements.render_message("The current workspace is kept, and listed here so you can switch back.", style="note")
        st.form_submit_button("Open", on_click=lambda: _open_workspace(st.session_state["recovery_code"]))
    actions.render_messages("recovery")
    for previous_token in workspaces.list_previous_tokens():
        directory = locations.open_private_store(previous_token).directory
        if is_workspace(directory):
            code = locations.format_recovery_code(previous_token)
            run_names = _describe_workspace_runs(previous_token)
            elements.render_message(f"Opened earlier in this browser: {code} ({run_names}).", style="note")
            st.button("Switch back", key=f"switch_{directory.name}", on_click=_open_workspace, args=[code])


def _describe_workspace_runs(token: str) -> str:
    """Return the first few run names in the private workspace of `token`, or "cannot be read".

    If it stores no name, as after a rebuild of its database, return the number of uploaded runs, such as "2 runs".
    """
    try:
        with locations.open_private_store(token).read_state() as state:
            run_names = [names.run for run_id, names in state.names.items() if run_id not in state.removal_times]
            uploaded_ids = {upload.run_id for upload in state.uploads} - state.removal_times.keys()
    except InputError:
        return "cannot be read"
    return format_list(run_names, 3) or format_count(len(uploaded_ids), "run")
