"""The steps that commands share: load the input, print the load report and write the result."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import click

import clash_core
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.options import Options, build_context, parse_settings
from clash_core.analysis.results import AnalysisResult, ResultTable
from clash_core.cli.terminal import EXIT_BAD_INPUT, print_messages, write_output
from clash_core.formatting import to_printable
from clash_core.reference.pins import REVISION
from clash_core.rendering.escaping import escape_markdown
from clash_core.rendering.export_metadata import add_metadata_columns, add_metadata_note, build_export_metadata
from clash_core.rendering.progress_bar import show_progress
from clash_core.rendering.tables import RENDERERS, build_records, render_csv, render_json, render_methods_latex
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import load_paths
from clash_core.stats.resampling import SEED
from clash_core.workspace.loading import load_workspaces


def load_collection(paths: Sequence[str], *, should_read_tokens: bool = False) -> RunCollection:
    """Return the runs and specs in `paths` and print the load report. Exit if there are errors and nothing loaded.

    `paths` may include workspace directories. Token usage is read from the logs if `should_read_tokens`.
    """
    with show_progress("Reading", "files") as progress:
        stored, other_paths = load_workspaces(paths, should_read_tokens=should_read_tokens)
        collection = load_paths(
            other_paths,
            should_read_tokens=should_read_tokens,
            progress=progress,
            use_processes=True,
            base_collection=stored,
        )
    load_report = collection.load_report
    print_messages(*load_report.lines(), *(f"Error: {error}" for error in load_report.format_errors()))
    if load_report.errors and not (collection.runs or collection.specs):
        click.get_current_context().exit(EXIT_BAD_INPUT)
    return collection


def load_context(
    paths: Sequence[str],
    options: dict[str, Any],
    prices: Mapping[str, Sequence[float]] | None = None,
    *,
    should_read_tokens: bool = False,
) -> AnalysisContext:
    """Return the analysis context for `paths` under `options`, or for the published models if `paths` is empty.

    `options` are the command's parsed options, and `prices` are by model. `load_collection` reads the paths: it
    prints the load report, and may exit.
    """
    typed_options = cast(Options, options)
    settings = parse_settings(typed_options)  # rejects an invalid option before the slow load
    resolved_options: Options = {**typed_options, "policy": settings.policy, "rounds": settings.rounds}
    collection = load_collection(paths, should_read_tokens=should_read_tokens) if paths else None
    return build_context(collection, resolved_options, prices)


def write_result(
    result: AnalysisResult,
    output_format: str,
    table_key: str | None,
    output: Path | None,
    context: AnalysisContext | None = None,
) -> None:
    """Write `result`, or only its table `table_key`, to `output` or standard output, and print its warnings.

    Every format except "table", the terminal text, also records the settings of `context`, if it is given. CSV
    contains only the first table, and a message names the others.
    """
    tables = [result[table_key]] if table_key else result.tables
    if output_format == "json":
        text = _render_json_result(result, tables, context)
    elif output_format == "csv":
        first, *others = tables
        if others:
            keys = ", ".join(table.key for table in others)
            print_messages(f"CSV contains only one table. To select another, add --table with one of: {keys}.")
        text = render_csv(add_metadata_columns(first, build_export_metadata(context, first)) if context else first)
    else:
        text = _render_document(result, tables, output_format, context)
    write_output(text, output)
    print_messages(*(f"Note: {warning}" for warning in result.warnings))


def exit_if_input_failed(collection: RunCollection) -> None:
    """Exit with code 2 if `collection` has load errors. Commands call this after writing the valid files' results."""
    if collection.load_report.errors:
        print_messages("Error: Some input could not be used, so these results do not include it.")
        click.get_current_context().exit(EXIT_BAD_INPUT)


def _render_json_result(result: AnalysisResult, tables: Sequence[ResultTable], context: AnalysisContext | None) -> str:
    """Return a JSON object with the rows of each of `tables` under its key, and the settings of `context`, if given.

    It also has the keys of `result.metadata`, `answer`, `warnings`, and `notes` by table key.
    """
    content: dict[str, object] = {table.key: build_records(table) for table in tables}
    if context:
        content |= _encode_settings(context)
    content |= result.metadata
    content["answer"] = result.answer
    content["warnings"] = list(result.warnings)
    content["notes"] = {table.key: list(table.notes) for table in tables}
    return render_json(content)


def _encode_settings(context: AnalysisContext) -> dict[str, object]:
    """Return the JSON keys for the policy, method, seed and versions of `context`, and its load errors (`faults`)."""
    policy = context.settings.policy
    return {
        "policy": policy.name,
        "post_hoc": policy.post_hoc,
        "checks_demoted": len(policy.excluded_checks),
        "method": context.settings.method,
        "seed": SEED,
        "version": clash_core.__version__,
        "revision": REVISION,
        "faults": context.collection.load_report.errors,
    }


def _render_document(
    result: AnalysisResult, tables: Sequence[ResultTable], output_format: str, context: AnalysisContext | None
) -> str:
    """Return `tables` as terminal text, Markdown or LaTeX, followed by the methods paragraph of `result`, if any.

    Terminal text starts with the answer and reading guide. In the other formats, `context` adds a metadata note to each
    table.
    """
    introduction = ""
    if output_format == "table":
        introduction = "".join(f"{to_printable(line)}\n\n" for line in (result.answer, result.reading_guide) if line)
    elif context:
        tables = [add_metadata_note(table, build_export_metadata(context, table)) for table in tables]
    body = "\n".join(map(RENDERERS[output_format], tables))
    methods = _render_methods(result, output_format) if "methods" in result.metadata else ""
    return introduction + body + methods


def _render_methods(result: AnalysisResult, output_format: str) -> str:
    """Return the methods paragraph of `result` and its BibTeX entries in `output_format`.

    For "latex", every non-empty line is a comment.
    """
    paragraph = str(result.metadata["methods"])
    bibtex = str(result.metadata["bibtex"])
    if output_format == "latex":  # commented out, so that a paper can include the file as a table
        return textwrap.indent(f"{render_methods_latex(paragraph)}\n{bibtex}", "% ")
    if output_format == "markdown":
        return f"\n{escape_markdown(paragraph)}\n\n```bibtex\n{bibtex}```\n"
    return f"\n{to_printable(paragraph)}\n\n{bibtex}"
