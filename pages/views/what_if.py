"""The What if tab and a round's Exclude a check tab: toggle single checks, and see how every score changes."""

from functools import partial

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.round_view import format_corpus_title
from clash_core.analysis.scores import round_outcomes, what_if
from clash_core.reference.benchmark import build_custom_policy, get_v8_corpus
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import V8, CheckId
from pages.components import elements, layout
from pages.components.controls import policy_picker
from pages.state import actions, links, url


def render_what_if(context: AnalysisContext) -> None:
    """Render the selects for a corpus and a round, that round's check exclusions, and the policy file controls."""
    corpus, task_id = _render_round_selects(context)
    round_url = links.build_round_url(links.RoundTarget(task_id, corpus=corpus))
    links.render_link_row(links.Link(round_url, "Open this round →"))
    render_check_exclusions(context, task_id, corpus)
    elements.render_message(
        "This page's URL contains the policy. Its file can be loaded here and with --policy.", style="note"
    )
    policy_picker.render_policy_file_controls(context.settings.policy, "what_if")


def render_check_exclusions(context: AnalysisContext, task_id: str, corpus: str) -> None:
    """Render a checkbox per required check of round `task_id` of `corpus`, the scores, and the per-check changes.

    Without a loaded run of `corpus`, a link to load one replaces the scores. A button undoes all per-check changes.
    """
    policy = context.settings.policy
    _render_check_toggles(context, task_id, corpus)
    if corpus in what_if.list_loaded_corpora(context):
        elements.render_message(what_if.describe_round_passes(context, task_id, corpus), style="answer")
        user_context = context.replace_settings(published="absent")
        elements.render_warnings(round_outcomes.describe_unscored_runs(user_context, corpus))
        elements.render_table(what_if.build_score_changes_table(context, corpus))
    else:
        layout.render_upload_prompt(
            "A custom policy has no published rates. Load runs of your own to see their scores change."
        )
    if policy.demote or policy.restore or policy.other_corpus_checks:
        elements.render_table(what_if.build_check_overrides_table(policy))
        on_click = partial(policy_picker.apply_policy, build_custom_policy(policy.sets))
        st.button("Undo all per-check changes", on_click=on_click)


def _render_round_selects(context: AnalysisContext) -> tuple[str, str]:
    """Render the selects and return (corpus, task id). The default corpus is the first that has the URL's round."""
    rounds_by_corpus = what_if.list_rounds_by_corpus(context)
    corpora = list(rounds_by_corpus)
    requested_id = st.query_params.get("round")
    corpus = next((name for name in corpora if requested_id in rounds_by_corpus[name]), corpora[0])
    with st.container(horizontal=True):
        if len(corpora) > 1:
            format_title = partial(format_corpus_title, context)
            corpus = url.render_select(
                "Corpus", "corpus", corpora, format_title, corpus, lenient=True, cleared_keys=["round"]
            )
        first_flagged_id, _ = next(iter(get_v8_corpus().flagged_checks))
        default_id = first_flagged_id if corpus == V8 else None
        return corpus, url.render_select("Round", "round", rounds_by_corpus[corpus], task_ids.strip_prefix, default_id)


def _render_check_toggles(context: AnalysisContext, task_id: str, corpus: str) -> None:
    """Render a checkbox per known required check of round `task_id` of `corpus`, and the error of the last toggle."""
    toggles = what_if.list_check_toggles(context, task_id, corpus)
    if toggles:
        elements.render_message("Select a check to exclude it.")
    else:
        elements.render_message("No required check is known here. Load a run with per-check verdicts for this round.")
    with st.container(gap=None):
        for toggle in toggles:
            check = (task_id, toggle.check_index)
            widget_key = f"exclude_{task_id}_{toggle.check_index}"
            st.session_state[widget_key] = toggle.is_excluded
            on_change = partial(_apply_check_toggle, context, corpus, check, widget_key)
            st.checkbox(toggle.label, key=widget_key, on_change=on_change)
    actions.render_messages("what_if")


def _apply_check_toggle(context: AnalysisContext, corpus: str, check: CheckId, widget_key: str) -> None:
    """Apply the policy of `context` with `check` of `corpus` excluded if checkbox `widget_key` is on, else required."""
    build_policy = partial(what_if.build_edited_policy, context, corpus, check, excluded=st.session_state[widget_key])
    actions.try_action("what_if", lambda: policy_picker.apply_policy(build_policy()))
