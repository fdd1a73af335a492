"""Read a round's instruction and steps from a run's episode files, on demand."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count, format_list
from clash_core.io.decoding import STRICT_DECODE_ERRORS, NotJsonError, check_value_count, decode_any
from clash_core.io.json_records import Json, JsonRecords
from clash_core.io.record_locations import visit_records
from clash_core.io.schema import cell_parsers
from clash_core.runs.collection import RunCollection
from clash_core.scoring.run import RecordLocation, Run


class Step(msgspec.Struct, frozen=True, gc=False):
    """One action of an agent and its output."""

    action: str
    stdout: str
    stderr: str | None
    exit_code: int | None


class Episode(NamedTuple):
    """The instruction and the steps of one round."""

    task_id: str
    instruction: str
    steps: list[Step]
    mode: str = ""  # the harness backend; empty if not recorded


class _Metadata(msgspec.Struct):
    instruction: str
    mode: str = ""


class _HarnessLine(msgspec.Struct):
    """The fields that are read from one line of a harness episode file."""

    task_id: str
    metadata: _Metadata
    trajectory: list[Step]
    mode: str = ""


_DECODER = msgspec.json.Decoder(_HarnessLine)


def read_episode(collection: RunCollection, run: Run, task_id: str) -> Episode:
    """Return the episode of `task_id` in `run`, which must be in `collection`.

    Raise `InputError` if its files have no readable steps for that round, or have changed since they were loaded.
    """
    if task_id not in run.episodes:
        scope = f" of {task_id}" if run.episodes else ""
        message = f"The files of {run.name} have its verdicts and no steps{scope}. Load the harness's episode files."
        raise InputError(message, "no_steps", run.name)
    episodes: list[Episode] = []
    if warnings := visit_episodes(collection, run, [task_id], episodes.append):
        raise InputError(warnings[0].message, warnings[0].code, warnings[0].location)
    return episodes[0]


def visit_episodes(
    collection: RunCollection, run: Run, task_ids: Iterable[str], visit: Callable[[Episode], None]
) -> list[Diagnostic]:
    """Call `visit` with the episode of each of `task_ids` that `run` has, in file order. Each file is read once.

    Episodes with invalid nested JSON are skipped. Return one warning that names them, or [] if there are none. Raise
    `InputError` if an input file of `run` in `collection` no longer contains an episode that was loaded from it.
    """
    task_ids_by_location: dict[RecordLocation, list[str]] = {}  # concatenated records share one line
    for task_id in task_ids:
        if location := run.episodes.get(task_id):
            task_ids_by_location.setdefault(location, []).append(task_id)

    unreadable_task_ids = []

    def visit_record(location: RecordLocation, data: bytes) -> None:
        """Call `visit` with each requested, readable episode in `data`. Raise `InputError` if one is absent."""
        episodes = {
            cell_parsers.parse_task_id(task_id): episode
            for task_id, episode in _decode_episodes(data, location).items()
        }
        for task_id in task_ids_by_location[location]:
            if task_id not in episodes:
                message = f"{location.file} does not contain the steps of {task_id}. Load it again."
                raise InputError(message, "missing_episode", location.file)
            if episode := episodes[task_id]:
                visit(episode._replace(task_id=task_id))
            else:
                unreadable_task_ids.append(task_id)

    inputs = [file for grading in collection.gradings if grading.run.id == run.id for file in grading.parsed_run.inputs]
    visit_records(task_ids_by_location, inputs, visit_record)
    if not unreadable_task_ids:
        return []
    message = (
        f"{run.name}: the steps of {format_count(len(unreadable_task_ids), 'round')} were not read, because "
        f"the trajectory is not valid JSON: {format_list(unreadable_task_ids, 10)}."
    )
    return [Diagnostic("unreadable_steps", message, run.name)]


def _decode_episodes(data: bytes, location: RecordLocation) -> dict[str, Episode | None]:
    """Return the episodes in the record `data`, read at `location`, by task id. One with invalid nested JSON is None.

    A malformed record is decoded leniently, and may give several episodes or none. A missing task id is "?".
    """
    check_value_count(data, location.file)
    try:
        line = _DECODER.decode(data)
        mode = line.mode or line.metadata.mode
        task_id = line.task_id or "?"
        return {task_id: Episode(task_id, line.metadata.instruction, line.trajectory, mode)}
    except STRICT_DECODE_ERRORS:
        records = JsonRecords(location.file, "line", iter(()), {}, []).decode_leniently(location.number, data)
    episodes: dict[str, Episode | None] = {}
    for record in records:
        task_id = cell_parsers.to_cell_text(record.get("task_id")) or "?"
        try:
            episodes[task_id] = _parse_episode_leniently(record, task_id, location.file)
        except NotJsonError:
            episodes[task_id] = None
    return episodes


def _parse_episode_leniently(record: Json, task_id: str, file_label: str) -> Episode:
    """Return the episode of `task_id` in a `record` that does not match `_HarnessLine`. Missing fields are empty.

    It accepts the one-episode files of upstream's recorder tool, and pandas output with dotted keys or nested JSON as
    text. If that text is invalid, raise `NotJsonError`, naming `file_label`.
    """

    def decode_nested_field(key: str, expected_type: type) -> Any:
        """Return `record[key]`, decoded if it is JSON text, or `expected_type()` if it has another type."""
        value = record.get(key)
        if isinstance(value, str) and value.startswith(("{", "[")):
            value = decode_any(value.encode(), file_label)
        return value if isinstance(value, expected_type) else expected_type()

    metadata = decode_nested_field("metadata", dict)
    instructions = (metadata.get("instruction"), record.get("metadata.instruction"), record.get("instruction"))
    modes = (record.get("mode"), metadata.get("mode"), record.get("metadata.mode"))
    return Episode(
        task_id,
        next((text for text in instructions if isinstance(text, str)), ""),
        [
            _parse_step_leniently(step if isinstance(step, dict) else {"action": step})
            for step in decode_nested_field("trajectory", list)
        ],
        next((mode for mode in modes if mode and isinstance(mode, str)), ""),
    )


def _parse_step_leniently(step: Json) -> Step:
    """Return the `Step` in `step`, whose output may be nested under `observation`."""
    values = step | (step["observation"] if isinstance(step.get("observation"), dict) else {})

    def get_text(*keys: str) -> str:
        """Return the step's first non-null value under `keys`, or "". A value that is not a string becomes JSON."""
        value = next((values[key] for key in keys if values.get(key) is not None), "")
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    exit_code = values.get("exit_code")
    return Step(
        get_text("action"),
        get_text("stdout", "command_output"),
        get_text("stderr", "error_output") or None,
        int(exit_code) if isinstance(exit_code, int | float) else None,
    )
