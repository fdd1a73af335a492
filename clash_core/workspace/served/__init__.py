"""Served runs, which are read in place from the paths given to `serve` while their files change."""
