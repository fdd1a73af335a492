"""Read sources one run directory at a time, which bounds memory use and lets directories be read in parallel.

The index is the on-disk cache of parsed files, in `clash_core.io.cache`. With `should_read_tokens`, logs are read in
full for token usage.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from clash_core.errors import InputError
from clash_core.io.cache import IndexEntry, LazyMapping
from clash_core.io.diagnostics import LoadReport
from clash_core.io.file_reader import FileReader
from clash_core.io.limits import MB, ResourceCounter
from clash_core.io.parsed_files import EpisodeFile, InteractionLog, RunSummary
from clash_core.io.path_metadata import DirectoryPath
from clash_core.io.progress import ProgressCallback
from clash_core.io.sources import Source
from clash_core.runs.formats import LoadedItem, parse_file
from clash_core.runs.harness.harness_directories import assemble_directory_runs, get_run_directory
from clash_core.scoring.run import ParsedRun

LARGE_INPUT_BYTES = 300 * MB  # the input size from which worker processes and the on-disk index are worth their cost
_MAX_PROCESSES = 4
# A forked worker inherits our imports, which the default, forkserver, would repeat. Only Linux forks safely.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Batch(NamedTuple):
    """The result of reading one source or one directory."""

    items: list[LoadedItem]
    load_report: LoadReport
    resource_totals: Counter[str]  # what this batch alone adds to a `ResourceCounter`


type SourceReader = Callable[[Source, Counter[str]], Batch]  # takes a source and the resource totals so far


def assemble_harness_runs(items: Sequence[LoadedItem], load_report: LoadReport) -> list[LoadedItem]:
    """Return the runs that the episode files, summaries and logs among `items` form, then all other items.

    Errors go to `load_report`.
    """
    other_items = [item for item in items if not isinstance(item, EpisodeFile | RunSummary | InteractionLog)]
    return [*assemble_directory_runs(items, load_report), *other_items]


def group_by_directory(sources: Iterable[Source]) -> dict[DirectoryPath, list[Source]]:
    """Return `sources` by run directory: their own, or the parent of a `log` or `logs` directory."""
    groups = defaultdict(list)
    for source in sources:
        groups[get_run_directory(source)].append(source)
    return groups


def read_batches(
    sources: Sequence[Source],
    counter: ResourceCounter,
    *,
    should_read_tokens: bool,
    progress: ProgressCallback,
    use_processes: bool,
) -> Iterator[Batch]:
    """Yield one batch for each run directory among `sources`, and add its resource use to `counter`.

    An input of at least `LARGE_INPUT_BYTES` uses the index, and worker processes if `use_processes`. Only the CLI may
    set that: forking is unsafe in a server or a notebook. `progress` receives the number of files read and their total.
    Raise `InputError` if a worker dies.
    """
    directories = list(group_by_directory(sources).values())
    process_count = min(os.cpu_count() or 1, len(directories), _MAX_PROCESSES)
    is_large = sum(source.input.size for source in sources) >= LARGE_INPUT_BYTES
    done_count = 0

    def report_progress(current_counter: ResourceCounter, file_count: int = 1) -> None:
        """Call `progress` with the files read and the total in `current_counter`, then count `file_count` as read."""
        nonlocal done_count
        total_count = current_counter.totals["files"]  # grows when an archive is opened
        progress(done_count, max(done_count + 1, total_count))
        done_count += file_count

    read_batch = partial(read_directory, should_read_tokens=should_read_tokens, use_index=is_large)
    if not (use_processes and is_large) or process_count < 2:
        source_reader = partial(read_source, should_read_tokens=should_read_tokens, on_file=report_progress)
        for directory_sources in directories:
            batch = read_batch(directory_sources, counter.totals.copy(), source_reader)
            counter.add_all(batch.resource_totals)
            yield batch
        return

    start_totals = counter.totals.copy()
    source_reader = partial(read_source, should_read_tokens=should_read_tokens)
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context(_START_METHOD), _initialize_worker)
    try:
        # The workers start only if a directory is not in the index.
        results = [
            _get_index_entry(directory_sources, should_read_tokens=should_read_tokens).load()
            or pool.submit(read_batch, directory_sources, start_totals, source_reader)
            for directory_sources in directories
        ]
        for directory_sources, result in zip(directories, results, strict=True):
            report_progress(counter, len(directory_sources))
            batch = result if isinstance(result, Batch) else result.result()
            counter.add_all(batch.resource_totals)
            yield batch
    except BrokenProcessPool:
        message = "A process that was reading the files died, perhaps for lack of memory. Try again."
        raise InputError(message, "worker_died") from None
    finally:
        pool.shutdown(cancel_futures=True)


def read_source(
    source: Source,
    start_totals: Counter[str],
    *,
    should_read_tokens: bool,
    on_file: Callable[[ResourceCounter], None] = lambda _: None,
) -> Batch:
    """Return the items in the file or archive `source`. Limits are enforced counting from `start_totals`.

    `on_file` is called with the current counter for each file.
    """
    counter = ResourceCounter(start=start_totals)
    reader = FileReader(counter, parse_file, should_read_tokens, lambda: on_file(counter))
    items = reader.read(source)
    return Batch(items, reader.load_report, counter.totals - start_totals)


def read_directory(
    sources: Sequence[Source],
    start_totals: Counter[str],
    source_reader: SourceReader,
    *,
    should_read_tokens: bool,
    use_index: bool,
) -> Batch:
    """Return the runs and other items in the `sources` of one directory, each read with `source_reader`.

    With `use_index`, the result comes from the on-disk index if it is there, and is otherwise added to it unless it has
    errors. Limits are enforced only while parsing, counting from `start_totals`. `should_read_tokens` must be the
    value that `source_reader` uses.
    """
    if not use_index:
        return _parse_directory(sources, start_totals, source_reader)
    return _get_index_entry(sources, should_read_tokens=should_read_tokens).get_or_read(
        lambda: _make_mappings_lazy(_parse_directory(sources, start_totals, source_reader)),
        is_cacheable=lambda batch: not batch.load_report.errors,
    )


def _parse_directory(sources: Sequence[Source], start_totals: Counter[str], source_reader: SourceReader) -> Batch:
    """Return one batch for all `sources`, each read with `source_reader`, with harness files assembled into runs.

    Raise `LimitError` if the resources used, counted from `start_totals`, exceed a limit.
    """
    counter = ResourceCounter(start=start_totals)
    load_report = LoadReport()
    items: list[LoadedItem] = []
    for source in sources:
        batch = source_reader(source, counter.totals)
        counter.add_all(batch.resource_totals)
        load_report.merge(batch.load_report)
        items += batch.items
    items = assemble_harness_runs(items, load_report)
    counter.add("runs", sum(isinstance(item, ParsedRun) for item in items))
    return Batch(items, load_report, counter.totals - start_totals)


def _get_index_entry(sources: Sequence[Source], *, should_read_tokens: bool) -> IndexEntry[Batch]:
    """Return the index entry for the local `sources` of one directory. `should_read_tokens` is part of its key."""
    read_options = sorted({(source.root_depth, source.is_explicit) for source in sources})
    return IndexEntry(
        (get_run_directory(sources[0]), should_read_tokens, read_options), (source.input for source in sources)
    )


def _make_mappings_lazy(batch: Batch) -> Batch:
    """Return `batch` with the episode locations and token usage of its runs unpickled only on first use."""
    items = [
        replace(item, episodes=LazyMapping(item.episodes), usage=LazyMapping(item.usage))
        if isinstance(item, ParsedRun)
        else item
        for item in batch.items
    ]
    return batch._replace(items=items)


def _initialize_worker() -> None:
    """Make this worker process ignore Ctrl-C, which its parent handles, and exit when its parent does."""

    def exit_with_parent() -> None:
        """Block until the parent process ends, and then terminate this process."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
