"""The topic "failures", checked against a slow reference implementation."""

import re
from collections import Counter

import pytest

import clash_core
from clash_core.analysis.options import build_context
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.analysis.topics.failures.episodes import build_failed_episodes_table
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.rendering.charts.plots import build_chart
from clash_core.scoring import families
from clash_core.scoring.policy import Policy
from clash_core.scoring.votes import parse_vote_counts
from tests.support.runs import build_full_episodes
from tests.support.samples import HEADER, R02, RESULTS, build_rows, load_table, load_upload, run_cli_json, to_json_lines

OUTCOME_COLUMNS = ["model", "task_id", "passed"]


def build_episodes_with_errors():
    """Return a full run with provider errors in some rounds and grader errors on some failed checks."""
    episodes = build_full_episodes(3)
    for index, episode in enumerate(episodes):
        episode["provider_impacted"] |= index % 37 == 0
        for check in episode["metadata"].get("check_results", [])[index % 3 :: 3]:
            check["ok"] = check["passed"] or index % 5 > 0
    return episodes


def get_failed_checks(episode, policy):
    """Return the failed checks of `episode` that `policy` requires, by (task id, index)."""
    excluded_checks = get_named_policy(policy).excluded_checks
    return {
        (episode["task_id"], index): check
        for index, check in enumerate(episode["metadata"].get("check_results", []))
        if check["role"] == "required" and not check["passed"] and (episode["task_id"], index) not in excluded_checks
    }


def compute_expected_cause(episode, policy):
    """Return the cause of the failure of `episode`, or None if it passed."""
    corpus = get_v8_corpus()
    unexplained = get_failed_checks(episode, policy)
    if "check_results" not in episode["metadata"]:
        return "crashed"
    if not unexplained:
        return None
    if episode["provider_impacted"]:
        return "provider"
    if corpus.unwinnable[corpus.position[episode["task_id"]]]:
        return "unwinnable"
    predicates = {
        "grader_fault": lambda key, check: not check["ok"],
        "conservative": lambda key, check: key in get_named_policy("conservative").excluded_checks,
        "upper_bound": lambda key, check: key in corpus.flagged_checks,
        "split_vote": lambda key, check: 0 < parse_vote_counts(check["message"])[0] < 3,
    }
    for cause, is_explained in predicates.items():
        unexplained = {key: check for key, check in unexplained.items() if not is_explained(key, check)}
        if not unexplained:
            return cause
    return "remaining"


def count_expected_gains(episodes, policy):
    """Return, by family, the number of `episodes` whose failed checks are all of that family."""
    gains = Counter()
    for episode in episodes:
        failed_families = {
            families.classify_check(check["name"]) for check in get_failed_checks(episode, policy).values()
        }
        if len(failed_families) == 1:
            gains[families.KEYS[failed_families.pop()]] += 1
    return gains


def select_failed_episodes(context, **selection):
    """Return the table of the first run's failed episodes that match `selection`, a `cause` or a `family`."""
    return build_failed_episodes_table(context, context.user_gradings[:1], **selection)


@pytest.mark.parametrize("policy", ["as_published", "conservative"])
def test_failures_run_with_errors_matches_reference_counts(policy):
    episodes = build_episodes_with_errors()
    collection = load_upload({"m.jsonl": to_json_lines(episodes)})
    causes = clash_core.analyze("failures", collection, table="rows", policy=policy)
    expected_causes = Counter(filter(None, (compute_expected_cause(episode, policy) for episode in episodes)))
    assert len(expected_causes) >= 7  # the run exercises nearly every cause
    assert dict(zip(causes["cause"], causes["rounds"], strict=True)) == expected_causes

    fixes = clash_core.analyze("failures", collection, table="fixes", policy=policy)
    expected_gains = count_expected_gains(episodes, policy)
    assert list(zip(fixes["family"], fixes["rounds_gained"], strict=True)) == expected_gains.most_common()

    context = build_context(collection, {"policy": policy})
    assert select_failed_episodes(context, cause="split_vote").row_count == expected_causes["split_vote"]
    assert select_failed_episodes(context, family="F1").row_count == expected_gains["F1"]


def test_failures_command_as_json_gives_causes_and_gains_of_sample_run():
    output = run_cli_json("analyze", "failures", RESULTS, "--run", "alpha-1")
    causes = [(row["model"], row["cause"], row["rounds"]) for row in output["rows"]]
    assert causes == [("alpha-1", "unwinnable", 1), ("alpha-1", "conservative", 2)]
    assert {row["family"]: row["rounds_gained"] for row in output["fixes"]} == {"F1": 1, "F5": 1, "F4": 0}
    assert "no “approval recorded” (1)" in [row["commonest"] for row in output["fixes"]]


