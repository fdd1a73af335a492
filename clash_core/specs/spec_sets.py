"""Groups task specs by corpus, and merges newly loaded specs so that each is stored once, in its latest version."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from clash_core.errors import Diagnostic
from clash_core.formatting import format_list
from clash_core.io.diagnostics import LoadReport
from clash_core.scoring import task_ids
from clash_core.specs.inventory import describe_v8_mismatch
from clash_core.specs.spec import Spec


@dataclass(frozen=True)
class SpecSet:
    """The specs under one directory, which are assumed to be of one corpus."""

    specs: tuple[Spec, ...]

    @cached_property
    def by_id(self) -> dict[str, Spec]:
        """The specs by task id without `task_ids.PREFIX`. An id is omitted if its specs have different checks."""
        versions = {(task_ids.strip_prefix(spec.task_id), spec.checks): spec for spec in self.specs}
        version_counts = Counter(short_id for short_id, _ in versions)
        return {short_id: spec for (short_id, _), spec in versions.items() if version_counts[short_id] == 1}

    @cached_property
    def v8_mismatch_reason(self) -> str:
        """Why the specs in `by_id` fail the v8 test; empty if they pass, or if `by_id` is empty."""
        return describe_v8_mismatch(self.by_id.values())


def merge_spec_sets(
    existing: Sequence[SpecSet], new: Sequence[SpecSet], load_report: LoadReport
) -> tuple[SpecSet, ...]:
    """Return the `existing` sets followed by the `new` ones, and record the changes in `load_report`.

    A new spec replaces an existing one, in that one's set, if they have the same task id and the same instruction or
    checks. One that equals an existing or earlier new spec is reported as a duplicate. Empty sets are dropped.
    """
    spec_lists = [list(spec_set.specs) for spec_set in existing]
    # By task id: the (list index, spec index) of each existing spec that has not been revised yet.
    indices_by_task_id: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for list_index, specs in enumerate(spec_lists):
        for spec_index, spec in enumerate(specs):
            indices_by_task_id[spec.task_id].append((list_index, spec_index))
    added_by_task_id: dict[str, list[Spec]] = defaultdict(list)
    revised_ids = []
    for spec_set in new:
        spec_lists.append([])
        for spec in spec_set.specs:
            short_id = task_ids.strip_prefix(spec.task_id)
            existing_specs = {index: spec_lists[index[0]][index[1]] for index in indices_by_task_id[spec.task_id]}
            equal_indices = [index for index, other in existing_specs.items() if other == spec]
            if equal_indices or spec in added_by_task_id[spec.task_id]:
                load_report.duplicates.append(short_id)
                for list_index, spec_index in equal_indices:  # equality ignores images and files, which may be newer
                    spec_lists[list_index][spec_index] = spec
                continue
            added_by_task_id[spec.task_id].append(spec)
            load_report.spec_count += 1
            revised_indices = [index for index, other in existing_specs.items() if _is_same_task(other, spec)]
            if revised_indices:
                list_index, spec_index = revised_indices[0]
                spec_lists[list_index][spec_index] = spec
                indices_by_task_id[spec.task_id].remove(revised_indices[0])
                revised_ids.append(short_id)
            else:
                spec_lists[-1].append(spec)
    if revised_ids:
        message = f"Replaced the earlier spec of {format_list(revised_ids)}."
        load_report.notes.append(Diagnostic("spec_replaced", message))
    return tuple(SpecSet(tuple(specs)) for specs in spec_lists if specs)


def _is_same_task(first: Spec, second: Spec) -> bool:
    """Return whether `first` and `second`, which share a task id, have the same instruction or the same checks.

    They are then versions of one task: a task of another corpus is assumed to differ in both.
    """
    return first.instruction == second.instruction or first.checks == second.checks
