"""The ablation: each group's Pass Rate, its paired difference from the baseline, and its repeat statistics."""

import numpy as np

from clash_core.analysis.comparison.baseline_differences import BASELINE_ROW, build_difference_columns
from clash_core.analysis.comparison.paired_differences import SIGNIFICANT, describe_too_few_clusters
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import AnalysisResult, Columns, ResultTable
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.scores import paper
from clash_core.analysis.scores.methods_paragraph import build_ablation_methods_paragraph
from clash_core.analysis.scores.repeat_columns import get_repeat_headings, get_repeat_keys
from clash_core.analysis.warnings import collect_warnings, describe_differing_conditions
from clash_core.errors import InputError
from clash_core.formatting import format_count, format_list, format_points
from clash_core.scoring.arrays import Array
from clash_core.stats.multiplicity import count_tests

_HEADINGS = frozendict(model="Group", difference="Difference, points", difference_interval="95% interval")
# The suffix of a policy's column in `paper.build_group_columns`, by the key that the ablation gives it.
_POLICY_SUFFIXES = frozendict(pass_rate="", pass_rate_min="_min", pass_rate_max="_max", ci_low="_low", ci_high="_high")
_MAX_NAMED_GROUPS = 3


def build_results_table(context: AnalysisContext, k: int | None = None) -> AnalysisResult:
    """Return the result of the `table` command: the ablation if `context` has a baseline, else the paper table.

    The paper table has each group's Pass Rate by policy. `k` is that of pass@k, by default each group's repeat count.
    """
    return build_ablation(context, k) if context.baseline_group else paper.build_paper_table(context, k)


def build_ablation(context: AnalysisContext, k: int | None = None) -> AnalysisResult:
    """Return the table `runs`, with the baseline of `context` first and then one row per other group in rank order.

    It has the columns of the paper table, but displays only the policy of `context`. `k` is as in
    `build_results_table`. Raise `InputError` if `context` has no baseline.
    """
    if not context.baseline_group:
        raise InputError("An ablation needs a baseline. Name a group with --baseline.", "no_baseline")
    context = context.replace_settings(average_repeats=True)
    order = _get_row_order(context)
    matrix = context.matrix.select_rows(order)
    columns = paper.build_group_columns(context, order, matrix.names, k)
    policy = context.settings.policy
    columns |= {key: columns[policy.name + suffix] for key, suffix in _POLICY_SUFFIXES.items()}
    columns |= {"rounds": matrix.round_count, "rounds_expected": matrix.expected.sum(axis=1)}
    columns |= build_difference_columns(context, matrix)

    baseline = matrix.names[BASELINE_ROW]
    notes = [
        *_describe_differences(context, matrix, columns),
        policy.summary,
        *paper.describe_rows(context, matrix, columns, [policy.name]),
    ]
    headings = get_repeat_headings(columns) | dict(_HEADINGS)
    table = ResultTable(
        "runs", f"Ablation against {baseline}", columns, _get_display_keys(columns), notes, headings=headings
    )
    paired_rows = np.flatnonzero(columns["is_baseline"] | ~np.isnan(columns["difference_min"]))
    paired_gradings = [grading for row in paired_rows for grading in matrix.entries[row].gradings]
    warnings = [
        *describe_too_few_clusters(columns["clusters"][~np.isnan(columns["p"])]),
        *describe_differing_conditions(paired_gradings),
        *collect_warnings(context, matrix),
    ]
    return AnalysisResult(
        "Ablation",
        [table],
        _summarize_ablation(columns),
        warnings=[warning for warning in warnings if warning not in notes],
        metadata={
            "baseline": baseline,
            "family_size": count_tests(columns["p"]),
            "methods": build_ablation_methods_paragraph(context, matrix, columns),
            "bibtex": paper.build_bibtex(context),
        },
    )


def find_partly_shared_rows(columns: Columns) -> Array:
    """Return a mask of the rows of the ablation `columns` whose set of rounds differs from the baseline's.

    A row whose `shared_rounds` is NaN (the baseline, a sample or an unpaired row) is False.
    """
    return np.asarray(columns["shared_rounds"] < np.maximum(columns["rounds"], columns["rounds"][BASELINE_ROW]))


def _find_other_corpus_rows(columns: Columns) -> Array:
    """Return a mask of the rows of the ablation `columns` whose corpus is not the baseline's."""
    return np.asarray(columns["corpus"] != columns["corpus"][BASELINE_ROW])


