"""Each run's scores, under the chosen policy and under the other policies."""

from collections.abc import Iterable, Sequence

import numpy as np

from clash_core.analysis.comparability import describe_deviations
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.rates import build_summary_columns, get_leading_keys
from clash_core.analysis.results import SEVERAL_POLICIES, AnalysisResult, ResultTable, rows_to_columns, to_columns
from clash_core.analysis.sample_estimates import (
    build_sample_label_column,
    describe_estimate,
    describe_sample_method,
    format_policy_phrase,
)
from clash_core.analysis.score_matrix import MatrixEntry, ScoreMatrix
from clash_core.analysis.warnings import collect_entry_warnings, merge_warnings
from clash_core.formatting import format_count, format_list, format_percent
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import CUSTOM, MAIN_POLICIES, POLICIES, UPPER_BOUND_CAVEAT
from clash_core.scoring.verdicts import Flag

_UPSTREAM_ROUNDING_ERROR = 0.0005  # upstream gives its rates to 0.1%
_MAX_ERROR_LENGTH = 300
_ESTIMATE_HEADINGS = frozendict(pass_rate="Estimated Pass Rate", mean_score="Estimated Mean Score")
_UNCERTAINTY_KEYS = ("se", "ci_low", "ci_high", "score_se", "score_ci_low", "score_ci_high")


def score_runs(context: AnalysisContext) -> AnalysisResult:
    """Return the `runs` table of `context` in rank order, with a headline and warnings. It imports no pandas.

    A row has its counts, its rates with intervals, its rates under `MAIN_POLICIES`, its run details and its warnings.
    A sample displays its estimates for a full run. Its export also has the unweighted rates on the rounds that it ran.
    """
    matrix = context.matrix.sort_by_rank()
    policy = context.settings.policy
    summary_columns = build_summary_columns(context, matrix)
    entry_warnings = collect_entry_warnings(context, matrix)
    columns = {
        **summary_columns,
        "policy": policy.name,
        "post_hoc": policy.post_hoc | matrix.is_reviewed,
        **_build_policy_columns(context, MAIN_POLICIES),
        **build_run_detail_columns(context, matrix),
        "emptied": np.where(matrix.is_scored, np.nansum(matrix.has_no_checks, axis=1), np.nan),
        "rounds_to_rerun": [
            list(matrix.task_id[retryable > 0]) if is_scored else None
            for retryable, is_scored in zip(matrix.retryable, matrix.is_scored, strict=True)
        ],
        "note": [" ".join(warnings) for warnings in entry_warnings],
    }
    display_keys = get_leading_keys(summary_columns)
    display_keys += [name for name in MAIN_POLICIES if name != policy.name]
    display_keys += ["mean_score", "score_interval", "passed", "crashed", "provider_impacted", "undecided"]
    if len(set(matrix.corpus)) > 1:
        display_keys.append("corpus")
    notes = context.describe_policy()
    if not matrix.is_sample.all():
        notes.append(context.describe_method("interval"))
    notes += describe_sample_method(matrix)
    table = ResultTable(
        "runs",
        "Scores",
        to_columns(columns),
        display_keys,
        notes,
        headings=_ESTIMATE_HEADINGS if matrix.is_sample.all() else {},
        export_overrides=_build_raw_rate_columns(matrix, summary_columns),
    )
    warnings = merge_warnings(context, matrix, entry_warnings)
    return AnalysisResult("Scores", [table], _build_headline(matrix, policy), warnings=warnings)


def _build_raw_rate_columns(matrix: ScoreMatrix, summary_columns: dict[str, Array]) -> dict[str, Array]:
    """Return the columns of `summary_columns` that are exported differently for the sampled rows of `matrix`.

    In those rows, `pass_rate` and `mean_score` are on the rounds that were run, and `_UNCERTAINTY_KEYS` are NaN. The
    result is empty if `matrix` has no sample.
    """
    if not matrix.is_sample.any():
        return {}
    raw_columns: dict[str, Array | float] = {
        **matrix.compute_observed_mean(matrix.passed).to_columns("pass_rate"),
        **matrix.compute_observed_mean(matrix.score).to_columns("mean_score"),
        **dict.fromkeys(_UNCERTAINTY_KEYS, np.nan),
    }
    return {key: np.where(matrix.is_sample, values, summary_columns[key]) for key, values in raw_columns.items()}


