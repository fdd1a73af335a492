"""The Options menu: the analysis settings other than the policy, for pages that score runs.

A round list is an uploaded file of task ids, to which every score is restricted.
"""

from dataclasses import replace

import streamlit as st

from clash_core.analysis.settings import (
    EMPTIED_CHOICE,
    METHOD_CHOICE,
    MISSING_CHOICE,
    PUBLISHED_CHOICE,
    REPEATS_CHOICE,
    UNWINNABLE_CHOICE,
    AnalysisSettings,
    SettingChoice,
)
from clash_core.formatting import format_count
from clash_core.io.round_lists import read_round_list
from pages.components import uploads
from pages.state import actions, session, url

_METHOD_TITLES = {"clustered": "Clustered by domain", "paper": "As in the paper"}
_PUBLISHED_TITLES = {"context": "As context", "yes": "Rank and test with them", "no": "Hidden"}
_TOGGLES = (
    (MISSING_CHOICE, "Count missing rounds as failures"),
    (REPEATS_CHOICE, "Average the repeats of a group"),
    (UNWINNABLE_CHOICE, "Exclude the unwinnable rounds"),
    (EMPTIED_CHOICE, "Exclude rounds left with no required check"),
)


def render_options(settings: AnalysisSettings, *, with_published: bool) -> AnalysisSettings:
    """Render the menu and return `settings` with its options applied. `with_published` allows the published models.

    If a round list restricts the runs, also render the button that removes it.
    """
    settings = _read_options(settings, with_published=with_published)
    menu = st.popover("Options", key="analysis_options", on_change="rerun")
    if menu.open:
        with menu:
            _render_menu_content(with_published=with_published)
    if settings.rounds is not None:
        st.button(
            f"Remove the restriction to {format_count(len(settings.rounds), 'round')}",
            on_click=lambda: actions.save_settings("header", rounds=None),
        )
    return settings


def _read_setting[T](choice: SettingChoice[T]) -> T:
    """Return the parsed value of `choice` in the URL, or its default if the value is missing or invalid."""
    return choice.parse(url.read_choice(choice.key, choice.options, choice.default))


def _read_options(settings: AnalysisSettings, *, with_published: bool) -> AnalysisSettings:
    """Return `settings` with the options in the URL, and the workspace's round list and baseline.

    The published models are absent unless `with_published`, and always compared if the user has no runs.
    """
    published_mode = _read_setting(PUBLISHED_CHOICE)
    if not with_published:
        published_mode = "absent"
    elif not session.get_collection().runs:
        published_mode = "compared"
    stored_rounds = session.get_workspace_state().rounds
    return replace(
        settings,
        method=_read_setting(METHOD_CHOICE),
        published=published_mode,
        baseline=session.get_baseline(),
        rounds=None if stored_rounds is None else frozenset(stored_rounds),
        missing_fail=_read_setting(MISSING_CHOICE),
        average_repeats=_read_setting(REPEATS_CHOICE),
        without_unwinnable=_read_setting(UNWINNABLE_CHOICE),
        without_emptied=_read_setting(EMPTIED_CHOICE),
    )


def _render_menu_content(*, with_published: bool) -> None:
    """Render the option widgets and the uploader of a round list.

    The published models option appears only if `with_published` and a run is loaded. The toggle for the reviewers'
    gradings appears only if a verdict has a label.
    """
    url.render_segments("Method", METHOD_CHOICE.key, _METHOD_TITLES)
    if with_published and session.get_collection().runs:
        url.render_segments("Published models", PUBLISHED_CHOICE.key, _PUBLISHED_TITLES)
    for choice, label in _TOGGLES:
        url.render_toggle(label, choice.key, choice.options[1])
    if any(label.model for label in session.get_workspace_state().labels):
        url.render_toggle("Add the reviewers' gradings, which are post hoc", "reviews", "yes")
    uploads.render_small_file_uploader(
        "Restrict every run to a list of rounds (one task id per line)", "rounds", _store_round_list
    )


def _store_round_list(data: bytes, file_name: str) -> None:
    """Restrict the workspace's scores to the task ids in `data`. Raises `InputError` if one is unknown."""
    rounds = read_round_list(data, file_name)
    context = session.build_context(AnalysisSettings(published="compared", rounds=rounds))
    _ = context.matrix  # raises InputError if the list has an unknown task id
    actions.save_settings("upload_rounds", rounds=sorted(rounds))
