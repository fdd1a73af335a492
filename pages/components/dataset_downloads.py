"""Buttons that download upstream's task specs and runs. The server runs one download at a time, in the background.

A `control` is the key of the position on the page where a download's progress and result appear.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import streamlit as st

from clash_core.analysis.published.published_models import DOWNLOAD_PROMPT_CODES
from clash_core.cache_directory import is_persistence_disabled
from clash_core.datasets import downloader, hub
from clash_core.datasets.data_directory import get_data_directory
from clash_core.datasets.downloader import format_size
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, truncate_messages
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.transfer import DownloadCancelledError
from pages.components import elements
from pages.state import actions, caveats, session

_MAX_SHOWN_ERRORS = 5
_SPEC_CONTROL = "download"
_RUN_CONTROL = "run_download"

type _PlanFactory = Callable[[threading.Event], downloader.DownloadPlan]


@dataclass
class _DownloadJob:
    """The state of one download, written by its thread and polled by any session."""

    status: str = "Requesting the download size."
    downloaded_bytes: int = 0
    total_bytes: int = 0
    is_finished: bool = False
    errors: Sequence[str] = ()
    result_message: str = "The download failed."
    cancel_event: threading.Event = field(default_factory=threading.Event)

    def update_progress(self, downloaded_bytes: int, total_bytes: int) -> None:
        """Record that `downloaded_bytes` of `total_bytes` have been received."""
        self.downloaded_bytes = downloaded_bytes
        self.total_bytes = total_bytes

    def run(self, create_plan: _PlanFactory) -> None:
        """Download the files of `create_plan`'s plan, and record the result or the errors."""
        try:
            plan = create_plan(self.cancel_event)
            self.status = plan.summary
            self.errors = downloader.execute_download(
                get_data_directory(), plan, self.cancel_event, self.update_progress
            )
            self.result_message = plan.describe_result(len(self.errors))
        except DownloadCancelledError as error:
            self.result_message = str(error)
        except InputError as error:
            self.errors = [str(error)]
        except OSError as error:
            self.errors = [f"The download could not be saved: {error.strerror}."]
        finally:
            self.is_finished = True


_latest_job = _DownloadJob(is_finished=True)
_job_lock = threading.Lock()


def _start_download(control: str, create_plan: _PlanFactory) -> None:
    """Start a download in a thread, and show its progress beside `control`.

    If one is already running, nothing starts: this session shows that one instead, and can cancel it. `create_plan`
    receives the cancel event, and is called in the download's thread. All messages are cleared.
    """
    global _latest_job
    actions.clear_messages()
    with _job_lock:
        if _latest_job.is_finished:
            _latest_job = _DownloadJob()
            threading.Thread(target=_latest_job.run, args=[create_plan], daemon=True).start()
            st.session_state["owns_download_job"] = True
        elif st.session_state.get("download_job") is not _latest_job:
            st.session_state["owns_download_job"] = False
        st.session_state["download_job"] = _latest_job
        st.session_state["download_control"] = control


def _start_spec_download(task_ids: Sequence[str] = ()) -> None:
    """Start downloading the specs of `task_ids`, or all specs if it is empty."""
    _start_download(_SPEC_CONTROL, partial(downloader.plan_spec_download, get_data_directory(), task_ids))


def _start_run_download(models: Sequence[str]) -> None:
    """Start downloading the published runs of `models`."""
    _start_download(_RUN_CONTROL, partial(downloader.plan_run_download, get_data_directory(), models))


@st.fragment(run_every=0.5)
def _poll_download() -> None:
    """Render this session's download progress and a cancel button. When it ends, report it and rerun the page."""
    job: _DownloadJob | None = st.session_state.get("download_job")
    if job is None:
        return
    if job.is_finished:
        _report_finished_download(job)
        st.rerun()
    if not st.session_state["owns_download_job"]:
        elements.render_message("Another download is running on this server. Wait for it, or cancel it.", style="info")
    text = f"{job.status} Downloaded so far: {format_size(job.downloaded_bytes)}."
    elements.render_progress_bar(st.empty(), job.downloaded_bytes, job.total_bytes, text)
    st.button("Cancel the download", on_click=job.cancel_event.set)


