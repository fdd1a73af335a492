"""The scoring rules and the corpus test."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.scores.flips import build_flips_table
from clash_core.analysis.scores.standing import build_standing_table
from clash_core.reference.benchmark import build_custom_policy, get_named_policy, get_v8_corpus
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.scorer import find_recorded_result_mismatches
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    BETA_SCORES,
    HEADER,
    R02,
    R04,
    RESULTS,
    V02,
    build_rows,
    get_checks,
    load_table,
    load_upload,
    read_episodes,
    score_all_policies,
    score_single_run,
    to_json_lines,
)


def load_edited_run(edit):
    """Return the sample run alpha, loaded after `edit` modified its episode R02."""
    records = read_episodes()
    edit(next(record for record in records if record["task_id"] == R02))
    return load_upload({"m.jsonl": to_json_lines(records)})


def build_rows_without(task_id, check_index):
    """Return the sample run alpha as table rows, without the row of `check_index` in the round `task_id`."""
    return [row for row in build_rows() if row[1:3] != [task_id, check_index]]


def test_score_sample_runs_match_expected_scores_under_each_policy():
    assert score_all_policies(RESULTS, "alpha-1") == ALPHA_SCORES
    assert score_all_policies(RESULTS, "beta-2") == BETA_SCORES


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("metadata", [{"mode": "multi"}, {"check_results": []}, {"check_results": None}, None])
def test_score_crashed_round_fails_and_stays_in_denominator(policy, metadata):
    collection = load_edited_run(lambda episode: episode.update(metadata=metadata, success=True))
    row = score_single_run(collection, policy=policy, rounds=[R02, R04])
    assert find_recorded_result_mismatches(collection.gradings[0], get_named_policy()) == [R02]
    assert "v01_r02" in row["note"]
    assert row["rounds"] == 2
    assert row["passed"] == 1
    assert row["crashed"] == 1
    assert row["pass_rate"] == 0.5
    assert row["mean_score"] == 0.5


def test_score_error_with_verdicts_is_scored_normally():
    collection = load_edited_run(lambda episode: episode.update(error="late failure", error_type="provider_failure"))
    assert score_all_policies(collection) == ALPHA_SCORES


@pytest.mark.parametrize("missing_value", [None, "", "NA", "null"])
def test_score_missing_verdict_is_undecided(missing_value):
    rows = build_rows_without(R04, 5)
    if missing_value is not None:  # None omits the row
        rows.append(["alpha", R04, 5, "required", missing_value])
    row = score_single_run(load_table(rows))
    assert row["passed"] == 0
    assert row["undecided"] == 1
    assert row["pass_rate_min"] == 0
    assert row["pass_rate_max"] == 0.25
    assert math.isnan(row["pass_rate"])
    assert math.isnan(row["mean_score"])
    assert math.isnan(row["se"])


def test_score_failed_check_decides_round_with_missing_verdict():
    row = score_single_run(load_table(build_rows_without(R02, 6)))
    assert row["pass_rate"] == 0.25
    assert row["undecided"] == 0
    assert math.isnan(row["mean_score"])


def test_score_missing_verdict_of_excluded_check_is_ignored():
    collection = load_table(build_rows_without(R02, 4))
    assert score_single_run(collection)["undecided"] == 1
    policy_index = list(POLICIES).index("conservative")  # it excludes check 4 of R02
    assert score_all_policies(collection)[policy_index] == ALPHA_SCORES[policy_index]


def test_score_round_checks_column_overrides_published_count():
    rows = [[*row, 7] for row in build_rows() if row[1] == R04]  # R04 has 6 checks in v8
    row = score_single_run(load_table(rows, [*HEADER, "round_checks"]))
    assert row["undecided"] == 1
    assert row["basis"] == "your inventory"


def test_score_without_inventory_has_basis_of_its_input_format():
    """`basis` names the source of the required checks: the episodes for harness files, v8's counts for a table."""
    assert score_single_run(ALPHA)["basis"] == "episode lists"
    assert score_single_run(load_table(build_rows()))["basis"] == "published counts"


def test_score_all_required_checks_excluded_fails_round():
    policy = build_custom_policy([], [(R04, index) for index in range(6)])
    row = score_single_run(ALPHA, policy=policy)
    assert row["passed"] == 0
    assert row["emptied"] == 1
    assert row["post_hoc"]
    context = build_context(clash_core.load(ALPHA), {"policy": policy}).replace_settings(without_emptied=True)
    assert context.matrix.present.sum() == 3


