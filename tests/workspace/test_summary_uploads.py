"""A summary that is uploaded alone names the one stored run that it describes, and otherwise changes nothing."""

import pytest

from clash_core.io.tabular.labels_file import Label
from clash_core.review.labels import attach_labels_to_runs
from clash_core.runs.loading import load_paths
from clash_core.workspace.run_edits import RunEdit
from clash_core.workspace.summary_uploads import map_former_names
from clash_core.workspace.workspace import Workspace
from tests.support.samples import (
    ALPHA,
    BETA,
    R02,
    export_csv,
    get_loaded_steps,
    get_names,
    read_episodes,
    read_written_steps,
    to_json_lines,
    write_files,
)
from tests.workspace.helpers import EPISODE_FILES, SUMMARY_FILES, open_workspace, upload_files

SUMMARY = SUMMARY_FILES["parallel_run.summary"].decode()


@pytest.fixture
def workspace(tmp_path):
    """A stored workspace with the episodes of ALPHA, and no file that names their model."""
    workspace = open_workspace(tmp_path)
    upload_files(workspace, EPISODE_FILES)
    return workspace


def assert_upload_refused(workspace, files, expected_code):
    """Assert that uploading `files` reports only the error `expected_code`, and changes no upload or run name."""
    uploads = workspace.get_state().uploads
    names = get_names(workspace.get_collection())
    assert [error.code for error in upload_files(workspace, files).errors] == [expected_code]
    assert workspace.get_state().uploads == uploads
    assert get_names(workspace.get_collection()) == names


def test_summary_alone_after_restart_equals_upload_with_episodes(workspace, tmp_path):
    assert upload_files(workspace, SUMMARY_FILES).errors == []
    expected_workspace = Workspace(None)
    upload_files(expected_workspace, EPISODE_FILES | SUMMARY_FILES)
    [expected] = expected_workspace.get_collection().gradings
    [actual] = open_workspace(tmp_path).get_collection().gradings
    assert actual.name == "alpha-1"
    assert actual.run.config == expected.run.config
    assert actual.judge == expected.judge
    assert actual.parsed_run.key == expected.parsed_run.key
    assert actual.verdicts.fingerprint == expected.verdicts.fingerprint


@pytest.mark.parametrize("storage", ["disk", "reopened", "memory"])
def test_summary_alone_keeps_episodes_readable(tmp_path, storage):
    workspace = Workspace(None) if storage == "memory" else open_workspace(tmp_path)
    upload_files(workspace, EPISODE_FILES)
    upload_files(workspace, SUMMARY_FILES)
    if storage == "reopened":
        workspace = open_workspace(tmp_path)
    assert get_loaded_steps(workspace.get_collection(), "alpha-1", R02) == read_written_steps(ALPHA, R02)


def test_summary_alone_keeps_typed_name_note_and_labels(workspace, tmp_path):
    [run] = workspace.get_collection().runs
    workspace.edit_runs({run.id: RunEdit(name="mine", note="first attempt")})
    with workspace.edit_settings() as state:
        state.labels = [Label(R02, 0, "kim", "pass", model="mine", run_id=run.id)]
    upload_files(workspace, SUMMARY_FILES)
    reopened = open_workspace(tmp_path)
    [details] = reopened.list_runs()
    [label] = attach_labels_to_runs(reopened.get_state().labels, reopened.get_collection())
    assert reopened.get_collection().runs[0].config.model == "alpha-1"
    assert details.name == "mine"
    assert details.note == "first attempt"
    assert label.run_id == run.id


def test_map_former_names_after_restart_gives_current_name(workspace, tmp_path):
    [former_name] = get_names(workspace.get_collection())
    upload_files(workspace, SUMMARY_FILES)
    assert map_former_names(open_workspace(tmp_path).get_view()) == {former_name: "alpha-1"}


@pytest.mark.parametrize(
    "files", [SUMMARY_FILES, EPISODE_FILES, EPISODE_FILES | SUMMARY_FILES], ids=["summary", "episodes", "both"]
)
def test_upload_after_summary_alone_adds_no_run(workspace, files):
    upload_files(workspace, SUMMARY_FILES)
    assert upload_files(workspace, files).errors == []
    assert get_names(workspace.get_collection()) == ["alpha-1"]


def test_summary_alone_reports_no_new_run(workspace):
    load_report = upload_files(workspace, SUMMARY_FILES)
    assert load_report.files_read == 1
    assert load_report.run_count == 0
    assert "no new run" in load_report.lines()[0]


def build_export_upload(workspace):
    """Return the verdict table of `workspace` as the files of an upload."""
    return {"verdicts.csv": export_csv(workspace.get_collection())}


@pytest.mark.parametrize("files", [SUMMARY_FILES, EPISODE_FILES | SUMMARY_FILES], ids=["alone", "with_episodes"])
def test_export_from_before_summary_adds_no_run(workspace, tmp_path, files):
    earlier_export = build_export_upload(workspace)
    upload_files(workspace, files)
    assert upload_files(workspace, earlier_export).duplicates == ["alpha-1"]
    collection = open_workspace(tmp_path).get_collection()
    assert get_names(collection) == ["alpha-1"]
    assert get_loaded_steps(collection, "alpha-1", R02) == read_written_steps(ALPHA, R02)


