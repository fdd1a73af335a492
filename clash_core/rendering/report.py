"""Render one HTML file with the results, their settings and the input hashes. It has no scripts or remote assets."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from markupsafe import escape

import clash_core
from clash_core.analysis.annotations.corrected_rates import build_corrected_rates_table
from clash_core.analysis.annotations.reviewer_agreement import build_reasons_table
from clash_core.analysis.comparison.ablation import build_ablation
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.round_view import RoundView
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.scores.run_scores import build_policies_table, build_rerun_table, score_runs
from clash_core.analysis.scores.standing import build_standing_table
from clash_core.analysis.settings import METHODS
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.errors import Diagnostic
from clash_core.io import policy_formats
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.sources import compute_sha256
from clash_core.reference import pins
from clash_core.rendering.charts import result_charts
from clash_core.rendering.charts.chart import Chart
from clash_core.rendering.charts.forest_plot import build_forest_plot
from clash_core.rendering.charts.images import render_svg
from clash_core.rendering.charts.plots import build_chart
from clash_core.rendering.html_table import render_html
from clash_core.rendering.round_html import STYLE, RoundRenderer
from clash_core.rendering.template_loader import load_template
from clash_core.scoring.grading import CorpusFit, Grading
from clash_core.stats.resampling import SEED

_MIN_COLLAPSED_ROWS = 20  # a table with this many rows is initially collapsed
_MAX_PAIRS = 2_000


class _Section(NamedTuple):
    """One section of the report: an analysis, and its chart if it has one."""

    result: AnalysisResult
    chart: Chart | None


def render_report(
    context: AnalysisContext, progress: ProgressCallback = ignore_progress, episodes: Sequence[RoundView] = ()
) -> str:
    """Return the HTML report on the runs of `context`, with the rounds in `episodes` as examples.

    It has the differences from the baseline if there is one, scores, policies, paired tests, the topics marked
    `in_report`, settings and inputs. Absolute input paths are shortened to their last component.
    """
    topics = [topic for topic in TOPICS.values() if topic.in_report]
    sections = [_build_ablation_section(context)] if context.baseline_group else []
    # The steps are the next three sections together, each topic, and each section's image.
    step_count = len(sections) + 2 * len(topics) + 4
    step_numbers = count()
    progress(next(step_numbers), step_count)
    scores = _build_scores_section(context)
    sections += [scores, _build_policies_section(context), _build_comparison_section(context)]
    for topic in topics:
        progress(next(step_numbers), step_count)
        result = analyze_topic(topic.name, context)
        sections.append(_Section(result, build_chart(topic.build_plot(result))))
    sections = _drop_repeated_warnings(sections, scores.result.warnings)
    images = []
    for section in sections:
        progress(next(step_numbers), step_count)
        images.append(base64.b64encode(render_svg(section.chart).encode()).decode() if section.chart else "")
    policy = context.settings.policy
    load_report = context.collection.load_report
    document = load_template("report.html").render(
        sections=zip(sections, images, strict=True),
        policy=policy,
        policy_file=policy_formats.encode_policy_file(policy) if policy.post_hoc else "",
        rounds=sorted(context.settings.rounds or ()),
        episodes=[RoundRenderer(view).render_all() for view in episodes],
        evidence_style=STYLE,
        provenance_tables=[_build_settings_table(context), _build_inputs_table(context)],
        load_report_lines=[*load_report.format_errors(), *load_report.lines()] if load_report.files_read else [],
        credit=pins.CREDIT,
        render_html=render_html,
        min_collapsed_rows=_MIN_COLLAPSED_ROWS,
    )
    return _remove_parent_directories(document, load_report.input_paths)


def _build_ablation_section(context: AnalysisContext) -> _Section:
    """Return each group's difference from the baseline of `context`, with the forest plot."""
    result = build_ablation(context)
    return _Section(result, build_forest_plot(result))


def _build_scores_section(context: AnalysisContext) -> _Section:
    """Return the scores with their chart.

    A user's runs add three tables: rank among the published models, rounds to rerun, and label-corrected Pass Rates.
    """
    result = score_runs(context)
    tables = list(result.tables)
    if context.user_gradings:
        tables.append(build_standing_table(context))
        tables.append(build_rerun_table(context))
        tables.append(build_corrected_rates_table(context, context.labels))
    return _Section(replace(result, tables=tables), result_charts.build_rates_chart(result["runs"]))


