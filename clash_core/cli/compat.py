"""Four commands that keep the flags, output and exit codes of the CLASHarness script in daiwk/auto-research.

Each prints that script's status line: JSON with the command name (`action`), the result's `kind` and two constants.
"""

import json
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.scores import compat
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import FILE, format_examples
from clash_core.cli.terminal import print_messages, write_output
from clash_core.io.decoding import read_file
from clash_core.reference.fetch import fetch_release
from clash_core.reference.importer import import_release, read_available_files
from clash_core.reference.pins import get_release_directory
from clash_core.reference.release import get_bundled_release
from clash_core.rendering.progress_bar import show_progress
from clash_core.review.labels import resolve_policy


def _write_result_and_status(result: dict[str, Any], output: Path | None) -> None:
    """Write `result` as JSON to `output`, if given, and print the status line of the current command."""
    if output is not None:
        write_output(json.dumps(result, ensure_ascii=False, indent=2, allow_nan=False) + "\n", output)
    action = click.get_current_context().command.name
    status = {"action": action, "kind": result.get("kind"), "local_agent_executed": False, "capability_claim": False}
    click.echo(json.dumps(status))


@click.command("fetch", epilog=format_examples("fetch --release-dir release/"))
@shared_options.release_dir_option
def run_fetch(release_dir: Path | None) -> None:
    """Download and verify the four files of the pinned release.

    These files add the judge's reasons to the case studies. A JSON status line is printed.
    """
    directory = get_release_directory(release_dir)
    with show_progress("Fetching", "files") as progress:
        fetch_release(directory, progress)
    print_messages(f"The pinned release is in {directory} and has been verified.")
    _write_result_and_status({}, None)


@click.command("import-reference", epilog=format_examples("import-reference --output reference.json"))
@shared_options.release_dir_option
@shared_options.add_output_option(required=True)
def run_import_reference(release_dir: Path | None, output: Path) -> None:
    """Summarize the pinned release.

    The summary is written as JSON, and a status line is printed. The bundled copy is used if the release has not been
    fetched.
    """
    files = read_available_files(release_dir)
    _write_result_and_status(
        compat.summarize_release(import_release(files) if files else get_bundled_release(), files), output
    )


@click.command(
    "score-checks",
    epilog=format_examples(
        "score-checks --verdicts verdicts.json --expected-checks expected-checks.json -o result.json"
    ),
)
@click.option("--verdicts", type=FILE, required=True, help="Read the task's verdicts from this verdicts.json file.")
@click.option(
    "--expected-checks",
    type=FILE,
    help="Read the task's complete list of checks from this file. Without such a list, all_pass is null.",
)
@shared_options.add_policy_option("conservative")
@shared_options.release_dir_option
@shared_options.add_output_option(required=True)
def run_score_checks(
    verdicts: Path, expected_checks: Path | None, policy: str, release_dir: Path | None, output: Path
) -> None:
    """Score the verdicts of one task.

    The task is assumed to belong to corpus v8. Its complete list of checks comes from --expected-checks or from the key
    expected_checks of --verdicts, never from the bundled data. The result is written as JSON, and a status line is
    printed.
    """
    read_available_files(release_dir)  # only rejects a corrupt release: the bundle contains the same audit
    inventory = read_file(expected_checks) if expected_checks else None
    _write_result_and_status(compat.score_checks(read_file(verdicts), inventory, resolve_policy(policy)), output)


@click.command("solver-view", epilog=format_examples("solver-view --task specs.json --output view.json"))
@click.option("--task", type=FILE, required=True, help="Read the task from this specs.json file.")
@shared_options.add_output_option(required=True)
def run_solver_view(task: Path, output: Path) -> None:
    """Reduce a task spec to its public fields.

    The fields that the evaluated agent is allowed to see are written as JSON, and a status line is printed.
    """
    _write_result_and_status(compat.build_public_view(*read_file(task)), output)
