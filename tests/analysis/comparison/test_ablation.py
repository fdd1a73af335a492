"""The ablation's differences, tests and repeat statistics, on runs whose outcomes the test chooses."""

import csv
import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import clash_core
from clash_core.analysis.comparison.ablation import build_ablation
from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import Sample, get_strata
from clash_core.rendering.charts import images
from clash_core.rendering.charts.forest_plot import build_forest_plot
from clash_core.rendering.report import render_report
from tests.support.samples import RESULTS, run_cli, run_cli_json

TASK_IDS = [f"conflict_vlm_domain{domain:02}_v01_r{index:02}" for domain in range(12) for index in range(1, 11)]
REPEAT_KEYS = ["repeat_sd", "k", "pass_at_k", "pass_all_k"]
DIFFERENCE_KEYS = ["difference", "difference_ci_low", "difference_ci_high", "p_adjusted"]


def draw_outcomes(seed, repeat_count, rate, round_count=120):
    """Return a boolean array of `repeat_count` by `round_count` outcomes, each a pass with probability `rate`."""
    return np.random.default_rng(seed).random((repeat_count, round_count)) < rate


OUTCOMES = {
    "base": draw_outcomes(1, 3, 0.4),
    "better": draw_outcomes(2, 3, 0.7),
    "similar": draw_outcomes(3, 2, 0.42),
    "worse": draw_outcomes(4, 1, 0.1),
}


def build_verdicts(model, outcomes, task_ids=TASK_IDS):
    """Return a verdict table with one run per row of `outcomes` and one required check per round."""
    rows = [
        {"run": f"r{repeat:02}", "task_id": task_id, "passed": passed}
        for repeat, repeat_outcomes in enumerate(outcomes, 1)
        for task_id, passed in zip(task_ids, repeat_outcomes, strict=False)
    ]
    return pd.DataFrame(rows).assign(model=model, check_index=0, round_checks=1, role="required")


def build_all_verdicts(**replacements):
    """Return one verdict table of the groups in `OUTCOMES`. `replacements` gives other outcomes by group name."""
    return pd.concat([build_verdicts(model, outcomes) for model, outcomes in (OUTCOMES | replacements).items()])


def compute_paper_table(data, **options):
    """Return the paper table of `data`, indexed by group. With the option `baseline`, it is an ablation."""
    return clash_core.paper_table(data, **options).set_index("group")


@pytest.fixture(scope="module")
def runs():
    """The collection of the four groups in `OUTCOMES`."""
    return clash_core.load(build_all_verdicts())


def test_ablation_with_four_groups_lists_baseline_first_then_by_rank(runs):
    assert list(compute_paper_table(runs, baseline="base").index) == ["base", "better", "similar", "worse"]


def test_ablation_difference_is_row_minus_baseline(runs):
    table = compute_paper_table(runs, baseline="base")
    for group in ("better", "similar", "worse"):
        assert table.loc[group, "difference"] == pytest.approx(OUTCOMES[group].mean() - OUTCOMES["base"].mean())
    assert table.loc["base", DIFFERENCE_KEYS].isna().all()


def test_ablation_interval_matches_t_interval_over_domains(runs):
    by_domain = (OUTCOMES["better"].mean(axis=0) - OUTCOMES["base"].mean(axis=0)).reshape(12, 10).mean(axis=1)
    t_quantile = 2.200985  # at 97.5%, with 11 degrees of freedom
    half_width = t_quantile * by_domain.std(ddof=1) / np.sqrt(12)
    row = compute_paper_table(runs, baseline="base").loc["better"]
    assert row["difference_ci_low"] == pytest.approx(by_domain.mean() - half_width)
    assert row["difference_ci_high"] == pytest.approx(by_domain.mean() + half_width)


