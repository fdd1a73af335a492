"""The policy picker keeps per-check changes and saved policies."""

from dataclasses import replace

import pytest
from streamlit.testing.v1 import AppTest

from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from clash_core.reference.benchmark import build_custom_policy
from clash_core.scoring.policy_names import CUSTOM, MAIN_POLICIES, SETS
from tests.support.views import R02


def render_picker_script():
    """An `AppTest` script: render the open picker and a button that applies "new_policy", and set "applied_policy"."""
    import streamlit as st  # noqa: PLC0415

    from pages.components.controls import policy_picker  # noqa: PLC0415
    from pages.state import session, url  # noqa: PLC0415

    url.validate_keys()
    session.begin_page("test")
    st.session_state["more_policies"] = True
    st.button("Apply", key="apply", on_click=policy_picker.apply_policy, args=[st.session_state["new_policy"]])
    st.session_state["applied_policy"] = policy_picker.read_policy()
    policy_picker.render_policy_picker(st.session_state["applied_policy"])


@pytest.fixture
def open_picker(monkeypatch):
    """A function that applies a policy in the open picker, and returns the `AppTest`."""
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")

    def open_with_policy(policy):
        """Return the picker's `AppTest` after `policy` was applied."""
        app = AppTest.from_function(render_picker_script, default_timeout=60)
        app.session_state["new_policy"] = policy
        return app.run().button(key="apply").click().run()

    return open_with_policy


def test_audit_set_checkbox_keeps_exclusions_of_other_corpus(open_picker):
    other_checks = frozenset({("other-0123456789", (R02, 1))})
    app = open_picker(replace(build_custom_policy([]), other_corpus_checks=other_checks))
    set_name = next(iter(SETS))
    app.checkbox(key=f"set_{set_name}").check().run()
    policy = app.session_state["applied_policy"]
    assert policy.sets == {set_name}
    assert policy.other_corpus_checks == other_checks


@pytest.fixture
def picker_after_deletion(open_picker):
    """The picker after the named policy "Ours" was applied, and then deleted from the saved policies."""
    app = open_picker(replace(build_custom_policy([], [(R02, 1)]), custom_name="Ours"))
    return next(button for button in app.button if button.label == "Delete").click().run()


def test_apply_policy_after_deletion_saves_it_again(picker_after_deletion):
    app = picker_after_deletion.button(key="apply").click().run()
    assert list(app.session_state["workspace_view"].state.policies) == ["Ours"]


def test_policy_switch_after_deletion_does_not_save_it_again(picker_after_deletion):
    app = picker_after_deletion
    for name in (MAIN_POLICIES[0], CUSTOM):
        app.button_group(key="main_policy").set_value(name).run()
    assert app.session_state["applied_policy"].custom_name == "Ours"
    assert app.session_state["workspace_view"].state.policies == {}
