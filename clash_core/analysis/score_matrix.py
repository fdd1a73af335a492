"""Runs by rounds, as matrices. Every statistic starts here, for the user's runs and the published models alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clash_core.analysis.settings import Metric
from clash_core.reference.sample_order import Sample, get_strata
from clash_core.runs.lookup import NameCandidate, find_unique_index
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan, to_string_array
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.stats.stratified import StratifiedEstimate, estimate_stratified_mean


@dataclass(frozen=True)
class MatrixEntry:
    """A row of the score matrix: one grading, or the averaged repeats of one group."""

    name: str
    model: str
    gradings: tuple[Grading, ...]
    corpus: str
    group: str = ""  # the name of the group that its gradings belong to
    unscored_reason: str = ""  # a `Diagnostic` if its rounds have no outcomes under the settings
    is_published: bool = False
    upstream_rate: float = np.nan  # upstream's Pass Rate, for a published model that we cannot score ourselves
    sample: Sample | None = None  # recognized from the run's own rounds, before any round filter

    @property
    def grading(self) -> Grading:
        """The first of `gradings`, which is the only one unless repeats are averaged."""
        return self.gradings[0]


@dataclass(frozen=True, eq=False)
class ScoreMatrix:
    """One row per entry and one column per round. The rounds of a domain are adjacent columns."""

    # The columns. No setting or row selection changes them.
    task_id: Array
    domain: Array
    position: Array  # index among the 600 v8 rounds, or -1
    domain_starts: Array  # the first column of each domain
    round_columns: Mapping[Grading, Array]  # the column of each round of a grading

    entries: tuple[MatrixEntry, ...]
    present: Array  # a mask of the rounds that count for the entry
    expected: Array  # a mask of the rounds that a full run of the entry's corpus has, after the round filters

    # The measures, as floats. Each is NaN outside `present`, and 0 for a missing round that counts as failed.
    # In an unscored row they are NaN, except that `crashed` is known unless the row has `upstream_rate`.
    crashed: Array
    passed: Bounds
    score: Bounds
    failed_count: Bounds
    required_count: Array
    has_no_checks: Array  # no required check is left
    retryable: Array  # failed, and crashed or affected by a provider error

    @cached_property
    def names(self) -> Array:
        """The display name of each row."""
        return to_string_array([entry.name for entry in self.entries])

    @cached_property
    def groups(self) -> Array:
        """The group name of each row."""
        return to_string_array([entry.group for entry in self.entries])

    @cached_property
    def corpus(self) -> Array:
        """The corpus name of each row."""
        return to_string_array([entry.corpus for entry in self.entries])

    @cached_property
    def is_scored(self) -> Array:
        """A mask of the rows that have per-round outcomes."""
        return np.array([not entry.unscored_reason for entry in self.entries], bool)

    @cached_property
    def is_user_run(self) -> Array:
        """A mask of the rows that are not published models."""
        return np.array([not entry.is_published for entry in self.entries], bool)

    @cached_property
    def is_reviewed(self) -> Array:
        """A mask of the rows that are a reviewers' second grading."""
        return np.array([entry.grading.verdicts.second_opinion == "reviewers" for entry in self.entries], bool)

    @cached_property
    def round_count(self) -> Array:
        """The number of rounds that count in each row."""
        return np.asarray(self.present.sum(axis=1))

    @cached_property
    def is_complete(self) -> Array:
        """A mask of the non-empty rows that have every expected round."""
        return np.asarray((self.present >= self.expected).all(axis=1) & (self.round_count > 0))

    @cached_property
    def is_sample(self) -> Array:
        """A mask of the sampled rows, finished or not. A row that has every `expected` round is not among them."""
        return np.array([entry.sample is not None for entry in self.entries], bool) & ~self.is_complete

    @cached_property
    def in_sample(self) -> Array:
        """A mask of the rounds that enter each row's estimate, present or not. A sample in progress has none."""
        mask = np.zeros(self.present.shape, bool)
        for row, entry in enumerate(self.entries):
            if entry.sample and not entry.sample.in_progress:
                mask[row] = np.isin(self.position, entry.sample.positions)
        return np.asarray(mask & self.expected & self.is_sample[:, None])

    @cached_property
    def strata(self) -> Array:
        """The sampling stratum (a difficulty level, 0 to 5) of each column. It is arbitrary for a column outside v8."""
        return self.map_v8_values(get_strata(), 0)

    @cached_property
    def domain_count(self) -> Array:
        """The number of domains in which each row has a round."""
        return np.asarray(np.logical_or.reduceat(self.present, self.domain_starts, axis=1).sum(axis=1))

    @cached_property
    def pass_rate(self) -> Bounds:
        """The Pass Rate of each row: the estimate for a sample, and upstream's rate or NaN for an unscored row."""
        upstream_rates = [entry.upstream_rate for entry in self.entries]
        return self.compute_mean(self.passed).map(lambda bound: np.where(self.is_scored, bound, upstream_rates))

    @property
    def row_noun(self) -> str:
        """The noun for a count of rows.

        It is "group" if some row averages repeats, "grading" if some run has several rows, and otherwise "run".
        """
        if any(len(entry.gradings) > 1 for entry in self.entries):
            return "group"
        run_ids = {entry.grading.run.id for entry in self.entries}
        return "run" if len(run_ids) == len(self.entries) else "grading"

    @property
    def all_crashed(self) -> Array:
        """A mask of the non-empty rows in which every round crashed."""
        return np.asarray((np.nansum(self.crashed, axis=1) == self.round_count) & (self.round_count > 0))

    def map_v8_values(self, values: Array, default: object) -> Array:
        """Return `values`, given for the 600 v8 rounds, by column. Columns outside v8 get `default`."""
        return np.where(self.position >= 0, values[self.position], np.array(default, values.dtype))

    def get_values(self, metric: Metric) -> Bounds:
        """Return the per-round matrix whose row means are `metric`."""
        return self.passed if metric == "pass_rate" else self.score

    def get_rate(self, metric: Metric) -> Bounds:
        """Return `metric` for each row: its mean over the present rounds, or the estimate for a sample.

        An unscored row is NaN, unless it has upstream's Pass Rate.
        """
        return self.pass_rate if metric == "pass_rate" else self.compute_mean(self.score)

    def compute_mean(self, values: Bounds, within: Array | bool = True) -> Bounds:
        """Return each row's mean of `values` over the rounds in the mask `within`. A sampled row has its estimate."""
        observed = self.compute_observed_mean(values, within)
        if not self.is_sample.any():
            return observed
        return Bounds(*np.where(self.is_sample, self.estimate_from_samples(values, within).mean, observed))

    def estimate_from_samples(self, values: Bounds, within: Array | bool = True) -> StratifiedEstimate:
        """Return each sampled row's estimated mean of `values` over its expected rounds in the mask `within`.

        `values` must be from 0 to 1. A sampled round that the row lacks is 0 in the lower bound and 1 in the upper. The
        estimate is NaN for a row that is no finished sample, has NaN for a present round, or has too few sampled rounds
        in `within`.
        """
        is_unknown = (np.isnan(values.low) & self.present).any(axis=1, keepdims=True)
        sampled = self.bound_absent_rounds(values, self.in_sample).keep_where(self.in_sample & ~is_unknown)
        return estimate_stratified_mean(sampled, self.strata, population=self.expected & within)

    def bound_absent_rounds(self, values: Bounds, rounds: Array) -> Bounds:
        """Return `values`, undecided between 0 and 1 where a row lacks one of the rounds in the mask `rounds`."""
        is_absent = rounds & ~self.present & np.isnan(values.low)
        return Bounds(np.where(is_absent, 0, values.low), np.where(is_absent, 1, values.high))

    def compute_observed_mean(self, values: Bounds, within: Array | bool = True) -> Bounds:
        """Return each row's unweighted mean of `values` over its present rounds in `within`, or NaN if it has none.

        A sample favors rounds that can be passed, so its unweighted mean overstates the run's rate.
        """
        included = self.present & within
        return values.map(lambda bound: divide_or_nan(np.where(included, bound, 0).sum(axis=1), included.sum(axis=1)))

    def get_rank_order(self, metric: Metric = "pass_rate") -> Array:
        """Return the row indices by corpus (v8 first), then by descending coverage and lower bound of `metric`.

        Coverage is the number of expected rounds that a row has. Ties go by the upper bound and then by name. A row
        with no rate is last among those of its coverage.
        """
        corpus_order = np.unique(np.where(self.corpus == V8, "", self.corpus), return_inverse=True)[1]
        low, high = self.get_rate(metric).map(lambda bound: np.nan_to_num(bound, nan=-1).round(9))
        coverage = (self.present & self.expected).sum(axis=1)
        name_order = np.argsort(np.argsort(self.names))
        return np.lexsort((name_order, -high, -low, -coverage, corpus_order))

    def sort_by_rank(self, row_mask: Array | None = None, metric: Metric = "pass_rate") -> ScoreMatrix:
        """Return the rows in `row_mask` (by default all), in the rank order of `metric`."""
        order = self.get_rank_order(metric)
        return self.select_rows(order if row_mask is None else order[row_mask[order]])

    def find_peers(self, row_mask: Array | bool = True) -> Array:
        """Return a mask of the rows that may be pooled or ranked together.

        They are the non-empty rows in `row_mask` that are not samples, and that have the same corpus and the same
        `expected` rounds present as the first such row.
        """
        candidates = (self.round_count > 0) & ~self.is_sample & row_mask
        if not candidates.any():
            return np.asarray(candidates)
        first_row = candidates.argmax()
        rounds = self.present & self.expected
        has_same_rounds = (rounds == rounds[first_row]).all(axis=1)
        return np.asarray(candidates & has_same_rounds & (self.corpus == self.corpus[first_row]))

    def select_rows(self, rows: Array) -> ScoreMatrix:
        """Return the matrix of the row indices `rows`, in that order."""
        return self.transform_rows(tuple(self.entries[row] for row in rows), lambda values: np.asarray(values[rows]))

    def transform_rows(self, entries: tuple[MatrixEntry, ...], transform: Callable[[Array], Array]) -> ScoreMatrix:
        """Return a matrix of `entries`, whose two-dimensional arrays are `transform` applied to this matrix's."""
        return replace(
            self,
            entries=entries,
            present=transform(self.present),
            expected=transform(self.expected),
            crashed=transform(self.crashed),
            passed=self.passed.map(transform),
            score=self.score.map(transform),
            failed_count=self.failed_count.map(transform),
            required_count=transform(self.required_count),
            has_no_checks=transform(self.has_no_checks),
            retryable=transform(self.retryable),
        )

    def find_row(self, name: str) -> int:
        """Return the index of the row that `name` identifies. A run or model name gives its first, recorded grading.

        Raise `InputError` for an unknown or ambiguous name.
        """
        candidates = [
            NameCandidate(
                entry.name, entry.gradings, entry.model, not entry.grading.verdicts.second_opinion, entry.group
            )
            for entry in self.entries
        ]
        return find_unique_index(name, candidates)
