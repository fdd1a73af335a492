"""The comparison of all runs: rates with intervals, rank ranges and every paired test.

A pair with a sample is projected instead of tested: its difference on all rounds is estimated from the sample, with a
recommendation to stop or continue the run.
"""

import numpy as np
lazy import pandas as pd

from clash_core.analysis.comparison.named_rows import select_named_rows
from clash_core.analysis.comparison.pair_summary import NO_MCNEMAR, abbreviate_projection, summarize_pair
from clash_core.analysis.comparison.paired_differences import (
    SIGNIFICANT,
    PairTests,
    build_pairs_table,
    describe_too_few_clusters,
    find_comparable_pairs,
    find_entries_with_values,
    find_projected_pairs,
    run_unprojected_tests,
)
from clash_core.analysis.comparison.projections import add_projections
from clash_core.analysis.comparison.rankings import build_corpus_agreement_table
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.published.overview import build_upstream_tests_table
from clash_core.analysis.rates import build_summary_columns, get_leading_keys, get_problem_keys
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.sample_estimates import describe_sample_method
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import METRIC_TITLES, Metric
from clash_core.analysis.warnings import collect_warnings, describe_differing_conditions
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_list
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.resampling import compute_lead_shares

_INTERVAL_KEYS = frozendict(pass_rate="interval", mean_score="score_interval")  # by metric
_MAX_DESCRIBED_PROJECTIONS = 2
_MAX_LISTED_PROJECTIONS = 6


def compute_all_pairs(
    context: AnalysisContext, metric: Metric = "pass_rate", baseline: str | None = None
) -> pd.DataFrame:
    """Return the cached tests of `metric` for all comparable pairs, or for those with `baseline` as run A.

    The columns are those of `run_pair_tests`. Without `baseline`, run A is the one that ranks higher.
    """

    def compute_uncached_pairs() -> pd.DataFrame:
        """Return the result of `compute_all_pairs`, without caching it."""
        tests = _get_unprojected_tests(context, metric, baseline)
        return add_projections(context, context.matrix.sort_by_rank(metric=metric), *tests, metric)

    return context.get_or_compute(("pairs", context.settings, metric, baseline), compute_uncached_pairs)


def _get_unprojected_tests(context: AnalysisContext, metric: Metric, baseline: str | None = None) -> PairTests:
    """Return the cached tests of `compute_all_pairs` before `add_projections`, which is slow and affects no rank."""

    def run_uncached_tests() -> PairTests:
        """Return the result of `_get_unprojected_tests`, without caching it."""
        matrix = context.matrix.sort_by_rank(metric=metric)
        is_selected = np.triu(find_comparable_pairs(matrix), 1)
        if baseline is not None:
            is_baseline = np.arange(len(is_selected)) == matrix.find_row(baseline)
            is_selected = (is_selected | is_selected.T) & is_baseline[:, None]
        rows_a, rows_b = np.nonzero(is_selected)
        return run_unprojected_tests(context, matrix, rows_a, rows_b, metric)

    return context.get_or_compute(("pair_tests", context.settings, metric, baseline), run_uncached_tests)


