"""Resolve the name or path that a user types to groups, runs, gradings or score matrix rows."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from clash_core.errors import InputError
from clash_core.formatting import format_list, quote_value
from clash_core.runs.run_paths import find_gradings_by_path
from clash_core.scoring.grading import Grading

_MAX_LISTED_NAMES = 30


class NameCandidate(NamedTuple):
    """An item that matches its display `name`, the name or path of one of its `gradings`, its `group` or `model`."""

    name: str
    gradings: Sequence[Grading] = ()
    model: str | None = None
    is_preferred: bool = True  # False for an item that loses to other matches, such as a second opinion
    group: str | None = None


def find_matching_indices(name: str, candidates: Sequence[NameCandidate]) -> list[int]:
    """Return the indices of the `candidates` that `name` matches, or raise `InputError` if it matches none.

    Only the most specific kind of match counts: display name, then grading name, run name, group, model, path.
    """
    names_by_kind: list[list[list[str | None]]] = [
        [[candidate.name] for candidate in candidates],
        [[grading.name for grading in candidate.gradings] for candidate in candidates],
        [[grading.run.name for grading in candidate.gradings] for candidate in candidates],
        [[candidate.group] for candidate in candidates],
        [[candidate.model] for candidate in candidates],
    ]
    for names_by_candidate in names_by_kind:
        if indices := [index for index, names in enumerate(names_by_candidate) if name in names]:
            return indices
    path_matches = find_gradings_by_path((grading for item in candidates for grading in item.gradings), name)
    if indices := [index for index, item in enumerate(candidates) if not path_matches.isdisjoint(item.gradings)]:
        return indices
    raise InputError(f"No run is called {quote_value(name)}. {_describe_choices(candidates)}", "unknown_run")


def find_unique_index(name: str, candidates: Sequence[NameCandidate]) -> int:
    """Return the index of the one item of `candidates` that `name` matches, choosing a preferred one over others.

    Raise `InputError` if there is no match, or several remain.
    """
    indices = _find_preferred_indices(name, candidates)
    if len(indices) > 1:
        raise _build_ambiguity_error(name, [candidates[index] for index in indices])
    return indices[0]


def find_group_indices(name: str, candidates: Sequence[NameCandidate]) -> list[int]:
    """Return the indices of the `candidates` in the group that `name` identifies, or of the one that it matches.

    A model or path identifies a group if it matches exactly that group. Other multiple matches raise `InputError`.
    """
    if indices := [index for index, candidate in enumerate(candidates) if candidate.group == name]:
        return indices
    indices = _find_preferred_indices(name, candidates)
    group = candidates[indices[0]].group
    if len(indices) > 1 and indices != [index for index, item in enumerate(candidates) if item.group == group]:
        raise _build_ambiguity_error(name, [candidates[index] for index in indices])
    return indices


def find_run_ids(name: str, group_by_grading: Mapping[Grading, str]) -> list[str]:
    """Return the ids of the runs in the group `name`, or else of those with that name, model or path.

    `group_by_grading` maps each loaded grading to the name of its group. No match raises `InputError`.
    """
    gradings = [grading for grading, group in group_by_grading.items() if group == name]
    if not gradings:
        candidates = [NameCandidate(grading.name, [grading], grading.run.config.model) for grading in group_by_grading]
        gradings = [candidates[index].gradings[0] for index in find_matching_indices(name, candidates)]
    return list(dict.fromkeys(grading.run.id for grading in gradings))


def match_run_ids(pattern: str, group_by_grading: Mapping[Grading, str]) -> list[str]:
    """Return the ids of the runs whose name, group or path equals `pattern`, or matches it as a glob.

    `group_by_grading` maps each loaded grading to the name of its group. No match raises `InputError`.
    """
    path_matches = find_gradings_by_path(group_by_grading, pattern, as_glob=True)
    run_ids = [
        grading.run.id
        for grading, group in group_by_grading.items()
        if grading in path_matches
        or any(name == pattern or fnmatchcase(name, pattern) for name in (grading.name, grading.run.name, group))
    ]
    if not run_ids:
        choices = _describe_choices([NameCandidate(grading.name) for grading in group_by_grading])
        raise InputError(f"No run's name or path matches {quote_value(pattern)}. {choices}", "unmatched_glob", pattern)
    return list(dict.fromkeys(run_ids))


def _find_preferred_indices(name: str, candidates: Sequence[NameCandidate]) -> list[int]:
    """Return the indices of the preferred `candidates` that `name` matches, or of all matches if none is preferred."""
    indices = find_matching_indices(name, candidates)
    return [index for index in indices if candidates[index].is_preferred] or indices


def _build_ambiguity_error(name: str, matches: Sequence[NameCandidate]) -> InputError:
    """Return the `ambiguous_run` error for `name`, which lists its `matches`."""
    return InputError(f"More than one run is called {quote_value(name)}. {_describe_choices(matches)}", "ambiguous_run")


def _describe_choices(candidates: Sequence[NameCandidate]) -> str:
    """Return a sentence for an error message that lists the names of `candidates`, or says that there are none."""
    if not candidates:
        return "No runs are loaded."
    return f"Choose from {format_list([candidate.name for candidate in candidates], _MAX_LISTED_NAMES)}."
