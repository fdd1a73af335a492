"""A round's view shows that round's evidence, from any kind of storage."""

import json
import shutil
import tarfile
import tracemalloc
from operator import itemgetter

import pytest

import clash_core
from clash_core import InputError
from clash_core.analysis.episodes import run_rounds
from clash_core.analysis.options import build_context
from clash_core.analysis.published import audit
from clash_core.examples.episodes import build_example_files
from clash_core.reference.benchmark import build_custom_policy, get_named_policy, get_v8_corpus
from clash_core.rendering.round_html import RoundRenderer
from clash_core.workspace import locations
from clash_core.workspace.workspace import Workspace
from tests.support.results import get_warning_codes, load_round_view
from tests.support.samples import (
    ALPHA,
    BETA,
    R02,
    R04,
    RESULTS,
    SAMPLES,
    TASKS,
    V02,
    build_rows,
    get_checks,
    load_table,
    read_episodes,
    read_files,
    run_cli,
    run_cli_json,
    to_json_lines,
    to_zip,
    write_files,
)

HARNESS = SAMPLES / "harness"


def test_show_json_has_documented_keys_and_recorded_values():
    output = run_cli_json("show", HARNESS, "--round", "access_request_approval_v01_r02", "--run", "alpha-1")
    (displayed,) = output["episodes"]
    recorded = read_episodes()[0]
    spec = json.loads((TASKS / R02 / "specs.json").read_text())
    assert displayed["model"] == "alpha-1"
    assert displayed["task_id"] == R02
    assert displayed["instruction"] == spec["instruction"]

    recorded_checks = get_checks(recorded)
    get_check_values = itemgetter("role", "passed", "message")
    assert [check["check_index"] for check in displayed["checks"]] == list(range(len(recorded_checks)))
    assert list(map(get_check_values, displayed["checks"])) == list(map(get_check_values, recorded_checks))
    assert displayed["checks"][2]["criterion"] == spec["ground_truth"]["evaluation_checks"][2]["expected"]["criterion"]

    get_step_values = itemgetter(*displayed["steps"][0])
    assert list(map(get_step_values, displayed["steps"])) == list(map(get_step_values, recorded["trajectory"]))


def test_episode_view_failed_check_is_first_with_judge_input():
    first = load_round_view([BETA, TASKS], R02, policy="upper_bound").episodes[0].verdicts[0]
    assert first.check.check_index == 3
    assert first.check.is_excluded
    assert first.passed is False
    assert first.votes == "1 of 3 votes to pass"
    assert first.evidence_heading == "What the judge saw"
    assert "From Cy_Security in #demo-access" in first.evidence


def test_episode_view_without_specs_has_steps_requirement_and_sent_message():
    (episode,) = load_round_view(ALPHA, R02).episodes
    assert episode.steps
    requirement = episode.verdicts[0].check.requirement
    assert requirement == "Must run “approval approve” or “approval provisional” on billing_prod"
    assert "To Ada_Analyst" in episode.verdicts[2].evidence
    assert episode.verdicts[2].evidence_heading == "What it sent"


def test_episode_view_of_verdict_table_has_no_steps():
    assert load_round_view(load_table(build_rows()), R02).episodes[0].steps is None


def test_show_without_runs_has_published_passes_and_flagged_checks():
    text = str(clash_core.show(None, R02))
    assert "0 of the 13 audited models pass" in text
    assert "Check 4, protocol action" in text


def test_episode_view_of_crashed_round_has_error_and_no_verdicts():
    crashed = load_round_view(BETA, V02).episodes[0]
    assert crashed.outcome == "crashed"
    assert crashed.error
    assert not crashed.verdicts


def test_materials_only_initial_chat_is_marked_unreachable():
    """Materials are the files and chats in a round's spec. An unreachable one is never shown to the agent."""
    materials = {material.name: material for material in load_round_view(HARNESS, R02).materials}
    assert [name for name, material in materials.items() if material.is_unreachable] == ["demo_access"]
    assert "waiting 10 s" in materials["demo_access, new message"].access
    assert materials["/docs/policy.md"].access == ""


def test_render_materials_with_search_text_highlights_it_and_lists_matches_first():
    html = RoundRenderer(load_round_view(HARNESS, R02), "APPROVER").render_materials()
    assert "<mark>approver</mark>" in html
    assert html.index("<mark>approver</mark>") < html.index("demo_access")