def _get_row_order(context: AnalysisContext) -> Array:
    """Return the row indices of `context.matrix`: the baseline, then its corpus in rank order, then the others."""
    matrix = context.matrix
    baseline_row = matrix.find_row(context.baseline_group)
    order = matrix.get_rank_order()
    return np.asarray(order[np.lexsort((matrix.corpus[order] != matrix.corpus[baseline_row], order != baseline_row))])


def _get_display_keys(columns: Columns) -> list[str]:
    """Return the keys of the ablation `columns` to display. Shared rounds appear only if a pair omits some rounds."""
    keys = [*paper.get_identity_keys(columns, show_corpus=len(set(columns["corpus"])) > 1), "pass_rate", "interval"]
    if find_partly_shared_rows(columns).any():
        keys.append("shared_rounds")
    return [*keys, "difference", "difference_interval", "p_adjusted", "finding", *get_repeat_keys(columns)]


def _describe_differences(context: AnalysisContext, matrix: ScoreMatrix, columns: Columns) -> list[str]:
    """Return the notes on how the differences in `columns` were computed and tested, and on other corpora."""
    notes = ["Difference is the group's Pass Rate minus the baseline's."]
    if find_partly_shared_rows(columns).any() or columns["is_estimate"].any():
        notes.append("It pairs the rounds that both have, so it can differ from the gap between the two Pass Rates.")
    if _find_other_corpus_rows(columns).any():
        notes.append("A group whose corpus is not the baseline's ran different rounds, so it is not tested.")
    test_count = count_tests(columns["p"])
    if test_count > 1:
        notes.append(f"Adjusted p corrects for the {test_count:,} comparisons with the baseline; the intervals do not.")
    excludes_zero = columns["difference_ci_low"] * columns["difference_ci_high"] > 0
    if (excludes_zero & ~np.isnan(columns["p"]) & (columns["conclusion"] != SIGNIFICANT)).any():
        notes.append("The exact test decides significance, not the approximate interval.")
    if not matrix.is_sample.all():
        notes.append(context.describe_method("correction" if test_count else "interval"))
    return notes


def _summarize_ablation(columns: Columns) -> str:
    """Return the answer: the groups of `columns` listed by finding against the baseline, with their differences.

    The findings are better, worse, not significantly different, estimated from a sample, and not tested.
    """
    names = columns["model"]
    baseline = names[BASELINE_ROW]
    if len(names) == 1:
        return f"Not tested: there is no group to compare with {baseline}."
    is_partly_shared = find_partly_shared_rows(columns)

    def format_rows(mask: Array) -> str:
        """Return the groups in `mask` as a list in prose, each with its difference from the baseline.

        A sample also has its interval. Groups beyond `_MAX_NAMED_GROUPS` are only counted.
        """
        phrases = []
        for row in np.flatnonzero(mask):
            points = format_points(columns["difference_min"][row], columns["difference_max"][row], signed=True)
            if is_partly_shared[row]:
                points += f" on {format_count(columns['shared_rounds'][row], 'shared round')}"
            if columns["is_estimate"][row]:
                interval = format_points(
                    columns["difference_ci_low"][row], columns["difference_ci_high"][row], signed=True
                )
                points += f", 95% interval {interval}"
            phrases.append(f"{names[row]} ({points})")
        return format_list(phrases, _MAX_NAMED_GROUPS)

    is_tested = ~np.isnan(columns["p"])
    is_significant = columns["conclusion"] == SIGNIFICANT
    is_ahead = columns["difference_min"] > 0
    masks_by_label = {
        f"Significantly better than {baseline}": is_significant & is_ahead,
        f"Significantly worse than {baseline}": is_significant & ~is_ahead,
        f"No significant difference from {baseline}": is_tested & ~is_significant,
        f"Estimated difference from {baseline}, from a sample and not tested": columns["is_estimate"],
    }
    sentences = [f"{label}: {format_rows(mask)}." for label, mask in masks_by_label.items() if mask.any()]
    is_other_corpus = _find_other_corpus_rows(columns)
    untested_masks_by_label = {
        "Not tested": ~is_tested & ~columns["is_estimate"] & ~columns["is_baseline"] & ~is_other_corpus,
        f"Not tested, because the corpus differs from that of {baseline}": is_other_corpus,
    }
    for label, mask in untested_masks_by_label.items():
        if mask.any():
            sentences.append(f"{label}: {format_list(list(names[mask]), _MAX_NAMED_GROUPS)}.")
    return " ".join(sentences)
