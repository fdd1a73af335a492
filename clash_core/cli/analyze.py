"""The `analyze` command."""

from pathlib import Path
from typing import Any

import click

from clash_core.analysis import topics
from clash_core.cli.execution import exit_if_input_failed, load_context, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.rendering.progress_bar import show_progress


def _format_topic_list(heading: str, *, from_paper: bool) -> str:
    """Return a help section that lists the topics whose `is_from_paper` equals `from_paper`."""
    selected = [topic for topic in topics.TOPICS.values() if topic.is_from_paper == from_paper]
    return f"\b\n{heading}:\n" + "".join(f"  {topic.name:<11} {topic.title}\n" for topic in selected) + "\n"


@click.command(
    "analyze",
    epilog=_format_topic_list("Topics", from_paper=False)
    + _format_topic_list("From the paper", from_paper=True)
    + format_examples(
        "analyze failures runs/ --run verify-first --baseline baseline",
        "analyze behaviors runs/",
        "analyze cost runs/ --price my-agent=1.25,10",
    ),
)
@click.argument("topic", type=click.Choice(list(topics.TOPICS), case_sensitive=False), metavar="TOPIC")
@shared_options.add_paths_argument(required=False)
@shared_options.price_option
@click.option("--run", default="", metavar="NAME", help="Restrict the analysis to this run, or to this group's mean.")
@click.option("--baseline", metavar="GROUP", help="In failures and behaviors, show the changes against this group.")
@shared_options.analysis_options
@shared_options.output_options
def run_analyze(
    topic: str,
    paths: Paths,
    prices: dict[str, list[float]],
    run: str,
    output_format: str,
    table_key: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Analyze why a run fails, what it costs, or another topic.

    TOPIC is analyzed for the runs in each PATH, or for the published models if no PATH is given.
    """
    context = load_context(paths, options, prices, should_read_tokens=topics.TOPICS[topic].needs_tokens)
    with show_progress("Reading", "episodes") as progress:
        result = topics.analyze_topic(topic, context, run, progress)
    write_result(result, output_format, table_key, output, context)
    exit_if_input_failed(context.collection)
