"""The watcher reloads served directories as they grow, and choices about their runs persist."""

import os
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.scores.standing import build_partial_standing_table
from clash_core.io.cache import EXPIRY_DAYS, IndexEntry
from clash_core.reference.benchmark import get_named_policy
from clash_core.scoring.scorer import Scorer
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.served import watcher as watcher_module
from clash_core.workspace.served.watcher import DirectoryWatcher
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace
from tests.support.samples import (
    ALPHA,
    R02,
    RESULTS,
    build_rows,
    export_csv,
    get_loaded_steps,
    get_names,
    read_episodes,
    read_files,
    read_written_steps,
    to_csv,
    to_json_lines,
    write_files,
)
from tests.workspace.helpers import get_error_codes


def poll_collection(watcher):
    """Poll `watcher` once, and return its run collection."""
    watcher.poll()
    return watcher.collection


def set_file_age(path, age):
    """Set the access and modification times of `path` to the `timedelta` `age` before now."""
    timestamp = time.time() - age.total_seconds()
    os.utime(path, (timestamp, timestamp))


def test_poll_if_due_called_twice_polls_once(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher_module, "_POLL_DELAY_SECONDS", 0.2)
    watcher = DirectoryWatcher([str(tmp_path)])
    polls = threading.Semaphore(0)
    monkeypatch.setattr(watcher, "poll", polls.release)
    watcher.poll_if_due()
    watcher.poll_if_due()
    assert polls.acquire(timeout=10)
    assert not polls.acquire(timeout=0.2)


def record_file_reads(monkeypatch):
    """Return a list that receives the label of each file that a watcher reads from now on."""
    labels = []
    read_file_version = watcher_module._read_file_version

    def read_and_record(version, start_totals):
        labels.append(version.source.label)
        return read_file_version(version, start_totals)

    monkeypatch.setattr(watcher_module, "_read_file_version", read_and_record)
    return labels


def test_poll_reads_only_changed_files_and_matches_load(tmp_path, monkeypatch):
    files = read_files(RESULTS)
    late_name = next(name for name in files if name.endswith("v03.jsonl"))
    watcher = DirectoryWatcher(
        [str(write_files(tmp_path, {name: data for name, data in files.items() if name != late_name}))]
    )
    assert poll_collection(watcher) is poll_collection(watcher)
    read_labels = record_file_reads(monkeypatch)
    write_files(tmp_path, {late_name: files[late_name]})
    assert export_csv(poll_collection(watcher)) == export_csv(clash_core.load(tmp_path))
    assert [Path(label).name for label in read_labels] == [Path(late_name).name]
    assert all(run.usage for run in watcher.collection.runs)
    assert read_files(tmp_path) == files


