"""The `export` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import click

from clash_core.analysis.options import Options, apply_run_edits
from clash_core.atomic_file import write_directory_atomically
from clash_core.cli.execution import exit_if_input_failed, load_collection, load_context
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.cli.terminal import print_messages, validate_output_path, write_output
from clash_core.errors import InputError
from clash_core.formatting import format_count
from clash_core.rendering.exports.verdict_export import iterate_verdict_file
from clash_core.rendering.progress_bar import show_progress
from clash_core.scoring.policy_names import AS_PUBLISHED
lazy from clash_core.rendering.exports.inspect_logs import iterate_log_files


@click.command(
    "export",
    epilog=format_examples(
        "export runs/ --output verdicts.csv.gz",
        "export runs/ --output verdicts.parquet",
        "export runs/ --to inspect --output logs",
    ),
)
@shared_options.add_paths_argument(required=True)
@click.option(
    "--to",
    "target",
    type=click.Choice(["table", "inspect"]),
    default="table",
    show_default=True,
    help="Write one verdict table, or a directory with one Inspect AI log per grading.",
)
@shared_options.add_policy_option()
@shared_options.run_edit_options
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    callback=lambda _context, _option, path: validate_output_path(path),
    help="Write to this new file, or new directory of logs. An existing one is never overwritten.",
)
def run_export(paths: Paths, target: str, output: Path | None, **options: Any) -> None:
    """Export runs as one verdict table, or as Inspect AI logs.

    The runs are read from each PATH. The name of a verdict table selects its format: .csv, .csv.gz or .parquet. Without
    --output, CSV goes to standard output. Only logs take a --policy.
    """
    if target == "inspect":
        _export_inspect_logs(paths, output, options)
        return
    if options["policy"] != AS_PUBLISHED:
        raise click.UsageError("--policy needs --to inspect. A verdict table is the same under every policy.")
    shared_options.validate_verdict_file_name(output)
    collection = apply_run_edits(load_collection(paths), cast(Options, options))
    write_output(iterate_verdict_file(collection, output.name if output else ""), output)
    exit_if_input_failed(collection)


def _export_inspect_logs(paths: Paths, output_directory: Path | None, options: dict[str, Any]) -> None:
    """Write an Inspect AI log for each grading in `paths` to the new `output_directory`, under `options`.

    Raise `click.UsageError` if `output_directory` is None, and `InputError` if `inspect-ai` is not installed. If some
    input failed to load, exit with an error after writing.
    """
    if output_directory is None:
        raise click.UsageError("--to inspect needs --output, the name of a new directory.")
    if find_spec("inspect_ai") is None:
        message = "--to inspect needs the optional package inspect-ai. Install it with: pip install inspect-ai"
        raise InputError(message, "missing_extra")
    context = load_context(paths, options)
    with show_progress("Writing logs", "logs") as progress:
        write_directory_atomically(output_directory, iterate_log_files(context, progress))
    print_messages(f"Wrote {format_count(len(context.gradings), 'log')} to {output_directory}.")
    exit_if_input_failed(context.collection)
