"""Reads `specs.json`, or any JSON file whose records are task specs."""

from collections.abc import Iterator
from typing import NamedTuple

from clash_core.io.decoding import read_bounded
from clash_core.io.open_file import OpenFile
from clash_core.io.sources import Source
from clash_core.scoring.run import WHOLE_FILE
from clash_core.specs.spec import Spec, read_spec

_SPEC_FILE_NAME = "specs.json"  # recognizing it by name avoids decoding it twice


def can_read(file: OpenFile) -> bool:
    """Return whether `file` is named `specs.json`, or its first record has `task_id` and `ground_truth`."""
    return file.source.name.lower() == _SPEC_FILE_NAME or {"task_id", "ground_truth"} <= file.first_record.keys()


def read_file(file: OpenFile) -> Iterator[SpecFile]:
    """Yield each task spec in `file`."""
    if file.source.name.lower() == _SPEC_FILE_NAME:
        data = read_bounded(file.stream, file.label)
        yield SpecFile(file.source, read_spec(file.source, WHOLE_FILE, data, file.counter))
    else:
        for number, record in file.get_json_records().items:
            yield SpecFile(file.source, read_spec(file.source, number, record, file.counter))


class SpecFile(NamedTuple):
    """A parsed spec and its source file."""

    source: Source
    spec: Spec
