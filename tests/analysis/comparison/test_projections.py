"""Comparisons and gates with a sampled or a partial run."""

import numpy as np
import pytest

import clash_core
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.gate.regression import run_gate
from clash_core.analysis.options import build_context
from clash_core.analysis.scores.standing import build_partial_standing_table
from clash_core.analysis.settings import AnalysisSettings
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import Sample, get_strata
from clash_core.rendering.tables import RENDERERS
from clash_core.scoring.run import TokenUsage
from tests.support.runs import build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import load_table

ALL_ROUNDS = np.arange(600)
SAMPLE = Sample(150, 0).positions
_DRAWS = np.random.default_rng(0).random((2, 600))
BASE = _DRAWS[0] < 0.05 + get_strata() / 7
WORSE = BASE & (_DRAWS[1] < 0.4)
BETTER = BASE | (_DRAWS[1] < 0.1)


def load_runs(**runs):
    """Return a collection of `runs`, each given as its 600 outcomes and the positions that it has."""
    task_ids = get_v8_corpus().task_id
    rows = [
        [name, task_ids[position], bool(outcomes[position])]
        for name, (outcomes, positions) in runs.items()
        for position in positions
    ]
    return load_table(rows, ["model", "task_id", "passed"])


def compute_expected_estimate(new, positions, *, finite_population=True):
    """Return the mean of `new` - `BASE` and the limits of its interval, by the textbook formula for each stratum."""
    mean = 0
    variance = 0
    for stratum in range(6):
        size = (get_strata() == stratum).sum()
        values = (new.astype(float) - BASE)[positions[get_strata()[positions] == stratum]]
        # Two pseudo-observations at -1 and 1, of weight 0.5 each, keep the variance above 0.
        padded_variance = np.cov([*values, -1, 1], aweights=[*np.ones(len(values)), 0.5, 0.5], bias=True)
        correction = 1 - len(values) / size if finite_population else 1
        mean += size / 600 * values.mean()
        variance += (size / 600) ** 2 * correction * padded_variance / (len(values) - 1)
    return mean + np.array([0, -1.96, 1.96]) * variance**0.5


def get_estimate(pair):
    """Return the estimated difference in the row `pair`, and the lower and upper limits of its interval."""
    return pair[["estimated_difference", "estimate_ci_low", "estimate_ci_high"]].tolist()


def compare_with_base(new_run, base_positions=ALL_ROUNDS):
    """Return the result of comparing `new_run`, as A, with the baseline."""
    context = build_context(load_runs(new=new_run, base=(BASE, base_positions)), {})
    return compare_pair(context, "new", "base", baseline="base")


def gate_against_base(new_run, base_positions=ALL_ROUNDS):
    """Return the metadata of the gate of `new_run` against the baseline."""
    return run_gate(load_runs(new=new_run), load_runs(base=(BASE, base_positions)), AnalysisSettings())[0].metadata


@pytest.mark.parametrize(
    ("outcomes", "recommendation"), [(WORSE, "stop"), (BETTER, "continue")], ids=["worse", "better"]
)
def test_compare_pair_sample_against_full_run_has_estimate_and_recommendation_but_no_test(outcomes, recommendation):
    result = compare_with_base((outcomes, SAMPLE))
    pair = result["pairs"].frame.iloc[0]
    assert get_estimate(pair) == pytest.approx(compute_expected_estimate(outcomes, SAMPLE))
    assert pair["recommendation"] == recommendation
    assert pair["next_stage_rounds"] == 150
    assert pair["conclusion"] == "not tested"
    assert np.isnan(pair["p"])
    assert pair["rate_b"] == pytest.approx(BASE.mean())
    assert f"{100 * pair['estimated_difference']:+.1f}" in result.answer.split(". ")[0]
    text = result.answer + "".join(map(RENDERERS["table"], result.tables))
    assert f"{outcomes[SAMPLE].mean():.1%}" not in text


