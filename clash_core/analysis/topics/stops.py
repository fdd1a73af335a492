"""How rounds ended, and how often they exhausted the step budget.

A round's ending is its outcome or, if it failed, its class of stop reason. A cap hit is a stop at the step budget.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import BarPlot
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    average_over_repeats,
    build_topic_result,
    describe_averaging,
    format_pool_name,
    get_poolable_names,
    select_loaded_entries,
)
from clash_core.errors import Diagnostic
from clash_core.formatting import format_percent
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan, to_string_array
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy_names import AS_PUBLISHED

_STEP_CAP = "step cap"
_NOT_RECORDED = "not recorded"
_REASON_PREFIXES = frozendict(
    {  # by ending: how the harness's stop reason starts
        "incomplete submission": "incomplete_required_submission",
        "missing action": "missing_required_",
        _STEP_CAP: "reached max_steps",
        "empty reply": "generation_stall_empty_reply",
        "no progress": "stopped after",
    }
)
_ENDINGS = ("passed", *_REASON_PREFIXES, "crashed", "other", "undecided", _NOT_RECORDED)
# How tools other than the harness report a step cap.
_THIRD_PARTY_STEP_CAP = re.compile(r"(?i)^(max|out.of).?(steps|turns)|^(step|turn).?(cap(ped)?(?![a-z])|limit|budget)")
_NEAR_MISS_SCORE = 0.5


class _CapRow(NamedTuple):
    """A row of the table "caps". NaN means unknown."""

    model: str
    cap_hit_rate: float
    cap_hit_rate_min: float
    cap_hit_rate_max: float
    used_every_step: float  # the share of failed rounds that used the whole step budget
    mean_steps: float


def _require_stop_reasons(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic unless some round of `entry`, which is one repeat, records a stop reason or a step count."""
    rounds = entry.grading.rounds
    if (rounds.stop_reason != "").any() or not np.isnan(rounds.steps).all():
        return None
    message = "It has no stop reasons. Load the harness's episodes, or add a stop_reason column."
    return Diagnostic("no_stop_reasons", message)


def _analyze_stops(context: AnalysisContext) -> AnalysisResult:
    """Return the tables "rows" (each run's rounds by ending) and "caps" (its step cap hits and near misses).

    Published models come from upstream's totals. A run with no stop reasons or step counts is skipped with a warning.
    """
    run_context, matrix, warnings = select_loaded_entries(context, _require_stop_reasons)
    upstream_totals, upstream_warnings = context.get_upstream_totals("endings")
    summaries = [_summarize_entry_endings(run_context, entry) for entry in matrix.entries]
    summaries += [_summarize_upstream_row(record) for record in upstream_totals.to_dict("records")]
    ending_rows = [
        (cap_row.model, ending, counts[ending], counts[ending] / sum(counts.values()))
        for counts, cap_row in summaries
        for ending in _ENDINGS
        if counts.get(ending)
    ]
    endings = pd.DataFrame(ending_rows, columns=["model", "ending", "rounds", "share"])
    caps = pd.DataFrame([cap_row for _, cap_row in summaries], columns=_CapRow._fields)
    caps = caps.assign(**_count_near_misses(context, list(caps["model"])).to_columns("near_misses"))
    note = "A near miss is a failed round that scores 50% or more. Using every step is not proof of a cap hit."
    tables = [
        ResultTable("rows", "How rounds ended", to_columns(endings)),
        ResultTable("caps", "Step cap and near misses", to_columns(caps), notes=[*describe_averaging(matrix), note]),
    ]
    pooled = caps[caps["model"].isin(get_poolable_names(upstream_totals, run_context, matrix))]
    answer = _describe_cap_hits(matrix, pooled) if summaries else ""
    return build_topic_result(
        TOPIC, tables, answer, [*warnings, *upstream_warnings], [format_pool_name(matrix, list(pooled["model"]))]
    )


