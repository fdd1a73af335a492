"""The `show` and `download` commands, which provide the evidence behind a score."""

import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.results import AnalysisResult
from clash_core.cli.execution import exit_if_input_failed, load_context, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.cli.terminal import EXIT_BAD_INPUT, print_messages, write_output
from clash_core.datasets import downloader
from clash_core.datasets.data_directory import get_data_directory
from clash_core.errors import InputError
from clash_core.rendering import round_text
from clash_core.rendering.progress_bar import show_progress
from clash_core.rendering.tables import render_json

_CONFIRMATION_BYTES = 500_000_000


@click.command(
    "show",
    epilog=format_examples(
        "show runs/ tasks/ --round access_request_approval_v01_r02", "show runs/ --run my-agent --search lock"
    ),
)
@shared_options.add_paths_argument(required=False)
@click.option("--round", "task_id", metavar="ID", help="Show the round with this id.")
@click.option(
    "--run",
    "runs",
    multiple=True,
    metavar="NAME",
    help="Include this run; can be repeated. By default, all runs that have the round are included.",
)
@click.option("--search", metavar="TEXT", help="List the rounds whose steps or reasons contain this text.")
@shared_options.add_policy_option()
@shared_options.published_option
@shared_options.data_dir_option
@shared_options.run_edit_options
@shared_options.add_format_option("text", "markdown", "json")
@shared_options.add_output_option()
def run_show(
    paths: Paths,
    task_id: str | None,
    runs: tuple[str, ...],
    search: str | None,
    output_format: str,
    output: Path | None,
    **options: Any,
) -> None:
    """Show the checks of one round and what each agent did.

    With --search instead of --round, list the rounds that contain a text. Runs are read from each PATH, and task specs
    from there and from the data directory.
    """
    if (task_id is None) == (search is None):
        raise click.UsageError("Specify exactly one of --round and --search.")
    context = load_context(paths, options)
    if task_id is None:
        table = search_episodes(context, round_view.select_gradings(context, runs), search or "")
        write_result(
            AnalysisResult(table.title, [table]),
            "table" if output_format == "text" else output_format,
            None,
            output,
            context,
        )
    else:
        write_output(_render_rounds(round_view.build_round_views(context, task_id, runs), output_format), output)
    exit_if_input_failed(context.collection)


@click.command(
    "download",
    epilog=format_examples("download tasks --round access_request_approval_v01_r02", 'download runs --model "Kimi K3"'),
)
@click.argument("kind", type=click.Choice(["tasks", "runs"]))
@click.option(
    "--round",
    "rounds",
    multiple=True,
    metavar="ID",
    help="With tasks, download this round; can be repeated. The default is all 600 rounds (5.7 GB).",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="With runs, download this model's run; can be repeated. The default is all 13 runs (about 1 GB).",
)
@click.option("--yes", "-y", is_flag=True, help="Skip the prompt that a terminal shows for 500 MB or more.")
@shared_options.data_dir_option
def run_download(kind: str, rounds: tuple[str, ...], models: tuple[str, ...], yes: bool, data_dir: Path | None) -> None:
    """Download task specs or published runs from the upstream dataset.

    The files go to the data directory. A spec or run that disagrees with the bundled data about its checks or scores is
    rejected, and the exit code is then 2. After an interruption, run the command again to resume.
    """
    if (kind == "runs" and rounds) or (kind == "tasks" and models):
        raise click.UsageError("--round applies only to tasks, and --model only to runs.")
    directory = get_data_directory(data_dir)
    cancelled = threading.Event()  # never set: Ctrl-C cancels through KeyboardInterrupt
    with show_progress("Checking existing files", "directories") as progress:
        plan_download = downloader.plan_spec_download if kind == "tasks" else downloader.plan_run_download
        plan = plan_download(directory, rounds or models, cancelled, progress)
    print_messages(f"{plan.summary} The data directory is {directory.root}.")
    needs_confirmation = plan.size >= _CONFIRMATION_BYTES and not yes and _is_interactive()
    if needs_confirmation and not click.confirm(f"Download {downloader.format_size(plan.size)}?", err=True):
        raise InputError("Nothing was downloaded. Add --yes to continue without confirmation.", "not_confirmed")
    with show_progress("Downloading", "MB") as progress:
        errors = downloader.execute_download(
            directory, plan, cancelled, lambda completed, total: progress(completed // 10**6, total // 10**6)
        )
    print_messages(*(f"Error: {error}" for error in errors), plan.describe_result(len(errors)))
    if errors:
        click.get_current_context().exit(EXIT_BAD_INPUT)


def _render_rounds(views: Sequence[round_view.RoundView], output_format: str) -> str:
    """Return `views` in `output_format`, which is "text", "markdown" or "json"."""
    if output_format == "json":
        return render_json(round_text.build_round_records(views))
    render = round_text.render_text if output_format == "text" else round_text.render_markdown
    return "\n".join(map(render, views))


def _is_interactive() -> bool:
    """Return whether both standard input and standard error are terminals."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
