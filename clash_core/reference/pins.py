"""The upstream revision that this package describes, its file hashes, and the directory of a downloaded copy."""

import hashlib
import os
from pathlib import Path

from clash_core.cache_directory import get_cache_directory
from clash_core.errors import InputError

REPOSITORY = "https://github.com/google-research/CLASHarness"
REVISION = "234161ddc44755017215dd734d38be15419a45e0"
BASE_URL = f"https://raw.githubusercontent.com/google-research/CLASHarness/{REVISION}"
CREDIT = "CLASHarness data by Lai et al., 2026 (arXiv:2610.19128), under CC BY 4.0; rearranged here."

AUDIT = "analysis/v8_check_fairness_audit.json"
UNWINNABLE = "analysis/dead_rounds_exclusion.json"
COST = "analysis/cost_high.json"
CURATED = "docs/analysis/analysis_v8/curated_rounds.json"
SHA256 = {
    UNWINNABLE: "cfbf94aecddf386ac97973b89c6e8c4ad775a34f3dbad87480ea44ffa18fa611",
    AUDIT: "25a69bbc4c76183ec4e4c7795a9411dd68afc465d1957ee3199c406e94613509",
    COST: "84e058226436bd2fb4d4a9715899e50694d7fd1f5f496e9e698f47127fdcae4e",
    CURATED: "41a29d41b1b3c64604e152b4c617f025d70cbd6aaf4fa36321215d17c96576b0",
}
MAX_FILE_BYTES = 1 << 20
DIRECTORY_VARIABLE = "CLASH_RELEASE_DIR"


def get_release_directory(directory: Path | None = None) -> Path:
    """Return `directory`, or else that of `CLASH_RELEASE_DIR`, or else the default one in the cache."""
    return Path(directory or os.environ.get(DIRECTORY_VARIABLE) or get_cache_directory() / REVISION)


def verify_digest(name: str, data: bytes, remedy: str) -> bytes:
    """Return `data` if it has the pinned hash of the file `name`, or raise an `InputError` that ends with `remedy`."""
    if hashlib.sha256(data).hexdigest() != SHA256[name]:
        raise InputError(f"{name} does not have the pinned SHA-256, so it is rejected. {remedy}", "hash_mismatch", name)
    return data


def read_pinned_file(directory: Path, name: str) -> bytes:
    """Return the verified content of the pinned file `name` in `directory`.

    Raise `InputError` if it is missing or has the wrong hash.
    """
    path = directory / name
    if not path.is_file():
        message = f"The release directory lacks {name}. Run `clash-audit fetch` to download it."
        raise InputError(message, "missing_release_file", name)
    with path.open("rb") as stream:
        return verify_digest(name, stream.read(MAX_FILE_BYTES), "Delete it from the release directory and fetch again.")
