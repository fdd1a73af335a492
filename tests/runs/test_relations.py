"""Deduplication, retries and repeats: one rule for every input format and order."""

import json
import math
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clash_core
from clash_core import InputError
from clash_core.analysis.annotations.second_gradings import build_second_grading_tables
from clash_core.analysis.options import build_context
from clash_core.examples.episodes import build_example_files
from clash_core.runs.relations import has_same_episodes
from clash_core.runs.trajectories import read_episode
from tests.support.runs import WRITERS, build_crashed_episode, build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    BETA,
    CASES,
    R02,
    R04,
    RESULTS,
    export_csv,
    get_checks,
    get_loaded_steps,
    get_names,
    get_run_ids,
    load_upload,
    read_episodes,
    read_files,
    read_written_steps,
    score_all_policies,
    score_single_run,
    to_json_lines,
    to_zip,
    write_files,
)

RUNS = CASES / "runs"


def get_pass_counts(data, **options):
    """Return [name, passed rounds, rounds] for each row of `score(data, **options)`."""
    return clash_core.score(data, **options)[["model", "passed", "rounds"]].to_numpy().tolist()


def get_replaced_task_ids(collection):
    """Return the task ids in the only grading of `collection` whose episode replaced a validly graded one."""
    (grading,) = collection.gradings
    return grading.rounds.task_id[grading.rounds.replaces_valid_episode].tolist()


def get_paper_rows(data, **options):
    """Return [repeats, rounds, as-published pass rate] for each row of `paper_table(data, **options)`."""
    return clash_core.paper_table(data, **options)[["repeats", "rounds", "as_published"]].round(3).to_numpy().tolist()


def get_repeat_counts(data):
    """Return the number of repeats in each row of the paper table of `data`."""
    return clash_core.paper_table(data)["repeats"].tolist()


@pytest.mark.parametrize(
    ("case", "expected_pass_counts"),
    [
        ("epochs", [["m/2", 2, 2], ["m/1", 0, 2]]),
        ("retry-in-place", [["m", 4, 4]]),
        ("reused-folder", [["reused-folder", 3, 4]]),
        ("stale-logs", [["model-B", 4, 4]]),
        ("agent-column.csv", [["a", 1, 1], ["b", 0, 1]]),
    ],
)
def test_score_stored_case_gives_expected_names_passes_and_round_counts(case, expected_pass_counts):
    assert get_pass_counts(RUNS / case) == expected_pass_counts


def test_paper_table_repeats_with_same_rounds_are_averaged():
    assert get_paper_rows(RUNS / "equal-repeats") == [[3, 1, 0.667]]


@pytest.mark.parametrize("missing", ["skip", "fail"])
def test_paper_table_full_run_is_not_averaged_with_three_round_repeats(missing):
    full_run_row = clash_core.paper_table(RUNS / "smoke-tests.csv.gz", missing=missing).iloc[0]
    assert full_run_row["repeats"] == 1
    assert full_run_row["as_published"] == clash_core.score(RUNS / "smoke-tests.csv.gz")["pass_rate"][0]


def test_join_retry_in_another_directory_is_suggested_and_order_independent():
    collection = clash_core.load(RUNS / "retry-elsewhere")
    assert get_repeat_counts(collection) == [1, 1]
    assert '--join "2026-10-01" "2026-10-02"' in " ".join(clash_core.paper_table(collection).attrs["warnings"])
    assert get_pass_counts(collection, join=[get_names(collection)]) == [["m", 3, 3]]
    assert get_pass_counts(collection, join=[get_names(collection)[::-1]]) == [["m", 3, 3]]


