"""Corruption and a full disk never lose stored data, and never prevent its deletion."""

import os
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

import clash_core
from clash_core.specs.task import load_task
from clash_core.workspace import locations
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.store import DATABASE_NAME, CorruptWorkspaceError, Store
from clash_core.workspace.workspace import Workspace
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import (
    ALPHA,
    BETA,
    R02,
    ROOT,
    TASKS,
    build_rows,
    export_csv,
    get_loaded_steps,
    get_names,
    read_episodes,
    read_files,
    read_written_steps,
    run_cli,
    to_csv,
    to_json_lines,
    to_zip,
)
from tests.workspace.helpers import (
    FILES_PER_HARNESS_RUN,
    find_run_id,
    open_workspace,
    requires_posix,
    run_script,
    upload_files,
)


def execute_sql(path, statement):
    """Execute and commit `statement` in the SQLite database at `path`."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def invert_one_byte(path):
    """Invert the bits of the byte a third of the way into the file at `path`."""
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 0xFF
    path.write_bytes(data)


FILE_CORRUPTIONS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 3),
}
DATABASE_CORRUPTIONS = FILE_CORRUPTIONS | {
    "overwritten": lambda path: path.write_bytes(b"not a database" * 100),
    "no_table": lambda path: execute_sql(path, "DROP TABLE contents"),
    "no_row": lambda path: execute_sql(path, "DELETE FROM contents WHERE key = 'uploads'"),
    "bad_value": lambda path: execute_sql(path, "UPDATE contents SET value = x'22ff22'"),
    "bad_type": lambda path: execute_sql(path, "UPDATE contents SET value = '1' WHERE key = 'uploads'"),
    # SQLite's error message then quotes a byte that is not UTF-8.
    "bad_schema": lambda path: path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE \xffABLE")),
}


@pytest.mark.parametrize("corruption", DATABASE_CORRUPTIONS)
def test_corrupt_database_refuses_access_and_keeps_files_until_rebuild_restores_all(corruption, tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA, "r01/") | {"tasks.zip": to_zip(read_files(TASKS))})
    upload_files(workspace, read_files(BETA, "r01/"))
    expected_table = export_csv(workspace.get_collection())
    DATABASE_CORRUPTIONS[corruption](tmp_path / DATABASE_NAME)
    expected_files = read_files(tmp_path)
    with pytest.raises(CorruptWorkspaceError), open_workspace(tmp_path).edit_settings():
        pass
    with pytest.raises(CorruptWorkspaceError):
        upload_files(workspace, {"v.csv": to_csv(build_rows())})
    with pytest.raises(CorruptWorkspaceError):
        clash_core.load(tmp_path)
    assert read_files(tmp_path) == expected_files
    workspace.rebuild()
    collection = clash_core.load(tmp_path)
    assert export_csv(collection) == expected_table
    assert get_loaded_steps(collection, "alpha-1", R02) == read_written_steps(ALPHA, R02)
    assert [len(load_task(spec).files) for spec in collection.specs] == [1] * 4


@pytest.mark.parametrize("corruption", DATABASE_CORRUPTIONS)
def test_delete_all_with_corrupt_database_deletes_everything(corruption, tmp_path):
    upload_files(open_workspace(tmp_path), read_files(ALPHA))
    DATABASE_CORRUPTIONS[corruption](tmp_path / DATABASE_NAME)
    open_workspace(tmp_path).delete_all()
    assert read_files(tmp_path) == {DATABASE_NAME: b""}


@pytest.mark.parametrize("open_state", [Store.read_state, Store.write_state])
@pytest.mark.parametrize(
    ("data", "error_type"), [(b"{", msgspec.DecodeError), (b'"\xff"', UnicodeDecodeError)], ids=["json", "utf8"]
)
def test_store_with_decode_error_in_caller_propagates_it(open_state, data, error_type, tmp_path):
    """An error raised inside the caller's `with` block is not converted to `CorruptWorkspaceError`."""
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA))
    with pytest.raises(error_type), open_state(workspace.store):
        msgspec.json.decode(data.decode())


