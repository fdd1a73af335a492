"""Skips the files that upstream's other scripts write beside a run. They have task ids but no episodes."""

from collections.abc import Collection

from clash_core.errors import Diagnostic
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import ParsedItem

_STEP_RECORDS = Diagnostic("step_records", "one row per step, not episodes")
_REJUDGE_RECORDS = Diagnostic("rejudge_working_file", "a working file of upstream's rejudge scripts")


def get_skip_reason(keys: Collection[str]) -> Diagnostic | None:
    """Return a skip reason if `keys` describe one agent step or come from upstream's rejudge scripts, else None.

    A record with `metadata` or `trajectory` is never skipped, even if it has a custom key such as `step`.
    """
    if "metadata" in keys or "trajectory" in keys:
        return None
    if "slug" in keys and ("pair_id" in keys or "recorded_success" in keys):
        return _REJUDGE_RECORDS
    has_step = "step" in keys or "step_index" in keys
    if has_step and "check_index" not in keys:
        return _STEP_RECORDS
    return None


def can_read(file: OpenFile) -> bool:
    """Return whether `file` is auxiliary, by its first record or its name. An interaction log never is."""
    if "record_type" in file.first_record:
        return False
    return get_skip_reason(file.first_record) is not None or file.source.name == "sft_commands.jsonl"


def read_file(file: OpenFile) -> list[ParsedItem]:
    """Record `file` in its load report as skipped instead of read, and return no items."""
    reason = get_skip_reason(file.first_record) or _STEP_RECORDS
    file.load_report.files_read = 0
    file.load_report.skip_file(reason.code, reason.message, file.label)
    return []
