"""The stored state of a workspace. Any change but a new optional field needs a new `FORMAT_VERSION`.

Each `name=` is a stored key, which never changes. A file id is the name of a stored file without its suffixes.
"""

from typing import Any

import msgspec
from msgspec import field

from clash_core.io.tabular.labels_file import Label

# Version 1 lacks the keys from `spec_zips` on, and version 2 those from `run_names` on. A missing key starts empty.
# A release that reads only version 2 must refuse version 3: it would average runs that the user put in separate groups.
FORMAT_VERSION = 3


class StoredUpload(msgspec.Struct, frozen=True):
    """One uploaded grading. Its verdicts and its episodes are in the stored files with `file_id`."""

    file_id: str = field(name="file")
    run_id: str = field(name="run_id")
    # Locations in its input files, for the load report.
    unreadable_lines: tuple[str, ...] = field(name="unreadable", default=())
    ignored_rows: tuple[str, ...] = field(name="ignored", default=())
    # From `recovery.hash_parsed_run`. It identifies a new upload of this grading if its file is corrupt.
    fingerprint: str = field(name="fingerprint", default="")


class RunNames(msgspec.Struct, frozen=True):
    """The latest names of a run and its gradings. They apply only while the run's model is `model`."""

    model: str = field(name="model")
    run: str = field(name="run")
    gradings: tuple[str, ...] = field(name="gradings")


class FormerNames(msgspec.Struct, frozen=True):
    """The names of a run and its group before a summary supplied its model. Links may still use them."""

    run: str = field(name="run")
    group: str = field(name="group")


class RunSignature(msgspec.Struct, frozen=True):
    """Identifies a served run whose id will change when a log supplies its model or effort. Empty means unknown."""

    origin: tuple[str, ...] = field(name="origin")
    model: str = field(name="model")
    effort: str = field(name="effort")
    round_digests: dict[str, str] = field(name="round_digests")  # by task id, for a few of its rounds


class StoredBaseline(msgspec.Struct, frozen=True):
    """The group that is marked as the baseline, and its runs at that time. An empty `group` marks none."""

    group: str = field(name="group")
    run_ids: tuple[str, ...] = field(name="run_ids")