def test_join_accepts_retry_only_of_round_with_provider_error():
    first = read_episodes()
    retry = to_json_lines([read_episodes(BETA)[0]])
    with_provider_error = load_upload(
        {"a.jsonl": to_json_lines([first[0] | {"provider_impacted": True}, *first[1:]]), "b.jsonl": retry}
    )
    assert score_single_run(with_provider_error, join=[["b", "a"]])["provider_impacted"] == 0
    with pytest.raises(InputError) as raised:
        clash_core.score(load_upload({"a.jsonl": to_json_lines(first), "b.jsonl": retry}), join=[["a", "b"]])
    assert raised.value.code == "join_overlapping_runs"
    assert raised.value.location == R02


def test_load_summary_with_wrong_round_count_is_unused_with_note():
    (note,) = clash_core.load(RUNS / "reused-folder").gradings[0].parsed_run.notes
    assert re.findall(r"\b\d+\b", note) == ["1", "4"]  # the rounds in the summary, and in the episode files
    assert note in score_single_run(RUNS / "reused-folder")["note"]


def test_load_logs_of_another_model_are_unused_with_note():
    stale = clash_core.load(RUNS / "stale-logs", tokens=True)
    assert score_single_run(stale)["effort"] is None
    assert stale.runs[0].usage == {}
    assert "model-A" in score_single_run(stale)["note"]


def test_load_log_with_empty_effective_effort_gives_no_effort():
    assert score_single_run(RUNS / "effort-not-sent")["effort"] is None


def test_load_summary_does_not_name_second_run_in_directory():
    collection = load_upload(read_files(ALPHA, "out/") | {"out/llm_total.jsonl": to_json_lines(read_episodes(BETA))})
    assert get_names(collection) == ["alpha-1", "out"]


def test_load_scenario_files_with_own_summaries_gives_one_run_per_model():
    summary = "Agent : llm\nLLM   : openai / {}   History : full\nTasks : 0/{} passed\n"
    files = {}
    for path in ALPHA.glob("*.jsonl"):
        files[f"out/llm_total_{path.name}"] = path.read_text()
        files[f"out/llm_total_{path.stem}.summary"] = summary.format("m", path.read_text().count("\n"))
    assert score_all_policies(load_upload(files), "m") == ALPHA_SCORES
    files["out/llm_total_access_request_approval_v03.summary"] = summary.format("other", 1)
    assert get_pass_counts(load_upload(files)) == [["m", 1, 3], ["other", 0, 1]]


def test_load_splits_of_different_agents_in_one_directory_gives_two_runs():
    files = {
        "out/expert_dev.jsonl": to_json_lines(episode | {"agent": "expert"} for episode in read_episodes()[:3]),
        "out/llm_test.jsonl": to_json_lines(read_episodes()[3:]),
    }
    assert get_names(load_upload(files)) == ["expert", "out"]


def test_score_retry_of_validly_graded_round_warns_even_after_export():
    assert get_replaced_task_ids(clash_core.load(BETA)) == []
    assert get_replaced_task_ids(load_upload({"m.jsonl": to_json_lines(read_episodes() * 2)})) == []
    retried = load_upload({"m.jsonl": to_json_lines([*read_episodes(), read_episodes(BETA)[0]])})
    for collection in (retried, load_upload({"export.csv": export_csv(retried)})):
        assert get_replaced_task_ids(collection) == [R02]
        assert "access_request_approval_v01_r02" in score_single_run(collection)["note"]


def test_score_disjoint_halves_and_full_run_share_one_corpus():
    """The runs "a" and "b" each have 60 of the 120 rounds, and their absent rounds count as failed."""
    scores = clash_core.score(RUNS / "two-halves.csv.gz", missing="fail").set_index("model")
    assert set(scores["rounds"]) == {120}
    assert scores["pass_rate"]["b"] == pytest.approx(49 / 120)
    assert scores["corpus"].nunique() == 1


def test_compare_run_with_one_missing_verdict_is_still_paired():
    assert list(clash_core.compare(RUNS / "one-row-lost.csv.gz").pairs["leader"]) == ["good"]


def test_score_run_with_only_crashes_fails_all_rounds():
    assert ["dead", 0, 120] in get_pass_counts(RUNS / "all-crashed.csv.gz", missing="fail")


