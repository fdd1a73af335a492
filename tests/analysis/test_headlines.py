"""The answers of the analyses: each states only what the data shows."""

import math
import re
from dataclasses import replace

import pandas as pd
import pytest

import clash_core
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.options import build_context
from clash_core.analysis.published import overview
from clash_core.analysis.scores import round_outcomes
from clash_core.analysis.scores.paper import build_paper_table
from clash_core.analysis.scores.run_scores import build_rerun_table, score_runs
from clash_core.analysis.scores.standing import build_standing_table
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.rendering.charts import result_charts as charts
from clash_core.rendering.charts.plots import build_chart
from clash_core.rendering.html_table import render_html
from clash_core.rendering.report import render_report
from clash_core.rendering.tables import render_latex, render_text
from tests.support.runs import build_crashed_episode, build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import (
    ALPHA,
    CASES,
    R02,
    R04,
    get_checks,
    load_table,
    load_upload,
    read_episodes,
    run_cli_json,
    score_single_run,
    to_json_lines,
)

OTHER_CORPUS_RUN = CASES.parent / "golden" / "inputs" / "alpha-other-corpus.csv.gz"
OUTCOME_COLUMNS = ["model", "task_id", "passed"]


def load_runs(*runs):
    """Return a collection of `runs`, each a list of episode records."""
    return load_upload({f"{index}.jsonl": to_json_lines(episodes) for index, episodes in enumerate(runs)})


def erase_verdicts(episodes):
    """Return `episodes` without recorded results, and without verdicts in every third round."""
    for episode in episodes[::3]:
        for check in episode["metadata"].get("check_results", []):
            check["passed"] = None
    return [episode | {"success": None, "score": None} for episode in episodes]


RUN_BUILDERS = {
    "complete": lambda: build_full_episodes(model="m"),
    "partial": lambda: build_full_episodes(model="m")[:45],
    "undecided": lambda: erase_verdicts(build_full_episodes(model="m")),
    "crashed": lambda: [build_crashed_episode(episode) for episode in build_full_episodes(model="m")],
    "other corpus": lambda: [
        episode | {"task_id": f"own_{episode['task_id']}"} for episode in build_full_episodes(model="m")
    ],
}
SKIPPED = "m: Not tested, since"
NOT_TESTED = "m: Not tested: "
RATE = r"\d+\.\d%"
RATE_RANGE = r"\d+\.\d to \d+\.\d%"
# For each analysis, the pattern that starts its answer for each run, in the order of `RUN_BUILDERS`.
ANSWER_PATTERNS = {
    "score": [
        rf"m passes {RATE} of 600 .* \d crashed",
        f"m passes {RATE} of 45 ",
        f"m passes {RATE_RANGE} of 600 ",
        "m crashed .* 0 of 600",
        f"m passes {RATE} of 600 ",
    ],
    "compare": ["Not tested: a pair"] * 5,
    "rounds": [
        r"600 rounds\D+\d+ \D+ m\.$",
        "45 rounds",
        r"600 rounds\D+\d+\D+\d+ .*undecided",
        r"600 rounds\D+0 ",
        "600 rounds",
    ],
    "bands": ["For m, easy minus hard", NOT_TESTED, "For m, .* to .* not significant", NOT_TESTED, SKIPPED],
    "domains": [
        *["For m, the Pass Rate is lowest"] * 2,
        "For m, undecided",
        "For m, every domain",
        "For m, the Pass Rate is lowest",
    ],
    "categories": [*["For m, the Pass Rate is lowest"] * 2, "For m, undecided", "For m, every category", SKIPPED],
    "families": [*[r"Of [\d,]+ failed checks .* m,"] * 2, "For m, missing verdicts", SKIPPED, r"Of [\d,]+ failed"],
    "checks": [*[f"m passes {RATE} of"] * 2, f"m passes {RATE_RANGE}", SKIPPED, f"m passes {RATE} of"],
    "lift": ["For m, failures cluster", NOT_TESTED, "For m, .* not significant", SKIPPED, "For m, failures cluster"],
    "resolve": [
        "Over the rounds of m",
        NOT_TESTED,
        r"Over the rounds of m, .* to .* not significant .*p = 1\.000",
        SKIPPED,
        SKIPPED,
    ],
    "stops": [rf"m hit .* {RATE} of its rounds\.$", "m hit", f"m hit .* {RATE_RANGE}", r"For m .* unknown\.$", "m hit"],
    "judges": [*["m: Within one grading"] * 3, SKIPPED, "m: Within one grading"],
    "effort": [NOT_TESTED] * 5,
    "cost": [SKIPPED] * 5,
    "behaviors": [SKIPPED] * 5,
    "failures": [
        r"Of \d+ failed rounds of m, \d+ have no .* The others: .* \d+ from flagged checks",
        r"Of \d+ failed rounds of m",
        r"Of .* Undecided\D+\d+",
        r"Of 600 failed rounds of m\D+600 from a crash",
        "Of (?!.*flagged)",
    ],
    "suspects": [*[r"For m, .* pass: \d"] * 2, "For m, .* pass: at least", SKIPPED, "For m"],
}


