"""Harness conditions that make a run not comparable with the paper's, and vendors' cached token counts."""

import gzip
import json

import pytest

import clash_core
from clash_core.analysis.comparability import NOT_COMPARABLE
from clash_core.io.diagnostics import LoadReport
from clash_core.runs.collection import RunCollection
from clash_core.workspace import serialization
from tests.support.runs import build_crashed_episode, build_full_episodes, build_verdict_rows
from tests.support.samples import (
    export_csv,
    get_names,
    load_upload,
    read_episodes,
    run_cli,
    score_single_run,
    to_json_lines,
    write_files,
)

# Episode fields that deviate from the paper's conditions.
DEVIATIONS = [
    pytest.param({"compact_fallback": True}, id="compact-fallback"),
    pytest.param({"mode": "mock"}, id="mock-mode"),
]


def build_episodes(**fields):
    """Return the sample episodes of model "m", with `fields` set on the first."""
    first, *others = [episode | {"model": "m"} for episode in read_episodes()]
    return [first | fields, *others]


def load_episodes(records):
    """Return the collection loaded from one JSON Lines file of the episode `records`."""
    return load_upload({"run.jsonl": to_json_lines(records)})


def is_marked_not_comparable(data, **options):
    """Return whether the single run in `data` is marked as not comparable with the paper."""
    return NOT_COMPARABLE in score_single_run(data, **options)["note"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, False),
        ({"mode": "martin"}, False),
        ({"mode": None, "compact_fallback": None}, False),
        ({"mode": "mock"}, True),
        ({"compact_fallback": True}, True),
        ({"compact_fallback": "true"}, True),
    ],
    ids=str,
)
def test_score_run_is_marked_not_comparable_only_with_mock_mode_or_compact_fallback(fields, expected):
    assert is_marked_not_comparable(load_episodes(build_episodes(**fields))) == expected


@pytest.mark.parametrize(("mode", "expected"), [("mock", True), ("multi", False), ("thinking", False)])
def test_score_table_with_mode_column_is_marked_not_comparable_only_for_mock(mode, expected):
    assert is_marked_not_comparable(build_verdict_rows(build_episodes()).assign(mode=mode)) == expected


@pytest.mark.parametrize("fields", DEVIATIONS)
def test_not_comparable_mark_after_export_and_import_persists(fields):
    assert is_marked_not_comparable(load_upload({"export.csv": export_csv(load_episodes(build_episodes(**fields)))}))


@pytest.mark.parametrize("fields", DEVIATIONS)
def test_not_comparable_mark_after_workspace_serialization_persists(fields):
    parsed_run = load_episodes(build_episodes(**fields)).gradings[0].parsed_run
    restored = serialization.decode_parsed_run(serialization.encode_parsed_run(parsed_run), "")
    assert is_marked_not_comparable(RunCollection().add_parsed_runs([restored], (), LoadReport()))


def test_decode_parsed_run_without_condition_columns_has_no_backend_mode():
    parsed_run = load_episodes(build_episodes()).gradings[0].parsed_run
    stored = json.loads(gzip.decompress(serialization.encode_parsed_run(parsed_run)))
    del stored["verdicts"]["rounds"]["compact_fallback"]
    del stored["verdicts"]["rounds"]["backend_mode"]
    restored = serialization.decode_parsed_run(gzip.compress(json.dumps(stored).encode()), "")
    assert restored.verdicts.rounds.backend_modes == set()


@pytest.mark.parametrize("fields", DEVIATIONS)
@pytest.mark.parametrize("retry_deviates", [True, False], ids=["retry-deviates", "replaced-episode-deviates"])
def test_joined_run_is_marked_not_comparable_only_if_retained_episode_deviates(fields, retry_deviates):
    first, *others = build_episodes()
    if retry_deviates:
        files = {
            "a/run.jsonl": to_json_lines([build_crashed_episode(first), *others]),
            "b/run.jsonl": to_json_lines([first | fields]),
        }
    else:
        files = {
            "a/run.jsonl": to_json_lines([build_crashed_episode(first) | fields, *others]),
            "b/run.jsonl": to_json_lines([first]),
        }
    collection = load_upload(files)
    assert is_marked_not_comparable(collection, join=[get_names(collection)]) == retry_deviates


