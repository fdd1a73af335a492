"""The paper's analyses, applied to any runs. Each topic is a module with a `TOPIC` record."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from clash_core.analysis.behaviors.detection import preload_behaviors
from clash_core.analysis.comparability import get_comparability_warnings
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import PUBLISHED_KEY, AnalysisResult, ResultTable, to_columns
from clash_core.analysis.topics import (
    bands,
    behaviors,
    checks,
    cost,
    domains,
    effort,
    failures,
    families,
    judges,
    stops,
    suspects,
)
from clash_core.analysis.topics.base import SUBJECTS_KEY, Topic, describe_averaging
from clash_core.analysis.topics.paper import categories, lift, resolve
from clash_core.analysis.topics.samples import mark_as_sample, separate_samples
from clash_core.analysis.warnings import build_synthetic_warning
from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.scoring.grading import Grading

_MODULES = (
    failures,
    behaviors,
    families,
    checks,
    stops,
    domains,
    bands,
    suspects,
    judges,
    effort,
    cost,
    lift,
    resolve,
    categories,
)
TOPICS: dict[str, Topic] = {module.TOPIC.name: module.TOPIC for module in _MODULES}


def get_topic(name: str) -> Topic:
    """Return the topic called `name`, or raise an `InputError` that lists the valid names."""
    if name not in TOPICS:
        raise InputError(f"There is no topic {quote_value(name)}. Choose from {', '.join(TOPICS)}.", "unknown_topic")
    return TOPICS[name]


def analyze_topic(
    name: str, context: AnalysisContext, focus: str = "", progress: ProgressCallback = ignore_progress
) -> AnalysisResult:
    """Return the result of the topic `name` for the runs of `context`, reporting the episodes read to `progress`.

    `focus` names a run or a group, and defaults to the user's run if there is only one. It restricts the user's runs to
    that one and those that the topic's `is_related` accepts. If there are both samples and other runs, only one kind is
    analyzed. Raise `InputError` if `name` or `focus` is unknown.
    """
    topic = get_topic(name)
    repeats = context.find_gradings(focus) if focus else ()
    if not repeats and len(context.user_gradings) == 1:
        repeats = context.user_gradings
    answer_context = table_context = _select_topic_runs(context, repeats, topic)
    if repeats and context.settings.published == "compared":
        gradings = dict.fromkeys([*answer_context.gradings, *context.published_gradings])
        table_context = answer_context.select_gradings(list(gradings))
    is_shared_context = answer_context is table_context
    table_context, sample_warnings = separate_samples(table_context, repeats)
    answer_context = table_context if is_shared_context else separate_samples(answer_context, repeats)[0]
    if topic.reads_steps:
        baseline = context.find_gradings(context.baseline_group) if context.baseline_group else ()
        preload_behaviors(context, [*table_context.gradings, *baseline], progress)

    result = topic.analyze(table_context)
    tables = [
        _annotate_main_table(table_context, topic, table) if table.key == "rows" else table for table in result.tables
    ]
    answer_result = result if is_shared_context else topic.analyze(answer_context)
    if repeats:
        run_name = next(entry.name for entry in answer_context.matrix.entries if repeats[0] in entry.gradings)
        answer = _format_focus_answer(answer_result, run_name)
    else:
        answer = answer_result.answer or "Not tested: no compared run has the data that this topic needs."
    warnings = [
        *build_synthetic_warning(table_context),
        *get_comparability_warnings(table_context.user_gradings),
        *sample_warnings,
        *result.warnings,
    ]
    result = replace(result, tables=tables, answer=answer, warnings=warnings, metadata={})
    return mark_as_sample(result, topic) if table_context.matrix.is_sample.any() else result


def _select_topic_runs(context: AnalysisContext, repeats: Sequence[Grading], topic: Topic) -> AnalysisContext:
    """Return the context that `topic` analyzes when the focus is on `repeats`, the gradings of one run or group.

    It has `repeats`, averaged, and the user's gradings that `topic.is_related` accepts. A published model is analyzed
    alone. With no `repeats` it has all runs, averaged by group if `topic` uses a baseline and `context` has one.
    """
    if not repeats:
        averages_repeats = topic.uses_baseline and bool(context.baseline_group)
        return context.replace_settings(average_repeats=True) if averages_repeats else context
    if repeats[0] in context.published_gradings:
        return context.isolate_grading(repeats[0])
    gradings = repeats
    if is_related := topic.is_related:
        gradings = [
            grading for grading in context.user_gradings if any(is_related(repeat, grading) for repeat in repeats)
        ]
    return context.replace_settings(average_repeats=len(repeats) > 1).select_gradings(gradings)


def _annotate_main_table(context: AnalysisContext, topic: Topic, table: ResultTable) -> ResultTable:
    """Return `table` with notes on the policy and, if it has a `model` column, on averaged repeats.

    Such a table also gets the context rows, unless `topic` reads steps. If the published models are instead compared
    with a user's runs, their rows are marked in the column `PUBLISHED_KEY`.
    """
    table = replace(table, notes=[*table.notes, *context.describe_policy()])
    if "model" not in table.columns:
        return table
    table = replace(table, notes=[*describe_averaging(context.matrix), *table.notes])
    if context.published_context and not topic.reads_steps:  # context rows do not justify reading 13 runs
        published_context = context.published_context.replace_settings(baseline="")
        return table.append_context_rows(topic.analyze(published_context)["rows"].frame)
    if context.user_gradings and context.settings.published == "compared":
        is_user_run = table.frame["model"].isin(context.matrix.names[context.matrix.is_user_run])
        return replace(table, columns=to_columns(table.frame.assign(**{PUBLISHED_KEY: ~is_user_run})))
    return table


def _format_focus_answer(result: AnalysisResult, run_name: str) -> str:
    """Return the answer of `result`, prefixed with `run_name` unless the answer already names that run.

    An empty answer becomes a sentence that says that the run was not tested.
    """
    if run_name in cast(list[str], result.metadata[SUBJECTS_KEY]):
        return result.answer
    return f"{run_name}: {result.answer or 'Not tested, since it lacks the data that this topic needs.'}"
