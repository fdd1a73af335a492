"""The `score` and `compare` commands."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import ResultTable
from clash_core.analysis.scores import run_scores
from clash_core.analysis.settings import Metric
from clash_core.cli.execution import exit_if_input_failed, load_context, write_result
from clash_core.cli.options import shared_options
from clash_core.cli.options.shared_options import Paths, format_examples
lazy from clash_core.analysis.annotations.corrected_rates import build_corrected_rates_table
lazy from clash_core.analysis.annotations.reviewer_agreement import build_reasons_table
lazy from clash_core.analysis.comparison.all_pairs import compare_runs
lazy from clash_core.analysis.comparison.rankings import build_policy_agreement_table
lazy from clash_core.analysis.comparison.single_pair import compare_pair
lazy from clash_core.analysis.scores import flips, standing

# The tables that `score` builds on request, by key. The lambdas defer the lazy imports, which may load pandas.
_OPTIONAL_SCORE_TABLES: frozendict[str, Callable[[AnalysisContext], ResultTable]] = frozendict(
    flips=lambda context: flips.build_flips_table(context),
    policies=run_scores.build_policies_table,
    standing=lambda context: standing.build_standing_table(context),
    so_far=lambda context: standing.build_partial_standing_table(context),
    rerun=run_scores.build_rerun_table,
    reasons=lambda context: build_reasons_table(context.settings.policy),
    corrected=lambda context: build_corrected_rates_table(context, context.labels),
)


@click.command(
    "score",
    epilog=format_examples("score runs/ --policy conservative", "score verdicts.csv --flips --policy upper_bound"),
)
@shared_options.add_paths_argument(required=False)
@click.option(
    "--flips",
    "with_flips",
    is_flag=True,
    help="Also list the rounds whose outcome the policy changes, with the reasons.",
)
@click.option("--baseline", metavar="GROUP", help="Compare partial runs with this group or run, in the table so_far.")
@shared_options.analysis_options
@shared_options.output_options
def run_score(
    paths: Paths, with_flips: bool, output_format: str, table_key: str | None, output: Path | None, **options: Any
) -> None:
    """Compute the scores of each run.

    Each PATH is a file, a directory or an archive. --flips, --baseline and --reviews each add a table.
    """
    if not paths and not options["published"]:
        raise click.UsageError("Specify a PATH to score, or --published for the published models.")
    context = load_context(paths, options)
    result = run_scores.score_runs(context)
    requested_keys = {table_key}
    if with_flips:
        requested_keys.add("flips")
    if options["baseline"]:
        requested_keys.add("so_far")
    if options["reviews"]:
        requested_keys.add("corrected")
    optional_tables = [build(context) for key, build in _OPTIONAL_SCORE_TABLES.items() if key in requested_keys]
    write_result(replace(result, tables=[*result.tables, *optional_tables]), output_format, table_key, output, context)
    exit_if_input_failed(context.collection)


@click.command(
    "compare",
    epilog=format_examples(
        "compare runs/ --published --baseline my-agent", 'compare --pair "Claude Opus 5" "GPT-5.6 Sol"'
    ),
)
@shared_options.add_paths_argument(required=False)
@click.option("--baseline", metavar="GROUP", help="Test this group or run against each other one, not all pairs.")
@click.option(
    "--pair",
    nargs=2,
    metavar="A B",
    help="Compare two groups or runs, and test whether the conclusion holds under other policies and settings.",
)
@click.option(
    "--metric",
    type=click.Choice(["pass_rate", "mean_score"]),
    default="pass_rate",
    show_default=True,
    help="Rank and test the runs by this metric.",
)
@shared_options.price_option
@shared_options.analysis_options
@shared_options.output_options
def run_compare(
    paths: Paths,
    baseline: str | None,
    pair: tuple[str, str] | None,
    metric: Metric,
    prices: dict[str, list[float]],
    output_format: str,
    table_key: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Compare runs with confidence intervals, ranks and paired tests.

    The runs are read from each PATH. If no PATH is given, the published models are compared.
    """
    context = load_context(paths, options, prices, should_read_tokens=bool(prices))
    result = compare_pair(context, *pair, metric, baseline) if pair else compare_runs(context, metric, baseline)
    if table_key == "policy_agreement":
        result = replace(result, tables=[build_policy_agreement_table(context)])
    write_result(result, output_format, table_key, output, context)
    exit_if_input_failed(context.collection)
