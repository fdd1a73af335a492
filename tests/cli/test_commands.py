"""The output, exit codes and help of the commands."""

import json
import math
import os
import re
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import clash_core
from clash_core.cli import COMMANDS, main
from clash_core.errors import InputError
from clash_core.rendering.columns import COLUMNS
from clash_core.scoring.policy_names import POLICIES
from tests.support.inputs import write_run, write_specs
from tests.support.samples import (
    ALPHA,
    BETA,
    BETA_SCORES,
    CASES,
    R02,
    RESULTS,
    ROOT,
    SAMPLES,
    TASKS,
    V02,
    build_rows,
    run_cli,
    run_cli_json,
    score_all_policies,
    to_csv,
    write_files,
)

SINGLE_TASK_DIRECTORY = SAMPLES / "single-task"
TASK = json.loads((SINGLE_TASK_DIRECTORY / "verdicts.json").read_text())


def select_keys(record, keys):
    """Return the entries of `record` that have one of `keys`."""
    return {key: record[key] for key in keys}


def get_diagnostic(arguments):
    """Run the command `arguments`, and return the `Diagnostic` of its `InputError` or of its only load error."""
    name, *options = map(str, arguments)
    try:
        main.get_command(None, name).main(options, standalone_mode=False)
    except InputError as error:
        return error.diagnostic
    (diagnostic,) = clash_core.load(options[0], skip_bad_files=True).load_report.errors
    return diagnostic


def test_score_as_json_writes_results_to_stdout_and_load_report_to_stderr():
    process = run_cli("score", RESULTS, "--policy", "conservative", "--label", "alpha-1=renamed", "--format", "json")
    expected = {"model": "renamed", "rounds": 4, "passed": 3, "crashed": 0, "undecided": 0}
    expected |= {"pass_rate": 0.75, "mean_score": 0.8125, "se": None}
    assert select_keys(json.loads(process.stdout)["runs"][0], expected) == expected
    assert "14 files" in process.stderr


def test_compare_with_partial_baseline_tests_it_against_published_models():
    result = run_cli_json("compare", ALPHA, "--published", "--baseline", "alpha-1")
    runs = {run["model"]: run for run in result["runs"]}
    expected_opus = {"pass_rate": 151 / 600, "se": 0.0261, "ci_low": 0.2012, "ci_high": 0.3099}
    expected_opus |= {"rank_best": 1, "rank_worst": 9}
    assert select_keys(runs["Claude Opus 5"], expected_opus) == pytest.approx(expected_opus, abs=1e-4)
    # Four rounds of one domain have no clustered interval and no rank.
    expected_alpha = dict.fromkeys(expected_opus) | {"pass_rate": 1 / 4}
    assert select_keys(runs["alpha-1"], expected_alpha) == expected_alpha
    assert len(result["pairs"]) == 13
    expected_pair = {"a": "alpha-1", "b": "Claude Opus 5", "rounds": 4, "only_a": 0, "only_b": 0}
    expected_pair |= {"difference": 0, "se": None, "p": 1, "p_adjusted": 1}
    assert select_keys(result["pairs"][0], expected_pair) == expected_pair


def test_compare_with_paper_method_gives_exact_mcnemar_p_and_paired_standard_error():
    inputs = [ROOT / "tests/golden/inputs" / name for name in ("alpha.csv.gz", "beta.csv.gz")]
    (pair,) = run_cli_json("compare", *inputs, "--method", "paper")["pairs"]
    only_a = 77  # rounds that only alpha passes
    only_b = 52
    discordant_count = only_a + only_b
    differences = [1] * only_a + [-1] * only_b + [0] * (600 - discordant_count)
    mcnemar_p = 2 * sum(math.comb(discordant_count, count) for count in range(only_b + 1)) / 2**discordant_count
    expected = {"a": "alpha", "b": "beta", "rounds": 600, "only_a": only_a, "only_b": only_b}
    expected |= {"difference": (only_a - only_b) / 600}
    expected |= {"se": statistics.pstdev(differences) / math.sqrt(600), "p": mcnemar_p, "p_adjusted": mcnemar_p}
    assert select_keys(pair, expected) == pytest.approx(expected)


