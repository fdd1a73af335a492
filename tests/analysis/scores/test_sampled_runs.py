"""A sampled run is scored by its estimate, with no option, and its raw rate is never displayed."""

import base64
import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import clash_core
from benchmarks.sampling_agents import load_published_scores
from clash_core.analysis.annotations import corrected_rates
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.sample_estimates import estimate_differences, get_recommendation
from clash_core.analysis.scores import run_scores, standing, what_if
from clash_core.analysis.scores.paper import build_paper_table
from clash_core.analysis.settings import AnalysisSettings
from clash_core.reference.benchmark import build_custom_policy, get_v8_corpus
from clash_core.reference.sample_order import get_sample_order, get_strata, get_stratum_sizes
from clash_core.rendering.cells import format_table
from clash_core.rendering.charts.result_charts import build_rates_chart
from clash_core.rendering.report import render_report
from tests.support.labels import create_labels
from tests.support.runs import build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import run_cli

V8 = get_v8_corpus()
ORDER = get_sample_order(0)
SAMPLE = ORDER[:150]
MODEL_NAMES, PUBLISHED_SCORES = load_published_scores()
OPUS = PUBLISHED_SCORES[MODEL_NAMES.index("Claude Opus 5")] == 1
WEAKEST = PUBLISHED_SCORES[(PUBLISHED_SCORES == 1).sum(axis=1).argmin()] == 1
# The estimated Pass Rate of `OPUS` on `SAMPLE`, and its raw rate of 61 passes in 150 rounds.
OPUS_ESTIMATE_PERCENT = "25.8"
OPUS_RAW_PERCENT = "40.7"


def build_rounds(positions, model="sampled", passed=OPUS, **labels):
    """Return a round-level table of the v8 rounds at `positions`, with the outcomes in `passed`."""
    return pd.DataFrame({"model": model, "task_id": V8.task_id[positions], "success": passed[positions], **labels})


def build_checks(positions, model="sampled"):
    """Return a check-level table of a synthetic run on the v8 rounds at `positions`."""
    episodes = build_full_episodes(model=model)
    return build_verdict_rows([episodes[position] for position in positions])


def load_context(*frames, **settings):
    """Return the context of the tables `frames`, under the `AnalysisSettings` fields `settings`."""
    return AnalysisContext(clash_core.load(list(frames)), AnalysisSettings(**settings))


def compute_stratified_mean(values, positions, sizes=None):
    """Return the mean of the stratum means of `values` at `positions`, weighted by `sizes` (default: those of v8)."""
    sizes = get_stratum_sizes() if sizes is None else sizes
    return np.average(pd.Series(values[positions]).groupby(get_strata()[positions]).mean(), weights=sizes)


def test_score_of_opus_on_seed_0_matches_reference_figures():
    row = clash_core.score(build_rounds(SAMPLE)).iloc[0]
    assert row["sample_size"] == 150
    assert row["sample_seed"] == 0
    assert row["pass_rate"] == pytest.approx(0.407, abs=0.0005)
    assert row["estimated_pass_rate"] == pytest.approx(0.258, abs=0.0005)
    assert row["estimate_ci_low"] < OPUS.mean() < row["estimate_ci_high"]
    assert np.isnan(row["ci_low"])


def test_score_of_full_run_beside_sample_is_unchanged():
    full = build_rounds(ORDER, "full")
    alone = clash_core.score(full).iloc[0]
    beside = clash_core.score([full, build_rounds(SAMPLE)]).set_index("model").loc["full"]
    keys = ["pass_rate", "se", "ci_low", "ci_high", "design_effect"]
    assert beside[keys].tolist() == alone[keys].tolist()
    assert np.isnan(beside["estimated_pass_rate"])


@pytest.mark.parametrize("policy", ["as_published", "conservative", "upper_bound"])
def test_estimate_under_policy_weights_that_policys_outcomes(policy):
    full = load_context(build_checks(range(600))).replace_settings(policy).matrix
    row = clash_core.score(build_checks(SAMPLE), policy=policy).iloc[0]
    assert row["estimated_pass_rate"] == pytest.approx(compute_stratified_mean(full.passed.low[0], SAMPLE))
    assert row["estimated_mean_score"] == pytest.approx(compute_stratified_mean(full.score.low[0], SAMPLE))
    assert row[policy] == row["estimated_pass_rate"]


def test_estimate_under_inapplicable_policy_is_unknown():
    row = clash_core.score(build_rounds(ORDER[7:150]), policy="conservative").iloc[0]
    assert np.isnan(row["estimated_pass_rate_min"])
    assert np.isnan(row["estimate_ci_high"])


