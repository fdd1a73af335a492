"""Reads a run's `.summary` file, the only harness file that names its judge."""

import re

from clash_core.errors import UnrecognizedFileError
from clash_core.io.decoding import decode_uniform_text, read_bounded
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import RunSummary, SummaryTotals
from clash_core.io.schema import cell_parsers

_MODEL_LINE_TEMPLATE = r"^{} *: *\S* / (.+?)(?: {{2,}}History :.*)?$"  # "<key>: <route> / <model>"
_TASKS_LINE = r"^Tasks *: *(\d{1,9})/(\d{1,9}) passed"
_MEAN_SCORE = r"^Tasks *:.* avg_score=([01]\.\d{4})$"
_SCENARIO_TABLE = r"^By hard scenario:\n((?:.+\n?)*)"  # up to the next blank line
_SCENARIO_ROW = r"^(\S+) +(\d{1,9})/(\d{1,9}) +TGC=\d+% +avg=([01]\.\d{3})$"
_MAX_TEXT_LENGTH = 10_000
_MAX_LINE_LENGTH = 1000


def can_read(file: OpenFile) -> bool:
    """Return whether `file` has the suffix of a run summary."""
    return file.source.suffix == ".summary"


def read_file(file: OpenFile) -> list[RunSummary]:
    """Return a list of one `RunSummary`: the model, the judge, and the totals of the run and of each scenario.

    Only the first `_MAX_TEXT_LENGTH` characters of `file` are parsed, so later scenarios are omitted. Raise
    `UnrecognizedFileError` if it has no `Agent`, `LLM` or `Tasks` line.
    """
    lines = decode_uniform_text(read_bounded(file.stream, file.label), file.label)[:_MAX_TEXT_LENGTH].splitlines()
    text = "\n".join(line.strip()[:_MAX_LINE_LENGTH] for line in lines)
    if not re.search(r"^(Agent|LLM|Tasks) *:", text, re.MULTILINE):
        raise UnrecognizedFileError(f"{file.label}: not a summary of the harness.", "not_a_summary", file.label)
    model = _find_model_name(text, "LLM", file.label)
    judge = _find_model_name(text, "Judge", file.label)
    match = re.search(_TASKS_LINE, text, re.MULTILINE)
    passed_count = int(match[1]) if match else None
    task_count = int(match[2]) if match else None
    score_match = re.search(_MEAN_SCORE, text, re.MULTILINE)
    mean_score = float(score_match[1]) if score_match else None
    return [RunSummary(file.source, model, judge, passed_count, task_count, mean_score, _parse_scenario_table(text))]


def _parse_scenario_table(text: str) -> dict[str, SummaryTotals]:
    """Return the rows of the scenario table in `text` by scenario, or {} if it has none."""
    table = re.search(_SCENARIO_TABLE, text, re.MULTILINE)
    rows = re.findall(_SCENARIO_ROW, table[1], re.MULTILINE) if table else []
    return {name: SummaryTotals(int(passed), int(total), float(mean)) for name, passed, total, mean in rows}


def _find_model_name(text: str, key: str, location: str) -> str:
    """Return the model in the line "`key`: ROUTE / MODEL" of `text`, or "" if there is none.

    An invalid name raises `InputError`, naming `location`.
    """
    match = re.search(_MODEL_LINE_TEMPLATE.format(key), text, re.MULTILINE)
    return cell_parsers.parse_cell(cell_parsers.parse_name, match[1], location, "model") if match else ""
