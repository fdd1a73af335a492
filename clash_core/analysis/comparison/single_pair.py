"""The detailed comparison of two runs or groups: their difference, its robustness, and what changed.

A pair with a sample is projected instead of tested: its difference on all rounds is estimated from the sample.
"""

from dataclasses import replace

import numpy as np
lazy import pandas as pd

from clash_core.analysis.annotations.judge_agreement import compute_judge_agreement
from clash_core.analysis.comparison.all_pairs import compute_all_pairs
from clash_core.analysis.comparison.changes import build_changes_table
from clash_core.analysis.comparison.named_rows import select_named_rows
from clash_core.analysis.comparison.pair_family import PairFamily
from clash_core.analysis.comparison.pair_summary import summarize_pair
from clash_core.analysis.comparison.paired_differences import (
    build_pairs_table,
    find_comparable_pairs,
    find_entries_with_values,
    find_testable_pairs,
    run_pair_tests,
)
from clash_core.analysis.comparison.rankings import build_corpus_agreement_table
from clash_core.analysis.comparison.robustness import build_robustness_table
from clash_core.analysis.comparison.round_changes import (
    build_differing_rounds_table,
    build_domain_changes_table,
    build_gains_table,
)
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import Metric
from clash_core.analysis.warnings import collect_entry_warnings, describe_differing_conditions, group_warnings_by_run
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_p_value, format_percent
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy_names import AS_PUBLISHED
from clash_core.stats.multiplicity import ALPHA

MAX_PAIRS_TESTED = 1_000  # Holm's correction needs every pair's test, which takes 0.05 s for this many

_BONFERRONI_WARNING = Diagnostic(
    "bonferroni_correction",
    "With so many runs, only this pair was tested, with Bonferroni's correction. Holm's correction of all pairs, in "
    "the full comparison, may find a significant difference where this does not.",
)
_UNWEIGHTED_NOTE = "This describes the sampled rounds that both runs have. It is not weighted to all rounds."
# Exchanging runs A and B swaps these pairs of columns, and then negates `_NEGATED_KEYS`.
_SWAPPED_KEYS = (
    ("a", "b"),
    ("rate_a", "rate_b"),
    ("rate_a_min", "rate_b_min"),
    ("rate_a_max", "rate_b_max"),
    ("only_a", "only_b"),
    ("to_rerun_a", "to_rerun_b"),
    ("difference_min", "difference_max"),
    ("ci_low", "ci_high"),
)
_NEGATED_KEYS = ("difference", "difference_min", "difference_max", "ci_low", "ci_high")
_AGREEMENT_NOTES: frozendict[object, str] = frozendict(
    {  # by the value of `same_episodes`
        True: "These are, or by their code-graded checks look like, two gradings of the same episodes.",
        False: "Rounds, steps, timings or code-graded checks differ, so the episodes differ and no check is compared.",
        None: "The files contain too little to show that these are the same episodes, so no check is compared.",
    }
)


def compare_pair(
    context: AnalysisContext, a: str, b: str, metric: Metric = "pass_rate", baseline: str | None = None
) -> AnalysisResult:
    """Return the comparison of `metric` between `a` and `b`, each a group, a run or a path.

    p is corrected for all pairs of `context`, because the best and the worst of many equal runs differ by chance.
    If `baseline` is one of the two, p is corrected only for the baseline's pairs.
    Raise `InputError` if `a` and `b` share a run.
    """
    context = select_named_rows(context, [a, b])
    rows = np.array([context.matrix.find_row(name) for name in (a, b)])
    if rows[0] == rows[1]:
        raise InputError("Choose two different runs.", "same_run")
    pair = context.matrix.select_rows(rows)
    if baseline is not None:
        context = context.replace_settings(baseline=baseline)
        baseline_gradings = set(context.find_gradings(baseline))
        baseline = next((entry.name for entry in pair.entries if baseline_gradings <= set(entry.gradings)), None)
    warnings = [
        *group_warnings_by_run(pair.names, collect_entry_warnings(context, pair)),
        *describe_differing_conditions([grading for entry in pair.entries for grading in entry.gradings]),
    ]
    tables, answer, test_warnings = _analyze_pair(context, rows, metric, baseline)
    return AnalysisResult(
        f"{pair.names[0]} against {pair.names[1]}", tables, answer, warnings=[*warnings, *test_warnings]
    )


