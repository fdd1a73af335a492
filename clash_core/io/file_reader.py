"""Opens a source and any archives in it, and passes each file to a parser."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, cast

from clash_core.errors import Diagnostic, InputError, LimitError, UnrecognizedFileError
from clash_core.io import archives, limits
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.open_file import OpenFile
from clash_core.io.sources import BUFFER_BYTES, WORKSPACE_FILE, WORKSPACE_SKIP_REASON, Source
from clash_core.io.tabular import workbook

_VERDICT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".txt", ".summary", ".parquet")
_DATA_SUFFIXES = (*_VERDICT_SUFFIXES, *workbook.SUFFIXES, *workbook.UNSUPPORTED_SUFFIXES, *archives.SUFFIXES)


class _SkipReason(NamedTuple):
    code: str
    description: str


_SYSTEM_FILE = _SkipReason("system_file", "a hidden or system file")
_BACKUP_FILE = _SkipReason("backup_file", "a backup copy")
_SKIP_REASON_BY_NAME = {
    "visualize.html": _SkipReason("episode_visualization", "a second copy of the episodes"),
    "scenario.json": _SkipReason("scenario_package", "a scenario package, which contains no verdicts"),
    **dict.fromkeys(("thumbs.db", "desktop.ini"), _SYSTEM_FILE),
}
_SKIP_REASON_BY_SUFFIX = {  # not applied to a file that the user named
    **dict.fromkeys(
        (".md", ".rst", ".tex", ".html", ".py", ".ipynb", ".sh"), _SkipReason("prose_or_code", "prose or code")
    ),
    **dict.fromkeys((".bak", ".old", ".orig", ".tmp"), _BACKUP_FILE),
}


@dataclass
class FileReader[T]:
    """Applies `read_file` to each file of a source, and records errors and skipped files in `load_report`.

    `on_file` is called before each file or archive member. One that `should_read` rejects is omitted from the report.
    With `should_read_tokens`, `read_file` is asked to parse the token usage in interaction logs.
    """

    counter: ResourceCounter
    read_file: Callable[[OpenFile], list[T]]
    should_read_tokens: bool = False
    on_file: Callable[[], None] = lambda: None
    should_read: Callable[[Source], bool] = lambda _: True
    load_report: LoadReport = field(default_factory=LoadReport)

    def read(self, source: Source) -> list[T]:
        """Return the items parsed from `source`. Errors go to `load_report`, except that `LimitError` is raised.

        An unreadable file gives no items. Nor does a corrupt archive, since all its members are unreliable.
        """
        try:
            return self._read_source(source, depth=0)
        except archives.CORRUPTION_ERRORS as error:
            message = f"{source.label} is corrupt or truncated ({error}). Create or download it again."
            self.load_report.errors.append(Diagnostic("corrupt_archive", message, source.label))
        except OSError as error:
            message = f"{source.label} cannot be read: {error.strerror or error}."
            self.load_report.errors.append(Diagnostic("unreadable_file", message, source.label))
        return []

    def _read_source(self, source: Source, depth: int) -> list[T]:
        """Return the items parsed from `source`, which is nested in `depth` archives.

        An excluded, empty or invalid file gives no items. Any `InputError` but `LimitError` goes to `load_report`.
        """
        self.on_file()
        if not self.should_read(source):
            return []
        if reason := _get_skip_reason(source):
            self.load_report.skip_file(reason.code, reason.description, source.label)
            return []
        try:
            with source.open() as raw:
                stream = raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(cast(Any, raw), BUFFER_BYTES)
                head = stream.peek(BUFFER_BYTES)[:BUFFER_BYTES]
                is_archive = _is_data_expected(source) and bool(archives.detect_archive_format(head))
                if is_archive and not workbook.is_workbook(source, head):
                    return self._read_archive(source, stream, head, depth)
                if not head:
                    raise UnrecognizedFileError(f"{source.label}: the file is empty.", "empty_file", source.label)
                # pandas gives a text member the suffix of its archive.
                if source.suffix in archives.SUFFIXES and (not depth or b"\0" in head):
                    raise InputError(
                        f"{source.label} is corrupt, or does not match its extension. Create it again.",
                        "corrupt_archive",
                        source.label,
                    )
                file = OpenFile(source, stream, head, self.counter, LoadReport(files_read=1), self.should_read_tokens)
                items = self.read_file(file)
        except LimitError:
            raise
        except InputError as error:
            self._record_failure(source, error)
            return []
        self.load_report.merge(file.load_report)
        return items

    def _record_failure(self, source: Source, error: InputError) -> None:
        """Add `source`, whose read raised `error`, to `load_report` as an error or as a skipped file.

        It is an error if the user named the file, or if it has both a data suffix and a recognized format.
        """
        is_recognized = not isinstance(error, UnrecognizedFileError)
        if source.is_explicit or (_is_data_expected(source) and is_recognized):
            self.load_report.errors.append(error.diagnostic)
        elif _is_data_expected(source) or is_recognized:
            self.load_report.skipped_files.append(error.diagnostic)
        else:
            self.load_report.skip_file("unsupported_file_type", "not a file type that contains verdicts", source.label)

    def _read_archive(self, source: Source, stream: IO[bytes], head: bytes, depth: int) -> list[T]:
        """Return the items parsed from all members of the archive `source`, which is nested in `depth` others.

        `head` is the first bytes of `stream`. Raise `InputError` if archives or directories are nested too deeply.
        """
        archive_format = archives.detect_archive_format(head)
        is_compressed_tar = archive_format == "tar" and source.label.lower().endswith(archives.COMPRESSED_SUFFIXES)
        member_depth = depth if is_compressed_tar else depth + 1  # a tar.gz counts as one level
        if member_depth > limits.ARCHIVE_DEPTH:
            raise InputError(
                f"{source.label}: archive nesting exceeds the limit of {limits.ARCHIVE_DEPTH}. Unpack one.",
                "archive_too_deep",
                source.label,
            )
        max_directory_depth = 2 * limits.DIRECTORY_DEPTH
        if len(source.directory) - source.root_depth > max_directory_depth:
            raise InputError(
                f"{source.label}: directory nesting, summed over the enclosing archives, exceeds the limit of "
                f"{max_directory_depth} levels. Unpack one archive.",
                "archive_too_deep",
                source.label,
            )
        members = archives.iterate_members(archive_format, source, stream, self.counter)
        return [item for member in members for item in self._read_source(member, member_depth)]


def _is_data_expected(source: Source) -> bool:
    """Return whether the user named `source`, or it has the suffix of a verdict file, workbook or archive."""
    return source.is_explicit or source.suffix in _DATA_SUFFIXES


def _get_skip_reason(source: Source) -> _SkipReason | None:
    """Return why the path of `source` excludes it from loading, or None if it is to be read.

    Hidden, system, workspace and known non-verdict files are always skipped. Prose, code and backup copies are skipped
    unless the user named the file.
    """
    relative_path = (*source.directory[source.root_depth + 1 :], source.name)
    if source.name.startswith("~$") or any(map(_is_hidden, relative_path)):
        return _SYSTEM_FILE
    if WORKSPACE_FILE.fullmatch(source.name) and source.directory[-1:] == ("files",):
        return _SkipReason("workspace_file", WORKSPACE_SKIP_REASON)
    if reason := _SKIP_REASON_BY_NAME.get(source.name.lower()):
        return reason
    if source.is_explicit:
        return None
    if reason := _SKIP_REASON_BY_SUFFIX.get(source.suffix):
        return reason
    is_rotated = source.suffix not in _DATA_SUFFIXES and source.stem.lower().endswith(_VERDICT_SUFFIXES)  # runs.jsonl.1
    return _BACKUP_FILE if is_rotated or source.name.endswith("~") else None


def _is_hidden(name: str) -> bool:
    """Return whether the path component `name` is a dotfile or macOS's `__MACOSX` directory."""
    return name == "__MACOSX" or (name.startswith(".") and not name.startswith(".."))