def compare_runs(context: AnalysisContext, metric: Metric = "pass_rate", baseline: str | None = None) -> AnalysisResult:
    """Return the tables "runs" (rates and ranks) and "pairs" (paired tests) of `metric` for the rows of `context`.

    With `baseline`, only its pairs are listed, and if it is a group with repeats every group is averaged. Upstream's
    own tests are added if a published model has only upstream's Pass Rate, and the rank agreement between corpora if
    there are several. The metadata has `metric` and `family_size`.
    """
    if baseline is not None:
        context = select_named_rows(context, [baseline]).replace_settings(baseline=baseline)
    matrix = context.matrix.sort_by_rank(metric=metric)
    pairs = compute_all_pairs(context, metric, baseline)
    runs_table = _build_runs_table(context, matrix, metric)
    runs = runs_table.frame
    if published := context.published_context:
        published_columns = build_summary_columns(published, published.matrix.sort_by_rank(metric=metric))
        runs_table = runs_table.append_context_rows(pd.DataFrame(published_columns))
    tables = [runs_table, build_pairs_table(context, f"Paired differences in {METRIC_TITLES[metric]}", pairs)]
    if metric == "pass_rate" and any(not np.isnan(entry.upstream_rate) for entry in matrix.entries):
        tables.append(build_upstream_tests_table(context.settings.policy.name))
    if len(set(matrix.corpus)) > 1:
        tables.append(build_corpus_agreement_table(context))
    is_projected = find_projected_pairs(pairs)
    warnings = [
        *_describe_test_limits(matrix, pairs[~is_projected]),
        *collect_warnings(context, matrix),
        *describe_differing_conditions(context.gradings),
    ]

    sentences = []
    if is_projected.any():
        sentences.append(_describe_projections(context, matrix, pairs[is_projected]))
    if pairs.empty or not is_projected.all():
        sentences.append(_describe_tests(matrix, runs, pairs[~is_projected], metric, baseline))
    metadata: dict[str, object] = {"metric": metric, "family_size": int(pairs["p"].notna().sum())}
    return AnalysisResult("Comparison", tables, " ".join(sentences), warnings=warnings, metadata=metadata)


def _describe_tests(
    matrix: ScoreMatrix, runs: pd.DataFrame, pairs: pd.DataFrame, metric: Metric, baseline: str | None
) -> str:
    """Return the answer for `pairs`, none of which has a sampled run. `runs` is the frame of the table "runs".

    A single pair is described in full, and if no pair was tested the answer says why. Otherwise it counts the wins and
    losses of `baseline`, or describes the ranking if there is no `baseline` or only one tested pair.
    """
    tested_pairs = pairs.dropna(subset="p")
    if pairs.empty:
        return _explain_no_pairs(matrix, metric)
    if len(pairs) == 1:
        return summarize_pair(pairs.iloc[0])
    if tested_pairs.empty:
        return f"Not tested: {NO_MCNEMAR}."
    if baseline is not None and len(tested_pairs) > 1:
        return _describe_baseline_tests(tested_pairs)
    return _describe_ranking(matrix, runs, tested_pairs, metric)


def _describe_projections(context: AnalysisContext, matrix: ScoreMatrix, pairs: pd.DataFrame) -> str:
    """Return sentences on the projected `pairs`. If some include the baseline of `context`, the others are omitted.

    As their number grows, the pairs are described in full, abbreviated, or only counted by recommendation.
    """
    baseline_names: list[str] = (
        matrix.names[matrix.groups == context.baseline_group].tolist() if context.baseline_group else []
    )
    has_baseline = pairs["a"].isin(baseline_names) | pairs["b"].isin(baseline_names)
    if has_baseline.any():
        pairs = pairs[has_baseline]
    if len(pairs) <= _MAX_DESCRIBED_PROJECTIONS:
        return " ".join(summarize_pair(pair) for _, pair in pairs.iterrows())
    if len(pairs) <= _MAX_LISTED_PROJECTIONS:
        return f"Projected to all rounds: {'; '.join(abbreviate_projection(pair) for _, pair in pairs.iterrows())}."
    counts = {
        "stop": (pairs["recommendation"] == "stop").sum(),
        "continue": (pairs["recommendation"] == "continue").sum(),
        "no recommendation": pairs["recommendation"].isna().sum(),
    }
    phrases = [f"{label} for {count:,}" for label, count in counts.items() if count]
    return f"Of {len(pairs):,} pairs with a sampled run, projected to all rounds: {format_list(phrases)}."


