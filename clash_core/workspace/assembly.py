"""Build the runs that a user sees from served runs, uploads and the choices in a `WorkspaceState`.

A join combines a run and its retries into one run. A part is one served or uploaded run, before joins and
deduplication. A user's choices (names, groups, joins, removals and so on) are stored by part id, and the parts of each
run are computed again every time, since served directories change. Two gradings match if one duplicates or regrades the
other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_list, quote_value
from clash_core.io.diagnostics import LoadReport
from clash_core.runs.collection import BaselineMark, RunCollection
from clash_core.runs.deduplication import GradingMerger, grade_parsed_run
from clash_core.runs.naming import assign_names
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import ParsedRun, Run
from clash_core.specs.spec_sets import SpecSet, merge_spec_sets
from clash_core.workspace.schema import RunNames, WorkspaceState

type PartsByRun = dict[str, list[str]]  # part ids by run id


class WorkspaceView(NamedTuple):
    """The runs of a workspace in one state. The `parts` of each are the loaded runs that were merged into it."""

    collection: RunCollection
    parts: PartsByRun
    state: WorkspaceState

    def get_part_ids(self, run_id: str) -> list[str]:
        """Return the part ids under which the choices of `run_id` are stored.

        Raise `InputError` if the run has no parts, because it is only a second grading of one part of a joined run.
        """
        if not self.parts[run_id]:
            name = self.collection.recorded_gradings[run_id].run.name
            message = f"{quote_value(name)} is another grading of one part of a joined run. Separate that run first."
            raise InputError(message, "grading_of_joined_part", name)
        return self.parts[run_id]


def grade_stored_runs(
    parsed_runs: Iterable[tuple[str, ParsedRun]],
    spec_sets: Sequence[SpecSet],
    errors: list[Diagnostic],
    existing_runs: Iterable[Run] = (),
) -> list[Grading]:
    """Return an unnamed grading for each (run id, parsed run) in `parsed_runs`. Failures are appended to `errors`.

    Its run is the one of `existing_runs` with that id, or else a new one without a name.
    """
    runs = {run.id: run for run in existing_runs}
    gradings = []
    for run_id, parsed_run in parsed_runs:
        run = runs.setdefault(run_id, Run(run_id, "", parsed_run.config, parsed_run.episodes, parsed_run.usage))
        try:
            gradings.append(grade_parsed_run(parsed_run, run, "", spec_sets))
        except InputError as error:
            errors.append(error.diagnostic)
    return gradings


def assemble_view(
    served: RunCollection,
    state: WorkspaceState,
    runs_by_file_id: Mapping[str, ParsedRun],
    uploaded_spec_sets: Sequence[SpecSet],
) -> WorkspaceView:
    """Return the `served` runs and the uploads of `state`, with its removals, joins, names and groups applied.

    An upload that is not in `runs_by_file_id` is omitted. A run that cannot be graded, or a join that fails, is an
    error in the view's load report. The names, groups and baseline that `served` has from another workspace apply
    unless `state` overrides them.
    """
    errors: list[Diagnostic] = []
    spec_sets = merge_spec_sets(served.spec_sets, uploaded_spec_sets, LoadReport())
    # A run that another workspace put in a group keeps its name, instead of being named after that group.
    served_runs = [replace(run, has_custom_name=True) if run.group else run for run in served.runs]

    def grade_visible_runs(parsed_runs: Iterable[tuple[str, ParsedRun]]) -> Sequence[Grading]:
        """Return the gradings of the (run id, parsed run) pairs that are not removed. Failures go to `errors`.

        Those in `state.confirmed_run_ids` are marked as having check indices that the user confirmed to be v8's.
        """
        visible = [(run_id, parsed_run) for run_id, parsed_run in parsed_runs if run_id not in state.removal_times]
        gradings = grade_stored_runs(visible, spec_sets, errors, served_runs)
        return RunCollection(tuple(gradings), spec_sets).confirm_numbering(state.confirmed_run_ids).gradings

    served_gradings = grade_visible_runs((grading.run.id, grading.parsed_run) for grading in served.gradings)
    uploaded_gradings = grade_visible_runs(
        (upload.run_id, runs_by_file_id[upload.file_id])
        for upload in state.uploads
        if upload.file_id in runs_by_file_id
    )
    parts = {grading.run.id: [grading.run.id] for grading in (*served_gradings, *uploaded_gradings)}
    merged = _merge_gradings(served_gradings, uploaded_gradings, parts)
    collection = _apply_joins(RunCollection(tuple(assign_names(merged, parts)), spec_sets), state, parts, errors)
    collection = collection.rename_runs(key_by_run(state.model_overrides, parts))
    collection = collection.assign_groups(key_by_run(state.groups, parts))
    gradings = _restore_names(
        collection.gradings, key_by_run(state.names, parts), key_by_run(state.custom_names, parts)
    )
    load_report = _build_load_report(collection, served.load_report, state, errors)
    baseline_mark = _get_baseline_mark(state, served, parts)
    return WorkspaceView(RunCollection(gradings, spec_sets, load_report, baseline_mark), parts, state)


def collect_names(collection: RunCollection) -> dict[str, RunNames]:
    """Return the current names of each run in `collection` and of its gradings, by run id."""
    grading_names = defaultdict(list)
    for grading in collection.gradings:
        grading_names[grading.run.id].append(grading.name)
    return {run.id: RunNames(run.config.model, run.name, tuple(grading_names[run.id])) for run in collection.runs}


def key_by_run[T](values_by_part: Mapping[str, T], parts: PartsByRun) -> dict[str, T]:
    """Return, by run id, the value of the first of its parts that is in `values_by_part`."""
    return {
        run_id: values_by_part[part_id]
        for run_id, part_ids in parts.items()
        for part_id in reversed(part_ids)
        if part_id in values_by_part
    }


def _get_baseline_mark(state: WorkspaceState, served: RunCollection, parts: PartsByRun) -> BaselineMark | None:
    """Return the baseline of `state`, or else of `served`, with its runs' current ids. None if neither has one."""
    baseline = state.baseline or served.baseline_mark
    if baseline is None:
        return None
    return BaselineMark(baseline.group, frozenset(key_by_run(dict.fromkeys(baseline.run_ids), parts)))


