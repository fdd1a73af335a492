"""The Compare page: the ablation (each group against the baseline), ranks and significance tests."""

from functools import partial

import streamlit as st

from clash_core.analysis.comparison import rankings
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.scores import paper
from clash_core.analysis.settings import METRIC_TITLES, Metric
from clash_core.rendering.charts import result_charts
from pages.components import dataset_downloads, elements, layout
from pages.components.controls import prices
from pages.components.result_warnings import show_warnings
from pages.state import url
from pages.views import ablation, methods

EXPANDED_PAIR_TABLE_KEYS = ("pairs", "robustness", "rank_agreement", "changes", "domain_changes")
_RELEASED_ABLATION_VIEW = "order"  # the `compare_view` of released links that now open the ablation


def render_page(context: AnalysisContext) -> None:
    """Render the baseline selector and the selected tab, with the stored token prices applied to `context`.

    The default tab is the ablation if there is a baseline and another group, and otherwise the ranks.
    """
    context = context.replace_settings(prices=prices.get_run_prices(context.collection))
    with st.container(key="baseline_select"):
        ablation.render_baseline_select(context)
    tabs = {
        "ablation": url.Tab("Ablation", partial(ablation.render_ablation, context)),
        "ranks": url.Tab("Ranks", partial(render_ranks, context)),
        "pairs": url.Tab("All pairs", partial(render_all_pairs, context)),
        "pair": url.Tab("One pair", partial(render_single_pair, context)),
        "paper": url.Tab("Table for a paper", partial(render_paper_table, context)),
    }
    is_released_link = st.query_params.get("compare_view") == _RELEASED_ABLATION_VIEW
    has_ablation = bool(context.baseline_group) and len(context.groups) > 1
    default = "ablation" if has_ablation or is_released_link else "ranks"
    url.render_tabs("compare_view", tabs, default, lenient=is_released_link)


def render_metric_select() -> Metric:
    """Render the metric selector and return its value."""
    return url.render_segments("Rank and test", "metric", METRIC_TITLES)


def list_group_names(context: AnalysisContext) -> list[str]:
    """Return the names of the user's groups by rank."""
    matrix = context.replace_settings(average_repeats=True).matrix.sort_by_rank()
    return list(matrix.names[matrix.is_user_run])


def list_selectable_names(context: AnalysisContext) -> list[str]:
    """Return the names of the user's groups, then of the single runs, then of any published models, each by rank."""
    names = list_group_names(context)
    names.extend(context.replace_settings(average_repeats=False).matrix.sort_by_rank().names)
    if context.published_context:
        names.extend(context.published_context.matrix.sort_by_rank().names)
    return list(dict.fromkeys(names))


def format_run_option(context: AnalysisContext, empty_label: str, name: str) -> str:
    """Return the label of `name` in a selector: `empty_label` for "", and with the repeat count if it exceeds 1."""
    repeat_count = len(context.groups.get(name, ()))
    if repeat_count > 1:
        return f"{name} ({repeat_count} repeats)"
    return name or empty_label


def include_published_models(context: AnalysisContext, *run_names: str) -> AnalysisContext:
    """Return `context`, set to rank and test the published models too if `run_names` includes one of them."""
    published = context.published_context
    if not published or set(run_names).isdisjoint(published.matrix.names):
        return context
    return context.replace_settings(published="compared")


def render_ranks(context: AnalysisContext) -> None:
    """Render the metric selector, and the chart and tables of each run's rank in that metric.

    With three or more gradings of the user's, also offer the agreement between the policies' rankings.
    """
    metric = render_metric_select()
    with elements.show_spinner("Testing every pair", len(context.gradings)):
        result = compare_runs(context, metric)
    elements.render_message(result.answer, style="answer")
    dataset_downloads.render_download_prompts(result.warnings)
    with show_warnings(result.warnings):
        elements.render_chart(result_charts.build_rates_chart(result["runs"], metric), "rates", show_title=True)
    for table in result.tables:
        if table.key != "pairs":
            elements.render_table(table)
    if len(context.user_gradings) > 2:
        elements.render_expander(
            "Does the ranking of your runs depend on the policy?",
            "agreement",
            lambda: elements.render_table(rankings.build_policy_agreement_table(context), show_title=False),
        )


