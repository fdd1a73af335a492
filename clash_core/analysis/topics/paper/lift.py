"""Co-failure lift: whether the checks of a round fail together more often than independent checks would."""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import IntervalPlot
from clash_core.analysis.rates import MIN_RELIABLE_DOMAINS, build_interval_columns
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    find_poolable_rows,
    format_pool_name,
    require_check_counts,
    select_usable_entries,
)
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.lift import assign_difficulty_terciles, compute_lift, compute_lift_terms, compute_peer_contrast
from clash_core.stats.resampling import compute_percentile_interval, resample_sums

_RESAMPLE_COUNT = 4_000
_TERCILES = ("easy", "middle", "hard")


class _Repeats(NamedTuple):
    """The repeats that the rows of a matrix average. Lift needs them, as it counts failures within an episode."""

    matrix: ScoreMatrix  # one row per repeat
    entry_rows: Array  # by repeat: the row that averages it
    weights: Array  # entries x repeats; each row sums to 1


def _select_repeats(context: AnalysisContext, matrix: ScoreMatrix) -> _Repeats:
    """Return the repeats of the entries of `matrix`, in the order of those entries."""
    rows = [context.gradings.index(grading) for entry in matrix.entries for grading in entry.gradings]
    repeat_counts = np.array([len(entry.gradings) for entry in matrix.entries], int)
    entry_rows = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    weights = (np.arange(len(repeat_counts))[:, None] == entry_rows) / repeat_counts[:, None]
    repeats = context.replace_settings(average_repeats=False).matrix.select_rows(np.array(rows, int))
    return _Repeats(repeats, entry_rows, weights)


