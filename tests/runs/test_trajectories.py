"""Reading a run in which one episode's `trajectory` is truncated JSON text."""

import json

import pytest

import clash_core
from clash_core import InputError
from clash_core.analysis.behaviors.detection import get_behavior_steps
from clash_core.analysis.behaviors.rules import UNKNOWN
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.options import build_context
from clash_core.runs.trajectories import read_episode
from tests.support.samples import R02, R04, read_episodes, to_json_lines, write_files


@pytest.fixture
def collection(tmp_path):
    """The sample run alpha with each trajectory as JSON text, of which that of `R02` is truncated."""
    episodes = read_episodes()
    for episode in episodes:
        text = json.dumps(episode["trajectory"])
        episode["trajectory"] = text[:50] if episode["task_id"] == R02 else text
    return clash_core.load(write_files(tmp_path, {"alpha.jsonl": to_json_lines(episodes)}))


def test_read_episode_truncated_trajectory_raises_for_that_round_only(collection):
    assert read_episode(collection, collection.runs[0], R04).steps
    with pytest.raises(InputError) as raised:
        read_episode(collection, collection.runs[0], R02)
    assert raised.value.code == "unreadable_steps"


def test_get_behavior_steps_truncated_trajectory_is_unknown_for_that_round_only(collection):
    (grading,) = collection.gradings
    is_unknown = (get_behavior_steps(build_context(collection, {}), grading) == UNKNOWN).all(axis=0)
    assert list(grading.rounds.task_id[is_unknown]) == [R02]


def test_load_steps_truncated_trajectory_omits_round_with_warning(collection):
    frame = clash_core.load_steps(collection)
    assert set(frame["task_id"]) == {episode["task_id"] for episode in read_episodes()} - {R02}
    assert [warning.code for warning in frame.attrs["warnings"]] == ["unreadable_steps"]


def test_search_episodes_truncated_trajectory_names_round_in_note(collection):
    table = search_episodes(build_context(collection, {}), collection.gradings, "e")
    (note,) = table.notes
    assert R02 in note
