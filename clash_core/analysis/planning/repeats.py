"""The number of full runs needed to detect a gain over a loaded baseline.

A gain is the increase in Pass Rate of a planned configuration, the candidate. Noise is run-to-run variance.
"""

import math
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.planning.costs import FULL_SIZE
from clash_core.analysis.results import ResultTable, rows_to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.formatting import format_count, format_percent, format_points
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import Scorer
from clash_core.stats.power import PowerModel, estimate_domain_variance

PUBLISHED_DIFFERING_ROUNDS = 69  # between the two published runs of Gemini 3.7 Flash

_PUBLISHED_NOISE_VARIANCE = PUBLISHED_DIFFERING_ROUNDS / FULL_SIZE / 2
_MAX_SIMILAR_RATE_DIFFERENCE = 0.05  # published models this close in Pass Rate approximate two variants of one agent
_KEYS = ("assumption", "gain", "domain_sd", "required_repeats", "is_attainable", "detectable_limit", "cost_usd")
_DISPLAY_KEYS = ("assumption", "domain_sd", "is_attainable", "required_repeats", "detectable_limit", "cost_usd")


class _Noise(NamedTuple):
    """The run-to-run variance of an outcome, and a note on where it comes from."""

    variance: float  # of one round's outcome between runs
    description: str


def build_repeats_table(context: AnalysisContext, baseline: ScoreMatrix, gain: float, run_cost: float) -> ResultTable:
    """Return the repeats that detect `gain`, a fraction, over the one row of `baseline`, under each assumption.

    Each row assumes how the gain varies by domain: not at all, as between similar published models, or as between the
    baseline and other loaded groups, if both have full runs. `required_repeats` is NaN where no number is enough.
    `cost_usd` covers the candidate's runs and those that the baseline lacks, at `run_cost` (which may be NaN) each.
    The table is empty if `gain` would take a full baseline above 100%.
    """
    entry = baseline.entries[0]
    title = "Repeats needed to detect a gain"
    rate = baseline.pass_rate.low[0]
    if baseline.is_complete[0] and rate + gain > 1 + TOLERANCE:
        summary = f"{entry.name} passes {format_percent(rate)}, so a gain of {format_points(gain)} is impossible."
        return ResultTable("repeats", title, rows_to_columns([], _KEYS), _DISPLAY_KEYS, summary=summary)
    groups = [entry.gradings, *_list_other_groups(context, entry.gradings)]
    baseline_outcomes, *other_outcomes = _compute_full_run_outcomes(context, groups)
    noise = _estimate_noise(baseline_outcomes, entry.name)
    variances = {
        "The gain is equal in every domain": 0.0,
        "The gain varies by domain as between similar published models": _estimate_published_domain_variance(),
    }
    if observed_variances := _estimate_loaded_domain_variances(baseline_outcomes, other_outcomes, noise.variance):
        variances["The gain varies by domain as between your groups"] = float(np.median(observed_variances))

    baseline_repeats = len(baseline_outcomes.low)
    rows = []
    for assumption, variance in variances.items():
        model = PowerModel(noise.variance, variance, FULL_SIZE, len(_get_domain_starts()), max(baseline_repeats, 1))
        repeats = model.compute_required_repeats(gain)
        is_attainable = math.isfinite(repeats)
        if not is_attainable:
            repeats = math.nan
        new_run_count = repeats + max(repeats - baseline_repeats, 0)
        limit = model.compute_detectable_gain(math.inf)
        rows.append((assumption, gain, math.sqrt(variance), repeats, is_attainable, limit, new_run_count * run_cost))

    notes = [
        noise.description,
        f"Repeats are full runs of the candidate. The baseline needs at least as many, and has {baseline_repeats}; "
        "the cost is that of the missing runs of both.",
        "The test is the paired sign-flip test on domains at the 5% level, with about 80% power for one comparison.",
    ]
    columns = rows_to_columns(rows, _KEYS)
    summary = _describe_required_repeats(columns, entry.name)
    return ResultTable("repeats", title, columns, _DISPLAY_KEYS, notes, summary, [entry.name])


def _describe_required_repeats(columns: dict[str, Array], baseline_name: str) -> str:
    """Return text on how many repeats detect the gain over `baseline_name`, in the best and the worst case.

    `columns` are those of `build_repeats_table`. The best case is its first row, and the worst has the largest
    `domain_sd`.
    """
    worst_row = columns["domain_sd"].argmax()
    best_case = format_count(columns["required_repeats"][0], "repeat")
    worst_assumption = columns["assumption"][worst_row].replace("The", "the", count=1)
    summary = (
        f"Detecting a gain of {format_points(columns['gain'][0])} over {baseline_name} takes {best_case} if the gain "
        f"is equal in every domain. If {worst_assumption}, "
    )
    if columns["is_attainable"][worst_row]:
        return f"{summary}it takes {format_count(columns['required_repeats'][worst_row], 'repeat')}."
    limit = format_points(columns["detectable_limit"][worst_row])
    return f"{summary}no number of repeats is enough: the minimum detectable difference stays above {limit}."


