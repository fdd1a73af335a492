"""The load report: what a load read, and every file, line and row that it did not use."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_list, truncate_messages

_MAX_LINES_PER_SECTION = 10  # of notes, and of reasons for skipping files


@dataclass
class LoadReport:
    """The counts and diagnostics of one load. `errors` lists those of the files that failed to load."""

    files_read: int = 0
    run_count: int = 0
    spec_count: int = 0
    superseded_count: int = 0  # episodes that a later retry of the same round replaced
    skipped_files: list[Diagnostic] = field(default_factory=list)  # each message names its file
    unreadable_lines: list[str] = field(default_factory=list)  # locations
    ignored_rows: list[str] = field(default_factory=list)  # locations of rows that contain no verdict
    duplicates: list[str] = field(default_factory=list)  # names of the runs and specs that were loaded more than once
    notes: list[Diagnostic] = field(default_factory=list)  # non-fatal messages, such as that a spec was replaced
    errors: list[Diagnostic] = field(default_factory=list)
    input_paths: list[str] = field(default_factory=list)  # as the user typed them

    def skip_file(self, code: str, reason: str, location: str) -> None:
        """Record that the file at `location` was skipped. `reason` is a phrase, such as "a backup copy"."""
        self.skipped_files.append(Diagnostic(code, f"{location}: {reason}.", location))

    def merge(self, other: LoadReport) -> None:
        """Add the counts and lists of `other` to this report."""
        for name, value in vars(other).items():
            vars(self)[name] += value

    def filter_locations(self, files: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return the locations of the unreadable lines and of the ignored rows in `files` or their archive members."""
        prefixes = tuple(f"{file}{separator}" for file in files for separator in ",/")
        unreadable_lines = [location for location in self.unreadable_lines if location.startswith(prefixes)]
        ignored_rows = [location for location in self.ignored_rows if location.startswith(prefixes)]
        return unreadable_lines, ignored_rows

    def lines(self) -> list[str]:
        """Return the report as sentences: totals, notes, and what was superseded, duplicated, unreadable or skipped.

        Long lists are truncated. `errors` are omitted: `format_errors` returns those.
        """
        lines = [self._format_totals(), *truncate_messages(self.notes, _MAX_LINES_PER_SECTION, "note")]
        if self.superseded_count:
            lines.append(f"A later retry superseded {format_count(self.superseded_count, 'episode')}.")
        if self.duplicates:
            lines.append(f"Loaded more than once, and shown once: {format_list(self.duplicates, 5)}.")
        if self.unreadable_lines:
            line_count = format_count(len(self.unreadable_lines), "line")
            lines.append(f"{line_count} could not be read, and may be truncated: {format_list(self.unreadable_lines)}.")
        if self.ignored_rows:
            row_count = format_count(len(self.ignored_rows), "row")
            lines.append(f"Ignored {row_count} with no verdict of a round: {format_list(self.ignored_rows)}.")
        return lines + self._format_skipped_files()

    def format_errors(self, max_count: int = 10) -> list[str]:
        """Return the first `max_count` errors, and then a count of any others."""
        return truncate_messages(self.errors, max_count, "error")

    def _format_totals(self) -> str:
        """Return a sentence with the numbers of files, new runs and task specs that were read."""
        totals = []
        if self.run_count:
            totals.append(format_count(self.run_count, "run"))
        if self.spec_count:
            totals.append(format_count(self.spec_count, "task spec"))
        return f"Read {format_count(self.files_read, 'file')}: {format_list(totals) or 'no new run'}."

    def _format_skipped_files(self) -> list[str]:
        """Return a line for each diagnostic code, with the first file's message and a few other files' names.

        After `_MAX_LINES_PER_SECTION` codes, a last line gives the total number of skipped files.
        """
        skipped_by_code = defaultdict(list)
        for skipped in self.skipped_files:
            skipped_by_code[skipped.code].append(skipped)
        lines = []
        for first, *others in list(skipped_by_code.values())[:_MAX_LINES_PER_SECTION]:
            line = f"Skipped: {first}"
            if others:
                line += f" Skipped for the same reason: {format_list([skipped.location for skipped in others])}."
            lines.append(line)
        if len(skipped_by_code) > _MAX_LINES_PER_SECTION:
            lines.append(f"{format_count(len(self.skipped_files), 'file')} were skipped in total.")
        return lines
