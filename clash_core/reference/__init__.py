"""The pinned upstream release, and the ids, labels and figures bundled from it."""
