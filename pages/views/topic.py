"""The standard layout of a topic on the Diagnose page."""

from functools import partial

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.topics import analyze_topic
from clash_core.analysis.topics.base import Topic
from clash_core.rendering.charts.plots import build_chart
from pages.components import dataset_downloads, elements
from pages.state import links


def render_topic(topic: Topic, context: AnalysisContext, focus: str) -> None:
    """Render the answer, chart and tables of `topic` for the run or group `focus`, or for all runs if it is empty.

    Tables before the main one (`rows`) precede the chart. From the main one on, the first non-empty table is
    shown in full, and the others are in expanders.
    """
    with (
        elements.show_progress("Reading the steps", "episode") as progress,
        elements.show_spinner("Analyzing", len(context.gradings)),
    ):
        result = analyze_topic(topic.name, context, focus, progress)
    chart = build_chart(topic.build_plot(result))
    elements.render_message(result.answer, style="answer")
    dataset_downloads.render_download_prompts(result.warnings)
    elements.render_warnings(result.warnings)
    key_prefix = f"{topic.name}_"
    main_table = result["rows"]
    main_index = result.tables.index(main_table)
    for table in result.tables[:main_index]:
        elements.render_table(table, key_prefix=key_prefix)
    if chart:
        elements.render_heading(chart.title)
    get_mark_url = partial(_build_round_url, main_table.run_names[0]) if main_table.run_names else None
    elements.render_chart(chart, topic.name, result.reading_guide, get_mark_url=get_mark_url, source_table=main_table)

    uncollapsed_table = next((table for table in result.tables[main_index:] if table.row_count), None)
    if uncollapsed_table is None:
        return
    show_title = not chart or chart.title != uncollapsed_table.title
    elements.render_table(uncollapsed_table, show_title=show_title, key_prefix=key_prefix)
    for table in result.tables[main_index + 1 :]:
        if table is not uncollapsed_table:
            elements.render_collapsed_table(table, key_prefix + table.key, key_prefix)


def _build_round_url(run_name: str, task_id: str) -> str:
    """Return the URL that opens round `task_id` of the run `run_name`."""
    return links.build_round_url(links.RoundTarget(task_id, run_name))
