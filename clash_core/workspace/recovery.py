"""Recovery from corruption: rebuilding the database from stored files, and repairing stored files from a new upload."""

import hashlib
import json
import uuid
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from clash_core.io.archives import CORRUPTION_ERRORS
from clash_core.io.diagnostics import LoadReport
from clash_core.runs.deduplication import is_duplicate, merge_parsed_runs
from clash_core.scoring.grading import Grading
from clash_core.scoring.run import ParsedRun
from clash_core.specs.spec_sets import SpecSet
from clash_core.workspace import record_archives, serialization
from clash_core.workspace.schema import StoredUpload, WorkspaceState
from clash_core.workspace.store import Store, get_file_id, list_stored_files

# zipfile raises RuntimeError or ValueError for a corrupt flag, method or name.
_ARCHIVE_ERRORS = (OSError, RuntimeError, ValueError, *CORRUPTION_ERRORS)


def hash_parsed_run(parsed_run: ParsedRun) -> str:
    """Return a digest of the model, effort, repeat, judge, name, step counts and verdicts of `parsed_run`."""
    config = parsed_run.config
    rounds = parsed_run.verdicts.rounds
    checks = parsed_run.verdicts.checks
    labels = [config.model, config.effort, config.repeat, parsed_run.judge, parsed_run.run_name]
    columns = [column.tolist() for column in (rounds.task_id, rounds.steps, checks.index, checks.verdict)]
    return hashlib.sha256(json.dumps([labels, columns]).encode()).hexdigest()[:32]


def rebuild_state(store: Store) -> WorkspaceState:
    """Return a state that references the files in `store`. A file that cannot be decoded becomes a corrupt upload.

    The state has the uploads and the latest specs, but none of the user's choices. Gradings of the same episodes get
    one new run id.
    """
    paths = sorted(list_stored_files(store.directory), key=lambda path: (path.stat().st_mtime_ns, path.name))
    state = WorkspaceState(revision=uuid.uuid4().hex)
    spec_archives = [path for path in paths if path.name.endswith(record_archives.SPECS_SUFFIX)]
    state.spec_archive_ids = list(map(get_file_id, spec_archives))
    file_ids = dict.fromkeys(get_file_id(path) for path in paths if path not in spec_archives)
    parsed_runs: dict[str, ParsedRun] = {}
    spec_sets: Sequence[SpecSet] = ()
    for file_id in list(file_ids):
        with suppress(*serialization.DECODE_ERRORS):
            data = store.get_file_path(file_id + serialization.SUFFIX).read_bytes()
            if serialization.contains_specs(data):
                spec_sets = serialization.decode_spec_sets(data, store.get_file_path(""))
                state.specs_file_id = file_id  # each specs file supersedes the older ones
                del file_ids[file_id]
            else:
                parsed_runs[file_id] = serialization.decode_parsed_run(data, "")
    # Gradings of the same episodes share a run id.
    gradings = merge_parsed_runs([], list(parsed_runs.values()), spec_sets, LoadReport())
    new_ids = {grading.run.id: create_run_id() for grading in gradings}
    run_ids = {grading.parsed_run: new_ids[grading.run.id] for grading in gradings}
    for file_id in file_ids:
        if parsed_run := parsed_runs.get(file_id):
            run_id = run_ids.get(parsed_run) or create_run_id()
            upload = StoredUpload(file_id, run_id, fingerprint=hash_parsed_run(parsed_run))
        else:
            upload = StoredUpload(file_id, create_run_id())
        state.uploads.append(upload)
    return state


