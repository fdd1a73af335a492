"""Paired comparisons of runs: tests, ranks, robustness and the ablation."""
