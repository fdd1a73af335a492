"""Rank correlations of the runs between corpora and between policies.

"As published" is the policy that excludes no check.
"""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import SEVERAL_POLICIES, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.formatting import format_list
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES
from clash_core.stats.agreement import compute_kendall_tau_b, compute_spearman
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.resampling import compute_percentile_interval, resample_sums

_MIN_RANKED_RUNS = 3
_RESAMPLE_COUNT = 1_000

type _ModelKey = tuple[str, str]  # the model, and its reasoning effort if it has several entries in a corpus


def build_corpus_agreement_table(context: AnalysisContext) -> ResultTable:
    """Return the rank correlation of the models' Pass Rates, as published, for each pair of corpora in `context`.

    Repeats are averaged. A row is skipped if it is a sample, its Pass Rate is unknown or a range, or its rounds differ
    from those of its corpus's top row. A correlation is NaN with fewer than `_MIN_RANKED_RUNS` shared models.
    """
    matrix = context.replace_settings(AS_PUBLISHED, average_repeats=True).matrix.sort_by_rank()
    corpora = sorted(set(matrix.corpus), reverse=True)
    is_peer = np.any([matrix.find_peers(matrix.corpus == corpus) for corpus in corpora], axis=0)
    is_usable = is_peer & ~np.isnan(matrix.pass_rate.exact)
    usable = matrix.select_rows(np.flatnonzero(is_usable))
    rates, ambiguous_names = _index_rates_by_corpus(usable)
    rows = []
    for first, second in combinations(corpora, 2):
        shared_keys = sorted(rates[first].keys() & rates[second].keys())
        first_rates = [rates[first][key] for key in shared_keys]
        second_rates = [rates[second][key] for key in shared_keys]
        spearman = kendall_tau = np.nan
        if len(shared_keys) >= _MIN_RANKED_RUNS:
            spearman = compute_spearman(first_rates, second_rates)
            kendall_tau = float(compute_kendall_tau_b(first_rates, second_rates))
        rows.append((first, second, len(shared_keys), spearman, kendall_tau))
    frame = pd.DataFrame(rows, columns=["first", "second", "models", "spearman", "kendall_tau_b"])
    notes = [
        f"Pass Rates as published. This needs {_MIN_RANKED_RUNS} or more models run on both corpora under one name.",
        *_describe_skipped_runs(list(matrix.names[~is_usable])),
    ]
    if ambiguous_names:
        notes.append(f"Skipped for sharing a corpus, a model and a reasoning effort: {format_list(ambiguous_names)}.")
    return ResultTable(
        "rank_agreement", "Rank agreement between corpora", to_columns(frame), notes=notes, policy=AS_PUBLISHED
    )


def _index_rates_by_corpus(matrix: ScoreMatrix) -> tuple[defaultdict[str, dict[_ModelKey, float]], list[str]]:
    """Return the Pass Rates of `matrix` by corpus and then by (model, reasoning effort), and the omitted rows' names.

    The effort is "" unless the model has several rows in some corpus. Rows with the same key in one corpus are omitted.
    """
    run_counts = Counter((entry.corpus, entry.model) for entry in matrix.entries)
    repeated_models = {model for (_, model), count in run_counts.items() if count > 1}
    keys = []
    for entry in matrix.entries:
        effort = entry.grading.run.config.effort if entry.model in repeated_models else ""
        keys.append((entry.corpus, (entry.model, effort)))
    key_counts = Counter(keys)
    rates_by_corpus: defaultdict[str, dict[_ModelKey, float]] = defaultdict(dict)
    ambiguous_names = []
    for (corpus, model_key), name, rate in zip(keys, matrix.names, matrix.pass_rate.exact, strict=True):
        if key_counts[corpus, model_key] == 1:
            rates_by_corpus[corpus][model_key] = rate
        else:
            ambiguous_names.append(name)
    return rates_by_corpus, ambiguous_names


def build_policy_agreement_table(context: AnalysisContext) -> ResultTable:
    """Return how well the ranking by Pass Rate under each policy correlates with the ranking as published.

    It ranks the full v8 runs that every policy can score with no undecided round. The table has no rows if there are
    fewer than `_MIN_RANKED_RUNS`.
    """
    matrices = {policy: context.replace_settings(policy).matrix for policy in POLICIES}
    as_published = matrices[AS_PUBLISHED]
    has_exact_rate = [matrix.is_scored & ~np.isnan(matrix.pass_rate.exact) for matrix in matrices.values()]
    is_usable = np.all(has_exact_rate, axis=0) & as_published.is_complete & (as_published.corpus == V8)
    if is_usable.sum() >= _MIN_RANKED_RUNS:
        rows = _correlate_policies(matrices, is_usable, context.cluster_starts)
        note = "1 means the same order as published."
    else:
        rows = []
        note = f"This needs {_MIN_RANKED_RUNS} or more full v8 runs of your own."
    frame = pd.DataFrame(rows, columns=["policy", "runs", "spearman", "kendall_tau_b", "ci_low", "ci_high"])
    return ResultTable(
        key="policy_agreement",
        title="Rank agreement with the order as published",
        columns=to_columns(frame),
        display_keys=["policy", "runs", "kendall_tau_b", "number_interval", "spearman"],
        notes=[note, *_describe_skipped_runs(list(as_published.names[as_published.is_user_run & ~is_usable]))],
        policy=SEVERAL_POLICIES,
    )


def _correlate_policies(
    matrices: dict[str, ScoreMatrix], is_usable: Array, cluster_starts: Array
) -> list[tuple[object, ...]]:
    """Return (policy, run count, Spearman, tau-b, interval low, interval high) for each policy but "as published".

    The interval of tau-b resamples the same clusters for every run and policy. `matrices` is keyed by policy name, and
    `is_usable` masks the rows to rank.
    """
    cluster_sums = []
    for matrix in matrices.values():
        sums, counts = sum_by_cluster(matrix.passed.low[is_usable], cluster_starts)
        cluster_sums.append(sums[:, counts.any(axis=0)])
    resampled = dict(zip(matrices, resample_sums(np.array(cluster_sums), _RESAMPLE_COUNT), strict=True))
    published_rates = matrices[AS_PUBLISHED].pass_rate.low[is_usable]
    rows: list[tuple[object, ...]] = []
    for policy, matrix in matrices.items():
        if policy == AS_PUBLISHED:
            continue
        rates = matrix.pass_rate.low[is_usable]
        spearman = compute_spearman(published_rates, rates)
        kendall_tau = float(compute_kendall_tau_b(published_rates, rates))
        resampled_taus = compute_kendall_tau_b(resampled[AS_PUBLISHED], resampled[policy])
        interval = compute_percentile_interval(Bounds(resampled_taus, resampled_taus))
        rows.append((policy, is_usable.sum(), spearman, kendall_tau, float(interval.low), float(interval.high)))
    return rows


def _describe_skipped_runs(names: list[str]) -> list[str]:
    """Return a note that lists the unranked runs `names`, or no note if there are none."""
    return [f"Skipped as partial, undecided or unscored: {format_list(names)}."] if names else []
