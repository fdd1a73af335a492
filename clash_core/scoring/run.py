"""Runs and their metadata. A run is one pass of one configuration over a corpus."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from clash_core.scoring.verdicts import Verdicts


@dataclass(frozen=True, order=True)
class RunConfig:
    """The known configuration of a run. An empty string means unknown."""

    model: str = ""
    repeat: str = ""
    effort: str = ""  # the model's reasoning effort
    budget: str = ""  # the step limit of an episode
    images: str = ""  # the image mode
    variant: str = ""  # any other known setting
    name_source: str = ""  # identifies the directory or file that the run is named after, if no file names the model


SETTING_NAMES = ("effort", "budget", "images", "variant")  # the attributes of `RunConfig` that are a run's settings
WHOLE_FILE = 0  # the `RecordLocation.number` of a record that is an entire file


class RecordLocation(NamedTuple):
    """The location of an episode or a spec in the input files."""

    file: str = ""  # the label of its source
    number: int = WHOLE_FILE  # its line number, or its item number in a JSON array
    archive: Any = ""  # for an upload: the path or the bytes of the zip archive that contains a copy


class TokenUsage(NamedTuple):
    """The token counts of one or more model calls. A count that was not reported is NaN."""

    calls: float
    input: float  # cached tokens included
    cache_read: float
    cache_write: float
    output: float
    reasoning: float


@dataclass(frozen=True, eq=False)
class Run:
    """A loaded run. Its `id` and `name` do not change when other runs are added or removed."""

    id: str
    name: str
    config: RunConfig
    episodes: Mapping[str, RecordLocation] = field(default_factory=dict, repr=False)  # by task id
    usage: Mapping[str, TokenUsage] = field(default_factory=dict, repr=False)
    group: str = ""  # the group that the user put it in; empty if the default rule decides
    has_custom_name: bool = False  # whether the user typed `name`


@dataclass(frozen=True)
class InputFile:
    """An input file, as a report cites it. A local file is hashed only when a report needs its digest."""

    name: str
    digest: str = ""
    path: str = ""
    stamp: tuple[int, int] = (0, 0)  # a local file's size and mtime in nanoseconds
    ctime_ns: int = 0  # unlike the mtime, a copy that preserves timestamps cannot reset this

    @property
    def size(self) -> int:
        """The size of a local file in bytes."""
        return self.stamp[0]


@dataclass(frozen=True, eq=False)
class ParsedRun:
    """One set of verdicts as read from its files, before it is matched with other loaded runs."""

    config: RunConfig
    judge: str
    verdicts: Verdicts
    origin: tuple[str, ...] = ()  # path components, which tell repeats from other configurations
    inputs: tuple[InputFile, ...] = ()
    episodes: Mapping[str, RecordLocation] = field(default_factory=dict, repr=False)
    usage: Mapping[str, TokenUsage] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()  # caveats from loading, such as an unused summary; shown beside its score
    run_name: str = ""  # from the `run_name` column of an exported table
    exported_from: str = ""  # from its `run_key` column
    exported_group: str = ""  # from its `run_group` column
    exported_group_key: str = ""  # from its `group_key` column

    @cached_property
    def key(self) -> str:
        """The run key: `exported_from` if that is set, or else a hash of `judge` and of `config` without `name_source`.

        An export stores it as `run_key`, so the run keeps it when the export is loaded.
        """
        # Users' files store this key, so the hashed text is a released format, whatever the classes are called.
        config = self.config
        labels = (
            f"(Setup(model={config.model!r}, repeat={config.repeat!r}, effort={config.effort!r}, "
            f"budget={config.budget!r}, images={config.images!r}, variant={config.variant!r}, name_source=''), "
            f"{self.judge!r})"
        )
        return self.exported_from or "k" + hashlib.sha256(labels.encode()).hexdigest()[:8]

    @cached_property
    def character_count(self) -> int:
        """The total length of the text columns, which counts towards the resource limits.

        A broadcast constant column counts as 0.
        """
        rounds = self.verdicts.rounds
        checks = self.verdicts.checks
        columns = (checks.message, checks.name, rounds.error, rounds.stop_reason)
        return sum(sum(map(len, column.tolist())) for column in columns if column.strides != (0,))
