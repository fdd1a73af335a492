"""Readers for the files that the harness writes."""
