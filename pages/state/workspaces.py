"""Which workspace a visitor uses: a private one identified by a cookie, the shared one, or one in memory."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, cast
from weakref import WeakValueDictionary

import streamlit as st

from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from clash_core.cli.serve import PATHS_VARIABLE, SHARED_WORKSPACE_VARIABLE
from clash_core.errors import InputError
from clash_core.workspace import locations
from clash_core.workspace.served.watcher import DirectoryWatcher
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace

COOKIE_NAME = "clash_workspace"
_HISTORY_COOKIE_NAME = f"{COOKIE_NAME}_history"  # browser.js stores the previous values of the cookie here

watcher = DirectoryWatcher(
    json.loads(os.environ.get(PATHS_VARIABLE, "[]")), shared_workspace=os.environ.get(SHARED_WORKSPACE_VARIABLE, "")
)
_open_workspaces: WeakValueDictionary[Path, Workspace] = WeakValueDictionary()
_open_workspaces_lock = threading.Lock()


def get_storage_mode() -> Literal["private", "shared", "memory"]:
    """Return "memory" under `--keep-nothing`, "shared" under `--workspace`, and otherwise "private"."""
    if os.environ.get(KEEP_NOTHING_VARIABLE):
        return "memory"
    return "shared" if os.environ.get(SHARED_WORKSPACE_VARIABLE) else "private"


def get_token() -> str:
    """Return the token of the visitor's private workspace, or "" in the other storage modes.

    The first call of a session reads it from the cookie, or generates one if the cookie is missing or invalid.
    """
    if "token" not in st.session_state:
        cookie = str(st.context.cookies.get(COOKIE_NAME, ""))
        st.session_state["token"] = cookie if locations.TOKEN_PATTERN.fullmatch(cookie) else locations.generate_token()
    return str(st.session_state["token"]) if get_storage_mode() == "private" else ""


def list_previous_tokens() -> list[str]:
    """Return the tokens that this browser used before the current one, most recent first."""
    cookie_tokens = locations.TOKEN_PATTERN.findall(str(st.context.cookies.get(_HISTORY_COOKIE_NAME, "")))
    tokens = dict.fromkeys([*st.session_state.get("previous_tokens", ()), *cookie_tokens])
    return [token for token in tokens if token != get_token()]


def switch_workspace(new_token: str) -> None:
    """Make this session use the private workspace of `new_token`, and record the token that it replaces."""
    st.session_state["previous_tokens"] = [get_token(), *list_previous_tokens()]
    st.session_state["replaced_token"] = get_token()
    st.session_state["token"] = new_token
    del st.session_state["workspace"]


def get_workspace() -> Workspace:
    """Return the visitor's workspace, which is opened on first use."""
    if "workspace" not in st.session_state:
        match get_storage_mode():
            case "memory":
                workspace = Workspace(None, lambda: watcher.collection)
            case "shared":
                workspace = _open_shared_workspace()
            case "private":
                workspace = _open_workspace(locations.open_private_store(get_token()))
        st.session_state["workspace"] = workspace
    return cast(Workspace, st.session_state["workspace"])


def reset_database(action: Callable[[Workspace], None]) -> None:
    """Apply `action`, which replaces the workspace's database, and store a shared workspace's served paths again."""
    action(get_workspace())
    if get_storage_mode() == "shared":
        _store_served_paths(get_workspace())


def _open_workspace(store: Store) -> Workspace:
    """Return the one `Workspace` of `store`, which all of a visitor's tabs share."""
    with _open_workspaces_lock:
        return _open_workspaces.setdefault(store.directory, Workspace(store, lambda: watcher.collection))


@cache
def _open_shared_workspace() -> Workspace:
    """Return the workspace given to `serve --workspace`. The first call stores the served paths in it."""
    workspace = _open_workspace(locations.open_shared_store(Path(os.environ[SHARED_WORKSPACE_VARIABLE])))
    _store_served_paths(workspace)
    return workspace


def _store_served_paths(workspace: Workspace) -> None:
    """Store the absolute served paths in `workspace`, or do nothing if it cannot be read or written."""
    with suppress(InputError), workspace.edit_settings() as state:  # the page reports an unreadable workspace
        state.served_paths = [str(Path(path).expanduser().absolute()) for path in watcher.paths]
