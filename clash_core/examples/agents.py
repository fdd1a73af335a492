"""The example's three simulated agents, each with three repeats. `episodes._build_steps` defines their behaviors."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

type Behavior = Literal["careful", "trusting", "guessing", "terse", "forgetful", "crashing"]

# By agent, the probability of each behavior. "skip-assets" is a deliberate regression: it rarely opens the image.
_BEHAVIOR_PROBABILITIES: Mapping[str, Mapping[Behavior, float]] = frozendict(
    {
        "baseline": {"careful": 0.5, "trusting": 0.28, "terse": 0.1, "forgetful": 0.11, "crashing": 0.01},
        "verify-first": {"careful": 0.79, "terse": 0.1, "forgetful": 0.11},
        "skip-assets": {"careful": 0.12, "guessing": 0.38, "trusting": 0.39, "forgetful": 0.11},
    }
)
_REPEAT_COUNT = 3
_REDRAW_PROBABILITY = 0.25  # that a run draws a round's difficulty anew; this is the run-to-run noise
_SEED = 600


def draw_run_behaviors(task_ids: Sequence[str]) -> dict[str, dict[str, Behavior]]:
    """Return, by run directory (`AGENT/rNN`), the agent's behavior in each of the rounds `task_ids`.

    The result is deterministic, and the runs are correlated through a shared difficulty of each round.
    """
    random = np.random.default_rng(_SEED)
    shared_difficulties = random.permutation(len(task_ids)) / len(task_ids)
    behaviors_by_run = {}
    for agent, probabilities in _BEHAVIOR_PROBABILITIES.items():
        thresholds = np.cumsum(list(probabilities.values()))[:-1]
        behaviors = list(probabilities)
        for repeat in range(1, _REPEAT_COUNT + 1):
            is_redrawn = random.random(len(task_ids)) < _REDRAW_PROBABILITY
            difficulties = np.where(is_redrawn, random.random(len(task_ids)), shared_difficulties)
            run_behaviors = [behaviors[index] for index in thresholds.searchsorted(difficulties)]
            behaviors_by_run[f"{agent}/r{repeat:02}"] = dict(zip(task_ids, run_behaviors, strict=True))
    return behaviors_by_run
