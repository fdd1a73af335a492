"""The reviewer's name. A shared workspace has many reviewers, so there each browser stores its own in a cookie."""

from pathlib import Path
from urllib.parse import quote, unquote

import streamlit as st

from clash_core.io.schema import cell_parsers
from pages.components import scripts
from pages.state import actions, session, workspaces

_COOKIE_NAME = "clash_reviewer"
_MAX_NAME_LENGTH = 80
_SCRIPT = Path(__file__).with_suffix(".js").read_text()


def get_reviewer() -> str:
    """Return the name that this visitor last entered, or ""."""
    stored_name = session.get_workspace_state().reviewer
    if workspaces.get_storage_mode() == "shared":
        stored_name = _normalize_name(unquote(str(st.context.cookies.get(_COOKIE_NAME, ""))))
    return str(st.session_state.setdefault("reviewer", stored_name))


def render_reviewer_select() -> str:
    """Render a select of the known reviewers that also accepts a new name, and return the current name, or ""."""
    reviewer = get_reviewer()
    names = {label.reviewer for label in session.get_workspace_state().labels}
    if reviewer:
        names.add(reviewer)
    st.session_state["reviewer_select"] = reviewer or None
    st.selectbox(
        "Reviewer",
        sorted(names),
        index=None,
        key="reviewer_select",
        on_change=_store_reviewer,
        placeholder="Type your name",
        accept_new_options=True,
        width=220,
    )
    render_reviewer_script()
    return reviewer


def render_reviewer_script() -> None:
    """Run `reviewer_select.js`, which under a shared workspace stores the current name in the cookie."""
    cookie_name = _COOKIE_NAME if workspaces.get_storage_mode() == "shared" else ""
    scripts.run_script(_SCRIPT, cookie_name, quote(get_reviewer(), safe=""))


def _normalize_name(text: str) -> str:
    """Return `text` as one normalized line of at most `_MAX_NAME_LENGTH` characters."""
    return cell_parsers.normalize_line(text)[:_MAX_NAME_LENGTH]


def _store_reviewer() -> None:
    """Store the selected name, normalized, in the session and the workspace."""
    reviewer = _normalize_name(st.session_state["reviewer_select"] or "")
    st.session_state["reviewer"] = reviewer
    actions.save_settings("answer", reviewer=reviewer)
