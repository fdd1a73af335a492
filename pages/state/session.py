"""The snapshot of a visitor's workspace that a page is rendered from. No visitor data enters a shared cache."""

import gc
from typing import cast
from weakref import WeakKeyDictionary

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.settings import AnalysisSettings
from clash_core.datasets.data_directory import get_data_directory
from clash_core.errors import InputError
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.importer import load_available_release
from clash_core.reference.release import Release, get_bundled_release
from clash_core.review.labels import add_reviewer_gradings, attach_labels_to_runs
from clash_core.runs.collection import RunCollection
from clash_core.runs.released_names import map_released_names
from clash_core.workspace import run_edits
from clash_core.workspace.assembly import WorkspaceView
from clash_core.workspace.schema import WorkspaceState
from clash_core.workspace.store import CorruptWorkspaceError
from clash_core.workspace.summary_uploads import map_former_names
from clash_core.workspace.workspace import Workspace
from pages.components import elements
from pages.state import actions, url, workspaces
from pages.state.links import RoundNavigation

# Stored per workspace, not per session, so that they survive a reload.
_navigations_by_workspace: WeakKeyDictionary[Workspace, dict[str, RoundNavigation]] = WeakKeyDictionary()


def begin_page(page_name: str) -> None:
    """Take the workspace snapshot that the whole page uses, whatever other tabs change meanwhile.

    Also reads the served runs on first use, resets the analysis cache if its inputs changed, replaces outdated run
    names in the URL, and clears expired messages if `page_name` differs from the previous page.
    """
    watcher = workspaces.watcher
    if watcher.paths and not watcher.last_poll_time:
        with elements.show_progress("Reading the served runs") as progress:
            watcher.poll(progress)
    session_state = st.session_state
    view, workspace_error = _read_workspace()
    session_state["navigations"] = _navigations_by_workspace.setdefault(workspaces.get_workspace(), {})
    downloaded_runs = get_downloaded_runs()
    have_runs_changed = (
        "workspace_view" not in session_state
        or get_collection() is not view.collection
        or session_state["downloaded_runs"] is not downloaded_runs
    )
    if have_runs_changed or view.state.labels != get_workspace_state().labels:
        session_state["labels"] = attach_labels_to_runs(view.state.labels, view.collection)
    verdict_labels = []
    if st.query_params.get("reviews") == "yes":
        verdict_labels = [label for label in session_state["labels"] if label.run_id]
    if have_runs_changed or verdict_labels != session_state["verdict_labels"]:
        _reset_analysis_inputs(view.collection, downloaded_runs, verdict_labels)
    _replace_outdated_names(view)
    if session_state.get("page_name", page_name) != page_name:
        actions.clear_expired_messages()
    session_state["workspace_view"] = view
    session_state["workspace_error"] = workspace_error
    session_state["page_name"] = page_name


def _reset_analysis_inputs(
    collection: RunCollection, downloaded_runs: RunCollection, verdict_labels: list[Label]
) -> None:
    """Store the inputs of `build_context`, and discard the results cached for the previous inputs.

    `verdict_labels`, the reviewers' pass or fail labels, are added to `collection` as gradings. The session's
    `run_names` and `known_task_ids` are rebuilt too.
    """
    session_state = st.session_state
    if verdict_labels:
        collection = add_reviewer_gradings(collection, verdict_labels)
    session_state["analysis_collection"] = collection
    session_state["verdict_labels"] = verdict_labels
    session_state["analysis_cache"] = {}
    session_state["downloaded_runs"] = downloaded_runs
    context = build_context(AnalysisSettings())
    session_state["run_names"] = set(context.get_gradings_by_name())
    session_state["known_task_ids"] = round_view.get_known_task_ids(context)
    if "workspace_view" in session_state:
        # The previous render holds the old runs in reference cycles until this one replaces it.
        actions.schedule_call(1, gc.collect)


