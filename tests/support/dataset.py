"""Synthetic files for a mock of upstream's dataset, constructed to reproduce the published figures."""

from collections import defaultdict
from functools import cache
from itertools import chain, combinations

from clash_core.datasets import hub
from clash_core.examples.verdicts import generate_check_layouts, generate_graded_rounds
from clash_core.reference import facts
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.reference.release import get_bundled_release
from clash_core.scoring import task_ids
from clash_core.scoring.verdicts import Verdict
from tests.support.inputs import build_episode
from tests.support.samples import TASKS, get_checks, to_json_lines

# The named policies other than "as_published", in the order in which their pass counts are matched.
_POLICY_NAMES = ("value_conflict", "unrequested_protocol", "conservative", "broad", "upper_bound")
_ROUNDS_PER_PERCENT = 6
_RERUN_MEAN_SCORE_PERCENT = 58.1  # as published for `facts.RERUN_MODEL`
_MEAN_SCORE_TOLERANCE_PERCENT = 0.04  # less than the rounding error of a figure with one decimal


def build_spec_files():
    """Return the bytes of the sample specs, by their path in upstream's dataset."""
    return {hub.get_spec_path(path.parent.name): path.read_bytes() for path in TASKS.glob("*/specs.json")}


def _get_failure_counts(model):
    """Return the published number of required checks that `model` failed, by task id.

    Upstream ran `facts.RERUN_MODEL` twice, and published these counts only for its first run, so it gets those.
    """
    name = facts.FIRST_RUN if model == facts.RERUN_MODEL else model
    (grading,) = (grading for grading in get_bundled_gradings() if grading.name == name)
    passed_counts = grading.verdicts.count_checks(grading.checks.verdict == Verdict.PASS)
    return dict(zip(get_v8_corpus().task_id, (get_v8_corpus().required_count - passed_counts).tolist(), strict=True))


@cache
def _get_required_indices():
    """Return, by task id, the `check_index` of each required check that the synthetic runs have in that round."""
    return {
        task_id: [index for index, check in enumerate(layout) if check.is_required]
        for task_id, layout in zip(get_v8_corpus().task_id, generate_check_layouts(), strict=True)
    }


@cache
def _get_excluded_checks(policy_name):
    """Return the set of (task id, check index) that the policy `policy_name` excludes."""
    return set(get_named_policy(policy_name).excluded_checks)


def _list_passing_policies(task_id, failed_indices):
    """Return the `_POLICY_NAMES` under which the round `task_id` passes, because they exclude all `failed_indices`."""
    failed_checks = {(task_id, index) for index in failed_indices}
    return [name for name in _POLICY_NAMES if failed_checks <= _get_excluded_checks(name)]


def _find_failures_excluded_by(policy_name, task_id, allowed_counts):
    """Return check indices whose failure lets `task_id` pass under `policy_name` but no earlier policy, or None.

    The number of indices is one of `allowed_counts`.
    """
    for count in allowed_counts:
        for indices in combinations(_get_required_indices()[task_id], count):
            if _list_passing_policies(task_id, indices)[:1] == [policy_name]:
                return list(indices)
    return None


def _choose_failed_checks(model):
    """Return, by task id, the check indices to fail so that a run has the published figures of `model`.

    The figures are the failure count of each round, the Mean Score, and the Pass Rate under each named policy.
    """
    pass_counts = {
        name: round(row.pass_percent[model] * _ROUNDS_PER_PERCENT)
        for name, row in get_bundled_release().sensitivity.items()
    }
    is_rerun = model == facts.RERUN_MODEL  # the failure counts of its second run are unpublished, so they may differ
    failure_counts = _get_failure_counts(model)

    # Rounds that pass under every policy. Extra passes come from rounds with too many failures for a policy to exclude.
    passed_ids = [task_id for task_id, count in failure_counts.items() if count == 0]
    extra_pass_count = pass_counts["as_published"] - len(passed_ids)
    passed_ids += [task_id for task_id, count in failure_counts.items() if count > 3][:extra_pass_count]
    failures = {task_id: [] for task_id in passed_ids}

    # Rounds that pass only under some policies.
    for name in _POLICY_NAMES:
        pass_count = sum(name in _list_passing_policies(task_id, indices) for task_id, indices in failures.items())
        for task_id, count in failure_counts.items():
            if task_id in failures or pass_count == pass_counts[name]:
                continue
            if indices := _find_failures_excluded_by(name, task_id, (1, 2) if is_rerun else (count,)):
                failures[task_id] = indices
                pass_count += 1

    # Rounds that fail under every policy.
    always_failing_ids = [task_id for task_id in failure_counts if task_id not in failures]
    for task_id in always_failing_ids:
        unflagged_first = sorted(
            _get_required_indices()[task_id], key=lambda index: (task_id, index) in get_v8_corpus().flagged_checks
        )
        failures[task_id] = unflagged_first[: failure_counts[task_id]]
    if is_rerun:
        _adjust_mean_score(failures, always_failing_ids, _RERUN_MEAN_SCORE_PERCENT)
    return failures


def _adjust_mean_score(failures, adjustable_ids, target_percent):
    """Edit `failures`, the failed check indices by task id, in place so that the Mean Score is `target_percent`.

    Only the rounds `adjustable_ids` change. Each keeps its first failed check, so no Pass Rate changes.
    """
    required_indices = _get_required_indices()
    for task_id in adjustable_ids:
        del failures[task_id][1:]
    lost_score = sum(len(indices) / len(required_indices[task_id]) for task_id, indices in failures.items())
    percent = 100 - lost_score / _ROUNDS_PER_PERCENT
    for task_id in adjustable_ids:
        for index in required_indices[task_id]:
            if index not in failures[task_id] and percent > target_percent + _MEAN_SCORE_TOLERANCE_PERCENT:
                failures[task_id].append(index)
                percent -= 1 / len(required_indices[task_id]) / _ROUNDS_PER_PERCENT


@cache
def build_run_files(model="Claude Opus 5", rates_of=None):
    """Return the bytes of a run's episode files, by their path in the dataset directory of the published `model`.

    The run has the published figures of the model named `rates_of`, which defaults to `model`.
    """
    failures = _choose_failed_checks(rates_of or model)
    # A crashed round has no checks, so each seed fills in the rounds that crash under the other.
    graded_rounds = chain(generate_graded_rounds(skill=1, seed=1), generate_graded_rounds(skill=1, seed=2))
    graded_by_task = {graded.task_id: graded for graded in graded_rounds if graded.checks}
    episodes_by_scenario = defaultdict(list)
    for task_id in get_v8_corpus().task_id:
        episode = build_episode(graded_by_task[task_id], output_length=8) | {"success": None, "score": None}
        for index, check in enumerate(get_checks(episode)):
            check.update(passed=index not in failures[task_id], score=None)
        episodes_by_scenario[task_ids.get_scenario(task_id)].append(episode)
    directory = hub.get_run_paths()[model]
    return {
        f"{directory}/{scenario}.jsonl": to_json_lines(episodes).encode()
        for scenario, episodes in episodes_by_scenario.items()
    }
