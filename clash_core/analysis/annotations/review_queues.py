"""Selection of the checks and verdicts to review, and creation of a label from a reviewer's answer.

A card is one check that is shown to a reviewer, identified by its `CheckId`. A round's signature is a hash of its
required checks, which distinguishes corpora that reuse a task id.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

from clash_core.analysis.check_descriptions import EXAMINED_FAMILIES
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.spec_lookup import find_spec_sets, find_specs, name_spec_corpora
from clash_core.datasets import hub
from clash_core.examples.verdicts import SYNTHETIC_VARIANT
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.tabular.labels_file import Label, LabelValue
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.review.labels import compute_episode_digest, group_latest_labels
from clash_core.scoring import corpus_identity, families
from clash_core.scoring.arrays import Array
from clash_core.scoring.corpus import V8, CheckId
from clash_core.scoring.families import Family
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.verdicts import Flag, Role, Verdict
from clash_core.specs.inventory import build_empty_verdicts

# Titles by link key, for `select_pool` and `select_verdicts`.
CHECK_POOL_TITLES = {
    "listed": "Flagged by the audit",
    "examined": "Examined by the audit, flagged or not",
    "unexamined": "Never examined",
    "all": "All required checks",
}
VERDICT_SELECTION_TITLES = {"split": "Split votes", "failed": "Checks that the judge failed"}


def list_corpora(context: AnalysisContext) -> list[str]:
    """Return v8, then the corpora of the user's runs, then those of the loaded task specs that no run uses.

    Each name appears once, and v8 is listed even if nothing is loaded.
    """
    collection = context.collection
    used_set_ids = {id(spec_set) for grading in collection.gradings for spec_set in collection.find_spec_sets(grading)}
    run_corpora = [context.corpus_by_grading[grading] for grading in context.user_gradings]
    spec_corpora = [
        name for name, spec_set in name_spec_corpora(collection.spec_sets).items() if id(spec_set) not in used_set_ids
    ]
    return list(dict.fromkeys([V8, *run_corpora, *spec_corpora]))


def find_known_checks(
    context: AnalysisContext, corpus: str, progress: ProgressCallback = ignore_progress
) -> dict[CheckId, int]:
    """Return the family of each required check of `corpus` that the loaded runs or the available specs identify.

    Each round comes from the first run that names its checks. Specs are read only for the other rounds, with reports to
    `progress`.
    """
    family_by_check: dict[CheckId, int] = {}
    covered_ids: set[str] = set()
    for grading in _select_corpus_gradings(context, corpus):
        checks = grading.checks
        is_new_round = np.array([task_id not in covered_ids for task_id in grading.rounds.task_id], bool)
        mask = (checks.role == Role.REQUIRED) & is_new_round[checks.round] & (checks.family != Family.UNNAMED)
        check_ids = _get_check_ids(grading, mask)
        family_by_check |= zip(check_ids, checks.family[mask].tolist(), strict=True)
        covered_ids.update(task_id for task_id, _ in check_ids)
    task_ids = get_v8_corpus().task_id if corpus == V8 else {spec.task_id for spec in context.collection.specs}
    for task_id, spec in find_specs(context, set(task_ids) - covered_ids, corpus, progress).items():
        for index, check in enumerate(spec.checks):
            if check.role == "required":
                family_by_check[task_id, index] = families.classify_check(check.kind)
    return family_by_check


def has_specs(context: AnalysisContext, corpus: str) -> bool:
    """Return whether task specs of `corpus` are loaded or downloaded."""
    directory = context.data_directory
    is_downloaded = corpus == V8 and directory is not None and (directory.root / hub.TASKS).is_dir()
    return is_downloaded or bool(find_spec_sets(context, corpus))


def select_pool(family_by_check: dict[CheckId, int], pool: str) -> list[CheckId]:
    """Return the checks in `pool`, a key of `CHECK_POOL_TITLES`. `family_by_check` comes from `find_known_checks`.

    The pool "listed" is all the flagged checks of v8, whether or not `family_by_check` has them.
    """
    if pool == "listed":
        return list(get_v8_corpus().flagged_checks)
    if pool == "all":
        return list(family_by_check)
    return [check for check, family in family_by_check.items() if (family in EXAMINED_FAMILIES) == (pool == "examined")]


def select_verdicts(context: AnalysisContext, grading: Grading, selection: str) -> list[CheckId]:
    """Return the required checks of `grading` in `selection`, a key of `VERDICT_SELECTION_TITLES`."""
    checks = grading.checks
    if selection == "split":
        mask = checks.has_split_votes
    else:
        mask = (checks.verdict == Verdict.FAIL) & (checks.judge_invoked != Flag.NO) & grading.is_judged
    return _get_check_ids(grading, mask & context.isolate_grading(grading).find_required_checks(grading))


def find_answered_cards(
    context: AnalysisContext, labels: Iterable[Label], reviewer: str, corpus: str, grading: Grading | None
) -> dict[CheckId, Label]:
    """Return the latest of `reviewer`'s `labels` for each card.

    With a `grading`, the labels on the verdicts of its run count. With None, the labels on the checks of `corpus`
    count. Reviewer names match regardless of case.
    """
    signatures = _compute_corpus_signatures(context, corpus) if corpus != V8 and not grading else {}

    def is_in_scope(label: Label) -> bool:
        """Return whether `label` is on a verdict of `grading`, or with no `grading` on a check of `corpus`."""
        if grading or label.model:
            return grading is not None and label.run_id == grading.run.id
        if corpus == V8:
            return label.corpus == V8
        return corpus_identity.do_signatures_match(corpus_identity.parse_corpus_id(label.corpus), signatures)

    latest_labels = group_latest_labels(
        label for label in labels if label.reviewer.casefold() == reviewer.casefold() and is_in_scope(label)
    )
    return {subject.check_id: label for subject, by_reviewer in latest_labels.items() for label in by_reviewer.values()}


def create_label(
    context: AnalysisContext,
    card: CheckId,
    corpus: str,
    grading: Grading | None,
    answer: tuple[str, LabelValue, str],
    sample_text: str,
    family: int,
) -> Label:
    """Return a timestamped label on the verdict of `card` in `grading`, or with no `grading` on the check's fairness.

    `answer` is (reviewer, label value, reason). `sample_text` names the card's review sample, such as "seed 7", or is
    empty. `family` is the check's `Family` value. Outside v8, the label identifies `corpus` by its round signatures.
    """
    task_id, check_index = card
    reviewer, value, reason = answer
    corpus_id = V8
    if corpus != V8:
        signatures = dict(_compute_corpus_signatures(context, corpus))
        specs = list(find_specs(context, [task_id], corpus).values())  # the corpus's runs may lack this round
        if specs:
            for key, signature in corpus_identity.compute_signatures(build_empty_verdicts(specs)).items():
                signatures.setdefault(key, signature)
        corpus_id = corpus_identity.format_corpus_id(signatures, task_id)
    return Label(
        task_id=task_id,
        check_index=check_index,
        reviewer=reviewer,
        label=value,
        reason=reason,
        model=grading.run.name if grading else "",
        sample=sample_text,
        time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        corpus=corpus_id,
        family=families.KEYS[family],
        episode=compute_episode_digest(grading, task_id) if grading else "",
        run_id=grading.run.id if grading else "",
    )


def _get_check_ids(grading: Grading, check_mask: Array) -> list[CheckId]:
    """Return the (task id, check index) of each check of `grading` in `check_mask`."""
    task_ids = grading.rounds.task_id[grading.checks.round[check_mask]]
    return list(zip(task_ids.tolist(), grading.checks.index[check_mask].tolist(), strict=True))


def _select_corpus_gradings(context: AnalysisContext, corpus: str) -> list[Grading]:
    """Return the downloaded and user gradings that show the real checks of `corpus`.

    Synthetic v8 runs, and runs whose corpus is not identified, are omitted.
    """
    gradings = list(context.downloaded.gradings) if corpus == V8 else []
    for grading in context.user_gradings:
        is_identified = grading.fit in (CorpusFit.V8, CorpusFit.OTHER_CORPUS)
        # A synthetic v8 run matches the real rounds only at the indices of flagged checks.
        is_synthetic_v8 = grading.is_v8 and grading.run.config.variant == SYNTHETIC_VARIANT
        if context.corpus_by_grading[grading] == corpus and is_identified and not is_synthetic_v8:
            gradings.append(grading)
    return gradings


def _compute_corpus_signatures(context: AnalysisContext, corpus: str) -> corpus_identity.RoundSignatures:
    """Return the round signatures of `corpus` by task id hash.

    They come from the specs if `corpus` is a name from `name_spec_corpora`, and otherwise only from its runs.
    """
    if spec_set := name_spec_corpora(context.collection.spec_sets).get(corpus):
        specs = sorted(spec_set.by_id.values(), key=lambda spec: spec.task_id)
        return corpus_identity.compute_signatures(build_empty_verdicts(specs))
    signatures = {
        task_id_hash: signature
        for grading in _select_corpus_gradings(context, corpus)
        for task_id_hash, signature in grading.round_signatures.items()
    }
    return dict(sorted(signatures.items()))
