"""Writes the cells of a verdict table as Parquet, with a type for each column and null for an empty cell."""

import io
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from clash_core.io.schema import cell_parsers
from clash_core.io.schema.fields import VALUE_FIELDS
from clash_core.io.tabular.csv_writer import unescape_formula
from clash_core.rendering.exports.encoded_columns import EncodedTextColumn


def encode_parquet(tables: Iterable[Mapping[str, EncodedTextColumn]], keys: Sequence[str]) -> bytes:
    """Return a Parquet file with the columns `keys`, and a row group for each of `tables`, whose cells are CSV text."""
    schema = pa.schema([(key, _get_column_type(key)) for key in keys])
    stream = io.BytesIO()
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(
                pa.table([_convert_cells(table[field.name], field.type) for field in schema], schema=schema)
            )
    return stream.getvalue()


def _get_column_type(key: str) -> pa.DataType:
    """Return the Arrow type of column `key`: int64 for indices and counts, bool for flags, float64 or else string."""
    field = VALUE_FIELDS.get(key)
    if key == "clash_table" or (field and field.parse is cell_parsers.parse_index):
        return pa.int64()
    if field and field.parse in (cell_parsers.parse_verdict, cell_parsers.parse_flag):
        return pa.bool_()
    return pa.float64() if field and field.dtype is float else pa.string()


def _convert_cells(column: EncodedTextColumn, column_type: pa.DataType) -> pa.Array:
    """Return the CSV cells of `column`, unescaped, as an array of `column_type`. An empty cell is null."""
    values = pa.array([_remove_formula_escape(cell) or None for cell in column.texts], pa.string())
    return values.cast(column_type).take(column.codes)


def _remove_formula_escape(cell: str) -> str:
    """Return `cell` without the leading apostrophe that stops a spreadsheet from evaluating it as a formula.

    The apostrophe stays if the rest also looks escaped, because loading unescapes every cell once.
    """
    text = unescape_formula(cell)
    return text if unescape_formula(text) == text else cell
