"""The rounds that B wins and loses against A in a pair: in total, by domain and one by one."""

import numpy as np

from clash_core.analysis.comparison.paired_differences import compute_paired_differences, find_testable_entries
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import find_rounds_with_checks
from clash_core.analysis.outcomes import compute_outcome_names
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.formatting import format_count
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds, divide_or_nan
from clash_core.scoring.families import Family
from clash_core.scoring.verdicts import Role
from clash_core.stats.intervals import sum_by_cluster


def build_domain_changes_table(pair: ScoreMatrix) -> ResultTable:
    """Return the rounds that row 1 of `pair` wins and loses against row 0 in each domain, worst net change first.

    A round is won if row 1 certainly passes it in a larger share of repeats, and it counts by that difference. Domains
    with no shared round are omitted.
    """
    old_name, new_name = pair.names
    difference = pair.passed.select(1).subtract(pair.passed.select(0))

    def sum_by_domain(values: Array) -> Array:
        """Return the sum of the per-round `values` in each domain, ignoring NaN."""
        return sum_by_cluster(values, pair.domain_starts)[0]

    round_counts = sum_by_cluster(difference.low, pair.domain_starts)[1]
    net_change = difference.map(sum_by_domain)
    columns = {
        "domain": pair.domain[pair.domain_starts],
        "rounds": round_counts,
        "gained": sum_by_domain(np.fmax(difference.low, 0)),
        "lost": sum_by_domain(np.fmax(-difference.high, 0)),
        "undecided": sum_by_domain(difference.undecided.astype(float)),
        **net_change.map(lambda total: divide_or_nan(total, round_counts)).to_columns("change"),
    }
    order = np.argsort((net_change.low + net_change.high).round(9), kind="stable")
    order = order[round_counts[order] > 0]
    columns = {key: values[order] for key, values in columns.items()}
    display_keys = ["domain", "rounds", "gained", "lost", "change"]
    if columns["undecided"].any():
        display_keys.append("undecided")
    return ResultTable(
        key="domain_changes",
        title=f"What changed from {old_name} to {new_name}, by domain",
        columns=to_columns({**columns, "from_run": old_name, "to_run": new_name}),
        display_keys=display_keys,
        notes=["Single domains are not tested. With repeats, a round counts by the change in its share of passes."],
        run_names=[old_name, new_name],
        is_pair=True,
        headings={"gained": f"Won by {new_name}", "lost": f"Lost by {new_name}"},
    )


def _build_round_subsets(pair: ScoreMatrix) -> dict[str, Array]:
    """Return boolean masks of the columns of `pair` by title: all rounds, and those with no required asset check.

    An asset check tests that the agent accessed an image. The second subset needs a grading that has such a check, and
    is absent otherwise. A round is in it only if that grading lists all its checks and names the required ones.
    """
    column_count = pair.present.shape[1]
    subsets: dict[str, Array] = {"All shared rounds": np.ones(column_count, bool)}
    for grading in (*pair.entries[0].gradings, *pair.entries[1].gradings):
        checks = grading.checks
        if (checks.family == Family.ASSET).any():
            may_be_asset_check = np.isin(checks.family, (Family.ASSET, Family.UNNAMED))
            may_require_asset = find_rounds_with_checks(grading, may_be_asset_check & (checks.role == Role.REQUIRED))
            has_all_checks = ~grading.rounds.crashed & ~grading.may_lack_checks
            subset = subsets.setdefault("Rounds with no required image", np.zeros(column_count, bool))
            subset[pair.round_columns[grading][has_all_checks & ~may_require_asset]] = True
    return subsets


def build_gains_table(context: AnalysisContext, pair: ScoreMatrix) -> ResultTable:
    """Return the rounds gained and lost from row 0 to row 1 of `pair`, as the table "ablation".

    It has a row for each subset of `_build_round_subsets`, with an uncorrected `p`, `churn` (the mean absolute change
    per round) and `retention` (row 1's Pass Rate divided by row 0's, or NaN if that may be 0).
    """
    subsets = _build_round_subsets(pair)
    subset_masks = np.array(list(subsets.values()))
    a = pair.passed.select(0).keep_where(subset_masks)
    b = pair.passed.select(1).keep_where(subset_masks)
    is_testable = bool(find_testable_entries(context, pair, "pass_rate").all())
    paired = compute_paired_differences(a, b, context.cluster_starts, is_testable)
    is_shared = ~np.isnan(a.low + b.low)
    changed_count = Bounds(
        low=paired["only_a"] + paired["only_b"],
        high=np.where(is_shared, np.maximum(a.high - b.low, b.high - a.low), 0).sum(axis=1),
    )
    retention = Bounds(
        low=divide_or_nan(paired["rate_b_min"], paired["rate_a_max"]),
        high=divide_or_nan(paired["rate_b_max"], paired["rate_a_min"]),
    )
    columns = {
        "what": list(subsets),
        "rounds": paired["rounds"],
        "gained": paired["only_b"],
        "lost": paired["only_a"],
        "undecided": paired["undecided"],
        "p": paired["p"],
        **changed_count.map(lambda count: divide_or_nan(count, paired["rounds"])).to_columns("churn"),
        **retention.keep_where(~np.isnan(retention.high)).to_columns("retention"),
    }
    from_run, to_run = pair.names
    return ResultTable(
        key="ablation",
        title="From A to B",
        columns=to_columns({**columns, "from_run": from_run, "to_run": to_run}),
        display_keys=["what", "rounds", "gained", "lost", "undecided", "p", "churn", "retention"],
        notes=["For an ablation, make A the run before the change and B the run after it. p is not corrected."],
        headings={
            "gained": f"Only {to_run} passes",
            "lost": f"Only {from_run} passes",
            "retention": f"Rate of {to_run} over rate of {from_run}",
        },
    )


def build_differing_rounds_table(pair: ScoreMatrix) -> ResultTable:
    """Return the rounds in which the share of passes certainly differs between the two entries of `pair`.

    If either entry has repeats, the table also has both shares and their difference, with the largest change first.
    """
    name_a, name_b = pair.names
    change = pair.passed.select(1).subtract(pair.passed.select(0))
    is_won = change.low > TOLERANCE
    is_lost = change.high < -TOLERANCE
    is_different = is_won | is_lost
    outcomes_a, outcomes_b = compute_outcome_names(pair)[:, is_different]
    columns = {"task_id": pair.task_id[is_different], "outcome_a": outcomes_a, "outcome_b": outcomes_b}
    summary = f"Against {name_a}, {name_b} wins {format_count(int(is_won.sum()), 'round')} and loses {is_lost.sum():,}."
    display_keys = list(columns)
    if any(len(entry.gradings) > 1 for entry in pair.entries):
        columns |= pair.passed.select(0, is_different).to_columns("rate_a")
        columns |= pair.passed.select(1, is_different).to_columns("rate_b")
        columns |= change.select(is_different).to_columns("change")
        # Most rounds differ by one repeat, by chance, so the largest changes come first.
        order = np.argsort(-np.maximum(change.low, -change.high)[is_different].round(9), kind="stable")
        columns = {key: values[order] for key, values in columns.items()}
        display_keys = ["task_id", "rate_a", "rate_b", "change"]
        summary += " A round is won by passing in a larger share of repeats."
    return ResultTable(
        key="differing_rounds",
        title="Rounds won and lost",
        columns=to_columns(columns),
        display_keys=display_keys,
        notes=["A round that is undecided in either run may differ too."] if change.undecided.any() else [],
        summary=summary,
        headings={"outcome_a": name_a, "outcome_b": name_b, "rate_a": name_a, "rate_b": name_b},
    )
