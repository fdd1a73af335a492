"""The published models' results as gradings, so that they are scored by the same code as a user's runs."""

from functools import cache

import numpy as np

from clash_core.reference import facts
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.release import CuratedEpisode, Release
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.corpus_fit import build_grading
from clash_core.scoring.families import classify_check
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import Run, RunConfig
from clash_core.scoring.verdicts import ROLE_NAMES, Checks, Rounds, Verdicts

JUDGE = "gemini-3.6-flash"


@cache
def get_bundled_gradings() -> tuple[Grading, ...]:
    """Return the gradings of the 13 published models. They have per-round counts, but no per-check verdicts."""
    results_by_task = {row["task_id"]: row for row in facts.read_rows("round_results")}
    results = [results_by_task[task_id] for task_id in get_v8_corpus().task_id]
    return tuple(
        _build_count_grading(model_key, name, np.array([int(row[model_key]) for row in results]))
        for model_key, name in facts.get_model_names("short_key").items()
        if model_key in results[0]
    )


def _build_count_grading(model_key: str, name: str, passed_counts: Array) -> Grading:
    """Return the grading of the model `name`, given its number of passed required checks in each v8 round.

    Its checks are placeholders: the first `passed_counts` of each round pass. Rounds that upstream did not grade are
    crashed. `model_key` is upstream's `short_key`, and becomes the run id.
    """
    corpus = get_v8_corpus()
    entry = facts.get_leaderboard_row(facts.RERUN_MODEL if name == facts.FIRST_RUN else name)
    modality = "ocr" if entry["ocr"] == "true" else "both"
    config = RunConfig(name, effort="high", budget=entry["step_budget"], images=modality, name_source="paper")
    ungraded_task_ids = {row["task_id"] for row in facts.read_rows("ungraded_rounds") if row["short_key"] == model_key}
    crashed = np.array([task_id in ungraded_task_ids for task_id in corpus.task_id])
    rounds = Rounds.create(corpus.task_id, np.arange(len(crashed)), crashed=crashed)
    round_rows, check_indices = _enumerate_checks(np.where(crashed, 0, corpus.required_count))
    is_passed = check_indices < passed_counts[round_rows]
    checks = Checks.create(round_rows, check_indices, verdict=is_passed.astype(np.int8), score=is_passed.astype(float))
    return build_grading(Run(model_key, name, config), JUDGE, Verdicts(rounds, checks, "counts"), corpus)


def build_curated_grading(episode: CuratedEpisode) -> Grading:
    """Return `episode`, one of upstream's case studies, as a one-round grading.

    Its check indices may differ from the spec's, so no policy excludes its checks.
    """
    task_ids = to_string_array([episode.task_id])
    check_counts = np.array([len(episode.checks)])
    verdicts = np.array([check.passed for check in episode.checks], np.int8)
    checks = Checks.create(
        *_enumerate_checks(check_counts),
        role=np.array([ROLE_NAMES.index(check.role) for check in episode.checks], np.int8),
        verdict=verdicts,
        score=verdicts.astype(float),
        name=to_string_array([check.name for check in episode.checks]),
        family=np.array([classify_check(check.name) for check in episode.checks], np.int8),
        message=to_string_array([check.message for check in episode.checks]),
    )
    rounds = Rounds.create(
        task_ids,
        get_v8_corpus().get_positions(task_ids),
        crashed=check_counts == 0,
        check_count=check_counts,
        recorded_success=np.array([float(episode.success)]),
        recorded_score=np.array([episode.score]),
    )
    run = Run(episode.model, episode.model, RunConfig(episode.model))
    return build_grading(run, JUDGE, Verdicts(rounds, checks, numbering_confirmed=False), get_v8_corpus())


def get_curated_episodes(release: Release, task_id: str) -> list[CuratedEpisode]:
    """Return upstream's case study episodes of `task_id` in `release`, by descending score and then by model."""
    episodes = [episode for episode in release.curated if episode.task_id == task_id]
    return sorted(episodes, key=lambda episode: (-episode.score, episode.model))


def _enumerate_checks(check_counts: Array) -> tuple[Array, Array]:
    """Return each check's round row and its index in that round, for rounds with `check_counts` checks."""
    round_rows = np.repeat(np.arange(len(check_counts)), check_counts)
    round_starts = np.cumsum(check_counts) - check_counts
    return round_rows, np.arange(len(round_rows)) - round_starts[round_rows]