@pytest.mark.parametrize(
    ("checks", "expected_pass_count", "expected_mean_score"),
    [
        pytest.param(
            [{"passed": True, "weight": 3}, {"passed": False, "role": "scored"}], 1, 0.75, id="failed_scored_check"
        ),
        pytest.param(
            [{"passed": True, "score": 0.5}, {"passed": False, "role": "diagnostic", "weight": 9}],
            1,
            0.5,
            id="partial_credit_and_failed_diagnostic",
        ),
        pytest.param([{"passed": True, "role": "scored"}], 0, 1.0, id="only_scored"),
        pytest.param([{"passed": True, "role": "diagnostic"}], 0, 0.0, id="only_diagnostic"),
        pytest.param([{"passed": True, "weight": 0}], 0, 0.0, id="zero_weight"),
    ],
)
def test_score_roles_and_weights_match_harness(checks, expected_pass_count, expected_mean_score):
    row = score_single_run(
        load_upload({"m.jsonl": to_json_lines([{"task_id": "own_r01", "metadata": {"check_results": checks}}])})
    )
    assert row["passed"] == expected_pass_count
    assert row["mean_score"] == expected_mean_score


def test_score_grader_error_counts_as_failure():
    row = score_single_run(
        load_edited_run(lambda episode: get_checks(episode)[2].update(ok=False, passed=False, score=0.0)),
        policy="upper_bound",
    )
    assert row["grader_faults"] == 1
    assert row["passed"] == 2
    assert "1 check, 1 of them" in row["note"]


@pytest.mark.parametrize(
    ("edit", "expected_code"),
    [
        pytest.param(
            lambda episode: episode.update(task_id="conflict_vlm_own_seed_v01_r01"),
            "unknown_task_id",
            id="unknown_round",
        ),
        pytest.param(
            lambda episode: get_checks(episode).append(get_checks(episode)[-1]),
            "required_count_mismatch",
            id="extra_check",
        ),
        pytest.param(lambda episode: get_checks(episode).pop(), "required_count_mismatch", id="missing_check"),
        pytest.param(
            lambda episode: (
                get_checks(episode)[1].update(role="diagnostic"),
                get_checks(episode).append(get_checks(episode)[-1]),
            ),
            "flagged_check_mismatch",
            id="flagged_check_shifted",
        ),
        pytest.param(
            lambda episode: get_checks(episode)[4].update(name="effect:files_created field_contains"),
            "flagged_check_mismatch",
            id="flagged_check_renamed",
        ),
    ],
)
def test_score_other_corpus_has_no_policy_scores(edit, expected_code):
    collection = load_edited_run(edit)
    reason = collection.gradings[0].no_audit_reason
    assert reason.code == expected_code
    assert score_single_run(collection)["pass_rate"] == 0.25
    for policy in list(POLICIES)[1:]:
        row = score_single_run(collection, policy=policy)
        assert all(math.isnan(row[key]) for key in ("pass_rate", "mean_score", "passed", "conservative"))
        assert reason in row["note"]
        assert "v01_r02" in row["note"] or "own_seed" in row["note"]
    assert clash_core.analyze("bands", collection).empty
    assert score_single_run(collection, without_unwinnable=True)["rounds"] == 4


def test_corpus_fit_flagged_index_absent_from_complete_round_is_other_corpus():
    rows = build_rows()
    (flagged_row,) = (row for row in rows if row[1:3] == [R02, 4])
    flagged_row[HEADER.index("check_index")] = 9
    assert load_table(rows).gradings[0].fit == "other_corpus"


def test_score_other_corpus_ignores_published_counts():
    collection = load_table([*build_rows(), ["alpha", "own_r01", 0, "required", False]])
    row = score_single_run(collection)
    assert collection.gradings[0].has_unknown_requirements
    assert not load_table(build_rows()).gradings[0].has_unknown_requirements
    assert row["passed"] == 0
    assert row["undecided"] == 1
    assert row["basis"] == "unknown"


def test_corpus_fit_crashed_unknown_round_is_ignored():
    row = score_single_run(
        load_upload({"m.jsonl": to_json_lines([*read_episodes(), {"task_id": "own_r01", "metadata": {}}])}),
        policy="conservative",
    )
    assert row["rounds"] == 5
    assert row["passed"] == 3


def test_compare_partial_run_is_not_ranked():
    runs = clash_core.compare(ALPHA, published=True, rounds=None).runs.set_index("model")
    assert runs.index[-1] == "alpha-1"
    assert math.isnan(runs["rank_best"]["alpha-1"])
    assert "4 of 600" in score_single_run(ALPHA)["note"]
    assert build_standing_table(build_context(clash_core.load(ALPHA), {})).frame.empty


