"""Copy the episodes and task specs of an upload into zip archives. No other uploaded file is stored."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from clash_core.io.limits import MB
from clash_core.io.record_locations import get_member_name, is_located_in, visit_source
from clash_core.io.sources import Source
from clash_core.scoring.run import InputFile, ParsedRun, RecordLocation
from clash_core.specs.spec import Spec
from clash_core.workspace.store import Store

EPISODES_SUFFIX = ".episodes.zip"
SPECS_SUFFIX = ".specs.zip"
MAX_IN_MEMORY_BYTES = 20 * MB  # of one upload to a workspace without a store


class _Destination(NamedTuple):
    archive_name: str
    member_name: str


type _Destinations = dict[RecordLocation, list[_Destination]]  # for the records of one input file


def archive_episodes(
    store: Store | None, runs_by_file_id: Mapping[str, ParsedRun], sources: Sequence[Source]
) -> dict[str, ParsedRun]:
    """Copy each run's episodes from `sources` to its own archive, and return the updated runs by file id.

    Their episode locations point into the new archives, which are in memory if `store` is None. `sources` are read a
    second time here, so that loading need not keep the trajectories in memory.
    """
    destinations: dict[InputFile, _Destinations] = defaultdict(lambda: defaultdict(list))
    for file_id, parsed_run in runs_by_file_id.items():
        for input_file, location in _iterate_episode_locations(parsed_run):
            destination = _Destination(file_id + EPISODES_SUFFIX, get_member_name(location))
            destinations[input_file][location].append(destination)
    names = [file_id + EPISODES_SUFFIX for file_id, parsed_run in runs_by_file_id.items() if parsed_run.episodes]
    archives = _write_archives(store, names, sources, destinations, zipfile.ZIP_DEFLATED)
    return {
        file_id: _set_episode_archive(parsed_run, archives.get(file_id + EPISODES_SUFFIX, ""))
        for file_id, parsed_run in runs_by_file_id.items()
    }


def archive_specs(store: Store | None, file_id: str, specs: Sequence[Spec], sources: Sequence[Source]) -> list[Spec]:
    """Copy `specs` from `sources` to the archive `file_id`, and return them with locations in it.

    If `store` is None, the archive is in memory.
    """
    name = file_id + SPECS_SUFFIX
    # Uploaded files may all be called specs.json, so each spec gets a unique record number.
    new_locations = [spec.location._replace(number=number) for number, spec in enumerate(specs)]
    destinations: dict[InputFile, _Destinations] = defaultdict(dict)
    for spec, location in zip(specs, new_locations, strict=True):
        destinations[spec.input][spec.location] = [_Destination(name, get_member_name(location))]
    archives = _write_archives(store, [name], sources, destinations, zipfile.ZIP_STORED)  # images barely compress
    return [
        replace(spec, location=location._replace(archive=archives[name]))
        for spec, location in zip(specs, new_locations, strict=True)
    ]


def _iterate_episode_locations(parsed_run: ParsedRun) -> Iterator[tuple[InputFile, RecordLocation]]:
    """Yield each distinct episode location of `parsed_run` with the input file that contains it."""
    locations_by_file = defaultdict(list)
    for location in dict.fromkeys(parsed_run.episodes.values()):
        locations_by_file[location.file].append(location)
    for input_file in parsed_run.inputs:
        for locations in locations_by_file.values():
            if is_located_in(locations[0], input_file):
                yield from ((input_file, location) for location in locations)


def _set_episode_archive(parsed_run: ParsedRun, archive: str | bytes) -> ParsedRun:
    """Return `parsed_run` with all its episode locations in `archive`, the path or the bytes of a zip file."""
    episodes = {task_id: location._replace(archive=archive) for task_id, location in parsed_run.episodes.items()}
    return replace(parsed_run, episodes=episodes)


def _write_archives(
    store: Store | None,
    names: Sequence[str],
    sources: Sequence[Source],
    destinations: Mapping[InputFile, _Destinations],
    compression: int,
) -> dict[str, str | bytes]:
    """Create the zip archives `names`, and copy the records of `sources` to their `destinations`.

    Return each archive's path in `store` by name, or its bytes if `store` is None.
    """
    buffers = {name: io.BytesIO() for name in names}
    archives: dict[str, zipfile.ZipFile] = {}

    def copy_record(source_destinations: _Destinations, location: RecordLocation, data: bytes) -> None:
        """Write `data`, the record at `location`, to each archive member that `source_destinations` lists for it."""
        for destination in source_destinations[location]:
            archives[destination.archive_name].writestr(destination.member_name, data)

    with ExitStack() as stack:
        for name in names:
            stream = stack.enter_context(store.create_file(name)) if store else buffers[name]
            archives[name] = stack.enter_context(zipfile.ZipFile(stream, "w", compression, compresslevel=1))
        pending = dict(destinations)  # an input that was uploaded twice is copied once
        for source in sources:
            if source_destinations := pending.pop(source.input, None):
                visit_source(source, source_destinations, partial(copy_record, source_destinations))
    return {name: str(store.get_file_path(name)) if store else buffers[name].getvalue() for name in names}
