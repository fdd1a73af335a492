"""The Share tab: downloads of the HTML report and the verdict table."""

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.formatting import format_count, format_list
from clash_core.rendering.export_metadata import ExportMetadata
from clash_core.rendering.exports.verdict_export import iterate_verdict_file
from clash_core.rendering.report import render_report
from clash_core.scoring import task_ids
from clash_core.scoring.grading import Grading
from pages.components import elements, exports
from pages.state import actions, session

_MAX_UNCOMPRESSED_BYTES = 50_000_000  # a larger export is compressed, to stay within the upload limit
_ESTIMATED_BYTES_PER_CHECK = 300
_LINK_NOTE = "Send it with this page's URL: a link restores the policy and the view, never the uploads."


def render_sharing(context: AnalysisContext) -> None:
    """Render the download buttons for the report and the verdicts of the runs in `context`."""
    _render_report_download(context)
    _render_verdicts_download(context)


def _get_report_episodes(context: AnalysisContext) -> list[tuple[Grading, str]]:
    """Return (recorded grading, task id) for each episode that was selected for the report and is still loaded."""
    gradings_by_run_id = context.collection.recorded_gradings | context.downloaded.recorded_gradings
    episodes = []
    for run_id, task_id in session.get_workspace_state().report_episodes:
        grading = gradings_by_run_id.get(run_id)
        if grading and task_id in grading.task_ids:
            episodes.append((grading, task_id))
    return episodes


def _render_report_download(context: AnalysisContext) -> None:
    """Render the HTML report's download, its published models toggle, and its episodes with a button to clear them."""
    includes_published = st.toggle(
        "Compare with the 13 published models in the report", key="report_published", persist_state="session"
    )
    report_context = context.replace_settings(published="compared" if includes_published else "absent")
    episodes = _get_report_episodes(context)

    def encode_report(_: ExportMetadata) -> bytes:
        """Return the HTML report with the selected episodes, showing a progress bar meanwhile."""
        views = [round_view.build_round_view(context, task_id, [grading]) for grading, task_id in episodes]
        with elements.show_progress("Writing the report", "section") as progress:
            return render_report(report_context, progress, views).encode()

    report_format = exports.ExportFormat("Download the report", "html", encode_report)
    exports.render_export_button(report_format, "report", button_type="primary")
    episode_names = [f"{task_ids.strip_prefix(task_id)} of {grading.name}" for grading, task_id in episodes]
    elements.render_message(
        "One HTML file that opens offline: scores, policies, comparison, diagnoses, and how to reproduce them.",
        f"Episodes included: {format_list(episode_names, 20)}." if episodes else "To add an episode, open its round.",
        style="note",
    )
    if episodes:
        st.button(
            "Remove these episodes from the report",
            on_click=lambda: actions.save_settings("header", report_episodes=[]),
        )


def _render_verdicts_download(context: AnalysisContext) -> None:
    """Render the download of all verdicts, and of the task ids that the user restricted the scores to, if any.

    The verdict table is gzipped if its estimated size exceeds `_MAX_UNCOMPRESSED_BYTES`.
    """
    collection = context.collection
    estimated_bytes = sum(
        _ESTIMATED_BYTES_PER_CHECK * len(grading.checks) + grading.parsed_run.character_count
        for grading in collection.gradings
    )
    file_name = "verdicts.csv.gz" if estimated_bytes > _MAX_UNCOMPRESSED_BYTES else "verdicts.csv"
    exports.render_download_button(
        "Download all verdicts", lambda: b"".join(iterate_verdict_file(collection, file_name)), file_name
    )
    rounds = context.settings.rounds
    if rounds is None:
        description = "One table that loads again to the same scores under every policy."
        elements.render_message(f"{description} {_LINK_NOTE}", style="note")
        return
    elements.render_message(f"One table of every round. {_LINK_NOTE}", style="note")
    exports.render_download_button(
        "Download the list of rounds", lambda: "\n".join([*sorted(rounds), ""]).encode(), "rounds.txt"
    )
    elements.render_message(
        f"These scores are on your list of {format_count(len(rounds), 'round')}, which is in neither the table nor the "
        "link. Send it too, to be loaded under Options.",
        style="warning",
    )
