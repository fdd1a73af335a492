"""Writing a file or a directory so that it appears complete under its final name, or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, mode: int = 0o666, overwrite: bool = True, sync: bool = True
) -> None:
    """Write `chunks` to a hidden file beside `path`, then rename it to `path`.

    A killed process leaves only the hidden file, which loading skips. Without `overwrite`, raise `FileExistsError` if
    `path` exists once the chunks are written. Missing parent directories are created. `mode` gives the file's
    permissions, before the umask. Without `sync` it does not wait for the disk, so a power failure may corrupt `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.writelines(chunks)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(None, "The file exists, and is not overwritten", str(path))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_directory_atomically(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Write `files`, as (name, content), to a hidden directory beside `path`, then rename it to `path`.

    Raise `FileExistsError` if `path` exists once the files are written.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary_path.mkdir(parents=True)
    try:
        for name, content in files:
            write_atomically(temporary_path / name, [content], overwrite=False)
        if os.path.lexists(path):
            raise FileExistsError(None, "The directory exists, and is not overwritten", str(path))
        temporary_path.rename(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