@given(st.permutations(["a", "b", "c", "d"]))
def test_corpus_grouping_with_permuted_model_names_is_unchanged(models):
    """Three runs are linked by shared rounds. The fourth has another check count, so it is in another corpus."""

    def build_rows(model, domains, check_count):
        """Return the table rows of one passed round with `check_count` checks in each of `domains`."""
        return [
            [model, f"d{domain}_r1", index, True, check_count] for domain in domains for index in range(check_count)
        ]

    content = [
        *build_rows(models[0], [0, 1], 2),
        *build_rows(models[1], [2, 3], 2),
        *build_rows(models[2], [1, 2], 2),
        *build_rows(models[3], [1], 3),
    ]
    frame = pd.DataFrame(content, columns=["model", "task_id", "check_index", "passed", "round_checks"])
    corpus = clash_core.score(frame).set_index("model")["corpus"]
    assert list(corpus[models]) == ["other 1"] * 3 + ["other 2"]


@pytest.mark.parametrize("labels", [{}, {"alpha-1": "mine"}])
def test_load_run_with_its_export_shows_once_with_episodes(labels, tmp_path):
    clash_core.verdict_table(RESULTS, labels=labels).to_csv(tmp_path / "export.csv", index=False)
    for paths in ([RESULTS, tmp_path], [tmp_path, RESULTS]):
        collection = clash_core.load(paths)
        assert len(collection.runs) == 2
        assert all(run.episodes for run in collection.runs)
    assert len(load_upload(read_files(tmp_path), load_upload(read_files(RESULTS))).runs) == 2
    assert len(load_upload(read_files(RESULTS), load_upload(read_files(tmp_path))).runs) == 2


def test_upload_run_without_directory_is_duplicate_of_only_one_repeat():
    without_directory = {"run.zip": to_zip(read_files(BETA))}
    first = read_files(BETA, "r01/")
    second = read_files(BETA, "r02/")
    assert len(load_upload(without_directory, load_upload(first)).runs) == 1
    assert len(load_upload(first, load_upload(without_directory)).runs) == 1
    assert len(load_upload(second, load_upload(first, load_upload(without_directory))).runs) == 2
    assert len(load_upload(without_directory | first | second).runs) == 2


def test_load_second_judge_gives_second_grading_of_one_run():
    """It survives an export. The same judge on other episodes gives a second run instead."""
    first = load_upload({"a.jsonl": to_json_lines(build_full_episodes(model="m", judge="one"))})
    regraded = regrade_episodes(build_full_episodes(), model="m", judge="two")
    both = load_upload({"b.csv": build_verdict_rows(regraded, ("model", "judge")).to_csv()}, first)
    assert get_names(both) == ["m", "m (judge two)"]
    assert len(both.runs) == 1
    assert both.gradings[0].checks == first.gradings[0].checks
    for collection in (both, load_upload({"export.csv": export_csv(both)})):
        assert len(collection.runs) == 1
        assert get_repeat_counts(collection) == [1, 1]
    other_episodes = load_upload({"c.jsonl": to_json_lines(build_full_episodes(2, model="m", judge="two"))}, first)
    assert len(other_episodes.runs) == 2
    assert get_repeat_counts(other_episodes) == [1, 1]


def test_load_code_checks_without_judge_belong_to_both_gradings():
    recorded = build_verdict_rows(read_episodes()).assign(model="m")
    regraded = build_verdict_rows(regrade_episodes(read_episodes(), failure_interval=1)).assign(model="m")
    is_judged = recorded["name"].str.contains("semantic")
    one_judge = pd.concat([recorded[~is_judged], recorded[is_judged].assign(judge="x")])
    two_judges = pd.concat([one_judge, regraded[is_judged].assign(judge="y")])
    assert get_pass_counts(two_judges) == [["m (judge x)", 1, 4], ["m (judge y)", 0, 4]]
    assert get_pass_counts(one_judge) == [["m", 1, 4]]


