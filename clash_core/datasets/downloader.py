"""Download specs and published runs. Files are staged in a separate directory until they pass verification."""

import shutil
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clash_core.datasets import hub
from clash_core.datasets.data_directory import DataDirectory
from clash_core.datasets.hub import RemoteFile
from clash_core.datasets.verification import load_verified_run, load_verified_spec
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list, quote_value
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import task_ids

_STAGING_DIRECTORY = ".incoming"
_MAX_INDIVIDUAL_LISTINGS = 9  # for more specs, one listing of all tasks is faster
_SPEC_VERIFICATION_NOTE = (
    "Round ids, numbers of required checks and kinds of audited checks match the bundle. "
    "Criteria and materials are not verified: the bundle has no checksum of them."
)
_RUN_VERIFICATION_NOTE = (
    "The six Pass Rates, the Mean Score and, where published, each round's count of passed checks match the bundle. "
    "Steps and reasons are not verified."
)


class DownloadItem(NamedTuple):
    """One spec or run to download."""

    name: str
    files: list[RemoteFile]
    path: str  # of the spec file or run directory, relative to the dataset's root
    verify: Callable[[Path], object]  # raises InputError if the content at this local path fails verification


class DownloadPlan(NamedTuple):
    """The items that a download would fetch."""

    noun: str  # what one item is called
    items: list[DownloadItem]
    existing_count: int  # the requested items that are already present
    verification_note: str  # what verification covers

    @property
    def size(self) -> int:
        """The total number of bytes to download."""
        return sum(file.size for item in self.items for file in item.files)

    @property
    def summary(self) -> str:
        """A message with the number and size of the items, and the number that are already downloaded, if any."""
        summary = f"To download: {format_count(len(self.items), self.noun)}, {format_size(self.size)}."
        return f"{summary} Already downloaded: {self.existing_count:,}." if self.existing_count else summary

    def describe_result(self, rejected_count: int) -> str:
        """Return a message such as "Downloaded 3 task specs.", and what was verified. Rejected items do not count."""
        accepted_count = len(self.items) - rejected_count
        summary = f"Downloaded {format_count(accepted_count, self.noun)}."
        return f"{summary} {self.verification_note}" if accepted_count else summary


def format_size(byte_count: float) -> str:
    """Return `byte_count` in decimal kB, MB or GB."""
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:.1f} GB"
    if byte_count >= 1e5:
        return f"{byte_count / 1e6:.1f} MB"
    return f"{byte_count / 1e3:.0f} kB"


def plan_spec_download(
    data_directory: DataDirectory,
    rounds: Sequence[str],
    cancelled: threading.Event,
    progress: ProgressCallback = ignore_progress,
) -> DownloadPlan:
    """Return the plan to download the specs of the task ids `rounds`, or of all 600 if it is empty.

    A spec in `data_directory` is skipped if it passes verification; `progress` covers that check. Raise `InputError` if
    a round is not in v8, if the dataset cannot be listed or lacks its spec, or once `cancelled` is set.
    """
    corpus = get_v8_corpus()
    requested_ids = list(dict.fromkeys(map(corpus.normalize_task_id, rounds))) or list(corpus.task_id)
    if unknown_ids := [quote_value(task_id) for task_id in requested_ids if task_id not in corpus.position]:
        message = f"The dataset has no round {format_list(unknown_ids)}. Give the id of one of the 600."
        raise InputError(message, "unknown_round")
    existing_specs = data_directory.load_specs(requested_ids, progress)
    missing_ids = [task_id for task_id in requested_ids if task_id not in existing_specs]
    if len(missing_ids) <= _MAX_INDIVIDUAL_LISTINGS:
        directories = [f"{hub.TASKS}/{task_id}" for task_id in missing_ids]
    else:
        directories = [hub.TASKS]
    files_by_path = {file.path: file for files in hub.list_files(directories, cancelled).values() for file in files}
    if unavailable_ids := [task_id for task_id in missing_ids if hub.get_spec_path(task_id) not in files_by_path]:
        message = f"The dataset lacks the spec of {format_list(unavailable_ids)}. Name the rounds that you need."
        raise InputError(message, "not_in_dataset")
    items = []
    for task_id in missing_ids:
        path = hub.get_spec_path(task_id)
        verify = partial(load_verified_spec, task_id=task_id)
        items.append(DownloadItem(task_ids.strip_prefix(task_id), [files_by_path[path]], path, verify))
    return DownloadPlan("task spec", items, len(existing_specs), _SPEC_VERIFICATION_NOTE)


def plan_run_download(
    data_directory: DataDirectory,
    models: Sequence[str],
    cancelled: threading.Event,
    progress: ProgressCallback = ignore_progress,
) -> DownloadPlan:
    """Return the plan to download the published runs of `models`, or of all 13 if it is empty.

    A run in `data_directory` is skipped if it passes verification; `progress` covers that check. Raise `InputError` if
    a model is unknown, if the dataset cannot be listed or lacks its run, or once `cancelled` is set.
    """
    run_paths = hub.get_run_paths()
    requested_models = list(dict.fromkeys(map(hub.resolve_model_name, models))) or list(run_paths)
    existing_models = {run.name for run in data_directory.load_runs(progress).runs}
    missing_paths = {model: run_paths[model] for model in requested_models if model not in existing_models}
    files_by_directory = hub.list_files(list(missing_paths.values()), cancelled)
    items = [
        DownloadItem(model, files_by_directory[path], path, partial(load_verified_run, model=model))
        for model, path in missing_paths.items()
    ]
    return DownloadPlan("published run", items, len(requested_models) - len(items), _RUN_VERIFICATION_NOTE)


def execute_download(
    data_directory: DataDirectory,
    plan: DownloadPlan,
    cancelled: threading.Event,
    progress: ProgressCallback = ignore_progress,
) -> list[Diagnostic]:
    """Download `plan` into `data_directory`, and return an error for each rejected item. `progress` is in bytes.

    An item is rejected if it fails verification. Raise `InputError` if a transfer fails or `cancelled` is set.
    """
    staging_directory = data_directory.root / _STAGING_DIRECTORY
    items_by_file = {file: item for item in plan.items for file in item.files}
    pending_file_counts = {item.name: len(item.files) for item in plan.items}
    total_bytes = plan.size
    downloaded_bytes = 0
    errors = []

    def handle_completed_file(file: RemoteFile) -> None:
        """Report progress, and verify and install the item of `file` once all its files are downloaded."""
        nonlocal downloaded_bytes
        downloaded_bytes += file.size
        progress(downloaded_bytes, total_bytes)
        item = items_by_file[file]
        pending_file_counts[item.name] -= 1
        if pending_file_counts[item.name]:
            return
        if error := _install_item(item, staging_directory, data_directory.root):
            errors.append(error)

    progress(0, total_bytes)
    if plan.items:
        hub.download_files(list(items_by_file), staging_directory, handle_completed_file, cancelled)
    return errors


def _install_item(item: DownloadItem, staging_directory: Path, root: Path) -> Diagnostic | None:
    """Move `item` from `staging_directory` to `root`. If it fails verification, delete it and return the reason."""
    try:
        item.verify(staging_directory / item.path)
    except InputError as error:
        for file in item.files:
            (staging_directory / file.path).unlink()
        message = f"The download of {item.name} differs from the bundled figures, so it is rejected. {error}"
        return Diagnostic(error.code, message, item.name)
    for file in item.files:
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging_directory / file.path, root / file.path)
    return None
