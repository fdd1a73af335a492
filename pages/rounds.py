"""The Rounds page: the rounds and checks that determine the scores, and the evidence for one round."""

from dataclasses import replace
from functools import partial

import streamlit as st

from clash_core.analysis.comparability import get_comparability_warnings
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view, run_rounds
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.published import case_studies
from clash_core.analysis.scores import round_outcomes
from clash_core.analysis.warnings import build_synthetic_warning
from clash_core.formatting import humanize_identifier, to_printable
from clash_core.rendering.charts import result_charts
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import V8
from pages.components import dataset_downloads, elements, layout, templates
from pages.state import links, session, url
from pages.views import round_detail, task_check, what_if

_MAX_TITLE_LENGTH = 200


def render_page(context: AnalysisContext) -> None:
    """Render the round that the URL opens, or else the selected tab."""
    if task_id := read_open_task_id():
        round_detail.render_round(context, task_id)
        return
    tabs = {
        "list": url.Tab("One run", partial(render_run_rounds, context)),
        "map": url.Tab("Heat map", partial(render_heat_map, context)),
        "what_if": url.Tab("What if", partial(what_if.render_what_if, context)),
        "cases": url.Tab("Case studies", render_case_studies),
    }
    if st.query_params.get("rounds_view") == "tasks":  # opened from the More menu
        tabs["tasks"] = url.Tab("Check a task", partial(task_check.render_task_check, context))
    default_tab = "list" if context.user_gradings and "show" not in st.query_params else "map"
    url.render_tabs("rounds_view", tabs, default_tab, cleared_keys=["round"])


def read_open_task_id() -> str:
    """Return the URL's `round`, a full or short task id, or "". Only the list and heat map tabs open a round."""
    if st.query_params.get("rounds_view", "") in ("", "map", "list"):
        return st.query_params.get("round", "")
    return ""


def render_run_rounds(context: AnalysisContext) -> None:
    """Render a run select, a search box and a table of that run's rounds. Without a run, render an upload prompt.

    The table has the search results if there is a search text, and otherwise the rounds that match the filter pills.
    """
    gradings = context.get_gradings_by_name()
    if not gradings:
        layout.render_upload_prompt("Load a run of your own to list its rounds and search its steps.")
        return
    with st.container(horizontal=True):
        grading = gradings[url.render_select("Run", "run", list(gradings), lenient=True)]
        search_text = url.render_text_input("Search its steps and the judge's reasons", "find", "any text").strip()
    filters = []
    if search_text:
        with st.spinner("Searching"):
            search = partial(search_episodes, context, [grading], search_text)
            table = context.get_or_compute(("search", grading, search_text), search)
    else:
        with st.container(horizontal=True):
            outcome_titles = {name: humanize_identifier(name) for name in run_rounds.SHOWN_OUTCOMES}
            outcomes = url.render_pills("Outcome", "outcome", outcome_titles)
            filters = url.render_pills("Show only rounds where", "only", run_rounds.FILTERS)
        table = run_rounds.build_run_rounds_table(context, grading, outcomes, filters)
    elements.render_message(table.summary, style="answer")
    elements.render_warnings(
        [*build_synthetic_warning(context.isolate_grading(grading)), *get_comparability_warnings([grading])]
    )
    empty_message = "No round matches. Clear a filter or the search."
    if context.settings.policy.is_empty and "flipped" in filters:
        empty_message += " “As published” flips no round: choose another policy."
    elements.render_table(replace(table, summary=""), show_title=False, empty_message=empty_message)


def render_heat_map(context: AnalysisContext) -> None:
    """Render the outcome of every run in every round of the selected corpus. A click opens that round."""
    corpora = round_outcomes.list_corpora(context)
    corpus = corpora[0]
    if len(corpora) > 1:
        format_title = partial(round_view.format_corpus_title, context)
        corpus = url.render_select("Corpus", "corpus", corpora, format_title, lenient=True)
    filters = url.render_pills("Show only rounds where", "show", round_outcomes.FILTER_TITLES)
    warnings = [
        *build_synthetic_warning(context),
        *get_comparability_warnings(context.user_gradings),
        *round_outcomes.describe_unscored_runs(context, corpus),
    ]
    dataset_downloads.render_download_prompts(warnings)
    elements.render_warnings(warnings)
    table = round_outcomes.build_rounds_table(context, corpus, filters)
    if not table.row_count:
        elements.render_message(
            "No round to show. Clear a filter, switch to “As published”, or load runs on the Score page.", style="info"
        )
        return
    elements.render_message(table.summary, style="answer")
    navigation_id = links.register_navigation("Heat map", links.get_round_targets(table))

    def build_run_url(run_name: str) -> str:
        """Return the URL for a click in the row of `run_name`. `browser.js` appends the round from `data-task-ids`."""
        run = run_name if run_name in st.session_state["run_names"] else ""
        return links.build_round_url(links.RoundTarget("", run, corpus=corpus), navigation_id)

    st.html(templates.TASK_IDS.render(task_ids=table.columns["task_id"].tolist()))
    chart = result_charts.build_round_map_chart(round_outcomes.build_outcome_strips(context, table, corpus))
    elements.render_chart(chart, "rounds", "Click to open a round.", show_title=True, get_mark_url=build_run_url)
    render_table = partial(elements.render_table, replace(table, summary=""), show_title=False)
    elements.render_expander("These rounds as a table", "rounds", render_table)


def render_case_studies() -> None:
    """Render selects for one of upstream's case studies and a model, and the published outcomes, checks and steps."""
    release, _ = session.get_release()
    task_id = url.render_select("Round", "case", case_studies.get_curated_task_ids(release), task_ids.strip_prefix)
    links.render_link_row(links.Link(links.build_round_url(links.RoundTarget(task_id, corpus=V8)), "Open this round →"))
    outcomes = case_studies.build_case_outcomes_table(release, task_id)
    elements.render_table(outcomes, show_title=False)
    model = url.render_select("Model", "case_model", list(outcomes.columns["model"]))
    checks_column, trace_column = st.columns([3, 2])
    with checks_column:
        checks = case_studies.build_case_checks_table(release, task_id, model)
        elements.render_table(checks, empty_message="This episode crashed, so no check was graded.")
    with trace_column:
        elements.render_table(case_studies.build_case_trace_table(release, task_id, model))


if st.query_params.get("rounds_view") == "suspects":  # released links name this tab, which is now a topic
    st.switch_page(layout.PAGES["Diagnose"], query_params=url.get_setting_parameters() | {"topic": ["suspects"]})
layout.run_page(
    "Rounds",
    to_printable(task_ids.strip_prefix(read_open_task_id())[:_MAX_TITLE_LENGTH]) or "Which rounds decide the scores?",
    render_page,
    includes_runs=True,
    with_published=True,
    upload_controls=["specs"] if st.query_params.get("rounds_view") == "tasks" else [],
)