def test_run_ids_and_names_after_add_and_remove_are_stable():
    def build_files(seed):
        """Return the file "v.jsonl" with 20 episodes of model "m", generated from `seed`."""
        return {"v.jsonl": to_json_lines(build_full_episodes(seed, model="m")[:20])}

    one = load_upload(build_files(1))
    three = load_upload(build_files(3), load_upload(build_files(2), one))
    assert get_names(three) == ["m", "m #2", "m #3"]
    assert three.runs[0].id == one.runs[0].id
    remaining = three.remove_runs(get_run_ids(three, "m", "m #2"))
    assert [(run.id, run.name) for run in remaining.runs] == [(three.runs[2].id, "m #3")]
    assert three.rename_runs({three.runs[1].id: "m #3"}).runs[2].name == "m #3"


@pytest.mark.parametrize("zipped", [False, True])
def test_read_episode_returns_steps_unless_file_changed(zipped, tmp_path):
    write_files(tmp_path, {"runs.zip": to_zip(read_files(BETA))} if zipped else read_files(BETA))
    collection = clash_core.load(tmp_path)
    assert get_loaded_steps(collection, collection.runs[0].name, R04) == read_written_steps(BETA, R04)
    write_files(tmp_path, {"runs.zip" if zipped else "access_request_approval_v01.jsonl": "other"})
    with pytest.raises(InputError) as raised:
        read_episode(collection, collection.runs[0], R04)
    assert raised.value.code == "file_changed"


@st.composite
def draw_labeled_runs(draw):
    """Return label names and runs of two models: repeats, equal repeats, regradings, smoke tests and crashes."""
    key = draw(st.sampled_from(["run", "run_id", "repeat", "epoch", "trial"]))
    runs = {}
    for _ in range(draw(st.integers(1, 5))):
        model = draw(st.sampled_from("ab"))
        repeat = draw(st.sampled_from([1, 2, 3]))
        judge = draw(st.sampled_from("xy"))
        effort = draw(st.sampled_from(["low", "high"]))
        seed = draw(st.integers(1, 2))
        round_count = draw(st.sampled_from([3, 12, 12]))
        records = build_full_episodes(seed)[:round_count]
        records = regrade_episodes(records, 2) if judge == "y" else records
        if draw(st.booleans()):
            records[1] = build_crashed_episode(records[1])
        labels = {"model": model, key: repeat, "judge": judge, "effort": effort}
        runs[model, repeat, judge, effort] = [record | labels for record in records]
    return tuple(labels), list(runs.values())


@pytest.mark.slow
@settings(max_examples=40)
@given(draw_labeled_runs(), st.randoms(use_true_random=True))
def test_load_in_any_format_and_order_gives_same_runs_and_paper_table(labeled_runs, random):
    labels, runs = labeled_runs

    def summarize_load(files):
        """Return the run count, the sorted names and the paper table (as JSON) of uploading `files`."""
        collection = load_upload(files)
        assert not collection.load_report.errors
        keys = ["model", "repeats", "rounds", "as_published", "conservative", "as_published_low", "judge", "effort"]
        return len(collection.runs), sorted(get_names(collection)), clash_core.paper_table(collection)[keys].to_json()

    expected = summarize_load({"all.jsonl": to_json_lines(record for run in runs for record in run)})
    random.shuffle(runs)
    for name, write_records in WRITERS.items():
        separate_files = {f"{index}/{name}": write_records(run, labels) for index, run in enumerate(runs)}
        assert summarize_load(separate_files) == expected, name
    name = random.choice(list(WRITERS))
    assert summarize_load({name: WRITERS[name]([record for run in runs for record in run], labels)}) == expected, name
    assert summarize_load({"export.csv": export_csv(load_upload(separate_files))}) == expected


