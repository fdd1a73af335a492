"""Estimators on plain arrays. docs/methods.md gives each formula."""
