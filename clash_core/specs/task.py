"""A full task, including the environment that its solver explores. It is read on demand and never stored."""

import base64
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Raw

from clash_core.errors import InputError
from clash_core.io.decoding import decode_any, decode_json
from clash_core.io.json_records import Json
from clash_core.io.limits import ResourceCounter
from clash_core.io.record_locations import read_record
from clash_core.io.sources import build_memory_source
from clash_core.scoring.run import WHOLE_FILE
from clash_core.specs.assets import AssetCatalog
from clash_core.specs.images import validate_image
from clash_core.specs.spec import Spec, SpecJson, decode_initial_state, get_state_files, parse_checks, read_spec


class TaskImage(NamedTuple):
    """A validated image and its MIME type."""

    data: bytes
    mime: str


@dataclass(frozen=True, eq=False)
class Task:
    """A spec with its initial files, scheduled events, subagents, reference solution and assets."""

    spec: Spec
    initial_state: dict[str, Any]  # file contents by path; None for the files under `assets/`, the images
    events: list[Json]
    subagents: list[Json]
    solution: list[str]
    assets: AssetCatalog
    encoded_files: dict[str, Raw]  # the undecoded JSON of `initial_state`, images included

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of each initial file under `workspace/`, by the path that the solver uses, such as "/docs/a.md"."""
        return {
            path.removeprefix("workspace"): format_content(content)
            for path, content in self.initial_state.items()
            if path.startswith("workspace/")
        }

    def get_image(self, path: str) -> TaskImage:
        """Return the image at `path`, such as "assets/a.png". Raise `InputError` if it is missing or unsafe to show."""
        try:
            data = base64.b64decode(decode_any(self.encoded_files[path], path)["__bytes_b64__"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                "The image is not shown: the spec has no base64 data for it.", "missing_image_data"
            ) from error
        return TaskImage(data, validate_image(data))


def load_task(spec: Spec) -> Task:
    """Return the full task of `spec`, read again from its file or archive.

    Raise `InputError` if that was not stored or cannot be read, or if its instruction or checks have changed.
    """
    file = spec.location.file
    if not file:
        message = f"Only the checks of {spec.input.name} were stored. Load it again to see its materials."
        raise InputError(message, "spec_not_stored", spec.input.name)
    spec_json = decode_json(read_record(spec.location, [spec.input]), SpecJson, file)
    if spec_json.instruction != spec.instruction or parse_checks(spec_json, file) != spec.checks:
        raise InputError(f"{file} no longer contains the spec of {spec.task_id}. Load it again.", "spec_changed", file)
    return _build_task(spec, spec_json)


def parse_task(data: bytes, name: str) -> Task:
    """Return the task in `data`, the content of a `specs.json` that messages call `name`."""
    spec = read_spec(build_memory_source(name), WHOLE_FILE, data, ResourceCounter())
    return _build_task(spec, decode_json(data, SpecJson, name))


def format_content(value: object) -> str:
    """Return a file's decoded content `value` as text.

    A string is unchanged, None becomes "", binary content a placeholder, and any other value indented JSON.
    """
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and "__bytes_b64__" in value:
        return "(not text)"
    return json.dumps(value, indent=2, ensure_ascii=False)


def _build_task(spec: Spec, spec_json: SpecJson) -> Task:
    """Return the task that combines `spec` with the environment and reference solution in its `spec_json`."""
    private = spec_json.data.private
    initial_state = decode_initial_state(spec_json, spec.location.file)
    return Task(
        spec=spec,
        initial_state=initial_state,
        events=private.background_events,
        subagents=private.mock_subagents,
        solution=spec_json.ground_truth.solution_commands or [],
        assets=AssetCatalog(initial_state, private.visible_asset_ids, private.vlm_asset_anchors),
        encoded_files=get_state_files(spec_json),
    )
