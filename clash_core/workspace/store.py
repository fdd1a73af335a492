"""A workspace's directory: one SQLite database, and immutable compressed files.

Files are written and flushed before the commit that references them, and deleted after the one that drops them. So a
kill or a full disk loses only the write in progress. SQLite's lock serializes all writers, in any tab or process.

The database is initialized before the first file is written. So stored files beside a missing or empty database mean
corruption, and never that those files are unreferenced. A tombstone is an empty file that records a run's removal
while the disk is too full for a commit.
"""

import errno
import os
import sqlite3
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from clash_core.errors import InputError
from clash_core.io.sources import WORKSPACE_DATABASE, WORKSPACE_FILE
from clash_core.workspace.schema import FORMAT_VERSION, WorkspaceState

DATABASE_NAME = WORKSPACE_DATABASE
_LOCK_TIMEOUT_SECONDS = 120
# SQLITE_ERROR is a missing table or column.
_SQLITE_CORRUPTION = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR)
# SQLite reports an exceeded quota as IOERR, and a journal for which there is no inode as CANTOPEN.
_SQLITE_NO_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_OS_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WRITE_FAILURE = "cannot be written, so nothing was changed"
_TOMBSTONE_PREFIX = f"{DATABASE_NAME}.removed-"
_BACKUP_PREFIX = f"{DATABASE_NAME}.damaged-"


class CorruptWorkspaceError(InputError):
    """The database of the workspace in `directory` is missing, empty or corrupt."""

    code = "corrupt_workspace"

    def __init__(self, directory: Path) -> None:
        super().__init__(
            f"The workspace database, {directory / DATABASE_NAME}, is missing or corrupt. No stored file was deleted. "
            "Restore a backup of it, or rebuild it on the Score page of a server that uses this workspace "
            "(clash-audit serve --workspace DIR).",
            location=str(directory),
        )


class StorageError(InputError):
    """The file system or SQLite refused an operation on a workspace."""

    code = "storage_error"


class DiskFullError(StorageError):
    """The file system refused a write for lack of space, or SQLite gave an error that may mean that."""

    code = "disk_full"


def list_stored_files(directory: Path) -> list[Path]:
    """Return the paths of the gradings, episodes and specs that the workspace in `directory` has on disk."""
    return [path for path in directory.glob("files/*") if WORKSPACE_FILE.fullmatch(path.name)]


def get_file_id(path: Path) -> str:
    """Return the id by which the database references the stored file at `path`."""
    return path.name.partition(".")[0]


def is_workspace(path: str | os.PathLike[str]) -> bool:
    """Return whether the directory at `path` has a database or stored files. False if it cannot be accessed."""
    directory = Path(path).expanduser()
    return (directory / DATABASE_NAME).is_file() or bool(list_stored_files(directory))


def get_modified_ns(directory: Path) -> int:
    """Return when the workspace in `directory` last changed, in nanoseconds since the epoch, or 0 if there is none."""
    times = [0]
    for path in (directory / DATABASE_NAME, directory / "files"):
        with suppress(OSError):
            times.append(path.stat().st_mtime_ns)
    return max(times)


def measure_disk_usage(directory: Path) -> int:
    """Return the size in bytes of the database and stored files of the workspace in `directory`."""
    total = 0
    for path in [directory / DATABASE_NAME, *directory.glob("files/*")]:
        with suppress(OSError):
            total += path.stat().st_size
    return total


