"""The paper's six failure families, derived from a check's name: `effect:<type> <condition>`."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from clash_core.scoring.arrays import Array


class Family(IntEnum):
    """A check's family. Workspaces and corpus ids store these values, so none ever changes."""

    UNNAMED = 0
    MESSAGE = 1
    FILE_CONTENT = 2
    ASSET = 3
    LITERAL = 4
    PROTOCOL = 5
    TIME_WINDOW = 6
    OTHER = 7


TITLES = {
    "F1": "F1 message content",
    "F2": "F2 file content",
    "F3": "F3 asset opened",
    "F4": "F4 literal evidence",
    "F5": "F5 protocol action",
    "F6": "F6 time window",
    "other": "Other checks",
}
KEYS = ("", *TITLES)  # indexed by `Family`

NAMES = {
    Family.MESSAGE: "effect:messages_sent field_semantic_match",
    Family.FILE_CONTENT: "effect:files_created field_semantic_match",
    Family.LITERAL: "effect:files_created field_contains",
    Family.TIME_WINDOW: "effect:messages_sent within_window",
}
_FAMILY_BY_NAME = {name: family for family, name in NAMES.items()}
_NON_PROTOCOL_EFFECTS = ("effect:messages_sent", "effect:files_created")


@lru_cache(maxsize=256)
def classify_check(name: str) -> Family:
    """Return the family of the check called `name`, ignoring case and extra whitespace."""
    effect, _, condition = " ".join(name.lower().split()).partition(" ")
    if not effect:
        return Family.UNNAMED
    if effect == "effect:assets_accessed":
        return Family.ASSET
    if effect.startswith("effect:") and condition == "any_field_equals" and effect not in _NON_PROTOCOL_EFFECTS:
        return Family.PROTOCOL
    return _FAMILY_BY_NAME.get(f"{effect} {condition}", Family.OTHER)


def find_judged_checks(names: Array) -> Array:
    """Return a boolean mask of the check `names` that a model grades, by upstream's rule. Code grades the rest.

    By that rule, a judged check's name contains "semantic" or starts with "llm", in any case.
    """
    judged_names = {
        name for name in set(names.tolist()) if "semantic" in name.lower() or name.lower().startswith("llm")
    }
    return np.array([name in judged_names for name in names.tolist()], bool)


def has_harness_names(family_codes: Array) -> bool:
    """Return whether any of `family_codes` is one of the six families, which only the harness's check names give."""
    return bool(((family_codes != Family.UNNAMED) & (family_codes != Family.OTHER)).any())