@pytest.fixture(scope="module")
def context_by_kind():
    """The context of one run of each kind in `RUN_BUILDERS`, by kind."""
    return {kind: build_context(load_runs(build_run()), {}) for kind, build_run in RUN_BUILDERS.items()}


def compute_answer(analysis, context):
    """Return the answer on `context` of `analysis`: "score", "compare", "rounds" or the name of a topic."""
    if analysis == "rounds":
        return round_outcomes.build_rounds_table(context, round_outcomes.list_corpora(context)[0]).summary
    if analysis == "score":
        return score_runs(context).answer
    if analysis == "compare":
        return compare_runs(context).answer
    return analyze_topic(analysis, context).answer


@pytest.mark.parametrize("kind", RUN_BUILDERS)
@pytest.mark.parametrize("analysis", ["score", "compare", "rounds", *TOPICS])
def test_answer_each_kind_of_run_matches_pattern_with_and_without_context_rows(analysis, kind, context_by_kind):
    answer = compute_answer(analysis, context_by_kind[kind])
    assert re.match(ANSWER_PATTERNS[analysis][list(RUN_BUILDERS).index(kind)], answer), answer
    assert compute_answer(analysis, context_by_kind[kind].replace_settings(published="context")) == answer


@pytest.mark.parametrize("kind", RUN_BUILDERS)
def test_compare_single_run_has_no_rank(kind, context_by_kind):
    assert compare_runs(context_by_kind[kind])["runs"].frame[["rank_best", "lead_share_min"]].isna().all(axis=None)


@pytest.mark.parametrize("kind", RUN_BUILDERS)
def test_report_single_run_has_no_nan(kind, context_by_kind):
    text = re.sub(r"base64,[^\"]*", "", render_report(context_by_kind[kind]))
    assert not re.search(r"\b(nan|inf)\b", text)


def test_compare_published_context_rows_are_marked_and_untested(example_collection):
    context = build_context(example_collection, {}).replace_settings(published="context")
    result = compare_runs(context)
    assert result.metadata["family_size"] == 3
    assert list(result["runs"].frame["context"]) == [False] * 3 + [True] * 13
    assert result.answer.startswith("Among 3 runs")
    assert result["runs"].frame["rank_best"].notna().sum() == 3
    assert render_html(result["runs"]).count('<tr class="context">') == 13
    assert analyze_topic("bands", context)["rows"].frame["context"].sum() == 13 * 3  # models times bands
    assert build_paper_table(context)["runs"].row_count == 3


def test_compare_many_domains_and_runs_finds_wide_gap_significant():
    pairs = clash_core.compare(CASES / "conclusions/many-seeds.csv.gz").pairs
    assert len(pairs) == math.comb(33, 2)
    assert (pairs["conclusion"] == "ahead").sum() == 345
    assert pairs.loc[pairs["difference"].idxmax(), "p_adjusted"] < 1e-8


def test_compare_untested_pairs_do_not_enter_correction():
    collection = load_runs(build_full_episodes(1, 0.9, model="a"), build_full_episodes(2, 0.7, model="b"))
    (pair,) = clash_core.compare(collection, policy="upper_bound", published=True).pairs.to_dict("records")
    assert pair["family_size"] == 1
    assert pair["p_adjusted"] == pair["p"]