def _build_runs_table(context: AnalysisContext, matrix: ScoreMatrix, metric: Metric) -> ResultTable:
    """Return the rates and the rank range of each entry of `matrix`, with `metric` displayed first."""
    policy = context.settings.policy
    summary = build_summary_columns(context, matrix)
    ranks = _build_rank_columns(context, matrix, metric)
    columns = {
        **summary,
        **ranks,
        "policy": policy.name,
        "post_hoc": policy.post_hoc | matrix.is_reviewed,
        "corpus": matrix.corpus,
        "published": ~matrix.is_user_run,
    }
    other_metric = "mean_score" if metric == "pass_rate" else "pass_rate"
    display_keys = [
        *get_leading_keys(summary, metric, _INTERVAL_KEYS[metric]),
        "rank_range",
        *get_problem_keys(summary),
        other_metric,
        _INTERVAL_KEYS[other_metric],
    ]
    if np.isnan(ranks["rank_best"]).all():
        rank_note = "Ranks were not tested."
    else:
        rank_note = (
            f"Rank is the range of ranks by {METRIC_TITLES[metric]} that the corrected tests of all pairs allow."
        )
    notes = [rank_note, *describe_sample_method(matrix), *context.describe_policy()]
    if not matrix.is_sample.all():
        notes.append(context.describe_method())
    if context.published_context or not matrix.is_user_run.all():
        notes.append(published_models.describe_unaudited_models())
    return ResultTable("runs", f"Rates and ranks: {policy.title.lower()}", to_columns(columns), display_keys, notes)


def _build_rank_columns(context: AnalysisContext, matrix: ScoreMatrix, metric: Metric) -> dict[str, Array]:
    """Return the columns `rank_best`, `rank_worst` and `lead_share` (with its bounds) for the rows of `matrix`.

    The ranks are those that the significant tests allow. Only tested rows with the same rounds as the first non-sample
    row that has values of `metric` are ranked, and the others have NaN. `lead_share` is the share of bootstrap draws
    in which the row is first. It is NaN with one cluster, or if a published model has only upstream's rate.
    """
    is_peer = matrix.find_peers(find_entries_with_values(matrix, metric))
    if is_peer.sum() < 2:  # as with samples and one baseline, which need no tests of all pairs
        unknown = np.full(len(is_peer), np.nan)
        return {"rank_best": unknown, "rank_worst": unknown, **Bounds(unknown, unknown).to_columns("lead_share")}
    pairs = _get_unprojected_tests(context, metric).frame.dropna(subset="p")
    pairs = pairs[pairs["a"].isin(matrix.names[is_peer]) & pairs["b"].isin(matrix.names[is_peer])]
    is_ranked = np.isin(matrix.names, [*pairs["a"].unique(), *pairs["b"].unique()])
    upstream_only_count = 0  # published models that have upstream's rate but no outcomes to test
    if set(matrix.corpus[is_ranked]) == {V8}:
        upstream_only_count = int((~np.isnan(matrix.get_rate(metric).low) & ~matrix.is_scored).sum())
    best, worst, min_lead_share, max_lead_share = np.full((4, len(is_ranked)), np.nan)
    if is_ranked.any():
        significant = pairs[pairs["conclusion"] == SIGNIFICANT]
        losers = significant["a"].where(significant["a"] != significant["leader"], significant["b"])
        loss_counts = losers.value_counts().reindex(matrix.names[is_ranked], fill_value=0)
        win_counts = significant["leader"].value_counts().reindex(matrix.names[is_ranked], fill_value=0)
        best[is_ranked] = 1 + loss_counts
        worst[is_ranked] = is_peer.sum() + upstream_only_count - win_counts

        peer_values = matrix.get_values(metric).select(is_peer)
        _, round_counts = sum_by_cluster(peer_values.low, context.cluster_starts)
        has_rounds = round_counts.any(axis=0)
        if has_rounds.sum() > 1 and not upstream_only_count:
            sums = peer_values.map(lambda values: sum_by_cluster(values, context.cluster_starts)[0][:, has_rounds])
            min_lead_share[is_peer], max_lead_share[is_peer] = compute_lead_shares(sums)
    return {"rank_best": best, "rank_worst": worst, **Bounds(min_lead_share, max_lead_share).to_columns("lead_share")}


