"""A workspace restores everything that it stored, even after a writer fails."""

import json
import shutil
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest

import clash_core
from clash_core import InputError
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import AnalysisSettings
from clash_core.examples.verdicts import add_example_runs
from clash_core.rendering.report import render_report
from clash_core.specs.task import load_task
from clash_core.workspace import locations
from clash_core.workspace import workspace as workspace_module
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.store import DATABASE_NAME, Store, measure_disk_usage
from clash_core.workspace.workspace import Workspace
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import (
    ALPHA,
    BETA,
    R02,
    RESULTS,
    ROOT,
    TASKS,
    V03,
    build_rows,
    export_csv,
    get_loaded_steps,
    get_names,
    get_run_ids,
    load_upload,
    read_episodes,
    read_files,
    read_written_steps,
    run_cli,
    run_cli_json,
    score_single_run,
    to_csv,
    to_json_lines,
    to_zip,
    write_files,
)
from tests.workspace.helpers import (
    FILES_PER_HARNESS_RUN,
    find_run_id,
    get_error_codes,
    open_workspace,
    requires_posix,
    run_script,
    upload_files,
)

RUN_HALVES = {"a.jsonl": to_json_lines(read_episodes()[:2]), "b.jsonl": to_json_lines(read_episodes()[2:])}


def test_reopen_restores_runs_specs_tokens_and_episodes(tmp_path):
    files = {
        "runs.zip": to_zip(read_files(RESULTS) | {"secret.txt": "not for keeping"}),
        "t.zip": to_zip(read_files(TASKS)),
    }
    upload_files(open_workspace(tmp_path), files)
    reopened = open_workspace(tmp_path)
    direct = load_upload(files, should_read_tokens=True)
    assert export_csv(reopened.get_collection()) == export_csv(direct)
    assert reopened.get_collection().specs == direct.specs
    prices = {"alpha-1": (1, 2), "beta-2": (3, 4)}
    expected_costs = clash_core.analyze("cost", direct, prices=prices)
    pd.testing.assert_frame_equal(clash_core.analyze("cost", tmp_path, prices=prices), expected_costs)
    assert get_loaded_steps(reopened.get_collection(), "alpha-1", R02) == read_written_steps(ALPHA, R02)
    stored_suffixes = {path.name.partition(".")[2] for path in tmp_path.glob("files/*")}
    assert stored_suffixes == {"json.gz", "episodes.zip", "specs.zip"}
    assert [row["model"] for row in run_cli_json("score", tmp_path)["runs"]] == ["alpha-1", "beta-2"]


def test_rename_join_and_confirm_numbering_persist_across_workspace_instances(tmp_path):
    """A second instance then reverts the join and the confirmation, and the first sees that."""
    first = open_workspace(tmp_path)
    upload_files(
        first,
        RUN_HALVES | {"c.csv": to_csv([row for row in build_rows("c") if row[1] == R02])},
    )
    first.edit_runs({find_run_id(first, "b"): RunEdit(name="mine")})
    first.join_runs(get_run_ids(first.get_collection(), "a", "mine"))
    first.confirm_numbering({find_run_id(first, "c"): True})
    scores = clash_core.score(tmp_path, policy="conservative").set_index("model")["pass_rate"]
    assert scores.to_dict() == {"mine": 0.75, "c": 1}
    second = open_workspace(tmp_path)
    assert get_loaded_steps(second.get_collection(), "mine", V03) == read_written_steps(ALPHA, V03)
    second.confirm_numbering({find_run_id(second, "c"): False})
    second.split_joined_run(find_run_id(second, "mine"))
    fits = {grading.name: grading.fit for grading in first.get_collection().gradings}
    assert fits == {"a": "v8", "mine": "v8", "c": "unconfirmed"}


def test_join_with_unnamed_run_takes_other_name(tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"access_request_approval_v01.jsonl": to_json_lines(read_episodes()[:2])})
    upload_files(workspace, {"b.jsonl": RUN_HALVES["b.jsonl"]})
    workspace.join_runs(get_run_ids(workspace.get_collection(), "Unnamed run", "b"))
    assert get_names(workspace.get_collection()) == ["b"]