def test_compare_mean_score_under_paper_method_has_no_test_or_rank():
    runs, pairs = clash_core.compare(metric="mean_score", method="paper")
    assert runs.attrs["answer"].startswith("Not tested")
    assert runs["rank_best"].isna().all()
    assert set(pairs["conclusion"]) == {"not tested"}
    assert set(pairs["family_size"]) == {0}


def test_robustness_summary_reversed_order_names_policies():
    summary = compare_pair(build_context(None, {}), "Kimi K3", "Gemini 3.6 Flash")["robustness"].summary
    assert "It holds" not in summary
    assert "Not tested: value conflict, unrequested protocol, conservative, broad and upper" in summary
    assert re.search(r"reverses: Gemini 3.6 Flash, not Kimi K3,.* upper bound", summary)


def test_robustness_summary_consistent_leader_has_no_reversal():
    table = compare_pair(build_context(None, {}), "Gemini 3.5 Flash", "Claude Opus 5")["robustness"]
    assert table.summary.startswith("Claude Opus 5 is ahead in all 2")
    assert "reverses" not in table.summary
    assert list(table.frame["finding"]) == ["Claude Opus 5 is ahead"] * 2 + ["Not tested"] * 5


def test_pairs_table_negative_difference_names_run_b_as_leader():
    row = compare_runs(build_context(None, {}), baseline="Gemini 3.5 Flash")["pairs"].frame.iloc[0]
    assert row["difference"] < 0
    assert row["finding"] == "Claude Opus 5 is ahead"


def test_pairs_table_nonsignificant_interval_excluding_zero_is_explained():
    rows = [
        [model, f"d{domain}_r{number}", model == "a" and number < 8 + domain % 2]
        for model in "ab"
        for domain in range(4)
        for number in range(10)
    ]
    table = compare_runs(build_context(load_table(rows, OUTCOME_COLUMNS), {}))["pairs"]
    assert table.frame["ci_low"][0] > 0
    assert "exact test" in table.frame["finding"][0]
    assert "exclude zero" in render_latex(table)


def test_rankings_with_audited_models_name_unaudited_leader(example_collection):
    """GPT-6 Astra leads upstream's leaderboard but has no bundled rounds, so every ranking must mention it."""
    context = build_context(example_collection, {"published": True})
    standing = build_standing_table(context)
    for table in (standing, build_paper_table(context)["runs"], compare_runs(context)["runs"]):
        assert re.search(r"GPT-6 Astra \(28\.7%\D+40 ", " ".join(render_text(table).split()))
    assert standing.frame["place"][0].endswith("13 audited models")
    assert "GPT-6 Astra" in " ".join(score_runs(context).warnings)


def test_rates_chart_under_policy_is_sorted_by_rate(example_collection):
    context = build_context(example_collection, {"published": True, "policy": "conservative"})
    assert charts.build_rates_chart(compare_runs(context)["runs"]).frame["value"].is_monotonic_decreasing


def test_compare_mean_score_sorts_rows_and_chart_by_mean_score():
    runs = compare_runs(build_context(None, {}), "mean_score")["runs"]
    first_point = charts.build_rates_chart(runs, "mean_score").frame.iloc[0]
    assert runs.frame["mean_score"].is_monotonic_decreasing
    assert not runs.frame["pass_rate"].is_monotonic_decreasing
    assert round(first_point["value"], 3) == 0.642
    assert first_point["low"] == runs.frame["score_ci_low"][0]


@pytest.mark.parametrize(("effort", "model_count"), [("high", 15), ("medium", 10), ("low", 10)])
def test_leaderboard_each_effort_is_sorted_and_counts_its_models(effort, model_count):
    table = overview.build_leaderboard_table(effort)
    assert table.frame["pass_rate"].is_monotonic_decreasing
    assert table.row_count == model_count
    assert re.search(rf"\b{model_count}\b.* {effort}", table.summary)


