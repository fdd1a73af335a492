"""Merge parsed runs into the loaded gradings: each is a duplicate, another grading of a loaded run, or a new run.

An export is a verdict table that this program wrote. An anonymous copy has the episodes of another run, but no file
that states the model.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from clash_core.errors import Diagnostic, InputError
from clash_core.io.diagnostics import LoadReport
from clash_core.io.sources import compute_sha256
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.runs.naming import assign_names
from clash_core.runs.relations import (
    Relation,
    classify_relation,
    has_same_episodes,
    has_same_verdicts,
    is_anonymous_copy,
    is_known_to_differ,
    is_lightly_edited,
    lacks_identity_evidence,
)
from clash_core.runs.run_paths import split_run_path
from clash_core.scoring.corpus_fit import build_grading
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import ParsedRun, Run
from clash_core.scoring.verdicts import PAPER_BACKEND_MODE, Flag, Role
from clash_core.specs.inventory import apply_specs
from clash_core.specs.spec_sets import SpecSet


class Match(NamedTuple):
    """A grading of the same episodes in `GradingMerger.gradings`."""

    grading_index: int
    is_duplicate: bool  # False if the two are different gradings of one run


class GradingMerger:
    """A list of gradings that finds and merges the duplicates and regradings of its members."""

    def __init__(self, gradings: Iterable[Grading]) -> None:
        self.gradings: list[Grading] = []
        self._indices_by_key: dict[str | bytes, set[int]] = defaultdict(set)
        for grading in gradings:
            self.append(grading)

    def append(self, grading: Grading, *, matchable: bool = True) -> None:
        """Append `grading`. `find_match` considers it only if it is `matchable`."""
        if matchable:
            self._add_match_keys(len(self.gradings), grading)
        self.gradings.append(grading)

    def _add_match_keys(self, index: int, grading: Grading) -> None:
        """Make the grading at `index` a candidate of `find_match` under the match keys of `grading`."""
        for key in _get_match_keys(grading):
            self._indices_by_key[key].add(index)

    def find_match(self, new: Grading) -> Match | None:
        """Return the grading that `new` duplicates, or else one whose episodes it regrades, or else None.

        Candidates with its `name_source` are tried first.
        """
        candidates = sorted({index for key in _get_match_keys(new) for index in self._indices_by_key[key]})
        candidates.sort(key=lambda index: self.gradings[index].run.config.name_source != new.run.config.name_source)
        for index in candidates:
            if is_duplicate(self.gradings[index], new):
                return Match(index, is_duplicate=True)
        for index in candidates:
            if _is_regrading(self.gradings[index], new):
                return Match(index, is_duplicate=False)
        return None

    def merge_duplicate(self, index: int, duplicate: Grading, *, wins_tie: bool = False) -> None:
        """Replace the grading at `index` with `duplicate` if that is the better copy, keeping the run's id and name.

        If `duplicate` is an anonymous copy, nothing changes. If the existing grading is one, it is replaced and its run
        becomes unnamed, for the caller to name. Otherwise `_rank_duplicate` decides, and `duplicate` wins a tie only if
        `wins_tie`. The run gains what it lacks from either copy, as in `complete_run`.
        """
        existing = self.gradings[index]
        if is_anonymous_copy(duplicate, existing):
            return
        self._add_match_keys(index, duplicate)
        if is_anonymous_copy(existing, duplicate):
            named_run = replace(duplicate.run, id=existing.run.id, name="")
            self.gradings[index] = duplicate.with_run(named_run, "")
            self.gradings = [
                grading.with_run(named_run, "") if grading.run.id == named_run.id else grading
                for grading in self.gradings
            ]
            self.complete_run(named_run, existing.run)
            return
        if (_rank_duplicate(duplicate.parsed_run), wins_tie) > (_rank_duplicate(existing.parsed_run), False):
            self.gradings[index] = duplicate.with_run(existing.run, existing.name)
        self.complete_run(existing.run, duplicate.run)

    def complete_run(self, run: Run, other: Run) -> None:
        """Copy the repeat label, episodes and token usage that `run` lacks from `other`, in all its gradings."""
        config = replace(run.config, repeat=run.config.repeat or other.config.repeat)
        completed = replace(run, config=config, episodes=run.episodes or other.episodes, usage=run.usage or other.usage)
        self.gradings = [
            grading.with_run(completed) if grading.run.id == run.id else grading for grading in self.gradings
        ]


def grade_parsed_run(parsed_run: ParsedRun, run: Run, name: str, spec_sets: Sequence[SpecSet]) -> Grading:
    """Return the grading `name` of `run`: the verdicts of `parsed_run`, completed from `spec_sets` and v8.

    Raise `InputError` if a table states no roles and a v8 round has more rows than required checks.
    """
    verdicts, _ = apply_specs(parsed_run.verdicts, [spec_set.by_id for spec_set in spec_sets])
    rounds = verdicts.rounds
    corpus = get_v8_corpus()
    is_from_table = verdicts.listed_by == "user"  # rather than from the harness's episodes
    if is_from_table and (verdicts.checks.role == Role.UNSTATED).all():
        has_extra_rows = (rounds.position >= 0) & (verdicts.count_checks() > corpus.required_count[rounds.position])
        if has_extra_rows.any():
            file_name = parsed_run.inputs[0].name
            raise InputError(
                f"{file_name} gives no role, and {rounds.task_id[has_extra_rows.argmax()]} has more rows than "
                "required checks, so some may be diagnostic. Add a role column, or load the task specs with it.",
                "missing_roles",
                file_name,
            )
    return replace(build_grading(run, parsed_run.judge, verdicts, corpus), name=name, parsed_run=parsed_run)


def merge_parsed_runs(
    gradings: Sequence[Grading], parsed_runs: Sequence[ParsedRun], spec_sets: Sequence[SpecSet], load_report: LoadReport
) -> list[Grading]:
    """Return `gradings` with `parsed_runs` merged in and named. They are merged in the order of `_get_merge_order`.

    Duplicates, additional gradings and runs that cannot be graded are recorded in `load_report`.
    """
    merger = GradingMerger(gradings)
    run_ids = {grading.run.id for grading in gradings}
    origin_counts = Counter(parsed_run.origin for parsed_run in parsed_runs)
    repeat_counts = Counter(map(_get_repeats_path, parsed_runs))
    duplicate_indices = []
    for parsed_run in sorted(parsed_runs, key=_get_merge_order):
        run_id = _create_run_id(parsed_run, run_ids, has_unique_origin=origin_counts[parsed_run.origin] == 1)
        run = Run(run_id, "", parsed_run.config, parsed_run.episodes, parsed_run.usage)
        try:
            new = grade_parsed_run(parsed_run, run, "", spec_sets)
        except InputError as error:
            load_report.errors.append(error.diagnostic)
            continue
        match = merger.find_match(new)
        if match is None:
            run_ids.add(run_id)
            merger.append(new)
        elif match.is_duplicate:
            duplicate_indices.append(match.grading_index)
            # The copy that lies beside its repeats is kept, so that a backup of one run does not split their group.
            existing = merger.gradings[match.grading_index].parsed_run
            has_more_repeats = repeat_counts[_get_repeats_path(parsed_run)] > repeat_counts[_get_repeats_path(existing)]
            merger.merge_duplicate(match.grading_index, new, wins_tie=has_more_repeats)
        else:
            regraded_run = merger.gradings[match.grading_index].run
            merger.append(new.with_run(regraded_run))
            merger.complete_run(regraded_run, run)
    merged = assign_names(merger.gradings, {grading.run.id for grading in merger.gradings if not grading.run.name})
    load_report.duplicates += dict.fromkeys(merged[index].name for index in duplicate_indices)
    load_report.notes += _describe_regradings(merged, len(gradings))
    return merged


def is_duplicate(existing: Grading, new: Grading) -> bool:
    """Return whether `new` duplicates `existing`: equal verdicts, plus evidence that they are the same run.

    The evidence is that one is an anonymous copy, that their run keys are equal, or that they are `Relation.COPIES`.
    Runs that are named after different paths also need a common episode duration, or identical files. A second opinion
    duplicates only one from the same source (a judge or reviewers).
    """
    if existing.verdicts.fingerprint != new.verdicts.fingerprint or set(_get_match_keys(existing)).isdisjoint(
        _get_match_keys(new)
    ):
        return False
    if is_anonymous_copy(existing, new) or is_anonymous_copy(new, existing):
        return True
    if lacks_identity_evidence(existing, new):
        return _has_same_run_key(existing, new) and _is_same_file(existing.parsed_run, new.parsed_run)
    if existing.verdicts.second_opinion or new.verdicts.second_opinion:
        return (
            existing.verdicts.second_opinion == new.verdicts.second_opinion
            and existing.parsed_run.key == new.parsed_run.key
            and existing.judge == new.judge
            and has_same_verdicts(existing, new)
        )
    if _has_same_run_key(existing, new):
        return has_same_verdicts(existing, new)
    return not _are_distinct_in_export(existing, new) and classify_relation(existing, new) is Relation.COPIES


def is_redundant_copy(existing: Grading, new: Grading) -> bool:
    """Return whether `new` duplicates `existing`, and neither adds a model name nor is more complete."""
    if not is_duplicate(existing, new) or is_anonymous_copy(existing, new):
        return False
    return _score_completeness(new.parsed_run) <= _score_completeness(existing.parsed_run)


def _is_regrading(existing: Grading, new: Grading) -> bool:
    """Return whether `new` is another grading of the episodes of `existing`.

    There are three cases: a second opinion with the same run key and no sign of other episodes, an export of the same
    run with under 1% of its verdicts edited, and a `Relation.GRADINGS` pair that no export lists as two runs.
    """
    has_second_opinion = existing.verdicts.second_opinion or new.verdicts.second_opinion
    if has_second_opinion and existing.parsed_run.key == new.parsed_run.key:
        return has_same_episodes(existing, new) is not False
    has_export = existing.parsed_run.exported_from or new.parsed_run.exported_from
    if has_export and _has_same_run_key(existing, new) and is_lightly_edited(existing, new):
        return not lacks_identity_evidence(existing, new)
    return not _are_distinct_in_export(existing, new) and classify_relation(existing, new) is Relation.GRADINGS


def _get_match_keys(grading: Grading) -> list[str | bytes]:
    """Return the model and run key of `grading`, and its episode durations if read from episodes or an export.

    Gradings that share no key are unrelated.
    """
    keys: list[str | bytes] = [grading.run.config.model, grading.parsed_run.key]
    if grading.parsed_run.episodes or grading.parsed_run.exported_from:
        keys.append(grading.rounds.seconds.tobytes())
    return keys


def _get_repeats_path(parsed_run: ParsedRun) -> tuple[str, ...]:
    """Return the path that `parsed_run` shares with its repeats: its origin without the repeat label."""
    return split_run_path(parsed_run.origin).configuration


def _get_merge_order(parsed_run: ParsedRun) -> tuple[object, ...]:
    """Return a sort key: recorded verdicts before second opinions, then by model, with more complete copies first.

    The config, judge and origin break ties, so the order of the inputs matters only if those are equal too.
    """
    config = parsed_run.config
    completeness = _score_completeness(parsed_run)
    return parsed_run.verdicts.second_opinion, config.model, -completeness, config, parsed_run.judge, parsed_run.origin


def _describe_regradings(gradings: Sequence[Grading], first_new_index: int) -> list[Diagnostic]:
    """Return a diagnostic for each of `gradings[first_new_index:]` that is not the first grading of its run."""
    seen_run_ids = {grading.run.id for grading in gradings[:first_new_index]}
    notes = []
    for grading in gradings[first_new_index:]:
        if grading.run.id in seen_run_ids:
            message = f"{grading.name} is another grading of the same episodes."
            notes.append(Diagnostic("additional_grading", message, grading.name))
        seen_run_ids.add(grading.run.id)
    return notes


def _create_run_id(parsed_run: ParsedRun, taken_ids: Collection[str], *, has_unique_origin: bool) -> str:
    """Return 12 hex digits that hash the labels and origin of `parsed_run`, and are not in `taken_ids`.

    Workspaces store this id. For a run of episodes that `has_unique_origin` in its load, the labels are only the model
    and effort, so that it keeps its id as it grows and gains a summary.
    """
    may_grow = has_unique_origin and parsed_run.episodes and parsed_run.origin
    labels = (parsed_run.config.model, parsed_run.config.effort) if may_grow else parsed_run.key
    digests = (hashlib.sha256(repr((labels, parsed_run.origin, number)).encode()).hexdigest() for number in count())
    return next(digest[:12] for digest in digests if digest[:12] not in taken_ids)


def _score_completeness(parsed_run: ParsedRun) -> int:
    """Return a score for the optional data of `parsed_run`: 10 each for episodes and token usage, and 1 for a judge.

    Check names, messages, stop reasons, check counts and steps add 1 each if the first 100 rows have any.
    """
    rounds = parsed_run.verdicts.rounds
    checks = parsed_run.verdicts.checks
    optional_columns = (checks.name, checks.message, rounds.stop_reason, rounds.check_count >= 0, rounds.steps >= 0)
    major_count = sum(1 for data in (parsed_run.episodes, parsed_run.usage) if data)
    minor_count = sum(1 for column in optional_columns if column[:100].any())
    if parsed_run.judge:
        minor_count += 1
    return 10 * major_count + minor_count


def _rank_duplicate(parsed_run: ParsedRun) -> tuple[int, int, int]:
    """Return a sort key under which the copy to keep is the greatest.

    Its items are `_score_completeness`, the number of recorded facts that cause a warning (such as a round that
    replaced a valid episode), and the depth of its path, or 0 if a file states the model.
    """
    rounds = parsed_run.verdicts.rounds
    warning_count = int(rounds.replaces_valid_episode.sum() + (rounds.compact_fallback == Flag.YES).sum())
    warning_count += len(rounds.backend_modes - {PAPER_BACKEND_MODE})
    path_length = len(parsed_run.origin) if parsed_run.config.name_source else 0
    return _score_completeness(parsed_run), warning_count, path_length


def _is_same_file(first: ParsedRun, second: ParsedRun) -> bool:
    """Return whether `first` and `second` were read from equal bytes, and one's path is a suffix of the other's."""
    if not all(a == b for a, b in zip(reversed(first.origin), reversed(second.origin), strict=False)):
        return False
    return _identify_inputs(first) == _identify_inputs(second)


def _identify_inputs(parsed_run: ParsedRun) -> set[tuple[str, str]]:
    """Return the base name and the SHA-256 digest of each input of `parsed_run`."""
    return {(PurePath(file.name).name, compute_sha256(file)) for file in parsed_run.inputs}


def _has_same_run_key(existing: Grading, new: Grading) -> bool:
    """Return whether `existing` and `new` have the same run key, and at most one is from an export.

    An export inherits the key of its source run. Two exports may share a key, yet have different names on purpose.
    """
    are_both_exports = existing.parsed_run.exported_from and new.parsed_run.exported_from
    return existing.parsed_run.key == new.parsed_run.key and not are_both_exports


def _are_distinct_in_export(existing: Grading, new: Grading) -> bool:
    """Return whether one exported table lists both under different run names, which proves that they differ."""
    has_same_inputs = existing.parsed_run.inputs == new.parsed_run.inputs
    return has_same_inputs and is_known_to_differ(existing.parsed_run.run_name, new.parsed_run.run_name)