def test_failures_without_check_verdicts_has_unknown_cause():
    causes = clash_core.analyze("failures", load_table([["m", R02, False]], OUTCOME_COLUMNS))
    assert causes["cause"].tolist() == ["unknown"]
    assert "not known" in causes.attrs["answer"]


def test_fixes_missing_verdict_gives_rounds_gained_as_range():
    rows = build_rows(names=True)
    (blank_row,) = [row for row in rows if row[1:3] == [R02, 6]]
    blank_row[HEADER.index("passed")] = ""
    collection = load_table(rows, [*HEADER, "name"])
    fixes = clash_core.analyze("failures", collection, table="fixes").set_index("family")
    assert fixes.loc["F5", ["rounds_gained_min", "rounds_gained_max"]].tolist() == [0, 1]


def test_failures_missing_rounds_as_failures_are_counted():
    causes = clash_core.analyze("failures", load_table(build_rows()), missing="fail")
    assert causes["rounds"].sum() == 600 - 1  # the sample run passes one round


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize("published", ["context", "compared"])
def test_topic_with_focus_describes_only_that_run(example_collection, topic, published):
    """The answer is about the focus alone. In most topics' charts, exactly the published models are context rows."""
    context = build_context(example_collection, {}).replace_settings(published=published)
    result = analyze_topic(topic, context, "Synthetic hasty")
    assert "Synthetic hasty" in result.answer
    assert "careful" not in result.answer
    assert " runs" not in result.answer.split("Not tested")[0]
    chart = build_chart(TOPICS[topic].build_plot(result))
    if chart and topic not in ("resolve", "suspects", "cost"):
        assert (chart.frame["context"] == ~chart.frame["name"].str.startswith("Synthetic")).all()


def test_domains_with_focus_reports_lowest_rate_of_that_run(example_collection):
    frame = clash_core.analyze("domains", example_collection, run="Synthetic steady", published=True)
    lowest_rate = frame[frame["model"] == "Synthetic steady"]["pass_rate"].min()
    assert f"({lowest_rate:.1%})" in frame.attrs["answer"]


def test_failures_round_outcomes_only_omits_causes_that_need_check_verdicts():
    """Without check verdicts, the other causes are unknown, so neither the table nor the text gives them 0 rounds."""
    collection = load_table([["m", task_id, False] for task_id in get_v8_corpus().task_id], OUTCOME_COLUMNS)
    causes = clash_core.analyze("failures", collection)
    assert dict(zip(causes["cause"], causes["rounds"], strict=True)) == {"unwinnable": 18, "unknown": 582}
    assert re.findall(r"\d+", causes.attrs["answer"]) == ["600", "18", "582"]
    for selection in ({"cause": "remaining"}, {"family": "F1"}):
        table = select_failed_episodes(build_context(collection, {}), **selection)
        assert table.summary == ""
        assert re.findall(r"\d+", table.notes[0]) == ["582"]


def test_failures_round_with_every_required_check_excluded_has_cause_emptied():
    episodes = build_episodes_with_errors()
    emptied = [episode for episode in episodes if "check_results" in episode["metadata"]][::7]
    excluded_checks = [
        (episode["task_id"], index)
        for episode in emptied
        for index, check in enumerate(episode["metadata"]["check_results"])
        if check["role"] == "required"
    ]
    policy = Policy.create(get_v8_corpus(), [], excluded_checks, [])
    context = build_context(load_upload({"m.jsonl": to_json_lines(episodes)}), {"policy": policy})
    assert analyze_topic("failures", context)["rows"].frame.set_index("cause")["rounds"]["emptied"] == len(emptied)
    task_ids = select_failed_episodes(context, cause="emptied").frame["task_id"]
    assert set(task_ids) == {episode["task_id"] for episode in emptied}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("", "reason not recorded"),
        ("llm_rubric", "rejected by the judge"),
        ("effect:messages_sent count_lte", "failed “effect:messages_sent count_lte”"),
    ],
)
def test_fixes_check_outside_the_families_gets_only_a_known_reason(name, reason):
    rows = build_rows(names=True)
    for row in rows:
        if "semantic" in row[-1]:
            row[-1] = name
    collection = load_table(rows, [*HEADER, "name"])
    fixes = analyze_topic("failures", build_context(collection, {}))["fixes"].frame.set_index("family")
    assert fixes["commonest"]["other"] == f"{reason} (3)"
