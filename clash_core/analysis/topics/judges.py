"""The dependence of scores on the judge: second gradings, split votes, and upstream's study of three judges."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.analysis.annotations.second_gradings import build_second_grading_tables
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import DotPlot
from clash_core.analysis.published import published_models
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    average_over_repeats,
    build_runs_warning,
    build_topic_result,
    describe_missing_published_verdicts,
    find_poolable_rows,
    find_unjudged_checks,
    require_check_counts,
    select_loaded_entries,
)
from clash_core.formatting import format_count, format_percent, format_points
from clash_core.runs.relations import has_same_episodes
from clash_core.scoring.arrays import Bounds, divide_or_nan
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Flag
from clash_core.stats.agreement import compute_ranks

_SERIES_TITLES = frozendict(splits_fail="Split votes fail", pass_rate="As recorded", splits_pass="Split votes pass")


class _VoteCounts(NamedTuple):
    """The columns of the main table that describe one grading's checks. NaN means not recorded."""

    voted: int  # the checks with at least one recorded vote of the judge
    split: float  # the checks whose votes differ
    self_consistency: float  # the share of voted checks that were unanimous
    grader_faults: float  # the checks with a grader error
    never_judged: float  # the judge-graded checks with no call to the judge and no grader error


def _analyze_judges(context: AnalysisContext) -> AnalysisResult:
    """Return the effect of split votes on each run, the agreement between its gradings, and upstream's study.

    Without a user's run, the answer is about that study.
    """
    run_context, matrix, warnings = select_loaded_entries(context, require_check_counts, weighted=True)
    votes = _build_vote_rows(context, matrix)
    repeat_rows = [context.gradings.index(grading) for entry in matrix.entries for grading in entry.gradings]
    repeats = run_context.matrix.select_rows(np.array(repeat_rows, int))
    grading_tables = build_second_grading_tables(run_context, repeats)
    if names_without_votes := list(votes["model"][votes["voted"] == 0]):
        message = "No votes are recorded. They are in the judge's messages of the harness's episodes."
        warnings.append(build_runs_warning("no_votes", names_without_votes, message))
    warnings += describe_missing_published_verdicts(context)
    agreement, rates = published_models.load_judge_study()
    note = "Rank at worst: this run's split votes fail while every other run's pass."
    tables = [
        ResultTable("rows", "Your runs' split votes", to_columns(votes), notes=[note]),
        *(replace(table, summary="") for table in grading_tables),
        _build_upstream_table("judge_agreement", "agreement with the published verdicts", agreement),
        _build_upstream_table("judge_rates", "Pass Rate under each judge", rates),
    ]
    if not context.user_gradings:
        agreement_range = format_percent(agreement["agreement"].min(), agreement["agreement"].max())
        answer = f"In upstream's study, a second grading agrees with {agreement_range} of the published verdicts."
        return build_topic_result(TOPIC, tables, answer, warnings, [])
    subjects = list(matrix.names) if grading_tables else []
    answer = _describe_stability(grading_tables, votes, matrix.row_noun)
    return build_topic_result(TOPIC, tables, answer, warnings, subjects)


def _build_upstream_table(key: str, subtitle: str, frame: pd.DataFrame) -> ResultTable:
    """Return `frame` as the table `key` of upstream's regrading study, to which no policy applies."""
    note = "Upstream's figures, as published and under no policy: the same episodes of 14 models, graded again."
    return ResultTable(key, f"Upstream's study: {subtitle}", to_columns(frame), notes=[note], is_upstream=True)


def _describe_stability(grading_tables: list[ResultTable], votes: pd.DataFrame, row_noun: str) -> str:
    """Return the answer: the summary of the first of `grading_tables`, and the largest effect of split votes.

    `grading_tables` compare second gradings, and may be empty. `votes` is the result of `_build_vote_rows`, and
    `row_noun` is what its rows are called. If no row has a `swing`, the answer says why, or only gives the summary.
    """
    sentences = [grading_tables[0].summary] if grading_tables else []
    swings = votes["swing_max"].dropna()
    if len(swings):
        scope = f" in the {format_count(len(swings), row_noun)} with votes" if len(swings) < len(votes) else ""
        sentences.append(
            f"Within one grading, split votes move a Pass Rate by at most {format_points(swings.max())}{scope}."
        )
    elif votes["voted"].any():  # as in a sample in progress
        sentences.append("The effect of split votes is not known: it needs a Pass Rate, and votes in every repeat.")
    elif len(votes) and not grading_tables:
        sentences.append("Not tested: there is no second grading, and no votes are recorded.")
    return " ".join(sentences)


