"""A local directory with the dataset's layout, filled by `clash-audit download` or by upstream's downloader."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from clash_core.datasets import hub
from clash_core.datasets.verification import load_verified_run, load_verified_spec
from clash_core.errors import Diagnostic, InputError
from clash_core.io.cache import IndexEntry
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.sources import find_sources
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.runs.collection import RunCollection
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import InputFile
from clash_core.specs.spec import Spec


class _CacheEntry[T](NamedTuple):
    """What was loaded from `input_files`, or the reason why they were rejected."""

    input_files: list[InputFile]
    result: T | Diagnostic


class DataDirectory:
    """The verified specs and published runs under `root`, cached until their files change. It is thread-safe."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock = threading.Lock()
        self._spec_entries: dict[str, _CacheEntry[Spec]] = {}  # by task id
        self._run_entries: dict[str, _CacheEntry[Grading]] = {}  # by model name
        self._collection = RunCollection()

    def load_spec(self, task_id: str) -> Spec | None:
        """Return the spec of the v8 round `task_id`, or None if it is absent.

        Raise `InputError` if it fails verification.
        """
        path = self.root / hub.get_spec_path(task_id)
        if task_id not in get_v8_corpus().position or not path.is_file():
            return None
        input_files = _list_input_files(path)
        entry = self._spec_entries.get(task_id)
        if entry is None or entry.input_files != input_files:
            index_entry = IndexEntry[Spec | Diagnostic](("spec", path), input_files)
            result = index_entry.get_or_read(partial(_try_load_spec, path, task_id), _is_verified)
            entry = self._spec_entries[task_id] = _CacheEntry(input_files, result)
        if isinstance(entry.result, Diagnostic):
            raise InputError(entry.result.message, entry.result.code, entry.result.location)
        return entry.result

    def load_specs(self, task_ids: Iterable[str], progress: ProgressCallback = ignore_progress) -> dict[str, Spec]:
        """Return the specs of `task_ids` that are present and pass verification, by task id."""
        tasks_directory = self.root / hub.TASKS
        if not tasks_directory.is_dir():
            return {}
        present_task_ids = sorted({path.name for path in tasks_directory.iterdir()}.intersection(task_ids))
        specs = {}
        for index, task_id in enumerate(present_task_ids):
            progress(index, len(present_task_ids))
            with suppress(InputError):  # the round's own view reports the error
                if spec := self.load_spec(task_id):
                    specs[task_id] = spec
        return specs

    def load_runs(self, progress: ProgressCallback = ignore_progress) -> RunCollection:
        """Return the published runs under `root` that pass verification, with a load error for each that fails it.

        The same object is returned until a file changes.
        """
        with self._lock:
            directories = {model: self.root / path for model, path in hub.get_run_paths().items()}
            directories = {model: directory for model, directory in directories.items() if directory.is_dir()}
            has_changed = directories.keys() != self._run_entries.keys()
            entries: dict[str, _CacheEntry[Grading]] = {}
            for index, (model, directory) in enumerate(directories.items()):
                input_files = _list_input_files(directory)
                entry = self._run_entries.get(model)
                if entry is None or entry.input_files != input_files:
                    progress(index, len(directories))
                    load_run = partial(_try_load_run, directory, model)
                    index_entry = IndexEntry[Grading | Diagnostic](("run", directory), input_files)
                    entry = _CacheEntry(input_files, index_entry.get_or_read(load_run, _is_verified))
                    has_changed = True
                entries[model] = entry
            if has_changed:
                self._run_entries = entries
                self._collection = _build_collection([entry.result for entry in entries.values()])
            return self._collection


def get_data_directory(path: str | Path | None = None) -> DataDirectory:
    """Return the shared `DataDirectory` at `path`, or at the default location."""
    return _get_shared_instance(hub.resolve_data_directory(path).absolute())


@lru_cache(maxsize=4)
def _get_shared_instance(root: Path) -> DataDirectory:
    """Return the cached `DataDirectory` of the absolute path `root`."""
    return DataDirectory(root)


def _build_collection(results: list[Grading | Diagnostic]) -> RunCollection:
    """Return a collection of the gradings in `results`, with the diagnostics as its load errors."""
    gradings = tuple(result for result in results if isinstance(result, Grading))
    errors = [result for result in results if isinstance(result, Diagnostic)]
    return RunCollection(gradings, (), LoadReport(errors=errors))


def _list_input_files(path: Path) -> list[InputFile]:
    """Return the files at or under `path`, with the sizes and modification times that reveal a change."""
    return [source.input for source in find_sources([path], ResourceCounter(), LoadReport())]


def _is_verified(result: object) -> bool:
    """Return whether `result` is a loaded spec or run, and not the `Diagnostic` that rejects one."""
    return not isinstance(result, Diagnostic)


def _try_load_spec(path: Path, task_id: str) -> Spec | Diagnostic:
    """Return the verified spec of `task_id` at `path`, or the reason why it is rejected."""
    try:
        return load_verified_spec(path, task_id)
    except InputError as error:
        return Diagnostic(error.code, f"{path} is not used. {error}", str(path))


def _try_load_run(directory: Path, model: str) -> Grading | Diagnostic:
    """Return the verified run of `model` in `directory`, or the reason why it is rejected."""
    try:
        return load_verified_run(directory, model)
    except InputError as error:
        message = f"The run of {model} in {directory} is not used, so its bundled counts are. {error}"
        return Diagnostic(error.code, f"{message} Download it again.", str(directory))