def _merge_gradings(targets: Sequence[Grading], others: Sequence[Grading], parts: PartsByRun) -> list[Grading]:
    """Return `targets` followed by `others`, with each matching run of `others` merged into a target's run.

    A run is merged if its first grading matches a target. If one of its gradings duplicates a target, only the better
    copy is kept, at the target's index. `parts` is updated in place.
    """
    merger = GradingMerger(targets)
    listed_run_ids = {grading.run.id for grading in targets}
    target_indices: dict[str, int] = {}  # by the id of each run that moved to a target
    for grading in others:
        run_id = grading.run.id
        match = merger.find_match(grading)
        if match and run_id not in target_indices and run_id not in listed_run_ids:
            target_indices[run_id] = match.grading_index
            parts[merger.gradings[match.grading_index].run.id] += parts.pop(run_id)
        if run_id not in target_indices:
            listed_run_ids.add(run_id)
            merger.append(grading, matchable=False)
        elif match and match.is_duplicate:
            merger.merge_duplicate(match.grading_index, grading)
        else:
            merger.append(grading.with_run(merger.gradings[target_indices[run_id]].run, ""), matchable=False)
    return merger.gradings


def _apply_joins(
    collection: RunCollection, state: WorkspaceState, parts: PartsByRun, errors: list[Diagnostic]
) -> RunCollection:
    """Return `collection` with the joins of `state` applied, and update `parts`. Failures are appended to `errors`.

    A join with fewer than two remaining runs is skipped. Other runs that match a joined run are merged into it.
    """
    joined_ids = set()
    for join in state.joins:
        run_id_by_part = {part_id: run_id for run_id, part_ids in parts.items() for part_id in part_ids}
        run_ids = list(dict.fromkeys(run_id_by_part[part_id] for part_id in join if part_id in run_id_by_part))
        if len(run_ids) < 2:
            continue
        try:
            collection = _detach_later_gradings(collection, run_ids).join_runs(run_ids)
        except InputError as error:
            runs = [run for run in collection.runs if run.id in run_ids]
            names = [state.names[run.id].run if run.id in state.names else run.name for run in runs]
            message = f"{format_list(names)} can no longer be joined. {error}"
            errors.append(Diagnostic("stale_join", message, run_ids[0]))
        else:
            joined_ids.add(run_ids[0])
            parts |= {run.id: [] for run in collection.runs if run.id not in parts}
            for retry_id in run_ids[1:]:
                parts[run_ids[0]] += parts.pop(retry_id)
    if not joined_ids:
        return collection
    joined = [grading for grading in collection.gradings if grading.run.id in joined_ids]
    others = [grading for grading in collection.gradings if grading.run.id not in joined_ids]
    return replace(collection, gradings=tuple(_merge_gradings(joined, others, parts)))