def _list_other_groups(context: AnalysisContext, baseline_gradings: tuple[Grading, ...]) -> list[tuple[Grading, ...]]:
    """Return the repeats of each of the user's groups in `context` that shares no run with `baseline_gradings`."""
    baseline_run_ids = {grading.run.id for grading in baseline_gradings}
    return [
        gradings
        for gradings in context.groups.values()
        if all(grading in context.collection and grading.run.id not in baseline_run_ids for grading in gradings)
    ]


def _compute_full_run_outcomes(context: AnalysisContext, groups: list[tuple[Grading, ...]]) -> list[Bounds]:
    """Return, for each of `groups`, the outcomes by v8 position of its gradings that are scored on all 600 rounds.

    Each such grading is one row. A sample is omitted: it overrepresents the rounds that vary.
    """
    gradings = [grading for group in groups for grading in group]
    matrix = context.replace_settings(average_repeats=False).select_gradings(gradings).matrix
    is_full = matrix.is_complete & matrix.is_scored & (matrix.corpus == V8)
    row_by_grading = {gradings[row]: row for row in np.flatnonzero(is_full)}
    columns = np.flatnonzero(matrix.position >= 0)
    columns = columns[np.argsort(matrix.position[columns])]
    rows_by_group = [[row_by_grading[grading] for grading in group if grading in row_by_grading] for group in groups]
    return [matrix.passed.select(*np.ix_(rows, columns)) for rows in rows_by_group]


def _estimate_noise(outcomes: Bounds, group_name: str) -> _Noise:
    """Return the noise between the repeats of `group_name`, or the published noise if they show none.

    `outcomes` has a row per repeat. The variance is half the mean share of rounds on which two repeats
    differ, and an undecided round counts as differing. Repeats that agree on every decided round may be copies, so
    they show no noise.
    """
    differing_counts = []
    has_decided_difference = False
    for first, second in combinations(range(len(outcomes.low)), 2):
        difference = outcomes.select(first).subtract(outcomes.select(second))
        differing_counts.append(np.maximum(-difference.low, difference.high).sum())
        has_decided_difference |= bool(((difference.low > 0) | (difference.high < 0)).any())
    if has_decided_difference:
        mean_count = float(np.mean(differing_counts))
        description = (
            f"Noise is observed: two runs of {group_name} differ on {mean_count:.0f} of {FULL_SIZE} rounds on average"
        )
        if outcomes.undecided.any():
            description += ", counting undecided rounds as differing"
        return _Noise(mean_count / FULL_SIZE / 2, f"{description}.")
    description = (
        f"Noise is assumed, because {group_name} has no two distinct full runs: two published runs of one model "
        f"differ on {PUBLISHED_DIFFERING_ROUNDS} of {FULL_SIZE} rounds."
    )
    return _Noise(_PUBLISHED_NOISE_VARIANCE, description)


def _estimate_loaded_domain_variances(
    baseline_outcomes: Bounds, outcomes_by_group: list[Bounds], noise_variance: float
) -> list[float]:
    """Return the between-domain variance of the difference from `baseline_outcomes`, for each of `outcomes_by_group`.

    Where rounds are undecided, it is the larger of the variances at the two bounds. The part that `noise_variance`
    explains is subtracted. A group with no run is skipped, and the list is empty if the baseline has none.
    """
    if not len(baseline_outcomes.low):
        return []
    baseline_mean = baseline_outcomes.map(lambda bound: bound.mean(axis=0))
    variances = []
    for outcomes in outcomes_by_group:
        if len(outcomes.low):
            difference = outcomes.map(lambda bound: bound.mean(axis=0)).subtract(baseline_mean)
            difference_noise = noise_variance * (1 / len(outcomes.low) + 1 / len(baseline_outcomes.low))
            variances.append(
                estimate_domain_variance(np.array(difference), _get_domain_starts(), difference_noise).max()
            )
    return variances


@cache
def _estimate_published_domain_variance() -> float:
    """Return the median between-domain variance of the difference of two published models with similar Pass Rates.

    The part that run-to-run noise explains is subtracted.
    """
    gradings = get_bundled_gradings()
    passed = Scorer(gradings).compute_outcomes(get_named_policy()).passed.low.reshape(len(gradings), -1).astype(float)
    differences = np.array([first - second for first, second in combinations(passed, 2)])
    differences = differences[np.abs(differences.mean(axis=1)) <= _MAX_SIMILAR_RATE_DIFFERENCE]
    return float(np.median(estimate_domain_variance(differences, _get_domain_starts(), 2 * _PUBLISHED_NOISE_VARIANCE)))


def _get_domain_starts() -> Array:
    """Return the first v8 position of each domain."""
    return np.sort(np.unique(get_v8_corpus().domain, return_index=True)[1])
