"""The runs and task specs that one user has loaded.

An exported name or group is one that was read from a verdict table that this program wrote.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

from clash_core.errors import InputError
from clash_core.formatting import format_list, quote_value
from clash_core.io import limits
from clash_core.io.diagnostics import LoadReport
from clash_core.io.schema import cell_parsers
from clash_core.io.sources import UNNAMED_RUN
from clash_core.runs import lookup
from clash_core.runs.deduplication import grade_parsed_run, merge_parsed_runs
from clash_core.runs.grouping import check_groupable
from clash_core.runs.naming import assign_names, name_groups
from clash_core.runs.relations import get_recorded_gradings
from clash_core.runs.retries import join_retry
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import InputFile, ParsedRun, Run
from clash_core.specs.inventory import apply_specs
from clash_core.specs.spec import Spec
from clash_core.specs.spec_sets import SpecSet, merge_spec_sets


class BaselineMark(NamedTuple):
    """The group that a user marked as the baseline. Its runs identify it once it has another name."""

    group: str  # empty if the user chose to have no baseline
    run_ids: frozenset[str]


@dataclass(frozen=True, eq=False)
class RunCollection:
    """Immutable gradings and task specs. Every change returns a new collection, so a failed one loses nothing."""

    gradings: tuple[Grading, ...] = ()
    spec_sets: tuple[SpecSet, ...] = ()
    load_report: LoadReport = field(default_factory=LoadReport)  # of the latest load
    baseline_mark: BaselineMark | None = None  # from a workspace

    def __repr__(self) -> str:
        names = format_list([grading.name for grading in self.gradings], 10)
        return f"<Loaded runs: {names or 'none'}; task specs: {len(self.specs)}>"

    @property
    def account(self) -> LoadReport:
        """The load report, under its documented notebook name."""
        return self.load_report

    def __contains__(self, grading: Grading) -> bool:
        return grading in self._grading_set

    @cached_property
    def _grading_set(self) -> frozenset[Grading]:
        return frozenset(self.gradings)

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        """The distinct runs, in the order of their first gradings."""
        return tuple({grading.run.id: grading.run for grading in self.gradings}.values())

    @cached_property
    def recorded_gradings(self) -> dict[str, Grading]:
        """The recorded grading of each run, by run id."""
        return get_recorded_gradings(self.gradings)

    @cached_property
    def groups(self) -> dict[str, tuple[Grading, ...]]:
        """The repeats of each group, by group name. Every grading is in exactly one group."""
        return name_groups(self.gradings)

    @cached_property
    def group_by_grading(self) -> dict[Grading, str]:
        """The group name of each grading, in the order of `gradings`."""
        names = {grading: name for name, repeats in self.groups.items() for grading in repeats}
        return {grading: names[grading] for grading in self.gradings}

    @cached_property
    def baseline_group(self) -> str:
        """The name of the baseline group, or "" if there is no `baseline_mark` or all its runs are gone.

        It is the marked name if that group still has a marked run, and otherwise the group with the most marked runs.
        """
        if self.baseline_mark is None:
            return ""
        name, run_ids = self.baseline_mark
        if any(grading.run.id in run_ids for grading in self.groups.get(name, ())):
            return name
        marked = [grading for run_id, grading in self.recorded_gradings.items() if run_id in run_ids]
        names = sorted(self.group_by_grading[grading] for grading in marked)
        return max(names, key=names.count, default="")

    @cached_property
    def _spec_sets_by_grading(self) -> dict[Grading, list[SpecSet]]:
        """The cache of `find_spec_sets`."""
        return {}

    def find_spec_sets(self, grading: Grading) -> list[SpecSet]:
        """Return the loaded spec sets that supply a spec for some round of `grading`."""
        if grading not in self._spec_sets_by_grading:
            _, specs = apply_specs(grading.parsed_run.verdicts, [spec_set.by_id for spec_set in self.spec_sets])
            spec_ids = set(map(id, specs.values()))
            self._spec_sets_by_grading[grading] = [
                spec_set for spec_set in self.spec_sets if not spec_ids.isdisjoint(map(id, spec_set.specs))
            ]
        return self._spec_sets_by_grading[grading]

    @property
    def specs(self) -> list[Spec]:
        """The task specs of all spec sets."""
        return [spec for spec_set in self.spec_sets for spec in spec_set.specs]

    @property
    def inputs(self) -> list[InputFile]:
        """The distinct files that the runs and specs were read from."""
        run_inputs = [input_file for grading in self.gradings for input_file in grading.parsed_run.inputs]
        spec_inputs = [spec.input for spec in self.specs]
        return list(dict.fromkeys(run_inputs + spec_inputs))

    def find_run_ids(self, name: str) -> list[str]:
        """Return the ids of the runs in the group `name`, or else of those with that name, model or path.

        Raise `InputError` if nothing matches.
        """
        return lookup.find_run_ids(name, self.group_by_grading)

    def add_parsed_runs(
        self, parsed_runs: Sequence[ParsedRun], spec_sets: Sequence[SpecSet], load_report: LoadReport
    ) -> RunCollection:
        """Return a collection with `parsed_runs` and `spec_sets` merged in, whose report is `load_report`.

        `load_report` receives the duplicates and diagnostics, and its `run_count` becomes the number of new runs. New
        spec sets also apply to the existing runs. Raise `LimitError` as `check_limits` does.
        """
        all_spec_sets = merge_spec_sets(self.spec_sets, spec_sets, load_report)
        gradings = self._apply_spec_sets(all_spec_sets) if spec_sets else self.gradings
        merged_gradings = merge_parsed_runs(gradings, parsed_runs, all_spec_sets, load_report)
        merged = RunCollection(tuple(merged_gradings), all_spec_sets, load_report, self.baseline_mark)
        merged.check_limits()
        load_report.run_count = len(merged.runs) - len(self.runs)
        return merged

    def remove_runs(self, run_ids: Collection[str]) -> RunCollection:
        """Return a collection without the runs in `run_ids`."""
        return replace(self, gradings=tuple(grading for grading in self.gradings if grading.run.id not in run_ids))

    def confirm_numbering(self, run_ids: Collection[str] | None = None) -> RunCollection:
        """Return a collection in which the check numbering of `run_ids`, or of all runs if None, is confirmed.

        That is the user's statement that their check indices count from 0 and include diagnostic checks.
        """

        def confirm_grading(grading: Grading) -> Grading:
            """Return `grading` rebuilt with confirmed numbering, or unchanged if it is confirmed or not selected."""
            verdicts = grading.parsed_run.verdicts
            if verdicts.numbering_confirmed or (run_ids is not None and grading.run.id not in run_ids):
                return grading
            parsed_run = replace(grading.parsed_run, verdicts=replace(verdicts, numbering_confirmed=True))
            return grade_parsed_run(parsed_run, grading.run, grading.name, self.spec_sets)

        return replace(self, gradings=tuple(map(confirm_grading, self.gradings)))

    def rename_runs(self, model_by_run: Mapping[str, str]) -> RunCollection:
        """Return a collection in which each run id in `model_by_run` has that model name, and a new display name.

        They lose any custom name, exported name and exported group. Raise `InputError` if a name is empty or too long.
        """
        gradings = [
            _replace_model(grading, model_by_run[grading.run.id]) if grading.run.id in model_by_run else grading
            for grading in self.gradings
        ]
        return replace(self, gradings=tuple(assign_names(gradings, model_by_run)))

    def assign_groups(self, group_by_run: Mapping[str, str]) -> RunCollection:
        """Return a collection with the groups in `group_by_run`, by run id. No run is renamed or validated."""
        runs = {run.id: replace(run, group=group_by_run[run.id]) for run in self.runs if run.id in group_by_run}
        gradings = [grading.with_run(runs.get(grading.run.id, grading.run)) for grading in self.gradings]
        return replace(self, gradings=tuple(gradings))

    def group_runs_by_glob(self, patterns_by_group: Mapping[str, str | Sequence[str]]) -> RunCollection:
        """Return a collection in which the runs that match each group's globs form that group, and are named for it.

        Raise `InputError` if a group lacks a name or glob, a glob matches nothing, a run matches two groups, or the
        runs of a group differ in corpus or rounds.
        """
        group_by_run: dict[str, str] = {}
        for typed_name, patterns in patterns_by_group.items():
            name = parse_typed_name(typed_name, "Grouping runs")
            if not name or not patterns:
                raise InputError(f"The group {quote_value(typed_name)} needs a name and a glob.", "empty_group")
            for pattern in [patterns] if isinstance(patterns, str) else patterns:
                for run_id in lookup.match_run_ids(pattern, self.group_by_grading):
                    if group_by_run.setdefault(run_id, name) != name:
                        run_name = self.recorded_gradings[run_id].run.name
                        names = f"{quote_value(group_by_run[run_id])} and {quote_value(name)}"
                        message = f"{quote_value(run_name)} matches the globs of both {names}. Narrow one of them."
                        raise InputError(message, "overlapping_groups", run_name)
        grouped = self.assign_groups(group_by_run)
        grouped.check_groups(dict.fromkeys(group_by_run.values()))
        return replace(grouped, gradings=tuple(assign_names(grouped.gradings, group_by_run)))

    def check_groups(self, names: Iterable[str]) -> None:
        """Raise `InputError` if the runs that were put in one of the groups `names` differ in corpus or rounds."""
        for name in names:
            check_groupable(name, [self.recorded_gradings[run.id] for run in self.runs if run.group == name])

    def join_runs(self, run_ids: Sequence[str]) -> RunCollection:
        """Return a collection in which `run_ids`, a run and its retries, are one run with the first id and a new name.

        A retry is a run of only missing, crashed or provider-error rounds. Raise `InputError` if they cannot be joined.
        """
        unique_ids = list(dict.fromkeys(run_ids))
        parts = [grading for run_id in unique_ids for grading in self.gradings if grading.run.id == run_id]
        _check_joinable(parts, len(unique_ids))
        named_first = sorted(parts, key=lambda part: part.run.config.model == UNNAMED_RUN)
        parsed_runs = [replace(part.parsed_run, config=part.run.config, usage=part.run.usage) for part in named_first]
        parsed_run = reduce(join_retry, parsed_runs)
        run = Run(parts[0].run.id, "", parsed_run.config, parsed_run.episodes, parsed_run.usage)
        joined = grade_parsed_run(parsed_run, run, "", self.spec_sets)
        remaining = self.remove_runs(set(run_ids) - {run.id}).gradings
        gradings = [joined if grading is parts[0] else grading for grading in remaining]
        return replace(self, gradings=tuple(assign_names(gradings, {run.id})))

    def join_runs_by_name(self, joins: Iterable[Sequence[str]]) -> RunCollection:
        """Return a collection in which each list of names in `joins` is one run; see `find_run_ids` and `join_runs`.

        Second opinions are merged in after the joins, since they may grade a whole joined run. So `joins` must use the
        names that the runs have without them.
        """
        second_opinions = [grading.parsed_run for grading in self.gradings if grading.verdicts.second_opinion]
        collection = self
        if second_opinions:
            recorded = [grading for grading in self.gradings if not grading.verdicts.second_opinion]
            collection = replace(self, gradings=tuple(assign_names(recorded, {grading.run.id for grading in recorded})))
        for names in joins:
            collection = collection.join_runs([run_id for name in names for run_id in collection.find_run_ids(name)])
        return replace(collection.add_parsed_runs(second_opinions, (), LoadReport()), load_report=self.load_report)

    def check_limits(self) -> None:
        """Raise `LimitError` if this collection exceeds `limits.COLLECTION_LIMITS` or the score matrix limit.

        Each grading counts as a run, and each crashed round as a verdict.
        """
        verdict_count = sum(len(grading.checks) + int(grading.rounds.crashed.sum()) for grading in self.gradings)
        character_count = sum(grading.parsed_run.character_count for grading in self.gradings)
        character_count += sum(spec.character_count for spec in self.specs)
        totals = {
            "runs": len(self.gradings),
            "verdicts": verdict_count,
            "task specs": len(self.specs),
            "characters of text": character_count,
        }
        limits.ResourceCounter(limits.COLLECTION_LIMITS).add_all(totals)
        all_rounds = [grading.rounds for grading in self.gradings]
        non_v8_task_ids = {task_id for rounds in all_rounds for task_id in rounds.task_id[rounds.position < 0]}
        limits.check_matrix_size(len(all_rounds), len(non_v8_task_ids), sum(map(len, all_rounds)))

    def _apply_spec_sets(self, spec_sets: Sequence[SpecSet]) -> tuple[Grading, ...]:
        """Return the gradings, rebuilt from their parsed runs with `spec_sets`."""
        return tuple(
            grade_parsed_run(grading.parsed_run, grading.run, grading.name, spec_sets) for grading in self.gradings
        )


def parse_typed_name(text: str, error_prefix: str) -> str:
    """Return the normalized name that a user typed as `text`, which may be empty.

    If it is too long, raise `InputError` with a message that starts with `error_prefix`, such as "Grouping runs".
    """
    return str(cell_parsers.parse_cell(cell_parsers.parse_name, text, error_prefix, "the new name"))


def _replace_model(grading: Grading, model_text: str) -> Grading:
    """Return `grading` with the model name that the user typed as `model_text`.

    Its custom name, exported name and exported group are cleared. Raise `InputError` for an empty or invalid name.
    """
    old_name = quote_value(grading.run.name)
    model = parse_typed_name(model_text, f"Renaming {old_name}")
    if not model:
        raise InputError(f"The new name of {old_name} is empty. Type one.", "empty_name", grading.run.name)
    run = replace(grading.run, config=replace(grading.run.config, model=model, name_source=""), has_custom_name=False)
    return replace(grading, run=run, parsed_run=replace(grading.parsed_run, run_name="", exported_group=""))


def _check_joinable(gradings: Sequence[Grading], run_count: int) -> None:
    """Raise `InputError` unless the `run_count` runs that `gradings` belong to may be joined.

    There must be at least two, each with one grading. Those that have checks must agree in `is_v8`, and in what a
    row of their files states: a check's verdict, a round's outcome or counts.
    """
    if run_count < 2:
        raise InputError("Joining takes two or more runs.", "join_too_few_runs")
    if len(gradings) > run_count:
        raise InputError("A run with several gradings cannot be joined. Load one grading of it.", "join_regraded_run")
    kinds = {(grading.verdicts.detail, grading.is_v8) for grading in gradings if len(grading.checks)}
    if len(kinds) > 1:
        raise InputError(
            "These runs differ in corpus or in the kind of their rows, so they cannot be joined.",
            "join_incompatible_runs",
        )
