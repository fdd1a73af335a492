"""Plans: sizes, precision, costs, harness commands and repeats."""

import json
import math
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.planning import costs
from clash_core.analysis.planning.harness_commands import TASK_DATA_DIRECTORY
from clash_core.analysis.planning.precision import estimate_top_model_rates
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.reference.release import get_bundled_release
from clash_core.reference.sample_order import Sample, get_strata, get_stratum_sizes, recognize_sample
from clash_core.scoring.arrays import Bounds
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.scorer import Scorer
from clash_core.stats.stratified import estimate_stratified_mean
from tests.support.browser import COMMAND
from tests.support.inputs import write_run
from tests.support.results import get_warning_codes
from tests.support.samples import run_cli, run_cli_json

TASK_IDS = get_v8_corpus().task_id
PASSED = np.arange(600) % 4 == 0  # outcomes that are independent of the strata
OPUS_RUN_COST_USD = 2631  # the published cost of a full run of Claude Opus 5


def build_outcomes(model, passed, repeat=1):
    """Return a round-level table of one full v8 run of `model`, with the 600 outcomes `passed`."""
    return pd.DataFrame({"model": model, "run": repeat, "task_id": TASK_IDS, "success": passed})


def compute_plan_row(**arguments):
    """Return the row with the size, half-width and cost of the sample that `plan_sample` plans for `arguments`."""
    return clash_core.plan_sample(table="rows", **arguments).iloc[0]


@pytest.fixture(scope="module")
def logged_run(tmp_path_factory):
    """Return the directory of a run whose logs state that a round of stratum S used (S + 1) million input tokens."""
    directory = write_run(tmp_path_factory.mktemp("runs") / "agent", "agent", seed=1, output_length=0)
    for path in (directory / "log").iterdir():
        records = [json.loads(line) for line in path.read_text().splitlines()]
        for record in records:
            if record["record_type"] == "attempt":
                stratum = get_strata()[get_v8_corpus().position[record["task_id"]]]
                record["response"]["usage_normalized"]["input"] = 1_000_000 * (int(stratum) + 1)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return directory


@pytest.mark.parametrize(("size", "seed"), [(60, 0), (150, 7), (450, 99)])
def test_split_file_of_valid_size_is_recognized_as_that_sample(tmp_path, size, seed):
    clash_core.plan_sample(size, seed, split_file=tmp_path / "split.txt")
    task_ids = (tmp_path / "split.txt").read_text().splitlines()
    assert len(task_ids) == size
    assert recognize_sample(get_v8_corpus().get_positions(task_ids)) == Sample(size, seed)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        *(({"size": size}, "invalid_sample_size") for size in (0, 59, 451, 599, 601, 150.5)),
        ({"seed": 100}, "invalid_sample_seed"),
        ({"size": 150, "precision": 3}, "conflicting_options"),
        ({"precision": math.nan}, "invalid_precision"),
        ({"gain": 3}, "no_baseline"),
        ({"cost_of": "nobody"}, "unknown_run"),
        ({"provider": "other"}, "invalid_option"),
        ({"model": "--limit"}, "invalid_option"),
        ({"out_dir": "a\nb"}, "invalid_option"),
    ],
)
def test_plan_with_invalid_argument_raises_and_writes_nothing(tmp_path, arguments, code):
    with pytest.raises(clash_core.InputError) as error:
        clash_core.plan_sample(split_file=tmp_path / "split.txt", **arguments)
    assert error.value.code == code
    assert list(tmp_path.iterdir()) == []


def test_split_file_that_exists_is_accepted_only_if_identical(tmp_path):
    path = tmp_path / "split.txt"
    for _ in range(2):
        clash_core.plan_sample(60, split_file=path)
    with pytest.raises(clash_core.InputError) as error:
        clash_core.plan_sample(61, split_file=path)
    assert error.value.code == "output_exists"
    assert len(path.read_text().splitlines()) == 60


def test_precision_selects_the_smallest_sufficient_size():
    row = compute_plan_row(precision=3)
    assert row["half_width"] <= 0.03
    assert compute_plan_row(size=int(row["sample_size"]) - 1)["half_width"] > 0.03


def test_precision_finer_than_any_sample_allows_plans_a_full_run():
    frame = clash_core.plan_sample(precision=0.2)
    assert sorted(frame["task_id"]) == list(TASK_IDS)
    assert "precision_needs_full_run" in get_warning_codes(frame)


