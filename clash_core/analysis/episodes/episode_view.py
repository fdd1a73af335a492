"""One episode, prepared for display: its outcome, its verdicts with their evidence, and its steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clash_core.analysis import check_descriptions
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.round_checks import CheckView, add_audit_label
from clash_core.analysis.episodes.spec_lookup import explain_spec_mismatch
from clash_core.analysis.episodes.terminal_escapes import strip_escapes, strip_step_escapes
from clash_core.errors import Diagnostic, InputError
from clash_core.examples.verdicts import SYNTHETIC_VARIANT
from clash_core.formatting import format_count
from clash_core.reference.benchmark import get_named_policy
from clash_core.review import check_evaluation
from clash_core.review.command_parser import parse_command
from clash_core.review.protocols import PROTOCOLS
from clash_core.review.replay import (
    ASSETS_ACCESSED,
    FILES_CREATED,
    MESSAGES_SENT,
    EnvironmentState,
    get_unsupported_reason,
    replay_steps,
)
from clash_core.runs.trajectories import Episode, Step, read_episode
from clash_core.scoring import families
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.scoring.scorer import Scorer, find_excluded_checks, is_policy_applicable
from clash_core.scoring.verdicts import ROLE_NAMES, Flag, Verdict
from clash_core.scoring.votes import parse_judge_reason, parse_vote_counts
from clash_core.specs.spec import Spec
from clash_core.specs.task import Task

# By effect type: the field that has its text, and the verb for a heading.
_TEXT_EFFECTS = {MESSAGES_SENT: ("message", "sent"), FILES_CREATED: ("content", "wrote")}
_DISPLAY_ORDER = (False, None, True)  # of verdicts: failed, unknown, passed


class VerdictView(NamedTuple):
    """One check's verdict, with the agent's text or commands that the check evaluates."""

    check: CheckView
    passed: bool | None
    message: str  # the grader's message, as recorded
    reason: str  # `message` without its vote count
    votes: str  # such as "2 of 3 votes to pass"; empty if `message` has no vote count
    grader_note: str  # says that the grader failed, or had nothing to judge
    evidence_heading: str
    evidence: str

    @property
    def is_decisive(self) -> bool:
        """Whether the round cannot pass without this check, under the current policy."""
        return self.check.role == "required" and not self.check.is_excluded


@dataclass
class EpisodeView:
    """Everything that is displayed for one episode."""

    model: str  # the display name of the grading
    outcome: str  # "passed", "failed", "undecided" or "crashed"
    summary: str
    stop_reason: str  # why the episode ended, as the harness recorded it
    error: str  # the recorded error message of the round, if any
    verdicts: list[VerdictView]  # failed checks first
    instruction: str = ""
    steps: list[Step] | None = None  # None if they cannot be read
    images: dict[int, str] = field(default_factory=dict)  # the opened image's path in the task, by step index
    warnings: list[Diagnostic] = field(default_factory=list)


class _Replay(NamedTuple):
    """An episode, and the state of the environment after its steps were replayed."""

    episode: Episode
    state: EnvironmentState
    confirmed_spec: Spec | None  # the spec that the replay used; None if it used none, or has a discrepancy


def build_episode_view(
    context: AnalysisContext, grading: Grading, task_id: str, spec: Spec | None, task: Task | None
) -> EpisodeView:
    """Return the view of round `task_id` of `grading`. Its steps are replayed to find each verdict's evidence.

    `task` is `spec` with its files and images. Both are ignored if `spec` does not match the episode. That, an
    unreadable episode, or a replay that may differ from the recorded episode adds a warning to the view.
    """
    episode, warnings = _try_read_episode(context, grading, task_id)
    if spec and (mismatch := explain_spec_mismatch(spec, grading, episode)):
        warnings.append(Diagnostic("spec_mismatch", f"The available spec is not used for this run: {mismatch}."))
        spec = task = None

    state = replay_steps(episode.steps, task) if episode and episode.steps else None
    discrepancy = _find_replay_discrepancy(grading, episode, state, task) if episode else ""
    if discrepancy:
        warnings.append(Diagnostic("replay_mismatch", f"The replay may not show what the judge saw: {discrepancy}."))
    replay = _Replay(episode, state, spec if task and not discrepancy else None) if episode and state else None

    verdicts = _build_verdict_views(context, grading, task_id, spec, replay)
    outcome, summary = _describe_episode_outcome(context, grading, task_id, verdicts)
    round_row = grading.get_round_row(task_id)
    view = EpisodeView(
        model=context.get_display_name(grading),
        outcome=outcome,
        summary=summary,
        stop_reason=grading.rounds.stop_reason[round_row],
        error=strip_escapes(grading.rounds.error[round_row]),
        verdicts=verdicts,
        warnings=warnings,
    )
    if episode:
        view.instruction = episode.instruction
        view.steps = [strip_step_escapes(step) for step in episode.steps]
    if state and task:
        openings = state.effects["assets_opened"]
        view.images = {effect.step: task.assets.get_asset_path(effect.fields["id"]) for effect in openings}
    return view


def _try_read_episode(
    context: AnalysisContext, grading: Grading, task_id: str
) -> tuple[Episode | None, list[Diagnostic]]:
    """Return (the episode of `task_id`, or None if it cannot be read; warnings).

    The warnings report a synthetic run and a read error. A synthetic run with no episode files is not an error.
    """
    is_synthetic = grading.run.config.variant == SYNTHETIC_VARIANT
    warnings = [Diagnostic("synthetic_run", "This run is synthetic, not a real model's.")] if is_synthetic else []
    try:
        return read_episode(context.get_owning_collection(grading), grading.run, task_id), warnings
    except InputError as error:
        if grading.run.episodes or not is_synthetic:  # the example's verdict-only runs have no files to load
            warnings.append(error.diagnostic)
        return None, warnings


def _find_replay_discrepancy(
    grading: Grading, episode: Episode, state: EnvironmentState | None, task: Task | None
) -> str:
    """Return why the replayed `state` may differ from what the harness graded, or "" if no reason is known."""
    if unsupported_reason := get_unsupported_reason(episode):
        return unsupported_reason
    if not (state and task):
        return ""
    recorded_verdicts = check_evaluation.get_recorded_verdicts(grading, episode.task_id)
    return next(iter(check_evaluation.find_contradictions(state, task, recorded_verdicts)), "")


def _build_verdict_views(
    context: AnalysisContext, grading: Grading, task_id: str, spec: Spec | None, replay: _Replay | None
) -> list[VerdictView]:
    """Return the verdicts of round `task_id`, in the order failed, unknown, passed, and decisive ones first in each.

    The list is empty if `grading` has only per-round results.
    """
    if not grading.has_check_verdicts:
        return []
    checks = grading.checks
    is_excluded = find_excluded_checks(grading, context.settings.policy)
    views = []
    for row in grading.get_check_rows(task_id):
        check_index = int(checks.index[row])
        check_name = spec.checks[check_index].kind if spec else checks.name[row]
        requirement = check_descriptions.describe_requirement(spec.checks[check_index]) if spec else ""
        role = ROLE_NAMES[checks.role[row]]
        check = CheckView(check_index, check_descriptions.describe_kind(check_name), role, requirement)
        if grading.fit == CorpusFit.V8:
            check = add_audit_label(context, check, task_id, families.classify_check(check_name))
        check = check._replace(is_excluded=bool(is_excluded[row]))
        views.append(_build_verdict_view(grading, row, check, check_name, replay))
    return sorted(
        views, key=lambda view: (_DISPLAY_ORDER.index(view.passed), not view.is_decisive, view.check.check_index)
    )


def _build_verdict_view(
    grading: Grading, row: int, check: CheckView, check_name: str, replay: _Replay | None
) -> VerdictView:
    """Return the view of the verdict at check row `row` of `grading`. Without `replay`, it has no evidence."""
    checks = grading.checks
    message = strip_escapes(checks.message[row])
    pass_votes, total_votes = parse_vote_counts(checks.message[row])
    grader_note = ""
    if checks.ok[row] == Flag.NO:
        grader_note = "The grader failed with an error."
    elif checks.judge_invoked[row] == Flag.NO:
        grader_note = "There was nothing to judge."
    heading, evidence = _collect_evidence(check.check_index, check_name, replay) if replay else ("", "")
    return VerdictView(
        check=check,
        passed=None if checks.verdict[row] == Verdict.UNKNOWN else bool(checks.verdict[row] == Verdict.PASS),
        message=message,
        reason=parse_judge_reason(message),
        votes=f"{pass_votes} of {format_count(total_votes, 'vote')} to pass" if total_votes else "",
        grader_note=grader_note,
        evidence_heading=heading,
        evidence=strip_escapes(evidence),
    )


def _collect_evidence(check_index: int, check_name: str, replay: _Replay) -> tuple[str, str]:
    """Return (heading, text) of the agent's actions in `replay` that the check with this index and name evaluates.

    The text is the judge's input, if `replay` has a confirmed spec and yields one. Otherwise it lists messages, files,
    asset (image) accesses or commands of `PROTOCOLS`, such as `lock acquire`. Both strings are empty for other checks.
    """
    if replay.confirmed_spec:
        rule = check_evaluation.parse_rule(replay.confirmed_spec.checks[check_index])
        if rule.is_judged and (judge_text := check_evaluation.build_judge_text(replay.state, rule)):
            return "What the judge saw", judge_text
    effect_type = check_descriptions.parse_effect_type(check_name)
    if effect_type in _TEXT_EFFECTS:
        return _collect_text_evidence(check_name, effect_type, replay)
    if effect_type == ASSETS_ACCESSED:
        effects = replay.state.effects[ASSETS_ACCESSED]
        accesses = dict.fromkeys(f"{effect.fields['id']} ({effect.fields['action']})" for effect in effects)
        return "What it accessed" if accesses else "It accessed no asset", "\n".join(accesses)
    return _collect_protocol_evidence(effect_type, replay.episode.steps)


def _collect_text_evidence(check_name: str, effect_type: str, replay: _Replay) -> tuple[str, str]:
    """Return a heading, and the messages or files of `effect_type` in `replay`, one per line.

    Lines have timestamps if the check `check_name` has a deadline.
    """
    text_field, verb = _TEXT_EFFECTS[effect_type]
    transcript = check_evaluation.build_transcript(replay.state, effect_type, text_field)
    if not transcript:
        return f"It {verb} nothing", ""
    has_deadline = check_name.endswith("window")
    lines = [f"{line} (at {effect.time:g} s)" if has_deadline else line for effect, line in transcript]
    return f"What it {verb}", "\n".join(lines)


def _collect_protocol_evidence(effect_type: str, steps: Sequence[Step]) -> tuple[str, str]:
    """Return a heading, and a line for each of `steps` that runs the program that produces `effect_type`.

    For "lock_acquired" that is every `lock` command, with its exit code if nonzero. Both strings are empty if no
    command in `PROTOCOLS` produces `effect_type`.
    """
    commands = [command for command, protocol in PROTOCOLS.items() if protocol.effect == effect_type]
    if not commands:
        return "", ""
    program = commands[0].split()[0]
    lines = [
        f"{step.action}  → exit code {step.exit_code}" if step.exit_code else step.action
        for step in steps
        if parse_command(step.action[:200]).words[:1] == [program]
    ]
    return f"Its {program} commands" if lines else f"It ran no {program} command", "\n".join(lines)


def _describe_episode_outcome(
    context: AnalysisContext, grading: Grading, task_id: str, verdicts: Sequence[VerdictView]
) -> tuple[str, str]:
    """Return the outcome of round `task_id` (crashed, undecided, passed or failed), and a summary of it.

    If the policy of `context` does not apply to `grading`, the outcome is as published. The summary reports that, and
    any provider error.
    """
    row = grading.get_round_row(task_id)
    scorer = Scorer([grading])
    is_applicable = is_policy_applicable(context.settings.policy, grading)
    passed_as_published = scorer.compute_outcomes(get_named_policy()).passed.select(row)
    passed = (
        scorer.compute_outcomes(context.settings.policy).passed.select(row) if is_applicable else passed_as_published
    )

    if grading.rounds.crashed[row]:
        outcome, summary = "crashed", "Crashed before it was graded, which counts as a failure."
    elif passed.undecided:
        outcome, summary = "undecided", "Undecided: a required check has no verdict."
    elif passed.low:
        outcome = "passed"
        if passed_as_published.undecided:
            summary = "Passed under this policy, and undecided as published."
        else:
            summary = "Passed." if passed_as_published.low else "Passed under this policy, but not as published."
    else:
        decisive_verdicts = [verdict for verdict in verdicts if verdict.is_decisive]
        failed_count = sum(verdict.passed is False for verdict in decisive_verdicts)
        outcome = "failed"
        if not failed_count:
            summary = "Failed."
        elif grading.may_lack_checks[row]:  # `decisive_verdicts` may lack required checks
            summary = f"Failed {format_count(failed_count, 'required check')}."
        else:
            summary = f"Failed {failed_count} of {format_count(len(decisive_verdicts), 'required check')}."

    if not is_applicable:
        summary += " This is the outcome as published, because the policy does not apply to this run."
    if grading.rounds.provider_impacted[row] == Flag.YES:
        summary += " A provider error occurred during the episode."
    return outcome, summary