@pytest.mark.parametrize(
    "upload_order",
    [("unnamed_export", "named_export"), ("named_export", "unnamed_export"), ("unnamed_export", "harness_files")],
    ids="-".join,
)
def test_export_from_before_summary_merges_with_named_copy_in_another_workspace(workspace, upload_order):
    earlier_export = build_export_upload(workspace)
    upload_files(workspace, SUMMARY_FILES)
    uploads = {
        "unnamed_export": earlier_export,
        "named_export": build_export_upload(workspace),
        "harness_files": EPISODE_FILES | SUMMARY_FILES,
    }
    other_workspace = Workspace(None)
    for key in upload_order:
        upload_files(other_workspace, uploads[key])
    assert get_names(other_workspace.get_collection()) == ["alpha-1"]


def test_export_of_unnamed_run_with_other_durations_stays_separate(workspace):
    upload_files(workspace, SUMMARY_FILES)
    other_workspace = Workspace(None)
    episodes = [episode | {"duration_s": 1000 + index} for index, episode in enumerate(read_episodes())]
    upload_files(other_workspace, {"other.jsonl": to_json_lines(episodes)})
    upload_files(workspace, build_export_upload(other_workspace))
    assert len(workspace.get_collection().runs) == 2


def test_export_of_named_run_does_not_replace_unnamed_episodes(workspace):
    [name] = get_names(workspace.get_collection())
    other_workspace = Workspace(None)
    upload_files(other_workspace, EPISODE_FILES | SUMMARY_FILES)
    upload_files(workspace, build_export_upload(other_workspace))
    assert get_loaded_steps(workspace.get_collection(), name, R02) == read_written_steps(ALPHA, R02)


def test_summary_alone_among_two_runs_names_only_its_own(workspace):
    [run] = workspace.get_collection().runs
    upload_files(workspace, {"other.jsonl": to_json_lines(read_episodes(BETA))})
    upload_files(workspace, SUMMARY_FILES)
    assert [other.id for other in workspace.get_collection().runs if not other.config.name_source] == [run.id]


def test_summary_alone_of_joined_run_names_every_part(tmp_path):
    workspace = open_workspace(tmp_path)
    episodes = read_episodes()
    upload_files(workspace, {"first.jsonl": to_json_lines(episodes[:2])})
    upload_files(workspace, {"retry.jsonl": to_json_lines(episodes[2:])})
    workspace.join_runs([run.id for run in workspace.get_collection().runs])
    upload_files(workspace, SUMMARY_FILES)
    [joined] = workspace.get_collection().runs
    workspace.split_joined_run(joined.id)
    assert [run.config.model for run in workspace.get_collection().runs] == ["alpha-1", "alpha-1"]


@pytest.mark.parametrize(
    ("old", "new", "expected_code"),
    [
        ("Tasks : 1/4", "Tasks : 2/4", "summary_matches_no_run"),
        ("Tasks : 1/4", "Tasks : 1/5", "summary_matches_no_run"),
        ("avg_score=0.7143", "avg_score=0.7144", "summary_matches_no_run"),
        ("avg=0.750", "avg=0.751", "summary_matches_no_run"),
        ("v02        0/1", "v02        1/1", "summary_matches_no_run"),
        ("approval_v03", "approval_v04", "summary_matches_no_run"),
        ("avg=0.250", "avg=0.000", "summary_too_short"),
        ("By hard scenario", "By other", "summary_too_short"),
        ("LLM   :", "Other :", "summary_without_model"),
        (SUMMARY, "text", "not_a_summary"),
    ],
    ids=[
        "pass_count",
        "round_count",
        "mean_score",
        "scenario_score",
        "scenario_pass_count",
        "scenario_name",
        "zero_scenario_score",
        "no_scenarios",
        "no_model",
        "other_text",
    ],
)
def test_summary_alone_with_mismatched_or_missing_content_changes_nothing(workspace, old, new, expected_code):
    assert_upload_refused(workspace, {"parallel_run.summary": SUMMARY.replace(old, new)}, expected_code)


@pytest.mark.parametrize("labels", [{}, {"model": "gamma"}], ids=["other_run_unnamed", "other_run_named"])
def test_summary_alone_matching_two_runs_changes_nothing(workspace, labels):
    episodes = [episode | labels | {"duration_s": 1000 + index} for index, episode in enumerate(read_episodes())]
    upload_files(workspace, {"other.jsonl": to_json_lines(episodes)})
    assert_upload_refused(workspace, SUMMARY_FILES, "summary_matches_several_runs")


def test_summaries_of_two_models_matching_one_run_change_nothing(workspace):
    files = SUMMARY_FILES | {"other.summary": SUMMARY.replace("alpha-1", "gamma")}
    assert_upload_refused(workspace, files, "conflicting_summary")


def test_summary_alone_of_another_model_does_not_rename_named_run(workspace):
    upload_files(workspace, SUMMARY_FILES)
    assert_upload_refused(workspace, {"other.summary": SUMMARY.replace("alpha-1", "gamma")}, "conflicting_summary")


def test_summary_alone_of_removed_run_changes_nothing(workspace):
    workspace.remove_run(workspace.get_collection().runs[0].id)
    assert_upload_refused(workspace, SUMMARY_FILES, "summary_matches_no_run")


def test_summary_alone_of_served_run_changes_nothing(tmp_path):
    write_files(tmp_path, EPISODE_FILES)
    served = load_paths([tmp_path])
    assert_upload_refused(Workspace(None, lambda: served), SUMMARY_FILES, "summary_of_served_run")
