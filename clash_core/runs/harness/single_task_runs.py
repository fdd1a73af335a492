"""Assemble runs from files that hold the verdicts of single tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from clash_core.errors import Diagnostic, InputError, LimitError
from clash_core.formatting import format_list
from clash_core.io.diagnostics import LoadReport
from clash_core.io.harness.graded_rounds import GradedRound, build_run_verdicts, split_by_run
from clash_core.io.harness.single_task import apply_inventory
from clash_core.io.parsed_files import InventoryFile, TaskFile
from clash_core.io.path_metadata import DirectoryPath, infer_config_from_path, strip_task_directories
from clash_core.io.schema.numbering import validate_single_task_numbering
from clash_core.io.schema.run_splitting import apply_labels
from clash_core.io.sources import Source
from clash_core.runs.formats import LoadedItem
from clash_core.runs.harness.run_files import AMBIGUOUS_RUN_ADVICE
from clash_core.scoring.run import InputFile, ParsedRun


class _RunPath(NamedTuple):
    directory: DirectoryPath
    file_name: str = ""  # set for a file with several tasks, which is a run by itself
    model: str = ""  # `TaskFile.model`: files that state different models are different runs


def assemble_single_task_runs(items: Iterable[LoadedItem], load_report: LoadReport) -> list[ParsedRun]:
    """Return the runs that the task files and inventories among `items` form. Errors go to `load_report`.

    An inventory completes the task in its directory, and is reported if there is none. A `LimitError` while building a
    run is raised, because it ends the whole load.
    """
    task_files: dict[DirectoryPath, list[TaskFile]] = defaultdict(list)
    inventories: dict[DirectoryPath, list[InventoryFile]] = defaultdict(list)
    for item in items:
        if isinstance(item, TaskFile):
            task_files[item.source.directory].append(item)
        elif isinstance(item, InventoryFile):
            inventories[item.source.directory].append(item)
    for inventory in chain.from_iterable(inventories.values()):
        if inventory.source.directory not in task_files:
            _report_orphan_inventory(inventory.source, load_report)

    files_by_run: dict[_RunPath, list[TaskFile]] = defaultdict(list)
    for directory, files in task_files.items():
        try:
            for file in _apply_inventories(files, inventories[directory]):
                files_by_run[_get_run_path(file)].append(file)
        except InputError as error:
            load_report.errors.append(error.diagnostic)
    parsed_runs: list[ParsedRun] = []
    for run_path, files in files_by_run.items():
        inputs = [file.source.input for file in files]
        inputs += [inventory.source.input for file in files for inventory in inventories[file.source.directory]]
        try:
            parsed_runs += _build_parsed_runs(files, run_path, tuple(dict.fromkeys(inputs)), load_report)
        except LimitError:
            raise
        except InputError as error:
            load_report.errors.append(error.diagnostic)
    return parsed_runs


def _report_orphan_inventory(source: Source, load_report: LoadReport) -> None:
    """Report the inventory `source`, which has no verdicts: as an error if the user named it, else as skipped."""
    description = "an inventory with no verdicts beside it"
    if source.is_explicit:
        message = f"{source.label} is {description}. Load the two together."
        load_report.errors.append(Diagnostic("orphan_inventory", message, source.label))
    else:
        load_report.skip_file("orphan_inventory", description, source.label)


def _get_run_path(file: TaskFile) -> _RunPath:
    """Return the path that identifies the run of `file`.

    That is the file itself if it has several tasks, and otherwise its directory without the components named for the
    task. It includes the model that `file` states.
    """
    if len(file.tasks) > 1:
        return _RunPath(file.source.directory, file.source.name, file.model)
    return _RunPath(strip_task_directories(file.source, file.tasks[0].task_id), model=file.model)


def _build_parsed_runs(
    files: list[TaskFile], run_path: _RunPath, inputs: tuple[InputFile, ...], load_report: LoadReport
) -> Iterator[ParsedRun]:
    """Yield one run for each distinct set of labels on the tasks in `files`, unless it has a task twice.

    A repeated task is reported as an error in `load_report`. `run_path` gives the default config, and `inputs` are
    recorded in every run. Check indices that the files state are validated. Invalid verdicts raise `InputError`.
    """
    run_directory = None if run_path.file_name else run_path.directory
    config, origin = infer_config_from_path(files[0].source, run_path.model, run_directory)
    for labels, tasks in split_by_run(_list_labeled_tasks(files)):
        task_id, task_count = Counter(task.task_id for task in tasks).most_common(1)[0]
        if task_count > 1:  # these files have no order that would show which one is a retry
            names = list(dict.fromkeys(task.location.file for task in tasks if task.task_id == task_id))
            message = f"{format_list(names)}: {task_id} is given twice. Keep one, or name each one's model."
            load_report.errors.append(Diagnostic("duplicate_task", f"{message} {AMBIGUOUS_RUN_ADVICE}", names[0]))
            continue
        verdicts = build_run_verdicts(tasks)
        if any(task.indices for task in tasks):
            verdicts = validate_single_task_numbering(verdicts)
        # Only the one-episode files of upstream's recorder tool have steps, and they have no check indices.
        episodes = {task.task_id: task.location for task in tasks if task.indices is None}
        yield ParsedRun(apply_labels(config, labels), labels.get("judge", ""), verdicts, origin, inputs, episodes)


def _list_labeled_tasks(files: list[TaskFile]) -> list[GradedRound]:
    """Return the tasks of `files`, each with its file's `wrapper_labels` as defaults if those differ between files.

    `wrapper_labels` are the run labels, such as the judge, that a file states once for all its tasks. If all files have
    the same ones, they distinguish no runs, and applying them would change the run keys that users have stored.
    """
    if len({file.wrapper_labels for file in files}) == 1:
        return [task for file in files for task in file.tasks]
    return [task.with_default_labels(file.wrapper_labels) for file in files for task in file.tasks]


def _apply_inventories(files: list[TaskFile], inventories: list[InventoryFile]) -> list[TaskFile]:
    """Return the `files` of one directory, completed from its `inventories`. An inventory needs exactly one task.

    Raise `InputError` if there are several inventories, or one inventory and several tasks.
    """
    if not inventories:
        return files
    inventory = inventories[0]
    if sum(len(file.tasks) for file in files) > 1 or len(inventories) > 1:
        raise InputError(
            f"It is not known which verdicts {inventory.source.label} belongs to. "
            f"Put each task's two files in a separate directory. {AMBIGUOUS_RUN_ADVICE}",
            "ambiguous_inventory",
            inventory.source.label,
        )
    file = files[0]
    return [file._replace(tasks=[apply_inventory(file.tasks[0], inventory.checks, file.source.label)])]
