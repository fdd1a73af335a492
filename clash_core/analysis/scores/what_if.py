"""The effect on every score of excluding or restoring individual checks.

Such a per-check change is an override. To restore a check is to count it although one of the policy's sets excludes it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clash_core.analysis.check_descriptions import get_audit_label
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.outcomes import get_family_title
from clash_core.analysis.rates import build_rate_columns
from clash_core.analysis.results import ResultTable, rows_to_columns, to_columns
from clash_core.analysis.sample_estimates import SAMPLE_KEY, build_sample_label_column, describe_sample_method
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.formatting import format_count
from clash_core.reference.benchmark import build_custom_policy, get_v8_corpus
from clash_core.scoring.arrays import Bounds
from clash_core.scoring.corpus import SLOTS_PER_ROUND, V8, CheckId
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.policy import Policy
from clash_core.scoring.verdicts import Role, Verdict


class CheckToggle(NamedTuple):
    """A required check that the user can exclude or restore."""

    check_index: int
    label: str  # contains no user text, so it is safe as a widget label
    is_excluded: bool


def list_loaded_corpora(context: AnalysisContext) -> list[str]:
    """Return the distinct corpus names of the user's runs."""
    return list(dict.fromkeys(context.corpus_by_grading[grading] for grading in context.user_gradings))


def list_rounds_by_corpus(context: AnalysisContext) -> dict[str, list[str]]:
    """Return the task ids by corpus name: all 600 for v8, and for any other corpus those that its loaded runs have.

    v8 is the first key if the user loaded a v8 run, and otherwise the last.
    """
    rounds_by_corpus = {V8: list(get_v8_corpus().task_id)}
    corpora = list_loaded_corpora(context)
    for corpus in corpora:
        if corpus != V8:
            gradings = _select_gradings(context, corpus)
            rounds_by_corpus[corpus] = sorted({task_id for grading in gradings for task_id in grading.task_ids})
    if V8 not in corpora:
        rounds_by_corpus[V8] = rounds_by_corpus.pop(V8)
    return rounds_by_corpus


def list_check_toggles(context: AnalysisContext, task_id: str, corpus: str = V8) -> list[CheckToggle]:
    """Return a toggle for each known required check of round `task_id` of `corpus`, by check index.

    A check is known if a loaded run has it or, in v8, if the audit flags it or the policy excludes it.
    """
    policy = context.settings.policy
    gradings = _select_gradings(context, corpus)
    known_checks: list[CheckId] = []
    if corpus == V8:
        known_checks = [*get_v8_corpus().flagged_checks, *policy.demote]
        excluded_checks = policy.excluded_checks
    else:
        excluded_checks = frozenset(check for grading in gradings for check in policy.get_excluded_checks(grading))
    verdicts_by_index: dict[int, list[int]] = {index: [] for round_id, index in known_checks if round_id == task_id}
    title_by_index: dict[int, str] = {}
    for grading in gradings:
        if task_id not in grading.task_ids or not grading.has_check_verdicts:
            continue
        checks = grading.checks
        for row in grading.get_check_rows(task_id):
            index = int(checks.index[row])
            if checks.role[row] == Role.REQUIRED and (corpus != V8 or index < SLOTS_PER_ROUND):
                verdicts_by_index.setdefault(index, []).append(int(checks.verdict[row]))
                if title := get_family_title(checks.family[row]):
                    title_by_index[index] = title
    toggles = []
    for index, verdicts in sorted(verdicts_by_index.items()):
        audit_label = get_audit_label(task_id, index) if corpus == V8 else ""
        label = _format_toggle_label(index, title_by_index.get(index, ""), audit_label, verdicts)
        toggles.append(CheckToggle(index, label, (task_id, index) in excluded_checks))
    return toggles


def build_edited_policy(context: AnalysisContext, corpus: str, check: CheckId, *, excluded: bool) -> Policy:
    """Return the policy of `context` with `check` of `corpus` excluded if `excluded`, and otherwise counted.

    Raise `InputError` if a policy cannot name `check`, or cannot identify `corpus`.
    """
    policy = context.settings.policy
    if corpus == V8:
        return policy.with_check(check, excluded=excluded)
    gradings = _select_gradings(context, corpus)
    signatures = dict(sorted(item for grading in gradings for item in grading.round_signatures.items()))
    return policy.with_other_corpus_check(check, signatures, excluded=excluded)


def describe_round_passes(context: AnalysisContext, task_id: str, corpus: str = V8) -> str:
    """Return a sentence on how many of the user's scored runs of `corpus` pass round `task_id`, or "" if none has it.

    If the policy's overrides alter that count, the sentence also gives the count without them.
    """
    context = context.replace_settings(published="absent", average_repeats=False)
    current = _format_pass_count(context.matrix, task_id, corpus)
    if not current:
        return ""
    original = _format_pass_count(_build_matrix_without_overrides(context, corpus), task_id, corpus)
    if original in ("", current):
        return f"This round is passed by {current}."
    return f"This round is passed by {current}, and by {original} without your changes."