def test_ablation_holm_family_is_the_comparisons_with_the_baseline(runs):
    table = compute_paper_table(runs, baseline="base").drop("base").sort_values("p")
    holm_factors = [3, 2, 1]
    expected = np.minimum(np.maximum.accumulate(table["p"].to_numpy() * holm_factors), 1)
    assert table["p_adjusted"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(("k", "expected_k"), [(None, 3), (2, 2), (1, 1)])
def test_table_repeat_statistics_match_enumeration(runs, k, expected_k):
    subsets = np.array(list(combinations(OUTCOMES["base"], expected_k)))
    row = compute_paper_table(runs, k=k).loc["base"]
    assert row["k"] == expected_k
    assert row["pass_at_k"] == pytest.approx(subsets.any(axis=1).mean())
    assert row["pass_all_k"] == pytest.approx(subsets.all(axis=1).mean())
    assert row["repeat_sd"] == pytest.approx(OUTCOMES["base"].mean(axis=1).std(ddof=1))


def test_table_with_too_few_repeats_has_null_statistics(runs):
    table = compute_paper_table(runs, k=3)
    assert table.loc["worse", REPEAT_KEYS].isna().all()
    assert table.loc["similar", ["k", "pass_at_k", "pass_all_k"]].isna().all()


@pytest.mark.parametrize("k", [0, -1, 1.5, "2"])
def test_table_with_invalid_k_raises(runs, k):
    with pytest.raises(InputError) as error:
        compute_paper_table(runs, k=k)
    assert error.value.code == "invalid_option"


def test_ablation_with_undecided_rounds_reports_bounds():
    outcomes = OUTCOMES["better"].astype(object)
    outcomes[0, :30] = None
    as_failures = np.equal(outcomes, True)
    as_passes = np.not_equal(outcomes, False)
    row = compute_paper_table(build_all_verdicts(better=outcomes), baseline="base").loc["better"]
    assert row[["difference", "pass_at_k", "pass_all_k", "repeat_sd"]].isna().all()
    assert row["difference_min"] == pytest.approx(as_failures.mean() - OUTCOMES["base"].mean())
    assert row["pass_at_k_min"] == pytest.approx(as_failures.any(axis=0).mean())
    assert row["pass_all_k_max"] == pytest.approx(as_passes.all(axis=0).mean())


def test_ablation_with_partial_group_pairs_on_shared_rounds():
    partial = OUTCOMES["better"][:, :80]
    result = build_ablation(build_context(clash_core.load(build_all_verdicts(better=partial)), {"baseline": "base"}))
    row = result["runs"].frame.set_index("group").loc["better"]
    assert row["shared_rounds"] == 80
    assert row["difference"] == pytest.approx(partial.mean() - OUTCOMES["base"][:, :80].mean())
    assert "shared_rounds" in result["runs"].display_keys
    assert "80" in build_forest_plot(result).frame.set_index("key").loc["better", "label"]


def test_ablation_group_of_another_corpus_has_no_difference_and_leaves_adjusted_p_unchanged(runs):
    other = build_verdicts("other", draw_outcomes(5, 1, 0.9), get_v8_corpus().task_id)
    table = compute_paper_table([build_all_verdicts(), other], baseline="base")
    assert table.index[-1] == "other"
    assert table.loc["other", DIFFERENCE_KEYS].isna().all()
    assert table.loc["better", "p_adjusted"] == compute_paper_table(runs, baseline="base").loc["better", "p_adjusted"]


def test_ablation_group_of_another_corpus_states_why_it_is_not_tested():
    other = build_verdicts("other", draw_outcomes(5, 1, 0.9), get_v8_corpus().task_id)
    result = build_ablation(build_context(clash_core.load([build_all_verdicts(), other]), {"baseline": "base"}))
    assert "baseline's corpus" in result["runs"].columns["finding"][-1]
    assert result.answer.endswith("corpus differs from that of base: other.")
    assert any("corpus is not the baseline's" in note for note in result["runs"].notes)


def test_ablation_with_unscored_groups_has_no_number_and_no_plot(runs):
    result = build_ablation(build_context(runs, {"baseline": "base", "policy": "conservative"}))
    keys = ["pass_rate_min", "difference_min", "pass_at_k_min", "repeat_sd_min", "p_adjusted"]
    assert result["runs"].frame[keys].isna().all(axis=None)
    assert build_forest_plot(result) is None
    assert "sign-flip" not in result.metadata["methods"]


def test_ablation_with_paper_method_does_not_test_averaged_repeats(runs):
    table = compute_paper_table(runs, baseline="base", method="paper")
    assert table["p_adjusted"].isna().all()
    assert "McNemar" not in table.attrs["methods"]


def test_ablation_with_four_domains_warns_that_nothing_can_be_significant():
    verdicts = build_all_verdicts(**{group: outcomes[:, :40] for group, outcomes in OUTCOMES.items()})
    assert compute_paper_table(verdicts, baseline="base").attrs["warnings"][0].code == "too_few_clusters"


def test_ablation_methods_describe_only_displayed_statistics(runs):
    methods = compute_paper_table(runs, baseline="base").attrs["methods"]
    assert [term for term in ("Holm", "3 comparisons", "pass@k") if term not in methods] == []
    assert [term for term in ("Mean Score", "conservative", "Cost") if term in methods] == []


V8_OUTCOMES = np.random.default_rng(6).random((2, 600)) < get_strata() / 6
SAMPLE_POSITIONS = Sample(150, 0).positions


def build_sample_ablation(positions=SAMPLE_POSITIONS, baseline="full"):
    """Return the ablation of two sampled repeats on `positions`, a full run that passes nothing and a full variant."""
    task_ids = get_v8_corpus().task_id
    frames = [
        build_verdicts("full", np.zeros((1, 600), bool), task_ids),
        build_verdicts("variant", V8_OUTCOMES[:1], task_ids),
        build_verdicts("sampled", V8_OUTCOMES[:, positions], task_ids[positions]),
    ]
    round_table = pd.concat(frames)[["model", "run", "task_id", "passed"]]
    return build_ablation(build_context(clash_core.load(round_table), {"baseline": baseline}))


def compute_stratified_mean(values):
    """Return the stratified estimate of the mean of the 600 `values`, from those at `SAMPLE_POSITIONS`."""
    strata = get_strata()
    stratum_means = pd.Series(values[SAMPLE_POSITIONS]).groupby(strata[SAMPLE_POSITIONS]).mean()
    return stratum_means @ np.bincount(strata) / 600


def test_ablation_with_sample_reports_weighted_estimates():
    row = build_sample_ablation()["runs"].frame.set_index("group").loc["sampled"]
    expected_rate = compute_stratified_mean(V8_OUTCOMES.mean(axis=0))
    assert row["pass_rate"] == pytest.approx(expected_rate)
    assert row["as_published"] == pytest.approx(expected_rate)
    assert row["difference"] == pytest.approx(expected_rate)
    assert row["pass_at_k"] == pytest.approx(compute_stratified_mean(V8_OUTCOMES.any(axis=0)))
    assert row["pass_all_k"] == pytest.approx(compute_stratified_mean(V8_OUTCOMES.all(axis=0)))
    assert row["ci_low"] == row["estimate_ci_low"]
    assert np.isnan(row["repeat_sd_min"])


@pytest.mark.parametrize(("baseline", "tested_groups"), [("full", ["variant"]), ("sampled", [])])
def test_ablation_with_sample_tests_only_pairs_of_full_runs(baseline, tested_groups):
    result = build_sample_ablation(baseline=baseline)
    frame = result["runs"].frame
    assert list(frame["group"][frame["p_adjusted"].notna()]) == tested_groups
    assert result.metadata["family_size"] == len(tested_groups)
    assert "stratified" in result.metadata["methods"]
    assert len(build_forest_plot(result).frame) == 2


def test_ablation_with_sample_in_progress_has_no_rate():
    row = build_sample_ablation(SAMPLE_POSITIONS[:40])["runs"].frame.set_index("group").loc["sampled"]
    assert row[["pass_rate_min", "mean_score_min", "easy_min", "difference_min", "k", "pass_at_k_min"]].isna().all()


def test_build_ablation_without_baseline_raises(runs):
    with pytest.raises(InputError) as error:
        build_ablation(build_context(runs, {}))
    assert error.value.code == "no_baseline"


def test_table_with_price_has_the_cost_of_the_cost_analysis():
    prices = {"alpha-1": (1.25, 10)}
    costs = clash_core.analyze("cost", RESULTS, prices=prices).set_index("model")["cost_usd"]
    table = compute_paper_table(RESULTS, prices=prices)
    assert table.loc["alpha-1", "cost_usd"] == costs["alpha-1"]
    assert np.isnan(table.loc["beta-2", "cost_usd"])


def test_forest_plot_images_have_values_and_no_caption(runs):
    result = build_ablation(build_context(runs, {"baseline": "base"}))
    chart = build_forest_plot(result)
    svg = images.render_svg(chart, "CAPTION")
    assert list(chart.frame["value"]) == pytest.approx(list(100 * result["runs"].columns["difference"][1:]))
    assert chart.frame["text"].iloc[0] in svg
    assert "CAPTION" not in svg
    assert images.render_pdf(chart).startswith(b"%PDF")


def test_table_command_with_baseline_writes_rows_and_figure(tmp_path):
    path = tmp_path / "verdicts.csv"
    build_all_verdicts().to_csv(path, index=False)
    result = run_cli_json("table", path, "--baseline", "base", "--k", 2, "--figure", tmp_path / "forest.png")
    assert [row["k"] for row in result["runs"]] == [2, 2, 2, None]
    assert result["family_size"] == 3
    assert (tmp_path / "forest.png").read_bytes().startswith(b"\x89PNG")
    rows = csv.DictReader(io.StringIO(run_cli("table", path, "--baseline", "base", "--format", "csv").stdout))
    assert [row["difference"] == "" for row in rows] == [True, False, False, False]


@pytest.mark.parametrize(
    "arguments",
    [("--figure", "forest.png"), ("--baseline", "beta-2", "--figure", "forest.gif")],
    ids=["no baseline", "unsupported format"],
)
def test_table_command_with_invalid_figure_writes_nothing(tmp_path, arguments):
    assert run_cli("table", RESULTS, *arguments, cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_table_command_with_unwritable_figure_reports_its_path_and_not_the_output_option(tmp_path):
    (tmp_path / "file").touch()
    process = run_cli("table", RESULTS, "--baseline", "beta-2", "--figure", "file/forest.png", cwd=tmp_path)
    assert "file/forest.png" in process.stderr
    assert "--output" not in process.stderr


@pytest.mark.slow
def test_report_with_baseline_has_the_ablation_as_first_section(runs):
    document = render_report(build_context(runs, {"baseline": "base"}))
    assert document.index("<h2>") == document.index("<h2>Ablation</h2>")
