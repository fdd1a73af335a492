"""The conditions under which judge agreement is computed."""

import numpy as np
import pytest

import clash_core
from clash_core.analysis.annotations.judge_agreement import compute_judge_agreement
from clash_core.analysis.annotations.second_gradings import build_second_grading_tables
from clash_core.analysis.options import build_context
from tests.support.runs import build_full_episodes, build_verdict_rows, regrade_episodes


@pytest.mark.parametrize(
    ("round_count", "extra_steps", "same_episodes"),
    [(100, 1, False), (3, 0, None)],
    ids=["different step counts", "too few rounds to decide"],
)
def test_judge_agreement_runs_not_known_to_share_episodes_has_no_kappa(round_count, extra_steps, same_episodes):
    """The two runs have equal verdicts, which alone do not prove that they grade the same episodes."""
    first = build_verdict_rows(build_full_episodes(model="a")[:round_count])
    second = first.assign(model="b", steps=first["steps"] + extra_steps)
    context = build_context(clash_core.load([first, second]), {})
    row = compute_judge_agreement(context, *context.user_gradings)
    assert row["same_episodes"] is same_episodes
    assert row["compared"] == 0
    assert np.isnan(row["kappa"])


def test_second_grading_is_paired_with_its_original_and_not_with_a_similar_run():
    """Run c regrades run b. Run a is loaded first and has the verdicts of b, but other step counts."""
    episodes = build_full_episodes(model="b")[:100]
    first = build_verdict_rows(episodes)
    unrelated = first.assign(model="a", steps=first["steps"] + 1)
    second = build_verdict_rows(regrade_episodes(episodes, model="c"))
    context = build_context(clash_core.load([unrelated, first, second]), {})
    gradings_table, _ = build_second_grading_tables(context, context.matrix)
    assert gradings_table.frame[["a", "b"]].to_numpy().tolist() == [["b", "c"]]
