"""The paired difference of each group from the baseline, as table columns."""

import numpy as np

from clash_core.analysis.comparison.paired_differences import (
    NOT_TESTED,
    SIGNIFICANT,
    SIGNIFICANT_UNCORRECTED,
    find_comparable_pairs,
    run_pair_tests,
)
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.rates import build_interval_columns
from clash_core.analysis.results import Columns
from clash_core.analysis.sample_estimates import estimate_differences
from clash_core.analysis.score_matrix import ScoreMatrix

BASELINE_ROW = 0

# The keys of `run_pair_tests`, by the key of the table column.
_PAIR_KEYS = frozendict(
    difference="difference",
    difference_min="difference_min",
    difference_max="difference_max",
    difference_ci_low="ci_low",
    difference_ci_high="ci_high",
    shared_rounds="rounds",
    clusters="clusters",
    p="p",
    p_adjusted="p_adjusted",
)


def build_difference_columns(context: AnalysisContext, matrix: ScoreMatrix) -> Columns:
    """Return each row's Pass Rate minus that of `BASELINE_ROW` of `matrix` on their shared rounds, and its test.

    p is corrected for these tests only. A row has NaN values if it is the baseline or cannot be paired with it,
    and `finding` gives the reason. A pair with a sample is not tested: where `is_estimate` is true, its difference and
    interval are estimates for all rounds. The other keys are those of `_PAIR_KEYS`, `is_baseline` and `conclusion`.
    """
    row_count = len(matrix.entries)
    is_baseline = np.arange(row_count) == BASELINE_ROW
    has_outcomes = matrix.is_scored & matrix.is_scored[BASELINE_ROW]
    is_paired = find_comparable_pairs(matrix)[BASELINE_ROW] & has_outcomes & ~is_baseline
    involves_sample = matrix.is_sample | matrix.is_sample[BASELINE_ROW]
    rows = np.flatnonzero(is_paired & ~involves_sample)
    columns = {key: np.full(row_count, np.nan) for key in _PAIR_KEYS}
    columns["conclusion"] = np.where(is_baseline, np.array(None), NOT_TESTED)
    if len(rows):
        pairs = run_pair_tests(context, matrix, rows, np.full(len(rows), BASELINE_ROW))
        for key, pair_key in _PAIR_KEYS.items():
            columns[key][rows] = pairs[pair_key]
        columns["conclusion"][rows] = pairs["conclusion"]
    sampled_rows = np.flatnonzero(is_paired & involves_sample)
    if len(sampled_rows):
        estimate = estimate_differences(matrix, sampled_rows, np.full(len(sampled_rows), BASELINE_ROW))
        estimates = estimate.mean.to_columns("difference") | build_interval_columns(estimate.interval, "difference_ci")
        for key, values in estimates.items():
            columns[key][sampled_rows] = values
    columns["is_estimate"] = involves_sample & ~np.isnan(columns["difference_min"])
    findings = [_describe_finding(matrix, columns, row) for row in range(row_count)]
    return {"is_baseline": is_baseline, **columns, "finding": np.array(findings, object)}


def _describe_finding(matrix: ScoreMatrix, columns: Columns, row: int) -> str:
    """Return the conclusion of `row` of `columns` as a short phrase, with the reason if it was not tested."""
    if row == BASELINE_ROW:
        return "Baseline"
    conclusion = columns["conclusion"][row]
    if conclusion == SIGNIFICANT:
        return "Significantly better" if columns["difference_min"][row] > 0 else "Significantly worse"
    if conclusion == SIGNIFICANT_UNCORRECTED:
        return "Significant only before correction"
    if conclusion != NOT_TESTED:
        return "Not significant"
    if matrix.corpus[row] != matrix.corpus[BASELINE_ROW]:
        return "Not tested: not the baseline's corpus"
    if not matrix.is_scored[row]:
        return "Not tested: no round outcomes under this policy"
    if not matrix.is_scored[BASELINE_ROW]:
        return "Not tested: the baseline has no round outcomes under this policy"
    if columns["is_estimate"][row]:
        return "Not tested: estimate from a sample"
    if matrix.is_sample[row] or matrix.is_sample[BASELINE_ROW]:
        return "Not tested: too few of the sample's rounds"
    if np.isnan(columns["shared_rounds"][row]):
        return "Not tested: no shared round"
    return "Not tested: McNemar's test needs single runs"
