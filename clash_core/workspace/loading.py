"""Load workspace directories that are given as input paths."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from clash_core.errors import Diagnostic
from clash_core.runs.collection import BaselineMark, RunCollection
from clash_core.runs.deduplication import is_duplicate
from clash_core.runs.grouping import compute_group_key
from clash_core.runs.loading import load_paths
from clash_core.scoring.run import ParsedRun
from clash_core.workspace.store import Store, is_workspace
lazy from clash_core.workspace.workspace import Workspace

type PathLike = str | os.PathLike[str]


def load_workspaces(
    paths: Iterable[PathLike], *, should_read_tokens: bool = False, ancestors: frozenset[Path] = frozenset()
) -> tuple[RunCollection, list[PathLike]]:
    """Return one collection with the runs of the workspaces among `paths`, and a list of the other paths.

    `ancestors` has the resolved directories of the workspaces that are already being opened. They go to the other
    paths, which stops a cycle. With `should_read_tokens`, logs are read in full for token usage. The first workspace
    that marks a baseline sets it.
    """
    merged = RunCollection()
    other_paths = []
    for path in paths:
        if not is_workspace(path) or Path(path).expanduser().resolve() in ancestors:
            other_paths.append(path)
            continue
        collection = _load_workspace(Store(Path(path).expanduser()), should_read_tokens, ancestors)
        collection.load_report.merge(merged.load_report)
        if merged.gradings or merged.spec_sets:
            collection = _merge_workspaces(merged, collection)
        merged = collection
    return merged, other_paths


def _merge_workspaces(first: RunCollection, second: RunCollection) -> RunCollection:
    """Return the runs of both, with the baseline of `first`, or else of `second`.

    The load report is that of `second`, into which the caller has merged that of `first`.
    """
    parsed_runs = _list_named_parsed_runs(second)
    merged = first.add_parsed_runs(parsed_runs, second.spec_sets, second.load_report)
    if first.baseline_group or not second.baseline_group:
        return merged
    # The merge assigns new run ids, and may keep the copy of a run that `first` has.
    named_by_grading = dict(zip(second.gradings, parsed_runs, strict=True))
    run_ids = frozenset(
        grading.run.id
        for marked in second.groups[second.baseline_group]
        for grading in merged.gradings
        if grading.parsed_run is named_by_grading[marked] or is_duplicate(grading, marked)
    )
    return replace(merged, baseline_mark=BaselineMark(second.baseline_group, run_ids))


def _list_named_parsed_runs(collection: RunCollection) -> list[ParsedRun]:
    """Return the parsed runs of `collection` with their current models, names and groups, as an export has them."""
    group_keys = {name: compute_group_key(repeats) for name, repeats in collection.groups.items()}
    return [
        replace(
            grading.parsed_run,
            config=grading.run.config,
            run_name=grading.run.name,
            exported_group=group,
            exported_group_key=group_keys[group],
        )
        for grading, group in collection.group_by_grading.items()
    ]


def _load_workspace(store: Store, should_read_tokens: bool, ancestors: frozenset[Path]) -> RunCollection:
    """Return the runs of the workspace in `store`, including those of the directories that were served with it.

    A served path that no longer exists is a load error. The other parameters are as in `load_workspaces`.
    """
    with store.read_state() as state:
        paths = [*state.served_paths, str(store.directory)]  # run files may share the workspace's directory
    missing_paths = [path for path in paths if not Path(path).exists()]
    existing_paths = [path for path in paths if path not in missing_paths]
    ancestors |= {store.directory.resolve()}
    nested, run_paths = load_workspaces(existing_paths, should_read_tokens=should_read_tokens, ancestors=ancestors)
    # Finding no run is not an error, since runs may arrive later.
    served = load_paths(run_paths, should_read_tokens=should_read_tokens, base_collection=nested, allow_empty=True)
    collection = Workspace(store, lambda: served).get_collection()
    collection.load_report.errors += served.load_report.errors
    collection.load_report.errors += [
        Diagnostic("missing_path", f"{path}, which was served with this workspace, no longer exists.", path)
        for path in missing_paths
    ]
    return collection
