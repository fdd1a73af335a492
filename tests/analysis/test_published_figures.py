"""The paper's figures, reproduced from the bundled real data."""

import pandas as pd
import pytest

import clash_core
from clash_core.analysis.published.overview import build_published_rates_table
from clash_core.reference.benchmark import get_named_policy
from clash_core.reference.release import DATA_DIRECTORY, get_bundled_release
from clash_core.scoring.policy_names import POLICIES
from clash_core.stats.agreement import compute_kendall_tau_b

OPUS = "Claude Opus 5"
SOL = "GPT-5.6 Sol"
LEADERBOARD = pd.read_csv(DATA_DIRECTORY / "leaderboard.csv").query("effort == 'high'").set_index("model")
LEADERBOARD_MODELS = [model for model in clash_core.score()["model"] if model in LEADERBOARD.index]


def compare_with_opus(model, **options):
    """Return the row of the pair of `OPUS`, as A, and `model`, from the comparison of all published models."""
    return clash_core.compare(**options).pairs.set_index(["a", "b"]).loc[OPUS, model]


def assert_matches_leaderboard(fractions, leaderboard_key, tolerance):
    """Assert that `fractions`, by model, equal the leaderboard's column `leaderboard_key` within `tolerance` points."""
    expected = list(LEADERBOARD[leaderboard_key][LEADERBOARD_MODELS])
    assert list(100 * fractions[LEADERBOARD_MODELS]) == pytest.approx(expected, abs=tolerance)


def test_score_paper_method_reproduces_leaderboard():
    scores = clash_core.score(method="paper").set_index("model")
    assert len(LEADERBOARD_MODELS) == 12
    assert_matches_leaderboard(scores["pass_rate"], "pass_all", 0.05)
    assert_matches_leaderboard(scores["mean_score"], "mean_score", 0.05)
    assert_matches_leaderboard(scores["se"], "se_all", 0.1)
    assert_matches_leaderboard(scores["score_se"], "se_score", 0.1)
    assert scores["passed"]["Gemini 3.7 Flash (first run)"] == 112
    assert scores["crashed"]["Gemini 3.1 Pro"] == 5


@pytest.mark.parametrize(("band", "round_count"), [("easy", 236), ("mid", 224), ("hard", 140)])
def test_bands_paper_method_reproduces_band_rates(band, round_count):
    rows = clash_core.analyze("bands", method="paper").query(f"band == '{band}'").set_index("model")
    assert set(rows["rounds"][LEADERBOARD_MODELS]) == {round_count}
    assert_matches_leaderboard(rows["pass_rate"], f"pass_{band}", 0.05)
    assert_matches_leaderboard(rows["se"], f"se_{band}", 0.1)


@pytest.mark.parametrize(("method", "expected"), [("paper", [1.77, 1.76]), ("clustered", [2.61, 3.09])])
def test_score_each_method_gives_known_standard_errors(method, expected):
    standard_errors = clash_core.score(method=method).set_index("model")["se"]
    assert [round(100 * standard_errors[model], 2) for model in (OPUS, SOL)] == expected


def test_compare_paper_method_reproduces_mcnemar_tests():
    pair = compare_with_opus("Claude Opus 4.8", method="paper")
    assert pair["only_a"] == 42
    assert pair["only_b"] == 28
    assert round(pair["p"], 3) == 0.120
    assert pair["p_adjusted"] == 1
    assert round(compare_with_opus(SOL, method="paper")["p"], 3) == 0.757
    assert compare_with_opus("Gemini 3.6 Flash", method="paper")["p"] == pytest.approx(6.6e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "digits", "expected_p", "expected_se"), [(SOL, 3, 0.786, 1.84), ("Gemini 3.6 Flash", 5, 0.00014, 1.16)]
)
def test_compare_clustered_method_gives_known_sign_flip_results(model, digits, expected_p, expected_se):
    pair = compare_with_opus(model)
    assert round(pair["p"], digits) == expected_p
    assert round(100 * pair["se"], 2) == expected_se


def test_kendall_tau_b_each_policy_matches_upstream():
    rates_by_policy = [row.pass_percent for row in get_bundled_release().sensitivity.values()]
    as_published = rates_by_policy[0]
    taus = [
        float(compute_kendall_tau_b(list(as_published.values()), [rates[model] for model in as_published]))
        for rates in rates_by_policy
    ]
    assert [round(tau, 2) for tau in taus] == [1.0, 0.99, 0.91, 0.94, 0.88, 0.68]


def test_published_rates_table_by_default_displays_every_policy():
    table = build_published_rates_table(get_bundled_release(), get_named_policy())
    assert table.visible_keys == ["base_model", *POLICIES]
    assert table.columns["as_published"][0] == pytest.approx(0.252)


def test_bands_published_models_reproduce_easy_hard_gap():
    gaps = 100 * clash_core.analyze("bands", table="gap").set_index("model")
    assert round(gaps["gap"]["Claude Opus 4.8"], 1) == 20.3
    assert list(gaps.loc["Gemini 3.5 Flash", ["gap", "ci_low", "ci_high"]]) == pytest.approx([1.6, -0.9, 4.2], abs=0.2)


def test_lift_published_models_reproduce_paper():
    lift = clash_core.analyze("lift").set_index("model")["lift"]
    assert round(lift[OPUS], 2) == 1.49
    assert round(lift["Gemini 3.5 Flash"], 2) == 1.05
    terciles = clash_core.analyze("lift", table="terciles").query(f"model == '{OPUS}'")
    assert list(terciles["lift"]) == pytest.approx([2.10, 1.37, 1.04], abs=0.15)


def test_families_published_models_reproduce_failure_counts():
    assert list(clash_core.analyze("families").query(f"model == '{OPUS}'")["failed"]) == [584, 223, 26, 45, 312, 25]


def test_stops_published_models_reproduce_near_misses_and_cap_hits():
    caps = clash_core.analyze("stops", table="caps").set_index("model")
    assert caps["near_misses"][OPUS] == 276
    assert round(100 * caps["cap_hit_rate"]["Gemini 3.5 Flash"], 1) == 89.2


def test_cost_published_models_reproduce_cost_per_solved_round():
    costs = clash_core.analyze("cost").set_index("model")["cost_per_solved"]
    assert list(costs[["GPT-5.6 Luna", OPUS, "Gemini 3.5 Flash"]].round(2)) == [0.72, 17.42, 39.54]
    assert pd.isna(costs["DeepSeek V4 Flash"])


def test_resolve_topic_published_models_approximate_the_papers_figures():
    """The topic estimates how much harder a required protocol action makes a round. The paper pools 15 models."""
    effects = clash_core.analyze("resolve").set_index("metric")
    assert list(100 * effects["did"]) == pytest.approx([-18.2, -7.9], abs=0.8)
    assert list(effects["p"]) == pytest.approx([0.052, 0.252], abs=0.03)
    pass_rates = clash_core.analyze("resolve", table="dose")["pass_rate"]
    assert list(100 * pass_rates) == pytest.approx([28.1, 12.3, 4.4], abs=1)


def test_suspects_published_models_leave_49_unsolved_rounds_unexplained():
    unsolved = clash_core.analyze("suspects", table="unsolved")
    assert len(unsolved) == 49
    assert "357" in unsolved.attrs["notes"][0]  # the rounds that no published model passes
