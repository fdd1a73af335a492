"""Whether rounds that require resolving a conflict are harder than rounds that require only investigating it.

Resolving means a protocol action: a command that changes the state of the environment, tested by a check of family F5.
"""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot
from clash_core.analysis.rates import build_interval_columns
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    find_poolable_rows,
    format_pool_name,
    require_graded_rounds,
    require_v8_rounds,
    select_usable_entries,
)
from clash_core.formatting import format_count, format_p_value, format_points
from clash_core.reference import facts
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.stats import difference_in_differences as did
from clash_core.stats.multiplicity import ALPHA

_POSITIONS = np.arange(1, 11)  # the round numbers of a scenario
_POSITIONS_BY_DOSE = frozendict(none=(1, 4, 7, 10), partial=(2, 3, 5, 6, 8), complete=(9,))


class _Design(NamedTuple):
    """The layout of the difference in differences: a grid of domains by round positions.

    A gate is a required protocol action. The two arms are the treated domains, which have a gate in the rounds at the
    gated positions, and the control domains. A position here is a round's number in its scenario, from 1 to 10, unlike
    `ScoreMatrix.position`.
    """

    columns: Array  # the indices of the v8 rounds among the columns of the score matrix
    cells: Array  # the flat index of each of those rounds in the grid
    is_treated: Array  # by domain: it has a gate
    is_gated: Array  # by position

    def compute_totals(self, values: Array) -> Array:
        """Return the sums and the counts of `values` (runs x rounds) over all runs, with shape (2, domains, positions).

        NaN values are skipped.
        """
        v8_values = values[:, self.columns]
        sums = np.bincount(self.cells, np.nansum(v8_values, axis=0))
        counts = np.bincount(self.cells, (~np.isnan(v8_values)).sum(axis=0))
        return np.array([sums, counts]).reshape(2, len(self.is_treated), -1)

    def estimate_effect(self, totals: Bounds) -> dict[str, float]:
        """Return `did`, with its bounds, and its exact `p`, in which undecided rounds count against significance.

        `did` is the mean at gated positions minus that at the others, in the treated arm minus the control arm.
        `totals` has the bounds of `compute_totals`.
        """
        effect = did.compute_effect(totals, self.is_treated, self.is_gated)
        return _to_floats(effect.to_columns("did")) | {"p": did.compute_exact_p(totals, self.is_treated, self.is_gated)}


def _build_design(matrix: ScoreMatrix) -> _Design:
    """Return the difference-in-differences design of the v8 columns of `matrix`, by domain and round position."""
    corpus = get_v8_corpus()
    columns = np.flatnonzero(matrix.position >= 0)
    corpus_indices = matrix.position[columns]
    domains, domain_indices = np.unique(corpus.domain[corpus_indices], return_inverse=True)
    treated_domains = [row["domain"] for row in facts.read_rows("domains") if row["mechanic_gate"] == "true"]
    return _Design(
        columns=columns,
        cells=domain_indices * len(_POSITIONS) + corpus.round_number[corpus_indices] - 1,
        is_treated=np.isin(domains, treated_domains),
        is_gated=np.isin(_POSITIONS, corpus.round_number[corpus.gated]),
    )


def _analyze_resolve(context: AnalysisContext) -> AnalysisResult:
    """Return the change in Pass Rate in rounds that require a protocol action, estimated as in `_Design`.

    The tables "rows", "cells" and "dose" pool the recorded gradings of the same v8 rounds. "by_run" has each run alone.
    """
    matrix, warnings = select_usable_entries(context, require_v8_rounds, require_graded_rounds)
    design = _build_design(matrix)
    is_pooled = find_poolable_rows(context, matrix)
    pass_totals = matrix.passed.select(is_pooled).map(design.compute_totals)
    score_totals = matrix.score.select(is_pooled).map(design.compute_totals)
    effect = design.estimate_effect(pass_totals)
    run_rows = [
        {"model": name, **design.estimate_effect(matrix.passed.select([row]).map(design.compute_totals))}
        for row, name in enumerate(matrix.names)
    ]
    run_columns = to_columns(pd.DataFrame(run_rows, columns=["model", *effect]))
    tables = [
        _build_effect_table(context, design, {"pass_rate": pass_totals, "mean_score": score_totals}),
        ResultTable(
            "by_run", "Each run on its own", run_columns, notes=["The effect on Pass Rate, with its exact test."]
        ),
        *_build_rate_tables(design, pass_totals),
    ]
    subjects = []
    if not is_pooled.any():
        answer = ""
    elif np.isnan(effect["p"]):
        answer = "Not tested: this needs gated and other rounds, from domains with a gate and from control domains."
    else:
        answer = _describe_effect(_describe_pool(matrix, is_pooled), effect)
        subjects.append(format_pool_name(matrix, matrix.names[is_pooled]))
    return build_topic_result(TOPIC, tables, answer, warnings, subjects)


