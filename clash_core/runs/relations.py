"""Classify how two gradings relate. One rule serves every input format.

An export is a verdict table that this program wrote. A backend mode is the implementation of the environment that a
round ran in.
"""

from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from clash_core.runs.run_paths import split_run_path
from clash_core.scoring.arrays import Array
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import SETTING_NAMES, RunConfig
from clash_core.scoring.verdicts import Role, Verdict, Verdicts

_MIN_MATCHING_CODE_CHECKS = 30  # two runs of an agent hardly ever agree on this many code-graded checks
_MIN_CODE_CHECKS_PER_VERDICT = 5  # but they do agree if nearly all of those pass, or nearly all fail
_DURATION_TOLERANCE_SECONDS = 0.01  # allows for rounding


class Relation(Enum):
    """How two gradings relate."""

    COPIES = auto()  # the same verdicts on the same episodes
    GRADINGS = auto()  # different gradings of the same episodes
    RETRY = auto()  # one resumes or retries the other
    SEPARATE = auto()  # independent runs; `grouping` decides whether they are repeats


def classify_relation(a: Grading, b: Grading) -> Relation:
    """Return how `a` and `b` relate, judged by their labels, verdicts and episode durations.

    Gradings with one run id are `GRADINGS`. Otherwise a different model, `is_v8`, backend mode, `config.repeat` or
    setting makes them `SEPARATE`, as does too little evidence for any other relation. The exception is that equal
    verdicts and durations are `COPIES` even if a setting other than the effort differs.
    """
    config_a = a.run.config
    config_b = b.run.config
    if a.run.id == b.run.id:
        return Relation.GRADINGS
    if config_a.model != config_b.model or a.is_v8 != b.is_v8 or _backend_modes_differ(a, b):
        return Relation.SEPARATE
    judges_differ = is_known_to_differ(a.judge, b.judge)
    repeats_differ = is_known_to_differ(config_a.repeat, config_b.repeat)
    settings_differ = has_conflicting_settings(config_a, config_b)
    if has_same_verdicts(a, b) and not repeats_differ and not judges_differ:
        if lacks_identity_evidence(a, b):
            return Relation.SEPARATE
        # Upstream stores some runs under two settings; their durations show them to be the same episodes.
        is_stored_twice = _has_same_durations(a, b) and not is_known_to_differ(config_a.effort, config_b.effort)
        return Relation.COPIES if is_stored_twice or not settings_differ else Relation.SEPARATE
    if settings_differ:
        return Relation.SEPARATE
    if not repeats_differ and _grades_same_episodes(a, b, judges_differ=judges_differ):
        return Relation.GRADINGS
    second_opinions_differ = a.verdicts.second_opinion != b.verdicts.second_opinion
    if judges_differ or second_opinions_differ or config_a.name_source != config_b.name_source:
        return Relation.SEPARATE
    if not repeats_differ and (is_retry(a.verdicts, b.verdicts) or is_retry(b.verdicts, a.verdicts)):
        return Relation.RETRY
    return Relation.SEPARATE


