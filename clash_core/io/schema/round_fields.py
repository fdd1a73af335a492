"""The schema of the fields that a round has once. It drives table parsing, harness rows, merging and export.

To add a field, add an entry to `ROUND_FIELDS`, the attribute with its default to `Rounds`, its stored key to
`workspace/serialization.py` and, if episodes record it, the field to `graded_rounds.EpisodeValues`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from clash_core.io.schema import cell_parsers


class FieldKind(Enum):
    """A field's type, which determines how the rows of a round are merged and how the value is exported."""

    NUMBER = auto()  # NaN if unknown; the maximum of the rows
    COUNT = auto()  # -1 if unknown; the maximum of the rows; exported on every check row
    TEXT = auto()  # empty if unknown; the last in sort order, so any text wins over an empty cell
    ERROR = auto()  # text from the round's first row; exported only for a crash
    FLAG = auto()  # a `Flag`; YES wins over NO, and NO over UNKNOWN
    BOOLEAN = auto()  # a `Flag` in rows, and True in `Rounds` if any row has YES


class RoundField(NamedTuple):
    """One per-round field."""

    attribute: str  # of `Rounds`
    column: str  # of `VerdictRows` and of verdict tables; also the attribute of `GradedRound`
    kind: FieldKind
    custom_parser: Callable[[str], Any] | None = None  # replaces the cell parser of `kind`
    in_tables: bool = True  # False if verdict tables neither read nor export it

    @property
    def parser(self) -> Callable[[str], Any]:
        """The function that parses one cell of this field."""
        return self.custom_parser or _PARSERS[self.kind]

    @property
    def dtype(self) -> Any:
        """The dtype of this field's column in `VerdictRows`."""
        return _DTYPES[self.kind]


_PARSERS: frozendict[FieldKind, Callable[[str], Any]] = frozendict(
    {
        FieldKind.NUMBER: cell_parsers.parse_number_or_nan,
        FieldKind.COUNT: cell_parsers.parse_index,
        FieldKind.TEXT: cell_parsers.parse_text,
        FieldKind.ERROR: cell_parsers.parse_error,
        FieldKind.FLAG: cell_parsers.parse_flag,
        FieldKind.BOOLEAN: cell_parsers.parse_flag,
    }
)
_DTYPES = frozendict(
    {
        FieldKind.NUMBER: float,
        FieldKind.COUNT: np.intp,
        FieldKind.TEXT: object,
        FieldKind.ERROR: object,
        FieldKind.FLAG: np.int8,
        FieldKind.BOOLEAN: np.int8,
    }
)

# Where a column's name differs from its attribute, the column's name is part of a released format.
ROUND_FIELDS = (
    RoundField("check_count", "round_checks", FieldKind.COUNT),
    RoundField("recorded_success", "recorded_success", FieldKind.NUMBER, in_tables=False),
    RoundField("recorded_score", "recorded_score", FieldKind.NUMBER, in_tables=False),
    RoundField("steps", "steps", FieldKind.NUMBER),
    RoundField("seconds", "duration_s", FieldKind.NUMBER),
    RoundField("stop_reason", "stop_reason", FieldKind.TEXT),
    RoundField("error", "error", FieldKind.ERROR),
    RoundField("provider_impacted", "provider_impacted", FieldKind.FLAG),
    RoundField("replaces_valid_episode", "second_try", FieldKind.BOOLEAN),
    RoundField("compact_fallback", "compact_fallback", FieldKind.FLAG),
    RoundField("backend_mode", "backend_mode", FieldKind.TEXT, cell_parsers.parse_backend_mode),
)
TABLE_ROUND_FIELDS = tuple(field for field in ROUND_FIELDS if field.in_tables)
