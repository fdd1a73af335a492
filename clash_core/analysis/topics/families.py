"""Failure rates of required checks, by check family."""

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import get_family_codes
from clash_core.analysis.plots import HeatMap
from clash_core.analysis.results import AnalysisResult, ResultTable, concatenate_frames, to_columns
from clash_core.analysis.score_matrix import MatrixEntry
from clash_core.analysis.topics.base import (
    Topic,
    average_over_repeats,
    build_runs_warning,
    build_topic_result,
    format_mean_count,
    format_mean_qualifier,
    format_pool_name,
    get_poolable_names,
    require_check_names,
    select_loaded_entries,
)
from clash_core.formatting import format_list
from clash_core.scoring import families
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Verdict


def _analyze_families(context: AnalysisContext) -> AnalysisResult:
    """Return each run's required checks, failed checks and failure rate in each family, as the table "rows".

    Published models come from upstream's totals. The answer names the family with the most failures in the runs with
    the same rounds, as selected by `get_poolable_names`.
    """
    run_context, matrix, warnings = select_loaded_entries(context, require_check_names)
    rows = [row for entry in matrix.entries for row in _count_by_family(run_context, entry)]
    user_rows = pd.DataFrame(rows, columns=["model", "family", "required", "failed", "no_verdict"])
    upstream_totals, upstream_warnings = context.get_upstream_totals("families")
    frame = concatenate_frames([user_rows, upstream_totals.assign(no_verdict=0)])
    failed, no_verdict, required = frame[["failed", "no_verdict", "required"]].to_numpy(float).T
    frame = frame.assign(**Bounds(failed / required, (failed + no_verdict) / required).to_columns("fail_rate"))
    display_keys = ["model", "family", "required", "failed", "fail_rate"]
    note = "A crashed round has no checks, and is not counted."
    table = ResultTable("rows", "Failed checks by family", to_columns(frame), display_keys, [note])

    may_lack_checks = np.isinf(matrix.failed_count.high).any(axis=1)
    if may_lack_checks.any():
        message = "Some rounds may lack rows; only the checks that have a row are counted."
        warnings.append(build_runs_warning("missing_check_rows", matrix.names[may_lack_checks], message))
    pooled_names = get_poolable_names(upstream_totals, run_context, matrix)
    pool_name = format_pool_name(matrix, pooled_names)
    totals = frame[frame["model"].isin(pooled_names)].groupby("family")[["failed", "no_verdict"]].sum()
    pool_may_lack_checks = bool(may_lack_checks[np.isin(matrix.names, pooled_names)].any())
    answer = ""
    if len(totals):
        mean_qualifier = format_mean_qualifier(matrix, pooled_names)
        answer = _describe_worst_family(pool_name, mean_qualifier, totals, may_lack_checks=pool_may_lack_checks)
    return build_topic_result(TOPIC, [table], answer, [*warnings, *upstream_warnings], [pool_name])


def _count_by_family(context: AnalysisContext, entry: MatrixEntry) -> list[tuple[str, str, float, float, float]]:
    """Return (run, family, required, failed, without a verdict) for each family with a required check in `entry`.

    The counts are means over the repeats of `entry`.
    """

    def count_verdicts(grading: Grading) -> Array:
        """Return the number of required checks of `grading`, with shape (families, verdicts)."""
        required = context.find_required_checks(grading)
        cells = get_family_codes(grading)[required] * len(Verdict) + grading.checks.verdict[required]
        return np.bincount(cells, minlength=len(families.KEYS) * len(Verdict)).reshape(-1, len(Verdict))

    return [
        (entry.name, family, counts.sum(), counts[Verdict.FAIL], counts[Verdict.UNKNOWN])
        for family, counts in zip(families.KEYS, average_over_repeats(entry, count_verdicts), strict=True)
        if counts.any()
    ]


def _describe_worst_family(pool_name: str, mean_qualifier: str, totals: pd.DataFrame, *, may_lack_checks: bool) -> str:
    """Return the answer: the families with the most failed checks in `totals`, which is indexed by family.

    If another family could exceed them with its checks in the column `no_verdict`, the answer says that it is unknown.
    `may_lack_checks` adds a caveat on checks absent from the input. `mean_qualifier` is " (mean per run)" or similar.
    """
    failed = totals["failed"]
    if not failed.sum():
        return f"No failed check is recorded for {pool_name}."
    worst_families = failed.index[failed == failed.max()]
    could_exceed_worst = (failed + totals["no_verdict"] > failed.max()).drop(worst_families)
    if could_exceed_worst.any():
        return f"For {pool_name}, missing verdicts leave open which family fails most."
    titles = format_list([families.TITLES[family] for family in worst_families], len(worst_families))
    share = f"{failed.max() / failed.sum():.0%}"
    if len(worst_families) > 1:
        share += " each"
    failed_checks = format_mean_count(failed.sum(), "failed check")
    answer = f"Of {failed_checks} recorded for {pool_name}{mean_qualifier}, the most are in {titles}: {share}."
    if may_lack_checks:
        answer += " Checks with no row could change that."
    return answer


def _build_family_heat_map(result: AnalysisResult) -> HeatMap:
    """Return a heat map of the failure rates, by run and family."""
    table = result["rows"]
    present_families = set(table.frame["family"])
    columns = [family for family in families.TITLES if family in present_families]
    return HeatMap(table.title, table.frame, "family", "fail_rate", columns)


TOPIC = Topic(
    name="families",
    title="Failure families",
    analyze=_analyze_families,
    build_plot=_build_family_heat_map,
    reading_guide="The share of each family's required checks that failed; darker is worse. F3 only tests that an "
    "asset was opened, and v8 has 30 checks of F6 in all, too few for a general claim.",
    in_report=True,
)
