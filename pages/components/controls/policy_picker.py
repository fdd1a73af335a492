"""The policy picker at the top of every page, and the visitor's saved policies.

A custom (`post_hoc`) policy is any but the six built-in ones. The workspace stores the latest, and any that are named.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import streamlit as st

from clash_core.errors import InputError
from clash_core.io import limits, policy_formats
from clash_core.reference.benchmark import build_custom_policy, get_named_policy
from clash_core.review.labels import decode_policy_or_labels
from clash_core.runs.naming import make_names_unique
from clash_core.scoring.corpus import CheckId
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import CUSTOM, MAIN_POLICIES, POLICIES, POLICY_TITLES, SETS
from clash_core.workspace.saved_policies import assign_unique_name
from pages.components import exports, uploads
from pages.state import actions, session, url

type _SavedPolicies = dict[str, str]  # the text of a policy file, by name


class _CheckOverrides(NamedTuple):
    """The checks that were individually excluded or restored in `policy`, even if its audit sets now imply that."""

    policy: Policy
    excluded: frozenset[CheckId]
    restored: frozenset[CheckId]


def read_policy() -> Policy:
    """Return the policy in the URL. If it is invalid, add a warning and return the default policy."""
    state = session.get_workspace_state()
    saved_policies = [*state.policies.values(), state.last_custom_policy]
    try:
        return policy_formats.decode_policy_link(st.query_params.to_dict(), saved_policies)
    except InputError as error:
        for key in policy_formats.LINK_KEYS:
            url.ignore_parameter(key, f"its policy, so scores are as published ({str(error).rstrip('.')})")
        return get_named_policy()


def apply_policy(policy: Policy) -> None:
    """Write `policy` to the URL, renamed if a different saved policy has its name, and clear all messages.

    A custom `policy` is also stored in the workspace. If a built-in `policy` replaces a custom one in the URL, the
    replaced one is stored, so that it is not lost.
    """
    policy = assign_unique_name(policy, session.get_workspace_state().policies)
    custom_policy = policy if policy.post_hoc else read_policy()
    policy_text = policy_formats.encode_policy_file(custom_policy) if custom_policy.post_hoc else ""
    is_latest = policy_text == session.get_workspace_state().last_custom_policy
    if policy_text and (policy.custom_name or not is_latest):  # a named policy may have been deleted since
        add_policy = partial(_add_named_policy, custom_policy.custom_name, policy_text)
        actions.save_settings("header", last_custom_policy=policy_text, policies=add_policy)
    else:
        actions.clear_messages()
    _write_policy_to_url(policy)


def _write_policy_to_url(policy: Policy) -> None:
    """Replace the URL's policy parameters with those of `policy`."""
    url.update_parameters(dict.fromkeys(policy_formats.LINK_KEYS) | policy_formats.encode_policy_link(policy))


def _add_named_policy(name: str, policy_text: str, saved_policies: _SavedPolicies) -> _SavedPolicies:
    """Return `saved_policies` plus `policy_text` under a unique form of `name`.

    Nothing is added if `name` is empty, or if `policy_text` is already saved under any name.
    """
    if not name or policy_text in saved_policies.values():
        return saved_policies
    return saved_policies | {make_names_unique([name], saved_policies)[0]: policy_text}


def _apply_selected_policy(widget_key: str) -> None:
    """Apply the built-in policy selected in `widget_key`, or the latest custom policy if "Custom" is selected."""
    name = st.session_state[widget_key]
    if name in POLICIES:
        apply_policy(get_named_policy(name))
    elif policy_text := session.get_workspace_state().last_custom_policy:
        actions.clear_messages()
        _write_policy_to_url(policy_formats.decode_saved_policy(policy_text))


def _apply_selected_sets(current_policy: Policy) -> None:
    """Apply a policy of the audit sets whose boxes are checked, plus the per-check changes of `current_policy`.

    A change that a set makes redundant is remembered, and takes effect again when the set is toggled back.
    """
    overrides = st.session_state.get("check_overrides")
    if overrides is None or overrides.policy != current_policy:
        overrides = _CheckOverrides(current_policy, current_policy.demote, current_policy.restore)
    set_names = [name for name in SETS if st.session_state[f"set_{name}"]]
    policy = build_custom_policy(set_names, overrides.excluded, overrides.restored)
    policy = replace(policy, other_corpus_checks=current_policy.other_corpus_checks)
    apply_policy(policy)
    st.session_state["check_overrides"] = overrides._replace(policy=policy)


def _apply_saved_policy(saved_policies: _SavedPolicies) -> None:
    """Apply the entry of `saved_policies` that is selected under "Saved policies", if any."""
    if name := st.session_state["saved_policy"]:
        apply_policy(policy_formats.decode_saved_policy(saved_policies[name]))


