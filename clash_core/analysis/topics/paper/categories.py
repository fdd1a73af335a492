"""Pass Rate by conflict category, and a test for run-specific strengths in each category.

A conflict category is upstream's label for a kind of conflict. Each v8 domain has one or more.
"""

from collections import defaultdict

import numpy as np
lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.plots import HeatMap
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import (
    Topic,
    build_topic_result,
    compute_rates_by_slice,
    find_poolable_rows,
    format_pool_name,
    require_v8_rounds,
    select_usable_entries,
)
from clash_core.analysis.topics.domains import describe_extremes
from clash_core.formatting import format_p_value
from clash_core.reference import facts
from clash_core.scoring.arrays import Array, Bounds
from clash_core.stats.intervals import sum_by_cluster
from clash_core.stats.multiplicity import ALPHA, adjust_bonferroni
from clash_core.stats.residuals import NULL_SETS, run_residual_test

_RUN_REQUIREMENT = "this needs two or more full runs with no undecided round"
_DOMAIN_REQUIREMENT = "this needs rounds from domains both inside and outside a category"


def _analyze_categories(context: AnalysisContext) -> AnalysisResult:
    """Return the tables "rows" (each v8 run's Pass Rate by conflict category) and "residual_test".

    A residual is a run's Pass Rate in a category minus its overall Pass Rate. The tests ask whether the runs' residuals
    differ more than by chance, and use only complete runs with no undecided round, without second gradings.
    """
    matrix, warnings = select_usable_entries(context, require_v8_rounds)
    domains_by_category = _read_category_domains()
    slices = {category: np.isin(matrix.domain, domains) for category, domains in domains_by_category.items()}
    frame = compute_rates_by_slice(context, matrix, "category", slices)
    overall_rates = matrix.pass_rate.select(pd.Index(matrix.names).get_indexer(pd.Index(frame["model"])))
    rates = Bounds(frame["pass_rate_min"].to_numpy(), frame["pass_rate_max"].to_numpy())
    frame = frame.assign(**rates.subtract(overall_rates).to_columns("residual"))

    is_tested = find_poolable_rows(context, matrix, matrix.is_complete & ~matrix.pass_rate.undecided)
    tests = _run_residual_tests(matrix, is_tested, domains_by_category)
    unmet_requirement = _RUN_REQUIREMENT if is_tested.sum() < 2 else _DOMAIN_REQUIREMENT
    note = (
        f"Spread is the range of residuals over runs; p compares it with {NULL_SETS:,} random sets of as many domains."
    )
    display_keys = ["model", "category", "rounds", "pass_rate", "interval", "residual"]
    tables = [
        ResultTable(
            "rows",
            "Pass Rate by conflict category",
            to_columns(frame),
            display_keys,
            [context.describe_method("interval")],
        ),
        ResultTable(
            "residual_test",
            "Do runs have strengths of their own?",
            to_columns(tests),
            notes=[note if len(tests) else f"Not tested: {unmet_requirement}."],
        ),
    ]
    if frame.empty:
        answer = ""
    elif len(matrix.names) == 1:
        answer = describe_extremes(f"For {matrix.names[0]}", frame["category"].to_numpy(), rates, "category")
    elif len(tests):
        answer = (
            f"The {format_pool_name(matrix, matrix.names[is_tested])} tested differ significantly in "
            f"{(tests['p_adjusted'] < ALPHA).sum()} of {len(tests)} categories after Bonferroni correction "
            f"(smallest raw p = {format_p_value(tests['p'].min())})."
        )
    else:
        answer = f"Run-specific strengths were not tested: {unmet_requirement}."
    return build_topic_result(TOPIC, tables, answer, warnings, [format_pool_name(matrix, matrix.names)])


def _read_category_domains() -> dict[str, list[str]]:
    """Return the v8 domains of each conflict category, sorted by category."""
    domains_by_category = defaultdict(list)
    for row in facts.read_rows("domains"):
        for category in row["categories"].split(";"):
            domains_by_category[category].append(row["domain"])
    return dict(sorted(domains_by_category.items()))


def _run_residual_tests(
    matrix: ScoreMatrix, is_tested: Array, domains_by_category: dict[str, list[str]]
) -> pd.DataFrame:
    """Return, by category, a test of whether the runs' residuals differ more than in random sets of as many domains.

    The mask `is_tested` selects the runs. The columns are `category`, `seeds` (its domain count), `spread` (the range
    of the residuals), `p` and `p_adjusted` (Bonferroni's). A category with none or all of the runs' shared domains is
    omitted. There are no rows unless two or more runs are tested.
    """
    sums, counts = sum_by_cluster(matrix.passed.low[is_tested], matrix.domain_starts)
    is_shared = counts.all(axis=0)
    shared_domains = matrix.domain[matrix.domain_starts[is_shared]]
    rows = []
    for category, domains in domains_by_category.items():
        in_category = np.isin(shared_domains, domains)
        if len(sums) > 1 and in_category.any() and not in_category.all():
            spread, p = run_residual_test(sums[:, is_shared], counts[:, is_shared], in_category)
            rows.append((category, int(in_category.sum()), spread, p))
    tests = pd.DataFrame(rows, columns=["category", "seeds", "spread", "p"])
    return tests.assign(p_adjusted=adjust_bonferroni(tests["p"].to_numpy(float)))


TOPIC = Topic(
    name="categories",
    title="Conflict categories",
    analyze=_analyze_categories,
    build_plot=lambda result: HeatMap(result["rows"].title, result["rows"].frame, "category", "pass_rate"),
    reading_guide="Darker is a higher Pass Rate. A domain can be in several categories, so they do not add up.",
    is_from_paper=True,
)
