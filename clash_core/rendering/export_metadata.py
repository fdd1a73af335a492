"""The runs, policy and method behind an exported chart or table, recorded in its content and in its file name."""

import re
from dataclasses import replace
from typing import NamedTuple

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.settings import METHODS
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_list

_MAX_RUNS_IN_FILE_NAME = 2
_MAX_RUNS_IN_CAPTION = 8
_MAX_SLUG_LENGTH = 40
_RUN_NAME_KEYS = ("model", "a", "b")


class ExportMetadata(NamedTuple):
    """The description of one export. An empty field is omitted from the output."""

    runs: tuple[str, ...]
    policy: str  # a built-in policy's name, a custom one's title, or a table's own description
    method: str  # the statistical method: a key of `METHODS`, or a description
    active_options: tuple[str, ...] = ()  # a sentence for each setting that selects rounds or averages repeats

    @property
    def caption(self) -> str:
        """The runs (truncated to `_MAX_RUNS_IN_CAPTION`), policy, method and active options as one line of text."""
        fields = {
            "Runs": format_list(self.runs, _MAX_RUNS_IN_CAPTION),
            "Policy": self.policy.replace("_", " "),
            "Method": METHODS[self.method][0] if self.method in METHODS else self.method,
        }
        sentences = [f"{name}: {value}." for name, value in fields.items() if value]
        return " ".join([*sentences, *self.active_options])

    def build_file_name(self, stem: str, suffix: str) -> str:
        """Return a file name such as "`stem`_alpha+beta+3-more_conservative_clustered.`suffix`", for five runs."""
        run_slugs = list(map(_slugify, self.runs[:_MAX_RUNS_IN_FILE_NAME]))
        if len(self.runs) > _MAX_RUNS_IN_FILE_NAME:
            run_slugs.append(f"{len(self.runs) - _MAX_RUNS_IN_FILE_NAME}-more")
        parts = [stem, "+".join(run_slugs), _slugify(self.policy), _slugify(self.method)]
        return "_".join(filter(None, parts)) + f".{suffix}"


def build_export_metadata(
    context: AnalysisContext, table: ResultTable | None = None, *, includes_runs: bool = True
) -> ExportMetadata:
    """Return the metadata for an export of `table`, or of all runs in `context` if there is no table.

    The table's own runs and policy override those of `context`, and a table of upstream's figures ignores `context`.
    Pass `includes_runs=False` if the export shows no run of `context`: the method and the options are then omitted.
    """
    if table and table.is_upstream:
        return ExportMetadata(("the published models",), table.policy or "as published", "upstream's")
    policy = context.settings.policy
    policy_name = policy.title if policy.post_hoc else policy.name
    run_names, active_options = _get_runs_and_options(context) if includes_runs else ((), ())
    if table:
        run_names = _get_run_names(table) or run_names
        policy_name = table.policy or policy_name
    return ExportMetadata(run_names, policy_name, context.settings.method if includes_runs else "", active_options)


def add_metadata_note(table: ResultTable, metadata: ExportMetadata) -> ResultTable:
    """Return `table` with the caption of `metadata` as its first footnote, and the `active_options` as its last.

    A method or option already in `table.notes` is omitted. If `table.is_pair`, the caption says "A is x and B is y".
    """
    has_method_note = any(isinstance(note, Diagnostic) and note.code == "method" for note in table.notes)
    header = metadata._replace(method="" if has_method_note else metadata.method, active_options=())
    if table.is_pair:
        header = header._replace(runs=(f"A is {table.run_names[0]}", f"B is {table.run_names[1]}"))
    missing_options = [note for note in metadata.active_options if note not in table.notes]
    return replace(table, notes=[header.caption, *table.notes, *missing_options])


def add_metadata_columns(table: ResultTable, metadata: ExportMetadata) -> ResultTable:
    """Return `table` with constant columns for the runs, policy and method of `metadata`, unless it has such columns.

    Their keys are `of_runs`, `policy` and `method`. The `active_options` get no column.
    """
    has_run_column = "model" in table.columns or "a" in table.columns
    values = {
        "of_runs": "" if has_run_column else "; ".join(metadata.runs),
        "policy": metadata.policy,
        "method": metadata.method,
    }
    new_columns = {key: value for key, value in values.items() if value and key not in table.columns}
    return replace(table, columns=to_columns({**table.columns, **new_columns}))


def _get_runs_and_options(context: AnalysisContext) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the run names in rank order and the `active_options`. Both are empty if scoring raises `InputError`."""
    try:
        return tuple(context.matrix.sort_by_rank().names), tuple(context.describe_active_options())
    except InputError:
        return (), ()


def _get_run_names(table: ResultTable) -> tuple[str, ...]:
    """Return the distinct run names in the `_RUN_NAME_KEYS` columns of `table`, or else its `run_names`."""
    names = [name for key in _RUN_NAME_KEYS for name in table.columns.get(key, ())]
    return tuple(dict.fromkeys(names)) or tuple(table.run_names)


def _slugify(text: str) -> str:
    """Return `text` as part of a file name, truncated to `_MAX_SLUG_LENGTH`: "Ann's run_1.5" gives "Anns-run-1.5"."""
    return re.sub(r"[^\w.]+|_", "-", text.replace("'", ""))[:_MAX_SLUG_LENGTH].strip("-.")
