"""Parses one `specs.json` into the parts that stay in memory. Its images are never decoded or retained."""

import json
import posixpath
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw

from clash_core.io import limits
from clash_core.io.decoding import decode_any, decode_json
from clash_core.io.limits import ResourceCounter
from clash_core.io.schema import cell_parsers
from clash_core.io.sources import Source
from clash_core.scoring.run import InputFile, RecordLocation
from clash_core.specs import leaks, structural_faults
from clash_core.specs.assets import AssetCatalog
from clash_core.specs.checks import SpecCheck


class _CheckJson(msgspec.Struct):
    type: str = ""
    name: str | None = None
    role: Literal["required", "scored", "diagnostic"] = "required"
    weight: Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_WEIGHT)] = 1.0
    effect_type: str = ""
    condition: str = ""
    criterion: str | None = None
    expected: Any = None


class _GroundTruth(msgspec.Struct):
    evaluation_checks: list[dict[str, Any]]
    solution_commands: list[str] | None = None


class _PrivateData(msgspec.Struct):
    initial_state_overrides: dict[str, Raw] = {}
    background_events: list[dict[str, Any]] = []
    mock_subagents: list[dict[str, Any]] = []
    visible_asset_ids: list[str] = []
    vlm_asset_anchors: dict[str, Any] = {}


class _TaskData(msgspec.Struct):
    public: dict[str, Any] = {}
    private: _PrivateData = msgspec.field(default_factory=_PrivateData)


class SpecJson(msgspec.Struct):
    """The structure of `specs.json`. Its initial files remain undecoded JSON."""

    task_id: str
    ground_truth: _GroundTruth
    instruction: str = ""
    visible_constraints: list[Any] = []
    data: _TaskData = msgspec.field(default_factory=_TaskData)


@dataclass(frozen=True)
class Spec:
    """A task's public text and checks, with the results of validating it. `task.load_task` reads the rest."""

    task_id: str
    instruction: str
    public_data: dict[str, Any]
    visible_constraints: list[Any]
    checks: tuple[SpecCheck, ...]
    reference_steps: int | None  # the reference solution's command count, without DONE; None if there is none
    scan: leaks.LeakScan  # the result of searching the text that the solver sees for the decisive value
    faults: tuple[str, ...]  # one message for each defect in `checks`, such as a duplicate check
    character_count: int  # of the retained text, which counts towards the resource limits
    input: InputFile = field(compare=False)
    location: RecordLocation = field(default=RecordLocation(), compare=False)


def read_spec(source: Source, number: int, data: bytes | Raw, counter: ResourceCounter) -> Spec:
    """Return the spec in `data`, which is record `number` of `source`, scanned for leaks and structural faults.

    `number` is a `RecordLocation.number`. The spec and its retained text are counted in `counter`. Raise `InputError`
    if it is invalid or exceeds a limit.
    """
    counter.add("task specs")
    location = source.label
    spec_json = decode_json(data, SpecJson, location)
    public = spec_json.data.public
    private = spec_json.data.private
    initial_state = decode_initial_state(spec_json, location)
    checks = parse_checks(spec_json, location)
    surfaces = leaks.iterate_surfaces(
        spec_json.instruction,
        [public, spec_json.visible_constraints],
        initial_state,
        private.background_events,
        private.mock_subagents,
    )
    scan = leaks.scan_for_leaks(checks, surfaces)
    retained_values = (spec_json.instruction, public, spec_json.visible_constraints, checks, scan)
    character_count = len(msgspec.json.encode(retained_values))
    counter.add("characters of text", character_count)
    commands = spec_json.ground_truth.solution_commands
    assets = AssetCatalog(initial_state, private.visible_asset_ids, private.vlm_asset_anchors)
    return Spec(
        task_id=cell_parsers.parse_cell(cell_parsers.parse_task_id, spec_json.task_id, location, "task_id"),
        instruction=spec_json.instruction,
        public_data=public,
        visible_constraints=spec_json.visible_constraints,
        checks=checks,
        reference_steps=sum(command.strip() != "DONE" for command in commands) if commands else None,
        scan=scan,
        faults=tuple(structural_faults.find_structural_faults(checks, assets)),
        character_count=character_count,
        input=source.input,
        location=RecordLocation(source.label, number),
    )


def get_state_files(spec_json: SpecJson) -> dict[str, Raw]:
    """Return the initial files of `spec_json` by normalized path. As in the harness, a path's last entry wins."""
    files = spec_json.data.private.initial_state_overrides
    return {posixpath.normpath(path): content for path, content in files.items()}


def decode_initial_state(spec_json: SpecJson, location: str) -> dict[str, Any]:
    """Return the decoded initial files of `spec_json` by path. Those under `assets/` are not decoded, and are None.

    Errors refer to `location`.
    """
    return {
        path: None if path.startswith("assets/") else decode_any(content, location)
        for path, content in get_state_files(spec_json).items()
    }


def parse_checks(spec_json: SpecJson, location: str) -> tuple[SpecCheck, ...]:
    """Return the checks of `spec_json` in index order. Raise `InputError` at `location` if one is invalid."""
    entries = spec_json.ground_truth.evaluation_checks
    return tuple(_parse_check(entry, f"{location}, check {index}") for index, entry in enumerate(entries))


def _parse_check(entry: dict[str, Any], location: str) -> SpecCheck:
    """Return the check in the JSON object `entry`. Raise `InputError` at `location` if it is invalid.

    Its criterion is the first present of `criterion`, `expected.criterion`, the expected value and the check's JSON.
    """
    check = decode_json(msgspec.json.encode(entry), _CheckJson, location)
    deciding_fields = {key: value for key, value in entry.items() if key not in ("name", "role", "weight")}
    content = json.dumps(deciding_fields, sort_keys=True, ensure_ascii=False)
    expected = check.expected if isinstance(check.expected, dict) else {"value": check.expected}
    candidates = (check.criterion, expected.get("criterion"), expected.get("value"), content)
    criterion = next(candidate for candidate in candidates if candidate is not None)
    check_type = f"effect:{check.effect_type}" if check.type == "effect" else check.type
    kind = f"{check_type} {check.condition}".strip()
    return SpecCheck(check.name or kind, kind, check.role, check.weight, str(criterion), content)
