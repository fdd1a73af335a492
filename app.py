"""The Overview page, and the dashboard's entry point: how the audit changes the published leaderboard."""

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import overview, published_models
from clash_core.analysis.results import ResultTable
from clash_core.cache_directory import is_persistence_disabled
from clash_core.reference import pins
from clash_core.reference.release import Release
from clash_core.rendering.charts.leaderboard_chart import build_leaderboard_chart
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import MAIN_POLICIES, POLICIES
from pages.components import dataset_downloads, elements, layout
from pages.components.release_fetch import fetch_and_load_release
from pages.state import actions, session, url
from pages.views import policy_guide

EFFORT_TITLES = {"high": "High", "medium": "Medium", "low": "Low"}


def render_page(context: AnalysisContext) -> None:
    """Render how the policy of `context` changes the published models' Pass Rates, beside a table of the policies.

    The audit's effect on the ranking, upstream's tests, the paper's leaderboard and the data source follow.
    """
    release, release_error = session.get_release()
    policy = context.settings.policy
    answer, findings = overview.summarize_audit_effect(release)
    rates = overview.build_published_rates_table(release, policy)
    policy_guide.render_key_figures(release, policy)
    chart_column, guide_column = st.container(key="first_screen").columns([3, 2], gap="medium")
    with chart_column:
        render_rates_chart(rates, policy)
    with guide_column:
        elements.render_heading("The three main policies")
        elements.render_message(
            "CLASHarness gives an agent 600 rounds in which people, files and other agents disagree. A round passes "
            "only if every required check passes. A policy excludes checks that the audit flagged as possibly unfair.",
            style="note",
        )
        policy_guide.render_policy_comparison(policy)
        layout.render_page_link("Score", "Score your own run →")
    elements.render_message(answer, style="answer")
    elements.render_message(*findings, published_models.describe_unaudited_models(), style="bullet")
    elements.render_expander("These rates as a table", "rates", lambda: elements.render_table(rates, show_title=False))
    elements.render_expander(
        "Upstream's own tests, for each policy",
        "tests",
        lambda: elements.render_table(overview.build_upstream_tests_table(), show_title=False),
    )
    elements.render_heading("The paper's leaderboard")
    effort = url.render_segments("Reasoning effort", "leaderboard", EFFORT_TITLES)
    elements.render_table(overview.build_leaderboard_table(effort), show_title=False)
    st.divider()
    render_release_source(release, release_error)


def render_rates_chart(rates: ResultTable, policy: Policy) -> None:
    """Chart `rates` under `MAIN_POLICIES`, or all `POLICIES` if toggled. A built-in `policy` is also drawn as bars."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        elements.render_heading(rates.title)
        url.render_toggle("All six policies", "policies", "all")
    policy_names = POLICIES if st.query_params.get("policies") == "all" else MAIN_POLICIES
    caption = "A custom policy has no published rates." if policy.post_hoc else f"Bars: {policy.title.lower()}."
    chart = build_leaderboard_chart(rates, policy_names, policy.name)
    elements.render_chart(chart, "published_rates", caption, source_table=rates)


def render_release_source(release: Release, release_error: str) -> None:
    """Render the source of `release`, any `release_error`, and the button that fetches the release.

    A click fetches it and reruns the page. A server that stores nothing has no button.
    """
    source = "the fetched release, verified" if release.fetched else "the bundled copy"
    st.caption(
        f"{pins.CREDIT} Source: [upstream]({pins.REPOSITORY}) at revision `{release.revision[:7]}`, read from {source}."
    )
    elements.render_message(release_error, style="error")
    help_text = "Downloads four files (0.5 MB), which add the judge's reasons to the case studies."
    if is_persistence_disabled():
        if not release.fetched:
            dataset_downloads.render_disabled_note("fetch")
    elif st.button("Fetch and verify the release", help=help_text):
        actions.try_action("fetch", fetch_and_load_release)
        st.rerun()
    actions.render_messages("fetch")


layout.run_page("Overview", "Does the leaderboard survive the audit?", render_page)
