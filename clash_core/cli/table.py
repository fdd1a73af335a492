"""The `table` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.comparison.ablation import build_results_table
from clash_core.analysis.results import AnalysisResult
from clash_core.cli.execution import exit_if_input_failed, load_context, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
from clash_core.cli.terminal import print_messages, validate_output_path, write_output
from clash_core.errors import InputError
lazy from clash_core.rendering.charts import images
lazy from clash_core.rendering.charts.chart import Chart
lazy from clash_core.rendering.charts.forest_plot import build_forest_plot

# The lambdas defer the import of the chart libraries.
_FIGURE_RENDERERS: frozendict[str, Callable[[Chart], bytes]] = frozendict(
    {
        ".png": lambda chart: images.render_png(chart),
        ".svg": lambda chart: images.render_svg(chart).encode(),
        ".pdf": lambda chart: images.render_pdf(chart),
    }
)


def _validate_figure_path(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Return `path` unchanged, after `validate_output_path`. This is a click callback.

    Raise `click.BadParameter` unless `path` is None or ends in .png, .svg or .pdf.
    """
    if path and path.suffix.lower() not in _FIGURE_RENDERERS:
        raise click.BadParameter(f"The file name must end in one of {', '.join(_FIGURE_RENDERERS)}, got {path.name!r}.")
    return validate_output_path(path)


@click.command(
    "table",
    epilog=format_examples(
        "table runs/ --format latex --output results.tex", "table runs/ --baseline baseline --figure ablation.pdf"
    ),
)
@shared_options.add_paths_argument(required=False)
@click.option("--baseline", metavar="GROUP", help="Report each other group's paired difference from this group.")
@click.option(
    "--k",
    type=click.IntRange(min=1),
    metavar="K",
    help="Estimate pass@k and pass^k for K repeats. The default is each group's repeat count.",
)
@shared_options.price_option
@click.option(
    "--figure",
    "figure_path",
    type=shared_options.FILE,
    callback=_validate_figure_path,
    help="Also write the forest plot to this new .png, .svg or .pdf file. Requires a baseline.",
)
@shared_options.analysis_options
@shared_options.output_options
def run_table(
    paths: Paths,
    k: int | None,
    prices: dict[str, list[float]],
    figure_path: Path | None,
    output_format: str,
    table_key: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Build the results or ablation table for a paper.

    The table has one row per group of the runs in each PATH, with its repeats averaged. With a baseline, it is an
    ablation table.
    """
    context = load_context(paths, options, prices, should_read_tokens=bool(prices))
    if figure_path and not context.baseline_group:
        raise click.UsageError("--figure draws differences from a baseline. Add --baseline GROUP.")
    result = build_results_table(context, k)
    write_result(result, output_format, table_key, output, context)
    if figure_path:
        _write_figure(result, figure_path)
    exit_if_input_failed(context.collection)


def _write_figure(ablation: AnalysisResult, path: Path) -> None:
    """Write the forest plot of `ablation` to `path`, in the format of its suffix.

    Print the path and the plot's caption. Raise `InputError` if no group can be compared with the baseline.
    """
    chart = build_forest_plot(ablation)
    if chart is None:
        raise InputError(f"{path} was not written: no group can be compared with the baseline.", "no_differences")
    write_output([_FIGURE_RENDERERS[path.suffix.lower()](chart)], path)
    print_messages(f"Wrote {path}. {chart.note}")
