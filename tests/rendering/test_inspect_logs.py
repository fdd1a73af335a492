"""Inspect AI's own reader reads the exported logs."""

import math
import re

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log

import clash_core
from clash_core.analysis.options import build_context
from clash_core.rendering.exports.inspect_logs import iterate_log_files
from tests.support.samples import (
    ALPHA,
    R02,
    RESULTS,
    V02,
    read_episodes,
    read_written_steps,
    run_cli,
    to_json_lines,
    write_files,
)
from tests.support.tables import build_sample_table, build_undecided_table


def read_logs(directory):
    """Return the logs that Inspect finds in `directory`, by run name."""
    logs = map(read_eval_log, list_eval_logs(str(directory)))
    return {log.eval.model: log for log in logs}


def export_logs(data, directory, **options):
    """Export `data` under `options` to `directory`, and return its logs by run name."""
    context = build_context(clash_core.load(data), options)
    return read_logs(write_files(directory, dict(iterate_log_files(context))))


def get_metrics(log):
    """Return the metric values of the first score in the Inspect `log`, by name."""
    return {name: metric.value for name, metric in log.results.scores[0].metrics.items()}


def get_sample(log, task_id):
    """Return the Inspect sample, which is one episode, of the round `task_id` in `log`."""
    return next(sample for sample in log.samples if sample.id == task_id)


def test_export_command_under_policy_writes_one_scored_log_per_run(tmp_path):
    process = run_cli("export", RESULTS, "--to", "inspect", "--policy", "conservative", "-o", tmp_path / "logs")
    assert process.returncode == 0, process.stderr
    logs = read_logs(tmp_path / "logs")
    assert {name: get_metrics(log)["mean"] for name, log in logs.items()} == {"alpha-1": 0.75, "beta-2": 0.25}
    assert sorted(sample.scores["passed"].value for sample in logs["alpha-1"].samples) == ["C", "C", "C", "I"]


def test_log_of_harness_run_has_steps_as_messages_and_checks_as_scores(tmp_path):
    sample = get_sample(export_logs(ALPHA, tmp_path)["alpha-1"], R02)
    commands = [message.tool_calls[0].arguments["cmd"] for message in sample.messages if message.role == "assistant"]
    assert commands == [step[0] for step in read_written_steps(ALPHA, R02)]
    (episode,) = (episode for episode in read_episodes() if episode["task_id"] == R02)
    expected = ["C" if check["passed"] else "I" for check in episode["metadata"]["check_results"]]
    assert [score.value for name, score in sample.scores.items() if name.startswith("check_")] == expected


def test_log_with_undecided_round_leaves_it_unscored(tmp_path):
    log = export_logs(build_undecided_table(), tmp_path)["mine"]
    scores = get_sample(log, V02).scores
    assert math.isnan(scores["passed"].value)
    assert math.isnan(scores["check_01"].value)
    assert get_metrics(log) == pytest.approx({"mean": math.nan, "min": 0, "max": 1}, nan_ok=True)


def test_log_of_sampled_run_has_estimate_and_no_raw_rate(tmp_path):
    metrics = get_metrics(export_logs(build_sample_table(), tmp_path)["sampled"])
    assert list(metrics) == ["estimate", "ci_low", "ci_high"]
    assert metrics["estimate"] == clash_core.score(build_sample_table())["estimated_pass_rate"].item()


def test_log_with_inapplicable_policy_has_no_rate_and_no_failure(tmp_path):
    log = export_logs(build_sample_table(), tmp_path, policy="conservative")["sampled"]
    assert get_metrics(log) == pytest.approx({"estimate": math.nan}, nan_ok=True)
    assert all(math.isnan(sample.scores["passed"].value) for sample in log.samples)


def test_logs_with_unsafe_run_names_keep_names_in_safe_files(tmp_path):
    names = ["../../up", "a/b", "a:b", "模型", "<b>x</b>", "x" * 200]
    tables = [build_undecided_table(name) for name in names]
    assert sorted(export_logs(tables, tmp_path)) == sorted(names)
    assert all(re.fullmatch(r"[\w+-]{1,140}\.eval", path.name, re.ASCII) for path in tmp_path.iterdir())


def test_log_with_surrogate_and_terminal_escape_has_plain_output(tmp_path):
    episode = read_episodes()[0]
    episode["trajectory"][0] |= {"stdout": "\x1b[31mred \ud800", "stderr": "denied", "exit_code": 3}
    run_directory = write_files(tmp_path / "run", {"episodes.jsonl": to_json_lines([episode])})
    (log,) = export_logs(run_directory, tmp_path / "logs").values()
    assert re.fullmatch(r"red .\n\[stderr] denied\n\[exit code 3]", log.samples[0].messages[2].text)
