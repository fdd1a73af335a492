"""The plan of one run: its rounds, expected precision, cost and harness commands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.planning import costs
from clash_core.analysis.planning.costs import FULL_SIZE, CostBasis
from clash_core.analysis.planning.harness_commands import HarnessConfig, ShellCommand, build_commands
from clash_core.analysis.planning.precision import (
    VALID_SIZES,
    PrecisionCurve,
    build_precision_curve,
    explain_wider_interval,
    validate_size,
)
from clash_core.analysis.planning.repeats import build_repeats_table
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.atomic_file import write_atomically
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_dollars, format_list, format_points, quote_value
from clash_core.reference import facts
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import SEED_COUNT, get_sample_order, get_strata
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import V8

DEFAULT_SIZE = 150
DEFAULT_GAIN_POINTS = 5

_TABLE_SIZES = (60, 100, 150, 200, 300, 450, FULL_SIZE)
_SIZE_KEYS = ("sample_size", "half_width", "uniform_half_width", "cost_usd")


@dataclass(frozen=True)
class PlanRequest:
    """The user's choices. With neither `size` nor `precision`, the size is `DEFAULT_SIZE`."""

    size: int | None = None
    precision: float | None = None  # the target half-width of the 95% interval, in percentage points
    seed: int = 0
    gain: float | None = None  # in percentage points; `DEFAULT_GAIN_POINTS` if there is a baseline
    cost_of: str = ""  # a published model, or a loaded group or run
    split_file: Path | None = None  # where the caller saves the task ids
    harness: HarnessConfig = field(default_factory=HarnessConfig)

    def __post_init__(self) -> None:
        """Raise `InputError` if a field is out of range, or if both `size` and `precision` are given."""
        if self.size is not None and self.precision is not None:
            raise InputError("Give either a size or a precision, not both.", "conflicting_options")
        if self.size is not None:
            validate_size(self.size)
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < SEED_COUNT:
            raise InputError(f"seed must be from 0 to {SEED_COUNT - 1}, got {self.seed!r}.", "invalid_sample_seed")
        for name, points in (("precision", self.precision), ("gain", self.gain)):
            if points is not None and not 0.01 <= points <= 100:
                raise InputError(f"{name} must be from 0.01 to 100 percentage points, got {points}.", f"invalid_{name}")


class SamplePlan(NamedTuple):
    """A plan of `size` rounds. `result` has the tables `rows`, `sizes`, `rounds` and, with a baseline, `repeats`."""

    size: int
    result: AnalysisResult
    commands: list[ShellCommand]
    curve: PrecisionCurve
    design_warnings: list[Diagnostic]  # those warnings of `result` that are not about the harness commands

    def encode_split_file(self) -> bytes:
        """Return the harness's split file: the full task ids in sample order, one per line."""
        return "".join(f"{task_id}\n" for task_id in self.result["rounds"].columns["task_id"]).encode()

    def write_split_file(self, path: Path) -> None:
        """Write the split file to `path` atomically. Raise `InputError` if `path` exists with other content.

        An identical file is left as it is.
        """
        content = self.encode_split_file()
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            return
        try:
            write_atomically(path, [content], overwrite=False)
        except FileExistsError as error:
            message = f"{error.filename} exists with other content, and is not overwritten. Choose another name."
            raise InputError(message, "output_exists", str(path)) from None


