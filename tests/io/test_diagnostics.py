"""The sentences of a load report."""

import pytest

from clash_core.errors import Diagnostic
from clash_core.io.diagnostics import LoadReport


@pytest.mark.parametrize(("note_count", "expected_last_line"), [(10, "Note 9."), (12, "And 2 more notes.")])
def test_load_report_lines_show_ten_notes_and_count_the_rest(note_count, expected_last_line):
    notes = [Diagnostic("note", f"Note {index}.") for index in range(note_count)]
    assert LoadReport(notes=notes).lines()[-1] == expected_last_line
