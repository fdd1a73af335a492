"""The reviewers' labels: their agreement, the labels file, and the policy derived from them."""

from collections.abc import Sequence
from functools import partial

import msgspec
import streamlit as st

from clash_core.analysis.annotations.reviewer_agreement import build_reasons_table, compute_reviewer_agreement
from clash_core.analysis.context import AnalysisContext
from clash_core.errors import InputError
from clash_core.formatting import format_count
from clash_core.io import limits
from clash_core.io.schema import cell_parsers
from clash_core.io.tabular import labels_file
from clash_core.io.tabular.labels_file import Label
from clash_core.review.labels import attach_labels_to_runs, build_policy_from_labels, describe_unmatched_labels
from clash_core.workspace.saved_policies import assign_unique_name
from pages.components import elements, exports, uploads
from pages.components.controls import policy_picker
from pages.state import actions, session
from pages.views import label_removal, review_cards, reviewer_select


def render_labels(context: AnalysisContext) -> None:
    """Render the analysis of `context.labels` and an uploader for more labels.

    The form that creates a policy appears only if a label is about a check's fairness.
    """
    with st.container():  # keeps the uploader's position fixed; moving it would discard its files
        reviewer_select.render_reviewer_script()  # a removal may have cleared the name
        actions.render_messages("removed_labels")
        if context.labels:
            _render_agreement(context.labels)
            if any(not label.model for label in context.labels):  # a label with a model is about a verdict
                _render_policy_form(context)
        else:
            elements.render_message("There are no labels yet. Answer some cards, or load a labels file.", style="info")
    uploads.render_small_file_uploader(
        "Add a labels file (CSV or Excel)", "labels", partial(_import_labels, context), limits.LABEL_BYTES // limits.MB
    )


def _render_agreement(labels: Sequence[Label]) -> None:
    """Render the agreement tables of `labels`, and the controls that download and remove labels.

    A warning reports the verdict labels that match no loaded run.
    """
    result = compute_reviewer_agreement(labels)
    elements.render_message(result.answer, style="answer")
    elements.render_warnings(describe_unmatched_labels(labels))
    with st.container(horizontal=True):
        exports.render_download_button(
            "Download the labels", partial(labels_file.encode_labels, labels), "labels.csv", "primary"
        )
        label_removal.render_removal_menu()
    for table in result.tables:
        if table.row_count or table.key == "pairs":
            elements.render_table(table)


def _render_policy_form(context: AnalysisContext) -> None:
    """Render the form that derives a policy from `context.labels`.

    If the current policy records reviewers' reasons for excluding checks, a table of them follows.
    """
    elements.render_heading("A policy from these labels")
    elements.render_message(
        "It excludes the checks that more than half of their reviewers label unfair, and records their reasons."
    )
    with st.form("label_policy_form", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Policy name", "Our review", key="label_policy_name", max_chars=70, width=300)
        on_click = partial(actions.try_action, "label_policy", _apply_label_policy, context.labels)
        st.form_submit_button("Create and apply", on_click=on_click)
    actions.render_messages("label_policy")
    if context.settings.policy.reasons:
        elements.render_table(build_reasons_table(context.settings.policy))


def _apply_label_policy(labels: Sequence[Label]) -> None:
    """Build a policy from `labels` under a unique form of the typed name, apply and save it, and report that.

    Raises `InputError` if the name is empty.
    """
    name = cell_parsers.normalize_line(st.session_state["label_policy_name"])
    if not name:
        raise InputError("Type a name for the policy.", "missing_policy_name")
    policy = assign_unique_name(build_policy_from_labels(labels, name), session.get_workspace_state().policies)
    policy_picker.apply_policy(policy)
    actions.add_message(
        "label_policy", f"{policy.summary} Saved policies are listed under More policies.", style="info"
    )


def _get_deduplication_key(label: Label) -> tuple[object, ...]:
    """Return a key that survives exporting and importing `label`: its check, run, reviewer, answer, note and time."""
    subject = (label.task_id, label.check_index, label.corpus, label.run_id or label.model)
    return *subject, label.reviewer, label.label, cell_parsers.parse_text(label.reason), label.get_timestamp()


def _import_labels(context: AnalysisContext, data: bytes, file_name: str) -> None:
    """Store the new labels in `data` with `file_name` as their source, and report the counts beside the uploader.

    Stored ones are skipped, so an old copy of the file overrides no later answer. Raises `InputError` if the file is
    invalid, or if it names no reviewer and the name derived from `file_name` is already a reviewer's.
    """
    file_labels = attach_labels_to_runs(labels_file.read_labels(data, file_name), context.collection)
    stored_keys = {_get_deduplication_key(label) for label in context.labels}
    new_labels = [label for label in file_labels if _get_deduplication_key(label) not in stored_keys]
    if new_labels:
        # Raises InputError if the reviewer name taken from `file_name` is already in use.
        labels_file.read_labels(data, file_name, {label.reviewer for label in context.labels})
    new_labels = [msgspec.structs.replace(label, source_file=file_name) for label in new_labels]
    review_cards.add_labels(new_labels, "upload_labels")
    if actions.did_last_action_succeed():
        message = f"Added {format_count(len(new_labels), 'label')} from {file_name}."
        if duplicate_count := len(file_labels) - len(new_labels):
            message += f" Already stored: {duplicate_count:,}."
        actions.add_message("upload_labels", message, style="info")