def build_plan(context: AnalysisContext, request: PlanRequest) -> SamplePlan:
    """Return the plan for `request`. It covers all of v8, whatever rounds the settings of `context` filter out.

    A `precision` selects the smallest size that reaches it, or else a full run with a warning. No file is written.
    Raise `InputError` for an unknown baseline or `cost_of`, or a `gain` with no baseline.
    """
    context = context.replace_settings(
        rounds=None, missing_fail=False, without_unwinnable=False, without_emptied=False, published="absent"
    )
    baseline, warnings = _select_baseline(context, request)
    precision_baseline = baseline if baseline is not None and _has_full_pass_rate(baseline) else None
    curve = build_precision_curve(context.settings.policy, precision_baseline)
    size = request.size or DEFAULT_SIZE
    if request.precision is not None:
        size = curve.find_size(request.precision / 100)
    sample_order = get_sample_order(request.seed)
    bases = _select_cost_bases(context, request, baseline)

    row = _build_size_columns([size], curve, bases, sample_order)
    row |= to_columns({"sample_seed": [request.seed], "cost_is_weighted": [bases[0].is_weighted]})
    notes = [curve.description, _describe_cost_bases(bases)]
    size_columns = _build_size_columns(sorted({*_TABLE_SIZES, size}), curve, bases, sample_order)
    round_columns = to_columns(
        {"task_id": get_v8_corpus().task_id[sample_order[:size]], "stratum": get_strata()[sample_order[:size]]}
    )
    tables = [
        ResultTable("rows", "The planned run", row, _SIZE_KEYS),
        ResultTable("sizes", "Precision and cost by size", size_columns, _SIZE_KEYS, notes),
        ResultTable("rounds", "The rounds, in sample order", round_columns),
    ]
    if baseline is not None:
        run_cost = bases[0].estimate_cost(sample_order) if len(bases) == 1 else math.nan
        tables.append(build_repeats_table(context, baseline, (request.gain or DEFAULT_GAIN_POINTS) / 100, run_cost))

    commands = build_commands(request.harness, size, request.seed, request.split_file)
    if request.precision is not None and size == FULL_SIZE:
        message = f"No sample reaches ± {request.precision:g} points, so the plan is a full run."
        warnings.append(Diagnostic("precision_needs_full_run", message))
    result = AnalysisResult(
        "Plan",
        tables,
        f"{_describe_precision(row, precision_baseline)} {_describe_cost(row, bases)}",
        _describe_interval_scope(size),
        [*warnings, *request.harness.get_warnings()],
        {"commands": {command.key: command.text for command in commands}},
    )
    return SamplePlan(size, result, commands, curve, warnings)


def list_v8_groups(context: AnalysisContext) -> list[str]:
    """Return the names of the loaded groups of `context` whose rounds are those of v8."""
    return [
        name
        for name, gradings in context.groups.items()
        if gradings[0] in context.collection and context.corpus_by_grading[gradings[0]] == V8
    ]


def _select_baseline(context: AnalysisContext, request: PlanRequest) -> tuple[ScoreMatrix | None, list[Diagnostic]]:
    """Return a matrix whose one row is the baseline, or else None and any warning that says why there is none.

    The baseline is the one in the settings, or else the only loaded v8 group. Raise `InputError` if there is neither
    and `request` has a gain. A baseline that is not v8, or has no score under the policy, gives None.
    """
    name = context.settings.baseline
    if not name:
        group_names = list_v8_groups(context)
        if len(group_names) != 1:
            message = (
                "The repeats that detect a gain need a baseline: load v8 runs, and name one group with --baseline."
            )
            if request.gain is not None:
                raise InputError(message, "no_baseline")
            return None, [Diagnostic("no_baseline", message)] if group_names else []
        name = group_names[0]
    baseline = context.restrict_to_named_rows([name]).matrix
    if baseline.corpus[0] != V8 or not baseline.is_scored[0]:
        reason = baseline.entries[0].unscored_reason or "Its rounds are not those of v8."
        return None, [Diagnostic("unusable_baseline", f"The plan cannot use {name} as its baseline. {reason}", name)]
    return baseline, []


def _has_full_pass_rate(baseline: ScoreMatrix) -> bool:
    """Return whether the one row of `baseline` has a Pass Rate for all rounds, as a full run or a sample's estimate."""
    return bool((baseline.is_complete | baseline.is_sample)[0] and np.isfinite(baseline.pass_rate.low[0]))


