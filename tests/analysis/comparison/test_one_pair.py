"""The comparison of one pair of runs: its warnings, the direction of its changes, and its robustness table.

The main test is the one row of the table "pairs". The robustness table repeats it for each policy and variant, and
its variant "as recorded" changes nothing but the policy.
"""

import csv
import io
import math

import numpy as np
import pytest

from clash_core.analysis.comparison import single_pair as pair_module
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.rendering.cells import format_table
from clash_core.rendering.tables import RENDERERS, build_records
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import load_table, load_upload, to_json_lines

OUTCOME_COLUMNS = ["model", "task_id", "passed"]
STATISTIC_KEYS = ["p", "p_adjusted", "family_size", "difference_min", "difference_max", "rounds"]
PUBLISHED_PAIR = ("Claude Opus 5", "Claude Opus 4.8")
UPSTREAM_CONSERVATIVE_P = 0.002  # upstream's McNemar test of `PUBLISHED_PAIR` under the conservative policy


def get_as_recorded_row(result, policy="as_published"):
    """Return the row of the robustness table of `result` for `policy` and the variant "as recorded"."""
    return result["robustness"].frame.set_index(["policy", "variant"]).loc[policy, "as recorded"]


def generate_random_runs(seed):
    """Return a collection of three to six runs, named m0, m1 and so on, with random outcomes in 12 domains."""
    random = np.random.default_rng(seed)
    task_ids = [f"d{domain}_r{index}" for domain in range(12) for index in range(15)]
    rates = random.uniform(0.3, 0.65, random.integers(3, 7))
    rows = [
        [f"m{index}", task_id, bool(random.random() < rate)] for index, rate in enumerate(rates) for task_id in task_ids
    ]
    return load_table(rows, OUTCOME_COLUMNS)


@pytest.mark.parametrize(
    "other_task_id", ["other_r1", get_v8_corpus().task_id[1]], ids=["other corpus", "no shared round"]
)
def test_compare_pair_unpairable_runs_keeps_warnings(other_task_id):
    rows = [["a", get_v8_corpus().task_id[0], True, "judge-1"], ["b", other_task_id, True, "judge-2"]]
    result = compare_pair(build_context(load_table(rows, [*OUTCOME_COLUMNS, "judge"]), {}), "a", "b")
    assert "pairs" not in [table.key for table in result.tables]
    (warning,) = (warning for warning in result.warnings if warning.code == "conditions_differ")
    assert "judge-1" in warning
    assert "judge-2" in warning


@pytest.mark.parametrize("order", [("base", "variant"), ("variant", "base")])
def test_changes_either_order_attributes_failures_to_the_failing_run(order):
    variant = build_full_episodes(model="variant")
    collection = load_upload(
        {"variant.jsonl": to_json_lines(variant), "base.jsonl": to_json_lines(regrade_episodes(variant, model="base"))}
    )
    result = compare_pair(build_context(collection, {}), *order)
    changes = result["changes"]
    headings, rows, _ = format_table(changes)
    assert int(rows[0][headings.index("Fail only in base")]) > 0
    assert int(rows[0][headings.index("Fail only in variant")]) == 0
    assert "only in base" in changes.summary
    for output_format in ("table", "markdown", "latex"):
        assert "Fail only in base" in RENDERERS[output_format](changes)
    for table in (changes, result["ablation"]):
        for row in (*build_records(table), *csv.DictReader(io.StringIO(RENDERERS["csv"](table)))):
            assert (row["from_run"], row["to_run"]) == order
    headings, rows, _ = format_table(result["ablation"])
    assert int(rows[0][headings.index("Only base passes")]) == 0


@pytest.mark.parametrize("seed", range(16))
def test_robustness_random_runs_as_recorded_row_equals_main_test(seed, monkeypatch):
    """`seed` also selects the method, the baseline and the correction (Holm or Bonferroni)."""
    if seed % 5 == 4:
        monkeypatch.setattr(pair_module, "MAX_PAIRS_TESTED", 0)  # forces Bonferroni's correction
    method = "paper" if seed % 2 else "clustered"
    baseline = "m0" if seed % 3 == 0 else None
    context = build_context(generate_random_runs(seed), {"method": method})
    result = compare_pair(context, "m2", "m0", baseline=baseline)
    expected = result["pairs"].frame.iloc[0]
    case = get_as_recorded_row(result)
    assert case[STATISTIC_KEYS].tolist() == pytest.approx(expected[STATISTIC_KEYS].tolist())
    assert case["finding"] == expected["finding"]
    assert ("is ahead" in result["robustness"].summary) == (expected["conclusion"] == "ahead")


@pytest.mark.parametrize("metric", ["pass_rate", "mean_score"])
def test_robustness_row_of_each_policy_equals_main_test_under_that_policy(example_collection, metric):
    names = ("Synthetic steady", "Synthetic careful")
    result = compare_pair(build_context(example_collection, {}), *names, metric)
    for policy in ("as_published", "conservative", "upper_bound"):
        policy_context = build_context(example_collection, {"policy": policy})
        expected = compare_pair(policy_context, *names, metric)["pairs"].frame.iloc[0]
        assert get_as_recorded_row(result, policy)[STATISTIC_KEYS].tolist() == pytest.approx(
            expected[STATISTIC_KEYS].tolist()
        )


