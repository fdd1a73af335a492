"""Run lookup by name gives the same answer for a collection, a context and a score matrix."""

import pytest

from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from clash_core.runs.lookup import NameCandidate, find_matching_indices, find_unique_index
from tests.support.samples import build_rows, load_table

CANDIDATES = [
    NameCandidate("alpha (r1)", model="alpha"),
    NameCandidate("alpha (r2)", model="alpha"),
    NameCandidate("beta (second judge)", model="beta", is_preferred=False),
    NameCandidate("beta (first judge)", model="beta"),
]


def test_find_matching_indices_model_name_matches_all_its_runs():
    assert find_matching_indices("alpha", CANDIDATES) == [0, 1]


def test_find_matching_indices_display_name_outranks_model():
    assert find_matching_indices("alpha", [*CANDIDATES, NameCandidate("alpha")]) == [4]


@pytest.mark.parametrize(("name", "expected"), [("beta", 3), ("beta (second judge)", 2)])
def test_find_unique_index_second_opinion_needs_its_full_name(name, expected):
    assert find_unique_index(name, CANDIDATES) == expected


@pytest.mark.parametrize(("name", "code"), [("alpha", "ambiguous_run"), ("gamma", "unknown_run")])
def test_find_unique_index_without_single_match_raises(name, code):
    with pytest.raises(InputError) as error_info:
        find_unique_index(name, CANDIDATES)
    assert error_info.value.code == code


def test_lookup_in_context_matrix_and_collection_finds_same_run():
    context = build_context(load_table(build_rows()), {"published": True})
    grading = context.find_grading("alpha")
    assert context.matrix.entries[context.matrix.find_row("alpha")].grading is grading
    assert context.collection.find_run_ids("alpha") == [grading.run.id]
