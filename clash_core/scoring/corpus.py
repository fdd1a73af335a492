"""The 600 rounds of the v8 corpus as arrays, and the checks that the audit flagged in them."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.families import Family

V8 = "v8"
SLOTS_PER_ROUND = 64  # a v8 round has at most 14 required checks and a few diagnostic ones

CheckId = tuple[str, int]  # task id, check index


class FlaggedCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    """A required check that the audit flagged, with its auditors' labels and the audit sets that contain it."""

    task_id: str
    check_index: int
    check_id: str
    kind: str
    label: str
    sets: tuple[str, ...]
    second_label: str = ""  # Gemini 3.1 Pro's, on protocol checks; `label` is Claude Opus 5.5's


class Corpus:
    """Per-round arrays, indexed by *position*, and per-check arrays, indexed by *slot*.

    A round's position is its index among the sorted task ids. A slot is `position * SLOTS_PER_ROUND + check_index`.
    """

    def __init__(self, rounds: Iterable[Mapping[str, str]], audit: Iterable[FlaggedCheck]) -> None:
        """Build the arrays from the flagged checks `audit` and the text rows `rounds` of the bundled `rounds.csv`.

        A row has `task_id`, `domain`, `band` (its difficulty), `round` ("r01") and `required_checks` (a count), and the
        flags `unwinnable` and `gated_position` as "true" or "false".
        """
        rows = sorted(rounds, key=lambda row: row["task_id"])
        self.task_id = to_string_array([row["task_id"] for row in rows])
        self.position = {task_id: position for position, task_id in enumerate(self.task_id)}
        self.domain = to_string_array([row["domain"] for row in rows])
        self.band = to_string_array([row["band"] for row in rows])
        self.round_number = np.array([int(row["round"][1:]) for row in rows])
        self.required_count = np.array([int(row["required_checks"]) for row in rows])
        # True, in every domain, at the round numbers where 12 of the 20 domains require a `Family.PROTOCOL` check.
        self.gated = np.array([row["gated_position"] == "true" for row in rows])
        self.unwinnable = np.array([row["unwinnable"] == "true" for row in rows])

        self.slot_count = len(rows) * SLOTS_PER_ROUND + 1  # every check outside v8 maps to the last slot
        self.flagged_checks = {(check.task_id, check.check_index): check for check in audit}
        self.flagged_family = np.zeros(self.slot_count, np.int8)  # by slot; 0 if the check is not flagged
        for check_id, check in self.flagged_checks.items():
            family = Family.MESSAGE if check.kind == "message" else Family.PROTOCOL
            self.flagged_family[self.get_slot(*check_id)] = family
        self.flagged_grid = self.flagged_family[:-1].reshape(len(rows), SLOTS_PER_ROUND) > 0  # by position and index
        self.flagged_count = self.flagged_grid.sum(axis=1)

    def normalize_task_id(self, task_id: str) -> str:
        """Return the full id if `task_id` names a v8 round, in any case and with or without the prefix.

        Any other `task_id` is returned without surrounding whitespace.
        """
        if task_id in self.position:
            return task_id
        full_id = task_ids.PREFIX + task_ids.strip_prefix(task_id.strip().lower())
        return full_id if full_id in self.position else task_id.strip()

    def get_positions(self, ids: Array) -> Array:
        """Return the position of each task id in `ids`, or -1 for an id outside the corpus."""
        return np.array([self.position.get(task_id, -1) for task_id in ids], np.intp)

    def get_slot(self, task_id: str, index: int) -> int:
        """Return the slot of check `index` of `task_id`, which must be in the corpus."""
        return self.position[task_id] * SLOTS_PER_ROUND + index

    def get_slots(self, positions: Array, indices: Array) -> Array:
        """Return the slot of each pair of `positions` and check `indices`.

        A pair that is out of range gets the extra last slot, which belongs to no v8 check.
        """
        is_in_range = (positions >= 0) & (indices >= 0) & (indices < SLOTS_PER_ROUND)
        return np.asarray(np.where(is_in_range, positions * SLOTS_PER_ROUND + indices, self.slot_count - 1))
