"""Download the pinned files. A file appears only when it is complete and has its pinned hash."""

from collections.abc import Callable
from pathlib import Path

from clash_core.atomic_file import write_atomically
from clash_core.errors import InputError
from clash_core.reference import pins, transfer

_ACCESS_REMEDY = (
    "Upstream may have withdrawn the pinned revision, or a proxy may block it. The bundled data works without it."
)


def fetch_release(
    directory: Path, progress: Callable[[int, int], None] = lambda completed, total: None, *, repair: bool = False
) -> None:
    """Download the pinned files that `directory` lacks. `progress` receives the completed and total file counts.

    Raise `InputError` if a download fails or a file has the wrong hash. With `repair`, an existing file with the wrong
    hash is replaced instead.
    """
    for index, name in enumerate(pins.SHA256):
        progress(index, len(pins.SHA256))
        target = directory / name
        if target.exists():
            try:
                pins.read_pinned_file(directory, name)
                continue
            except InputError:
                if not repair:
                    raise
        remedy = f"A proxy may have changed it. It was not saved; verified files ({index} so far) are kept."
        data = pins.verify_digest(name, _download_file(name), remedy)
        write_atomically(target, [data])


def _download_file(name: str) -> bytes:
    """Return the content of the file `name` at upstream's pinned revision, without verifying it."""
    url = f"{pins.BASE_URL}/{name}"
    return transfer.get_response(url, name, max_bytes=pins.MAX_FILE_BYTES, access_remedy=_ACCESS_REMEDY).body
