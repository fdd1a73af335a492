"""The choice of a round's corpus, and the summaries of the round and its episodes."""

import json
from dataclasses import replace

import pytest

import clash_core
from clash_core.analysis.episodes.round_checks import build_spec_check_view
from clash_core.analysis.options import build_context
from clash_core.reference.benchmark import get_named_policy
from clash_core.scoring.corpus_identity import format_corpus_id
from tests.support.results import load_round_view
from tests.support.runs import build_crashed_episode, build_full_episodes, build_verdict_rows
from tests.support.samples import R02, TASKS, to_json_lines, write_files


def build_passed_rows(task_id):
    """Return the verdict table of a run that passes every check of its one round, `task_id`."""
    episodes = [episode for episode in build_full_episodes(model="m") if episode["task_id"] == task_id]
    return build_verdict_rows(episodes).assign(passed=True).astype({"passed": object})


def test_show_round_with_only_conflicting_specs_raises_input_error(tmp_path):
    spec = json.loads((TASKS / R02 / "specs.json").read_text()) | {"task_id": "custom_task"}
    files = {"task/specs.json": json.dumps(spec).encode()}
    spec["ground_truth"]["evaluation_checks"].pop()
    write_files(tmp_path, files | {"task/revised.json": json.dumps(spec).encode()})
    with pytest.raises(clash_core.InputError) as raised:
        clash_core.show(tmp_path, "custom_task")
    assert raised.value.code == "multiple_spec_versions"


def test_round_view_of_crashed_round_outside_v8_shows_the_crash(tmp_path):
    episodes = build_full_episodes()[:3]
    write_files(
        tmp_path, {"run.jsonl": to_json_lines([*episodes, build_crashed_episode(episodes[0], task_id="custom_task")])}
    )
    view = load_round_view(tmp_path, "custom_task")
    assert [episode.outcome for episode in view.episodes] == ["crashed"]


@pytest.mark.parametrize(("verdict", "is_undecided"), [(None, True), (False, False)])
def test_episode_summary_passed_by_policy_says_undecided_only_if_verdict_is_missing(verdict, is_undecided):
    task_id, check_index = min(get_named_policy("upper_bound").excluded_checks)
    rows = build_passed_rows(task_id)
    rows.loc[rows["check_index"] == check_index, "passed"] = verdict
    (episode,) = load_round_view(rows, task_id, policy="upper_bound").episodes
    assert episode.outcome == "passed"
    assert ("undecided" in episode.summary) == is_undecided


def test_episode_summary_with_absent_checks_states_no_total():
    rows = build_passed_rows(R02).query("role == 'required'").head(1).assign(passed=False)
    (episode,) = load_round_view(rows, R02).episodes
    assert episode.summary == "Failed 1 required check."


def test_spec_check_view_marks_exclusion_if_first_run_of_corpus_lacks_the_round():
    spec = clash_core.load(TASKS / R02).specs[0]
    rows = build_verdict_rows(build_full_episodes(model="full")).dropna(subset="check_index")
    rows["task_id"] = rows["task_id"].replace({rows["task_id"].iloc[-1]: "custom_task"})
    partial_rows = rows.query("task_id == 'custom_task'").assign(model="a-partial")
    context = build_context(clash_core.load([partial_rows, rows]), {})
    partial, full = context.user_gradings
    assert context.corpus_by_grading[partial] == context.corpus_by_grading[full]
    check_index = [check.role for check in spec.checks].index("required")
    excluded = frozenset({(format_corpus_id(full.round_signatures, R02), (R02, check_index))})
    context = context.replace_settings(policy=replace(get_named_policy(), other_corpus_checks=excluded))
    assert build_spec_check_view(context, spec, check_index, context.corpus_by_grading[full]).is_excluded
