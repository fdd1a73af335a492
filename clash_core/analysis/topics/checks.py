"""Pass rates of code-graded checks and of judge-graded checks."""

from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import MatrixEntry
from clash_core.analysis.topics.base import (
    Topic,
    average_over_repeats,
    build_runs_warning,
    build_topic_result,
    find_unjudged_checks,
    format_pool_name,
    get_poolable_names,
    require_check_names,
    select_loaded_entries,
)
from clash_core.formatting import format_percent
from clash_core.scoring.arrays import Bounds, divide_or_nan
from clash_core.scoring.families import Family
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag, Verdict
from clash_core.stats.agreement import compute_spearman

_JUDGED_FAMILIES = ("F1", "F2")
_GRADERS = ("code", "judge")
_COLUMN_KEYS = (
    *("model", "graded_by", "required"),
    *("check_pass_rate", "check_pass_rate_min", "check_pass_rate_max"),
    *("rate_when_judged", "rate_when_judged_min", "rate_when_judged_max"),
    *("never_judged", "grader_faults"),
)


def _analyze_checks(context: AnalysisContext) -> AnalysisResult:
    """Return the share of required checks that each run passes, by grader (code or judge), as the table "rows".

    Published models come from upstream's totals. The answer averages the runs with the same rounds, as selected by
    `get_poolable_names`.
    """
    run_context, matrix, warnings = select_loaded_entries(context, require_check_names)
    rows = [_build_grader_row(run_context, entry, grader) for entry in matrix.entries for grader in _GRADERS]
    if incomplete_names := [entry.name for entry in matrix.entries if _has_unnamed_checks(run_context, entry)]:
        message = "Some required checks have no name, so their grader is unknown and they are not counted."
        warnings.append(build_runs_warning("unnamed_checks", incomplete_names, message))
    family_totals, upstream_warnings = context.get_upstream_totals("families")
    frame = concatenate_frames([pd.DataFrame(rows, columns=_COLUMN_KEYS), _sum_by_grader(family_totals)])

    pooled = frame[frame["model"].isin(get_poolable_names(family_totals, run_context, matrix))]
    low = _pivot_by_grader(pooled, "check_pass_rate_min")
    high = _pivot_by_grader(pooled, "check_pass_rate_max")
    note = "Nothing to judge: the agent sent or wrote no text. Grader errors count checks of every role."
    table = ResultTable("rows", "Required checks passed, by grader", to_columns(frame), notes=[note])
    pool_name = format_pool_name(matrix, list(low.index))
    answer = _describe_grader_rates(pool_name, low, high) if len(low) else ""
    return build_topic_result(TOPIC, [table], answer, [*warnings, *upstream_warnings], [pool_name])


def _has_unnamed_checks(context: AnalysisContext, entry: MatrixEntry) -> bool:
    """Return whether any repeat of `entry` has a required check with no name."""
    return any(
        (grading.checks.family[context.find_required_checks(grading)] == Family.UNNAMED).any()
        for grading in entry.gradings
    )


class _CheckCounts(NamedTuple):
    """Counts of one grader's required checks. NaN means not recorded."""

    required: float
    passed: float
    not_failed: float  # passed, or without a verdict
    judged: float  # neither `never_judged` nor a grader error
    judged_passed: float
    judged_not_failed: float
    never_judged: float  # the judge was not called, because the agent produced no text
    grader_errors: float  # of checks of every role


def _build_grader_row(context: AnalysisContext, entry: MatrixEntry, grader: str) -> dict[str, object]:
    """Return the table row for the checks of `entry` that `grader`, "code" or "judge", grades.

    Its keys are `_COLUMN_KEYS`, and its counts are means over repeats. `rate_when_judged` omits the checks with no call
    to the judge or with a grader error, and is NaN for "code".
    """
    counts = _CheckCounts(*average_over_repeats(entry, lambda grading: _count_checks(context, grading, grader)))
    pass_rate = Bounds(*divide_or_nan([counts.passed, counts.not_failed], counts.required))
    judged_rate = Bounds(*divide_or_nan([counts.judged_passed, counts.judged_not_failed], counts.judged))
    rates = pass_rate.to_columns("check_pass_rate") | judged_rate.to_columns("rate_when_judged")
    return {
        "model": entry.name,
        "graded_by": grader,
        "required": counts.required,
        **{key: float(rate) for key, rate in rates.items()},
        "never_judged": counts.never_judged,
        "grader_faults": counts.grader_errors,
    }


