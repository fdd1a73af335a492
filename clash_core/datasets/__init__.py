"""Downloads from upstream's dataset, and the local data directory."""
