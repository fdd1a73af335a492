"""The Audit page: the auditors' findings, the 775 flagged checks, and what the audit does not cover."""

from dataclasses import replace
from functools import partial

import streamlit as st

from clash_core.analysis import check_descriptions
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.spec_lookup import find_specs
from clash_core.analysis.published import audit
from clash_core.analysis.results import ResultTable
from clash_core.formatting import format_count
from clash_core.rendering.charts import result_charts
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy import Policy
from pages.components import dataset_downloads, elements, html_tables, layout
from pages.components.controls import audit_filters
from pages.state import links, url


def render_page(context: AnalysisContext) -> None:
    """Render the audit's scope and the selected tab, under the policy of `context`."""
    elements.render_message(audit.describe_audit_scope(), style="note")
    tabs = {
        "checks": url.Tab("Findings", partial(render_findings, context)),
        "sets": url.Tab("From labels to policies", partial(render_audit_sets, context.settings.policy)),
        "unwinnable": url.Tab("Beyond the flagged checks", render_unflagged_findings),
    }
    # Released links use "counts" for a tab that is now part of the first one.
    url.render_tabs("audit_view", tabs, lenient=st.query_params.get("audit_view") == "counts")


def render_findings(context: AnalysisContext) -> None:
    """Render the filters and the flagged checks, beside the counts of all flagged checks by label and by domain."""
    list_column, chart_column = st.container(key="first_screen").columns([5, 2], gap="medium")
    with list_column, elements.create_anchor("flagged"):
        render_flagged_checks(context)
    with chart_column:
        flagged_checks = audit.build_flagged_checks_table(context.settings.policy, audit.AuditFilters())
        render_counts_chart("label", flagged_checks, "Click a segment to list its checks.")
        render_counts_chart("domain", flagged_checks)


def render_counts_chart(filter_key: str, checks: ResultTable, caption: str = "") -> None:
    """Render `checks` as one bar per value of the column `filter_key`. A segment links to exactly its checks."""
    counts = audit.count_checks_by(filter_key, checks)
    elements.render_heading(counts.title)
    if chart := result_charts.build_audit_counts_chart(counts):
        segments = zip(chart.frame["key"], chart.frame["is_excluded"], strict=True)
        urls = [
            audit_filters.build_filter_url(filter_key, value, is_excluded=is_excluded)
            for value, is_excluded in segments
        ]
        elements.render_chart(replace(chart, frame=chart.frame.assign(link=urls)), counts.key, caption)


def render_flagged_checks(context: AnalysisContext) -> None:
    """Render the filters, the flagged checks that match them, and a button for the visible rows' missing specs.

    A link below the table opens the same checks as a review queue. If none matches, a hint replaces both.
    """
    filters = audit_filters.render_filters()
    with elements.show_progress("Reading the task specs") as progress:
        specs = find_specs(context, audit.get_filter_options("task_id"), V8, progress)
    table = audit.build_flagged_checks_table(context.settings.policy, filters, specs)
    if not table.row_count:
        empty_message = "No check matches. Clear a filter."
        if set(filters.labels) & set(audit_filters.UNFLAGGED_LABELS):
            empty_message = "The audit does not list its fair or unexamined checks. Open a round to see them."
        dataset_downloads.render_download_status()
        elements.render_message(empty_message, style="info")
        return

    with st.container(horizontal=True, vertical_alignment="center"):
        round_count = len(set(table.columns["task_id"]))
        counts = f"{format_count(table.row_count, 'check')} in {format_count(round_count, 'round')}"
        elements.render_heading(f"{counts}; this policy excludes {table.columns['demoted'].sum():,}.")
        visible_task_ids = dict.fromkeys(html_tables.get_visible_rows(table)["task_id"])
        if missing_task_ids := [task_id for task_id in visible_task_ids if task_id not in specs]:
            dataset_downloads.render_missing_specs_button(missing_task_ids)
    dataset_downloads.render_download_status()
    elements.render_table(table, show_title=False)
    review_query = url.get_parameters() | {"review_view": "checks", "pool": "filter", "corpus": V8}
    links.render_link_row(links.Link(links.build_url("review", review_query), "Label these checks yourself →"))


def render_audit_sets(policy: Policy) -> None:
    """Render what the auditors' labels mean, how they form sets, and which sets `policy` excludes."""
    elements.render_message(check_descriptions.FAIRNESS_STANDARD, "Labels form sets, and a policy excludes sets.")
    elements.render_table(audit.build_label_counts_table(policy))
    for table in (audit.build_sets_table(policy), audit.build_set_overlap_table(), audit.build_protocol_labels_table()):
        elements.render_table(table)


def render_unflagged_findings() -> None:
    """Render what is known about the checks that the audit did not flag, and the unwinnable rounds."""
    elements.render_message(audit.describe_unidentified_checks())
    elements.render_table(audit.build_unwinnable_table())


layout.run_page("Audit", "What did the audit find?", render_page)
