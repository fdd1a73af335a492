"""Parsed runs and task specs as the compressed JSON files of a workspace.

Every key below is part of a released format, so it is written literally and never derived from a Python name.
Python's `json` is used because it keeps NaN and lone surrogates, which msgspec does not.
"""

import gzip
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clash_core.io.json_records import Json
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.run import InputFile, ParsedRun, RecordLocation, RunConfig, TokenUsage
from clash_core.scoring.verdicts import Checks, Rounds, Verdicts
from clash_core.specs.checks import SpecCheck
from clash_core.specs.leaks import Leak, LeakScan
from clash_core.specs.spec import Spec
from clash_core.specs.spec_sets import SpecSet

SUFFIX = ".json.gz"
DECODE_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, zlib.error)

# Attribute names by stored key.
_ROUND_COLUMNS = {
    "task_id": "task_id",
    "position": "position",
    "crashed": "crashed",
    "size": "check_count",
    "recorded_success": "recorded_success",
    "recorded_score": "recorded_score",
    "steps": "steps",
    "seconds": "seconds",
    "stop_reason": "stop_reason",
    "error": "error",
    "provider_impacted": "provider_impacted",
    "second_try": "replaces_valid_episode",
    "compact_fallback": "compact_fallback",
    "backend_mode": "backend_mode",
}
_CHECK_COLUMNS = {
    "round": "round",
    "index": "index",
    "role": "role",
    "verdict": "verdict",
    "score": "score",
    "weight": "weight",
    "name": "name",
    "family": "family",
    "message": "message",
    "ok": "ok",
    "judge_invoked": "judge_invoked",
}


def encode_parsed_run(parsed_run: ParsedRun) -> bytes:
    """Return `parsed_run` as gzipped JSON. It has the locations of the episodes, which are stored separately."""
    return _compress_json(
        {
            "setup": _encode_config(parsed_run.config),
            "judge": parsed_run.judge,
            "verdicts": _encode_verdicts(parsed_run.verdicts),
            "origin": parsed_run.origin,
            "inputs": [_encode_input(input_file) for input_file in parsed_run.inputs],
            "episodes": {
                task_id: [location.file, location.number] for task_id, location in parsed_run.episodes.items()
            },
            "usage": {task_id: _encode_usage(usage) for task_id, usage in parsed_run.usage.items()},
            "notes": parsed_run.notes,
            "run_name": parsed_run.run_name,
            "exported_from": parsed_run.exported_from,
            "run_group": parsed_run.exported_group,
            "group_key": parsed_run.exported_group_key,
        }
    )


def decode_parsed_run(data: bytes, archive_path: str) -> ParsedRun:
    """Return the parsed run stored in `data`, whose episodes are in the archive at the path `archive_path`."""
    stored = json.loads(gzip.decompress(data))
    return ParsedRun(
        config=_decode_config(stored["setup"]),
        judge=stored["judge"],
        verdicts=_decode_verdicts(stored["verdicts"]),
        origin=tuple(stored["origin"]),
        inputs=tuple(map(_decode_input, stored["inputs"])),
        episodes={
            task_id: RecordLocation(file, number, archive_path)
            for task_id, (file, number) in stored["episodes"].items()
        },
        usage={task_id: TokenUsage(*counts) for task_id, counts in stored["usage"].items()},
        notes=tuple(stored["notes"]),
        run_name=stored["run_name"],
        exported_from=stored["exported_from"],
        exported_group=stored.get("run_group", ""),  # absent before workspace format 3
        exported_group_key=stored.get("group_key", ""),
    )


def encode_spec_sets(spec_sets: Sequence[SpecSet]) -> bytes:
    """Return `spec_sets` as gzipped JSON: one list of specs per set."""
    return _compress_json([[_encode_spec(spec) for spec in spec_set.specs] for spec_set in spec_sets])


def decode_spec_sets(data: bytes, directory: Path) -> tuple[SpecSet, ...]:
    """Return the spec sets stored in `data`, whose archives are in `directory`."""
    stored_sets = json.loads(gzip.decompress(data))
    return tuple(SpecSet(tuple(_decode_spec(stored, directory) for stored in specs)) for specs in stored_sets)


def contains_specs(data: bytes) -> bool:
    """Return whether the stored file `data` contains specs rather than a parsed run."""
    return gzip.decompress(data).startswith(b"[")


def _compress_json(value: object) -> bytes:
    """Return `value` as compact, gzipped JSON."""
    return gzip.compress(json.dumps(value, separators=(",", ":")).encode(), compresslevel=1)


def _encode_config(config: RunConfig) -> Json:
    """Return `config` as a JSON object under its stored keys."""
    return {
        "model": config.model,
        "repeat": config.repeat,
        "effort": config.effort,
        "budget": config.budget,
        "images": config.images,
        "variant": config.variant,
        "name_source": config.name_source,
    }


def _decode_config(stored: Json) -> RunConfig:
    """Return the config that `_encode_config` wrote as `stored`."""
    return RunConfig(
        model=stored["model"],
        repeat=stored["repeat"],
        effort=stored["effort"],
        budget=stored["budget"],
        images=stored["images"],
        variant=stored["variant"],
        name_source=stored["name_source"],
    )


