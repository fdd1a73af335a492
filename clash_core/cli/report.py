"""The `report` command. It has its own module because the chart libraries take 0.4 s to import."""

from pathlib import Path
from typing import Any

import click

from clash_core.analysis.episodes import round_view
from clash_core.cli.execution import exit_if_input_failed, load_context
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.cli.terminal import print_messages, write_output
from clash_core.rendering import report
from clash_core.rendering.progress_bar import show_progress


@click.command("report", epilog=format_examples("report runs/ --policy conservative --published --output report.html"))
@shared_options.add_paths_argument(required=False)
@click.option(
    "--round", "task_ids", multiple=True, metavar="ID", help="Include this round's episodes; can be repeated."
)
@click.option("--run", "runs", multiple=True, metavar="NAME", help="Include only this run's episodes; can be repeated.")
@click.option("--baseline", metavar="GROUP", help="Open the report with the ablation against this group.")
@shared_options.analysis_options
@shared_options.add_output_option(required=True)
def run_report(paths: Paths, task_ids: tuple[str, ...], runs: tuple[str, ...], output: Path, **options: Any) -> None:
    """Write a self-contained HTML report.

    The report covers the runs in each PATH, or the published models if no PATH is given. It opens without network
    access.
    """
    context = load_context(paths, options)
    episodes = [view for task_id in task_ids for view in round_view.build_round_views(context, task_id, runs)]
    with show_progress("Writing", "steps") as progress:
        write_output(report.render_report(context, progress, episodes), output)
    print_messages(f"Wrote {output}.")
    exit_if_input_failed(context.collection)
