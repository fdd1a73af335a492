"""Synthetic runs with the shape of real ones, for the built-in example, tests and benchmarks."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from clash_core.io.diagnostics import LoadReport
from clash_core.io.harness.graded_rounds import CheckResult, GradedRound, build_run_verdicts
from clash_core.io.tabular.csv_writer import format_csv
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.release import get_bundled_release
from clash_core.runs.collection import RunCollection
from clash_core.scoring import families
from clash_core.scoring.families import Family
from clash_core.scoring.run import ParsedRun, RunConfig
from clash_core.scoring.verdicts import Flag

MODELS = {"Synthetic careful": 0.95, "Synthetic steady": 0.7, "Synthetic hasty": 0.1}  # the skill by model name

SYNTHETIC_VARIANT = "invented"  # marks a synthetic run, also after a rename or an export

# Check names, as the harness records them.
_ASSET = "effect:assets_accessed field_contains"
_PROTOCOL = "effect:approval_granted any_field_equals"
_MESSAGE = families.NAMES[Family.MESSAGE]
_REPORT = families.NAMES[Family.FILE_CONTENT]
_LITERAL = families.NAMES[Family.LITERAL]

_SEED = 600
_CRASH_PROBABILITY = 0.004
_SPLIT_VOTE_MARGIN = 0.06


class SyntheticCheck(NamedTuple):
    """The definition of one check of a synthetic round."""

    name: str
    is_required: bool
    difficulty: float  # the skill at which a model passes it half of the time; mostly from -3 to 3


@cache
def generate_check_layouts() -> list[list[SyntheticCheck]]:
    """Return the synthetic checks of each v8 round, by position. The result is deterministic.

    Only the number of required checks, and the indices and names of the flagged checks, derive from the real rounds.
    """
    corpus = get_v8_corpus()
    random = np.random.default_rng(_SEED)
    domain_difficulties = {domain: random.normal(0, 0.45) for domain in dict.fromkeys(corpus.domain)}
    layouts = []
    for task_id, domain, required_count, flagged_mask in zip(
        corpus.task_id, corpus.domain, corpus.required_count.tolist(), corpus.flagged_grid, strict=True
    ):
        flagged_indices = np.flatnonzero(flagged_mask).tolist()
        check_count = max(required_count + int(random.random() < 0.7), max(flagged_indices, default=0) + 1)
        other_indices = [index for index in range(check_count) if index not in flagged_indices]
        diagnostic_indices = other_indices[: check_count - required_count]
        names = {index: str(random.choice([_MESSAGE, _PROTOCOL, _ASSET, _REPORT])) for index in other_indices}
        names |= zip(reversed(other_indices), (_REPORT, _LITERAL), strict=False)
        names |= dict.fromkeys(diagnostic_indices, _ASSET)
        for index in flagged_indices:
            check = corpus.flagged_checks[task_id, index]
            effect_type = check.check_id.split(":")[0]
            names[index] = _MESSAGE if check.kind == "message" else f"effect:{effect_type} any_field_equals"
        round_difficulty = domain_difficulties[domain] + random.normal(0, 0.8)
        difficulties = round_difficulty + random.normal(0, 0.9, check_count) + 1.3 * flagged_mask[:check_count]
        layouts.append(
            [
                SyntheticCheck(names[index], index not in diagnostic_indices, difficulties[index])
                for index in range(check_count)
            ]
        )
    return layouts


def generate_graded_rounds(skill: float, seed: int) -> Iterator[GradedRound]:
    """Yield a synthetic result for each v8 round. A check passes if `skill` plus noise exceeds its difficulty.

    A `skill` of 0 is weak and 1 is strong. `seed` selects the noise. A few rounds crash or reach the step limit.
    """
    random = np.random.default_rng([_SEED, seed])
    for task_id, layout in zip(get_v8_corpus().task_id, generate_check_layouts(), strict=True):
        if random.random() < _CRASH_PROBABILITY:
            yield GradedRound(
                task_id,
                [],
                0,
                recorded_success=False,
                recorded_score=0.0,
                steps=0,
                error="Synthetic outage",
                provider_impacted=Flag.YES,
            )
            continue
        performances = skill + random.normal(0, 0.5) + random.logistic(0, 0.55, len(layout))
        checks = [
            _build_check_result(name, performance - difficulty, required=required)
            for (name, required, difficulty), performance in zip(layout, performances, strict=True)
        ]
        passed = [check.passed for check in checks if check.role == "required"]
        stop_reason = "" if all(passed) else "incomplete_required_submission"
        if not all(passed) and random.random() < 0.3 - 0.15 * skill:
            stop_reason = "reached max_steps=20"
            step_count = 20
        else:
            step_count = int(random.integers(7, 19))
        yield GradedRound(
            task_id,
            checks,
            len(checks),
            recorded_success=all(passed),
            recorded_score=passed.count(True) / len(passed),
            steps=step_count,
            stop_reason=stop_reason,
            provider_impacted=Flag.NO,
        )


def _build_check_result(name: str, margin: float, *, required: bool) -> CheckResult:
    """Return a result for the check `name` that passes if `margin` is positive.

    A judged check has split votes if `margin` is within `_SPLIT_VOTE_MARGIN` of 0.
    """
    passed = bool(margin > 0)
    message = "Synthetic verdict."
    if "semantic" in name:
        dissenting_votes = 1 if abs(margin) < _SPLIT_VOTE_MARGIN else 0
        pass_votes = 3 - dissenting_votes if passed else dissenting_votes
        message += f" [self-consistency {pass_votes}/3 passed]"
    return CheckResult(
        name,
        passed,
        score=float(passed),
        weight=1.0,
        message=message,
        role="required" if required else "diagnostic",
        ok=True,
        judge_invoked=True,
    )


def add_example_runs(collection: RunCollection) -> RunCollection:
    """Return `collection` plus a synthetic v8 run for each of `MODELS`."""
    parsed_runs = []
    for seed, (model, skill) in enumerate(MODELS.items()):
        config = RunConfig(model, effort="high", budget="20", variant=SYNTHETIC_VARIANT)
        parsed_runs.append(ParsedRun(config, "", build_run_verdicts(list(generate_graded_rounds(skill, seed)))))
    return collection.add_parsed_runs(parsed_runs, (), LoadReport())


def build_template_csv() -> str:
    """Return a verdict table for users to fill in, on rounds whose real checks upstream has published.

    It has a round that passes, a round that fails only its flagged checks, and a round that crashed.
    """
    corpus = get_v8_corpus()
    checks_by_round = {episode.task_id: episode.checks for episode in get_bundled_release().curated if episode.checks}
    graded_ids = [task_id for task_id in checks_by_round if corpus.flagged_count[corpus.position[task_id]]][:2]
    crashed_id = next(iter(checks_by_round))
    rows: list[list[object]] = [["model", "task_id", "check_index", "role", "passed", "name", "error"]]
    for task_id in graded_ids:
        for index, check in enumerate(checks_by_round[task_id]):
            passed = task_id == graded_ids[0] or (task_id, index) not in corpus.flagged_checks
            rows.append(["my-agent", task_id, index, check.role, str(passed).lower(), check.name, ""])
    rows.append(["my-agent", crashed_id, "", "", "", "", "the run crashed here"])
    return format_csv(rows)
