"""The gate's exit codes, its interval and its Markdown comment.

The exit code is 0 for a pass, 1 for a regression, and 2 for an unknown outcome or unusable input.
"""

import json
from statistics import NormalDist, fmean, pstdev

import pytest

from benchmarks.gate_errors import Scenario, simulate_scenario
from tests.support.runs import build_crashed_episode, build_full_episodes
from tests.support.samples import ALPHA, RESULTS, get_checks, run_cli, to_json_lines, write_files

BASELINE = build_full_episodes(1)


def is_passed(episode):
    """Return whether `episode` has check results and passes every required check."""
    if "check_results" not in episode["metadata"]:
        return False
    return all(check["passed"] for check in get_checks(episode) if check["role"] == "required")


def fail_checks(episode, predicate=lambda check: True, **overrides):
    """Return `episode` with the checks that match `predicate` failed and updated with `overrides`."""
    checks = [
        check | {"passed": False, "score": 0.0} | overrides if predicate(check) else check
        for check in episode["metadata"].get("check_results", [])
    ]
    return episode | {"metadata": {"check_results": checks}, "success": None, "score": None}


def transform_passes(transform, count=40):
    """Return `BASELINE` with `transform` applied to its first `count` passes, which lie in a few domains."""
    task_ids = [episode["task_id"] for episode in BASELINE if is_passed(episode)][:count]
    return [transform(episode) if episode["task_id"] in task_ids else episode for episode in BASELINE]


def drop_crashes(episodes):
    return [episode for episode in episodes if not episode["error"]]


def run_gate_command(directory, new, *options, old=BASELINE):
    """Write the episodes `new` (without None) and `old` under `directory`, and return the completed command."""
    write_files(directory, {"new/run.jsonl": to_json_lines(filter(None, new)), "old/run.jsonl": to_json_lines(old)})
    return run_cli("gate", directory / "new", "--baseline", directory / "old", *options)


def test_gate_drop_in_few_domains_is_regression_by_paired_interval(tmp_path):
    old = drop_crashes(BASELINE)
    new = drop_crashes(transform_passes(fail_checks))
    completed = run_gate_command(tmp_path, new, "--format", "json", old=old)
    output = json.loads(completed.stdout)
    differences = [is_passed(after) - is_passed(before) for before, after in zip(old, new, strict=True)]
    mean = fmean(differences)
    half_width = NormalDist().inv_cdf(0.975) * pstdev(differences) / len(differences) ** 0.5
    assert completed.returncode == 1
    assert output["outcome"] == "regression"
    assert output["difference"] == pytest.approx(mean)
    assert output["ci_low"] == pytest.approx(mean - half_width)
    assert output["ci_high"] == pytest.approx(mean + half_width)
    assert run_gate_command(tmp_path, new, "--max-drop", "5", old=old).returncode == 0


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (build_crashed_episode, "Crashed"),
        (lambda episode: None, "Not supplied"),
        (lambda episode: fail_checks(episode) | {"provider_impacted": True}, "Provider error"),
        (lambda episode: fail_checks(episode, ok=False), "Grader error"),
    ],
    ids=["crash", "missing round", "provider error", "grader error"],
)
def test_gate_rounds_with_external_errors_are_undecided_and_listed(tmp_path, transform, reason):
    completed = run_gate_command(tmp_path, transform_passes(transform))
    first_round = next(episode["task_id"] for episode in BASELINE if is_passed(episode)).removeprefix("conflict_vlm_")
    assert completed.returncode == 2
    assert completed.stdout.startswith("**Unknown")
    assert completed.stdout.count(reason) >= 40
    assert first_round.replace("_", "\\_") in completed.stdout
    assert run_gate_command(tmp_path, transform_passes(transform, count=1)).returncode == 0


def test_gate_run_against_itself_passes():
    assert run_cli("gate", ALPHA, "--baseline", ALPHA).returncode == 0


def test_gate_failures_where_baseline_crashed_are_unknown(tmp_path):
    assert (
        run_gate_command(
            tmp_path, transform_passes(fail_checks), old=transform_passes(build_crashed_episode)
        ).returncode
        == 2
    )


def test_gate_rerun_failing_asset_checks_names_asset_family_first(tmp_path):
    new = [
        episode if episode["error"] else fail_checks(episode, lambda check: "assets" in check["name"])
        for episode in build_full_episodes(2)
    ]
    completed = run_gate_command(tmp_path, new)
    lines = completed.stdout.splitlines()
    assert completed.returncode == 1
    assert "F3 asset opened" in lines[2]
    assert "80% power" in completed.stdout
    assert len(lines) < 40


def test_gate_other_corpus_is_unknown_without_statistics(tmp_path):
    new = [episode | {"metadata": {"check_results": get_checks(episode)[:-1]}} for episode in drop_crashes(BASELINE)]
    output = json.loads(run_gate_command(tmp_path, new, "--format", "json").stdout)
    assert output["outcome"] == "unknown"
    assert output["difference"] is None
    assert output["ci_low"] is None


def test_gate_single_shared_round_exits_2(tmp_path):
    assert run_gate_command(tmp_path, BASELINE[:1], old=BASELINE[:1]).returncode == 2


def test_gate_path_with_two_runs_exits_2():
    completed = run_cli("gate", RESULTS, "--baseline", ALPHA)
    assert completed.returncode == 2
    assert "2 runs" in completed.stderr