def test_paper_table_different_backend_modes_are_not_averaged():
    files = {
        f"{mode}/run.jsonl": to_json_lines(episode | {"mode": mode} for episode in build_episodes())
        for mode in ("multi", "mock")
    }
    assert list(clash_core.paper_table(load_upload(files))["repeats"]) == [1, 1]


def test_results_deviating_run_is_marked_not_comparable_in_table_comparison_and_topic():
    first, *others = build_full_episodes(1, model="a")
    collection = load_episodes([first | {"compact_fallback": True}, *others, *build_full_episodes(2, model="b")])
    assert "not comparable" in clash_core.paper_table(collection).attrs["methods"]
    assert NOT_COMPARABLE in str(clash_core.compare(collection).pairs.attrs["warnings"])
    assert NOT_COMPARABLE in str(clash_core.analyze("bands", collection).attrs["warnings"])


@pytest.mark.parametrize("command", [["report"], ["table", "--format", "latex"]], ids=["report", "latex-table"])
def test_output_file_of_mock_mode_run_states_backend_mode(command, tmp_path):
    write_files(tmp_path, {"run.jsonl": to_json_lines(build_episodes(mode="mock"))})
    run_cli(*command, tmp_path / "run.jsonl", "--output", tmp_path / "output.html", check=True)
    assert "backend mode mock" in (tmp_path / "output.html").read_text()


PRICES = (5, 25, 0.5, 6.25)  # USD per million input, output, cache read and cache write tokens
COST_WITH_CACHE_WRITES = (10_000 * 5 + 1_000 * 25 + 80_000 * 0.5 + 10_000 * 6.25) / 1e6
COST_WITHOUT_CACHE_WRITES = (20_000 * 5 + 1_000 * 25 + 80_000 * 0.5) / 1e6
ANTHROPIC_CACHE = {"cache_read_input_tokens": 80_000, "cache_creation_input_tokens": 10_000}
LITELLM_DETAILS = {"prompt_tokens_details": {"cached_tokens": 80_000, "cache_creation_tokens": 10_000}}


@pytest.mark.parametrize(
    ("usage", "expected_cost"),
    [
        pytest.param({"input_tokens": 10_000, **ANTHROPIC_CACHE}, COST_WITH_CACHE_WRITES, id="anthropic"),
        pytest.param(
            {"prompt_tokens": 100_000, **ANTHROPIC_CACHE, **LITELLM_DETAILS}, COST_WITH_CACHE_WRITES, id="litellm"
        ),
        pytest.param({"prompt_tokens": 100_000, **LITELLM_DETAILS}, COST_WITH_CACHE_WRITES, id="litellm-details"),
        pytest.param(
            {"prompt_tokens": 100_000, "prompt_cache_hit_tokens": 80_000}, COST_WITHOUT_CACHE_WRITES, id="deepseek"
        ),
        pytest.param(
            {
                "prompt_tokens": 100_000,
                "prompt_cache_hit_tokens": 80_000,
                "prompt_tokens_details": {"cached_tokens": 80_000},
            },
            COST_WITHOUT_CACHE_WRITES,
            id="deepseek-aliases",
        ),
        pytest.param(
            {"input_tokens": 100_000, "input_tokens_details": {"cached_tokens": 80_000}},
            COST_WITHOUT_CACHE_WRITES,
            id="openai",
        ),
    ],
)
def test_cost_cached_tokens_are_counted_once(usage, expected_cost):
    """Each `usage` describes 100,000 input tokens, of which 80,000 are cache reads and up to 10,000 cache writes."""
    episode = read_episodes()[0]
    normalized = {"input": usage.get("prompt_tokens") or usage["input_tokens"], "output_billed": 1000}
    response = {"usage": usage, "usage_normalized": normalized}
    attempt = {"record_type": "attempt", "task_id": episode["task_id"], "model": "m", "response": response}
    files = {
        "run/llm_total.jsonl": to_json_lines([episode]),
        "run/log/llm_total.interactions.jsonl": to_json_lines([attempt]),
    }
    costs = clash_core.analyze("cost", load_upload(files, should_read_tokens=True), prices={"m": PRICES})
    assert costs["cost_usd"][0] == pytest.approx(expected_cost)
