"""The behaviors of a run's episodes. They depend on no setting, so each run's steps are read once."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from weakref import WeakKeyDictionary

import numpy as np

from clash_core.analysis.behaviors.rules import BEHAVIORS, UNKNOWN, detect_behaviors
from clash_core.analysis.context import AnalysisContext
from clash_core.errors import InputError
from clash_core.io.progress import ProgressCallback
from clash_core.runs.trajectories import Episode, visit_episodes
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import Run

type _StepsByTask = dict[str, tuple[int, ...]]  # each round's results of `detect_behaviors`

# An entry lives as long as its run, and only a holder of that run can reach it. The context's LRU cache would evict
# it after a few policy switches.
_steps_by_run: WeakKeyDictionary[Run, _StepsByTask] = WeakKeyDictionary()


def preload_behaviors(context: AnalysisContext, gradings: Iterable[Grading], progress: ProgressCallback) -> None:
    """Cache the behaviors of the runs of `gradings`, and report the number of episodes read to `progress`.

    A cached run is skipped. So is an unreadable one, for which `get_behavior_steps` raises later.
    """
    pending = {grading.run: grading for grading in gradings if grading.run not in _steps_by_run}
    total = sum(len(run.episodes) for run in pending)
    episode_counts = count(1)
    for grading in pending.values():
        with suppress(InputError):  # `get_behavior_steps` raises it again
            _load_run_behaviors(context, grading, lambda: progress(next(episode_counts), total))


def get_behavior_steps(context: AnalysisContext, grading: Grading) -> Array:
    """Return the step index at which each round of `grading` shows each of `BEHAVIORS`, shaped behavior x round.

    It is `ABSENT` if the round does not show it. A round without steps is `UNKNOWN`. So is a crashed round, whose steps
    end wherever the crash occurred. The first call reads the episode files, and raises `InputError` if it cannot.
    """
    steps_by_task = _load_run_behaviors(context, grading, lambda: None)
    unknown = (UNKNOWN,) * len(BEHAVIORS)
    steps = np.array([steps_by_task.get(task_id, unknown) for task_id in grading.rounds.task_id.tolist()]).T
    return np.where(grading.rounds.crashed, UNKNOWN, steps)


def _load_run_behaviors(context: AnalysisContext, grading: Grading, on_episode: Callable[[], None]) -> _StepsByTask:
    """Return the results of `detect_behaviors` by task id for the run of `grading`, from the cache if possible.

    On a cache miss, read the episode files and call `on_episode` after each episode.
    """
    run = grading.run
    if run not in _steps_by_run:
        steps_by_task: _StepsByTask = {}

        def add_episode(episode: Episode) -> None:
            """Store the behaviors of `episode`, and call `on_episode`."""
            steps_by_task[episode.task_id] = tuple(detect_behaviors(episode.steps).values())
            on_episode()

        visit_episodes(context.get_owning_collection(grading), run, run.episodes, add_episode)
        _steps_by_run[run] = steps_by_task
    return _steps_by_run[run]
