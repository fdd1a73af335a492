"""The `serve` and `workspaces` commands, which start the dashboard and manage its stored data."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import click
from tabulate import tabulate

from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from clash_core.cli.options import shared_options
from clash_core.cli.terminal import print_messages
from clash_core.datasets import hub
from clash_core.errors import InputError
from clash_core.formatting import format_count, quote_value
from clash_core.io.cache import prune_index
from clash_core.reference import pins
from clash_core.workspace import locations
from clash_core.workspace.store import get_modified_ns, measure_disk_usage

PATHS_VARIABLE = "CLASH_SERVE_PATHS"
SHARED_WORKSPACE_VARIABLE = "CLASH_WORKSPACE"


def get_app_path() -> Path:
    """Return the path of app.py: inside the package if installed from a wheel, otherwise beside it."""
    package = Path(__file__).resolve().parent.parent
    return package / "_app" / "app.py" if (package / "_app").is_dir() else package.parent / "app.py"


@click.command("serve", epilog=shared_options.format_examples("serve eval_results/ --port 8600"))
@shared_options.add_paths_argument(required=False)
@click.option(
    "--port", type=click.IntRange(1, 65535), help="Listen on this port. The default is 8501, or the next free port."
)
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
@click.option(
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Store one shared workspace in this directory. By default, each browser has a private workspace.",
)
@click.option(
    "--keep-nothing",
    is_flag=True,
    help="Write nothing to disk. Downloads are disabled, and reloading the page discards the uploads.",
)
@shared_options.data_dir_option
@shared_options.release_dir_option
def run_serve(
    paths: tuple[str, ...],
    port: int | None,
    no_browser: bool,
    workspace: Path | None,
    keep_nothing: bool,
    data_dir: Path | None,
    release_dir: Path | None,
) -> None:
    """Open the dashboard.

    The runs under each PATH are loaded for every visitor, and reloaded when their files change. This process is
    replaced by the Streamlit server, which runs until it is interrupted.
    """
    for path in paths:
        if not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.", "path_not_found", path)
    if workspace and keep_nothing:
        raise InputError("--workspace and --keep-nothing cannot be combined.", "conflicting_options")
    os.environ[PATHS_VARIABLE] = json.dumps(paths)
    if workspace or keep_nothing:
        os.environ[SHARED_WORKSPACE_VARIABLE] = str(workspace.expanduser().absolute()) if workspace else ""
        os.environ[KEEP_NOTHING_VARIABLE] = "1" if keep_nothing else ""
    if data_dir:
        os.environ[hub.ROOT_VARIABLE] = str(data_dir.expanduser().absolute())
    if release_dir:
        for name in pins.SHA256:
            pins.read_pinned_file(release_dir, name)
        os.environ[pins.DIRECTORY_VARIABLE] = str(release_dir.resolve())
    prune_index()
    # -P keeps a stray streamlit.py or clash_core/ in the current directory from being imported.
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(get_app_path())]
    if port:
        command.append(f"--server.port={port}")
    if no_browser:
        command.append("--server.headless=true")
    os.execv(sys.executable, command)


@click.command("workspaces", epilog=shared_options.format_examples("workspaces --remove 3fa9c1d27be04a5518c0d9e2"))
@click.option("--remove", multiple=True, metavar="ID", help="Permanently delete this workspace; can be repeated.")
def run_workspaces(remove: tuple[str, ...]) -> None:
    """List or remove the private workspaces of dashboard visitors.

    The list has the ID, size and last change of each workspace that remains after --remove. The directory of a
    workspace can be passed to other commands as a PATH.
    """
    directories = {directory.name: directory for directory in locations.list_private_directories()}
    for workspace_id in remove:
        if workspace_id not in directories:
            message = f"There is no workspace {quote_value(workspace_id)}. Omit --remove to list the workspaces."
            raise InputError(message, "unknown_workspace")
    for workspace_id in set(remove):
        shutil.rmtree(directories.pop(workspace_id))
    rows = [
        (workspace_id, measure_disk_usage(directory) / 2**20, _format_modified_time(directory))
        for workspace_id, directory in directories.items()
    ]
    print_messages(f"{format_count(len(rows), 'workspace')} in {locations.get_private_root()}.")
    if rows:
        click.echo(tabulate(rows, ["ID", "MB", "Last changed"], floatfmt=",.1f", disable_numparse=[0]))


def _format_modified_time(directory: Path) -> str:
    """Return when the workspace in `directory` last changed, in local time as "YYYY-MM-DD HH:MM"."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(get_modified_ns(directory) / 1e9))