def _build_policies_section(context: AnalysisContext) -> _Section:
    """Return the rates under the built-in and selected policies, a chart, and the reasons for exclusions."""
    policy = context.settings.policy
    rates = build_policies_table(context)
    result = AnalysisResult("Policies side by side", [rates, build_reasons_table(policy)])
    return _Section(result, result_charts.build_policies_chart(rates, policy.name))


def _build_comparison_section(context: AnalysisContext) -> _Section:
    """Return the ranks, the first `_MAX_PAIRS` paired tests and their chart."""
    result = compare_runs(context)
    tables = [_truncate_pairs(table) if table.key == "pairs" else table for table in result.tables]
    return _Section(replace(result, tables=tables), result_charts.build_pair_matrix_chart(result))


def _drop_repeated_warnings(sections: Sequence[_Section], run_warnings: Sequence[Diagnostic]) -> list[_Section]:
    """Return `sections` with each of `run_warnings` only in the first one that has it. Other warnings are kept."""
    shown_warnings: set[Diagnostic] = set()
    filtered_sections = []
    for result, chart in sections:
        warnings = [warning for warning in result.warnings if warning not in shown_warnings]
        shown_warnings.update(warning for warning in warnings if warning in run_warnings)
        filtered_sections.append(_Section(replace(result, warnings=warnings), chart))
    return filtered_sections


def _truncate_pairs(pairs: ResultTable) -> ResultTable:
    """Return the first `_MAX_PAIRS` rows of `pairs`, with a note if there are more."""
    if pairs.row_count <= _MAX_PAIRS:
        return pairs
    note = f"Showing the first {_MAX_PAIRS:,} of {pairs.row_count:,} pairs; `clash-audit compare` lists all of them."
    columns = {key: values[:_MAX_PAIRS] for key, values in pairs.columns.items()}
    return replace(pairs, columns=columns, notes=[note, *pairs.notes])


def _build_settings_table(context: AnalysisContext) -> ResultTable:
    """Return the policy, method, options, baseline, seed and versions that reproduce the report of `context`.

    If a run's check indices came from a user's table, a row says whether they are verified.
    """
    settings = context.settings
    active_options = " ".join(context.describe_active_options())
    values = {
        "Policy": f"{settings.policy.name}. {settings.policy.summary}",
        "Method": f"{settings.method}. {'; '.join(METHODS[settings.method])}.",
        "Rounds and runs": active_options or "All supplied rounds; each run is scored separately.",
    }
    if table_gradings := [grading for grading in context.user_gradings if grading.verdicts.listed_by == "user"]:
        values["Check numbering in tables"] = _describe_check_numbering(table_gradings)
    if context.baseline_group:
        values["Baseline"] = context.baseline_group
    values["Random seed"] = str(SEED)
    values["CLASHarness Audit"] = clash_core.__version__
    values["CLASHarness revision"] = pins.REVISION
    return ResultTable("settings", "Settings", to_columns({"what": list(values), "value": list(values.values())}))


def _describe_check_numbering(gradings: Sequence[Grading]) -> str:
    """Return the names of the `gradings` whose check indices are wrong or unconfirmed, or a note that none are."""
    unverified_names = [
        grading.name
        for grading in gradings
        if grading.fit == CorpusFit.MISNUMBERED or not grading.verdicts.numbering_confirmed
    ]
    if unverified_names:
        return f"not verified for {', '.join(unverified_names)}"
    return "as shown by the table or confirmed by the user"


def _build_inputs_table(context: AnalysisContext) -> ResultTable:
    """Return the name and SHA-256 digest of each input file of `context`."""
    inputs = context.collection.inputs
    columns = {"file": [source.name for source in inputs], "sha256": list(map(compute_sha256, inputs))}
    return ResultTable("inputs", "Inputs", to_columns(columns))


def _remove_parent_directories(document: str, input_paths: Iterable[str]) -> str:
    """Return the HTML `document` with each absolute path of `input_paths` reduced to its last component.

    A report is sent to other people, and the directories above an input name the author and the machine. A path
    directly under the root is unchanged.
    """
    for input_path in sorted(input_paths, key=len, reverse=True):  # a longer path may contain a shorter one
        path = PurePath(input_path)
        if path.is_absolute() and len(path.parts) > 2:
            document = document.replace(escape(input_path), escape(path.name))
    return document
