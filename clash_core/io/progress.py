"""Progress reporting for long operations."""

from collections.abc import Callable

# The arguments are (completed, total), in the operation's unit, such as files or bytes.
type ProgressCallback = Callable[[int, int], None]


def ignore_progress(completed: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