def _replace_outdated_names(view: WorkspaceView) -> None:
    """Replace each outdated run name in the URL with the current one, unless a run or group has that name now.

    A name is outdated if release 0.2.0 assigned it, or if a run of `view` had it before the harness's summary file
    supplied its model.
    """
    collection: RunCollection = st.session_state["analysis_collection"]
    unknown_names = {
        key: name
        for key in url.RUN_KEYS
        if (name := st.query_params.get(key))
        and name not in st.session_state["run_names"]
        and name not in collection.groups
    }
    if not unknown_names:
        return
    served_ids = {run.id for run in workspaces.watcher.collection.runs}
    served_gradings = [grading for grading in collection.gradings if grading.run.id in served_ids]
    # Served runs were named before any upload was added to them.
    released_names = map_released_names(collection.gradings) | map_released_names(served_gradings)
    current_names = released_names | map_former_names(view)
    if updates := {key: current_names[name] for key, name in unknown_names.items() if name in current_names}:
        st.query_params.update(updates)


def _read_workspace() -> tuple[WorkspaceView, InputError | None]:
    """Return the workspace's current view and None, or, if it is unreadable, only the served runs and the error."""
    try:
        return workspaces.get_workspace().get_view(), None
    except InputError as error:
        return WorkspaceView(workspaces.watcher.collection, {}, WorkspaceState()), error.with_traceback(None)


def _get_snapshot() -> WorkspaceView:
    """Return the workspace view that `begin_page` stored for this run of the page."""
    return cast(WorkspaceView, st.session_state["workspace_view"])


def is_outdated() -> bool:
    """Return whether the workspace or the served runs have changed since the snapshot."""
    view, error = _read_workspace()
    if type(error) is not type(st.session_state["workspace_error"]):
        return True
    return view.collection is not get_collection() or view.state.revision != get_workspace_state().revision


def get_collection() -> RunCollection:
    """Return the uploaded and served runs in the snapshot."""
    return _get_snapshot().collection


def get_part_ids(run_id: str) -> set[str]:
    """Return the ids of the uploaded or served runs that were joined or deduplicated into `run_id`, or just its own.

    The set is empty for an unknown id, and for a second grading of only one part of a joined run.
    """
    return set(_get_snapshot().parts.get(run_id, ()))


def get_workspace_state() -> WorkspaceState:
    """Return the stored names, labels, policies and other settings in the snapshot."""
    return _get_snapshot().state


def list_run_details() -> list[run_edits.RunDetails]:
    """Return the name, source path, group and note of each run in the snapshot."""
    return run_edits.list_run_details(_get_snapshot())


def get_baseline() -> str:
    """Return the name of the baseline group in the snapshot, or "" for none."""
    return run_edits.choose_page_baseline(get_collection())


def is_database_corrupt() -> bool:
    """Return whether this page found the workspace's database missing or corrupt."""
    return isinstance(st.session_state["workspace_error"], CorruptWorkspaceError)


def get_load_errors() -> list[str]:
    """Return the errors from reading the workspace and the served paths. Errors of actions are not included."""
    errors = [*get_collection().load_report.errors, *workspaces.watcher.collection.load_report.format_errors()]
    workspace_error = st.session_state["workspace_error"]
    return [str(workspace_error), *errors] if workspace_error else errors


def build_context(settings: AnalysisSettings) -> AnalysisContext:
    """Return the context for analyzing the snapshot under `settings`. All contexts of a session share one cache."""
    session_state = st.session_state
    return AnalysisContext(
        session_state["analysis_collection"],
        settings,
        session_state["analysis_cache"],
        None,
        session_state["downloaded_runs"],
        get_data_directory(),
        session_state["labels"],
    )


def get_finished_download_count() -> int:
    """Return how many dataset downloads this session has seen finish, for use in cache keys."""
    return int(st.session_state.get("finished_download_count", 0))


@st.cache_resource(show_spinner="Reading the downloaded runs", ttl=10)
def get_downloaded_runs() -> RunCollection:
    """Return the published runs in the data directory, from a short-lived cache that all visitors share."""
    return get_data_directory().load_runs()


@st.cache_resource(show_spinner=False, ttl=60)
def get_release() -> tuple[Release, str]:
    """Return (upstream's release, error message or ""). It is the fetched one if valid, and else the bundled one."""
    try:
        return load_available_release(), ""
    except InputError as error:
        return get_bundled_release(), str(error)
