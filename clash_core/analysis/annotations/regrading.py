"""Regrading of runs by a second judge, on the transcripts that a replay reconstructs for the first judge.

A `Question` asks the judge about one check and its transcript. Each call to the judge gives at most one vote, and a
`Ruling` is the majority verdict of a question's votes.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.round_view import get_corpus
from clash_core.analysis.episodes.spec_lookup import explain_spec_mismatch, find_spec
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.review import check_evaluation
from clash_core.review.judge.judge import Judge, Ruling
from clash_core.review.judge.prompts import Question
from clash_core.review.replay import get_unsupported_reason, replay_steps
from clash_core.runs.collection import RunCollection
from clash_core.runs.trajectories import Episode, visit_episodes
from clash_core.scoring import task_ids
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag, Verdict
from clash_core.specs.task import Task, load_task

type ConfirmCallback = Callable[[str], None]  # receives the cost estimate, and raises to cancel the calls
type _TaskCache = dict[tuple[str, str], Task | Diagnostic]  # by corpus and task id: the task, or why it is missing

_MAX_LISTED_REASONS = 5
_MISSING_STEPS = Diagnostic("missing_steps", "its steps are not in the files")
_MISSING_SPEC = Diagnostic(
    "missing_spec", "its task spec is not available; give it as a PATH, or run `clash-audit download tasks`"
)
_REPLAY_MISMATCH = Diagnostic("replay_mismatch", "the replay does not reproduce the recorded verdicts")
_UNSUPPORTED_CHECK = Diagnostic("unsupported_check", "the replay does not model this kind of check")


@dataclass
class RegradePlan:
    """What regrading does with each selected check of the `recorded` grading, by check row."""

    recorded: Grading
    questions: dict[int, Question] = field(default_factory=dict)
    skip_reasons: dict[int, Diagnostic] = field(default_factory=dict)  # checks whose transcript cannot be verified
    empty_rows: list[int] = field(default_factory=list)  # checks whose transcript is empty


def find_gradings_to_regrade(context: AnalysisContext, names: Sequence[str]) -> list[Grading]:
    """Return the gradings of the groups or runs `names`, or every run's recorded grading if `names` is empty."""
    gradings = dict.fromkeys(grading for name in names for grading in context.find_gradings(name))
    return list(gradings) or [context.collection.recorded_gradings[run.id] for run in context.collection.runs]


def regrade_runs(
    context: AnalysisContext,
    gradings: Sequence[Grading],
    judge: Judge,
    confirm: ConfirmCallback,
    *,
    only_grader_errors: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> tuple[RunCollection, list[Diagnostic]]:
    """Return a second grading for each of `gradings` that has a check to send to `judge`, and the warnings.

    Before any uncached judge call, `confirm` receives the cost estimate, and can raise to cancel. The warnings say why
    checks were skipped or got no majority. Raise `InputError` if no grading has a check to send.
    """
    task_cache: _TaskCache = {}
    plans = [
        _build_plan(context, grading, task_cache, progress, only_grader_errors=only_grader_errors)
        for grading in gradings
    ]
    questions = [question for plan in plans for question in plan.questions.values()]
    warnings = [warning for plan in plans for warning in _describe_plan(plan, only_grader_errors=only_grader_errors)]
    if not questions:
        raise InputError(" ".join(["There is nothing to judge.", *warnings[:3]]), "nothing_to_judge")
    call_count, cost_message = judge.estimate_cost(questions)
    if call_count:
        confirm(" ".join([*warnings, cost_message]))
    rulings = judge.request_rulings(questions, progress)
    warnings += _describe_undecided([rulings[question] for question in questions], judge.calls_without_vote)
    second_gradings = tuple(_build_second_grading(plan, rulings, judge.title) for plan in plans if plan.questions)
    return RunCollection(second_gradings), [*warnings, *judge.get_warnings()]


def _build_plan(
    context: AnalysisContext,
    grading: Grading,
    task_cache: _TaskCache,
    progress: ProgressCallback,
    *,
    only_grader_errors: bool,
) -> RegradePlan:
    """Return the plan for `grading`, by replaying each of its episodes that has a check to regrade.

    Every judged check is selected, or with `only_grader_errors` those with a grader error. It fills `task_cache`.
    """
    checks = grading.checks
    is_selected = grading.is_judged & (checks.ok == Flag.NO) if only_grader_errors else grading.is_judged
    rows_by_round: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_selected).tolist():
        rows_by_round.setdefault(grading.rounds.task_id[checks.round[row]], []).append(row)
    plan = RegradePlan(grading)
    unvisited = dict(rows_by_round)
    corpus = get_corpus(context, grading)

    def add_episode(episode: Episode) -> None:
        """Report progress, load the task of `episode` once, and add its selected checks to `plan`."""
        progress(len(rows_by_round) - len(unvisited), len(rows_by_round))
        key = (corpus, episode.task_id)
        if key not in task_cache:
            task_cache[key] = _try_load_task(context, corpus, episode.task_id)
        _add_round(plan, unvisited.pop(episode.task_id), episode, task_cache[key])

    visit_episodes(context.get_owning_collection(grading), grading.run, rows_by_round, add_episode)
    for rows in unvisited.values():
        plan.skip_reasons |= dict.fromkeys(rows, _MISSING_STEPS)
    return plan