def test_watcher_after_restart_reads_only_changed_directories(tmp_path, monkeypatch):
    """Restart with no change, after an edit that keeps size and mtime, and with a corrupt cache index."""
    monkeypatch.setenv("CLASH_CACHE_DIR", str(tmp_path / "cache"))
    runs = write_files(tmp_path / "runs", read_files(RESULTS))
    first = poll_collection(DirectoryWatcher([str(runs)]))
    read_labels = record_file_reads(monkeypatch)
    restarted = poll_collection(DirectoryWatcher([str(runs)]))
    assert export_csv(restarted) == export_csv(first)
    assert restarted.load_report == first.load_report
    assert read_labels == []
    assert get_loaded_steps(restarted, "alpha-1", R02) == read_written_steps(ALPHA, R02)

    file = next(runs.glob("**/alpha_1/r01/*v01.jsonl"))
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b'"passed": false', b'"passed": true '))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` would leave it
    assert export_csv(poll_collection(DirectoryWatcher([str(runs)]))) == export_csv(clash_core.load(runs))
    assert export_csv(clash_core.load(runs)) != export_csv(first)
    assert all("alpha_1" in label for label in read_labels)

    for entry in (tmp_path / "cache" / "index").iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"alpha", b"gamma")[:-1])
    assert export_csv(poll_collection(DirectoryWatcher([str(runs)]))) == export_csv(clash_core.load(runs))


@pytest.mark.parametrize(
    ("name", "text"),
    [("run.jsonl", to_json_lines(read_episodes())), ("run.csv", to_csv(build_rows()))],
    ids=["jsonl", "csv"],
)
def test_poll_reports_incomplete_line_only_after_timeout(name, text, tmp_path):
    watcher = DirectoryWatcher([str(write_files(tmp_path, {name: text[:-4]}))])
    load_report = poll_collection(watcher).load_report
    assert len(watcher.collection.runs) == 1
    assert not load_report.errors + load_report.unreadable_lines
    set_file_age(tmp_path / name, timedelta(seconds=watcher_module._WRITE_TIMEOUT_SECONDS + 1))
    load_report = poll_collection(watcher).load_report
    assert load_report.errors + load_report.unreadable_lines


def test_poll_of_missing_or_empty_directory_keeps_watching(tmp_path):
    watcher = DirectoryWatcher([str(tmp_path / "runs")])
    assert get_error_codes(poll_collection(watcher)) == ["missing_path"]
    (tmp_path / "runs").mkdir()
    assert not poll_collection(watcher).load_report.errors
    write_files(tmp_path / "runs", read_files(ALPHA))
    assert get_names(poll_collection(watcher)) == ["alpha-1"]


def test_rename_follows_growing_run_but_not_another_model(tmp_path):
    files = read_files(ALPHA)
    watcher = DirectoryWatcher(
        [str(write_files(tmp_path / "runs", {name: files[name] for name in files if "v01" in name}))]
    )
    workspace = Workspace(Store(tmp_path / "workspace"), lambda: poll_collection(watcher))
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    write_files(tmp_path / "runs", files)
    assert get_names(workspace.get_collection()) == ["mine"]
    assert len(workspace.get_collection().gradings[0].rounds) == 4
    assert not list((tmp_path / "workspace").glob("files/*"))
    write_files(tmp_path / "runs", {name: data.replace(b"alpha-1", b"gamma-3") for name, data in files.items()})
    assert get_names(workspace.get_collection()) == ["gamma-3"]


def test_uploaded_run_that_is_later_served_shows_once(tmp_path):
    watcher = DirectoryWatcher([str(ALPHA)])
    workspace = Workspace(Store(tmp_path), lambda: watcher.collection)
    workspace.upload_files(read_files(ALPHA).items())
    watcher.poll()
    assert get_names(workspace.get_collection()) == ["alpha-1"]


def test_join_with_served_run_is_suspended_when_its_model_or_rounds_change(tmp_path):
    files = read_files(ALPHA)
    first_files = {name: data for name, data in files.items() if "v01" in name}
    retry_files = {name: data for name, data in files.items() if "v01" not in name}
    watcher = DirectoryWatcher([str(write_files(tmp_path / "runs", first_files))])
    workspace = Workspace(Store(tmp_path / "workspace"), lambda: poll_collection(watcher))
    workspace.upload_files((name, data) for name, data in retry_files.items() if "summary" not in name)
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    write_files(tmp_path / "runs", {name: data.replace(b"alpha-1", b"gamma-3") for name, data in first_files.items()})
    round_counts = {grading.run.config.model: len(grading.rounds) for grading in workspace.get_collection().gradings}
    assert round_counts == {"gamma-3": 2, "alpha-1": 2}
    write_files(tmp_path / "runs", files)  # it has grown past its retry, so the join is invalid
    assert get_error_codes(workspace.get_collection()) == ["stale_join"]
    workspace.remove_run(workspace.get_collection().runs[0].id)
    assert [len(grading.rounds) for grading in workspace.get_collection().gradings] == [2]


def test_served_run_with_uploaded_duplicate_is_shown_and_removed_as_one_run(tmp_path):
    """The upload, which has token usage, replaces a served export. `remove_run` hides both until it is undone."""
    watcher = DirectoryWatcher(
        [str(write_files(tmp_path / "runs", {"export.csv": export_csv(clash_core.load(ALPHA))}))]
    )
    workspace = Workspace(Store(tmp_path / "workspace"), lambda: poll_collection(watcher))
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    workspace.upload_files(read_files(ALPHA, "aligned_setting_high/r01/").items())
    (run,) = workspace.get_collection().runs
    assert run.name == "mine"
    assert run.usage
    workspace.remove_run(run.id)
    assert not workspace.get_collection().runs
    workspace.restore_runs([run.id])
    (tmp_path / "runs/export.csv").unlink()
    assert len(workspace.get_collection().runs) == 1


def test_load_shared_workspace_includes_its_served_directories(tmp_path):
    workspace = Workspace(Store(tmp_path), lambda: clash_core.load(ALPHA))
    with workspace.edit_settings() as state:
        state.served_paths = [str(ALPHA)]
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    assert get_names(clash_core.load(tmp_path)) == ["mine"]
    assert get_names(poll_collection(DirectoryWatcher([str(tmp_path)]))) == ["mine"]


def test_load_workspace_reports_invalid_served_file_but_not_empty_directory(tmp_path):
    runs = tmp_path / "runs"
    runs.mkdir()
    workspace = Workspace(Store(tmp_path / "workspace"))
    workspace.upload_files(read_files(ALPHA).items())
    with workspace.edit_settings() as state:
        state.served_paths = [str(runs)]
    assert get_names(clash_core.load(tmp_path / "workspace")) == ["alpha-1"]
    write_files(runs, {"bad.csv": to_csv([["m", "t_v01_r01", 0, "required", "huh"]])})
    with pytest.raises(clash_core.InputError, match=r"bad\.csv, line 2"):
        clash_core.load(tmp_path / "workspace")


def test_partial_standing_ranks_run_among_published_models_on_its_rounds():
    task_ids = [episode["task_id"] for episode in read_episodes()]
    published_rates = clash_core.score(rounds=task_ids)["pass_rate"]
    context = build_context(clash_core.load(ALPHA), {"policy": "conservative"})
    (row,) = build_partial_standing_table(context).frame.to_dict("records")
    expected_rank = 1 + (published_rates > 0.25).sum()
    assert row["as_published"] == 0.25
    assert row["audited_span"] == f"{published_rates.min():.1%} to {published_rates.max():.1%}"
    assert row["place"].removeprefix("joint ").startswith(str(expected_rank))


def test_watched_directory_that_is_the_shared_workspace_serves_its_runs(tmp_path):
    watcher = DirectoryWatcher([str(write_files(tmp_path, read_files(ALPHA)))], shared_workspace=str(tmp_path))
    workspace = Workspace(Store(tmp_path), lambda: poll_collection(watcher))
    with workspace.edit_settings() as state:
        state.served_paths = [str(tmp_path)]
    workspace.edit_runs({workspace.get_collection().runs[0].id: RunEdit(name="mine")})
    workspace.upload_files([("upload.csv", to_csv(build_rows("uploaded")).encode())])
    assert get_names(poll_collection(watcher)) == ["alpha-1"]
    assert sorted(get_names(workspace.get_collection())) == ["mine", "uploaded"]
    assert sorted(get_names(clash_core.load(tmp_path))) == ["mine", "uploaded"]
    assert sorted(get_names(poll_collection(DirectoryWatcher([str(tmp_path)])))) == ["mine", "uploaded"]


def test_load_parent_of_workspace_reads_run_files_but_not_uploads(tmp_path):
    workspace = Workspace(Store(write_files(tmp_path / "runs", read_files(ALPHA))))
    workspace.upload_files([("upload.csv", to_csv(build_rows("uploaded")).encode())])
    assert get_names(clash_core.load(tmp_path)) == ["alpha-1"]


def test_watched_workspace_with_new_run_file_is_reloaded(tmp_path):
    Workspace(Store(tmp_path)).upload_files(read_files(ALPHA).items())
    watcher = DirectoryWatcher([str(tmp_path)])
    watcher.poll()
    write_files(tmp_path, {"new.csv": to_csv(build_rows("new"))})
    assert sorted(get_names(poll_collection(watcher))) == ["alpha-1", "new"]


def test_load_workspaces_that_serve_each_other_terminates(tmp_path):
    for name, other in [("a", "b"), ("b", "a")]:
        workspace = Workspace(Store(tmp_path / name))
        workspace.upload_files([("upload.csv", to_csv(build_rows(name)).encode())])
        with workspace.edit_settings() as state:
            state.served_paths = [str(tmp_path / other)]
    assert sorted(get_names(clash_core.load(tmp_path / "a"))) == ["a", "b"]


FIRST_ID = "access_request_approval_v01_r01"
LAST_ID = "access_request_approval_v01_r02"
# The name and text of files with no final newline, in which the first round passes and the last fails.
UNTERMINATED_FILES = {
    "csv": ("b.csv", f"model,task_id,passed\nb,{FIRST_ID},true\nb,{LAST_ID},false"),
    "semicolons_crlf": ("b.csv", f"model;task_id;passed\r\nb;{FIRST_ID};yes\r\nb;{LAST_ID};no"),
    "model_last": ("b.tsv", f"task_id\tpassed\tmodel\n{FIRST_ID}\t1\tb-12\n{LAST_ID}\t0\tb-12"),
    "task_id_last": ("b.csv", f"model,passed,task_id\nb,true,{FIRST_ID}\nb,false,{LAST_ID}"),
    "score_last": ("b.csv", f"model,task_id,passed,score\nb,{FIRST_ID},true,1.0\nb,{LAST_ID},false,0.25"),
    "quoted_newline": (
        "b.csv",
        f'model,task_id,passed,message\nb,{FIRST_ID},true,ok\nb,{LAST_ID},false,"two\nlines, quoted"',
    ),
    "jsonl": ("b.jsonl", f'{{"task_id": "{FIRST_ID}", "passed": true}}\n{{"task_id": "{LAST_ID}", "passed": false}}'),
}


def get_pass_bounds(collection):
    """Return (low, high) for each round of the only grading: (1, 1) passed, (0, 0) failed, (0, 1) undecided."""
    (grading,) = collection.gradings
    passed = Scorer([grading]).compute_outcomes(get_named_policy()).passed
    return list(zip(passed.low.tolist(), passed.high.tolist(), strict=True))


@pytest.mark.parametrize(("name", "text"), UNTERMINATED_FILES.values(), ids=UNTERMINATED_FILES)
def test_watched_file_without_final_newline_scores_last_row(name, text, tmp_path):
    collection = poll_collection(DirectoryWatcher([str(write_files(tmp_path, {name: text}))]))
    assert get_pass_bounds(collection) == [(1, 1), (0, 0)]


@pytest.mark.parametrize(("name", "text"), UNTERMINATED_FILES.values(), ids=UNTERMINATED_FILES)
def test_watched_file_truncated_in_last_row_never_gives_wrong_verdict(name, text, tmp_path):
    last_row_offset = text.index("\n", text.index(FIRST_ID)) + 1
    for size in range(last_row_offset, len(text)):
        if text[size - 1] in "\r\n":
            continue
        collection = poll_collection(DirectoryWatcher([str(write_files(tmp_path, {name: text[:size]}))]))
        assert not collection.load_report.errors + collection.load_report.unreadable_lines, text[:size]
        assert get_pass_bounds(collection) in ([(1, 1)], [(1, 1), (0, 1)], [(1, 1), (0, 0)]), text[:size]


def test_watched_file_with_truncated_verdict_leaves_round_undecided(tmp_path):
    name, text = UNTERMINATED_FILES["csv"]
    collection = poll_collection(DirectoryWatcher([str(write_files(tmp_path, {name: text[:-2]}))]))
    assert get_pass_bounds(collection) == [(1, 1), (0, 1)]
    assert name in collection.gradings[0].parsed_run.notes[-1]


@pytest.fixture
def index_directory(tmp_path, monkeypatch):
    """The parse cache's index directory, with the entries "expired" and "recent"."""
    monkeypatch.setenv("CLASH_CACHE_DIR", str(tmp_path))
    directory = write_files(tmp_path / "index", {"expired": "x", "recent": "x"})
    set_file_age(directory / "expired", timedelta(days=EXPIRY_DAYS + 1))
    return directory


def test_cache_index_on_watcher_start_drops_expired_entry(index_directory):
    DirectoryWatcher([])
    assert list(read_files(index_directory)) == ["recent"]


def test_cache_index_on_lookup_without_write_drops_expired_entry(index_directory):
    IndexEntry("subject", []).get_or_read(read=lambda: 1, is_cacheable=lambda _: False)
    assert list(read_files(index_directory)) == ["recent"]


def test_cache_index_with_keep_nothing_variable_is_unchanged(index_directory, monkeypatch):
    monkeypatch.setenv("CLASH_KEEP_NOTHING", "1")
    assert get_names(poll_collection(DirectoryWatcher([str(ALPHA)]))) == ["alpha-1"]
    assert sorted(read_files(index_directory)) == ["expired", "recent"]
