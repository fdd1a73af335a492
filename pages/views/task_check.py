"""The validation of loaded task specs: leaked answers, structural faults, the inventory and the solver's view.

The solver's view is the part of a spec that the agent may see.
"""

import json
from functools import partial

import streamlit as st

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.task_validation import validate_tasks
from clash_core.runs.collection import RunCollection
from clash_core.scoring import task_ids
from pages.components import elements, uploads
from pages.state import actions, session, url, workspaces


def render_task_check(context: AnalysisContext) -> None:
    """Render the validation of the task specs in `context`, and the controls that add and remove specs."""
    with st.container():  # keeps the uploader's position fixed; moving it would discard its files
        actions.render_messages("load_report")
        if context.collection.specs:
            _render_validation_results(context)
            _render_selected_task(context.collection)
        else:
            elements.render_message(
                "Load task specs to read each check's criterion and scan for leaks. Nothing in them is executed.",
                style="info",
            )
    uploads.render_runs_uploader("Drop specs.json files, or a zip of them", "specs", "specs")
    uploads.render_upload_status("specs")
    if session.get_workspace_state().specs_file_id:
        on_click = partial(actions.try_action, "specs", workspaces.get_workspace().remove_specs)
        st.button("Remove the uploaded specs", on_click=on_click)


def _render_validation_results(context: AnalysisContext) -> None:
    """Render the specs' leaks, structural faults and checks that their own solution fails, then the task list."""
    result = context.get_or_compute("tasks", lambda: validate_tasks(context.collection))
    elements.render_message(result.answer, style="answer")
    elements.render_warnings(result.warnings)
    for key in ("leaks", "faults", "reference"):
        if result[key].row_count:
            elements.render_table(result[key])
    elements.render_expander("All tasks", "tasks", partial(elements.render_table, result["tasks"], show_title=False))


def _render_selected_task(collection: RunCollection) -> None:
    """Render a select of the task specs in `collection`, and the selected task's inventory and solver's view."""
    options = list(dict.fromkeys(spec.task_id for spec in collection.specs))
    task_id = url.render_select("Task", "task", options, task_ids.strip_prefix)
    result = validate_tasks(collection, only=task_id)
    elements.render_table(result["inventory"])
    elements.render_heading("The solver's view")
    for solver_view in result["tasks"].columns["solver_view"]:
        if isinstance(solver_view, dict):
            st.code(json.dumps(solver_view, indent=2, ensure_ascii=False), "json", wrap_lines=True)
        else:
            elements.render_message("It cannot be built: see this task's structural errors.", style="info")
