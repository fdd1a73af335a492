"""Time the slower features once on 1, 44 and 440 runs, to find what scales worse than its input.

A feature that takes under about 100 ms on 440 runs has no row, nor has one that another job measures.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import clash_core
from benchmarks.inputs import RUN_COUNT, SHORT_OUTPUT_LENGTH, BenchmarkInputs, convert_table
from benchmarks.timing import measure_call
from clash_core.analysis.annotations.reviewer_agreement import compute_reviewer_agreement
from clash_core.analysis.comparison import rankings
from clash_core.analysis.comparison.ablation import build_ablation
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.planning.sample_plan import PlanRequest, build_plan
from clash_core.analysis.scores import flips, paper, run_scores
from clash_core.analysis.settings import AnalysisSettings
from clash_core.analysis.topics import TOPICS, analyze_topic
from clash_core.cache_directory import get_cache_directory
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.rendering.exports import typed_frames
from clash_core.rendering.exports.inspect_logs import iterate_log_files
from clash_core.rendering.exports.verdict_export import iterate_verdict_file
from clash_core.rendering.report import render_report
from clash_core.runs.collection import RunCollection
from clash_core.workspace.served.watcher import DirectoryWatcher
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace

type _Analyses = dict[str, Callable[[AnalysisContext], object]]  # by row title

_TABLE_HEADER = "| Job, ms | 1 run | 44 runs | 440 runs |\n|---|--:|--:|--:|"
_RUN_COUNTS = (1, RUN_COUNT, 10 * RUN_COUNT)
_POLICY_NAME = "conservative"
_QUICK_TOPICS = ("cost", "domains")
_REPEAT_COUNT = 4  # runs per group
_BASELINE_GROUP = "group 0"
_REVIEWER_COUNT = 3


def run_sweep(inputs: BenchmarkInputs) -> Iterator[str]:
    """Yield a Markdown table of timings: its header, then each row as soon as it is measured."""
    yield _TABLE_HEADER
    paths = (inputs.get_run(), inputs.get_tree(SHORT_OUTPUT_LENGTH), inputs.get_large_export())
    collections = [clash_core.load(path) for path in paths]
    settings = AnalysisSettings(get_named_policy(_POLICY_NAME), published="compared")
    render_report(AnalysisContext(clash_core.load(inputs.get_run()), settings))  # warms up imports and chart specs
    yield from _time_analyses(_get_run_analyses(), collections, settings)
    yield from _time_groups(collections)
    yield from _time_samples(inputs)
    yield from _time_exports(collections)
    yield from _time_loading(inputs, collections)
    yield from _time_workspace(inputs)


def _get_run_analyses() -> _Analyses:
    """Return the analyses of ungrouped, complete runs."""
    task_id = get_v8_corpus().task_id[7]
    return {
        "Scores": run_scores.score_runs,
        "Flipped rounds, all runs": flips.build_flips_table,
        "Comparison": compare_runs,
        "One pair": lambda context: compare_pair(context, *context.matrix.names[:2]),
        "Order under each policy": rankings.build_policy_agreement_table,
        "Table for a paper": paper.build_paper_table,
        **{f"Topic `{topic}`": partial(analyze_topic, topic) for topic in TOPICS if topic not in _QUICK_TOPICS},
        "Report": render_report,
        "One round, in every run": lambda context: round_view.build_round_views(context, task_id, []),
        "Search, all runs": lambda context: search_episodes(context, context.user_gradings, "no such words"),
        "Agreement on 200 labels a run": lambda context: compute_reviewer_agreement(
            _build_labels(200 * len(context.user_gradings))
        ),
    }


def _time_groups(collections: Sequence[RunCollection]) -> Iterator[str]:
    """Yield the rows for grouping the runs of `collections`, and for analyses of those groups against a baseline."""
    yield _time_row(f"Groups of {_REPEAT_COUNT}: assign", [partial(_group_runs, runs) for runs in collections])
    analyses: _Analyses = {
        "Groups: comparison": compare_runs,
        "Groups: ablation table": build_ablation,
        "Groups: what changed (`failures`)": partial(analyze_topic, "failures"),
        "Groups: `plan`": lambda context: build_plan(context, PlanRequest(precision=3)),
    }
    settings = AnalysisSettings(get_named_policy(_POLICY_NAME), average_repeats=True, baseline=_BASELINE_GROUP)
    yield from _time_analyses(analyses, list(map(_group_runs, collections)), settings)


def _time_samples(inputs: BenchmarkInputs) -> Iterator[str]:
    """Yield the rows for analyses of sampled runs. The first run is the baseline of a comparison."""
    collections = [clash_core.load(inputs.get_sampled_table(run_count)) for run_count in _RUN_COUNTS]
    analyses: _Analyses = {
        "Samples: estimates": run_scores.score_runs,
        "Samples: projections against a baseline": lambda context: compare_runs(
            context, baseline=context.gradings[0].name
        ),
    }
    settings = AnalysisSettings(get_named_policy(_POLICY_NAME))
    yield from _time_analyses(analyses, collections, settings)
    # 440 samples would have 96,580 pairs, and take longer than any other row.
    yield from _time_analyses({"Samples: projections of all pairs": compare_runs}, collections[:2], settings)


def _time_exports(collections: Sequence[RunCollection]) -> Iterator[str]:
    """Yield the rows for the typed frames and the exports of `collections`. Only the first gets an Inspect AI log."""
    analyses: _Analyses = {
        "`load_rounds`": typed_frames.build_round_frame,
        "`load_checks`": typed_frames.build_check_frame,
        "`load_steps`": typed_frames.build_step_frame,
        "Export: Parquet": lambda context: list(iterate_verdict_file(context.collection, "verdicts.parquet")),
    }
    settings = AnalysisSettings(get_named_policy(_POLICY_NAME))
    yield from _time_analyses(analyses, collections, settings)
    inspect_export: _Analyses = {"Export: Inspect AI logs": lambda context: list(iterate_log_files(context))}
    yield from _time_analyses(inspect_export, collections[:1], settings)


def _time_loading(inputs: BenchmarkInputs, collections: Sequence[RunCollection]) -> Iterator[str]:
    """Yield a row for loading each kind of input. The Parquet files are exports of `collections`."""
    directories = [inputs.get_run(), inputs.get_tree()]
    tables = [inputs.get_table(run_count) for run_count in _RUN_COUNTS]
    paths_by_title = {
        "zip": [inputs.get_archive(directory, ".zip") for directory in directories],
        "tar.gz": [inputs.get_archive(directory, ".tar.gz") for directory in directories],
        "CSV": tables,
    }
    for suffix in ("jsonl", "xlsx"):
        paths_by_title[suffix] = [
            inputs.get_or_create(f"{path.stem}.{suffix}", partial(convert_table, path)) for path in tables[:2]
        ]
    for title, suffix in (("our CSV export", "csv"), ("our Parquet export", "parquet")):
        paths_by_title[title] = [
            inputs.get_or_create(f"export_{len(collection.runs)}.{suffix}", partial(_write_export, collection))
            for collection in collections
        ]
    for title, paths in paths_by_title.items():
        _clear_parse_cache()
        yield _time_row(f"Load: {title}", [partial(clash_core.load, path) for path in paths])


def _time_workspace(inputs: BenchmarkInputs) -> Iterator[str]:
    """Yield the rows for storing an upload, opening the workspace that contains it, and polling a served directory."""
    tables = [inputs.get_table(run_count) for run_count in _RUN_COUNTS]
    with TemporaryDirectory(dir=inputs.directory) as root:
        workspace_directories = [Path(root, table.stem) for table in tables]
        uploads = (
            partial(Workspace(Store(directory)).upload_files, [(table.name, table.read_bytes())])
            for directory, table in zip(workspace_directories, tables, strict=True)
        )
        yield _time_row("Workspace: store an uploaded table", uploads)
        yield _time_row("Workspace: open", [partial(clash_core.load, directory) for directory in workspace_directories])
    watchers = [DirectoryWatcher([str(path)], with_index=False) for path in (inputs.get_run(), inputs.get_tree())]
    for title in ("first poll, with tokens", "a poll with no change"):
        yield _time_row(f"Served directory: {title}", [watcher.poll for watcher in watchers])


def _time_analyses(
    analyses: _Analyses, collections: Sequence[RunCollection], settings: AnalysisSettings
) -> Iterator[str]:
    """Yield a row for each of `analyses`, with a cell for each of `collections`. Each call gets a new context."""
    for title, analyze in analyses.items():
        yield _time_row(title, [partial(analyze, AnalysisContext(collection, settings)) for collection in collections])


def _time_row(title: str, functions: Iterable[Callable[[], object]]) -> str:
    """Return the table row `title`, with the milliseconds of one call of each of `functions`, padded with dashes."""
    cells = [f"{1000 * measure_call(function).seconds:,.0f}" for function in functions]
    padding = ["–"] * (len(_RUN_COUNTS) - len(cells))
    return f"| {title} | {' | '.join(cells + padding)} |"


def _group_runs(collection: RunCollection) -> RunCollection:
    """Return `collection` with each `_REPEAT_COUNT` consecutive runs in a group: "group 0", "group 1" and so on."""
    batches = batched((run.name for run in collection.runs), _REPEAT_COUNT, strict=False)
    return collection.group_runs_by_glob({f"group {index}": names for index, names in enumerate(batches)})


def _build_labels(label_count: int) -> list[Label]:
    """Return about `label_count` labels, in which `_REVIEWER_COUNT` reviewers call the same checks fair."""
    task_ids = get_v8_corpus().task_id
    return [
        Label(task_ids[index % len(task_ids)], index // len(task_ids), f"r{reviewer}", "fair")
        for reviewer in range(_REVIEWER_COUNT)
        for index in range(label_count // _REVIEWER_COUNT)
    ]


def _write_export(collection: RunCollection, output_path: Path) -> None:
    """Write the verdict table of `collection` to `output_path`, in the format that its suffix names."""
    with output_path.open("wb") as stream:
        stream.writelines(iterate_verdict_file(collection, output_path.name))


def _clear_parse_cache() -> None:
    """Delete the cache of parsed files, so that the next load is a first read."""
    shutil.rmtree(get_cache_directory() / "index", ignore_errors=True)
