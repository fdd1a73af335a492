"""The `plan` command, which prints the precision, cost and harness commands of a run. It runs nothing."""

from pathlib import Path
from typing import Any

import click

from clash_core.analysis.planning import harness_commands
from clash_core.analysis.planning.harness_commands import HarnessConfig
from clash_core.analysis.planning.sample_plan import (
    DEFAULT_GAIN_POINTS,
    DEFAULT_SIZE,
    PlanRequest,
    SamplePlan,
    build_plan,
)
from clash_core.cli.execution import exit_if_input_failed, load_context, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.terminal import print_messages, write_output
from clash_core.formatting import to_printable
from clash_core.rendering.tables import render_text

_EXAMPLES = shared_options.format_examples(
    "plan --size 150 --split-file sample.txt --provider gemini --model gemini-3.7-flash",
    "plan runs/ --baseline my-agent --price my-agent=1.25,10 --precision 3 --gain 4",
)


@click.command("plan", epilog=_EXAMPLES)
@shared_options.add_paths_argument(required=False)
@click.option("--size", type=int, help=f"Run 60 to 450 rounds, or all 600. The default is {DEFAULT_SIZE}.")
@click.option("--precision", type=float, metavar="POINTS", help="Use the smallest size that reaches ± POINTS.")
@click.option("--seed", type=int, default=0, show_default=True, help="Select the sample order, from 0 to 99.")
@click.option("--split-file", type=shared_options.FILE, help="Write the task ids to this file, one per line.")
@click.option("--provider", type=click.Choice(list(harness_commands.PROVIDERS)), help="Set the harness's provider.")
@click.option("--model", default="", help="Set the provider's model id.")
@click.option(
    "--effort",
    type=click.Choice(harness_commands.EFFORTS),
    default=harness_commands.PAPER_EFFORT,
    show_default=True,
    help="Set the reasoning effort.",
)
@click.option("--out-dir", default="", metavar="DIR", help="Set the harness's output directory, one per run.")
@click.option("--cost-of", default="", metavar="NAME", help="Use the cost of this published model or loaded group.")
@shared_options.price_option
@click.option("--baseline", default="", metavar="GROUP", help="Plan against this group or run.")
@click.option(
    "--gain",
    type=float,
    metavar="POINTS",
    help=f"Compute the repeats that detect this gain over the baseline. The default is {DEFAULT_GAIN_POINTS}.",
)
@shared_options.add_policy_option()
@shared_options.run_edit_options
@shared_options.add_format_option("table", "json")
@shared_options.add_output_option()
def run_plan(paths: shared_options.Paths, output_format: str, output: Path | None, **options: Any) -> None:
    """Plan a run: its rounds, precision, cost and harness commands.

    Runs in each PATH can serve as --baseline or --cost-of. The harness commands are printed, never executed.
    """
    harness = HarnessConfig(
        options.pop("provider") or "", options.pop("model"), options.pop("effort"), options.pop("out_dir")
    )
    request_options = {
        name: options.pop(name) for name in ("size", "precision", "seed", "gain", "cost_of", "split_file")
    }
    request = PlanRequest(**request_options, harness=harness)
    prices = options.pop("prices")
    context = load_context(paths, options, prices, should_read_tokens=bool(prices))
    plan = build_plan(context, request)
    if request.split_file:
        plan.write_split_file(request.split_file)
        print_messages(f"{request.split_file} lists the {plan.size} task ids.")
    if output_format == "json":
        write_result(plan.result, output_format, None, output, context)
    else:
        write_output(_render_plan(plan, harness), output)
        print_messages(*(f"Note: {warning}" for warning in plan.result.warnings))
    exit_if_input_failed(context.collection)


def _render_plan(plan: SamplePlan, harness: HarnessConfig) -> str:
    """Return `plan` as terminal text: its answer, its tables "sizes" and "repeats", and its harness commands.

    The commands follow a note on the credentials that `harness` needs.
    """
    result = plan.result
    blocks = [to_printable(result.answer), result.reading_guide]
    blocks += [render_text(table).rstrip() for table in result.tables if table.key in ("sizes", "repeats")]
    blocks.append(harness.describe_credentials())
    blocks += [f"# {command.title}.\n# {command.note}\n{command.text}" for command in plan.commands]
    return "\n\n".join(blocks) + "\n"
