"""The agents of the sampling benchmark: the published models' real outcomes, and simulated agents."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import comb, expit

from clash_core.reference import facts
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.release import get_bundled_release
from clash_core.scoring.arrays import Array
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES

REAL_MODELS = "Real models, strata from the other 12"

_PASS_COUNT_EDGES = (0, 2.5, 5.5, 9.5)  # between strata 1 to 5, on a scale of 13 models
_PUBLISHED_MODEL_COUNT = 13
_EASINESS_SLOPE = 1.5  # logits of a simulated agent's pass probability per SD of the published models' mean score
_SIMULATED_AGENT_COUNT = 3


class Agent(NamedTuple):
    """An agent's outcome in each v8 round by policy name, and the scores from which its strata are built.

    Its source models are the published models that the estimators may use to predict its outcomes.
    """

    outcomes: dict[str, Array]
    source_scores: Array  # source model x round: the share of required checks passed


def load_published_scores() -> tuple[list[str], Array]:
    """Return the names of the 13 published models, and their share of required checks passed in each round."""
    rows = sorted(facts.read_rows("round_results"), key=lambda row: row["task_id"])
    name_by_key = {key: name for key, name in facts.get_model_names("short_key").items() if key in rows[0]}
    passed_counts = np.array([[int(row[key]) for row in rows] for key in name_by_key])
    names = [facts.RERUN_MODEL if name == facts.FIRST_RUN else name for name in name_by_key.values()]
    return names, passed_counts / get_v8_corpus().required_count


def build_strata(source_scores: Array) -> Array:
    """Return each round's stratum, 0 to 5, by how many models of `source_scores` pass it, scaled to 13 models.

    Rounds that none passes are split into strata 0 and 1 at their median score. With all 13 models, the result
    equals the product's own strata.
    """
    pass_counts = (source_scores == 1).sum(axis=0) * _PUBLISHED_MODEL_COUNT / len(source_scores)
    mean_scores = source_scores.mean(axis=0).round(12)
    is_above_median = mean_scores > np.median(mean_scores[pass_counts == 0])
    return np.where(pass_counts == 0, is_above_median, 1 + np.digitize(pass_counts, _PASS_COUNT_EDGES, right=True))


def build_populations(generator: np.random.Generator) -> dict[str, list[Agent]]:
    """Return five populations, or lists of agents, by title: two of published models, and three simulated ones.

    No agent is among its own source models.
    """
    names, scores = load_published_scores()
    real_outcomes = [_simulate_policies(name, row, generator) for name, row in zip(names, scores, strict=True)]
    weakest_first = np.argsort((scores == 1).sum(axis=1), kind="stable")
    mean_scores = scores.mean(axis=0)
    easiness = _EASINESS_SLOPE * (mean_scores - mean_scores.mean()) / mean_scores.std()

    def simulate_agents(pass_rate: float, logits: Array) -> list[Agent]:
        """Return `_SIMULATED_AGENT_COUNT` draws of `_simulate_agent`, with all published models as their sources."""
        return [
            Agent(_simulate_agent(pass_rate, logits, real_outcomes, generator), scores)
            for _ in range(_SIMULATED_AGENT_COUNT)
        ]

    return {
        REAL_MODELS: [Agent(outcomes, np.delete(scores, row, axis=0)) for row, outcomes in enumerate(real_outcomes)],
        "Best 3 real models, strata from the weakest 7": [
            Agent(real_outcomes[row], scores[weakest_first[:7]]) for row in weakest_first[-3:]
        ],
        "Simulated, Pass Rate 38%": simulate_agents(0.38, easiness),
        "Simulated, Pass Rate 54%": simulate_agents(0.54, easiness),
        "Simulated, 25%, unrelated to the published models": simulate_agents(0.25, np.zeros_like(easiness)),
    }


def _simulate_policies(model: str, scores: Array, generator: np.random.Generator) -> dict[str, Array]:
    """Return the outcomes of the published `model` by policy. Only those as published are real.

    `scores` is the model's share of required checks passed in each round. An outcome is 1 for a pass and 0 for a fail.

    Upstream gives how many checks failed in a round, but not which. So each policy turns random failed rounds into
    passes, up to the gain that upstream reports. A round is weighted by the probability that the policy
    excludes all its failed checks.
    """
    corpus = get_v8_corpus()
    sensitivity = get_bundled_release().sensitivity
    failed_counts = np.rint((1 - scores) * corpus.required_count)
    outcomes = {}
    for name in POLICIES:
        positions = [corpus.position[task_id] for task_id, _ in get_named_policy(name).excluded_checks]
        excluded_counts = np.bincount(np.array(positions, int), minlength=len(scores))
        flip_weights = comb(excluded_counts, failed_counts) / comb(corpus.required_count, failed_counts)
        flip_weights[failed_counts == 0] = 0
        gain_percent = sensitivity[name].pass_percent[model] - sensitivity[AS_PUBLISHED].pass_percent[model]
        flip_count = min(round(gain_percent / 100 * len(scores)), int(np.count_nonzero(flip_weights)))
        outcomes[name] = (failed_counts == 0).astype(float)
        if flip_count:
            outcomes[name][
                generator.choice(len(scores), flip_count, replace=False, p=flip_weights / flip_weights.sum())
            ] = 1
    return outcomes


def _simulate_agent(
    pass_rate: float, logits: Array, real_outcomes: list[dict[str, Array]], generator: np.random.Generator
) -> dict[str, Array]:
    """Return the outcomes by policy of an agent whose expected Pass Rate as published is `pass_rate`.

    `logits` are the rounds' log-odds of a pass, up to a constant. A policy turns a failed round into a pass with a
    probability equal to the share of that round's failures in `real_outcomes` that pass under the policy.
    """
    intercept = brentq(lambda shift: expit(logits + shift).mean() - pass_rate, -20, 20)
    passed = generator.random(len(logits)) < expit(logits + intercept)
    failure_counts = {name: sum(1 - outcomes[name] for outcomes in real_outcomes) for name in POLICIES}
    published_failures = failure_counts[AS_PUBLISHED]
    flip_draws = generator.random(len(logits)) * published_failures
    return {
        name: (passed | (flip_draws < published_failures - failure_counts[name])).astype(float) for name in POLICIES
    }
