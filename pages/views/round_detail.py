"""The view of one round: its task, and what one or two runs did in it."""

import hashlib
import re
from functools import partial

import streamlit as st
from streamlit import runtime

from clash_core.analysis.annotations import reviewer_agreement
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.round_view import RoundView
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.scores import round_outcomes
from clash_core.formatting import quote_value
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.rendering import round_text
from clash_core.rendering.round_html import MAX_STEPS, RoundRenderer
from clash_core.scoring import corpus_identity, task_ids
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.specs.task import TaskImage
from pages.components import dataset_downloads, elements, exports
from pages.state import actions, links, session, url
from pages.views import what_if

_MAX_COPIED_TEXT_LENGTH = 20_000  # characters per text block; the downloaded file is not truncated

type _EpisodeId = tuple[str, str]  # a run id and a task id


def register_image(image: TaskImage) -> str:
    """Add `image` to Streamlit's media files and return its relative URL.

    The public `st.image` cannot be nested in HTML, and a data URL would be sent again on every rerun.
    """
    digest = hashlib.sha1(image.data).hexdigest()
    return runtime.get_instance().media_file_mgr.add(image.data, image.mime, digest).lstrip("/")


def render_round(context: AnalysisContext, requested_id: str) -> None:
    """Render the round `requested_id`, a task id that may omit `task_ids.PREFIX`, for the runs that the URL selects.

    Navigation links, the task and its labels come first, then the run selects, the tabs and the exports.
    """
    task_id = round_view.resolve_task_id(context, requested_id)
    header = st.container()
    download_status = st.container()
    with st.container(horizontal=True):
        corpus = _read_corpus(context)
        gradings = _render_run_selects(context, task_id, corpus)
        view = round_view.build_round_view(context, task_id, gradings, corpus)
        search_text = ""
        if gradings or view.task:
            search_text = url.render_text_input("Find in the steps and materials", "find", "any text")
    renderer = RoundRenderer(view, search_text, register_image, partial(_build_review_url, view, gradings))
    with header:
        _render_navigation(context, view, gradings)
        elements.render_message(view.summary)
        st.html(renderer.render_task())
        label_notes = reviewer_agreement.describe_round_labels(context.labels, task_id, view.corpus)
        elements.render_message(*label_notes, style="note")
        elements.render_message(*view.warnings, style="warning")
        render_spec_prompt(view)
    with download_status:
        dataset_downloads.render_download_status()

    tabs = {}
    if gradings:
        tabs["episode"] = url.Tab("What the agent did", lambda: st.html(renderer.render_episodes(_read_step())))
    if view.task:
        tabs["materials"] = url.Tab("Materials", lambda: st.html(renderer.render_materials()))
    tabs["runs"] = url.Tab("Every run", partial(_render_all_runs, context, view))
    tabs["what_if"] = url.Tab(
        "Exclude a check", partial(what_if.render_check_exclusions, context, task_id, view.corpus)
    )
    url.render_tabs("round_part", tabs, lenient=True)
    _render_exports(view, gradings)


def _read_step() -> int | None:
    """Return the step index in the URL, or None if it is missing or not that of a step that can be displayed."""
    step = url.read_choice("step", [str(index) for index in range(MAX_STEPS)], "", lenient=True)
    return int(step) if step else None


def _read_corpus(context: AnalysisContext) -> str:
    """Return the name of the corpus in the URL's `corpus` parameter, or "" if there is none.

    A link from a reviewer's label may give a hash of the corpus's rounds instead. It is resolved to the name of a
    loaded corpus that matches, or else returned unchanged.
    """
    corpus = st.query_params.get("corpus", "")
    if signatures := corpus_identity.parse_corpus_id(corpus):
        for grading in context.user_gradings:
            if not grading.is_v8 and corpus_identity.do_signatures_match(signatures, grading.round_signatures):
                return context.corpus_by_grading[grading]
    return corpus


