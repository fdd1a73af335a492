"""How often each behavior occurs, the Pass Rate with and without it, and its change against the baseline.

A behavior is a pattern in an episode's steps, which one of the rules in `BEHAVIORS` detects.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.behaviors.detection import get_behavior_steps
from clash_core.analysis.behaviors.rules import ABSENT, BEHAVIORS, UNKNOWN
from clash_core.analysis.comparison.paired_differences import compute_paired_differences, find_testable_entries
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot, HeatMap
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    build_runs_warning,
    build_topic_result,
    describe_missing_published_verdicts,
    pair_with_baseline,
    select_loaded_entries,
    select_spaced_examples,
)
from clash_core.analysis.topics.failures.judge_reasons import build_judge_reasons_table
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_p_value, format_percent, format_points
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan
from clash_core.stats.multiplicity import ALPHA, adjust_holm

_DISPLAY_KEYS = ("behavior", "rounds", "share", "pass_rate_with", "pass_rate_without", "examples")
_BOUNDED_KEYS = ("share", "pass_rate_with", "pass_rate_without", "change")
_KEYS = (
    *("model", "behavior", "rounds", "unknown_rounds"),
    *(f"{key}{suffix}" for key in _BOUNDED_KEYS for suffix in ("", "_min", "_max")),
    *("ci_low", "ci_high", "p_adjusted", "examples", "example_runs", "example_steps"),
)


class _Example(NamedTuple):
    """An episode that has a behavior, and the index of the step in which it was detected."""

    task_id: str
    run_name: str
    step: int


def _require_steps(context: AnalysisContext, entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic if a repeat of `entry` has unreadable steps, or no round in which a behavior is known."""
    for grading in entry.gradings:
        try:
            steps = get_behavior_steps(context, grading)
        except InputError as error:
            return Diagnostic("unreadable_steps", str(error))
        if (steps == UNKNOWN).all():
            message = "It has no steps, so its behaviors are unknown. Load the harness's episode files."
            return Diagnostic("no_steps", message)
    return None


def _analyze_behaviors(context: AnalysisContext) -> AnalysisResult:
    """Return the tables "rows" (a row per run and behavior), "reasons" (from the judge) and "rules" (definitions).

    A run with no steps is skipped. If the baseline has steps, "rows" also has each other run's change against it.
    """
    run_context, matrix, warnings = select_loaded_entries(context, lambda entry: _require_steps(context, entry))
    warnings += describe_missing_published_verdicts(context)
    paired = pair_with_baseline(context, matrix)
    if paired and (diagnostic := _require_steps(context, paired.entries[0])):
        warnings.append(build_runs_warning("no_baseline_steps", paired.names[:1], f"Not compared. {diagnostic}"))
        paired = None
    changes = _compute_baseline_changes(context, paired) if paired else {}
    frames = [
        pd.DataFrame(_build_behavior_columns(run_context, entry) | changes.get(entry.name, {}))
        for entry in matrix.entries
    ]
    frame = concatenate_frames([pd.DataFrame(columns=_KEYS), *frames])
    definitions = {
        "behavior": list(BEHAVIORS),
        "meaning": [behavior.definition for behavior in BEHAVIORS.values()],
    }
    tables = [
        _build_main_table(frame, context.baseline_group if changes else ""),
        build_judge_reasons_table(context, select_loaded_entries(context)[1]),  # reasons need no steps
        ResultTable("rules", "The rules", to_columns(definitions)),
    ]
    answer, subject = _describe_behaviors(frame, context.baseline_group) if len(frame) else ("", "")
    return build_topic_result(TOPIC, tables, answer, warnings, [subject])


def _build_main_table(frame: pd.DataFrame, baseline_name: str) -> ResultTable:
    """Return the table "rows" for `frame`, which has the columns `_KEYS`. `baseline_name` is "" if none is compared."""
    display_keys = list(_DISPLAY_KEYS)
    notes = ["These are associations, not causes: harder rounds can produce both a behavior and a failure."]
    if baseline_name:
        after_share = display_keys.index("share") + 1
        display_keys[after_share:after_share] = ["change", "p_adjusted"]
        notes.append(
            f"A change is in the share of rounds, against {baseline_name} on shared rounds. "
            "p has Holm's correction for one run's behaviors. A comparison with a sample is not tested."
        )
    if frame["unknown_rounds"].any():
        display_keys.insert(display_keys.index("share"), "unknown_rounds")
        notes.append(
            "Unknown rounds crashed, or lack steps or exit codes. They count both ways in a share, "
            "and in neither Pass Rate."
        )
    if frame["model"].nunique() > 1:
        display_keys.insert(0, "model")
    return ResultTable("rows", "Behaviors", to_columns(frame), display_keys, notes)


