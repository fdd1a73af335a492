"""Exports loaded runs as one verdict table, which loads again to the same scores under every policy."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
lazy import pandas as pd

from clash_core.errors import InputError
from clash_core.formatting import to_printable
from clash_core.io.schema import cell_parsers
from clash_core.io.schema.round_fields import TABLE_ROUND_FIELDS, FieldKind, RoundField
from clash_core.io.tabular.csv_writer import escape_formula, format_csv, quote_cell
from clash_core.io.tabular.table_cells import TABLE_VERSION
from clash_core.rendering.exports.encoded_columns import EncodedTextColumn, encode_constant, encode_values
from clash_core.runs.collection import RunCollection
from clash_core.runs.grouping import compute_group_key
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.run import SETTING_NAMES
from clash_core.scoring.verdicts import ROLE_NAMES, Rounds
lazy from clash_core.rendering.exports.verdict_parquet import encode_parquet

type _Table = dict[str, EncodedTextColumn]

_BOOLEAN_TEXT = ("false", "true", "")  # indexed by `Flag` or `Verdict`
_FIT_TEXT = {
    CorpusFit.V8: "v8",
    CorpusFit.UNCONFIRMED: "unconfirmed",
    CorpusFit.MISNUMBERED: "unconfirmed",
    CorpusFit.OTHER_CORPUS: "other_corpus",
    CorpusFit.NO_CHECKS: "",
}
_MAX_ERROR_LENGTH = 300
# The order of a released format. A round field that is not named here is appended.
_LEADING_COLUMNS = (
    *("model", "run", "task_id", "check_index", "role", "passed", "name", "weight", "score", "round_checks", "error"),
    *("ok", "judge_invoked", "message", "steps", "stop_reason"),
    *("effort", "judge", "budget", "images", "variant", "run_name", "name_source", "audit_fit", "clash_table"),
    *("duration_s", "provider_impacted", "second_try", "run_key", "second_opinion"),
)
_GROUP_COLUMNS = ("run_group", "group_key", "named_model")
COLUMNS = tuple(dict.fromkeys([*_LEADING_COLUMNS, *(field.column for field in TABLE_ROUND_FIELDS), *_GROUP_COLUMNS]))


def build_verdict_frame(collection: RunCollection) -> pd.DataFrame:
    """Return the verdict table of `collection`, with the strings of the CSV file. Raise `InputError` if it is empty."""
    tables = list(_iterate_grading_tables(collection))
    columns = {key: np.concatenate([table[key].decode() for table in tables]) for key in COLUMNS}
    return pd.DataFrame(columns, dtype=object, copy=False)


def iterate_verdict_csv(collection: RunCollection) -> Iterator[bytes]:
    """Yield the verdict table of `collection` as CSV: the header, then one chunk per grading.

    It starts with a byte-order mark, without which Excel misreads non-ASCII names.
    Raise `InputError` if `collection` is empty.
    """
    tables = _iterate_grading_tables(collection)
    yield format_csv([COLUMNS]).encode("utf-8-sig")
    for table in tables:
        # `csv.writer` would scan every cell for characters to quote, which takes most of the time.
        columns = [table[key].map(quote_cell).decode().tolist() for key in COLUMNS]
        lines = map(",".join, zip(*columns, strict=True))
        yield "\n".join([*lines, ""]).encode()


def iterate_verdict_file(collection: RunCollection, file_name: str) -> Iterator[bytes]:
    """Return the chunks of `collection` as Parquet if `file_name` ends in .parquet, else as CSV, gzipped for .gz."""
    if file_name.lower().endswith(".parquet"):
        return iter([encode_parquet(_iterate_grading_tables(collection), COLUMNS)])
    chunks = iterate_verdict_csv(collection)
    return _compress_chunks(chunks) if file_name.lower().endswith(".gz") else chunks


def _compress_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the chunks of one gzip stream of the concatenated `chunks`."""
    compressor = zlib.compressobj(wbits=31)  # gzip format
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _iterate_grading_tables(collection: RunCollection) -> Iterator[_Table]:
    """Return an iterator over the table of each grading. Raise `InputError` immediately if `collection` has none."""
    if not collection.gradings:
        raise InputError("There are no runs to export. Load some verdicts first.", "no_runs")
    group_keys = {name: compute_group_key(repeats) for name, repeats in collection.groups.items()}
    judges = _iterate_judge_labels(collection.gradings)
    return (
        _build_grading_table(grading, _get_run_labels(grading, judge, group, group_keys[group]))
        for (grading, group), judge in zip(collection.group_by_grading.items(), judges, strict=True)
    )


def _iterate_judge_labels(gradings: Iterable[Grading]) -> Iterator[str]:
    """Yield the judge of each of `gradings`, with " #2" and so on if it graded the same run before.

    Without the number, the rows of the two gradings would conflict. A numbered empty judge becomes "unstated #2".
    """
    counts = Counter[tuple[str, str]]()
    for grading in gradings:
        key = (grading.run.id, grading.judge)
        counts[key] += 1
        yield f"{grading.judge or 'unstated'} #{counts[key]}" if counts[key] > 1 else grading.judge


