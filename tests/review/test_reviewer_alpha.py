"""Krippendorff's alpha, and its table. The labels are synthetic."""

from itertools import permutations

import numpy as np
import pytest

from clash_core.analysis.annotations.reviewer_agreement import compute_reviewer_agreement
from clash_core.io.tabular.labels_file import Label
from clash_core.stats.agreement import compute_krippendorff_alpha
from tests.support.samples import R02

# Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability": 4 observers of 12 units. "." is a missing value.
PUBLISHED_EXAMPLE = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


def count_values(units):
    """Return how often each distinct value occurs in each of `units`, as a unit-by-value matrix."""
    values = sorted({value for unit in units for value in unit})
    return [[unit.count(value) for value in values] for unit in units]


def compute_reference_alpha(units):
    """Return alpha by enumerating every ordered pair of values."""
    units = [unit for unit in units if len(unit) > 1]
    values = [value for unit in units for value in unit]
    unit_disagreements = [sum(a != b for a, b in permutations(unit, 2)) / (len(unit) - 1) for unit in units]
    observed_disagreement = sum(unit_disagreements) / len(values)
    expected_disagreement = np.mean([a != b for a, b in permutations(values, 2)])
    return 1 - observed_disagreement / expected_disagreement


def build_labels(units, model=""):
    """Return one label for each value in `units`: a unit is a check, and a value's index is its reviewer.

    If `model` is not empty, the labels are about that run's verdicts. Otherwise they are about the checks' fairness.
    """
    return [
        Label(R02, check_index, f"reviewer {index}", value, model=model)
        for check_index, unit in enumerate(units)
        for index, value in enumerate(unit)
    ]


def get_alpha_columns(labels):
    """Return the columns of the alpha table for `labels`."""
    return next(table for table in compute_reviewer_agreement(labels).tables if table.key == "alpha").columns


def test_alpha_published_example_matches_published_value():
    units = [[value for value in unit if value != "."] for unit in zip(*PUBLISHED_EXAMPLE, strict=True)]
    assert compute_krippendorff_alpha(count_values(units)) == pytest.approx(0.743, abs=5e-4)


@pytest.mark.parametrize("seed", range(10))
def test_alpha_uneven_units_matches_reference(seed):
    generator = np.random.default_rng(seed)
    category_count = 2 + seed % 3
    unit_sizes = generator.integers(8, size=25)
    units = [generator.integers(category_count, size=size).tolist() for size in unit_sizes]
    assert compute_krippendorff_alpha(count_values(units)) == pytest.approx(compute_reference_alpha(units))


@pytest.mark.parametrize(
    "value_counts",
    [
        pytest.param([[3, 0], [2, 0], [0, 1]], id="pairable_values_all_equal"),
        pytest.param([[1, 0], [0, 1]], id="no_unit_with_two_values"),
        pytest.param(np.zeros((0, 2)), id="no_units"),
    ],
)
def test_alpha_without_variation_among_pairable_values_is_nan(value_counts):
    assert np.isnan(compute_krippendorff_alpha(value_counts))


def test_alpha_table_separates_checks_from_verdicts_and_omits_unsure():
    checks = [["fair", "fair", "unfair"], ["unfair", "unfair", "unsure"], ["fair", "unsure"]]
    verdicts = [["pass"] * 4, ["fail"] * 2]
    columns = get_alpha_columns(build_labels(checks) + build_labels(verdicts, "run"))
    assert columns["about"].tolist() == ["checks", "verdicts"]
    assert columns["alpha"].tolist() == pytest.approx([1 / 3, 1])
    assert columns["reviewers"].tolist() == [3, 4]
    assert columns["compared"].tolist() == [2, 2]
    assert columns["shared"].tolist() == [5, 6]
    assert columns["unsure"].tolist() == [2, 0]


def test_alpha_table_three_reviewers_of_whom_one_is_unsure_has_no_row():
    assert get_alpha_columns(build_labels([["fair", "unfair", "unsure"]]))["alpha"].size == 0
