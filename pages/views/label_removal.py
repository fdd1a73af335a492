"""The menu that deletes a reviewer's labels, or those that a file added."""

from collections import defaultdict
from collections.abc import Sequence

import streamlit as st

from clash_core.formatting import format_count
from clash_core.io.tabular.labels_file import Label
from pages.components import elements
from pages.state import actions, session
from pages.views import reviewer_select

_CONTROL = "remove_labels"


def group_removable_labels(labels: Sequence[Label]) -> dict[str, list[Label]]:
    """Return `labels` grouped under the sorted titles "File: NAME" and "Reviewer: NAME".

    Reviewer names that differ only in case share a group. A label that a file added is listed under both its reviewer
    and its file.
    """
    spellings: dict[str, str] = {}
    labels_by_title = defaultdict(list)
    for label in labels:
        reviewer = spellings.setdefault(label.reviewer.casefold(), label.reviewer)
        labels_by_title[f"Reviewer: {reviewer}"].append(label)
        if label.source_file:
            labels_by_title[f"File: {label.source_file}"].append(label)
    return dict(sorted(labels_by_title.items()))


def render_removal_menu() -> None:
    """Render the menu, which deletes nothing until the visitor has seen the label count and confirmed."""
    labels_by_title = group_removable_labels(session.get_workspace_state().labels)
    menu = st.popover("Remove labels", key="remove_labels_menu", on_change="rerun")
    if not menu.open:
        return
    with menu:
        title = st.selectbox("Reviewer or file", list(labels_by_title), index=None, key="removal_title", width=320)
        if labels := labels_by_title.get(title or ""):
            count_text = format_count(len(labels), "label")
            elements.render_message("This cannot be undone. Saved policies keep their checks and reasons.")
            st.button(f"Yes, delete {count_text}", type="primary", on_click=_delete_labels, args=[labels])
        actions.render_messages(_CONTROL)


def _delete_labels(labels: Sequence[Label]) -> None:
    """Delete exactly `labels` from the workspace, and clear the current reviewer's name if that leaves it no label.

    On success, close the menu and report the count.
    """
    deleted_labels = set(labels)

    def omit_deleted_labels(stored_labels: list[Label]) -> list[Label]:
        """Return `stored_labels` without those being deleted."""
        return [label for label in stored_labels if label not in deleted_labels]

    remaining_labels = omit_deleted_labels(session.get_workspace_state().labels)
    removed_names = _get_reviewer_names(labels) - _get_reviewer_names(remaining_labels)

    def clear_removed_name(name: str) -> str:
        """Return "" if the deletion removes the last label of the reviewer `name`, and otherwise `name`."""
        return "" if name.casefold() in removed_names else name

    actions.save_settings(_CONTROL, labels=omit_deleted_labels, reviewer=clear_removed_name)
    if actions.did_last_action_succeed():
        st.session_state["reviewer"] = clear_removed_name(reviewer_select.get_reviewer())
        st.session_state["removal_title"] = None
        st.session_state["remove_labels_menu"] = False
        actions.add_message("removed_labels", f"Deleted {format_count(len(labels), 'label')}.", style="info")


def _get_reviewer_names(labels: Sequence[Label]) -> set[str]:
    """Return the case-folded names of the reviewers of `labels`."""
    return {label.reviewer.casefold() for label in labels}
