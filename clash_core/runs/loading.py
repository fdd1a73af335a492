"""Load paths, uploads and data frames into a `RunCollection`. An invalid file is reported, and the others load.

With `should_read_tokens`, logs are read in full for token usage.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

lazy import pandas as pd

from clash_core.errors import Diagnostic, InputError, LimitError
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.path_metadata import DirectoryPath, strip_task_directories
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.io.sources import Source, build_memory_source, find_sources
from clash_core.runs.batches import Batch, assemble_harness_runs, read_batches
from clash_core.runs.collection import RunCollection
from clash_core.runs.formats import LoadedItem
from clash_core.runs.harness.single_task_runs import assemble_single_task_runs
from clash_core.scoring.run import ParsedRun
from clash_core.specs.spec import Spec
from clash_core.specs.spec_file import SpecFile
from clash_core.specs.spec_sets import SpecSet
lazy from clash_core.io.tabular.dataframe import read_frame

_NO_VERDICTS_ERROR = Diagnostic(
    "no_verdicts",
    "No verdicts were found. Give a run's episode files (.jsonl), a verdict table or verdicts.json; "
    "a summary and logs only name the model. To name an uploaded run, upload its .summary file alone.",
)


def load_paths(
    paths: Iterable[str | os.PathLike[str]],
    frames: Sequence[pd.DataFrame] = (),
    *,
    should_read_tokens: bool = False,
    progress: ProgressCallback = ignore_progress,
    use_processes: bool = False,
    base_collection: RunCollection | None = None,
    allow_empty: bool = False,
) -> RunCollection:
    """Return `base_collection`, or an empty collection, with the runs and specs in `paths` and `frames` added.

    Its load report includes that of `base_collection`, and has an error for each invalid file. Finding nothing is such
    an error too, unless `allow_empty` is set, or there are no files and `base_collection` is not empty. Only the CLI
    may set `use_processes`, which reads a large input in worker processes. A path that does not exist raises
    `InputError`, and exceeding a limit raises `LimitError`.
    """
    counter = ResourceCounter()
    load_report = LoadReport()
    sources = find_sources(paths, counter, load_report)
    batches = read_batches(
        sources, counter, should_read_tokens=should_read_tokens, progress=progress, use_processes=use_processes
    )
    items = _collect_items(batches, load_report)
    for number, frame in enumerate(frames, start=1):
        source = build_memory_source("the data frame" if len(frames) == 1 else f"data frame {number}")
        try:
            items += assemble_harness_runs(read_frame(frame, source, counter, load_report), load_report)
        except LimitError:
            raise
        except InputError as error:
            load_report.errors.append(error.diagnostic)
    base_collection = base_collection or RunCollection()
    load_report.merge(base_collection.load_report)
    has_only_base = not sources and bool(base_collection.gradings or base_collection.spec_sets)
    collection = add_parsed_items(base_collection, items, load_report, allow_empty=allow_empty or has_only_base)
    load_report.run_count = len(collection.runs)
    return collection


def load_sources(
    sources: Sequence[Source],
    counter: ResourceCounter,
    *,
    should_read_tokens: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Callable[[RunCollection], RunCollection]:
    """Read `sources`, and return a function that adds their runs and specs to a collection.

    Reading is slow and adding is fast, so the caller can choose the collection after the read. Resources are added to
    `counter`.
    """
    load_report = LoadReport()
    batches = read_batches(
        sources, counter, should_read_tokens=should_read_tokens, progress=progress, use_processes=False
    )
    items = _collect_items(batches, load_report)
    return lambda collection: add_parsed_items(collection, items, load_report)


def add_parsed_items(
    collection: RunCollection, items: Sequence[LoadedItem], load_report: LoadReport, *, allow_empty: bool = False
) -> RunCollection:
    """Return `collection` with the runs and specs among `items` added, and with `load_report` as its report.

    Single-task files are first assembled into runs, and the specs of one directory form a set. Finding neither runs nor
    specs adds an error to `load_report`, unless it has one or `allow_empty` is set.
    """
    parsed_runs = [item for item in items if isinstance(item, ParsedRun)]
    parsed_runs += assemble_single_task_runs(items, load_report)
    specs_by_directory: dict[DirectoryPath, list[Spec]] = defaultdict(list)
    for item in items:
        if isinstance(item, SpecFile):
            specs_by_directory[strip_task_directories(item.source, item.spec.task_id)].append(item.spec)
    if not (allow_empty or parsed_runs or specs_by_directory or load_report.errors):
        load_report.errors.append(_NO_VERDICTS_ERROR)
    spec_sets = [SpecSet(tuple(specs)) for specs in specs_by_directory.values()]
    return collection.add_parsed_runs(parsed_runs, spec_sets, load_report)


def _collect_items(batches: Iterable[Batch], load_report: LoadReport) -> list[LoadedItem]:
    """Return the items of all `batches`, and merge their reports into `load_report`."""
    items = []
    for batch in batches:
        items += batch.items
        load_report.merge(batch.load_report)
    return items