def test_effort_partial_run_is_compared_on_shared_rounds():
    assert "+20.0 points" in clash_core.analyze("effort", CASES / "conclusions/partial-effort.csv.gz").attrs["answer"]


def test_effort_levels_and_token_budgets_are_all_plotted_and_ordered():
    efforts = ["2k", "16k", "512", "low", "high", "max", "none", "minimal", "ultra"]
    collection = load_table([["m", effort, R02, True] for effort in efforts], ["model", "effort", "task_id", "passed"])
    result = analyze_topic("effort", build_context(collection, {}))
    assert set(build_chart(TOPICS["effort"].build_plot(result)).frame["series"].str.lower()) == set(efforts)
    assert ["m (16k)", "m (2k)"] in result["pairs"].frame[["a", "b"]].to_numpy().tolist()


def test_effort_different_step_budgets_are_not_paired():
    rows = [["m", "high", 40, R02, True], ["m", "low", 20, R02, True]]
    collection = load_table(rows, ["model", "effort", "budget", "task_id", "passed"])
    pairs = clash_core.analyze("effort", collection, table="pairs")
    assert pairs.empty
    assert pairs.attrs["answer"].startswith("Not tested")


def test_stops_without_stop_reasons_has_unknown_cap_rate():
    caps = clash_core.analyze("stops", CASES / "conclusions/no-stop-reasons.csv.gz", table="caps")
    assert math.isnan(caps["cap_hit_rate"][0])
    assert caps["used_every_step"][0] == 1
    assert re.match("For capped-agent .* unknown; every failed round", caps.attrs["answer"])


@pytest.mark.parametrize(
    "overrides",
    [{"model": "m", "judge": "other"}, {"model": "m"}, {"model": "m rejudged"}],
    ids=["other judge", "no judge", "other model name"],
)
def test_judges_topic_two_gradings_answer_starts_with_their_agreement(overrides):
    original = build_full_episodes(model="m", judge="first")
    regraded = regrade_episodes(build_full_episodes(), **overrides)
    collection = load_upload({"original.jsonl": to_json_lines(original), "regraded.jsonl": to_json_lines(regraded)})
    (pair,) = clash_core.analyze("judges", collection, table="gradings").to_dict("records")
    rates = clash_core.score(collection)["pass_rate"]
    gap = 100 * (rates[0] - rates[1])
    assert gap > 5
    assert pair["agreement"] == 1 - (pair["pass_to_fail"] + pair["fail_to_pass"]) / pair["compared"]
    answer = clash_core.analyze("judges", collection).attrs["answer"]
    assert re.match(rf"m.* 9\d\.\d% .*kappa.* {gap:.1f} points", answer), answer
    assert list(clash_core.paper_table(collection)["repeats"]) == [1, 1]


def test_active_options_without_effect_are_not_described():
    options = {"without_unwinnable": True, "average_repeats": True, "missing": "fail"}
    assert build_context(load_runs(RUN_BUILDERS["other corpus"]()), options).describe_active_options() == []


def test_active_options_without_unwinnable_counts_dropped_rounds():
    (description,) = build_context(clash_core.load(ALPHA), {"without_unwinnable": True}).describe_active_options()
    assert "unwinnable" in description
    assert re.findall(r"\b\d+\b", description) == ["1"]


def test_grader_error_on_diagnostic_check_is_counted_by_every_analysis():
    episodes = read_episodes()
    get_checks(episodes[2])[0].update(ok=False)
    collection = load_runs(episodes)
    score = score_single_run(collection)
    assert score["grader_faults"] == 1
    assert "none of them" in score["note"]
    for topic in ("judges", "checks"):
        assert clash_core.analyze(topic, collection)["grader_faults"].sum() == 1


def test_score_unscored_run_has_null_rounds_to_rerun():
    (run,) = run_cli_json("score", OTHER_CORPUS_RUN, "--policy", "conservative")["runs"]
    assert run["crashed"] == 2
    assert run["rounds_to_rerun"] is None


def test_score_without_error_columns_has_unknown_error_counts():
    score = score_single_run(build_verdict_rows(read_episodes())[["task_id", "check_index", "role", "passed"]])
    assert math.isnan(score["grader_faults"])
    assert math.isnan(score["provider_impacted"])


