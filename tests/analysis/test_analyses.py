"""Comparisons and topics on the user's runs."""

import csv
import io
import json
import math
import re

import msgspec
import numpy as np
import pytest

import clash_core
from clash_core.analysis.comparison import single_pair as pair_module
from clash_core.analysis.comparison.rankings import build_corpus_agreement_table, build_policy_agreement_table
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.analysis.scores import round_outcomes, what_if
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.examples.verdicts import generate_check_layouts, generate_graded_rounds
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.rendering.cells import format_table
from clash_core.rendering.charts.images import render_svg
from clash_core.rendering.charts.plots import build_chart
from clash_core.rendering.tables import RENDERERS, build_records, render_json
from tests.support.inputs import build_episode
from tests.support.results import get_warning_codes
from tests.support.samples import (
    ALPHA,
    BETA,
    HEADER,
    R02,
    R04,
    RESULTS,
    SAMPLES,
    V02,
    V03,
    build_rows,
    get_checks,
    get_run_ids,
    load_table,
    load_upload,
    read_episodes,
    read_files,
    to_csv,
    to_json_lines,
)

CAREFUL = "Synthetic careful"
STEADY = "Synthetic steady"
HASTY = "Synthetic hasty"
OUTCOME_COLUMNS = ["model", "task_id", "passed"]
SKIP_CODES = {
    *("unscored_run", "no_selected_rounds", "not_v8", "all_rounds_crashed", "no_check_rows", "no_check_names"),
    *("no_token_usage", "no_effort", "missing_check_rows", "no_stop_reasons", "unconfirmed_check_indices"),
    *("no_steps", "unreadable_steps", "published_rates_only", "published_verdicts_missing"),
}


def build_run_file(model, seed, skill=0.7, transform=lambda graded: graded):
    """Return a synthetic full run as JSON Lines, with `transform` applied to each round."""
    return to_json_lines(
        build_episode(transform(graded)) | {"model": model} for graded in generate_graded_rounds(skill, seed)
    )


def append_extra_check(graded):
    """Return the round `graded` with its last check duplicated, so that its run fails the v8 test."""
    return msgspec.structs.replace(graded, checks=graded.checks + graded.checks[-1:])


def get_rows(frame, *keys):
    """Return the columns `keys` of `frame` as a list of rows."""
    return frame[list(keys)].to_numpy().tolist()


def assert_renderings_match_table(table):
    """Assert that JSON and CSV hold every number of `table`, and that each other format shows its first row's."""
    json_rows = json.loads(render_json({"rows": build_records(table)}))["rows"]
    csv_rows = list(csv.DictReader(io.StringIO(RENDERERS["csv"](table))))
    assert len(json_rows) == table.row_count
    assert len(csv_rows) == table.row_count
    for key, values in table.columns.items():
        if values.dtype.kind in "if":
            np.testing.assert_allclose(np.array([row[key] for row in json_rows], float), values, err_msg=key)
            np.testing.assert_allclose([float(row[key] or "nan") for row in csv_rows], values, err_msg=key)
    _, cell_rows, _ = format_table(table)
    expected_numbers = set(re.findall(r"\d+", " ".join(cell_rows[0]))) if cell_rows else set()
    for output_format in RENDERERS.keys() - {"csv"}:
        text = RENDERERS[output_format](table)
        assert text
        assert expected_numbers <= set(re.findall(r"\d+", text)), output_format


def test_compare_same_policy_has_same_intervals_as_score(example_collection):
    keys = ["model", "pass_rate", "se", "ci_low", "ci_high", "mean_score", "score_ci_low"]
    scores = clash_core.score(example_collection, policy="broad")[keys]
    assert scores.equals(clash_core.compare(example_collection, policy="broad").runs[keys])


