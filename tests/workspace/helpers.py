"""Helpers for the workspace tests, and for the scripts that they run in subprocesses."""

import os
import subprocess
import sys

import pytest

from clash_core.workspace import locations
from clash_core.workspace.workspace import Workspace
from tests.support.samples import ALPHA, ROOT, get_run_ids

# The files of the sample run, by name. Only the summary states the model, "alpha-1".
EPISODE_FILES = {path.name: path.read_bytes() for path in ALPHA.glob("*.jsonl")}
SUMMARY_FILES = {path.name: path.read_bytes() for path in ALPHA.glob("*.summary")}

FILES_PER_HARNESS_RUN = 2  # a workspace stores its verdicts and an archive of its episodes

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and file size limits")

_SCRIPT_PRELUDE = """
import os, sys
from pathlib import Path
from clash_core.workspace import store as store_module, workspace as workspace_module
from tests.support.samples import ALPHA, build_rows, read_files, to_csv
from tests.workspace.helpers import find_run_id, open_workspace, upload_files
workspace = open_workspace(Path(sys.argv[1]))
"""


def open_workspace(directory):
    """Return the workspace in `directory` with nothing cached, as another process would open it."""
    return Workspace(locations.open_shared_store(directory))


def upload_files(workspace, files):
    """Upload `files`, a dict of text or bytes by name, and return the load report."""
    pairs = [(name, content.encode() if isinstance(content, str) else content) for name, content in files.items()]
    return workspace.upload_files(pairs)


def find_run_id(workspace, name):
    """Return the id of the run called `name`."""
    return get_run_ids(workspace.get_collection(), name)[0]


def get_error_codes(collection):
    """Return the codes of the load errors of `collection`."""
    return [error.code for error in collection.load_report.errors]


def run_script(statements, directory):
    """Run `statements` in a subprocess, with `workspace` opened on `directory`, and return the completed process."""
    command = [sys.executable, "-B", "-c", _SCRIPT_PRELUDE + statements, directory]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
