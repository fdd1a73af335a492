"""Display a progress bar in a terminal or a notebook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm.auto import tqdm

from clash_core.io.progress import ProgressCallback, ignore_progress


@contextmanager
def show_progress(description: str, unit: str) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar of `unit`. Outside a terminal or a notebook it does nothing."""
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        yield ignore_progress  # also avoids importing tqdm, which takes at least 30 ms
        return
    with tqdm(desc=description, unit=f" {unit}", disable=None, leave=False, delay=0.3) as bar:

        def update_progress(completed: int, total: int) -> None:
            bar.total = total
            bar.update(completed - bar.n)

        yield update_progress