def _apply_uploaded_policy(data: bytes, file_name: str) -> None:
    """Apply the policy file `data`, or the policy derived from it if it is a labels file."""
    apply_policy(decode_policy_or_labels(data, file_name))


def _save_policy(policy: Policy) -> None:
    """Save `policy` under the typed name, if any. Show an error if a different policy has that name."""
    name = " ".join(st.session_state["policy_name"].split())
    policy_text = policy_formats.encode_policy_file(policy)

    def add_policy(saved_policies: _SavedPolicies) -> _SavedPolicies:
        """Return `saved_policies` plus `policy`. Raises `InputError` if a different policy has its name."""
        if saved_policies.get(name, policy_text) != policy_text:
            raise InputError("Another policy has that name. Delete it first, or type another.", "duplicate_policy_name")
        return saved_policies | {name: policy_text}

    if name:
        actions.save_settings("saved_policies", policies=add_policy)


def _delete_policy(name: str) -> None:
    """Delete the saved policy `name` from the workspace. The applied policy does not change."""

    def remove_policy(saved_policies: _SavedPolicies) -> _SavedPolicies:
        """Return `saved_policies` without `name`."""
        return {saved_name: text for saved_name, text in saved_policies.items() if saved_name != name}

    actions.save_settings("saved_policies", policies=remove_policy)


def render_policy_picker(policy: Policy) -> None:
    """Render a segmented control with `policy` selected, and the More policies menu.

    It offers `MAIN_POLICIES`, `policy`, and "Custom" if a custom policy is stored.
    """
    names = [*MAIN_POLICIES, policy.name]
    if session.get_workspace_state().last_custom_policy:
        names.append(CUSTOM)
    st.session_state["main_policy"] = policy.name
    st.caption("Policy", width="content")
    st.segmented_control(
        "Policy",
        list(dict.fromkeys(names)),
        required=True,
        format_func=POLICY_TITLES.__getitem__,
        key="main_policy",
        on_change=partial(_apply_selected_policy, "main_policy"),
        label_visibility="collapsed",
        wrap=True,
    )
    menu = st.popover("More policies", key="more_policies", on_change="rerun")
    if menu.open:
        with menu:
            _render_more_policies(policy)


def _render_more_policies(policy: Policy) -> None:
    """Render the six built-in policies, a checkbox per audit set, the saved policies and the policy file controls."""
    st.session_state["named_policy"] = None if policy.name == CUSTOM else policy.name
    st.radio(
        "The audit's six policies",
        list(POLICIES),
        index=None,
        format_func=lambda name: f"{POLICIES[name].title} ({len(get_named_policy(name).excluded_checks)} checks)",
        key="named_policy",
        on_change=partial(_apply_selected_policy, "named_policy"),
    )
    st.caption("Or any union of its sets. A policy chosen after seeing results is marked post hoc.")
    with st.container(gap=None):
        for name, audit_set in SETS.items():
            widget_key = f"set_{name}"
            st.session_state[widget_key] = name in policy.sets
            on_change = partial(_apply_selected_sets, policy)
            st.checkbox(audit_set.title, key=widget_key, help=audit_set.meaning, on_change=on_change)
    _render_saved_policies(policy)
    render_policy_file_controls(policy, "menu")


def _render_saved_policies(policy: Policy) -> None:
    """Render the controls that save `policy` if it is custom and unnamed, and that select or delete a saved one."""
    if policy.post_hoc and not policy.custom_name:
        with (
            st.form("save_policy", clear_on_submit=True, border=False),
            st.container(horizontal=True, vertical_alignment="bottom"),
        ):
            st.text_input("A name for this policy", key="policy_name", max_chars=80)
            st.form_submit_button("Save", on_click=_save_policy, args=[policy])
    if saved_policies := session.get_workspace_state().policies:
        policy_text = policy_formats.encode_policy_file(policy)
        current_name = next((name for name, text in saved_policies.items() if text == policy_text), None)
        st.session_state["saved_policy"] = current_name
        with st.container(horizontal=True, vertical_alignment="bottom"):
            on_change = partial(_apply_saved_policy, saved_policies)
            st.selectbox("Saved policies", list(saved_policies), index=None, key="saved_policy", on_change=on_change)
            st.button("Delete", disabled=current_name is None, on_click=_delete_policy, args=[current_name])
    actions.render_messages("saved_policies")


def render_policy_file_controls(policy: Policy, key: str) -> None:
    """Render a button that downloads `policy` and an uploader that applies a file. `key` is unique on the page."""
    exports.render_download_button(
        "Download this policy", lambda: policy_formats.encode_policy_file(policy).encode(), "policy.json", key=key
    )
    uploads.render_small_file_uploader(
        "Load a policy file or a labels file", f"policy_{key}", _apply_uploaded_policy, limits.LABEL_BYTES // limits.MB
    )
