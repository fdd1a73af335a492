"""The on-disk cache of a judge's votes. Each vote is written as it arrives."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from clash_core.cache_directory import get_cache_directory
from clash_core.errors import InputError
from clash_core.review.judge.prompts import Vote


class VoteCache:
    """The votes that have a verdict, by the cache key that `Judge._build_calls` assigns. It is thread-safe.

    The table `votes` of release 0.2.0 is never read: its parser accepted malformed replies.
    """

    def __enter__(self) -> VoteCache:
        """Open the database in the cache directory, and create it with owner-only permissions if it is missing."""
        self._lock = threading.Lock()
        self._path = get_cache_directory() / "votes.sqlite"
        with self._lock_database():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
            self._path.chmod(0o600)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS votes_v2 (key TEXT PRIMARY KEY, passed INTEGER NOT NULL,"
                " reason TEXT NOT NULL, temperature_omitted INTEGER NOT NULL)"
            )
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock_database():
            self._database.close()

    def get(self, key: str) -> Vote | None:
        """Return the vote stored under `key`, or None."""
        with self._lock_database():
            query = "SELECT passed, reason, temperature_omitted FROM votes_v2 WHERE key = ?"
            row = self._database.execute(query, [key]).fetchone()
        if row is None:
            return None
        passed, reason, temperature_omitted = row
        return Vote(bool(passed), reason, bool(temperature_omitted))

    def put(self, key: str, vote: Vote) -> None:
        """Store `vote` under `key`, unless it has no verdict."""
        if vote.passed is None:
            return
        with self._lock_database():
            self._database.execute("REPLACE INTO votes_v2 VALUES (?, ?, ?, ?)", [key, *vote])

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        """Hold the lock, and convert file and database errors to `InputError`."""
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The votes cannot be stored in {self._path}: {error}. Set CLASH_CACHE_DIR.",
                "vote_cache_unavailable",
                str(self._path),
            ) from None