def test_score_published_leader_has_clustered_wilson_interval():
    opus = clash_core.score().iloc[0]  # 151 of 600 with an SE of 2.61 points: Wilson's at t = 2.093 and n = 276
    assert (opus["ci_low"], opus["ci_high"]) == pytest.approx((0.2012, 0.3099), abs=2e-4)


def test_compare_separate_tiers_have_disjoint_rank_ranges():
    passed_numbers = {"top a": range(3), "top b": range(1, 4), "low a": [0], "low b": [1], "none": []}
    rows = [
        [model, f"d{domain}_r{number}", number in numbers]
        for model, numbers in passed_numbers.items()
        for domain in range(20)
        for number in range(4)
    ]
    runs = clash_core.compare(load_table(rows, OUTCOME_COLUMNS)).runs
    assert get_rows(runs, "model", "rank_best", "rank_worst", "lead_share") == [
        ["top a", 1, 2, 0.5],
        ["top b", 1, 2, 0.5],
        ["low a", 3, 4, 0],
        ["low b", 3, 4, 0],
        ["none", 5, 5, 0],
    ]


def test_compare_untestable_models_are_not_in_the_holm_family(example_collection):
    pairs = clash_core.compare(example_collection, published=True, policy="conservative").pairs
    assert list(pairs["family_size"]) == [3, 3, 3]


def test_compare_baseline_limits_the_holm_family_to_its_pairs(example_collection):
    pairs = clash_core.compare(example_collection, published=True, baseline=HASTY).pairs
    assert set(pairs["a"]) == {HASTY}
    assert set(pairs["family_size"]) == {15}


@pytest.mark.parametrize(
    ("other", "conclusion", "expected_pattern"),
    [
        ("Gemini 3.6 Flash", "ahead", r"^Claude Opus 5 .* Gemini 3.6 Flash .* 6\.7 .* 600 .*0\.00014"),
        ("GPT-5.6 Terra", "ahead before correction", r" 78 "),
        ("GPT-5.6 Sol", "not resolved", r"0\.786.* 5\.4 "),
    ],
    ids=["ahead", "ahead before correction", "not resolved"],
)
def test_compare_pair_either_order_gives_mirrored_result(other, conclusion, expected_pattern):
    context = build_context(None, {})
    forward = compare_pair(context, "Claude Opus 5", other)
    backward = compare_pair(context, other, "Claude Opus 5")
    assert re.search(expected_pattern, forward.answer)
    assert backward.answer == forward.answer
    forward_row = forward["pairs"].frame.iloc[0]
    backward_row = backward["pairs"].frame.iloc[0]
    assert forward_row["conclusion"] == conclusion
    assert forward_row["only_a"] == backward_row["only_b"]
    assert forward_row["ci_low"] == -backward_row["ci_high"]
    assert forward["differing_rounds"].row_count == forward_row["only_a"] + forward_row["only_b"]


def test_robustness_full_runs_cover_every_policy_and_variant(example_collection):
    table = compare_pair(build_context(example_collection, {}), CAREFUL, HASTY)["robustness"]
    assert table.row_count == 6 * 4  # policies times variants
    assert table.summary.startswith("It holds")
    broad = table.frame.set_index(["policy", "variant"]).loc["broad"]
    rates = broad["rate_a"]
    assert rates["as recorded"] == clash_core.score(example_collection, policy="broad")["pass_rate"][0]
    assert broad["rounds"]["without unwinnable rounds"] == 582
    assert rates["split votes fail"] < rates["as recorded"] < rates["split votes pass"]


def test_compare_pair_published_models_under_policy_uses_upstream_tests():
    result = compare_pair(build_context(None, {"policy": "conservative"}), "Claude Opus 5", "Claude Opus 4.8")
    assert list(result["robustness"].frame["p"][2:]) == [0.057, 0.005, 0.002, 0.004, 0.031]
    assert re.search(r"upstream.*Claude Opus 5 \(31\.7%\) is ahead.*0\.002", result.answer)


