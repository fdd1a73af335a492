"""Terminal output. Results go to standard output or a new file; load reports and errors go to standard error."""

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from clash_core.atomic_file import write_atomically
from clash_core.errors import InputError
from clash_core.formatting import to_printable

EXIT_BAD_INPUT = 2


def print_messages(*lines: str) -> None:
    """Print each of `lines` to standard error, with control characters replaced."""
    for line in lines:
        click.echo(to_printable(line), err=True)


def validate_output_path(output_path: Path | None) -> Path | None:
    """Return `output_path` unchanged, after checking that a new file can be created there. None is accepted.

    Raise `InputError` if it exists, or if its nearest existing parent directory is not writable.
    """
    if output_path is None:
        return None
    try:
        with suppress(FileNotFoundError):
            output_path.lstat()
            raise InputError(
                f"{output_path} exists, and no command overwrites a file. Choose another name.",
                "output_exists",
                str(output_path),
            )
        existing_parent = next(parent for parent in output_path.absolute().parents if os.path.lexists(parent))
        with tempfile.TemporaryFile(dir=existing_parent, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        message = f"{output_path} cannot be written: {error.strerror}."
        raise InputError(message, "output_not_writable", str(output_path)) from None
    return output_path


def write_output(content: str | Iterable[bytes], output: Path | None) -> None:
    """Write `content`, which is text or chunks of bytes, to the file `output`, or to standard output if it is None.

    The file appears complete or not at all, and an existing one is never overwritten. A failed write raises.
    """
    chunks = [content.encode()] if isinstance(content, str) else content
    if output is None:
        # On a full disk a write may be partial without raising an error. Only the next write fails.
        stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        for chunk in chunks:
            remaining = memoryview(chunk)
            while remaining:
                remaining = remaining[stream.write(remaining) :]
        return
    write_atomically(output, chunks, overwrite=False)