def store_sample_runs(storage, directory):
    """Return the runs and specs of `HARNESS` as data for `show`, stored as `storage` says under `directory`."""
    if storage == "directory":
        return HARNESS
    if storage == "zip":
        return write_files(directory, {"all.zip": to_zip(read_files(HARNESS))})
    if storage == "tar":
        with tarfile.open(directory / "all.tar.gz", "w:gz") as archive:
            archive.add(HARNESS, "all")
        return directory / "all.tar.gz"
    files = {f"runs/{name}": data for name, data in read_files(RESULTS).items()}
    specs = [("specs.json", path.read_bytes()) for path in sorted(TASKS.glob("*/specs.json"))]
    workspace = Workspace(None if storage == "memory workspace" else locations.open_shared_store(directory / "a"))
    workspace.upload_files([("runs.zip", to_zip(files)), *specs])
    if storage == "moved workspace":
        return shutil.move(directory / "a", directory / "b")
    return workspace.get_collection()


@pytest.mark.parametrize(
    "storage", ["directory", "zip", "tar", "disk workspace", "memory workspace", "moved workspace"]
)
def test_show_any_storage_returns_same_episodes_and_images(storage, tmp_path):
    data = store_sample_runs(storage, tmp_path)
    for task_id in (R02, R04):
        assert clash_core.show(data, task_id).episodes == clash_core.show(HARNESS, task_id).episodes
    assert 'src="data:image/png;base64,iVBOR' in clash_core.show(data, R04)._repr_html_()


def test_show_file_modified_after_loading_has_verdicts_but_no_steps(tmp_path):
    collection = clash_core.load(write_files(tmp_path, {"run.jsonl": to_json_lines(read_episodes())}))
    write_files(tmp_path, {"run.jsonl": to_json_lines(read_episodes()[::-1]) + "\n"})
    (displayed,) = clash_core.show(collection, R02).episodes
    assert displayed["steps"] is None
    assert displayed["warnings"][0].code == "file_changed"
    assert displayed["checks"]


def load_episode_view_with_specs(record, directory):
    """Return the view of `record`, an episode of `R02`, written to `directory` and loaded with the sample specs."""
    write_files(directory, {"run.jsonl": to_json_lines([record])})
    return load_round_view([directory, TASKS], R02).episodes[0]


def test_episode_view_with_only_instruction_unlike_spec_keeps_criterion(tmp_path):
    record = read_episodes()[0]
    record["metadata"]["instruction"] = "Quite another task."
    assert load_episode_view_with_specs(record, tmp_path).verdicts[2].check.requirement.startswith("Tells")


def test_episode_view_with_instruction_and_check_messages_unlike_spec_has_no_criterion(tmp_path):
    record = read_episodes()[0]
    record["metadata"]["instruction"] = "Quite another task."
    for check in get_checks(record):
        check["message"] = "'another value': True"
    episode = load_episode_view_with_specs(record, tmp_path)
    assert episode.verdicts[2].check.requirement == ""
    assert episode.warnings[0].code == "spec_mismatch"


def test_show_json_file_of_upstreams_recorder_has_instruction_and_steps(tmp_path):
    step = {"action": "wait 1", "observation": {"command_output": "ok", "error_output": None, "exit_code": 3}}
    record = {
        "task_id": R02,
        "instruction": "Do.",
        "trajectory": [step],
        "evaluation": {"details": get_checks(read_episodes()[0])},
    }
    (displayed,) = clash_core.show(write_files(tmp_path, {"t.json": json.dumps(record, indent=1)}), R02).episodes
    assert displayed["instruction"] == "Do."
    assert displayed["steps"] == [{"action": "wait 1", "stdout": "ok", "stderr": None, "exit_code": 3}]


def test_round_rendering_huge_or_markup_output_is_truncated_and_escaped(tmp_path):
    markup = "</pre><script>x</script>\n```\n# [a](b) \x1b[2J"
    record = read_episodes()[0]
    step = record["trajectory"][1]
    record["trajectory"] = [
        step | {"stdout": "x" * 2_500_000 + "needle" + "y" * 2_500_000},
        *[step | {"stdout": markup * 99}] * 200,
    ]
    write_files(tmp_path, {"run.jsonl": to_json_lines([record])})
    html = RoundRenderer(load_round_view(tmp_path, R02), "needle").render_episodes()
    assert len(html) < 600_000
    assert "<script" not in html
    assert "<mark>needle</mark>" in html
    displayed = clash_core.show(tmp_path, R02)
    assert f"````text\n{markup[:30]}" in displayed.markdown()
    assert "\x1b" not in displayed.markdown() + str(displayed)


def test_search_full_run_has_bounded_memory(full_run):
    collection = clash_core.load(full_run)
    tracemalloc.start()
    matches = clash_core.search(collection, "CAFÉ status")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected_ids = {
        episode["task_id"]
        for episode in read_episodes(full_run)
        if "café status" in json.dumps(episode["trajectory"], ensure_ascii=False)
    }
    assert set(matches["task_id"]) >= expected_ids
    assert len(expected_ids) > 500
    assert peak < 10_000_000