def test_compare_missing_verdict_keeps_round_as_undecided():
    collection = load_table([*build_rows("a"), *(row for row in build_rows("b") if row[1:3] != [R04, 5])])
    assert get_rows(clash_core.compare(collection).pairs, "rounds", "undecided") == [[4, 1]]
    answer = compare_pair(build_context(collection, {}), "a", "b").answer
    # The answer gives the range of the difference in points, the number of rounds and the number undecided.
    assert re.findall(r"\d[\d.]*", answer)[:4] == ["0.0", "25.0", "4", "1"]


def test_gains_table_changed_outcomes_gives_gained_lost_churn_and_retention():
    rows = [["a", f"d{index}_r1", index in (0, 1, 2, 3, 4)] for index in range(8)]
    rows += [["b", f"d{index}_r1", index in (0, 1, 5)] for index in range(8)]
    result = compare_pair(build_context(load_table(rows, OUTCOME_COLUMNS), {}), "a", "b")
    assert get_rows(result["ablation"].frame, "gained", "lost", "churn", "retention") == [[1, 3, 0.5, 0.6]]


def test_agreement_different_episodes_has_no_kappa(example_collection):
    (row,) = build_records(compare_pair(build_context(example_collection, {}), CAREFUL, HASTY)["agreement"])
    assert row["same_episodes"] is False
    assert row["kappa"] is None


def test_agreement_same_episodes_has_agreement_and_kappa():
    regraded = read_episodes()
    get_checks(regraded[0])[1].update(passed=False, score=0.0)
    collection = load_upload({"a.jsonl": to_json_lines(read_episodes()), "b.jsonl": to_json_lines(regraded)})
    (row,) = build_records(compare_pair(build_context(collection, {}), "a", "b")["agreement"])
    assert row["same_episodes"] is True
    assert row["compared"] == 14
    assert row["pass_to_fail"] == 1
    assert row["agreement"] == 13 / 14
    assert row["kappa"] == pytest.approx(0.8108, abs=1e-4)


def test_compare_two_corpora_gives_rank_agreement_and_no_mixed_pair():
    files = {}
    for model, v8_skill, other_skill in [("a", 1.5, 0.7), ("b", 0.7, 1.5), ("c", -0.3, -0.3)]:
        files[f"{model}.jsonl"] = build_run_file(model, 1, v8_skill)
        files[f"own/{model}.jsonl"] = build_run_file(model, 2, other_skill, append_extra_check)
    collection = load_upload(files)
    pairs = clash_core.compare(collection).pairs
    assert len(pairs) == 6
    assert (pairs["a"].str.contains("other") == pairs["b"].str.contains("other")).all()
    agreement = build_corpus_agreement_table(build_context(collection, {})).frame
    assert get_rows(agreement, "models", "spearman", "kendall_tau_b") == [pytest.approx([3, 0.5, 1 / 3])]


def test_policy_agreement_excluded_failures_change_kendall_tau():
    def get_excluded_checks(policy):
        return get_named_policy(policy).excluded_checks

    upper_bound_only = (
        get_excluded_checks("upper_bound") - get_excluded_checks("conservative") - get_excluded_checks("broad")
    )
    failed_checks = {
        "best": set(),
        "second": set(sorted(upper_bound_only)[:40]),
        "third": get_excluded_checks("value_conflict"),
    }
    rows = []
    for task_id, layout in zip(get_v8_corpus().task_id, generate_check_layouts(), strict=True):
        for index, (_, is_required, _) in enumerate(layout):
            role = "required" if is_required else "diagnostic"
            rows += [
                [model, task_id, index, role, (task_id, index) not in checks] for model, checks in failed_checks.items()
            ]
    taus = build_policy_agreement_table(build_context(load_table(rows), {})).frame.set_index("policy")["kendall_tau_b"]
    assert taus["unrequested_protocol"] == pytest.approx(1)
    # With the value conflicts excluded, the third ties with the best: one concordant, one discordant and one tied pair.
    assert taus["value_conflict"] == pytest.approx(0)
    assert math.isnan(taus["upper_bound"])


