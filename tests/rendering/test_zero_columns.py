"""Which all-zero columns a page hides."""

import math

import pytest

from clash_core.analysis.results import ResultTable, to_columns
from clash_core.rendering.zero_columns import hide_zero_columns


@pytest.mark.parametrize(
    ("key", "columns", "is_visible"),
    [
        ("crashed", {"crashed": [0, 0]}, False),
        ("unwinnable", {"unwinnable": [False, False]}, False),
        ("to_rerun_pair", {"to_rerun_a": [0, 0], "to_rerun_b": [0, 0]}, False),
        ("to_rerun_pair", {"to_rerun_a": [0, 0], "to_rerun_b": [0, 1]}, True),
        ("crashed", {"crashed": [0, 1]}, True),
        ("crashed", {"crashed": [0, math.nan]}, True),
        ("unwinnable", {"unwinnable": [False, None]}, True),
        ("crashed", {"crashed": [0, math.nan], "crashed_min": [0, 0], "crashed_max": [0, 2]}, True),
        ("pass_rate", {"pass_rate": [0.0, 0.0]}, True),
        ("passed", {"passed": [0, 0]}, True),
    ],
)
def test_hide_zero_columns_hides_only_rare_condition_counts_known_to_be_zero(key, columns, is_visible):
    """A count such as `crashed` is hidden if every row is 0. An unknown value, a rate or a pass count stays visible."""
    table = ResultTable("rows", "", to_columns({"model": ["a", "b"], **columns}), ["model", key])
    assert (key in hide_zero_columns(table).visible_keys) == is_visible