def test_robustness_after_named_policy_switch_reuses_table(example_collection):
    context = build_context(example_collection, {})
    names = ("Synthetic steady", "Synthetic careful")
    before = compare_pair(context, *names)["robustness"]
    after = compare_pair(context.replace_settings("conservative"), *names)["robustness"]
    assert after.columns is before.columns


def test_robustness_untestable_pairs_still_count_in_the_holm_family(example_collection):
    result = compare_pair(
        build_context(example_collection, {"published": True}), "Synthetic steady", "Synthetic careful"
    )
    assert set(result["robustness"].frame["family_size"]) == {120}  # the pairs of 3 runs and 13 published models
    case = get_as_recorded_row(result, "conservative")
    assert case["p_adjusted"] >= min(118 * case["p"], 1)  # only 2 other pairs are testable, and can rank before it


def test_robustness_row_of_other_judge_equals_main_test_of_those_gradings():
    runs = {
        "a": build_full_episodes(1, 0.8, model="a", judge="first"),
        "b": build_full_episodes(2, 0.7, model="b", judge="first"),
    }
    files = {f"{name}.jsonl": to_json_lines(episodes) for name, episodes in runs.items()}
    context = build_context(
        load_upload(files | {"second.jsonl": to_json_lines(regrade_episodes(runs["a"], judge="second"))}), {}
    )
    names = {(grading.run.config.model, grading.judge): grading.name for grading in context.user_gradings}
    cases = compare_pair(context, names["a", "first"], names["b", "first"])["robustness"].frame
    case = cases[cases["variant"].str.startswith("another judge")].iloc[0]
    expected = compare_pair(context, names["a", "second"], names["b", "first"])["pairs"].frame.iloc[0]
    assert case[STATISTIC_KEYS].tolist() == pytest.approx(expected[STATISTIC_KEYS].tolist())


def test_robustness_two_gradings_by_one_other_judge_tests_both():
    episodes = build_full_episodes(1, 0.8, model="a", judge="first")
    files = {
        "a.jsonl": episodes,
        "b.jsonl": build_full_episodes(2, 0.7, model="b", judge="first"),
        "lenient.jsonl": regrade_episodes(episodes, failure_interval=9, judge="second"),
        "strict.jsonl": regrade_episodes(episodes, failure_interval=2, judge="second"),
    }
    context = build_context(load_upload({name: to_json_lines(records) for name, records in files.items()}), {})
    names = [grading.name for grading in context.user_gradings if grading.judge == "first"]
    cases = compare_pair(context, *names)["robustness"].frame
    judge_cases = cases[cases["variant"].str.startswith("another judge") & (cases["policy"] == "as_published")]
    assert judge_cases["difference"].nunique() == 2


def test_robustness_clustered_method_lists_upstream_p_without_conclusion():
    result = compare_pair(build_context(None, {}), *PUBLISHED_PAIR)
    row = get_as_recorded_row(result, "conservative")
    assert row["p"] == UPSTREAM_CONSERVATIVE_P
    assert row["conclusion"] == "not tested"


def test_robustness_paper_method_corrects_upstream_p_for_all_published_pairs():
    result = compare_pair(build_context(None, {"method": "paper"}), *PUBLISHED_PAIR)
    pair_count = math.comb(13, 2)
    row = get_as_recorded_row(result, "conservative")
    assert row["p_adjusted"] == pytest.approx(UPSTREAM_CONSERVATIVE_P * pair_count)


def test_robustness_published_pair_under_policy_uses_uncorrected_mcnemar_tests():
    result = compare_pair(build_context(None, {"policy": "conservative"}), *PUBLISHED_PAIR)
    assert get_as_recorded_row(result, "conservative")["conclusion"] == "ahead"
    assert get_as_recorded_row(result)["p_adjusted"] == pytest.approx(0.120, abs=5e-4)


@pytest.mark.parametrize("setting", ["average_repeats", "without_unwinnable", "without_emptied", "missing_fail"])
def test_robustness_nondefault_setting_as_recorded_row_equals_main_test(setting):
    runs = [
        build_full_episodes(0, 0.8, model="a"),
        build_full_episodes(1, 0.75, model="b"),
        build_full_episodes(2, 0.7, model="c")[30:],  # two partial repeats
        build_full_episodes(3, 0.65, model="c")[30:],
    ]
    files = {f"run{index}.jsonl": to_json_lines(episodes) for index, episodes in enumerate(runs)}
    result = compare_pair(build_context(load_upload(files), {}).replace_settings(**{setting: True}), "b", "a")
    expected = result["pairs"].frame.iloc[0]
    assert get_as_recorded_row(result)[STATISTIC_KEYS].tolist() == pytest.approx(expected[STATISTIC_KEYS].tolist())
