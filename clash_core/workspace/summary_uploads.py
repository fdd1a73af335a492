"""Name a stored run from a harness summary that is uploaded without its episodes.

A summary is a run's `.summary` file, which states its model and judge. A run is unnamed if its files state no model.
"""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_list, quote_value
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.parsed_files import RunSummary
from clash_core.io.sources import Source
from clash_core.runs.batches import read_source
from clash_core.runs.summary_matching import find_summarized_run
from clash_core.scoring.run import ParsedRun, Run
from clash_core.workspace import recovery, serialization
from clash_core.workspace.assembly import WorkspaceView, key_by_run
from clash_core.workspace.record_archives import EPISODES_SUFFIX
from clash_core.workspace.schema import FormerNames
from clash_core.workspace.state_manager import Transaction
from clash_core.workspace.store import Store


def has_only_summaries(sources: Sequence[Source]) -> bool:
    """Return whether `sources` is not empty, and every one has the suffix of a run summary."""
    return {source.suffix for source in sources} == {".summary"}


def apply_summaries(store: Store | None, transaction: Transaction, sources: Sequence[Source]) -> LoadReport:
    """Give the model and judge of each summary in `sources` to the unnamed upload that it describes.

    The returned report has a message for each run that was named or already had that model. A summary changes nothing
    and adds an error if it identifies no single run, or if `_name_run` rejects it.
    """
    load_report = LoadReport()
    summaries_by_run: dict[Run, list[RunSummary]] = defaultdict(list)
    gradings = list(transaction.view.collection.recorded_gradings.values())
    for summary in _read_summaries(sources, load_report):
        try:
            summaries_by_run[find_summarized_run(summary, gradings)].append(summary)
        except InputError as error:
            load_report.errors.append(error.diagnostic)
    for run, summaries in summaries_by_run.items():
        try:
            load_report.notes.append(_name_run(store, transaction, run, summaries))
        except InputError as error:
            load_report.errors.append(error.diagnostic)
    return load_report


def map_former_names(view: WorkspaceView) -> dict[str, str]:
    """Return the current name of each run and group of `view` by the name that it had before a summary named it.

    A former name that now stands for several names is omitted. A run's name takes precedence over an equal group's.
    """
    collection = view.collection
    run_names = defaultdict(set)
    group_names = defaultdict(set)
    for run_id, former in key_by_run(view.state.former_names, view.parts).items():
        if grading := collection.recorded_gradings.get(run_id):
            run_names[former.run].add(grading.name)
            group_names[former.group].add(collection.group_by_grading[grading])
    return {former: min(names) for former, names in (group_names | run_names).items() if len(names) == 1}


def _read_summaries(sources: Sequence[Source], load_report: LoadReport) -> list[RunSummary]:
    """Return the summaries in `sources`. The file counts and read errors are added to `load_report`."""
    counter = ResourceCounter()
    summaries = []
    for source in sources:
        batch = read_source(source, counter.totals, should_read_tokens=False)
        counter.add_all(batch.resource_totals)
        load_report.merge(batch.load_report)
        summaries += [item for item in batch.items if isinstance(item, RunSummary)]
    return summaries


def _name_run(store: Store | None, transaction: Transaction, run: Run, summaries: Sequence[RunSummary]) -> Diagnostic:
    """Store the model of `summaries` in each upload of `run` whose files name none, and return a message for the user.

    Such an upload also gets their judge, if it is a recorded grading without one. The run keeps its id, and its former
    names are recorded for links. If it has that model already, nothing changes. Raise `InputError` if `summaries`
    disagree with each other or with the run's model, or if `run` needs a model but is served.
    """
    state, files, view = transaction
    summary = summaries[0]
    label = summary.source.label
    part_ids = view.parts[run.id]
    uploads = {
        index: upload
        for index, upload in enumerate(state.uploads)
        if upload.run_id in part_ids and upload.file_id in files
    }
    is_served = not {upload.run_id for upload in uploads.values()}.issuperset(part_ids)
    # The stored configs are used where possible: a rename in workspace formats 1 and 2 replaced `run.config.model`.
    configs = [run.config] if is_served else [files[upload.file_id].config for upload in uploads.values()]
    models = {other.model for other in summaries} | {config.model for config in configs if not config.name_source}
    subject = f"{label} matches {quote_value(run.name)}"
    if len(models) > 1 or len({other.judge for other in summaries}) > 1:
        message = f"{subject}, but the files disagree on its model or judge ({format_list(sorted(models))})."
        raise InputError(f"{message} Nothing was changed.", "conflicting_summary", label)
    if not any(config.name_source for config in configs):
        return Diagnostic("summary_already_applied", f"{subject}, which already has its model.", label)
    if is_served:
        message = f"{subject}, which is read from a served directory. Copy the summary into that directory."
        raise InputError(message, "summary_of_served_run", label)

    recorded_part_ids = set()  # the parts whose recorded grading was seen; later gradings have other judges
    for index, upload in uploads.items():
        parsed_run: ParsedRun = files[upload.file_id]
        judge = parsed_run.judge
        if not parsed_run.verdicts.second_opinion and upload.run_id not in recorded_part_ids:
            recorded_part_ids.add(upload.run_id)
            judge = judge or summary.judge
        if parsed_run.config.name_source:
            config = replace(parsed_run.config, model=summary.model, name_source="")
            # `notes` is cleared: for an unnamed run, its messages say why no summary or log named it.
            _replace_upload(store, transaction, index, replace(parsed_run, config=config, judge=judge, notes=()))
    grading = view.collection.recorded_gradings[run.id]
    state.former_names[run.id] = FormerNames(grading.name, view.collection.group_by_grading[grading])
    return Diagnostic("summary_applied", f"{subject}, whose model is now {quote_value(summary.model)}.", label)


def _replace_upload(store: Store | None, transaction: Transaction, upload_index: int, parsed_run: ParsedRun) -> None:
    """Store `parsed_run` as the upload at `upload_index`, under a new file id and with a copy of its episodes.

    Stored files are never rewritten: other servers cache them by id, and the transaction may still fail.
    """
    state, files, _ = transaction
    upload = state.uploads[upload_index]
    file_id = uuid.uuid4().hex
    if store:
        old_archive = store.get_file_path(upload.file_id + EPISODES_SUFFIX)
        if old_archive.exists():
            with old_archive.open("rb") as source, store.create_file(file_id + EPISODES_SUFFIX) as destination:
                shutil.copyfileobj(source, destination)
        data = serialization.encode_parsed_run(parsed_run)
        with store.create_file(file_id + serialization.SUFFIX) as stream:
            stream.write(data)
        parsed_run = serialization.decode_parsed_run(data, str(store.get_file_path(file_id + EPISODES_SUFFIX)))
    files[file_id] = parsed_run
    fingerprint = recovery.hash_parsed_run(parsed_run)
    state.uploads[upload_index] = msgspec.structs.replace(upload, file_id=file_id, fingerprint=fingerprint)
