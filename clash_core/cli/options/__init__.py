"""The click options and arguments that several commands share."""