def test_command_with_missing_database_reports_corruption(tmp_path):
    upload_files(open_workspace(tmp_path), read_files(ALPHA))
    (tmp_path / DATABASE_NAME).unlink()
    result = run_cli("score", tmp_path)
    assert result.returncode == 2
    assert DATABASE_NAME in result.stderr


def test_parse_recovery_code_with_missing_database_returns_token(tmp_path, monkeypatch):
    monkeypatch.setenv(locations.DATA_DIRECTORY_VARIABLE, str(tmp_path))
    token = locations.generate_token()
    store = locations.open_private_store(token)
    upload_files(Workspace(store), read_files(ALPHA))
    (store.directory / DATABASE_NAME).unlink()
    assert locations.parse_recovery_code(token) == token


def test_empty_database_without_files_accepts_uploads(tmp_path):
    (tmp_path / DATABASE_NAME).touch()
    assert get_names(open_workspace(tmp_path).get_collection()) == []
    upload_files(open_workspace(tmp_path), read_files(ALPHA))
    assert get_names(open_workspace(tmp_path).get_collection()) == ["alpha-1"]


@requires_posix
def test_kill_during_first_upload_leaves_usable_workspace(tmp_path):
    run_script("os.fsync = lambda _: os.kill(os.getpid(), 9)\nupload_files(workspace, read_files(ALPHA))", tmp_path)
    assert len(list(tmp_path.glob("files/*"))) == 1  # left by the killed upload
    assert get_names(open_workspace(tmp_path).get_collection()) == []
    upload_files(open_workspace(tmp_path), read_files(BETA))
    assert len(list(tmp_path.glob("files/*"))) == FILES_PER_HARNESS_RUN


def test_rebuild_attaches_second_grading_to_its_run_and_keeps_undecodable_files(tmp_path):
    records = build_full_episodes(model="m", judge="j1")[:100]
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"first.jsonl": to_json_lines(records)})
    upload_files(workspace, {"second.jsonl": to_json_lines(regrade_episodes(records, judge="j2"))})
    upload_files(workspace, read_files(ALPHA))
    workspace.store.get_file_path(workspace.get_state().uploads[-1].file_id + ".json.gz").write_bytes(b"")
    expected_files = read_files(tmp_path / "files")
    (tmp_path / DATABASE_NAME).unlink()
    rebuilt = open_workspace(tmp_path)
    rebuilt.rebuild()
    rebuilt.edit_runs({rebuilt.get_collection().runs[0].id: RunEdit(name="mine")})
    assert [grading.run.name for grading in rebuilt.get_collection().gradings] == ["mine", "mine"]
    assert read_files(tmp_path / "files") == expected_files
    assert rebuilt.count_corrupt_files() == 1
    rebuilt.delete_corrupt_files()
    assert len(clash_core.load(tmp_path).gradings) == 2


def test_rebuild_with_intact_database_changes_nothing(tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA))
    expected_files = read_files(tmp_path)
    workspace.rebuild()
    assert read_files(tmp_path) == expected_files


def test_upload_of_other_run_of_same_model_keeps_episode_archive_of_corrupt_run(tmp_path):
    records = build_full_episodes(model="m")
    upload_files(open_workspace(tmp_path), {"run.jsonl": to_json_lines(records[:20])})
    (archive,) = tmp_path.glob("files/*.episodes.zip")
    next(tmp_path.glob("files/*.json.gz")).write_bytes(b"")
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"run.jsonl": to_json_lines(build_full_episodes(seed=2, model="m")[:20])})
    assert archive.exists()
    assert workspace.count_corrupt_files() == 1


