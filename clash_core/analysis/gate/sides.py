"""The two sides of the gate. Each is one group of runs, and they may come from separately loaded paths."""

from dataclasses import replace
from typing import NamedTuple

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import AnalysisSettings
from clash_core.errors import InputError
from clash_core.formatting import format_count, format_list
from clash_core.runs.collection import RunCollection
from clash_core.scoring.grading import Grading


class GateSide(NamedTuple):
    """The runs of one side, and the `name` of a group or run among them. Without a name they must be one group."""

    collection: RunCollection
    name: str = ""


def build_gate_context(old: GateSide, new: GateSide, settings: AnalysisSettings) -> AnalysisContext:
    """Return a context whose matrix has the mean of `old` in row 0 and that of `new` in row 1.

    `settings.method` becomes "paper": rounds, not domains, are the independent units. If the sides share a collection,
    an unnamed new side is the runs that are not in `old`. Raise `InputError` unless each side is one group, or if
    sides that share a collection also share a grading.
    """
    old_gradings = _select_side_gradings(old, "baseline", settings, ())
    new_gradings = _select_side_gradings(new, "new", settings, old_gradings if old.collection is new.collection else ())
    old_repeats = _copy_gradings_with_label(old.collection, old_gradings, "baseline")
    new_repeats = _copy_gradings_with_label(new.collection, new_gradings, "new")
    collection = RunCollection((*old_repeats, *new_repeats), load_report=new.collection.load_report)
    settings = replace(settings, method="paper", average_repeats=True, baseline="")
    return AnalysisContext(collection, settings, selected_rows=(old_repeats, new_repeats))


def _select_side_gradings(
    side: GateSide, label: str, settings: AnalysisSettings, baseline_gradings: tuple[Grading, ...]
) -> tuple[Grading, ...]:
    """Return the named gradings of `side`, or else its recorded gradings that are not in `baseline_gradings`.

    Raise `InputError`, which calls the side `label`, unless they are one group with no grading in `baseline_gradings`.
    """
    context = AnalysisContext(side.collection, settings)
    if side.name:
        gradings = context.find_gradings(side.name)
        if not set(gradings).isdisjoint(baseline_gradings):
            raise InputError("The new side and the baseline share a run. Choose two different groups.", "same_run")
        return gradings
    recorded = [grading for grading in side.collection.recorded_gradings.values() if grading not in baseline_gradings]
    groups = context.select_gradings(recorded).groups
    if len(groups) != 1:
        names = f" in {format_count(len(groups), 'group')} ({format_list(list(groups))})" if groups else ""
        others = " besides the baseline" if baseline_gradings else ""
        remedy = ", or choose one with --run" if label == "new" else ""
        message = (
            f"The {label} path contains {format_count(len(recorded), 'run')}{others}{names}. "
            f"Give the path of one group{remedy}."
        )
        raise InputError(message, "expected_one_run")
    return tuple(recorded)


def _copy_gradings_with_label(
    collection: RunCollection, gradings: tuple[Grading, ...], label: str
) -> tuple[Grading, ...]:
    """Return copies of `gradings` of `collection` that form one group, distinct from any on the other side.

    For the `label` "new", the run "m" is renamed "m (new)". Its id becomes "new", or "new-1" and so on for repeats.
    """
    group = collection.group_by_grading[gradings[0]] if len(gradings) > 1 else gradings[0].run.name
    if group != label:
        group = f"{group} ({label})"
    copies = []
    for index, grading in enumerate(gradings, start=1):
        name = f"{grading.run.name} ({label})"
        run_id = f"{label}-{index}" if len(gradings) > 1 else label
        copies.append(grading.with_run(replace(grading.run, id=run_id, name=name, group=group), name))
    return tuple(copies)
