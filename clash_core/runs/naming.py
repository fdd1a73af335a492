"""Assign unique display names to groups, runs and gradings.

A requested group is one that the user set in `Run.group`; a default group is inferred from the files. An exported name
is one that a verdict table written by this program states.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count, zip_longest

from clash_core.formatting import format_count
from clash_core.runs.grouping import (
    Group,
    GroupMember,
    build_members,
    find_default_groups,
    find_requested_groups,
    split_by_key,
)
from clash_core.runs.run_paths import remove_uninformative_components
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import Run

_REVIEWED = "reviewed, post hoc"
# The settings that a file may omit, by their format in a name.
_OPTIONAL_SETTINGS: frozendict[str, Callable[[Grading], str]] = frozendict(
    {
        "images: {}": lambda grading: grading.run.config.images,
        "{} steps": lambda grading: grading.run.config.budget,
        "judge {}": lambda grading: grading.judge,
    }
)


def assign_names(gradings: Sequence[Grading], run_ids: Collection[str]) -> list[Grading]:
    """Return `gradings` with new, unique names for the runs in `run_ids`, for their gradings and for unnamed gradings.

    Other names are kept.
    """
    return name_gradings(_name_runs(gradings, run_ids))


def name_groups(gradings: Sequence[Grading]) -> dict[str, tuple[Grading, ...]]:
    """Return the groups of `gradings` by name. Groups and their repeats are in the order of `gradings`."""
    names = {member.grading: name for name, group in _name_groups(build_members(gradings)).items() for member in group}
    return {names[group[0]]: tuple(group) for group in split_by_key(gradings, names.__getitem__)}


def get_reviewed_name(run: Run) -> str:
    """Return the name of the grading that reviewers' labels give `run`."""
    return qualify_name(run.name, [_REVIEWED])


def qualify_name(name: str, qualifiers: Sequence[str]) -> str:
    """Return `name` followed by its `qualifiers` in parentheses, if there are any."""
    return f"{name} ({', '.join(qualifiers)})" if qualifiers else name