def test_compare_with_pair_has_robustness_case_for_each_policy_and_variant():
    rows = run_cli_json("compare", RESULTS, "--pair", "alpha-1", "beta-2")["robustness"]
    variant_count = 4
    assert sum(row["case_count"] for row in rows) == variant_count * len(POLICIES)
    assert len(rows) == 10  # identical cases share a row


def test_analyze_resolve_for_published_models_gives_effect_and_p_value():
    row = run_cli_json("analyze", "resolve")["rows"][0]
    expected = {"metric": "pass_rate", "did": -0.1852, "p": 0.0524}
    assert select_keys(row, expected) == pytest.approx(expected, abs=1e-4)


def test_analyze_cost_with_prices_multiplies_token_counts():
    (row,) = run_cli_json("analyze", "cost", BETA, "--price", "beta-2=1,2")["rows"]
    input_tokens = 114_080
    output_tokens = 3_242
    assert row["cost_usd"] == pytest.approx((input_tokens * 1 + output_tokens * 2) / 1e6)


def test_check_task_with_sample_specs_finds_only_the_leak_in_chat():
    tasks = run_cli_json("check-task", TASKS)["tasks"]
    assert [[leak["surface"] for leak in task["leaks"]] for task in tasks] == [[], ["chat"], [], []]


def test_score_with_rounds_file_and_missing_fail_option_counts_missing_round_as_failure(tmp_path):
    rounds_text = f"task_id\r\n{R02}\r\n\r\naccess_request_approval_v01_r01 # short\r\n"
    write_files(tmp_path, {"split.txt": rounds_text.encode("utf-16")})
    options = ["--rounds", tmp_path / "split.txt", "--missing", "fail", "--policy", "Upper-Bound"]
    (row,) = run_cli_json("score", ALPHA, *options)["runs"]
    assert row["rounds"] == 2
    assert row["passed"] == 1


def test_table_as_latex_prints_coverage_and_rate():
    assert r"alpha-1 & 4 of 600 & 25.0\%" in run_cli("table", RESULTS, "--format", "latex").stdout


def test_export_to_new_directory_writes_table_with_same_scores(tmp_path):
    run_cli("export", RESULTS, "--output", tmp_path / "new/all.csv.gz", check=True)
    assert score_all_policies(tmp_path / "new/all.csv.gz", "beta-2") == BETA_SCORES


def test_report_with_two_runs_tabulates_their_scores(tmp_path):
    run_cli("report", RESULTS, "--output", tmp_path / "report.html", check=True)
    scores_html = re.search("<table>.*?</table>", (tmp_path / "report.html").read_text(), re.DOTALL)[0]
    header, *rows = ([cell.text for cell in row] for row in ElementTree.fromstring(scores_html).iter("tr"))
    indices = [header.index(COLUMNS[key].title) for key in ("model", "pass_rate", "conservative", "mean_score")]
    assert [[row[index] for index in indices] for row in rows] == [
        ["alpha-1", "25.0%", "75.0%", "71.4%"],
        ["beta-2", "25.0%", "25.0%", "46.4%"],
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["score", ALPHA],
        ["compare"],
        ["table"],
        ["analyze", "bands"],
        ["report"],
        ["export", ALPHA],
        ["check-task", TASKS],
        ["import-reference"],
        ["score-checks", "--verdicts", SINGLE_TASK_DIRECTORY / "verdicts.json"],
        ["solver-view", "--task", TASKS / R02 / "specs.json"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_with_existing_output_leaves_it_unchanged(arguments, tmp_path):
    output_path = write_files(tmp_path, {"existing.csv": "original"}) / "existing.csv"
    assert run_cli(*arguments, "--output", output_path).returncode == 2
    assert output_path.read_text() == "original"


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        (["score", "absent"], "path_not_found"),
        (["score", ""], "empty_path"),
        (["score", ALPHA, "--policy", "fair"], "unknown_policy"),
        (["score", ALPHA, "--label", "x=y"], "unknown_run"),
        (["score", ROOT / "Makefile"], "missing_header"),
        (["score", ALPHA / "log"], "no_verdicts"),
        (["compare", "--baseline", "x"], "unknown_run"),
        (["check-task", ALPHA], "no_specs"),
        (["serve", "absent"], "path_not_found"),
    ],
)
def test_command_with_bad_input_exits_2_with_diagnostic(arguments, expected_code):
    diagnostic = get_diagnostic(arguments)
    assert diagnostic.code == expected_code
    process = run_cli(*arguments)
    assert process.returncode == 2
    assert process.stdout == ""
    assert diagnostic in process.stderr
    assert "Traceback" not in process.stderr


