"""The round field schema agrees with `Rounds`, and each table field survives an export."""

import dataclasses

import numpy as np
import pytest

from clash_core.io.schema.round_fields import ROUND_FIELDS, TABLE_ROUND_FIELDS, FieldKind
from clash_core.scoring.verdicts import Rounds
from tests.support.samples import R02, export_csv, load_table, load_upload

# A table cell of each kind, and the value that `Rounds` stores for it.
CELLS_AND_VALUES = {
    FieldKind.NUMBER: ("2.5", 2.5),
    FieldKind.COUNT: ("7", 7),
    FieldKind.TEXT: ("mock", "mock"),
    FieldKind.FLAG: ("false", 0),
    FieldKind.BOOLEAN: ("true", True),
}


def load_single_round_table(column, cell):
    """Return the collection loaded from a one-row table whose extra `column` contains `cell`."""
    return load_table([[R02, 0, True, cell]], ["task_id", "check_index", "passed", column])


def test_round_fields_cover_every_optional_rounds_attribute_except_crashed():
    attributes = {field.name for field in dataclasses.fields(Rounds)} - {"task_id", "position", "crashed"}
    assert {field.attribute for field in ROUND_FIELDS} == attributes


@pytest.mark.parametrize("field", TABLE_ROUND_FIELDS, ids=lambda field: field.column)
def test_round_field_blank_cell_equals_default(field):
    blank = load_single_round_table(field.column, "").gradings[0].rounds
    default = Rounds.create(blank.task_id, blank.position)
    np.testing.assert_array_equal(getattr(blank, field.attribute), getattr(default, field.attribute), strict=True)


@pytest.mark.parametrize(
    "field", [field for field in TABLE_ROUND_FIELDS if field.kind != FieldKind.ERROR], ids=lambda field: field.column
)
def test_round_field_after_export_keeps_value(field):
    cell, expected = CELLS_AND_VALUES[field.kind]
    reloaded = load_upload({"export.csv": export_csv(load_single_round_table(field.column, cell))})
    assert getattr(reloaded.gradings[0].rounds, field.attribute).tolist() == [expected]
