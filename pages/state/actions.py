"""Running a visitor's actions, and showing their messages beside the control that started them."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

import streamlit as st

from clash_core.errors import InputError
from pages.components import elements
from pages.state import workspaces

_OUT_OF_MEMORY_MESSAGE = "This needs more memory than the server has. Load less at a time."
_MIN_DISPLAY_SECONDS = 5  # a newer message survives a page change, since the visitor may not have seen it

_logger = logging.getLogger(__name__)


class _Message(NamedTuple):
    """The paragraphs and style of one message. Its unique `id` lets the browser scroll to it only once."""

    lines: tuple[str, ...]
    style: elements.MessageStyle
    id: str


def _get_messages_by_control() -> dict[str, list[_Message]]:
    """Return this session's mutable lists of messages, by the name of the control that shows them."""
    messages: dict[str, list[_Message]] = st.session_state.setdefault("messages", {})
    return messages


def clear_messages() -> None:
    """Remove the messages of every control."""
    st.session_state["messages"] = {}


def clear_expired_messages() -> None:
    """Remove all messages if the newest was added more than `_MIN_DISPLAY_SECONDS` ago. A page change calls this."""
    if time.time() - st.session_state.get("last_message_time", 0) > _MIN_DISPLAY_SECONDS:
        clear_messages()


def add_message(control: str, *lines: str, style: elements.MessageStyle = "error") -> None:
    """Queue `lines` for `render_messages(control)`, which shows them until the next action, or until they expire."""
    st.session_state["last_message_time"] = time.time()
    _get_messages_by_control().setdefault(control, []).append(_Message(lines, style, uuid.uuid4().hex))


def render_messages(*controls: str) -> None:
    """Render the messages of `controls` in one container. The browser scrolls to each error once."""
    messages = [message for control in controls for message in _get_messages_by_control().get(control, ())]
    with st.container(gap="xsmall"):
        for message in messages:
            scroll_id = message.id if message.style == "error" else ""
            elements.render_message(*message.lines, style=message.style, scroll_id=scroll_id)


def describe_error(error: Exception) -> str:
    """Return the message to show for `error`. Any but an `InputError` or a `MemoryError` is also logged."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY_MESSAGE
    _logger.error("Unexpected error in an action", exc_info=error)
    return f"Unexpected error ({type(error).__name__}). The server's log has the details."


def try_action(control: str, action: Callable[..., object], *arguments: object) -> None:
    """Clear all messages, call `action(*arguments)`, and add any exception as an error message of `control`."""
    clear_messages()
    try:
        action(*arguments)
    except Exception as error:  # raised from a callback, it would abort the page before its menu is rendered
        add_message(control, describe_error(error))


def did_last_action_succeed() -> bool:
    """Return whether no control has an error message. `try_action` clears them first, so call this just after it."""
    return all(message.style != "error" for messages in _get_messages_by_control().values() for message in messages)


def save_settings(control: str, **updates: object) -> None:
    """Store `updates` as fields of the workspace state, through `try_action`, which reports beside `control`.

    A callable value receives the field's stored value, which another tab may have changed, and returns the new one.
    """

    def apply_updates() -> None:
        """Write all of `updates` to the workspace in one edit."""
        with workspaces.get_workspace().edit_settings() as state:
            for name, update in updates.items():
                setattr(state, name, update(getattr(state, name)) if callable(update) else update)

    try_action(control, apply_updates)


def schedule_call(delay_seconds: float, function: Callable[[], object]) -> None:
    """Call `function` in a daemon thread after `delay_seconds`."""
    timer = threading.Timer(delay_seconds, function)
    timer.daemon = True
    timer.start()