def build_score_changes_table(context: AnalysisContext, corpus: str = V8) -> ResultTable:
    """Return the Pass Rate of each user run of `corpus` under the policy, and the effect of its overrides.

    `starting_rate` is the rate without them, and `change` is the difference. Rows are in rank order. A row
    also has its Mean Score and round counts, and if any run is a sample, its interval.
    """
    context = context.replace_settings(published="absent")
    policy = context.settings.policy
    current = context.matrix
    original = _build_matrix_without_overrides(context, corpus)
    overrides = policy.demote | policy.restore if corpus == V8 else {check for _, check in policy.other_corpus_checks}
    # An undecided round without an override has the same outcome on both sides, so its difference is exactly 0.
    has_override = np.isin(current.task_id, [task_id for task_id, _ in overrides])
    passed_after = current.bound_absent_rounds(current.passed, current.in_sample)
    passed_before = original.bound_absent_rounds(original.passed, original.in_sample)
    differences = passed_after.subtract(passed_before).map(
        lambda bound: np.where(has_override | np.isnan(bound), bound, 0)
    )
    has_same_rounds = (current.present == original.present).all(axis=1)
    paired_change = current.compute_mean(differences)
    change = Bounds(*np.where(has_same_rounds, paired_change, current.pass_rate.subtract(original.pass_rate)))
    columns = {
        "model": current.names,
        **original.pass_rate.to_columns("starting_rate"),
        **current.pass_rate.to_columns("pass_rate"),
        **change.to_columns("change"),
        **current.get_rate("mean_score").to_columns("mean_score"),
        "rounds": current.round_count,
        "rounds_expected": current.expected.sum(axis=1),
    }
    sample_keys = []
    if current.is_sample.any():
        rates = build_rate_columns(current, context.cluster_starts)
        columns |= {"ci_low": rates["ci_low"], "ci_high": rates["ci_high"], **build_sample_label_column(current)}
        sample_keys = ["interval", SAMPLE_KEY]
    order = current.get_rank_order()
    order = order[current.corpus[order] == corpus]
    columns = {key: values[order] for key, values in columns.items()}
    empty_count = int((current.has_no_checks[order] > 0).any(axis=0).sum())
    notes = [*context.describe_policy(), f"Rounds left with no required check, which fail: {empty_count}."]
    notes += describe_sample_method(current)
    display_keys = ["model", "pass_rate", *sample_keys, "change", "starting_rate", "mean_score", "coverage"]
    return ResultTable("what_if", f"Scores: {policy.title.lower()}", to_columns(columns), display_keys, notes)


def build_check_overrides_table(policy: Policy) -> ResultTable:
    """Return the overrides of `policy`, with their audit labels. `demoted` is False for a restored check."""
    rows = [
        (task_id, index, (task_id, index) in policy.demote, get_audit_label(task_id, index))
        for task_id, index in sorted(policy.demote | policy.restore)
    ]
    other_checks = sorted(check for _, check in policy.other_corpus_checks)
    rows += [(task_id, index, True, "Not in v8") for task_id, index in other_checks]
    columns = rows_to_columns(rows, ["task_id", "check_index", "demoted", "audit_label"])
    return ResultTable("changes", "Your changes", columns)


def _select_gradings(context: AnalysisContext, corpus: str) -> list[Grading]:
    """Return the user's gradings of `corpus`. For v8, only those whose `fit` is `CorpusFit.V8`."""
    if corpus == V8:
        return [grading for grading in context.user_gradings if grading.fit == CorpusFit.V8]
    return [grading for grading in context.user_gradings if context.corpus_by_grading[grading] == corpus]


def _build_matrix_without_overrides(context: AnalysisContext, corpus: str) -> ScoreMatrix:
    """Return the scores without overrides: under the policy's sets if `corpus` is v8, else as published."""
    sets = context.settings.policy.sets if corpus == V8 else frozenset[str]()
    return context.replace_settings(policy=build_custom_policy(sets)).matrix


def _format_pass_count(matrix: ScoreMatrix, task_id: str, corpus: str) -> str:
    """Return "2 of 3 runs" for the scored runs of `corpus` with `task_id`, with a range if undecided, or "" if none."""
    cells = matrix.present & (matrix.is_scored & (matrix.corpus == corpus))[:, None] & (matrix.task_id == task_id)
    if not cells.any():
        return ""
    low, high = (int(bound[cells].sum()) for bound in matrix.passed)
    count_text = str(low) if low == high else f"{low} to {high}"
    return f"{count_text} of {format_count(int(cells.sum()), 'run')}"


def _format_toggle_label(index: int, family_title: str, audit_label: str, verdicts: Sequence[int]) -> str:
    """Return the label of check `index`, with counts of its `verdicts` in the loaded runs. Empty parts are omitted."""
    parts = [f"Check {index}", family_title]
    if audit_label:
        parts.append(f"audit: {audit_label.lower()}")
    if verdicts:
        parts.append(f"failed in {verdicts.count(Verdict.FAIL)} of {format_count(len(verdicts), 'run')}")
    if unknown_count := verdicts.count(Verdict.UNKNOWN):
        parts.append(f"no verdict in {unknown_count}")
    return " · ".join(filter(None, parts))
