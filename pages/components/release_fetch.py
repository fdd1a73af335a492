"""The action that downloads upstream's audit files at the commit that this package pins: the pinned release."""

import streamlit as st

from clash_core.errors import InputError
from clash_core.reference import pins
from clash_core.reference.fetch import fetch_release
from pages.components import elements
from pages.state import actions, session


def fetch_and_load_release() -> None:
    """Download the pinned release, replacing corrupt files, and invalidate the cached one.

    Progress is not throttled, so a stalled request shows its file number and the elapsed time. Adds a success message
    for the control "fetch". Raises `InputError` if the download or a write fails.
    """
    placeholder = st.empty()

    def update_progress(completed: int, total: int) -> None:
        """Draw the bar for the file after the `completed` ones."""
        elements.render_progress_bar(placeholder, completed, total, f"Fetching file {completed + 1} of {total}")

    try:
        with st.spinner("Waiting for the server", show_time=True):
            fetch_release(pins.get_release_directory(), update_progress, repair=True)
    except OSError as error:
        raise InputError(f"The release could not be saved: {error.strerror}.", "write_failed") from None
    session.get_release.clear()
    actions.add_message("fetch", "The release is verified and loaded.", style="info")
