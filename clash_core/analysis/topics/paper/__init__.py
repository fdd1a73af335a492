"""The topics that describe the benchmark rather than how to improve an agent."""
