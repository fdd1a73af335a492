"""The description of a workspace that the browser opened earlier."""

import pytest

from clash_core.workspace import locations
from clash_core.workspace.store import DATABASE_NAME
from pages.components.storage_panel import _describe_workspace_runs
from tests.support.samples import ALPHA, read_files
from tests.workspace.helpers import open_workspace, upload_files


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A stored workspace with one run, which any token opens."""
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA))
    monkeypatch.setattr(locations, "open_private_store", lambda token: workspace.store)
    return workspace


def test_describe_workspace_runs_after_upload_lists_names(workspace):
    assert _describe_workspace_runs("token") == workspace.get_collection().runs[0].name


def test_describe_workspace_runs_after_rebuild_counts_runs(workspace, tmp_path):
    (tmp_path / DATABASE_NAME).write_bytes(b"corrupt" * 1000)
    workspace.rebuild()
    assert _describe_workspace_runs("token") == "1 run"


def test_describe_workspace_runs_after_removal_counts_none(workspace):
    workspace.remove_run(workspace.get_collection().runs[0].id)
    assert _describe_workspace_runs("token") == "0 runs"