def test_paper_table_repeats_are_averaged_only_within_a_step_budget():
    larger_budget = build_run_file("m", 3).replace("max_steps=20", "max_steps=40")
    collection = load_upload(
        {"r01/e.jsonl": build_run_file("m", 1), "r02/e.jsonl": build_run_file("m", 2), "long/e.jsonl": larger_budget}
    )
    repeats = clash_core.score(collection, policy="conservative").query("budget == '20'")
    table = clash_core.paper_table(collection).set_index("repeats")
    assert sorted(table.index) == [1, 2]
    averaged = table.loc[2]
    assert averaged["rounds"] == 600
    assert averaged["conservative"] == pytest.approx(repeats["pass_rate"].mean())
    assert averaged["conservative_low"] < averaged["conservative"] < averaged["conservative_high"]
    assert "conditions_differ" in get_warning_codes(clash_core.compare(collection).runs)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("as_published", [["F1", 9, 3], ["F2", 5, 0], ["F3", 3, 0], ["F4", 3, 1], ["F5", 1, 1]]),
        ("conservative", [["F1", 8, 2], ["F2", 5, 0], ["F3", 3, 0], ["F4", 3, 1]]),
    ],
)
def test_families_topic_under_policy_counts_only_its_required_checks(policy, expected):
    assert get_rows(clash_core.analyze("families", ALPHA, policy=policy), "family", "required", "failed") == expected


def test_judges_topic_harness_run_counts_votes():
    frame = clash_core.analyze("judges", BETA)
    assert get_rows(frame, "voted", "split", "never_judged", "splits_pass") == [[8, 1, 3, 0.5]]


def test_checks_topic_harness_run_separates_unjudged_checks():
    judged = clash_core.analyze("checks", BETA).set_index("graded_by").loc["judge"]
    assert judged["check_pass_rate"] == 7 / 11
    assert judged["rate_when_judged"] == 7 / 8


def test_stops_topic_harness_run_classifies_endings():
    assert set(clash_core.analyze("stops", BETA)["ending"]) >= {"passed", "crashed", "no progress"}


def test_suspects_topic_harness_runs_lists_blocking_and_never_passed_checks():
    blocking = clash_core.analyze("suspects", RESULTS)
    assert get_rows(blocking, "task_id", "check_index", "audited") == [[R02, 3, True], [R02, 4, True], [V02, 2, True]]
    assert list(clash_core.analyze("suspects", RESULTS, table="never_passed")["task_id"]) == [V02, V03, V03, V03]


def test_cost_topic_logs_and_price_give_cost_per_solved():
    frame = clash_core.analyze("cost", BETA, prices={"beta-2": (2, 10)})
    assert get_rows(frame, "calls", "input_tokens", "output_tokens", "passed") == [[20, 114_080, 3_242, 1]]
    assert frame["cost_per_solved"][0] == pytest.approx(0.26058)
    assert math.isnan(frame["reasoning_share"][0])


def test_cost_topic_missing_price_is_unknown():
    frame = clash_core.analyze("cost", BETA)
    assert math.isnan(frame["cost_usd"][0])
    assert "no_price" in get_warning_codes(frame)


def test_cost_topic_missing_log_is_unknown():
    files = {name: data for name, data in read_files(BETA).items() if "v03.inter" not in name}
    frame = clash_core.analyze("cost", load_upload(files, should_read_tokens=True), prices={"beta-2": (2, 10)})
    assert math.isnan(frame["cost_usd"][0])
    assert "incomplete_token_usage" in get_warning_codes(frame)