def _count_checks(context: AnalysisContext, grading: Grading, grader: str) -> _CheckCounts:
    """Return the counts for the checks of `grading` that `grader`, "code" or "judge", grades.

    A check with no name counts for neither. `judged` and `never_judged` are NaN for "code", and if `grading` does not
    record the calls to the judge.
    """
    checks = grading.checks
    is_by_grader = (grading.is_judged == (grader == "judge")) & (checks.family != Family.UNNAMED)
    required = is_by_grader & context.find_required_checks(grading)
    unjudged = required & find_unjudged_checks(grading)
    judged = required & ~unjudged & (checks.ok != Flag.NO)
    records_judge_calls = grader == "judge" and bool((checks.judge_invoked != Flag.UNKNOWN).any())
    passed = checks.verdict == Verdict.PASS
    not_failed = checks.verdict != Verdict.FAIL
    return _CheckCounts(
        required=int(required.sum()),
        passed=int((required & passed).sum()),
        not_failed=int((required & not_failed).sum()),
        judged=int(judged.sum()) if records_judge_calls else np.nan,
        judged_passed=int((judged & passed).sum()),
        judged_not_failed=int((judged & not_failed).sum()),
        never_judged=int(unjudged.sum()) if records_judge_calls else np.nan,
        grader_errors=context.count_grader_errors(grading, is_by_grader),
    )


def _sum_by_grader(family_totals: pd.DataFrame) -> pd.DataFrame:
    """Return upstream's `family_totals` summed by model and grader, with the pass rate of each sum."""
    totals = family_totals.assign(graded_by=np.where(family_totals["family"].isin(_JUDGED_FAMILIES), "judge", "code"))
    totals = totals.groupby(["model", "graded_by"], sort=False, as_index=False)[["required", "failed"]].sum()
    pass_rate = 1 - totals["failed"].to_numpy(float) / totals["required"].to_numpy(float)
    return totals.assign(**Bounds(pass_rate, pass_rate).to_columns("check_pass_rate"))


def _pivot_by_grader(frame: pd.DataFrame, key: str) -> pd.DataFrame:
    """Return the column `key` of `frame` with a row per model and a column per grader, omitting rows with a NaN."""
    return frame.pivot(index="model", columns="graded_by", values=key).reindex(columns=_GRADERS).dropna()


def _describe_grader_rates(pool_name: str, low: pd.DataFrame, high: pd.DataFrame) -> str:
    """Return the answer: the mean pass rate of `pool_name` under each grader.

    `low` and `high` are the bounds of the rates, by model and grader. With three or more models and no missing verdict,
    the answer adds the rank correlation between the graders.
    """
    code_rate = format_percent(low["code"].mean(), high["code"].mean())
    judge_rate = format_percent(low["judge"].mean(), high["judge"].mean())
    subject = f"{pool_name} passes" if len(low) == 1 else f"On average {pool_name} pass"
    answer = f"{subject} {code_rate} of the recorded code-graded checks and {judge_rate} of the judged ones."
    if len(low) > 2 and low.equals(high):
        correlation = compute_spearman(low["code"], low["judge"])
        if not np.isnan(correlation):
            answer += f" The two rankings have a Spearman correlation of {correlation:+.2f}."
    return answer


def _build_grader_dot_plot(result: AnalysisResult) -> DotPlot:
    """Return a dot for each run's pass rate under each grader."""
    return DotPlot(result["rows"].title, result["rows"].frame, "model", "graded_by", "check_pass_rate", _GRADERS)


TOPIC = Topic(
    name="checks",
    title="Code against judged checks",
    analyze=_analyze_checks,
    build_plot=_build_grader_dot_plot,
    reading_guide="A judged check with nothing to judge fails without a call to the judge. "
    "“Of those judged” omits such checks, which separates quality from task completion.",
    in_report=True,
)
