"""Assembles runs from the files that the harness writes: episodes, summaries, logs and single tasks."""