@pytest.mark.parametrize(
    "error_fields",
    [{"provider_impacted": True}, {"error_type": "provider_failure"}],
    ids=["provider_impacted", "error_type"],
)
@pytest.mark.parametrize("as_table", [False, True], ids=["episodes", "verdict table"])
def test_provider_errors_are_reported_and_stay_in_denominator(error_fields, as_table):
    clean = [episode for episode in build_full_episodes(model="clean") if episode["metadata"].get("check_results")]
    impacted = [episode | {"model": "impacted"} for episode in clean]
    episodes_with_errors = impacted[::5]
    for episode in episodes_with_errors:
        episode.update(error_fields)
    failed_ids = sorted(episode["task_id"] for episode in episodes_with_errors if not episode["success"])
    if as_table:
        collection = clash_core.load(build_verdict_rows([*clean, *impacted], ("model", "error_type")))
    else:
        collection = load_runs(clean, impacted)
    runs = clash_core.score(collection).set_index("model")
    assert runs["provider_impacted"].to_dict() == {"impacted": len(episodes_with_errors), "clean": 0}
    assert runs["pass_rate"]["impacted"] == runs["pass_rate"]["clean"]
    assert runs["rounds_to_rerun"]["impacted"] == failed_ids
    assert f" {len(episodes_with_errors)} rounds" in runs["note"]["impacted"]
    context = build_context(collection, {})
    comparison = compare_runs(context)
    assert list(build_rerun_table(context).frame["task_id"]) == failed_ids
    assert f"impacted lost {len(failed_ids)} " in comparison.answer
    for table in (comparison["pairs"], build_paper_table(context)["runs"]):
        assert "provider" in render_latex(table).lower()


def test_suspects_check_without_verdict_in_another_run_is_not_never_passed():
    rows = build_verdict_rows([episode | {"model": "a"} for episode in read_episodes()])
    rows_with_blanks = rows.assign(model="b", passed=rows["passed"].astype(object).where(rows["task_id"] != R02))
    never_passed = clash_core.analyze("suspects", pd.concat([rows, rows_with_blanks]), table="never_passed")
    assert R02 not in set(never_passed["task_id"])
    assert len(never_passed) == 4


def test_compare_pair_round_list_may_name_round_of_third_run():
    rows = [[model, task_id, model == "a"] for model in "ab" for task_id in ("x_r1", "y_r1")]
    rows += [["c", "x_r1", True], ["c", "z_r1", True]]
    context = build_context(load_table(rows, OUTCOME_COLUMNS), {"rounds": ["x_r1", "z_r1"]})
    pair = compare_pair(context, "a", "b")["pairs"].frame.iloc[0]
    assert pair["difference"] == 1
    assert pair["rounds"] == 1


def test_context_shared_cache_with_edited_policy_rescores():
    context = build_context(clash_core.load(ALPHA), {})
    policy = context.settings.policy.with_check((R02, 4), excluded=True).with_check((R04, 0), excluded=True)
    assert context.matrix.pass_rate.low[0] == 0.25
    edited_context = AnalysisContext(context.collection, replace(context.settings, policy=policy), context.cache)
    assert edited_context.matrix.pass_rate.low[0] == 0.5


def test_score_answer_is_about_the_users_only_run_even_if_reviewers_graded_it():
    table = clash_core.verdict_table(load_runs(build_full_episodes(model="m"))).assign(second_opinion="reviewers")
    context = build_context(clash_core.load(table), {}).replace_settings(published="compared")
    assert context.matrix.is_reviewed.sum() == 1
    assert re.match(rf"m\b.* passes {RATE} of 600 ", score_runs(context).answer)


def test_bands_answer_run_that_passes_every_round_is_untested_because_its_gap_is_constant():
    rows = [("m", episode["task_id"], True) for episode in build_full_episodes()]
    answer = clash_core.analyze("bands", pd.DataFrame(rows, columns=OUTCOME_COLUMNS)).attrs["answer"]
    assert answer.startswith(NOT_TESTED)
    assert "a gap that varies" in answer
    assert "passed round" not in answer
