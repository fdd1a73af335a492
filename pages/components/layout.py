"""The frame of every page: the menu, the policy picker, the notices, and the handling of errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import AnalysisSettings
from clash_core.analysis.topics import TOPICS
from clash_core.errors import InputError
from clash_core.rendering import round_html
from clash_core.rendering.export_metadata import build_export_metadata
from pages.components import elements, recovery, scripts, storage_panel, templates, uploads
from pages.components.controls import analysis_options, policy_picker
from pages.state import actions, caveats, session, url, workspaces

PAGES = frozendict(
    Overview="app.py",
    Audit="pages/audit.py",
    Plan="pages/plan.py",
    Score="pages/score.py",
    Compare="pages/compare.py",
    Diagnose="pages/diagnose.py",
    Rounds="pages/rounds.py",
    Review="pages/review.py",
)
_SECONDARY_PAGES = ("Review",)
_STYLE_SHEETS = [(Path(__file__).parent / name).read_text() for name in ("frame.css", "style.css")]
_STYLE = f"<style>{''.join(_STYLE_SHEETS)}{round_html.STYLE}</style>"
_SCRIPT = (Path(__file__).parent / "browser.js").read_text()


def run_page(
    name: str,
    title: str,
    render_content: Callable[[AnalysisContext], None],
    *,
    includes_runs: bool = False,
    with_options: bool = True,
    with_published: bool = False,
    upload_controls: Sequence[str] = (),
) -> None:
    """Render page `name`: the menu, the toolbar, the heading `title`, and `render_content(context)` or its error.

    Every page calls this itself: with `st.navigation`, a deep link to a fresh server would skip `app.py`.
    With `includes_runs`, exports cite the loaded runs, and the page gets the Options menu unless `with_options` is
    false. `with_published` lets it include the published models. `upload_controls` names the uploaders ("runs",
    "specs") whose messages `render_content` shows; the messages of the others appear at the top of the page.
    If an upload is in progress, the page waits for it and then reruns.
    """
    st.set_page_config(f"{name} · CLASHarness Audit", "⚖️", layout="wide")
    st.html(_STYLE)
    url.validate_keys()
    caveats.reset_displayed()
    st.session_state["crash_count"] = 0
    st.session_state["page_path"] = "" if name == "Overview" else name.lower()
    st.session_state["upload_progress_placeholders"] = {}
    with st.container(gap="xsmall", key="header"):
        menu = _create_menu()
        toolbar = st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="toolbar")
    with st.container(gap="xsmall", key="page_notices"):
        options_summary = st.empty()
        notices = st.container(gap="xsmall")

    with notices, _stop_on_crash(menu, name):
        progress_placeholder = st.empty()
        finished_uploads = uploads.get_finished_uploads()
        with progress_placeholder:
            session.begin_page(name)
        settings = AnalysisSettings(policy_picker.read_policy())
        uploads.report_uploads(finished_uploads)
        storage_panel.poll_for_changes()
    _render_menu_links(menu, name)
    st.html(templates.PAGE_TITLE.render(text=title))

    with _stop_on_crash():
        with toolbar:
            policy_picker.render_policy_picker(settings.policy)
            if includes_runs and with_options:
                settings = analysis_options.render_options(settings, with_published=with_published)
            elements.render_notes(settings.policy.summary)
        context = session.build_context(settings)
        st.session_state["build_export_metadata"] = partial(build_export_metadata, context, includes_runs=includes_runs)
        with options_summary, suppress(InputError):  # the page's content reports the same error
            elements.render_notes(*context.describe_active_options())
    with show_errors():
        render_content(context)
    with notices:
        _render_notices(upload_controls)
    uploads.wait_for_uploads(progress_placeholder)


@contextmanager
def show_errors() -> Iterator[None]:
    """Render an exception from the block as an error message, and continue with the rest of the page."""
    try:
        yield
    except InputError as error:
        elements.render_message(str(error), style="error")
    except Exception as error:
        recovery.render_crash(error)


@contextmanager
def _stop_on_crash(pending_menu: DeltaGenerator | None = None, page_name: str = "") -> Iterator[None]:
    """On an exception in the block, show the error and the storage panel, and stop the page.

    `pending_menu`, if given, is first filled with the menu links, with `page_name` as the current page.
    """
    try:
        yield
    except Exception as error:
        if pending_menu is not None:
            _render_menu_links(pending_menu, page_name)
        recovery.render_crash(error)
        storage_panel.render_storage_panel()
        st.stop()


def _create_menu() -> DeltaGenerator:
    """Return the menu's container, with the product name and `browser.js` but no links yet."""
    menu = st.container(horizontal=True, gap="xsmall", vertical_alignment="center", key="menu")
    replaced_token = st.session_state.get("replaced_token", "")
    script = scripts.build_script_tag(_SCRIPT, workspaces.COOKIE_NAME, workspaces.get_token(), replaced_token)
    menu.html(f'<span class="brand">CLASHarness Audit</span>{script}', width="content", unsafe_allow_javascript=True)
    return menu


def _render_menu_links(menu: DeltaGenerator, current_page: str) -> None:
    """Fill `menu` with a link to each primary page, with `current_page` in bold, and the More menu."""
    with menu:
        for name in PAGES:
            if name not in _SECONDARY_PAGES:
                render_page_link(name, f"**{name}**" if name == current_page else name)
        # A new key for each destination closes the popover after navigation.
        destination = "_".join([current_page, *(st.query_params.get(key, "") for key in ("rounds_view", "topic"))])
        label = "**More**" if current_page in _SECONDARY_PAGES else "More"
        more_menu = st.popover(label, type="tertiary", key=f"more_menu_{destination}", on_change="rerun")
    if more_menu.open:
        with more_menu, st.container(gap="xsmall"):
            _render_secondary_links()


def _render_secondary_links() -> None:
    """Render the links of the More menu: the secondary pages, the task check and the paper's topics."""
    for name in _SECONDARY_PAGES:
        render_page_link(name, name)
    render_page_link("Rounds", "Check a task", rounds_view="tasks")
    st.caption("From the paper")
    for topic in TOPICS.values():
        if topic.is_from_paper:
            render_page_link("Diagnose", topic.title, topic=topic.name)


def _render_notices(upload_controls: Sequence[str]) -> None:
    """Render load errors, URL warnings, and the messages of the toolbar and of uploaders not in `upload_controls`."""
    elements.render_message(*session.get_load_errors(), style="error")
    controls = [control for control in ("header", "runs", "specs") if control not in upload_controls]
    if not upload_controls:
        controls.append("load_report")
    actions.render_messages(*controls)
    elements.render_message(*url.get_warnings(), style="warning")


def render_page_link(page_name: str, label: str, **view_parameters: str) -> None:
    """Render a link to `page_name` that keeps the URL's settings and filters, and adds `view_parameters`."""
    parameters = {key: values for key, values in url.get_parameters().items() if key not in url.VIEW_KEYS}
    parameters |= {key: [value] for key, value in view_parameters.items()}
    st.page_link(PAGES[page_name], label=label, query_params=parameters)


def render_upload_prompt(reason: str) -> None:
    """Render `reason` and a link to the page that loads runs."""
    elements.render_message(reason, style="info")
    render_page_link("Score", "Load runs on the Score page →")