def test_remove_run_can_be_undone_until_purge_deletes_files(tmp_path, monkeypatch):
    workspace = open_workspace(tmp_path)
    for part in RUN_HALVES.values():
        upload_files(workspace, {"run.jsonl": part})
    before = get_names(workspace.get_collection())
    first_id, second_id = (run.id for run in workspace.get_collection().runs)
    workspace.remove_run(first_id)
    workspace.purge_removed_runs()
    assert before[1:] == ["run #2"]
    assert get_names(open_workspace(tmp_path).get_collection()) == ["run #2"]
    workspace.restore_runs([first_id])
    assert get_names(workspace.get_collection()) == before
    workspace.remove_run(second_id)
    monkeypatch.setattr(workspace_module, "UNDO_SECONDS", 0)
    workspace.purge_removed_runs()
    assert len(list(tmp_path.glob("files/*"))) == FILES_PER_HARNESS_RUN
    assert b"run #2" not in (tmp_path / DATABASE_NAME).read_bytes()
    with pytest.raises(InputError) as raised:
        workspace.restore_runs([second_id])
    assert raised.value.code == "undo_expired"


def test_upload_of_more_complete_duplicate_replaces_run_under_its_name(tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"export.csv": export_csv(clash_core.load(BETA))})
    workspace.edit_runs({find_run_id(workspace, "beta-2"): RunEdit(name="mine")})
    upload_files(workspace, read_files(BETA, "r01/"))
    (run,) = open_workspace(tmp_path).get_collection().runs
    assert run.name == "mine"
    assert run.usage
    assert run.episodes
    assert len(list(tmp_path.glob("files/*"))) == FILES_PER_HARNESS_RUN


def test_upload_after_rename_and_join_is_still_deduplicated(tmp_path):
    first = build_full_episodes(model="m", judge="j1")
    halves = {"a.jsonl": to_json_lines(first[:300]), "b.jsonl": to_json_lines(first[300:])}
    workspace = open_workspace(tmp_path)
    for name, half in halves.items():
        upload_files(workspace, {name: half})
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    for duplicate_files in (
        {"b.jsonl": halves["b.jsonl"]},
        {"whole.jsonl": to_json_lines(first)},
        {"export.csv": export_csv(workspace.get_collection())},
    ):
        upload_files(workspace, duplicate_files)
        assert get_names(workspace.get_collection()) == ["mine"]
    upload_files(workspace, {"second.jsonl": to_json_lines(regrade_episodes(first, judge="j2"))})
    assert get_names(open_workspace(tmp_path).get_collection()) == ["mine", "mine (judge j2)"]
    assert len(workspace.get_collection().runs) == 1
    workspace.remove_run(workspace.get_collection().runs[0].id)
    assert not workspace.get_collection().runs


@pytest.mark.parametrize(
    "apply_action",
    [Workspace.remove_run, lambda workspace, run_id: workspace.edit_runs({run_id: RunEdit(name="mine")})],
    ids=["remove", "rename"],
)
def test_action_on_grading_of_joined_part_raises_input_error(apply_action):
    """A second grading of a run that was joined with its retry is listed alone, and cannot be removed or renamed."""
    episodes = build_full_episodes(model="m", judge="j1")
    retry = [episodes[0] | {"duration_s": 987.0}]
    episodes[0]["provider_impacted"] = True
    workspace = Workspace(None)
    upload_files(workspace, {"first.jsonl": to_json_lines(episodes)})
    upload_files(workspace, {"retry.jsonl": to_json_lines(retry)})
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    upload_files(workspace, {"second.jsonl": to_json_lines(regrade_episodes(episodes, judge="j2"))})
    _, detached = workspace.get_collection().runs
    with pytest.raises(InputError) as raised:
        apply_action(workspace, detached.id)
    assert raised.value.code == "grading_of_joined_part"


def test_upload_of_removed_run_shows_it_once_and_expires_undo(tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, read_files(ALPHA))
    removed_id = workspace.get_collection().runs[0].id
    workspace.remove_run(removed_id)
    upload_files(workspace, read_files(ALPHA))
    with pytest.raises(InputError) as raised:
        workspace.restore_runs([removed_id])
    assert raised.value.code == "undo_expired"
    assert get_names(workspace.get_collection()) == ["alpha-1"]


def test_join_of_parts_with_equal_file_names_keeps_each_episode(tmp_path):
    workspace = open_workspace(tmp_path)
    for part in RUN_HALVES.values():
        upload_files(workspace, {"run.jsonl": part})
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    collection = open_workspace(tmp_path).get_collection()
    (run,) = collection.runs
    for task_id in run.episodes:
        assert get_loaded_steps(collection, run.name, task_id) == read_written_steps(ALPHA, task_id)
    assert len(run.episodes) == 4


def test_load_directory_or_zip_skips_nested_workspace(tmp_path):
    upload_files(
        open_workspace(write_files(tmp_path, read_files(BETA, "runs/")) / "data" / "someone"), read_files(ALPHA)
    )
    assert get_names(clash_core.load(tmp_path)) == ["beta-2"]
    assert get_names(load_upload({"all.zip": to_zip(read_files(tmp_path))})) == ["beta-2"]