@pytest.mark.parametrize("restarted", [False, True], ids=["same_process", "restarted"])
@pytest.mark.parametrize(
    "corrupt_file", [*FILE_CORRUPTIONS.values(), invert_one_byte], ids=[*FILE_CORRUPTIONS, "inverted_byte"]
)
@pytest.mark.parametrize("pattern", ["*.episodes.zip", "*.json.gz"])
def test_upload_of_same_run_repairs_corrupt_file_under_its_id(pattern, corrupt_file, restarted, tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA, "r01/"))
    run_id = find_run_id(workspace, "alpha-1")
    workspace.edit_runs({run_id: RunEdit(name="mine")})
    corrupt_file(next(tmp_path.glob(f"files/{pattern}")))
    upload_files(open_workspace(tmp_path) if restarted else workspace, {"again.zip": to_zip(read_files(ALPHA, "r01/"))})
    collection = clash_core.load(tmp_path)
    assert [(run.id, run.name) for run in collection.runs] == [(run_id, "mine")]
    for task_id in (record["task_id"] for record in read_episodes()):
        assert get_loaded_steps(collection, "mine", task_id) == read_written_steps(ALPHA, task_id)
    assert len(list(tmp_path.glob("files/*"))) == FILES_PER_HARNESS_RUN


def test_upload_of_same_table_repairs_corrupt_file(tmp_path):
    upload_files(open_workspace(tmp_path), {"v.csv": to_csv(build_rows())})
    next(tmp_path.glob("files/*")).write_bytes(b"")
    upload_files(open_workspace(tmp_path), {"v.csv": to_csv(build_rows())})
    assert get_names(clash_core.load(tmp_path)) == ["alpha"]


def test_upload_of_same_specs_repairs_corrupt_spec_archive(tmp_path):
    specs = {"tasks.zip": to_zip(read_files(TASKS))}
    upload_files(open_workspace(tmp_path), specs)
    next(tmp_path.glob("files/*.specs.zip")).write_bytes(b"")
    upload_files(open_workspace(tmp_path), specs)
    assert [len(load_task(spec).files) for spec in open_workspace(tmp_path).get_collection().specs] == [1] * 4


@requires_posix
@pytest.mark.parametrize(
    ("setup", "action", "expected_names"),
    [
        ("", "workspace.remove_run(find_run_id(workspace, 'alpha-1'))", ["beta-2"]),
        (
            "workspace.remove_run(find_run_id(workspace, 'alpha-1'))",
            "workspace_module.UNDO_SECONDS = 0; workspace.purge_removed_runs()",
            ["beta-2"],
        ),
        ("", "workspace.delete_all(); workspace.delete_all()", []),
    ],
    ids=["remove", "purge", "delete_all"],
)
def test_deletion_on_full_disk_frees_files(setup, action, expected_names, tmp_path):
    for run in (ALPHA, BETA):
        upload_files(open_workspace(tmp_path), read_files(run))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    result = run_script(f"{setup}\n{limit}\n{action}", tmp_path)
    assert result.stderr == ""
    assert len(read_files(tmp_path / "files")) == FILES_PER_HARNESS_RUN * len(expected_names)
    assert get_names(open_workspace(tmp_path).get_collection()) == expected_names
    assert open_workspace(tmp_path).get_collection().load_report.errors == []
    upload_files(open_workspace(tmp_path), read_files(ALPHA))
    assert get_names(clash_core.load(tmp_path)) == [*expected_names, "alpha-1"]
    assert not list(tmp_path.glob("*.removed-*"))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_rebuild_of_released_workspace_keeps_every_file(version, tmp_path):
    directory = shutil.copytree(ROOT / f"tests/released/workspace-{version}", tmp_path / "copy")
    expected_state = open_workspace(directory).get_state()
    (directory / DATABASE_NAME).unlink()
    with pytest.raises(CorruptWorkspaceError):
        open_workspace(directory).get_collection()
    open_workspace(directory).rebuild()
    assert open_workspace(directory).get_state().get_referenced_file_ids() == expected_state.get_referenced_file_ids()
    assert open_workspace(directory).get_collection().load_report.errors == []