def test_compare_pair_sample_as_b_mirrors_the_estimate_and_keeps_the_candidate():
    context = build_context(load_runs(new=(WORSE, SAMPLE), base=(BASE, ALL_ROUNDS)), {})
    pair = compare_pair(context, "base", "new")["pairs"].frame.iloc[0]
    mean, low, high = compute_expected_estimate(WORSE, SAMPLE)
    assert get_estimate(pair) == pytest.approx([-mean, -high, -low])
    assert pair["candidate"] == "new"
    assert pair["recommendation"] == "stop"


def test_compare_pair_samples_of_two_sizes_are_paired_on_the_smaller():
    pair = compare_with_base((WORSE, Sample(300, 0).positions), SAMPLE)["pairs"].frame.iloc[0]
    assert get_estimate(pair) == pytest.approx(compute_expected_estimate(WORSE, SAMPLE))
    assert pair["next_stage_size"] == 300


def test_compare_pair_samples_of_two_seeds_have_a_wider_interval():
    paired = compare_with_base((BETTER, SAMPLE), SAMPLE)["pairs"].frame.iloc[0]
    unpaired = compare_with_base((BETTER, Sample(150, 1).positions), SAMPLE)["pairs"].frame.iloc[0]
    assert unpaired["estimated_difference"] == pytest.approx(unpaired["rate_a"] - unpaired["rate_b"])
    assert np.ptp(get_estimate(unpaired)) > np.ptp(get_estimate(paired))


@pytest.mark.parametrize(
    ("new_positions", "base_positions"),
    [(np.sort(SAMPLE)[:80], ALL_ROUNDS), (SAMPLE, ALL_ROUNDS[:200])],
    ids=["sample in progress", "partial baseline"],
)
def test_compare_pair_sample_without_estimate_has_no_difference_or_recommendation(new_positions, base_positions):
    pair = compare_with_base((WORSE, new_positions), base_positions)["pairs"].frame.iloc[0]
    assert pair[["estimated_difference", "difference_min", "p", "recommendation"]].isna().all()


def test_compare_runs_sample_has_no_rank_and_is_outside_the_test_family():
    runs = load_runs(sampled=(WORSE, SAMPLE), base=(BASE, ALL_ROUNDS), better=(BETTER, ALL_ROUNDS))
    result = compare_runs(build_context(runs, {}))
    pairs = result["pairs"].frame.set_index(["a", "b"])
    assert result["runs"].frame.set_index("model")["rank_best"].isna().to_dict() == {
        "better": False,
        "base": False,
        "sampled": True,
    }
    assert result.metadata["family_size"] == 1
    assert pairs["recommendation"].dropna().to_dict() == {("better", "sampled"): "stop", ("base", "sampled"): "stop"}
    assert compare_pair(build_context(runs, {}), "base", "better")["pairs"].frame["family_size"][0] == 1


@pytest.mark.parametrize("second_model", ["sampled", "exported under another name"])
def test_compare_runs_two_gradings_of_one_sample_have_difference_and_no_recommendation(second_model):
    episodes = build_full_episodes(model="sampled", judge="first")
    sampled = [episodes[position] for position in SAMPLE]
    first = build_verdict_rows(sampled, ("model", "judge"))
    second = build_verdict_rows(regrade_episodes(sampled, judge="second"), ("model", "judge"))
    result = compare_runs(build_context(clash_core.load([first, second.assign(model=second_model)]), {}))
    pair = result["pairs"].frame.iloc[0]
    assert pair["estimated_difference"] == pytest.approx(pair["rate_a"] - pair["rate_b"])
    assert pair[["recommendation", "next_stage_size", "next_stage_rounds"]].isna().all()
    assert "Recommendation:" not in result.answer


def test_gate_sample_uses_weights_without_finite_population_factor():
    metadata = gate_against_base((WORSE, SAMPLE))
    expected = compute_expected_estimate(WORSE, SAMPLE, finite_population=False)
    assert [metadata[key] for key in ("difference", "ci_low", "ci_high")] == pytest.approx(expected, abs=1e-5)
    assert metadata["outcome"] == "regression"
    assert metadata["rounds"] == 150


