"""Runs assembled from parsed files: loading, deduplication, retries and naming."""