def _require_all_check_rows(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic if some round of `entry` may lack check rows."""
    if not entry.grading.may_lack_checks.any():
        return None
    return Diagnostic("missing_check_rows", "Some of its rounds may lack rows, so their failures cannot be counted.")


def _analyze_lift(context: AnalysisContext) -> AnalysisResult:
    """Return each run's lift on its rounds with a required check, and by tercile of those rounds' difficulty.

    Lift is P(a check fails | another in its round failed) / P(a check fails). The tables are "rows" and "terciles".
    """
    matrix, warnings = select_usable_entries(context, require_check_counts, _require_all_check_rows)
    repeats = _select_repeats(context, matrix)
    is_peer = find_poolable_rows(context, matrix, ~matrix.failed_count.undecided.any(axis=1))
    lift_columns = _build_lift_columns(repeats, context.cluster_starts, is_peer)
    frame = pd.DataFrame({"model": matrix.names, **lift_columns, **_build_independence_columns(repeats)})
    unit = "rounds" if context.settings.method == "paper" else "domains"
    note = (
        f"Crashed rounds have no checks. Intervals resample {unit} {_RESAMPLE_COUNT:,} times, "
        f"and need {MIN_RELIABLE_DOMAINS} or more."
    )
    display_keys = ["model", "lift", "number_interval", "peer_contrast", "ceiling", "fail_rate"]
    display_keys += ["graded_pass_rate", "if_independent", "rounds"]
    tables = [
        ResultTable("rows", "Co-failure lift", to_columns(frame), display_keys, [note]),
        _build_tercile_table(context, matrix.select_rows(np.flatnonzero(is_peer))),
    ]
    tested = frame.dropna(subset="ci_low")
    answer = _describe_significance(tested, matrix.row_noun, unit) if len(frame) else ""
    return build_topic_result(TOPIC, tables, answer, warnings, [format_pool_name(matrix, list(tested["model"]))])


def _describe_significance(tested: pd.DataFrame, row_noun: str, unit: str) -> str:
    """Return the answer: for how many of `tested`, the rows that have an interval, the lift is significantly above 1.

    `row_noun` names a row, such as "run". `unit` is what the intervals resample: "domains" or "rounds".
    """
    if tested.empty:
        return f"Not tested: this needs passed and failed checks from {MIN_RELIABLE_DOMAINS} {unit}."
    significant_count = int((tested["ci_low"] > 1).sum())
    if len(tested) > 1:
        tested_runs = format_count(len(tested), row_noun)
        return f"Failures cluster significantly within rounds for {significant_count} of {tested_runs} tested."
    if significant_count:
        return f"For {tested['model'].iloc[0]}, failures cluster significantly within rounds."
    return f"For {tested['model'].iloc[0]}, the clustering of failures is not significant."


def _build_independence_columns(repeats: _Repeats) -> dict[str, Array]:
    """Return each entry's check failure rate, and its Pass Rate as observed and if checks failed independently.

    The keys are `fail_rate`, `graded_pass_rate` and `if_independent`, each with its bounds, `ceiling` (the largest
    possible lift) and `rounds`. Only rounds with a required check count.
    """
    matrix = repeats.matrix
    is_graded = matrix.required_count > 0

    def sum_graded_rounds(values: Array) -> Array:
        """Return each entry's sum of `values` over the rounds with a required check, averaged over its repeats."""
        return np.asarray(repeats.weights @ np.where(is_graded, values, 0).sum(axis=1))

    round_counts = sum_graded_rounds(is_graded)
    check_counts = sum_graded_rounds(matrix.required_count)
    fail_rate = matrix.failed_count.map(lambda counts: divide_or_nan(sum_graded_rounds(counts), check_counts))
    pass_rate = matrix.passed.map(lambda passed: divide_or_nan(sum_graded_rounds(passed), round_counts))

    def predict_pass_rate(check_fail_rate: Array) -> Array:
        """Return each entry's Pass Rate if every check failed independently at its `check_fail_rate`."""
        pass_probability = (1 - check_fail_rate[repeats.entry_rows, None]) ** matrix.required_count
        return divide_or_nan(sum_graded_rounds(pass_probability), round_counts)

    return {
        "ceiling": divide_or_nan(1, fail_rate.exact),
        **fail_rate.to_columns("fail_rate"),
        **Bounds(predict_pass_rate(fail_rate.high), predict_pass_rate(fail_rate.low)).to_columns("if_independent"),
        **pass_rate.to_columns("graded_pass_rate"),
        "rounds": round_counts,
    }


def _build_lift_columns(
    repeats: _Repeats, cluster_starts: Array, is_peer: Array, is_included: Array | bool = True
) -> dict[str, Array]:
    """Return the columns `lift` and `peer_contrast` of each entry, on its included rounds with a required check.

    `is_included` is a mask by repeat and round. The contrast of an entry in the mask `is_peer` is its lift minus the
    other peers' mean; otherwise it is NaN. The intervals `ci_*` and `contrast_*` resample the clusters of rounds that
    begin at the columns `cluster_starts`, and are NaN with fewer than `MIN_RELIABLE_DOMAINS` clusters.
    """
    matrix = repeats.matrix
    round_mask = (matrix.required_count > 0) & is_included

    def sum_lift_terms(failed_count: Array) -> Array:
        """Return the numerators and denominators of the two probabilities in the lift, as 4 x entries x clusters."""
        terms = np.where(round_mask, compute_lift_terms(matrix.required_count, failed_count), np.nan)
        return np.asarray(repeats.weights @ sum_by_cluster(terms, cluster_starts)[0])

    round_counts = repeats.weights @ sum_by_cluster(np.where(round_mask, 0, np.nan), cluster_starts)[1]
    cluster_sums = matrix.failed_count.map(sum_lift_terms)
    lift = compute_lift(cluster_sums.map(lambda sums: np.asarray(sums.sum(axis=-1))))
    nonempty_sums = cluster_sums.select(..., round_counts.any(axis=0))
    resampled_low = resample_sums(nonempty_sums.low, _RESAMPLE_COUNT)
    resampled_high = resample_sums(nonempty_sums.high, _RESAMPLE_COUNT) if lift.undecided.any() else resampled_low
    resampled_lift = compute_lift(Bounds(resampled_low, resampled_high))
    resampled_contrast = compute_peer_contrast(resampled_lift.low, is_peer)
    has_enough_clusters = (round_counts > 0).sum(axis=1) >= MIN_RELIABLE_DOMAINS
    lift_interval = compute_percentile_interval(resampled_lift)
    contrast_interval = compute_percentile_interval(Bounds(resampled_contrast, resampled_contrast))
    return {
        **lift.to_columns("lift"),
        **build_interval_columns(lift_interval.keep_where(has_enough_clusters & ~np.isnan(lift.low))),
        "peer_contrast": compute_peer_contrast(lift.low, is_peer),
        **build_interval_columns(contrast_interval.keep_where(has_enough_clusters), "contrast"),
    }


def _build_tercile_table(context: AnalysisContext, peers: ScoreMatrix) -> ResultTable:
    """Return the lift of each run of `peers` in each tercile of difficulty of their shared rounds.

    For each run, a round's difficulty is the check failure rate of the other runs in it. The table is empty, with a
    note, unless two or more runs share at least three rounds with a required check.
    """
    title = "Lift by tercile of difficulty"
    display_keys = ["model", "tercile", "lift", "number_interval", "peer_contrast", "contrast_interval"]
    is_shared = (peers.required_count > 0).all(axis=0)
    if len(peers.entries) < 2 or is_shared.sum() < len(_TERCILES):
        keys = ["model", "tercile", "lift", "ci_low", "ci_high", "peer_contrast", "contrast_low", "contrast_high"]
        note = "Terciles need two or more runs of the same rounds, with every verdict."
        return ResultTable("terciles", title, to_columns({key: [] for key in keys}), display_keys, [note])
    tercile_indices = np.full(peers.required_count.shape, -1)
    tercile_indices[:, is_shared] = assign_difficulty_terciles(
        peers.required_count[:, is_shared], peers.failed_count.low[:, is_shared]
    )
    repeats = _select_repeats(context, peers)
    is_peer = np.ones(len(peers.entries), bool)
    frames = []
    for index, tercile in enumerate(_TERCILES):
        in_tercile = tercile_indices[repeats.entry_rows] == index
        columns = _build_lift_columns(repeats, context.cluster_starts, is_peer, in_tercile)
        frames.append(pd.DataFrame({"model": peers.names, "tercile": tercile, **columns}))
    frame = pd.concat(frames).sort_index(kind="stable")
    shared_rounds = format_count(int(is_shared.sum()), "shared round")
    note = (
        f"Each run's terciles come from the other runs' failures on {shared_rounds}. "
        "They are not the difficulty bands, and they change with the runs compared."
    )
    return ResultTable("terciles", title, to_columns(frame), display_keys, [note])


TOPIC = Topic(
    name="lift",
    title="Co-failure lift",
    analyze=_analyze_lift,
    build_plot=lambda result: IntervalPlot(result["rows"].title, result["rows"].frame, "lift", reference_line=1.0),
    reading_guide="At 1, checks fail independently. At 1.5, a check is 50% more likely to fail when another in its "
    "round did.",
    in_report=True,
    is_from_paper=True,
)
