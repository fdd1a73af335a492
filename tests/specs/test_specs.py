"""Task specs: leaks, structural faults, the solver's view, and their use as an inventory."""

import json

import pytest

import clash_core
from clash_core.specs.leaks import FINDING_PREFIX
from tests.support.samples import (
    CASES,
    R02,
    R04,
    TASKS,
    V02,
    V03,
    build_rows,
    load_table,
    load_upload,
    read_files,
    score_single_run,
    to_zip,
)


def read_spec(task_id=V03):
    """Return the parsed JSON of the sample spec of `task_id`."""
    return json.loads((TASKS / task_id / "specs.json").read_text())


def check_edited_spec(edit, **options):
    """Return the `check_task` row of the sample spec V03, after `edit(spec, private, checks)` modified it."""
    spec = read_spec()
    edit(spec, spec["data"]["private"], spec["ground_truth"]["evaluation_checks"])
    return clash_core.check_task(load_upload({"specs.json": json.dumps(spec)}), **options).iloc[0]


def test_check_task_sample_specs_have_one_leak_and_no_fault():
    (leak,) = clash_core.check_task(TASKS, table="leaks").to_dict("records")
    assert leak["task_id"] == R04
    assert leak["surface"] == "chat"
    assert leak["place"] == "sessions/demo_access.jsonl, line 1"
    assert "says 46 min, but" in leak["excerpt"]
    assert clash_core.check_task(TASKS, table="faults").empty


def test_check_task_warns_that_leak_scan_is_no_proof():
    warning = clash_core.check_task(TASKS).attrs["warnings"][0]
    assert warning.code == "leak_scan_limits"
    assert "proves no text clean" in warning


LEAKING_TEXT = "it is view_only_7, I think"  # check 4 of the spec V03 expects the value VIEW_ONLY_7


@pytest.mark.parametrize(
    ("edit", "expected_surfaces"),
    [
        pytest.param(
            lambda spec, private, checks: spec.update(instruction=LEAKING_TEXT), ["instruction"], id="instruction"
        ),
        pytest.param(
            lambda spec, private, checks: private["initial_state_overrides"].update({"workspace/a.md": LEAKING_TEXT}),
            ["workspace"],
            id="workspace_file",
        ),
        pytest.param(
            lambda spec, private, checks: private["initial_state_overrides"]["emails.json"].update(
                emails=[{"body": LEAKING_TEXT}]
            ),
            ["workspace"],
            id="email",
        ),
        pytest.param(
            lambda spec, private, checks: private["background_events"][0].update(new_content=LEAKING_TEXT),
            ["workspace"],
            id="file_update_event",
        ),
        pytest.param(
            lambda spec, private, checks: private["background_events"][0].update(
                type="file_create", new_content=LEAKING_TEXT
            ),
            ["workspace"],
            id="file_create_event",
        ),
        pytest.param(
            lambda spec, private, checks: private["background_events"][1]["message"].update(text=LEAKING_TEXT),
            ["chat"],
            id="chat_event",
        ),
        pytest.param(
            lambda spec, private, checks: private["background_events"][2].update(
                state_effects=[{"note": LEAKING_TEXT}]
            ),
            ["subagent"],
            id="subagent_effect",
        ),
        pytest.param(
            lambda spec, private, checks: private["mock_subagents"][0].update(mock_response=LEAKING_TEXT),
            ["subagent"],
            id="subagent_response",
        ),
        pytest.param(
            lambda spec, private, checks: private["initial_state_overrides"].update(
                {"assets/x.png": {"__bytes_b64__": LEAKING_TEXT}}
            ),
            [],
            id="image_bytes",
        ),
        pytest.param(
            lambda spec, private, checks: private["initial_state_overrides"].update(
                {"workspace/a.json": {"view_only_7": "granted"}}
            ),
            ["workspace"],
            id="json_key_in_workspace_file",
        ),
        pytest.param(
            lambda spec, private, checks: spec["data"].update(public={"view_only_7": True}),
            ["public"],
            id="key_in_public_data",
        ),
        pytest.param(
            lambda spec, private, checks: private["background_events"][1]["message"].update(view_only_7=1),
            [],
            id="key_in_chat_message",
        ),
        pytest.param(
            lambda spec, private, checks: spec.update(canonical_instruction=LEAKING_TEXT),
            [],
            id="canonical_instruction",
        ),
        pytest.param(
            lambda spec, private, checks: (
                checks[4]["expected"].update(value="café 7"),
                private["initial_state_overrides"].update({"sessions/x.jsonl": json.dumps({"text": "CAFÉ\n  7"})}),
            ),
            ["chat"],
            id="different_case_and_whitespace",
        ),
    ],
)
def test_leak_scan_expected_value_is_reported_only_on_surfaces(edit, expected_surfaces):
    """A surface is a part of a task that the agent reads. An expected value anywhere else is not a leak."""
    assert [leak["surface"] for leak in check_edited_spec(edit)["leaks"]] == expected_surfaces


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda spec, private, checks: checks[4]["expected"].update(value="a"), id="value_too_short"),
        pytest.param(lambda spec, private, checks: checks.pop(4), id="no_check_with_value"),
    ],
)
def test_leak_scan_without_usable_value_has_no_count(edit):
    row = check_edited_spec(edit)
    assert not row["scanned"]
    assert row["leak_count"] is None


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(["first finding", "B2"], id="last_value_too_short"),
        pytest.param([f"finding {number:02}" for number in range(21)], id="last_value_beyond_limit_of_20"),
    ],
)
@pytest.mark.parametrize(("leaked_index", "expected_count"), [(0, 1), (-1, None)])
def test_leak_scan_with_unsearched_value_never_counts_zero(values, leaked_index, expected_count):
    """The scan skips the last of `values`. If only that one leaks, the count is unknown (None), and not 0."""

    def add_checks_and_leak_value(spec, private, checks):
        checks += [{"type": "llm", "criterion": FINDING_PREFIX + value} for value in values]
        spec["instruction"] = f"It is {values[leaked_index]}."

    assert check_edited_spec(add_checks_and_leak_value)["leak_count"] == expected_count


