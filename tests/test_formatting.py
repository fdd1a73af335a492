"""Formatting of numbers for messages."""

import pytest

from clash_core.formatting import format_count


@pytest.mark.parametrize(("count", "expected"), [(1, "1 round"), (4 / 3, "1 round"), (5 / 3, "2 rounds")])
def test_format_count_with_fractional_count_pluralizes_by_rounded_value(count, expected):
    assert format_count(count, "round") == expected
