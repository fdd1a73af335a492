"""Benchmarks of functions and commands. Each yields comparisons with an alternative or a lower bound."""

import io
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import clash_core
from benchmarks import alternatives, engines
from benchmarks.inputs import RUN_COUNT, BenchmarkInputs, convert_table
from benchmarks.timing import (
    Comparison,
    Measurement,
    measure_call,
    measure_command,
    measure_functions,
    measure_interleaved,
    measure_uncached_command,
    require_correct_result,
)
from clash_core.analysis.comparison.all_pairs import compute_all_pairs
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import AnalysisSettings
from clash_core.reference.benchmark import get_named_policy
from clash_core.runs.collection import RunCollection
from clash_core.stats.intervals import sum_by_cluster
from clash_core.workspace.served.watcher import DirectoryWatcher
from tests.support.browser import COMMAND
from tests.support.inputs import write_example_copies
from tests.support.judge import KEY, MODEL, run_judge_server

_POLICY_NAME = "conservative"
_TABLE_RUN_COUNTS = (RUN_COUNT, 10 * RUN_COUNT)
_SCIPY_PAIR_COUNT = 8  # SciPy is timed on this many pairs, and its time is scaled to all of them
_JUDGE_CONCURRENCY = 32
_JUDGE_LATENCY_SECONDS = 0.2
_COUNT_CHECKS_SCRIPT = """
import json, pathlib, sys
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/specs.json"))
print([len(json.load(path.open(encoding="utf-8"))["ground_truth"]["evaluation_checks"]) for path in paths])
"""


