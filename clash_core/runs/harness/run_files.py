"""Match a harness run's episode files with the summaries and logs that describe them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list
from clash_core.io.diagnostics import LoadReport
from clash_core.io.harness.graded_rounds import GradedRound
from clash_core.io.parsed_files import EpisodeFile, InteractionLog, RunSummary
from clash_core.io.sources import Source
from clash_core.scoring.verdicts import Flag

AMBIGUOUS_RUN_ADVICE = "Zip the directories, browse to their parent directory, or drop one run at a time."

type HarnessFile = EpisodeFile | RunSummary | InteractionLog


@dataclass
class RunFiles:
    """The harness files of one directory or one run.

    `notes` are sentences shown beside the run's score, which say why a summary or log is unused or doubtful.
    """

    episode_files: list[EpisodeFile] = field(default_factory=list)
    summaries: list[RunSummary] = field(default_factory=list)
    logs: list[InteractionLog] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_file(self, file: HarnessFile) -> None:
        """Append `file` to the list for its type."""
        if isinstance(file, EpisodeFile):
            self.episode_files.append(file)
        elif isinstance(file, RunSummary):
            self.summaries.append(file)
        else:
            self.logs.append(file)

    def list_files(self) -> list[HarnessFile]:
        """Return the episode files, then the summaries, then the logs."""
        return [*self.episode_files, *self.summaries, *self.logs]

    def get_task_ids(self) -> set[str]:
        """Return the task ids in the episode files."""
        return {episode.task_id for file in self.episode_files for episode in file.episodes}


def get_file_stem(source: Source) -> str:
    """Return the lowercase stem of `source` that an episode file shares with its summary and its log."""
    return source.stem.lower().removesuffix(".interactions")


def drop_stale_metadata(files: RunFiles, directory_round_count: int, directory_summaries: list[RunSummary]) -> RunFiles:
    """Return `files` without the summaries and logs that an earlier run left in a reused directory.

    - A summary is stale if it states a round count other than that of `files` and `directory_round_count`, the total
      of all runs in the directory.
    - The logs are stale if they name models but not the summary's, or if each starts with a round that `files` lack.
    - A run left with no summary, and that had no log, gets the first of `directory_summaries`, which count the whole
      directory, if they all name one model.

    Dropping the logs or the last summary adds to `notes`. Raise `InputError` if two files have the same path.
    """
    _reject_duplicate_paths(files)
    task_ids = files.get_task_ids()
    valid_counts = (None, len(task_ids), directory_round_count)
    summaries = [summary for summary in files.summaries if summary.round_count in valid_counts]
    stale_summaries = [summary for summary in files.summaries if summary.round_count not in valid_counts]
    if not summaries and not files.logs and len({summary.model for summary in directory_summaries}) == 1:
        summaries = directory_summaries[:1]
    notes = list(files.notes)
    if stale_summaries and not summaries:
        stale = stale_summaries[0]
        round_count = format_count(stale.round_count or 0, "round")
        notes.append(f"{stale.source.name} is not used: it counts {round_count}, and the files have {len(task_ids):,}.")

    logs = files.logs
    summary_model = next((summary.model for summary in summaries or stale_summaries), "")
    log_models = sorted({log.model for log in logs if log.model})
    if summary_model and log_models and summary_model not in log_models:
        notes.append(f"Its logs are not used: they name {format_list(log_models)}, and the summary {summary_model}.")
        logs = []
    elif logs and all(log.first_task_id and log.first_task_id not in task_ids for log in logs):
        notes.append("Its logs are not used: they cover other rounds.")
        logs = []
    return RunFiles(files.episode_files, summaries, logs, notes)


def split_by_logged_config(files: RunFiles, load_report: LoadReport) -> list[RunFiles]:
    """Return one `RunFiles` for each model and effort that the logs of `files` name.

    If they name at most one, that is `files` itself. Otherwise each has the episode files whose log names it and the
    summaries of its model, without notes, and one with no episode file is omitted. An episode file without a log that
    names a model is then an error in `load_report`.
    """
    groups = {(log.model, log.effort): RunFiles() for log in files.logs if log.model}
    if len(groups) <= 1:
        return [files]
    logs_by_stem = {get_file_stem(log.source): log for log in files.logs}
    for file in files.episode_files:
        log = logs_by_stem.get(get_file_stem(file.source))
        if log and log.model:
            group = groups[log.model, log.effort]
            group.summaries = [summary for summary in files.summaries if summary.model == log.model]
            group.episode_files.append(file)
            group.logs.append(log)
        else:
            label = file.source.label
            configs = format_list([f"{model} {effort or ''}".strip() for model, effort in groups])
            message = f"{label} has no log, and its directory contains runs of {configs}. {AMBIGUOUS_RUN_ADVICE}"
            load_report.errors.append(Diagnostic("ambiguous_run", message, label))
    return [group for group in groups.values() if group.episode_files]


def drop_superseded_metadata(files: RunFiles, episodes: Sequence[GradedRound]) -> RunFiles:
    """Return `files` without its summaries and logs if they may describe earlier attempts than `episodes`.

    `episodes` are the last attempts at each task. The evidence is that a summary of as many rounds has another pass
    count, and some episode replaced a validly graded one. Without such a summary, it is that there are logs and every
    episode did. Dropping the files adds to `notes`, as does a differing pass count alone.
    """
    is_replacement = [episode.second_try == Flag.YES for episode in episodes]
    successes = [episode.recorded_success for episode in episodes]
    pass_count = successes.count(True)
    possible_pass_counts = range(pass_count, pass_count + successes.count(None) + 1)
    summary = next((summary for summary in files.summaries if summary.round_count == len(episodes)), None)
    if summary:
        is_superseded = summary.pass_count not in possible_pass_counts and any(is_replacement)
    else:
        is_superseded = bool(files.logs) and all(is_replacement)
    if is_superseded:
        note = "Its summary and logs are not used: they may describe earlier episodes that later lines replaced."
        return RunFiles(files.episode_files, notes=[*files.notes, note])
    if summary and summary.pass_count not in possible_pass_counts:
        note = (
            f"Its summary counts {summary.pass_count} passed, and its episodes {pass_count}. It may be another run's."
        )
        return replace(files, notes=[*files.notes, note])
    return files


def _reject_duplicate_paths(files: RunFiles) -> None:
    """Raise `InputError` if two files of one type have the same path, as in an upload without directories."""
    for same_type_files in (files.episode_files, files.summaries, files.logs):
        label_counts = Counter(file.source.label for file in same_type_files)
        if repeated_labels := [label for label, count in label_counts.items() if count > 1]:
            raise InputError(
                f"{format_list(repeated_labels)} occurs more than once, so the run of each copy is unknown. "
                f"{AMBIGUOUS_RUN_ADVICE}",
                "ambiguous_run",
                repeated_labels[0],
            )