def render_all_pairs(context: AnalysisContext) -> None:
    """Render the tests of all pairs, or of those with a selected run or group, as a matrix chart and a table.

    If the Options menu would leave out the selected name, the published models are added or the averaging of repeats
    is switched, so that it has a row.
    """
    options = ["", *list_selectable_names(context)]
    with st.container(horizontal=True):
        metric = render_metric_select()
        tested_name = url.render_select(
            "Test against", "baseline", options, partial(format_run_option, context, "Every run")
        )
    if tested_name:
        context = include_published_models(context, tested_name)
    with elements.show_spinner("Testing every pair", len(context.gradings)):
        result = compare_runs(context, metric, tested_name or None)
    elements.render_message(result.answer, style="answer")
    dataset_downloads.render_download_prompts(result.warnings)
    with show_warnings(result.warnings):
        chart = result_charts.build_pair_matrix_chart(result)
        elements.render_chart(chart, "pairs", result["pairs"].notes[0], show_title=True)
    empty_message = "Load two runs of your own, or compare with the published models (Options) under “As published”."
    elements.render_table(result["pairs"], empty_message=empty_message)


def get_default_pair(context: AnalysisContext, names: list[str]) -> list[str]:
    """Return the baseline and the best other group of its corpus, or with no baseline the two best groups.

    If there is only one such group, its first two repeats are used. The start of `names` completes the pair.
    """
    groups = list_group_names(context)
    if baseline := context.baseline_group:
        corpus_by_group = {name: context.corpus_by_grading[repeats[0]] for name, repeats in context.groups.items()}
        groups = [baseline, *(name for name in groups if corpus_by_group[name] == corpus_by_group[baseline])]
    if len(set(groups)) == 1:
        groups = [grading.name for grading in context.groups[groups[0]]]
    return list(dict.fromkeys([*groups, *names]))[:2]


def render_pair_selects(context: AnalysisContext, names: list[str]) -> tuple[str, str]:
    """Render two selects over `names` and return their values, A and B.

    If the user has one grading beside the published models, B is "" until it is chosen.
    """
    default_a, default_b = get_default_pair(context, names)
    options_b = names
    if len(context.user_gradings) == 1 and context.published_context and "b" not in st.query_params:
        default_b = ""
        options_b = ["", *names]
    format_name = partial(format_run_option, context, "Choose a run")
    name_a = url.render_select("Run A", "a", names, format_name, default_a)
    if name_a == default_b:
        default_b = default_a
    name_b = url.render_select("Run B", "b", options_b, format_name, default_b)
    return name_a, name_b


def render_single_pair(context: AnalysisContext) -> None:
    """Render the test between two selected runs or groups, the rounds that differ, and the robustness checks."""
    if len(context.gradings) < 2 and not context.published_context:
        layout.render_upload_prompt(
            "A pair needs two runs. Load another, or include the published models under Options."
        )
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        metric = render_metric_select()
        name_a, name_b = render_pair_selects(context, list_selectable_names(context))
    if not name_b:
        elements.render_message("One run is loaded. Choose a published model to test it against.", style="info")
        return
    # Against the baseline, the correction covers the same comparisons as the ablation.
    baseline = context.baseline_group if context.baseline_group in (name_a, name_b) else None
    with elements.show_spinner("Testing under every rule", len(context.gradings)):
        result = compare_pair(include_published_models(context, name_a, name_b), name_a, name_b, metric, baseline)
    elements.render_message(result.answer, style="answer")
    dataset_downloads.render_download_prompts(result.warnings)
    with show_warnings(result.warnings):
        for table in result.tables[:1]:  # the main table, if there is one
            elements.render_table(table, show_title=table.key != "pairs")
    for table in result.tables[1:]:
        if table.key in EXPANDED_PAIR_TABLE_KEYS:
            elements.render_table(table)
        else:
            elements.render_collapsed_table(table, table.key)


def render_paper_table(context: AnalysisContext) -> None:
    """Render a results table and a methods paragraph, with LaTeX and BibTeX downloads."""
    result = paper.build_paper_table(context)
    dataset_downloads.render_download_prompts(result.warnings)
    with show_warnings(result.warnings):
        elements.render_table(result["runs"], show_title=False, key_prefix="paper_")
    methods.render_methods(result)


layout.run_page("Compare", "Which differences are real?", render_page, includes_runs=True, with_published=True)
