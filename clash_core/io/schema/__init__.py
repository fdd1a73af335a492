"""The fields of a verdict record, and how their values are parsed and validated."""
