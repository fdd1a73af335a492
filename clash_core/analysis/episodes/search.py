"""Text search in the steps, grader messages and errors of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.terminal_escapes import strip_escapes
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import build_excerpt, format_count, format_list, quote_value, to_printable
from clash_core.runs.trajectories import Episode, visit_episodes
from clash_core.scoring.grading import Grading

_EXCERPT_MARGIN = 70  # characters on each side of a match


@dataclass
class _RoundMatches:
    """The number of fields of one episode that contain the query, and the first of them."""

    first_location: str
    first_excerpt: str
    count: int = 1


class _TextSearch:
    """Collects the matches of the lowercase `query` in `matches_by_task`, ignoring case and terminal escapes."""

    def __init__(self, query: str) -> None:
        self.matches_by_task: dict[str, _RoundMatches] = {}
        self._query = query
        self._ascii_query = query.encode() if query.isascii() else None

    def scan_steps(self, episode: Episode) -> None:
        """Scan the command, output and error text of each step of `episode`."""
        for step_index, step in enumerate(episode.steps):
            self.scan_field(episode.task_id, step.action, "Step {}, command", step_index)
            self.scan_field(episode.task_id, step.stdout, "Step {}, output", step_index)
            if step.stderr:
                self.scan_field(episode.task_id, step.stderr, "Step {}, error", step_index)

    def scan_field(self, task_id: str, text: str, location_template: str, index: int | None = None) -> None:
        """Count one match in the round `task_id` if `text` contains the query.

        The round's first match also records an excerpt, and its location: `location_template` formatted with `index`.
        """
        text = strip_escapes(text)
        if self._ascii_query is None:
            is_match = self._query in text.lower()
        else:
            is_match = self._ascii_query in text.encode(errors="replace").lower()  # three times as fast as str.lower
        if not is_match:
            return
        if task_id in self.matches_by_task:
            self.matches_by_task[task_id].count += 1
        else:
            excerpt = _build_match_excerpt(text, self._query)
            self.matches_by_task[task_id] = _RoundMatches(location_template.format(index), excerpt)


def search_episodes(context: AnalysisContext, gradings: Sequence[Grading], text: str) -> ResultTable:
    """Return a table with a row for each episode of `gradings` that contains `text`, ignoring case.

    Steps, grader messages and episode errors are searched. A row has the number of matching fields, and the first one's
    location and excerpt. Raise `InputError` if `text` is blank, or an episode file can no longer be read.
    """
    query = text.strip().lower()
    if not query:
        raise InputError("The search text is empty.", "empty_search")
    names = [context.get_display_name(grading) for grading in gradings]
    rows = []
    notes: list[str] = []
    for name, grading in zip(names, gradings, strict=True):
        matches_by_task, warnings = _find_matches(context, grading, query)
        notes += [warning for warning in warnings if warning not in notes]  # gradings of one run share its steps
        for task_id, matches in sorted(matches_by_task.items()):
            rows.append((name, task_id, matches.count, matches.first_location, matches.first_excerpt))
    frame = pd.DataFrame(rows, columns=["model", "task_id", "matches", "first_match", "excerpt"])
    display_keys = [key for key in frame.columns if key != "model" or len(names) != 1]
    if names_without_steps := [name for name, grading in zip(names, gradings, strict=True) if not grading.run.episodes]:
        notes.append(
            f"The files of {format_list(names_without_steps)} have no steps: only reasons and errors were searched."
        )
    summary = (
        f"{quote_value(text.strip())} occurs in {format_count(len(rows), 'episode')} of "
        f"{format_list(names) or 'no run'}."
    )
    return ResultTable("matches", "Matches", to_columns(frame), display_keys, notes, summary)


def _find_matches(
    context: AnalysisContext, grading: Grading, query: str
) -> tuple[dict[str, _RoundMatches], list[Diagnostic]]:
    """Return (the matches of the lowercase `query` in `grading`, by task id; warnings about unreadable steps)."""
    search = _TextSearch(query)
    rounds = grading.rounds
    checks = grading.checks
    warnings = visit_episodes(context.get_owning_collection(grading), grading.run, rounds.task_id, search.scan_steps)
    check_columns = (rounds.task_id[checks.round].tolist(), checks.message.tolist(), checks.index.tolist())
    for task_id, message, check_index in zip(*check_columns, strict=True):
        search.scan_field(task_id, message, "Check {}, reason", check_index)
    for task_id, error in zip(rounds.task_id, rounds.error, strict=True):
        search.scan_field(task_id, error, "Episode error")
    return search.matches_by_task, warnings


def _build_match_excerpt(content: str, query: str) -> str:
    """Return the printable text around the first occurrence of the lowercase `query` in `content`."""
    start = content.lower().find(query)
    return to_printable(build_excerpt(content, start, start + len(query), _EXCERPT_MARGIN))
