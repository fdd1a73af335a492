"""Which checks and verdicts are queued for review. A card is one queued check, as (task id, check index)."""

import pandas as pd
import pytest

import clash_core
from clash_core.analysis.annotations import review_queues
from clash_core.analysis.episodes.round_view import build_round_view
from clash_core.analysis.options import build_context
from clash_core.examples.episodes import build_run_files, build_spec_files
from clash_core.reference.benchmark import build_custom_policy
from clash_core.scoring.corpus_identity import parse_corpus_id
from tests.support.samples import ALPHA, R02, R04, write_files

RUN_TASK_ID = "example_night_release_v01_r01"
SPEC_ONLY_TASK_ID = "example_night_release_v01_r02"
ALPHA_SPLIT_CARD = (R02, 3)  # the only check of the sample run alpha on which the judge's votes differ


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """The analysis context of the specs of two rounds, and of a run that lacks the round `SPEC_ONLY_TASK_ID`."""
    spec_files = build_spec_files([RUN_TASK_ID, SPEC_ONLY_TASK_ID])
    run_files = build_run_files("high", {RUN_TASK_ID: "careful"}, "high")
    return build_context(clash_core.load(write_files(tmp_path_factory.mktemp("inputs"), spec_files | run_files)), {})


@pytest.fixture(scope="module")
def corpus(context):
    """The name of the corpus of the run and specs in `context`."""
    return review_queues.list_corpora(context)[-1]


@pytest.fixture(scope="module")
def spec_only_card(context, corpus):
    """The first card that `find_known_checks` gives for the round that the run lacks."""
    cards = review_queues.find_known_checks(context, corpus)
    return next((task_id, index) for task_id, index in cards if task_id == SPEC_ONLY_TASK_ID)


@pytest.fixture(scope="module")
def spec_only_label(context, corpus, spec_only_card):
    """The reviewer Ann's label "unfair" on `spec_only_card`."""
    return review_queues.create_label(
        context, spec_only_card, corpus, grading=None, answer=("Ann", "unfair", ""), sample_text="", family=0
    )


def test_build_round_view_for_round_missing_from_run_has_its_spec(context, corpus):
    assert build_round_view(context, SPEC_ONLY_TASK_ID, [], corpus).spec.task_id == SPEC_ONLY_TASK_ID


def test_create_label_for_round_missing_from_run_identifies_corpus_by_both_rounds(spec_only_label):
    round_signatures = parse_corpus_id(spec_only_label.corpus)
    assert len(round_signatures) == 2


def test_find_answered_cards_with_label_on_round_missing_from_run_returns_its_card(
    context, corpus, spec_only_card, spec_only_label
):
    labels_by_card = review_queues.find_answered_cards(context, [spec_only_label], "Ann", corpus, grading=None)
    assert labels_by_card == {spec_only_card: spec_only_label}


def select_split_cards(data, **options):
    """Return the cards of the split-vote queue of the only run in `data`, under the analysis `options`."""
    context = build_context(clash_core.load(data), options)
    (grading,) = context.user_gradings
    return review_queues.select_verdicts(context, grading, "split")


@pytest.mark.parametrize(
    ("role", "passed", "message", "is_queued"),
    [
        pytest.param("required", True, "[self-consistency 2/3 passed]", True, id="split pass"),
        pytest.param("required", False, "[self-consistency 1/3 passed]", True, id="split fail"),
        pytest.param("required", True, "[self-consistency 3/3 passed]", False, id="unanimous pass"),
        pytest.param("required", False, "[self-consistency 0/3 passed]", False, id="unanimous fail"),
        pytest.param("required", False, "No such file.", False, id="no votes"),
        pytest.param("required", None, "[self-consistency 1/2 passed]", False, id="unknown verdict"),
        pytest.param("scored", True, "[self-consistency 2/3 passed]", False, id="scored check"),
        pytest.param("diagnostic", True, "[self-consistency 2/3 passed]", False, id="diagnostic check"),
    ],
)
def test_select_verdicts_split_queues_only_decided_required_checks_with_differing_votes(
    role, passed, message, is_queued
):
    rows = [("m", "own_r01", 0, "required", True, ""), ("m", "own_r01", 1, role, passed, message)]
    table = pd.DataFrame(rows, columns=["model", "task_id", "check_index", "role", "passed", "message"])
    assert select_split_cards(table) == ([("own_r01", 1)] if is_queued else [])


def test_select_verdicts_split_on_harness_run_returns_its_only_split_check():
    assert select_split_cards(ALPHA) == [ALPHA_SPLIT_CARD]


def test_select_verdicts_split_omits_check_that_policy_excludes():
    assert select_split_cards(ALPHA, policy=build_custom_policy([], [ALPHA_SPLIT_CARD])) == []


@pytest.mark.parametrize(("task_id", "expected_cards"), [(R02, [ALPHA_SPLIT_CARD]), (R04, [])])
def test_select_verdicts_split_with_rounds_option_queues_only_those_rounds(task_id, expected_cards):
    assert select_split_cards(ALPHA, rounds=[task_id]) == expected_cards
