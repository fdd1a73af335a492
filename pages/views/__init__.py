"""The larger sections of a page, one per module."""
