"""A run's rank among the 13 published (audited) models. It compares rates only, with no significance test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clash_core.analysis.comparability import get_comparability_warnings
from clash_core.analysis.comparison.partial_runs import build_partial_runs_table
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.errors import Diagnostic
from clash_core.formatting import format_list, format_ordinal
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy_names import AS_PUBLISHED

_RANK_CAVEAT = "A rank is not a significance test. The audited runs had 20 steps and high effort."
_RATE_DECIMALS = 3  # upstream publishes rates to 0.1%


class _Standing(NamedTuple):
    """A rank and the adjacent models, both as display text."""

    rank: str
    neighbors: str


def build_standing_table(context: AnalysisContext) -> ResultTable:
    """Return the rank of each of the user's scored, full v8 runs among the audited models, under the same policy.

    The table is empty, with a note that says why, for a custom policy, a subset of the rounds, or no such run.
    """
    matrix = context.matrix
    audited_rates = published_models.get_audited_rates(context.settings)
    is_rankable = matrix.is_user_run & matrix.is_complete & (matrix.corpus == V8) & matrix.is_scored
    ranked = matrix.sort_by_rank(is_rankable if audited_rates else np.zeros_like(is_rankable))
    standings = [_describe_standing(ranked.pass_rate.select(row), audited_rates) for row in range(len(ranked.names))]
    notes: list[str]
    if not context.settings.keeps_all_rounds_and_votes:
        notes = [Diagnostic("published_rates_need_all_rounds", "Published rates cover all 600 rounds.")]
    elif not audited_rates:
        notes = [Diagnostic("no_published_rates", "A custom policy has no published rates.")]
    elif not standings:
        message = "Only a run with all 600 v8 rounds, and a score under this policy, can be ranked."
        notes = [Diagnostic("no_rankable_run", message)]
    else:
        warnings = get_comparability_warnings(context.user_gradings)
        notes = [*warnings, published_models.describe_unaudited_models(), _RANK_CAVEAT]
    columns = {
        "model": ranked.names,
        **ranked.pass_rate.to_columns("pass_rate"),
        "place": [standing.rank for standing in standings],
        "neighbours": [standing.neighbors for standing in standings],
    }
    return ResultTable("standing", "Among the audited models", to_columns(columns), notes=notes)


def build_partial_standing_table(context: AnalysisContext) -> ResultTable:
    """Return the rank of each partial v8 run of `context`, such as one in progress, on only the rounds that it has.

    The rank is among the audited models, with no check excluded. Samples are omitted. If a baseline shares rounds with
    the partial runs, return instead their comparison with it, from `build_partial_runs_table`.
    """
    if baseline_table := build_partial_runs_table(context):
        return baseline_table
    rows = []
    if _find_partial_runs(context.matrix).any():
        matrix = context.replace_settings(AS_PUBLISHED, published="compared").matrix.sort_by_rank()
        partial_rows = np.flatnonzero(_find_partial_runs(matrix) & (matrix.round_count > 0))
        audited = matrix.select_rows(np.flatnonzero(~matrix.is_user_run))
        rows = [_build_partial_row(matrix, row, audited) for row in partial_rows.tolist()]
    columns = {key: [row[key] for row in rows] for key in rows[0]} if rows else {}
    notes = [
        "As published, because upstream gives its models' per-round results under no other policy.",
        published_models.describe_unaudited_models(),
        _RANK_CAVEAT,
        *get_comparability_warnings(context.user_gradings),
    ]
    return ResultTable(
        "so_far",
        "So far, beside the published models on the same rounds",
        to_columns(columns),
        ["model", "coverage", AS_PUBLISHED, "audited_span", "place", "neighbours"],
        notes,
        policy=AS_PUBLISHED,
    )


def _find_partial_runs(matrix: ScoreMatrix) -> Array:
    """Return a mask of the user's incomplete v8 runs in `matrix`, except samples, which get no rank."""
    return np.asarray(matrix.is_user_run & ~matrix.is_complete & ~matrix.is_sample & (matrix.corpus == V8))


def _build_partial_row(matrix: ScoreMatrix, row: int, audited: ScoreMatrix) -> dict[str, object]:
    """Return the table row that ranks `row` of `matrix` among the `audited` models, on its own rounds."""
    rate = matrix.pass_rate.select(row)
    audited_rates = audited.compute_mean(audited.passed, matrix.present[row]).low.round(_RATE_DECIMALS)
    standing = _describe_standing(rate, dict(zip(audited.names, audited_rates, strict=True)))
    return {
        "model": matrix.names[row],
        "rounds": matrix.round_count[row],
        "rounds_expected": matrix.expected[row].sum(),
        **{key: float(value) for key, value in rate.to_columns(AS_PUBLISHED).items()},
        "audited_span": f"{audited_rates.min():.1%} to {audited_rates.max():.1%}",
        "place": standing.rank,
        "neighbours": standing.neighbors,
    }


def _describe_standing(rate: Bounds, rate_by_model: Mapping[str, float]) -> _Standing:
    """Return the rank of `rate` among `rate_by_model` and the adjacent models, at upstream's precision of 0.1%.

    If `rate` is a range, so may the rank be. Otherwise a tie at that precision is a joint rank.
    """
    low, high = np.round(rate, _RATE_DECIMALS).tolist()  # the built-in `round` differs from NumPy's at 0.0375
    ordered = sorted(rate_by_model.items(), key=lambda item: -item[1])
    higher = [f"below {model} ({value:.1%})" for model, value in ordered if value > high + TOLERANCE]
    overlapping = [model for model, value in ordered if low - TOLERANCE <= value <= high + TOLERANCE]
    lower = [f"above {model} ({value:.1%})" for model, value in ordered if value < low - TOLERANCE]

    best_rank = len(higher) + 1
    worst_rank = sum(value > low + TOLERANCE for _, value in ordered) + 1
    rank = " to ".join(dict.fromkeys(map(format_ordinal, (best_rank, worst_rank))))
    neighbors = higher[-1:]
    if overlapping and low == high:
        rank = f"joint {rank}"
        neighbors.append(f"level with {format_list(overlapping)}")
    elif overlapping:
        neighbors.append(f"either side of {format_list(overlapping)}")
    neighbors += lower[:1]
    return _Standing(f"{rank} beside the {len(ordered)} audited models", ", ".join(neighbors))
