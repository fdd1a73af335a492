"""Topics on groups, against a baseline, and on samples."""

import re

import numpy as np
import pytest

import clash_core
from clash_core.analysis.behaviors import detection
from clash_core.analysis.options import build_context
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.examples.episodes import build_example_files
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import Sample
from clash_core.rendering.charts.plots import build_chart
from clash_core.runs.trajectories import read_episode
from tests.support.runs import build_crashed_episode, build_full_episodes
from tests.support.samples import to_json_lines, write_files

REPEATS = [f"skip-assets/r0{number}" for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The directory of the synthetic example, whose groups include "baseline" and "skip-assets"."""
    return write_files(tmp_path_factory.mktemp("example"), build_example_files()) / "example"


@pytest.fixture(scope="module")
def example_context(example_directory):
    """The context of the example's groups, compared with "baseline". "skip-assets" regresses in the family F3."""
    collection = clash_core.load(example_directory)
    return build_context(collection, {"baseline": "baseline"})


@pytest.fixture(scope="module")
def sample_context(tmp_path_factory):
    """The context of "candidate", a sample of 150 rounds, and "full", a full run. Neither has steps."""
    directory = tmp_path_factory.mktemp("sample")
    sample_ids = set(get_v8_corpus().task_id[Sample(150, 0).positions])
    episodes = build_full_episodes(2, model="candidate", effort="high")
    sample_episodes = [episode for episode in episodes if episode["task_id"] in sample_ids]
    full_episodes = build_full_episodes(1, model="full", effort="high")
    write_files(directory, {"a/llm.jsonl": to_json_lines(sample_episodes), "b/llm.jsonl": to_json_lines(full_episodes)})
    return build_context(clash_core.load(directory), {}).replace_settings(published="context")


def test_failures_group_that_skips_assets_lists_asset_family_first(example_context):
    result = analyze_topic("failures", example_context, "skip-assets")
    changes = result.tables[0].frame
    assert changes["family"][0] == "F3"
    assert list(changes["family"][changes["advice"] != ""]) == ["F3"]
    assert changes["advice"][0] in result.answer
    assert result["fixes"].frame["family"][0] == "F3"


def test_failures_without_focus_lists_regressed_group_first(example_context):
    first_row = analyze_topic("failures", example_context)["changes"].frame.iloc[0]
    assert first_row["model"] == "skip-assets"
    assert first_row["family"] == "F3"


def test_failures_of_baseline_has_no_changes_table(example_context):
    assert [table.key for table in analyze_topic("failures", example_context, "baseline").tables] == ["rows", "fixes"]


@pytest.mark.parametrize(
    ("topic", "index_key", "value_key"),
    [
        ("failures", "cause", "rounds"),
        ("behaviors", "behavior", "rounds"),
        ("families", "family", "failed"),
        ("checks", "graded_by", "required"),
        ("stops", "ending", "rounds"),
        ("domains", "domain", "pass_rate"),
        ("suspects", "family", "blocks"),
    ],
)
def test_topic_group_equals_mean_of_its_repeats(example_context, topic, index_key, value_key):
    def compute_totals(name):
        """Return the sums of `value_key` by `index_key` for the run or group `name`."""
        return analyze_topic(topic, example_context, name)["rows"].frame.groupby(index_key)[value_key].sum()

    repeat_totals = list(map(compute_totals, REPEATS))
    for key, value in compute_totals("skip-assets").items():
        assert value == pytest.approx(np.mean([totals.get(key, 0) for totals in repeat_totals]))


@pytest.mark.parametrize("topic", TOPICS)
def test_topic_group_is_named_instead_of_its_repeats(example_context, topic):
    result = analyze_topic(topic, example_context, "skip-assets")
    assert "skip-assets" in result.answer
    assert not set(result["rows"].columns.get("model", ())) & set(REPEATS)
    build_chart(TOPICS[topic].build_plot(result))


@pytest.mark.parametrize("topic", ["failures", "families", "suspects"])
def test_topic_counts_are_labelled_as_means_only_for_a_group(example_context, topic):
    group_result = analyze_topic(topic, example_context, "skip-assets")
    run_result = analyze_topic(topic, example_context, REPEATS[0])
    assert "(mean per run)" in group_result.answer
    assert "mean per run" in " ".join(group_result["rows"].notes)
    assert "mean per run" not in " ".join([run_result.answer, *run_result["rows"].notes])


def test_failures_counts_of_several_groups_are_labelled_as_sums_of_means(example_context):
    result = analyze_topic("failures", example_context)
    assert f"{len(example_context.groups)} groups (sum of each group's mean per run)" in result.answer
    assert "sum of each group's mean per run" in result["fixes"].summary


@pytest.mark.parametrize("topic", ["failures", "families", "checks", "stops", "domains", "suspects"])
def test_topic_answer_counts_averaged_rows_as_groups(example_context, topic):
    answer = analyze_topic(topic, example_context.replace_settings(average_repeats=True)).answer
    assert re.findall(r"(\d+) (run|group)s", answer) == [(str(len(example_context.groups)), "group")]


def test_behaviors_rates_equal_direct_count(example_context):
    passes_by_asset_opened = {True: [], False: []}
    for grading in example_context.find_gradings("skip-assets"):
        for task_id in grading.rounds.task_id:
            steps = read_episode(example_context.collection, grading.run, task_id).steps
            has_opened = any(step.action.startswith("asset open") for step in steps)
            passes_by_asset_opened[has_opened].append(
                bool(grading.rounds.recorded_success[grading.get_round_row(task_id)])
            )
    rows = analyze_topic("behaviors", example_context, "skip-assets")["rows"].frame.set_index("behavior")
    baseline_rows = analyze_topic("behaviors", example_context, "baseline")["rows"].frame.set_index("behavior")
    row = rows.loc["no_image_opened"]
    assert row["rounds"] == pytest.approx(len(passes_by_asset_opened[False]) / len(REPEATS))
    assert row["pass_rate_with"] == pytest.approx(np.mean(passes_by_asset_opened[False]))
    assert row["pass_rate_without"] == pytest.approx(np.mean(passes_by_asset_opened[True]))
    assert row["change"] == pytest.approx(row["share"] - baseline_rows["share"]["no_image_opened"])


def test_behaviors_example_of_protocol_left_open_is_step_that_opened_it(example_context):
    row = (
        analyze_topic("behaviors", example_context, "baseline")["rows"]
        .frame.set_index("behavior")
        .loc["protocol_left_open"]
    )
    run = example_context.find_grading(row["example_runs"][0]).run
    step = read_episode(example_context.collection, run, row["examples"][0]).steps[row["example_steps"][0]]
    assert step.action.startswith(("lock acquire", "booking hold", "deploy request", "approval request"))


def test_behaviors_policy_switch_reads_no_steps_again(example_directory, monkeypatch):
    context = build_context(clash_core.load(example_directory / "baseline"), {})
    progress = []
    analyze_topic("behaviors", context, progress=lambda *counts: progress.append(counts))
    assert progress[-1] == (108, 108)  # episodes read, and their total
    monkeypatch.delattr(detection, "visit_episodes")  # a second read would raise
    context.cache.clear()
    assert analyze_topic("behaviors", context.replace_settings("conservative")).tables


def test_behaviors_run_without_steps_has_warning_and_no_behavior_rows(sample_context):
    result = analyze_topic("behaviors", sample_context, "full")
    assert result["rows"].row_count == 0
    assert result["reasons"].row_count > 0
    assert "no_steps" in [warning.code for warning in result.warnings]


def test_behaviors_crash_and_missing_exit_codes_are_unknown(tmp_path):
    first, second = (episode | {"trajectory": [{"action": "asset list"}]} for episode in build_full_episodes()[:2])
    write_files(tmp_path, {"llm.jsonl": to_json_lines([first, build_crashed_episode(second)])})
    rows = clash_core.analyze("behaviors", tmp_path).set_index("behavior")
    assert list(rows.loc["no_image_opened", ["share_min", "share_max", "unknown_rounds"]]) == [0.5, 1, 1]
    assert np.isnan(rows["rounds"]["command_errors"])


def test_analyze_function_accepts_group_and_baseline(example_directory):
    changes = clash_core.analyze("failures", example_directory, run="skip-assets", baseline="baseline", table="changes")
    assert changes["family"][0] == "F3"


@pytest.mark.parametrize("topic", TOPICS)
def test_topic_with_focus_on_sample_warns_and_omits_full_runs(sample_context, topic):
    result = analyze_topic(topic, sample_context, "candidate")
    assert "describes_sample" in [warning.code for warning in result.warnings]
    assert set(result["rows"].columns.get("model", ())) <= {"candidate"}
    build_chart(TOPICS[topic].build_plot(result))


@pytest.mark.parametrize("topic", ["bands", "families", "judges"])
def test_topic_without_focus_skips_sample_among_full_runs(sample_context, topic):
    result = analyze_topic(topic, sample_context)
    assert "candidate" not in set(result["rows"].columns["model"])
    assert "samples_separated" in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("topic", ["judges", "effort"])
def test_topic_overall_rate_of_sample_is_its_estimate(sample_context, topic):
    estimate = sample_context.restrict_to_named_rows(["candidate"]).matrix.pass_rate.low[0]
    assert analyze_topic(topic, sample_context, "candidate")["rows"].columns["pass_rate"][0] == pytest.approx(estimate)
