"""The ids, labels and figures of the upstream release. The importer writes it to `data/release.json`."""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from clash_core.scoring.corpus import FlaggedCheck

DATA_DIRECTORY = Path(__file__).parent / "data"
BUNDLE_PATH = DATA_DIRECTORY / "release.json"
V8_CORPUS = "conflict_vlm_v8_3.6_flash"


# The field names below are the keys of `data/release.json`. Run the importer after changing one.


class PublishedTest(msgspec.Struct, frozen=True):
    """Upstream's McNemar p-value for the models `a` and `b`."""

    a: str
    b: str
    p: float


class Sensitivity(msgspec.Struct, frozen=True):
    """Upstream's re-scoring of 13 models under one policy."""

    row: str  # the title of upstream's table row
    checks_demoted: int
    pass_percent: dict[str, float]  # by model name
    kendall_tau_b: float  # against the published ranking
    tests: tuple[PublishedTest, ...]


class Unwinnable(msgspec.Struct, frozen=True):
    """A round that upstream found impossible to pass. `tier` is its cause, such as "invisible-asset"."""

    corpus: str
    task_id: str
    tier: str


class Cost(msgspec.Struct, frozen=True):
    """The total usage and cost of one model's 600-round run."""

    model: str
    calls: int
    input_tokens: int
    visible_tokens: int
    reasoning_tokens: int | None
    cost_usd: float | None
    passed: int  # the number of passed rounds


class CuratedCheck(msgspec.Struct, frozen=True, array_like=True):
    """One verdict of a `CuratedEpisode`."""

    name: str
    role: Literal["required", "diagnostic"]
    passed: bool
    message: str  # in the bundle, only the vote count


class CuratedEpisode(msgspec.Struct, frozen=True):
    """One model's episode of a round that upstream published as a case study."""

    task_id: str
    model: str
    success: bool
    score: float
    steps: int
    stop_reason: str
    checks: tuple[CuratedCheck, ...]
    trace: tuple[str, ...]  # each step's command verb and target


class Unlisted(msgspec.Struct, frozen=True):
    """Checks that the reference solution itself fails. Upstream counts them and names none."""

    checks: int
    rounds: int


class Release(msgspec.Struct, frozen=True):
    """Everything imported from the pinned upstream files."""

    revision: str
    examined: dict[str, int]  # the number of audited checks, by kind: "message" (text written) or "protocol" (actions)
    unlisted: Unlisted
    checks: tuple[FlaggedCheck, ...]
    sensitivity: dict[str, Sensitivity]  # by policy name
    unwinnable: tuple[Unwinnable, ...]
    costs: tuple[Cost, ...]
    curated: tuple[CuratedEpisode, ...]
    fetched: bool = False  # imported from downloaded files, so curated checks have the judge's reasons


@cache
def get_bundled_release() -> Release:
    """Return the release that ships with the package."""
    return msgspec.json.decode(BUNDLE_PATH.read_bytes(), type=Release)
