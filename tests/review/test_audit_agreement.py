"""Agreement of reviewers with the audit. The labels are synthetic."""

import pytest

from clash_core.analysis.annotations.reviewer_agreement import compute_reviewer_agreement
from clash_core.errors import Diagnostic
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import families
from tests.support.samples import R02


@pytest.mark.parametrize(
    ("family", "expected_compared_count", "expected_codes"),
    [("", 0, ["unknown_check_family"]), (families.KEYS[families.Family.MESSAGE], 1, [])],
)
def test_audit_agreement_unflagged_check_is_compared_or_reported(family, expected_compared_count, expected_codes):
    check_index = next(index for index in range(10) if (R02, index) not in get_v8_corpus().flagged_checks)
    result = compute_reviewer_agreement([Label(R02, check_index, "Ann", "unfair", family=family)])
    table = next(table for table in result.tables if table.key == "audit")
    assert sum(table.columns["shared"]) == expected_compared_count
    assert [note.code for note in table.notes if isinstance(note, Diagnostic)] == expected_codes