def build_run_detail_columns(context: AnalysisContext, matrix: ScoreMatrix) -> dict[str, list[object]]:
    """Return the columns that say how each row of `matrix` was run and graded. An unrecorded text value is None.

    The keys are `group`, `base_model`, `repeats`, `effort`, `judge`, `budget` (of steps), `corpus`, `published`,
    `basis` (the source of the required checks), `audit_fit` (the result of the v8 test) and `grader_faults` (summed
    over the repeats; NaN unless all record it).
    """
    entries = matrix.entries
    return {
        "group": [entry.group for entry in entries],
        "base_model": [entry.model for entry in entries],
        "repeats": [len(entry.gradings) for entry in entries],
        **{key: [_format_run_condition(entry, key) for entry in entries] for key in ("effort", "judge", "budget")},
        "corpus": list(matrix.corpus),
        "published": [entry.is_published for entry in entries],
        "basis": [_join_distinct_values(grading.basis for grading in entry.gradings) for entry in entries],
        "audit_fit": [_join_distinct_values(grading.fit.value for grading in entry.gradings) for entry in entries],
        "grader_faults": [sum(map(context.count_grader_errors, entry.gradings)) for entry in entries],
    }


def _format_run_condition(entry: MatrixEntry, key: str) -> str | None:
    """Return the distinct values of `key` ("judge" or a `RunConfig` field) in `entry`, or None if none is recorded."""
    values = [grading.judge if key == "judge" else getattr(grading.run.config, key) for grading in entry.gradings]
    return _join_distinct_values(values) or None


def _join_distinct_values(values: Iterable[str]) -> str:
    """Return the distinct non-empty `values`, sorted and joined by " / "."""
    return " / ".join(sorted(set(values) - {""}))


def _align_to_rank_order(context: AnalysisContext, other: AnalysisContext, values: Bounds) -> Bounds:
    """Return `values`, one per matrix row of `other`, in the rank order of `context`.

    `other` is `context` under another policy. One published model was run twice, and the policy decides which run its
    row shows, so a row that has another name in `other` is NaN.
    """
    order = context.matrix.get_rank_order()
    return values.select(order).keep_where(other.matrix.names[order] == context.matrix.names[order])


def build_policies_table(context: AnalysisContext, names: Sequence[str] = tuple(POLICIES)) -> ResultTable:
    """Return each run's Pass Rate and Mean Score under the policies in `names` and the policy of `context`."""
    names = list(dict.fromkeys([*names, context.settings.policy.name]))
    matrix = context.matrix.sort_by_rank()
    sample_column = build_sample_label_column(matrix)
    columns = {
        "model": matrix.names,
        **sample_column,
        **_build_policy_columns(context, names),
        "corpus": matrix.corpus,
        "published": ~matrix.is_user_run,
    }
    notes = [
        UPPER_BOUND_CAVEAT,
        "A Mean Score under a policy is our extension of the audit, and can fall when passed checks are excluded.",
        *context.describe_active_options(),
    ]
    display_keys = ["model", *sample_column, *names, *(f"mean_score_{name}" for name in MAIN_POLICIES)]
    return ResultTable(
        "policies", "Pass Rate under each policy", to_columns(columns), display_keys, notes, policy=SEVERAL_POLICIES
    )


def build_rerun_table(context: AnalysisContext) -> ResultTable:
    """Return the rounds of the user's runs in `context` that crashed, or failed with a provider error.

    Each row has the run, the task id, the `cause` ("provider" or "crashed") and the start of the error text. A run with
    no score under the policy has no rows, and the table's summary names it.
    """
    matrix = context.replace_settings(average_repeats=False).matrix
    rows = []
    unscored_names = []
    for row in matrix.get_rank_order():
        grading = matrix.entries[row].grading
        if grading not in context.collection:
            continue
        if not matrix.is_scored[row]:
            unscored_names.append(grading.name)
        rounds = grading.rounds
        for index in np.flatnonzero(matrix.retryable[row, matrix.round_columns[grading]] > 0):
            cause = "provider" if rounds.provider_impacted[index] == Flag.YES else "crashed"
            rows.append((grading.name, rounds.task_id[index], cause, rounds.error[index][:_MAX_ERROR_LENGTH]))
    note = "Rounds that crashed, or failed with a provider error. They count as failures until a retry replaces them."
    columns = rows_to_columns(rows, ["model", "task_id", "cause", "error"])
    summary = ""
    if unscored_names:
        summary = f"Rounds to rerun are unknown for {format_list(unscored_names)}: there is no score under this policy."
    return ResultTable("rerun", "Rounds to rerun", columns, notes=[note], summary=summary)