def make_names_unique(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Return `names` with " #1", " #2" and so on appended to equal ones. A name in `taken` counts as number 1."""
    taken_names = set(taken)
    name_counts = Counter(names)
    used_names = taken_names | set(names)
    unique_names = []
    for name in names:
        if name_counts[name] == 1 and name not in taken_names:
            unique_names.append(name)
            continue
        candidates = (f"{name} #{number}" for number in count(2 if name in taken_names else 1))
        numbered_name = next(candidate for candidate in candidates if candidate not in used_names)
        used_names.add(numbered_name)
        unique_names.append(numbered_name)
    return unique_names


def _name_runs(gradings: Sequence[Grading], run_ids: Collection[str]) -> list[Grading]:
    """Return `gradings` with new names for the runs in `run_ids`, which differ from each other and from all kept names.

    The gradings of those runs become unnamed.
    """
    if not run_ids:
        return list(gradings)
    first_gradings = {grading.run.id: grading for grading in reversed(gradings)}
    names_by_run = _propose_run_names(build_members(gradings))
    unchanged = [grading for grading in gradings if grading.run.id not in run_ids]
    taken_names = {name for grading in unchanged for name in (grading.run.name, grading.name)}
    ordered_ids = [run_id for run_id in reversed(first_gradings) if run_id in run_ids]
    preferred_names = [names_by_run[run_id] for run_id in ordered_ids]
    named_runs = {
        run_id: replace(first_gradings[run_id].run, name=name)
        for run_id, name in zip(ordered_ids, make_names_unique(preferred_names, taken_names), strict=True)
    }
    return [
        grading.with_run(named_runs[grading.run.id], "") if grading.run.id in named_runs else grading
        for grading in gradings
    ]


def name_gradings(gradings: Sequence[Grading]) -> list[Grading]:
    """Return `gradings` with a unique name for each unnamed one: that of its run, qualified where needed."""
    count_by_run = Counter(grading.run.id for grading in gradings)
    count_by_judge = Counter((grading.run.id, grading.judge) for grading in gradings)

    def get_preferred_name(grading: Grading) -> str:
        """Return the run's name, qualified as reviewed, or by what distinguishes `grading` from the run's others.

        That is its file name if another has the same judge, and otherwise its judge.
        """
        run = grading.run
        if grading.verdicts.second_opinion == "reviewers":
            return get_reviewed_name(run)
        if count_by_judge[run.id, grading.judge] > 1:
            return qualify_name(run.name, grading.parsed_run.origin[-1:])
        if grading.judge and count_by_run[run.id] > 1:
            return qualify_name(run.name, [f"judge {grading.judge}"])
        return run.name

    preferred_names = [get_preferred_name(grading) for grading in gradings if not grading.name]
    new_names = iter(make_names_unique(preferred_names, (grading.name for grading in gradings)))
    return [grading if grading.name else grading.with_run(grading.run, next(new_names)) for grading in gradings]


def _propose_run_names(members: Sequence[GroupMember]) -> dict[str, str]:
    """Return a name for each run of `members` by run id: `GROUP/LABEL`, or `GROUP` for an only repeat.

    A name that the user typed takes precedence. So does a unique name in an export, unless the run is in a requested
    group. Names may be equal.
    """
    default_names: dict[str, str] = {}
    for group_name, group in _name_default_groups(members).items():
        default_names |= _name_repeats(group_name, group, {})
    recorded = [member.grading for member in members if member.is_recorded]
    exported_counts = Counter(grading.parsed_run.run_name for grading in recorded)
    for grading in recorded:
        if grading.parsed_run.run_name and exported_counts[grading.parsed_run.run_name] == 1:
            default_names[grading.run.id] = grading.parsed_run.run_name
    names = dict(default_names)
    for group in split_by_key(members, lambda member: member.grading.run.group):
        if group_name := group[0].grading.run.group:
            names |= _name_repeats(group_name, group, default_names)
    return names | {grading.run.id: grading.run.name for grading in recorded if grading.run.has_custom_name}


def _name_repeats(group_name: str, group: Group, fallback_label_by_run: Mapping[str, str]) -> dict[str, str]:
    """Return the name of each run of `group` by run id: `group_name/LABEL`, or `group_name` for an only repeat.

    LABEL is the run's repeat label. If any is missing or duplicated, each comes from `fallback_label_by_run`, or else
    joins the labels in the run's path and rows. A run whose recorded grading is not in `group` is omitted.
    """
    recorded = {member.grading.run.id: member for member in group if member.is_recorded}
    if len(group) == 1 or (len(recorded) == 1 and fallback_label_by_run):
        return dict.fromkeys(recorded, group_name)
    labels = {run_id: member.repeat_label for run_id, member in recorded.items()}
    if len(set(labels.values()) - {""}) < len(labels):
        for run_id, member in recorded.items():
            full_label = "/".join(dict.fromkeys(filter(None, (member.path.repeat_label, member.repeat_label))))
            labels[run_id] = fallback_label_by_run.get(run_id, full_label).removeprefix(f"{group_name}/")
    return {run_id: f"{group_name}/{label}" if label else group_name for run_id, label in labels.items()}


def _name_groups(members: Sequence[GroupMember]) -> dict[str, Group]:
    """Return the groups of `members` by name: the requested ones, and what remains of the default ones.

    A default group with only one run takes the name that the user typed for that run.
    """
    requested = sorted(find_requested_groups(members), key=len, reverse=True)
    groups: dict[str, Group] = {}

    def add_group(preferred_name: str, group: Group) -> None:
        """Add `group` to `groups` as `preferred_name`, numbered if that is taken."""
        name = make_names_unique([preferred_name], groups)[0] if preferred_name in groups else preferred_name
        groups[name] = group

    for group in requested:
        add_group(_qualify_regrading(group[0].grading.run.group, group), group)
    for name, default_group in _name_default_groups(members).items():
        if group := [member for member in default_group if not member.grading.run.group]:
            run = group[0].grading.run
            is_renamed = run.has_custom_name and len(default_group) == 1
            add_group(_qualify_regrading(run.name, group) if is_renamed else name, group)
    return groups


def _name_default_groups(members: Sequence[GroupMember]) -> dict[str, Group]:
    """Return the default groups of `members` by unique name: `_get_base_name`, or `_distinguish_groups` if shared.

    A group of second gradings is named after that of its runs, with a qualifier such as "judge X".
    """
    groups = find_default_groups(members)
    primary = [group for group in groups if any(member.is_recorded for member in group)]
    names = []
    groups_by_base_name = split_by_key(primary, _get_base_name)
    for same_name in groups_by_base_name:
        names += _distinguish_groups(same_name)
    primary = [group for same_name in groups_by_base_name for group in same_name]
    # Two models may both have a `baseline` directory.
    base_names_by_name = defaultdict(set)
    for name, group in zip(names, primary, strict=True):
        base_names_by_name[name].add(_get_base_name(group))
    for index, group in enumerate(primary):
        base_name = _get_base_name(group)
        if len(base_names_by_name[names[index]]) > 1 and names[index] != base_name:
            names[index] = f"{base_name}/{names[index]}"
    named = dict(zip(make_names_unique(names), primary, strict=True))

    name_by_grading = {member.grading: name for name, group in named.items() for member in group}
    secondary = [group for group in groups if group[0].grading not in name_by_grading]
    names = [_qualify_regrading(name_by_grading[group[0].recorded], group) for group in secondary]
    return named | dict(zip(make_names_unique(names, named), secondary, strict=True))


def _qualify_regrading(name: str, group: Group) -> str:
    """Return `name`, qualified by "reviewed", the judge or the file name if `group` has only second gradings."""
    grading = group[0].grading
    if any(member.is_recorded for member in group):
        return name
    if grading.verdicts.second_opinion == "reviewers":
        return qualify_name(name, [_REVIEWED])
    if grading.judge and grading.judge != group[0].recorded.judge:
        return qualify_name(name, [f"judge {grading.judge}"])
    return qualify_name(name, grading.parsed_run.origin[-1:])


def _get_base_name(group: Group) -> str:
    """Return the name that `group` has unless another group has it too: its exported name, or else its model.

    The exported name is that of the group, or else of its only run. A model that is only the repeat label of its path,
    such as `seed_1`, is replaced by the directory above it.
    """
    member = group[0]
    config = member.grading.run.config
    if member.exported_group:
        return member.exported_group
    if len(group) == 1 and member.grading.parsed_run.run_name:
        return member.grading.parsed_run.run_name
    if config.name_source and config.model == member.path.repeat_label and member.path.configuration:
        return member.path.configuration[-1]
    return config.model


def _distinguish_groups(groups: Sequence[Group]) -> list[str]:
    """Return a name for each of `groups`, which share a base name. Some of the names may remain equal.

    A name is the path components that tell its group from the others, such as `baseline`, or else the base name. Equal
    names then gain settings, as in `m (high)`, and if still equal may gain a repeat label or a round count.
    """
    base_name = _get_base_name(groups[0])
    if len(groups) == 1:
        return [base_name]
    short_paths = remove_uninformative_components({group[0].path.configuration for group in groups})
    components_by_path = choose_qualifiers({path: path[::-1] for path in short_paths.values()})
    path_names = ["/".join(components_by_path[short_paths[group[0].path.configuration]][::-1]) for group in groups]
    # A path that only repeats the effort, such as `high`, says less than the model with that setting.
    names = [
        base_name if name in ("", group[0].grading.run.config.effort) else name
        for name, group in zip(path_names, groups, strict=True)
    ]
    for indices in split_by_key(range(len(groups)), names.__getitem__):
        settings = _list_distinguishing_settings([groups[index] for index in indices])
        for index, qualifiers in zip(indices, settings, strict=True):
            names[index] = qualify_name(names[index], qualifiers)
    for indices in split_by_key(range(len(groups)), names.__getitem__):
        if len(indices) == 1:
            continue
        repeated_count = sum(len(groups[index]) > 1 for index in indices)
        round_counts = {len(groups[index][0].grading.rounds) for index in indices}
        for index in indices:
            first = groups[index][0]
            if len(groups[index]) == 1 and first.repeat_label:
                names[index] += f"/{first.repeat_label}"
            elif repeated_count > 1 and len(round_counts) > 1:
                names[index] = qualify_name(names[index], [format_count(len(first.grading.rounds), "round")])
    return names


def _list_distinguishing_settings(groups: Sequence[Group]) -> list[list[str]]:
    """Return for each of `groups` the settings that distinguish it from the others, formatted for a name.

    They are tried in the order corpus, reasoning effort, variant (any other setting), then `_OPTIONAL_SETTINGS`. If all
    groups have repeat labels, an optional setting needs two known values, since an unfinished repeat may not state it.
    """
    settings = []
    for group in groups:
        grading = group[0].grading
        settings.append(
            ["" if grading.is_v8 else "other corpus", grading.run.config.effort, grading.run.config.variant]
        )
    has_repeat_labels = all(group[0].repeat_label for group in groups)
    for template, get_setting in _OPTIONAL_SETTINGS.items():
        values = [max(get_setting(member.grading) for member in group) for group in groups]
        if len(set(values) - {""}) > 1 or not has_repeat_labels:
            for group_settings, value in zip(settings, values, strict=True):
                group_settings.append(template.format(value) if value else "")
    qualifiers = choose_qualifiers(dict(enumerate(settings)))
    return [qualifiers[index] for index in range(len(groups))]


def choose_qualifiers[K](candidates_by_key: Mapping[K, Sequence[str]]) -> dict[K, list[str]]:
    """Return, for each key of `candidates_by_key`, those of its candidates that distinguish it from the other keys.

    They are compared by index, from the first. One is kept if it is not empty, and differs among the keys whose
    earlier candidates are all equal. ["high", "r1"], ["high", "r2"] and ["low", "r1"] give the first two unchanged, and
    ["low"].
    """
    for index, values in enumerate(zip_longest(*candidates_by_key.values(), fillvalue="")):
        if len(set(values)) == 1:
            continue
        branches: dict[str, dict[K, Sequence[str]]] = defaultdict(dict)
        for (key, candidates), value in zip(candidates_by_key.items(), values, strict=True):
            branches[value][key] = candidates[index + 1 :]
        return {
            key: [value, *qualifiers] if value else qualifiers
            for value, branch in branches.items()
            for key, qualifiers in choose_qualifiers(branch).items()
        }
    return {key: [] for key in candidates_by_key}
