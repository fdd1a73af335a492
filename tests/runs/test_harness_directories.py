"""Loading the harness's output directories, and grouping their files into runs."""

import gzip
import json
import math
import shutil
import tracemalloc
from pathlib import Path

import pytest

import clash_core
from clash_core import InputError
from clash_core.runs import batches
from clash_core.runs.loading import load_paths
from clash_core.scoring.policy_names import POLICIES
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    BETA,
    BETA_SCORES,
    R04,
    RESULTS,
    SAMPLES,
    get_checks,
    get_load_error,
    get_names,
    get_run_ids,
    load_upload,
    read_episodes,
    read_files,
    score_all_policies,
    score_single_run,
    to_json_lines,
    to_zip,
    write_files,
)

EPISODE_LINES = to_json_lines(read_episodes())


def build_episode_lines(**changes):
    """Return the sample run alpha as JSON Lines, with the fields `changes` set in every episode."""
    return to_json_lines(episode | changes for episode in read_episodes())


# Variants of an episode file of the sample run alpha, which must all give its scores.
EQUIVALENT_FILES = {
    "truncated_end": EPISODE_LINES + EPISODE_LINES[:900],
    "truncated_start": EPISODE_LINES[500:] + EPISODE_LINES,
    "resumed_after_truncation": EPISODE_LINES[:900] + EPISODE_LINES,
    "blank_lines": "\n \n" + EPISODE_LINES.replace("\n", "\r\n\r\n"),
    "carriage_returns": EPISODE_LINES.replace("\n", "\r"),
    "bom": EPISODE_LINES.encode("utf-8-sig"),
    "utf16": EPISODE_LINES.encode("utf-16"),
    "array": json.dumps(read_episodes()),
    "pretty_array": json.dumps(read_episodes(), indent=2),
    "no_role": EPISODE_LINES.replace('"role": "required", ', ""),
    "nan": build_episode_lines(trajectory=[{"reward": math.nan, "cost": -math.inf}], duration_s=math.nan),
    "nan_in_array": json.dumps([episode | {"trajectory": [math.nan]} for episode in read_episodes()]),
    "surrogate": build_episode_lines(trajectory=["\ud83d"], stop_reason="\udc00").replace("LLM semantic", "\\ud83d"),
    "huge_number": build_episode_lines(trajectory=[10**400], steps=10**400),
    "nulls": build_episode_lines(error=None, stop_reason=None, score=None),
    "numbers_for_flags": EPISODE_LINES.replace('"passed": true', '"passed": 1').replace(
        '"passed": false', '"passed": "False"'
    ),
    "flattened": to_json_lines(
        {"task_id": episode["task_id"], "metadata.check_results": get_checks(episode)} for episode in read_episodes()
    ),
    "flattened_with_passed": to_json_lines(
        {"task_id": episode["task_id"], "passed": episode["success"], "metadata.check_results": get_checks(episode)}
        for episode in read_episodes()
    ),
    "metadata_as_text": to_json_lines(
        episode | {"metadata": json.dumps(episode["metadata"])} for episode in read_episodes()
    ),
    "logs_appended": EPISODE_LINES + "".join(path.read_text() for path in ALPHA.glob("log/*")),
    "saved_report": json.dumps({"agent": "llm", "llm_model": "m", "results": read_episodes()}, indent=2),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_load_episode_file_variant_gives_expected_scores(name):
    collection = load_upload({"m.jsonl": EQUIVALENT_FILES[name]})
    assert score_all_policies(collection, "m") == ALPHA_SCORES


def test_load_report_with_unused_input_names_each_item():
    step_line = to_json_lines([{"task_id": R04, "step": 0, "success": False}])
    unrelated_files = {
        "visualize.html": "<html>",
        ".DS_Store": b"\0",
        "notes.md": "x",
        "config.json": "{}",
        "empty.jsonl": "",
        "steps.jsonl": step_line,
        "other_steps.jsonl": step_line,
    }
    files = read_files(BETA) | unrelated_files
    files["access_request_approval_v03.jsonl"] += b'{"task_id": "conflict'
    collection = load_upload({f"run/{name}": content for name, content in files.items()})
    report = collection.load_report
    assert score_all_policies(collection, "beta-2") == BETA_SCORES
    assert not collection.load_report.errors
    assert report.files_read == 7
    assert report.superseded_count == 2
    assert report.unreadable_lines == ["run/access_request_approval_v03.jsonl, line 2"]
    assert {skipped.location for skipped in report.skipped_files} == {f"run/{name}" for name in unrelated_files}


def test_load_repeated_task_keeps_last_line_even_if_worse():
    row = score_single_run(
        load_upload({"m.jsonl": EPISODE_LINES + to_json_lines([{"task_id": R04, "metadata": {}, "error": "late"}])})
    )
    assert row["rounds"] == 4
    assert row["passed"] == 0
    assert row["crashed"] == 1


def test_load_invalid_episode_value_reports_location():
    error = get_load_error({"m.jsonl": EPISODE_LINES.replace('"role": "diagnostic"', '"role": "bonus"')})
    assert error.code == "invalid_value"
    assert error.location.startswith("m.jsonl, line 3")
    assert "check_results[0].role" in error
    assert '"bonus"' in error
    assert "required, scored" in error


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_load_archive_matches_its_directory(kind, tmp_path):
    collection = clash_core.load(shutil.make_archive(tmp_path / "runs", kind, RESULTS))
    assert score_all_policies(collection, "alpha-1") == ALPHA_SCORES
    assert score_all_policies(collection, "beta-2") == BETA_SCORES


@pytest.mark.parametrize(
    "files",
    [
        {"mac.zip": to_zip(read_files(BETA, "r/") | {f"__MACOSX/r/._{name}": b"\0\5" for name in read_files(BETA)})},
        {"windows.zip": to_zip({f"r\\{name}".replace("/", "\\"): data for name, data in read_files(BETA).items()})},
        {"nested.zip": to_zip({"inner.zip": to_zip(read_files(BETA))})},
        {f"{name}.gz": gzip.compress(data) for name, data in read_files(BETA).items()},
        {name.removeprefix("log/"): data for name, data in read_files(BETA).items()},
    ],
    ids=["mac", "windows", "nested", "gzipped", "without_directories"],
)
def test_load_packaged_run_gives_one_run(files):
    collection = load_upload(files)
    assert get_names(collection) == ["beta-2"]
    assert score_all_policies(collection) == BETA_SCORES
    assert collection.load_report.errors == []


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_load_corrupt_archive_gives_no_partial_run(kind, tmp_path):
    data = Path(shutil.make_archive(tmp_path / "runs", kind, RESULTS)).read_bytes()
    collection = load_upload({"runs.bin": data[:-6]})
    assert not collection.runs
    assert collection.load_report.errors[0].code == "corrupt_archive"


def test_load_model_name_prefers_summary_then_log_then_directory():
    files = read_files(ALPHA, "lab/my_model/r01/")
    files["lab/my_model/r01/parallel_run.summary"] = b"Agent : llm\nLLM   : openai / acme/Beta 2   History : full\n"
    assert get_names(load_upload(files)) == ["acme/Beta 2"]
    without_summary = {name: data for name, data in files.items() if "summary" not in name}
    assert get_names(load_upload(without_summary)) == ["alpha-1"]
    without_logs = {name: data for name, data in without_summary.items() if "interactions" not in name}
    assert get_names(load_upload(without_logs)) == ["my_model"]


def test_load_harness_directory_gives_effort_judge_and_repeat_label():
    (grading,) = clash_core.load(ALPHA).gradings
    assert grading.run.config.effort == "high"
    assert grading.judge == "gemini-3.6-flash"
    assert grading.run.config.repeat == "r01"


def test_load_two_splits_with_same_rounds_in_one_directory_gives_two_runs():
    files = {"out/llm_total.jsonl": EPISODE_LINES, "out/llm_test.jsonl": to_json_lines(read_episodes(BETA))}
    assert sorted(clash_core.score(load_upload(files))["crashed"]) == [0, 1]


def test_upload_scenario_files_in_two_uploads_gives_two_runs():
    episode_files = {path.name: path.read_bytes() for path in ALPHA.glob("*.jsonl")}
    first_upload = {name: data for name, data in episode_files.items() if "v01" in name}
    second_upload = {name: data for name, data in episode_files.items() if "v01" not in name}
    assert len(load_upload(second_upload, load_upload(first_upload)).runs) == 2


def test_load_two_models_in_one_file_gives_two_runs():
    files = {"mixed.jsonl": build_episode_lines(model="a") + build_episode_lines(model="b")}
    assert get_names(load_upload(files)) == ["a", "b"]


def test_load_directory_with_logs_of_two_models_gives_two_runs():
    alpha_files = {name: data for name, data in read_files(ALPHA).items() if "v01" in name}
    beta_files = {name: data for name, data in read_files(BETA).items() if "v01" not in name}
    scores = clash_core.score(load_upload(alpha_files | beta_files))
    assert scores[["model", "rounds"]].to_numpy().tolist() == [["alpha-1", 2], ["beta-2", 2]]


def test_upload_of_two_runs_without_directories_is_rejected():
    collection = load_upload(
        [(Path(name).name, data) for run in (ALPHA, BETA) for name, data in read_files(run).items()]
    )
    assert not collection.runs
    assert collection.load_report.errors[0].code == "ambiguous_run"


def test_load_copy_is_deduplicated_and_repeat_is_kept():
    repeat = {
        name: data.replace(b'"duration_s": ', b'"duration_s": 1') for name, data in read_files(ALPHA, "m/r02/").items()
    }
    collection = load_upload(read_files(ALPHA, "m/r01/") | read_files(ALPHA, "copy/m/r01/") | repeat)
    assert get_names(collection) == ["alpha-1/r01", "alpha-1/r02"]
    assert len(collection.load_report.duplicates) == 1


def test_load_equal_episodes_with_different_efforts_gives_two_runs():
    low = {name: data.replace(b'"high"', b'"low"') for name, data in read_files(ALPHA, "b/").items()}
    assert get_names(load_upload(read_files(ALPHA, "a/") | low)) == ["a", "b"]


def load_halves_and_whole():
    """Return a collection of three runs: "a" and "b" each have half of the sample run alpha, and "c" has all of it."""
    episodes = read_episodes()
    return load_upload(
        {"a.jsonl": to_json_lines(episodes[1::2]), "b.jsonl": to_json_lines(episodes[::2]), "c.jsonl": EPISODE_LINES}
    )


def test_collection_after_join_rename_and_remove_keeps_scores():
    collection = load_halves_and_whole()
    a_id, b_id, c_id = get_run_ids(collection, "a", "b", "c")
    edited = collection.join_runs([a_id, b_id]).rename_runs({a_id: "whole"}).remove_runs([c_id])
    assert score_all_policies(edited, "whole") == ALPHA_SCORES


def test_rename_runs_to_same_name_does_not_merge_them():
    collection = load_halves_and_whole()
    new_names = dict.fromkeys(get_run_ids(collection, "a", "c"), "same")
    assert len(collection.rename_runs(new_names).runs) == 3


def test_join_runs_with_overlapping_rounds_raises():
    collection = load_halves_and_whole()
    run_ids = get_run_ids(collection, "a", "c")
    with pytest.raises(InputError) as raised:
        collection.join_runs(run_ids)
    assert raised.value.code == "join_overlapping_runs"


def to_single_task_json(episode):
    """Return the verdicts of `episode` as the text of a `verdicts.json`, with the checks in reverse order."""
    checks = [
        {"check_index": index, "role": check["role"], "passed": check["passed"]}
        for index, check in enumerate(get_checks(episode))
    ]
    return json.dumps({"task_id": episode["task_id"], "checks": checks[::-1]})


@pytest.mark.parametrize(
    "layout", ["{model}/{task}/verdicts.json", "{task}/{model}/verdicts.json", "{model}/tasks/{task}.json"]
)
def test_load_single_task_files_of_three_models_gives_three_runs(layout, tmp_path):
    files = {
        layout.format(model=model, task=episode["task_id"]): to_single_task_json(episode)
        for model in "abc"
        for episode in read_episodes()
    }
    for collection in (clash_core.load(write_files(tmp_path, files)), load_upload({"all.zip": to_zip(files)})):
        assert get_names(collection) == ["a", "b", "c"]
        assert score_all_policies(collection, "b") == ALPHA_SCORES


def test_load_single_task_files_with_different_top_level_models_gives_one_run_per_model(tmp_path):
    files = {
        f"{model}.json": json.dumps({"model": model, "results": [json.loads(to_single_task_json(episode))]})
        for model, episode in zip("ab", read_episodes(), strict=False)
    }
    collection = clash_core.load(write_files(tmp_path, files))
    assert [(grading.run.config.model, len(grading.rounds)) for grading in collection.gradings] == [("a", 1), ("b", 1)]


def test_load_single_task_files_with_different_top_level_efforts_gives_one_run_per_effort(tmp_path):
    files = {
        f"{effort}.json": json.dumps({"effort": effort, "results": [json.loads(to_single_task_json(episode))]})
        for effort, episode in zip(("high", "low"), read_episodes(), strict=False)
    }
    collection = clash_core.load(write_files(tmp_path, files))
    assert sorted(grading.run.config.effort for grading in collection.gradings) == ["high", "low"]


def test_upload_single_task_files_form_one_run_unless_ambiguous():
    task_files = [("verdicts.json", to_single_task_json(episode)) for episode in read_episodes()]
    assert score_all_policies(load_upload(task_files)) == ALPHA_SCORES
    assert get_load_error(task_files + task_files).code == "duplicate_task"
    inventory = ("expected-checks.json", (SAMPLES / "single-task/expected-checks.json").read_bytes())
    assert get_load_error([*task_files, inventory]).code == "ambiguous_inventory"


def test_load_inventory_applies_to_verdicts_in_same_directory():
    """With the inventory, a missing verdict makes the round undecided, and a conflicting role is a load error."""
    files = read_files(SAMPLES / "single-task")
    scores = dict(zip(POLICIES, score_all_policies(load_upload(files)), strict=True))
    assert scores["as_published"] == (0, 0.8571)
    assert scores["conservative"] == (1, 1.0)
    task = json.loads(files["verdicts.json"])
    task["checks"].pop()
    row = score_single_run(load_upload(files | {"verdicts.json": json.dumps(task)}), policy="conservative")
    assert row["undecided"] == 1
    assert row["basis"] == "your inventory"
    task["checks"][0]["role"] = "diagnostic"
    error = get_load_error(files | {"verdicts.json": json.dumps(task)})
    assert error.code == "invalid_value"
    assert "required" in error


def test_load_recorder_files_form_one_run():
    """Upstream's recorder writes one JSON file per task, with the check results in `evaluation.details`."""
    files = {
        f"rec/{episode['task_id']}.json": json.dumps(
            {
                "task_id": episode["task_id"],
                "trajectory": [],
                "metadata": {},
                "evaluation": {"details": get_checks(episode)},
            },
            indent=2,
        )
        for episode in read_episodes()
    }
    assert score_all_policies(load_upload(files), "rec") == ALPHA_SCORES


def test_load_full_run_does_not_retain_trajectories(full_run):
    sizes = [path.stat().st_size for path in full_run.rglob("*") if path.is_file()]
    assert len(sizes) == 121  # 60 episode files, 60 logs and a summary
    assert 60e6 < sum(sizes) < 100e6
    clash_core.load(ALPHA)  # keeps lazy imports and caches out of the measurement
    tracemalloc.start()
    collection = clash_core.load(full_run)
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 3e6
    assert peak_bytes < 12e6
    row = score_single_run(collection)
    assert row["rounds"] == 600
    assert row["passed"] == sum(episode["success"] for episode in read_episodes(full_run))


def test_score_with_another_policy_reads_no_files(tmp_path):
    collection = clash_core.load(shutil.copytree(ALPHA, tmp_path / "run"))
    shutil.rmtree(tmp_path / "run")
    assert score_all_policies(collection) == ALPHA_SCORES


def test_load_without_tokens_reads_only_first_log_line():
    files = {name: data + b"broken\n" if "log/" in name else data for name, data in read_files(BETA).items()}
    assert len(load_upload(files).load_report.unreadable_lines) == 0
    assert len(load_upload(files, should_read_tokens=True).load_report.unreadable_lines) == 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_load_in_worker_processes_matches_serial_load(monkeypatch):
    monkeypatch.setattr(batches, "LARGE_INPUT_BYTES", 0)
    parallel = load_paths([SAMPLES], use_processes=True)
    serial = load_paths([SAMPLES])
    assert parallel.load_report == serial.load_report
    assert clash_core.score(parallel, policy="broad").equals(clash_core.score(serial, policy="broad"))


def test_load_verdicts_under_unknown_key_reports_expected_key():
    moved = [episode | {"metadata": {"checks": get_checks(episode)}} for episode in read_episodes()]
    assert "metadata.check_results" in get_load_error({"m.jsonl": to_json_lines(moved)})


def test_load_evaluation_without_details_is_invalid():
    recorder_file = json.dumps({"task_id": R04, "evaluation": {"passed": True}})
    assert get_load_error({"r.json": recorder_file}).code == "invalid_value"


def test_score_round_outcomes_without_check_results_gives_pass_rate():
    outcomes = [
        {"task_id": episode["task_id"], "passed": episode["success"], "metadata": {}} for episode in read_episodes()
    ]
    assert score_single_run(load_upload({"m.jsonl": to_json_lines(outcomes)}))["pass_rate"] == 0.25


@pytest.mark.parametrize("label", ["run", "model_name", "llm_model"])
def test_load_labeled_runs_in_one_file_are_not_retries(label):
    collection = load_upload({"all.jsonl": build_episode_lines(**{label: 1}) + build_episode_lines(**{label: 2})})
    assert len(collection.runs) == 2
    assert collection.load_report.superseded_count == 0


def test_score_single_task_file_without_check_index_zero_has_no_policy_score():
    task = json.loads(to_single_task_json(read_episodes()[0]))
    for check in task["checks"]:
        check["check_index"] += 1
    collection = load_upload({"verdicts.json": json.dumps(task)})
    row = score_single_run(collection, policy="conservative")
    assert math.isnan(row["pass_rate"])
    reason = collection.gradings[0].no_audit_reason
    assert reason.code == "numbering_unconfirmed"
    assert reason in row["note"]


@pytest.mark.parametrize(("summary_pass_count", "expected_note_count"), [(0, 0), (1, 0), (4, 0), (5, 1)])
def test_load_episodes_without_success_field_accept_any_possible_summary_pass_count(
    summary_pass_count, expected_note_count
):
    """Any of the 4 episodes may have passed, so only a summary that states more than 4 passes gets a note."""
    episodes = [{key: value for key, value in episode.items() if key != "success"} for episode in read_episodes()]
    summary = f"LLM   : openai / alpha-1\nTasks : {summary_pass_count}/4 passed\n"
    collection = load_upload({"out/llm_total.jsonl": to_json_lines(episodes), "out/llm_total.summary": summary})
    assert len(collection.gradings[0].parsed_run.notes) == expected_note_count


def test_load_stale_summary_names_run_after_its_file_with_note():
    stale_summary = "Agent : llm\nLLM   : openai / m   History : full\nTasks : 0/1 passed\n"
    files = {"out/mine.jsonl": to_json_lines(read_episodes()), "out/mine.summary": stale_summary}
    (grading,) = load_upload(files).gradings
    (note,) = grading.parsed_run.notes
    assert grading.name == "mine"
    assert "named after its path" in note
