"""Tables that describe upstream's audit: its flagged checks, its sets, its auditors and its gaps.

A flagged check's kind is "message" (what the agent must write) or "protocol" (an action that it must take). Its label
is an auditor's classification of it, a key of `LABEL_MEANINGS`, and not a reviewer's decision.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

lazy import pandas as pd

from clash_core.analysis.check_descriptions import (
    FAIR,
    LABEL_MEANINGS,
    NOT_EXAMINED,
    describe_flagged_requirement,
    describe_requirement,
)
from clash_core.analysis.published import published_models
from clash_core.analysis.results import ResultTable, rows_to_columns, to_columns
from clash_core.formatting import format_ordinal, humanize_identifier
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.release import V8_CORPUS, get_bundled_release
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import V8, CheckId, FlaggedCheck
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import SETS
from clash_core.specs.spec import Spec

SECOND_CORPUS = "Sonnet 5"  # a corpus that reuses v8's task ids for different tasks
# By label: what the auditor found in a message check. It stands in for the criterion, which only the spec has.
_MESSAGE_FINDINGS = frozendict(
    unsupported="needs content that the agent could not infer",
    over_specified="demands more detail than the task did",
    unasked_message="expects a message that nobody requested",
    ambiguous="the auditor could not decide",
    no_verdict="the auditor gave no label",
)


@dataclass(frozen=True)
class AuditFilters:
    """Conditions on flagged checks. A check must meet all of them, and an empty one matches every check."""

    sets: Sequence[str] = ()
    kinds: Sequence[str] = ()
    labels: Sequence[str] = ()
    domains: Sequence[str] = ()
    search: str = ""  # words that the task id, without its prefix, must contain
    excluded: bool | None = None  # whether the policy excludes the check

    def matches(self, check: FlaggedCheck, is_excluded: bool) -> bool:
        """Return whether `check`, which the policy excludes if `is_excluded`, meets every condition."""
        short_id = task_ids.strip_prefix(check.task_id)
        return (
            (not self.sets or not set(self.sets).isdisjoint(check.sets))
            and (not self.kinds or check.kind in self.kinds)
            and (not self.labels or check.label in self.labels)
            and (not self.domains or task_ids.get_domain(check.task_id) in self.domains)
            and all(task_ids.strip_prefix(word) in short_id for word in self.search.lower().split())
            and self.excluded in (None, is_excluded)
        )


def build_label_counts_table(policy: Policy) -> ResultTable:
    """Return v8's required checks counted by Claude Opus 5.5's label, with how many of each `policy` excludes.

    The first two rows are the checks that were not examined, and those examined but not flagged. Their excluded counts
    are NaN if `policy` excludes an unflagged check, because the audit does not say which row that check is in.
    """
    flagged = build_flagged_checks_table(policy, AuditFilters())
    examined_count = sum(get_bundled_release().examined.values())
    required_count = get_v8_corpus().required_count.sum()
    unflagged_counts = [required_count - examined_count, examined_count - flagged.row_count]
    excluded_count = math.nan if policy.excluded_checks - get_v8_corpus().flagged_checks.keys() else 0
    unflagged = pd.DataFrame({"label": [NOT_EXAMINED, FAIR], "checks": unflagged_counts, "set_aside": excluded_count})
    frame = pd.concat([unflagged, count_checks_by("label", flagged).frame], ignore_index=True)
    frame["meaning"] = [LABEL_MEANINGS[label] for label in frame["label"]]
    title = f"The {required_count:,} required checks, by Claude Opus 5.5's label"
    return ResultTable("findings", title, to_columns(frame))


def get_filter_options(key: str) -> list[str]:
    """Return the sorted distinct values of the column `key` of the flagged checks.

    `key` is a column of `_build_flagged_frame`, such as "label", "domain", "kind" or "task_id".
    """
    return sorted(set(_build_flagged_frame()[key]))


def describe_audit_scope() -> str:
    """Return text on how many checks the audit examined and flagged, and how many of those each auditor labelled."""
    release = get_bundled_release()
    shared_count = sum(1 for check in release.checks if check.second_label)
    return (
        f"The audit examined {sum(release.examined.values()):,} of the {get_v8_corpus().required_count.sum():,} "
        f"required checks and flagged {len(release.checks):,} as possibly unfair. They are model-labelled: "
        f"{len(release.checks) - shared_count:,} by Claude Opus 5.5 alone, and {shared_count:,} also by "
        "Gemini 3.1 Pro. No human review is reported."
    )


def describe_unidentified_checks() -> str:
    """Return a note on the faulty checks that upstream counts but does not identify."""
    unlisted = get_bundled_release().unlisted
    return (
        f"Upstream also mentions {unlisted.checks} checks, in {unlisted.rounds} rounds, that the reference solution "
        "itself fails. It does not identify them, so no policy can exclude them."
    )


def build_flagged_checks_table(
    policy: Policy, filters: AuditFilters, specs: Mapping[str, Spec] | None = None
) -> ResultTable:
    """Return the flagged checks that match `filters`, marking those that `policy` excludes.

    `specs`, by task id, supply the full requirement of their checks. The columns are those of `_build_flagged_frame`,
    `corpus`, and `demoted` for the mark.
    """
    checks = get_bundled_release().checks
    is_excluded = [(check.task_id, check.check_index) in policy.excluded_checks for check in checks]
    is_match = list(map(filters.matches, checks, is_excluded, strict=True))
    frame = _build_flagged_frame().assign(demoted=is_excluded, corpus=V8)[is_match]
    if specs:
        frame["asks"] = [
            describe_requirement(specs[task_id].checks[index]) if task_id in specs else requirement
            for task_id, index, requirement in zip(frame["task_id"], frame["check_index"], frame["asks"], strict=True)
        ]
    display_keys = ["task_id", "check_index", "asks", "auditors", "demoted", "published_passes"]
    note = "Checks are numbered from 0, as in the task's spec."
    return ResultTable("audit_checks", "Flagged checks", to_columns(frame), display_keys, [note])


def count_checks_by(key: str, checks: ResultTable) -> ResultTable:
    """Return the numbers of flagged and of excluded `checks` for each value of the column `key`, largest first.

    `checks` comes from `build_flagged_checks_table`. The counts are the columns `checks` and `set_aside`.
    """
    check_counts = Counter(sorted(checks.columns[key]))  # sorted, so that equal counts are in alphabetical order
    excluded_counts = Counter(checks.columns[key][checks.columns["demoted"]])
    rows = [(value, count, excluded_counts[value]) for value, count in check_counts.most_common()]
    columns = rows_to_columns(rows, [key, "checks", "set_aside"])
    grouping = "Claude Opus 5.5's label" if key == "label" else key
    return ResultTable(f"checks_by_{key}", f"All {checks.row_count:,}, by {grouping}", columns)


def build_sets_table(policy: Policy) -> ResultTable:
    """Return each audit set's size and meaning, and how many of its checks `policy` excludes."""
    rows = [
        (name, len(checks), len(checks & policy.excluded_checks), SETS[name].meaning)
        for name, checks in _group_checks_by_set().items()
    ]
    return ResultTable("sets", "The six sets", rows_to_columns(rows, ["set", "checks", "set_aside", "meaning"]))


