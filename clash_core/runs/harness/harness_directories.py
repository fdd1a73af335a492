"""Assemble runs from the episode files, summaries and logs that the harness writes to a directory.

A standard run has file names that the harness chooses, such as `llm_total.jsonl`, or is alone in its directory. A round
is retryable if it crashed, or failed with a provider error. A retry has only rounds that are retryable or missing.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec

from clash_core.errors import InputError, LimitError
from clash_core.io.diagnostics import LoadReport
from clash_core.io.harness.graded_rounds import GradedRound, build_run_verdicts, split_by_run
from clash_core.io.parsed_files import EpisodeFile, InteractionLog, RunSummary
from clash_core.io.path_metadata import BASELINE_AGENTS, HARNESS_STEM, DirectoryPath, infer_config_from_path
from clash_core.io.schema.run_splitting import apply_labels
from clash_core.io.sources import Source
from clash_core.runs.formats import LoadedItem
from clash_core.runs.harness.run_files import (
    RunFiles,
    drop_stale_metadata,
    drop_superseded_metadata,
    get_file_stem,
    split_by_logged_config,
)
from clash_core.runs.relations import has_conflicting_settings, is_known_to_differ, is_retry
from clash_core.runs.retries import join_retry, sum_usage
from clash_core.scoring import task_ids
from clash_core.scoring.run import ParsedRun, RunConfig
from clash_core.scoring.verdicts import Flag, is_retryable

_PARALLEL_STEM = "parallel_run"  # the summary of a parallel run, which writes one episode file per scenario
_STEP_LIMIT_PATTERN = re.compile(r"reached max_steps=(\d{1,9})")
_MAX_LISTED_BUDGETS = 9


def get_run_directory(source: Source) -> DirectoryPath:
    """Return the directory of `source`, or its parent if that is a run's `log` or `logs` directory."""
    if source.directory and source.directory[-1].lower() in ("log", "logs"):
        return source.directory[:-1]
    return source.directory


def assemble_directory_runs(items: Iterable[LoadedItem], load_report: LoadReport) -> list[ParsedRun]:
    """Return the runs that the episode files, summaries and logs among `items` form. Other items are ignored.

    Files are matched within each run directory. Errors go to `load_report`, except that a `LimitError` propagates.
    """
    directories: dict[DirectoryPath, RunFiles] = defaultdict(RunFiles)
    for item in items:
        if isinstance(item, RunSummary) or (isinstance(item, EpisodeFile) and item.episodes):
            directories[item.source.directory].add_file(item)
        elif isinstance(item, InteractionLog):
            directories[get_run_directory(item.source)].add_file(item)
    return [parsed_run for files in directories.values() for parsed_run in _assemble_directory(files, load_report)]


def _assemble_directory(directory: RunFiles, load_report: LoadReport) -> list[ParsedRun]:
    """Return the runs in the files of one `directory`, each joined with its retries.

    Episode files are matched with summaries and logs by stem. A standard run with neither may use a summary of the
    whole directory. An `InputError` skips its run and goes to `load_report`, except that a `LimitError` is raised.
    """
    files_by_stem = _group_by_stem(directory)
    round_count = len(directory.get_task_ids())
    directory_summaries = _find_directory_summaries(files_by_stem.values(), round_count)
    parsed_runs: list[ParsedRun] = []
    standard_origins: set[DirectoryPath] = set()
    for stem, stem_files in files_by_stem.items():
        for episode_files in _group_episode_files(stem_files.episode_files, stem):
            is_only_run = len(episode_files) == len(directory.episode_files)
            is_standard = stem == _PARALLEL_STEM or HARNESS_STEM.fullmatch(stem) or is_only_run
            fallback_summaries = directory_summaries if is_standard else []
            try:
                files = replace(stem_files, episode_files=episode_files)
                files = drop_stale_metadata(files, round_count, fallback_summaries)
                new_runs = [
                    parsed_run
                    for run_files in split_by_logged_config(files, load_report)
                    for parsed_run in _build_parsed_runs(run_files, stem, load_report)
                ]
            except LimitError:
                raise
            except InputError as error:
                load_report.errors.append(error.diagnostic)
                continue
            parsed_runs += new_runs
            if is_standard:
                standard_origins |= {parsed_run.origin for parsed_run in new_runs}
    return _join_retries(parsed_runs, standard_origins, load_report)


