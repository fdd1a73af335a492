"""Poll the paths given to `serve`, and read only the files that are new or have changed.

A batch is the runs and other items parsed from one file or directory. The index is the on-disk cache of batches.
Resource totals count the files, bytes and so on that were read, to enforce the input limits.
"""

import io
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clash_core.errors import Diagnostic, InputError
from clash_core.io import limits
from clash_core.io.cache import prune_index
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.path_metadata import DirectoryPath
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.sources import Source, find_sources
from clash_core.runs.batches import Batch, group_by_directory, read_directory, read_source
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import add_parsed_items
from clash_core.scoring.run import ParsedRun
from clash_core.workspace.loading import load_workspaces
from clash_core.workspace.served.unterminated_files import drop_incomplete_tail
from clash_core.workspace.store import get_modified_ns, is_workspace

POLL_INTERVAL_SECONDS = 5
_POLL_DELAY_SECONDS = 1  # a poll holds the GIL, so it would slow the page render that schedules it
_WRITE_TIMEOUT_SECONDS = 60  # a file that is unchanged for this long is considered complete
_LINE_BASED_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")


class _FileVersion(NamedTuple):
    source: Source  # includes the file's size and modification time
    is_being_written: bool  # its last line may be incomplete


class _CachedDirectory(NamedTuple):
    versions: list[_FileVersion]
    batch: Batch
    file_batches: dict[_FileVersion, Batch]  # empty if `batch` came from the on-disk index


class DirectoryWatcher:
    """Keeps `collection` up to date with the run files and workspaces at `paths`."""

    def __init__(self, paths: Sequence[str], *, with_index: bool = True, shared_workspace: str = "") -> None:
        """Create a watcher that has no runs until `poll`. Expired entries of the index are deleted.

        `with_index` lets it read and write the index. `shared_workspace` is the directory of the server's own
        workspace: if it is among `paths`, its run files are served, but not its uploads.
        """
        self.paths = paths
        self.collection = RunCollection()
        self.last_poll_time = 0.0
        self._with_index = with_index
        self._shared_workspace = shared_workspace
        self._poll_lock = threading.Lock()
        self._poll_timer: threading.Timer | None = None  # the latest background poll
        self._last_snapshot: object = None  # the state of the paths at the last successful poll
        self._directories: dict[DirectoryPath, _CachedDirectory] = {}
        prune_index()

    def poll_if_due(self) -> None:
        """Schedule a background poll if none is pending and the last one is older than `POLL_INTERVAL_SECONDS`."""
        is_pending = self._poll_lock.locked() or (self._poll_timer is not None and self._poll_timer.is_alive())
        if self.paths and time.time() - self.last_poll_time > POLL_INTERVAL_SECONDS and not is_pending:
            timer = threading.Timer(_POLL_DELAY_SECONDS, self.poll)
            timer.daemon = True
            timer.start()
            self._poll_timer = timer

    def poll(self, progress: ProgressCallback = ignore_progress) -> None:
        """Update `collection` and `last_poll_time`. `collection` stays the same object while nothing changes.

        After an `InputError`, `OSError` or `MemoryError`, `collection` keeps its runs and reports that error.
        """
        with self._poll_lock:
            try:
                self._reload(progress)
            except InputError as error:
                self._report_failure(error.diagnostic)
            except OSError as error:
                self._report_failure(Diagnostic("unreadable_file", str(error), str(error.filename or "")))
            except MemoryError:
                self._report_failure(Diagnostic("out_of_memory", "There is not enough memory to read the files."))
            self.last_poll_time = time.time()

    def _report_failure(self, error: Diagnostic) -> None:
        """Make `error` the only entry of the load report. A repeated failure keeps the same `collection` object."""
        if self.collection.load_report.errors != [error]:
            self.collection = replace(self.collection, load_report=LoadReport(errors=[error]))
            self._last_snapshot = None

    def _reload(self, progress: ProgressCallback) -> None:
        """Rebuild `collection` if anything under `paths` has changed. A missing path is a load error."""
        counter = ResourceCounter()
        load_report = LoadReport()
        missing_paths = [path for path in self.paths if not Path(path).expanduser().exists()]
        load_report.errors += [Diagnostic("missing_path", f"{path} no longer exists.", path) for path in missing_paths]
        workspaces = [path for path in self.paths if self._is_other_workspace(path)]
        run_paths = [path for path in self.paths if path not in missing_paths and path not in workspaces]
        now = time.time()
        sources = find_sources(run_paths, counter, load_report)
        versions_by_directory = {
            directory: [_FileVersion(source, _is_being_written(source, now)) for source in directory_sources]
            for directory, directory_sources in group_by_directory(sources).items()
        }
        workspace_times = [get_modified_ns(Path(path).expanduser()) for path in workspaces]
        workspace_sources = find_sources(workspaces, ResourceCounter(), LoadReport())
        snapshot = (versions_by_directory, workspace_times, workspace_sources, list(load_report.errors))
        if snapshot == self._last_snapshot:
            return

        directories = {}
        done_count = 0

        def report_progress(file_index: int) -> None:
            """Report the progress over all files, given `file_index` within the current directory."""
            progress(done_count + file_index, len(sources))

        for directory, versions in versions_by_directory.items():
            cached = self._directories.get(directory)
            if cached is None or cached.versions != versions:
                cached = self._read_changed_directory(versions, cached, counter.totals, report_progress)
            directories[directory] = cached
            done_count += len(versions)
            counter.add_all(cached.batch.resource_totals)
            load_report.merge(cached.batch.load_report)
        self._directories = directories
        items = [item for cached in directories.values() for item in cached.batch.items]
        workspace_runs, _ = load_workspaces(workspaces, should_read_tokens=True)
        load_report.errors += workspace_runs.load_report.errors
        self.collection = add_parsed_items(workspace_runs, items, load_report, allow_empty=True)
        self._last_snapshot = snapshot

    def _is_other_workspace(self, path: str) -> bool:
        """Return whether `path` is a workspace other than the server's shared one."""
        directory = Path(path).expanduser().resolve()
        is_shared = bool(self._shared_workspace) and directory == Path(self._shared_workspace).expanduser().resolve()
        return is_workspace(directory) and not is_shared

    def _read_changed_directory(
        self,
        versions: list[_FileVersion],
        previous: _CachedDirectory | None,
        start_totals: Counter[str],
        on_file: Callable[[int], None],
    ) -> _CachedDirectory:
        """Read the files `versions` of one directory, and return its new cache entry.

        The batches in `previous.file_batches` are reused for unchanged files. `start_totals` has the resource totals so
        far. Before each file is read, `on_file` receives the number of files already read.
        """
        previous_batches = previous.file_batches if previous else {}
        file_batches: dict[_FileVersion, Batch] = {}
        incomplete_sources = [version.source for version in versions if version.is_being_written]

        def read_if_changed(source: Source, totals: Counter[str]) -> Batch:
            """Return the previous batch of `source`, or parse it. Call `on_file`, and add it to `file_batches`."""
            on_file(len(file_batches))
            version = _FileVersion(source, source in incomplete_sources)
            file_batches[version] = previous_batches.get(version) or _read_file_version(version, totals)
            return file_batches[version]

        sources = [version.source for version in versions]
        use_index = self._with_index and not incomplete_sources
        batch = read_directory(sources, start_totals, read_if_changed, should_read_tokens=True, use_index=use_index)
        return _CachedDirectory(versions, batch, file_batches)


