"""Loaded runs together with analysis settings. A policy switch starts here, and parses no file again."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
lazy import pandas as pd

from clash_core.analysis.published import published_models
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.score_matrix_builder import average_repeats, build_score_matrix, build_unscored_matrix
from clash_core.analysis.settings import METHODS, AnalysisSettings
from clash_core.datasets.data_directory import DataDirectory
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_named_policy
from clash_core.runs.collection import RunCollection
from clash_core.runs.lookup import NameCandidate, find_group_indices, find_unique_index
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import Scorer, find_excluded_checks
from clash_core.scoring.verdicts import Flag, Role

_MAX_CACHE_ENTRIES = 32
_EMPTY_COLLECTION = RunCollection()


@dataclass(frozen=True, eq=False)
class AnalysisContext:
    """The input of every analysis: the user's `collection`, the `settings` and the published runs.

    `settings.published` is "compared" if the published models are ranked and tested with the user's runs, "context" if
    they are only displayed beside them, and otherwise "absent".
    """

    collection: RunCollection
    settings: AnalysisSettings
    cache: dict[Hashable, Any] = field(default_factory=dict)  # shared by the contexts of one collection
    selected_gradings: tuple[Grading, ...] | None = None  # None selects all
    downloaded: RunCollection = _EMPTY_COLLECTION  # the published runs that were downloaded
    data_directory: DataDirectory | None = None  # may contain v8's task specs
    labels: Sequence[Label] = ()  # reviewers' labels, already matched to the loaded runs
    selected_rows: tuple[tuple[Grading, ...], ...] | None = None  # each matrix row's repeats; None takes `groups`

    @cached_property
    def gradings(self) -> tuple[Grading, ...]:
        """The selected gradings: by default the user's, then the published ones if they are compared."""
        if self.selected_gradings is not None:
            return self.selected_gradings
        if self.settings.published == "compared":
            return (*self.collection.gradings, *self.published_gradings)
        return self.collection.gradings

    @cached_property
    def user_gradings(self) -> tuple[Grading, ...]:
        """The selected gradings that the user loaded."""
        return tuple(grading for grading in self.gradings if grading in self.collection)

    @cached_property
    def groups(self) -> Mapping[str, tuple[Grading, ...]]:
        """The selected gradings by group name. Each is in exactly one group, and a published model is its own."""
        groups: dict[str, list[Grading]] = {}
        for grading in self.gradings:
            groups.setdefault(self.get_group_name(grading), []).append(grading)
        return {name: tuple(repeats) for name, repeats in groups.items()}

    @cached_property
    def baseline_group(self) -> str:
        """The name of the group that the `baseline` setting names, itself or by one of its runs, or "" if unset.

        Raise `InputError` for an unknown or ambiguous name.
        """
        if not self.settings.baseline:
            return ""
        return self.get_group_name(self.find_gradings(self.settings.baseline)[0])

    @cached_property
    def published_gradings(self) -> tuple[Grading, ...]:
        """One grading per audited model, whether or not it is selected."""
        return published_models.get_published_gradings(self.downloaded)

    @cached_property
    def published_context(self) -> AnalysisContext | None:
        """A context of only the published models, or None unless they are context rows beside a user's v8 run."""
        if self.settings.published != "context" or not any(grading.is_v8 for grading in self.user_gradings):
            return None
        return self.replace_settings(published="compared").select_gradings(self.published_gradings)

    @cached_property
    def matrix(self) -> ScoreMatrix:
        """The score matrix of the selected gradings under the settings.

        Raise `InputError` if there are none.
        """
        if not self.gradings:
            raise InputError("There are no runs. Load some verdicts, or add the published models.", "no_runs")
        # The method, the prices and the baseline do not affect the matrix.
        key = ("matrix", replace(self.settings, method="clustered", prices=(), baseline=""))
        return self.get_or_compute(key, self._build_matrix)

    @cached_property
    def corpus_by_grading(self) -> dict[Grading, str]:
        """The corpus name of each grading, including those outside the selection."""
        return {entry.grading: entry.corpus for entry in self._unscored_matrix.entries}

    @property
    def cluster_starts(self) -> Array:
        """The first matrix column of each independent unit: a domain, or a round under the paper's method."""
        if self.settings.method == "paper":
            return np.arange(len(self._unscored_matrix.task_id))
        return self._unscored_matrix.domain_starts

    def replace_settings(self, policy_name: str = "", **changes: Any) -> AnalysisContext:
        """Return a context with `changes` to its settings, and with the policy `policy_name` if one is given.

        `policy_name` must be a built-in policy. Pass a custom one as `policy=`.
        """
        if policy_name:
            changes["policy"] = get_named_policy(policy_name)
        return replace(self, settings=replace(self.settings, **changes))

    def select_gradings(self, gradings: Sequence[Grading]) -> AnalysisContext:
        """Return a context of only `gradings`."""
        return replace(self, selected_gradings=tuple(gradings), selected_rows=None)

    def restrict_to_named_rows(self, names: Sequence[str]) -> AnalysisContext:
        """Return a context whose matrix has one row for each of `names`. A group's row is its mean by round.

        Each name is resolved by `find_gradings`, which may raise `InputError`. If one is a published model, `published`
        becomes "compared".
        """
        rows = tuple(map(self.find_gradings, names))
        gradings = tuple(dict.fromkeys(grading for repeats in rows for grading in repeats))
        has_published = any(grading not in self.collection for grading in gradings)
        context = self.replace_settings(
            average_repeats=True, published="compared" if has_published else self.settings.published
        )
        return replace(context, selected_gradings=gradings, selected_rows=rows)

    def isolate_grading(self, grading: Grading) -> AnalysisContext:
        """Return a context whose matrix has `grading` as its only row."""
        published = "compared" if grading in self.published_gradings else self.settings.published
        return self.replace_settings(average_repeats=False, published=published).select_gradings([grading])

    def get_owning_collection(self, grading: Grading) -> RunCollection:
        """Return `downloaded` if it contains `grading`, and otherwise `collection`."""
        return self.downloaded if grading in self.downloaded else self.collection

    def get_display_name(self, grading: Grading) -> str:
        """Return the name of `grading`, with a suffix if it is published and a user's run has the same name."""
        if grading in self.published_gradings:
            return published_models.get_display_name(grading.name, self._user_names)
        return grading.name

    def get_group_name(self, grading: Grading) -> str:
        """Return the name of the group of `grading`."""
        return self.collection.group_by_grading.get(grading) or self.get_display_name(grading)

    def get_gradings_by_name(self) -> dict[str, Grading]:
        """Return the user's selected gradings, then all the downloaded ones, by display name.

        Published models that have only bundled counts are omitted.
        """
        return {self.get_display_name(grading): grading for grading in (*self.user_gradings, *self.downloaded.gradings)}

    def find_grading(self, name: str) -> Grading:
        """Return the one grading with the name or path `name`. A run's name gives its first, recorded grading.

        It searches the user's and the downloaded runs, selected or not. Raise `InputError` for an unknown or ambiguous
        name.
        """
        gradings = (*self.collection.gradings, *self.downloaded.gradings)
        return gradings[find_unique_index(name, self._list_name_candidates(gradings))]

    def find_gradings(self, name: str) -> tuple[Grading, ...]:
        """Return the repeats of the group `name`, or else the one grading that a run's name or path identifies.

        It searches the user's and the downloaded runs, selected or not, and every published model if they are compared.
        Raise `InputError` for an unknown or ambiguous name.
        """
        published = self.published_gradings if self.settings.published == "compared" else self.downloaded.gradings
        gradings = (*self.collection.gradings, *published)
        return tuple(gradings[index] for index in find_group_indices(name, self._list_name_candidates(gradings)))

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key` for the selected gradings, calling `compute` on an LRU cache miss.

        The cache does not add the settings to `key`, except whether `published` is "compared". So `key` must include
        every other setting that the value depends on.
        """
        key = (key, self.settings.published == "compared", self.selected_gradings, self.selected_rows)
        value = self.cache.pop(key) if key in self.cache else compute()
        self.cache[key] = value
        for stale_key in list(self.cache)[:-_MAX_CACHE_ENTRIES]:
            self.cache.pop(stale_key, None)
        return cast(T, value)

    def get_upstream_totals(self, kind: str) -> tuple[pd.DataFrame, list[Diagnostic]]:
        """Return (rows, warnings) of upstream's table of per-model totals `kind`, for the selected published models.

        `kind` is "families", "endings", "efforts" or "costs". Totals that do not apply under the settings give no rows,
        and a warning if every published model is selected.
        """
        downloaded_names = [run.name for run in self.downloaded.runs]
        rows, warnings = published_models.get_upstream_totals(kind, self.settings, self._user_names, downloaded_names)
        if set(self.published_gradings) <= set(self.gradings):
            return rows, warnings
        selected_names = [self.get_display_name(grading) for grading in self.gradings]
        return rows[rows["model"].isin(selected_names)], []

    def describe_method(self, up_to: Literal["interval", "test", "correction"] = "correction") -> Diagnostic:
        """Return a sentence, with the code `method`, that names the steps of the statistical method through `up_to`.

        The steps are the interval, the test and the multiplicity correction, in that order.
        """
        step_count = ("interval", "test", "correction").index(up_to) + 1
        return Diagnostic("method", f"Method: {'; '.join(METHODS[self.settings.method][:step_count])}.")

    def describe_policy(self) -> list[str]:
        """Return the policy's summary, followed by the sentences of `describe_active_options`."""
        return [self.settings.policy.summary, *self.describe_active_options()]

    def describe_active_options(self) -> list[Diagnostic]:
        """Return a sentence for each setting that changes which rounds count for these runs, or averages their repeats.

        `settings.rounds` has one whenever it is set. The other settings have one only if they changed the matrix.
        """
        settings = self.settings
        notes = {}
        if settings.rounds is not None:
            notes["rounds_restricted"] = (
                f"Scoring is restricted to a list of {format_count(len(settings.rounds), 'round')}."
            )
        if self._count_rounds_changed_by("missing_fail"):
            notes["missing_rounds_fail"] = "Rounds missing from a run count as failures."
        if settings.average_repeats and self.gradings and any(len(entry.gradings) > 1 for entry in self.matrix.entries):
            notes["repeats_averaged"] = "Repeats of a group are averaged round by round."
        if round_count := self._count_rounds_changed_by("without_unwinnable"):
            notes["unwinnable_rounds_excluded"] = (
                f"Scoring excludes {format_count(round_count, 'unwinnable round')} of v8."
            )
        if round_count := self._count_rounds_changed_by("without_emptied"):
            notes["emptied_rounds_excluded"] = (
                f"Every v8 run excludes {format_count(round_count, 'round')} left with no required check."
            )
        return [Diagnostic(code, message) for code, message in notes.items()]

    def find_included_rounds(self, grading: Grading) -> Array:
        """Return a mask of the rounds of `grading` that the settings keep."""
        return np.asarray(self._included_columns_by_grading[grading][self.matrix.round_columns[grading]])

    def find_required_checks(self, grading: Grading) -> Array:
        """Return a mask of the checks of `grading` that decide a pass under the policy, in the included rounds."""
        is_required = (grading.checks.role == Role.REQUIRED) & ~find_excluded_checks(grading, self.settings.policy)
        return np.asarray(is_required & self.find_included_rounds(grading).take(grading.checks.round))

    def count_grader_errors(self, grading: Grading, check_mask: Array | bool = True) -> float:
        """Return the number of grader errors among `check_mask` in the included rounds, or NaN if not recorded.

        `check_mask` is a mask over the checks of `grading`. By default all count, including diagnostic ones.
        """
        checks = grading.checks
        if not checks.records_grader_errors:
            return np.nan
        error_rounds = checks.round[(checks.ok == Flag.NO) & check_mask]
        return float(self.find_included_rounds(grading)[error_rounds].sum())

    def _count_rounds_changed_by(self, setting_name: str) -> int:
        """Return how many rounds the boolean setting `setting_name` adds to or removes from at least one row.

        A sampled row counts with all the rounds that it estimates.
        """
        if not getattr(self.settings, setting_name) or not self.gradings:
            return 0
        other = self.replace_settings("", **{setting_name: False}).matrix
        is_changed = other.present != self.matrix.present
        is_changed |= (other.expected != self.matrix.expected) & self.matrix.is_sample[:, None]
        return int(is_changed.any(axis=0).sum())

    def _build_matrix(self) -> ScoreMatrix:
        """Return the score matrix of the selected gradings, with repeats averaged if the settings ask for it."""
        unscored = self._unscored_matrix
        if self.selected_gradings is not None:
            row_by_grading = {entry.grading: row for row, entry in enumerate(unscored.entries)}
            unscored = unscored.select_rows(np.array([row_by_grading[grading] for grading in self.gradings]))
        split_votes = self.settings.split_votes
        scorer = self.get_or_compute(("scorer", split_votes), lambda: Scorer(self.gradings, split_votes))
        matrix = build_score_matrix(unscored, scorer, self.settings, self._user_names, self.published_gradings)
        if not self.settings.average_repeats:
            return matrix
        group_sizes = {name: len(repeats) for name, repeats in self.collection.groups.items()}
        return average_repeats(matrix, self.selected_rows or tuple(self.groups.values()), group_sizes)

    def _list_name_candidates(self, gradings: Sequence[Grading]) -> list[NameCandidate]:
        """Return the names by which each of `gradings` is found. A published model has only its display name."""
        recorded = set(self.collection.recorded_gradings.values())
        return [
            NameCandidate(
                grading.name, [grading], grading.run.config.model, grading in recorded, self.get_group_name(grading)
            )
            if grading in self.collection
            else NameCandidate(self.get_display_name(grading))
            for grading in gradings
        ]

    @cached_property
    def _unscored_matrix(self) -> ScoreMatrix:
        """The rows and columns of all gradings, selected or not. It is cached across policy switches."""
        unselected = replace(self, selected_gradings=None, selected_rows=None)
        return unselected.get_or_compute(
            "unscored_matrix", lambda: build_unscored_matrix(unselected.gradings, self.collection.group_by_grading)
        )

    @cached_property
    def _included_columns_by_grading(self) -> dict[Grading, Array]:
        """A mask of the matrix columns that count for each grading. Averaged repeats share their group's mask."""
        rows = zip(self.matrix.entries, self.matrix.present, strict=True)
        return {grading: present for entry, present in rows for grading in entry.gradings}

    @cached_property
    def _user_names(self) -> set[str]:
        """The user's group, grading and model names, which a published model's display name must avoid."""
        groups = self.collection.group_by_grading
        return {name for grading, group in groups.items() for name in (group, grading.name, grading.run.config.model)}