def _get_steps_by_column(context: AnalysisContext, entry: MatrixEntry) -> Array:
    """Return the step at which each behavior occurs in `entry`, with shape (repeats, behaviors, matrix columns).

    An element is a step index, `ABSENT` or `UNKNOWN`. It is `UNKNOWN` for a round that the repeat lacks.
    """
    steps = np.full((len(entry.gradings), len(BEHAVIORS), len(context.matrix.task_id)), UNKNOWN)
    for repeat, grading in enumerate(entry.gradings):
        steps[repeat][:, context.matrix.round_columns[grading]] = get_behavior_steps(context, grading)
    return steps


def _build_behavior_columns(context: AnalysisContext, entry: MatrixEntry) -> dict[str, object]:
    """Return the columns of `entry`, with a row per behavior. `context` must have a row per repeat.

    They are the rounds with the behavior and those where it is unknown (means over repeats), its share, the Pass Rate
    with and without it, and examples. `rounds` and `share` are NaN for a behavior that is unknown in every episode.
    """
    repeats = context.matrix.select_rows(np.array([context.gradings.index(grading) for grading in entry.gradings]))
    steps = _get_steps_by_column(context, entry)
    is_included = repeats.present[:, None]
    has_behavior = (steps > ABSENT) & is_included
    occurrence_count = has_behavior.sum(axis=(0, 2))
    unknown_count = ((steps == UNKNOWN) & is_included).sum(axis=(0, 2))
    episode_count = is_included.sum()
    is_known = unknown_count < episode_count
    share = Bounds(occurrence_count / episode_count, (occurrence_count + unknown_count) / episode_count)

    def compute_pass_rate(mask: Array) -> Bounds:
        """Return each behavior's Pass Rate over the episodes in `mask` (repeats x behaviors x columns)."""
        return repeats.passed.map(
            lambda passed: divide_or_nan(np.where(mask, passed[:, None], 0).sum(axis=(0, 2)), mask.sum(axis=(0, 2)))
        )

    examples = [_select_examples(repeats, steps[:, index], has_behavior[:, index]) for index in range(len(BEHAVIORS))]
    return {
        "model": entry.name,
        "behavior": list(BEHAVIORS),
        "rounds": np.where(is_known, occurrence_count / len(entry.gradings), np.nan),
        "unknown_rounds": unknown_count / len(entry.gradings),
        **share.keep_where(is_known).to_columns("share"),
        **compute_pass_rate(has_behavior).to_columns("pass_rate_with"),
        **compute_pass_rate((steps == ABSENT) & is_included).to_columns("pass_rate_without"),
        "examples": [tuple(example.task_id for example in row) for row in examples],
        "example_runs": [tuple(example.run_name for example in row) for row in examples],
        "example_steps": [tuple(example.step for example in row) for row in examples],
    }


def _select_examples(repeats: ScoreMatrix, steps: Array, has_behavior: Array) -> Sequence[_Example]:
    """Return a few episodes of different rounds in the mask `has_behavior`, failed ones if there are any.

    `has_behavior` and `steps`, the step index of one behavior, have shape (repeats, columns).
    """
    failed = has_behavior & (repeats.passed.high == 0)
    candidates = failed if failed.any() else has_behavior
    examples = []
    for column in select_spaced_examples(np.flatnonzero(candidates.any(axis=0)).tolist()):
        repeat = candidates[:, column].argmax()
        examples.append(_Example(repeats.task_id[column], repeats.names[repeat], int(steps[repeat, column])))
    return examples