def test_gate_simulated_reruns_have_stated_false_alarm_rate_and_power():
    false_alarm_rate, detectable_drop = simulate_scenario(Scenario(), true_drop=0, trial_count=1500)
    power, _ = simulate_scenario(Scenario(), detectable_drop, trial_count=1500)
    assert false_alarm_rate < 0.04
    assert 0.78 < power < 0.92


def test_gate_no_decided_round_has_no_detectable_drop(tmp_path):
    crashed = [build_crashed_episode(episode) for episode in BASELINE]
    assert json.loads(run_gate_command(tmp_path, crashed, "--format", "json").stdout)["detectable"] is None
    assert "80%" not in run_gate_command(tmp_path, crashed).stdout


def test_gate_low_baseline_rate_with_all_rounds_decided_does_not_blame_undecided_rounds(tmp_path):
    episodes = drop_crashes(map(fail_checks, BASELINE))
    output = run_gate_command(tmp_path, episodes, old=episodes).stdout
    assert "80%" not in output  # no drop is detectable with 80% power from a Pass Rate of 0
    assert "decided" not in output


@pytest.mark.parametrize(("first_attempt", "expected_code"), [(fail_checks, 2), (build_crashed_episode, 0)])
def test_gate_retried_rounds_are_undecided_only_if_first_attempt_was_graded(first_attempt, expected_code, tmp_path):
    baseline = [episode for episode in BASELINE if is_passed(episode)][:40]
    completed = run_gate_command(tmp_path, [*map(first_attempt, baseline), *baseline], old=baseline)
    assert completed.returncode == expected_code
    assert ("best of two" in completed.stdout) == (expected_code == 2)


def write_groups(directory, **episodes_by_group):
    """Write each group's runs, given as lists of episodes, to `directory`/GROUP/rNN."""
    files = {
        f"{group}/r{index:02}/run.jsonl": to_json_lines(episodes)
        for group, runs in episodes_by_group.items()
        for index, episodes in enumerate(runs, start=1)
    }
    write_files(directory, files)


def run_gate_json(path, baseline):
    """Return the parsed JSON output of `gate` on `path` against `baseline`, whatever its exit code."""
    return json.loads(run_cli("gate", path, "--baseline", baseline, "--format", "json").stdout)


def test_gate_groups_by_path_or_name_are_averaged_per_round(tmp_path):
    runs = [build_full_episodes(seed, skill)[::10] for seed, skill in enumerate([1.5, 1.5, 1.5, -1, -1])]
    clean_runs = [[episode | {"provider_impacted": False} for episode in run] for run in runs]
    write_groups(tmp_path, main=clean_runs[:3], tonight=clean_runs[3:])
    by_path = run_gate_json(tmp_path / "tonight", tmp_path / "main")
    by_name = run_gate_json(tmp_path, "main")
    rates = [fmean(map(is_passed, run)) for run in runs]
    assert by_path["outcome"] == "regression"
    assert by_path["baseline_repeats"] == 3
    assert by_path["new_repeats"] == 2
    assert by_path["difference_min"] - 1e-9 <= fmean(rates[3:]) - fmean(rates[:3]) <= by_path["difference_max"] + 1e-9
    assert by_path["difference_max"] - by_path["difference_min"] < 0.05
    assert by_name["ci_high"] == pytest.approx(by_path["ci_high"])


def test_gate_crashes_in_one_repeat_widen_range_by_their_share_of_episodes(tmp_path):
    """Four crashes among the 80 episodes of two repeats lower the minimum difference by 4/80."""
    passes = [episode for episode in BASELINE if is_passed(episode)][:40]
    reruns = [[episode | {"steps": steps} for episode in passes] for steps in (11, 12)]
    write_groups(tmp_path, old=[passes], new=[reruns[0], [*map(build_crashed_episode, reruns[1][:4]), *reruns[1][4:]]])
    output = run_gate_json(tmp_path / "new", tmp_path / "old")
    assert output["difference_min"] == pytest.approx(-4 / 80)
    assert output["difference_max"] == pytest.approx(0)


def test_gate_several_candidates_need_the_run_option(tmp_path):
    runs = [build_full_episodes(seed)[::10] for seed in range(3)]
    write_groups(tmp_path, main=runs[:1], first=runs[1:2], second=runs[2:])
    assert run_cli("gate", tmp_path, "--baseline", "main").returncode == 2
    assert run_cli("gate", tmp_path, "--baseline", "main", "--run", "main").returncode == 2
    assert "second (new)" in run_cli("gate", tmp_path, "--baseline", "main", "--run", "second").stdout


@pytest.mark.parametrize(
    "scenario",
    [Scenario(3, 3), Scenario(3, 1), Scenario(1, 3), Scenario(sample_size=150)],
    ids=["3 and 3 repeats", "3 baseline repeats", "3 new repeats", "sample"],
)
def test_gate_simulated_repeats_and_samples_keep_false_alarm_rate_and_power(scenario):
    false_alarm_rate, detectable_drop = simulate_scenario(scenario, true_drop=0, trial_count=600)
    assert false_alarm_rate < 0.045
    assert simulate_scenario(scenario, detectable_drop, trial_count=150).alarm_rate > 0.75
