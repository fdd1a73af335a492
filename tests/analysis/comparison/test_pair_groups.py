"""Comparisons in which a side is a group of repeats: the test, what changed, and the robustness table."""

from itertools import chain, product

import numpy as np
import pytest

from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.changes import build_changes_table, compute_family_changes
from clash_core.analysis.comparison.pair_family import adjust_p_in_family
from clash_core.analysis.comparison.paired_differences import compute_paired_differences
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from clash_core.scoring.arrays import Bounds
from clash_core.stats.multiplicity import adjust_holm
from tests.support.runs import build_crashed_episode, build_full_episodes
from tests.support.samples import get_checks, load_upload, to_json_lines

SEEDS_BY_GROUP = {"baseline": (1, 2, 3), "variant": (4, 5), "other": (6,)}


def build_episodes(seed):
    """Return every fifth round of a run, in 20 domains."""
    return build_full_episodes(seed, model="agent")[::5]


def list_required_checks(episode):
    """Return the required checks of `episode` by index, or none if it crashed."""
    checks = [] if episode["error"] else get_checks(episode)
    return {index: check for index, check in enumerate(checks) if check["role"] == "required"}


def is_round_passed(episode):
    """Return whether `episode` has required checks and passes all of them."""
    checks = list_required_checks(episode).values()
    return bool(checks) and all(check["passed"] for check in checks)


def compute_pass_shares(seeds):
    """Return each round's share of passes over the runs of `seeds`."""
    outcomes_by_run = [list(map(is_round_passed, build_episodes(seed))) for seed in seeds]
    return np.mean(outcomes_by_run, axis=0)


def compute_asset_shares(seeds):
    """Return the share of the runs of `seeds` that pass each asset check, among those without an external error."""
    verdicts = {}
    for episode in chain.from_iterable(map(build_episodes, seeds)):
        for index, check in list_required_checks(episode).items():
            if "assets" in check["name"] and check.get("ok", True) and not episode.get("provider_impacted"):
                verdicts.setdefault((episode["task_id"], index), []).append(check["passed"])
    return {key: np.mean(values) for key, values in verdicts.items()}


@pytest.fixture(scope="module")
def context():
    """The context of the groups in `SEEDS_BY_GROUP`, with one repeat for each seed."""
    files = {
        f"{group}/r{index:02}/run.jsonl": to_json_lines(build_episodes(seed))
        for group, seeds in SEEDS_BY_GROUP.items()
        for index, seed in enumerate(seeds, start=1)
    }
    return build_context(load_upload(files), {})


def test_compare_pair_groups_reports_mean_difference_by_round(context):
    change = compute_pass_shares(SEEDS_BY_GROUP["variant"]) - compute_pass_shares(SEEDS_BY_GROUP["baseline"])
    result = compare_pair(context, "baseline", "variant")
    pair = result["pairs"].frame.iloc[0]
    assert pair["difference"] == pytest.approx(-change.mean())
    assert pair["family_size"] == 3
    assert result["domain_changes"].frame["gained"].sum() == pytest.approx(change[change > 0].sum())
    assert result["domain_changes"].frame["lost"].sum() == pytest.approx(-change[change < 0].sum())
    assert sorted(result["differing_rounds"].frame["change"]) == pytest.approx(sorted(change[change != 0]))
    assert result["robustness"].frame["p_adjusted"][0] == pytest.approx(pair["p_adjusted"])


def test_compare_pair_group_with_baseline_corrects_only_for_its_pairs(context):
    assert compare_pair(context, "baseline", "variant", baseline="baseline")["pairs"].frame["family_size"][0] == 2


def test_compare_pair_group_against_one_repeat_uses_only_that_repeat(context):
    result = compare_pair(context, "baseline", "variant/r02")
    pair = result["pairs"].frame.iloc[0]
    assert pair["b"] == "variant/r02"
    assert pair["rate_b"] == pytest.approx(compute_pass_shares([5]).mean())
    assert result["robustness"].frame["rate_b"][0] == pytest.approx(pair["rate_b"])


def test_compare_pair_group_against_its_own_repeat_raises(context):
    with pytest.raises(InputError) as raised:
        compare_pair(context, "baseline", "baseline/r01")
    assert raised.value.code == "same_run"


def test_compare_pair_groups_under_mcnemar_are_not_tested(context):
    pairs = compare_pair(context.replace_settings(method="paper"), "baseline", "variant")["pairs"].frame
    assert pairs["conclusion"].tolist() == ["not tested"]


def test_compare_runs_baseline_group_averages_every_group(context):
    pairs = compare_runs(context, baseline="baseline")["pairs"].frame
    assert set(pairs["a"]) == {"baseline"}
    assert set(pairs["b"]) == {"variant", "other"}


def test_family_changes_unequal_repeats_are_averaged_per_check(context):
    old_shares = compute_asset_shares(SEEDS_BY_GROUP["baseline"])
    new_shares = compute_asset_shares(SEEDS_BY_GROUP["variant"])
    changes = np.array([new_shares[key] - old_shares[key] for key in old_shares.keys() & new_shares.keys()])
    pair_context = context.restrict_to_named_rows(["baseline", "variant"])
    family_changes = compute_family_changes(pair_context, *pair_context.matrix.entries)
    (assets,) = (change for change in family_changes if change.family == "F3")
    assert assets.checks == len(changes)
    assert assets.newly_failing == pytest.approx(-changes[changes < 0].sum())
    assert assets.newly_passing == pytest.approx(changes[changes > 0].sum())


