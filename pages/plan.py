"""The Plan page: the precision, cost, split file and harness commands of a run, before it is paid for.

The split file lists a sample's task ids for the harness. A gain is a rise in Pass Rate, in percentage points.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.planning import costs, harness_commands
from clash_core.analysis.planning.harness_commands import HarnessConfig, ShellCommand
from clash_core.analysis.planning.sample_plan import (
    DEFAULT_GAIN_POINTS,
    DEFAULT_SIZE,
    PlanRequest,
    SamplePlan,
    build_plan,
    list_v8_groups,
)
from clash_core.reference.sample_order import SEED_COUNT
from clash_core.rendering.charts.precision_chart import build_precision_chart
from pages.components import elements, exports, layout
from pages.components.controls import prices
from pages.state import url

TARGET_TITLES = {"size": "Size", "precision": "Precision"}
DEFAULT_PRECISION_POINTS = 3.0
AUTOMATIC_COST = "Automatic"  # also a value of the URL parameter `cost_of`


def render_page(context: AnalysisContext) -> None:
    """Render the plan's inputs, its precision and cost, its harness commands, and the repeats needed.

    The loaded v8 runs of `context` supply a baseline and token counts. If there are any, the price inputs are
    rendered too, unless the cost of a published model is selected.
    """
    group_names = list_v8_groups(context)
    with st.container(horizontal=True):
        size, precision = render_target_inputs()
        seed = url.render_bounded_input("Sample seed", "plan_seed", 0, 0, SEED_COUNT - 1, step=1)
        baseline = render_baseline_select(context, group_names)
        cost_choices = list(dict.fromkeys([AUTOMATIC_COST, *group_names, *costs.get_published_costs()]))
        cost_of = url.render_select("Cost of", "cost_of", cost_choices)
    context = context.replace_settings(baseline=baseline)
    if group_names and cost_of in (AUTOMATIC_COST, *group_names):
        priced_group = baseline if cost_of == AUTOMATIC_COST else cost_of
        priced_model = context.groups[priced_group][0].run.config.model
        run_prices = prices.render_price_inputs(context.collection, default_model=priced_model)
        context = context.replace_settings(prices=run_prices)
    request = PlanRequest(size, precision, seed, cost_of="" if cost_of == AUTOMATIC_COST else cost_of)

    plan = build_plan(context, request)
    render_precision(plan)
    elements.render_heading("Run it")
    with layout.show_errors():
        render_harness_commands(plan, seed)
    elements.render_heading("Repeats needed to detect a gain")
    if baseline:
        render_required_repeats(context, request)
    else:
        layout.render_upload_prompt("Load a v8 run as the baseline to see how many repeats detect a gain over it.")


def render_target_inputs() -> tuple[int | None, float | None]:
    """Render the choice between a sample size and a target precision.

    Return (size in rounds, interval half-width in points), with None for the one not chosen.
    """
    if url.render_segments("Plan by", "plan_by", TARGET_TITLES) == "size":
        return url.render_bounded_input("Rounds", "plan_size", DEFAULT_SIZE, 1, costs.FULL_SIZE, step=10), None
    return None, url.render_bounded_input("± points", "precision", DEFAULT_PRECISION_POINTS, 0.1, 100.0, step=0.5)


def render_baseline_select(context: AnalysisContext, group_names: list[str]) -> str:
    """Render the select of a baseline among `group_names`, and return it. With no group, return an empty string."""
    if not group_names:
        return ""
    default = context.baseline_group if context.baseline_group in group_names else None
    return url.render_select("Baseline", "baseline", group_names, default=default, lenient=True)


def render_precision(plan: SamplePlan) -> None:
    """Render the expected precision and the cost of `plan`, beside those of other sizes."""
    result = plan.result
    elements.render_message(result.answer, style="answer")
    elements.render_warnings(plan.design_warnings)
    elements.render_chart(build_precision_chart(plan), "precision", result.reading_guide, source_table=result["sizes"])
    elements.render_table(result["sizes"])


def render_harness_commands(plan: SamplePlan, seed: int) -> None:
    """Render the harness inputs, the download of the split file, and the commands that run `plan`.

    `seed` is the random seed of its sample. A full run has no split file.
    """
    with st.container(horizontal=True):
        provider = url.render_select("Provider", "provider", list(harness_commands.PROVIDERS))
        model = url.render_text_input("Model id", "model_id", "gemini-3.7-flash")
        effort = url.render_select("Effort", "effort", harness_commands.EFFORTS, default=harness_commands.PAPER_EFFORT)
        default_directory = HarnessConfig(provider, model.strip(), effort).get_output_directory(seed)
        output_directory = url.render_text_input("Output directory", "out_dir", default_directory)
    harness = HarnessConfig(provider, model.strip(), effort, output_directory.strip())
    elements.render_warnings(harness.get_warnings())
    split_file = None
    if plan.size < costs.FULL_SIZE:
        split_file = Path(f"{harness_commands.get_split_name(plan.size, seed)}.txt")
        exports.render_download_button("Split file", plan.encode_split_file, split_file.name, "primary")
        elements.render_message(f"Save {split_file} in the harness's directory.", style="note")
    elements.render_message(harness.describe_credentials(), style="note")
    first_command, *other_commands = harness_commands.build_commands(harness, plan.size, seed, split_file)
    render_command(first_command)
    for command in other_commands:
        elements.render_expander(command.title, command.key, partial(render_command, command))


def render_command(command: ShellCommand) -> None:
    """Render the note of `command`, and its text with a copy button."""
    elements.render_message(command.note)
    st.code(command.text, language=None)


def render_required_repeats(context: AnalysisContext, request: PlanRequest) -> None:
    """Render the gain input, and how many repeats of `request` detect that gain over the baseline."""
    gain = url.render_bounded_input("Gain, points", "plan_gain", float(DEFAULT_GAIN_POINTS), 0.1, 100.0, step=0.5)
    for table in build_plan(context, replace(request, gain=gain)).result.tables:
        if table.key == "repeats":
            elements.render_table(table, show_title=False)


layout.run_page("Plan", "How little can I run, and what will it cost?", render_page)