def _try_load_task(context: AnalysisContext, corpus: str, task_id: str) -> Task | Diagnostic:
    """Return the task `task_id` without its binary assets, or the reason why it cannot be loaded."""
    try:
        spec = find_spec(context, task_id, corpus)
        return replace(load_task(spec), encoded_files={}) if spec else _MISSING_SPEC
    except InputError as error:
        return error.diagnostic


def _add_round(plan: RegradePlan, rows: list[int], episode: Episode, task: Task | Diagnostic) -> None:
    """Replay `episode`, and add each of its check `rows` to `plan` as a question, a skipped row or an empty row.

    All are skipped if `task` is a diagnostic, the spec does not match, the episode cannot be replayed, or the replay
    contradicts a recorded verdict.
    """
    grading = plan.recorded

    def skip_round(reason: Diagnostic) -> None:
        """Record `reason` in `plan` for every one of `rows`."""
        plan.skip_reasons |= dict.fromkeys(rows, reason)

    if isinstance(task, Diagnostic):
        skip_round(task)
        return
    if message := explain_spec_mismatch(task.spec, grading, episode):
        skip_round(Diagnostic("spec_mismatch", message))
        return
    if message := get_unsupported_reason(episode):
        skip_round(Diagnostic("unsupported_mode", message))
        return
    state = replay_steps(episode.steps, task)
    recorded_verdicts = check_evaluation.get_recorded_verdicts(grading, episode.task_id)
    if any(check_evaluation.find_contradictions(state, task, recorded_verdicts)):
        skip_round(_REPLAY_MISMATCH)
        return
    for row in rows:
        rule = check_evaluation.parse_rule(task.spec.checks[grading.checks.index[row]])
        if not (rule.effect and rule.is_judged):
            plan.skip_reasons[row] = _UNSUPPORTED_CHECK
        elif (question := check_evaluation.build_question(state, rule)).text:
            plan.questions[row] = question
        else:
            plan.empty_rows.append(row)


def _describe_plan(plan: RegradePlan, *, only_grader_errors: bool) -> list[Diagnostic]:
    """Return a warning for each skip reason of `plan`. If it has neither those nor questions, one warning says why.

    `only_grader_errors` says that only checks with a grader error were selected.
    """
    grading = plan.recorded
    rounds_by_reason: dict[Diagnostic, list[str]] = {}
    for row, reason in plan.skip_reasons.items():
        task_id = grading.rounds.task_id[grading.checks.round[row]]
        rounds_by_reason.setdefault(reason, []).append(task_ids.strip_prefix(task_id))
    outcome = "judged checks are undecided" if plan.questions else "no second grading. It cannot be judged"
    warnings = []
    for reason, rounds in rounds_by_reason.items():
        unique_rounds = list(dict.fromkeys(rounds))
        message = (
            f"{grading.name}: {outcome} in {format_count(len(unique_rounds), 'round')}, as {reason}: "
            f"{format_list(unique_rounds, 10)}."
        )
        warnings.append(Diagnostic(reason.code, message, grading.name))
    if warnings or plan.questions:
        return warnings
    if plan.empty_rows:
        code, cause = "empty_transcripts", "its checks have no text to judge"
    elif only_grader_errors:
        code, cause = "no_grader_errors", "no judged check has a recorded grader error"
    else:
        code, cause = "no_judged_checks", "no check name identifies a judged check"
    return [Diagnostic(code, f"{grading.name}: no second grading, as {cause}.", grading.name)]


