"""The names of saved policies."""

import pytest

from clash_core.io.policy_formats import decode_saved_policy, encode_policy_file
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.policy import Policy
from clash_core.workspace.saved_policies import assign_unique_name

CHECKS = list(get_v8_corpus().flagged_checks)


def save_policies(name, check_indices):
    """Save a policy called `name` for each of `check_indices`, which excludes that one of `CHECKS`.

    Return the text of the policy files, by the unique name that each was assigned.
    """
    saved_files = {}
    for index in check_indices:
        policy = assign_unique_name(Policy.create(get_v8_corpus(), (), [CHECKS[index]], (), name), saved_files)
        saved_files[policy.custom_name] = encode_policy_file(policy)
    return saved_files


def test_assign_unique_name_with_same_name_numbers_each_distinct_policy_once():
    assert list(save_policies("Ours", [0, 1, 0, 2, 1])) == ["Ours", "Ours #2", "Ours #3"]


@pytest.mark.parametrize("name", ["Ours", "x" * 80], ids=["short_name", "long_name"])
def test_assign_unique_name_numbered_name_survives_policy_file_round_trip(name):
    saved_files = save_policies(name, [0, 1])
    assert [decode_saved_policy(text).custom_name for text in saved_files.values()] == list(saved_files)


def test_policy_edited_again_drops_number_and_keeps_one_edited_suffix():
    policy = Policy.create(get_v8_corpus(), (), CHECKS[:1], (), "Ours, edited #2")
    assert policy.with_check(CHECKS[1], excluded=True).custom_name == "Ours, edited"
