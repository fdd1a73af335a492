"""Per-check changes in a corpus other than v8."""

import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.scores import what_if
from clash_core.errors import InputError
from clash_core.io import policy_formats
from clash_core.reference.benchmark import get_named_policy
from clash_core.scoring.corpus import V8
from tests.support.example import build_effort_run_files
from tests.support.samples import write_files

TASK_ID = "example_cold_room_v01_r03"  # both runs fail the same check


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """The context of two example runs on 12 rounds, which are not in v8."""
    return build_context(clash_core.load(write_files(tmp_path_factory.mktemp("runs"), build_effort_run_files())), {})


@pytest.fixture(scope="module")
def corpus(context):
    """The id of the corpus of the runs in `context`."""
    return context.corpus_by_grading[context.user_gradings[0]]


def toggle_failed_checks(context, corpus, *, excluded):
    """Return `context` with the checks of `TASK_ID` that both runs fail excluded if `excluded`, and else restored."""
    for toggle in what_if.list_check_toggles(context, TASK_ID, corpus):
        if "failed in 2" in toggle.label:
            policy = what_if.build_edited_policy(context, corpus, (TASK_ID, toggle.check_index), excluded=excluded)
            context = context.replace_settings(policy=policy)
    return context


def test_list_rounds_by_corpus_without_v8_run_lists_loaded_corpus_first(context, corpus):
    rounds_by_corpus = what_if.list_rounds_by_corpus(context)
    assert [(name, len(rounds)) for name, rounds in rounds_by_corpus.items()] == [(corpus, 12), (V8, 600)]


@pytest.mark.parametrize("policy_name", ["as_published", "conservative"])
def test_build_edited_policy_excluding_the_failed_check_passes_one_more_round(context, corpus, policy_name):
    context = context.replace_settings(policy=get_named_policy(policy_name))
    edited = toggle_failed_checks(context, corpus, excluded=True)
    assert what_if.build_score_changes_table(edited, corpus).columns["change"] == pytest.approx([1 / 12] * 2)
    assert "2 of 2 runs, and by 0 of 2 runs" in what_if.describe_round_passes(edited, TASK_ID, corpus)


def test_build_edited_policy_restored_check_gives_original_policy(context, corpus):
    edited = toggle_failed_checks(context, corpus, excluded=True)
    assert toggle_failed_checks(edited, corpus, excluded=False).settings.policy == context.settings.policy


def test_encode_policy_link_other_corpus_check_decodes_without_saved_file(context, corpus):
    policy = toggle_failed_checks(context, corpus, excluded=True).settings.policy
    assert policy.other_corpus_checks
    assert policy_formats.decode_policy_link(policy_formats.encode_policy_link(policy)) == policy


@pytest.mark.parametrize("text", ["nope", '[["other-1", "t", 1]]'])
def test_decode_policy_link_malformed_other_checks_raises(text):
    with pytest.raises(InputError) as error:
        policy_formats.decode_policy_link({"policy": "custom", "demote_other": text})
    assert error.value.code == "invalid_check_id"


def test_policy_edit_outside_v8_without_round_signatures_raises():
    """A policy identifies a corpus other than v8 by the signatures of its rounds."""
    with pytest.raises(InputError) as error:
        get_named_policy().with_other_corpus_check((TASK_ID, 0), {}, excluded=True)
    assert error.value.code == "unidentified_corpus"
