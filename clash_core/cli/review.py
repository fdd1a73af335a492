"""The `labels`, `regrade` and `check-task` commands, which review verdicts and task specs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.annotations import regrading
from clash_core.analysis.annotations.reviewer_agreement import compute_reviewer_agreement
from clash_core.analysis.annotations.second_gradings import build_regrade_tables
from clash_core.analysis.episodes.reference_solutions import replay_reference_solutions
from clash_core.analysis.episodes.task_validation import validate_tasks
from clash_core.analysis.results import AnalysisResult
from clash_core.cli.execution import exit_if_input_failed, load_collection, load_context, write_result
from clash_core.cli.options import judge_options, shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.cli.terminal import print_messages, write_output
from clash_core.errors import InputError
from clash_core.rendering.exports.verdict_export import iterate_verdict_file
from clash_core.rendering.progress_bar import show_progress
from clash_core.review.labels import read_label_files


@click.command("labels", epilog=format_examples("labels first.csv second.csv"))
@click.argument("files", nargs=-1, required=True, type=shared_options.FILE, metavar="FILE...")
@shared_options.output_options
def run_labels(files: tuple[Path, ...], output_format: str, table_key: str | None, output: Path | None) -> None:
    """Measure the agreement between reviewers in labels files.

    Each reviewer's latest label for a check is used. Labels without a timestamp are ordered by file and row.
    """
    write_result(compute_reviewer_agreement(read_label_files(files)), output_format, table_key, output)


@click.command(
    "regrade",
    epilog=format_examples("regrade runs/ tasks/ --judge MODEL --base-url http://localhost:8000/v1 -o second.csv"),
)
@shared_options.add_paths_argument(required=True)
@judge_options.add_judge_options(required=True)
@click.option("--only-faults", is_flag=True, help="Grade only the checks on which the grader failed.")
@click.option(
    "--run",
    "runs",
    multiple=True,
    metavar="NAME",
    help="Regrade this run; can be repeated. By default, all runs are regraded.",
)
@shared_options.add_policy_option()
@shared_options.data_dir_option
@shared_options.run_edit_options
@shared_options.add_output_option(required=True)
def run_regrade(paths: Paths, only_faults: bool, runs: tuple[str, ...], output: Path, **options: Any) -> None:
    """Grade the same episodes with another judge.

    The new verdicts are written as a verdict table that loads together with the runs as a second grading, and are
    compared with the recorded ones. No judge is called if some input fails to load.

    The API key is read from OPENAI_API_KEY.
    """
    shared_options.validate_verdict_file_name(output)
    judge, confirm = judge_options.pop_judge_options(options)
    context = load_context(paths, options)
    if context.collection.load_report.errors:
        raise InputError("Some input could not be used, so no judge was called.", "incomplete_input")
    assert judge is not None
    gradings = regrading.find_gradings_to_regrade(context, runs)
    with show_progress("Replaying, then judging", "steps") as progress:
        regraded, warnings = regrading.regrade_runs(
            context, gradings, judge, confirm, only_grader_errors=only_faults, progress=progress
        )
    write_output(iterate_verdict_file(regraded, output.name), output)
    print_messages(f"Wrote {output}. Load it together with the runs.")
    tables = build_regrade_tables(context, regraded)
    write_result(AnalysisResult("A second grading", tables, warnings=warnings), "table", None, None)


@click.command(
    "check-task",
    epilog=format_examples("check-task tasks/ --format json", "check-task tasks/my_round/specs.json --table inventory"),
)
@shared_options.add_paths_argument(required=True)
@click.option(
    "--budget", type=click.IntRange(1), default=20, show_default=True, help="Allow this many steps in each round."
)
@judge_options.add_judge_options(required=False)
@shared_options.output_options
def run_check_task(
    paths: Paths, budget: int, output_format: str, table_key: str | None, output: Path | None, **options: Any
) -> None:
    """List the checks of task specs, and scan them for leaks and errors.

    A leak is text that shows the agent the value that it should find. Each spec's reference solution is simulated and
    tested against the code-graded checks of supported types and, with --judge, the judged checks. No code from the task
    is executed.
    """
    judge, confirm = judge_options.pop_judge_options(options)
    collection = load_collection(paths)
    with show_progress("Replaying", "steps") as progress:
        result = validate_tasks(
            collection,
            budget,
            replay=partial(replay_reference_solutions, judge=judge, confirm=confirm, progress=progress),
        )
    if judge:
        result = replace(result, warnings=[*result.warnings, *judge.get_warnings()])
    write_result(result, output_format, table_key, output)
    exit_if_input_failed(collection)
