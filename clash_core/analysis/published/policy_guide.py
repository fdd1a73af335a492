"""What a policy does, at a glance: its key figures, and its effect on example checks."""

from typing import NamedTuple

import numpy as np

from clash_core.analysis.check_descriptions import describe_flagged_requirement
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.release import Release
from clash_core.scoring.corpus import CheckId
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED
from clash_core.stats.agreement import compute_ranks

_ABSENT = "–"


class KeyFigure(NamedTuple):
    """A formatted `value`, with its `title` and a one-line `detail`."""

    title: str
    value: str
    detail: str


class ExampleCheck(NamedTuple):
    """A flagged `check`, and a `description` of what it requires and why it was flagged."""

    check: CheckId
    description: str


def build_key_figures(release: Release, policy: Policy) -> list[KeyFigure]:
    """Return four figures on `policy`: flagged checks excluded, their rounds, top Pass Rate and rank changes.

    The last two come from `release`. A custom policy has no published rates, so they are a dash.
    """
    corpus = get_v8_corpus()
    excluded = policy.excluded_checks & corpus.flagged_checks.keys()
    round_count = len({task_id for task_id, _ in excluded})
    flagged_text = f"of {len(corpus.flagged_checks):,} flagged, among {corpus.required_count.sum():,} required"
    figures = [
        KeyFigure("Flagged checks excluded", f"{len(excluded):,}", flagged_text),
        KeyFigure("Rounds that contain them", f"{round_count:,}", f"of {len(corpus.task_id):,} rounds"),
    ]
    if policy.post_hoc:
        return figures + [KeyFigure(title, _ABSENT, "not published") for title in ("Top Pass Rate", "Rank changes")]
    published = release.sensitivity[AS_PUBLISHED].pass_percent
    percents = release.sensitivity[policy.name].pass_percent
    leader = max(percents, key=percents.__getitem__)
    leader_detail = leader
    if policy.name != AS_PUBLISHED:
        leader_detail += f", {percents[leader] - published[leader]:+.1f} points"
    published_ranks = compute_ranks(np.array(list(published.values())))
    ranks = compute_ranks(np.array([percents[model] for model in published]))
    rank_detail = f"of {len(published)} audited models, counting ties"
    return [
        *figures,
        KeyFigure("Top Pass Rate", f"{percents[leader]:.1f}%", leader_detail),
        KeyFigure("Rank changes", str((ranks != published_ranks).sum()), rank_detail),
    ]


def find_example_checks() -> list[ExampleCheck]:
    """Return two flagged checks: one that the conservative policy excludes, and one that it keeps.

    The first requires an action that nobody asked for, and the second more detail in a message than the task did.
    """
    flagged = get_v8_corpus().flagged_checks
    conservative = get_named_policy("conservative").excluded_checks
    action = min(key for key in conservative if flagged[key].label == flagged[key].second_label == "unasked")
    message = min(key for key in flagged.keys() - conservative if flagged[key].label == "over_specified")
    return [
        ExampleCheck(action, f"{describe_flagged_requirement(*action)}, which nobody asked for"),
        ExampleCheck(message, "A message must give more detail than the task asked for"),
    ]
