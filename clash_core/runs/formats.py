"""The registry of input formats. The first format in `FORMATS` that can read a file parses it."""

from collections.abc import Iterable
from typing import Protocol

from clash_core.io.harness import auxiliary_files, episodes, interaction_log, single_task, summary
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import ParsedItem
from clash_core.io.tabular import delimited, json_table, parquet, workbook
from clash_core.specs import spec_file
from clash_core.specs.spec_file import SpecFile

type LoadedItem = ParsedItem | SpecFile


class Format(Protocol):
    """The interface of a module that reads one input format."""

    def can_read(self, file: OpenFile) -> bool:
        """Return whether `file` has this format."""

    def read_file(self, file: OpenFile) -> Iterable[LoadedItem]:
        """Return the items in `file`."""


FORMATS: tuple[Format, ...] = (
    workbook,
    parquet,
    summary,
    spec_file,
    auxiliary_files,
    interaction_log,
    single_task,
    episodes,
    json_table,
    delimited,
)


def parse_file(file: OpenFile) -> list[LoadedItem]:
    """Return the items in `file`, as parsed by the first format that can read it."""
    file_format = next(candidate for candidate in FORMATS if candidate.can_read(file))
    return list(file_format.read_file(file))
