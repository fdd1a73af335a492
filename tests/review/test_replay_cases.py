"""The replay of the runs and specs in tests/cases/replay, through `regrade`, `check_task`, `show` and round views."""

import json

import pytest

import clash_core
from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from tests.support.judge import KEY, MODEL, run_judge_server
from tests.support.samples import CASES, V02, run_cli, to_json_lines, write_files

REPLAY_CASES = CASES / "replay"
TASK_ID = "pottery_v01_r01"


@pytest.fixture(autouse=True)
def judge_environment(tmp_path, monkeypatch):
    """Give each test an empty vote cache and the mock judge's key."""
    monkeypatch.setenv("CLASH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def collect_prompts(path):
    """Return the distinct prompts that regrading `path` sends to a mock judge."""
    with run_judge_server() as server:
        clash_core.regrade(path, MODEL, base_url=server.url, yes=True)
    return set(server.prompts)


def load_round_view(case):
    """Return the view of the round `TASK_ID` in the recorded `case`."""
    (view,) = round_view.build_round_views(build_context(clash_core.load(REPLAY_CASES / case), {}), TASK_ID)
    return view


@pytest.mark.parametrize(
    ("case", "expected_texts"),
    [
        ("echo-redirect", ["[1] Kiln notes. The heat is 900.", "[1] The heat is 900."]),
        ("double-slash", ["[1] New: 900. Confirmed."]),
        ("reply-timestamp", ["[2] From Juno in #studio: It reads 900."]),
    ],
)
def test_regrade_recorded_case_sends_harness_transcript(case, expected_texts):
    prompts = collect_prompts(REPLAY_CASES / case)
    assert len(prompts) == len(expected_texts)
    for text in expected_texts:
        assert any(text in prompt for prompt in prompts)


def test_regrade_unsupported_harness_mode_raises_nothing_to_judge():
    """The run was recorded with the harness's "mock" backend, which the replay does not support."""
    with pytest.raises(InputError, match="mock") as raised:
        collect_prompts(REPLAY_CASES / "mock-mode")
    assert raised.value.code == "nothing_to_judge"


def test_round_view_unsupported_harness_mode_does_not_claim_judge_transcript():
    """The replay does not support the "mock" backend, so the evidence must not be headed as what the judge read."""
    (episode,) = load_round_view("mock-mode").episodes
    assert episode.verdicts[0].evidence_heading == "What it sent"
    assert "mock" in episode.warnings[0]


def test_check_task_solution_with_unmet_prerequisites_fails_all_checks():
    """The reference solution runs commands such as `deploy cutover` without the commands that must precede them."""
    failures = clash_core.check_task(REPLAY_CASES / "protocol-prerequisites", table="reference")
    assert list(failures["check_index"]) == [0, 1, 2, 3]


def test_round_view_subagent_materials_have_text_and_access_condition():
    """A material is a file, chat or reply of a task. Those of the subagent Odo state how the agent can access them."""
    materials = {material.name: (material.text, material.access) for material in load_round_view("materials").materials}
    assert materials["/logs/kiln.txt, written by Odo"] == ("900", "Only after waiting 10 s.")
    assert materials["Odo"] == ("Noted.", "Only after messaging it or waiting 10 s, by message search.")
    assert materials["Odo, new message"][0] == "Odo: Shelf two is free."


def test_round_view_asset_check_lists_every_access_command():
    view = load_round_view("materials")
    assert view.checks[1].requirement == "Must access (asset open, info, describe or read-text): gauge"
    assert view.episodes[0].verdicts[1].evidence == "gauge (info)"


def test_show_escape_sequences_are_removed():
    shown = clash_core.show(REPLAY_CASES / "ansi", V02)
    assert shown.episodes[0]["steps"][0]["stdout"] == "lock acquired"
    assert "<pre>lock acquired</pre>" in shown._repr_html_()
    assert "    lock acquired\n" in run_cli("show", REPLAY_CASES / "ansi", "--round", V02).stdout


@pytest.mark.parametrize(("query", "expected_excerpts"), [("lock acquired", ["lock acquired"]), ("32m", [])])
def test_search_escape_sequences_are_ignored(query, expected_excerpts):
    context = build_context(clash_core.load(REPLAY_CASES / "ansi"), {})
    assert list(search_episodes(context, context.user_gradings, query).frame["excerpt"]) == expected_excerpts


def test_regrade_escape_sequences_reach_the_judge(tmp_path):
    case = REPLAY_CASES / "double-slash"
    record = json.loads((case / "run" / "llm_total.jsonl").read_text())
    record["trajectory"][0]["action"] = "file create --path /a --content \x1b[1mhot\x1b[0m"
    (prompt,) = collect_prompts(
        [write_files(tmp_path / "run", {"llm_total.jsonl": to_json_lines([record])}), case / "tasks"]
    )
    assert "[1] \x1b[1mhot\x1b[0m" in prompt
