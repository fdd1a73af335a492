"""The actions that a user can take on a workspace.

Each is one transaction, except `rebuild`, `delete_all`, and the removal of runs on a full disk. The parts of a run are
the loaded runs that were joined into it, or else the run itself. A `RunSignature` recognizes a served run after its id
changes.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from clash_core.errors import InputError
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.sources import Source, build_upload_sources
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import load_sources
from clash_core.workspace import record_archives, recovery, run_edits, summary_uploads
from clash_core.workspace.assembly import WorkspaceView
from clash_core.workspace.run_edits import RunDetails, RunEdit
from clash_core.workspace.schema import WorkspaceState
from clash_core.workspace.state_manager import StateManager
from clash_core.workspace.store import CorruptWorkspaceError, DiskFullError, Store
from clash_core.workspace.uploads import store_upload

UNDO_SECONDS = 30


class Workspace:
    """A user's uploads and choices, combined with the served runs. Thread-safe, and in memory if `store` is None."""

    def __init__(self, store: Store | None, get_served_runs: Callable[[], RunCollection] = RunCollection) -> None:
        self.store = store
        self._get_served_runs = get_served_runs
        self._manager = StateManager(store, get_served_runs)

    def get_state(self) -> WorkspaceState:
        """Return the latest state, with changes from other tabs and servers. The caller must not modify it."""
        return self._manager.get_state()

    def get_view(self) -> WorkspaceView:
        """Return the current runs, their parts and the state that they were built from."""
        return self._manager.get_view()

    def get_collection(self) -> RunCollection:
        """Return the served and uploaded runs, with the user's choices applied."""
        return self.get_view().collection

    def upload_files(
        self, files: Iterable[tuple[str, bytes]], progress: ProgressCallback = ignore_progress
    ) -> LoadReport:
        """Add the runs and specs in the (name, content) pairs `files`, and return the load report.

        Without a store, their episodes are kept only up to `record_archives.MAX_IN_MEMORY_BYTES`. If all `files` are
        run summaries, each instead gives its model and judge to the unnamed upload that it describes.
        """
        files = list(files)
        counter = ResourceCounter()
        sources = build_upload_sources(files, counter)
        if summary_uploads.has_only_summaries(sources):
            with self._manager.open_transaction() as transaction:
                return summary_uploads.apply_summaries(self.store, transaction, sources)
        add_upload = load_sources(sources, counter, should_read_tokens=True, progress=progress)
        byte_count = sum(len(data) for _, data in files) + counter.totals["bytes unpacked"]
        can_keep_episodes = self.store is not None or byte_count <= record_archives.MAX_IN_MEMORY_BYTES
        return self.add_runs(add_upload, sources if can_keep_episodes else ())

    def add_runs(
        self, add_upload: Callable[[RunCollection], RunCollection], sources: Sequence[Source] = ()
    ) -> LoadReport:
        """Store the runs and specs that `add_upload` adds to the collection of earlier uploads, and return its report.

        Their episodes are copied from `sources`. See `store_upload`.
        """
        with self._manager.open_transaction() as transaction:
            return store_upload(self.store, transaction, add_upload, sources, self._get_served_runs().specs)

    def list_runs(self) -> list[RunDetails]:
        """Return the name, source path, group and note of each run."""
        return run_edits.list_run_details(self.get_view())

    def edit_runs(self, edits: Mapping[str, RunEdit]) -> None:
        """Apply `edits`, which are keyed by run id. No run's model changes, so each keeps its price.

        Raise `InputError` if a run no longer exists or an edit is invalid.
        """
        with self._manager.open_transaction() as (state, _, view):
            _check_runs_exist(view, edits)
            run_edits.apply_edits(state, view, edits)

    def get_baseline(self) -> str:
        """Return the name of the group that pages use as the baseline, or "" for none."""
        return run_edits.choose_page_baseline(self.get_collection())

    def set_baseline(self, group: str | None) -> None:
        """Mark `group` as the baseline, or record that there is none if it is None.

        Raise `InputError` if there is no such group.
        """
        with self._manager.open_transaction() as (state, _, view):
            run_edits.mark_baseline(state, view, group)

    def join_runs(self, run_ids: Sequence[str]) -> None:
        """Combine `run_ids`, a run and its retries, into one run, which gets a default name again.

        Raise `InputError` if a run no longer exists or they cannot be joined.
        """
        with self._manager.open_transaction() as (state, _, view):
            part_ids = _get_part_ids(view, run_ids)
            view.collection.join_runs(run_ids)  # raises if they cannot be joined
            other_joins = [join for join in state.joins if set(join).isdisjoint(part_ids)]
            state.joins = [*other_joins, part_ids]
            state.names = {part_id: names for part_id, names in state.names.items() if part_id not in part_ids}

    def split_joined_run(self, run_id: str) -> None:
        """Undo the join that formed `run_id`, if any. Raise `InputError` if the run no longer exists."""
        with self._manager.open_transaction() as (state, _, view):
            part_ids = _get_part_ids(view, [run_id])
            if any(not set(join).isdisjoint(part_ids) for join in state.joins):
                state.names.pop(run_id, None)  # the joined run's name may be one that was typed for another part
            state.joins = [join for join in state.joins if set(join).isdisjoint(part_ids)]

    def confirm_numbering(self, choices: Mapping[str, bool]) -> None:
        """Set whether each run's check indices are confirmed to be v8's, which lets a policy exclude its checks.

        `choices` is keyed by run id. Raise `InputError` if a run no longer exists.
        """
        with self._manager.open_transaction() as (state, _, view):
            choice_by_part = dict.fromkeys(state.confirmed_run_ids, True)
            for run_id, is_confirmed in choices.items():
                choice_by_part |= dict.fromkeys(_get_part_ids(view, [run_id]), is_confirmed)
            state.confirmed_run_ids = [part_id for part_id, is_confirmed in choice_by_part.items() if is_confirmed]

    def remove_run(self, run_id: str) -> bool:
        """Hide the run `run_id`, if it exists. Return False if a full disk rules out an undo, and otherwise True.

        `purge_removed_runs` deletes its uploads after `UNDO_SECONDS`; on a full disk they are deleted at once.
        A served run's files are never deleted.
        """
        try:
            with self._manager.open_transaction() as (state, _, view):
                if run_id in view.parts:
                    state.removal_times |= dict.fromkeys(view.get_part_ids(run_id), time.time())
        except DiskFullError:
            self._delete_without_commit(self.get_view().parts.get(run_id, ()))
            return False
        return True

    def restore_runs(self, run_ids: Collection[str]) -> None:
        """Undo the removal of `run_ids`, and of the parts that were removed with them.

        Raise `InputError` if all of `run_ids` were already purged.
        """
        with self._manager.open_transaction() as (state, _, view):
            removal_times = {state.removal_times[run_id] for run_id in run_ids if run_id in state.removal_times}
            if not removal_times and view.parts.keys().isdisjoint(run_ids):
                raise InputError("It is too late to undo that. Load the run again.", "undo_expired")
            state.removal_times = {
                part_id: removal_time
                for part_id, removal_time in state.removal_times.items()
                if removal_time not in removal_times
            }

    def purge_removed_runs(self) -> None:
        """Delete the uploads removed at least `UNDO_SECONDS` ago, and commit any changed `RunSignature`s."""
        stored = self.get_state()
        if _find_expired_uploads(stored) or self._has_unsaved_signatures(stored):
            try:
                with self._manager.open_transaction() as (state, _, _):
                    state.drop_runs(_find_expired_uploads(state))
            except DiskFullError:
                self._delete_without_commit(_find_expired_uploads(self.get_state()))

    def count_corrupt_files(self) -> int:
        """Return how many stored gradings and spec files cannot be decoded."""
        return self._manager.count_corrupt_files()

    def delete_corrupt_files(self) -> None:
        """Delete the gradings and specs that cannot be decoded, with their archived episode and spec files."""
        with self._manager.open_transaction() as (state, files, _):
            run_ids = {upload.run_id for upload in state.uploads}
            state.uploads = [upload for upload in state.uploads if upload.file_id in files]
            state.drop_runs(run_ids - {upload.run_id for upload in state.uploads})
            if state.specs_file_id and state.specs_file_id not in files:
                state.drop_specs()

    def rebuild(self) -> None:
        """Replace a corrupt database with one that lists the stored files. An intact database is left as it is.

        The user's choices, such as names, joins and labels, are lost. The corrupt database is kept as a backup.
        """
        with self._manager.write_lock:
            try:
                self.get_state()
            except CorruptWorkspaceError:
                if self.store:
                    self.store.replace_database(recovery.rebuild_state(self.store))
                    self._manager.reset()

    def remove_specs(self) -> None:
        """Delete the uploaded task specs. Raise `InputError` if a run cannot be graded without them."""
        with self._manager.open_transaction() as (state, _, _):
            state.drop_specs()

    @contextmanager
    def edit_settings(self) -> Iterator[WorkspaceState]:
        """Yield the state to modify and commit it. Only for fields that no run depends on, such as prices."""
        with self._manager.open_transaction(affects_runs=False) as (state, _, _):
            yield state

    def delete_all(self) -> None:
        """Delete the uploads and choices, even on a full disk. The list of served paths is kept if there is space."""
        with self._manager.write_lock:
            served_paths = []
            with suppress(CorruptWorkspaceError):
                served_paths = self.get_state().served_paths
            if self.store:
                self.store.clear()
            self._manager.reset()
            if served_paths:
                with suppress(DiskFullError), self.edit_settings() as state:
                    state.served_paths = served_paths

    def _has_unsaved_signatures(self, stored: WorkspaceState) -> bool:
        """Return whether the served runs' `RunSignature`s have changed since `stored` was committed.

        False if the workspace has never been written.
        """
        return bool(stored.revision) and stored.signatures != self.get_view().state.signatures

    def _delete_without_commit(self, run_ids: Collection[str]) -> None:
        """Delete the files of `run_ids` when the disk is too full for a commit."""
        if self.store and run_ids:
            self.store.delete_runs(run_ids)


def _find_expired_uploads(state: WorkspaceState) -> set[str]:
    """Return the ids of the uploaded runs in `state` that were removed at least `UNDO_SECONDS` ago."""
    now = time.time()
    expired_ids = {run_id for run_id, removal_time in state.removal_times.items() if now - removal_time >= UNDO_SECONDS}
    return expired_ids & {upload.run_id for upload in state.uploads}


def _check_runs_exist(view: WorkspaceView, run_ids: Collection[str]) -> None:
    """Raise `InputError` unless `view` has all of `run_ids`."""
    if not view.parts.keys() >= set(run_ids):
        message = "That run no longer exists. It may have been removed or joined in another tab."
        raise InputError(message, "stale_run_id")


def _get_part_ids(view: WorkspaceView, run_ids: Collection[str]) -> list[str]:
    """Return the ids of the parts of `run_ids`, or raise `InputError` if `view` lacks one of these runs."""
    _check_runs_exist(view, run_ids)
    return [part_id for run_id in run_ids for part_id in view.get_part_ids(run_id)]
