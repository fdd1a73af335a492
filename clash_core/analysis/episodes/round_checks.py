"""A round's checks, prepared for display with their audit labels and exclusions."""

from typing import NamedTuple

from clash_core.analysis import check_descriptions
from clash_core.analysis.context import AnalysisContext
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import families
from clash_core.scoring.corpus import V8
from clash_core.specs.spec import Spec


class CheckView(NamedTuple):
    """One check of a round, independent of any run's verdict."""

    check_index: int
    kind: str  # the display title of the type of check
    role: str  # "required", "scored" or "diagnostic"
    requirement: str  # empty if neither a spec nor the audit states it
    label: str = ""  # the audit label
    meaning: str = ""  # an explanation of `label`
    is_excluded: bool = False  # under the current policy


def build_spec_check_view(context: AnalysisContext, spec: Spec, check_index: int, corpus: str) -> CheckView:
    """Return the view of check `check_index` of `spec`, which belongs to `corpus`.

    A required check is marked if the policy of `context` excludes it. In v8 it also has its audit label.
    """
    spec_check = spec.checks[check_index]
    kind = check_descriptions.describe_kind(spec_check.kind)
    view = CheckView(check_index, kind, spec_check.role, check_descriptions.describe_requirement(spec_check))
    if corpus == V8:
        return add_audit_label(context, view, spec.task_id, families.classify_check(spec_check.kind))
    if spec_check.role != "required":
        return view
    # A policy recognizes another corpus by a few of its rounds, which a partial run may lack, so try every grading.
    is_excluded = any(
        (spec.task_id, check_index) in context.settings.policy.get_excluded_checks(grading)
        for grading in context.user_gradings
        if context.corpus_by_grading[grading] == corpus
    )
    return view._replace(is_excluded=is_excluded)


def add_audit_label(context: AnalysisContext, check: CheckView, task_id: str, family: int) -> CheckView:
    """Return `check`, of the v8 round `task_id`, with its audit label and exclusion, if it is a required check.

    An empty `requirement` is filled in from the audit. `family` is the check's `Family`.
    """
    if check.role != "required":
        return check
    label, meaning = check_descriptions.describe_audit_finding(task_id, check.check_index, family)
    return check._replace(
        requirement=check.requirement or check_descriptions.describe_flagged_requirement(task_id, check.check_index),
        label=label,
        meaning=meaning,
        is_excluded=(task_id, check.check_index) in context.settings.policy.excluded_checks,
    )


def get_flagged_check_views(context: AnalysisContext, task_id: str) -> dict[int, CheckView]:
    """Return the flagged checks of the v8 round `task_id` by check index. They are known without a spec or a run."""
    corpus = get_v8_corpus()
    views = {}
    for flagged_task_id, check_index in corpus.flagged_checks:
        if flagged_task_id == task_id:
            family = int(corpus.flagged_family[corpus.get_slot(task_id, check_index)])
            view = CheckView(check_index, check_descriptions.KIND_TITLES[family], "required", requirement="")
            views[check_index] = add_audit_label(context, view, task_id, family)
    return views
