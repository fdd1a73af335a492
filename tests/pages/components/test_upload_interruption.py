"""Streamlit stops a script run at any access to the session state. No upload or load report may be lost to that."""

import math
from contextlib import suppress

import pytest
import streamlit as st
from streamlit.runtime.scriptrunner_utils.exceptions import StopException
from streamlit.runtime.uploaded_file_manager import UploadedFile, UploadedFileRec

from clash_core.workspace.workspace import Workspace
from pages.components import uploads
from tests.support.samples import build_rows, to_csv


class StoppingSessionState:
    """A session state that raises `StopException` once `remaining_accesses` are used up."""

    def __init__(self, values, remaining_accesses):
        self.values = values
        self.remaining_accesses = remaining_accesses

    def __getattr__(self, name):
        """Count one access, and return the attribute `name` of `values`, or raise if no access remains."""
        self.remaining_accesses -= 1
        if self.remaining_accesses < 0:
            raise StopException
        return getattr(self.values, name)

    def __contains__(self, key):
        return self.__getattr__("__contains__")(key)

    def __getitem__(self, key):
        return self.__getattr__("__getitem__")(key)

    def __setitem__(self, key, value):
        self.__getattr__("__setitem__")(key, value)


def run_upload_script():
    """Do what one script run does with an upload, and wait for its job."""
    uploads._start_upload_job("upload_files", "runs")
    for job in uploads._get_upload_jobs():
        job.future.result()
    uploads.report_uploads(uploads.get_finished_uploads())


@pytest.mark.parametrize("access_count", range(16))
def test_upload_when_script_is_stopped_is_loaded_and_reported_by_next_run(access_count, monkeypatch):
    """The first script run stops after `access_count` session state accesses, and the second completes."""
    record = UploadedFileRec("id", "v.csv", "text/csv", to_csv(build_rows()).encode())
    workspace = Workspace(None)
    state = StoppingSessionState({"workspace": workspace, "upload_files": [UploadedFile(record, None)]}, access_count)
    monkeypatch.setattr(st, "session_state", state)
    monkeypatch.setattr(uploads, "_release_file", lambda _: None)

    with suppress(StopException):
        run_upload_script()
    state.remaining_accesses = math.inf
    run_upload_script()

    assert len(workspace.get_collection().runs) == 1
    assert len(state.values["messages"]["load_report"]) == 1
