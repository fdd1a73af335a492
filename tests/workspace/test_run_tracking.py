"""A user's choices, such as a rename, follow a served run whose first log changes its id, and no other run."""

import pytest

import clash_core
from clash_core.io.tabular.labels_file import Label
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace
from tests.support.samples import ALPHA, R02, get_names, read_episodes, read_files, to_json_lines, write_files

FILES = read_files(ALPHA)
LOGS = {name: data for name, data in FILES.items() if name.startswith("log") and "v01" in name}
EPISODES = {name: data for name, data in FILES.items() if name not in LOGS and "v01" in name}


def open_serving_workspace(directory):
    """Return the workspace stored in `directory`/workspace, which reloads `directory`/runs on each access."""
    return Workspace(Store(directory / "workspace"), lambda: clash_core.load(directory / "runs"))


@pytest.fixture
def workspace(tmp_path):
    """A workspace whose served run has no log yet, and was renamed to "mine". It serves `tmp_path`/runs."""
    write_files(tmp_path / "runs", EPISODES)
    workspace = open_serving_workspace(tmp_path)
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    return workspace


def test_choices_follow_run_when_first_log_arrives(workspace, tmp_path):
    """The rename, join, numbering confirmation, report episodes and labels all move to the new run id."""
    old_id = workspace.get_collection().runs[0].id
    workspace.upload_files([("retry.jsonl", to_json_lines(read_episodes()[2:]).encode())])
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    workspace.confirm_numbering({old_id: True})
    with workspace.edit_settings() as state:
        state.report_episodes = [(old_id, R02)]
        state.labels = [Label(R02, 0, "reviewer", "pass", model="mine", run_id=old_id)]
    write_files(tmp_path / "runs", LOGS)
    new_id = clash_core.load(tmp_path / "runs").runs[0].id
    view = open_serving_workspace(tmp_path).get_view()
    assert new_id != old_id
    (grading,) = view.collection.gradings
    assert grading.run.id == new_id
    assert grading.name == "mine"
    assert len(grading.rounds) == 4  # 2 served, joined with 2 uploaded
    assert new_id in view.state.confirmed_run_ids
    assert view.state.report_episodes == [(new_id, R02)]
    assert view.state.labels[0].run_id == new_id


def test_removed_run_stays_hidden_when_first_log_arrives(workspace, tmp_path):
    workspace.remove_run(workspace.get_collection().runs[0].id)
    write_files(tmp_path / "runs", LOGS)
    assert get_names(workspace.get_collection()) == []
    workspace.restore_runs([clash_core.load(tmp_path / "runs").runs[0].id])
    assert get_names(open_serving_workspace(tmp_path).get_collection()) == ["mine"]


@pytest.mark.parametrize(("old", "new"), [(b'"high"', b'"low"'), (b"alpha-1", b"gamma-3")], ids=["effort", "model"])
def test_rename_is_dropped_when_logs_name_another_configuration(old, new, workspace, tmp_path):
    write_files(tmp_path / "runs", LOGS)
    assert get_names(workspace.get_collection()) == ["mine"]
    workspace.purge_removed_runs()  # also commits the signature of the run with its logs
    write_files(tmp_path / "runs", {name: data.replace(old, new) for name, data in (LOGS | EPISODES).items()})
    assert get_names(workspace.get_collection()) != ["mine"]
    assert get_names(open_serving_workspace(tmp_path).get_collection()) != ["mine"]


def test_rename_is_dropped_when_first_log_arrives_with_other_episodes(workspace, tmp_path):
    other_episodes = to_json_lines([record | {"steps": 99} for record in read_episodes()[:2]])
    write_files(tmp_path / "runs", LOGS | dict.fromkeys(EPISODES, other_episodes))
    assert get_names(workspace.get_collection()) == ["alpha-1"]
