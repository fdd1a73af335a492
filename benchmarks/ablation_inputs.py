"""The synthetic runs of an ablation: a baseline, its variants and a sampled variant, each with repeats."""

import json
from pathlib import Path

from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import get_sample_order
from tests.support.inputs import write_run

SAMPLED_GROUP = "sampled"
_REPEAT_COUNT = 4
_SAMPLE_SIZE = 150


def write_ablation_tree(root: Path, run_count: int, output_length: int) -> None:
    """Write `run_count` runs under `root`, in groups of `_REPEAT_COUNT`. Each step prints `output_length` characters.

    The groups are "baseline", "variant-01", "variant-02" and so on, and last `SAMPLED_GROUP`, whose runs have only a
    sample of `_SAMPLE_SIZE` rounds. `run_count` must be a multiple of `_REPEAT_COUNT`, and fill at least two groups.
    """
    variants = [f"variant-{number:02}" for number in range(1, run_count // _REPEAT_COUNT - 1)]
    groups = ["baseline", *variants, SAMPLED_GROUP]
    for seed in range(run_count):
        group_index, repeat_index = divmod(seed, _REPEAT_COUNT)
        group = groups[group_index]
        write_run(root / group / f"r{repeat_index + 1:02}", group, seed, output_length=output_length)
    sampled_ids = set(get_v8_corpus().task_id[get_sample_order(0)[:_SAMPLE_SIZE]])
    for path in (root / SAMPLED_GROUP).rglob("*.jsonl"):
        _filter_records(path, sampled_ids)


def _filter_records(path: Path, task_ids: set[str]) -> None:
    """Rewrite the JSON Lines file at `path` with only the records of `task_ids`, or delete it if it has none."""
    lines = [line for line in path.read_text().splitlines(keepends=True) if json.loads(line)["task_id"] in task_ids]
    if lines:
        path.write_text("".join(lines))
    else:
        path.unlink()
