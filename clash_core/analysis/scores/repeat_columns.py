"""The columns that summarize a group's repeats: their spread, pass@k, pass^k and mean cost.

pass@k is the probability that at least one of k repeats passes a round, and pass^k (`pass_all_k`) that all k do.
"""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import Columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.scores.token_prices import compute_token_cost
from clash_core.analysis.topics.cost import sum_token_usage
from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.scoring.arrays import Array, Bounds
from clash_core.stats.repeats import compute_repeat_sd, estimate_pass_all_k, estimate_pass_at_k


def build_repeat_columns(context: AnalysisContext, matrix: ScoreMatrix, k: int | None) -> Columns:
    """Return `repeat_sd`, `k`, `pass_at_k` and `pass_all_k` for each row of `matrix`, a matrix of averaged repeats.

    `k` defaults to each row's repeat count. All four are NaN for a row with one repeat or no outcomes, and all but
    `repeat_sd` for a row with fewer than `k` repeats. A sample has weighted estimates of pass@k and pass^k, and no
    `repeat_sd`, because its spread would overstate that of full runs. The columns other than `k` come with their
    bounds. Raise `InputError` unless `k` is None or a positive integer.
    """
    if k is not None and (not isinstance(k, Integral) or k < 1):
        raise InputError(f"k must be an integer of at least 1, got {quote_value(k)}.", "invalid_option")
    repeat_counts = np.array([len(entry.gradings) for entry in matrix.entries])
    has_repeats = (repeat_counts > 1) & matrix.is_scored & ~np.isnan(matrix.pass_rate.low)
    k_values = np.array([k if k and k <= count else count for count in repeat_counts])
    has_k_repeats = has_repeats & [k is None or k <= count for count in repeat_counts.tolist()]

    def estimate_rows(estimate_rounds: Callable[[Array, int, int], Array]) -> Bounds:
        """Return each row's mean over rounds of `estimate_rounds(pass_counts, repeat_count, k)`."""

        def estimate_bound(pass_shares: Array) -> Array:
            """Return the estimate by round from the share of passing repeats; NaN in rows without `k` repeats."""
            estimates = np.full(pass_shares.shape, np.nan)
            for row in np.flatnonzero(has_k_repeats):
                is_known = ~np.isnan(pass_shares[row])
                pass_counts = np.rint(pass_shares[row, is_known] * repeat_counts[row]).astype(int)
                estimates[row, is_known] = estimate_rounds(pass_counts, int(repeat_counts[row]), int(k_values[row]))
            return estimates

        return matrix.compute_mean(matrix.passed.map(estimate_bound))

    return {
        **_compute_repeat_sds(context, matrix, has_repeats & ~matrix.is_sample).to_columns("repeat_sd"),
        "k": np.where(has_k_repeats, k_values, np.nan),
        **estimate_rows(estimate_pass_at_k).to_columns("pass_at_k"),
        **estimate_rows(estimate_pass_all_k).to_columns("pass_all_k"),
    }


def _compute_repeat_sds(context: AnalysisContext, matrix: ScoreMatrix, has_repeats: Array) -> Bounds:
    """Return the standard deviation of the repeats' Pass Rates for the rows of `matrix` in the mask `has_repeats`.

    Other rows are NaN.
    """
    sds = Bounds(np.full(len(has_repeats), np.nan), np.full(len(has_repeats), np.nan))
    if not has_repeats.any():
        return sds
    runs = context.replace_settings(average_repeats=False).matrix
    run_row_by_grading = {entry.grading: row for row, entry in enumerate(runs.entries)}
    for row in np.flatnonzero(has_repeats):
        run_rows = [run_row_by_grading[grading] for grading in matrix.entries[row].gradings]
        sds.low[row], sds.high[row] = compute_repeat_sd(runs.pass_rate.select(run_rows))
    return sds


def compute_group_costs(context: AnalysisContext, matrix: ScoreMatrix) -> Array:
    """Return the mean cost in US dollars of one repeat of each row of `matrix`, or NaN if any repeat's is unknown.

    A published model has upstream's cost. A user's run needs recorded tokens and a price in the settings.
    """
    run_context = context.replace_settings(average_repeats=False)
    prices = dict(context.settings.prices)
    costs = np.full(len(matrix.entries), np.nan)
    published_costs = {}
    if not matrix.is_user_run.all():
        upstream_rows, _ = context.get_upstream_totals("costs")
        published_costs = dict(zip(upstream_rows["model"], upstream_rows["cost_usd"], strict=True))
    for row, entry in enumerate(matrix.entries):
        if entry.is_published:
            costs[row] = published_costs.get(entry.name, np.nan)
        elif all(grading.run.id in prices and grading.run.usage for grading in entry.gradings):
            run_costs = [
                compute_token_cost(sum_token_usage(run_context, grading), prices[grading.run.id], grading.name)
                for grading in entry.gradings
            ]
            costs[row] = np.mean(run_costs)
    return costs


def has_repeat_statistics(columns: Columns) -> bool:
    """Return whether some row of `columns`, from `build_repeat_columns`, has a `repeat_sd` or a pass@k."""
    return not (np.isnan(columns["repeat_sd_min"]).all() and np.isnan(columns["k"]).all())


def get_repeat_keys(columns: Columns) -> list[str]:
    """Return the display keys of the repeat statistics and the cost, without those that no row of `columns` has.

    `k` is displayed only if it varies. Otherwise `get_repeat_headings` puts it in the headings.
    """
    keys = []
    if not np.isnan(columns["repeat_sd_min"]).all():
        keys.append("repeat_sd")
    k_values = _get_k_values(columns)
    if len(k_values) > 1:
        keys.append("k")
    if k_values:
        keys += ["pass_at_k", "pass_all_k"]
    if not np.isnan(columns["cost_usd"]).all():
        keys.append("cost_usd")
    return keys


def get_repeat_headings(columns: Columns) -> dict[str, str]:
    """Return the heading of the cost, and headings such as "pass@3" if the rows of `columns` have a single k."""
    headings = {"cost_usd": "Cost per run, USD"}
    if len(k_values := _get_k_values(columns)) == 1:
        headings |= {"pass_at_k": f"pass@{k_values[0]}", "pass_all_k": f"pass^{k_values[0]}"}
    return headings


def _get_k_values(columns: Columns) -> list[int]:
    """Return the distinct values in the column `k` of `columns`, without NaN."""
    return sorted({int(k) for k in columns["k"] if not np.isnan(k)})


def describe_repeat_columns(columns: Columns) -> list[str]:
    """Return the sentences that define the statistics that `get_repeat_keys` displays for `columns`."""
    keys = get_repeat_keys(columns)
    sentences = []
    if "repeat_sd" in keys:
        sentences.append("Repeat SD is the sample standard deviation of the repeats' Pass Rates.")
    if "pass_at_k" in keys:
        sentences.append(
            "pass@k and pass^k are unbiased estimates of the chance that at least one, and that all, of k repeats "
            "pass a round, averaged over rounds."
        )
        if "k" in keys:
            sentences.append("They are comparable only between rows with the same k.")
    if "cost_usd" in keys:
        sentences.append("Cost is that of one run, averaged over repeats, on the rounds that were run and scored.")
    return sentences