def test_gate_with_empty_baseline_path_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "new", "agent", 1, output_length=0)
    assert get_diagnostic(["gate", "new", "--baseline", ""]).code == "empty_path"


def test_score_with_one_bad_file_prints_other_runs_and_exits_2(tmp_path):
    files = {"good.csv": to_csv(build_rows()), "bad.csv": to_csv([["m", R02, 0, "required", "invalid"]])}
    process = run_cli("score", write_files(tmp_path, files))
    assert process.returncode == 2
    assert "alpha" in process.stdout
    assert "bad.csv, line 2" in process.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_help_for_command_shows_example(name):
    assert f"clash-audit {name}" in run_cli(name, "--help").stdout.partition("Example:")[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_for_command_starts_with_its_top_level_summary(name):
    _usage, summary, *_ = run_cli(name, "--help").stdout.split("\n\n")
    assert " ".join(summary.split()) == COMMANDS[name].summary


def list_imported_modules(code):
    """Return the names of the modules that a new interpreter has imported after running `code`."""
    script = f"{code}\nimport json, sys\nprint(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return set(json.loads(output.splitlines()[-1]))


def test_help_at_top_level_imports_neither_numpy_nor_pandas():
    modules = list_imported_modules("from clash_core.cli import main; main(['--help'], standalone_mode=False)")
    assert modules & {"numpy", "pandas"} == set()


@pytest.mark.parametrize("output_format", ["table", "json"])
def test_score_on_harness_files_imports_neither_pandas_nor_pyarrow(output_format):
    arguments = ["score", str(RESULTS), "--format", output_format]
    modules = list_imported_modules(
        f"from clash_core.cli import main; assert not main({arguments}, standalone_mode=False)"
    )
    assert modules & {"pandas", "pyarrow"} == set()


def test_core_when_imported_does_not_import_streamlit():
    assert "streamlit" not in list_imported_modules("import clash_core.api, clash_core.rendering.report")


def test_package_before_first_use_lists_notebook_functions():
    output = subprocess.check_output([sys.executable, "-c", "import clash_core; print(*dir(clash_core))"], text=True)
    assert set(output.split()) >= set(clash_core.__all__)


def run_score_checks(tmp_path, task, *options):
    """Return the finished `score-checks` process for `task`, and its result if it succeeded."""
    write_files(tmp_path, {"verdicts.json": json.dumps(task)})
    output_path = tmp_path / "out/result.json"
    process = run_cli("score-checks", "--verdicts", tmp_path / "verdicts.json", "--output", output_path, *options)
    return process, json.loads(output_path.read_text()) if process.returncode == 0 else None


def test_score_checks_with_inventory_writes_result_in_auto_research_format(tmp_path):
    process, result = run_score_checks(
        tmp_path, TASK, "--expected-checks", SINGLE_TASK_DIRECTORY / "expected-checks.json"
    )
    kind = "external_check_verdict_aggregation"
    assert json.loads(process.stdout) == {
        "action": "score-checks",
        "kind": kind,
        "local_agent_executed": False,
        "capability_claim": False,
    }
    assert result == {
        "task_id": R02,
        "policy": "conservative",
        "required_checks": 6,
        "required_passed": 6,
        "diagnostic_checks": 1,
        "demoted_indices": [4],
        "observed_checks_all_pass": True,
        "observed_required_pass_fraction": 1.0,
        "coverage_verified": True,
        "coverage_basis": "caller_supplied_complete_check_inventory",
        "all_pass": True,
        "required_pass_fraction": 1.0,
        "kind": kind,
        "official_task_inventory_verified": False,
        "semantic_judging_performed": False,
        "local_capability_score": None,
        "diagnostic_only": True,
        "promotion_eligible": False,
    }


@pytest.mark.parametrize(
    ("task", "policy", "expected"),
    [
        (TASK | {"expected_checks": TASK["checks"]}, "as_published", [False, 6 / 7, False, 6 / 7]),
        (TASK, "broad", [None, None, True, 1]),
        (TASK | {"checks": TASK["checks"][4:5], "expected_checks": TASK["checks"][4:5]}, "conservative", [None] * 4),
        (TASK | {"checks": []}, "conservative", [None] * 4),
        (TASK | {"task_id": "own.task-1"}, "conservative", [None, None, False, 6 / 7]),
    ],
    ids=["inventory", "no inventory", "only check excluded", "no checks", "other corpus without inventory"],
)
def test_score_checks_figure_is_null_without_inventory_or_required_check(tmp_path, task, policy, expected):
    """`all_pass` and its fraction need an inventory. They and the observed figures also need a required check."""
    result = run_score_checks(tmp_path, task, "--policy", policy)[1]
    keys = ["all_pass", "required_pass_fraction", "observed_checks_all_pass", "observed_required_pass_fraction"]
    assert [result[key] for key in keys] == expected


@pytest.mark.parametrize(
    "change",
    [
        {"task_id": "a b"},
        {"checks": TASK["checks"] * 2},
        {"checks": [{"check_index": True, "role": "required", "passed": True}]},
        {"checks": [{"check_index": 0, "role": "scored", "passed": True}]},
        {"checks": [{"check_index": 0, "role": "required", "passed": 1}]},
        {"expected_checks": TASK["checks"][1:]},
    ],
    ids=["space in task id", "duplicate checks", "boolean index", "scored role", "integer verdict", "short inventory"],
)
def test_score_checks_with_invalid_verdicts_exits_2_without_output(tmp_path, change):
    assert run_score_checks(tmp_path, TASK | change)[0].returncode == 2
    assert not (tmp_path / "out").exists()


def test_score_checks_with_two_inventories_exits_2(tmp_path):
    process, _ = run_score_checks(
        tmp_path,
        TASK | {"expected_checks": TASK["checks"]},
        "--expected-checks",
        SINGLE_TASK_DIRECTORY / "expected-checks.json",
    )
    assert process.returncode == 2
    assert "expected_checks" in process.stderr


def test_solver_view_with_large_spec_writes_public_fields(tmp_path):
    (spec,) = write_specs(tmp_path, 1).glob("*/specs.json")
    assert spec.stat().st_size > 10e6
    assert run_cli("solver-view", "--task", spec, "--output", tmp_path / "view.json").returncode == 0
    assert list(json.loads((tmp_path / "view.json").read_text())) == [
        *("task_id", "instruction", "public_data", "visible_constraints", "upstream_revision"),
        *("solver_reference_access", "reference_isolation_verified", "public_input_trust_boundary"),
    ]


def test_import_reference_without_release_uses_bundled_copy(tmp_path):
    run_cli(
        "import-reference",
        "--output",
        tmp_path / "r.json",
        env=os.environ | {"CLASH_RELEASE_DIR": str(tmp_path)},
        check=True,
    )
    summary = json.loads((tmp_path / "r.json").read_text())
    assert summary["schema_version"] == 2
    assert summary["audit"]["conservative_demoted_checks"] == 306
    assert summary["audit"]["sensitivity"][3]["mcnemar_exact_p"] == {"opus5_vs_opus": 0.002, "opus5_vs_sol": 0.142}
    assert [row["model"] for row in summary["curated"]["unscorable_required_checks"]] == ["3.1-pro"]


def test_solver_view_with_nan_in_spec_exits_2_without_output(tmp_path):
    spec_path = CASES / "tasks/not-a-number/specs.json"
    process = run_cli("solver-view", "--task", spec_path, "--output", tmp_path / "view.json")
    assert process.returncode == 2
    assert list(tmp_path.iterdir()) == []
    assert re.search(r"\bnan\b", process.stderr)


def test_score_with_provider_error_counts_it_and_lists_round_to_rerun():
    assert run_cli_json("score", BETA)["runs"][0]["provider_impacted"] == 1
    assert [row["task_id"] for row in run_cli_json("score", BETA, "--table", "rerun")["rerun"]] == [V02]


def test_compare_with_undecided_round_gives_bounds_instead_of_difference():
    (pair,) = run_cli_json("compare", CASES / "conclusions/one-blank.csv.gz")["pairs"]
    assert pair["difference"] is None
    assert pair["difference_min"] == 49 / 600
    assert pair["difference_max"] == 50 / 600