def _analyze_pair(
    context: AnalysisContext, rows: Array, metric: Metric, baseline: str | None
) -> tuple[list[ResultTable], str, list[Diagnostic]]:
    """Return (tables, answer, warnings) for the two `rows` of the score matrix of `context`.

    A testable pair has its test, its robustness and what changed, and two single gradings also their agreement. A pair
    with a sample is projected instead, and one that only upstream can score gets upstream's test. For any other pair,
    the answer says why it is not tested. `baseline` limits the correction to that row's pairs.
    """
    pair = context.matrix.select_rows(rows)
    if pair.corpus[0] != pair.corpus[1]:
        answer = "These runs are of different corpora, so they are never paired."
        return [build_corpus_agreement_table(context)], answer, []
    if not find_comparable_pairs(pair)[0, 1]:
        return [], "These runs share no round, so they cannot be compared.", []
    if pair.is_sample.any():
        return *_project_pair(context, pair, metric), []
    if answer := _describe_upstream_test(context, pair, metric):
        paper_context = context.replace_settings(method="paper")
        return [build_robustness_table(paper_context, pair, metric, PairFamily(1))], answer, []
    family = _select_test_family(context, rows, metric, baseline)
    robustness_table = build_robustness_table(context, pair, metric, family)
    if not find_entries_with_values(pair, metric).all():
        return [robustness_table], _explain_untested_pair(pair), []

    warnings = []
    if (pair.present[0] != pair.present[1]).any():
        warnings.append(
            Diagnostic(
                "different_rounds", "The runs cover different rounds, and are compared on those that they share."
            )
        )
    if baseline is None and family.size > MAX_PAIRS_TESTED:
        test = run_pair_tests(context, pair, np.array([0]), np.array([1]), metric, family_size=family.size)
        if context.settings.method == "clustered":
            warnings.append(_BONFERRONI_WARNING)
    else:
        test = _select_pair_row(compute_all_pairs(context, metric, baseline), *pair.names)
    tables = [
        build_pairs_table(context, "The difference", test, show_names=False),
        robustness_table,
        *_build_change_tables(context, pair),
        build_gains_table(context, pair),
        build_differing_rounds_table(pair),
    ]
    if all(len(entry.gradings) == 1 and entry.grading.has_check_verdicts for entry in pair.entries):
        tables.append(_build_agreement_table(context, pair.entries[0].grading, pair.entries[1].grading))
    return [_add_run_names(table, pair) for table in tables], summarize_pair(test.iloc[0]), warnings


def _project_pair(context: AnalysisContext, pair: ScoreMatrix, metric: Metric) -> tuple[list[ResultTable], str]:
    """Return (tables, answer) for `pair`, which has a sample: the projected difference, and the unweighted changes.

    If an entry has no values of `metric`, there are no tables and the answer says why.
    """
    if not find_entries_with_values(pair, metric).all():
        return [], _explain_untested_pair(pair)
    projection = run_pair_tests(context, pair, np.array([0]), np.array([1]), metric)
    tables = [build_pairs_table(context, "The projected difference", projection, show_names=False)]
    for table in (*_build_change_tables(context, pair), build_differing_rounds_table(pair)):
        tables.append(replace(table, notes=[_UNWEIGHTED_NOTE, *table.notes]))
    return [_add_run_names(table, pair) for table in tables], summarize_pair(projection.iloc[0])


def _add_run_names(table: ResultTable, pair: ScoreMatrix) -> ResultTable:
    """Return `table` with the names of `pair` as its `run_names`.

    In the tables "pairs" and "robustness", the names also replace A and B in the headings of the difference, `only_a`
    and `only_b`.
    """
    name_a, name_b = pair.names
    headings = dict(table.headings)
    if table.key in ("pairs", "robustness"):
        headings |= {
            "difference": f"{name_a} − {name_b}, points",
            "estimated_difference": f"Projected {name_a} − {name_b}, points",
            "only_a": f"Only {name_a} passes",
            "only_b": f"Only {name_b} passes",
        }
    return replace(table, run_names=[name_a, name_b], is_pair=True, headings=headings)


