"""The valid sample sizes, and the expected width of the Pass Rate's interval at each of them.

A stratum groups the rounds that a similar number of published models pass, and stratum 0 has the hardest.
"""

from typing import NamedTuple

import numpy as np

from clash_core.analysis.planning.costs import FULL_SIZE
from clash_core.analysis.sample_estimates import format_policy_phrase
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.errors import InputError
from clash_core.formatting import format_percent
from clash_core.reference import sample_order
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.reference.sample_order import MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE
from clash_core.scoring.arrays import Array
from clash_core.scoring.policy import Policy
from clash_core.scoring.verdicts import Verdict
from clash_core.stats.stratified import compute_expected_half_width

VALID_SIZES = (*range(MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE + 1), FULL_SIZE)

_DEFAULT_PASS_RATE = 0.25  # that of the best audited models, for which the assumed SDs of the strata are slightly high
_TOP_MODEL_COUNT = 3
_FLIP_SHARE = 0.8  # of the rounds that a policy could flip; upstream's rates for those models imply 0.7 to 1
_FIRST_PASSED_STRATUM = 2  # no published model passes a round of a lower stratum


class PrecisionCurve(NamedTuple):
    """The expected half-widths of the 95% interval for each of `VALID_SIZES`, for the agent in `description`."""

    stratified: Array  # for the stratified sample that the plan uses
    uniform: Array  # for a simple random sample
    description: str

    def find_size(self, half_width: float) -> int:
        """Return the smallest valid size whose `stratified` half-width is at most `half_width`, a fraction."""
        return VALID_SIZES[int(np.argmax(self.stratified <= half_width))]


def validate_size(size: int) -> None:
    """Raise `InputError`, naming the nearest valid sizes, unless a run of `size` rounds is a sample or a full run."""
    if isinstance(size, int | np.integer) and size in VALID_SIZES:
        return
    if not isinstance(size, int | np.integer):
        advice = "Use a whole number."
    elif size < MIN_SAMPLE_SIZE:
        advice = f"A smaller run is not recognized as a sample and gets no estimate: use {MIN_SAMPLE_SIZE}."
    elif size < FULL_SIZE:
        advice = (
            f"A run of that size is not recognized as a sample and gets no estimate: use {MAX_SAMPLE_SIZE}, or "
            f"{FULL_SIZE}, which also allows ranks and tests."
        )
    else:
        advice = f"The benchmark has {FULL_SIZE} rounds."
    message = f"size must be from {MIN_SAMPLE_SIZE} to {MAX_SAMPLE_SIZE}, or {FULL_SIZE}, got {size!r}. {advice}"
    raise InputError(message, "invalid_sample_size")


def build_precision_curve(policy: Policy, baseline: ScoreMatrix | None = None) -> PrecisionCurve:
    """Return the curve for an agent like the one row of `baseline`, or else like the best published models.

    The widths are of the Pass Rate under `policy`. `baseline` must be scored under it, with outcomes in every stratum.
    """
    stratum_sizes = sample_order.get_stratum_sizes()
    counts = np.array([sample_order.get_sample_counts(size) for size in VALID_SIZES])
    sizes = np.array(VALID_SIZES)
    if baseline is None:
        # The assumed values are as published. A policy adds passes, mostly in the thinly sampled strata.
        published_rates, rates = estimate_top_model_rates(policy)
        overall_rate = _DEFAULT_PASS_RATE + (rates - published_rates) @ stratum_sizes / FULL_SIZE
        added_variances = rates * (1 - rates) - published_rates * (1 - published_rates)
        sds = np.sqrt(np.square(sample_order.ASSUMED_SDS) + added_variances)
        agent = "the best published models; a stronger one's are wider"
    else:
        rates = _compute_stratum_rates(baseline)
        overall_rate = rates @ stratum_sizes / FULL_SIZE
        sds = _compute_smoothed_sd(rates, counts)
        agent = baseline.names[0]
    uniform_sds = _compute_smoothed_sd(overall_rate, sizes[:, None])
    return PrecisionCurve(
        compute_expected_half_width(stratum_sizes, counts, sds),
        compute_expected_half_width(np.array([FULL_SIZE]), sizes[:, None], uniform_sds),
        f"Expected widths {format_policy_phrase(policy)} are for an agent like {agent}.",
    )


def estimate_top_model_rates(policy: Policy) -> tuple[Array, Array]:
    """Return the mean Pass Rate by stratum of the best published models: as published, and estimated under `policy`.

    Upstream gives how many checks of a round failed, but not which. A round with N failed checks counts as
    `_FLIP_SHARE` of a pass if `policy` excludes at least N of its checks.
    """
    corpus = get_v8_corpus()
    passed_counts = [
        np.bincount(grading.checks.round[grading.checks.verdict == Verdict.PASS], minlength=FULL_SIZE)
        for grading in get_bundled_gradings()
    ]
    failed_counts = corpus.required_count - np.array(passed_counts)
    failed_counts = failed_counts[np.argsort(np.count_nonzero(failed_counts, axis=1))[:_TOP_MODEL_COUNT]]
    excluded_positions = np.array([corpus.position[task_id] for task_id, _ in policy.excluded_checks], int)
    can_pass = failed_counts <= np.bincount(excluded_positions, minlength=FULL_SIZE)
    published_rates, max_rates = (
        np.bincount(sample_order.get_strata(), is_passed.mean(axis=0)) / sample_order.get_stratum_sizes()
        for is_passed in (failed_counts == 0, can_pass)
    )
    return published_rates, published_rates + _FLIP_SHARE * (max_rates - published_rates)


def explain_wider_interval(baseline: ScoreMatrix) -> str:
    """Return why a stratified sample is less precise than a uniform one for the one row of `baseline`.

    The sentence gives its Pass Rates on the rounds that some published model passes, and on the rest.
    """
    is_never_passed = baseline.strata < _FIRST_PASSED_STRATUM
    never_passed_rate, other_rate = (
        format_percent(*baseline.compute_mean(baseline.passed, mask).select(0))
        for mask in (is_never_passed, ~is_never_passed)
    )
    return (
        f"The sample favors rounds that published models pass, which gains nothing for {baseline.names[0]}: it passes "
        f"{other_rate} of those and {never_passed_rate} of the rest."
    )


def _compute_stratum_rates(baseline: ScoreMatrix) -> Array:
    """Return the Pass Rate of the one row of `baseline` by stratum.

    Where undecided rounds leave a range, it uses the value nearest to 0.5, which gives the widest interval.
    """
    strata = baseline.map_v8_values(sample_order.get_strata(), -1)
    rates = [baseline.compute_mean(baseline.passed, strata == stratum) for stratum in range(strata.max() + 1)]
    return np.concatenate([np.clip(0.5, rate.low, rate.high) for rate in rates])


def _compute_smoothed_sd(rate: Array | float, count: Array) -> Array:
    """Return the SD of one outcome, estimated from `count` outcomes at `rate` plus half a pass and half a failure.

    The stratified estimator adds the same pseudo-observations, so the SD is positive even at a `rate` of 0 or 1.
    """
    smoothed_rate = (count * rate + 0.5) / (count + 1)
    return np.asarray(np.sqrt(smoothed_rate * (1 - smoothed_rate)))
