"""The Parquet export is typed, and loads again to the same runs."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import clash_core
from clash_core.reference.benchmark import POLICIES
from clash_core.rendering.exports.verdict_export import iterate_verdict_file
from tests.support.samples import RESULTS, ROOT, run_cli
from tests.support.tables import build_sample_table, build_undecided_table

GOLDEN_INPUTS = ROOT / "tests" / "golden" / "inputs"
SCORE_KEYS = ["model", "group", "rounds", "crashed", "pass_rate_min", "pass_rate_max", "mean_score_min", "audit_fit"]


def export_parquet(collection, directory):
    """Write `collection` as a Parquet file in `directory`, and return its path."""
    path = directory / "verdicts.parquet"
    path.write_bytes(b"".join(iterate_verdict_file(collection, path.name)))
    return path


def get_run_keys(collection):
    return {grading.name: grading.parsed_run.key for grading in collection.gradings}


@pytest.mark.parametrize(
    "data",
    [RESULTS, GOLDEN_INPUTS, [build_sample_table(), build_undecided_table()]],
    ids=["harness", "mixed", "sparse"],
)
def test_parquet_export_loaded_again_has_same_runs_under_every_policy(data, tmp_path):
    original = clash_core.load(data)
    loaded = clash_core.load(export_parquet(original, tmp_path))
    assert get_run_keys(loaded) == get_run_keys(original)
    for policy in POLICIES:
        scores = clash_core.score(loaded, policy=policy)[SCORE_KEYS]
        pd.testing.assert_frame_equal(scores, clash_core.score(original, policy=policy)[SCORE_KEYS], check_exact=True)


@pytest.mark.parametrize("text", ["=1+1", "'=1+1", "''", "-x", "1.10", "None", "模型"])
def test_parquet_export_with_special_text_loads_it_unchanged(text, tmp_path):
    table = build_undecided_table(text).assign(message=text, weight=1 / 3)
    checks = clash_core.load_checks(export_parquet(clash_core.load(table), tmp_path))
    assert checks[["model", "message", "weight"]].iloc[0].tolist() == [text, text, 1 / 3]


def test_parquet_export_has_types_nulls_and_no_formula_escape(tmp_path):
    table = pq.read_table(export_parquet(clash_core.load(build_undecided_table("=m")), tmp_path))
    types = [str(table[key].type) for key in ("passed", "ok", "check_index", "weight", "run")]
    assert types == ["bool", "bool", "int64", "double", "string"]
    assert table["passed"].to_pylist() == [True, None, True, True, True]
    assert table["model"][0].as_py() == "=m"


def test_export_command_with_parquet_name_keeps_groups(tmp_path):
    output = tmp_path / "verdicts.parquet"
    assert run_cli("export", RESULTS, "--group", "mine=alpha*", "-o", output).returncode == 0
    assert sorted(clash_core.score(output)["group"]) == ["beta-2", "mine"]
