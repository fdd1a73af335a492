"""Lists of task ids, as `--rounds` takes them."""

import pytest

from clash_core.io.round_lists import read_round_list


@pytest.mark.parametrize("heading", ["task_id", "Task ID", '"taskid",', "# split"])
def test_read_round_list_with_heading_and_comments_returns_only_ids(heading):
    assert read_round_list(f"{heading}\na # first\n#b\nc,# last".encode(), "split.txt") == {"a", "c"}


@pytest.mark.parametrize("task_id", ["suite#3", "task_id-1", "suite/taskid/2"])
def test_read_round_list_id_with_hash_or_heading_text_is_unchanged(task_id):
    assert read_round_list(task_id.encode(), "split.txt") == {task_id}
