"""Paired differences on shared rounds, and their tests. Undecided rounds are counted both ways.

A pair with a sample is projected instead of tested: its result on all rounds is estimated from the sample.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.comparison.projections import PROJECTION_KEY, PROJECTION_NOTE, add_projections
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.rates import build_interval_columns
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import Metric
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds, divide_or_nan
from clash_core.stats.intervals import BoundedEstimate, Estimate, sum_by_cluster
from clash_core.stats.multiplicity import ALPHA, adjust_bonferroni, adjust_holm, count_tests
from clash_core.stats.paired_tests import compute_mcnemar_p, compute_sign_flip_p

# The values of the column `conclusion`. Users' programs match on them, so they never change.
SIGNIFICANT = "ahead"
SIGNIFICANT_UNCORRECTED = "ahead before correction"
NOT_SIGNIFICANT = "not resolved"
NOT_TESTED = "not tested"

_BLOCK_CELLS = 60_000  # pairs x rounds computed at once: small enough to stay in the CPU cache


def find_comparable_pairs(matrix: ScoreMatrix) -> Array:
    """Return a square boolean matrix of the pairs of entries that have the same corpus and share a round."""
    present = matrix.present.astype(np.float32)
    return np.asarray((present @ present.T > 0) & (matrix.corpus[:, None] == matrix.corpus))


def find_testable_entries(context: AnalysisContext, matrix: ScoreMatrix, metric: Metric) -> Array:
    """Return a boolean mask of the entries whose `metric` the method of `context` can test.

    A sample is never testable. The method "clustered" tests any other entry. The method "paper" uses McNemar's test,
    which needs binary outcomes, so it tests only the Pass Rate of a single grading.
    """
    is_single_grading = np.array([len(entry.gradings) == 1 for entry in matrix.entries], bool)
    has_test = (is_single_grading & (metric == "pass_rate")) | (context.settings.method == "clustered")
    return np.asarray(has_test & ~matrix.is_sample)


def find_testable_pairs(context: AnalysisContext, matrix: ScoreMatrix, metric: Metric) -> Array:
    """Return a square boolean matrix of the comparable pairs of distinct entries whose `metric` can be tested."""
    is_testable = find_testable_entries(context, matrix, metric) & find_entries_with_values(matrix, metric)
    is_distinct = ~np.eye(len(is_testable), dtype=bool)
    return np.asarray(find_comparable_pairs(matrix) & is_testable & is_testable[:, None] & is_distinct)


def find_entries_with_values(matrix: ScoreMatrix, metric: Metric) -> Array:
    """Return a boolean mask of the entries of `matrix` that have a value of `metric` for each of their rounds."""
    return np.asarray(~np.isnan(matrix.compute_observed_mean(matrix.get_values(metric)).low))


def compute_paired_differences(
    a: Bounds, b: Bounds, cluster_starts: Array, is_testable: Array | bool = True, family_size: int = 1
) -> dict[str, Array]:
    """Return the columns of the differences `a` - `b`, row by row, on the rounds that both rows have.

    `a` and `b` are pairs x rounds, with NaN for an absent round. `cluster_starts` has the first column of each cluster.
    `family_size`, the number of tests that the caller corrects for, only sets the precision of a simulated p. The keys:

    - `rounds`, `clusters` and `undecided`: counts.
    - `only_a` and `only_b`: the rounds certainly won by that side, fractional for averaged repeats.
    - `rate_a`, `rate_b` and `difference`, each with its bounds, and the interval `ci_low`, `ci_high`.
    - `p`: uncorrected, and NaN where `is_testable` is False.
    - `se` and `detectable` (the minimum detectable difference): NaN with undecided rounds.
    """
    difference = a.subtract(b)
    estimate = BoundedEstimate.from_bounds(difference, cluster_starts)
    round_count = estimate.low.round_count
    is_shared = ~np.isnan(difference.low)

    def compute_p(differences: Array) -> Array:
        """Return each row's p: McNemar's if every round is its own cluster, else that of the sign-flip test."""
        if estimate.low.by_round:
            return compute_mcnemar_p((differences > 0).sum(axis=1), (differences < 0).sum(axis=1))
        return compute_sign_flip_p(sum_by_cluster(differences, cluster_starts)[0], family_size)

    def compute_shared_mean(values: Array) -> Array:
        """Return each row's mean of `values` over the rounds that both `a` and `b` have, or NaN if there are none."""
        return divide_or_nan(values.sum(axis=1, where=is_shared), round_count)

    p = compute_bounded_p(difference, compute_p)
    return {
        "rounds": round_count,
        "clusters": estimate.low.cluster_count,
        "undecided": difference.undecided.sum(axis=1),
        **a.map(compute_shared_mean).to_columns("rate_a"),
        **b.map(compute_shared_mean).to_columns("rate_b"),
        "only_a": np.fmax(difference.low, 0).sum(axis=1),
        "only_b": np.fmax(-difference.high, 0).sum(axis=1),
        **estimate.mean.to_columns("difference"),
        "se": estimate.mask_undecided(estimate.low.se),
        **build_interval_columns(estimate.compute_widest_interval(Estimate.compute_difference_interval)),
        "p": np.where((round_count > 0) & is_testable, p, np.nan),
        "detectable": estimate.mask_undecided(estimate.low.compute_minimum_detectable_difference()),
    }