@pytest.mark.parametrize(
    ("topic", "code"),
    [
        ("families", "no_check_names"),
        ("stops", "no_stop_reasons"),
        ("judges", "no_votes"),
        ("effort", "no_effort"),
        ("cost", "no_token_usage"),
    ],
)
def test_topic_missing_data_gives_warning(topic, code):
    assert code in get_warning_codes(clash_core.analyze(topic, load_table(build_rows())))


def test_topic_answer_starts_with_run_name_even_if_the_name_is_a_word_in_it():
    assert clash_core.analyze("effort", load_table(build_rows("model"))).attrs["answer"].startswith("model: ")


@pytest.fixture(scope="module")
def edge_case_collections(example_collection):
    """Return a collection for each degenerate file, and one of all of them together with complete runs."""
    other_corpus = [
        {"task_id": f"own {index}", "metadata": {"check_results": [{"passed": index % 3 > 0}]}} for index in range(40)
    ]
    files = {
        "outcomes.csv": to_csv([[R02, "yes"], [R04, ""]], ["task_id", "passed"]),
        "crashes.jsonl": to_json_lines([{"task_id": R02, "metadata": {}}]),
        "other_corpus.jsonl": to_json_lines(other_corpus),
        "gaps.csv": to_csv(build_rows()[::2]),
    }
    return [
        *(load_upload({name: content}) for name, content in files.items()),
        load_upload(files | read_files(SAMPLES), example_collection, should_read_tokens=True),
    ]


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rounds": ["access_request_approval_v01_r09"]},
        {"published": True, "policy": "conservative", "missing": "fail"},
        {"published": True, "method": "paper", "average_repeats": True, "rounds": [R02, V03]},
    ],
    ids=["default", "no rounds", "policy", "subset"],
)
def test_topic_edge_case_input_gives_rows_or_a_reason(topic, options, edge_case_collections):
    for collection in edge_case_collections:
        result = analyze_topic(topic, build_context(collection, options))
        has_skipped_run = any(warning.code in SKIP_CODES for warning in result.warnings)
        has_nothing_to_list = re.search("costing 0 passes|is known to have failed", result.answer)
        assert result["rows"].row_count or has_skipped_run or has_nothing_to_list
        assert not re.search(r"\b(nan|inf|None)\b", result.answer)
        for table in result.tables:
            assert_renderings_match_table(table)
        build_chart(TOPICS[topic].build_plot(result))


@pytest.mark.parametrize("topic", [name for name, topic in TOPICS.items() if not topic.reads_steps])
def test_topic_chart_svg_contains_first_label(topic, example_collection):
    result = analyze_topic(topic, build_context(example_collection, {"published": True}))
    chart = build_chart(TOPICS[topic].build_plot(result))
    assert chart.frame["label"].iloc[0].split("\n")[0] in render_svg(chart)


def test_rounds_table_each_filter_selects_its_rounds():
    context = build_context(clash_core.load(RESULTS), {"policy": "conservative"})
    task_ids = {
        name: sorted(round_outcomes.build_rounds_table(context, filters=[name]).frame["task_id"])
        for name in round_outcomes.FILTER_TITLES
    }
    assert task_ids == {"unsolved": [V03], "flipped": [R02, V02], "disputed": [R02, V02], "unwinnable": [V03]}


def test_outcome_strips_passed_lengths_sum_to_the_pass_count():
    """A strip of the heat map is a sequence of adjacent rounds with the same outcome."""
    context = build_context(None, {})
    strips = round_outcomes.build_outcome_strips(context, round_outcomes.build_rounds_table(context)).frame
    passed = strips.query("outcome == 'passed' and model == 'Claude Opus 5'")
    assert (passed["end"] - passed["start"]).sum() == 151


def test_round_outcome_tables_with_context_separate_published_models():
    context = build_context(clash_core.load(RESULTS), {"policy": "conservative"}).replace_settings(published="context")
    user_table, published_table = round_outcomes.build_round_outcome_tables(context, R02)
    assert user_table.frame["outcome"].tolist() == ["passed", "failed"]
    assert published_table.row_count == 13