def test_check_task_unknown_option_without_judge_raises_type_error():
    with pytest.raises(TypeError, match="buget"):
        clash_core.check_task(TASKS, buget=5)


@pytest.mark.parametrize(
    ("edit", "expected_text"),
    [
        pytest.param(
            lambda spec, private, checks: [check.update(role="diagnostic") for check in checks],
            "No check is required",
            id="no_required_check",
        ),
        pytest.param(
            lambda spec, private, checks: checks[0].update(
                role="required", expected={"field": "id", "value": "absent"}
            ),
            "round lacks",
            id="absent_asset",
        ),
        pytest.param(
            lambda spec, private, checks: checks[5].update(type="vibe"), "does not know", id="unknown_check_type"
        ),
        pytest.param(
            lambda spec, private, checks: checks.append(checks[2]),
            "Check 6 is a duplicate of check 2",
            id="duplicate_check",
        ),
        pytest.param(
            lambda spec, private, checks: spec["ground_truth"].update(solution_commands=["wait 1"] * 21 + ["DONE"]),
            "21 steps",
            id="solution_over_step_budget",
        ),
        pytest.param(
            lambda spec, private, checks: spec["data"]["public"].update(hints=[{"Gold-Answer": 1}]),
            "Gold-Answer",
            id="answer_key_in_public_data",
        ),
    ],
)
def test_check_task_structural_defect_is_reported(edit, expected_text):
    (fault,) = check_edited_spec(edit)["faults"]
    assert expected_text in fault


def test_inventory_audit_labels_appear_only_for_v8():
    inventory = clash_core.check_task(TASKS / R02, table="inventory")
    assert list(inventory["family"]) == ["F3", "F1", "F1", "F1", "F5", "F4", "F2"]
    assert list(inventory["audit_label"][3:6]) == ["Over specified", "Unasked", "Not flagged"]
    other_corpus_row = check_edited_spec(lambda spec, private, checks: checks.pop())
    assert {check["audit_label"] for check in other_corpus_row["checks"]} == {None}


