"""The columns of a verdict table: the headings that each accepts, and the parser of its cells."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.formatting import format_list, quote_value
from clash_core.io.schema import cell_parsers
from clash_core.io.schema.round_fields import TABLE_ROUND_FIELDS
from clash_core.scoring.verdicts import PAPER_BACKEND_MODE


class Field(NamedTuple):
    """How one column of a verdict table is found and parsed."""

    parse: Callable[[str], Any]
    dtype: Any
    aliases: tuple[str, ...] = ()  # accepted headings, in order of precedence; by default only the field's key


def _parse_mode_column(text: str) -> str:
    """Return `text` as a value of the harness's `--mode`, or "" if it is not one: `mode` is a common column name."""
    if text.strip().lower() in (PAPER_BACKEND_MODE, "martin", "mock", "real", "hybrid"):
        return cell_parsers.parse_backend_mode(text)
    return ""


REPEAT_KEYS = ("run", "run_id", "repeat", "epoch", "trial")
LABEL_FIELDS = {  # these distinguish runs, in tables and in episodes
    "model": Field(cell_parsers.parse_name, object, ("model", "model_name", "llm_model", "model_id")),
    "agent": Field(cell_parsers.parse_agent, object),
    **dict.fromkeys((*REPEAT_KEYS, "seed"), Field(cell_parsers.parse_numeric_label, object)),
    "effort": Field(cell_parsers.parse_label, object, ("effort", "reasoning_effort")),
    "judge": Field(cell_parsers.parse_label, object, ("judge", "judge_model")),
    "budget": Field(cell_parsers.parse_numeric_label, object),
    **dict.fromkeys(("images", "variant"), Field(cell_parsers.parse_label, object)),
}
# The run metadata that a verdict export adds. docs/input.md describes these columns.
EXPORT_LABEL_FIELDS = dict.fromkeys(
    ("run_name", "run_group", "named_model"), Field(cell_parsers.normalize_line, object)
)
EXPORT_LABEL_FIELDS |= dict.fromkeys(
    ("run_key", "group_key", "name_source", "audit_fit", "second_opinion"), Field(cell_parsers.parse_text, object)
)
VALUE_FIELDS = {  # these describe a check or its round
    "check_index": Field(cell_parsers.parse_index, np.intp, ("check_index", "check_idx")),
    "role": Field(cell_parsers.parse_row_role, np.int8, ("role", "check_role")),
    "passed": Field(cell_parsers.parse_verdict, np.int8, ("check_passed", "passed", "pass", "verdict")),
    "score": Field(cell_parsers.parse_score, float, ("check_score", "score")),
    "weight": Field(cell_parsers.parse_weight, float, ("check_weight", "weight")),
    "name": Field(cell_parsers.parse_text, object, ("name", "check_name")),
    "message": Field(str, object),
    "ok": Field(cell_parsers.parse_flag, np.int8),
    "judge_invoked": Field(cell_parsers.parse_flag, np.int8),
    "mode": Field(_parse_mode_column, object),  # a fallback for `backend_mode`
    "error_type": Field(cell_parsers.parse_text, object),  # contributes to `provider_impacted`
    **{field.column: Field(field.parser, field.dtype) for field in TABLE_ROUND_FIELDS},
}
# These headings have other common meanings, so their cells decide whether they replace a missing column.
# Each key is that of the replaced column, followed by "?".
AMBIGUOUS_ALIASES = {
    "task_id?": ("round", "round_id", "instance_id", "sample_id", "id"),
    "check_index?": ("check", "check_number", "check_no", "check_id", "index", "idx", "position"),
    "passed?": ("success", "is_passed", "result", "outcome", "correct", "is_correct", "status"),
}
ALIASES = {key: field.aliases or (key,) for key, field in (LABEL_FIELDS | EXPORT_LABEL_FIELDS | VALUE_FIELDS).items()}
# `clash_table` contains the format version of an export.
ALIASES |= {"task_id": ("task_id", "task", "task_name"), "clash_table": ("clash_table",), **AMBIGUOUS_ALIASES}

