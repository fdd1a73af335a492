"""Reads a Parquet file of verdict rows or of episodes."""

import io
from collections.abc import Collection, Iterator, Sequence

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from clash_core.errors import InputError
from clash_core.io import limits
from clash_core.io.decoding import read_bounded
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import ParsedItem
from clash_core.io.schema import fields
from clash_core.io.tabular.dataframe import read_frame

_EPISODE_COLUMNS = ("metadata", "check_results", "metadata.check_results")
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_NESTED_VALUE_BYTES = 32  # each nested value becomes a Python object
_BATCH_BYTES = 64 * limits.MB


def can_read(file: OpenFile) -> bool:
    """Return whether `file` starts with Parquet's signature."""
    return file.head.startswith(b"PAR1")


def read_file(file: OpenFile) -> Sequence[ParsedItem]:
    """Return the runs or episodes in `file`. Raise `InputError` if it is corrupt, invalid or exceeds a limit."""
    return read_frame(_decode_frame(file), file.source, file.counter, file.load_report)


def _decode_frame(file: OpenFile) -> pd.DataFrame:
    """Return the recognized columns of `file`, after checking their decoded size against the limits.

    Raise `InputError` if it is corrupt or too large, or has neither `task_id` nor a verdict table's columns.
    """
    data = io.BytesIO(read_bounded(file.stream, file.label))
    try:
        parquet_file = pq.ParquetFile(data)
        names = parquet_file.schema_arrow.names
        if "task_id" not in names:
            fields.require_columns(fields.find_columns(names, file.label), names, file.label)
        used_names = [
            name
            for name in names
            if fields.normalize_heading(name) in fields.KEY_BY_HEADING or name in _EPISODE_COLUMNS
        ]
        groups = map(parquet_file.metadata.row_group, range(parquet_file.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        used_prefixes = tuple(f"{name}." for name in used_names)  # a name may contain dots too
        chunks = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(used_prefixes)]
        limits.ResourceCounter().add(
            "verdicts", max(parquet_file.metadata.num_rows, *(chunk.num_values for chunk in chunks), 0)
        )
        _validate_expanded_size(sum(chunk.total_uncompressed_size for chunk in chunks), file.label)
        # As dictionaries, a long text that many rows share is stored once. Arrow cannot read delta encoding as one.
        delta_paths = {chunk.path_in_schema for chunk in chunks if _DELTA_ENCODINGS.intersection(chunk.encodings)}
        paths = {chunk.path_in_schema for chunk in chunks}
        dictionary_paths = list(paths - delta_paths - _find_nested_paths(parquet_file))
        expanded_size = 0
        for size in _measure_columns(data, paths, dictionary_paths, delta_paths):
            expanded_size += size
            _validate_expanded_size(expanded_size, file.label)
        table = pq.ParquetFile(data, read_dictionary=dictionary_paths).read(used_names)
        return pd.DataFrame(table.to_pandas(ignore_metadata=True))
    except InputError:
        raise
    except pa.ArrowException, OSError, ValueError:
        raise InputError(
            f"{file.label} is corrupt or truncated. Save it again.", "corrupt_parquet", file.label
        ) from None


def _find_nested_paths(parquet_file: pq.ParquetFile) -> set[str]:
    """Return the paths of the leaf columns of `parquet_file` that are inside a list, map or struct."""
    return {column.path for column in parquet_file.schema if column.path != column.name}


def _validate_expanded_size(expanded_size: int, label: str) -> None:
    """Raise `InputError`, naming the file `label`, if `expanded_size` exceeds `WHOLE_FILE_BYTES`."""
    if expanded_size > limits.WHOLE_FILE_BYTES:
        raise InputError(
            f"{label}, decoded, exceeds the limit of {limits.WHOLE_FILE_BYTES // limits.MB} MB for a Parquet file. "
            "Split it, or save it as CSV or JSON Lines.",
            "parquet_too_large",
            label,
        )


def _measure_columns(
    data: io.BytesIO, paths: Collection[str], dictionary_paths: Collection[str], delta_paths: Collection[str]
) -> Iterator[int]:
    """Yield byte counts whose sum estimates the decoded size of the strings and nested values in the columns `paths`.

    `data` is the Parquet file, which is read one column chunk at a time. Variable-length strings in `dictionary_paths`
    stay encoded, and are not counted. `delta_paths` are delta-encoded, and are read in smaller batches.
    """
    parquet_file = pq.ParquetFile(data, read_dictionary=[path for path in paths if path not in delta_paths])
    nested_paths = _find_nested_paths(parquet_file)
    for group_index in range(parquet_file.num_row_groups):
        group = parquet_file.metadata.row_group(group_index)
        for column_index in range(group.num_columns):
            chunk = group.column(column_index)
            path = chunk.path_in_schema
            if path not in paths:
                continue
            if path in nested_paths:
                yield chunk.num_values * _NESTED_VALUE_BYTES
            if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
                yield chunk.num_values * parquet_file.schema.column(column_index).length
            elif chunk.physical_type == "BYTE_ARRAY" and path not in dictionary_paths:
                batch_size = max(group.num_rows, 1)
                if path in delta_paths:  # no value is longer than its column chunk
                    batch_size = max(_BATCH_BYTES // max(chunk.total_uncompressed_size, 1), 1)
                for batch in parquet_file.reader.iter_batches(
                    batch_size, [group_index], [column_index], use_threads=False
                ):
                    yield _count_string_bytes(batch.column(0))


def _count_string_bytes(array: pa.Array) -> int:
    """Return the size in bytes of the strings in `array`, at any depth, with a shared string counted at each use."""
    if isinstance(array, pa.ExtensionArray):
        return _count_string_bytes(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(_count_string_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _count_string_bytes(array.values)
    if pa.types.is_dictionary(array.type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)
