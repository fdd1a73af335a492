"""Workspace directories that are given as input paths."""

import clash_core
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.served.watcher import DirectoryWatcher
from clash_core.workspace.store import list_stored_files
from clash_core.workspace.workspace import Workspace
from tests.support.samples import HEADER, build_rows, get_names, to_csv
from tests.workspace.helpers import get_error_codes, open_workspace, upload_files


def create_workspace(directory, *, corrupt=False):
    """Return `directory` after storing one run in it, named after it. With `corrupt`, the run cannot be decoded."""
    upload_files(open_workspace(directory), {"upload.csv": to_csv(build_rows(directory.name))})
    if corrupt:
        for path in list_stored_files(directory):
            path.write_bytes(b"corrupt")
    return directory


def test_load_workspaces_first_without_readable_run_keeps_its_error(tmp_path):
    paths = [create_workspace(tmp_path / "a", corrupt=True), create_workspace(tmp_path / "b")]
    collection = clash_core.load(paths, skip_bad_files=True)
    assert get_names(collection) == ["b"]
    assert get_error_codes(collection) == ["damaged_stored_file"]


def test_poll_served_workspace_with_corrupt_run_reports_error(tmp_path):
    watcher = DirectoryWatcher([str(create_workspace(tmp_path / "a", corrupt=True))])
    watcher.poll()
    assert get_error_codes(watcher.collection) == ["damaged_stored_file"]


def create_edited_workspace(directory):
    """Return `directory` after storing two repeats in the groups "old", the baseline, and "new". One is renamed."""
    rows = [[*row, "r01"] for row in build_rows()]
    rows += [[*row[:-1], True, "r02"] for row in build_rows()]  # every check passes, so it is no duplicate
    workspace = open_workspace(directory)
    upload_files(workspace, {"upload.csv": to_csv(rows, [*HEADER, "repeat"])})
    first, second = workspace.get_collection().runs
    workspace.edit_runs({first.id: RunEdit(name="mine", group="old"), second.id: RunEdit(group="new")})
    workspace.set_baseline("old")
    return directory


def serve_workspace(directory):
    """Return a visitor's in-memory workspace on a server that serves `directory`."""
    watcher = DirectoryWatcher([str(directory)])
    watcher.poll()
    return Workspace(None, lambda: watcher.collection)


def test_get_collection_served_workspace_keeps_names_groups_and_baseline(tmp_path):
    collection = serve_workspace(create_edited_workspace(tmp_path)).get_collection()
    assert get_names(collection) == ["mine", "alpha/r02"]
    assert list(collection.groups) == ["old", "new"]
    assert collection.baseline_group == "old"


def test_edit_runs_by_visitor_overrides_choices_of_served_workspace(tmp_path):
    workspace = serve_workspace(create_edited_workspace(tmp_path))
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="visitor", group="other")})
    workspace.set_baseline("new")
    collection = workspace.get_collection()
    assert get_names(collection) == ["visitor", "alpha/r02"]
    assert list(collection.groups) == ["other", "new"]
    assert collection.baseline_group == "new"


def test_load_workspaces_with_baseline_only_in_second_keeps_that_baseline(tmp_path):
    collection = clash_core.load([create_workspace(tmp_path / "a"), create_edited_workspace(tmp_path / "b")])
    assert collection.baseline_group == "old"