def lacks_identity_evidence(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b` take their model name from different paths and have no episode duration in common.

    Such a name, like that of `gpt/verdicts.csv` and `claude/verdicts.csv`, does not identify a model.
    """
    if not is_known_to_differ(a.run.config.name_source, b.run.config.name_source):
        return False
    rows_a, rows_b = _find_shared_rounds(a, b)
    durations = a.rounds.seconds[rows_a]
    return not ((durations > 0) & (abs(durations - b.rounds.seconds[rows_b]) <= _DURATION_TOLERANCE_SECONDS)).any()


def is_anonymous_copy(anonymous: Grading, named: Grading) -> bool:
    """Return whether `anonymous` contains the episodes of `named`, but without a file that states the model.

    Each must be read from episodes or from an export, and not from the same export. Their verdicts, check names and
    episode durations must be equal, and the durations must vary. No known label may differ, and `named` must have
    episodes and token usage if `anonymous` does.
    """
    first = anonymous.parsed_run
    second = named.parsed_run
    if not first.config.name_source or second.config.name_source:
        return False
    if not all(parsed_run.episodes or parsed_run.exported_from for parsed_run in (first, second)):
        return False
    if first.exported_from and first.inputs == second.inputs:
        return False
    if (first.episodes and not second.episodes) or (first.usage and not second.usage):
        return False
    labels = [(getattr(first.config, name), getattr(second.config, name)) for name in ("repeat", *SETTING_NAMES)]
    labels.append((first.judge, second.judge))
    if any(is_known_to_differ(*pair) for pair in labels):
        return False
    return (
        anonymous.verdicts.second_opinion == named.verdicts.second_opinion
        and has_same_verdicts(anonymous, named)
        and np.array_equal(anonymous.checks.name, named.checks.name)
        and _has_same_durations(anonymous, named)
        and len(np.unique(named.rounds.seconds)) > 1
    )


def is_known_to_differ(first: str, second: str) -> bool:
    """Return whether the labels `first` and `second` are both known, that is not empty, and differ."""
    return bool(first and second and first != second)


def has_conflicting_settings(first: RunConfig, second: RunConfig) -> bool:
    """Return whether `first` and `second` both state a setting in `SETTING_NAMES`, with different values.

    For `variant`, the field for all other settings, an empty value also differs from a stated one.
    """
    pairs = ((getattr(first, name), getattr(second, name)) for name in SETTING_NAMES)
    return first.variant != second.variant or any(is_known_to_differ(*pair) for pair in pairs)


def is_retry(first: Verdicts, second: Verdicts) -> bool:
    """Return whether `second` has only rounds that `first` lacks, crashed on, or failed with a provider error."""
    return set(first.rounds.task_id[~first.retryable].tolist()).isdisjoint(second.rounds.task_id.tolist())


def get_recorded_gradings(gradings: Iterable[Grading]) -> dict[str, Grading]:
    """Return each run's first grading among `gradings`, by run id and in no particular order.

    It is a second opinion only if the run has no other grading.
    """
    recorded_first = sorted(gradings, key=lambda grading: bool(grading.verdicts.second_opinion))
    return {grading.run.id: grading for grading in reversed(recorded_first)}


def has_same_verdicts(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b` have equal verdicts and no sign of different episodes, such as other durations."""
    return a.verdicts.fingerprint == b.verdicts.fingerprint and not _episodes_differ(a, b)


def has_same_episodes(a: Grading, b: Grading) -> bool | None:
    """Return whether `a` and `b` grade the same episodes, or None if their files lack the evidence.

    One must have all the rounds of the other. Equal durations that vary between rounds give True. Otherwise, being
    labeled as repeats or differing in a code-graded check gives False. Equal code-graded checks give True if enough of
    them pass and enough fail.
    """
    if not (a.task_ids <= b.task_ids or b.task_ids <= a.task_ids) or _episodes_differ(a, b):
        return False
    if a.task_ids == b.task_ids and _has_same_durations(a, b) and len(np.unique(a.rounds.seconds)) > 1:
        return True
    if _are_labeled_as_repeats(a, b):
        return False
    rows_a, rows_b = find_shared_checks(a, b)
    is_named = (a.checks.family[rows_a] != Family.UNNAMED) | (b.checks.family[rows_b] != Family.UNNAMED)
    is_code_graded = is_named & ~a.is_judged[rows_a] & ~b.is_judged[rows_b]
    code_verdicts = a.checks.verdict[rows_a[is_code_graded]]
    if (code_verdicts != b.checks.verdict[rows_b[is_code_graded]]).any():
        return False
    pass_count = int((code_verdicts == Verdict.PASS).sum())
    has_both_verdicts = min(pass_count, len(code_verdicts) - pass_count) >= _MIN_CODE_CHECKS_PER_VERDICT
    return True if has_both_verdicts and len(code_verdicts) >= _MIN_MATCHING_CODE_CHECKS else None


def find_shared_checks(a: Grading, b: Grading) -> tuple[Array, Array]:
    """Return the row indices, in `a` and in `b`, of the non-diagnostic checks that have a verdict in both."""
    round_rows_a, round_rows_b = _find_shared_rounds(a, b)
    rows_a, keys_a = _index_decided_checks(a, round_rows_a)
    rows_b, keys_b = _index_decided_checks(b, round_rows_b)
    _, shared_a, shared_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
    return rows_a[shared_a], rows_b[shared_b]


def is_lightly_edited(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b` have the same rounds, and differ in under 1% of their `find_shared_checks`.

    It is False if `_episodes_differ`. Two runs of an agent differ in far more verdicts than anyone corrects in a
    spreadsheet.
    """
    if a.task_ids != b.task_ids or _episodes_differ(a, b):
        return False
    rows_a, rows_b = find_shared_checks(a, b)
    return bool((a.checks.verdict[rows_a] != b.checks.verdict[rows_b]).sum() * 100 < len(rows_a))


def _find_shared_rounds(a: Grading, b: Grading) -> tuple[Array, Array]:
    """Return the row indices, in `a` and in `b`, of the rounds that both have."""
    if a.task_ids == b.task_ids:  # rounds are sorted by task id, and intersecting strings is slow
        rows = np.arange(len(a.rounds))
        return rows, rows
    _, rows_a, rows_b = np.intersect1d(a.rounds.task_id, b.rounds.task_id, assume_unique=True, return_indices=True)
    return rows_a, rows_b


def _index_decided_checks(grading: Grading, round_rows: Array) -> tuple[Array, Array]:
    """Return the row indices and keys of the non-diagnostic checks with a verdict in the rounds at `round_rows`.

    A key packs the round's index within `round_rows` and the check's index into one integer.
    """
    checks = grading.checks
    round_indices = np.full(len(grading.rounds), -1)
    round_indices[round_rows] = np.arange(len(round_rows))
    is_decided = (checks.verdict != Verdict.UNKNOWN) & (checks.role != Role.DIAGNOSTIC) & grading.has_check_verdicts
    rows = np.flatnonzero(is_decided & (round_indices[checks.round] >= 0))
    keys = round_indices[checks.round] << 32 | checks.index
    return rows, keys[rows]


def _grades_same_episodes(a: Grading, b: Grading, *, judges_differ: bool) -> bool:
    """Return whether `a` and `b` count as gradings of one run. Unless `judges_differ`, they need the same rounds.

    If `has_same_episodes` returns None, they do only if `judges_differ` and `lacks_identity_evidence` is false.
    """
    if not judges_differ and a.task_ids != b.task_ids:  # a smoke test could match a subset of the rounds
        return False
    is_same = has_same_episodes(a, b)
    if is_same is None:
        return judges_differ and not lacks_identity_evidence(a, b)
    return is_same


def _are_labeled_as_repeats(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b` are marked as repeats: by different `config.repeat` values, a group or their paths.

    The group is one that the user put both in, or that one exported table states for both. The paths must differ only
    in their repeat label (`m/run1` and `m/run2`), and the models must be equal unless both are named after their path.
    Groups and paths are ignored if the judges differ or either is a second opinion, which may be stored anywhere.
    """
    if is_known_to_differ(a.run.config.repeat, b.run.config.repeat):
        return True
    if is_known_to_differ(a.judge, b.judge) or a.verdicts.second_opinion or b.verdicts.second_opinion:
        return False
    if a.run.group and a.run.group == b.run.group:
        return True
    first = a.parsed_run
    second = b.parsed_run
    if first.exported_group and first.exported_group == second.exported_group and first.inputs == second.inputs:
        return True
    are_named_by_path = first.config.name_source and second.config.name_source
    if first.config.model != second.config.model and not are_named_by_path:
        return False
    path_a = split_run_path(first.origin)
    path_b = split_run_path(second.origin)
    return path_a.configuration == path_b.configuration and is_known_to_differ(path_a.repeat_label, path_b.repeat_label)


def _episodes_differ(a: Grading, b: Grading) -> bool:
    """Return whether a shared round is known to differ in step count, duration, backend mode or crash."""
    rows_a, rows_b = _find_shared_rounds(a, b)
    differs = abs(a.rounds.steps[rows_a] - b.rounds.steps[rows_b]) > 0  # unlike !=, False for NaN
    differs |= abs(a.rounds.seconds[rows_a] - b.rounds.seconds[rows_b]) > _DURATION_TOLERANCE_SECONDS
    modes_a = a.rounds.backend_mode[rows_a]
    modes_b = b.rounds.backend_mode[rows_b]
    differs |= (modes_a != "") & (modes_b != "") & (modes_a != modes_b)
    differs |= a.rounds.crashed[rows_a] != b.rounds.crashed[rows_b]
    return bool(differs.any())


def _backend_modes_differ(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b` both record backend modes, and not the same ones."""
    return bool(a.rounds.backend_modes and b.rounds.backend_modes) and a.rounds.backend_modes != b.rounds.backend_modes


def _has_same_durations(a: Grading, b: Grading) -> bool:
    """Return whether `a` and `b`, which must have the same rounds, record equal durations for all of them."""
    return bool((a.rounds.seconds == b.rounds.seconds).all())