def test_estimate_with_absent_rounds_is_a_range_unless_they_count_as_failures():
    is_absent = np.isin(np.arange(600), ORDER[:5])
    lowest = compute_stratified_mean(OPUS & ~is_absent, SAMPLE)
    row = clash_core.score(build_rounds(ORDER[5:150])).iloc[0]
    assert np.isnan(row["estimated_pass_rate"])
    assert row["estimated_pass_rate_min"] == pytest.approx(lowest)
    assert row["estimated_pass_rate_max"] == pytest.approx(compute_stratified_mean(OPUS | is_absent, SAMPLE))
    failed = clash_core.score(build_rounds(ORDER[5:150]), missing="fail").iloc[0]
    assert failed["rounds"] == 150
    assert failed["estimated_pass_rate"] == pytest.approx(lowest)


def test_estimate_with_rounds_past_the_sample_omits_them():
    row = clash_core.score(build_rounds(np.concatenate([SAMPLE, ORDER[400:]]))).iloc[0]
    assert row["estimated_pass_rate"] == pytest.approx(compute_stratified_mean(OPUS, SAMPLE))


def test_estimate_without_unwinnable_rounds_is_for_the_other_582():
    sizes = np.bincount(get_strata()[~V8.unwinnable])
    expected = compute_stratified_mean(OPUS, SAMPLE[~V8.unwinnable[SAMPLE]], sizes)
    row = clash_core.score(build_rounds(SAMPLE), without_unwinnable=True).iloc[0]
    assert row["estimated_pass_rate"] == pytest.approx(expected)


def test_option_note_for_sample_counts_all_unwinnable_rounds():
    context = load_context(build_rounds(SAMPLE), without_unwinnable=True)
    (note,) = context.describe_active_options()
    assert re.findall(r"\d+ ", note) == ["18 "]


def test_estimate_with_round_list_is_for_the_listed_rounds():
    expected = compute_stratified_mean(OPUS, SAMPLE[SAMPLE < 400], np.bincount(get_strata()[:400]))
    row = clash_core.score(build_rounds(SAMPLE), rounds=list(V8.task_id[:400])).iloc[0]
    assert row["estimated_pass_rate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("listed", "code"),
    [(np.arange(30), "sample_too_small"), (SAMPLE, "sample_covers_round_list")],
    ids=["one domain", "the sampled rounds"],
)
def test_score_with_round_list_that_allows_no_estimate_warns(listed, code):
    result = run_scores.score_runs(load_context(build_rounds(SAMPLE), rounds=frozenset(V8.task_id[listed])))
    assert code in [warning.code for warning in result.warnings]


@pytest.mark.parametrize("missing_fail", [False, True])
def test_sample_in_progress_has_no_rate_and_no_rank_among_published_models(missing_fail):
    context = load_context(build_rounds(np.sort(SAMPLE)[:70]), missing_fail=missing_fail)
    result = run_scores.score_runs(context)
    assert np.isnan(result["runs"].columns["pass_rate_min"]).all()
    assert "70 of at least" in result.answer
    assert standing.build_partial_standing_table(context).row_count == 0


def test_partial_run_that_is_no_sample_has_no_estimate():
    scores = clash_core.score(build_rounds(np.arange(150)))
    assert "estimated_pass_rate" not in scores
    assert scores["pass_rate"].item() == pytest.approx(OPUS[:150].mean())


def test_repeats_of_one_sample_form_a_group_with_the_mean_estimate():
    repeats = [build_rounds(SAMPLE, run="r01"), build_rounds(SAMPLE, passed=WEAKEST, run="r02")]
    separate = clash_core.score(repeats)
    averaged = clash_core.score(repeats, average_repeats=True)
    assert separate["group"].nunique() == 1
    assert averaged["estimated_pass_rate"].item() == pytest.approx(separate["estimated_pass_rate"].mean())


def test_sample_after_export_and_extension_keeps_its_seed(tmp_path):
    order = get_sample_order(42)
    build_checks(order[:150]).assign(run="first").to_csv(tmp_path / "first.csv", index=False)
    build_checks(order[150:300]).assign(run="second").to_csv(tmp_path / "second.csv", index=False)
    assert run_cli("export", "first.csv", "--output", "exported.csv", cwd=tmp_path).returncode == 0
    keys = ["sample_size", "sample_seed", "estimated_pass_rate"]
    assert clash_core.score(tmp_path / "exported.csv")[keys].equals(clash_core.score(tmp_path / "first.csv")[keys])
    collection = clash_core.load([tmp_path / "exported.csv", tmp_path / "second.csv"])
    extended = clash_core.score(collection, join=[[run.name for run in collection.runs]])
    assert extended[keys[:2]].to_numpy().tolist() == [[300, 42]]


