"""Identify the run that a harness summary describes, from its pass counts and mean scores alone."""

from collections.abc import Sequence

import numpy as np

from clash_core.errors import InputError
from clash_core.formatting import format_list
from clash_core.io.parsed_files import RunSummary, SummaryTotals
from clash_core.runs.relations import is_known_to_differ
from clash_core.scoring import task_ids
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import Run
from clash_core.scoring.verdicts import Rounds

# Many models share a pass count, or a mean of exactly 0 or 1, so only a mean between those is evidence of identity.
_MIN_FRACTIONAL_SCENARIOS = 3
# The harness rounds the run's mean score to four decimal places, and each scenario's to three.
_RUN_TOLERANCE = 0.5e-4 + 1e-9
_SCENARIO_TOLERANCE = 0.5e-3 + 1e-9
_ADVICE = "Nothing was changed. Add it together with its episode files."


def find_summarized_run(summary: RunSummary, gradings: Sequence[Grading]) -> Run:
    """Return the run of the only one of `gradings` whose episodes reproduce the figures of `summary`.

    Raise `InputError` if none or several match, if `summary` names no model, or if too few of its scenarios have a mean
    score strictly between 0 and 1.
    """
    label = summary.source.label
    if not summary.model:
        raise InputError(f"{label} names no model. Nothing was changed.", "summary_without_model", label)
    fractional_count = sum(0 < totals.mean_score < 1 for totals in summary.scenarios.values())
    if fractional_count < _MIN_FRACTIONAL_SCENARIOS:
        message = f"{label} has too few scenario scores to identify a run. {_ADVICE}"
        raise InputError(message, "summary_too_short", label)
    matches = [grading for grading in gradings if _matches_summary(grading, summary)]
    if not matches:
        message = f"{label} matches the pass counts and scores of no loaded run. {_ADVICE}"
        raise InputError(message, "summary_matches_no_run", label)
    if len(matches) > 1:
        names = format_list([grading.name for grading in matches], 5)
        raise InputError(f"{label} matches several runs: {names}. {_ADVICE}", "summary_matches_several_runs", label)
    return matches[0].run


def _matches_summary(grading: Grading, summary: RunSummary) -> bool:
    """Return whether `grading` reproduces the run totals and every scenario's totals in `summary`.

    It is False if `summary` lacks a run total, or if `grading` has no episodes or is known to have another judge.
    """
    if summary.pass_count is None or summary.round_count is None or summary.mean_score is None:
        return False
    if not grading.run.episodes or is_known_to_differ(grading.judge, summary.judge):
        return False
    rounds = grading.rounds
    run_totals = SummaryTotals(summary.pass_count, summary.round_count, summary.mean_score)
    if not _matches_totals(rounds, run_totals, _RUN_TOLERANCE):
        return False
    scenarios = np.array([task_ids.get_scenario(task_id) for task_id in rounds.task_id])
    return all(
        _matches_totals(rounds.take(np.flatnonzero(scenarios == scenario)), totals, _SCENARIO_TOLERANCE)
        for scenario, totals in summary.scenarios.items()
    )


def _matches_totals(rounds: Rounds, totals: SummaryTotals, tolerance: float) -> bool:
    """Return whether the recorded results of `rounds` give `totals`, with the mean score within `tolerance`.

    It is False if `rounds` is empty, or if one of them has no recorded result.
    """
    return bool(
        0 < len(rounds) == totals.round_count
        and rounds.recorded_success.sum() == totals.pass_count
        and abs(rounds.recorded_score.mean() - totals.mean_score) <= tolerance
    )
