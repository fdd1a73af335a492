"""Reads a pandas DataFrame of verdict rows or of episodes."""

from collections.abc import Sequence

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from clash_core.io import json_records
from clash_core.io.diagnostics import LoadReport
from clash_core.io.harness import episodes
from clash_core.io.limits import ResourceCounter
from clash_core.io.parsed_files import ParsedItem
from clash_core.io.schema import fields
from clash_core.io.sources import Source
from clash_core.io.tabular.sheets import RowBlock, SheetBuilder
from clash_core.io.tabular.verdict_table import read_table


def read_frame(
    frame: pd.DataFrame, source: Source, counter: ResourceCounter, load_report: LoadReport
) -> Sequence[ParsedItem]:
    """Return one `EpisodeFile` if `frame` has an episode's columns, or else the runs in it as a verdict table.

    Named index levels count as columns, and messages number a table's rows from 0. `source` names `frame`, `counter`
    enforces the limits, and `load_report` records skipped rows. Raise `InputError` if it is invalid.
    """
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    header = tuple(map(str, frame.columns))
    first_metadata = str(frame["metadata"].head(1).tolist()) if "metadata" in header else ""
    if episodes.is_episode_record(header, first_metadata.encode()):
        rows = frame.drop(columns="trajectory", errors="ignore").to_dict("records")
        return episodes.read_records(
            json_records.build_records_from_objects(rows, source.label, counter, load_report.unreadable_lines),
            source,
            counter,
        )
    column_indices = list(fields.find_columns(header, source.label).values())
    builder = SheetBuilder(source.label, "row", counter)
    builder.set_header(header, source.label)
    if len(frame):
        columns = [_encode_as_text(frame.iloc[:, index]) for index in column_indices]
        builder.add_block(tuple(header[index] for index in column_indices), RowBlock(np.arange(len(frame)), columns))
    return read_table(builder.build_sheet(), source, load_report)


def _encode_as_text(column: pd.Series[str]) -> pa.DictionaryArray:
    """Return `column` as dictionary-encoded strings, with "" for a missing cell."""
    # Only distinct values are converted to text, unless objects may be unhashable, or equal across types as 1 and True.
    if pd.api.types.infer_dtype(column) not in ("integer", "floating", "boolean", "categorical"):
        # Arrow's strings reject a lone surrogate.
        column = column.astype(pd.StringDtype("python") if column.dtype == object else "str")
    codes, values = column.array.factorize()
    cells = ["", *("" if pd.isna(value) else str(value).encode("utf-8", "replace").decode() for value in values)]
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32) + 1, cells)  # -1 is a missing cell