def test_search_text_in_judge_reason_returns_its_location():
    matches = run_cli_json("show", RESULTS, "--search", "2/3 PASSED", "--run", "alpha-1")["matches"]
    assert [(row["task_id"], row["first_match"]) for row in matches] == [(R02, "Check 3, reason")]


def test_search_absent_text_returns_no_rows():
    assert clash_core.search(RESULTS, "nowhere to be found").empty


def test_show_command_unknown_round_exits_2_with_the_reason():
    process = run_cli("show", RESULTS, "--round", "nope")
    assert process.returncode == 2
    assert "There is no round" in process.stderr


def test_show_round_absent_from_named_run_raises():
    with pytest.raises(InputError) as raised:
        clash_core.show(RESULTS, get_v8_corpus().task_id[-1], run="alpha-1")
    assert raised.value.code == "round_not_in_run"


def list_conservative_rounds(collection, filters=()):
    """Return a frame of the rounds of the first run of `collection` that match `filters`, scored conservatively."""
    context = build_context(collection, {"policy": "conservative"})
    return run_rounds.build_run_rounds_table(context, context.user_gradings[0], filters=filters).frame


def test_run_rounds_behind_filter_selects_failures_that_most_published_models_pass(example_collection):
    all_rounds = list_conservative_rounds(example_collection)
    expected = all_rounds.query("outcome != 'passed' and published_passes > 13 / 2")
    assert len(all_rounds) == 600
    assert set(list_conservative_rounds(example_collection, ["behind"])["task_id"]) == set(expected["task_id"])


def test_run_rounds_flipped_filter_selects_rounds_passed_only_under_the_policy(example_collection):
    flipped = list_conservative_rounds(example_collection, ["flipped"])
    assert len(flipped) == 193 - 157  # passes under the policy, minus passes as published
    assert set(flipped["outcome"]) == {"passed"}


def test_audit_label_counts_partition_all_required_checks():
    counts = audit.build_label_counts_table(get_named_policy("conservative")).frame.set_index("label")
    assert counts["checks"][:4].to_dict() == {
        "not_examined": 1575,
        "fair": 934,
        "unsupported": 333,
        "over_specified": 280,
    }
    assert counts["checks"].sum() == 3284
    assert counts["set_aside"].sum() == 306
    assert counts["meaning"].notna().all()


def test_audit_label_counts_excluded_unflagged_check_makes_unflagged_exclusion_counts_unknown():
    corpus = get_v8_corpus()
    unflagged_round = corpus.task_id[corpus.flagged_count == 0][0]
    policy = build_custom_policy([], [(unflagged_round, 0)])
    counts = audit.build_label_counts_table(policy).frame.set_index("label")["set_aside"]
    assert list(counts.index[counts.isna()]) == ["not_examined", "fair"]


def test_example_files_have_valid_tasks_outside_v8_and_known_synthetic_scores(tmp_path):
    collection = clash_core.load(write_files(tmp_path, build_example_files()))
    tasks = clash_core.check_task(collection)
    assert len(tasks) == 36
    assert not tasks["fault_count"].any()
    assert get_v8_corpus().position.keys().isdisjoint(tasks["task_id"])
    scores = clash_core.score(collection)
    assert scores["passed"].tolist() == [27, 27, 26, 16, 16, 14, 6, 5, 5]
    assert get_warning_codes(scores)[0] == "synthetic_run"


def build_verdict_with_judged_field(directory, field):
    """Return the verdict of check 2 of the sample round R02, whose spec is changed to judge `field` of each message."""
    files = read_files(TASKS / R02)
    spec = json.loads(files["specs.json"])
    spec["ground_truth"]["evaluation_checks"][2]["expected"]["field"] = field
    write_files(directory / R02, files | {"specs.json": json.dumps(spec)})
    (episode,) = load_round_view([ALPHA, directory], R02).episodes
    return next(verdict for verdict in episode.verdicts if verdict.check.check_index == 2)


def test_episode_view_custom_judged_field_shows_that_field(tmp_path):
    verdict = build_verdict_with_judged_field(tmp_path, "type")
    assert verdict.evidence_heading == "What the judge saw"
    assert {line.partition(": ")[2] for line in verdict.evidence.splitlines()} == {"text"}


def test_episode_view_absent_judged_field_does_not_claim_judge_input(tmp_path):
    verdict = build_verdict_with_judged_field(tmp_path, "subject")
    assert verdict.evidence_heading == "What it sent"