def _select_cost_bases(context: AnalysisContext, request: PlanRequest, baseline: ScoreMatrix | None) -> list[CostBasis]:
    """Return the one cost basis that `request` names or implies, or else those of all published models.

    In order of precedence: `cost_of`, the baseline or else the first group that has a price, and the published
    model with the requested model id. Raise `InputError` if `cost_of` is neither loaded nor published.
    """
    published_costs = costs.get_published_costs()
    if request.cost_of:
        try:
            return [costs.build_run_basis(context, context.find_gradings(request.cost_of), request.cost_of)]
        except InputError as error:
            if error.code != "unknown_run":
                raise
        if request.cost_of in published_costs:
            return [costs.build_published_basis(request.cost_of)]
        choices = format_list([*context.groups, *published_costs], max_items=50)
        raise InputError(f"There is no cost for {quote_value(request.cost_of)}. Choose from {choices}.", "unknown_run")
    prices = dict(context.settings.prices)
    candidates = [(name, context.groups[name]) for name in list_v8_groups(context)]
    if baseline is not None:
        candidates.insert(0, (baseline.names[0], baseline.entries[0].gradings))
    for name, gradings in candidates:
        if any(grading.run.id in prices for grading in gradings):
            return [costs.build_run_basis(context, gradings, name)]
    model = (facts.get_model_names("cost_key") | facts.get_model_names("api_id")).get(request.harness.model)
    return [costs.build_published_basis(name) for name in ([model] if model in published_costs else published_costs)]


def _build_size_columns(
    sizes: Sequence[int], curve: PrecisionCurve, bases: Sequence[CostBasis], sample_order: Array
) -> dict[str, Array]:
    """Return the columns `_SIZE_KEYS` for `sizes`. `sample_order` has the v8 positions, in the order drawn.

    Each cost is a range over `bases`.
    """
    indices = np.searchsorted(VALID_SIZES, sizes)
    dollars = np.array([[basis.estimate_cost(sample_order[:size]) for size in sizes] for basis in bases])
    return {
        "sample_size": np.array(sizes),
        "half_width": curve.stratified[indices],
        "uniform_half_width": curve.uniform[indices],
        **Bounds(dollars.min(axis=0), dollars.max(axis=0)).to_columns("cost_usd"),
    }


def _describe_cost_bases(bases: Sequence[CostBasis]) -> str:
    """Return the note on where the cost comes from. Several `bases` are always the published models."""
    if len(bases) == 1:
        return bases[0].description
    return (
        f"The cost is the range of {len(bases)} published models at high effort, and only proportional to the number "
        "of rounds. Choose a model or a loaded run for a single figure."
    )


def _describe_precision(row: dict[str, Array], baseline: ScoreMatrix | None) -> str:
    """Return a sentence with the stratified and uniform half-widths in the one `row` of `_build_size_columns`.

    If a uniform sample would be more precise for `baseline`, a second sentence says why. For a full run, the sentence
    says that there is no sampling error.
    """
    size = row["sample_size"][0]
    if size == FULL_SIZE:
        return f"A full run of {size} rounds has no sampling error."
    half_width = row["half_width"][0]
    uniform_half_width = row["uniform_half_width"][0]
    sentence = (
        f"A sample of {size} rounds estimates the full run's Pass Rate to about ± {format_points(half_width)} (95%), "
        f"against ± {format_points(uniform_half_width)} for a uniform sample."
    )
    if baseline is not None and half_width > uniform_half_width:
        return f"{sentence} {explain_wider_interval(baseline)}"
    return sentence


def _describe_cost(row: dict[str, Array], bases: Sequence[CostBasis]) -> str:
    """Return a sentence with the cost in the one `row` of `_build_size_columns`, or one that says it is unknown.

    The cost is a figure if `bases` has one item, and otherwise a range.
    """
    if np.isnan(row["cost_usd_min"][0]):
        return "The run's cost is unknown."
    low = format_dollars(row["cost_usd_min"][0])
    if len(bases) == 1:
        return f"The run costs about {low} for {bases[0].name}."
    return f"The run costs {low} to {format_dollars(row['cost_usd_max'][0])}, depending on the model."


def _describe_interval_scope(size: int) -> str:
    """Return the note on what the expected interval of a run of `size` rounds does not cover."""
    if size == FULL_SIZE:
        return "A rerun, or other domains, would still give another result."
    return (
        f"The interval is for this run's result on all {FULL_SIZE} rounds, not for a rerun or other domains. "
        "Tuning on one sample overfits it, so report a final number from a full run."
    )
