"""Reads episodes and specs again from their locations, one at a time, so that none stays in memory."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import accumulate

from clash_core.errors import InputError
from clash_core.io.archives import CORRUPTION_ERRORS
from clash_core.io.decoding import read_bounded
from clash_core.io.file_reader import FileReader
from clash_core.io.json_records import Record
from clash_core.io.limits import ResourceCounter
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import ParsedItem
from clash_core.io.sources import Source, build_local_source, is_file_unchanged
from clash_core.scoring.run import WHOLE_FILE, InputFile, RecordLocation

type RecordVisitor = Callable[[RecordLocation, bytes], None]


class _StopError(Exception):
    """Ends reading. It passes through `FileReader`, which would report a callback's error as an error of the file."""


def get_member_name(location: RecordLocation) -> str:
    """Return the name under which a workspace's zip stores the record at `location`."""
    return json.dumps([location.file[-1000:].replace("/", "|"), location.number])


def is_located_in(location: RecordLocation, input_file: InputFile) -> bool:
    """Return whether `location` is in `input_file`, or in one of its archive members."""
    return f"{location.file}/".startswith(f"{input_file.name}/")


def read_record(location: RecordLocation, inputs: Collection[InputFile]) -> bytes:
    """Return the bytes of the record at `location`, which is in one of `inputs` or in a workspace.

    Raise `InputError` if its file is missing, has changed or was not stored.
    """
    records: list[bytes] = []
    visit_records([location], inputs, lambda _, data: records.append(data))
    return records[0]


def visit_records(locations: Iterable[RecordLocation], inputs: Collection[InputFile], visit: RecordVisitor) -> None:
    """Call `visit(location, data)` once for each distinct one of `locations`, grouped by file and not in order.

    A record is read from its workspace zip if it has one, and otherwise from its file among `inputs`. Raise
    `InputError` if a file is missing, has changed or was not stored.
    """
    inputs_by_name = {input_file.name: input_file for input_file in inputs}
    locations_by_container = defaultdict[str | bytes | InputFile, list[RecordLocation]](list)
    for location in dict.fromkeys(locations):
        input_file = next(
            filter(None, map(inputs_by_name.get, _list_path_prefixes(location.file))), InputFile(location.file)
        )
        locations_by_container[location.archive or input_file].append(location)
    for container, file_locations in locations_by_container.items():
        if not isinstance(container, InputFile):
            _visit_stored_archive(container, file_locations, visit)
        elif not container.path:
            file = file_locations[0].file
            message = f"Only the verdicts and checks of {file} were stored. Load it again, or serve it."
            raise InputError(message, "records_not_stored", file)
        else:
            _visit_local_file(container, file_locations, visit)


def visit_source(source: Source, locations: Collection[RecordLocation], visit: RecordVisitor) -> bool:
    """Call `visit` for each of `locations` in `source`, and return whether all were found. Stop after the last.

    An exception from `visit` stops the reading, and propagates.
    """
    pending: dict[str, dict[int, RecordLocation]] = defaultdict(dict)
    for location in locations:
        pending[location.file][location.number] = location
    path_prefixes = {path for file in pending for path in _list_path_prefixes(file)}
    errors: list[Exception] = []

    def visit_file(file: OpenFile) -> list[ParsedItem]:
        """Visit the locations in `file`, remove them from `pending`, and return no items.

        An exception from `visit` is appended to `errors`. Raise `_StopError` after one, or once `pending` is empty.
        """
        file_locations = pending.get(file.label, {})
        records: Iterable[Record] = ()
        if WHOLE_FILE in file_locations:
            records = [(WHOLE_FILE, read_bounded(file.stream, file.label))]
        elif file_locations and file.records:
            records = file.records.items
        for number, data in records:
            if location := file_locations.pop(number, None):
                try:
                    visit(location, bytes(data))
                except Exception as error:
                    errors.append(error)
            if errors or not file_locations:
                break
        if errors or not any(pending.values()):
            raise _StopError
        return []

    with suppress(_StopError):
        FileReader(
            ResourceCounter(), read_file=visit_file, should_read=lambda member: member.label in path_prefixes
        ).read(source)
    if errors:
        raise errors[0]
    return not any(pending.values())


def _list_path_prefixes(file: str) -> list[str]:
    """Return "a", "a/b" and "a/b/c" for the `file` "a/b/c"."""
    return list(accumulate(file.split("/"), lambda parent, name: f"{parent}/{name}"))


def _visit_local_file(input_file: InputFile, locations: list[RecordLocation], visit: RecordVisitor) -> None:
    """Call `visit` for each of `locations`. Raise `InputError` if `input_file` has changed or lacks one of them."""
    source = build_local_source(input_file, input_file.path.count("/") - 1, is_explicit=True)
    if not (is_file_unchanged(input_file) and visit_source(source, locations, visit) and is_file_unchanged(input_file)):
        raise InputError(
            f"{locations[0].file} is no longer on disk as it was read. Load it again.",
            "file_changed",
            locations[0].file,
        )


def _visit_stored_archive(path_or_data: str | bytes, locations: list[RecordLocation], visit: RecordVisitor) -> None:
    """Call `visit` for each of `locations` in a workspace's zip, given as a path or as bytes.

    Raise `InputError` if the zip or a member is missing or corrupt.
    """
    missing_error = InputError(
        f"The workspace's copy of {locations[0].file} is corrupt or missing. Load it again.",
        "stored_copy_missing",
        locations[0].file,
    )
    try:
        archive = zipfile.ZipFile(path_or_data if isinstance(path_or_data, str) else io.BytesIO(path_or_data))
    except OSError, zipfile.BadZipFile:
        raise missing_error from None
    with archive:
        for location in locations:
            try:
                data = archive.read(get_member_name(location))
            except (OSError, KeyError, *CORRUPTION_ERRORS):
                raise missing_error from None
            visit(location, data)