def test_remove_specs_needed_by_run_is_rejected(tmp_path):
    no_roles = to_csv([[*row[1:3], row[4]] for row in build_rows()], ["task_id", "check_index", "passed"])
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"v.csv": no_roles, "tasks.zip": to_zip(read_files(TASKS))})
    with pytest.raises(InputError) as raised:
        workspace.remove_specs()
    assert raised.value.code == "missing_roles"
    assert score_single_run(tmp_path)["pass_rate"] == 0.25
    workspace.remove_run(find_run_id(workspace, "v"))
    workspace.remove_specs()
    assert workspace.get_collection().specs == []


def test_render_report_after_run_removal_names_only_remaining_inputs(tmp_path):
    workspace = open_workspace(tmp_path)
    upload_files(workspace, {"kept.jsonl": to_json_lines(read_episodes()) + '{"task_id": "cut'})
    upload_files(workspace, {"private.csv": to_csv(build_rows("other")), "private-notes.csv": "nonsense"})
    workspace.remove_run(find_run_id(workspace, "other"))
    text = render_report(AnalysisContext(open_workspace(tmp_path).get_collection(), AnalysisSettings()))
    assert "private" not in text
    assert "kept.jsonl, line 5" in text


def test_upload_from_concurrent_processes_loses_nothing(tmp_path):
    def upload_runs(prefix):
        """Upload 6 runs whose names start with `prefix` in a subprocess, and return its exit code."""
        script = f"for n in range(6): upload_files(workspace, {{'v.csv': to_csv(build_rows('{prefix}' + str(n)))}})"
        return run_script(script, tmp_path).returncode

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(upload_runs, "abc")) == [0, 0, 0]
    assert len(clash_core.load(tmp_path).runs) == 18
    assert len(list(tmp_path.glob("files/*"))) == 18


@requires_posix
@pytest.mark.parametrize(
    ("failure", "exit_code"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("store_module._fsync_directory = lambda _: os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))", 1),
    ],
    ids=["kill_at_file_sync", "kill_at_directory_sync", "full_disk"],
)
def test_upload_interrupted_by_kill_or_full_disk_loses_only_that_write(failure, exit_code, tmp_path):
    upload_files(open_workspace(tmp_path), {"v.csv": to_csv(build_rows("earlier"))})
    result = run_script(f"{failure}\nupload_files(workspace, read_files(ALPHA))", tmp_path)
    assert result.returncode == exit_code
    if exit_code > 0:
        assert "DiskFullError" in result.stderr
    assert score_single_run(tmp_path)["model"] == "earlier"
    upload_files(open_workspace(tmp_path), {"v.csv": to_csv(build_rows("later"))})
    assert len(clash_core.load(tmp_path).runs) == 2
    assert len(list(tmp_path.glob("files/*"))) == 2


@pytest.mark.parametrize("value", ["nan", "-1", "ten"])
def test_get_quotas_with_invalid_variable_raises(value, monkeypatch):
    monkeypatch.setenv("CLASH_WORKSPACE_GB", value)
    with pytest.raises(InputError) as raised:
        locations.get_quotas_gb()
    assert raised.value.code == "invalid_quota"


@pytest.mark.parametrize(
    ("variable", "expected_code"),
    [("CLASH_WORKSPACE_GB", "workspace_quota_exceeded"), ("CLASH_SERVER_GB", "server_quota_exceeded")],
)
def test_add_runs_over_quota_changes_nothing_and_delete_all_still_works(variable, expected_code, tmp_path, monkeypatch):
    monkeypatch.setenv(locations.DATA_DIRECTORY_VARIABLE, str(tmp_path))
    workspace = Workspace(locations.open_private_store(locations.generate_token()))
    upload_files(workspace, {"v.csv": to_csv(build_rows())})
    size = measure_disk_usage(workspace.store.directory)
    monkeypatch.setenv(variable, str((size + 100) / 2**30))
    with pytest.raises(InputError) as raised:
        workspace.add_runs(add_example_runs)
    assert raised.value.code == expected_code
    assert get_names(workspace.get_collection()) == ["alpha"]
    assert measure_disk_usage(workspace.store.directory) == size
    monkeypatch.setenv(variable, "0")
    workspace.delete_all()
    assert not list(workspace.store.directory.glob("files/*"))