def repair_duplicates(
    store: Store,
    state: WorkspaceState,
    files: Mapping[str, Any],
    duplicates: Sequence[Grading],
    load_upload: Callable[[], Sequence[Grading]],
) -> dict[str, ParsedRun]:
    """Return, by new file id, a repaired parsed run for each of `duplicates` whose files in `store` are corrupt.

    `duplicates` are the stored gradings that a new upload repeats, and `load_upload` returns that upload's gradings.
    `files` maps file ids to decoded files. A grading is repaired only if the upload has all its episodes. Its entry in
    `state.uploads` gets the new file id, and the caller must write the files.
    """
    by_parsed_run: dict[object, Grading] = {grading.parsed_run: grading for grading in duplicates}
    corrupt_gradings: dict[int, Grading] = {}  # by index in `state.uploads`
    for index, upload in enumerate(state.uploads):
        stored = by_parsed_run.get(files.get(upload.file_id))
        if stored and not _is_intact(store, upload.file_id, stored.parsed_run):
            corrupt_gradings[index] = stored
    uploaded = load_upload() if corrupt_gradings else ()
    repaired = {}
    for index, stored in corrupt_gradings.items():
        if source := next((grading.parsed_run for grading in uploaded if _can_repair(stored, grading)), None):
            inputs = {input_file.name: input_file for input_file in (*stored.parsed_run.inputs, *source.inputs)}
            file_id = uuid.uuid4().hex
            state.uploads[index] = msgspec.structs.replace(state.uploads[index], file_id=file_id)
            repaired[file_id] = replace(stored.parsed_run, episodes=source.episodes, inputs=tuple(inputs.values()))
    return repaired


def replace_corrupt_uploads(
    store: Store, state: WorkspaceState, files: Mapping[str, Any], new_file_ids: Collection[str]
) -> None:
    """Replace each upload of `state` that is not in `files` with a new upload of the same grading, if there is one.

    `files` maps file ids to decoded files, and `new_file_ids` identifies the new uploads. A replacement takes the old
    run id, and is visible even if that run was removed. `state` is modified in place.
    """
    for corrupt in [upload for upload in state.uploads if upload.file_id not in files]:
        candidates = (upload for upload in state.uploads if upload.file_id in new_file_ids)
        if replacement := next((upload for upload in candidates if _is_same_grading(store, corrupt, upload)), None):
            state.uploads.remove(replacement)
            state.uploads[state.uploads.index(corrupt)] = replacement
            state.removal_times.pop(corrupt.run_id, None)
            state.replace_run_id(replacement.run_id, corrupt.run_id)


def create_run_id() -> str:
    """Return a random id for an uploaded run."""
    return uuid.uuid4().hex[:12]


def _can_repair(stored: Grading, uploaded: Grading) -> bool:
    """Return whether `uploaded` duplicates `stored` and has all its episodes."""
    has_episodes = uploaded.parsed_run.episodes.keys() >= stored.parsed_run.episodes.keys()
    return has_episodes and is_duplicate(stored, uploaded)


def _is_intact(store: Store, file_id: str, parsed_run: ParsedRun) -> bool:
    """Return whether the stored file `file_id` decodes, and its archive is intact.

    An intact archive has valid checksums, and at least as many members as `parsed_run` has episode records.
    """
    try:
        serialization.decode_parsed_run(store.get_file_path(file_id + serialization.SUFFIX).read_bytes(), "")
        if not parsed_run.episodes:
            return True
        with zipfile.ZipFile(store.get_file_path(file_id + record_archives.EPISODES_SUFFIX)) as archive:
            return archive.testzip() is None and len(archive.infolist()) >= len(set(parsed_run.episodes.values()))
    except _ARCHIVE_ERRORS:
        return False


def _is_same_grading(store: Store, corrupt: StoredUpload, new: StoredUpload) -> bool:
    """Return whether the archive of `new` has every episode in that of `corrupt`, by checksum.

    If no episode of `corrupt` is readable, return whether their fingerprints are equal.
    """
    if checksums := _read_episode_checksums(store, corrupt):
        return checksums <= _read_episode_checksums(store, new)
    return corrupt.fingerprint == new.fingerprint


def _read_episode_checksums(store: Store, upload: StoredUpload) -> set[tuple[int, int]]:
    """Return the CRC and size of each stored episode of `upload`, or an empty set if its archive is unreadable."""
    try:
        with zipfile.ZipFile(store.get_file_path(upload.file_id + record_archives.EPISODES_SUFFIX)) as archive:
            return {(member.CRC, member.file_size) for member in archive.infolist()}
    except _ARCHIVE_ERRORS:
        return set()