def _build_change_tables(context: AnalysisContext, pair: ScoreMatrix) -> list[ResultTable]:
    """Return what changed from A to B of `pair`: by check family if both have per-check verdicts, and by domain."""
    tables = []
    if all(any(grading.has_check_verdicts for grading in entry.gradings) for entry in pair.entries):
        tables.append(build_changes_table(context, *pair.entries))
    return [*tables, build_domain_changes_table(pair)]


def _select_test_family(context: AnalysisContext, rows: Array, metric: Metric, baseline: str | None) -> PairFamily:
    """Return the pairs that the p of the two matrix `rows` is corrected for, including that pair itself.

    They are the testable pairs of `context`, or only those of `baseline`. If its policy cannot test `rows`, the policy
    "as published" decides. The result has only a size, which selects Bonferroni's correction, under the paper's
    method or for more than `MAX_PAIRS_TESTED` pairs with no `baseline`.
    """
    matrix = context.matrix
    is_selected = find_testable_pairs(context, matrix, metric)
    if not is_selected[rows[0], rows[1]]:
        is_selected = find_testable_pairs(context, context.replace_settings(AS_PUBLISHED).matrix, metric)
    if baseline is not None:
        is_baseline = np.arange(len(matrix.entries)) == matrix.find_row(baseline)
        is_selected &= is_baseline | is_baseline[:, None]
    is_selected[rows, rows[::-1]] = False
    other_rows = np.argwhere(np.triu(is_selected))
    size = len(other_rows) + 1
    if context.settings.method == "paper" or (baseline is None and size > MAX_PAIRS_TESTED):
        return PairFamily(size)
    return PairFamily(size, tuple((matrix.entries[a].grading, matrix.entries[b].grading) for a, b in other_rows))


def _explain_untested_pair(pair: ScoreMatrix) -> str:
    """Return why an entry of `pair` has no values to test."""
    for entry in pair.entries:
        if entry.unscored_reason:
            return f"Not tested under this policy. {entry.name}: {entry.unscored_reason}"
    return "Not tested: a run with one row per round and no score column has no Mean Score."


def _describe_upstream_test(context: AnalysisContext, pair: ScoreMatrix, metric: Metric) -> str:
    """Return upstream's finding on `pair`, or "" if `context` can score both runs or upstream has no such test.

    Upstream tests only the Pass Rate, so any other `metric` also gives "".
    """
    p = published_models.get_upstream_p(pair.entries[0], pair.entries[1], context.settings.policy)
    rates = pair.pass_rate.low
    if pair.is_scored.all() or metric != "pass_rate" or np.isnan([p, *rates]).any():
        return ""
    first, second = (f"{pair.names[row]} ({format_percent(rates[row])})" for row in np.argsort(-rates))
    finding = (
        f"{first} is ahead of {second}" if p < ALPHA else f"the gap between {first} and {second} is not significant"
    )
    return f"By upstream's own test, {finding}: p = {format_p_value(p)}, exact McNemar, not corrected for other pairs."


def _select_pair_row(pairs: pd.DataFrame, name_a: str, name_b: str) -> pd.DataFrame:
    """Return the row of `pairs` for the two named runs, mirrored if necessary so that `name_a` is run A."""
    names = [name_a, name_b]
    row = pairs[pairs["a"].isin(names) & pairs["b"].isin(names)].reset_index(drop=True)
    if row["a"][0] == name_a:
        return row
    renames = dict(_SWAPPED_KEYS) | {second: first for first, second in _SWAPPED_KEYS}
    swapped = row.rename(columns=renames)[row.columns]
    # Subtracting from 0.0, unlike negating, never gives -0.0.
    return swapped.assign(**{key: 0.0 - swapped[key] for key in _NEGATED_KEYS})


def _build_agreement_table(context: AnalysisContext, a: Grading, b: Grading) -> ResultTable:
    """Return the check-level agreement of `a` and `b`, with a note on whether they grade the same episodes."""
    row = compute_judge_agreement(context, a, b)
    note = _AGREEMENT_NOTES[row["same_episodes"]]
    return ResultTable("agreement", "Agreement between two gradings", to_columns(pd.DataFrame([row])), notes=[note])
