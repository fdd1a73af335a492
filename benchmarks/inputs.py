"""The benchmark's synthetic inputs, each generated on first use."""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

import clash_core
from clash_core.rendering.exports.verdict_export import iterate_verdict_csv
from tests.support import inputs

RUN_COUNT = 44
SHORT_OUTPUT_LENGTH = 100  # characters per step, for the jobs that do not read step output


@dataclass
class BenchmarkInputs:
    """The generated inputs under `directory`."""

    directory: Path

    def get_or_create(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the path of the input `name`, calling `write` on that path unless the input is already complete."""
        path = self.directory / name
        marker = self.directory / f"{name}.done"
        if not marker.exists():
            write(path)
            marker.touch()
        return path

    def get_run(self) -> Path:
        """Return the harness directory of one run."""
        return self.get_or_create("run", lambda path: inputs.write_run(path, "synthetic", seed=1_000))

    def get_tree(self, output_length: int = inputs.REALISTIC_OUTPUT_LENGTH) -> Path:
        """Return a directory of `RUN_COUNT` runs whose steps each print `output_length` characters."""
        return self.get_or_create(
            f"tree_{output_length}", lambda path: inputs.write_tree(path, RUN_COUNT, output_length)
        )

    def get_table(self, run_count: int = RUN_COUNT) -> Path:
        """Return a CSV verdict table of `run_count` runs."""
        return self.get_or_create(f"table_{run_count}.csv", lambda path: inputs.write_table(path, run_count))

    def get_large_export(self) -> Path:
        """Return our CSV export of `10 * RUN_COUNT` runs. Unlike `get_table`, it has check names and messages."""
        return self.get_or_create(
            f"export_{10 * RUN_COUNT}.csv", lambda path: _write_ten_copies(self.get_tree(SHORT_OUTPUT_LENGTH), path)
        )

    def get_sampled_table(self, run_count: int) -> Path:
        """Return `get_table` with only the rounds of one sample of 150 in every run."""
        return self.get_or_create(
            f"sampled_table_{run_count}.csv", lambda path: _write_sampled_rows(self.get_table(run_count), path)
        )

    def get_archive(self, directory: Path, suffix: str) -> Path:
        """Return an archive of `directory`, in the format of `suffix`: ".zip" or ".tar.gz"."""
        archive_format = {".zip": "zip", ".tar.gz": "gztar"}[suffix]
        return self.get_or_create(
            directory.name + suffix,
            lambda path: shutil.make_archive(str(path).removesuffix(suffix), archive_format, directory),
        )

    def get_specs(self) -> Path:
        """Return a directory of 600 task specs."""
        return self.get_or_create("specs_600", lambda path: inputs.write_specs(path, 600))


def _write_ten_copies(tree: Path, output_path: Path) -> None:
    """Write a verdict table that has each run in `tree` ten times, with a digit from 0 to 9 appended to its name."""
    collection = clash_core.load(tree)
    with output_path.open("wb") as stream:
        for copy_index in range(10):
            renamed = collection.rename_runs({run.id: f"{run.name} {copy_index}" for run in collection.runs})
            first_chunk = 1 if copy_index else 0  # chunk 0 is the header
            stream.writelines(islice(iterate_verdict_csv(renamed), first_chunk, None))


def _write_sampled_rows(csv_path: Path, output_path: Path) -> None:
    """Copy the rows of the verdict table at `csv_path` whose rounds are in the sample of 150 with seed 0."""
    frame = pd.read_csv(csv_path, dtype=str)
    frame[frame["task_id"].isin(clash_core.plan_sample(150)["task_id"])].to_csv(output_path, index=False)


def convert_table(csv_path: Path, output_path: Path) -> None:
    """Write the table at `csv_path` to `output_path`: as gzipped CSV, .xlsx or .jsonl by suffix, or else as JSON."""
    if output_path.suffix == ".gz":
        output_path.write_bytes(gzip.compress(csv_path.read_bytes(), 6))
        return
    frame = pd.read_csv(csv_path, low_memory=False)
    if output_path.suffix == ".xlsx":
        frame.to_excel(output_path, index=False)
    else:
        frame.to_json(output_path, orient="records", lines=output_path.suffix == ".jsonl")
