"""The `Topic` record, the preconditions that topics place on runs, and the helpers that topics share.

A pool is a set of runs whose results a topic's answer sums or averages.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import Plot
from clash_core.analysis.published import published_models
from clash_core.analysis.rates import build_rate_columns, count_provider_errors
from clash_core.analysis.results import AnalysisResult, ResultTable
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.warnings import describe_external_errors, group_warnings_by_run
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_list
from clash_core.runs.relations import get_recorded_gradings
from clash_core.scoring.arrays import Array
from clash_core.scoring.corpus import V8
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag

type Precondition = Callable[[MatrixEntry], Diagnostic | None]  # returns what an entry of one grading lacks, or None

_MAX_EXAMPLES = 3
SUBJECTS_KEY = "subjects"  # in the metadata of a topic's result; `analyze_topic` consumes it


class Topic(NamedTuple):
    """One analysis, with its chart and its descriptions."""

    name: str
    title: str
    analyze: Callable[[AnalysisContext], AnalysisResult]
    build_plot: Callable[[AnalysisResult], Plot]
    reading_guide: str  # tells the user how to interpret the chart and the tables
    in_report: bool = False
    needs_tokens: bool = False  # it reads the token counts in the harness's logs
    is_from_paper: bool = False  # it describes the benchmark rather than how to improve an agent
    is_related: Callable[[Grading, Grading], bool] | None = None  # (focus, other): analyze `other` too
    uses_baseline: bool = False  # it compares each group with the baseline, if there is one
    reads_steps: bool = False  # it reads the episode files
    estimates_samples: bool = False  # a sampled run's Pass Rate is its weighted estimate


def build_topic_result(
    topic: Topic, tables: Sequence[ResultTable], answer: str, warnings: Sequence[Diagnostic], subjects: Iterable[str]
) -> AnalysisResult:
    """Return the result of `topic`. The main one of `tables` must have the key "rows".

    `answer` is empty if nothing could be tested. `subjects` are the runs, or pools of runs, that `answer` names.
    """
    metadata: dict[str, object] = {SUBJECTS_KEY: list(subjects) if answer else []}
    return AnalysisResult(topic.title, tables, answer, topic.reading_guide, warnings, metadata)


def build_runs_warning(code: str, run_names: Iterable[str], message: str) -> Diagnostic:
    """Return a warning with `code`, whose text is `message` after the list of `run_names`."""
    location = format_list(list(run_names))
    return Diagnostic(code, f"{location}: {message}", location)


def require_v8_rounds(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic unless `entry` is a run of the v8 corpus."""
    if entry.grading.is_v8:
        return None
    return Diagnostic("not_v8", "It is a run of another corpus, and this topic uses data published only for v8.")