def _describe_undecided(rulings: Sequence[Ruling], failed_call_count: int) -> list[Diagnostic]:
    """Return warnings with the most common reasons why `rulings`, one per check, have no verdict.

    A last warning says that regrading again sends only the `failed_call_count` judge calls that gave no vote. The list
    is empty if every ruling has a verdict.
    """
    reason_counts = Counter(ruling.failure_reason for ruling in rulings if ruling.passed is None)
    if not reason_counts:
        return []
    warnings = [
        Diagnostic("no_majority", f"No two votes agree on {format_count(check_count, 'check')}, as {reason}.")
        for reason, check_count in reason_counts.most_common(_MAX_LISTED_REASONS)
    ]
    message = f"Regrading again repeats only the {format_count(failed_call_count, 'call')} that gave no vote."
    return [*warnings, Diagnostic("calls_without_vote", message)]


def _build_second_grading(plan: RegradePlan, rulings: Mapping[Question, Ruling], judge_title: str) -> Grading:
    """Return a copy of `plan.recorded` with the verdicts of `rulings`, and unknown verdicts for the skipped checks.

    Unselected checks, and those with an empty transcript, keep their verdicts. Its judge is `judge_title`. If a verdict
    of the first judge remains, as when only grader errors are regraded, " on faults" is appended to that name.
    """
    recorded = plan.recorded
    rulings_by_row = {row: rulings[question] for row, question in plan.questions.items()}
    rulings_by_row |= {row: Ruling(None, f"Undecided, as {reason}.") for row, reason in plan.skip_reasons.items()}
    columns = _build_check_columns(plan, rulings_by_row)
    from_first_judge = recorded.is_judged & (columns["judge_invoked"] != Flag.NO)
    from_first_judge &= recorded.checks.verdict != Verdict.UNKNOWN
    from_first_judge[list(rulings_by_row)] = False
    has_two_judges = from_first_judge.any()
    verdicts = recorded.verdicts.with_second_opinion("faults" if has_two_judges else "judge", **columns)
    judge_name = f"{judge_title} on faults" if has_two_judges else judge_title
    parsed_run = replace(
        recorded.parsed_run,
        verdicts=verdicts,
        judge=judge_name,
        exported_from=recorded.parsed_run.key,
        episodes={},
        usage={},
        notes=(),
        origin=("graded again",),
    )
    return replace(recorded, judge=judge_name, verdicts=verdicts, parsed_run=parsed_run)


def _build_check_columns(plan: RegradePlan, rulings_by_row: Mapping[int, Ruling]) -> dict[str, Array]:
    """Return copies of the recorded check columns that regrading changes, with `rulings_by_row` applied.

    The keys are `verdict`, `score`, `message`, `ok` and `judge_invoked`, which comes from `plan`. A ruling with no
    verdict makes its check unknown.
    """
    checks = plan.recorded.checks
    columns = {key: np.array(getattr(checks, key)) for key in ("verdict", "score", "message", "ok", "judge_invoked")}
    columns["judge_invoked"][list(plan.questions)] = Flag.YES
    columns["judge_invoked"][plan.empty_rows] = Flag.NO
    for row, ruling in rulings_by_row.items():
        columns["message"][row] = ruling.message
        if ruling.passed is None:
            columns["verdict"][row] = Verdict.UNKNOWN
            columns["score"][row] = np.nan
            columns["ok"][row] = Flag.UNKNOWN
        else:
            columns["verdict"][row] = Verdict.PASS if ruling.passed else Verdict.FAIL
            columns["score"][row] = float(ruling.passed)
            columns["ok"][row] = Flag.YES
    return columns
