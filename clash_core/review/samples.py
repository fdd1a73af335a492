"""Random samples to review. The order depends only on a seed, and every prefix of it is a random sample."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable
from functools import cache
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import CheckId
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag, Verdict

_SAMPLE_PATTERN = re.compile(r"seed (\d{1,9})(?:, population (\S+))?")
_MAX_CELL_CHARACTERS = 32_767  # Excel truncates a longer cell
_MAX_POPULATION_BYTES = 2**22


class Sample(NamedTuple):
    """A random sample of a run's rounds. `population` has the task ids at the time of the draw, or None if unknown."""

    seed: int
    population: frozenset[str] | None = None


def format_sample(sample: Sample) -> str:
    """Return `sample` as the text of a label's `sample` field: "seed 7", or "seed 7, population BASE64".

    The population is omitted if it is unknown, or too large for a spreadsheet cell.
    """
    text = f"seed {sample.seed}"
    if sample.population is None:
        return text
    v8_mask = "".join("1" if task_id in sample.population else "0" for task_id in get_v8_corpus().task_id)
    other_ids = sorted(sample.population.difference(get_v8_corpus().position))
    encoded = base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode([v8_mask, other_ids]), 9)).decode()
    full_text = f"{text}, population {encoded}"
    return full_text if len(full_text) <= _MAX_CELL_CHARACTERS else text


def parse_sample(text: str) -> Sample | None:
    """Return the sample that `format_sample` wrote as `text`, or None if `text` names no random sample of rounds.

    Its `population` is None if that is missing or corrupt.
    """
    if not (match := _SAMPLE_PATTERN.fullmatch(text)):
        return None
    try:
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(match[2] or ""), _MAX_POPULATION_BYTES)
        v8_mask, other_ids = msgspec.json.decode(data, type=tuple[str, list[str]])
    except ValueError, zlib.error, msgspec.DecodeError:
        return Sample(int(match[1]))
    v8_ids = compress(get_v8_corpus().task_id, (bit == "1" for bit in v8_mask))
    return Sample(int(match[1]), frozenset([*v8_ids, *other_ids]))


def group_sampled_rounds(labels: Iterable[Label]) -> dict[tuple[str, Sample], set[str]]:
    """Return the task ids in `labels` by run id and sample, in order of appearance.

    Labels without a run id or a random sample are ignored.
    """
    parse_once = cache(parse_sample)
    task_ids: dict[tuple[str, Sample], set[str]] = {}
    for label in labels:
        if label.run_id and (sample := parse_once(label.sample)):
            task_ids.setdefault((label.run_id, sample), set()).add(label.task_id)
    return task_ids


class ReviewSample(NamedTuple):
    """The task ids of the passed and of the failed rounds whose outcome depends on the judge, each shuffled."""

    passed: list[str]
    failed: list[str]
    check_indices: dict[str, list[int]]  # by task id, the indices of the checks to review

    def get_cards(self, seed: int, size: int) -> list[CheckId]:
        """Return (task id, check index) for each check to review in the first `size` passed and `size` failed rounds.

        The Review page shows each as one card. Passed and failed rounds are interleaved by `seed`, so that a round's
        position does not reveal its outcome. Each kind keeps its order, so that a review can stop at any point.
        """
        strata = [self.passed[:size], self.failed[:size]]
        entries = [(stratum, index) for stratum, task_ids in enumerate(strata) for index in range(len(task_ids))]
        iterators = [iter(task_ids) for task_ids in strata]
        interleaved_ids = [next(iterators[stratum]) for stratum, _ in shuffle_by_hash(entries, f"order {seed}")]
        return [(task_id, index) for task_id in interleaved_ids for index in self.check_indices[task_id]]

    def restrict_to(self, population: frozenset[str]) -> ReviewSample:
        """Return this sample without the rounds outside `population`. The others keep their order."""
        return self._replace(
            passed=[task_id for task_id in self.passed if task_id in population],
            failed=[task_id for task_id in self.failed if task_id in population],
        )


def shuffle_by_hash[T](items: Iterable[T], seed: int | str) -> list[T]:
    """Return `items` sorted by a hash of `seed` and each item's repr, so adding an item never reorders the others."""
    return sorted(items, key=lambda item: hashlib.sha256(ascii((seed, item)).encode()).digest())


def draw_review_sample(grading: Grading, is_required: Array, passed: Bounds, seed: int) -> ReviewSample:
    """Return the rounds of `grading` whose outcome depends on the judge, shuffled by `seed`, and their judged checks.

    `is_required` is a mask of `grading.checks`, and `passed` has each round's outcome. The checks to review are the
    required judged ones, except those that never reached the judge: they have no text, so they fail under any judge. A
    round is drawn if it has a check to review, is decided, lacks no check, and passed its other required checks.
    """
    checks = grading.checks
    task_ids = grading.rounds.task_id
    is_reviewable = is_required & grading.is_judged & (checks.judge_invoked != Flag.NO)
    indices_by_round: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_reviewable):
        indices_by_round.setdefault(task_ids[checks.round[row]], []).append(int(checks.index[row]))
    has_reviewable = grading.verdicts.count_checks(is_reviewable) > 0
    others_pass = grading.verdicts.count_checks(is_required & ~is_reviewable & (checks.verdict != Verdict.PASS)) == 0
    depends_on_judge = has_reviewable & others_pass & ~grading.may_lack_checks
    return ReviewSample(
        passed=shuffle_by_hash(task_ids[depends_on_judge & (passed.low == 1)].tolist(), seed),
        failed=shuffle_by_hash(task_ids[depends_on_judge & (passed.high == 0)].tolist(), seed),
        check_indices=indices_by_round,
    )
