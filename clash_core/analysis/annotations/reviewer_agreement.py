"""Agreement of reviewers with each other and with the audit. `unsure` labels are counted separately.

A label's subject is what it is about: a check (fair or unfair), or one run's verdict on a check (pass or fail).
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from clash_core.analysis.check_descriptions import EXAMINED_FAMILIES
from clash_core.analysis.results import AnalysisResult, Columns, ResultTable, rows_to_columns
from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_percent
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.review.labels import LabelSubject, LatestLabels, group_latest_labels
from clash_core.scoring import families
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy import Policy
from clash_core.stats.agreement import compute_cohen_kappa, compute_krippendorff_alpha

_AUDITORS = "the auditors"
_EXAMINED_FAMILY_KEYS = [families.KEYS[family] for family in EXAMINED_FAMILIES]
_INCONCLUSIVE_AUDIT_LABELS = ("ambiguous", "no_verdict")
_AGREEMENT_KEYS = ["a", "b", "about", "shared", "unsure", "agreement", "kappa"]
_ALPHA_KEYS = ["about", "reviewers", "compared", "shared", "unsure", "alpha"]
_MIN_ALPHA_REVIEWERS = 3  # two reviewers have one kappa
_DISAGREEMENT_KEYS = ["task_id", "check_index", "model", "said", "corpus"]
_REASON_KEYS = ["task_id", "check_index", "reviewer", "label", "reason", "corpus"]


class _ReviewerPair(NamedTuple):
    """Two reviewers, or a reviewer and the auditors, and the kind of subject on which they are compared."""

    first: str
    second: str
    about: str  # "checks" or "verdicts"


type _PairedValues = dict[_ReviewerPair, list[tuple[str, str]]]  # both label values, per subject that both labeled


def get_auditor_label(label: Label) -> str:
    """Return the audit's label value for the check of `label`, or "" unless the auditors are known to have seen it.

    A flagged check is "unfair", or "unsure" if the auditors were inconclusive. An unflagged check is "fair" if
    `label.family` is one that they examined. A label on a verdict gives "".
    """
    if label.corpus != V8 or label.model:
        return ""
    if check := get_v8_corpus().flagged_checks.get((label.task_id, label.check_index)):
        return "unsure" if check.label in _INCONCLUSIVE_AUDIT_LABELS else "unfair"
    return "fair" if label.family in _EXAMINED_FAMILY_KEYS else ""


def compute_reviewer_agreement(labels: Sequence[Label]) -> AnalysisResult:
    """Return tables of agreement and of disagreements in `labels`, between reviewers and with the audit.

    Only each reviewer's latest label counts. The table keys are `pairs`, `alpha`, `audit`, `disagreements` and
    `audit_disagreements`.
    """
    latest_labels = group_latest_labels(labels)
    audit_values: dict[LabelSubject, str] = {}
    reviewer_pairs: _PairedValues = defaultdict(list)
    audit_pairs: _PairedValues = defaultdict(list)
    reviewer_conflicts: LatestLabels = {}
    audit_conflicts: LatestLabels = {}
    for subject, by_reviewer in latest_labels.items():
        about = "verdicts" if subject.run else "checks"
        for first, second in combinations(sorted(by_reviewer), 2):
            values = (by_reviewer[first].label, by_reviewer[second].label)
            reviewer_pairs[_ReviewerPair(first, second, about)].append(values)
        definite_values = {label.label for label in by_reviewer.values()} - {"unsure"}
        if len(definite_values) > 1:
            reviewer_conflicts[subject] = by_reviewer
        if audit_value := max(map(get_auditor_label, by_reviewer.values())):
            audit_values[subject] = audit_value
            for reviewer, label in by_reviewer.items():
                audit_pairs[_ReviewerPair(reviewer, _AUDITORS, "checks")].append((label.label, audit_value))
            if audit_value != "unsure" and definite_values - {audit_value}:
                audit_conflicts[subject] = by_reviewer

    reviewer_note = "No two reviewers have labelled the same check."
    if reviewer_pairs:
        reviewer_note = "Of the labels on which both were sure. Kappa is 1 for full agreement and 0 for chance level."
    audit_notes = _describe_audit_comparison(latest_labels, audit_values)
    reviewer_columns = _build_agreement_columns(reviewer_pairs)
    alpha_table = _build_alpha_table(latest_labels)
    tables = [
        ResultTable("pairs", "Agreement between reviewers", reviewer_columns, notes=[reviewer_note]),
        alpha_table,
        ResultTable("audit", "Agreement with the audit", _build_agreement_columns(audit_pairs), notes=audit_notes),
        _build_disagreement_table("disagreements", "Where reviewers disagree", reviewer_conflicts, {}),
        _build_disagreement_table(
            "audit_disagreements", "Where a reviewer disagrees with the audit", audit_conflicts, audit_values
        ),
    ]
    return AnalysisResult("Labels", tables, _summarize_agreement(latest_labels, reviewer_columns))


def describe_round_labels(labels: Iterable[Label], task_id: str, corpus: str) -> list[str]:
    """Return a line for each check or verdict of the round `task_id` in `corpus` that has any of `labels`.

    `corpus` distinguishes only v8 from all other corpora.
    """
    round_labels = (label for label in labels if label.task_id == task_id and (label.corpus == V8) == (corpus == V8))
    lines = []
    for subject, by_reviewer in sorted(group_latest_labels(round_labels).items()):
        run_name = next(iter(by_reviewer.values())).model
        run_suffix = f" of {run_name}" if run_name else ""
        lines.append(f"Reviewers on check {subject.check_index}{run_suffix}: {_format_labels(by_reviewer)}.")
    return lines


def build_reasons_table(policy: Policy) -> ResultTable:
    """Return a table of the labels that `policy` stores as the reasons for its exclusions."""
    note = "Every label on each check that the policy excludes." if policy.reasons else "This policy stores no reasons."
    display_keys = [key for key in _REASON_KEYS if key != "corpus"]
    columns = rows_to_columns(policy.reasons, _REASON_KEYS)
    return ResultTable("reasons", "The policy's reasons", columns, display_keys, [note])


def _describe_audit_comparison(latest_labels: LatestLabels, audit_values: Mapping[LabelSubject, str]) -> list[str]:
    """Return notes on how `latest_labels` are compared with `audit_values`, and how many v8 checks cannot be."""
    note = "No label is on a check that the audit is known to have examined."
    if audit_values:
        note = (
            "A flagged check counts as unfair, or as unsure if its audit label is ambiguous or missing. Any other "
            "examined check counts as fair. These are model-labelled."
        )
    unknown_family_count = sum(
        subject.corpus == V8 and subject not in audit_values and not any(label.family for label in by_reviewer.values())
        for subject, by_reviewer in latest_labels.items()
    )
    if not unknown_family_count:
        return [note]
    message = (
        f"Not compared: {format_count(unknown_family_count, 'unflagged check')} whose labels have no “family”, which "
        "determines whether the audit examined a check."
    )
    return [note, Diagnostic("unknown_check_family", message)]


def _summarize_agreement(latest_labels: LatestLabels, agreement_columns: Columns) -> str:
    """Return the label and reviewer counts, and the agreement pooled over all reviewer pairs, as text."""
    label_count = sum(map(len, latest_labels.values()))
    reviewers = {reviewer for by_reviewer in latest_labels.values() for reviewer in by_reviewer}
    summary = f"{format_count(label_count, 'label')} by {format_count(len(reviewers), 'reviewer')}."
    pair_counts = agreement_columns["shared"]
    if total_pair_count := pair_counts.sum():
        share = np.nansum(agreement_columns["agreement"] * pair_counts) / total_pair_count
        summary += f" They agree on {format_percent(share)} of {format_count(total_pair_count, 'pair')} of labels."
    return summary


def _format_labels(labels_by_reviewer: Mapping[str, Label]) -> str:
    """Return "reviewer: label (reason)" for each reviewer, joined by semicolons."""
    return "; ".join(
        f"{reviewer}: {label.label} ({label.reason})" if label.reason else f"{reviewer}: {label.label}"
        for reviewer, label in labels_by_reviewer.items()
    )


def _build_agreement_columns(paired_values: _PairedValues) -> Columns:
    """Return a row per reviewer pair, with agreement and Cohen's kappa over the subjects where neither was unsure.

    The keys are `_AGREEMENT_KEYS`: `shared` counts those subjects, and `unsure` the others.
    """
    rows = []
    for pair, value_pairs in sorted(paired_values.items()):
        definite_pairs = [values for values in value_pairs if "unsure" not in values]
        agreement = np.nan
        kappa = np.nan
        if definite_pairs:
            first_positive, second_positive = np.isin(definite_pairs, ("fair", "pass")).T
            agreement = (first_positive == second_positive).mean()
            kappa = compute_cohen_kappa(first_positive, second_positive)
        rows.append((*pair, len(definite_pairs), len(value_pairs) - len(definite_pairs), agreement, kappa))
    return rows_to_columns(rows, _AGREEMENT_KEYS)


def _build_alpha_table(latest_labels: LatestLabels) -> ResultTable:
    """Return Krippendorff's alpha in a row for checks and a row for verdicts, each only with 3 or more reviewers.

    An `unsure` label is a missing value. `compared` counts the subjects with two or more labels that are not `unsure`,
    `shared` counts those labels, and `reviewers` their reviewers.
    """
    rows = []
    for about, values in (("checks", ("fair", "unfair")), ("verdicts", ("pass", "fail"))):
        reviewers: set[str] = set()
        value_counts = []
        unsure_count = 0
        for subject, by_reviewer in latest_labels.items():
            if bool(subject.run) != (about == "verdicts"):
                continue
            definite_values = {name: label.label for name, label in by_reviewer.items() if label.label != "unsure"}
            unsure_count += len(by_reviewer) - len(definite_values)
            if len(definite_values) > 1:
                reviewers.update(definite_values)
                value_counts.append([sum(label == value for label in definite_values.values()) for value in values])
        if len(reviewers) >= _MIN_ALPHA_REVIEWERS:
            label_count = sum(map(sum, value_counts))
            alpha = compute_krippendorff_alpha(value_counts)
            rows.append((about, len(reviewers), len(value_counts), label_count, unsure_count, alpha))
    note = "Krippendorff's alpha needs three reviewers whose labels overlap."
    if rows:
        note = (
            "Of the checks on which at least two reviewers were sure. Alpha is 1 for full agreement and 0 for chance "
            "level, and is undefined if all labels are equal."
        )
    return ResultTable("alpha", "Agreement among all reviewers", rows_to_columns(rows, _ALPHA_KEYS), notes=[note])


def _build_disagreement_table(
    key: str, title: str, conflicts: LatestLabels, audit_values: Mapping[LabelSubject, str]
) -> ResultTable:
    """Return a table with a row per subject of `conflicts`, showing its labels and its entry in `audit_values`."""
    rows = []
    for subject, by_reviewer in sorted(conflicts.items()):
        text = _format_labels(by_reviewer)
        if subject in audit_values:
            text += f"; {_AUDITORS}: {audit_values[subject]}"
        run_name = next(iter(by_reviewer.values())).model
        rows.append((subject.task_id, subject.check_index, run_name, text, subject.corpus))
    columns = rows_to_columns(rows, _DISAGREEMENT_KEYS)
    run_keys = ["model"] if any(columns["model"]) else []
    return ResultTable(key, title, columns, ["task_id", "check_index", *run_keys, "said"])