def _classify_stop_reason(reason: str) -> str:
    """Return the ending for `reason`, such as "step cap": "not recorded" if it is empty, "other" if unrecognized."""
    if not reason:
        return _NOT_RECORDED
    for ending, prefix in _REASON_PREFIXES.items():
        if reason.startswith(prefix):
            return ending
    return _STEP_CAP if _THIRD_PARTY_STEP_CAP.search(reason) else "other"


def _summarize_entry_endings(context: AnalysisContext, entry: MatrixEntry) -> tuple[dict[str, float], _CapRow]:
    """Return (rounds by ending, step cap statistics) of `entry`, each averaged over its repeats.

    A statistic that one repeat lacks is NaN.
    """
    counts, statistics = zip(*(_summarize_run_endings(context, grading) for grading in entry.gradings), strict=True)
    totals = sum(counts, Counter[str]())
    mean_counts = {ending: total / len(counts) for ending, total in totals.items()}
    return mean_counts, _CapRow(entry.name, *np.mean([row[1:] for row in statistics], axis=0))


def _summarize_run_endings(context: AnalysisContext, grading: Grading) -> tuple[Counter[str], _CapRow]:
    """Return the number of rounds by ending, and the step cap statistics, of `grading`.

    A passed, crashed or undecided round has that ending, whatever its stop reason. `context` must not average repeats.
    """
    row = context.gradings.index(grading)
    is_included = context.find_included_rounds(grading)
    columns = context.matrix.round_columns[grading][is_included]
    is_crashed = grading.rounds.crashed[is_included]
    steps = grading.rounds.steps[is_included]
    passed = context.matrix.passed.select(row, columns)
    ending_by_reason = {reason: _classify_stop_reason(reason) for reason in set(grading.rounds.stop_reason)}
    stated_endings = to_string_array([ending_by_reason[reason] for reason in grading.rounds.stop_reason[is_included]])
    endings = np.select(
        [passed.low == 1, is_crashed, passed.undecided], ["passed", "crashed", "undecided"], stated_endings
    )

    # If none of the run's reasons is recognized, any of them may be another tool's term for the step cap.
    is_reason_unknown = stated_endings == _NOT_RECORDED
    if _REASON_PREFIXES.keys().isdisjoint(ending_by_reason.values()):
        is_reason_unknown |= stated_endings == "other"
    hit_rate = _compute_cap_hit_rate(
        is_cap_hit=stated_endings == _STEP_CAP,
        is_reason_unknown=is_reason_unknown,
        is_crashed=is_crashed,
        is_passed_as_published=context.replace_settings(AS_PUBLISHED).matrix.passed.low[row, columns] == 1,
    )
    cap_row = _CapRow(
        model=grading.name,
        cap_hit_rate=float(hit_rate.exact),
        cap_hit_rate_min=float(hit_rate.low),
        cap_hit_rate_max=float(hit_rate.high),
        used_every_step=_compute_exhausted_share(steps[(passed.high == 0) & ~is_crashed], grading.run.config.budget),
        mean_steps=float(divide_or_nan(steps.sum(), len(steps))),
    )
    return Counter(endings.tolist()), cap_row


def _compute_cap_hit_rate(
    *, is_cap_hit: Array, is_reason_unknown: Array, is_crashed: Array, is_passed_as_published: Array
) -> Bounds:
    """Return the share of rounds, passed or not, that stopped at the step cap. Each argument is a mask by round.

    A round with an unknown stop reason counts in the upper bound, unless it crashed or passed as published. The share
    is NaN if every round crashed, or if that bound is raised and no round has a known reason.
    """
    # The harness records no reason for a pass or a crash.
    may_have_hit_cap = is_reason_unknown & ~is_crashed & ~is_passed_as_published
    hit_count = np.asarray(is_cap_hit.sum())
    hit_counts = Bounds(hit_count, hit_count + may_have_hit_cap.sum())
    is_unknown = is_crashed.all() or (is_reason_unknown.all() and may_have_hit_cap.any())
    return hit_counts.map(lambda count: divide_or_nan(count, len(is_cap_hit))).keep_where(not is_unknown)


