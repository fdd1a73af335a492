"""Analyses: loaded runs and settings in, result tables out. Pages, commands, reports and notebooks share them."""
