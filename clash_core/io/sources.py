"""Finds the files to read: those under local paths, or those of one upload."""

import hashlib
import io
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from clash_core.errors import Diagnostic, InputError, LimitError
from clash_core.formatting import to_printable
from clash_core.io import limits
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.scoring.run import InputFile

BUFFER_BYTES = 1 << 16
UNNAMED_RUN = "Unnamed run"
# A workspace inside a directory may be another visitor's.
WORKSPACE_DATABASE = "workspace.sqlite"
WORKSPACE_FILE = re.compile(r"([0-9a-f]{32})\.(json\.gz|(episodes|specs)\.zip)")
WORKSPACE_SKIP_REASON = "part of a workspace, which loads only as its own directory"
_NOT_A_FILE = "a broken link, or not a file"


def is_file_unchanged(input_file: InputFile) -> bool:
    """Return whether `input_file` is a local file with the size and modification time at which it was read."""
    return (
        bool(input_file.path)
        and Path(input_file.path).is_file()
        and _stat_input_file("", input_file.path).stamp == input_file.stamp
    )


def compute_sha256(input_file: InputFile) -> str:
    """Return the hexadecimal SHA-256 of `input_file`: its recorded digest, or else that of the file on disk.

    If that file has changed since it was read, the result is a message that starts with "unknown". For a DataFrame it
    starts with "none".
    """
    if input_file.digest:
        return input_file.digest
    if not is_file_unchanged(input_file):
        return "unknown: the file changed after it was read"
    with Path(input_file.path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Source:
    """A file that can be opened: a local file, an upload or an archive member."""

    label: str  # as messages name it
    directory: tuple[str, ...]  # the path components, including any enclosing archives
    name: str
    root_depth: int  # the number of directories above the path that the user gave
    is_explicit: bool  # whether the user named this file itself
    input: InputFile  # the local file or upload; for an archive member, the outermost archive
    open: Callable[[], IO[bytes]] = field(compare=False, repr=False)

    @cached_property
    def stem(self) -> str:
        """The name without its last extension."""
        return self.name.rpartition(".")[0] or self.name

    @cached_property
    def suffix(self) -> str:
        """The last extension, in lowercase and with its dot."""
        return self.name[len(self.stem) :].lower()


def split_path(path: str) -> list[str]:
    """Return the printable components of `path`. Archives made on Windows may use backslashes.

    An empty path gives ["unnamed"]. Raise `LimitError` for more than `DIRECTORY_DEPTH` components.
    """
    parts = [to_printable(part) for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    _check_directory_depth(len(parts))
    return parts or ["unnamed"]


def _check_directory_depth(depth: int) -> None:
    """Raise `LimitError` if `depth` exceeds `DIRECTORY_DEPTH`."""
    if depth > limits.DIRECTORY_DEPTH:
        raise LimitError(
            f"Directory nesting exceeds the limit of {limits.DIRECTORY_DEPTH} levels.", "directory_too_deep"
        )


def build_upload_sources(files: Iterable[tuple[str, bytes]], counter: ResourceCounter) -> list[Source]:
    """Return a source for each (path, content) in `files`, sorted by path, and add them to `counter`.

    They share a unique virtual directory, so that they are never grouped with the files of another upload.
    """
    upload_directory = f"\0{uuid.uuid4()}"
    sources = []
    for path, data in files:
        counter.add("files")
        *directory, name = parts = split_path(path)
        label = "/".join(parts)
        input_file = InputFile(label, hashlib.sha256(data).hexdigest())
        sources.append(
            Source(label, (upload_directory, *directory), name, 1, not directory, input_file, partial(io.BytesIO, data))
        )
    return sorted(sources, key=lambda source: source.label)


def _to_absolute_path(typed_path: str) -> Path:
    """Return `typed_path` as an absolute path, with ~ expanded. Raise `InputError` if it is empty."""
    if not typed_path:  # usually an unset shell variable; `Path` would read it as the current directory
        raise InputError("A path is empty. Give a file or a directory, or . for the current one.", "empty_path")
    # Links are not resolved: a dataset cache links well-named files to nameless blobs.
    return Path(os.path.abspath(Path(typed_path).expanduser()))  # noqa: PTH100


def find_sources(
    paths: Iterable[str | os.PathLike[str]], counter: ResourceCounter, load_report: LoadReport
) -> list[Source]:
    """Return a source for each distinct file under `paths`. Raise `InputError` if a path is empty or does not exist.

    `load_report` records `paths` and the skipped or unreadable entries. `counter` counts directory entries. Exceeding a
    limit raises `LimitError`.
    """
    sources: dict[str, Source] = {}
    visited: set[tuple[int, int]] = set()

    def walk_directory(directory: str, label: str, depth: int) -> Iterator[InputFile]:
        """Yield the files under `directory` recursively, with `label` as the prefix of their names.

        Hidden directories, broken links and unreadable entries go to `load_report`. Raise `LimitError` if `depth`,
        the nesting level, exceeds the limit.
        """
        _check_directory_depth(depth)
        for entry in _list_directory(directory, label, visited, counter, load_report):
            name = f"{label}{os.sep}{to_printable(entry.name)}"
            try:
                if entry.is_file():
                    yield _stat_input_file(name, entry.path)
                elif entry.is_dir() and not entry.name.startswith("."):
                    yield from walk_directory(entry.path, name, depth + 1)
                elif entry.is_dir():
                    load_report.skip_file("hidden_directory", "a hidden directory", name)
                else:
                    load_report.skip_file("not_a_file", _NOT_A_FILE, name)
            except PermissionError as error:
                load_report.errors.append(
                    Diagnostic("unreadable_file", f"{name} cannot be read: {error.strerror}.", name)
                )
            except OSError:
                load_report.skip_file("not_a_file", _NOT_A_FILE, name)

    for typed_path in (os.fspath(path) for path in paths):
        root = _to_absolute_path(typed_path)
        label = to_printable(typed_path.rstrip(os.sep))
        if not root.exists():
            raise InputError(f"{to_printable(typed_path)} does not exist. Check the path.", "path_not_found", label)
        load_report.input_paths.append(label)
        is_explicit = not root.is_dir()
        input_files = [_stat_input_file(label, str(root))] if is_explicit else walk_directory(str(root), label, 0)
        root_depth = max(len(root.parts) - 2, 0)
        for input_file in input_files:
            source = build_local_source(input_file, root_depth, is_explicit=is_explicit)
            first_source = sources.setdefault(input_file.path, source)
            if is_explicit and not first_source.is_explicit:
                sources[input_file.path] = replace(first_source, is_explicit=True)
    return list(sources.values())


def build_local_source(input_file: InputFile, root_depth: int, *, is_explicit: bool) -> Source:
    """Return the source for the local `input_file`. See `Source` for `root_depth` and `is_explicit`."""
    *directory, name = to_printable(input_file.path).split(os.sep)[1:]  # noqa: PTH206
    return Source(
        input_file.name,
        tuple(directory),
        name,
        root_depth,
        is_explicit,
        input_file,
        partial(_open_buffered, input_file.path),
    )


def build_memory_source(label: str) -> Source:
    """Return a placeholder source for a DataFrame, with a unique virtual directory and the name `UNNAMED_RUN`."""
    return Source(label, (f"\0{uuid.uuid4()}",), UNNAMED_RUN, 1, True, InputFile(label, "none: not a file"), io.BytesIO)


def _list_directory(
    directory: str, label: str, visited: set[tuple[int, int]], counter: ResourceCounter, load_report: LoadReport
) -> list[os.DirEntry[str]]:
    """Return the sorted entries of `directory` without workspace files, or none if it is already in `visited`.

    It adds the directory's device and inode to `visited` and its entries to `counter`. A read error or a skipped
    workspace is recorded in `load_report` under `label`.
    """
    entries = []
    try:
        status = Path(directory).stat()
        if (status.st_dev, status.st_ino) not in visited:
            visited.add((status.st_dev, status.st_ino))
            with os.scandir(directory) as listing:
                for entry in listing:
                    counter.add("files")
                    entries.append(entry)
    except OSError as error:
        message = f"The directory {label} cannot be read: {error.strerror}."
        load_report.errors.append(Diagnostic("unreadable_directory", message, label))
    if any(entry.name == WORKSPACE_DATABASE for entry in entries):
        load_report.skip_file("workspace_file", WORKSPACE_SKIP_REASON, f"{label}{os.sep}{WORKSPACE_DATABASE}")
    return sorted((entry for entry in entries if not _is_workspace_file(entry)), key=lambda entry: entry.name)


def _is_workspace_file(entry: os.DirEntry[str]) -> bool:
    """Return whether the path of `entry` is that of a workspace's database or of one of its stored uploads."""
    if entry.name.startswith(WORKSPACE_DATABASE):  # includes SQLite's journal
        return True
    return (
        bool(WORKSPACE_FILE.fullmatch(entry.name)) and Path(entry.path).parents[1].joinpath(WORKSPACE_DATABASE).exists()
    )


def _open_buffered(path: str) -> IO[bytes]:
    """Return the file at `path`, open for binary reading with a buffer of `BUFFER_BYTES`."""
    return open(path, "rb", BUFFER_BYTES)  # noqa: PTH123


def _stat_input_file(name: str, path: str) -> InputFile:
    """Return an `InputFile` called `name`, with the current size and timestamps of `path` and no digest."""
    status = os.stat(path)  # noqa: PTH116 (thousands of calls on a large tree)
    return InputFile(name, "", path, (status.st_size, status.st_mtime_ns), status.st_ctime_ns)
