"""A disk cache of parsed local files, so that a restart does not parse them again.

An entry is valid only for the same files and the same code. If it is missing or corrupt, the files are parsed again.
"""

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import cast

import numpy as np

import clash_core
from clash_core.atomic_file import write_atomically
from clash_core.cache_directory import get_cache_directory, is_persistence_disabled
from clash_core.scoring.run import InputFile

EXPIRY_DAYS = 30
_DAY_SECONDS = 86_400
_HEADER_BYTES = 96  # a hexadecimal SHA-256, then a binary one


class LazyMapping[T](Mapping[str, T]):
    """A mapping that stays pickled until first use. Most views never read a run's record locations or tokens."""

    def __init__(self, mapping: Mapping[str, T]) -> None:
        self._length = len(mapping)
        self._data = pickle.dumps(mapping, pickle.HIGHEST_PROTOCOL)

    @cached_property
    def _mapping(self) -> Mapping[str, T]:
        """The original mapping, unpickled on first access."""
        return cast(Mapping[str, T], pickle.loads(self._data))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self._mapping)

    def __getitem__(self, key: str) -> T:
        return self._mapping[key]


class IndexEntry[T]:
    """The cached value of `key`: one file in the index, which is the `index` directory of the cache.

    The value is valid only while `inputs` and the parsing code are unchanged. Under `serve --keep-nothing`,
    persistence is disabled: nothing is stored or loaded.
    """

    def __init__(self, key: object, inputs: Iterable[InputFile]) -> None:
        stamps = [(file.name, file.path, file.stamp, file.ctime_ns) for file in inputs]
        self._path = get_cache_directory() / "index" / _hash_repr(key)
        self._fingerprint = _hash_repr((_get_code_fingerprint(), stamps)).encode()

    def load(self) -> T | None:
        """Return the stored value and renew its expiry, or return None if it is missing, outdated or corrupt.

        A file that another user owns also gives None. This also calls `prune_index`.
        """
        if is_persistence_disabled():
            return None
        prune_index()
        with suppress(Exception):  # a corrupt pickle may raise anything
            data = memoryview(self._path.read_bytes())
            body = data[_HEADER_BYTES:]
            if _is_owned_by_current_user(self._path) and data[:_HEADER_BYTES] == self._build_header(body):
                self._path.touch()
                return cast(T, pickle.loads(body))
        return None

    def _store(self, value: T) -> None:
        """Replace the stored value with `value`, unless persistence is disabled. A failure to write is ignored."""
        if is_persistence_disabled():
            return
        body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with suppress(OSError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_atomically(self._path, [self._build_header(body), body], mode=0o600, sync=False)

    def get_or_read(self, read: Callable[[], T], is_cacheable: Callable[[T], bool]) -> T:
        """Return the stored value, or else the result of `read`, which is stored if `is_cacheable` accepts it."""
        result = self.load()
        if result is None:
            result = read()
            if is_cacheable(result):
                self._store(result)
        return result

    def _build_header(self, body: bytes | memoryview) -> bytes:
        """Return the bytes that precede `body` in the file: the inputs' fingerprint, and the SHA-256 of `body`."""
        return self._fingerprint + hashlib.sha256(body).digest()


def prune_index() -> None:
    """Delete the index entries unused for `EXPIRY_DAYS`, unless persistence is disabled.

    A process scans the index at most once a day.
    """
    if not is_persistence_disabled():
        _delete_expired_entries(get_cache_directory() / "index", int(time.time() // _DAY_SECONDS))


def _hash_repr(value: object) -> str:
    """Return the hexadecimal SHA-256 of `repr(value)`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()


@cache
def _get_code_fingerprint() -> str:
    """Return a hash of the package, Python and NumPy versions, and the parsing layers' file modification times."""
    package_directory = Path(clash_core.__file__).parent
    files = sorted(
        path
        for layer in ("datasets", "runs", "specs", "io", "reference", "scoring")
        for path in (package_directory / layer).rglob("*.*")
    )
    stamps = [(path.name, path.stat().st_mtime_ns) for path in files if path.suffix != ".pyc"]
    return _hash_repr((clash_core.__version__, sys.version, np.__version__, stamps))


def _is_owned_by_current_user(path: Path) -> bool:
    """Return whether the current user owns `path`, or True on Windows. Loading a pickle can run code."""
    return not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()


@cache
def _delete_expired_entries(directory: Path, _day: int) -> None:
    """Delete the expired entries in `directory`. `_day` only serves as the memoization key."""
    for path in directory.glob("*"):
        with suppress(OSError):  # another process may have deleted it
            if time.time() - path.stat().st_mtime > EXPIRY_DAYS * _DAY_SECONDS:
                path.unlink()
