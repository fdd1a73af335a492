"""The Diagnose page: the causes of a run's failures, and the other analysis topics.

The gain of a check family is how much the Pass Rate would rise if the run passed all checks of that family.
"""

from dataclasses import replace
from functools import partial
from typing import Literal

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import CAUSES
from clash_core.analysis.results import AnalysisResult
from clash_core.analysis.topics import TOPICS, analyze_topic, failures
from clash_core.analysis.topics.failures.episodes import build_failed_episodes_table
from clash_core.analysis.topics.failures.judge_reasons import build_judge_reasons_table
from clash_core.rendering.charts.plots import build_chart
from clash_core.scoring import families
from clash_core.scoring.grading import Grading
from pages.components import elements, layout
from pages.components.controls import prices
from pages.state import links, url
from pages.views.topic import render_topic

ALL_RUNS = "All runs together"  # also a value of the URL parameter `run`


def render_page(context: AnalysisContext) -> None:
    """Render the selected topic for the selected run of `context`.

    A topic that needs token counts gets the price inputs. With no run of the user's, a link to load one follows.
    """
    with st.container(horizontal=True):
        run_name = render_run_select(context)
        default_topic = None if context.get_gradings_by_name() else "bands"
        topic = TOPICS[url.render_select("Topic", "topic", list_topic_names(), format_topic_title, default_topic)]
    if topic.needs_tokens:
        selected = context.find_gradings(run_name) if run_name else ()
        context = context.replace_settings(prices=prices.render_price_inputs(context.collection, selected))
    if run_name and topic is failures.TOPIC:
        render_failures(context, run_name)
    else:
        render_topic(topic, context, run_name)
    if not context.user_gradings:
        layout.render_upload_prompt("These are the published models. Load a run of your own to see why it fails.")


def render_run_select(context: AnalysisContext) -> str:
    """Render the select of runs and groups, and return the selected name, or "" for all runs together.

    The default is that of `find_comparable_name`, or else the first option, or all runs if the user has none.
    With no run to select, nothing is rendered.
    """
    gradings = context.get_gradings_by_name()
    if not gradings:
        return ""
    repeats_by_name: dict[str, tuple[Grading, ...]] = {}  # each group precedes its repeats
    for name, grading in gradings.items():
        group = context.get_group_name(grading)
        if len(repeats := context.groups.get(group, ())) > 1:
            repeats_by_name.setdefault(group, repeats)
            repeats_by_name |= {context.get_display_name(repeat): (repeat,) for repeat in repeats}
        repeats_by_name.setdefault(name, (grading,))
    names = list(repeats_by_name)
    if len(gradings) > 1 or not context.user_gradings:
        names.append(ALL_RUNS)

    def format_name(name: str) -> str:
        """Return `name`, with the repeat count if it is a group of several runs."""
        repeat_count = len(repeats_by_name.get(name, ()))
        return f"{name} (mean of {repeat_count})" if repeat_count > 1 else name

    default = find_comparable_name(context, repeats_by_name) if context.user_gradings else ALL_RUNS
    selected = url.render_select("Run", "run", names, format_name, default, lenient=True)
    return selected if selected in repeats_by_name else ""


def find_comparable_name(context: AnalysisContext, repeats_by_name: dict[str, tuple[Grading, ...]]) -> str | None:
    """Return the first name in `repeats_by_name` that is outside the baseline and shares a round with it, or None.

    Only the first repeat of each side is examined.
    """
    if not context.baseline_group:
        return None
    baseline = context.find_gradings(context.baseline_group)
    for name, (grading, *_) in repeats_by_name.items():
        if grading not in baseline and not grading.task_ids.isdisjoint(baseline[0].task_ids):
            return name
    return None


def list_topic_names() -> list[str]:
    """Return the topics to offer. One that `is_from_paper` has a menu link, and is listed only if selected."""
    selected = st.query_params.get("topic")
    return [name for name, topic in TOPICS.items() if not topic.is_from_paper or name == selected]


def format_topic_title(name: str) -> str:
    """Return the title of topic `name` for the select box."""
    topic = TOPICS[name]
    return f"From the paper: {topic.title}" if topic.is_from_paper else topic.title


def build_episodes_url(key: Literal["cause", "gain"], value: str) -> str:
    """Return the URL that lists the failed episodes for row `value` of the causes or the gains table."""
    return links.build_current_url(**{"cause": None, "gain": None, key: value}) + f"#{key}"


def render_failures(context: AnalysisContext, run_name: str) -> None:
    """Render the failure analysis of the run or group `run_name`, with links to the failed episodes.

    It shows any changes against the baseline, the causes, the gains by family and the judge's reasons. The URL's
    `cause` and `gain` each add a table of episodes.
    """
    result = analyze_topic("failures", context.replace_settings(published="absent"), run_name)
    elements.render_message(result.answer, style="answer")
    elements.render_warnings(result.warnings)
    if result.tables[0].key == "changes":
        elements.render_table(result["changes"])
    if not result["rows"].row_count:
        return
    repeats = context.find_gradings(run_name)
    render_causes(result)
    with elements.create_anchor("cause"):
        if cause := url.read_choice("cause", list(CAUSES), ""):
            elements.render_table(build_failed_episodes_table(context, repeats, cause=cause))
    render_gains(result)
    with elements.create_anchor("gain"):
        if family := url.read_choice("gain", list(families.TITLES), ""):
            elements.render_table(build_failed_episodes_table(context, repeats, family=family))
    run_context = context.restrict_to_named_rows([run_name])
    reasons = build_judge_reasons_table(run_context, run_context.matrix)
    if reasons.row_count:
        elements.render_table(reasons)


def render_causes(result: AnalysisResult) -> None:
    """Render the failures in `result` by cause, as a chart and a table that link to each cause's episodes."""
    table = result["rows"]
    build_url = partial(build_episodes_url, "cause")
    chart = build_chart(failures.TOPIC.build_plot(result))
    caption = f"{result.reading_guide} Click a segment to list its episodes."
    elements.render_heading(table.title)
    elements.render_chart(chart, "causes", caption, get_mark_url=build_url, source_table=table)
    cell_urls = {"cause": [build_url(cause) for cause in table.columns["cause"]]}
    elements.render_table(table, show_title=False, key_prefix="cause_", cell_urls=cell_urls)


def render_gains(result: AnalysisResult) -> None:
    """Render how much fixing each check family in `result` would raise the Pass Rate."""
    table = result["fixes"]
    build_url = partial(build_episodes_url, "gain")
    chart = build_chart(failures.build_gains_plot(result))
    elements.render_heading(table.title)
    elements.render_message(table.summary)
    elements.render_chart(chart, "fixes", get_mark_url=build_url, source_table=table)
    cell_urls = {"family": [build_url(family) for family in table.columns["family"]]}
    elements.render_table(replace(table, summary=""), show_title=False, cell_urls=cell_urls)


layout.run_page("Diagnose", "Why does my run fail?", render_page, includes_runs=True, with_published=True)
