"""Partition gradings into groups. A group is one configuration, and its runs are repeats that may be averaged.

Runs share a group on request, or if they differ in nothing but a repeat label. An equal model name is not enough.
A requested group is one that the user set in `Run.group`. An export is a verdict table that this program wrote.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.runs.corpus_grouping import assign_corpora
from clash_core.runs.relations import get_recorded_gradings
from clash_core.runs.run_paths import RunPath, split_run_paths
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import ParsedRun


class GroupMember(NamedTuple):
    """A grading with the facts that decide its group."""

    grading: Grading
    recorded: Grading  # the recorded grading of its run
    corpus: str
    path: RunPath  # that of `recorded`, since a second grading may be stored anywhere

    @property
    def is_recorded(self) -> bool:
        """Whether this is the recorded grading of its run."""
        return self.grading is self.recorded

    @property
    def repeat_label(self) -> str:
        """The repeat label in the run's rows, or else the one in its path, or else ""."""
        return self.grading.run.config.repeat or self.path.repeat_label

    @property
    def export_source(self) -> ParsedRun:
        """The parsed run whose exported group applies to this member.

        It is that of `recorded`, unless `grading` was read from the same files and so states its own group.
        """
        is_same_file = self.grading.parsed_run.inputs == self.recorded.parsed_run.inputs
        return (self.grading if is_same_file else self.recorded).parsed_run

    @property
    def exported_group(self) -> str:
        """The name of its group in the export that its run was read from, or ""."""
        return self.export_source.exported_group


type Group = list[GroupMember]
type KeyFunction = Callable[[GroupMember], Hashable]

# A file may omit these, so an unknown value is compatible with one known value.
_OPTIONAL_SETTINGS: tuple[KeyFunction, ...] = (
    lambda member: member.grading.judge,
    lambda member: member.grading.run.config.budget,
    lambda member: member.grading.run.config.images,
    lambda member: frozenset(member.grading.rounds.backend_modes),
)


def build_members(gradings: Sequence[Grading]) -> list[GroupMember]:
    """Return a `GroupMember` for each of `gradings`."""
    recorded_by_run = get_recorded_gradings(gradings)
    paths_by_origin = split_run_paths(grading.parsed_run.origin for grading in recorded_by_run.values())
    paths = {run_id: paths_by_origin[grading.parsed_run.origin] for run_id, grading in recorded_by_run.items()}
    return [
        GroupMember(grading, recorded_by_run[grading.run.id], corpus, paths[grading.run.id])
        for grading, corpus in zip(gradings, assign_corpora(gradings), strict=True)
    ]


def find_default_groups(members: Sequence[GroupMember]) -> list[Group]:
    """Return `members` in the groups that their files show, ignoring `Run.group`.

    Members that were exported as one group stay together if their `_get_export_key` is equal, except for two gradings
    of one run. Other members share a group if they differ in nothing but a repeat label.
    """
    groups = []
    remaining = [member for member in members if not member.exported_group]
    for group in split_by_key((member for member in members if member.exported_group), _get_export_key):
        if len(group) > 1:
            groups += _split_regradings(group)
        else:
            remaining += group
    candidates = split_by_key(remaining, _get_configuration_key)
    for get_setting in _OPTIONAL_SETTINGS:
        candidates = [part for group in candidates for part in _split_by_known_value(group, get_setting)]
    return groups + [part for group in candidates for part in _split_unless_repeats(group)]


def find_requested_groups(members: Sequence[GroupMember]) -> list[Group]:
    """Return the `members` whose run has a `Run.group`, in those groups.

    A group is split if its runs no longer have the same rounds, as when a served run is still growing. Second gradings
    form groups of their own, by judge.
    """

    def get_key(member: GroupMember) -> Hashable:
        """Return the requested group of `member`, its judge if it is a second grading, and its `_get_coverage_key`."""
        judge = None if member.is_recorded else member.grading.judge
        return member.grading.run.group, judge, _get_coverage_key(member)

    groups = split_by_key((member for member in members if member.grading.run.group), get_key)
    return [part for group in groups for part in _split_regradings(group)]


def check_groupable(name: str, gradings: Sequence[Grading]) -> None:
    """Raise `InputError` unless `gradings`, the requested members of the group `name`, share corpus and rounds."""
    members = build_members(gradings)
    for first, other in pairwise(members):
        prefix = f"{quote_value(first.grading.name)} and {quote_value(other.grading.name)} cannot share the group "
        prefix += quote_value(name)
        if differing_ids := first.grading.task_ids ^ other.grading.task_ids:
            message = f"{prefix}: their rounds differ. Only one of them has {min(differing_ids)}."
            raise InputError(message, "group_rounds_differ", name)
        if first.corpus != other.corpus:
            raise InputError(f"{prefix}: they are runs of different corpora.", "group_corpora_differ", name)


