"""The topic `failures` on repeats, and on runs that lack verdicts or check names.

Its table `fixes` has, by family, the rounds that a run would gain by passing every check of that family.
Its table `changes` compares each family with the baseline.
"""

import pandas as pd

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.topics import analyze_topic
from tests.support.runs import build_crashed_episode, build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import to_json_lines


def build_run_table(seed, **labels):
    """Return the verdict table of the full synthetic run with `seed`, with a column for each of `labels`."""
    return build_verdict_rows(build_full_episodes(seed, **labels), tuple(labels))


def analyze_failures(directory, tables, focus="", **options):
    """Add `tables` to `directory` as CSV files, load it, and return the `failures` result for the run `focus`."""
    for index, table in enumerate(tables):
        table.to_csv(directory / f"{index}.csv", index=False)
    return analyze_topic("failures", build_context(clash_core.load(directory), options), focus)


def test_failures_undecided_rounds_of_a_group_are_a_mean_per_run(tmp_path):
    tables = [build_run_table(seed, model="agent", run=f"r0{seed}") for seed in (1, 2)]
    for table, round_slice in zip(tables, (slice(0, 4), slice(4, 10)), strict=True):
        undecided_task_ids = table["task_id"].unique()[round_slice]
        table["passed"] = table["passed"].astype(object).mask(table["task_id"].isin(undecided_task_ids))
    assert "not counted here: 5 rounds (mean per run)" in analyze_failures(tmp_path, tables, "agent").answer


def test_failures_run_without_check_verdicts_is_named_as_not_compared(tmp_path):
    baseline = build_run_table(1, model="base")
    outcomes = pd.DataFrame({"model": "outcomes", "task_id": baseline["task_id"].unique(), "success": False})
    result = analyze_failures(tmp_path, [baseline, build_run_table(2, model="similar"), outcomes], baseline="base")
    assert set(result["changes"].frame["model"]) == {"similar"}
    assert "The changes of outcomes against base are not known" in result.answer


def test_fixes_one_of_two_repeats_entirely_crashed_halves_rounds_gained(tmp_path):
    episodes = build_full_episodes(1, model="agent", run="r01")
    crashes = [build_crashed_episode(episode, run="r02") for episode in episodes]
    for name, records in (("r01", episodes), ("r02", crashes)):
        (tmp_path / f"{name}.jsonl").write_text(to_json_lines(records))
    group_gains = analyze_failures(tmp_path, [], "agent")["fixes"].frame["rounds_gained"]
    run_gains = clash_core.analyze("failures", tmp_path / "r01.jsonl", table="fixes")["rounds_gained"]
    assert run_gains.sum() > 0
    assert group_gains.tolist() == (run_gains / 2).tolist()


def test_fixes_run_without_check_names_is_named_as_not_counted(tmp_path):
    tables = [build_run_table(1, model="named"), build_run_table(2, model="anonymous").drop(columns="name")]
    fixes = analyze_failures(tmp_path, tables)["fixes"]
    assert set(fixes.frame["model"]) == {"named"}
    assert "anonymous" in " ".join(fixes.notes)


def test_fixes_failure_reason_counts_of_a_group_are_labelled_as_sums_over_repeats(tmp_path):
    tables = [build_run_table(seed, model="agent", run=f"r0{seed}") for seed in (1, 2)]
    fixes = analyze_failures(tmp_path, tables, "agent")["fixes"]
    row = fixes.frame.set_index("family").loc["F3"]
    assert row["commonest"] == f"not opened ({2 * row['failed']:.0f})"
    assert "counted over all repeats" in " ".join(fixes.notes)


def test_fixes_regression_in_unnamed_checks_blames_no_other_family(tmp_path):
    baseline = build_run_table(1, model="base")
    is_asset_check = baseline["name"].str.contains("asset", na=False)
    candidate = baseline.assign(
        model="candidate",
        passed=baseline["passed"].mask(is_asset_check, False),
        name=baseline["name"].mask(is_asset_check),
    )
    result = analyze_failures(tmp_path, [baseline, candidate], "candidate", baseline="base")
    assert result["changes"].frame["family"].tolist() == ["F3"]
    assert "worse than in the baseline" not in result["fixes"].summary


def test_failures_run_with_second_grading_has_same_name_in_changes_and_fixes(tmp_path):
    episodes = build_full_episodes(2, model="agent", judge_model="first")
    runs = [build_full_episodes(1, model="base"), episodes, regrade_episodes(episodes, judge_model="second")]
    for index, records in enumerate(runs):
        (tmp_path / f"{index}.jsonl").write_text(to_json_lines(records))
    result = analyze_failures(tmp_path, [], "agent (judge first)", baseline="base")
    assert set(result["changes"].frame["model"]) == set(result["fixes"].frame["model"])
    assert "not known" not in result.answer
