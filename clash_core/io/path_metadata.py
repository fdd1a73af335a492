"""Infers a run's configuration from the paths of its files."""

import hashlib
import re
from dataclasses import replace
from urllib.parse import unquote

from clash_core.io import archives, limits
from clash_core.io.schema import cell_parsers
from clash_core.io.schema.fields import REPEAT_KEYS
from clash_core.io.sources import UNNAMED_RUN, Source
from clash_core.scoring import task_ids
from clash_core.scoring.run import RunConfig

DirectoryPath = tuple[str, ...]
BASELINE_AGENTS = ("expert", "random", "rule")  # the harness's built-in agents, which use no model
HARNESS_STEM = re.compile(rf"episodes|(llm|{'|'.join(BASELINE_AGENTS)})_(total|train|dev|test)(_.*)?")
_REPEAT = re.compile(r"r\d{1,3}")
_ARCHIVE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, archives.SUFFIXES))})+$", re.IGNORECASE)
GENERIC_DIRECTORIES = {"tasks", "results", "verdicts", "out", "output", "outputs", "episodes"}
_SETTING = re.compile(r"(?:aligned_setting|open_source)_(low|medium|high)?_?(.*)")
_ABLATION = re.compile(r"data_.*_(budget(\d+)|blind)")
# A partitioned dataset stores these columns only in its directory names.
_FIELD_BY_PARTITION_KEY = {key: key for key in ("model", "effort")} | dict.fromkeys(REPEAT_KEYS, "repeat")
_PARTITION = re.compile(f"({'|'.join(_FIELD_BY_PARTITION_KEY)})=(.+)")


def infer_config_from_path(
    source: Source, model: str = "", directory: DirectoryPath | None = None
) -> tuple[RunConfig, DirectoryPath]:
    """Return (config, origin): the model, settings and repeat label for the path of `source`, and its components.

    `model` is the name that the run's files state, and a `model=NAME` directory overrides it. With neither, the model
    is named after the file or a directory, and `config.name_source` is a hash of that file's or directory's path.
    For a run of several files, pass their `directory`, which replaces the path of `source`.
    """
    path = source.directory if directory is None else directory
    # The virtual directory of an upload has no user-visible name.
    names = ["" if part.startswith("\0") else strip_archive_suffix(part) for part in path]
    config = RunConfig(model, names[-1] if names and _REPEAT.fullmatch(names[-1]) else "")
    for name in names:
        config = _apply_directory_name(config, name)
    origin = tuple(filter(None, names))
    if directory is None:
        origin += (source.name,)
    if config.model:
        return config, origin
    depth = len(names) - 1 if config.repeat else len(names)
    if directory is None and not HARNESS_STEM.fullmatch(source.stem.lower()):
        model = source.stem
        name_path = (*path[:depth], source.name)
    else:
        # A harness file name identifies no run. Use the nearest directory that is neither a repeat nor generic.
        while depth - 1 > source.root_depth and names[depth - 1].lower() in GENERIC_DIRECTORIES:
            depth -= 1
        directory_name = names[depth - 1] if depth else ""
        model = directory_name or config.repeat or (source.stem if directory is None else UNNAMED_RUN)
        name_path = path[:depth]
    # The hash keeps runs named for two directories distinct in an export, without disclosing the paths.
    name_source = hashlib.sha256(repr(name_path).encode()).hexdigest()[:8]
    model = model[: limits.NAME_CHARACTERS].strip() or UNNAMED_RUN
    return replace(config, model=model, name_source=name_source), origin


def strip_archive_suffix(name: str) -> str:
    """Return the path component `name` without its archive or compression suffixes."""
    return _ARCHIVE_SUFFIX.sub("", name)


def encodes_settings(name: str) -> bool:
    """Return whether the directory `name` states a part of a run's configuration, such as `effort=high`."""
    return any(pattern.fullmatch(name) for pattern in (_SETTING, _ABLATION, _PARTITION))


def _apply_directory_name(config: RunConfig, name: str) -> RunConfig:
    """Return `config` with the settings that the directory `name` encodes, if any.

    `aligned_setting_high_x` sets `effort` to "high" and appends "x" to `variant`. `data_*_budget40` sets `variant` and
    `budget`, and `data_*_blind` sets `variant` and `images`. `KEY=VALUE` sets `model`, `effort` or `repeat`.
    """
    if setting := _SETTING.fullmatch(name):
        return replace(config, effort=setting[1] or "", variant=f"{config.variant} {setting[2]}".strip())
    if ablation := _ABLATION.fullmatch(name):
        return replace(config, variant=ablation[1], budget=ablation[2] or "", images="" if ablation[2] else "none")
    if partition := _PARTITION.fullmatch(name):
        value = cell_parsers.normalize_line(unquote(partition[2]))[: limits.NAME_CHARACTERS]
        return replace(config, **{_FIELD_BY_PARTITION_KEY[partition[1]]: value})
    return config


def strip_task_directories(source: Source, task_id: str) -> DirectoryPath:
    """Return the directory of `source`, a single-task file, without the components named for `task_id`.

    For the task `a_v01_r02`, both `run/a_v01_r02` and `run/a_v01/r02` give ("run",). Other text in a component is kept:
    `gpt_a_v01_r02` becomes "gpt".
    """
    task = task_ids.strip_prefix(task_id).lower()
    scenario = task_ids.get_scenario(task_id).lower()
    directories = []
    is_scenario_directory = False
    for part in source.directory:
        name = task_ids.strip_prefix(part.lower())
        is_round = is_scenario_directory and f"{scenario}_{name}" == task
        is_scenario_directory = name == scenario
        remainder = re.sub(rf"({task_ids.PREFIX})?{re.escape(task)}(?![a-z0-9])", "", part, flags=re.IGNORECASE)
        if not (is_round or is_scenario_directory) and (remainder == part or remainder.strip("_-. ")):
            directories.append(part if remainder == part else remainder.strip("_-. "))
    return tuple(directories)