def test_score_command_on_sample_has_the_estimate_in_text_and_the_raw_rate_in_json(tmp_path):
    pd.concat([build_rounds(SAMPLE), build_rounds(ORDER, "full")]).to_csv(tmp_path / "runs.csv", index=False)
    text = run_cli("score", "runs.csv", cwd=tmp_path).stdout
    assert f"{OPUS_ESTIMATE_PERCENT}%" in text
    assert OPUS_RAW_PERCENT not in text
    row = json.loads(run_cli("score", "runs.csv", "--format", "json", cwd=tmp_path).stdout)["runs"][1]
    assert row["pass_rate"] == 61 / 150
    assert row["sample_size"] == 150


def test_report_on_sample_never_shows_the_raw_rate():
    report = render_report(load_context(build_rounds(SAMPLE), build_rounds(ORDER, "full", WEAKEST)))
    charts = [base64.b64decode(image).decode() for image in re.findall(r"base64,([\w+/=]+)", report)]
    assert f"{OPUS_ESTIMATE_PERCENT}%" in charts[0]
    for text in (report, *charts):
        assert f"{OPUS_RAW_PERCENT}%" not in text


def test_second_grading_of_sample_compares_estimates():
    episodes = build_full_episodes(model="sampled", judge="first")
    sampled = [episodes[position] for position in SAMPLE]
    frames = [
        build_verdict_rows(records, ("model", "judge"))
        for records in (sampled, regrade_episodes(sampled, judge="second"))
    ]
    row = clash_core.analyze("judges", frames, table="gradings").iloc[0]
    assert sorted(row[["rate_a", "rate_b"]]) == sorted(clash_core.score(frames)["estimated_pass_rate"])


def test_review_of_sample_gives_error_rates_and_no_pass_rate():
    context = load_context(build_checks(SAMPLE))
    order = corrected_rates.draw_run_sample(context, context.gradings[0], 5)
    task_ids = [*order.passed[:5], *order.failed[:5]]
    cards = [(task_id, index) for task_id in task_ids for index in order.check_indices[task_id]]
    labels = create_labels(context, cards, "pass", "seed 5")
    row = corrected_rates.build_corrected_rates_table(context, labels).frame.iloc[0]
    assert row["wrong_fails"] == 1
    assert row[["pass_rate_min", "corrected_rate_min", "ci_low"]].isna().all()


@pytest.mark.parametrize("sampled_review_size", [2, 8], ids=["second row", "first row"])
def test_review_of_sample_beside_full_run_explains_missing_rate_once(sampled_review_size):
    context = load_context(build_checks(SAMPLE), build_checks(range(600), "full"))
    labels = []
    for name, review_size in (("sampled", sampled_review_size), ("full", 5)):
        grading = context.find_grading(name)
        order = corrected_rates.draw_run_sample(context, grading, 5)
        cards = [(task_id, index) for task_id in order.failed[:review_size] for index in order.check_indices[task_id]]
        labels += create_labels(context.select_gradings([grading]), cards, "pass", "seed 5")
    table = corrected_rates.build_corrected_rates_table(context, labels)
    assert table.row_count == 2
    assert sum(caption.startswith("sampled has no corrected Pass Rate") for caption in table.captions) == 1


def test_what_if_on_sample_with_absent_rounds_gives_exact_weighted_change():
    frame = build_checks(ORDER[3:150])
    matrix = load_context(frame).matrix
    position = next(position for position in ORDER[3:150] if matrix.failed_count.exact[0, position] == 1)
    checks = frame[(frame["task_id"] == V8.task_id[position]) & (frame["role"] == "required")]
    index = int(checks.loc[checks["passed"].eq(False), "check_index"].item())
    policy = build_custom_policy([], [(V8.task_id[position], index)])
    columns = what_if.build_score_changes_table(load_context(frame, policy=policy)).columns
    assert columns["change"].item() == pytest.approx(compute_stratified_mean(np.arange(600) == position, SAMPLE))


def estimate_difference(matrix, candidate_row, baseline_row):
    """Return the `StratifiedEstimate` of the Pass Rate in `candidate_row` of `matrix` minus that in `baseline_row`."""
    return estimate_differences(matrix, np.array([candidate_row]), np.array([baseline_row])).select(0)