def test_expected_width_matches_the_estimator_on_the_best_published_models():
    gradings = get_bundled_gradings()
    passed = Scorer(gradings).compute_outcomes(get_named_policy()).passed.low.reshape(len(gradings), -1)
    passed = passed[np.argsort(-passed.sum(axis=1))]
    half_widths = []
    for seed in range(20):
        values = np.where(np.isin(np.arange(600), Sample(150, seed).positions), passed, np.nan)
        interval = estimate_stratified_mean(Bounds(values, values), get_strata()).interval
        half_widths.append((interval.high - interval.low) / 2)
    # The strata were built from these models, so their intervals are a little narrower than a new model's.
    assert 0 < compute_plan_row()["half_width"] - np.mean(half_widths, axis=0)[:3].mean() < 0.005
    own_row = compute_plan_row(data=build_outcomes("own", passed[0] == 1))
    assert own_row["half_width"] == pytest.approx(np.mean(half_widths, axis=0)[0], abs=0.002)


def test_plan_answer_outcomes_independent_of_strata_explains_the_wider_interval():
    """The explanation gives the baseline's Pass Rates in the two lowest strata and in the others."""
    answer = clash_core.plan_sample(data=build_outcomes("agent", PASSED)).attrs["answer"]
    is_low_stratum = get_strata() < 2
    assert f"{PASSED[~is_low_stratum].mean():.1%} of those and {PASSED[is_low_stratum].mean():.1%}" in answer


def test_plan_answer_outcomes_determined_by_strata_has_no_explanation_of_a_wider_interval():
    answer = clash_core.plan_sample(data=build_outcomes("agent", get_strata() > 3)).attrs["answer"]
    assert "agent" not in answer


def test_half_width_outcomes_independent_of_strata_exceeds_that_of_a_uniform_sample():
    row = compute_plan_row(data=build_outcomes("agent", PASSED))
    assert row["half_width"] > row["uniform_half_width"]


@pytest.mark.parametrize("arguments", [{"cost_of": "Claude Opus 5"}, {"model": "claude-opus-5"}])
def test_cost_of_published_model_is_proportional_to_sample_size(arguments):
    row = compute_plan_row(**arguments)
    assert row["cost_usd"] == pytest.approx(OPUS_RUN_COST_USD * 150 / 600)
    assert not row["cost_is_weighted"]


def test_cost_without_a_model_is_the_published_range():
    row = compute_plan_row(size=600)
    assert math.isnan(row["cost_usd"])
    assert (row["cost_usd_min"], row["cost_usd_max"]) == pytest.approx((32, 3003))


def test_cost_of_loaded_run_is_weighted_by_tokens(logged_run):
    row = compute_plan_row(data=logged_run, prices={"agent": (2, 0)})
    sampled_rounds_by_stratum = [24, 32, 18, 22, 37, 17]
    million_tokens_by_stratum = range(1, 7)
    assert row["cost_usd"] == pytest.approx(2 * np.dot(sampled_rounds_by_stratum, million_tokens_by_stratum))
    assert row["cost_is_weighted"]


def test_cost_of_loaded_run_without_price_is_unknown(logged_run):
    assert math.isnan(compute_plan_row(data=logged_run, cost_of="agent")["cost_usd_min"])


def test_next_stage_cost_of_rounds_without_token_usage_is_the_mean_of_their_stratum(logged_run):
    """The next stage is the 150 rounds that extend a sample of 150 to 300."""
    context = build_context(clash_core.load(logged_run, tokens=True), {}, {"agent": (1, 0)})
    for position in Sample(600, 0).positions[150:]:
        context.gradings[0].run.usage.pop(TASK_IDS[position], None)
    stage = costs.estimate_next_stage(context, context.gradings, Sample(150, 0))
    assert stage.size == 300
    assert stage.cost_usd == pytest.approx((get_strata()[Sample(300, 0).positions[150:]] + 1).sum())