_BASE_KEYS = frozendict({"task_id?": "task_id", "check_index?": "check_index", "passed?": "passed"})
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_MAX_HEADING_LENGTH = 200


def normalize_heading(cell: object) -> str:
    """Return the letters and digits of `cell` in lower case, the form in which headings are compared."""
    return _to_alphanumeric(str(cell)[:_MAX_HEADING_LENGTH])


@lru_cache(maxsize=1000)
def _to_alphanumeric(text: str) -> str:
    """Return the letters and digits of `text` in lower case."""
    return _NON_ALPHANUMERIC.sub("", text.lower())


KEY_BY_HEADING = {normalize_heading(alias): key for key, aliases in ALIASES.items() for alias in aliases}


def is_task_id_heading(cell: object) -> bool:
    """Return whether `cell` is an alias of `task_id`, even an ambiguous one."""
    return KEY_BY_HEADING.get(normalize_heading(cell)) in ("task_id", "task_id?")


def is_header(cells: Iterable[object]) -> bool:
    """Return whether `cells` name two known columns, including a task id, a check index or a verdict.

    Ambiguous aliases count for that only as a pair: one of `task_id` and one of `passed`. A title row may mention a
    model or a run, so those alone do not make a header.
    """
    keys = {KEY_BY_HEADING[heading] for heading in map(normalize_heading, cells) if heading in KEY_BY_HEADING}
    return len(keys) >= 2 and bool(keys & {"task_id", "check_index", "passed"} or keys >= {"task_id?", "passed?"})


def find_columns(header: Sequence[object], location: str) -> dict[str, int]:
    """Return the column index of each field in `header`, by its key in `ALIASES`.

    If `header` has several aliases of a field, the one that `ALIASES` lists first is used. An ambiguous alias is
    returned under a key that ends in "?", and only if `header` lacks the field itself. Raise `InputError`, naming
    `location`, if the chosen heading occurs twice, unless it is ambiguous: then its first column is used.
    """
    headings = [normalize_heading(cell) for cell in header]
    column_indices: dict[str, int] = {}
    for key, aliases in ALIASES.items():
        heading = next((alias for alias in map(normalize_heading, aliases) if alias in headings), None)
        if heading is None or _BASE_KEYS.get(key) in column_indices:
            continue
        if headings.count(heading) > 1 and key not in AMBIGUOUS_ALIASES:
            quoted_heading = quote_value(header[headings.index(heading)])
            message = f"{location} has two columns named {quoted_heading}. Remove or rename one."
            raise InputError(message, "duplicate_column", location)
        column_indices[key] = headings.index(heading)
    return column_indices


def require_columns(
    keys: Iterable[str], header: Iterable[object], location: str, *, is_known_table: bool = False
) -> None:
    """Raise an error, naming `location`, unless the field `keys` found in `header` include a task id and a verdict.

    It is `InputError` if the file seems to be a verdict table, and otherwise `UnrecognizedFileError`. `is_known_table`
    means that an earlier header of the file identified it as one.
    """
    present_keys = {_BASE_KEYS.get(key, key) for key in keys}
    missing_keys = [key for key in ("task_id", "passed") if key not in present_keys]
    if not missing_keys:
        return
    header = list(header)
    if {"reviewer", "label"} <= set(map(normalize_heading, header)):
        message = f"{location}: a labels file. Load it on the Review page, or with --policy or --reviews."
        raise UnrecognizedFileError(message, "labels_file", location)
    headings = format_list([quote_value(cell) for cell in header if cell], 8)
    message = (
        f"{location}: there is no {' or '.join(missing_keys)} column, only {headings}. "
        "A verdict table needs task_id, check_index, role and passed."
    )
    if missing_keys == ["passed"]:
        message += " If each model has its own column, stack them into model and passed (pandas: melt)."
    if is_known_table or (len(missing_keys) == 1 and "check_index" in present_keys):
        raise InputError(message, "missing_column", location)
    raise UnrecognizedFileError(message, "missing_column", location)
