"""Reads harness episodes: the lines of a run's files, the items of an array, or a saved report's `results`."""

from collections.abc import Collection
from operator import attrgetter
from typing import Any

import msgspec

from clash_core.errors import InputError
from clash_core.io.decoding import decode_any
from clash_core.io.harness import auxiliary_files
from clash_core.io.harness.graded_rounds import (
    FLAG_CODES,
    LABEL_KEY_BY_ALIAS,
    CheckResult,
    EpisodeValues,
    GradedRound,
    LabelItems,
    extract_labels,
    parse_checks_leniently,
    parse_flag_leniently,
    parse_labels,
)
from clash_core.io.json_records import Json, JsonRecords
from clash_core.io.limits import ResourceCounter
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import EpisodeFile
from clash_core.io.schema import cell_parsers
from clash_core.io.schema.round_fields import ROUND_FIELDS, FieldKind, RoundField
from clash_core.io.sources import Source
from clash_core.scoring.run import RecordLocation

_EPISODE_KEYS = {"metadata", "trajectory", "check_results", "metadata.check_results"}


class _Metadata(msgspec.Struct, gc=False):
    check_results: list[CheckResult] | None = None
    mode: str = ""


class _Episode(EpisodeValues, gc=False):
    """Only the fields that scoring needs, so that the decoder skips the trajectory without building it."""

    task_id: str
    metadata: _Metadata
    success: bool | None = None
    score: float | None = None
    error_type: str = ""
    provider_impacted: bool | None = None
    mode: str = ""


_LABEL_STRUCT_FIELDS = [(alias, str | float | int | None, None) for alias in LABEL_KEY_BY_ALIAS]
_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    msgspec.defstruct("_LabeledEpisode", _LABEL_STRUCT_FIELDS, bases=(_Episode,), gc=False)
)
_get_label_values = attrgetter(*LABEL_KEY_BY_ALIAS)
_COPIED_FIELDS = [field for field in ROUND_FIELDS if field.column in EpisodeValues.__struct_fields__]


def is_episode_record(keys: Collection[str], metadata: bytes) -> bool:
    """Return whether a record with `keys` and the raw JSON `metadata` is an episode.

    It must have `task_id` and one of `_EPISODE_KEYS`. A record with `check_index`, or with `passed` and no check
    results, is a table row instead.
    """
    has_check_results = "check_results" in keys or "metadata.check_results" in keys or b"check_results" in metadata
    is_table_row = "check_index" in keys or ("passed" in keys and not has_check_results)
    return "task_id" in keys and not _EPISODE_KEYS.isdisjoint(keys) and not is_table_row


def can_read(file: OpenFile) -> bool:
    """Return whether the first record of `file` is an episode."""
    return is_episode_record(file.first_record, bytes(file.first_record.get("metadata", b"")))


def read_file(file: OpenFile) -> list[EpisodeFile]:
    """Return a list of one `EpisodeFile` with the episodes in `file`; see `read_records`."""
    return read_records(file.get_json_records(), file.source, file.counter)


def read_records(records: JsonRecords, source: Source, counter: ResourceCounter) -> list[EpisodeFile]:
    """Return a list of one `EpisodeFile` with the episodes among `records`, and add them to `counter`.

    A JSON object that encloses the records gives the file's model and step budget, and default run labels. Log lines
    and the records of `auxiliary_files` are ignored. A record with only a task id and an `error` is a crash. Other
    non-episodes are reported as unreadable. An invalid task id, label, flag or check raises `InputError`.
    """
    rounds = []
    # A record without check results comes as a dict too: its verdicts may be under another key, rather than lost.
    for number, record in records.decode_records(_DECODER, lambda episode: episode.metadata.check_results):
        location = records.format_location(number)
        if not isinstance(record, dict):
            episode = record
            labels = parse_labels(_get_label_values(record), records.file)
        elif "record_type" in record or auxiliary_files.get_skip_reason(record):
            continue  # as an episode, a log line or an auxiliary record would count as a crash
        elif "task_id" in record and record.keys() & {*_EPISODE_KEYS, "error", "checks", "passed"}:
            episode = _parse_episode_leniently(record, location)
            labels = extract_labels(record, location)
        else:
            records.skip_record(number)
            continue
        graded_round = _build_graded_round(episode, labels, RecordLocation(records.file, number), location)
        graded_round.count_resources(counter)
        rounds.append(graded_round)
    if records.wrapper and (default_labels := extract_labels(records.get_shared_labels(), records.file)):
        rounds = [graded_round.with_default_labels(default_labels) for graded_round in rounds]
    model = records.get_wrapper_value("llm_model", "model")
    step_budget = records.get_wrapper_value("max_steps_budget")
    return [EpisodeFile(source, rounds, model, step_budget)]


