"""Render a round as plain text, Markdown or JSON records."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clash_core.analysis.episodes.episode_view import EpisodeView, VerdictView
from clash_core.analysis.episodes.round_checks import CheckView
from clash_core.analysis.episodes.round_view import RoundView
from clash_core.formatting import to_printable
from clash_core.rendering.escaping import escape_markdown, fence_code, replace_control_characters, truncate_middle
from clash_core.runs.trajectories import Step

VERDICT_TITLES = frozendict({True: "Passed", False: "Failed", None: "No verdict"})
_UNDERLINE_BY_LEVEL = frozendict({1: "=", 2: "-"})
_MAX_UNDERLINE_LENGTH = 80


class _Block(NamedTuple):
    """A paragraph, heading or code block. One with empty text is omitted from the output."""

    text: str
    heading_level: int = 0  # 0 if it is not a heading
    is_verbatim: bool = False


def render_markdown(view: RoundView, max_text_length: int | None = None) -> str:
    """Return `view` as Markdown. Each paragraph or code block is truncated in the middle to `max_text_length`."""
    blocks = [_render_markdown_block(block, max_text_length) for block in _iterate_round_blocks(view) if block.text]
    return "\n\n".join(blocks) + "\n"


def render_text(view: RoundView) -> str:
    """Return `view` as plain text for a terminal."""
    return "\n".join(_render_text_block(block) for block in _iterate_round_blocks(view) if block.text).lstrip() + "\n"


def build_round_records(views: Sequence[RoundView]) -> dict[str, Any]:
    """Return JSON-serializable lists of the `episodes`, `tasks` and `warnings` of `views`, under those keys."""
    return {
        "episodes": [_encode_episode(view, episode) for view in views for episode in view.episodes],
        "tasks": list(map(_encode_task, views)),
        "warnings": [warning for view in views for warning in view.warnings],
    }


def _render_markdown_block(block: _Block, max_text_length: int | None) -> str:
    """Return `block` as a code fence, heading or paragraph, truncated in the middle to `max_text_length`."""
    text = truncate_middle(block.text, max_text_length)
    if block.is_verbatim:
        return fence_code(text)
    return f"{'#' * block.heading_level} {escape_markdown(text)}".lstrip()


def _render_text_block(block: _Block) -> str:
    """Return `block` for a terminal: indented if it is verbatim, and underlined if it is a level 1 or 2 heading."""
    if block.is_verbatim:
        return "    " + replace_control_characters(block.text).rstrip("\n").replace("\n", "\n    ")
    line = to_printable(block.text)
    if not block.heading_level:
        return line
    underline = _UNDERLINE_BY_LEVEL.get(block.heading_level, "") * min(len(line), _MAX_UNDERLINE_LENGTH)
    return f"\n{line}\n{underline}".rstrip()


def _encode_task(view: RoundView) -> dict[str, Any]:
    """Return the JSON record of the round of `view`: its id, corpus, instruction, summary, checks and solution."""
    return {
        "task_id": view.task_id,
        "corpus": view.corpus,
        "instruction": view.instruction or None,
        "summary": view.summary,
        "checks": list(map(_encode_check, view.checks)),
        "reference_solution": view.task.solution if view.task else None,
    }


def _encode_check(check: CheckView) -> dict[str, Any]:
    """Return the JSON record of `check`. Its key `set_aside` is true if the policy excludes the check."""
    return {
        "check_index": check.check_index,
        "kind": check.kind,
        "role": check.role,
        "criterion": check.requirement or None,
        "audit_label": check.label or None,
        "set_aside": check.is_excluded,
    }


def _encode_verdict(verdict: VerdictView) -> dict[str, Any]:
    """Return the JSON record of the check of `verdict`, with `passed`, `message` and `evidence` added."""
    return {
        **_encode_check(verdict.check),
        "passed": verdict.passed,
        "message": verdict.message,
        "evidence": verdict.evidence or None,
    }


def _encode_episode(view: RoundView, episode: EpisodeView) -> dict[str, Any]:
    """Return the JSON record of `episode`, with its verdicts in check order. `steps` is None if not recorded.

    `view` supplies the task id, and the instruction if the episode has none.
    """
    verdicts = sorted(episode.verdicts, key=lambda verdict: verdict.check.check_index)
    return {
        "model": episode.model,
        "task_id": view.task_id,
        "outcome": episode.outcome,
        "instruction": episode.instruction or view.instruction or None,
        "error": episode.error or None,
        "checks": list(map(_encode_verdict, verdicts)),
        "steps": None if episode.steps is None else list(map(_encode_step, episode.steps)),
        "warnings": episode.warnings,
    }


def _encode_step(step: Step) -> dict[str, Any]:
    """Return the JSON record of `step`."""
    return {"action": step.action, "stdout": step.stdout, "stderr": step.stderr, "exit_code": step.exit_code}


def _iterate_round_blocks(view: RoundView) -> Iterator[_Block]:
    """Yield the blocks of `view`: its id, summary, warnings, instruction and checks, and then each episode.

    Without a spec, a note after the checks says that their criteria are not available.
    """
    yield _Block(view.task_id, heading_level=1)
    yield _Block(view.summary)
    yield from map(_Block, view.warnings)
    yield _Block("The task", heading_level=2)
    yield _Block(view.instruction, is_verbatim=True)
    for check in view.checks:
        meaning = f"({check.meaning})" if check.meaning else ""
        yield _Block(" ".join(filter(None, [f"{_format_check_title(check)}.", check.requirement, meaning])))
    if not view.spec:
        yield _Block("The criteria are in the task's spec, which is not available.")
    for episode in view.episodes:
        yield from _iterate_episode_blocks(episode)


def _format_check_title(check: CheckView) -> str:
    """Return a title such as "Check 2, message (required; audit: ambiguous; excluded)"."""
    tags: list[str] = [check.role]
    if check.label:
        tags.append(f"audit: {check.label.lower()}")
    if check.is_excluded:
        tags.append("excluded")
    return f"Check {check.check_index}, {check.kind} ({'; '.join(filter(None, tags))})"


def _iterate_episode_blocks(episode: EpisodeView) -> Iterator[_Block]:
    """Yield the blocks of `episode`: its run name, summary, error, stop reason, warnings, verdicts and steps."""
    yield _Block(episode.model, heading_level=2)
    yield _Block(episode.summary)
    yield _Block(episode.error, is_verbatim=True)
    if episode.stop_reason:
        yield _Block(f"The harness's stop reason: {episode.stop_reason}")
    yield from map(_Block, episode.warnings)
    seen_evidence: set[str] = set()
    for verdict in episode.verdicts:
        yield from _iterate_verdict_blocks(verdict, seen_evidence)
    for step_index, step in enumerate(episode.steps or ()):
        exit_status = "" if step.exit_code is None else f", exit code {step.exit_code}"
        yield _Block(f"Step {step_index}{exit_status}", heading_level=3)
        for text in (f"$ {step.action}", step.stdout, step.stderr or ""):
            yield _Block(text, is_verbatim=True)


def _iterate_verdict_blocks(verdict: VerdictView, seen_evidence: set[str]) -> Iterator[_Block]:
    """Yield the title, requirement, reason and, unless it passed, the evidence of `verdict`.

    Evidence that is in `seen_evidence` is replaced by "as above". New evidence is added to that set.
    """
    yield _Block(f"{VERDICT_TITLES[verdict.passed]}: {_format_check_title(verdict.check)}", heading_level=3)
    if verdict.check.requirement:
        yield _Block(f"Requirement: {verdict.check.requirement}")
    votes = f"({verdict.votes})" if verdict.votes else ""
    if reason := " ".join(filter(None, [verdict.grader_note, verdict.reason, votes])):
        yield _Block(f"Reason: {reason}")
    if verdict.passed or not verdict.evidence_heading:
        return
    if not verdict.evidence:
        yield _Block(f"{verdict.evidence_heading}.")
    elif verdict.evidence in seen_evidence:
        yield _Block(f"{verdict.evidence_heading}: as above.")
    else:
        seen_evidence.add(verdict.evidence)
        yield _Block(f"{verdict.evidence_heading}:")
        yield _Block(verdict.evidence, is_verbatim=True)