class WorkspaceState(msgspec.Struct):
    """A user's uploads and choices. Both uploaded and served runs are referenced by run id."""

    revision: str = field(name="revision", default="")  # changes with every commit
    uploads: list[StoredUpload] = field(name="uploads", default_factory=list)
    specs_file_id: str = field(name="specs", default="")  # the file id of the uploaded task specs
    served_paths: list[str] = field(name="folders", default_factory=list)  # the paths served with a shared workspace
    joins: list[list[str]] = field(name="joins", default_factory=list)  # each lists the ids of a run and its retries
    # The runs whose check indices the user confirmed to count from 0 and to include diagnostic checks.
    confirmed_run_ids: list[str] = field(name="confirmed", default_factory=list)
    # In formats 1 and 2 a rename set the model. These still apply, but none is added.
    model_overrides: dict[str, str] = field(name="renamed", default_factory=dict)  # by run id
    names: dict[str, RunNames] = field(name="names", default_factory=dict)  # by run id
    # The time of removal, by run id. A served run is only hidden, never deleted.
    removal_times: dict[str, float] = field(name="removed", default_factory=dict)
    # By model: US dollars per million input, output, cache read and cache write tokens. None is a price not entered.
    prices: dict[str, list[float | None]] = field(name="prices", default_factory=dict)
    rounds: list[str] | None = field(name="rounds", default=None)  # the task ids to score, or None for all
    policies: dict[str, str] = field(name="policies", default_factory=dict)  # the text of policy files, by name
    last_custom_policy: str = field(name="last_custom", default="")  # the policy file of the latest custom policy
    spec_archive_ids: list[str] = field(name="spec_zips", default_factory=list)  # zips of the original spec files
    # The episodes to include in the report, as (run id, task id).
    report_episodes: list[tuple[str, str]] = field(name="picked", default_factory=list)
    # In the order of their creation. They are kept when their run is removed.
    labels: list[Label] = field(name="labels", default_factory=list)
    reviewer: str = field(name="reviewer", default="")  # the latest reviewer name
    signatures: dict[str, RunSignature] = field(name="signatures", default_factory=dict)  # by run id
    # What the user typed, by run id: the run's name, its group's name, and a free-text comment.
    custom_names: dict[str, str] = field(name="run_names", default_factory=dict)
    groups: dict[str, str] = field(name="groups", default_factory=dict)
    notes: dict[str, str] = field(name="notes", default_factory=dict)
    baseline: StoredBaseline | None = field(name="baseline", default=None)  # None until the user chooses
    former_names: dict[str, FormerNames] = field(name="former_names", default_factory=dict)  # by run id

    def get_decoded_file_ids(self) -> set[str]:
        """Return the ids of the files that are decoded when the workspace opens: the uploads and the specs file."""
        file_ids = {upload.file_id for upload in self.uploads}
        if self.specs_file_id:
            file_ids.add(self.specs_file_id)
        return file_ids

    def get_referenced_file_ids(self) -> set[str]:
        """Return the ids of all files that this state needs: the decoded ones and the spec archives."""
        return self.get_decoded_file_ids() | set(self.spec_archive_ids)

    def copy(self) -> WorkspaceState:
        """Return a deep copy."""
        return msgspec.json.decode(msgspec.json.encode(self), type=WorkspaceState)

    def copy_from(self, other: WorkspaceState) -> None:
        """Set every field to a copy of its value in `other`."""
        for key, value in msgspec.structs.asdict(other.copy()).items():
            setattr(self, key, value)

    def apply_tombstone(self, run_id: str) -> None:
        """Record in this state that `run_id` was removed while the disk was full.

        An uploaded run is dropped. A served run keeps its choices, and is hidden by a `removal_times` entry of 0.
        """
        if any(upload.run_id == run_id for upload in self.uploads):
            self.drop_runs({run_id})
        else:
            self.removal_times[run_id] = 0

    def replace_run_id(self, old_id: str, new_id: str) -> None:
        """Change `old_id` to `new_id` in the uploads, labels and choices. `signatures` is not changed."""

        def map_id(run_id: str) -> str:
            return new_id if run_id == old_id else run_id

        self.uploads = [msgspec.structs.replace(upload, run_id=map_id(upload.run_id)) for upload in self.uploads]
        self.joins = [list(map(map_id, join)) for join in self.joins]
        self.confirmed_run_ids = list(dict.fromkeys(map(map_id, self.confirmed_run_ids)))
        self.report_episodes = list(
            dict.fromkeys((map_id(run_id), task_id) for run_id, task_id in self.report_episodes)
        )
        self.labels = [msgspec.structs.replace(label, run_id=map_id(label.run_id)) for label in self.labels]
        if self.baseline:
            self.baseline = StoredBaseline(self.baseline.group, tuple(map(map_id, self.baseline.run_ids)))
        for by_run in self._list_run_mappings():
            if old_id in by_run:
                by_run[new_id] = by_run.pop(old_id)

    def drop_runs(self, run_ids: set[str]) -> None:
        """Delete the uploads of `run_ids` and their choices. Labels, signatures and the baseline are kept."""
        self.uploads = [upload for upload in self.uploads if upload.run_id not in run_ids]
        remaining_joins = [[run_id for run_id in join if run_id not in run_ids] for join in self.joins]
        self.joins = [join for join in remaining_joins if len(join) > 1]
        self.confirmed_run_ids = [run_id for run_id in self.confirmed_run_ids if run_id not in run_ids]
        self.report_episodes = [(run_id, task_id) for run_id, task_id in self.report_episodes if run_id not in run_ids]
        for by_run in self._list_run_mappings():
            for run_id in run_ids:
                by_run.pop(run_id, None)

    def drop_specs(self) -> None:
        """Delete the references to the uploaded task specs and their archives."""
        self.specs_file_id = ""
        self.spec_archive_ids = []

    def _list_run_mappings(self) -> list[dict[str, Any]]:
        """Return the dict fields that store choices by run id. They are not copies, so the caller can modify them."""
        return [
            self.model_overrides,
            self.names,
            self.removal_times,
            self.custom_names,
            self.groups,
            self.notes,
            self.former_names,
        ]
