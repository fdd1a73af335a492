"""Uploads of a run that is already loaded under other labels: without its summary, or as a join."""

import pytest

from clash_core.workspace.workspace import Workspace
from tests.support.samples import R02, build_rows, export_csv, get_names, read_episodes, to_csv, to_json_lines
from tests.workspace.helpers import EPISODE_FILES, SUMMARY_FILES


def create_workspace(*uploads):
    """Return an in-memory workspace after uploading each of `uploads`, a dict of bytes by file name, in order."""
    workspace = Workspace(None)
    for files in uploads:
        workspace.upload_files(files.items())
    return workspace


@pytest.mark.parametrize(
    "uploads",
    [(EPISODE_FILES, EPISODE_FILES | SUMMARY_FILES), (EPISODE_FILES | SUMMARY_FILES, EPISODE_FILES)],
    ids=["summary_in_second_upload", "summary_in_first_upload"],
)
def test_upload_with_and_without_summary_stores_one_named_run(uploads):
    workspace = create_workspace(*uploads)
    assert get_names(workspace.get_collection()) == ["alpha-1"]
    assert len(workspace.get_state().uploads) == 1


def test_upload_of_summary_with_episodes_keeps_run_id():
    workspace = create_workspace(EPISODE_FILES)
    [anonymous] = workspace.get_collection().runs
    workspace.upload_files((EPISODE_FILES | SUMMARY_FILES).items())
    [named] = workspace.get_collection().runs
    assert named.id == anonymous.id
    assert named.config.model != anonymous.config.model


def test_upload_with_equal_verdicts_and_other_durations_stays_separate():
    episodes = [episode | {"duration_s": 1000 + index} for index, episode in enumerate(read_episodes())]
    workspace = create_workspace({"other.jsonl": to_json_lines(episodes).encode()}, EPISODE_FILES | SUMMARY_FILES)
    assert len(workspace.get_collection().runs) == 2


def test_upload_of_joined_run_export_stores_no_copy():
    episodes = [episode | {"model": "alpha"} for episode in read_episodes()]
    workspace = create_workspace(
        {"first.jsonl": to_json_lines(episodes[:2]).encode()}, {"retry.jsonl": to_json_lines(episodes[2:]).encode()}
    )
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    [joined] = workspace.get_collection().runs
    load_report = workspace.upload_files([("export.csv", export_csv(workspace.get_collection()))])
    assert len(workspace.get_state().uploads) == 2
    assert load_report.duplicates == [joined.name]
    assert load_report.run_count == 0
    workspace.split_joined_run(joined.id)
    assert len(workspace.get_collection().runs) == 2


def test_upload_of_joined_tables_export_stores_no_copy():
    rows = build_rows()
    first_rows = [row for row in rows if R02 in row]
    workspace = create_workspace(
        {"a.csv": to_csv(first_rows).encode()}, {"b.csv": to_csv(rows[len(first_rows) :]).encode()}
    )
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    workspace.upload_files([("export.csv", export_csv(workspace.get_collection()))])
    assert len(workspace.get_state().uploads) == 2