def test_mean_score_with_edited_check_results_uses_new_verdict_and_partial_credit():
    records = read_episodes()
    get_checks(records[0])[4]["passed"] = True
    get_checks(records[1])[0]["score"] = 0.4
    row = score_single_run(load_upload({"m.json": json.dumps(records)}), rounds=[R02, R04])
    r02_score = 1  # its only failed check now has `passed` true, although its `score` is still 0
    r04_score = (5 + 0.4) / 6
    assert math.isclose(row["mean_score"], (r02_score + r04_score) / 2)


def build_anonymous_csv():
    """Return the sample run alpha as a CSV verdict table without run labels or durations to identify it."""
    return build_verdict_rows(read_episodes(), labels=()).to_csv(index=False)


def test_load_equal_verdicts_in_two_directories_stay_two_runs(tmp_path):
    files = dict.fromkeys(["gpt/verdicts.csv", "claude/verdicts.csv"], build_anonymous_csv())
    local = clash_core.load(write_files(tmp_path, files))
    for collection in (local, load_upload(files), load_upload({"export.csv": export_csv(local)})):
        assert sorted(get_names(collection)) == ["claude", "gpt"]
    assert len(load_upload(files, load_upload(files)).runs) == 2


def test_upload_same_file_twice_shows_once(tmp_path):
    files = {"verdicts.csv": build_anonymous_csv()}
    assert len(load_upload(files, load_upload(files)).runs) == 1
    assert len(load_upload(files, clash_core.load(write_files(tmp_path, files))).runs) == 1


def test_upload_file_without_directory_is_duplicate_of_only_one_of_two_equal_runs():
    collection = load_upload({"verdicts.csv": build_anonymous_csv()})
    for directory in ("gpt", "claude"):
        collection = load_upload({f"{directory}/verdicts.csv": build_anonymous_csv()}, collection)
    assert len(collection.runs) == 2


def test_load_export_is_duplicate_of_its_source_but_not_of_equal_run_in_another_directory(tmp_path):
    write_files(tmp_path, dict.fromkeys(["gpt/verdicts.csv", "claude/verdicts.csv"], build_anonymous_csv()))
    write_files(tmp_path, {"export.csv": export_csv(clash_core.load(tmp_path / "gpt"))})
    assert len(clash_core.load([tmp_path / "export.csv", tmp_path / "gpt"]).runs) == 1
    assert len(clash_core.load([tmp_path / "export.csv", tmp_path / "claude"]).runs) == 2


def test_load_unnamed_frames_with_equal_verdicts_stay_two_runs():
    frame = build_verdict_rows(read_episodes(), labels=())
    assert len(clash_core.load([frame, frame.copy()]).runs) == 2


def test_load_equal_file_names_with_different_judges_stay_two_runs():
    frame = build_verdict_rows(read_episodes(), labels=())
    files = {f"{name}/verdicts.csv": frame.assign(judge=name).to_csv(index=False) for name in ("a", "b")}
    assert len(load_upload(files).runs) == 2


@pytest.mark.parametrize(("first_passed", "expected_task_ids"), [(True, ["own_r01"]), (False, [])])
def test_load_replaced_episode_with_provider_error_is_valid_only_if_it_passed(first_passed, expected_task_ids):
    def build_episode(passed, duration_s):
        """Return an episode of the round "own_r01" whose only check is required and has the verdict `passed`."""
        checks = [{"name": "x", "passed": passed, "role": "required"}]
        return {"task_id": "own_r01", "duration_s": duration_s, "metadata": {"check_results": checks}}

    lines = [build_episode(first_passed, 1) | {"provider_impacted": True}, build_episode(False, 2)]
    assert get_replaced_task_ids(load_upload({"m.jsonl": to_json_lines(lines)})) == expected_task_ids


def test_join_retry_after_crash_replaced_valid_episode_keeps_warning():
    first = read_episodes()[0]
    collection = load_upload(
        {"a.jsonl": to_json_lines([*read_episodes(), build_crashed_episode(first)]), "b.jsonl": to_json_lines([first])}
    )
    assert get_replaced_task_ids(collection.join_runs_by_name([["a", "b"]])) == [R02]
    assert "access_request_approval_v01_r02" in score_single_run(collection, join=[["a", "b"]])["note"]


