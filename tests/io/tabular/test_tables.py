"""Verdict tables in the layouts, encodings and formats that common tools write."""

import json
import math
from itertools import cycle

import pytest

import clash_core
from clash_core.examples import verdicts
from clash_core.scoring.verdicts import Verdict
from tests.support.inputs import write_table
from tests.support.samples import (
    ALPHA_SCORES,
    HEADER,
    R02,
    R04,
    V02,
    V03,
    build_rows,
    get_load_error,
    get_names,
    load_table,
    load_upload,
    renumber_from_one,
    renumber_without_diagnostics,
    score_all_policies,
    score_single_run,
    to_csv,
    write_files,
)
from tests.support.table_formats import ALPHA_CSV, ALPHA_FRAME, EQUIVALENT_TABLES, build_workbook


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_load_table_variant_as_upload_or_path_gives_alpha_scores(name, tmp_path):
    files = {name: EQUIVALENT_TABLES[name]}
    assert score_all_policies(load_upload(files), "alpha") == ALPHA_SCORES
    assert score_all_policies(clash_core.load(write_files(tmp_path, files)), "alpha") == ALPHA_SCORES


def test_score_frame_with_or_without_index_gives_alpha_scores():
    assert score_all_policies(ALPHA_FRAME) == ALPHA_SCORES
    assert score_all_policies(ALPHA_FRAME.set_index(["model", "task_id"])) == ALPHA_SCORES


@pytest.mark.parametrize(
    ("models", "encoding"),
    [(["None", "NA", "1.10", "1.1", "nan"], "utf-8"), (["模型", "модель"], "utf-16"), (["Café €"], "cp1252")],
)
def test_load_unusual_model_names_are_preserved(models, encoding):
    collection = load_upload({"v.csv": to_csv([row for model in models for row in build_rows(model)]).encode(encoding)})
    assert get_names(collection) == sorted(models)


def test_load_equivalent_unicode_names_give_one_run():
    spellings = ["Café 1", "Cafe\u0301 1", "Café\u00a01", " Café  1\u200b"]
    rows = [[spelling, *row[1:]] for spelling, row in zip(cycle(spellings), build_rows())]
    assert score_all_policies(load_table(rows), "Café 1") == ALPHA_SCORES


def test_load_without_model_column_uses_file_or_sheet_name():
    body = [HEADER[1:], *(row[1:] for row in build_rows())]
    assert get_names(load_upload({"my agent.csv": to_csv(body[1:], body[0])})) == ["my agent"]
    assert get_names(load_upload({"b.xlsx": build_workbook(first=body, second=body)})) == ["first", "second"]


def test_load_run_column_separates_repeats():
    rows = [[*row, run] for run in ("1", "2") for row in build_rows()]
    assert get_names(load_table(rows, [*HEADER, "run"])) == ["alpha/1", "alpha/2"]


def test_load_error_row_without_check_index_is_crash():
    graded_rows = [row for row in build_rows() if row[1] != R04]
    crash_row = ["alpha", R04, "", "", "", "HTTP 429"]
    row = score_single_run(load_table([*graded_rows, crash_row], [*HEADER, "error"]))
    assert row["rounds"] == 4
    assert row["passed"] == 0
    assert row["crashed"] == 1


@pytest.mark.parametrize(
    ("extra_row", "expected"),
    [
        (["alpha", V02, 9, "required", "maybe"], ["line 26", "passed", '"maybe"', "true or false"]),
        (["alpha", V02, 9, "required", "0.5"], ["line 26", "passed", '"0.5"']),
        (["alpha", V02, 1.5, "required", True], ["line 26", "check_index", '"1.5"']),
        (["alpha", V02, -1, "required", True], ["line 26", "check_index", '"-1"']),
        (["alpha", V02, "", "required", True], ["line 26", "check_index is empty"]),
        (["alpha", V02, 9, "optional", True], ["line 26", "role", '"optional"']),
        (["", V02, 9, "required", True], ["line 26", "model is empty"]),
        (["alpha", "", 9, "required", True], ["line 26", "task_id is empty"]),
        (["alpha", R02, 4, "required", True], ["line 6", "line 26", "disagree on check 4"]),
        (["alpha", R02, "", "", "", "boom"], ["line 2 ", "line 26", "crash"]),
        (["alpha", V02, 9, "required", True, "", "1,000"], ["line 26", "weight", "thousands"]),
        (["alpha", V02, 9, "required", True, "", "", "85"], ["line 26", "score", "0 to 1"]),
        (["alpha", V02, 9, "required", True, "", "", "", "stray"], ["line 26", "9 cells"]),
    ],
)
def test_load_invalid_row_reports_file_line_field_and_value(extra_row, expected):
    header = [*HEADER, "error", "weight", "score"]
    padded_rows = [row + [""] * (len(header) - len(row)) for row in [*build_rows(), extra_row]]
    collection = load_upload({"bad.csv": to_csv(padded_rows, header), "good.csv": to_csv(build_rows("good"))})
    (message,) = collection.load_report.errors
    for part in ["bad.csv", *expected]:
        assert part in message
    assert score_all_policies(collection, "good") == ALPHA_SCORES


