"""Verify downloaded specs and published runs against the bundled figures."""

from dataclasses import replace
from pathlib import Path

from clash_core.errors import InputError
from clash_core.formatting import format_count
from clash_core.reference import facts
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.reference.release import get_bundled_release
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import load_paths
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.scorer import Scorer
from clash_core.scoring.verdicts import Role, Verdict
from clash_core.specs.inventory import describe_v8_mismatch
from clash_core.specs.spec import Spec

_TOLERANCE_POINTS = 0.051  # published percentages have one decimal


def load_verified_spec(path: Path, task_id: str) -> Spec:
    """Return the spec at `path` if it has `task_id` and passes the v8 test. Its text is not verified.

    Raise `InputError` otherwise.
    """
    collection = _load_strictly(path)
    if [spec.task_id for spec in collection.specs] != [task_id]:
        raise InputError(f"It is not the spec of {task_id}.", "wrong_spec")
    if reason := describe_v8_mismatch(collection.specs):
        raise InputError(reason, "not_v8")
    return collection.specs[0]


def load_verified_run(directory: Path, model: str) -> Grading:
    """Return the run in `directory`, with the name `model` and the id "published MODEL".

    Raise `InputError` unless `directory` has exactly one run, of all v8 rounds, with the published Pass Rates, Mean
    Score and per-round counts of passed checks (where bundled).
    """
    gradings = _load_strictly(directory).gradings
    if len(gradings) != 1:
        raise InputError(f"It contains {format_count(len(gradings), 'run')}, not one.", "wrong_run_count")
    grading = gradings[0]
    round_count = len(get_v8_corpus().task_id)
    if grading.fit != CorpusFit.V8 or len(grading.rounds) != round_count:
        reason = grading.no_audit_reason or f"It has {len(grading.rounds)} of the {round_count} rounds."
        raise InputError(reason, "not_v8")
    scorer = Scorer([grading])
    _verify_pass_rates(scorer, model)
    _verify_round_counts(grading, model)
    _verify_mean_score(scorer, model)
    config = replace(grading.run.config, model=model, name_source="")
    return grading.with_run(replace(grading.run, id=f"published {model}", name=model, config=config), model)


def _load_strictly(path: Path) -> RunCollection:
    """Return the runs and specs at `path`, and raise the first error if any file fails to load."""
    collection = load_paths([path])
    if errors := collection.load_report.errors:
        raise InputError(errors[0].message, errors[0].code, errors[0].location)
    return collection


def _verify_pass_rates(scorer: Scorer, model: str) -> None:
    """Raise `InputError` unless the Pass Rate under every named policy is the one published for `model`."""
    for policy_name, sensitivity in get_bundled_release().sensitivity.items():
        actual = 100 * scorer.compute_outcomes(get_named_policy(policy_name)).passed.exact.mean()
        expected = sensitivity.pass_percent[model]
        if not abs(actual - expected) <= _TOLERANCE_POINTS:  # also true for NaN
            message = f"It passes {actual:.1f}% under “{POLICIES[policy_name].title}”, and the audit gives {expected}%."
            raise InputError(message, "pass_rate_mismatch")


def _verify_round_counts(grading: Grading, model: str) -> None:
    """Raise `InputError` unless each round of `grading` passes as many required checks as bundled for `model`.

    Nothing is compared for `facts.RERUN_MODEL`: upstream ran it twice, and only its first run's counts are bundled.
    """
    published = next((bundled for bundled in get_bundled_gradings() if bundled.name == model), None)
    if published is None:
        return
    mismatch_count = int((_count_passed_checks(published) != _count_passed_checks(grading)).sum())
    if mismatch_count:
        rounds = format_count(mismatch_count, "round")
        message = f"Its count of passed required checks differs from the published one in {rounds}."
        raise InputError(message, "round_count_mismatch")


def _verify_mean_score(scorer: Scorer, model: str) -> None:
    """Raise `InputError` unless the Mean Score under the default policy is the leaderboard's for `model`."""
    actual = 100 * scorer.compute_outcomes(get_named_policy()).score.exact.mean()
    expected = float(facts.get_leaderboard_row(model)["mean_score"])
    if not abs(actual - expected) <= _TOLERANCE_POINTS:  # also true for NaN
        message = f"Its Mean Score is {actual:.1f}%, and the leaderboard gives {expected}%."
        raise InputError(message, "mean_score_mismatch")


def _count_passed_checks(grading: Grading) -> Array:
    """Return the number of passed required checks in each round of `grading`."""
    checks = grading.checks
    return grading.verdicts.count_checks((checks.role == Role.REQUIRED) & (checks.verdict == Verdict.PASS))