@pytest.mark.parametrize(
    ("key", "round_count", "resume_flag"),
    [
        ("run", 150, "--resume-trajectories"),
        ("extend", 300, "--resume-trajectories"),
        ("retry_provider_errors", 150, "--retry-provider-failures-only"),
    ],
)
def test_printed_command_in_a_shell_passes_literal_arguments_and_its_split(tmp_path, key, round_count, resume_flag):
    model = "it's $(a) `model`; *"
    split_directory = tmp_path / TASK_DATA_DIRECTORY / "datasets"
    split_directory.mkdir(parents=True)
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/train_and_eval.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (tmp_path / "clash-audit").write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
    (tmp_path / "clash-audit").chmod(0o755)
    search_path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    frame = clash_core.plan_sample(split_file=tmp_path / "my $ids.txt", provider="openai", model=model, out_dir="a b")
    commands = frame.attrs["commands"]

    script = f"{commands['run']} > /dev/null && {commands[key]}"
    output = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": search_path})
    arguments = json.loads(output)
    values = dict(pairwise(arguments))
    assert values["--model"] == model
    assert values["--out-dir"] == "a b"
    assert values["--llm-max-tokens"] == "32768"
    assert values["--openai-max-image-edge"] == "2576"
    assert [flag for flag in arguments if flag.startswith(("--resume", "--retry", "--clean"))] == [resume_flag]
    split = (split_directory / f"{values['--split']}.txt").read_text().splitlines()
    assert split == list(TASK_IDS[Sample(round_count, 0).positions])


def test_split_file_named_like_an_upstream_split_does_not_replace_it(tmp_path):
    command = clash_core.plan_sample(split_file=tmp_path / "total.txt").attrs["commands"]["run"]
    assert "datasets/total.txt" not in command


def test_plan_with_provider_anthropic_warns_of_missing_images():
    assert get_warning_codes(clash_core.plan_sample(provider="anthropic", model="m")) == ["provider_sends_no_images"]


def test_required_repeats_with_one_baseline_run_use_published_noise():
    """The gain is attainable if it is equal in every domain (row 0), and not if it varies by domain (row 1)."""
    table = clash_core.plan_sample(data=build_outcomes("agent", PASSED), gain=2, table="repeats")
    # The two published repeats differ in 69 rounds, and 2.954 is the sum of the t quantiles for level and power.
    assert table["required_repeats"][0] == 5  # 2.954² x 69 / 600² / 0.02² = 4.2
    assert list(table["is_attainable"]) == [True, False]
    assert table["detectable_limit"][1] > 0.02


def test_required_repeats_with_two_baseline_runs_use_their_observed_noise():
    runs = [build_outcomes("agent", PASSED), build_outcomes("agent", PASSED ^ (np.arange(600) < 150), repeat=2)]
    table = clash_core.plan_sample(data=pd.concat(runs), gain=2, table="repeats", cost_of="Claude Opus 5")
    assert table["required_repeats"][0] == 10  # 2.954² x 150 / 600² / 0.02² = 9.1
    assert table["cost_usd"][0] == pytest.approx((10 + 8) * OPUS_RUN_COST_USD)  # the baseline has 2 of its 10


def test_required_repeats_gain_concentrated_in_two_domains_is_unattainable():
    """Only the last row assumes that the gain varies by domain as it does between the loaded groups."""
    runs = [build_outcomes("agent", PASSED), build_outcomes("variant", PASSED | (np.arange(600) < 60))]
    table = clash_core.plan_sample(data=pd.concat(runs), baseline="agent", gain=7.5, table="repeats")
    assert list(table["is_attainable"]) == [True, True, False]


def test_plan_command_writes_the_split_that_its_json_lists(tmp_path):
    result = run_cli_json("plan", "--size", 600, "--split-file", tmp_path / "all.txt")
    assert [row["task_id"] for row in result["rounds"]] == (tmp_path / "all.txt").read_text().splitlines()
    assert "extend" not in result["commands"]


def test_plan_command_with_unrecognized_size_exits_2_and_names_the_alternatives():
    process = run_cli("plan", "--size", 500)
    assert process.returncode == 2
    assert "450" in process.stderr


@pytest.mark.parametrize(("policy", "expected"), [("as_published", 3.7), ("conservative", 5.1), ("upper_bound", 6.8)])
def test_half_width_without_baseline_depends_on_policy(policy, expected):
    assert 100 * compute_plan_row(policy=policy)["half_width"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("policy", POLICIES)
def test_top_model_rates_under_named_policy_are_near_upstream_rates(policy):
    _, rates = estimate_top_model_rates(get_named_policy(policy))
    upstream_percents = sorted(get_bundled_release().sensitivity[policy].pass_percent.values())[-3:]
    assert 100 * np.average(rates, weights=get_stratum_sizes()) == pytest.approx(np.mean(upstream_percents), abs=2.5)