@pytest.fixture
def token(tmp_path, monkeypatch):
    """The token of a visitor's private workspace, which has no upload yet, in a temporary data directory."""
    monkeypatch.setenv(locations.DATA_DIRECTORY_VARIABLE, str(tmp_path / "data"))
    return locations.generate_token()


def test_private_workspace_is_created_on_first_upload_with_owner_only_permissions(token):
    store = locations.open_private_store(token)
    assert not Workspace(store).get_collection().runs
    assert not store.directory.exists()
    upload_files(Workspace(store), {"v.csv": to_csv(build_rows())})
    assert {stat.S_IMODE(path.stat().st_mode) for path in (store.directory, *store.directory.parents[:2])} == {0o700}


def test_parse_recovery_code_in_lowercase_with_spaces_returns_token(token):
    upload_files(Workspace(locations.open_private_store(token)), {"v.csv": to_csv(build_rows())})
    assert locations.parse_recovery_code(f" {locations.format_recovery_code(token).lower()} ") == token


def test_workspaces_command_lists_private_workspace_without_token_and_removes_it(token):
    store = locations.open_private_store(token)
    upload_files(Workspace(store), {"v.csv": to_csv(build_rows())})
    listing = run_cli("workspaces").stdout
    assert store.directory.name in listing
    assert token not in listing
    assert run_cli("workspaces", "--remove", "..").returncode == 2
    assert run_cli("workspaces", "--remove", store.directory.name).returncode == 0
    assert not store.directory.exists()
    with pytest.raises(InputError) as raised:
        locations.parse_recovery_code(token)
    assert raised.value.code == "unknown_recovery_code"


def test_corrupt_file_is_reported_while_other_runs_load_until_upload_repairs_it(tmp_path):
    first = open_workspace(tmp_path)
    upload_files(first, RUN_HALVES)
    Store(tmp_path).get_file_path(first.get_state().uploads[0].file_id + ".json.gz").write_bytes(b"\x1f\x8b broken")
    collection = open_workspace(tmp_path).get_collection()
    assert get_names(collection) == ["b"]
    assert get_error_codes(collection) == ["damaged_stored_file"]
    assert '"a"' in collection.load_report.errors[0]
    second = open_workspace(tmp_path)
    upload_files(second, RUN_HALVES)
    assert sorted(get_names(second.get_collection())) == ["a", "b"]
    assert second.get_collection().load_report.errors == []


def test_corrupt_database_raises_corrupt_workspace_until_delete_all(tmp_path):
    upload_files(open_workspace(tmp_path), RUN_HALVES)
    (tmp_path / DATABASE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError) as raised:
        open_workspace(tmp_path).get_collection()
    assert raised.value.code == "corrupt_workspace"
    open_workspace(tmp_path).delete_all()
    assert not open_workspace(tmp_path).get_collection().runs
    assert not list(tmp_path.glob("files/*"))


def test_workspace_with_newer_format_is_rejected_unchanged(tmp_path):
    upload_files(open_workspace(tmp_path), RUN_HALVES)
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME, isolation_level=None)) as database:
        database.execute("PRAGMA user_version = 99")
    before = read_files(tmp_path)
    with pytest.raises(InputError) as raised:
        open_workspace(tmp_path).delete_all()
    assert raised.value.code == "unsupported_workspace_format"
    assert read_files(tmp_path) == before


def test_released_workspace_v1_opens_completely(tmp_path):
    workspace = open_workspace(shutil.copytree(ROOT / "tests/released/workspace-v1", tmp_path / "copy"))
    collection = workspace.get_collection()
    state = workspace.get_state()
    scores = clash_core.score(collection, policy="conservative").set_index("model")["pass_rate"]
    assert scores.to_dict() == {"joined": 0.75, "beta-2": 0.25, "confirmed": 1}
    assert len(collection.specs) == 4
    assert state.prices == {"beta-2": [2, 10, None, None]}
    assert state.rounds == [R02]
    assert json.loads(state.policies["mine"])["sets"] == ["message_over_specified"]
    beta = next(run for run in collection.runs if run.name == "beta-2")
    assert beta.usage
    assert get_loaded_steps(collection, "beta-2", R02) == read_written_steps(BETA, R02)
    assert get_loaded_steps(collection, "joined", R02) == read_written_steps(ALPHA, R02)
    with pytest.raises(InputError) as raised:  # format 1 did not store the files of a spec
        load_task(collection.specs[0])
    assert collection.specs[0].input.name in str(raised.value)
    upload_files(workspace, {"t.zip": to_zip(read_files(TASKS))})
    assert [len(load_task(spec).files) for spec in open_workspace(tmp_path / "copy").get_collection().specs] == [1] * 4
