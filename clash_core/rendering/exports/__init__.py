"""Exports of the loaded data itself: the verdict table, typed DataFrames and Inspect AI logs."""
