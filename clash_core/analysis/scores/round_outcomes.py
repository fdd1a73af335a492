"""Per-round tables: which runs solve each round, and each run's outcome in one round."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.outcomes import OUTCOMES, compute_outcome_codes, compute_outcome_names
from clash_core.analysis.published.published_models import get_skip_code
from clash_core.analysis.results import PUBLISHED_KEY, Columns, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.scores.flips import find_flipped_rounds
from clash_core.analysis.warnings import group_warnings_by_run
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy_names import AS_PUBLISHED

FILTER_TITLES = frozendict(
    unsolved="Nobody solves it", flipped="Flipped by the policy", disputed="Runs disagree", unwinnable="Unwinnable"
)


def list_corpora(context: AnalysisContext) -> list[str]:
    """Return the distinct corpus names of the runs in `context`, v8 first."""
    return list(dict.fromkeys(context.matrix.corpus[context.matrix.get_rank_order()]))


def describe_unscored_runs(context: AnalysisContext, corpus: str) -> list[Diagnostic]:
    """Return warnings that say which runs of `corpus` have no outcomes under the settings, and why."""
    matrix = context.matrix
    unscored = matrix.sort_by_rank(~matrix.is_scored & (matrix.corpus == corpus))
    reasons = [entry.unscored_reason for entry in unscored.entries]
    warnings = [[Diagnostic(get_skip_code(reason, "run_not_scored"), f"Left out. {reason}")] for reason in reasons]
    return group_warnings_by_run(unscored.names, warnings)


def build_rounds_table(context: AnalysisContext, corpus: str = V8, filters: Sequence[str] = ()) -> ResultTable:
    """Return the rounds of `corpus` that match all `filters` (keys of `FILTER_TITLES`), most often solved first.

    Only rounds that a scored run has are listed. A row counts the scored runs that have the round, pass it, leave it
    undecided, or have an outcome that the policy changes (`flipped_in`). Averaged repeats pass if any of them does. A
    v8 round also has its difficulty band, its number of flagged checks and whether it is unwinnable.
    """
    matrix = _select_scored_runs(context, corpus)
    v8 = get_v8_corpus()
    columns = {
        "task_id": matrix.task_id,
        "runs": matrix.present.sum(axis=0),
        "solved_by": (matrix.passed.low > 0).sum(axis=0),
        "undecided_in": matrix.passed.undecided.sum(axis=0),
        "flipped_in": find_flipped_rounds(context)[context.matrix.corpus == corpus].sum(axis=0),
    }
    unwinnable = matrix.map_v8_values(v8.unwinnable, False) & (corpus == V8)
    if corpus == V8:
        columns["unwinnable"] = unwinnable
        columns["band"] = matrix.map_v8_values(v8.band, "")
        columns["audited_checks"] = matrix.map_v8_values(v8.flagged_count, 0)
    masks_by_filter = {
        "unsolved": (matrix.passed.high == 0).sum(axis=0) == columns["runs"],
        "flipped": columns["flipped_in"] > 0,
        "disputed": (columns["solved_by"] > 0) & (matrix.passed.high < 1).any(axis=0),
        "unwinnable": unwinnable,
    }
    indices = np.flatnonzero(np.all([columns["runs"] > 0, *(masks_by_filter[name] for name in filters)], axis=0))
    indices = indices[np.argsort(-columns["solved_by"][indices], kind="stable")]
    columns = {key: values[indices] for key, values in columns.items()}
    summary = _summarize_rounds(matrix, columns)
    return ResultTable("rounds", "Rounds", to_columns({**columns, "corpus": corpus}), list(columns), summary=summary)


def build_outcome_strips(context: AnalysisContext, rounds_table: ResultTable, corpus: str = V8) -> ResultTable:
    """Return each run's outcomes in the rounds of `rounds_table`, run-length encoded for the heat map.

    Adjacent rounds with the same outcome form one strip, because 26,400 single cells draw slowly. A strip covers the
    rows `start` to `end` (exclusive) of `rounds_table`. Any context rows are appended.
    """
    matrix = _select_scored_runs(context, corpus)
    ids = rounds_table.columns["task_id"]
    codes = compute_outcome_codes(matrix)[:, _find_columns(matrix, ids)]
    rows, starts = np.nonzero(np.diff(codes, axis=1, prepend=-1))
    columns = {
        "model": matrix.names[rows],
        "outcome": OUTCOMES[codes[rows, starts]],
        "start": starts,
        "end": np.nonzero(np.diff(codes, axis=1, append=-1))[1] + 1,
        PUBLISHED_KEY: ~matrix.is_user_run[rows],
        "task_id": to_string_array(list(map(task_ids.strip_prefix, ids)))[starts],
    }
    table = ResultTable("strips", "Each run's outcome in each round", to_columns(columns))
    if context.published_context is None:
        return table
    return table.append_context_rows(build_outcome_strips(context.published_context, rounds_table, corpus).frame)


def build_round_outcome_tables(context: AnalysisContext, task_id: str, corpus: str = V8) -> list[ResultTable]:
    """Return each run's outcome in `task_id`. Runs that the policy cannot score get a second table, as published.

    `task_id` must be a column of the matrix. Context rows count as runs, repeats are not averaged, and an empty table
    is omitted.
    """
    published = "absent" if context.settings.published == "absent" else "compared"
    context = context.replace_settings(published=published, average_repeats=False)
    tables = [_build_outcome_table(context, task_id, corpus, f"Outcomes: {context.settings.policy.title.lower()}")]
    unscored = [entry.grading for entry in context.matrix.entries if entry.unscored_reason and entry.corpus == corpus]
    if unscored:
        unscored_context = context.select_gradings(unscored).replace_settings(AS_PUBLISHED)
        table = _build_outcome_table(unscored_context, task_id, corpus, "Outcomes as published")
        tables.append(replace(table, key="as_published", policy=AS_PUBLISHED))
    return [table for table in tables if table.row_count]


def _select_scored_runs(context: AnalysisContext, corpus: str) -> ScoreMatrix:
    """Return the scored rows of `corpus`, in rank order."""
    return context.matrix.sort_by_rank(context.matrix.is_scored & (context.matrix.corpus == corpus))


def _find_columns(matrix: ScoreMatrix, ids: Sequence[str] | Array) -> Array:
    """Return the column of `matrix` for each of the task `ids`, or -1 for an unknown id."""
    column_by_id = {task_id: column for column, task_id in enumerate(matrix.task_id)}
    return np.array([column_by_id.get(task_id, -1) for task_id in ids], np.intp)


def _summarize_rounds(matrix: ScoreMatrix, columns: Columns) -> str:
    """Return a sentence that counts the rounds in `columns` that some run of `matrix` passes, or may pass."""
    is_solved = columns["solved_by"] > 0
    solved_count = is_solved.sum()
    run_count = len(matrix.names)
    subject = matrix.names[0] if run_count == 1 else f"at least one of {format_count(run_count, matrix.row_noun)}"
    verb = "is" if solved_count == 1 else "are"
    summary = f"{format_count(len(is_solved), 'round')}, of which {solved_count:,} {verb} passed by {subject}."
    if undecided_count := (~is_solved & (columns["undecided_in"] > 0)).sum():
        summary += f" Another {undecided_count:,} may be: undecided."
    return summary


def _build_outcome_table(context: AnalysisContext, task_id: str, corpus: str, title: str) -> ResultTable:
    """Return the outcome, score and check counts in `task_id` of each scored run of `corpus` that has the round.

    The counts `failed` and `required` are NaN for a round that crashed, may lack checks, or is missing and counted as
    failed, and for a run that records only outcomes.
    """
    matrix = _select_scored_runs(context, corpus)
    column = _find_columns(matrix, [task_id])[0]
    failed_count = matrix.failed_count.select(slice(None), column)
    has_counts = np.array([entry.grading.verdicts.detail != "outcomes" for entry in matrix.entries], bool)
    has_counts &= np.array([task_id in entry.grading.task_ids for entry in matrix.entries], bool)
    has_counts &= (matrix.crashed[:, column] == 0) & np.isfinite(failed_count.high)
    columns = {
        "model": matrix.names,
        "outcome": compute_outcome_names(matrix)[:, column],
        **matrix.score.select(slice(None), column).to_columns("score"),
        **failed_count.keep_where(has_counts).to_columns("failed"),
        "required": np.where(has_counts, matrix.required_count[:, column], np.nan),
    }
    columns = {key: values[matrix.present[:, column]] for key, values in columns.items()}
    display_keys = ["model", "outcome", "score", "failed", "required"]
    return ResultTable("round_outcomes", title, to_columns({**columns, "task_id": task_id}), display_keys)