def _compute_baseline_changes(context: AnalysisContext, paired: ScoreMatrix) -> dict[str, dict[str, Array]]:
    """Return, by name, the columns of the change in each behavior from row 0 of `paired` to each other row.

    The keys are `change` with its bounds, `ci_low`, `ci_high` and `p_adjusted` (Holm's, over one run's behaviors). All
    are NaN for a behavior that is unknown on either side, and the last three for a pair that cannot be tested.
    """

    def compute_occurrence(row: int) -> Bounds:
        """Return the share of the repeats in `row` that have each behavior in each round. Unknown counts both ways."""
        steps = _get_steps_by_column(context, paired.entries[row])
        return Bounds((steps > ABSENT).mean(axis=0), (steps != ABSENT).mean(axis=0)).keep_where(paired.present[row])

    is_testable = find_testable_entries(context, paired, "pass_rate") & ~paired.is_sample
    baseline = compute_occurrence(0)
    changes = {}
    for row in range(1, len(paired.entries)):
        occurrence = compute_occurrence(row)
        is_known = ~(_find_unknown_behaviors(occurrence) | _find_unknown_behaviors(baseline))
        is_tested = is_known & is_testable[0] & is_testable[row]
        columns = compute_paired_differences(occurrence, baseline, context.cluster_starts, is_tested, len(BEHAVIORS))
        change = Bounds(columns["difference_min"], columns["difference_max"]).keep_where(is_known)
        changes[paired.names[row]] = {
            **change.to_columns("change"),
            **{key: np.where(is_tested, columns[key], np.nan) for key in ("ci_low", "ci_high")},
            "p_adjusted": adjust_holm(columns["p"]),
        }
    return changes


def _find_unknown_behaviors(occurrence: Bounds) -> Array:
    """Return a mask of the behaviors that are unknown in every round. `occurrence` is behaviors x rounds, in [0, 1]."""
    return np.asarray(~(occurrence.high - occurrence.low < 1).any(axis=1))


def _describe_behaviors(frame: pd.DataFrame, baseline_name: str) -> tuple[str, str]:
    """Return the answer and the run that it names: the largest significant change, or else the most common behavior.

    The rows of `frame` are ranked by the magnitude of `change_min`, or by `share_min`. The name is "" if none occurs.
    """
    significant = frame[frame["p_adjusted"] < ALPHA]
    sentences = []
    if len(significant):
        row = significant.iloc[significant["change_min"].abs().argmax()]
        change = format_points(row["change_min"], row["change_max"], signed=True)
        sentences.append(
            f"Against {baseline_name}, the largest significant change is in “{BEHAVIORS[row['behavior']].title}”: "
            f"{change} for {row['model']} (adjusted p = {format_p_value(row['p_adjusted'])})."
        )
        opening = "It occurs"
    else:
        if frame["p_adjusted"].notna().any():
            sentences.append(f"No behavior changed significantly against {baseline_name}.")
        row = frame.iloc[frame["share_min"].fillna(0).argmax()]
        if not row["share_min"] > 0:
            return " ".join([*sentences, "No behavior was found in the recorded steps."]), ""
        opening = f"The most common behavior is “{BEHAVIORS[row['behavior']].title}” for {row['model']}. It occurs"
    sentences.append(f"{opening} in {format_percent(row['share_min'], row['share_max'])} of the rounds.")
    if not np.isnan(row["pass_rate_with_min"] + row["pass_rate_without_min"]):
        rate_with = format_percent(row["pass_rate_with_min"], row["pass_rate_with_max"])
        rate_without = format_percent(row["pass_rate_without_min"], row["pass_rate_without_max"])
        sentences.append(f"The Pass Rate is {rate_with} with it and {rate_without} without it.")
    return " ".join(sentences), row["model"]


def _build_behaviors_plot(result: AnalysisResult) -> DotPlot | HeatMap:
    """Return the shares in `result`: a row per behavior if it has one run or group, and otherwise a heat map."""
    table = result["rows"]
    run_names = table.frame["model"].unique()
    if len(run_names) == 1:
        return DotPlot(table.title, table.frame, "behavior", "model", "share", highlighted=run_names[0])
    return HeatMap(table.title, table.frame, "behavior", "share", list(BEHAVIORS))


TOPIC = Topic(
    name="behaviors",
    title="Behaviors",
    analyze=_analyze_behaviors,
    build_plot=_build_behaviors_plot,
    reading_guide="The share of rounds whose commands show each behavior. A round can show several.",
    uses_baseline=True,
    reads_steps=True,
)
