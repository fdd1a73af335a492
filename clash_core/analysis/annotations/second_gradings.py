"""Comparison of two gradings of the same episodes: both Pass Rates, their agreement, and the rounds that flip."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clash_core.analysis.annotations.judge_agreement import compute_judge_agreement
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.outcomes import compute_outcome_names
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_percent, format_points
from clash_core.io.diagnostics import LoadReport
from clash_core.runs.collection import RunCollection
from clash_core.runs.relations import has_same_episodes
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Role

SECOND_JUDGE_BIAS = Diagnostic(
    "second_judge_bias",
    "The harness stopped each episode once the first judge was satisfied, so a stricter judge cannot see what the "
    "agent would have done next. A second grading is biased low.",
)


def build_regrade_tables(context: AnalysisContext, regraded: RunCollection) -> list[ResultTable]:
    """Return the tables that compare each second grading in `regraded` with its first grading in `context`.

    They are those of `build_second_grading_tables`. `context` is not modified.
    """
    parsed_runs = [grading.parsed_run for grading in regraded.gradings]
    combined = replace(context, cache={}, collection=context.collection.add_parsed_runs(parsed_runs, (), LoadReport()))
    return build_second_grading_tables(combined, combined.matrix)


def build_second_grading_tables(context: AnalysisContext, matrix: ScoreMatrix) -> list[ResultTable]:
    """Return the tables `gradings` and `flipped` for the pairs of gradings of the same episodes in `matrix`.

    `gradings` has each pair's Pass Rates on shared rounds (estimates, for a sample) and its agreement. `flipped` has
    the rounds whose outcomes differ. With no pair among the user's runs, the list is empty. `matrix` must not average
    repeats.
    """
    row_by_grading = {entry.grading: row for row, entry in enumerate(matrix.entries)}
    gradings = [grading for grading in context.user_gradings if grading in row_by_grading]
    rows = []
    flips: dict[str, list[str]] = {"model": [], "task_id": [], "first_outcome": [], "second_outcome": []}
    for first, second in _find_grading_pairs(gradings):
        pair_matrix = matrix.select_rows(np.array([row_by_grading[first], row_by_grading[second]]))
        is_shared = pair_matrix.present[0] & pair_matrix.present[1]
        rates = pair_matrix.compute_mean(pair_matrix.passed, is_shared)
        if pair_matrix.is_sample.any():
            # The rate on a sample's own rounds is too high, so only its estimate is shown.
            rates = pair_matrix.pass_rate.keep_where(pair_matrix.is_sample)
        rate_columns = rates.select(0).to_columns("rate_a") | rates.select(1).to_columns("rate_b")
        rate_columns |= rates.select(0).subtract(rates.select(1)).to_columns("difference")
        agreement = compute_judge_agreement(context, first, second)
        del agreement["same_episodes"]
        rate_values = {key: float(rate) for key, rate in rate_columns.items()}
        rows.append({"a": first.name, "b": second.name, **rate_values, **agreement})

        first_outcomes, second_outcomes = compute_outcome_names(pair_matrix)
        for column in np.flatnonzero((first_outcomes != second_outcomes) & is_shared):
            flips["model"].append(second.name)
            flips["task_id"].append(pair_matrix.task_id[column])
            flips["first_outcome"].append(first_outcomes[column])
            flips["second_outcome"].append(second_outcomes[column])
    if not rows:
        return []
    columns = to_columns({key: [row[key] for row in rows] for key in rows[0]})
    notes = ["Rates are on the rounds that both gradings have.", SECOND_JUDGE_BIAS]
    if matrix.is_sample.any():
        notes.insert(1, "A sampled run has its estimate for all rounds instead.")
    summary = _describe_largest_difference(rows)
    return [
        ResultTable("gradings", "Two gradings of the same episodes", columns, notes=notes, summary=summary),
        ResultTable("flipped", "Rounds that the second grading flips, or leaves undecided", to_columns(flips)),
    ]


def _find_grading_pairs(gradings: list[Grading]) -> Iterator[tuple[Grading, Grading]]:
    """Yield (first, second) pairs of `gradings` of the same episodes.

    Within one run, the recorded grading is paired with each of the others. A separately loaded run is paired with the
    first earlier one that has the same episodes and equal code-graded verdicts, unless all their verdicts are equal.
    """
    first_by_run_id: dict[str, Grading] = {}
    by_code_verdicts: dict[bytes, list[Grading]] = defaultdict(list)
    for grading in sorted(gradings, key=lambda grading: bool(grading.verdicts.second_opinion)):
        first = first_by_run_id.setdefault(grading.run.id, grading)
        if first is not grading:
            yield first, grading
            continue
        checks = grading.checks
        is_code_graded = (checks.family != Family.UNNAMED) & ~grading.is_judged & (checks.role == Role.REQUIRED)
        if not is_code_graded.any():
            continue
        matches = by_code_verdicts[checks.verdict[is_code_graded].tobytes()]
        match = next((other for other in matches if has_same_episodes(other, grading)), None)
        if match is not None and match.verdicts.fingerprint != grading.verdicts.fingerprint:
            yield match, grading
        matches.append(grading)


def _describe_largest_difference(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a sentence with the agreement and the Pass Rate gap of the pair in `rows` whose gap can be largest."""
    magnitudes = np.abs([(row["difference_min"], row["difference_max"]) for row in rows])
    index = int(np.nan_to_num(magnitudes, nan=-1).max(axis=1).argmax())
    row = rows[index]
    low, high = sorted(magnitudes[index])
    if row["difference_min"] < 0 < row["difference_max"]:
        low = 0
    agreement = "have no check that both judges are known to have graded"
    if row["compared"]:
        kappa = "" if np.isnan(row["kappa"]) else f" (kappa {row['kappa']:.2f})"
        agreement = f"agree on {format_percent(row['agreement'])} of {format_count(row['compared'], 'check')}{kappa}"
    if np.isnan(high):
        return f"{row['a']} and {row['b']} {agreement}."
    suffix = f", the largest difference of {len(rows)} such pairs" if len(rows) > 1 else ""
    return f"{row['a']} and {row['b']} {agreement}, and their Pass Rates are {format_points(low, high)} apart{suffix}."
