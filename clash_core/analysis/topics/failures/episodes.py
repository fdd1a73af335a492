"""The lists of failed episodes with a given cause, or that fail only on one check family."""

from collections.abc import Sequence
from dataclasses import replace

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.run_rounds import build_run_rounds_table
from clash_core.analysis.failure_attribution import CAUSES, attribute_failures, find_rounds_gained
from clash_core.analysis.results import ResultTable, concatenate_frames, to_columns
from clash_core.analysis.topics.failures.causes import UNKNOWN_CAUSE_SUFFIX
from clash_core.analysis.topics.failures.fixes import MISSING_CHECK_NAMES_NOTE
from clash_core.formatting import format_count
from clash_core.scoring import families
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading


def build_failed_episodes_table(
    context: AnalysisContext, repeats: Sequence[Grading], cause: str = "", family: str = ""
) -> ResultTable:
    """Return the failed episodes of `repeats` that have `cause`, or that fail only on `family`. Give one of the two.

    `cause` is a key of `CAUSES`, and `family` one of `families.KEYS`. An episode whose other checks may fail, because a
    verdict is missing, is listed for `family` too. If there is no episode, the table's note says why.
    """
    frames = []
    for grading in repeats:
        run_context = context.isolate_grading(grading)
        if cause:
            selected = attribute_failures(run_context, grading) == cause
        else:
            selected = find_rounds_gained(run_context, grading, families.KEYS.index(family)).high
        table = build_run_rounds_table(context, grading)
        frames.append(table.frame[table.frame["task_id"].isin(grading.rounds.task_id[selected])])
    frame = concatenate_frames(frames)
    title = (
        f"Failed rounds: {CAUSES[cause].title.lower()}" if cause else f"Rounds lost to {families.TITLES[family]} alone"
    )
    table = replace(table, key="episodes", title=title, columns=to_columns(frame))
    if frame.empty:
        return replace(table, summary="", notes=[_explain_no_episodes(context, repeats, cause)])
    if len(repeats) == 1:
        return replace(table, summary=f"{format_count(len(frame), 'round')}.")
    summary = f"{format_count(len(frame), 'episode')} in {len(repeats)} repeats."
    return replace(table, summary=summary, display_keys=["model", *table.display_keys])


def _explain_no_episodes(context: AnalysisContext, repeats: Sequence[Grading], cause: str) -> str:
    """Return why `repeats` have no episode to list for `cause`, or for a family if `cause` is empty.

    If any repeat lacks the verdicts or names to tell, it says so rather than that there is none.
    """
    if cause == "not_run":
        return "A round that was not run has no episode to open."
    causes_by_repeat = [attribute_failures(context.isolate_grading(grading), grading) for grading in repeats]
    if unknown_count := sum(int((causes == "unknown").sum()) for causes in causes_by_repeat):
        return f"The cause of {format_count(unknown_count, 'failed round')} {UNKNOWN_CAUSE_SUFFIX}"
    if cause:
        return "No failed round is recorded with this cause."
    if any((grading.checks.family == Family.UNNAMED).any() for grading in repeats):
        return MISSING_CHECK_NAMES_NOTE
    return "No round fails on this family alone."
