"""The directory of data that can be recreated: the cache of parsed files, a judge's votes, and downloads."""

import os
from pathlib import Path

from platformdirs import user_cache_path

CACHE_DIRECTORY_VARIABLE = "CLASH_CACHE_DIR"
KEEP_NOTHING_VARIABLE = "CLASH_KEEP_NOTHING"


def get_cache_directory() -> Path:
    """Return the directory in `CLASH_CACHE_DIR`, or else the user's cache directory for this platform."""
    return Path(os.environ.get(CACHE_DIRECTORY_VARIABLE) or user_cache_path("clash-audit"))


def is_persistence_disabled() -> bool:
    """Return whether this process runs under `serve --keep-nothing`, and so must not write to disk."""
    return bool(os.environ.get(KEEP_NOTHING_VARIABLE))
