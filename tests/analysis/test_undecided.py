"""Missing verdicts give bounds: they widen a figure and never reverse a conclusion."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clash_core
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.analysis.scores import flips, what_if
from clash_core.analysis.scores.paper import build_paper_table
from clash_core.analysis.scores.run_scores import build_policies_table, score_runs
from clash_core.analysis.scores.standing import build_standing_table
from clash_core.reference.benchmark import get_named_policy
from clash_core.rendering.charts import result_charts as charts
from clash_core.rendering.tables import RENDERERS
from tests.support.runs import build_full_episodes, build_verdict_rows
from tests.support.samples import CASES, R02, R04, build_rows, load_table

COMPLETE_RUNS = pd.concat(
    [
        build_verdict_rows(build_full_episodes(seed, skill, model=model))
        for seed, (model, skill) in enumerate({"a": 1.4, "b": 0.9, "c": 0.2}.items())
    ],
    ignore_index=True,
).astype({"passed": object})
BOUNDED_TABLE_BY_TOPIC = {
    "bands": "gap",
    "categories": "rows",
    "families": "rows",
    "checks": "rows",
    "lift": "rows",
    "resolve": "rows",
    "stops": "caps",
}


def load_case(name):
    """Return the collection in `tests/cases/conclusions/NAME.csv.gz`, which has the full runs A and B."""
    return clash_core.load(CASES / "conclusions" / f"{name}.csv.gz")


def load_without_check(task_id, check_index):
    """Return a collection of the sample run alpha, without its row for `check_index` of `task_id`."""
    return load_table([row for row in build_rows() if row[1:3] != [task_id, check_index]])


@pytest.fixture(scope="module")
def one_blank_context():
    """The context of the full runs A and B, in which A leads and one blank verdict leaves a round of A undecided."""
    return build_context(load_case("one-blank"), {})


def test_compare_many_blanks_make_lead_not_significant_without_reversing_it():
    (complete_pair,) = clash_core.compare(load_case("no-blanks")).pairs.to_dict("records")
    assert complete_pair["leader"] == "A"
    assert complete_pair["conclusion"] == "ahead"
    assert complete_pair["finding"].split()[0] == "A"
    assert round(100 * complete_pair["difference"], 1) == 8.3

    runs, pairs = clash_core.compare(load_case("many-blanks"), baseline="A")
    (pair,) = pairs.to_dict("records")
    assert pair["p"] == 1
    assert pair["conclusion"] == "not resolved"
    assert pair["rounds"] == 600
    assert math.isnan(pair["difference"])
    assert pair["ci_low"] < pair["difference_min"] < 0
    assert complete_pair["difference"] <= pair["difference_max"] < pair["ci_high"]
    assert runs[["rank_best", "rank_worst"]].to_numpy().tolist() == [[1, 2], [1, 2]]


def test_score_overlapping_ranges_headline_names_both_runs():
    headline = clash_core.score(load_case("many-blanks")).attrs["answer"]
    assert re.findall(r"\b[AB]\b", headline) == ["B", "A"]


def test_compare_one_blank_keeps_ranking(one_blank_context):
    runs, pairs = clash_core.compare(one_blank_context.collection)
    assert list(runs["model"]) == ["A", "B"]
    assert list(runs["rank_best"]) == [1, 2]
    assert pairs["leader"][0] == "A"
    assert runs["lead_share_min"][0] > 0.99
    assert runs["lead_share_max"][1] < 0.01


def test_score_one_blank_gives_range_and_warning(one_blank_context):
    result = score_runs(one_blank_context)
    assert re.match(r"A\D+36\.3 to 36\.5%\D+600", result.answer)
    assert [warning.location for warning in result.warnings if warning.code == "missing_verdicts"] == ["A"]


@pytest.mark.parametrize("output_format", ["table", "markdown", "latex"])
def test_tables_one_blank_show_same_range(one_blank_context, output_format):
    tables = [
        score_runs(one_blank_context)["runs"],
        build_paper_table(one_blank_context)["runs"],
        build_policies_table(one_blank_context),
        build_standing_table(one_blank_context),
        what_if.build_score_changes_table(one_blank_context),
        compare_pair(one_blank_context, "B", "A")["robustness"],
    ]
    for table in tables:
        assert "36.3 to 36.5" in RENDERERS[output_format](table), table.title


def test_paper_table_one_blank_widens_conservative_rate_by_one_round(one_blank_context):
    row = build_paper_table(one_blank_context)["runs"].frame.iloc[0]
    assert round(600 * row["conservative_min"]) == 229
    assert round(600 * row["conservative_max"]) == 230


def test_charts_one_blank_draw_upper_bound(one_blank_context):
    rates_chart = charts.build_rates_chart(score_runs(one_blank_context)["runs"])
    policies_chart = charts.build_policies_chart(build_policies_table(one_blank_context), "as_published")
    for chart in (rates_chart, policies_chart):
        assert chart.frame["name"].iloc[0] == "A"
        assert chart.frame["value_max"].iloc[0] == pytest.approx(0.365)


def test_compare_pair_swapped_runs_mirror_bounds():
    context = build_context(load_case("many-blanks"), {})
    forward = compare_pair(context, "A", "B")["pairs"].frame.iloc[0]
    backward = compare_pair(context, "B", "A")["pairs"].frame.iloc[0]
    assert forward["difference_min"] == -backward["difference_max"]
    assert forward["rate_a_max"] == backward["rate_b_max"]


def test_score_changes_check_excluded_in_decided_round_gives_exact_change():
    """An undecided round elsewhere in the run does not turn the change in Pass Rate into a range."""
    policy = get_named_policy().with_check((R02, 4), excluded=True)
    context = build_context(load_without_check(R04, 5), {"policy": policy})
    assert list(what_if.build_score_changes_table(context).columns["change"]) == [0.25]


def test_flips_undecided_round_is_counted_separately_from_certain_flip():
    context = build_context(load_without_check(R02, 6), {"policy": "conservative"})
    table = flips.build_flips_table(context, "alpha")
    assert sorted(table.columns["after"]) == ["passed", "undecided"]
    assert re.findall(r"\d+", flips.summarize_flips(context, "alpha", table)) == ["1", "1"]


def assert_bounds_contain(blanked, complete):
    """Assert that each range in `blanked` contains the value in `complete`, and return the two tables merged."""
    key_columns = ("model", "a", "b", "band", "category", "family", "graded_by", "metric")
    merged = complete.merge(blanked, on=[key for key in key_columns if key in complete], suffixes=("", "_blanked"))
    for key in complete:
        if f"{key}_min" in complete:
            rows = merged.dropna(subset=[key, f"{key}_min_blanked"])
            assert (rows[f"{key}_min_blanked"] - 1e-6 <= rows[key]).all(), key
            assert (rows[key] <= rows[f"{key}_max_blanked"] + 1e-6).all(), key
    return merged


def blank_verdicts(rng, fraction, drop_rows):
    """Return `COMPLETE_RUNS` with a `fraction` of the verdicts blank, or with their rows removed if `drop_rows`.

    `rng` chooses the runs that are affected, and whether their passes, their failures or both are.
    """
    in_chosen_run = COMPLETE_RUNS["model"].isin(rng.choice(list("abc"), 2))
    has_chosen_verdict = COMPLETE_RUNS["passed"].isin(rng.choice([True, False], 2))
    is_sampled = rng.random(len(COMPLETE_RUNS)) < fraction
    is_blank = in_chosen_run & has_chosen_verdict & is_sampled & (COMPLETE_RUNS["check_index"] > 0)
    if drop_rows:
        return COMPLETE_RUNS[~is_blank]
    return COMPLETE_RUNS.assign(passed=COMPLETE_RUNS["passed"].mask(is_blank))


@settings(max_examples=40)
@given(
    st.integers(0, 2**32).map(np.random.default_rng),
    st.sampled_from([0.0005, 0.005, 0.02, 0.1]),
    st.sampled_from(["clustered", "paper"]),
    st.sampled_from(["pass_rate", "mean_score"]),
    st.sampled_from(["as_published", "conservative"]),
    st.booleans(),
)
@pytest.mark.slow
def test_analyses_blanked_verdicts_never_contradict_complete_data(rng, fraction, method, metric, policy, drop_rows):
    complete = clash_core.load(COMPLETE_RUNS)
    blanked = clash_core.load(blank_verdicts(rng, fraction, drop_rows))
    options = {"method": method, "policy": policy}

    runs, pairs = clash_core.compare(blanked, metric=metric, **options)
    complete_runs = clash_core.compare(complete, metric=metric, **options).runs
    ranks = assert_bounds_contain(runs, complete_runs).dropna(subset="rank_best")
    assert (ranks["rank_best_blanked"] <= ranks["rank_best"]).all()
    assert (ranks["rank_worst_blanked"] >= ranks["rank_worst"]).all()
    for pair in pairs.to_dict("records"):
        expected = compare_pair(build_context(complete, options), pair["a"], pair["b"], metric)["pairs"].frame.iloc[0]
        assert pair["difference_min"] - 1e-9 <= expected["difference"] <= pair["difference_max"] + 1e-9
        assert not pair["p_adjusted"] < expected["p_adjusted"] - 1e-12  # NaN is allowed
        if pair["conclusion"] == "ahead":
            assert pair["leader"] == expected["leader"]

    assert_bounds_contain(clash_core.paper_table(blanked, **options), clash_core.paper_table(complete, **options))
    if drop_rows:
        return
    for topic, table_key in BOUNDED_TABLE_BY_TOPIC.items():
        merged = assert_bounds_contain(
            clash_core.analyze(topic, blanked, table=table_key, **options),
            clash_core.analyze(topic, complete, table=table_key, **options),
        )
        if topic in ("bands", "lift", "resolve"):
            assert not (merged["ci_low_blanked"] > merged["ci_low"] + 1e-9).any()
        if topic == "resolve":
            assert (merged["p_blanked"] >= merged["p"]).all()
