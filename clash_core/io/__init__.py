"""File input: sources, archives, decoding, resource limits and the readers of each format."""
