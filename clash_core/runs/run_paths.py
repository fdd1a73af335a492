"""A run's path: its repeat label, the components that tell configurations apart, and matching by path or glob."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from clash_core.io import path_metadata
from clash_core.io.path_metadata import DirectoryPath
from clash_core.io.schema.fields import REPEAT_KEYS
from clash_core.scoring.grading import Grading

# Longer numbers are dates, job ids or training steps, unless they are seeds.
_REPEAT_LABEL = re.compile(r"(r|run|rep|repeat|trial)[-_ ]?\d{1,3}|seed[-_ =]?\d+|\d{1,2}", re.IGNORECASE)
_REPEAT_PARTITION = re.compile(f"({'|'.join(REPEAT_KEYS)})=.+")
_DATE_ENDING = re.compile(r"(^|/)(19|20)\d\d([-_/]\d\d?)?/\d\d?$")  # 2026/10, 2026/10/01 or 2026-10/01
_FILE_SUFFIX = re.compile(r"\.(jsonl?|ndjson|csv|tsv|txt|parquet|xlsx)$", re.IGNORECASE)
_DEFAULT_STEM = re.compile(r"episodes|llm_(total|train|dev|test)")


class RunPath(NamedTuple):
    """The path of a run, split into the part that its repeats share and the part that numbers them."""

    configuration: DirectoryPath
    repeat_label: str  # empty if the path has none


def split_run_path(origin: DirectoryPath, *, keep_parent: bool = False) -> RunPath:
    """Return `origin` split at its repeat label, which is its file's stem, its last directory or "".

    Both `m/r01/episodes.jsonl` and `m/r01.csv` give the configuration ("m",) and the label "r01". The configuration
    omits partitions such as `run=1`, the file's suffix, and a file name that the harness chose. Unless `keep_parent`,
    it also omits a parent directory that equals the label, as in `r01.zip/r01`, if that is not a bare number.
    """
    directories, stem = _split_file_stem(origin)
    directories = tuple(name for name in directories if not _REPEAT_PARTITION.fullmatch(name))
    if _ends_with_repeat_label((*directories, stem)):
        return RunPath(_strip_repeat_label((*directories, stem), keep_parent=keep_parent), stem)
    file_components = (stem,) if stem and not _DEFAULT_STEM.fullmatch(stem) else ()
    if _ends_with_repeat_label(directories):
        return RunPath((*_strip_repeat_label(directories, keep_parent=keep_parent), *file_components), directories[-1])
    return RunPath((*directories, *file_components), "")


def split_run_paths(origins: Iterable[DirectoryPath]) -> dict[DirectoryPath, RunPath]:
    """Return `split_run_path` of each of `origins`, by origin.

    A parent directory that equals the label is kept if it contains other repeats too, as with `r1/r1` and `r1/r2`.
    """
    paths = {origin: split_run_path(origin, keep_parent=True) for origin in set(origins)}
    label_counts = Counter(path.configuration for path in set(paths.values()) if path.repeat_label)
    return {
        origin: path if label_counts[path.configuration] > 1 else split_run_path(origin)
        for origin, path in paths.items()
    }


def find_gradings_by_path(gradings: Iterable[Grading], typed_path: str, *, as_glob: bool = False) -> set[Grading]:
    """Return the `gradings` whose file, directory or repeats' directory is `typed_path`, or ends with its components.

    With `as_glob`, `typed_path` may also match as a glob, in which `*` matches no separator.
    """
    relative, absolute = _parse_typed_path(typed_path)
    globs = [PurePosixPath(*absolute)]
    if relative:
        globs.append(PurePosixPath("**", *relative))
    glob_pattern = re.compile(
        "|".join(glob.translate(str(path), recursive=True, include_hidden=True, seps="/") for path in globs)
    )

    def is_match(path: DirectoryPath) -> bool:
        """Return whether `typed_path` matches `path`, one of the paths of a grading."""
        if path == absolute or (relative and path[-len(relative) :] == relative):
            return True
        return as_glob and glob_pattern.match("/".join(path)) is not None

    return {grading for grading in gradings if any(map(is_match, _list_paths(grading)))}


def format_source_path(grading: Grading) -> str:
    """Return the deepest path that contains all input files of `grading`, or "" if they share none.

    It is spelled as in the load report. If it is an archive, the run's path within the archive follows.
    """
    paths = sorted(file.name.replace(os.sep, "/").split("/") for file in grading.parsed_run.inputs)
    # The common prefix of sorted paths equals that of the first and the last, so only those two are parsed.
    end_paths = [PurePosixPath("/".join(path)).parts for path in paths[:1] + paths[-1:]]
    shared_levels = takewhile(lambda names: len(set(names)) == 1, zip(*end_paths, strict=False))
    shared_components = [names[0] for names in shared_levels]
    if not shared_components:
        return ""
    origin = grading.parsed_run.origin
    archive_stem = path_metadata.strip_archive_suffix(shared_components[-1])
    if archive_stem != shared_components[-1] and archive_stem in origin:
        shared_components += origin[len(origin) - origin[::-1].index(archive_stem) :]
    return str(PurePosixPath(*shared_components))


def remove_uninformative_components(paths: Collection[DirectoryPath]) -> dict[DirectoryPath, DirectoryPath]:
    """Return a shorter form of each of `paths`, keyed by the original path.

    Components that encode settings, such as `effort=high`, are removed. Generic ones, such as `results`, are removed
    too, unless that would make any two paths equal.
    """
    without_settings = {
        path: tuple(name for name in path if not path_metadata.encodes_settings(name)) for path in paths
    }
    specific = {
        path: tuple(name for name in names if name.lower() not in path_metadata.GENERIC_DIRECTORIES)
        for path, names in without_settings.items()
    }
    is_distinct = len(set(specific.values())) == len(set(without_settings.values()))
    return specific if is_distinct else without_settings


def _split_file_stem(origin: DirectoryPath) -> tuple[DirectoryPath, str]:
    """Return the directories of `origin` and its file's stem, which is empty for a run that is a directory."""
    if origin and _FILE_SUFFIX.search(origin[-1]):
        return origin[:-1], _FILE_SUFFIX.sub("", origin[-1])
    return origin, ""


