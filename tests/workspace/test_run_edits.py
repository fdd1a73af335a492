"""The stored name, group and note of each run, and the baseline."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import clash_core
from clash_core import InputError
from clash_core.analysis.options import build_context
from clash_core.workspace.run_edits import MAX_NOTE_LENGTH, RunEdit
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace
from tests.support.samples import ALPHA, CASES, ROOT, read_files, to_zip, write_files
from tests.workspace.helpers import find_run_id, open_workspace, upload_files

SCAFFOLDS = CASES / "runs" / "scaffolds"


@pytest.fixture(params=["uploaded", "served"])
def reopen(request, tmp_path):
    """A function that opens one stored workspace, uncached, with the runs baseline/r01, baseline/r02, verify-first."""
    if request.param == "uploaded":
        upload_files(open_workspace(tmp_path), read_files(SCAFFOLDS, "scaffolds/"))
        return lambda: open_workspace(tmp_path)
    served = clash_core.load(SCAFFOLDS)
    return lambda: Workspace(Store(tmp_path), lambda: served)


def get_groups(workspace):
    """Return the group name of each run in `workspace`, by run name."""
    return {run.name: run.group for run in workspace.list_runs()}


def edit_runs_by_name(workspace, edits):
    """Apply `edits`, a dict of `RunEdit` by run name, to `workspace`."""
    workspace.edit_runs({find_run_id(workspace, name): edit for name, edit in edits.items()})


def test_list_runs_by_default_has_groups_and_source_paths(reopen):
    runs = {run.name: (run.group, run.source_path.rpartition("scaffolds/")[2]) for run in reopen().list_runs()}
    assert runs == {
        "baseline/r01": ("baseline", "baseline/r01"),
        "baseline/r02": ("baseline", "baseline/r02"),
        "verify-first": ("verify-first", "verify-first/r01"),
    }


def test_list_runs_from_archive_has_paths_within_it():
    workspace = Workspace(None)
    upload_files(workspace, {"x.zip": to_zip(read_files(SCAFFOLDS))})
    paths = sorted(run.source_path for run in workspace.list_runs())
    assert paths == ["x.zip/baseline/r01", "x.zip/baseline/r02", "x.zip/verify-first/r01"]


def test_edit_runs_with_name_and_note_keeps_group_and_model(reopen):
    edit_runs_by_name(reopen(), {"baseline/r02": RunEdit(name="second", group="baseline", note="after the outage")})
    (run,) = (run for run in reopen().list_runs() if run.note)
    assert (run.name, run.group, run.note) == ("second", "baseline", "after the outage")
    assert {run.config.model for run in reopen().get_collection().runs} == {"agent"}  # prices are stored by model


def test_edit_runs_with_name_of_only_repeat_renames_its_group(reopen):
    edit_runs_by_name(reopen(), {"verify-first": RunEdit(name="careful", group="verify-first", note="")})
    assert get_groups(reopen()) == {"baseline/r01": "baseline", "baseline/r02": "baseline", "careful": "careful"}


def test_edit_runs_with_name_for_run_in_custom_group_keeps_typed_name(reopen):
    edit_runs_by_name(reopen(), {"baseline/r02": RunEdit(group="outlier")})
    edit_runs_by_name(reopen(), {"baseline/r02": RunEdit(name="second")})
    assert get_groups(reopen())["second"] == "outlier"


def test_released_format_3_workspace_opens_with_names_groups_notes_and_baseline(tmp_path):
    workspace = open_workspace(shutil.copytree(ROOT / "tests" / "released" / "workspace-v3", tmp_path / "copy"))
    assert {(run.run_id, run.name, run.group, run.note) for run in workspace.list_runs()} == {
        ("3dd5ee4838cb", "baseline/r01", "baseline", ""),
        ("a7f6ed92a5a3", "verify-first", "verify-first", ""),
        ("732e639a7a37", "Typed group", "Typed group", "A note"),
    }
    assert workspace.get_baseline() == "Typed group"


def test_edit_runs_with_existing_group_joins_it_until_cleared(reopen):
    edit_runs_by_name(reopen(), {"verify-first": RunEdit(group="baseline")})
    assert get_groups(reopen()) == dict.fromkeys(["baseline/r01", "baseline/r02", "verify-first"], "baseline")
    edit_runs_by_name(reopen(), {"verify-first": RunEdit(group="")})
    assert get_groups(reopen())["verify-first"] == "verify-first"


def test_edit_runs_with_new_group_moves_only_that_run(reopen):
    edit_runs_by_name(reopen(), {"baseline/r02": RunEdit(group="outlier")})
    assert get_groups(reopen()) == {
        "baseline/r01": "baseline",
        "baseline/r02": "outlier",
        "verify-first": "verify-first",
    }


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (RunEdit(name="baseline/r01"), "duplicate_name"),
        (RunEdit(name="baseline"), "duplicate_name"),
        (RunEdit(name=" "), "empty_name"),
        (RunEdit(name="x", group="alpha-1"), "group_rounds_differ"),
        (RunEdit(note="x" * (MAX_NOTE_LENGTH + 1)), "note_too_long"),
    ],
    ids=["name_of_run", "name_of_group", "blank_name", "group_with_other_rounds", "long_note"],
)
def test_edit_runs_with_invalid_edit_raises_and_changes_nothing(edit, code):
    workspace = Workspace(None)
    upload_files(workspace, read_files(SCAFFOLDS) | read_files(ALPHA, "alpha/"))
    before = workspace.list_runs()
    with pytest.raises(InputError) as raised:
        edit_runs_by_name(workspace, {"verify-first": edit})
    assert raised.value.code == code
    assert workspace.list_runs() == before


def test_get_baseline_is_group_named_baseline_until_user_sets_one(reopen):
    """That default applies only to pages: an `AnalysisContext` has no baseline until one is set."""
    assert reopen().get_baseline() == "baseline"
    assert build_context(reopen().get_collection(), {}).baseline_group == ""
    reopen().set_baseline("verify-first")
    assert reopen().get_baseline() == "verify-first"
    assert build_context(reopen().get_collection(), {}).baseline_group == "verify-first"
    reopen().set_baseline(None)
    assert reopen().get_baseline() == ""


def test_baseline_after_group_is_renamed_follows_its_runs(reopen):
    reopen().set_baseline("baseline")
    edit_runs_by_name(reopen(), dict.fromkeys(["baseline/r01", "baseline/r02"], RunEdit(group="control")))
    assert reopen().get_baseline() == "control"


def test_set_baseline_with_unknown_group_is_refused(reopen):
    with pytest.raises(InputError) as raised:
        reopen().set_baseline("missing")
    assert raised.value.code == "unknown_group"


def test_second_served_group_of_same_model_keeps_run_names_and_baseline(tmp_path):
    """The first group's name changes from its model to its directory, and the baseline follows it."""
    workspace = Workspace(Store(tmp_path / "workspace"), lambda: clash_core.load(tmp_path / "runs"))
    write_files(tmp_path / "runs", read_files(SCAFFOLDS / "baseline", "old/"))
    workspace.set_baseline("agent")
    write_files(tmp_path / "runs", read_files(SCAFFOLDS / "verify-first", "new/"))
    assert get_groups(workspace) == {"agent/r01": "old", "agent/r02": "old", "new": "new"}
    assert workspace.get_baseline() == "old"


