"""The benchmark of the verdict export."""

import filecmp
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import clash_core
from benchmarks.inputs import BenchmarkInputs
from benchmarks.timing import Comparison, measure_functions, require_correct_result
from clash_core.rendering.exports.verdict_export import iterate_verdict_csv
from clash_core.runs.collection import RunCollection


def benchmark_export(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare exporting 440 runs as CSV with `DataFrame.to_csv` of a finished frame. The files must be identical."""
    collection = clash_core.load(inputs.get_large_export())
    frame = clash_core.verdict_table(collection)
    with TemporaryDirectory(dir=inputs.directory) as directory:
        our_path = Path(directory, "ours.csv")
        pandas_path = Path(directory, "pandas.csv")
        ours, alternative = measure_functions(
            partial(_write_with_export, collection, our_path),
            partial(_write_with_pandas, frame, pandas_path),
            repeats=3,
        )
        require_correct_result("Export", filecmp.cmp(our_path, pandas_path, shallow=False))
    yield Comparison(f"Export {len(collection.runs)} runs as CSV", ours, alternative, 2)


def _write_with_export(collection: RunCollection, output_path: Path) -> None:
    with output_path.open("wb") as stream:
        stream.writelines(iterate_verdict_csv(collection))


def _write_with_pandas(frame: pd.DataFrame, output_path: Path) -> None:
    frame.to_csv(output_path, index=False, encoding="utf-8-sig", lineterminator="\n")
