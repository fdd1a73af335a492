"""The results table for a paper, with its methods paragraph and BibTeX references."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from clash_core.analysis.comparability import get_comparability_warnings, prefix_run_names
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.rates import (
    PROBLEM_KEYS,
    build_interval_columns,
    build_rate_columns,
    build_summary_columns,
    get_problem_keys,
)
from clash_core.analysis.results import SEVERAL_POLICIES, AnalysisResult, Columns, ResultTable, to_columns
from clash_core.analysis.sample_estimates import SAMPLE_KEY, build_sample_columns, describe_sample_method
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.scores import repeat_columns
from clash_core.analysis.scores.methods_paragraph import build_methods_paragraph, has_rate_ranges
from clash_core.analysis.scores.run_scores import build_run_detail_columns
from clash_core.analysis.warnings import build_synthetic_warning, collect_warnings
from clash_core.errors import Diagnostic
from clash_core.formatting import format_list
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED

BANDS = ("easy", "mid", "hard")
# BibTeX keys, by the parenthetical citation in the methods paragraph.
CITATIONS = frozendict({"Lai et al., 2026": "lai2026clasharness", "Miller, 2024": "miller2024errorbars"})
_BENCHMARK_BIBTEX = """@misc{lai2026clasharness,
  title = {{CLASHarness}: Benchmarking Multi-Agent Conflict in Computer Use via a Controllable and Verifiable
           Generation Pipeline},
  author = {Lai, Yuxiang and Zhong, Jike and Liu, Chengzhi and others},
  year = {2026},
  note = {arXiv:2610.19128}
}
"""
_CLUSTERING_BIBTEX = """
@misc{miller2024errorbars,
  title = {Adding Error Bars to Evals: A Statistical Approach to Language Model Evaluations},
  author = {Miller, Evan},
  year = {2024},
  note = {arXiv:2411.00640}
}
"""


def build_paper_table(context: AnalysisContext, k: int | None = None) -> AnalysisResult:
    """Return one row per group of `context`, with repeats averaged, and `methods` and `bibtex` as metadata.

    Pass Rates are given under the built-in policies "as_published" (no check excluded) and "conservative", and under
    the policy of `context`. pass@`k` and the other repeat statistics use only the last. The one table has the key
    `runs`, and is in rank order under "as_published".
    """
    context = context.replace_settings(average_repeats=True)
    contexts_by_policy = _get_contexts_by_policy(context)
    as_published = contexts_by_policy[AS_PUBLISHED].matrix
    order = as_published.get_rank_order()
    matrix = as_published.select_rows(order)
    columns = build_group_columns(context, order, matrix.names, k)

    policies = [other.settings.policy for name, other in contexts_by_policy.items() if name != AS_PUBLISHED]
    notes = ["Pass Rate. Mean Score and the bands are as published."]
    if not matrix.is_sample.all():
        notes.append(context.describe_method("interval"))
    notes += [policy.summary for policy in policies]
    if repeat_columns.has_repeat_statistics(columns):
        notes.append(f"The repeat statistics use the policy “{context.settings.policy.title}”.")
    notes += describe_rows(context, matrix, columns, list(contexts_by_policy))
    notes += _describe_unestimated_bands(matrix, columns)
    display_keys = _get_display_keys(columns, policies)
    headings = repeat_columns.get_repeat_headings(columns)
    table = ResultTable(
        "runs", "CLASHarness results", columns, display_keys, notes, policy=SEVERAL_POLICIES, headings=headings
    )
    return AnalysisResult(
        table.title,
        [table],
        warnings=[warning for warning in _collect_policy_warnings(contexts_by_policy) if warning not in notes],
        metadata={
            "methods": build_methods_paragraph(context, matrix, columns, policies),
            "bibtex": build_bibtex(context),
        },
    )


def build_group_columns(context: AnalysisContext, order: Array, names: Array, k: int | None) -> Columns:
    """Return the columns of the paper table for the row indices `order` of `context.matrix`.

    `context` must average repeats, `k` is that of pass@k, and `names` has the name of the run to show in each row.
    Upstream ran one model twice, and has figures for only one of the runs under some policies. A rate or cost that
    belongs to a run other than the one in `names` is NaN.
    """
    columns: Columns = {"model": names}
    for policy_name, policy_context in _get_contexts_by_policy(context).items():
        matrix = policy_context.matrix.select_rows(order)
        is_same_run = matrix.names == names
        if policy_name == AS_PUBLISHED:
            columns |= _build_as_published_columns(policy_context, matrix, is_same_run)
        rates = build_rate_columns(matrix, policy_context.cluster_starts)
        columns |= matrix.pass_rate.keep_where(is_same_run).to_columns(policy_name)
        interval = Bounds(rates["ci_low"], rates["ci_high"])
        columns |= build_interval_columns(interval.keep_where(is_same_run), policy_name)
    matrix = context.matrix.select_rows(order)
    columns |= repeat_columns.build_repeat_columns(context, matrix, k)
    columns["cost_usd"] = np.where(matrix.names == names, repeat_columns.compute_group_costs(context, matrix), np.nan)
    columns |= build_sample_columns(matrix)
    return to_columns(columns)


def describe_rows(
    context: AnalysisContext, matrix: ScoreMatrix, columns: Columns, policy_names: Sequence[str]
) -> list[str]:
    """Return the notes that any table of the rows of `matrix`, whose values are `columns`, needs.

    A note is a sentence shown with the table. They cover samples, repeat statistics, ranges, run settings that differ
    from upstream's, synthetic data, settings that change which rounds count, and the leaderboard models that the audit
    omits. `policy_names` are the policies whose Pass Rates the table displays.
    """
    notes = [*describe_sample_method(matrix), *repeat_columns.describe_repeat_columns(columns)]
    if has_rate_ranges(columns, policy_names):
        notes.append("A range counts a run's undecided rounds both ways.")
    notes += get_comparability_warnings(context.user_gradings)
    notes += build_synthetic_warning(context)
    notes += context.describe_active_options()
    if not matrix.is_user_run.all():
        notes.append(published_models.describe_unaudited_models())
    return notes


def _describe_unestimated_bands(matrix: ScoreMatrix, columns: Columns) -> list[Diagnostic]:
    """Return a note for each of `BANDS` that is NaN in `columns` for a sample of `matrix` that has a Pass Rate."""
    is_estimated_sample = matrix.is_sample & ~np.isnan(matrix.pass_rate.low)
    notes = []
    for band in BANDS:
        if names := list(matrix.names[is_estimated_sample & np.isnan(columns[f"{band}_min"])]):
            message = f"No estimate for the {band} band: some stratum has fewer than two sampled {band} rounds."
            notes.append(prefix_run_names(names, Diagnostic("band_not_estimated", message)))
    return notes


def build_bibtex(context: AnalysisContext) -> str:
    """Return the benchmark's BibTeX entry, plus Miller's if `context` uses domain-clustered statistics."""
    if context.settings.method == "clustered":
        return _BENCHMARK_BIBTEX + _CLUSTERING_BIBTEX
    return _BENCHMARK_BIBTEX


def _get_contexts_by_policy(context: AnalysisContext) -> dict[str, AnalysisContext]:
    """Return `context` as published, under the conservative policy and under its own policy, by policy name."""
    policy_name = context.settings.policy.name
    return {
        name: context if name == policy_name else context.replace_settings(name)
        for name in (AS_PUBLISHED, "conservative", policy_name)
    }


def _collect_policy_warnings(contexts_by_policy: Mapping[str, AnalysisContext]) -> list[Diagnostic]:
    """Return the distinct warnings of `contexts_by_policy`. One that only some policies have names their columns."""
    titles_by_warning = defaultdict(list)
    for context in contexts_by_policy.values():
        for warning in dict.fromkeys(collect_warnings(context, context.matrix)):
            titles_by_warning[warning].append(f"“{context.settings.policy.title}”")
    warnings = []
    for warning, titles in titles_by_warning.items():
        if len(titles) < len(contexts_by_policy):
            noun = "column" if len(titles) == 1 else "columns"
            message = f"{warning} This concerns the {format_list(titles)} {noun}."
            warning = Diagnostic(warning.code, message, warning.location)
        warnings.append(warning)
    return warnings


def _build_as_published_columns(context: AnalysisContext, matrix: ScoreMatrix, has_rates: Array) -> Columns:
    """Return the counts, run details, Mean Score and Pass Rate by difficulty band of each row of `matrix`.

    The Mean Score and the band rates are NaN outside the row mask `has_rates`. Only v8 rows have bands.
    """
    summary = build_summary_columns(context, matrix)
    columns = {key: summary[key] for key in ("rounds", "rounds_expected", *PROBLEM_KEYS)}
    columns |= to_columns(build_run_detail_columns(context, matrix))
    columns |= matrix.get_rate("mean_score").keep_where(has_rates).to_columns("mean_score")
    for band in BANDS:
        in_band = (matrix.map_v8_values(get_v8_corpus().band, "") == band) & (matrix.corpus == V8)[:, None]
        columns |= matrix.compute_mean(matrix.passed, in_band).keep_where(has_rates).to_columns(band)
    return columns


def get_identity_keys(columns: Columns, *, show_corpus: bool) -> list[str]:
    """Return the first display keys for `columns`: "model", "corpus", "repeats", "coverage" and the sample label.

    "corpus" needs `show_corpus`, "repeats" a row with several repeats, and the label a row that is a sample.
    """
    keys = ["model"]
    if show_corpus:
        keys.append("corpus")
    if (columns["repeats"] > 1).any():
        keys.append("repeats")
    keys.append("coverage")
    if SAMPLE_KEY in columns:
        keys.append(SAMPLE_KEY)
    return keys


def _get_display_keys(columns: Columns, policies: Sequence[Policy]) -> list[str]:
    """Return the display keys of the paper table `columns`, with a rate and an interval for each of `policies`.

    The as-published figures precede those. Repeat statistics, error counts, the judge and the budget follow.
    """
    keys = get_identity_keys(columns, show_corpus=bool((columns["corpus"] != V8).any()))
    keys += [AS_PUBLISHED, f"interval_{AS_PUBLISHED}", "mean_score", *BANDS]
    for policy in policies:
        keys += [policy.name, f"interval_{policy.name}"]
    return [*keys, *repeat_columns.get_repeat_keys(columns), *get_problem_keys(columns), "judge", "budget"]