def _encode_usage(usage: TokenUsage) -> list[float]:
    """Return the call count and the input, cache read, cache write, output and reasoning token counts of `usage`."""
    return [usage.calls, usage.input, usage.cache_read, usage.cache_write, usage.output, usage.reasoning]


def _encode_input(input_file: InputFile) -> Json:
    """Return `input_file` as a JSON object under its stored keys. Its `ctime_ns` is stored as `touched`."""
    return {
        "name": input_file.name,
        "digest": input_file.digest,
        "path": input_file.path,
        "stamp": input_file.stamp,
        "touched": input_file.ctime_ns,
    }


def _decode_input(stored: Json) -> InputFile:
    """Return the input file that `_encode_input` wrote as `stored`. Its `ctime_ns` is 0 if none was stored."""
    size, mtime_ns = stored["stamp"]
    return InputFile(stored["name"], stored["digest"], stored["path"], (size, mtime_ns), stored.get("touched", 0))


def _encode_verdicts(verdicts: Verdicts) -> Json:
    """Return `verdicts` as a JSON object, with each column under its stored key as `_encode_column` returns it."""
    return {
        "rounds": {key: _encode_column(getattr(verdicts.rounds, name)) for key, name in _ROUND_COLUMNS.items()},
        "checks": {key: _encode_column(getattr(verdicts.checks, name)) for key, name in _CHECK_COLUMNS.items()},
        "detail": verdicts.detail,
        "listed_by": verdicts.listed_by,
        "numbering_confirmed": verdicts.numbering_confirmed,
        "known_other_corpus": verdicts.known_other_corpus,
        "second_opinion": verdicts.second_opinion,
    }


def _decode_verdicts(stored: Json) -> Verdicts:
    """Return the verdicts in `stored`. A round column that an earlier release did not store gets its default."""
    round_columns = {_ROUND_COLUMNS[key]: _decode_column(*column) for key, column in stored["rounds"].items()}
    check_columns = {_CHECK_COLUMNS[key]: _decode_column(*column) for key, column in stored["checks"].items()}
    return Verdicts(
        rounds=Rounds.create(**round_columns),
        checks=Checks(**check_columns),
        detail=stored["detail"],
        listed_by=stored["listed_by"],
        numbering_confirmed=stored["numbering_confirmed"],
        known_other_corpus=stored["known_other_corpus"],
        second_opinion=stored.get("second_opinion", ""),
    )


def _encode_column(column: Array) -> tuple[str, int, list[Any]]:
    """Return the dtype name, length and values of `column`. A constant or all-NaN column has only one value."""
    is_constant = column.strides == (0,) or (column == column[:1]).all() or (column != column).all()
    values = column[:1] if is_constant else column
    return column.dtype.name, len(column), values.tolist()


def _decode_column(dtype: str, length: int, values: list[Any]) -> Array:
    """Return the array that `_encode_column` stored. A single value is broadcast to `length`."""
    if dtype == "object":
        interned: dict[str, str] = {}
        column = to_string_array([interned.setdefault(value, value) for value in values])
    else:
        column = np.array(values, dtype)
    return column if len(column) == length else np.broadcast_to(column, length)


def _encode_spec(spec: Spec) -> Json:
    """Return `spec` as the JSON object that `_decode_spec` reads. Its archive is stored by file name, not by path."""
    leaks = spec.scan.leaks and [[leak.surface, leak.location, leak.value, leak.excerpt] for leak in spec.scan.leaks]
    return {
        "task_id": spec.task_id,
        "instruction": spec.instruction,
        "public_data": spec.public_data,
        "visible_constraints": spec.visible_constraints,
        "checks": [
            [check.name, check.kind, check.role, check.weight, check.criterion, check.content] for check in spec.checks
        ],
        "reference_steps": spec.reference_steps,
        "scan": [spec.scan.values, spec.scan.note, leaks],
        "faults": spec.faults,
        "characters": spec.character_count,
        "input": _encode_input(spec.input),
        # Only the archive's name is stored, so that a workspace can be moved.
        "place": [spec.location.file, spec.location.number, Path(spec.location.archive).name],
    }


def _decode_spec(stored: Json, directory: Path) -> Spec:
    """Return the spec in `stored`, whose archive, if it has one, is in `directory`."""
    scanned_values, scan_note, leaks = stored["scan"]
    file, number, archive_name = stored.get("place", ["", 0, ""])
    return Spec(
        task_id=stored["task_id"],
        instruction=stored["instruction"],
        public_data=stored["public_data"],
        visible_constraints=stored["visible_constraints"],
        checks=tuple(SpecCheck(*values) for values in stored["checks"]),
        reference_steps=stored["reference_steps"],
        scan=LeakScan(
            tuple(scanned_values), scan_note, None if leaks is None else tuple(Leak(*leak) for leak in leaks)
        ),
        faults=tuple(stored["faults"]),
        character_count=stored["characters"],
        input=_decode_input(stored["input"]),
        location=RecordLocation(file, number, str(directory / archive_name) if archive_name else ""),
    )
