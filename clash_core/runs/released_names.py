"""The names that version 0.2.0 gave to runs, such as `m (r02)`. Its links identify runs by those names."""

from collections.abc import Sequence
from dataclasses import replace

from clash_core.runs.grouping import split_by_key
from clash_core.runs.naming import choose_qualifiers, make_names_unique, name_gradings, qualify_name
from clash_core.scoring.grading import Grading


def map_released_names(gradings: Sequence[Grading]) -> dict[str, str]:
    """Return the current name of each of `gradings`, keyed by the name that 0.2.0 gave it when loaded together."""
    first_gradings: dict[str, Grading] = {}
    for grading in gradings:
        first_gradings.setdefault(grading.run.id, grading)
    qualifiers: dict[str, list[str]] = {}
    for same_name in split_by_key(first_gradings.values(), _get_base_name):
        qualifiers |= choose_qualifiers({grading.run.id: _list_qualifier_candidates(grading) for grading in same_name})
    names = [qualify_name(_get_base_name(grading), qualifiers[run_id]) for run_id, grading in first_gradings.items()]
    run_names = dict(zip(first_gradings, make_names_unique(names), strict=True))
    unnamed = [grading.with_run(replace(grading.run, name=run_names[grading.run.id]), "") for grading in gradings]
    return {released.name: grading.name for released, grading in zip(name_gradings(unnamed), gradings, strict=True)}


def _get_base_name(grading: Grading) -> str:
    """Return the `run_name` in the exported table that `grading` was read from, or else its model."""
    return grading.parsed_run.run_name or grading.run.config.model


def _list_qualifier_candidates(grading: Grading) -> list[str]:
    """Return the values that 0.2.0 could append to the name of the run of `grading`, in order of preference.

    They are "other corpus" ("" for v8), then its effort, variant, repeat, image mode, step budget and judge, each "" if
    absent, and then its path components from last to first.
    """
    config = grading.run.config
    return [
        "" if grading.is_v8 else "other corpus",
        config.effort,
        config.variant,
        config.repeat,
        f"images: {config.images}" if config.images else "",
        f"{config.budget} steps" if config.budget else "",
        f"judge {grading.judge}" if grading.judge else "",
        *reversed(grading.parsed_run.origin),
    ]