def test_gate_sample_answer_has_no_sampled_rate_for_full_baseline():
    """The baseline's rate estimated from the sampled rounds differs from its true rate, so the answer omits it."""
    baseline = load_runs(base=(BASE, ALL_ROUNDS))
    answer = run_gate(load_runs(new=(WORSE, SAMPLE)), baseline, AnalysisSettings())[0].answer
    sampled_failure_rate = compute_expected_estimate(np.ones(600, bool), SAMPLE)[0]  # the mean of 1 - BASE
    sampled_rate_text = f"{1 - sampled_failure_rate:.1%}"
    assert sampled_rate_text != f"{BASE.mean():.1%}"
    assert sampled_rate_text not in answer


def test_gate_sampled_baseline_weights_a_full_new_run():
    expected = compute_expected_estimate(BETTER, SAMPLE)[0]
    assert gate_against_base((BETTER, ALL_ROUNDS), SAMPLE)["difference"] == pytest.approx(expected)


def test_gate_sample_with_absent_rounds_keeps_them_and_reports_a_range():
    metadata = gate_against_base((BASE, SAMPLE[3:]))
    assert metadata["rounds"] == 150
    assert metadata["difference_min"] < metadata["difference_max"]


@pytest.mark.parametrize(
    ("new_positions", "base_positions"),
    [(np.sort(SAMPLE)[:80], ALL_ROUNDS), (Sample(150, 1).positions, SAMPLE)],
    ids=["in progress", "different seeds"],
)
def test_gate_samples_that_cannot_be_paired_are_unknown(new_positions, base_positions):
    metadata = gate_against_base((WORSE, new_positions), base_positions)
    assert metadata["outcome"] == "unknown"
    assert metadata["difference"] is None


def test_partial_standing_with_baseline_compares_shared_rounds_without_projection():
    runs = load_runs(partial=(WORSE, ALL_ROUNDS[:200]), sampled=(WORSE, SAMPLE), base=(BASE, ALL_ROUNDS))
    table = build_partial_standing_table(build_context(runs, {"baseline": "base"}))
    (row,) = table.frame.to_dict("records")
    assert row["model"] == "partial"
    assert row["rate_b"] == pytest.approx(BASE[:200].mean())
    assert row["difference"] == pytest.approx(WORSE[:200].mean() - BASE[:200].mean())
    assert f"{BASE[:200].mean():.1%}" in RENDERERS["table"](table)


def test_compare_runs_several_samples_answer_has_each_difference_from_the_baseline():
    outcomes_by_name = {"worse": WORSE, "better": BETTER, "inverted": ~BASE}
    samples = {name: (outcomes, SAMPLE) for name, outcomes in outcomes_by_name.items()}
    answer = compare_runs(build_context(load_runs(base=(BASE, ALL_ROUNDS), **samples), {}), baseline="base").answer
    for outcomes in outcomes_by_name.values():
        assert f"{100 * compute_expected_estimate(outcomes, SAMPLE)[0]:+.1f}" in answer


def test_compare_pair_sample_with_tokens_and_price_has_next_stage_cost():
    runs = load_runs(new=(BETTER, SAMPLE), base=(BASE, ALL_ROUNDS))
    context = build_context(runs, {}, {"new": (2, 0)})
    usage = TokenUsage(calls=1, input=1e6, cache_read=0, cache_write=0, output=0, reasoning=0)
    context.find_grading("new").run.usage.update(dict.fromkeys(get_v8_corpus().task_id[SAMPLE], usage))
    result = compare_pair(context, "base", "new")
    assert result["pairs"].frame["next_stage_cost_usd"][0] == pytest.approx(150 * 2)  # 150 more rounds at $2 each
    assert "$300.00" in result.answer