def _is_being_written(source: Source, now: float) -> bool:
    """Return whether `source` is a line-based file that changed shortly before `now` and has no final newline.

    A file that is empty, unreadable or too large to read whole gives False.
    """
    size, modified_ns = source.input.stamp
    if abs(now - modified_ns / 1e9) > _WRITE_TIMEOUT_SECONDS:
        return False
    if source.suffix not in _LINE_BASED_SUFFIXES or not 0 < size < limits.WHOLE_FILE_BYTES:
        return False
    try:
        with source.open() as stream:
            stream.seek(size - 1)
            return stream.read(1) not in (b"\n", b"\r", b"\0")
    except OSError:
        return False  # the file reader reports the error


def _read_file_version(version: _FileVersion, start_totals: Counter[str]) -> Batch:
    """Return the batch of the file of `version`. `start_totals` has the resource totals so far.

    If the file is being written, `drop_incomplete_tail` is applied. If that removes anything, a message says so in the
    `notes` of the load report and of the file's runs.
    """
    source = version.source
    if not version.is_being_written:
        return read_source(source, start_totals, should_read_tokens=True)
    with source.open() as stream:
        data = stream.read(source.input.size)
    complete_data = drop_incomplete_tail(data, source.suffix)
    source = replace(source, open=partial(io.BytesIO, complete_data))
    if len(complete_data) == len(data):
        return read_source(source, start_totals, should_read_tokens=True)
    batch = read_source(replace(source, is_explicit=False), start_totals, should_read_tokens=True)
    note = f"The last line of {source.label} may be incomplete. It is read once the file is unchanged for a minute."
    batch.load_report.notes.append(Diagnostic("incomplete_last_line", note, source.label))
    items = [replace(item, notes=(*item.notes, note)) if isinstance(item, ParsedRun) else item for item in batch.items]
    return batch._replace(items=items)
