"""The ablation view, which compares each other group (a variant) with the baseline, and the baseline's selector."""

import numpy as np
import streamlit as st

from clash_core.analysis.comparison.ablation import build_ablation
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.context import AnalysisContext
from clash_core.rendering.charts.forest_plot import build_forest_plot
from pages.components import elements, layout
from pages.components.controls import prices
from pages.components.result_warnings import show_warnings
from pages.state import actions, links, url, workspaces
from pages.views import methods

_CONTROL = "baseline"


def render_baseline_select(context: AnalysisContext) -> None:
    """Render a selector that stores the baseline and opens the ablation, if the user has several groups."""
    groups = list(context.collection.groups)
    if len(groups) < 2:
        return
    widget_key = "baseline_group"
    st.session_state[widget_key] = context.baseline_group

    def store_baseline() -> None:
        """Store the selected group as the baseline, or clear it. If a group was stored, open the ablation tab."""
        group = st.session_state[widget_key]
        actions.try_action(_CONTROL, workspaces.get_workspace().set_baseline, group or None)
        if group and actions.did_last_action_succeed():
            url.update_parameters({"compare_view": "ablation"})

    st.selectbox(
        "Baseline",
        ["", *groups],
        format_func=lambda group: group or "None: choose a group for an ablation",
        key=widget_key,
        on_change=store_baseline,
        width=420,
    )
    actions.render_messages(_CONTROL)


def render_ablation(context: AnalysisContext) -> None:
    """Render the forest plot, the table and the methods paragraph of every group against the baseline.

    Each variant links to its comparison with the baseline. Without two groups and a baseline, render only a hint.
    """
    if len(context.collection.groups) < 2:
        layout.render_upload_prompt("An ablation needs two groups of runs: a baseline and a variant.")
        return
    if not context.baseline_group:
        elements.render_message("Choose a baseline above to compare every other group with it.", style="info")
        return
    with elements.show_spinner("Testing every group", len(context.gradings)):
        result = build_ablation(context)
    table = result["runs"]

    def build_pair_url(group: str) -> str:
        """Return the URL of the One pair tab for the baseline and `group`, in the default metric."""
        return links.build_current_url(compare_view="pair", a=context.baseline_group, b=group, metric=None, sort=None)

    has_difference = ~np.isnan(table.columns["difference_min"])
    pair_urls = [
        build_pair_url(group) if is_compared else ""
        for group, is_compared in zip(table.columns["group"], has_difference, strict=True)
    ]
    elements.render_message(result.answer, style="answer")
    elements.render_message(*_describe_sampled_groups(context), style="info")
    with show_warnings(result.warnings):
        caption = "Click a variant's point, or its name in the table, to see what changed against the baseline."
        elements.render_chart(
            build_forest_plot(result), "ablation", caption, get_mark_url=build_pair_url, source_table=table
        )
        elements.render_table(table, show_title=False, key_prefix="ablation_", cell_urls={"model": pair_urls})
    if any(run.usage for run in context.collection.runs):
        elements.render_expander(
            "Token prices, for costs", "prices", lambda: prices.render_price_inputs(context.collection)
        )
    methods.render_methods(result)


def _describe_sampled_groups(context: AnalysisContext) -> list[str]:
    """Return the `compare_pair` answer for the baseline and each variant that is a sample, in rank order.

    It estimates the difference that full runs would show. Variants of another corpus than the baseline's are omitted.
    """
    context = context.replace_settings(average_repeats=True)  # rows then have their groups' names, as in the table
    matrix = context.matrix.sort_by_rank()
    baseline = context.baseline_group
    has_same_corpus = matrix.corpus == matrix.corpus[matrix.find_row(baseline)]
    groups = matrix.groups[matrix.is_sample & has_same_corpus & (matrix.groups != baseline)]
    return [compare_pair(context, baseline, group, baseline=baseline).answer for group in groups]
