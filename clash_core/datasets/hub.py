"""Upstream's dataset on Hugging Face: its paths, and the functions that list and download its files."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import msgspec
lazy from huggingface_hub import constants, get_token

from clash_core.atomic_file import write_atomically
from clash_core.cache_directory import get_cache_directory
from clash_core.errors import InputError
from clash_core.formatting import format_list, quote_value
from clash_core.reference import facts, transfer

REPOSITORY = "yuxianglai117/CLASHarness"
ROOT_VARIABLE = "CLASHARNESS_DATA_ROOT"  # upstream's downloader reads the same variable
TASKS = "multiagent_conflict_data_v8_Gemini_3_6_flash/tasks"
RUNS = "eval_results/data_3_6_flash_v8"
SPEC_MB = 9.5  # mean sizes, from upstream's totals
RUN_MB = 80
_MAX_LISTING_BYTES = 1 << 26
_ACCESS_REMEDY = (
    f"The dataset {REPOSITORY} may be private, gated or moved. "
    "Check that HF_TOKEN is valid and grants access, and that HF_ENDPOINT is correct if it is set."
)


class RemoteFile(NamedTuple):
    """A file of the dataset."""

    path: str  # relative to the dataset's root
    size: int  # in bytes


class _TreeEntry(msgspec.Struct):
    """One entry of the Hub's directory listing."""

    type: str
    path: str
    size: int = 0


def resolve_data_directory(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the local data directory: `path`, or else that of `CLASHARNESS_DATA_ROOT`, or else the default.

    The default is `./data` if it contains the `TASKS` directory, and otherwise `dataset` in the cache directory.
    """
    default = Path("data").absolute() if Path("data", TASKS).is_dir() else get_cache_directory() / "dataset"
    return Path(path or os.environ.get(ROOT_VARIABLE) or default).expanduser()


def get_spec_path(task_id: str) -> str:
    """Return the dataset path of the spec of `task_id`."""
    return f"{TASKS}/{task_id}/specs.json"


@cache
def get_run_paths() -> dict[str, str]:
    """Return the dataset path of each of the 13 audited models' runs, by model name."""
    return {row["model"]: f"{RUNS}/{row['run_path']}" for row in facts.read_rows("models") if row["run_path"]}


def resolve_model_name(alias: str) -> str:
    """Return the name of the audited model whose name, or id in an upstream file, is `alias`, ignoring case.

    Raise `InputError` if there is none.
    """
    columns = ("model", "cost_key", "audit_key", "short_key", "run_dir", "api_id")
    for row in facts.read_rows("models"):
        if row["run_path"] and alias.strip().lower() in (row[column].lower() for column in columns):
            return row["model"]
    choices = format_list(list(get_run_paths()), 13)
    raise InputError(f"No audited model is called {quote_value(alias)}. Choose from {choices}.", "unknown_model")


def list_files(directories: Sequence[str], cancelled: threading.Event) -> dict[str, list[RemoteFile]]:
    """Return the files under each of the dataset's `directories`, recursively, by directory.

    Paths outside the directory or containing ".." are dropped. Raise `InputError` if a listing fails or has no files.
    """

    def list_directory(directory: str) -> tuple[str, list[RemoteFile]]:
        """Return `directory` and the files in all pages of its listing. Raise `InputError` as `list_files` does."""
        entries: list[_TreeEntry] = []
        url = f"{_get_endpoint()}/api/datasets/{REPOSITORY}/tree/main/{quote(directory, safe='')}?recursive=true"
        while url:
            response = _get_from_hub(url, directory, _MAX_LISTING_BYTES, cancelled)
            try:
                entries += msgspec.json.decode(response.body, type=list[_TreeEntry])
            except msgspec.DecodeError as error:
                message = f"The listing of {directory} is invalid: {error}. Check HF_ENDPOINT."
                raise InputError(message, "invalid_listing", directory) from None
            url = urljoin(url, response.next_url) if response.next_url else ""
        files = [RemoteFile(entry.path, entry.size) for entry in entries if entry.type == "file"]
        files = [file for file in files if file.path.startswith(f"{directory}/") and ".." not in file.path]
        if not files:
            raise InputError(f"The dataset has nothing under {directory}.", "not_in_dataset", directory)
        return directory, files

    return dict(transfer.map_concurrently(list_directory, directories, cancelled))


def download_files(
    files: Sequence[RemoteFile], directory: Path, on_complete: Callable[[RemoteFile], None], cancelled: threading.Event
) -> None:
    """Download `files` to their dataset paths under `directory`, and call `on_complete` with each one.

    A local copy of the listed size is not downloaded again, but still gets that call. Writes are atomic and in the
    calling thread, so none happens after this returns or raises. Raise `InputError` if a download fails or differs from
    its listed size, or once `cancelled` is set.
    """

    def get_content(file: RemoteFile) -> tuple[RemoteFile, bytes | None]:
        """Return (`file`, its downloaded bytes), or (`file`, None) if a local copy has the listed size."""
        target = directory / file.path
        if target.is_file() and target.stat().st_size == file.size:
            return file, None
        url = f"{_get_endpoint()}/datasets/{REPOSITORY}/resolve/main/{quote(file.path)}"
        content = _get_from_hub(url, file.path, file.size, cancelled).body
        if len(content) != file.size:
            message = f"Could not download {file.path}: expected {file.size:,} bytes, got {len(content):,}."
            raise InputError(message, "size_mismatch", file.path)
        return file, content

    for file, content in transfer.map_concurrently(get_content, files, cancelled):
        if content is not None:
            write_atomically(directory / file.path, [content])
        on_complete(file)


def _get_endpoint() -> str:
    """Return the Hub's base URL, without a final slash: `HF_ENDPOINT`, or by default huggingface.co."""
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _get_from_hub(url: str, name: str, max_bytes: int, cancelled: threading.Event) -> transfer.Response:
    """Return the response of `url`, authenticated with the user's Hugging Face token if the host is the Hub.

    `name` identifies the resource in errors. Raise `InputError` if `HF_HUB_OFFLINE` is set.
    """
    # The library's own client lists files with no timeout and cannot be cancelled, so it supplies only settings.
    if constants.HF_HUB_OFFLINE:
        raise InputError(f"Could not download {name}: HF_HUB_OFFLINE is set. Unset it to download.", "offline", name)
    headers = {}
    is_hub_url = urlsplit(url)[:2] == urlsplit(_get_endpoint())[:2]  # a next-page link may name another host
    if is_hub_url and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"
    return transfer.get_response(
        url, name, max_bytes=max_bytes, access_remedy=_ACCESS_REMEDY, headers=headers, cancelled=cancelled
    )
