"""Uses task specs as the inventory of a run: which checks each round has, and each check's role and name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import families, task_ids
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.corpus_fit import build_grading
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import Run, RunConfig
from clash_core.scoring.verdicts import ROLE_NAMES, Checks, Role, Rounds, Verdicts
from clash_core.specs.spec import Spec


def apply_specs(verdicts: Verdicts, spec_sets: Sequence[Mapping[str, Spec]]) -> tuple[Verdicts, dict[str, Spec]]:
    """Return `verdicts` with the roles, names and missing checks of their specs, and the specs used, by task id.

    Each of `spec_sets` is keyed by short task id. Corpora share task ids, so a set is used only if it contradicts no
    row of `verdicts`. Earlier sets take precedence. Crashed rounds and verdicts without per-check detail get no specs.
    Verdicts read from episodes get specs but stay unchanged, since they already list all their checks.
    """
    if verdicts.detail != "checks" or not len(verdicts.checks):
        return verdicts, {}
    rounds = verdicts.rounds
    specs_by_row: dict[int, Spec] = {}
    for spec_set in spec_sets:
        candidates = (spec_set.get(task_ids.strip_prefix(task_id)) for task_id in rounds.task_id)
        matches = {row: spec for row, spec in enumerate(candidates) if spec and not rounds.crashed[row]}
        if _are_specs_consistent(rounds, verdicts.checks, matches):
            specs_by_row = matches | specs_by_row
    specs_by_task_id = {rounds.task_id[row]: spec for row, spec in specs_by_row.items()}
    if specs_by_row and verdicts.listed_by != "episodes":
        verdicts = _complete_verdicts(verdicts, specs_by_row)
    return verdicts, specs_by_task_id


def build_empty_verdicts(specs: Sequence[Spec]) -> Verdicts:
    """Return the rounds and checks of `specs`, in order and with unknown verdicts. Their task ids must be distinct."""
    ids = to_string_array([spec.task_id for spec in specs])
    check_counts = np.array([len(spec.checks) for spec in specs])
    rounds = Rounds.create(ids, get_v8_corpus().get_positions(ids), check_count=check_counts)
    return Verdicts(rounds, _build_spec_checks(dict(enumerate(specs))))


def describe_v8_mismatch(specs: Iterable[Spec]) -> str:
    """Return why `specs` fail the v8 test, or "" if they pass or there are none. Their task ids must be distinct."""
    sorted_specs = sorted(specs, key=lambda spec: spec.task_id)
    if not sorted_specs:
        return ""
    grading = build_grading(Run("", "", RunConfig()), "", build_empty_verdicts(sorted_specs), get_v8_corpus())
    return grading.no_audit_reason


def is_spec_consistent(grading: Grading, spec: Spec) -> bool:
    """Return whether `spec` contradicts no check of its round in `grading`, which must have that round.

    True if `grading` has no per-check verdicts for that round.
    """
    check_rows = np.array(grading.get_check_rows(spec.task_id), np.intp)
    if not len(check_rows) or not grading.has_check_verdicts:
        return True
    round_row = grading.get_round_row(spec.task_id)
    return _are_specs_consistent(grading.rounds, grading.checks.take(check_rows), {round_row: spec})


def _complete_verdicts(verdicts: Verdicts, specs_by_row: dict[int, Spec]) -> Verdicts:
    """Return `verdicts` with the roles, names, families and check counts of `specs_by_row`, keyed by round row.

    The specs also supply the weights that `verdicts` does not state, and its missing checks, with unknown verdicts.
    """
    checks = verdicts.checks
    spec_checks = _build_spec_checks(specs_by_row)
    covered_rows = np.flatnonzero(np.isin(checks.round, list(specs_by_row)))
    spec_rows = _find_spec_rows(spec_checks, checks.take(covered_rows))
    columns = {name: np.array(getattr(checks, name)) for name in ("role", "name", "family")}
    for name, column in columns.items():
        column[covered_rows] = getattr(spec_checks, name)[spec_rows]
    weights = np.array(checks.weight)
    stated_weights = weights[covered_rows]
    weights[covered_rows] = np.where(np.isnan(stated_weights), spec_checks.weight[spec_rows], stated_weights)
    missing_checks = spec_checks.take(np.setdiff1d(np.arange(len(spec_checks)), spec_rows))
    all_checks = Checks.concatenate([replace(checks, weight=weights, **columns), missing_checks])
    check_counts = np.array(verdicts.rounds.check_count)
    check_counts[list(specs_by_row)] = [len(spec.checks) for spec in specs_by_row.values()]
    return replace(verdicts, rounds=replace(verdicts.rounds, check_count=check_counts), checks=all_checks.sort_rows())


def _build_spec_checks(specs_by_row: dict[int, Spec]) -> Checks:
    """Return all checks of the specs, with unknown verdicts. `specs_by_row` is keyed by row in `Rounds`."""
    round_rows = sorted(specs_by_row)
    check_ids = [(row, index) for row in round_rows for index in range(len(specs_by_row[row].checks))]
    checks = [specs_by_row[row].checks[index] for row, index in check_ids]
    return Checks.create(
        np.array([row for row, _ in check_ids], np.intp),
        np.array([index for _, index in check_ids], np.intp),
        role=np.array([ROLE_NAMES.index(check.role) for check in checks], np.int8),
        weight=np.array([check.weight for check in checks], float),
        name=to_string_array([check.name for check in checks]),
        family=np.array([families.classify_check(check.name) for check in checks], np.int8),
    )


def _find_spec_rows(spec_checks: Checks, checks: Checks) -> Array:
    """Return the row in `spec_checks`, a result of `_build_spec_checks`, of each of `checks`. All must be in it."""
    return np.asarray(np.searchsorted(spec_checks.round, checks.round) + checks.index)


def _are_specs_consistent(rounds: Rounds, checks: Checks, specs_by_row: dict[int, Spec]) -> bool:
    """Return whether the specs agree with every check count, index, role and family that their rounds state.

    Families are compared only if the checks have the harness's names.
    """
    spec_counts = np.full(len(rounds), -1)
    spec_counts[list(specs_by_row)] = [len(spec.checks) for spec in specs_by_row.values()]
    if ((spec_counts >= 0) & (rounds.check_count >= 0) & (spec_counts != rounds.check_count)).any():
        return False
    covered_checks = checks.take(np.flatnonzero(spec_counts[checks.round] >= 0))
    if (covered_checks.index >= spec_counts[covered_checks.round]).any():
        return False
    spec_checks = _build_spec_checks(specs_by_row)
    spec_rows = _find_spec_rows(spec_checks, covered_checks)
    role_differs = (covered_checks.role != Role.UNSTATED) & (covered_checks.role != spec_checks.role[spec_rows])
    is_named = covered_checks.family != Family.UNNAMED
    family_differs = is_named & (covered_checks.family != spec_checks.family[spec_rows])
    return not (role_differs.any() or (families.has_harness_names(checks.family) and family_differs.any()))
