"""Custom keys do not make episodes look like the working files of upstream's scripts."""

import pytest

import clash_core
from tests.support.samples import ALPHA, read_episodes, to_json_lines


@pytest.mark.parametrize("key", ["step", "step_index", "pair_id"])
def test_score_episodes_with_custom_key_equals_score_without_it(key, tmp_path):
    episodes = read_episodes()
    for episode in episodes:
        del episode["trajectory"]
        episode[key] = 7
    (tmp_path / "run.jsonl").write_text(to_json_lines(episodes).rstrip())
    keys = ["rounds", "passed", "crashed"]
    assert clash_core.score(tmp_path)[keys].equals(clash_core.score(ALPHA)[keys])
