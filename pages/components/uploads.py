"""File uploaders. Runs and specs are parsed in the background, so a click or a page change does not interrupt them.

A `control` is the key of the position on the page where messages appear.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Literal, cast

import streamlit as st
from starlette.formparsers import MultiPartParser
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager
from streamlit.runtime.scriptrunner import ScriptRunContext, get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

from clash_core.formatting import format_count, format_list
from clash_core.io import limits
from clash_core.io.diagnostics import LoadReport
from pages.components import elements
from pages.state import actions, workspaces

# By default, Streamlit's web server spools any upload over 1 MB to a temporary file.
MultiPartParser.spool_max_size = 2 * limits.UPLOAD_BYTES

_SYNCHRONOUS_WAIT_SECONDS = 1.0  # an upload that is parsed within this time needs no progress bar and no rerun
_POLL_INTERVAL_SECONDS = 0.15


@dataclass
class UploadJob:
    """A batch of files that is being parsed. Its progress bar and errors appear beside `control`."""

    control: str
    file_names: list[str]
    parsed_count: int = 0
    total_count: int = 1
    future: Future[LoadReport] = field(init=False)

    def update_progress(self, parsed_count: int, total_count: int) -> None:
        """Record that `parsed_count` of `total_count` files are parsed."""
        self.parsed_count = parsed_count
        self.total_count = total_count


def _get_upload_jobs() -> list[UploadJob]:
    """Return this session's mutable list of unreported jobs, oldest first."""
    jobs: list[UploadJob] = st.session_state.setdefault("upload_jobs", [])
    return jobs


def _consume_new_files(widget_key: str) -> list[tuple[str, bytes]]:
    """Return the name and data of each file uploaded to `widget_key` since the last call, and free Streamlit's copy.

    The widget keeps its key, because a new key would discard the files that are still in transit.
    """
    value = st.session_state.get(widget_key) or []
    files = value if isinstance(value, list) else [value]
    consumed_ids = st.session_state.setdefault("consumed_file_ids", set())
    new_files = []
    for file in files:
        if isinstance(file, UploadedFile) and file.file_id not in consumed_ids:
            new_files.append((file.name, file.getvalue()))
            consumed_ids.add(file.file_id)
            _release_file(file)
    return new_files


def _release_file(file: UploadedFile) -> None:
    """Free the memory of `file`. Streamlit has no public API for this, so its minor version is pinned."""
    file.seek(0)
    file.truncate()
    script_context = cast(ScriptRunContext, get_script_run_ctx())  # never None in a widget callback
    file_manager = cast(MemoryUploadedFileManager, script_context.uploaded_file_mgr)
    file_manager.remove_file(script_context.session_id, file.file_id)


def _start_upload_job(widget_key: str, control: str) -> None:
    """Queue the new files of `widget_key` for parsing into the workspace, and wait briefly for the result.

    All messages are cleared, and the job's errors appear beside `control`. Does nothing if no file is new.
    """
    # A newer rerun stops this one at any access to the session state. So there is none between consuming the files and
    # queuing their job, or the files or their load report would be lost.
    executor = st.session_state.setdefault("upload_executor", ThreadPoolExecutor(max_workers=1))
    workspace = workspaces.get_workspace()
    jobs = _get_upload_jobs()
    files = _consume_new_files(widget_key)
    if not files:
        return
    job = UploadJob(control, [name for name, _ in files])
    job.future = executor.submit(workspace.upload_files, files, job.update_progress)
    jobs.append(job)
    actions.clear_messages()
    wait([job.future], _SYNCHRONOUS_WAIT_SECONDS)


def get_finished_uploads() -> list[UploadJob]:
    """Return the finished jobs. Call this before taking the workspace snapshot, so that it includes their runs."""
    return [job for job in _get_upload_jobs() if job.future.done()]


def report_uploads(finished_jobs: Sequence[UploadJob]) -> None:
    """Remove `finished_jobs` from the queue, and add their errors and load summaries as messages.

    An error belongs to its job's control, and a summary to the control "load_report".
    """
    jobs = _get_upload_jobs()
    for job in finished_jobs:
        _add_job_messages(job)
        jobs.remove(job)  # last, so that a stopped run leaves the job for the next one to report


def _add_job_messages(job: UploadJob) -> None:
    """Add the errors and the load summary of the finished `job` as messages."""
    try:
        load_report = job.future.result()
    except Exception as error:
        file_names = format_list(job.file_names, 5)
        actions.add_message(job.control, f"Not read: {file_names}. {actions.describe_error(error)}")
        return
    if load_report.errors:
        actions.add_message(job.control, *load_report.format_errors())
    if load_report.files_read or load_report.skipped_files:
        summary = " ".join(load_report.lines())
        actions.add_message("load_report", summary, style="warning" if load_report.unreadable_lines else "note")


def render_upload_status(control: str) -> None:
    """Reserve the position of the progress bar of `control`'s uploads, and render their errors."""
    st.session_state["upload_progress_placeholders"][control] = st.empty()
    actions.render_messages(control)


def wait_for_uploads(default_placeholder: DeltaGenerator) -> None:
    """Show the progress of the oldest pending job until it finishes, then rerun. Call this last on a page.

    The progress bar goes in `default_placeholder` if the page does not show the job's control.
    """
    jobs = _get_upload_jobs()
    if not jobs:
        return
    job, *queued_jobs = jobs
    placeholder = st.session_state["upload_progress_placeholders"].get(job.control, default_placeholder)
    queue_note = f", then {format_count(len(queued_jobs), 'more upload')}" if queued_jobs else ""
    while not wait([job.future], _POLL_INTERVAL_SECONDS).done:
        text = f"Reading: {job.parsed_count:,} of {format_count(job.total_count, 'file')}{queue_note}"
        elements.render_progress_bar(placeholder, job.parsed_count, job.total_count, text)
    st.rerun()


def render_runs_uploader(label: str, name: Literal["files", "directory", "specs"], control: str) -> None:
    """Render the uploader `name`, which adds runs and task specs to the workspace, with errors beside `control`.

    The name "directory" selects a directory; the others take several files.
    """
    widget_key = f"upload_{name}"
    st.file_uploader(
        label,
        accept_multiple_files="directory" if name == "directory" else True,
        key=widget_key,
        on_change=_start_upload_job,
        args=(widget_key, control),
    )


def render_small_file_uploader(
    label: str, name: str, handle_file: Callable[[bytes, str], object], max_size_mb: int = 5
) -> None:
    """Render a single-file uploader that calls `handle_file(data, file_name)` synchronously.

    An exception from it, and any message for the control `upload_<name>`, appears below the uploader.
    """
    widget_key = f"upload_{name}"

    def handle_new_files() -> None:
        """Pass each new file to `handle_file`, and show any error beside the uploader."""
        for file_name, data in _consume_new_files(widget_key):
            actions.try_action(widget_key, handle_file, data, file_name)

    st.file_uploader(label, key=widget_key, on_change=handle_new_files, max_upload_size=max_size_mb)
    actions.render_messages(widget_key)
