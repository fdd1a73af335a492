"""Replays a task's reference solution, the commands that its spec gives as a correct answer, against its checks."""

from collections.abc import Sequence
from typing import NamedTuple

from clash_core.analysis.annotations.regrading import ConfirmCallback
from clash_core.analysis.check_descriptions import describe_requirement
from clash_core.errors import InputError
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.review import check_evaluation
from clash_core.review.judge.judge import Judge
from clash_core.review.judge.prompts import Question
from clash_core.review.replay import EnvironmentState, replay_steps
from clash_core.runs.trajectories import Step
from clash_core.specs.spec import Spec
from clash_core.specs.task import Task, load_task


class ReferenceCheckResult(NamedTuple):
    """Whether a reference solution passes one check."""

    check_index: int
    role: str
    criterion: str
    passed: bool | None  # None if the check could not be evaluated
    reason: str


class _Evaluation(NamedTuple):
    """The result of one check before the judge is called."""

    result: ReferenceCheckResult
    question: Question | None = None  # set if only a judge can decide the check


def replay_reference_solutions(
    specs: Sequence[Spec],
    judge: Judge | None = None,
    confirm: ConfirmCallback = print,
    progress: ProgressCallback = ignore_progress,
) -> list[list[ReferenceCheckResult]]:
    """Return, for each of `specs`, whether its replayed reference solution passes each of its checks.

    Judged checks are evaluated only with a `judge`. Before any call to it, `confirm` receives a description of the
    cost, and may raise to cancel.
    """
    evaluations_by_spec = []
    for spec_index, spec in enumerate(specs):
        progress(spec_index, len(specs))
        evaluations_by_spec.append(_evaluate_without_judge(spec))

    rulings = {}
    if judge:
        questions = [question for evaluations in evaluations_by_spec for _, question in evaluations if question]
        call_count, cost_description = judge.estimate_cost(questions)
        if call_count:
            confirm(cost_description)
        rulings = judge.request_rulings(questions, progress)

    def apply_ruling(evaluation: _Evaluation) -> ReferenceCheckResult:
        """Return the result of `evaluation`, with the judge's verdict and message if the judge answered it."""
        if evaluation.question and (ruling := rulings.get(evaluation.question)):
            return evaluation.result._replace(passed=ruling.passed, reason=ruling.message)
        return evaluation.result

    return [list(map(apply_ruling, evaluations)) for evaluations in evaluations_by_spec]


def _evaluate_without_judge(spec: Spec) -> list[_Evaluation]:
    """Return an evaluation of each check of `spec`. A judged check gets a question instead of a verdict.

    If the task cannot be loaded or has no reference solution, every check is unevaluated, with that reason.
    """
    unevaluated = [
        ReferenceCheckResult(check_index, check.role, describe_requirement(check), passed=None, reason="")
        for check_index, check in enumerate(spec.checks)
    ]
    try:
        task = load_task(spec)
        if not task.solution:
            raise InputError("The spec has no reference solution.", "no_reference_solution")
    except InputError as error:
        return [_Evaluation(result._replace(reason=str(error))) for result in unevaluated]
    state = replay_steps([Step(command, "", None, None) for command in task.solution], task)
    return [_evaluate_check(result, task, state) for result in unevaluated]


def _evaluate_check(result: ReferenceCheckResult, task: Task, state: EnvironmentState) -> _Evaluation:
    """Return `result` completed from the replayed `state` of the reference solution of `task`.

    A judged check gets a question instead of a verdict, or fails if there is no text to judge.
    """
    rule = check_evaluation.parse_rule(task.spec.checks[result.check_index])
    if rule.effect and rule.is_judged:
        question = check_evaluation.build_question(state, rule)
        if question.text:
            return _Evaluation(result._replace(reason="Judged checks need check-task --judge."), question)
        return _Evaluation(result._replace(passed=False, reason="The solution produces no text to judge."))
    passed = check_evaluation.evaluate_code_check(rule, state, task)
    reasons = {
        True: "",
        False: "The effects of the solution's commands do not satisfy this check.",
        None: "The replay does not model this check.",
    }
    return _Evaluation(result._replace(passed=passed, reason=reasons[passed]))