def test_what_if_single_check_edits_change_scores_and_are_reversible():
    conservative = get_named_policy("conservative")
    policy = conservative.with_check((R02, 4), excluded=False).with_check((R02, 3), excluded=True)
    changes = what_if.build_score_changes_table(build_context(clash_core.load(RESULTS), {"policy": policy})).frame
    assert list(changes["change"]) == [-0.25, 0.25]
    assert len(policy.excluded_checks) == 306
    assert policy.with_check((R02, 4), excluded=True).with_check((R02, 3), excluded=False) == conservative


@pytest.mark.parametrize(
    "directories",
    [
        ("aligned_setting_default/m/r01", "aligned_setting_nothink/m/r01"),
        ("aligned_setting_high_ocr/m/r01", "aligned_setting_high_vlm/m/r01"),
        ("data_v8/m/r01", "data_v8_blind/m/r01"),
        ("data_v8/m/r01", "data_v8_budget40/m/r01"),
    ],
    ids=["thinking", "image mode", "blind", "step budget"],
)
def test_paper_table_different_conditions_are_not_averaged_even_after_export(directories):
    files = {}
    for directory, run in zip(directories, (ALPHA, BETA), strict=True):
        files[f"{directory}/llm_total.jsonl"] = to_json_lines(
            episode | {"model": "m"} for episode in read_episodes(run)
        )
    collection = load_upload(files)
    for data in (collection, clash_core.verdict_table(collection)):
        assert list(clash_core.paper_table(data)["repeats"]) == [1, 1]


def test_paper_table_same_name_runs_are_not_averaged():
    rows = [row[1:] for row in build_rows()]
    collection = load_upload(
        {"a/verdicts.csv": to_csv(rows, HEADER[1:]), "b/verdicts.csv": to_csv(rows[1:], HEADER[1:])}
    )
    for data in (collection, clash_core.verdict_table(collection)):
        assert list(clash_core.paper_table(data, missing="fail")["repeats"]) == [1, 1]


def test_resolve_topic_renamed_synthetic_run_is_pooled_and_named_in_the_warning(example_collection):
    pooled = clash_core.analyze("resolve", example_collection, published=True, labels={CAREFUL: "mine"})
    assert re.findall(r"\d+", pooled.attrs["answer"])[:2] == ["13", "3"]  # published models and runs
    warning = pooled.attrs["warnings"][0]
    assert warning.code == "synthetic_run"
    assert warning.startswith(f"mine, {HASTY} and {STEADY}:")


def test_resolve_topic_row_of_one_run_equals_analysis_of_that_run_alone(example_collection):
    expected = clash_core.analyze(
        "resolve", example_collection.remove_runs(get_run_ids(example_collection, STEADY, HASTY))
    )
    by_run = clash_core.analyze("resolve", example_collection, table="by_run").set_index("model")
    assert list(by_run.loc[CAREFUL, ["did", "p"]]) == list(expected.loc[0, ["did", "p"]])


def test_compare_pair_too_many_pairs_uses_bonferroni(example_collection, monkeypatch):
    context = build_context(example_collection, {"published": True})
    names = context.matrix.names[[0, 2]]
    holm = compare_pair(context, *names)["pairs"].frame.iloc[0]
    monkeypatch.setattr(pair_module, "MAX_PAIRS_TESTED", 0)
    monkeypatch.setattr(pair_module, "compute_all_pairs", None)
    bonferroni = compare_pair(context, *names)["pairs"].frame.iloc[0]
    keys = ["p", "family_size", "difference"]
    assert bonferroni[keys].tolist() == pytest.approx(holm[keys].tolist())
    assert bonferroni["p_adjusted"] == min(bonferroni["p"] * bonferroni["family_size"], 1)
    assert bonferroni["p_adjusted"] >= holm["p_adjusted"]