def _group_by_stem(directory: RunFiles) -> dict[str, RunFiles]:
    """Return the files of `directory` by stem. Files named after their rounds share `_PARALLEL_STEM`."""
    parallel_stems = {get_file_stem(file.source) for file in directory.episode_files if _is_named_after_rounds(file)}
    files_by_stem: dict[str, RunFiles] = defaultdict(RunFiles)
    for file in directory.list_files():
        stem = get_file_stem(file.source)
        files_by_stem[_PARALLEL_STEM if stem in parallel_stems else stem].add_file(file)
    return files_by_stem


def _is_named_after_rounds(file: EpisodeFile) -> bool:
    """Return whether the stem of `file` is the scenario or the task id of its first episode."""
    task_id = file.episodes[0].task_id.lower()
    stem = task_ids.strip_prefix(get_file_stem(file.source))
    return stem in (task_ids.get_scenario(task_id), task_ids.strip_prefix(task_id))


def _find_directory_summaries(stem_files: Iterable[RunFiles], round_count: int) -> list[RunSummary]:
    """Return the summaries that may describe a whole directory, as after a resume or a retry.

    `stem_files` has one item for each file stem. Such a summary counts all `round_count` rounds, or states no count.
    If episode files share its stem, it must count more rounds than they contain: otherwise it describes only them.
    """
    return [
        summary
        for files in stem_files
        for summary in files.summaries
        if summary.round_count in (round_count, None)
        and (not files.episode_files or len(files.get_task_ids()) < (summary.round_count or 0))
    ]


def _group_episode_files(files: Sequence[EpisodeFile], stem: str) -> list[list[EpisodeFile]]:
    """Return `files` in one list per run: all together if `stem` is `_PARALLEL_STEM`, else by file path."""
    groups = defaultdict(list)
    for file in files:
        groups[stem if stem == _PARALLEL_STEM else file.source.label].append(file)
    return list(groups.values())


def _infer_config(files: RunFiles, stem: str) -> tuple[RunConfig, DirectoryPath]:
    """Return the config and origin of the run in `files`, which share the file stem `stem`.

    The model comes from a `model=NAME` directory, the episodes, summary, log or path, in that order. The settings come
    from the path and from the first log that names a model. The log's reasoning effort takes precedence.
    """
    first_file = files.episode_files[0]
    log = next((log for log in files.logs if log.model), None)
    summary_model = files.summaries[0].model if files.summaries else ""
    model = first_file.model or summary_model or (log.model if log else "")
    run_directory = first_file.source.directory if stem == _PARALLEL_STEM else None
    config, origin = infer_config_from_path(first_file.source, model, run_directory)
    if log:
        variant = ", ".join(filter(None, [config.variant, log.variant]))
        effort = config.effort if log.effort is None else log.effort
        config = replace(config, effort=effort, variant=variant, images=config.images or log.images)
    return config, origin


def _infer_budget(episodes: Iterable[GradedRound]) -> str:
    """Return the distinct step limits that the stop reasons of `episodes` name, joined by " / ", or "".

    They are sorted as text, and at most `_MAX_LISTED_BUDGETS` are listed.
    """
    budgets = {match[1] for episode in episodes if (match := _STEP_LIMIT_PATTERN.match(episode.stop_reason))}
    return " / ".join(sorted(budgets)[:_MAX_LISTED_BUDGETS])


def _build_parsed_runs(files: RunFiles, stem: str, load_report: LoadReport) -> Iterator[ParsedRun]:
    """Yield the runs into which `split_by_run` divides the episodes in `files`, by their run labels.

    `stem` is the file stem that `files` share. Each run keeps the last attempt at a task, and `load_report` counts the
    others. Labels override the inferred config and the summary's judge. If there are several runs, none gets token
    usage.
    """
    inputs = tuple(dict.fromkeys(file.source.input for file in files.list_files()))
    sorted_files = sorted(files.episode_files, key=lambda file: file.source.name)
    labeled_runs = split_by_run([episode for file in sorted_files for episode in file.episodes])
    is_single_run = len(labeled_runs) == 1
    for labels, attempts in labeled_runs:
        episodes = _keep_last_attempts(attempts, load_report)
        if is_single_run:
            files = drop_superseded_metadata(files, episodes)
        config, origin = _infer_config(files, stem)
        budget = files.episode_files[0].budget or _infer_budget(episodes) or config.budget
        config = apply_labels(replace(config, budget=budget), labels)
        notes = list(files.notes)
        if notes and config.name_source:
            notes[-1] += " No file in use states its model, so it is named after its path."
        yield ParsedRun(
            config=config,
            judge=labels.get("judge") or (files.summaries[0].judge if files.summaries else ""),
            verdicts=build_run_verdicts(episodes),
            origin=origin,
            inputs=inputs,
            episodes={episode.task_id: episode.location for episode in episodes},
            usage=sum_usage(log.usage for log in files.logs) if is_single_run else {},
            notes=tuple(notes),
        )