def test_load_two_workspaces_keeps_groups_of_both(tmp_path):
    upload_files(open_workspace(tmp_path / "a"), read_files(ALPHA))
    second = open_workspace(tmp_path / "b")
    upload_files(second, read_files(SCAFFOLDS))
    edit_runs_by_name(second, {"verify-first": RunEdit(group="baseline")})
    groups = clash_core.load([tmp_path / "a", tmp_path / "b"]).groups
    assert {name: len(repeats) for name, repeats in groups.items()} == {"alpha-1": 1, "baseline": 3}


@pytest.mark.parametrize("name", ["workspace-v1", "workspace-v2"])
def test_released_workspace_after_edit_has_format_3_with_names_and_scores(name, tmp_path):
    directory = shutil.copytree(ROOT / "tests" / "released" / name, tmp_path / "copy")
    workspace = open_workspace(directory)
    stored = workspace.get_state()
    scores = clash_core.score(directory)[["model", "pass_rate"]]
    runs = workspace.list_runs()
    assert [run.name for run in runs] == [stored.names[run.run_id].run for run in runs]

    workspace.edit_runs({runs[0].run_id: RunEdit(group="g", note="n")})
    workspace.set_baseline("g")
    migrated = open_workspace(directory)
    assert migrated.list_runs() == [runs[0]._replace(group="g", note="n"), *runs[1:]]
    assert migrated.get_baseline() == "g"
    assert migrated.get_state().prices == stored.prices
    assert migrated.get_state().labels == stored.labels
    assert clash_core.score(directory)[["model", "pass_rate"]].equals(scores)
    with closing(sqlite3.connect(directory / "workspace.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)  # earlier releases refuse it