def _detach_later_gradings(collection: RunCollection, run_ids: Collection[str]) -> RunCollection:
    """Return `collection` in which each run of `run_ids` keeps only its first grading, the recorded one.

    Every other grading of it gets a temporary run id, so that it is not joined, but matched with the joined run later.
    One that does not match remains a separate run, without parts.
    """
    first_gradings = {grading.run.id: grading for grading in reversed(collection.gradings)}
    gradings = list(collection.gradings)
    for index, grading in enumerate(collection.gradings):
        if grading.run.id in run_ids and grading is not first_gradings[grading.run.id]:
            gradings[index] = grading.with_run(replace(grading.run, id=f"{grading.run.id}+{index}"))
    return replace(collection, gradings=tuple(gradings))


def _restore_names(
    gradings: Sequence[Grading], stored_names: Mapping[str, RunNames], custom_names: Mapping[str, str]
) -> tuple[Grading, ...]:
    """Return `gradings` with the names that their runs had before. Both mappings are keyed by run id.

    `stored_names` apply unless the run's model has changed or an earlier run has taken one of them. Any other run is
    named again, from the name that the user typed in `custom_names` if it has one.
    """
    indices_by_run = defaultdict(list)
    for index, grading in enumerate(gradings):
        indices_by_run[grading.run.id].append(index)
    restored = list(gradings)
    taken_names: set[str] = set()
    unnamed_run_ids = set()
    for run_id, indices in indices_by_run.items():
        run = gradings[indices[0]].run
        if run_id in custom_names:
            run = replace(run, name=custom_names[run_id], has_custom_name=True)
            for index in indices:
                restored[index] = gradings[index].with_run(run)
        names = stored_names.get(run_id)
        if not names or names.model != run.config.model or taken_names & {names.run, *names.gradings}:
            unnamed_run_ids.add(run_id)
            continue
        taken_names |= {names.run, *names.gradings}
        named_run = replace(run, name=names.run)
        grading_names = iter(names.gradings)
        for index in indices:
            restored[index] = gradings[index].with_run(named_run, next(grading_names, ""))
    return tuple(assign_names(restored, unnamed_run_ids))


def _build_load_report(
    collection: RunCollection, served_report: LoadReport, state: WorkspaceState, errors: list[Diagnostic]
) -> LoadReport:
    """Return the load report of `collection`, with `errors` as its only errors.

    Its skipped lines and rows are those that `served_report` has for the inputs of `collection`, and those of the
    uploads in `state` that are not removed.
    """
    inputs = collection.inputs
    uploads = [upload for upload in state.uploads if upload.run_id not in state.removal_times]
    report = LoadReport(len(inputs), len(collection.runs), len(collection.specs), errors=errors)
    report.input_paths = list(served_report.input_paths)
    report.unreadable_lines, report.ignored_rows = served_report.filter_locations(file.name for file in inputs)
    report.unreadable_lines += dict.fromkeys(location for upload in uploads for location in upload.unreadable_lines)
    report.ignored_rows += dict.fromkeys(location for upload in uploads for location in upload.ignored_rows)
    return report