@pytest.mark.parametrize(
    ("content", "code", "expected"),
    [
        (ALPHA_FRAME.drop(columns="passed").to_csv(), "missing_column", "passed"),
        (ALPHA_FRAME.drop(columns="check_index").to_csv(), "invalid_value", "line 2: check_index"),
        (ALPHA_FRAME.drop(columns=["check_index", "role"]).to_csv(), "conflicting_rows", "check_index"),
        (ALPHA_FRAME.drop(columns="role").to_csv(), "missing_roles", "role"),
        (ALPHA_FRAME.assign(Passed=True).to_csv(), "duplicate_column", "passed"),
        (
            ALPHA_FRAME.drop(columns="passed").assign(success=ALPHA_FRAME["task_id"] == R04).to_csv(),
            "invalid_value",
            "line 3: passed",
        ),
        (to_csv([[R04, True, "retried"]], ["task_id", "passed", "error"]), "invalid_value", "line 2: error"),
        (ALPHA_FRAME.assign(score=0).to_csv(), "invalid_value", "line 2: score"),
        (ALPHA_FRAME.assign(score=0.5).to_csv(), "invalid_value", "line 2: score"),
        (ALPHA_FRAME.assign(round_checks=5).to_csv(), "invalid_value", "line 2: round_checks"),
        (ALPHA_FRAME.assign(note="x").to_csv().replace(",x\n", ',"x\n', 1), "unclosed_quote", "line 2"),
        (to_csv([]), "no_rows", "v.csv"),
        (to_csv(build_rows()[1:], build_rows()[0]), "missing_header", "v.csv"),
    ],
    ids=[
        "no passed column",
        "no check_index column",
        "no check_index or role column",
        "no role column",
        "two passed columns",
        "only round outcomes beside checks",
        "passed round with error",
        "score 0 on passed check",
        "fractional score on passed check",
        "round_checks too small",
        "unclosed quote",
        "only header",
        "no header",
    ],
)
def test_load_incomplete_or_contradictory_table_reports_code_and_cause(content, code, expected):
    error = get_load_error({"v.csv": content})
    assert error.code == code
    assert expected in error


def test_score_round_level_table_supports_only_published_policy():
    collection = load_table([[R02, "no", ""], [R04, "yes", ""], [V02, "", "timeout"]], ["task_id", "passed", "error"])
    row = score_single_run(collection)
    assert row["pass_rate"] == 1 / 3
    assert row["crashed"] == 1
    assert math.isnan(row["mean_score"])
    assert math.isnan(score_single_run(collection, policy="conservative")["pass_rate"])


def test_score_unverifiable_check_indexes_need_trust_indices_or_harness_check_names():
    collection = load_table([row for row in build_rows() if row[1] == R02])
    row = score_single_run(collection, policy="conservative")
    assert "--trust-indices" in row["note"]
    assert math.isnan(row["pass_rate"])
    assert score_single_run(collection, policy="conservative", trust_indices=True)["pass_rate"] == 1
    named = load_table([row for row in build_rows(names=True) if row[1] == R02], [*HEADER, "name"])
    assert score_single_run(named, policy="conservative")["pass_rate"] == 1
    custom_named = load_table(
        [[*row, f"my check {row[2]}"] for row in build_rows() if row[1] == R02], [*HEADER, "name"]
    )
    assert custom_named.gradings[0].fit == "unconfirmed"


@pytest.mark.parametrize("with_names", [False, True], ids=["unnamed", "named"])
@pytest.mark.parametrize(
    ("renumber", "cause", "task_ids"),
    [
        pytest.param(renumber_from_one, "count from 1", [R02], id="from 1, R02"),
        pytest.param(renumber_from_one, "count from 1", [V02], id="from 1, V02"),
        pytest.param(renumber_from_one, "count from 1", [V03], id="from 1, V03"),
        pytest.param(renumber_from_one, "count from 1", [R02, R04, V02, V03], id="from 1, all"),
        # Skipping diagnostic checks leaves the rows of R02 unchanged.
        pytest.param(renumber_without_diagnostics, "skip diagnostic", [V02], id="no diagnostics, V02"),
        pytest.param(renumber_without_diagnostics, "skip diagnostic", [V03], id="no diagnostics, V03"),
        pytest.param(renumber_without_diagnostics, "skip diagnostic", [R02, R04, V02, V03], id="no diagnostics, all"),
    ],
)
def test_score_misnumbered_checks_has_no_audit_score(renumber, cause, task_ids, with_names):
    correct_rows = [row for row in build_rows(names=with_names) if row[1] in task_ids]
    misnumbered = load_table(renumber(correct_rows), [*HEADER, "name"])
    correct = load_table(correct_rows, [*HEADER, "name"])
    row = score_single_run(misnumbered, policy="conservative")
    assert math.isnan(row["pass_rate"])
    assert cause in row["note"]
    assert score_single_run(misnumbered)["mean_score"] == score_single_run(correct)["mean_score"]