def build_set_overlap_table() -> ResultTable:
    """Return the number of checks that each pair of audit sets shares."""
    checks_by_set = _group_checks_by_set()
    overlap_columns = {
        f"in_{name}": [len(column_checks & row_checks) for row_checks in checks_by_set.values()]
        for name, column_checks in checks_by_set.items()
    }
    note = "Checks that are in both sets. Sets overlap, so their sizes do not add up to a policy's."
    columns = to_columns({"set": list(checks_by_set), **overlap_columns})
    return ResultTable("set_overlap", "How the sets overlap", columns, notes=[note])


@cache
def build_protocol_labels_table() -> ResultTable:
    """Return the number of flagged protocol checks for each pair of the two auditors' labels."""
    protocol_checks = _build_flagged_frame().query("kind == 'protocol'").rename(columns={"label": "opus_label"})
    frame = protocol_checks.value_counts(["opus_label", "gemini_label"]).rename("checks").reset_index()
    note = "This is not an agreement rate: only checks that Claude Opus 5.5 flagged are included."
    title = "Both auditors on the flagged protocol checks"
    return ResultTable("protocol_labels", title, to_columns(frame), notes=[note])


def build_unwinnable_table() -> ResultTable:
    """Return the rounds of v8 and of the second corpus that require a value that the agent is never shown."""
    unwinnable = get_bundled_release().unwinnable
    rows = [
        (V8 if row.corpus == V8_CORPUS else SECOND_CORPUS, row.task_id, row.tier.replace("-", " "))
        for row in unwinnable
    ]
    v8_count = sum(row.corpus == V8_CORPUS for row in unwinnable)
    note = (
        f"{v8_count} rounds of v8 and {len(rows) - v8_count} of the Sonnet 5 corpus asked for a value that the agent "
        "was never shown. They stay in the published rates. The two corpora share ids, not tasks."
    )
    columns = rows_to_columns(rows, ["corpus", "task_id", "tier"])
    return ResultTable("unwinnable", "Unwinnable rounds", columns, notes=[note])


@cache
def _build_flagged_frame() -> pd.DataFrame:
    """Return one row per flagged check, in the release's order. Callers must not modify it.

    Besides its ids, kind, sets and labels, a row has `asks` (what the check requires), `auditors` (both labels as text)
    and `published_passes` (how many published models pass its round).
    """
    pass_counts, _ = published_models.count_passes_by_round()
    rows = [
        {
            "task_id": check.task_id,
            "check_index": check.check_index,
            "kind": check.kind,
            "label": check.label,
            "gemini_label": check.second_label,
            "sets": ";".join(check.sets),
            "domain": task_ids.get_domain(check.task_id),
            "set_titles": ", ".join(SETS[name].title for name in check.sets),
            "check_id": check.check_id,
            "auditors": _format_auditor_labels(check),
            "published_passes": pass_counts[get_v8_corpus().position[check.task_id]],
            "asks": describe_flagged_requirement(check.task_id, check.check_index) or _describe_message_check(check),
        }
        for check in get_bundled_release().checks
    ]
    return pd.DataFrame(rows)


def _describe_message_check(check: FlaggedCheck) -> str:
    """Return text such as "2nd message check: demands more detail than the task did" for the flagged `check`.

    The text after the colon describes the audit set "value_conflict" if `check` is in it, and otherwise its label.
    """
    ordinal = format_ordinal(int(check.check_id.removeprefix("msg:")) + 1)
    finding = _MESSAGE_FINDINGS[check.label]
    if "value_conflict" in check.sets:
        finding = "needs a value that the evidence contradicts"
    return f"{ordinal} message check: {finding}"


def _format_auditor_labels(check: FlaggedCheck) -> str:
    """Return each label of `check`, followed by the auditors that gave it."""
    label = humanize_identifier(check.label)
    if not check.second_label:
        return f"{label} (Opus)"
    if check.second_label == check.label:
        return f"{label} (Opus, Gemini)"
    return f"{label} (Opus), {check.second_label} (Gemini)"


def _group_checks_by_set() -> dict[str, set[CheckId]]:
    """Return the ids of the flagged checks in each audit set, by set name."""
    checks = get_bundled_release().checks
    return {name: {(check.task_id, check.check_index) for check in checks if name in check.sets} for name in SETS}