def _build_review_url(view: RoundView, gradings: list[Grading], check_index: int, grading_name: str) -> str:
    """Return the URL for reviewing the verdict of `grading_name` on a check, or its fairness if the name is empty.

    Only the recorded verdicts of the user's own episodes can be reviewed. For any other verdict, return "".
    """
    card = links.encode_checks([(view.task_id, check_index)])
    parameters = url.get_setting_parameters() | {"cards": card, "card": card}
    if not grading_name:
        return links.build_url("review", parameters | {"review_view": "checks", "corpus": view.corpus})
    recorded_gradings = session.get_collection().recorded_gradings
    for grading in gradings:
        if grading.name == grading_name and recorded_gradings.get(grading.run.id) is grading and grading.run.episodes:
            return links.build_url("review", parameters | {"review_view": "verdicts", "run": grading.run.name})
    return ""


def _render_run_selects(context: AnalysisContext, task_id: str, corpus: str) -> list[Grading]:
    """Render the selects for up to two runs with `task_id`, of `corpus` if given, and return the selected gradings.

    The first defaults to a run with an episode, and the second must share its corpus. Returns [] if no run has the
    round. The URL's `run` gets a warning if it is not an option.
    """
    gradings = round_view.find_gradings_with_round(context, task_id)
    corpus_by_name = {name: round_view.get_corpus(context, grading) for name, grading in gradings.items()}
    names = [name for name in gradings if not corpus or corpus_by_name[name] == corpus]
    requested_name = st.query_params.get("run", "")
    if requested_name and requested_name not in names:
        url.ignore_parameter("run", f"the run {quote_value(requested_name)}, which has no verdicts for this round")
    if not names:
        return []
    name_with_episode = next((name for name in names if task_id in gradings[name].run.episodes), None)
    first_name = url.render_select("Run", "run", names, default=name_with_episode, lenient=True)
    selected = [gradings[first_name]]
    other_names = [
        name
        for name in names
        if gradings[name] is not selected[0] and corpus_by_name[name] == corpus_by_name[first_name]
    ]
    if other_names:
        second_name = url.render_select(
            "Compare with", "beside", ["", *other_names], lambda name: name or "No other run", lenient=True
        )
        if second_name:
            selected.append(gradings[second_name])
    return selected


def _build_default_navigation(view: RoundView, gradings: list[Grading], run_name: str) -> links.RoundNavigation:
    """Return the rounds for Previous and Next, when the round of `view` was not opened from a list.

    They are those of the first of `gradings`, whose display name is `run_name`. Without gradings, they are those of v8
    for a v8 round, and otherwise none.
    """
    round_ids: list[str] = []
    if gradings:
        round_ids = list(gradings[0].rounds.task_id)
    elif view.corpus == V8:
        round_ids = list(get_v8_corpus().task_id)
    second_run = st.query_params.get("beside", "")
    corpus = "" if gradings else st.query_params.get("corpus", "")  # a run determines its own corpus
    targets = tuple(links.RoundTarget(task_id, run_name, second_run, corpus) for task_id in round_ids)
    return links.RoundNavigation("Rounds", "rounds", {"run": [run_name]} if gradings else {}, targets)


