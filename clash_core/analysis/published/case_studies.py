"""Tables of the eight rounds that upstream curated, with each model's real verdicts and commands."""

from clash_core.analysis.outcomes import build_check_rows
from clash_core.analysis.results import ResultTable, rows_to_columns, to_columns
from clash_core.reference.gradings import build_curated_grading, get_curated_episodes
from clash_core.reference.release import CuratedEpisode, Release

CAVEAT = "Upstream chose these eight rounds as illustrations. They are not a sample, and no policy is applied to them."


def get_curated_task_ids(release: Release) -> list[str]:
    """Return the distinct task ids of the curated episodes of `release`."""
    return list(dict.fromkeys(episode.task_id for episode in release.curated))


def build_case_outcomes_table(release: Release, task_id: str) -> ResultTable:
    """Return each model's outcome, score, step count and stop reason in the curated round `task_id`."""
    rows = [
        (episode.model, _get_outcome(episode), episode.score, len(episode.trace), episode.stop_reason)
        for episode in get_curated_episodes(release, task_id)
    ]
    columns = rows_to_columns(rows, ["model", "outcome", "score", "steps", "ending"])
    return ResultTable("case_outcomes", "Each model in this round", columns, notes=[CAVEAT], is_upstream=True)


def build_case_checks_table(release: Release, task_id: str, model: str) -> ResultTable:
    """Return the check verdicts of `model` in the curated round `task_id`.

    The grader's reasons, in `message`, are not bundled, so only a downloaded `release` has that column.
    """
    records = build_check_rows(build_curated_grading(_find_episode(release, task_id, model)), task_id)
    keys = ["check_index", "what", "role", "verdict", "votes"]
    notes = []
    if release.fetched:
        keys.append("message")
    else:
        notes.append("Fetch the release on the Overview page to add the judge's reasons.")
    columns = to_columns({key: [record[key] for record in records] for key in keys})
    return ResultTable("case_checks", "Its checks", columns, notes=notes, is_upstream=True)


def build_case_trace_table(release: Release, task_id: str, model: str) -> ResultTable:
    """Return the commands that `model` ran in the curated round `task_id`, numbered from 0."""
    trace = _find_episode(release, task_id, model).trace
    columns = rows_to_columns(enumerate(trace), ["step", "command"])
    return ResultTable("case_trace", "Its commands", columns, is_upstream=True)


def _find_episode(release: Release, task_id: str, model: str) -> CuratedEpisode:
    """Return the curated episode of `model` in the round `task_id`, which `release` must have."""
    return next(episode for episode in get_curated_episodes(release, task_id) if episode.model == model)


def _get_outcome(episode: CuratedEpisode) -> str:
    """Return "passed", "failed", or "crashed" for an unsuccessful `episode` that has no checks."""
    if episode.success:
        return "passed"
    return "failed" if episode.checks else "crashed"