def _keep_last_attempts(attempts: Sequence[GradedRound], load_report: LoadReport) -> list[GradedRound]:
    """Return the last of `attempts` for each task, as the harness does, even if an earlier one is better.

    An episode's `second_try` flag is set if it replaces a different episode that was not retryable, directly or through
    other attempts. `load_report` counts the superseded attempts.
    """
    latest: dict[str, GradedRound] = {}
    for episode in attempts:
        earlier = latest.get(episode.task_id)
        latest[episode.task_id] = episode
        if earlier is None:
            continue
        load_report.superseded_count += 1
        if earlier.second_try == Flag.YES or not (_is_same_episode(earlier, episode) or _is_episode_retryable(earlier)):
            latest[episode.task_id] = msgspec.structs.replace(episode, second_try=Flag.YES.value)
    return list(latest.values())


def _is_same_episode(first: GradedRound, second: GradedRound) -> bool:
    """Return whether `first` and `second` have equal durations and checks. A NaN equals itself."""
    first_json = msgspec.json.encode((first.duration_s, first.checks))
    second_json = msgspec.json.encode((second.duration_s, second.checks))
    return first_json == second_json


def _is_episode_retryable(episode: GradedRound) -> bool:
    """Return whether `episode` crashed, or failed a required check with a provider error."""
    failed = any(check.passed is False and check.role in ("required", None) for check in episode.checks)
    provider_error = episode.provider_impacted == Flag.YES
    return is_retryable(crashed=not episode.checks, failed=failed, provider_error=provider_error)


def _join_retries(
    parsed_runs: list[ParsedRun], standard_origins: set[DirectoryPath], load_report: LoadReport
) -> list[ParsedRun]:
    """Return `parsed_runs`, largest first, with each retry joined to the run that it continues.

    `standard_origins` are those of the standard runs. `load_report` counts the superseded attempts.
    """
    runs: list[ParsedRun] = []
    for new in sorted(parsed_runs, key=_get_join_order):
        for index, run in enumerate(runs):
            if _is_continuation(run, new, standard_origins):
                runs[index] = join_retry(run, new)
                attempt_count = len(run.verdicts.rounds) + len(new.verdicts.rounds)
                load_report.superseded_count += attempt_count - len(runs[index].verdicts.rounds)
                break
        else:
            runs.append(new)
    return runs


def _get_join_order(run: ParsedRun) -> tuple[int, bool, DirectoryPath]:
    """Return a sort key: runs with more rounds first, then those whose files state the model, then by origin."""
    return -len(run.verdicts.rounds), bool(run.config.name_source), run.origin


def _is_continuation(run: ParsedRun, other: ParsedRun, standard_origins: set[DirectoryPath]) -> bool:
    """Return whether one of `run` and `other` is a retry of the other, and none of their known run labels differ.

    The model names may differ if no file states the model of `other`, it has no notes on its summary or logs, both are
    standard runs (in `standard_origins`), and `run` is not one of the harness's scripted agents.
    """
    is_anonymous = bool(other.config.name_source) and not other.notes and standard_origins >= {run.origin, other.origin}
    is_same_model = run.config.model == other.config.model or (is_anonymous and run.config.model not in BASELINE_AGENTS)
    return (
        is_same_model
        and not has_conflicting_settings(run.config, other.config)
        and not is_known_to_differ(run.judge, other.judge)
        and not is_known_to_differ(run.config.repeat, other.config.repeat)
        and (is_retry(run.verdicts, other.verdicts) or is_retry(other.verdicts, run.verdicts))
    )
