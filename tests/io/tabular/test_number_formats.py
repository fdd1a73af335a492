"""Thousands separators and decimal marks in the numeric columns of a verdict table."""

import pytest

from clash_core import api
from clash_core.errors import InputError


def load_durations(directory, cells):
    """Write a table with the `duration_s` texts `cells` to `directory`, and return the seconds loaded from it."""
    rows = [f"round_{index};true;{cell}" for index, cell in enumerate(cells)]
    path = directory / "verdicts.csv"
    path.write_text("\n".join(["task_id;passed;duration_s", *rows]), encoding="utf-8")
    return api.load(path).gradings[0].rounds.seconds.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5"], [1234.5]),
        (["1.234,5"], [1234.5]),
        (["1 234,5", "1\u202f235", "1'236.5"], [1234.5, 1235, 1236.5]),
        (["1,234", "12.5"], [1234, 12.5]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1.234", "12,5"], [1234, 12.5]),
        (["1.234", "950"], [1.234, 950]),
        (["12.5s"], [12.5]),
        (["1,234.5 s", "3 seconds"], [1234.5, 3]),
        (["0,125"], [0.125]),
    ],
)
def test_load_formatted_durations_reads_their_values(tmp_path, cells, expected):
    assert load_durations(tmp_path, cells) == expected


@pytest.mark.parametrize("other_cells", [["950", "12"], ["12.5", "12,5"]])
def test_load_ambiguous_duration_reports_its_line(tmp_path, other_cells):
    """`other_cells` do not show whether the comma in "1,234" marks decimals or thousands."""
    with pytest.raises(InputError, match='line 4: duration_s is "1,234"'):
        load_durations(tmp_path, [*other_cells, "1,234"])