def _report_finished_download(job: _DownloadJob) -> None:
    """Detach this session from `job`, invalidate the cache of downloaded runs, and add the result message."""
    del st.session_state["download_job"]
    control = st.session_state["download_control"]
    session.get_downloaded_runs.clear()
    st.session_state["finished_download_count"] = session.get_finished_download_count() + 1
    if not st.session_state["owns_download_job"]:
        actions.add_message(control, "The other download has ended. You can start yours.", style="info")
    elif job.errors:
        lines = truncate_messages(job.errors, _MAX_SHOWN_ERRORS, "error")
        actions.add_message(control, *lines, job.result_message)
    else:
        actions.add_message(control, job.result_message, style="info")


def render_disabled_note(command: str) -> None:
    """Explain that this server downloads nothing, and name the `command` that its host can run."""
    elements.render_message(
        f"This server writes nothing to disk, so downloads are off. Its host can run: clash-audit {command}",
        style="note",
    )


def render_download_status(control: str = _SPEC_CONTROL) -> None:
    """Render the progress or the result of this session's download, if `control` started it."""
    with st.container():
        if "download_job" in st.session_state and st.session_state["download_control"] == control:
            _poll_download()
    actions.render_messages(control)


def render_spec_buttons(task_id: str = "", key: str = "") -> None:
    """Render buttons that download all specs, and the spec of `task_id` if given. `key` is unique on the page.

    A server that stores nothing gets a note instead.
    """
    if is_persistence_disabled():
        render_disabled_note("download tasks")
        return
    total_size = format_size(len(get_v8_corpus().task_id) * hub.SPEC_MB * 1e6)
    with st.container(horizontal=True):
        if task_id:
            label = f"Download this round's spec (about {hub.SPEC_MB} MB)"
            st.button(label, type="primary", on_click=_start_spec_download, args=[[task_id]])
        st.button(f"Download all specs ({total_size})", key=f"all_specs_{key}", on_click=_start_spec_download)


def render_missing_specs_button(task_ids: Sequence[str]) -> None:
    """Render one button that downloads the specs of `task_ids`, and states their estimated size.

    A server that stores nothing gets a note instead.
    """
    if is_persistence_disabled():
        render_disabled_note("download tasks")
        return
    size = format_size(len(task_ids) * hub.SPEC_MB * 1e6)
    label = f"Download {format_count(len(task_ids), 'spec')} for these rows (about {size})"
    st.button(label, key="missing_specs", on_click=_start_spec_download, args=[task_ids])


def render_download_prompts(warnings: Sequence[str]) -> None:
    """Render those of `warnings` that a download of published runs resolves, above `render_run_buttons`.

    They count as displayed, so a later `elements.render_warnings(warnings)` omits them.
    """
    prompts = [item for item in warnings if isinstance(item, Diagnostic) and item.code in DOWNLOAD_PROMPT_CODES]
    caveats.mark_displayed(prompts)
    elements.render_message(*prompts, style="info")
    render_run_buttons(is_needed=bool(prompts))


def render_run_buttons(*, is_needed: bool = True) -> None:
    """Render the load errors of the downloaded runs, the buttons that download runs, and their progress or result.

    The buttons are omitted unless a download `is_needed` or there is such an error.
    """
    errors = session.get_downloaded_runs().load_report.errors
    caveats.mark_displayed(errors)
    with st.container(gap="xsmall"):
        if not (is_needed or errors or st.session_state.get("download_control") == _RUN_CONTROL):
            return  # each element, even an empty one, slows every rerun in the browser
        elements.render_message(*errors, style="warning")
        with st.container():
            if is_needed or errors:
                _render_missing_run_buttons()
        render_download_status(_RUN_CONTROL)


def _render_missing_run_buttons() -> None:
    """Render buttons that download one or all of the published runs that are not downloaded yet.

    Renders nothing if none is missing, and only a note on a server that stores nothing.
    """
    downloaded_models = {run.name for run in session.get_downloaded_runs().runs}
    missing_models = [model for model in hub.get_run_paths() if model not in downloaded_models]
    if not missing_models:
        return
    if is_persistence_disabled():
        render_disabled_note("download runs")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        model = st.selectbox("A published model", missing_models, width=300)
        st.button(f"Download its run (about {hub.RUN_MB} MB)", on_click=_start_run_download, args=[[model]])
        if len(missing_models) > 1:
            total_size = format_size(len(missing_models) * hub.RUN_MB * 1e6)
            label = f"Download all {len(missing_models)} (about {total_size})"
            st.button(label, on_click=_start_run_download, args=[missing_models])