def _ends_with_repeat_label(path: DirectoryPath) -> bool:
    """Return whether `path` ends with a repeat label, such as `r01`, `seed_7` or `2`, that is not part of a date."""
    return bool(path and _REPEAT_LABEL.fullmatch(path[-1]) and not _DATE_ENDING.search("/".join(path)))


def _strip_repeat_label(path: DirectoryPath, *, keep_parent: bool = False) -> DirectoryPath:
    """Return `path` without its last component, the repeat label.

    Unless `keep_parent`, a parent that equals the label is removed too. A bare number is kept: in `shots/2/2`, it may
    be the value of a setting.
    """
    is_doubled = path[-2:-1] == path[-1:] and not path[-1].isdigit()
    return path[:-2] if is_doubled and not keep_parent else path[:-1]


def _list_paths(grading: Grading) -> set[DirectoryPath]:
    """Return the paths that identify `grading`: its file, its directory and the directory of its repeats."""
    origin = grading.parsed_run.origin
    directories, _ = _split_file_stem(origin)
    paths = {origin, directories}
    if _ends_with_repeat_label(directories):
        paths |= {directories[:-1], _strip_repeat_label(directories)}
    return paths - {()}


def _parse_typed_path(path: str) -> tuple[DirectoryPath, DirectoryPath]:
    """Return the components of `path` as typed and as an absolute path, in the form of `ParsedRun.origin`."""
    if not path:
        return (), ()
    absolute = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (links are not resolved)
    strip_suffix = path_metadata.strip_archive_suffix
    return tuple(map(strip_suffix, Path(path).parts)), tuple(map(strip_suffix, absolute.parts[1:]))