def _build_vote_rows(context: AnalysisContext, matrix: ScoreMatrix) -> pd.DataFrame:
    """Return each entry's Pass Rate as recorded and with split votes counted each way, and its `_VoteCounts`.

    A split vote is a check on which the judge's votes differ. `swing` is `splits_pass` minus `splits_fail`. `rank_move`
    is the largest change in rank when all runs' split votes count the same way, and `rank_at_worst` is the rank when
    this run's fail and the others' pass. Ranks are among recorded gradings of the same rounds. They are NaN unless
    there are two or more of those, all with exact rates.
    """
    splits_fail = splits_pass = matrix.pass_rate
    row_by_name = {name: row for row, name in enumerate(context.matrix.names)}
    if rows := [row_by_name[name] for name in matrix.names]:
        splits_fail = context.replace_settings(split_votes="fail").matrix.pass_rate.select(rows)
        splits_pass = context.replace_settings(split_votes="pass").matrix.pass_rate.select(rows)
    is_peer = find_poolable_rows(context, matrix)
    has_exact_rates = ~np.isnan(splits_fail.exact + splits_pass.exact)
    is_ranked = is_peer & (is_peer.sum() > 1) & has_exact_rates[is_peer].all()
    recorded_rates = matrix.pass_rate.keep_where(is_ranked).low
    worst_rates = splits_fail.keep_where(is_ranked).low
    best_rates = splits_pass.keep_where(is_ranked).low
    rank_changes = [compute_ranks(rates) - compute_ranks(recorded_rates) for rates in (worst_rates, best_rates)]
    # Missing verdicts count the same way on both sides of a subtraction: first as failures, then as passes.
    swings = (splits_pass.low - splits_fail.low, splits_pass.high - splits_fail.high)
    columns = {
        "model": matrix.names,
        **matrix.pass_rate.to_columns("pass_rate"),
        **splits_fail.to_columns("splits_fail"),
        **splits_pass.to_columns("splits_pass"),
        **Bounds(np.minimum(*swings), np.maximum(*swings)).to_columns("swing"),
        "rank_move": np.abs(rank_changes).max(axis=0),
        "rank_at_worst": compute_ranks(worst_rates, best_rates),
    }
    counts = [average_over_repeats(entry, partial(_count_votes, context)) for entry in matrix.entries]
    return pd.DataFrame(columns).join(pd.DataFrame(counts, columns=_VoteCounts._fields))


def _count_votes(context: AnalysisContext, grading: Grading) -> _VoteCounts:
    """Return the counts for the required checks of `grading`. Grader errors count checks of every role."""
    checks = grading.checks
    is_required = context.find_required_checks(grading)
    _, votes_cast = checks.votes
    voted_count = (votes_cast[is_required] > 0).sum()
    split_count = checks.has_split_votes[is_required].sum()
    unjudged_count = int((is_required & grading.is_judged & find_unjudged_checks(grading)).sum())
    return _VoteCounts(
        voted=voted_count,
        split=split_count if voted_count else np.nan,
        self_consistency=float(divide_or_nan(voted_count - split_count, voted_count)),
        grader_faults=context.count_grader_errors(grading),
        never_judged=unjudged_count if (checks.judge_invoked != Flag.UNKNOWN).any() else np.nan,
    )


def _is_same_run(focus: Grading, other: Grading) -> bool:
    """Return whether `focus` and `other` have the same run id, or the same model and evidently the same episodes."""
    is_same_model = focus.run.config.model == other.run.config.model
    return focus.run.id == other.run.id or (is_same_model and bool(has_same_episodes(focus, other)))


def _build_split_votes_plot(result: AnalysisResult) -> DotPlot:
    """Return each run's Pass Rate with split votes counted each way, or upstream's rates if there is no run."""
    votes = result["rows"].frame
    if votes.empty:
        return DotPlot(result["judge_rates"].title, result["judge_rates"].frame, "model", "judge", "pass_rate")
    series_frames = []
    for key, title in _SERIES_TITLES.items():
        rates = {"pass_rate": votes[key], "pass_rate_min": votes[f"{key}_min"], "pass_rate_max": votes[f"{key}_max"]}
        series_frames.append(pd.DataFrame({"model": votes["model"], "what": title, **rates}))
    run_order = list(votes["model"])
    frame = concatenate_frames(series_frames).sort_values(
        "model", key=lambda names: names.map(run_order.index), kind="stable"
    )
    return DotPlot(
        "Pass Rate with split votes counted each way",
        frame,
        "model",
        "what",
        "pass_rate",
        list(_SERIES_TITLES.values()),
    )


TOPIC = Topic(
    name="judges",
    title="Judge stability",
    analyze=_analyze_judges,
    build_plot=_build_split_votes_plot,
    reading_guide="The judge votes three times on a check. The closer together a run's points are, the less its "
    "score depends on those votes.",
    in_report=True,
    is_related=_is_same_run,
    estimates_samples=True,
)
