"""Reviewer labels: selection of the latest ones, matching to runs, and the policies and gradings built from them.

A verdict label says whether a check passed in one run, which its `model` names. A fairness label says whether the check
itself is fair, and has an empty `model`.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
import numpy as np

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list, quote_value
from clash_core.io import policy_formats
from clash_core.io.decoding import decode_text, read_file
from clash_core.io.tabular.labels_file import Label, read_labels
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.runs.collection import RunCollection
from clash_core.runs.naming import get_reviewed_name, make_names_unique
from clash_core.scoring import corpus_identity
from clash_core.scoring.corpus import V8, CheckId
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy import ExclusionReason, Policy
from clash_core.scoring.verdicts import Flag, Role, Verdict

_MAX_EQUAL_DURATION_SHARE = 0.05  # a duration that more of a run's rounds have is a placeholder or a timeout
_MAX_POLICY_NAME_LENGTH = 80


class LabelSubject(NamedTuple):
    """What a label is about: the fairness of a check in `corpus`, or the verdict of that check in `run`."""

    task_id: str
    check_index: int
    corpus: str  # empty for a verdict label
    run: str  # the run's id, or else its name; empty for a fairness label

    @property
    def check_id(self) -> CheckId:
        """The task id and the check index."""
        return self.task_id, self.check_index


type LatestLabels = dict[LabelSubject, dict[str, Label]]  # by subject, then by reviewer


def group_latest_labels(labels: Iterable[Label]) -> LatestLabels:
    """Return each reviewer's latest label in `labels`, keyed by subject and then by reviewer.

    A label replaces an earlier one in `labels`, unless its timestamp is older. Reviewer names ignore case and keep
    their first spelling. Corpus ids that identify the same corpus are merged.
    """
    corpus_ids_by_task: dict[str, list[str]] = defaultdict(list)
    reviewer_spellings: dict[str, str] = {}
    latest_labels: LatestLabels = defaultdict(dict)
    latest_times: dict[tuple[LabelSubject, str], datetime] = {}
    for label in labels:
        corpus = _intern_corpus_id(label.corpus, corpus_ids_by_task[label.task_id])
        run = label.run_id or label.model
        subject = LabelSubject(label.task_id, label.check_index, "" if label.model else corpus, run)
        reviewer = reviewer_spellings.setdefault(label.reviewer.casefold(), label.reviewer)
        if timestamp := label.get_timestamp():  # users sort rows, and give files in any order
            if timestamp < latest_times.get((subject, reviewer), timestamp):
                continue
            latest_times[subject, reviewer] = timestamp
        latest_labels[subject][reviewer] = label
    return dict(latest_labels)


def _intern_corpus_id(corpus_id: str, known_ids: list[str]) -> str:
    """Return the first of `known_ids` that identifies the same corpus as `corpus_id`, or else add and return it.

    Ids are compared by the per-round hashes that they contain: see `corpus_identity`. An id without any, such as `V8`,
    is returned as it is and never added.
    """
    signatures = corpus_identity.parse_corpus_id(corpus_id)
    if not signatures:
        return corpus_id
    for known_id in known_ids:
        if corpus_identity.do_signatures_match(signatures, corpus_identity.parse_corpus_id(known_id)):
            return known_id
    if corpus_id not in known_ids:
        known_ids.append(corpus_id)
    return corpus_id


def build_policy_from_labels(labels: Iterable[Label], name: str) -> Policy:
    """Return a policy `name` that excludes each check that more than half of its reviewers in `labels` call unfair.

    Only each reviewer's latest fairness label counts, and an unsure reviewer is in the total. The labels of the
    excluded checks become the policy's reasons. Raise `InputError` if there are no fairness labels.
    """
    latest_labels = group_latest_labels(label for label in labels if not label.model)
    if not latest_labels:
        raise InputError(
            "No label is about a check's fairness, so there is no policy. Verdict labels go to --reviews.",
            "no_fairness_labels",
        )
    unfair_subjects = []
    reasons = []
    for subject, by_reviewer in latest_labels.items():
        if 2 * sum(label.label == "unfair" for label in by_reviewer.values()) > len(by_reviewer):
            unfair_subjects.append(subject)
            reasons += [
                ExclusionReason(*subject.check_id, reviewer, label.label, label.reason, subject.corpus)
                for reviewer, label in by_reviewer.items()
            ]
    v8_checks = [subject.check_id for subject in unfair_subjects if subject.corpus == V8]
    other_checks = [(subject.corpus, subject.check_id) for subject in unfair_subjects if subject.corpus != V8]
    policy = Policy.create(get_v8_corpus(), (), v8_checks, (), name)
    return replace(policy, other_corpus_checks=frozenset(other_checks), reasons=tuple(reasons))


def decode_policy_or_labels(data: bytes, file_name: str) -> Policy:
    """Return the policy in `data`, the content of a JSON policy file or of a labels file.

    A labels file gives the result of `build_policy_from_labels`, named after the stem of `file_name`.
    """
    if decode_text(data[:200]).lstrip().startswith(("{", "[")) or file_name.lower().endswith(".json"):
        return policy_formats.decode_policy_file(data, file_name)
    return build_policy_from_labels(read_labels(data, file_name), PurePath(file_name).stem[:_MAX_POLICY_NAME_LENGTH])


def resolve_policy(value: str | Path | Policy) -> Policy:
    """Return the policy for `value`: a policy, its name, set names joined by `+`, or a policy or labels file path."""
    return policy_formats.parse_policy_option(value, decode_policy_or_labels)


def read_label_files(paths: Iterable[str | Path]) -> list[Label]:
    """Return the labels of the files at `paths`, in order. A file that is given twice is read once.

    A file that names no reviewer has its stem as the reviewer. Raise `InputError` if an earlier file has that reviewer,
    or if a file is invalid.
    """
    labels: list[Label] = []
    for path in {os.path.realpath(path): Path(path) for path in paths}.values():
        labels += read_labels(*read_file(path), {label.reviewer for label in labels})
    return labels


def compute_episode_digest(grading: Grading, task_id: str) -> str:
    """Return a short hash of the step count, duration and non-diagnostic verdicts of `task_id` in `grading`.

    It distinguishes the episode from a retry, or from another run with the same name, unless all those values are
    equal. Labels store it, so the hashed text must never change.
    """
    checks = grading.checks
    round_row = grading.get_round_row(task_id)
    verdicts = [
        (int(checks.index[row]), int(checks.verdict[row]))
        for row in grading.get_check_rows(task_id)
        if checks.role[row] != Role.DIAGNOSTIC
    ]
    measurements = [f"{column[round_row]:.1f}" for column in (grading.rounds.steps, grading.rounds.seconds)]
    return "x" + hashlib.sha256(repr((verdicts, measurements)).encode()).hexdigest()[:6]


def attach_labels_to_runs(labels: Sequence[Label], collection: RunCollection) -> list[Label]:
    """Return a copy of `labels` in which each verdict label has the id and current name of its run in `collection`.

    The run must have the reviewed episode. It is identified by its id, else by its name, else by episode digests.
    Unless exactly one run matches, the label's `run_id` becomes empty. Fairness labels are unchanged.
    """
    gradings_by_id = collection.recorded_gradings
    ids_by_name = defaultdict(set)
    for grading in collection.gradings:
        for name in (grading.name, grading.run.name, grading.run.config.model):
            ids_by_name[name].add(grading.run.id)
    digests: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for label in labels:
        if label.model and label.episode:
            digests[label.run_id, label.model][label.task_id].add(label.episode)

    @cache
    def find_gradings_by_digest(run_id: str, name: str) -> list[Grading]:
        """Return the gradings that match the episode digests of the labels with `run_id` and the model `name`."""
        return [grading for grading in gradings_by_id.values() if _matches_digests(grading, digests[run_id, name])]

    def find_gradings(label: Label) -> list[Grading]:
        """Return the gradings with the episode of `label`, found by run id or name, or else by episode digests.

        If some of their runs are named `label.model`, only those are returned.
        """
        run_ids = [label.run_id] if label.run_id in gradings_by_id else ids_by_name.get(label.model, ())
        candidates = [gradings_by_id[run_id] for run_id in run_ids]
        matches = [grading for grading in candidates if _has_reviewed_episode(grading, label)]
        if not matches and label.episode:
            candidates = find_gradings_by_digest(label.run_id, label.model)
            matches = [grading for grading in candidates if _has_reviewed_episode(grading, label)]
        return [grading for grading in matches if grading.run.name == label.model] or matches

    def attach_label(label: Label) -> Label:
        """Return `label` with the id and name of its run, or with an empty id unless exactly one run matches."""
        matches = find_gradings(label)
        if len(matches) != 1:
            return msgspec.structs.replace(label, run_id="")
        return msgspec.structs.replace(label, run_id=matches[0].run.id, model=matches[0].run.name)

    return [attach_label(label) if label.model else label for label in labels]


def _has_reviewed_episode(grading: Grading, label: Label) -> bool:
    """Return whether `grading` has the check of `label` and, if `label` has an episode digest, that episode."""
    if find_check_row(grading, label.task_id, label.check_index) is None:
        return False
    return label.episode in ("", compute_episode_digest(grading, label.task_id))


def _matches_digests(grading: Grading, digests: Mapping[str, Collection[str]]) -> bool:
    """Return whether `digests`, by task id, identify the run of `grading` without its name.

    Runs often share a round's verdicts and step count, so a match counts only if the episode's duration is positive
    and rare in the run (`_MAX_EQUAL_DURATION_SHARE`). Over half of `digests` must match, which allows for retries.
    """
    task_ids = [task_id for task_id in digests if task_id in grading.task_ids]
    seconds = grading.rounds.seconds
    max_equal_count = max(1, len(seconds) * _MAX_EQUAL_DURATION_SHARE)
    match_count = 0
    for task_id in task_ids:
        duration = seconds[grading.get_round_row(task_id)]
        is_distinctive = duration > 0 and (seconds == duration).sum() <= max_equal_count
        if is_distinctive and compute_episode_digest(grading, task_id) in digests[task_id]:
            match_count += 1
    return 2 * match_count > len(digests)


def describe_unmatched_labels(labels: Sequence[Label]) -> list[Diagnostic]:
    """Return a warning if any verdict label has no run. `labels` must come from `attach_labels_to_runs`."""
    counts_by_run = Counter(label.model for label in labels if label.model and not label.run_id)
    if not counts_by_run:
        return []
    run_names = format_list([quote_value(name) for name in counts_by_run])
    message = (
        f"Not applied: {format_count(counts_by_run.total(), 'label')} on {run_names}; neither the name nor "
        "the episode digest identifies one loaded run with the reviewed episode. Load that run under that name."
    )
    return [Diagnostic("unmatched_labels", message)]


def compute_reviewed_verdicts(labels: Iterable[Label], run_id: str) -> dict[CheckId, int]:
    """Return the majority `Verdict` on each check of the run `run_id` that has a label in `labels`.

    Each reviewer's latest label is one vote, unless it is `unsure`. A tie, including no votes, is `Verdict.UNKNOWN`.
    """
    verdicts: dict[CheckId, int] = {}
    for subject, by_reviewer in group_latest_labels(label for label in labels if label.run_id == run_id).items():
        votes = Counter(label.label for label in by_reviewer.values())
        if votes["pass"] == votes["fail"]:
            verdicts[subject.check_id] = Verdict.UNKNOWN
        else:
            verdicts[subject.check_id] = Verdict.PASS if votes["pass"] > votes["fail"] else Verdict.FAIL
    return verdicts


def add_reviewer_gradings(collection: RunCollection, labels: Sequence[Label]) -> RunCollection:
    """Return `collection` plus a reviewers' grading of each run in `labels`, a result of `attach_labels_to_runs`."""
    gradings = list(collection.gradings)
    for run_id in dict.fromkeys(label.run_id for label in labels if label.run_id):
        recorded = collection.recorded_gradings[run_id]
        (name,) = make_names_unique([get_reviewed_name(recorded.run)], (grading.name for grading in gradings))
        gradings.append(_build_reviewer_grading(recorded, compute_reviewed_verdicts(labels, run_id), name))
    return replace(collection, gradings=tuple(gradings))


