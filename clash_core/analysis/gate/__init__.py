"""The regression gate: its two sides, its statistical decision, and its result."""
