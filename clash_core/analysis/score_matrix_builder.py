"""Build a score matrix in two steps: rows and columns once per collection, then outcomes for given settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from clash_core.analysis.published import published_models
from clash_core.analysis.sample_estimates import format_policy_phrase
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.settings import AnalysisSettings
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_list, quote_value
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import Sample, recognize_sample
from clash_core.runs.corpus_grouping import assign_corpora
from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array, Bounds, divide_or_nan, to_string_array
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import Scorer, is_policy_applicable


def build_unscored_matrix(gradings: Sequence[Grading], group_by_grading: Mapping[Grading, str]) -> ScoreMatrix:
    """Return the matrix of `gradings` with every measure NaN. It depends on no setting, so policies share it.

    It assigns each row's corpus, group and expected rounds, and recognizes samples.
    """
    task_id, domain, round_columns = _assign_columns(gradings)
    position = get_v8_corpus().get_positions(task_id)
    present = np.zeros((len(gradings), len(task_id)), bool)
    for row, grading in enumerate(gradings):
        present[row, round_columns[grading]] = True
    corpora = to_string_array(assign_corpora(gradings))
    unknown = np.broadcast_to(np.nan, present.shape)
    return ScoreMatrix(
        task_id=task_id,
        domain=domain,
        position=position,
        domain_starts=np.flatnonzero(np.concatenate(([True], domain[1:] != domain[:-1]))),
        round_columns=round_columns,
        entries=tuple(
            MatrixEntry(
                grading.name,
                grading.run.config.model,
                (grading,),
                corpus,
                group_by_grading.get(grading, ""),
                sample=_find_sample(grading, corpus),
            )
            for grading, corpus in zip(gradings, corpora, strict=True)
        ),
        present=present,
        expected=_find_expected_rounds(present, position, corpora),
        crashed=unknown,
        passed=Bounds(unknown, unknown),
        score=Bounds(unknown, unknown),
        failed_count=Bounds(unknown, unknown),
        required_count=unknown,
        has_no_checks=unknown,
        retryable=unknown,
    )


def build_score_matrix(
    unscored: ScoreMatrix,
    scorer: Scorer,
    settings: AnalysisSettings,
    user_names: Collection[str],
    published_gradings: Collection[Grading],
) -> ScoreMatrix:
    """Return `unscored` with the outcomes under `settings`. `scorer` must have the same gradings in the same order.

    The rows of `published_gradings` are marked as published, and renamed if their name is in `user_names`. The round
    filters of `settings` narrow `present` and `expected`, and `missing_fail` adds the absent rounds as failures. A row
    that the settings cannot score gets an `unscored_reason` and NaN outcomes. Raise `InputError` if `settings.rounds`
    has an unknown task id.
    """
    gradings = [entry.grading for entry in unscored.entries]
    entries = []
    for entry in unscored.entries:
        if unscored_reason := _get_unscored_reason(entry.grading, settings):
            entry = replace(entry, unscored_reason=unscored_reason)
        if entry.grading in published_gradings:
            entry = published_models.to_published_entry(entry, settings, user_names)
        entries.append(entry)
    is_scored = np.array([not entry.unscored_reason for entry in entries])
    outcomes = scorer.compute_outcomes(settings.policy)

    has_no_checks = (_scatter_rounds(unscored, outcomes.has_no_checks) == 1) & is_scored[:, None]
    included = _find_included_rounds(unscored, settings, has_no_checks)
    present = unscored.present & included
    expected = unscored.expected & included
    counted_as_failed = np.zeros_like(present)
    if settings.missing_fail:
        counted_as_failed = _find_missing_rounds(replace(unscored, present=present, expected=expected))

    def build_measure(values: Array, known_rows: Array = is_scored) -> Array:
        """Return the concatenated per-round `values` as a row x column matrix.

        It is NaN for an absent or filtered round and outside `known_rows`, and 0 for a round counted as failed.
        """
        measure = _scatter_rounds(unscored, values)
        if not (present.all() and known_rows.all()):
            measure[~present] = np.nan
            measure[counted_as_failed] = 0
            measure[~known_rows] = np.nan
        return measure

    has_scores = is_scored & [
        grading.has_check_verdicts or not np.isnan(grading.checks.score).all() for grading in gradings
    ]
    retryable = np.concatenate([grading.verdicts.retryable for grading in gradings])
    return replace(
        unscored,
        entries=tuple(entries),
        present=present | counted_as_failed,
        expected=expected,
        crashed=build_measure(scorer.crashed, np.isnan([entry.upstream_rate for entry in entries])),
        passed=outcomes.passed.map(build_measure),
        score=outcomes.score.map(lambda bound: build_measure(bound, has_scores)),
        failed_count=outcomes.failed_count.map(build_measure),
        required_count=build_measure(outcomes.required_count),
        has_no_checks=build_measure(outcomes.has_no_checks),
        retryable=build_measure(retryable & (outcomes.passed.high == 0)),
    )


def average_repeats(
    matrix: ScoreMatrix, repeats_by_row: Sequence[Sequence[Grading]], group_sizes: Mapping[str, int]
) -> ScoreMatrix:
    """Return a matrix with one row for each of `repeats_by_row`: the mean, by round, of those rows of `matrix`.

    A row is named after its group, unless it is one repeat of a group that has several in `group_sizes`. The masks
    `present` and `expected` become their union. A measure is NaN in a round where any repeat's is.
    """
    row_by_grading = {entry.grading: row for row, entry in enumerate(matrix.entries)}
    row_groups = [[row_by_grading[grading] for grading in repeats] for repeats in repeats_by_row]
    entries = [_merge_entries([matrix.entries[row] for row in rows], group_sizes) for rows in row_groups]
    row_order = np.concatenate(row_groups)
    repeat_counts = np.array(list(map(len, row_groups)))

    def average_rows(values: Array) -> Array:
        """Return the mean of `values` over each group of rows, or for a boolean mask the union."""
        totals = np.add.reduceat(values[row_order], np.cumsum(repeat_counts) - repeat_counts, dtype=float)
        return totals > 0 if values.dtype == bool else divide_or_nan(totals, repeat_counts[:, None])

    return matrix.transform_rows(tuple(entries), average_rows)


def _find_sample(grading: Grading, corpus: str) -> Sample | None:
    """Return the sample that the rounds of `grading` form, or None if they form none or `corpus` is not v8."""
    return recognize_sample(grading.rounds.position) if corpus == V8 else None


def _find_missing_rounds(matrix: ScoreMatrix) -> Array:
    """Return a mask of the rounds that each row should have and lacks. A round outside a sample is not missing."""
    return np.asarray(np.where(matrix.is_sample[:, None], matrix.in_sample, matrix.expected) & ~matrix.present)


def _assign_columns(gradings: Sequence[Grading]) -> tuple[Array, Array, dict[Grading, Array]]:
    """Return each column's task id, each column's domain, and by grading the column of each of its rounds.

    The columns are v8's rounds plus any others of `gradings`, sorted by domain.
    """
    v8 = get_v8_corpus()
    other_ids = {task_id for grading in gradings for task_id in grading.rounds.task_id[grading.rounds.position < 0]}
    if not other_ids:
        return v8.task_id, v8.domain, {grading: grading.rounds.position for grading in gradings}
    domain_id_pairs = sorted((task_ids.get_domain(task_id), task_id) for task_id in other_ids.union(v8.task_id))
    domains, ids = to_string_array(domain_id_pairs).T
    column_by_id = {task_id: column for column, task_id in enumerate(ids)}
    round_columns = {
        grading: np.array([column_by_id[task_id] for task_id in grading.rounds.task_id]) for grading in gradings
    }
    return ids, domains, round_columns


def _find_expected_rounds(present: Array, position: Array, corpora: Array) -> Array:
    """Return, for each row of `present`, a mask of the rounds that a full run of its corpus has.

    That is v8's 600, or for a corpus with other ids the union of its runs' rounds. `position` is each column's v8
    position or -1, and `corpora` is each row's corpus.
    """
    expected = np.broadcast_to(position >= 0, present.shape).copy()
    for corpus in set(corpora) - {V8}:
        # The size of a corpus with ids outside v8 is unknown, so the union of its runs' rounds stands for it.
        observed = present[corpora == corpus].any(axis=0)
        if observed[position < 0].any():
            expected[corpora == corpus] = observed
    return expected


def _scatter_rounds(unscored: ScoreMatrix, values: Array) -> Array:
    """Return `values`, the concatenated rounds of all rows, in the shape of `unscored`, with NaN for absent rounds."""
    shape = unscored.present.shape
    if len(values) == unscored.present.size and shape[1] == len(get_v8_corpus().task_id):
        return values.astype(float).reshape(shape)
    columns_by_row = [unscored.round_columns[entry.grading] for entry in unscored.entries]
    rows = np.repeat(np.arange(shape[0]), list(map(len, columns_by_row)))
    scattered = np.full(shape, np.nan)
    scattered[rows, np.concatenate(columns_by_row)] = values
    return scattered


def _get_unscored_reason(grading: Grading, settings: AnalysisSettings) -> str:
    """Return the diagnostic that says why `grading` has no outcomes under `settings`, or "" if it has them."""
    policy = settings.policy
    if not is_policy_applicable(policy, grading):
        is_for_other_corpus = policy.other_corpus_checks and not (grading.is_v8 and policy.excluded_checks)
        reason = "The policy belongs to another corpus." if is_for_other_corpus else grading.no_audit_reason
        return Diagnostic("policy_not_applicable", f"No score {format_policy_phrase(policy)}. {reason}")
    if settings.split_votes != "recorded" and not grading.checks.votes[1].any():
        return Diagnostic("votes_not_recorded", "The judge's votes are not recorded.")
    return ""


def _find_included_rounds(unscored: ScoreMatrix, settings: AnalysisSettings, has_no_checks: Array) -> Array:
    """Return a mask of the cells of `unscored` that the round filters of `settings` keep.

    Raise `InputError` if `settings.rounds` has a task id that is no column of `unscored`. `has_no_checks` marks the
    cells with no required check. Under `without_emptied`, one such cell in a v8 row drops the round from all v8 rows.
    """
    is_v8 = (unscored.corpus == V8)[:, None]
    included = np.ones(unscored.present.shape, bool)
    if settings.rounds is not None:
        if unknown_ids := sorted(settings.rounds.difference(unscored.task_id)):
            names = format_list([quote_value(task_id) for task_id in unknown_ids])
            message = f"The list of rounds has {names}, in neither v8 nor a loaded run. Give one task id per line."
            raise InputError(message, "unknown_rounds")
        included &= np.array([task_id in settings.rounds for task_id in unscored.task_id])
    if settings.without_unwinnable:
        included &= ~(is_v8 & unscored.map_v8_values(get_v8_corpus().unwinnable, False))
    if settings.without_emptied:
        included &= ~(is_v8 & (is_v8 & has_no_checks).any(axis=0))
    return included


def _merge_entries(repeats: Sequence[MatrixEntry], group_sizes: Mapping[str, int]) -> MatrixEntry:
    """Return one entry for `repeats`, with the name of their group, all their models and the first unscored reason.

    A single repeat of a group that is larger in `group_sizes` is returned unchanged.
    """
    first = repeats[0]
    if len(repeats) == 1 and group_sizes.get(first.group, 1) > 1:
        return first
    return replace(
        first,
        name=first.group,
        model=" / ".join(dict.fromkeys(entry.model for entry in repeats)),
        gradings=tuple(entry.grading for entry in repeats),
        unscored_reason=next((entry.unscored_reason for entry in repeats if entry.unscored_reason), ""),
    )