def compute_bounded_p(differences: Bounds, compute_p: Callable[[Array], Array]) -> Array:
    """Return, for each row of `differences`, an upper bound of p over the outcomes of its undecided rounds.

    `compute_p` maps a matrix of differences to one p per row. It receives the bound whose row total is nearer to zero.
    If the totals of the two bounds have opposite signs, p is 1.
    """
    totals = differences.map(lambda bound: np.nansum(bound, axis=1))
    is_negative = totals.low < -TOLERANCE
    p = compute_p(np.where(is_negative[:, None], differences.high, differences.low))
    return np.where(is_negative & (totals.high > TOLERANCE), 1.0, p)


def _compute_differences_in_blocks(
    values: Bounds, rows_a: Array, rows_b: Array, cluster_starts: Array, is_testable: Array, family_size: int
) -> pd.DataFrame:
    """Return `compute_paired_differences` for each pair of rows `rows_a[i]`, `rows_b[i]` of `values`."""
    block_count = len(rows_a) * values.low.shape[1] // _BLOCK_CELLS + 1
    blocks = []
    for indices in np.array_split(np.arange(len(rows_a)), block_count):
        a = values.select(rows_a[indices])
        b = values.select(rows_b[indices])
        blocks.append(compute_paired_differences(a, b, cluster_starts, is_testable[indices], family_size))
    return pd.DataFrame({key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]})


def find_projected_pairs(pairs: pd.DataFrame) -> Array:
    """Return a boolean mask of the rows of `pairs`, the result of `run_pair_tests`, that have a sampled run."""
    return pairs[PROJECTION_KEY].notna().to_numpy() if PROJECTION_KEY in pairs else np.zeros(len(pairs), bool)


def compute_smallest_p(cluster_count: Array) -> Array:
    """Return the smallest two-sided p that an exact test of `cluster_count` independent units can give."""
    return np.asarray(2.0 ** (1 - cluster_count))


def describe_too_few_clusters(cluster_counts: Array) -> list[Diagnostic]:
    """Return a warning if no test can be significant after correction, given each test's count in `cluster_counts`."""
    if len(cluster_counts) == 0 or compute_smallest_p(cluster_counts).min() * len(cluster_counts) < ALPHA:
        return []
    message = "With so few shared domains, or so many comparisons, no difference can be significant, however large."
    return [Diagnostic("too_few_clusters", message)]


def excludes_zero(pairs: pd.DataFrame | pd.Series[Any]) -> Array:
    """Return whether the confidence interval of each row of `pairs` excludes zero."""
    return np.asarray(pairs["ci_low"] * pairs["ci_high"] > 0)


def classify_tests(p: Array, p_adjusted: Array) -> Array:
    """Return the conclusion of each test, from its raw `p` and its corrected `p_adjusted`.

    It is `NOT_TESTED` if `p_adjusted` is NaN, `SIGNIFICANT` if it is below `ALPHA`, `SIGNIFICANT_UNCORRECTED` if only
    `p` is, and otherwise `NOT_SIGNIFICANT`.
    """
    conditions = [np.isnan(p_adjusted), p_adjusted < ALPHA, p < ALPHA]
    return np.select(conditions, [NOT_TESTED, SIGNIFICANT, SIGNIFICANT_UNCORRECTED], NOT_SIGNIFICANT)


class PairTests(NamedTuple):
    """Paired tests before `add_projections`, so a pair with a sample still has its unweighted rates."""

    frame: pd.DataFrame
    pair_rows: Array  # n x 2: each pair's rows of the score matrix


def run_pair_tests(
    context: AnalysisContext,
    matrix: ScoreMatrix,
    rows_a: Array,
    rows_b: Array,
    metric: Metric = "pass_rate",
    family_size: int = 0,
) -> pd.DataFrame:
    """Return a row with the corrected test of `metric` for each pair `rows_a[i]`, `rows_b[i]` of `matrix`.

    A pair is omitted if an entry has no values of `metric`. One with a sample is estimated by `add_projections`, not
    tested. p is corrected for the tested pairs, by Holm's method or, under the paper's method, Bonferroni's. A nonzero
    `family_size` applies Bonferroni's correction for that many tests instead.

    The columns are those of `compute_paired_differences` (`only_a` and `only_b` are NaN for a Mean Score) and
    `add_projections`, the names `a` and `b`, `p_adjusted`, `family_size`, `conclusion`, `finding`, `leader` (NaN unless
    significant), and `to_rerun_a` and `to_rerun_b` (shared rounds lost to a crash or with a provider error).
    """
    tests = run_unprojected_tests(context, matrix, rows_a, rows_b, metric, family_size)
    return add_projections(context, matrix, tests.frame, tests.pair_rows, metric)


