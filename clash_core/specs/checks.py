"""The definition of a check in a task spec."""

from typing import NamedTuple

_PREFIX_BY_CONDITION = {
    "field_contains": "Must contain",
    "any_field_equals": "Must act on",
    "field_equals": "Must equal",
}
_PREFIX_BY_EFFECT = {
    "effect:assets_accessed": "Must access (asset open, info, describe or read-text)",
    "effect:assets_opened": "Must open",
}


class SpecCheck(NamedTuple):
    """One entry of a spec's `evaluation_checks`."""

    name: str
    kind: str  # its type and condition, which is also its default name
    role: str
    weight: float
    criterion: str  # the judge's criterion, or the value that code looks for
    content: str  # the JSON of all fields that decide its verdict, for finding duplicates

    @property
    def requirement(self) -> str:
        """The criterion for display, after a prefix such as "Must contain" if its effect or condition has one."""
        effect, _, condition = self.kind.partition(" ")
        prefix = _PREFIX_BY_EFFECT.get(effect) or _PREFIX_BY_CONDITION.get(condition)
        return f"{prefix}: {self.criterion}" if prefix else self.criterion