def _build_policy_columns(context: AnalysisContext, names: Sequence[str]) -> dict[str, Array]:
    """Return Pass Rate and Mean Score columns for each policy in `names`, in the rank order of `context`.

    The keys are NAME and `mean_score_NAME`, with their bounds. A published model with no rate of its own gets
    upstream's.
    """
    columns: dict[str, Array] = {}
    entries = context.matrix.sort_by_rank().entries
    for name in names:
        policy_context = context if name == CUSTOM else context.replace_settings(name)
        rate_by_model = published_models.get_audited_rates(policy_context.settings)
        upstream_rates = [rate_by_model.get(entry.model, np.nan) if entry.is_published else np.nan for entry in entries]
        rates = _align_to_rank_order(context, policy_context, policy_context.matrix.pass_rate)
        columns |= Bounds(*(np.where(np.isnan(bound), upstream_rates, bound) for bound in rates)).to_columns(name)
        mean_scores = _align_to_rank_order(context, policy_context, policy_context.matrix.get_rate("mean_score"))
        columns |= mean_scores.to_columns(f"mean_score_{name}")
    return columns


def _build_headline(matrix: ScoreMatrix, policy: Policy) -> str:
    """Return sentences on the Pass Rate of the top row of `matrix`, which is in rank order, or on why there is none.

    Published models count only if the user has no row, and a reviewers' grading only if the user has no other.
    """
    rate = matrix.pass_rate
    has_rate = ~np.isnan(rate.low)
    eligible = matrix.is_user_run | ~matrix.is_user_run.any()
    eligible &= ~matrix.is_reviewed | matrix.is_reviewed[eligible].all()
    policy_phrase = format_policy_phrase(policy)
    if not (eligible & has_rate).any():
        for row in np.flatnonzero(eligible & matrix.is_scored).tolist():
            if (sample := matrix.entries[row].sample) and sample.in_progress:
                return describe_estimate(matrix, row, policy)
        names = list(matrix.names[eligible])
        return f"{format_list(names)} {'has' if len(names) == 1 else 'have'} no score {policy_phrase}."

    row = int((eligible & has_rate).argmax())
    name = matrix.names[row]
    rounds = format_count(matrix.round_count[row], "round")
    if matrix.all_crashed[row]:
        return f"{name} crashed in every round, so it passes 0 of {rounds}."

    comparable = matrix.is_complete & ~matrix.is_reviewed & (matrix.corpus == matrix.corpus[row]) & has_rate
    lead = _describe_lead(matrix, row, comparable)
    if matrix.is_sample[row]:
        sentences = [describe_estimate(matrix, row, policy)]
    else:
        sentences = [f"{name} passes {format_percent(*rate.select(row))} of {rounds} {policy_phrase}{lead}."]
    may_score_higher = comparable & matrix.is_user_run & (rate.high > rate.low[row] + TOLERANCE)
    may_score_higher &= rate.undecided | rate.undecided[row]
    may_score_higher[row] = False
    if comparable[row] and may_score_higher.any():
        other_names = format_list(list(matrix.names[may_score_higher]), 2)
        sentences.append(f"Undecided rounds leave open whether {other_names} scores higher.")
    if retryable_count := (matrix.retryable[row] > 0).sum():
        sentences.append(f"Of these rounds, {retryable_count:,} crashed or failed with a provider error.")
    return " ".join(sentences)


def _describe_lead(matrix: ScoreMatrix, row: int, comparable: Array) -> str:
    """Return the clause ", the highest of ..." if `row` certainly beats all other `comparable` rows, or else "".

    The result is also "" if `row` is not in the mask `comparable`, or is alone in it. A lead over one of upstream's
    rounded rates must exceed the rounding error. A run with a deviation from the paper's conditions
    (`describe_deviations`) claims no lead over published models.
    """
    rate = matrix.pass_rate
    others = comparable & (np.arange(len(comparable)) != row)
    margin = np.where(matrix.is_scored, TOLERANCE, _UPSTREAM_ROUNDING_ERROR)
    if not (comparable[row] and others.any() and (rate.low[row] > rate.high + margin)[others].all()):
        return ""
    if matrix.is_user_run[comparable].all():
        return f", the highest of {comparable.sum()} full {matrix.row_noun}s"
    if any(map(describe_deviations, matrix.entries[row].gradings)):
        return ""  # not comparable with the published models
    if matrix.is_user_run.any():
        return ", the highest of the full runs here and the audited models"
    return f", the highest of the {comparable.sum()} audited models"