def run_unprojected_tests(
    context: AnalysisContext, matrix: ScoreMatrix, rows_a: Array, rows_b: Array, metric: Metric, family_size: int = 0
) -> PairTests:
    """Return the corrected test of each pair `rows_a[i]`, `rows_b[i]` of `matrix` that has values of `metric`.

    This is `run_pair_tests`, with the same correction and columns, but without `add_projections`: a pair with a sample
    has a NaN p, and the unweighted rates of its sampled rounds.
    """
    has_values = find_entries_with_values(matrix, metric)
    is_included = has_values[rows_a] & has_values[rows_b]
    rows_a = rows_a[is_included]
    rows_b = rows_b[is_included]
    is_testable = find_testable_entries(context, matrix, metric)
    is_testable_pair = is_testable[rows_a] & is_testable[rows_b]
    frame = _compute_differences_in_blocks(
        matrix.get_values(metric), rows_a, rows_b, context.cluster_starts, is_testable_pair, family_size or len(rows_a)
    )
    if metric != "pass_rate":
        frame[["only_a", "only_b"]] = np.nan

    p = frame["p"].to_numpy()
    test_count = family_size or count_tests(p)
    uses_bonferroni = family_size > 0 or context.settings.method == "paper"
    p_adjusted = adjust_bonferroni(p, test_count) if uses_bonferroni else adjust_holm(p)
    conclusions = classify_tests(p, p_adjusted)
    # Element [i, j] counts the retryable rounds of entry i that entry j also has.
    rerun_counts = (matrix.retryable > 0).astype(np.float32) @ matrix.present.T.astype(np.float32)
    names = pd.DataFrame({"a": matrix.names[rows_a], "b": matrix.names[rows_b]})
    frame = pd.concat([names, frame], axis=1).assign(
        p_adjusted=p_adjusted,
        family_size=test_count,
        conclusion=conclusions,
        to_rerun_a=rerun_counts[rows_a, rows_b].astype(int),
        to_rerun_b=rerun_counts[rows_b, rows_a].astype(int),
    )
    leaders = frame["a"].where(frame["difference_min"] > 0, frame["b"])
    frame = frame.assign(leader=leaders.where(p_adjusted < ALPHA), finding=describe_findings(frame, conclusions))
    return PairTests(frame, np.column_stack([rows_a, rows_b]))


def describe_findings(pairs: pd.DataFrame, conclusions: Array) -> Array:
    """Return a short phrase for each of `conclusions`. `pairs` has the matching names, differences and intervals."""
    low = pairs["difference_min"].to_numpy()
    high = pairs["difference_max"].to_numpy()
    conditions = {
        "Not tested": conclusions == NOT_TESTED,
        "Significant only before correction": conclusions == SIGNIFICANT_UNCORRECTED,
        "Not significant: undecided rounds could reverse it": low * high < 0,
        "Not significant: the exact test decides, not the interval": excludes_zero(pairs),
    }
    phrases = np.select(list(conditions.values()), list(conditions), "Not significant").astype(object)
    leaders = np.where(low > 0, pairs["a"], pairs["b"]).astype(object)
    return np.where(conclusions == SIGNIFICANT, leaders + " is ahead", phrases)


def build_pairs_table(
    context: AnalysisContext, title: str, pairs: pd.DataFrame, *, show_names: bool = True
) -> ResultTable:
    """Return `pairs`, the result of `run_pair_tests`, as the table "pairs", with notes on the method.

    The run names `a` and `b` are displayed only if `show_names`.
    """
    display_keys = ["a", "b"] if show_names else []
    is_projected = find_projected_pairs(pairs)
    has_only_projections = is_projected.any() and is_projected.all()
    if has_only_projections:
        display_keys += ["estimated_difference", "projection_interval", "finding"]
    else:
        display_keys += ["finding", "difference", "points_interval", "p", "p_adjusted"]
    if is_projected.any():
        display_keys += [key for key in ("next_stage_rounds", "next_stage_cost_usd") if pairs[key].notna().any()]
    display_keys.append("rounds")
    if pairs["undecided"].any():
        display_keys.append("undecided")
    if pairs["only_a"].notna().any():
        display_keys += ["only_a", "only_b"]
    if pairs["to_rerun_a"].any() or pairs["to_rerun_b"].any():
        display_keys.append("to_rerun_pair")

    family_size = int(pairs["family_size"].max()) if len(pairs) else 0
    notes: list[str] = []
    if family_size:
        notes.append(f"Adjusted p corrects for the {format_count(family_size, 'pair')} tested.")
    elif not has_only_projections:
        notes.append("No pair was tested.")
    is_not_significant = pairs["conclusion"].isin([SIGNIFICANT_UNCORRECTED, NOT_SIGNIFICANT])
    if (is_not_significant & excludes_zero(pairs)).any():
        notes.append(
            "An interval can exclude zero while its difference is not significant: the interval is approximate and "
            "uncorrected, and the finding comes from the exact test after correction."
        )
    if is_projected.any():
        notes.append(PROJECTION_NOTE)
    notes += context.describe_policy()
    if not has_only_projections:
        notes.append(context.describe_method())
    return ResultTable("pairs", title, to_columns(pairs), display_keys, notes)
