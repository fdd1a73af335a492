"""The Score page: load runs, and see their scores under each policy."""

from functools import partial

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import ResultTable
from clash_core.analysis.scores import flips, run_scores, standing
from clash_core.rendering.charts import result_charts
from clash_core.scoring.policy_names import MAIN_POLICIES
from pages.components import elements, layout, storage_panel
from pages.components.result_warnings import show_warnings
from pages.state import actions, links, session, url, workspaces
from pages.views import run_list, sharing


def render_page(context: AnalysisContext) -> None:
    """Render the load reports, the scores in `context`, the uploaders and the storage panel.

    If the workspace is corrupt, the buttons that repair it come first.
    """
    # The container keeps the uploaders' position fixed; moving them would discard their files.
    with st.container(), layout.show_errors():
        storage_panel.render_repair_controls()
        actions.render_messages("load_report")
        actions.render_messages("example")
        render_served_load_report()
        if session.get_collection().runs:
            render_scores(context)
        elif not session.is_database_corrupt():
            elements.render_message(
                "No run is loaded yet. Drop the harness output (a run's directory or a zip of it), a verdict table "
                "(CSV, Excel or JSON), or verdicts.json files. Or try the synthetic example.",
                style="info",
            )
            run_list.render_removed_runs()
    run_list.render_upload_controls()
    storage_panel.render_storage_panel()


def render_served_load_report() -> None:
    """Render the load report of the paths given to `clash-audit serve`, if any file was read."""
    load_report = workspaces.watcher.collection.load_report
    summary = " ".join(["Served:", *load_report.lines()]) if load_report.files_read else ""
    elements.render_message(summary, style="warning" if load_report.unreadable_lines else "note")


def render_scores(context: AnalysisContext) -> None:
    """Render the score table of the runs in `context`, and the selected tab.

    If needed, it also asks whether a run's check indices are v8's, and compares unfinished runs on their rounds so far.
    """
    collection = session.get_collection()
    result = run_scores.score_runs(context)
    answer_column, link_column = st.columns([8, 1])
    with answer_column:
        elements.render_message(result.answer, style="answer")
    with link_column:
        links.render_link_row(links.Link(f"{links.build_current_url()}#{run_list.UPLOAD_ANCHOR}", "Add runs ↓"))
    with show_warnings(result.warnings):
        with st.container():
            run_list.render_numbering_confirmation(collection)
        elements.render_table(result["runs"], show_title=False)
    with st.container():
        partial_standing = standing.build_partial_standing_table(context)
        if partial_standing.row_count:
            elements.render_table(partial_standing)
    tabs = {
        "policies": url.Tab("By policy", partial(render_scores_by_policy, context)),
        "flips": url.Tab("Flipped rounds", partial(render_flips, context)),
        "standing": url.Tab("Among the published", partial(render_standing, context)),
        "intervals": url.Tab("Intervals", partial(render_intervals, result["runs"])),
        "rerun": url.Tab("Rounds to rerun", partial(render_rounds_to_rerun, context)),
        "runs": url.Tab("Runs and groups", partial(run_list.render_run_editor, collection)),
        "share": url.Tab("Share", partial(sharing.render_sharing, context)),
    }
    url.render_tabs("score_view", tabs)


def render_scores_by_policy(context: AnalysisContext) -> None:
    """Render a chart of the Pass Rates under `MAIN_POLICIES` and the selected policy, and a table of all policies."""
    table = run_scores.build_policies_table(context, MAIN_POLICIES)
    if chart := result_charts.build_policies_chart(table, context.settings.policy.name):
        elements.render_chart(chart, "policies", "The large marks are the selected policy.", source_table=table)
    else:
        message = "No run has a Pass Rate, so there is no chart. The warnings above say why."
        elements.render_message(message, style="info")
    elements.render_expander(
        "All six policies, with Mean Scores",
        "policies",
        lambda: elements.render_table(run_scores.build_policies_table(context), show_title=False),
    )


def render_flips(context: AnalysisContext) -> None:
    """Render the rounds of the selected run whose outcome the policy changes, or a hint if it excludes no check."""
    if context.settings.policy.is_empty:
        message = "As published, no check is excluded. Choose another policy above to see which rounds it flips."
        elements.render_message(message, style="info")
        return
    matrix = context.replace_settings(average_repeats=False).matrix.sort_by_rank()
    run_name = url.render_select("Run", "flips_of", list(matrix.names))
    table = flips.build_flips_table(context, run_name)
    summary = flips.summarize_flips(context, run_name, table)
    elements.render_message(summary, style="answer" if table.row_count else "info")
    if table.row_count:
        elements.render_table(table, show_title=False)


def render_standing(context: AnalysisContext) -> None:
    """Render each run's rank among the published models."""
    elements.render_table(standing.build_standing_table(context), show_title=False)


def render_intervals(scores: ResultTable) -> None:
    """Render the Pass Rates in `scores` with their confidence intervals."""
    elements.render_chart(result_charts.build_rates_chart(scores), "rates")


def render_rounds_to_rerun(context: AnalysisContext) -> None:
    """Render the rounds that crashed, or that failed with a provider error."""
    table = run_scores.build_rerun_table(context)
    empty_message = "No round crashed, and none is recorded as failed with a provider error."
    if table.summary:  # it names the runs whose rounds are not listed
        empty_message = "Choose “As published” to list the rounds of every run."
    elements.render_table(table, show_title=False, empty_message=empty_message)


layout.run_page("Score", "What does my run score?", render_page, includes_runs=True, upload_controls=["runs"])