def _describe_test_limits(matrix: ScoreMatrix, pairs: pd.DataFrame) -> list[Diagnostic]:
    """Return warnings about mixed corpora, untested `pairs`, and too few clusters for any test to be significant."""
    warnings = []
    tested = pairs.dropna(subset="p")
    if len(set(matrix.corpus)) > 1:
        warnings.append(
            Diagnostic("mixed_corpora", "These runs are of different corpora. Runs of two corpora are never paired.")
        )
    warnings += describe_too_few_clusters(tested["clusters"].to_numpy())
    if len(pairs) > len(tested) > 0:
        warnings.append(
            Diagnostic("untested_pairs", f"{format_count(len(pairs) - len(tested), 'pair')} not tested: {NO_MCNEMAR}.")
        )
    return warnings


def _explain_no_pairs(matrix: ScoreMatrix, metric: Metric) -> str:
    """Return why no two entries of `matrix` can be compared on `metric`."""
    if matrix.is_user_run.any() or matrix.is_scored.any():
        return f"Not tested: a pair needs two runs of one corpus that share a round and have a {METRIC_TITLES[metric]}."
    if metric == "pass_rate" and not np.isnan(matrix.pass_rate.exact).all():
        return "Not tested: under this policy the published models have only upstream's rates and its two tests."
    return "Not tested: upstream publishes nothing to test under these settings."


def _describe_baseline_tests(tested_pairs: pd.DataFrame) -> str:
    """Return a sentence that counts the significant wins and losses of the baseline, run A of all `tested_pairs`."""
    baseline = tested_pairs["a"].iloc[0]
    ahead_count = int((tested_pairs["leader"] == baseline).sum())
    significant_count = int((tested_pairs["conclusion"] == SIGNIFICANT).sum())
    return (
        f"Tested against {len(tested_pairs):,} others, {baseline} is ahead of {ahead_count:,} and behind "
        f"{significant_count - ahead_count:,} after correction. "
        f"Not significant: {len(tested_pairs) - significant_count:,}."
    )


def _describe_ranking(matrix: ScoreMatrix, runs: pd.DataFrame, tested_pairs: pd.DataFrame, metric: Metric) -> str:
    """Return which of `runs`, the rows of `matrix`, could rank first, and how many `tested_pairs` are significant.

    The first part is omitted unless every scored run of the same rounds (see `ScoreMatrix.find_peers`) has a rank.
    """
    significant_count = int((tested_pairs["conclusion"] == SIGNIFICANT).sum())
    verb = "is" if significant_count == 1 else "are"
    test_summary = (
        f"{significant_count:,} of {format_count(len(tested_pairs), 'difference')} {verb} significant after correction."
    )
    is_ranked = runs["rank_best"].notna()
    is_peer = matrix.find_peers(runs[f"{metric}_min"].notna().to_numpy() & matrix.is_scored)
    leaders = list(runs["model"][runs["rank_best"] == 1])
    if not leaders or is_ranked.sum() < is_peer.sum():
        return test_summary

    scope_parts = []
    if user_count := int((is_ranked & matrix.is_user_run).sum()):
        scope_parts.append(format_count(user_count, matrix.row_noun))
    if published_count := int((is_ranked & ~matrix.is_user_run).sum()):
        scope_parts.append(f"the {format_count(published_count, 'audited model')}")
    scope = " and ".join(scope_parts)
    if not is_ranked.all():
        scope += " that can be ranked"
    if len(leaders) > 1:
        finding = f"there is no significant leader: {len(leaders)} could rank first ({format_list(leaders)})"
    elif runs["rank_worst"].min() == 1:
        finding = f"{leaders[0]} is ahead of every other"
    else:
        finding = f"only {leaders[0]} could rank first"
    return f"Among {scope}, {finding}. {test_summary}"
