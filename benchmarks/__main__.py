"""The benchmark's command line: `make bench`, or `make bench ARGS="table search --inputs DIR"`."""

import os
import platform
import tempfile
from pathlib import Path

import click

from benchmarks import export_jobs, jobs, page_jobs, timing
from benchmarks.inputs import BenchmarkInputs
from benchmarks.sweep import run_sweep
from clash_core.cache_directory import CACHE_DIRECTORY_VARIABLE

JOBS = {
    "tree": jobs.benchmark_tree_scoring,
    "run": jobs.benchmark_single_run_scoring,
    "served": jobs.benchmark_served_directory,
    "table": jobs.benchmark_table_scoring,
    "workbook": jobs.benchmark_workbook_loading,
    "tests": jobs.benchmark_paired_tests,
    "search": jobs.benchmark_search,
    "specs": jobs.benchmark_task_validation,
    "regrade": jobs.benchmark_regrading,
    "export": export_jobs.benchmark_export,
    "switch": page_jobs.benchmark_policy_switch,
    "evidence": page_jobs.benchmark_navigation,
    "upload": page_jobs.benchmark_upload,
}


@click.command()
@click.argument("job_names", nargs=-1, type=click.Choice([*JOBS, "sweep"]))
@click.option(
    "--inputs",
    "input_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the generated inputs in this directory.",
)
def main(job_names: tuple[str, ...], input_directory: Path | None) -> None:
    """Time JOB_NAMES, by default all, and print Markdown tables.

    All jobs together take about 20 minutes and 14 GB of disk.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has cached bytecode, like the alternatives
    click.echo(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    click.echo(timing.TABLE_HEADER)
    selected_names = job_names or (*JOBS, "sweep")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ[CACHE_DIRECTORY_VARIABLE] = str(Path(temporary_directory, "cache"))
        inputs = BenchmarkInputs(input_directory or Path(temporary_directory))
        inputs.directory.mkdir(parents=True, exist_ok=True)
        for name, run_job in JOBS.items():
            if name in selected_names:
                for comparison in run_job(inputs):
                    click.echo(comparison.format_row())
        if "sweep" in selected_names:
            click.echo()
            for row in run_sweep(inputs):
                click.echo(row)


if __name__ == "__main__":
    main()
