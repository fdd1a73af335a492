"""Finds the defects in a task's construction that its spec shows."""

from collections.abc import Iterator, Sequence

from clash_core.formatting import quote_value
from clash_core.scoring import families
from clash_core.scoring.families import Family
from clash_core.specs.assets import AssetCatalog
from clash_core.specs.checks import SpecCheck

PAPER_STEP_BUDGET = 20
_KNOWN_TYPE_PREFIXES = ("effect:", "file", "command_check", "output", "state", "config", "llm")


def find_structural_faults(checks: Sequence[SpecCheck], assets: AssetCatalog) -> Iterator[str]:
    """Yield a message for each defect in `checks`.

    The defects are: no required check, a duplicate, an unknown type, and a required asset check that none of
    `assets` satisfies.
    """
    if not any(check.role == "required" for check in checks):
        yield "No check is required, so the round can never be passed."
    first_index_by_content: dict[str, int] = {}
    for index, check in enumerate(checks):
        first_index = first_index_by_content.setdefault(check.content, index)
        if first_index != index:
            yield f"Check {index} is a duplicate of check {first_index}."
        if not check.kind.startswith(_KNOWN_TYPE_PREFIXES):
            yield f"Check {index} is of a type that the harness does not know, which crashes the episode."
        is_asset_check = families.classify_check(check.kind) == Family.ASSET
        if check.role == "required" and is_asset_check and check.kind.endswith(("contains", "equals")):
            reason = assets.explain_unsatisfiable(check.criterion, exact=check.kind.endswith("equals"))
            if reason:
                yield f"Check {index} requires the asset {quote_value(check.criterion)}, {reason}."


def find_budget_faults(reference_steps: int | None, step_budget: int) -> list[str]:
    """Return one message if the reference solution's `reference_steps` exceed `step_budget`, else none."""
    if reference_steps is None or reference_steps <= step_budget:
        return []
    return [f"The reference solution takes {reference_steps} steps, which exceeds the budget of {step_budget}."]