def _build_grading_table(grading: Grading, run_labels: dict[str, str]) -> _Table:
    """Return the `COLUMNS` of `grading`, with a row for each check and for each crashed round, in round order.

    `run_labels` has the constant columns. To keep the file small, a round field is only on the round's first row,
    except for a `FieldKind.COUNT` (the round's number of checks), which is on each check row.
    """
    rounds = grading.rounds
    unsorted_round_rows = np.concatenate([grading.checks.round, np.flatnonzero(rounds.crashed)])
    order = np.argsort(unsorted_round_rows, kind="stable")
    round_rows = unsorted_round_rows[order]
    is_check_row = order < len(grading.checks)
    check_rows = np.where(is_check_row, order, -1)
    columns = {key: column.take(check_rows) for key, column in _format_checks(grading).items()}
    columns["task_id"] = encode_values(rounds.task_id, escape_formula).take(round_rows)

    is_first_row = np.diff(round_rows, prepend=-1) > 0
    for field in TABLE_ROUND_FIELDS:
        is_written = is_check_row if field.kind == FieldKind.COUNT else is_first_row
        columns[field.column] = _format_round_field(rounds, field).take(np.where(is_written, round_rows, -1))
    return columns | {key: encode_constant(escape_formula(label), len(order)) for key, label in run_labels.items()}


def _get_run_labels(grading: Grading, judge: str, group: str, group_key: str) -> dict[str, str]:
    """Return the unescaped value of each column that is constant within `grading`.

    `judge` is its label from `_iterate_judge_labels`. `group` and `group_key` are the name and key of its group.
    """
    config = grading.run.config
    return {
        "model": config.model,
        "run": config.repeat,
        **{name: getattr(config, name) for name in SETTING_NAMES},
        "judge": judge,
        "run_name": grading.run.name,
        "name_source": config.name_source,
        "audit_fit": _FIT_TEXT[grading.fit],
        "run_key": grading.parsed_run.key,
        "clash_table": TABLE_VERSION,
        "second_opinion": grading.verdicts.second_opinion,
        "run_group": group,
        "group_key": group_key,
        "named_model": config.model,  # if a user edits `model`, the run's name and group no longer apply
    }


def _format_checks(grading: Grading) -> _Table:
    """Return the per-check columns of `grading`. `score` is empty if it equals the verdict.

    Without per-check verdicts, a row stands for a whole round: it has a score, and no index or weight.
    """
    checks = grading.checks
    columns = {
        "passed": EncodedTextColumn(_BOOLEAN_TEXT, checks.verdict),
        "name": encode_values(checks.name, _format_text),
        "ok": EncodedTextColumn(_BOOLEAN_TEXT, checks.ok),
        "judge_invoked": EncodedTextColumn(_BOOLEAN_TEXT, checks.judge_invoked),
        "message": encode_values(checks.message, _format_text),
    }
    if grading.has_check_verdicts:
        partial_scores = np.where(checks.score == checks.verdict, np.nan, checks.score)
        return columns | {
            "check_index": encode_values(checks.index, _format_number),
            "role": EncodedTextColumn(ROLE_NAMES, checks.role),
            "weight": encode_values(checks.weight, _format_number),
            "score": encode_values(partial_scores, _format_number),
        }
    empty_cells = encode_constant("", len(checks))
    return columns | {
        "check_index": empty_cells,
        "role": encode_constant(cell_parsers.WHOLE_ROUND_ROLE, len(checks)),
        "weight": empty_cells,
        "score": encode_values(checks.score, _format_number),
    }


def _format_round_field(rounds: Rounds, field: RoundField) -> EncodedTextColumn:
    """Return the cell of `field` for each of `rounds`, which is empty if unknown.

    A false `FieldKind.BOOLEAN` is empty too, unlike a false `Flag`. An error is written only for a crashed round.
    """
    values: Array = getattr(rounds, field.attribute)
    match field.kind:
        case FieldKind.NUMBER | FieldKind.COUNT:
            return encode_values(values, _format_number)
        case FieldKind.TEXT:
            return encode_values(values, _format_text)
        case FieldKind.ERROR:
            return encode_values(values, _format_error).take(np.where(rounds.crashed, np.arange(len(rounds)), -1))
        case FieldKind.FLAG:
            return EncodedTextColumn(_BOOLEAN_TEXT, values)
        case FieldKind.BOOLEAN:
            return EncodedTextColumn(("", "true"), values.astype(int))


def _format_number(value: float) -> str:
    """Return `value` without a trailing ".0", or "" if it is negative, which means unknown."""
    return "" if value < 0 else repr(float(value)).removesuffix(".0")


def _format_text(text: str) -> str:
    """Return `text` on one line, escaped so that a spreadsheet does not evaluate it as a formula."""
    return escape_formula(to_printable(text))


def _format_error(text: str) -> str:
    """Return the `error` cell of a crashed round: `text` on one line, truncated to `_MAX_ERROR_LENGTH` and escaped.

    A `text` that would parse as blank gives "crashed", since the row would otherwise not load as a crash.
    """
    return escape_formula(cell_parsers.parse_error(to_printable(text[:_MAX_ERROR_LENGTH])) or "crashed")