class Store:
    """Transactional access to the database and the files of the workspace in one directory."""

    def __init__(self, directory: Path, check_quota: Callable[[], None] = lambda: None) -> None:
        """Create a store for `directory`, without accessing it. `check_quota` must raise if a quota is exceeded."""
        self.directory = directory
        self._check_quota = check_quota

    def get_file_path(self, name: str) -> Path:
        """Return the path of the stored file `name`."""
        return self.directory / "files" / name

    @contextmanager
    def read_state(self) -> Iterator[WorkspaceState]:
        """Yield the stored state. No file that it references is deleted before the context exits.

        A workspace that does not exist has an empty state. Raise `CorruptWorkspaceError` if the database is corrupt, or
        is missing beside stored files.
        """
        has_files = bool(list_stored_files(self.directory))  # first, since a concurrent writer creates them last
        if (self.directory / DATABASE_NAME).is_file():
            with self._open_transaction("BEGIN", "cannot be read") as database:
                yield self._select_state(database)
        elif has_files:
            raise CorruptWorkspaceError(self.directory)
        else:
            yield WorkspaceState()

    @contextmanager
    def write_state(self) -> Iterator[WorkspaceState]:
        """Yield the stored state to modify, and commit it unless the context exits with an exception.

        A new workspace is created first, the quota is checked if files were added, and unreferenced files are deleted
        last.
        """
        with self.read_state() as stored:
            is_new = not stored.revision
        if is_new:
            self._check_quota()
            self._initialize(WorkspaceState())
        applied_tombstones: list[Path] = []
        try:
            with self._open_transaction("BEGIN IMMEDIATE", _WRITE_FAILURE) as database:
                tombstones = self._list_tombstones()
                state = self._select_state(database)
                old_file_ids = state.get_referenced_file_ids()
                yield state
                if state.get_referenced_file_ids() - old_file_ids:
                    self._check_quota()
                    _fsync_directory(self.get_file_path(""))
                with self._translate_decode_errors():
                    _commit_state(database, state)
                applied_tombstones = tombstones
        finally:
            with suppress(InputError):  # the next write tries again
                self._delete_unreferenced_files(applied_tombstones)

    @contextmanager
    def create_file(self, name: str) -> Iterator[IO[bytes]]:
        """Yield a stream for the new stored file `name`, and sync it to disk on exit. Call it in `write_state`."""
        self.get_file_path("").mkdir(0o700, exist_ok=True)
        with self.get_file_path(name).open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())

    def delete_runs(self, run_ids: Collection[str]) -> None:
        """Delete the files of `run_ids` without writing a byte, for a disk too full for a commit.

        It waits for readers. An empty tombstone file records each removal until the next commit. The tombstones are
        created last, since the disk may have no free inode before the deletion.
        """
        with self._open_transaction("BEGIN EXCLUSIVE", "cannot be changed", in_memory_journal=True) as database:
            file_ids = {upload.file_id for upload in self._select_state(database).uploads if upload.run_id in run_ids}
            for path in list_stored_files(self.directory):
                if get_file_id(path) in file_ids:
                    path.unlink()
            for run_id in run_ids:
                (self.directory / (_TOMBSTONE_PREFIX + run_id)).touch()

    def clear(self) -> None:
        """Delete everything stored without writing a byte, whether or not the database is intact."""
        if not is_workspace(self.directory):
            return
        try:
            with self._open_transaction("BEGIN EXCLUSIVE", "cannot be deleted", in_memory_journal=True):
                self._delete_all()
        except CorruptWorkspaceError:  # a corrupt database cannot be locked, and has no writers
            with self._translate_errors("cannot be deleted"):
                self._delete_all()

    def replace_database(self, state: WorkspaceState) -> None:
        """Replace the database, intact or not, with one that contains `state`. A non-empty one is kept as a backup."""
        path = self.directory / DATABASE_NAME
        with self._translate_errors(_WRITE_FAILURE):
            if path.is_file() and path.stat().st_size:
                path.rename(self.directory / f"{_BACKUP_PREFIX}{uuid.uuid4().hex[:8]}")
        self._initialize(state)

    def _initialize(self, state: WorkspaceState) -> None:
        """Commit `state`, unless another writer has initialized the database."""
        with self._translate_decode_errors(), self._open_transaction("BEGIN IMMEDIATE", _WRITE_FAILURE) as database:
            if not _read_version(database):
                _commit_state(database, state)

    def _delete_all(self) -> None:
        """Delete the stored files, tombstones and database backups, and truncate the database."""
        backups = self.directory.glob(f"{_BACKUP_PREFIX}*")
        for path in [*list_stored_files(self.directory), *self._list_tombstones(), *backups]:
            path.unlink(missing_ok=True)
        os.truncate(self.directory / DATABASE_NAME, 0)  # not unlink: other writers may be waiting for this file's lock

    def _list_tombstones(self) -> list[Path]:
        """Return the sorted paths of the tombstone files, whose names end with the id of a removed run."""
        return sorted(self.directory.glob(f"{_TOMBSTONE_PREFIX}*"))

    def _select_state(self, database: sqlite3.Connection) -> WorkspaceState:
        """Return the state in `database`, with the run of each tombstone removed.

        Raise `InputError` if its format is newer than `FORMAT_VERSION`, or if it is corrupt. Each tombstone also
        changes the state's `revision`.
        """
        version = _read_version(database)
        if version > FORMAT_VERSION:
            raise InputError(
                f"The workspace has format {version}, and this release reads {FORMAT_VERSION}. Upgrade to open it.",
                "unsupported_workspace_format",
                str(self.directory),
            )
        with self._translate_decode_errors():
            rows = database.execute("SELECT key, CAST(value AS BLOB) FROM contents") if version else ()
            values = {key: msgspec.json.decode(value or b"") for key, value in rows}
            state = msgspec.convert(values, WorkspaceState)
        if not values.keys() >= {"uploads", "specs"} and (version or list_stored_files(self.directory)):
            raise CorruptWorkspaceError(self.directory)
        for run_id in (path.name.removeprefix(_TOMBSTONE_PREFIX) for path in self._list_tombstones()):
            state.apply_tombstone(run_id)
            state.revision += f"-{run_id}"
        return state

    def _delete_unreferenced_files(self, applied_tombstones: Collection[Path]) -> None:
        """Delete `applied_tombstones` and unreferenced files, under the lock so that no writer is about to add one.

        Unreferenced files are kept if the database fails its integrity check.
        """
        with (
            self._translate_decode_errors(),
            self._open_transaction("BEGIN IMMEDIATE", "cannot be cleaned up", in_memory_journal=True) as database,
        ):
            for path in applied_tombstones:
                path.unlink(missing_ok=True)
            referenced_ids = self._select_state(database).get_referenced_file_ids()
            unreferenced = [
                path for path in list_stored_files(self.directory) if get_file_id(path) not in referenced_ids
            ]
            if unreferenced and database.execute("PRAGMA integrity_check").fetchone() == ("ok",):
                for path in unreferenced:
                    path.unlink()

    @contextmanager
    def _open_transaction(
        self, begin_statement: str, failure_text: str, *, in_memory_journal: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Yield a connection after `begin_statement`. Its transaction is rolled back unless the caller commits.

        A missing database and its directory are created. Errors go through `_translate_errors` with `failure_text`.
        With `in_memory_journal`, taking the lock needs no disk space, but the caller must not write to the database.
        """
        path = self.directory / DATABASE_NAME
        with self._translate_errors(failure_text):
            if not path.is_file():
                for directory in reversed([self.directory, *self.directory.parents]):
                    directory.mkdir(0o700, exist_ok=True)
                # Not touch(): closing any descriptor on the file would drop this process's locks on it.
                sqlite3.connect(path).close()
                path.chmod(0o600)
            with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as database:
                with self._translate_decode_errors():
                    database.execute("PRAGMA secure_delete = ON")
                    if in_memory_journal:  # locking an empty database would otherwise write a journal
                        database.execute("PRAGMA journal_mode = MEMORY")
                    database.execute(begin_statement)
                yield database

    @contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        """Convert JSON and UTF-8 decode errors to `CorruptWorkspaceError`. The block must not run a caller's code."""
        try:
            yield
        except msgspec.DecodeError, UnicodeDecodeError:  # sqlite3 raises the latter if a message quotes corrupt bytes
            raise CorruptWorkspaceError(self.directory) from None

    @contextmanager
    def _translate_errors(self, failure_text: str) -> Iterator[None]:
        """Convert OS and SQLite errors to `CorruptWorkspaceError`, `DiskFullError` or `StorageError`.

        The last two have `failure_text`, such as "cannot be read", in their message.
        """
        try:
            yield
        except OSError as error:
            error_type = DiskFullError if error.errno in _OS_NO_SPACE else StorageError
            message = f"The workspace {failure_text}: {error.strerror or error}."
            raise error_type(message, location=str(self.directory)) from None
        except sqlite3.Error as error:
            # An error without a code is text that Python could not decode.
            primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if primary_code in _SQLITE_CORRUPTION:
                raise CorruptWorkspaceError(self.directory) from None
            error_type = DiskFullError if primary_code in _SQLITE_NO_SPACE else StorageError
            raise error_type(f"The workspace {failure_text}: {error}.", location=str(self.directory)) from None


def _read_version(database: sqlite3.Connection) -> int:
    """Return the workspace format of `database`, or 0 if it is not initialized."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _commit_state(database: sqlite3.Connection, state: WorkspaceState) -> None:
    """Write `state` to `database`, one row per field, set its format to `FORMAT_VERSION`, and commit."""
    database.execute("CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, value TEXT NOT NULL)")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    rows = [(key, msgspec.json.encode(value).decode()) for key, value in msgspec.to_builtins(state).items()]
    database.executemany("REPLACE INTO contents VALUES (?, ?)", rows)
    database.execute("COMMIT")


def _fsync_directory(directory: Path) -> None:
    """Sync `directory` to disk, which makes new file names durable. Windows cannot, and need not."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