def test_score_with_missing_as_fail_counts_all_selected_rounds():
    """`missing="fail"` counts absent rounds as failed: out of all 600 by default, or out of those in `rounds`."""
    assert score_single_run(ALPHA, missing="fail")["pass_rate"] == 1 / 600
    scores = clash_core.score(
        ALPHA, published=True, rounds=[R04, R02.upper(), get_v8_corpus().task_id[0]], missing="fail"
    )
    assert set(scores["rounds"]) == {3}


def test_score_unknown_selected_round_raises_error_naming_it():
    with pytest.raises(clash_core.InputError, match="nope"):
        clash_core.score(ALPHA, rounds=["nope"])


def test_flips_table_conservative_policy_lists_excluded_checks():
    flips = build_flips_table(build_context(clash_core.load(ALPHA), {"policy": "conservative"})).frame
    assert flips[["task_id", "check_indices", "after"]].to_numpy().tolist() == [
        [R02, [4], "passed"],
        [V02, [2], "passed"],
    ]


@pytest.mark.parametrize("policy", ["as_published", "upper_bound"])
def test_standing_full_run_is_ranked_among_published_models_under_same_policy(policy, example_collection):
    published_rates = clash_core.score(policy=policy)["pass_rate"]
    best_run = build_standing_table(build_context(example_collection, {"policy": policy})).frame.iloc[0]
    expected_rank = 1 + (published_rates > round(best_run["pass_rate"], 3)).sum()
    assert int(re.match(r"\d+", best_run["place"])[0]) == expected_rank


def test_standing_custom_policy_notes_that_no_rates_are_published(example_collection):
    table = build_standing_table(build_context(example_collection, {"policy": "message_over_specified"}))
    assert table.notes[0].code == "no_published_rates"


def test_score_published_models_under_policy_have_only_upstream_rates():
    scores = clash_core.score(policy="conservative").set_index("model")
    assert scores["pass_rate"]["Claude Opus 5"] == 0.317
    assert scores["pass_rate"]["Gemini 3.7 Flash"] == pytest.approx(0.253)
    assert scores["as_published"]["Gemini 3.7 Flash"] == pytest.approx(0.203)
    assert scores[["mean_score", "se", "passed"]].isna().all(axis=None)
    assert math.isnan(clash_core.score().set_index("model")["conservative"]["Gemini 3.7 Flash (first run)"])
    assert clash_core.score(policy="message_over_specified")["pass_rate"].isna().all()
    assert clash_core.score(policy="conservative", rounds=[R02])["pass_rate"].isna().all()


def compute_reference_outcome(task_id, checks, excluded_checks):
    """Return the pass and the score of one round, computed without NumPy."""
    counted_checks = [
        check
        for index, check in enumerate(checks)
        if check["role"] != "diagnostic" and (task_id, index) not in excluded_checks
    ]
    required_verdicts = [check["passed"] for check in counted_checks if check["role"] == "required"]
    weight = sum(check["weight"] for check in counted_checks)
    if not weight:
        return False, 0.0
    passed = bool(required_verdicts) and all(required_verdicts)
    score = sum(check["weight"] * check["score"] for check in counted_checks) / weight
    return passed, score


@given(st.randoms(use_true_random=True), st.sampled_from(list(POLICIES)))
def test_scorer_random_verdicts_match_reference_implementation(random, policy_name):
    records = read_episodes()
    for record in records:
        for check in get_checks(record):
            check.update(
                passed=random.random() < 0.8, score=random.random(), weight=random.choice([0, 1e-6, 1, 2.5, 1e6])
            )
        if random.random() < 0.15:
            get_checks(record).clear()
    required = [
        (episode["task_id"], index)
        for episode in records
        for index, check in enumerate(get_checks(episode))
        if check["role"] == "required"
    ]
    policy = build_custom_policy(
        get_named_policy(policy_name).sets, random.sample(required, random.randint(0, len(required)))
    )
    expected_outcomes = [
        compute_reference_outcome(episode["task_id"], get_checks(episode), policy.excluded_checks)
        for episode in records
    ]
    row = score_single_run(load_upload({"m.jsonl": to_json_lines(records)}), policy=policy)
    assert row["passed"] == sum(passed for passed, _ in expected_outcomes)
    assert row["mean_score"] == pytest.approx(sum(score for _, score in expected_outcomes) / len(records), abs=1e-12)