def test_score_required_checks_numbered_from_one_is_misnumbered():
    rows = renumber_from_one(renumber_without_diagnostics(build_rows(names=True)))
    collection = load_table(rows, [*HEADER, "name"])
    assert collection.gradings[0].fit == "misnumbered"
    assert score_single_run(collection)["pass_rate"] == 0.25


def test_load_misnumbered_run_beside_valid_run_is_unconfirmed():
    collection = load_table([*build_rows("right"), *renumber_without_diagnostics(build_rows("wrong"))])
    assert [item.fit for item in collection.gradings] == ["v8", "unconfirmed"]


def test_score_downloadable_template_table_supports_audit_policies():
    collection = load_upload({"verdicts.csv": verdicts.build_template_csv()})
    assert score_single_run(collection, policy="as_published")["passed"] == 1
    assert score_single_run(collection, policy="upper_bound")["passed"] == 2


def test_load_large_table_after_one_cell_edit_gives_new_score_and_one_new_run(tmp_path):
    path = write_table(tmp_path / "large.csv", run_count=17)
    before = clash_core.load(path)
    text = path.read_text()
    assert text.count("\n") > 60_000
    path.write_text("required,true".join(text.rsplit("required,false", 1)))
    assert clash_core.score(path)["mean_score"].sum() > clash_core.score(before)["mean_score"].sum()
    assert len(load_upload({"large.csv": path.read_bytes()}, before).runs) == 17 + 1  # only the edited run is new


@pytest.mark.parametrize("line_index", [0, 5, 23])
def test_json_lines_table_malformed_row_is_rejected(line_index):
    lines = ALPHA_FRAME.to_json(orient="records", lines=True).splitlines()
    lines[line_index] = lines[line_index].replace("}", ",}")
    error = get_load_error({"v.jsonl": "\n".join(lines)})
    assert error.code == "invalid_json_row"
    assert error.location == f"v.jsonl, line {line_index + 1}"


def test_json_lines_table_truncated_row_is_rejected():
    text = '{"model":"alpha","task_id":"con' + ALPHA_FRAME.to_json(orient="records", lines=True)
    error = get_load_error({"v.jsonl": text})
    assert error.code == "invalid_json_row"
    assert error.location == "v.jsonl, line 1"


def test_table_task_id_with_color_codes_is_rejected():
    assert "line 2: task_id" in get_load_error({"v.csv": ALPHA_CSV.replace(R02, f"\x1b[32m{R02}\x1b[0m", 1)})


@pytest.mark.parametrize(
    ("verdict_key", "outcome_key"), [("passed", "success"), ("passed", "status"), ("check_passed", "passed")]
)
def test_json_row_with_round_outcome_but_no_verdict_has_unknown_verdict(verdict_key, outcome_key):
    rows = [
        {"task_id": R02, "check_index": 0, "role": "required", verdict_key: True, outcome_key: True},
        {"task_id": R02, "check_index": 1, "role": "required", outcome_key: True},
    ]
    (grading,) = load_upload({"v.json": json.dumps(rows)}).gradings
    assert grading.verdicts.checks.verdict.tolist() == [Verdict.PASS, Verdict.UNKNOWN]


def test_json_crash_row_with_row_number_stays_a_crash():
    rows = [
        {"index": 0, "task_id": R02, "check_index": 0, "role": "required", "passed": True},
        {"index": 1, "task_id": R04, "error": "timeout"},
    ]
    (grading,) = load_upload({"v.json": json.dumps(rows)}).gradings
    assert grading.verdicts.rounds.crashed.tolist() == [False, True]


def test_json_rows_with_different_keys_for_passed_keep_their_verdicts():
    rows = [
        {"task_id": R02, "check_index": 0, "role": "required", "passed": True},
        {"task_id": R02, "check_index": 1, "role": "required", "success": False},
    ]
    (grading,) = load_upload({"v.json": json.dumps(rows)}).gradings
    assert grading.verdicts.checks.verdict.tolist() == [Verdict.PASS, Verdict.FAIL]
