"""The causes of each run's failed rounds, and the check families whose fixes would gain the most rounds."""

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import CAUSES
from clash_core.analysis.plots import BarPlot
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.topics.base import (
    Topic,
    build_runs_warning,
    build_topic_result,
    describe_missing_published_verdicts,
    find_poolable_rows,
    format_pool_name,
    select_loaded_entries,
)
from clash_core.analysis.topics.failures.baseline_changes import compare_with_baseline
from clash_core.analysis.topics.failures.causes import count_causes, describe_failures
from clash_core.analysis.topics.failures.fixes import build_fixes_table
from clash_core.scoring.grading import CorpusFit


def _analyze_failures(context: AnalysisContext) -> AnalysisResult:
    """Return each run's changes against the baseline, its failed rounds by cause, and its gain from each family.

    Their tables are "changes" (only if a run is compared with a baseline), "rows" and "fixes".
    """
    run_context, matrix, warnings = select_loaded_entries(context)
    for entry in matrix.entries:
        for grading in entry.gradings:
            if grading.fit in (CorpusFit.UNCONFIRMED, CorpusFit.MISNUMBERED):
                name = entry.name if len(entry.gradings) == 1 else grading.name
                message = f"The audit explains none of its failures. {grading.no_audit_reason}"
                warnings.append(build_runs_warning("audit_not_applicable", [name], message))
    warnings += describe_missing_published_verdicts(context)
    causes = count_causes(run_context, matrix)
    pooled_names = list(matrix.names[find_poolable_rows(run_context, matrix)])
    display_keys = [key for key in causes.columns if key != "model" or len(matrix.entries) > 1]
    changes = compare_with_baseline(context, matrix)
    tables = [
        *changes.tables,
        ResultTable("rows", "Are the failures real?", to_columns(causes), display_keys),
        build_fixes_table(run_context, matrix, pooled_names, changes.regressed),
    ]
    answer = describe_failures(run_context, matrix, causes, pooled_names) if pooled_names else ""
    answer = f"{changes.answer} {answer}".strip()
    return build_topic_result(TOPIC, tables, answer, warnings, [format_pool_name(matrix, pooled_names)])


def _build_causes_plot(result: AnalysisResult) -> BarPlot:
    """Return a bar of failed rounds for each run, stacked by cause."""
    return BarPlot("Failed rounds by cause", result["rows"].frame, "model", "cause", "rounds", list(CAUSES), "cause")


def build_gains_plot(result: AnalysisResult) -> BarPlot:
    """Return a bar chart of the table "fixes" in `result`: the rounds gained by family."""
    series = "Rounds gained"
    frame = result["fixes"].frame.assign(what=series)
    return BarPlot("Rounds gained by passing a family", frame, "family", "what", "rounds_gained", [series], "family")


TOPIC = Topic(
    name="failures",
    title="Why it fails, and what to fix",
    analyze=_analyze_failures,
    build_plot=_build_causes_plot,
    reading_guide="A failed round has one cause: the first, from the left, that accounts for all its failed checks.",
    in_report=True,
    uses_baseline=True,
)