def _compute_exhausted_share(step_counts: Array, budget: str) -> float:
    """Return the share of `step_counts` that reach `budget`, the run's step budget as recorded.

    The share is NaN if `budget` is not an integer, or if `step_counts` is empty or contains NaN.
    """
    if not budget.isdecimal() or np.isnan(step_counts).any():
        return np.nan
    return float(divide_or_nan((step_counts >= int(budget)).sum(), len(step_counts)))


def _summarize_upstream_row(record: dict[Any, Any]) -> tuple[dict[str, float], _CapRow]:
    """Return (rounds by ending, step cap statistics) from `record`, upstream's totals for one model."""
    counts = {ending: record.get(ending, 0) for ending in _ENDINGS}
    rate = counts[_STEP_CAP] / sum(counts.values())
    return counts, _CapRow(record["model"], rate, rate, rate, used_every_step=np.nan, mean_steps=record["mean_steps"])


def _count_near_misses(context: AnalysisContext, names: list[str]) -> Bounds:
    """Return the near misses per repeat of each of the runs `names`, or NaN if `context` has no Mean Score for it.

    A near miss is a failed round whose score is at least `_NEAR_MISS_SCORE`.
    """
    repeats = context.replace_settings(average_repeats=False).matrix
    certain_counts = ((repeats.passed.high == 0) & (repeats.score.low >= _NEAR_MISS_SCORE)).sum(axis=1)
    possible_counts = ((repeats.passed.low == 0) & (repeats.score.high >= _NEAR_MISS_SCORE)).sum(axis=1)
    has_scores = ~np.isnan(repeats.compute_observed_mean(repeats.score).low)
    counts = np.where(has_scores, [certain_counts, possible_counts], np.nan).T
    counts_by_grading = dict(zip(context.gradings, counts, strict=True))
    means = {entry.name: average_over_repeats(entry, counts_by_grading.__getitem__) for entry in context.matrix.entries}
    return Bounds(*np.reshape([means.get(name, (np.nan, np.nan)) for name in names], (-1, 2)).T)


def _describe_cap_hits(matrix: ScoreMatrix, caps: pd.DataFrame) -> str:
    """Return the answer: the run of `caps` with the highest cap hit rate, and the first run whose rate is unknown.

    `caps` has the columns of `_CapRow`, and its rates are ranked by their lower bounds. `matrix` determines whether its
    rows are called runs or groups.
    """
    known = caps.dropna(subset="cap_hit_rate_min")
    unknown = caps[caps["cap_hit_rate_min"].isna()]
    known_name = format_pool_name(matrix, list(known["model"]))
    sentences = []
    if len(known) and not known["cap_hit_rate_max"].any():
        sentences.append(f"No round of {known_name} hit the step cap.")
    elif len(known):
        highest = known.sort_values("cap_hit_rate_min", ascending=False, kind="stable").iloc[0]
        other_rates = known["cap_hit_rate_max"][known["model"] != highest["model"]]
        is_highest = len(other_rates) > 0 and highest["cap_hit_rate_min"] > other_rates.max()
        comparison = f", the most of {known_name}" if is_highest else ""
        share = format_percent(highest["cap_hit_rate_min"], highest["cap_hit_rate_max"])
        sentences.append(f"{highest['model']} hit the step cap in {share} of its rounds{comparison}.")
    if len(unknown):
        name, exhausted_share = unknown[["model", "used_every_step"]].iloc[0]
        if np.isnan(exhausted_share):
            detail = ""
        elif exhausted_share == 1:
            detail = "; every failed round used all its steps"
        else:
            detail = f"; {format_percent(exhausted_share)} of its failed rounds used all their steps"
        sentences.append(f"For {name} the cap hit rate is unknown{detail}.")
    return " ".join(sentences)


TOPIC = Topic(
    name="stops",
    title="Stop reasons",
    analyze=_analyze_stops,
    build_plot=lambda result: BarPlot(result["rows"].title, result["rows"].frame, "model", "ending", "share", _ENDINGS),
    reading_guide="Many cap hits mean that the step budget, not only skill, limits the score. "
    "The harness infers “missing action” from the commands, so the checks are more reliable.",
    in_report=True,
)
