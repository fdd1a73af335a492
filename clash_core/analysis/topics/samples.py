"""Sampled runs in topics. A sample favors rounds that can be passed, so its rates are never shown beside full runs."""

from collections.abc import Sequence
from dataclasses import replace

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import AnalysisResult, ResultTable
from clash_core.analysis.topics.base import Topic, build_runs_warning
from clash_core.errors import Diagnostic
from clash_core.scoring.grading import Grading

_UNWEIGHTED = Diagnostic(
    "describes_sample",
    "These figures describe the sample, not a full run. A sample favors rounds that can be passed, and its rounds "
    "are not weighted here. The run's score has the estimate of its Pass Rate.",
)
_PARTLY_WEIGHTED = Diagnostic(
    "describes_sample",
    "A run's Pass Rate is its estimate for a full run. Counts, costs and paired tests describe the sample, "
    "which favors rounds that can be passed.",
)


def separate_samples(context: AnalysisContext, focus: Sequence[Grading]) -> tuple[AnalysisContext, list[Diagnostic]]:
    """Return (`context` with only its sampled runs or only its other runs; a warning about the user's omitted runs).

    `focus` has the repeats that the user selected for analysis. The samples are kept if the first of them is a sample
    or, with no `focus`, if all the user's runs are. The published models are then removed too.
    """
    matrix = context.matrix
    if not matrix.is_sample.any():
        return context, []
    if focus:
        keep_samples = any(
            matrix.is_sample[row] for row, entry in enumerate(matrix.entries) if focus[0] in entry.gradings
        )
    else:
        keep_samples = bool(matrix.is_sample[matrix.is_user_run].all())
    is_kept = matrix.is_sample == keep_samples
    gradings = [
        grading for entry, kept in zip(matrix.entries, is_kept, strict=True) if kept for grading in entry.gradings
    ]
    if keep_samples and context.settings.published == "context":
        context = context.replace_settings(published="absent")
    warnings = []
    if omitted_names := list(matrix.names[~is_kept & matrix.is_user_run]):
        message = "Skipped. Samples and other runs are not comparable here. Select it as the run (--run) to analyze it."
        warnings.append(build_runs_warning("samples_separated", omitted_names, message))
    return context.select_gradings(gradings), warnings


def mark_as_sample(result: AnalysisResult, topic: Topic) -> AnalysisResult:
    """Return `result`, whose runs are all samples, with that fact in its answer, warnings, titles and headings."""
    headings = {
        "pass_rate": "Estimated Pass Rate" if topic.estimates_samples else "Pass Rate in the sample",
        "pass_rate_with": "Sample's Pass Rate with it",
        "pass_rate_without": "Sample's Pass Rate without it",
    }

    def mark_table(table: ResultTable) -> ResultTable:
        """Return `table` with its title and Pass Rate headings marked as a sample's, unless it is upstream's."""
        if table.is_upstream:
            return table
        return replace(table, title=f"{table.title} (sample)", headings={**table.headings, **headings})

    return replace(
        result,
        tables=list(map(mark_table, result.tables)),
        answer=f"This describes the sample, not a full run. {result.answer}",
        warnings=[_PARTLY_WEIGHTED if topic.estimates_samples else _UNWEIGHTED, *result.warnings],
    )