def _build_effect_table(context: AnalysisContext, design: _Design, totals_by_metric: dict[str, Bounds]) -> ResultTable:
    """Return the effect on each metric, with its exact p and its bootstrap interval."""
    by_arm = context.settings.method == "clustered"
    rows = []
    for metric, totals in totals_by_metric.items():
        interval = did.compute_bootstrap_interval(totals, design.is_treated, design.is_gated, by_arm=by_arm)
        _, round_counts = totals.low
        row = {"metric": metric, **design.estimate_effect(totals), "rounds": round_counts.sum()}
        rows.append(row | _to_floats(build_interval_columns(interval)))
    sampling = "within each arm" if by_arm else "from both arms at once, as in the paper"
    note = (
        "Runs of the same rounds are pooled. p is exact, over all 210 choices of gated positions. "
        f"The interval resamples domains {sampling}."
    )
    display_keys = ["metric", "did", "points_interval", "p", "rounds"]
    return ResultTable("rows", "Difference in differences", to_columns(pd.DataFrame(rows)), display_keys, [note])


def _build_rate_tables(design: _Design, pass_totals: Bounds) -> list[ResultTable]:
    """Return the tables of the Pass Rate by arm and position, and by dose in the treated domains.

    Their keys are "cells" and "dose". A dose is how much of the protocol a round requires.
    """

    def compute_rate(domain_mask: Array, position_mask: Array) -> dict[str, float]:
        """Return `rounds` and `pass_rate`, with its bounds, over the selected domains and positions."""
        subtotals = pass_totals.map(lambda grid: np.asarray(grid[:, domain_mask][..., position_mask].sum(axis=(1, 2))))
        rate = subtotals.map(lambda sum_and_count: divide_or_nan(*sum_and_count))
        _, round_count = subtotals.low
        return {"rounds": round_count, **_to_floats(rate.to_columns("pass_rate"))}

    cell_rows = [
        {"arm": arm, "kind": kind, **compute_rate(domain_mask, position_mask)}
        for arm, domain_mask in (("with a gate", design.is_treated), ("control", ~design.is_treated))
        for kind, position_mask in (("other positions", ~design.is_gated), ("gated positions", design.is_gated))
    ]
    dose_rows = []
    for dose, positions in _POSITIONS_BY_DOSE.items():
        rate_columns = compute_rate(design.is_treated, np.isin(_POSITIONS, positions))
        dose_rows.append({"dose": dose, "positions": ", ".join(map(str, positions)), **rate_columns})
    return [
        ResultTable("cells", "Pass Rate by arm and position", to_columns(pd.DataFrame(cell_rows))),
        ResultTable("dose", "Dose response, in domains with a gate", to_columns(pd.DataFrame(dose_rows))),
    ]


def _to_floats(columns: dict[str, Array]) -> dict[str, float]:
    """Return `columns` with each zero-dimensional array converted to a float."""
    return {key: float(value) for key, value in columns.items()}


def _describe_pool(matrix: ScoreMatrix, is_pooled: Array) -> str:
    """Return a phrase for the rows in `is_pooled`, such as "13 published models and 3 of your runs"."""
    if is_pooled.sum() == 1:
        return f"the rounds of {matrix.names[is_pooled][0]}"
    phrases = []
    if published_count := int((is_pooled & ~matrix.is_user_run).sum()):
        phrases.append(format_count(published_count, "published model"))
    user_pool = matrix.select_rows(np.flatnonzero(is_pooled & matrix.is_user_run))
    if user_pool.entries:
        phrases.append(f"{len(user_pool.entries)} of your {user_pool.row_noun}s")
    return " and ".join(phrases)


def _describe_effect(pool_description: str, effect: dict[str, float]) -> str:
    """Return a sentence with `effect`'s change in Pass Rate (`did_min` to `did_max`) and its significance (`p`)."""
    change = format_points(effect["did_min"], effect["did_max"], signed=True)
    finding = "significant" if effect["p"] < ALPHA else "not significant"
    return (
        f"Over {pool_description}, having to resolve the conflict is associated with a change in Pass Rate of "
        f"{change}, which is {finding} (exact p = {format_p_value(effect['p'])})."
    )


TOPIC = Topic(
    name="resolve",
    title="Resolve against investigate",
    analyze=_analyze_resolve,
    build_plot=lambda result: DotPlot(result["cells"].title, result["cells"].frame, "arm", "kind", "pass_rate"),
    reading_guide="In 12 domains, rounds 2, 3, 5, 6, 8 and 9 also need a protocol action; in the 8 control domains "
    "they do not. The effect is the first drop minus the second. Positions were fixed, not randomized, so the "
    "effect is observational.",
    in_report=True,
    is_from_paper=True,
)