def require_graded_rounds(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic if every round of `entry` crashed."""
    if entry.grading.rounds.crashed.all():
        return Diagnostic("all_rounds_crashed", "Every round crashed.")
    return None


def require_check_counts(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic if `entry` records only the outcome of each round, or has no checks."""
    if entry.grading.verdicts.detail == "outcomes":
        return Diagnostic("no_check_rows", "It has one row per round, and this topic needs one row per check.")
    if not len(entry.grading.checks):
        return Diagnostic("all_rounds_crashed", "Every round crashed, so it has no checks.")
    return None


def require_check_names(entry: MatrixEntry) -> Diagnostic | None:
    """Return a diagnostic unless `entry` has at least one named check."""
    if diagnostic := require_check_counts(entry):
        return diagnostic
    if (entry.grading.checks.family == Family.UNNAMED).all():
        return Diagnostic("no_check_names", "It has no check names. Add a name column, or load the task specs.")
    return None


def select_usable_entries(
    context: AnalysisContext,
    *preconditions: Precondition,
    include: Callable[[MatrixEntry], bool] = lambda _: True,
    weighted: bool = False,
) -> tuple[ScoreMatrix, list[Diagnostic]]:
    """Return (the matrix of the entries of `context` that meet `preconditions`, in rank order; warnings).

    An entry is skipped with a warning if it is unscored, has no selected round, or has a repeat that fails a
    precondition. One that `include` rejects is skipped silently. The warnings also cover partial, undecided or crashed
    entries that are kept. A sample's rates are estimates of a full run if `weighted`, and otherwise raw means.
    """
    matrix = context.matrix.sort_by_rank(np.array([include(entry) for entry in context.matrix.entries], bool))
    reasons = [_find_skip_reason(matrix, row, preconditions) for row in range(len(matrix.entries))]
    usable = matrix.select_rows(np.flatnonzero([reason is None for reason in reasons]))
    skip_warnings = [[Diagnostic(reason.code, f"Skipped. {reason}")] if reason else [] for reason in reasons]
    entry_warnings = [list(_generate_entry_warnings(context, usable, row)) for row in range(len(usable.entries))]
    if not weighted:
        usable = replace(usable, entries=tuple(replace(entry, sample=None) for entry in usable.entries))
    return usable, [
        *group_warnings_by_run(matrix.names, skip_warnings),
        *group_warnings_by_run(usable.names, entry_warnings),
    ]


def _find_skip_reason(matrix: ScoreMatrix, row: int, preconditions: Sequence[Precondition]) -> Diagnostic | None:
    """Return the first reason why the entry in `row` cannot be analyzed, or None."""
    entry = matrix.entries[row]
    if entry.unscored_reason:
        return Diagnostic(
            published_models.get_skip_code(entry.unscored_reason, "unscored_run"), str(entry.unscored_reason)
        )
    if not matrix.round_count[row]:
        return Diagnostic("no_selected_rounds", "It has none of the selected rounds.")
    for precondition in preconditions:
        for grading in entry.gradings:
            if diagnostic := precondition(replace(entry, gradings=(grading,))):
                prefix = f"In {grading.name}: " if len(entry.gradings) > 1 else ""
                return Diagnostic(diagnostic.code, f"{prefix}{diagnostic}")
    return None


def _generate_entry_warnings(context: AnalysisContext, matrix: ScoreMatrix, row: int) -> Iterator[Diagnostic]:
    """Yield warnings if `row` of `matrix` is partial or has undecided rounds.

    For a user's run, also yield warnings about its crashes, provider errors and grader errors.
    """
    if not matrix.is_complete[row] and not matrix.is_sample[row]:
        yield Diagnostic("partial_run", "It has only some of the rounds, so it is not comparable with a full run.")
    if matrix.passed.select(row).undecided.any():
        yield Diagnostic("undecided_rounds", "It has undecided rounds, which are counted both ways.")
    if not matrix.is_user_run[row]:
        return
    crash_count = (matrix.crashed[row] > 0).sum()
    # The warning about provider errors already lists the crashed rounds among those to rerun.
    has_provider_errors = count_provider_errors(context, matrix.entries[row]) > 0
    if crash_count and not has_provider_errors:
        yield Diagnostic("crashed_rounds", f"Crashed in {format_count(crash_count, 'round')}.")
    yield from describe_external_errors(context, matrix, row)


def select_loaded_entries(
    context: AnalysisContext, *preconditions: Precondition, weighted: bool = False
) -> tuple[AnalysisContext, ScoreMatrix, list[Diagnostic]]:
    """Return (`context` with a row per repeat, matrix, warnings), the last two as in `select_usable_entries`.

    The matrix keeps the averaging of `context`. The bundled published models, which have only per-round counts, are
    omitted with no warning. Downloaded ones are kept.
    """
    matrix, warnings = select_usable_entries(
        context, *preconditions, include=lambda entry: entry.grading.verdicts.detail != "counts", weighted=weighted
    )
    return context.replace_settings(average_repeats=False), matrix, warnings


def select_single_runs(
    context: AnalysisContext, *preconditions: Precondition
) -> tuple[AnalysisContext, ScoreMatrix, list[Diagnostic]]:
    """Return (context, matrix, warnings) as `select_loaded_entries` does, but with no repeats averaged."""
    return select_loaded_entries(context.replace_settings(average_repeats=False), *preconditions)


def average_over_repeats(entry: MatrixEntry, compute: Callable[[Grading], ArrayLike]) -> Array:
    """Return the elementwise mean of `compute` over the repeats of `entry`. A single repeat keeps its dtype."""
    values = np.array([compute(grading) for grading in entry.gradings])
    return np.asarray(values[0] if len(values) == 1 else values.mean(axis=0))


def pair_with_baseline(context: AnalysisContext, matrix: ScoreMatrix) -> ScoreMatrix | None:
    """Return a matrix of the baseline, then the user's other rows of `matrix` that can be compared with it.

    Such a row is scored, has the baseline's corpus and shares a round with it. Return None if there is no scored
    baseline or no such row.
    """
    names = [entry.name for entry in matrix.entries if not entry.is_published and entry.group != context.baseline_group]
    if not context.baseline_group or not names:
        return None
    paired = context.restrict_to_named_rows([context.baseline_group, *names]).matrix
    is_comparable = (paired.present & paired.present[0]).any(axis=1) & (paired.corpus == paired.corpus[0])
    is_comparable &= paired.is_scored & paired.is_scored[0]
    return paired.select_rows(np.flatnonzero(is_comparable)) if is_comparable.sum() > 1 else None


def select_spaced_examples[T](candidates: Sequence[T]) -> Sequence[T]:
    """Return up to `_MAX_EXAMPLES` of `candidates` at a fixed stride, so that they tend to span several domains."""
    return candidates[:: max(len(candidates) // _MAX_EXAMPLES, 1)][:_MAX_EXAMPLES]


def format_mean(count: float) -> str:
    """Return `count`, with one decimal if it is a fractional mean over repeats."""
    return f"{count:,.1f}".removesuffix(".0")


def format_mean_count(count: float, noun: str, plural: str = "") -> str:
    """Return `count` as `format_mean` does, followed by `noun` or its `plural`."""
    return f"{format_mean(count)} {noun if count == 1 else plural or noun + 's'}"


def describe_missing_published_verdicts(context: AnalysisContext) -> list[Diagnostic]:
    """Return a warning if `context` has no user's run and no downloaded published run, else an empty list."""
    if context.user_gradings or context.downloaded.gradings:
        return []
    return [Diagnostic("no_published_verdicts", f"{published_models.NO_CHECK_VERDICTS} Or load runs of your own.")]


def find_unjudged_checks(grading: Grading) -> Array:
    """Return a boolean mask of the checks of `grading` recorded as having no judge call and no grader error.

    It does not test `grading.is_judged`, so it can include code-graded checks.
    """
    return np.asarray((grading.checks.judge_invoked == Flag.NO) & (grading.checks.ok != Flag.NO))


def find_recorded_rows(context: AnalysisContext, matrix: ScoreMatrix) -> Array:
    """Return a boolean mask of the rows of `matrix` whose grading is the recorded (first) one of its run."""
    recorded = get_recorded_gradings(context.gradings)
    return np.array([recorded[entry.grading.run.id] is entry.grading for entry in matrix.entries], bool)


def find_poolable_rows(context: AnalysisContext, matrix: ScoreMatrix, is_usable: Array | bool = True) -> Array:
    """Return a boolean mask of the rows of `matrix` whose results may be summed or averaged together.

    It excludes second gradings, rows outside the mask `is_usable`, and samples that `select_usable_entries` left
    weighted. Of the remaining rows, it keeps the first one and those with exactly its corpus and rounds.
    """
    return matrix.find_peers(find_recorded_rows(context, matrix) & is_usable)


def get_poolable_names(upstream_totals: pd.DataFrame, context: AnalysisContext, matrix: ScoreMatrix) -> list[str]:
    """Return the names of the `find_poolable_rows` of `matrix`, followed by every model in `upstream_totals`.

    `upstream_totals` has published models' figures on all 600 rounds. Unless it is empty, only full v8 runs are pooled.
    """
    is_usable = upstream_totals.empty | (matrix.is_complete & (matrix.corpus == V8))
    return [*matrix.names[find_poolable_rows(context, matrix, is_usable)], *upstream_totals["model"].unique()]


def format_pool_name(matrix: ScoreMatrix, names: Sequence[str] | Array) -> str:
    """Return the only name in `names`, or else their count with the noun of their rows in `matrix`, as in "3 groups".

    `names` may include published models that have no row in `matrix`.
    """
    return names[0] if len(names) == 1 else format_count(len(names), select_pool(matrix, names).row_noun)


def format_mean_qualifier(matrix: ScoreMatrix, names: Sequence[str] | Array) -> str:
    """Return the suffix for a count summed over the rows `names`: " (mean per run)", or its form for several rows.

    Return "" if none of those rows of `matrix` averages repeats.
    """
    if all(len(entry.gradings) == 1 for entry in select_pool(matrix, names).entries):
        return ""
    return " (mean per run)" if len(names) == 1 else " (sum of each group's mean per run)"


def select_pool(matrix: ScoreMatrix, names: Sequence[str] | Array) -> ScoreMatrix:
    """Return the rows of `matrix` whose name is in `names`, in the order of `matrix`."""
    return matrix.select_rows(np.flatnonzero([name in names for name in matrix.names]))


def describe_averaging(matrix: ScoreMatrix) -> list[str]:
    """Return a table note that counts are means per run, or no note if no row of `matrix` averages repeats."""
    has_repeats = any(len(entry.gradings) > 1 for entry in matrix.entries)
    return ["For a group of repeats, each count is the mean per run."] if has_repeats else []


def compute_rates_by_slice(
    context: AnalysisContext, matrix: ScoreMatrix, key: str, slices: Mapping[str, Array]
) -> pd.DataFrame:
    """Return a row of Pass Rate columns for each entry of `matrix` and each slice in which it has a round.

    `slices` maps a name to a boolean mask of rounds. The names go in the column `key`. The other columns are `model`
    and those of `build_rate_columns`.
    """
    slice_columns = [build_rate_columns(matrix, context.cluster_starts, mask) for mask in slices.values()]
    rates = {name: np.array([columns[name] for columns in slice_columns]).T.ravel() for name in slice_columns[0]}
    labels = {"model": np.repeat(matrix.names, len(slices)), key: np.tile(list(slices), len(matrix.names))}
    frame = pd.DataFrame(labels | rates)
    return frame[frame["rounds"] > 0].reset_index(drop=True)