def compute_group_key(repeats: Iterable[Grading]) -> str:
    """Return a hash of `repeats` that identifies their group in an export. Two exports may use one group name."""
    identities = sorted(grading.parsed_run.key + grading.verdicts.fingerprint for grading in repeats)
    return "g" + hashlib.sha256(" ".join(identities).encode()).hexdigest()[:8]


def split_by_key[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return `items` in one list for each distinct value of `get_key`, in order of first occurrence."""
    items_by_key = defaultdict(list)
    for item in items:
        items_by_key[get_key(item)].append(item)
    return list(items_by_key.values())


def _get_coverage_key(member: GroupMember) -> Hashable:
    """Return what a group must share: the corpus, the task ids, and a second opinion's source, such as "reviewers"."""
    return member.corpus, member.grading.task_ids, member.grading.verdicts.second_opinion


def _get_export_key(member: GroupMember) -> Hashable:
    """Return the group name and key that `member` was exported with, a second opinion's judge, and its coverage key."""
    judge = member.grading.judge if member.grading.verdicts.second_opinion else ""
    return member.exported_group, member.export_source.exported_group_key, judge, _get_coverage_key(member)


def _get_configuration_key(member: GroupMember) -> Hashable:
    """Return the values that are equal for all repeats of one configuration.

    They are the model (unless a path supplied it), reasoning effort, variant (any other setting), path without its
    repeat label, exported group or else `_get_exported_qualifiers`, and `_get_coverage_key`.
    """
    config = member.grading.run.config
    is_named_by_path = config.name_source and not member.recorded.parsed_run.exported_from
    model = "" if is_named_by_path else config.model  # such a name may be the repeat label itself
    export_label = member.exported_group or _get_exported_qualifiers(member)
    return model, config.effort, config.variant, member.path.configuration, export_label, _get_coverage_key(member)


def _get_exported_qualifiers(member: GroupMember) -> Hashable:
    """Return what an export without groups retains of the run's path, or "" if the run is not from an export.

    That is a pair: the parts of its name other than the repeat label, such as {"m", "high"} for "m (high, r01)", and
    its `name_source`.
    """
    parsed_run = member.recorded.parsed_run
    if not parsed_run.exported_from:
        return ""
    name_parts = frozenset(re.split(r" \(|, |\)", parsed_run.run_name)) - {"", member.repeat_label}
    return name_parts, member.grading.run.config.name_source


def _split_by_known_value(group: Group, get_value: KeyFunction) -> list[Group]:
    """Return `group` whole if `get_value` has at most one non-empty value, else split by value, empty included."""
    if len(group) == 1:
        return [group]
    known_values = set(filter(None, map(get_value, group)))
    return split_by_key(group, get_value) if len(known_values) > 1 else [group]


def _split_unless_repeats(candidates: Group) -> list[Group]:
    """Return the groups among `candidates`, which have one configuration. A member without a repeat label stays alone.

    A label that occurs twice shows several configurations, as in two uploads that both have `r01`. The members are then
    split by their input files, and stay alone if labels still repeat. Two gradings of one run never share a group.
    """
    groups = [[member] for member in candidates if not member.repeat_label]
    labeled = [member for member in candidates if member.repeat_label]
    for same_judge in _split_regradings(labeled) if labeled else []:
        if _has_distinct_labels(same_judge):
            groups.append(same_judge)
            continue
        for same_files in split_by_key(same_judge, lambda member: member.recorded.parsed_run.inputs):
            groups += [same_files] if _has_distinct_labels(same_files) else [[member] for member in same_files]
    return groups


def _has_distinct_labels(group: Group) -> bool:
    """Return whether every two members of `group` differ in the repeat label of their rows or of their paths."""
    return len({(member.repeat_label, member.path.repeat_label) for member in group}) == len(group)


def _split_regradings(group: Group) -> list[Group]:
    """Return `group` whole, or split by judge and load order if it has two gradings of one run."""
    gradings_by_run = split_by_key(group, lambda member: member.grading.run.id)
    if len(gradings_by_run) == len(group):
        return [group]
    ordinals = {
        member.grading: ordinal
        for members in split_by_key(group, lambda member: (member.grading.run.id, member.grading.judge))
        for ordinal, member in enumerate(members)
    }
    return split_by_key(group, lambda member: (member.grading.judge, ordinals[member.grading]))
