"""The warnings that accompany a score. Runs with an identical warning share one message."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice

from clash_core.analysis.annotations.second_gradings import SECOND_JUDGE_BIAS
from clash_core.analysis.comparability import DEVIATION_CODES, describe_deviations, prefix_run_names
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.rates import MIN_RELIABLE_DOMAINS, count_provider_errors
from clash_core.analysis.sample_estimates import describe_sample_limits
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.errors import Diagnostic
from clash_core.examples.verdicts import SYNTHETIC_VARIANT
from clash_core.formatting import format_count, format_list
from clash_core.reference.benchmark import get_named_policy
from clash_core.review.labels import describe_unmatched_labels
from clash_core.runs.relations import Relation, classify_relation
from clash_core.scoring import task_ids
from clash_core.scoring.grading import Grading
from clash_core.scoring.scorer import find_recorded_result_mismatches

_SYNTHETIC = Diagnostic("synthetic_run", "Synthetic data from this project's generator, not a real model's results.")
_POST_HOC = Diagnostic(
    "post_hoc_review",
    "Reviewers changed some verdicts after the results were seen, so this rate is post hoc and not an estimate.",
)
_IMAGE_INPUT_TITLES = frozendict(both="images", ocr="OCR text only", none="no images")
_MAX_RETRY_WARNINGS = 5
_MAX_CONDITION_VALUES = 5
_MAX_WARNINGS_PER_CODE = 3
# The warnings with these codes contain each run's own counts, so runs seldom share one.
_SUMMARY_BY_CODE = frozendict(
    provider_errors="Provider errors affected some rounds, still counted in the score. "
    "`score --table rerun` and the Score page list the rounds to rerun.",
    crashed_rounds="Crashed in some rounds. `score --table rerun` and the Score page list them.",
    grader_errors="The grader itself failed on some checks. Was a judge configured? Score one run for its counts.",
)


def build_synthetic_warning(context: AnalysisContext) -> list[Diagnostic]:
    """Return a list with one warning that names the synthetic runs of `context`, or [] if it has none."""
    names = [grading.name for grading in context.user_gradings if grading.run.config.variant == SYNTHETIC_VARIANT]
    if not names:
        return []
    message = f"{_SYNTHETIC} Remove them before you quote a figure that pools runs."
    return [prefix_run_names(names, Diagnostic(_SYNTHETIC.code, message))]


def collect_entry_warnings(context: AnalysisContext, matrix: ScoreMatrix) -> list[list[Diagnostic]]:
    """Return the distinct warnings of each row of `matrix`, without run names."""
    file_warnings = context.get_or_compute(
        "file_warnings", lambda: {grading: list(_describe_file_warnings(grading)) for grading in context.user_gradings}
    )
    warnings_by_row = []
    for row, entry in enumerate(matrix.entries):
        warnings = list(_describe_entry_warnings(context, matrix, row))
        for grading in entry.gradings:
            warnings += file_warnings.get(grading, ())
        warnings_by_row.append(list(dict.fromkeys(warnings)))
    return warnings_by_row


def group_warnings_by_run(names: Iterable[str], warnings_by_run: Iterable[Sequence[str]]) -> list[Diagnostic]:
    """Return each non-empty warning of `warnings_by_run` once, prefixed with the `names` of the runs that have it.

    If a code of `_SUMMARY_BY_CODE` has more than `_MAX_WARNINGS_PER_CODE` distinct warnings, its summary replaces them.
    Warnings of synthetic data come first, then those of deviations from the paper's conditions.
    """
    named_warnings = [
        (name, _to_diagnostic(warning))
        for name, warnings in zip(names, warnings_by_run, strict=True)
        for warning in filter(None, warnings)
    ]
    counts_by_code = Counter(warning.code for warning in {warning for _, warning in named_warnings})
    summaries = {
        code: Diagnostic(code, summary)
        for code, summary in _SUMMARY_BY_CODE.items()
        if counts_by_code[code] > _MAX_WARNINGS_PER_CODE
    }
    names_by_warning = defaultdict(list)
    for name, warning in named_warnings:
        names_by_warning[summaries.get(warning.code, warning)].append(name)
    # Pages collapse all but the first few warnings, so those that disqualify a score come first.
    ordered = sorted(
        names_by_warning, key=lambda item: (item.code != _SYNTHETIC.code, item.code not in DEVIATION_CODES)
    )
    return [prefix_run_names(names_by_warning[warning], warning) for warning in ordered]


def collect_warnings(context: AnalysisContext, matrix: ScoreMatrix) -> list[Diagnostic]:
    """Return every warning for a table of the rows of `matrix`.

    They are the rows' own, then those on unjoined retries and unmatched labels. With a published row, the note on
    unaudited models and the load errors of the downloaded runs follow.
    """
    return merge_warnings(context, matrix, collect_entry_warnings(context, matrix))


def merge_warnings(
    context: AnalysisContext, matrix: ScoreMatrix, entry_warnings: Sequence[Sequence[Diagnostic]]
) -> list[Diagnostic]:
    """Return the same as `collect_warnings`, given the `entry_warnings` that `collect_entry_warnings` returned."""
    warnings = group_warnings_by_run(matrix.names, entry_warnings)
    warnings += context.get_or_compute("retry_warnings", lambda: _describe_unjoined_retries(context))
    warnings += map(_to_diagnostic, describe_unmatched_labels(context.labels))
    if not matrix.is_user_run.all():
        warnings.append(published_models.describe_unaudited_models())
        warnings += context.downloaded.load_report.errors
    return warnings


def describe_differing_conditions(gradings: Sequence[Grading]) -> list[Diagnostic]:
    """Return one warning for each run condition in which `gradings` are known to differ.

    The conditions are the step budget, the judge, the image input and the backend mode.
    """
    image_modes = [grading.run.config.images for grading in gradings]
    values_by_condition = {
        "step budget": [grading.run.config.budget for grading in gradings],
        "judge": [grading.judge for grading in gradings],
        "image input": [_IMAGE_INPUT_TITLES.get(mode, mode) for mode in image_modes],
        "backend mode": [" / ".join(sorted(grading.rounds.backend_modes)) for grading in gradings],
    }
    warnings = []
    for condition, values in values_by_condition.items():
        names_by_value = defaultdict(list)
        for grading, value in zip(gradings, values, strict=True):
            if value:
                names_by_value[value].append(grading.name)
        if len(names_by_value) > 1:
            clauses = [
                f"{value} for {format_list(names, 2)}"
                for value, names in islice(names_by_value.items(), _MAX_CONDITION_VALUES)
            ]
            warnings.append(Diagnostic("conditions_differ", f"The {condition} differs: {'; '.join(clauses)}."))
    return warnings


def describe_replaced_episodes(grading: Grading) -> list[Diagnostic]:
    """Return one warning if a rerun replaced a validly graded episode in some round of `grading`, and otherwise [].

    Rerunning only the failures gives those rounds two attempts, which inflates the Pass Rate.
    """
    replaced_ids = list(grading.rounds.task_id[grading.rounds.replaces_valid_episode])
    if not replaced_ids:
        return []
    message = (
        f"In {_format_rounds(replaced_ids)} a later line replaced a validly graded episode. "
        "If only failures were run again, this is a best of two."
    )
    return [Diagnostic("best_of_two", message)]


def describe_external_errors(context: AnalysisContext, matrix: ScoreMatrix, row: int) -> Iterator[Diagnostic]:
    """Yield warnings about provider and grader errors in `row` of `matrix`: failures that may not be the model's.

    Each gives a count. The provider warning also counts the failed rounds to rerun, including any that crashed.
    """
    entry = matrix.entries[row]
    provider_error_count = count_provider_errors(context, entry)
    if provider_error_count > 0:
        rerun_ids = list(matrix.task_id[matrix.retryable[row] > 0])
        advice = f"To rerun: {_format_rounds(rerun_ids)}." if rerun_ids else "None of them is known to have failed."
        affected = format_count(provider_error_count, "round")
        yield Diagnostic(
            "provider_errors", f"Provider errors affected {affected}, still counted in the score. {advice}"
        )
    gradings = [grading for grading in entry.gradings if grading.checks.records_grader_errors]
    grader_error_count = sum(map(context.count_grader_errors, gradings))
    if grader_error_count > 0:
        required_count = sum(
            context.count_grader_errors(grading, context.find_required_checks(grading)) for grading in gradings
        )
        required = f"{required_count:,.0f}" if required_count else "none"
        yield Diagnostic(
            "grader_errors",
            f"The grader itself failed on {format_count(grader_error_count, 'check')}, {required} of them required "
            "for a pass. Was a judge configured?",
        )


def _to_diagnostic(warning: str) -> Diagnostic:
    """Return `warning` itself if it has a code, or else a diagnostic with the generic code `run_note`."""
    return warning if isinstance(warning, Diagnostic) else Diagnostic("run_note", warning)


def _format_rounds(round_ids: Sequence[str]) -> str:
    """Return the number of `round_ids`, followed by the first two in parentheses."""
    short_ids = [task_ids.strip_prefix(task_id) for task_id in round_ids]
    return f"{format_count(len(round_ids), 'round')} ({format_list(short_ids, 2)})"


def _describe_unjoined_retries(context: AnalysisContext) -> list[Diagnostic]:
    """Return a warning for the first few pairs of runs in `context` that look like a run and its retry."""
    groups = defaultdict(list)
    for grading in context.user_gradings:
        groups[grading.run.config.model, context.corpus_by_grading[grading]].append(grading)
    pairs = (pair for gradings in groups.values() for pair in combinations(gradings, 2))
    retry_pairs = (pair for pair in pairs if classify_relation(*pair) is Relation.RETRY)
    return [
        Diagnostic(
            "unjoined_retry",
            f"{first.name} and {second.name} look like a run and its retry, or two parts of one run. If they are, "
            f'join them: --join "{first.name}" "{second.name}", or Join on the Score page.',
        )
        for first, second in islice(retry_pairs, _MAX_RETRY_WARNINGS)
    ]


def _describe_entry_warnings(context: AnalysisContext, matrix: ScoreMatrix, row: int) -> Iterator[Diagnostic]:
    """Yield the warnings of `row` that depend on the settings. A published row gets one only if it has no score.

    They cover an absent score, an inapplicable audit, averaged repeats, a sampled or partial run, missing verdicts,
    provider and grader errors, rounds with no required check, and the limits of clustering.
    """
    entry = matrix.entries[row]
    if entry.unscored_reason:
        yield _to_diagnostic(entry.unscored_reason)
    if entry.is_published:
        return
    if not entry.unscored_reason and context.settings.policy.is_empty:
        for grading in entry.gradings:
            if grading.no_audit_reason:
                yield Diagnostic("audit_not_applicable", f"Scored as published only. {grading.no_audit_reason}")
    if len(entry.gradings) > 1:
        names = [grading.name for grading in entry.gradings]
        yield Diagnostic("repeats_averaged", f"The mean of {format_list(names, 5)}.")
    if entry.sample:
        yield from describe_sample_limits(matrix, row)
    elif not matrix.is_complete[row]:
        expected = matrix.expected[row]
        coverage = f"{(matrix.present[row] & expected).sum():,} of {format_count(expected.sum(), 'round')}"
        yield Diagnostic(
            "partial_run",
            f"Only {coverage}. A partial run is not ranked with full ones, and is compared on shared rounds.",
        )
    if not entry.unscored_reason:
        yield from _describe_missing_verdicts(matrix, row)
        yield from describe_external_errors(context, matrix, row)
        if empty_count := (matrix.has_no_checks[row] > 0).sum():
            message = f"No required check is left in {format_count(empty_count, 'round')}. Such a round fails."
            yield Diagnostic("no_required_checks", message)
        if context.settings.method == "clustered" and not matrix.is_sample[row]:
            yield from _describe_clustering_limits(matrix, row)


def _describe_missing_verdicts(matrix: ScoreMatrix, row: int) -> Iterator[Diagnostic]:
    """Yield a warning if the Pass Rate of `row`, or else its Mean Score, is a range."""
    if undecided_ids := list(matrix.task_id[matrix.passed.select(row).undecided]):
        if any(grading.has_unknown_requirements for grading in matrix.entries[row].gradings):
            code = "unknown_required_checks"
            reason = "their required checks are unknown; give round_checks or load the task specs"
        else:
            code = "missing_verdicts"
            reason = "a required verdict is missing"
        yield Diagnostic(
            code,
            f"Undecided in {_format_rounds(undecided_ids)}: {reason}. "
            "They are counted both ways, so figures are ranges.",
        )
    elif round_count := matrix.score.select(row).undecided.sum():
        message = f"The Mean Score is a range: a verdict or score is missing in {format_count(round_count, 'round')}."
        yield Diagnostic("mean_score_range", message)


def _describe_clustering_limits(matrix: ScoreMatrix, row: int) -> Iterator[Diagnostic]:
    """Yield warnings if `row` has too few domains for a clustered interval, or a Pass Rate of 0% or 100%."""
    domain_count = matrix.domain_count[row]
    if 0 < domain_count < MIN_RELIABLE_DOMAINS:
        effect = "so there is no clustered interval" if domain_count == 1 else "too few for a reliable interval"
        yield Diagnostic("few_domains", f"The rounds come from {format_count(domain_count, 'domain')}, {effect}.")
    if domain_count > 1 and matrix.pass_rate.select(row).exact in (0, 1):
        message = "At 0% or 100% the effect of clustering cannot be measured, and is assumed to be zero."
        yield Diagnostic("clustering_not_measurable", message)


def _describe_file_warnings(grading: Grading) -> Iterator[Diagnostic]:
    """Yield the warnings of `grading` that come from its files, which no setting changes.

    They cover synthetic data, deviations from the paper's conditions, the warnings from parsing (`ParsedRun.notes`), a
    second opinion, a crash in every round, replaced episodes, and recorded results that contradict the verdicts.
    """
    if grading.run.config.variant == SYNTHETIC_VARIANT:
        yield _SYNTHETIC
    yield from describe_deviations(grading)
    yield from map(_to_diagnostic, grading.parsed_run.notes)
    if grading.verdicts.second_opinion == "reviewers":
        yield _POST_HOC
    elif grading.verdicts.second_opinion:
        yield Diagnostic("second_judge_bias", SECOND_JUDGE_BIAS)
    if grading.rounds.crashed.all():
        yield Diagnostic("all_rounds_crashed", "No round has check results, so each counts as a crash.")
    yield from describe_replaced_episodes(grading)
    if mismatched_ids := find_recorded_result_mismatches(grading, get_named_policy()):
        message = (
            f"The recorded result differs from the verdicts in {_format_rounds(mismatched_ids)}. We use the verdicts."
        )
        yield Diagnostic("recorded_result_mismatch", message)
