"""What a page shows after an unexpected exception."""

import logging

import streamlit as st

from pages.components import elements

# These identify the visitor's workspace. Under --keep-nothing, `workspace` is the only copy of the uploads.
_PRESERVED_STATE_KEYS = frozenset({"token", "replaced_token", "workspace"})
_logger = logging.getLogger(__name__)


def render_crash(error: Exception) -> None:
    """Log `error`, and show its type and a reset button. Its text is not shown, since it may contain server paths."""
    _logger.error("A page raised an unexpected exception.", exc_info=error)
    elements.render_message(
        f"Unexpected error ({type(error).__name__}). Your runs and labels are not affected. "
        "The server's log has the details.",
        style="error",
    )
    st.button("Reset this view", type="primary", on_click=_reset_view, key=f"reset_view_{_increment_crash_count()}")


def _increment_crash_count() -> int:
    """Return a number that is distinct for each crash in one run of the page, for use in a widget key."""
    st.session_state["crash_count"] = st.session_state.get("crash_count", 0) + 1
    return int(st.session_state["crash_count"])


def _reset_view() -> None:
    """Clear the URL's parameters and all session state except `_PRESERVED_STATE_KEYS`."""
    st.query_params.clear()
    for key in st.session_state.keys() - _PRESERVED_STATE_KEYS:
        del st.session_state[key]
