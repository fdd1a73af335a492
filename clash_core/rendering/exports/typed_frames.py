"""Rounds, checks and steps as DataFrames with nullable dtypes. An unknown value is `pd.NA`, never False or 0."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.outcomes import compute_outcome_names
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.warnings import collect_warnings
from clash_core.errors import Diagnostic
from clash_core.formatting import format_list
from clash_core.runs.trajectories import Episode, visit_episodes
from clash_core.scoring import families
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import find_excluded_checks, is_policy_applicable
from clash_core.scoring.verdicts import ROLE_NAMES, Flag

# Text is an object array with None for unknown. Any other column is numeric, with NaN for unknown.
type _Columns = dict[str, Array]

_TEXT = pd.StringDtype("python")  # shares the loaded strings, and accepts a lone surrogate, unlike Arrow's
_KEY_DTYPES = frozendict(model=_TEXT, group=_TEXT, base_model=_TEXT, task_id=_TEXT)
_ROUND_DTYPES: Mapping[str, Any] = {
    **_KEY_DTYPES,
    **dict.fromkeys(("domain", "outcome"), _TEXT),
    "passed": "boolean",
    **dict.fromkeys(("score", "score_min", "score_max"), "Float64"),
    **dict.fromkeys(("required_checks", "failed_checks"), "Int64"),
    **dict.fromkeys(("sampled", "crashed", "provider_impacted", "compact_fallback"), "boolean"),
    **dict.fromkeys(("steps", "duration_s"), "Float64"),
    **dict.fromkeys(("stop_reason", "error", "backend_mode"), _TEXT),
}
_CHECK_DTYPES: Mapping[str, Any] = {
    **_KEY_DTYPES,
    "check_index": "Int64",
    **dict.fromkeys(("name", "family", "role"), _TEXT),
    **dict.fromkeys(("passed", "excluded"), "boolean"),
    **dict.fromkeys(("score", "weight"), "Float64"),
    **dict.fromkeys(("ok", "judge_invoked"), "boolean"),
    **dict.fromkeys(("pass_votes", "total_votes"), "Int64"),
    "message": _TEXT,
}
_STEP_DTYPES: Mapping[str, Any] = {
    **_KEY_DTYPES,
    "step_index": "Int64",
    **dict.fromkeys(("action", "stdout", "stderr"), _TEXT),
    "exit_code": "Int64",
}
_MAX_EXIT_CODE = 2**53  # a float represents every integer below this


def build_round_frame(context: AnalysisContext) -> pd.DataFrame:
    """Return a row for each round that counts in the score of each grading of `context`, under its policy.

    That includes rounds that the run lacks, if they count as failures. Repeats are never averaged.
    `.attrs["warnings"]` has the warnings on the scores.
    """
    context = context.replace_settings(average_repeats=False)
    matrix = context.matrix
    outcomes = compute_outcome_names(matrix)
    tables = [_build_round_columns(matrix, row, outcomes[row]) for row in range(len(matrix.entries))]
    return _to_frame(tables, _ROUND_DTYPES, collect_warnings(context, matrix))


def build_check_frame(context: AnalysisContext) -> pd.DataFrame:
    """Return a row for each check of each grading of `context`, in the rounds that `context` includes.

    `.attrs["warnings"]` names the gradings that have no rows because they lack per-check verdicts.
    """
    context = context.replace_settings(average_repeats=False)
    entries = context.matrix.entries
    tables = [_build_check_columns(context, entry) for entry in entries if entry.grading.has_check_verdicts]
    omitted_names = [entry.name for entry in entries if not entry.grading.has_check_verdicts]
    return _to_frame(tables, _CHECK_DTYPES, _describe_omitted(omitted_names, "no_checks", "per-check verdicts"))


def build_step_frame(context: AnalysisContext) -> pd.DataFrame:
    """Return a row for each step in the included rounds of `context`. A run with several gradings appears once.

    `.attrs["warnings"]` names the runs that have no rows because their files lack steps, and the rounds whose
    steps are unreadable.
    """
    context = context.replace_settings(average_repeats=False)
    entry_by_run_id: dict[str, MatrixEntry] = {}
    for entry in sorted(context.matrix.entries, key=lambda entry: bool(entry.grading.verdicts.second_opinion)):
        entry_by_run_id.setdefault(entry.grading.run.id, entry)
    entries = entry_by_run_id.values()
    omitted_names = [entry.name for entry in entries if not entry.grading.run.episodes]
    warnings = _describe_omitted(omitted_names, "no_steps", "steps")
    tables = []
    for entry in entries:
        episodes, read_warnings = read_episodes(context, entry.grading)
        tables.append(_build_step_columns(entry, episodes))
        warnings += read_warnings
    return _to_frame(tables, _STEP_DTYPES, warnings)


def read_episodes(context: AnalysisContext, grading: Grading) -> tuple[list[Episode], list[Diagnostic]]:
    """Return (the episodes of the included rounds of `grading`, sorted by task id; warnings about unreadable ones).

    Raise `InputError` if a file has changed since it was loaded, and no longer contains one of them.
    """
    episodes: list[Episode] = []
    task_ids = grading.rounds.task_id[context.find_included_rounds(grading)]
    warnings = visit_episodes(context.get_owning_collection(grading), grading.run, task_ids, episodes.append)
    return sorted(episodes, key=lambda episode: episode.task_id), warnings


def _build_round_columns(matrix: ScoreMatrix, row: int, outcomes: Array) -> _Columns:
    """Return the `_ROUND_DTYPES` columns of the rounds that count in `row` of `matrix`.

    `outcomes` has an outcome name per matrix column. A round that the run lacks and that counts as a failure has the
    outcome "missing". A check count is unknown for a crash, or if the files do not determine it.
    """
    entry = matrix.entries[row]
    grading = entry.grading
    rounds = grading.rounds

    def scatter_rounds(values: Array) -> Array:
        """Return `values` reindexed from the rounds of `grading` to matrix columns, with None or NaN in the rest."""
        scattered = np.full(len(matrix.task_id), None if values.dtype == object else np.nan)
        scattered[matrix.round_columns[grading]] = values
        return scattered

    crashed = scatter_rounds(rounds.crashed)
    has_counts = (crashed == 0) & (grading.verdicts.detail != "outcomes")
    lists_all_checks = scatter_rounds(grading.may_lack_checks) == 0
    columns = {
        "task_id": matrix.task_id,
        "domain": _mask_blank_text(matrix.domain),
        "outcome": _mask_blank_text(
            np.where(matrix.is_scored[row], np.where(np.isnan(crashed), "missing", outcomes), "")
        ),
        "passed": matrix.passed.select(row).exact,
        **matrix.score.select(row).to_columns("score"),
        "required_checks": np.where(has_counts & lists_all_checks, matrix.required_count[row], np.nan),
        "failed_checks": np.where(has_counts, matrix.failed_count.select(row).exact, np.nan),
        "sampled": np.full(len(matrix.task_id), matrix.is_sample[row]),
        "crashed": np.where(np.isnan(matrix.crashed[row]), np.nan, crashed),
        "provider_impacted": scatter_rounds(_mask_unknown_flags(rounds.provider_impacted)),
        "compact_fallback": scatter_rounds(_mask_unknown_flags(rounds.compact_fallback)),
        "steps": scatter_rounds(rounds.steps),
        "duration_s": scatter_rounds(rounds.seconds),
        "stop_reason": scatter_rounds(_mask_blank_text(rounds.stop_reason)),
        "error": scatter_rounds(_mask_blank_text(rounds.error)),
        "backend_mode": scatter_rounds(_mask_blank_text(rounds.backend_mode)),
    }
    return _add_run_columns(entry, {key: values[matrix.present[row]] for key, values in columns.items()})


def _build_check_columns(context: AnalysisContext, entry: MatrixEntry) -> _Columns:
    """Return the `_CHECK_DTYPES` columns of the checks of `entry` in the rounds that `context` includes.

    `excluded` is unknown if the policy does not apply to `entry`, and the votes are unknown if none are recorded.
    """
    grading = entry.grading
    checks = grading.checks
    policy = context.settings.policy
    pass_votes, total_votes = np.where(checks.votes[1] > 0, checks.votes, np.nan)
    columns = {
        "task_id": grading.rounds.task_id[checks.round],
        "check_index": checks.index,
        "name": _mask_blank_text(checks.name),
        "family": _mask_blank_text(to_string_array(families.KEYS))[checks.family],
        "role": to_string_array(ROLE_NAMES)[checks.role],
        "passed": _mask_unknown_flags(checks.verdict),
        "excluded": np.where(is_policy_applicable(policy, grading), find_excluded_checks(grading, policy), np.nan),
        "score": checks.score,
        "weight": checks.weight,
        "ok": _mask_unknown_flags(checks.ok),
        "judge_invoked": _mask_unknown_flags(checks.judge_invoked),
        "pass_votes": pass_votes,
        "total_votes": total_votes,
        "message": _mask_blank_text(checks.message),
    }
    is_included = context.find_included_rounds(grading)[checks.round]
    return _add_run_columns(entry, {key: values[is_included] for key, values in columns.items()})


def _build_step_columns(entry: MatrixEntry, episodes: Sequence[Episode]) -> _Columns:
    """Return the `_STEP_DTYPES` columns of the `episodes` of `entry`. An exit code of ±2**53 or beyond is NaN."""
    steps = [step for episode in episodes for step in episode.steps]
    exit_codes = [step.exit_code if abs(step.exit_code or 0) < _MAX_EXIT_CODE else None for step in steps]
    columns = {
        "task_id": to_string_array([episode.task_id for episode in episodes for _ in episode.steps]),
        "step_index": np.array([index for episode in episodes for index in range(len(episode.steps))], int),
        "action": to_string_array([step.action for step in steps]),
        "stdout": to_string_array([step.stdout for step in steps]),
        "stderr": to_string_array([step.stderr for step in steps]),
        "exit_code": np.array(exit_codes, float),
    }
    return _add_run_columns(entry, columns)


def _add_run_columns(entry: MatrixEntry, columns: _Columns) -> _Columns:
    """Return `columns` with the constant columns `model`, `group` and `base_model` of `entry` added."""
    labels = {"model": entry.name, "group": entry.group or entry.name, "base_model": entry.model or None}
    row_count = len(columns["task_id"])
    return columns | {key: np.broadcast_to(to_string_array(label), row_count) for key, label in labels.items()}


def _mask_blank_text(texts: Array) -> Array:
    """Return `texts` with None for each empty string."""
    return np.where(texts == "", to_string_array(None), texts)


def _mask_unknown_flags(flags: Array) -> Array:
    """Return the `Flag` or `Verdict` codes `flags` as 0, 1 or NaN."""
    return np.where(flags == Flag.UNKNOWN, np.nan, flags)


def _describe_omitted(names: Sequence[str], code: str, content: str) -> list[Diagnostic]:
    """Return a list of one warning with `code`, that the files of the runs `names` lack `content`, or [] if none do."""
    return [Diagnostic(code, f"The files of {format_list(names)} have no {content}.")] if names else []


def _to_frame(tables: Sequence[_Columns], dtypes: Mapping[str, Any], warnings: Sequence[str]) -> pd.DataFrame:
    """Return the rows of all `tables` in the columns and types of `dtypes`, with `warnings` in `.attrs`."""
    columns = {
        key: pd.array(np.concatenate([table[key] for table in tables] or [np.empty(0)]), dtype=dtype)
        for key, dtype in dtypes.items()
    }
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {"warnings": list(warnings)}
    return frame
