"""The results of parsing one file, before files are grouped into runs."""

from typing import NamedTuple

from clash_core.io.harness.graded_rounds import CheckResult, GradedRound, LabelItems
from clash_core.io.sources import Source
from clash_core.scoring.run import ParsedRun, TokenUsage


class EpisodeFile(NamedTuple):
    """The graded rounds of a file of episodes, with the model and step budget that it states."""

    source: Source
    episodes: list[GradedRound]
    model: str = ""
    budget: str = ""


class TaskFile(NamedTuple):
    """The graded rounds of a single-task evaluation file."""

    source: Source
    tasks: list[GradedRound]
    model: str = ""
    wrapper_labels: LabelItems = ()  # the repeat, effort and judge that the file states once for all `tasks`


class InventoryFile(NamedTuple):
    """The check inventory of one task, by check index. It holds no verdicts."""

    source: Source
    checks: dict[int, CheckResult]


class SummaryTotals(NamedTuple):
    """The pass count, round count and mean score that a summary states for a set of rounds."""

    pass_count: int
    round_count: int
    mean_score: float


class RunSummary(NamedTuple):
    """The harness's summary of a run. A figure that it does not state is None."""

    source: Source
    model: str
    judge: str
    pass_count: int | None
    round_count: int | None
    mean_score: float | None
    scenarios: dict[str, SummaryTotals]  # by scenario; empty if it has no such table


class InteractionLog(NamedTuple):
    """The run settings in an interaction log, with the token usage by task id."""

    source: Source
    first_task_id: str
    model: str
    effort: str | None  # empty if none was sent, and None if the log does not say
    images: str
    variant: str
    usage: dict[str, TokenUsage]


ParsedItem = EpisodeFile | TaskFile | InventoryFile | RunSummary | InteractionLog | ParsedRun
