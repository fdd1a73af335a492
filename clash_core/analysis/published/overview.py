"""The Overview page's tables: how the audit changes the leaderboard, from upstream's re-scoring of 13 models."""

import numpy as np

from clash_core.analysis.published import published_models
from clash_core.analysis.results import SEVERAL_POLICIES, ResultTable, rows_to_columns, to_columns
from clash_core.formatting import format_ordinal
from clash_core.reference import facts
from clash_core.reference.release import Release, get_bundled_release
from clash_core.scoring.arrays import Array, to_string_array
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED, UPPER_BOUND_CAVEAT
from clash_core.stats.agreement import compute_ranks
from clash_core.stats.multiplicity import ALPHA


def build_published_rates_table(release: Release, policy: Policy) -> ResultTable:
    """Return upstream's Pass Rates under every built-in policy, one row per model, by descending rate under `policy`.

    A custom `policy` has no published rates, so the order is then that as published.
    """
    models, percents_by_policy = _get_pass_percents(release)
    order = np.argsort(-percents_by_policy[AS_PUBLISHED if policy.post_hoc else policy.name], kind="stable")
    rate_columns = {name: percents[order] / 100 for name, percents in percents_by_policy.items()}
    return ResultTable(
        "published_rates",
        "Pass Rate of the 13 audited models",
        to_columns({"base_model": models[order], **rate_columns}),
        notes=["Upstream's figures: 600 rounds, high effort, 20 steps.", UPPER_BOUND_CAVEAT],
        policy=SEVERAL_POLICIES,
        is_upstream=True,
    )


def summarize_audit_effect(release: Release) -> tuple[str, list[str]]:
    """Return a headline on how the policies of `release` change the ranking, and the points that support it.

    The three points give the leader's rates, the model whose rank moves most, and upstream's significance tests.
    """
    models, percents = _get_pass_percents(release)
    ranks = {name: compute_ranks(values).astype(int) for name, values in percents.items()}
    max_shifts = np.abs(np.array(list(ranks.values())) - ranks[AS_PUBLISHED]).max(axis=0)
    order = np.argsort(ranks[AS_PUBLISHED], kind="stable")
    stable_top_count = int(np.cumprod(max_shifts[order] == 0).sum())
    headline = (
        f"Among the {len(models)} audited models, the top {stable_top_count} ranks hold under all {len(percents)} "
        f"policies; {(max_shifts > 0).sum()} of the others change rank."
    )

    leader = order[0]
    leader_point = (
        f"{models[leader]} goes from {percents[AS_PUBLISHED][leader]}% as published to "
        f"{percents['conservative'][leader]}% (conservative) and {percents['upper_bound'][leader]}% (upper bound)."
    )
    if all((values >= percents[AS_PUBLISHED]).all() for values in percents.values()):
        leader_point = f"No rate falls. {leader_point}"
    most_shifted = int(max_shifts.argmax())
    ordinals = {name: format_ordinal(values[most_shifted]) for name, values in ranks.items()}
    shift_point = (
        f"{models[most_shifted]} moves most: from {ordinals[AS_PUBLISHED]} to {ordinals['conservative']} under the "
        f"conservative policy and {ordinals['upper_bound']} at the upper bound."
    )
    test_point = f"A rank is not a significance test. By upstream's own tests, {'; '.join(_summarize_tests(release))}."
    return headline, [leader_point, shift_point, test_point]


def build_upstream_tests_table(policy_name: str | None = None) -> ResultTable:
    """Return upstream's McNemar tests under the policy `policy_name`, or under every named policy."""
    rows = [
        (name, sensitivity.checks_demoted, sensitivity.kendall_tau_b, test.a, test.b, test.p)
        for name, sensitivity in get_bundled_release().sensitivity.items()
        for test in sensitivity.tests
        if policy_name in (None, name)
    ]
    return ResultTable(
        "upstream_tests",
        "Upstream's own tests",
        rows_to_columns(rows, ["policy", "checks", "kendall_tau_b", "a", "b", "p"]),
        ["policy", "a", "b", "p", "kendall_tau_b", "checks"],
        ["Upstream publishes these two tests for each policy: exact McNemar, on single rounds, not corrected."],
        policy=SEVERAL_POLICIES,
        is_upstream=True,
    )


def build_leaderboard_table(effort: str = "high") -> ResultTable:
    """Return the paper's leaderboard at the reasoning `effort`, with notes on the models that were run differently."""
    leaderboard = published_models.load_leaderboard()
    rows = leaderboard[leaderboard["effort"] == effort]
    most_common_budget = leaderboard["budget"].mode()[0]
    notes = [
        f"{model} had {budget} steps per round, and the others {most_common_budget}."
        for model, budget in zip(rows["base_model"], rows["budget"], strict=True)
        if budget != most_common_budget
    ]
    if rows["ocr"].any():
        notes.append("Text-only models read OCR transcripts instead of the images.")
    if effort == "high":
        notes.append(f"{facts.RERUN_MODEL} is the better of two runs.")
    notes.append(
        "Effort levels are each vendor's own, and are not equal amounts of work. "
        "The paper's standard errors resample single rounds, so they tend to be too small."
    )
    summary = f"A separate set of models: {len(rows)} at {effort} effort, as published. No policy applies to it."
    return ResultTable(
        "leaderboard", "The paper's leaderboard", to_columns(rows), notes=notes, summary=summary, is_upstream=True
    )


def _get_pass_percents(release: Release) -> tuple[Array, dict[str, Array]]:
    """Return the audited models of `release`, and their Pass Rates in percent by policy name."""
    models = list(release.sensitivity[AS_PUBLISHED].pass_percent)
    percents_by_policy = {
        name: np.array([sensitivity.pass_percent[model] for model in models])
        for name, sensitivity in release.sensitivity.items()
    }
    return to_string_array(models), percents_by_policy


def _summarize_tests(release: Release) -> list[str]:
    """Return a clause for each pair that upstream tested, on how many policies make the difference significant."""
    clauses = []
    for tests in zip(*(sensitivity.tests for sensitivity in release.sensitivity.values()), strict=True):
        p_values = [test.p for test in tests]
        significant_count = sum(p < ALPHA for p in p_values)
        clauses.append(
            f"{tests[0].a} is significantly ahead of {tests[0].b} under {significant_count or 'none'} of the "
            f"{len(tests)} policies (p from {min(p_values):.3f} to {max(p_values):.3f})"
        )
    return clauses
