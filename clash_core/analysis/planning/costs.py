"""The projected cost of running some v8 rounds, from a published model's total or a loaded run's tokens and price.

A stratum groups the rounds of similar difficulty. A price is in US dollars per million tokens, by token type.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.scores.token_prices import compute_token_cost
from clash_core.formatting import format_count, format_dollars
from clash_core.reference import facts
from clash_core.reference.sample_order import Sample, get_sample_order, get_strata
from clash_core.scoring.arrays import Array, divide_or_nan
from clash_core.scoring.grading import Grading

FULL_SIZE = 600
STAGE_SIZES = (150, 300, FULL_SIZE)  # a stage is a size to which a smaller sample is extended


class CostBasis(NamedTuple):
    """The cost of each v8 round for one model or run, and the `description` of where it comes from."""

    name: str  # completes "The run costs about $X for"
    dollars: Array  # by v8 position; all NaN if the cost is unknown
    is_weighted: bool  # by recorded tokens; otherwise every round costs the same
    description: str

    def estimate_cost(self, positions: Array) -> float:
        """Return the cost in US dollars of the rounds at `positions`, or NaN if it is unknown."""
        return float(self.dollars[positions].sum())


class NextStage(NamedTuple):
    """The extension of a sample to `size` rounds, which adds `round_count` rounds to each repeat."""

    size: int
    round_count: int
    cost_usd: float  # of one repeat; NaN if unknown
    description: str


def get_published_costs() -> dict[str, float]:
    """Return the US dollars for 600 rounds by published model. Upstream reports costs only at high reasoning effort."""
    rows = facts.read_rows("leaderboard")
    return {row["model"]: float(row["cost_usd"]) for row in rows if row["effort"] == "high" and row["cost_usd"]}


def build_published_basis(model: str) -> CostBasis:
    """Return the cost basis of `model`, a key of `get_published_costs()`.

    Every round costs an equal share of its published total.
    """
    total = get_published_costs()[model]
    description = (
        f"The cost is only proportional to the number of rounds: {model} cost ${total:,.0f} for all {FULL_SIZE} at "
        "high effort, and its tokens per round are not bundled."
    )
    name = f"{model} at high effort"
    return CostBasis(name, np.full(FULL_SIZE, total / FULL_SIZE), is_weighted=False, description=description)


def build_run_basis(context: AnalysisContext, gradings: Sequence[Grading], name: str) -> CostBasis:
    """Return the cost basis of the repeats `gradings`, called `name`, at the prices in the settings of `context`.

    A round costs its mean over the repeats. A round with no known cost gets the mean of its stratum, or else the
    overall mean. If no round has both tokens and a price, every cost is NaN.
    """
    prices = dict(context.settings.prices)
    repeat_costs = np.array([_compute_round_costs(grading, prices.get(grading.run.id)) for grading in gradings])
    dollars = divide_or_nan(np.nansum(repeat_costs, axis=0), (~np.isnan(repeat_costs)).sum(axis=0))
    is_known = ~np.isnan(dollars)
    if not is_known.any():
        description = (
            f"The cost of {name} is unknown: it needs the tokens of v8 rounds, from log/*.interactions.jsonl, and a "
            "price (--price MODEL=INPUT,OUTPUT, or the fields on the page)."
        )
        return CostBasis(name, dollars, is_weighted=False, description=description)

    overall_mean = dollars[is_known].mean()
    for stratum in np.unique(get_strata()):  # a sample overrepresents some strata, which biases the overall mean
        in_stratum = get_strata() == stratum
        known_costs = dollars[in_stratum & is_known]
        dollars[in_stratum & ~is_known] = known_costs.mean() if len(known_costs) else overall_mean
    description = f"The cost is weighted by the tokens that {name} recorded, and omits the judge's calls."
    if not is_known.all():
        description += (
            f" For the {format_count(int((~is_known).sum()), 'round')} without recorded tokens it is only "
            "proportional, at the mean cost of similar rounds."
        )
    return CostBasis(name, dollars, is_weighted=True, description=description)


def _compute_round_costs(grading: Grading, price: Sequence[float] | None) -> Array:
    """Return the cost of `grading` by v8 position: NaN without a `price`, or if a round crashed or has no usage."""
    dollars = np.full(FULL_SIZE, math.nan)
    rounds = grading.rounds
    is_usable = (rounds.position >= 0) & ~rounds.crashed & grading.is_v8
    for task_id, position in zip(rounds.task_id[is_usable], rounds.position[is_usable], strict=True):
        if task_id in grading.run.usage:
            dollars[position] = compute_token_cost(grading.run.usage[task_id], price, grading.name)
    return dollars


def get_next_size(size: int) -> int:
    """Return the first of `STAGE_SIZES` above `size`, which must be less than `FULL_SIZE`."""
    return next(stage_size for stage_size in STAGE_SIZES if stage_size > size)


def estimate_next_stage(context: AnalysisContext, gradings: Sequence[Grading], sample: Sample) -> NextStage:
    """Return the size and cost of the next stage of `sample`, of which `gradings` are the repeats.

    The cost is for one repeat. Without tokens or a price it is NaN, and the description gives a multiple of the
    sample's cost.
    """
    size = get_next_size(sample.size)
    positions = get_sample_order(sample.seed)[sample.size : size]
    cost = build_run_basis(context, gradings, gradings[0].name).estimate_cost(positions)
    if math.isnan(cost):
        amount = f"about {len(positions) / sample.size:.1f} times this sample's cost, in proportion to the rounds"
    else:
        amount = f"about {format_dollars(cost)} per repeat, by the recorded tokens"
    description = (
        f"The next stage (clash-audit plan --size {size} --seed {sample.seed}) adds "
        f"{format_count(len(positions), 'round')}, for {amount}."
    )
    return NextStage(size, len(positions), cost, description)