def benchmark_tree_scoring(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare `score` on a tree of runs, without and with the parse cache, with the faster of DuckDB and Polars."""
    tree = inputs.get_tree()
    score_command = [*COMMAND, "score", str(tree), "--format", "json"]
    uncached, cached, *engine_measurements = measure_interleaved(
        partial(measure_uncached_command, *score_command),
        partial(measure_command, *score_command),
        *(partial(measure_command, sys.executable, engines.__file__, name, tree) for name in engines.ENGINES),
    )
    pass_counts = sorted(run["passed"] for run in json.loads(uncached.result)["runs"])
    require_correct_result("Tree", all(json.loads(engine.result) == pass_counts for engine in engine_measurements))
    require_correct_result("Tree with the index", uncached.result == cached.result)
    fastest_engine = min(engine_measurements, key=lambda engine: engine.seconds)
    yield Comparison("`score` on the tree, first read", uncached, fastest_engine, 1)
    yield Comparison("`score` on the tree, with the index", cached, fastest_engine, 2)


def benchmark_single_run_scoring(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare `score` on one run with starting Python and importing the libraries that it cannot do without."""
    run_directory = inputs.get_run()
    ours, imports = measure_interleaved(
        partial(measure_uncached_command, *COMMAND, "score", run_directory, "--format", "json"),
        partial(measure_command, sys.executable, "-c", "import numpy, msgspec, click"),
        repeats=9,
    )
    pass_counts = [run["passed"] for run in json.loads(ours.result)["runs"]]
    require_correct_result("One run", pass_counts == clash_core.score(run_directory)["passed"].tolist())
    yield Comparison("`score` on one run", ours, imports, 1 / 3)


def benchmark_served_directory(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Time a poll of a served tree after a restart, and after one file has grown.

    The first is compared with the faster of DuckDB and Polars, and the second with the watcher's own first poll.
    """
    tree = inputs.get_tree()
    watcher = DirectoryWatcher([str(tree)])
    first_poll = measure_call(partial(_poll_and_count_passes, watcher))
    restart, *engine_measurements = measure_interleaved(
        partial(measure_call, lambda: _poll_and_count_passes(DirectoryWatcher([str(tree)]))),
        *(partial(measure_call, partial(count_passes, str(tree))) for count_passes in engines.ENGINES.values()),
    )
    require_correct_result("Restart", all(engine.result == restart.result for engine in engine_measurements))
    fastest_engine = min(engine_measurements, key=lambda engine: engine.seconds)
    yield Comparison("Open the tree after a restart", restart, fastest_engine, 10)

    episode_file = min(tree.glob("*/*/*/*/*.jsonl"))
    content = episode_file.read_bytes()

    def measure_poll_after_append() -> Measurement:
        """Truncate `episode_file` to its first line and poll. Then restore it, and measure the next poll."""
        try:
            episode_file.write_bytes(content[: content.index(b"\n") + 1])
            watcher.poll()
        finally:
            episode_file.write_bytes(content)
        return measure_call(partial(_poll_and_count_passes, watcher))

    (incremental_poll,) = measure_interleaved(measure_poll_after_append)
    require_correct_result("Append", incremental_poll.result == first_poll.result)
    yield Comparison("One file of the tree has grown", incremental_poll, first_poll, 20)


def benchmark_table_scoring(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare scoring a CSV verdict table with a pandas merge and group-by."""
    excluded_checks = _build_excluded_checks_frame()

    def count_passes_with_pandas(path: Path) -> list[int]:
        """Read the table at `path`, and return the sorted numbers of passed rounds of its runs."""
        return alternatives.count_passes_with_pandas(pd.read_csv(path, low_memory=False), excluded_checks)

    for run_count in _TABLE_RUN_COUNTS:
        path = inputs.get_table(run_count)
        ours, alternative = measure_functions(partial(_count_passes, path), partial(count_passes_with_pandas, path))
        require_correct_result("Table", ours.result == alternative.result)
        yield Comparison(f"Score a {run_count}-run table", ours, alternative, 1)


def benchmark_workbook_loading(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare loading an Excel workbook with `pandas.read_excel`."""
    path = inputs.get_or_create("table_10.xlsx", partial(convert_table, inputs.get_table(10)))
    ours, alternative = measure_functions(
        lambda: clash_core.load(path), lambda: pd.read_excel(path, engine="calamine"), repeats=5
    )
    expected_counts = alternatives.count_passes_with_pandas(alternative.result, _build_excluded_checks_frame())
    require_correct_result("Workbook", _count_passes(ours.result) == expected_counts)
    yield Comparison("Load a 10-run workbook", ours, alternative, 1)


def benchmark_paired_tests(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare the exact tests of all pairs of runs with SciPy's permutation test."""
    for run_count in _TABLE_RUN_COUNTS:
        yield _compare_paired_tests(clash_core.load(inputs.get_table(run_count)))


def _compare_paired_tests(collection: RunCollection) -> Comparison:
    """Compare testing all pairs of `collection` with SciPy, whose time is scaled up from `_SCIPY_PAIR_COUNT` pairs."""
    context = AnalysisContext(collection, AnalysisSettings())
    domain_sums, _ = sum_by_cluster(context.matrix.sort_by_rank().passed.low, context.cluster_starts)
    differences = domain_sums[0] - domain_sums[1 : _SCIPY_PAIR_COUNT + 1]
    ours, alternative = measure_functions(
        lambda: compute_all_pairs(AnalysisContext(collection, AnalysisSettings())),
        lambda: [alternatives.compute_p_with_scipy(row) for row in differences],
        repeats=3,
    )
    require_correct_result("Tests", np.allclose(ours.result["p"][:_SCIPY_PAIR_COUNT], alternative.result, atol=0.04))
    pair_count = len(ours.result)
    scaled_alternative = alternative._replace(seconds=alternative.seconds * pair_count / _SCIPY_PAIR_COUNT)
    return Comparison(f"Exact tests, {pair_count:,} pairs", ours, scaled_alternative, 100)


def benchmark_search(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare searching a run's steps with a loop over `json.loads`."""
    run_directory = inputs.get_run()
    collection = clash_core.load(run_directory)
    for frequency, text in (("rare", "no such words"), ("common", "portal.log")):
        ours, alternative = measure_functions(
            partial(clash_core.search, collection, text),
            partial(alternatives.count_matches_with_json, run_directory, text),
        )
        require_correct_result("Search", ours.result["matches"].sum() == alternative.result)
        yield Comparison(f"Search a run's steps, {frequency} text", ours, alternative, 2)


def benchmark_task_validation(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare `check-task` on 600 specs with only parsing them."""
    ours, alternative = measure_interleaved(
        partial(measure_uncached_command, *COMMAND, "check-task", inputs.get_specs(), "--format", "csv"),
        partial(measure_command, sys.executable, "-c", _COUNT_CHECKS_SCRIPT, inputs.get_specs()),
        repeats=3,
    )
    check_counts = pd.read_csv(io.BytesIO(ours.result))["checks_total"].tolist()
    require_correct_result("Specs", check_counts == json.loads(alternative.result))
    yield Comparison("`check-task`, 600 specs of 10 MB", ours, alternative, 2)


def benchmark_regrading(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare `regrade` against a loopback judge with the minimum time that its concurrency allows."""
    run_directory = inputs.get_or_create("to_regrade", partial(write_example_copies, copies=83))
    with run_judge_server(latency_seconds=_JUDGE_LATENCY_SECONDS) as judge, TemporaryDirectory() as output_directory:
        options = ["--judge", MODEL, "--base-url", judge.url, "--concurrency", str(_JUDGE_CONCURRENCY), "--yes"]
        output_path = Path(output_directory, "second.csv")
        ours = measure_uncached_command(
            f"OPENAI_API_KEY={KEY}", *COMMAND, "regrade", run_directory, *options, "--output", output_path
        )
    call_count = len(judge.prompts)
    require_correct_result("regrade", call_count == 3 * len(set(judge.prompts)))
    minimum = Measurement(call_count * _JUDGE_LATENCY_SECONDS / _JUDGE_CONCURRENCY, None)
    yield Comparison(f"`regrade`, {call_count:,} calls, {_JUDGE_CONCURRENCY} at once", ours, minimum, 0.9)


def _build_excluded_checks_frame() -> pd.DataFrame:
    """Return the `task_id` and `check_index` of each check that `_POLICY_NAME` excludes, with `excluded` True."""
    checks = sorted(get_named_policy(_POLICY_NAME).excluded_checks)
    return pd.DataFrame(checks, columns=["task_id", "check_index"]).assign(excluded=True)


def _count_passes(data: Path | RunCollection) -> list[int]:
    """Return the sorted numbers of passed rounds of the runs in `data`, under `_POLICY_NAME`."""
    return sorted(clash_core.score(data, policy=_POLICY_NAME)["passed"])


def _poll_and_count_passes(watcher: DirectoryWatcher) -> list[int]:
    """Poll `watcher` once, and return the sorted numbers of passed rounds of its runs, as published."""
    watcher.poll()
    return sorted(clash_core.score(watcher.collection)["passed"])
