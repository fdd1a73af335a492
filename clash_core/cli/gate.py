"""The `gate` command, which tests for a regression in CI."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.gate import regression
from clash_core.analysis.gate.decision import GateOutcome
from clash_core.analysis.options import Options, apply_run_edits, parse_settings
from clash_core.cli.execution import load_collection, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.terminal import write_output
from clash_core.errors import InputError
from clash_core.rendering.escaping import escape_markdown
from clash_core.rendering.export_metadata import build_export_metadata
from clash_core.rendering.tables import render_markdown
from clash_core.runs.collection import RunCollection

_MAX_COMMENT_ROWS = 10  # a longer table is only summarized, unless the outcome is unknown


@click.command(
    "gate",
    epilog=shared_options.format_examples(
        "gate tonight/ --baseline main/ --max-drop 1", "gate runs/ --baseline baseline --run verify-first"
    ),
)
@click.argument("new")
@click.option(
    "--baseline",
    required=True,
    metavar="OLD",
    help="Compare against the run or repeats at this path. If there is no such path, against this group of NEW.",
)
@click.option("--run", "run_name", default="", metavar="NAME", help="Test this group or run, if NEW has several.")
@click.option(
    "--max-drop",
    type=float,
    default=0,
    show_default=True,
    metavar="POINTS",
    help="Allow the Pass Rate to drop by this many percentage points.",
)
@shared_options.add_policy_option()
@shared_options.rounds_option
@shared_options.run_edit_options
@shared_options.add_format_option("markdown", "json")
@shared_options.add_output_option()
def run_gate(
    new: str, baseline: str, run_name: str, max_drop: float, output_format: str, output: Path | None, **options: Any
) -> None:
    """Test a new run for a regression against its baseline, for use in CI.

    NEW is the path of the new runs. The exit code is 0 for a pass, 1 for a regression and 2 for an unknown outcome
    or an error.
    """
    if not 0 <= max_drop <= 100:
        raise click.BadParameter(f"Expected percentage points from 0 to 100, got {max_drop}.", param_hint="--max-drop")
    typed_options = cast(Options, options)
    settings = parse_settings(typed_options)
    new_runs = _load_without_errors(new, typed_options)
    if Path(baseline).expanduser().exists():
        # The options that name runs refer to those of NEW.
        baseline_runs = _load_without_errors(baseline, {"trust_indices": options["trust_indices"]})
        old_name = ""
    else:
        baseline_runs = new_runs
        old_name = baseline
    result, context = regression.run_gate(
        new_runs, baseline_runs, settings, max_drop / 100, new_name=run_name, old_name=old_name
    )
    if output_format == "json":
        write_result(result, output_format, None, output, context)
    else:
        write_output(_render_comment(result, context), output)
    click.get_current_context().exit(regression.EXIT_CODES[cast(GateOutcome, result.metadata["outcome"])])


def _load_without_errors(path: str, options: Options) -> RunCollection:
    """Return the runs at `path`, with the renames, groups, joins and `trust_indices` of `options` applied.

    The load report is printed. If a file fails to load, raise `InputError`, or exit with code 2 if nothing loaded.
    """
    collection = apply_run_edits(load_collection([path]), options)
    if collection.load_report.errors:
        message = f"Some input in {path} could not be used, so the gate has no outcome."
        raise InputError(message, "incomplete_input", path)
    return collection


def _render_comment(result: regression.GateResult, context: AnalysisContext) -> str:
    """Return `result` as Markdown for a pull request comment, starting with the gate's outcome in bold.

    A table with more than `_MAX_COMMENT_ROWS` rows is only summarized, unless the outcome is unknown.
    """
    paragraphs = [f"**{escape_markdown(result.verdict)}** {escape_markdown(result.explanation)}"]
    paragraphs += [escape_markdown(table.summary) for table in result.tables]
    paragraphs.append(escape_markdown(result.reading_guide))
    for table in result.tables:
        if table.row_count and (table.row_count <= _MAX_COMMENT_ROWS or result.metadata["outcome"] == "unknown"):
            paragraphs.append(render_markdown(replace(table, notes=(), summary="")).strip())
    paragraphs += map(escape_markdown, result.warnings)
    paragraphs.append(escape_markdown(build_export_metadata(context).caption))
    return "\n\n".join(filter(None, paragraphs)) + "\n"
