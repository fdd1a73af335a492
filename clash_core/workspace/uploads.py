"""Add uploaded runs and task specs to a workspace transaction, and write their files.

A `store` of None means that the workspace is in memory. A join combines a run and its retries into one run.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from clash_core.io.diagnostics import LoadReport
from clash_core.io.sources import Source
from clash_core.runs.collection import RunCollection
from clash_core.runs.deduplication import is_duplicate, is_redundant_copy
from clash_core.runs.naming import assign_names
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import ParsedRun
from clash_core.specs.spec import Spec
from clash_core.specs.spec_sets import SpecSet
from clash_core.workspace import record_archives, recovery, serialization
from clash_core.workspace.assembly import WorkspaceView, grade_stored_runs
from clash_core.workspace.schema import StoredUpload
from clash_core.workspace.state_manager import Transaction
from clash_core.workspace.store import Store, get_file_id


def store_upload(
    store: Store | None,
    transaction: Transaction,
    add_upload: Callable[[RunCollection], RunCollection],
    sources: Sequence[Source],
    served_specs: Sequence[Spec],
) -> LoadReport:
    """Add an upload to `transaction`, write its files to `store`, and return its load report.

    `add_upload` takes a collection of the earlier uploads, without renames or joins, and returns it with the new runs
    and specs. Their episodes and spec files are copied from `sources`, if there are any. `served_specs` are never
    stored. A duplicate of a corrupt upload repairs it. A duplicate of a removed run replaces it, which ends its undo.
    """
    state, files, view = transaction
    spec_sets = view.collection.spec_sets
    stored_runs = [(upload.run_id, files[upload.file_id]) for upload in state.uploads if upload.file_id in files]
    stored_gradings = grade_stored_runs(stored_runs, spec_sets, [])
    removed_gradings = [grading for grading in stored_gradings if grading.run.id in state.removal_times]
    visible_gradings = [grading for grading in stored_gradings if grading.run.id not in state.removal_times]
    before = assign_names(visible_gradings, {run_id for run_id, _ in stored_runs})
    after = add_upload(RunCollection(tuple(before), spec_sets))
    load_report = deepcopy(after.load_report)  # a second call of `add_upload` would add to the original
    after = _drop_copies_of_joined_runs(view, before, after, load_report)

    new_runs = _register_uploads(transaction, before, after)
    if store and sources:
        duplicates = [grading for grading in after.gradings if grading.name in after.load_report.duplicates]
        new_runs |= recovery.repair_duplicates(
            store, state, files, duplicates, lambda: add_upload(RunCollection((), spec_sets)).gradings
        )
    archived_runs = record_archives.archive_episodes(store, new_runs, sources) if sources else new_runs
    for file_id, parsed_run in archived_runs.items():
        files[file_id] = parsed_run
        if store:
            _write_serialized_file(store, file_id, serialization.encode_parsed_run(parsed_run))

    # A removed run that is uploaded again can no longer be restored, or it would be shown twice.
    new_gradings = [grading for grading in after.gradings if grading.parsed_run in new_runs.values()]
    state.drop_runs({old.run.id for old in removed_gradings if any(is_duplicate(old, new) for new in new_gradings)})
    if store:
        recovery.replace_corrupt_uploads(store, state, files, new_runs)
    _store_specs(store, transaction, after, sources, served_specs)
    return load_report


def _drop_copies_of_joined_runs(
    view: WorkspaceView, before: Sequence[Grading], after: RunCollection, load_report: LoadReport
) -> RunCollection:
    """Return `after` without the new gradings that add nothing to a joined run of `view`, such as its export.

    `after` starts with the stored gradings `before`, which are not joined, so deduplication missed those copies.
    `load_report` is updated to list each as a duplicate. A join that includes a served run is ignored, since that run's
    files may disappear.
    """
    joined_ids = {part_id for join in view.state.joins for part_id in join}
    uploaded_ids = {upload.run_id for upload in view.state.uploads}
    joined_gradings = [
        grading
        for grading in view.collection.gradings
        if grading.run.id in joined_ids and uploaded_ids.issuperset(view.parts[grading.run.id])
    ]
    gradings = list(after.gradings[: len(before)])
    for new in after.gradings[len(before) :]:
        if original := next((joined for joined in joined_gradings if is_redundant_copy(joined, new)), None):
            load_report.duplicates.append(original.name)
        else:
            gradings.append(new)
    remaining = replace(after, gradings=tuple(gradings))
    load_report.run_count -= len(after.runs) - len(remaining.runs)
    return remaining


def _register_uploads(
    transaction: Transaction, before: Sequence[Grading], after: RunCollection
) -> dict[str, ParsedRun]:
    """Add a `StoredUpload` to the transaction's state for each parsed run of `after` that is not yet stored.

    Each is a new grading, or a more complete copy that replaces the grading at its index in `before`. Return those
    parsed runs by their new file ids. No file is written.
    """
    state, files, _ = transaction
    stored_run_ids = {run.id: recovery.create_run_id() for run in after.runs}
    stored_run_ids |= {grading.run.id: grading.run.id for grading in before}
    upload_indices = {
        files[upload.file_id]: index for index, upload in enumerate(state.uploads) if upload.file_id in files
    }
    new_runs = {}
    for grading, replaced in zip_longest(after.gradings, before):
        parsed_run = grading.parsed_run
        if parsed_run in upload_indices:
            continue
        unreadable_lines, ignored_rows = after.load_report.filter_locations(file.name for file in parsed_run.inputs)
        upload = StoredUpload(
            file_id=uuid.uuid4().hex,
            run_id=stored_run_ids[grading.run.id],
            unreadable_lines=tuple(unreadable_lines),
            ignored_rows=tuple(ignored_rows),
            fingerprint=recovery.hash_parsed_run(parsed_run),
        )
        new_runs[upload.file_id] = parsed_run
        if replaced:
            state.uploads[upload_indices[replaced.parsed_run]] = upload
        else:
            state.uploads.append(upload)
    return new_runs


def _store_specs(
    store: Store | None,
    transaction: Transaction,
    after: RunCollection,
    sources: Sequence[Source],
    served_specs: Sequence[Spec],
) -> None:
    """If `after` has new specs, replace the stored specs file with one that contains all but `served_specs`.

    The new specs are also copied from `sources` to an archive, and `transaction` is updated.
    """
    state, files, view = transaction
    old_object_ids = set(map(id, view.collection.specs))
    new_specs = [spec for spec in after.specs if id(spec) not in old_object_ids]
    if not new_specs:
        return
    archived = record_archives.archive_specs(store, uuid.uuid4().hex, new_specs, sources) if sources else new_specs
    archived_by_id = dict(zip(map(id, new_specs), archived, strict=True))
    served_object_ids = set(map(id, served_specs))
    spec_sets = []
    for spec_set in after.spec_sets:
        if uploaded_specs := [spec for spec in spec_set.specs if id(spec) not in served_object_ids]:
            spec_sets.append(SpecSet(tuple(archived_by_id.get(id(spec), spec) for spec in uploaded_specs)))
    # A zip that only a corrupt specs file references may be intact, so it stays until the specs are removed.
    retained_archive_ids = set(state.spec_archive_ids) - _get_archive_ids(files.get(state.specs_file_id, ()))
    state.spec_archive_ids = sorted(retained_archive_ids | _get_archive_ids(spec_sets))
    state.specs_file_id = uuid.uuid4().hex
    files[state.specs_file_id] = tuple(spec_sets)
    if store:
        _write_serialized_file(store, state.specs_file_id, serialization.encode_spec_sets(spec_sets))


def _get_archive_ids(spec_sets: Iterable[SpecSet]) -> set[str]:
    """Return the file ids of the stored zips that `spec_sets` reference."""
    archives = (spec.location.archive for spec_set in spec_sets for spec in spec_set.specs)
    return {get_file_id(Path(archive)) for archive in archives if archive and isinstance(archive, str)}


def _write_serialized_file(store: Store, file_id: str, data: bytes) -> None:
    """Create the stored file `file_id` of a parsed run or of spec sets, with the content `data`."""
    with store.create_file(file_id + serialization.SUFFIX) as stream:
        stream.write(data)
