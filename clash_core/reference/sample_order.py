"""The frozen strata of v8, the order in which each seed samples its rounds, and the recognition of a sampled run.

Users' runs depend on the order, so it is a released format: neither the strata nor any constant of it may change.
"""

import hashlib
import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from clash_core.reference import facts
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array
from clash_core.stats.stratified import allocate_draws

MIN_SAMPLE_SIZE = 60
MAX_SAMPLE_SIZE = 450
SEED_COUNT = 100
ASSUMED_SDS = (0.15, 0.20, 0.35, 0.48, 0.48, 0.40)  # of a round's outcome, by stratum

_MIN_PRESENT_PERCENT = 95
_MAX_P_VALUE = 1e-6  # a run whose overlap with a sample has a higher p-value is not recognized as that sample


class Sample(NamedTuple):
    """The first `size` rounds of the order of `seed`.

    If `in_progress`, the run lacks too many of them for an estimate, and `size` is a lower bound of its planned size.
    """

    size: int
    seed: int
    in_progress: bool = False

    @property
    def positions(self) -> Array:
        """The v8 positions of the sample's rounds, in sample order."""
        return get_sample_order(self.seed)[: self.size]


@cache
def get_strata() -> Array:
    """Return a read-only array of the stratum, 0 to 5, of each v8 round by position.

    A stratum groups the rounds that a similar number of published models pass, and 0 has the hardest.
    """
    stratum_by_task = {row["task_id"]: int(row["stratum"]) for row in facts.read_rows("sample_strata")}
    return _make_read_only(np.array([stratum_by_task[task_id] for task_id in get_v8_corpus().task_id]))


def get_stratum_sizes() -> Array:
    """Return the number of v8 rounds in each stratum."""
    return _count_by_stratum(slice(None))


def get_sample_counts(size: int) -> Array:
    """Return the number of rounds of each stratum in a sample of `size` rounds. It is the same for every seed."""
    return np.bincount(_get_order_strata()[:size], minlength=len(ASSUMED_SDS))


@cache
def get_sample_order(seed: int) -> Array:
    """Return the v8 positions of all 600 rounds in the order of `seed`, which must be from 0 to 99.

    `seed` only shuffles the rounds within each stratum, by a hash of it and the task id. The array is read-only.
    """
    if not 0 <= seed < SEED_COUNT:
        raise ValueError(f"seed must be from 0 to {SEED_COUNT - 1}, got {seed}")
    digests = [hashlib.sha256(f"{seed}:{task_id}".encode()).hexdigest() for task_id in get_v8_corpus().task_id]
    order = np.empty(len(digests), np.intp)
    order[np.argsort(_get_order_strata(), kind="stable")] = np.lexsort((np.array(digests), get_strata()))
    return _make_read_only(order)


def recognize_sample(positions: Array) -> Sample | None:
    """Return the sample that a run with the rounds at the v8 `positions` was planned as, or None if there is none.

    A run covers a sample if it has the sample's last round and at least 95% of its rounds. The result is the largest
    covered sample, or else the smallest one that contains the run, marked `in_progress`. A run of over
    `MAX_SAMPLE_SIZE` rounds is recognized only if it covers a sample, and gives size 600, `in_progress`.
    A full run gives None, and so does a match that could be chance.
    """
    is_present = np.zeros(len(get_strata()), bool)
    is_present[positions[positions >= 0]] = True
    if is_present.all() or not is_present.any():
        return None
    return _recognize_rounds(is_present.tobytes())


@lru_cache(maxsize=1024)
def _recognize_rounds(mask_bytes: bytes) -> Sample | None:
    """Return the result of `recognize_sample` for `mask_bytes`: a boolean mask by v8 position, as hashable bytes."""
    is_present = np.frombuffer(mask_bytes, bool)
    sample = _find_covered_sample(is_present)
    if is_present.sum() > MAX_SAMPLE_SIZE:
        return Sample(len(is_present), sample.seed, in_progress=True) if sample else None
    return sample or _find_enclosing_sample(is_present)


def _find_covered_sample(is_present: Array) -> Sample | None:
    """Return the largest sample whose last round and 95% of whose rounds are in the mask `is_present`.

    Return None if there is none, or if the overlap could be chance.
    """
    is_present_by_seed = is_present[_get_all_orders()[:, :MAX_SAMPLE_SIZE]]
    present_counts = is_present_by_seed.cumsum(axis=1)
    sizes = np.arange(1, MAX_SAMPLE_SIZE + 1)
    is_match = is_present_by_seed & (sizes >= MIN_SAMPLE_SIZE) & (100 * present_counts >= _MIN_PRESENT_PERCENT * sizes)
    if not is_match.any():
        return None
    size = int(sizes[is_match.any(axis=0)][-1])
    seed = int(np.where(is_match, present_counts, 0)[:, size - 1].argmax())
    sample = Sample(size, seed)
    return sample if _compute_overlap_p_value(is_present, sample) <= _MAX_P_VALUE else None


def _find_enclosing_sample(is_present: Array) -> Sample | None:
    """Return the smallest sample that has every round in the mask `is_present`, marked as in progress.

    The harness runs a list in its own order and in parallel, so an unfinished sample is a subset and not a prefix.
    Return None if there is no such sample, or if the overlap could be chance.
    """
    prefix_sizes = len(is_present) - is_present[_get_all_orders()[:, ::-1]].argmax(axis=1)
    seed = int(prefix_sizes.argmin())
    size = int(prefix_sizes[seed])
    if size > MAX_SAMPLE_SIZE or _compute_overlap_p_value(is_present, Sample(size, seed)) > _MAX_P_VALUE:
        return None
    return Sample(max(size, MIN_SAMPLE_SIZE), seed, in_progress=True)


def _compute_overlap_p_value(is_present: Array, sample: Sample) -> float:
    """Return the probability that a random sample overlaps the mask `is_present` at least as much as `sample` does.

    The random sample has as many rounds of each stratum as `sample`, because every seed favors the same strata.
    """
    positions = sample.positions
    distribution = np.ones(1)
    counts = zip(get_stratum_sizes(), _count_by_stratum(is_present), _count_by_stratum(positions), strict=True)
    for total, present, drawn in counts:
        ways = [math.comb(present, shared) * math.comb(total - present, drawn - shared) for shared in range(drawn + 1)]
        distribution = np.convolve(distribution, np.array(ways, float) / float(math.comb(total, drawn)))
    return float(distribution[is_present[positions].sum() :].sum())


def _count_by_stratum(rounds: Array | slice) -> Array:
    """Return how many of `rounds`, a NumPy index by v8 position, are in each stratum."""
    return np.bincount(get_strata()[rounds], minlength=len(ASSUMED_SDS))


@cache
def _get_order_strata() -> Array:
    """Return the stratum of each index of the 600-round sample order. It is the same for every seed."""
    return allocate_draws(get_stratum_sizes(), np.array(ASSUMED_SDS))


@cache
def _get_all_orders() -> Array:
    """Return the order of every seed, one per row."""
    return np.array([get_sample_order(seed) for seed in range(SEED_COUNT)])


def _make_read_only(values: Array) -> Array:
    """Return `values`, made read-only because a cache shares it between callers."""
    values.flags.writeable = False
    return values
