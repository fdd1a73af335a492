"""Complete synthetic runs, which tests modify and write in any format."""

import io
import json
from functools import cache

import pandas as pd

from clash_core.examples.verdicts import generate_graded_rounds
from tests.support.inputs import build_episode
from tests.support.samples import to_json_lines


@cache
def _generate_episodes_json(seed, skill):
    """Return the episodes of a synthetic run as a JSON array, which each caller decodes into its own mutable copy."""
    return json.dumps([build_episode(graded) for graded in generate_graded_rounds(skill, seed)])


def build_full_episodes(seed=1, skill=0.7, **labels):
    """Return a fresh copy of the 600 episode records of a synthetic run, each with the extra fields `labels`.

    `seed` determines the verdicts. A `skill` of 0 is a weak agent, and 1 is a strong one.
    """
    return [episode | labels for episode in json.loads(_generate_episodes_json(seed, skill))]


def build_crashed_episode(record, **changes):
    """Return a copy of the episode `record` that has an error and no check results, plus the fields `changes`."""
    return record | {"metadata": {}, "success": False, "score": 0, "steps": 0, "error": "boom"} | changes


def _get_checks_or_empty(record):
    """Return the check results of the episode `record`, or an empty list if it crashed."""
    return record["metadata"].get("check_results") or []


def build_verdict_rows(records, labels=("model",)):
    """Return the episodes `records` as a verdict table in a DataFrame: a row for each check, or one for a crash.

    `labels` names the run label fields of `records` that become columns.
    """
    round_keys = (*labels, "task_id", "steps", "stop_reason", "provider_impacted")
    check_keys = ("role", "passed", "name", "message", "ok", "judge_invoked")
    rows = []
    for record in records:
        round_fields = {key: record.get(key) for key in round_keys}
        checks = _get_checks_or_empty(record)
        if not checks:
            rows.append(round_fields | {"error": "boom"})
        for index, check in enumerate(checks):
            check_fields = {key: check.get(key) for key in check_keys}
            rows.append(round_fields | {"check_index": index, "round_checks": len(checks)} | check_fields)
    return pd.DataFrame(rows)


def _capture_bytes(write_to_stream):
    """Return the bytes that `write_to_stream(stream)` writes."""
    stream = io.BytesIO()
    write_to_stream(stream)
    return stream.getvalue()


def _to_single_task_lines(records, labels):
    """Return the episodes `records` as JSON Lines in the single-task format, with the run label fields `labels`."""
    tasks = []
    for record in records:
        checks = [check | {"check_index": index} for index, check in enumerate(_get_checks_or_empty(record))]
        round_fields = {key: record.get(key) for key in (*labels, "task_id")}
        tasks.append(round_fields | {"checks": checks, "expected_checks": checks})
    return to_json_lines(tasks)


# By file name, a function from episode records and the names of their run label fields to that file's content.
WRITERS = {
    "episodes.jsonl": lambda records, labels: to_json_lines(records),
    "columns.json": lambda records, labels: pd.DataFrame(records).to_json(),
    "tasks.jsonl": _to_single_task_lines,
    "table.csv": lambda records, labels: build_verdict_rows(records, labels).to_csv(index=False),
    "rows.jsonl": lambda records, labels: build_verdict_rows(records, labels).to_json(orient="records", lines=True),
    "table.parquet": lambda records, labels: _capture_bytes(build_verdict_rows(records, labels).to_parquet),
    "table.xlsx": lambda records, labels: _capture_bytes(build_verdict_rows(records, labels).to_excel),
}


def regrade_episodes(records, failure_interval=9, **labels):
    """Return a copy of the episodes `records` as a second judge graded them, each with the extra fields `labels`.

    One in `failure_interval` judged checks fails, starting with the first. The recorded success and score are cleared.
    """
    records = json.loads(json.dumps(records))
    judged_checks = []
    for record in records:
        judged_checks += [check for check in _get_checks_or_empty(record) if "semantic" in check["name"]]
    for check in judged_checks[::failure_interval]:
        check.update(passed=False, score=0.0)
    return [record | {"success": None, "score": None} | labels for record in records]
