"""The HTML report's record of how its results were produced."""

import re

import pytest

from clash_core.analysis.options import build_context
from clash_core.rendering.report import render_report
from tests.support.samples import build_rows, load_table, renumber_from_one, renumber_without_diagnostics


@pytest.mark.parametrize(
    ("renumber", "expected_names"),
    [(list, []), (renumber_from_one, ["run-b"]), (renumber_without_diagnostics, ["run-b"])],
)
def test_report_check_numbering_row_names_only_unverified_runs(renumber, expected_names):
    collection = load_table([*build_rows("run-a"), *renumber(build_rows("run-b"))])
    document = render_report(build_context(collection, {}))
    row = re.search(r"Check numbering in tables.*?</tr>", document)[0]
    assert re.findall("run-[ab]", row) == expected_names
