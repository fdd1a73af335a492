"""The sample order is a released format, and a sampled run is recognized from its rounds alone."""

import csv
import hashlib
import math

import numpy as np
import pytest

from benchmarks.sampling_agents import build_strata, load_published_scores
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import (
    ASSUMED_SDS,
    Sample,
    get_sample_counts,
    get_sample_order,
    get_strata,
    get_stratum_sizes,
    recognize_sample,
)
from tests.support.samples import ROOT


def test_sample_order_for_every_seed_matches_released_digest():
    with (ROOT / "tests/released/sample-order-v1.csv").open(newline="") as stream:
        expected = [row["order_sha256"] for row in csv.DictReader(stream)]
    orders = ["\n".join(get_v8_corpus().task_id[get_sample_order(seed)]) for seed in range(100)]
    assert [hashlib.sha256(order.encode()).hexdigest() for order in orders] == expected


def test_sample_order_for_one_seed_matches_sequential_allocation():
    task_ids = get_v8_corpus().task_id
    sizes = get_stratum_sizes()
    queues = [
        sorted(task_ids[get_strata() == stratum], key=lambda task_id: hashlib.sha256(f"7:{task_id}".encode()).digest())
        for stratum in range(6)
    ]
    expected = [task_id for queue in queues for task_id in queue[:2]]
    counts = [2] * 6
    while len(expected) < 600:
        stratum = max(
            (index for index in range(6) if counts[index] < sizes[index]),
            key=lambda index: sizes[index] * ASSUMED_SDS[index] / math.sqrt(counts[index] * (counts[index] + 1)),
        )
        expected.append(queues[stratum][counts[stratum]])
        counts[stratum] += 1
    assert list(task_ids[get_sample_order(7)]) == expected


def test_strata_rebuilt_from_published_results_match_frozen_column():
    assert get_stratum_sizes().tolist() == [179, 178, 59, 52, 85, 47]
    assert build_strata(load_published_scores()[1]).tolist() == get_strata().tolist()


def test_sample_counts_of_150_match_reference():
    assert get_sample_counts(150).tolist() == [24, 32, 18, 22, 37, 17]


@pytest.mark.parametrize("seed", [-1, 100])
def test_sample_order_with_seed_out_of_range_raises(seed):
    with pytest.raises(ValueError, match=str(seed)):
        get_sample_order(seed)


@pytest.mark.parametrize("size", [60, 61, 150, 449, 450])
def test_recognize_sample_with_prefix_gives_its_size_and_seed(size):
    samples = [Sample(size, seed) for seed in range(100)]
    assert [recognize_sample(np.sort(sample.positions)) for sample in samples] == samples


@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [
        (7, 150, Sample(150, 3)),
        (8, 150, Sample(150, 3, in_progress=True)),
        (0, 59, Sample(60, 3, in_progress=True)),
        (0, 451, Sample(600, 3, in_progress=True)),
        (0, 599, None),
        (0, 600, None),
        (0, 0, None),
    ],
    ids=[
        "95% of sample",
        "under 95% of sample",
        "under minimum size",
        "over maximum size",
        "one round missing",
        "full run",
        "no rounds",
    ],
)
def test_recognize_sample_at_each_threshold_gives_expected_sample(start, stop, expected):
    """The run has the rounds from `start` to `stop` (exclusive) in the sample order of seed 3."""
    assert recognize_sample(get_sample_order(3)[start:stop]) == expected


def test_recognize_sample_with_rounds_past_the_prefix_keeps_the_prefix():
    order = get_sample_order(3)
    assert recognize_sample(np.concatenate([order[:150], order[400:], [-1]])) == Sample(150, 3)  # -1: not in v8


@pytest.mark.parametrize("finished_count", [20, 50, 100, 130])
def test_recognize_sample_with_unfinished_run_in_id_order_gives_seed_but_no_finished_sample_of_150(finished_count):
    for seed in range(20):
        sample = recognize_sample(np.sort(Sample(150, seed).positions)[:finished_count])
        assert sample.seed == seed
        assert sample.in_progress or sample.size < 150


def test_recognize_sample_with_other_partial_runs_finds_no_sample():
    generator = np.random.default_rng(0)
    random_runs = [generator.permutation(600)[:count] for count in [*range(1, 600, 3), *[450] * 300]]
    interrupted_runs = [np.arange(count) for count in range(1, 600)]
    passed_rounds = [np.flatnonzero(scores == 1) for scores in load_published_scores()[1]]
    easy_rounds = [np.flatnonzero(get_strata() >= stratum) for stratum in range(1, 6)]
    assert not any(map(recognize_sample, [*random_runs, *interrupted_runs, *passed_rounds, *easy_rounds]))