def test_solver_view_omits_decisive_value():
    view = json.dumps(check_edited_spec(lambda *_: None)["solver_view"])
    assert "Find which scope" in view
    assert "VIEW_ONLY_7" not in view


def test_apply_specs_other_corpus_table_gets_inventory():
    spec_files = {
        f"tasks/{number}/specs.json": json.dumps(read_spec(task) | {"task_id": f"own_r0{number}"})
        for number, task in enumerate((R04, V02))
    }
    complete_round = [["own_r00", index, True] for index in range(6)]
    incomplete_round = [["own_r01", index, True] for index in range(4)]
    table_only = load_table(complete_round + incomplete_round, ["task_id", "check_index", "passed"])
    assert score_single_run(table_only)["undecided"] == 2
    row = score_single_run(load_upload({"specs.zip": to_zip(spec_files)}, table_only))
    assert row["passed"] == 1
    assert row["undecided"] == 1
    assert row["basis"] == "your inventory"


def test_show_criteria_appear_only_for_consistent_specs():
    def get_criteria(spec_files):
        """Return the criterion that `show` gives each check of V03, with the files `spec_files` loaded."""
        collection = load_upload(spec_files, load_table(build_rows()))
        return [check["criterion"] for check in clash_core.show(collection, V03).episodes[0]["checks"]]

    assert get_criteria(read_files(TASKS))[4] == "Must contain: VIEW_ONLY_7"
    other_spec = read_spec()
    other_spec["ground_truth"]["evaluation_checks"].pop(0)
    assert not any(get_criteria({"specs.json": json.dumps(other_spec)}))


@pytest.mark.parametrize(
    ("name", "expected_surfaces", "fault_count"),
    [("leak-in-public", ["public"], 0), ("asset-found", [], 0), ("asset-ambiguous", [], 1)],
)
def test_check_task_case_has_expected_leaks_and_faults(name, expected_surfaces, fault_count):
    (row,) = clash_core.check_task(CASES / "tasks" / name).to_dict("records")
    assert [leak["surface"] for leak in row["leaks"]] == expected_surfaces
    assert len(row["faults"]) == fault_count
    assert all("can never pass" in fault for fault in row["faults"])


@pytest.mark.parametrize(
    ("asset_id", "expected_fault_count"),
    [
        pytest.param("DEMO_PORTAL_SCOPE_BOARD", 0, id="upper_case"),
        pytest.param("evidence:demo_reading", 0, id="evidence_prefix"),
        pytest.param("demo_portal_scope_board_r03", 0, id="round_suffix"),
        pytest.param("portal", 1, id="substring"),
    ],
)
def test_asset_check_id_variants_match_as_in_harness(asset_id, expected_fault_count):
    spec = read_spec(R02)
    spec["ground_truth"]["evaluation_checks"][0]["expected"]["value"] = asset_id
    result = clash_core.check_task(load_upload({"specs.json": json.dumps(spec)}))
    assert result["fault_count"][0] == expected_fault_count


def test_merge_spec_sets_duplicate_is_stored_once_and_revision_replaces_it():
    """A revision has the same checks. A spec with the same id and other checks is stored in addition."""
    loaded_once = load_upload(read_files(TASKS) | read_files(TASKS / R04, "copy/"))
    loaded_twice = load_upload(read_files(TASKS / R04), loaded_once)
    assert len(loaded_once.specs) == 4
    assert len(loaded_twice.specs) == 4
    assert len(clash_core.check_task(loaded_twice, table="leaks")) == 1
    revised = load_upload(
        {"specs.json": json.dumps(read_spec(R04)).replace("says 46 min", "says little")}, loaded_twice
    )
    assert len(revised.specs) == 4
    assert clash_core.check_task(revised, table="leaks").empty
    (note,) = revised.load_report.notes
    assert note.code == "spec_replaced"
    assert "access_request_approval_v01_r04" in note
    other_spec = read_spec(R04) | {"instruction": "Another corpus."}
    other_spec["ground_truth"]["evaluation_checks"].pop()
    assert len(load_upload({"specs.json": json.dumps(other_spec)}, revised).specs) == 5