def test_robustness_identical_cases_are_listed_and_counted_once():
    files = {
        f"{name}.jsonl": to_json_lines(build_full_episodes(seed, model=name)[:6]) for seed, name in enumerate("ab")
    }
    table = compare_pair(build_context(load_upload(files), {}), "a", "b")["robustness"]
    cases = table.frame
    assert not cases.duplicated(["rounds", "rate_a", "rate_b", "ci_low", "p"]).any()
    assert len(cases) < cases["case_count"].sum()
    assert f" {len(cases)} distinct" in table.summary
    listed_counts = [len(labels.split("; ")) if labels else 0 for labels in cases["identical_cases"]]
    assert listed_counts == (cases["case_count"] - 1).tolist()


@pytest.mark.parametrize(("seed", "missing_rate"), list(product(range(3), [0, 0.1])))
def test_adjust_p_in_family_equals_holm_of_all_tests(seed, missing_rate):
    generator = np.random.default_rng(seed)
    low = (generator.random((16, 240)) < np.linspace(0.2, 0.7, 16)[:, None]).astype(float)
    high = np.maximum(low, generator.random(low.shape) < missing_rate / 10)
    values = Bounds(low, high).keep_where(generator.random(low.shape) >= missing_rate)
    cluster_starts = np.arange(0, 240, 15)
    pair_rows = np.column_stack(np.triu_indices(16, 1))
    p = compute_paired_differences(values.select(pair_rows[:, 0]), values.select(pair_rows[:, 1]), cluster_starts)["p"]
    for index in range(0, len(p), 7):
        adjusted = adjust_p_in_family(p[index], values, np.delete(pair_rows, index, axis=0), cluster_starts, len(p))
        assert adjusted == pytest.approx(adjust_holm(p)[index])


def test_changes_summary_with_repeats_never_says_that_a_check_fails_only_in_one_group():
    """Two checks each fail in one of two repeats. Their shares sum to exactly 1, which resembles a count of checks."""

    def build_run_file(seed, failed_round):
        """Return JSON Lines of ten rounds in which only the first required check of round `failed_round` fails."""
        episodes = [episode for episode in build_episodes(1) if not episode["error"]][:10]
        for index, episode in enumerate(episodes):
            episode.update(success=None, score=None, steps=seed, duration_s=seed, provider_impacted=False)
            for position, check in enumerate(list_required_checks(episode).values()):
                is_passed = index != failed_round or position > 0
                check.update(passed=is_passed, score=float(is_passed), ok=True, name="visited_assets")
        return to_json_lines(episodes)

    runs = {"old/r01": build_run_file(1, None), "new/r01": build_run_file(2, 0), "new/r02": build_run_file(3, 1)}
    collection = load_upload({f"{path}/llm_total.jsonl": text for path, text in runs.items()})
    context = build_context(collection, {}).restrict_to_named_rows(["old", "new"])
    table = build_changes_table(context, *context.matrix.entries)
    assert table.columns["newly_failing"].tolist() == [1.0]
    assert "only" not in table.summary


def build_repeats_context(crashed_repeat=""):
    """Return a context of the groups a and b, with two repeats each. Half the rounds of `crashed_repeat` crash."""
    files = {}
    for seed, (model, repeat) in enumerate(product("ab", ("r01", "r02")), 1):
        episodes = build_full_episodes(seed, model=model, repeat=repeat)[::5]
        if repeat == crashed_repeat:
            episodes[:60] = map(build_crashed_episode, episodes[:60])
        files[f"{model}/{repeat}/results.jsonl"] = to_json_lines(episodes)
    return build_context(load_upload(files), {})


@pytest.mark.parametrize("names", [("a/r01", "a/r02"), ("a/r02", "b/r01")])
def test_compare_pair_repeats_named_while_averaging_compares_those_repeats(names):
    context = build_repeats_context()
    pairs = compare_pair(context.replace_settings(average_repeats=True), *names)["pairs"].frame
    assert (pairs["a"][0], pairs["b"][0]) == names
    assert pairs.equals(compare_pair(context, *names)["pairs"].frame)


@pytest.mark.parametrize("average_repeats", [False, True])
@pytest.mark.parametrize(("baseline", "expected_pair_count"), [("a", 1), ("a/r02", 3)])
def test_compare_runs_either_averaging_setting_tests_the_named_baseline(baseline, expected_pair_count, average_repeats):
    context = build_repeats_context().replace_settings(average_repeats=average_repeats)
    assert compare_runs(context, baseline=baseline)["pairs"].frame["a"].tolist() == [baseline] * expected_pair_count


@pytest.mark.parametrize("crashed_repeat", ["r01", "r02"])
def test_gains_table_crashes_in_one_repeat_leave_subset_sizes_unchanged(crashed_repeat):
    """The table has a row for each subset of rounds, such as the rounds that require no image."""
    expected = compare_pair(build_repeats_context(), "a", "b")["ablation"].frame["rounds"].tolist()
    gains = compare_pair(build_repeats_context(crashed_repeat), "a", "b")["ablation"].frame
    assert gains["rounds"].tolist() == expected


def test_gains_table_unnamed_checks_in_one_run_leave_subset_sizes_unchanged():
    """An unnamed check may require an image, so its round must not join the subset of rounds that require none."""
    runs = {model: build_full_episodes(seed, model=model)[::5] for seed, model in enumerate("ab", 1)}

    def count_subset_rounds():
        """Return the number of rounds in each row of the gains table of `runs`."""
        collection = load_upload({f"{model}.jsonl": to_json_lines(episodes) for model, episodes in runs.items()})
        return compare_pair(build_context(collection, {}), "a", "b")["ablation"].frame["rounds"].tolist()

    expected = count_subset_rounds()
    for episode in runs["a"][:60]:
        for check in list_required_checks(episode).values():
            check["name"] = ""
    assert count_subset_rounds() == expected