def test_estimate_differences_many_pairs_at_once_equal_each_pair_alone():
    """The 150 pairs exceed the 100 that `estimate_differences` processes in one block."""
    other_seed = build_rounds(get_sample_order(1)[:150], "other")
    matrix = load_context(build_rounds(SAMPLE, passed=WEAKEST), other_seed, build_rounds(ORDER, "base")).matrix
    pairs = [(0, 1), (1, 2), (2, 0)]
    expected = np.stack([np.array(estimate_difference(matrix, *pair)) for pair in pairs] * 50, axis=-1)
    assert np.array(estimate_differences(matrix, *np.array(pairs * 50).T)) == pytest.approx(expected)


@pytest.mark.parametrize("baseline_size", [150, 300, 600])
def test_difference_with_same_seed_or_full_baseline_is_paired(baseline_size):
    matrix = load_context(build_rounds(SAMPLE, passed=WEAKEST), build_rounds(ORDER[:baseline_size], "base")).matrix
    rows = (matrix.find_row("sampled"), matrix.find_row("base"))
    difference = estimate_difference(matrix, *rows)
    assert difference.mean.exact == pytest.approx(compute_stratified_mean(WEAKEST.astype(int) - OPUS, SAMPLE))
    assert get_recommendation(difference) == "stop"
    assert get_recommendation(estimate_difference(matrix, *rows[::-1])) == "continue"


def test_difference_of_two_seeds_adds_their_variances():
    matrix = load_context(build_rounds(SAMPLE), build_rounds(get_sample_order(1)[:150], "other")).matrix
    rates = matrix.estimate_from_samples(matrix.passed)
    difference = estimate_difference(matrix, 0, 1)
    assert difference.mean.exact == pytest.approx(rates.mean.low[0] - rates.mean.low[1])
    assert difference.se.low == pytest.approx(np.hypot(*rates.se.low))


@pytest.mark.parametrize("positions", [np.arange(300), np.sort(SAMPLE)[:70]], ids=["partial run", "sample in progress"])
def test_difference_with_unfinished_baseline_has_no_recommendation(positions):
    matrix = load_context(build_rounds(SAMPLE), build_rounds(positions, "base")).matrix
    assert get_recommendation(estimate_difference(matrix, 0, 1)) is None


@pytest.mark.parametrize("analyze", [build_paper_table, compare_runs, run_scores.score_runs])
@pytest.mark.parametrize(("other_positions", "expected"), [(SAMPLE, False), (ORDER, True)], ids=["sample", "full run"])
def test_note_on_statistical_method_appears_only_if_some_run_is_not_a_sample(analyze, other_positions, expected):
    context = load_context(build_rounds(SAMPLE), build_rounds(other_positions, "other", WEAKEST))
    codes = [getattr(note, "code", "") for note in analyze(context)["runs"].notes]
    assert ("method" in codes) == expected


def test_rates_chart_with_published_models_sorts_sample_by_its_estimate():
    context = load_context(build_rounds(SAMPLE), published="context")
    chart = build_rates_chart(compare_runs(context)["runs"])
    assert chart.frame["label"].iloc[0] == "sampled (estimate)"


@pytest.mark.parametrize("positions", [SAMPLE, ORDER], ids=["samples", "full runs"])
def test_pair_table_heading_names_both_runs_in_order_of_subtraction(positions):
    context = load_context(build_rounds(positions, "weak", WEAKEST), build_rounds(positions, "strong"))
    headings, [row], _ = format_table(compare_pair(context, "weak", "strong")["pairs"])
    [difference] = [cell for heading, cell in zip(headings, row, strict=True) if "weak − strong" in heading]
    assert float(difference) < 0


def test_report_with_baseline_states_each_run_warning_once():
    context = load_context(build_checks(SAMPLE[1:]), build_checks(ORDER, "baseline"), baseline="baseline")
    [warning, *_] = run_scores.score_runs(context).warnings
    assert html.unescape(render_report(context)).count(f'class="warning">{warning}') == 1


@pytest.mark.parametrize(("sample_size", "expected_locations"), [(150, ["sampled"]), (300, [])])
def test_paper_table_band_without_estimate_has_note(sample_size, expected_locations):
    table = build_paper_table(load_context(build_rounds(ORDER[:sample_size]), build_rounds(ORDER, "full")))["runs"]
    locations = [note.location for note in table.notes if getattr(note, "code", "") == "band_not_estimated"]
    assert locations == expected_locations
    assert list(table.frame["model"][table.frame["hard"].isna()]) == expected_locations
