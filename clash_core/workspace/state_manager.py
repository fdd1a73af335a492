"""Cache a workspace's state, decoded files and view in memory, and change them in transactions.

The view is the runs that the user sees: the served runs and the uploads, with the choices in the state applied.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import quote_value
from clash_core.runs.collection import RunCollection
from clash_core.workspace import record_archives, serialization
from clash_core.workspace.assembly import WorkspaceView, assemble_view, collect_names
from clash_core.workspace.schema import WorkspaceState
from clash_core.workspace.served.run_tracking import track_served_runs
from clash_core.workspace.store import Store

type DecodedFiles = dict[str, Any]  # by file id: a `ParsedRun`, or the spec sets. A corrupt file has no entry


class Transaction(NamedTuple):
    """A change in progress. `state` and `files` are copies to modify, and `view` shows the runs before the change."""

    state: WorkspaceState
    files: DecodedFiles
    view: WorkspaceView


class StateManager:
    """Thread-safe access to the workspace in `store`, or to one in memory if that is None.

    `get_served_runs` returns the current served runs, as the same object while they are unchanged.
    """

    def __init__(self, store: Store | None, get_served_runs: Callable[[], RunCollection]) -> None:
        self.write_lock = threading.RLock()
        self._store = store
        self._get_served_runs = get_served_runs
        self._cache_lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Discard the cached state, files and view. Without a store, this empties the workspace."""
        with self._cache_lock:
            self._state = WorkspaceState()
            self._files: DecodedFiles = {}
            self._view = WorkspaceView(RunCollection(), {}, self._state)
            self._view_served_runs: RunCollection | None = None  # those that `_view` was built from

    def get_state(self) -> WorkspaceState:
        """Return the latest committed state, which the caller must not modify.

        If it has changed, its new files are decoded and cached.
        """
        with self._cache_lock, self._store.read_state() if self._store else nullcontext(self._state) as state:
            if state.revision != self._state.revision:
                self._files = self._decode_files(state)
                self._state = state
            return self._state

    def get_view(self) -> WorkspaceView:
        """Return the view of the latest state and served runs. It is the same object while neither changes."""
        with self._cache_lock:
            state = self.get_state()
            served = self._get_served_runs()
            is_current = self._view.state.revision == state.revision
            if not is_current or self._view_served_runs is not served:
                state = track_served_runs(self._view.state if is_current else state, served)
                self._view = self._build_view(state, self._files)
                self._view_served_runs = served
            return self._view

    def count_corrupt_files(self) -> int:
        """Return how many files of the latest state cannot be decoded."""
        with self._cache_lock:
            return len(self.get_state().get_decoded_file_ids() - self._files.keys())

    @contextmanager
    def open_transaction(self, *, affects_runs: bool = True) -> Iterator[Transaction]:
        """Yield a transaction, and commit it on exit unless the block raises. Readers see the old state until then.

        Raise `InputError` instead of committing if the change adds a load error or exceeds a limit. The commit also
        stores each run's current names, so that later uploads do not rename it. Set `affects_runs` to False to reuse
        the old runs instead of assembling them again.
        """
        with self.write_lock:
            served = self._get_served_runs()
            with self._store.write_state() if self._store else nullcontext(self._state.copy()) as state:
                old_view = self.get_view()
                if old_view.state.signatures != state.signatures:  # served runs have changed since the last commit
                    state.copy_from(old_view.state)
                files = self._decode_files(state)  # retries the files that failed before
                state.names |= collect_names(old_view.collection)
                yield Transaction(state, files, old_view)
                new_view = self._build_view(state, files) if affects_runs else old_view._replace(state=state)
                _validate_change(old_view.collection, new_view.collection)
                state.names |= collect_names(new_view.collection)
                state.revision = uuid.uuid4().hex
            with self._cache_lock:
                self._state = state
                self._files = {file_id: files[file_id] for file_id in state.get_decoded_file_ids() & files.keys()}
                self._view = new_view
                self._view_served_runs = served

    def _build_view(self, state: WorkspaceState, files: DecodedFiles) -> WorkspaceView:
        """Return the view of `state`, with a load error for each of its files that is not in `files`."""
        view = assemble_view(self._get_served_runs(), state, files, files.get(state.specs_file_id, ()))
        corrupt_ids = sorted(state.get_decoded_file_ids() - files.keys())
        view.collection.load_report.errors += [_describe_corrupt_file(state, file_id) for file_id in corrupt_ids]
        return view

    def _decode_files(self, state: WorkspaceState) -> DecodedFiles:
        """Return the files of `state` that are cached or can be decoded. `_build_view` reports the others."""
        file_ids = state.get_decoded_file_ids()
        files = {file_id: self._files[file_id] for file_id in file_ids & self._files.keys()}
        if self._store is None:
            return files
        for file_id in file_ids - files.keys():
            path = self._store.get_file_path(file_id + serialization.SUFFIX)
            with suppress(*serialization.DECODE_ERRORS):
                if file_id == state.specs_file_id:
                    files[file_id] = serialization.decode_spec_sets(path.read_bytes(), path.parent)
                else:
                    archive_path = path.with_name(file_id + record_archives.EPISODES_SUFFIX)
                    files[file_id] = serialization.decode_parsed_run(path.read_bytes(), str(archive_path))
        return files


def _validate_change(before: RunCollection, after: RunCollection) -> None:
    """Raise `InputError` if `after` has a load error that `before` lacks, or has more gradings and exceeds a limit."""
    old_counts = Counter((error.code, error.location) for error in before.load_report.errors)
    for error in after.load_report.errors:
        if not old_counts[error.code, error.location]:
            raise InputError(error.message, error.code, error.location)
        old_counts[error.code, error.location] -= 1
    if len(after.gradings) > len(before.gradings):
        after.check_limits()


def _describe_corrupt_file(state: WorkspaceState, file_id: str) -> Diagnostic:
    """Return the load error for the file `file_id` of `state`, which cannot be decoded."""
    run_id = next((upload.run_id for upload in state.uploads if upload.file_id == file_id), "")
    if not run_id:
        subject = "the task specs"
    elif run_id in state.names:
        subject = quote_value(state.names[run_id].run)
    else:
        subject = "a run"
    message = f"The workspace's copy of {subject} is corrupt or missing. Load it again, or delete it on the Score page."
    return Diagnostic("damaged_stored_file", message, file_id)
