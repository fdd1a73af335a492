"""Partial runs that are not samples, beside the baseline on their shared rounds. Nothing is projected or tested."""

import numpy as np

from clash_core.analysis.comparison.paired_differences import compute_paired_differences, find_comparable_pairs
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.scoring.arrays import Bounds


def build_partial_runs_table(context: AnalysisContext) -> ResultTable | None:
    """Return the table "so_far": each partial run's Pass Rate minus the baseline's, on their shared rounds.

    A partial run lacks some of its corpus's rounds. Samples and the baseline's own repeats are omitted. Return None if
    `context` has no baseline, or if no partial run can be paired with it.
    """
    if not context.baseline_group:
        return None
    is_partial = context.matrix.is_user_run & ~context.matrix.is_complete & ~context.matrix.is_sample
    names = context.matrix.sort_by_rank(is_partial & (context.matrix.groups != context.baseline_group)).names
    if not len(names):
        return None
    matrix = context.restrict_to_named_rows([context.baseline_group, *names]).matrix
    rows = np.flatnonzero(find_comparable_pairs(matrix)[0] & matrix.is_scored & matrix.is_scored[0])[1:]
    if not len(rows):
        return None
    baseline_passed = matrix.passed.select(np.zeros_like(rows))
    paired = compute_paired_differences(matrix.passed.select(rows), baseline_passed, context.cluster_starts)
    columns = {
        "model": matrix.names[rows],
        "shared_rounds": paired["rounds"],
        **Bounds(paired["difference_min"], paired["difference_max"]).to_columns("difference"),
        "ci_low": paired["ci_low"],
        "ci_high": paired["ci_high"],
    }
    display_keys = ["model", "shared_rounds", "difference", "points_interval"]
    if not matrix.is_sample[0]:  # the raw rate of a sample is never shown
        for key in ("rate_a", "rate_b"):
            columns |= Bounds(paired[f"{key}_min"], paired[f"{key}_max"]).to_columns(key)
        display_keys[2:2] = ["rate_a", "rate_b"]
    baseline = matrix.names[0]
    return ResultTable(
        key="so_far",
        title=f"Partial runs, beside {baseline} on their shared rounds",
        columns=to_columns({**columns, "baseline": baseline}),
        display_keys=display_keys,
        notes=[
            "These rounds are not a random sample, so the difference is not projected to a full run.",
            *context.describe_policy(),
            context.describe_method("interval"),
        ],
        headings={"rate_a": "Passed", "rate_b": f"Passed by {baseline}", "difference": "Difference, points"},
    )
