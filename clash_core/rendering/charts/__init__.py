"""Build charts from result tables. This package computes no statistics."""