def find_check_row(grading: Grading, task_id: str, check_index: int) -> int | None:
    """Return the row in `grading.checks` of the check `check_index` of `task_id`, or None if there is none."""
    if task_id not in grading.task_ids or not grading.has_check_verdicts:
        return None
    return next((row for row in grading.get_check_rows(task_id) if grading.checks.index[row] == check_index), None)


def _build_reviewer_grading(recorded: Grading, reviewed_verdicts: dict[CheckId, int], name: str) -> Grading:
    """Return a copy of `recorded` called `name`, with the judge "reviewers" and with `reviewed_verdicts` applied.

    `recorded` must have each of those checks. An unchanged verdict keeps its score, a changed one scores 0 or 1, and an
    unknown one NaN. Each reviewed check gets a fixed message, and loses any grader error.
    """
    rows = [find_check_row(recorded, *check_id) or 0 for check_id in reviewed_verdicts]
    new_verdicts = np.array(list(reviewed_verdicts.values()), np.int8)
    columns = {key: np.array(getattr(recorded.checks, key)) for key in ("verdict", "score", "message", "ok")}
    new_scores = np.where(new_verdicts == columns["verdict"][rows], columns["score"][rows], new_verdicts)
    columns["score"][rows] = np.where(new_verdicts == Verdict.UNKNOWN, np.nan, new_scores)
    columns["verdict"][rows] = new_verdicts
    columns["message"][rows] = "By its reviewers."
    columns["ok"][rows] = Flag.YES
    verdicts = recorded.verdicts.with_second_opinion("reviewers", **columns)
    parsed_run = replace(
        recorded.parsed_run, verdicts=verdicts, judge="reviewers", exported_from=recorded.parsed_run.key
    )
    return replace(recorded, name=name, judge="reviewers", verdicts=verdicts, parsed_run=parsed_run)
