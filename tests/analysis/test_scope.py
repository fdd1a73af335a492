"""A headline, rank or pool covers only what was tested, and reports failures that may not be the model's."""

import re

import pandas as pd
import pytest

import clash_core
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.analysis.topics import analyze_topic
from tests.support.runs import build_crashed_episode, build_full_episodes, build_verdict_rows, regrade_episodes


@pytest.fixture(scope="module")
def strong_run():
    """The verdict table of a full synthetic run of the model "strong"."""
    return build_verdict_rows(build_full_episodes(1, 0.8, model="strong"))


@pytest.fixture(scope="module")
def weak_run():
    """The verdict table of a full synthetic run of the model "weak", which passes fewer rounds."""
    return build_verdict_rows(build_full_episodes(2, 0.6, model="weak"))


def test_compare_untestable_models_widen_every_rank(strong_run, weak_run):
    """The 13 published models cannot be tested under this policy, so each user run's rank range widens by 13."""
    runs = clash_core.compare([strong_run, weak_run], published=True, policy="upper_bound").runs.set_index("model")
    assert runs.loc[["strong", "weak"], ["rank_best", "rank_worst"]].to_numpy().tolist() == [[1, 14], [2, 15]]
    assert runs["lead_share"].isna().all()


def test_compare_with_baseline_headline_counts_only_its_pairs():
    baseline = "GLM-5.2 FP8"
    pairs = clash_core.compare(baseline=baseline).pairs
    differences = pairs[pairs["p_adjusted"] < 0.05]["difference"]
    ahead_count = (differences > 0).sum()
    behind_count = (differences < 0).sum()
    assert ahead_count > 0
    assert behind_count > 0
    assert re.search(rf"\b12\D+{re.escape(baseline)}\D+{ahead_count}\D+{behind_count}\b", pairs.attrs["answer"])


def test_warnings_grader_errors_name_the_run_in_pair_and_topic(strong_run, weak_run):
    broken_run = weak_run.copy()
    broken_run.loc[broken_run["name"].str.contains("semantic", na=False), ["passed", "ok"]] = False
    pair = compare_pair(build_context(clash_core.load([strong_run, broken_run]), {}), "strong", "weak")
    topic = analyze_topic("families", build_context(clash_core.load(broken_run), {}))
    for result in (pair, topic):
        assert [warning.location for warning in result.warnings if warning.code == "grader_errors"] == ["weak"]


def test_crashed_run_is_not_pooled_but_appears_in_paper_table(strong_run):
    crashed_run = build_verdict_rows(map(build_crashed_episode, build_full_episodes(model="down"))).assign(passed=None)
    pooled = clash_core.analyze("resolve", [strong_run, crashed_run])
    pd.testing.assert_frame_equal(pooled, clash_core.analyze("resolve", strong_run))
    assert clash_core.paper_table([strong_run, crashed_run]).set_index("model")["crashed"]["down"] == 600


def test_judges_missing_verdicts_do_not_count_as_vote_swing(strong_run):
    """The swing is the change in Pass Rate between failing and passing every check on which the votes are split."""
    unanimous = strong_run.assign(message=strong_run["message"].replace(r"[12]/3 passed", "3/3 passed", regex=True))
    unanimous.loc[::7, "passed"] = None
    assert clash_core.analyze("judges", unanimous.dropna(subset="check_index"))["swing_max"].tolist() == [0]


def test_topics_second_grading_is_not_counted_as_run():
    episodes = build_full_episodes(model="m", judge="a")
    first_grading = build_verdict_rows(episodes, ("model", "judge"))
    both_gradings = [first_grading, build_verdict_rows(regrade_episodes(episodes, judge="b"), ("model", "judge"))]
    expected_count = clash_core.analyze("suspects", first_grading)["blocks"].sum()
    assert clash_core.analyze("suspects", both_gradings)["blocks"].sum() == expected_count
    assert "2 gradings" in clash_core.analyze("bands", both_gradings).attrs["answer"]


def test_checks_partial_runs_are_not_pooled_with_published_models(strong_run):
    partial_runs = [strong_run[:300], strong_run[:200].assign(model="other")]
    expected = clash_core.analyze("checks", published=True).attrs["answer"]
    assert clash_core.analyze("checks", partial_runs, published=True).attrs["answer"] == expected


def test_stops_unrecognized_stop_reason_gives_unknown_cap_hit_rate(strong_run):
    def compute_cap_hit_rate(stop_reason):
        """Return the share of rounds that reach the step cap, if every recorded stop reason is `stop_reason`."""
        table = strong_run.assign(
            stop_reason=strong_run["stop_reason"].mask(strong_run["stop_reason"] != "", stop_reason)
        )
        return clash_core.analyze("stops", table, table="caps")["cap_hit_rate"][0]

    assert compute_cap_hit_rate("max_steps") > 0.1
    assert pd.isna(compute_cap_hit_rate("gave up"))
