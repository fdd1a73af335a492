"""The table of one run's rounds, with their outcomes and failed checks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clash_core.analysis import check_descriptions
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import find_failed_checks
from clash_core.analysis.outcomes import compute_outcome_names
from clash_core.analysis.published import published_models
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.sample_estimates import describe_estimate
from clash_core.analysis.scores.flips import find_flipped_rounds
from clash_core.errors import InputError
from clash_core.formatting import format_count, format_list
from clash_core.scoring.grading import Grading

# The title of each filter, by its value in a link.
FILTERS = {"behind": "This run fails, most published models pass", "flipped": "The policy flips it"}
SHOWN_OUTCOMES = ("failed", "crashed", "undecided", "passed")
_MAX_KIND_LENGTH = 40


def build_run_rounds_table(
    context: AnalysisContext, grading: Grading, outcomes: Sequence[str] = (), filters: Sequence[str] = ()
) -> ResultTable:
    """Return the rounds of `grading` that have one of `outcomes` (default: any) and match all `filters`.

    `filters` are keys of `FILTERS`. Rows are in the order of `SHOWN_OUTCOMES`, then by descending number of published
    models that pass the round. A sample's summary starts with its estimate. Raise `InputError` if `grading` cannot be
    scored under the settings of `context`.
    """
    context = context.isolate_grading(grading)
    matrix = context.matrix
    run_name = matrix.names[0]
    if unscored_reason := matrix.entries[0].unscored_reason:
        raise InputError(f"{run_name}: {unscored_reason}", "unscored_run", run_name)

    pass_counts, model_count = published_models.count_passes_by_round()
    published_passes = np.full(len(matrix.task_id), np.nan)
    if grading.is_v8:
        published_passes = matrix.map_v8_values(pass_counts.astype(float), np.nan)
    outcome_names = compute_outcome_names(matrix)[0]
    filter_masks = {
        "behind": (matrix.passed.high[0] == 0) & (published_passes > model_count / 2),
        "flipped": find_flipped_rounds(context)[0],
    }
    is_selected = np.zeros(len(matrix.task_id), bool)
    is_selected[matrix.round_columns[grading]] = True
    is_selected &= np.isin(outcome_names, outcomes or SHOWN_OUTCOMES)
    for name in filters:
        is_selected &= filter_masks[name]

    selected_columns = np.flatnonzero(is_selected)
    outcome_order = np.array([SHOWN_OUTCOMES.index(name) for name in outcome_names[selected_columns]])
    selected_columns = selected_columns[np.lexsort((-np.nan_to_num(published_passes[selected_columns]), outcome_order))]
    failed_checks = describe_failed_checks(context, grading)
    columns = to_columns(
        {
            "model": run_name,
            "task_id": matrix.task_id[selected_columns],
            "outcome": outcome_names[selected_columns],
            "failed_checks": [failed_checks.get(task_id, "") for task_id in matrix.task_id[selected_columns]],
            "flipped": filter_masks["flipped"][selected_columns],
            "published_passes": published_passes[selected_columns],
        }
    )

    display_keys = ["task_id", "outcome", "failed_checks"]
    notes = []
    if columns["flipped"].any():
        display_keys.append("flipped")
    if grading.is_v8:
        display_keys.append("published_passes")
        notes.append(f"The {model_count} audited models are counted as published.")
    counts = [f"{count:,} {name}" for name in SHOWN_OUTCOMES if (count := (columns["outcome"] == name).sum())]
    summary = (
        f"{format_count(len(selected_columns), 'round')} of {run_name}: {format_list(counts, 4)}." if counts else ""
    )
    if matrix.is_sample[0]:
        summary = f"{describe_estimate(matrix, 0, context.settings.policy)} {summary}".strip()
    return ResultTable("run_rounds", "Rounds", columns, display_keys, notes, summary)


def describe_failed_checks(context: AnalysisContext, grading: Grading) -> dict[str, str]:
    """Return the failed required checks of each round of `grading` by task id, as in "message #1 #3, report #4".

    Checks that the policy of `context` excludes do not count. Rounds with no failed check are omitted, as are all
    rounds if `grading` has no per-check verdicts.
    """
    if not grading.has_check_verdicts:
        return {}
    checks = grading.checks
    rows = np.flatnonzero(find_failed_checks(context, grading))
    task_ids = grading.rounds.task_id[checks.round[rows]].tolist()
    indices_by_task: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for task_id, check_index, name in zip(
        task_ids, checks.index[rows].tolist(), checks.name[rows].tolist(), strict=True
    ):
        kind = check_descriptions.describe_kind(name)[:_MAX_KIND_LENGTH]
        indices_by_task[task_id].setdefault(kind, []).append(f"#{check_index}")
    return {
        task_id: ", ".join(f"{kind} {' '.join(indices)}" for kind, indices in indices_by_kind.items())
        for task_id, indices_by_kind in indices_by_task.items()
    }