def _render_navigation(context: AnalysisContext, view: RoundView, gradings: list[Grading]) -> None:
    """Render the links to the list that the round was opened from, and to its previous and next rounds."""
    run_name = context.get_display_name(gradings[0]) if gradings else ""
    navigation_id = st.query_params.get("list", "")
    navigation = links.get_navigation(navigation_id)
    if navigation is None:
        navigation_id = ""
        navigation = _build_default_navigation(view, gradings, run_name)
    list_url = links.build_url(navigation.page, navigation.query | url.get_setting_parameters())
    back_link = links.Link(list_url, f"← {navigation.title}")
    targets = navigation.targets
    matching_indices = [index for index, target in enumerate(targets) if target.task_id == view.task_id]
    if not matching_indices:
        links.render_link_row(back_link)
        return
    current_index = next((index for index in matching_indices if targets[index].run == run_name), matching_indices[0])

    def build_link(index: int, label: str) -> links.Link | None:
        """Return a link to the round at `index` in the list, on the current tab, or None if `index` is out of range."""
        if not 0 <= index < len(targets):
            return None
        target = targets[index]
        if target.run == targets[current_index].run:  # the selected runs persist until the list moves to another run
            selected_run = st.query_params.get("run", target.run)
            target = target._replace(run=selected_run, second_run=st.query_params.get("beside", ""))
        round_url = links.build_round_url(target, navigation_id, round_part=st.query_params.get("round_part"))
        return links.Link(round_url, label)

    links.render_link_row(
        back_link,
        build_link(current_index - 1, "‹ Previous"),
        f"{current_index + 1:,} of {len(targets):,}",
        build_link(current_index + 1, "Next ›"),
    )


def render_spec_prompt(view: RoundView) -> None:
    """Unless the task spec of `view` is loaded, explain how to get it, with download buttons for a v8 round."""
    if view.spec and view.task:
        return
    if view.corpus == V8:
        elements.render_message(
            "The criteria, images and files are in this round's task spec, from upstream's dataset.", style="info"
        )
        dataset_downloads.render_spec_buttons(view.task_id)
    else:
        elements.render_message(
            "The criteria, images and files are in this round's specs.json. Upload it on the Score page.", style="info"
        )


def _render_all_runs(context: AnalysisContext, view: RoundView) -> None:
    """Render every run's outcome in the round of `view`, and for v8 the buttons that download published runs."""
    tables = []
    if view.corpus in context.matrix.corpus and view.task_id in context.matrix.task_id:
        tables = round_outcomes.build_round_outcome_tables(context, view.task_id, view.corpus)
    for table in tables:
        elements.render_table(table)
    if not tables:
        elements.render_message("No run is scored on this round: none has it, or an option omits it.", style="info")
    if view.corpus == V8:
        dataset_downloads.render_run_buttons()


def _store_report_selection(episode_ids: list[_EpisodeId], widget_key: str) -> None:
    """Add `episode_ids` to the report's episodes if the toggle `widget_key` is on, and otherwise remove them."""

    def update_selection(stored_ids: list[_EpisodeId]) -> list[_EpisodeId]:
        """Return `stored_ids` with `episode_ids` last if the toggle is on, and otherwise without them."""
        other_ids = [episode_id for episode_id in stored_ids if episode_id not in episode_ids]
        return [*other_ids, *episode_ids] if st.session_state[widget_key] else other_ids

    actions.save_settings("report_episodes", report_episodes=update_selection)


def _render_exports(view: RoundView, gradings: list[Grading]) -> None:
    """Render the controls that download or copy `view`, and that add the episodes of `gradings` to the report."""
    episode_ids = list(dict.fromkeys((grading.run.id, view.task_id) for grading in gradings))
    run_table = ResultTable("round", view.task_id, to_columns({"model": [episode.model for episode in view.episodes]}))
    file_stem = re.sub(r"\W", "_", task_ids.strip_prefix(view.task_id))[:80]
    markdown = exports.ExportFormat("Download as Markdown", "md", lambda _: round_text.render_markdown(view).encode())
    with st.container(horizontal=True, vertical_alignment="center"):
        exports.render_export_button(markdown, file_stem, run_table)
        if episode_ids:
            widget_key = f"in_report_{hash(tuple(episode_ids))}"
            st.session_state[widget_key] = set(episode_ids) <= set(session.get_workspace_state().report_episodes)
            on_change = partial(_store_report_selection, episode_ids, widget_key)
            st.toggle("Include in the report", key=widget_key, on_change=on_change)
    actions.render_messages("report_episodes")
    exports.render_copy_button("Copy as Markdown", lambda: round_text.render_markdown(view, _MAX_COPIED_TEXT_LENGTH))