def build_files_with_equal_code_verdicts(first_path, second_path, episodes):
    """Return two files of `episodes` that differ only in judged verdicts."""
    return {first_path: to_json_lines(episodes), second_path: to_json_lines(regrade_episodes(episodes))}


@pytest.mark.parametrize(
    "paths", [("m/r01/a.jsonl", "m/r02/a.jsonl"), ("m/run1/a.jsonl", "m/run2/a.jsonl"), ("seed1.jsonl", "seed2.jsonl")]
)
def test_repeats_with_equal_code_verdicts_are_not_gradings_of_one_run(paths):
    loaded = load_upload(build_files_with_equal_code_verdicts(*paths, build_full_episodes(model="m")))
    for collection in (loaded, load_upload({"export.csv": export_csv(loaded)})):
        assert len(collection.runs) == 2
        assert len(collection.groups) == 1
        assert has_same_episodes(*collection.gradings) is False


def test_load_two_judges_in_numbered_files_gives_one_run():
    episodes = build_full_episodes(model="m", judge="one")
    files = {"1.jsonl": to_json_lines(episodes), "2.jsonl": to_json_lines(regrade_episodes(episodes, judge="two"))}
    assert len(load_upload(files).runs) == 1


@pytest.mark.parametrize(("code_verdict", "expected_run_count"), [(True, 2), (False, 2), (None, 1)])
def test_load_equal_code_verdicts_merge_runs_only_if_they_vary(code_verdict, expected_run_count):
    """Every code-graded check gets `code_verdict`. None keeps the mixed verdicts, which identify a run."""
    episodes = build_full_episodes(model="m")
    for episode in episodes:
        for check in episode["metadata"].get("check_results") or []:
            if code_verdict is not None and "semantic" not in check["name"]:
                check.update(passed=code_verdict, score=float(code_verdict))
    files = build_files_with_equal_code_verdicts("monday.jsonl", "tuesday.jsonl", episodes)
    assert len(load_upload(files).runs) == expected_run_count


def test_second_grading_tables_of_example_repeats_are_empty():
    collection = load_upload(build_example_files())
    context = build_context(collection, {})
    assert build_second_grading_tables(context, context.matrix) == []


@pytest.mark.parametrize("directory", ["a", "z"])  # before and after the model in merge order
def test_load_anonymous_copy_with_named_episodes_and_table_gives_one_run(directory):
    anonymous = [episode | {"duration_s": 1.0 + index} for index, episode in enumerate(read_episodes())]
    episodes = [episode | {"model": "m"} for episode in anonymous]
    files = {
        f"{directory}/episodes.jsonl": to_json_lines(anonymous),
        "named/episodes.jsonl": to_json_lines(episodes),
        "table.csv": build_verdict_rows(episodes).to_csv(index=False),
    }
    assert get_names(load_upload(files)) == ["m"]


def test_read_episode_of_round_joined_from_table_raises_error_naming_round():
    episodes = [episode | {"model": "m"} for episode in read_episodes()]
    table = build_verdict_rows(episodes[2:]).to_csv(index=False)
    collection = load_upload({"a.jsonl": to_json_lines(episodes[:2]), "b.csv": table}).join_runs_by_name([["a", "b"]])
    task_id = episodes[2]["task_id"]
    with pytest.raises(InputError, match=task_id):
        read_episode(collection, collection.runs[0], task_id)


def test_join_retry_of_second_opinions_stays_second_opinion():
    episodes = read_episodes()
    first = load_upload({"m.jsonl": to_json_lines(episodes[:2])}).gradings[0].verdicts
    retry = load_upload({"m.jsonl": to_json_lines(episodes[2:4])}).gradings[0].verdicts
    joined = first.with_second_opinion("judge").with_retry(retry.with_second_opinion("judge"))
    assert joined.second_opinion == "judge"