def _build_graded_round(
    episode: _Episode, labels: LabelItems, record_location: RecordLocation, location: str
) -> GradedRound:
    """Return `episode` as a `GradedRound` with the run labels `labels`, located at `record_location`.

    Raise `InputError`, naming `location`, if the task id or the backend mode is invalid.
    """
    checks = episode.metadata.check_results or []
    impacted_flag = FLAG_CODES[episode.provider_impacted]
    mode = episode.mode or episode.metadata.mode
    return GradedRound(
        task_id=cell_parsers.parse_cell(cell_parsers.parse_task_id, episode.task_id, location, "task_id"),
        checks=checks,
        round_checks=len(checks),
        recorded_success=episode.success,
        recorded_score=episode.score,
        provider_impacted=cell_parsers.resolve_provider_error_flag(impacted_flag, episode.error_type),
        backend_mode=cell_parsers.parse_cell(cell_parsers.parse_backend_mode, mode, location, "mode"),
        labels=labels,
        location=record_location,
        **{field.column: getattr(episode, field.column) for field in _COPIED_FIELDS},
    )


def _parse_episode_leniently(record: Json, location: str) -> _Episode:
    """Return the episode in a `record` that has no `metadata.check_results` or has values of the wrong JSON type.

    Raise `InputError` for an invalid flag, check or `metadata`, or for verdicts under a key such as `checks`.
    """
    metadata = record.get("metadata") or {}
    if isinstance(metadata, str):
        metadata = decode_any(metadata.encode(), f"{location}, metadata")
    if not isinstance(metadata, dict):
        metadata = {"checks": metadata}
    entries = metadata.get("check_results") or record.get("check_results") or record.get("metadata.check_results")
    if not entries and any(record.get(key) or metadata.get(key) for key in ("checks", "passed", "check_index")):
        message = (
            f"{location} has verdicts, but not in metadata.check_results. Move them there, "
            "or give a verdict table with no metadata or trajectory column."
        )
        raise InputError(message, "misplaced_verdicts", location)
    return _Episode(
        task_id=cell_parsers.to_cell_text(record["task_id"]),
        success=parse_flag_leniently(record.get("success"), location, "success"),
        score=cell_parsers.parse_number_or_nan(cell_parsers.to_cell_text(record.get("score"))),
        error_type=cell_parsers.to_cell_text(record.get("error_type")),
        provider_impacted=parse_flag_leniently(record.get("provider_impacted"), location, "provider_impacted"),
        mode=cell_parsers.to_cell_text(record.get("mode") or metadata.get("mode")),
        metadata=_Metadata(parse_checks_leniently(entries, location, "metadata.check_results")),
        **{field.column: _parse_copied_value(record, field, location) for field in _COPIED_FIELDS},
    )


def _parse_copied_value(record: Json, field: RoundField, location: str) -> Any:
    """Return the value of `field` in `record`, with the type that the strict decoder would give it.

    An invalid flag or count raises `InputError`, naming `location`. Any other invalid number is NaN.
    """
    value = record.get(field.column)
    match field.kind:
        case FieldKind.TEXT | FieldKind.ERROR:
            return cell_parsers.to_cell_text(value)
        case FieldKind.FLAG | FieldKind.BOOLEAN:
            return parse_flag_leniently(value, location, field.column)
        case FieldKind.NUMBER | FieldKind.COUNT:
            return cell_parsers.parse_cell(field.parser, value, location, field.column)
