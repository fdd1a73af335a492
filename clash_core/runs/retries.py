"""Join a run with its retry: a run of only rounds that the first lacks, or that are retryable in it.

A round is retryable if it crashed, or failed with a provider error.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from clash_core.errors import InputError
from clash_core.io import limits
from clash_core.runs.relations import is_retry
from clash_core.scoring.run import SETTING_NAMES, ParsedRun, TokenUsage
from clash_core.scoring.verdicts import Verdicts


def join_retry(first: ParsedRun, second: ParsedRun) -> ParsedRun:
    """Return one run with the model and origin of `first`. Whichever is the retry replaces the other's rounds.

    If each could be the retry, `second` is. Token usage is summed, and settings and judges are merged. A name, group
    or run key from an exported table is dropped. Raise `InputError` if neither is a retry of the other.
    """
    if is_retry(first.verdicts, second.verdicts):
        base, retry = first, second
    elif is_retry(second.verdicts, first.verdicts):
        base, retry = second, first
    else:
        task_id = _find_conflicting_task_id(first.verdicts, second.verdicts)
        raise InputError(
            f"These runs share {task_id}, so neither is a retry of the other. A retry contains only rounds that "
            "its run lacks, crashed on, or failed with a provider error.",
            "join_overlapping_runs",
            task_id,
        )
    retried_ids = set(retry.verdicts.rounds.task_id)
    base_episodes = {task_id: location for task_id, location in base.episodes.items() if task_id not in retried_ids}
    settings = {
        name: _merge_labels(getattr(first.config, name), getattr(second.config, name)) for name in SETTING_NAMES
    }
    return ParsedRun(
        config=replace(first.config, **settings),
        judge=_merge_labels(first.judge, second.judge),
        verdicts=base.verdicts.with_retry(retry.verdicts),
        origin=first.origin,
        inputs=tuple(dict.fromkeys(first.inputs + second.inputs)),
        episodes=base_episodes | dict(retry.episodes),
        usage=sum_usage([first.usage, second.usage]),
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
    )


def sum_usage(usages: Iterable[Mapping[str, TokenUsage]]) -> dict[str, TokenUsage]:
    """Return the sum of `usages` by task id. Superseded attempts count, since they were also billed."""
    totals: dict[str, TokenUsage] = {}
    for usage_by_task in usages:
        for task_id, usage in usage_by_task.items():
            totals[task_id] = TokenUsage(*np.add(totals[task_id], usage)) if task_id in totals else usage
    return totals


def _find_conflicting_task_id(first: Verdicts, second: Verdicts) -> str:
    """Return the smallest task id that both runs have, preferring one that is retryable in neither."""
    valid_in_both = set(first.rounds.task_id[~first.retryable]) & set(second.rounds.task_id[~second.retryable])
    return str(min(valid_in_both or set(first.rounds.task_id) & set(second.rounds.task_id)))


def _merge_labels(first: str, second: str) -> str:
    """Return the distinct values in `first` and `second`, sorted, joined by " / " and truncated to the name limit."""
    values = {*first.split(" / "), *second.split(" / ")} - {""}
    return " / ".join(sorted(values))[: limits.NAME_CHARACTERS].strip()
