"""The mapping from the run names that version 0.2.0 printed to the current names of the same runs."""

from clash_core import api
from clash_core.runs.released_names import map_released_names
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import to_json_lines


def load_gradings(root, episodes_by_directory):
    """Write each list of episodes to its directory under `root`, and return the gradings loaded from `root`."""
    for directory, episodes in episodes_by_directory.items():
        (root / directory).mkdir(parents=True)
        (root / directory / "episodes.jsonl").write_text(to_json_lines(episodes))
    return api.load(root).gradings


def test_map_released_names_repeats_and_variants_map_to_current_names(tmp_path):
    paths = ("baseline/r01", "baseline/r02", "verify-first/r01")
    runs = {path: build_full_episodes(seed, model="m")[:30] for seed, path in enumerate(paths, start=1)}
    assert map_released_names(load_gradings(tmp_path, runs)) == {
        "m (r01, baseline)": "baseline/r01",
        "m (r02)": "baseline/r02",
        "m (r01, verify-first)": "verify-first",
    }


def test_map_released_names_second_judge_maps_each_grading(tmp_path):
    episodes = build_full_episodes(1, model="m", judge="j1")[:150]
    runs = {
        "first/r01": episodes,
        "first/r02": build_full_episodes(2, model="m", judge="j1")[:150],
        "regraded/r01": regrade_episodes(episodes, judge="j2"),
    }
    assert map_released_names(load_gradings(tmp_path, runs)) == {
        "m (r01) (judge j1)": "m/r01 (judge j1)",
        "m (r01) (judge j2)": "m/r01 (judge j2)",
        "m (r02)": "m/r02",
    }
