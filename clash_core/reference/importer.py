"""Convert the four upstream files in `pins` to a `Release`. Run as a module, it rewrites `data/release.json`."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from clash_core.atomic_file import write_atomically
from clash_core.reference import facts, pins
from clash_core.reference import release as records
from clash_core.reference.consistency import validate_release
from clash_core.reference.release import Release
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import FlaggedCheck
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.votes import extract_vote_tag

type Json = dict[str, Any]


def read_files(directory: Path) -> dict[str, Json]:
    """Return the verified and parsed pinned files in `directory`, by name."""
    return {name: json.loads(pins.read_pinned_file(directory, name)) for name in pins.SHA256}


def read_available_files(directory: Path | None = None) -> dict[str, Json] | None:
    """Return the verified and parsed pinned files in `directory` by name, or raise `InputError` if one is invalid.

    Without `directory`, read the default release directory, and return None if that lacks a file.
    """
    release_directory = pins.get_release_directory(directory)
    if directory is None and not all((release_directory / name).exists() for name in pins.SHA256):
        return None
    return read_files(release_directory)


def load_available_release(directory: Path | None = None) -> Release:
    """Return the release imported from `directory`, or raise `InputError` if a file there is missing or invalid.

    Without `directory`, import the default release directory, or return the bundled release if that lacks a file.
    """
    files = read_available_files(directory)
    return import_release(files) if files else records.get_bundled_release()


def import_release(files: dict[str, Json]) -> Release:
    """Return the validated release that the parsed pinned `files` describe.

    Raise `InputError` if their totals are inconsistent.
    """
    audit = files[pins.AUDIT]
    unlisted = audit["not_listed"]["gold_unsatisfiable"]
    release = Release(
        revision=pins.REVISION,
        examined={
            kind: _extract_integer(r"All (\d+)", audit["how"][f"{kind}_checks"]) for kind in ("message", "protocol")
        },
        unlisted=records.Unlisted(unlisted["checks"], _extract_integer(r"(\d+) rounds", unlisted["note"])),
        checks=tuple(map(_parse_flagged_check, audit["checks"])),
        # Upstream lists its rows in the order of our policies; their sizes are checked below.
        sensitivity=dict(zip(POLICIES, map(_parse_sensitivity, audit["sensitivity"]), strict=True)),
        unwinnable=tuple(
            records.Unwinnable(name, f"{task_ids.PREFIX}{row['scenario_slug']}_{row['round_id']}", row["tier"])
            for name, corpus in files[pins.UNWINNABLE]["corpora"].items()
            for row in corpus["pre_repair_unwinnable"]
        ),
        costs=tuple(_parse_cost(model_key, row) for model_key, row in files[pins.COST]["models"].items()),
        curated=tuple(
            _parse_curated_episode(task, model_key, row)
            for task, rows_by_model in files[pins.CURATED]["rounds"].items()
            for model_key, row in rows_by_model.items()
        ),
        fetched=True,
    )
    validate_release(release, files)
    return release


def encode_bundle(release: Release) -> bytes:
    """Return `release` as JSON with one record per line, without upstream's prose.

    Check messages keep only the judge's vote counts, and `fetched`, which marks a release with the prose, is false.
    """
    curated = tuple(
        replace(
            episode, checks=tuple(replace(check, message=extract_vote_tag(check.message)) for check in episode.checks)
        )
        for episode in release.curated
    )
    compact = msgspec.json.encode(replace(release, curated=curated, fetched=False))
    return compact.replace(b"},{", b"},\n{") + b"\n"


def _extract_integer(pattern: str, sentence: str) -> int:
    """Return the integer that the group of `pattern` first matches in `sentence`."""
    return int(re.findall(pattern, sentence)[0])


def _parse_flagged_check(row: Json) -> FlaggedCheck:
    """Return the check in `row` of the audit file.

    Its label is the Opus auditor's if the row has one per auditor, or else the row's only one (`verdict`), or else
    "no_verdict".
    """
    labels = row["audit"]
    label = labels.get("opus_5_5") or labels.get("verdict") or "no_verdict"
    return FlaggedCheck(
        row["task_id"],
        row["check_index"],
        row["check_id"],
        row["kind"],
        label,
        tuple(row["in_sets"]),
        labels.get("gemini_3_1_pro", ""),
    )


def _parse_sensitivity(row: Json) -> records.Sensitivity:
    """Return the results under one policy in `row` of the audit file, with leaderboard names for the model keys."""
    names = facts.get_model_names("audit_key")
    pairs = ((*pair.split("_vs_"), p) for pair, p in row["mcnemar_exact_p"].items())
    return records.Sensitivity(
        row["row"],
        row["checks_demoted"],
        {names[model_key]: rate for model_key, rate in row["pass_rate_pct"].items()},
        row["kendall_tau_b_vs_original"],
        tuple(records.PublishedTest(names[a], names[b], p) for a, b, p in pairs),
    )


def _parse_cost(model_key: str, row: Json) -> records.Cost:
    """Return the usage and cost in `row` of the cost file. The passed round count is derived from the Pass Rate."""
    return records.Cost(
        facts.get_model_names("cost_key")[model_key],
        row["calls_total"],
        row["in_total"],
        row["vis_out_total"],
        row["reason_total"],
        row["cost_total"],
        round(row["pass_pct"] * row["n_tasks"] / 100),
    )


def _parse_curated_episode(task: str, model_key: str, row: Json) -> records.CuratedEpisode:
    """Return upstream's case study episode in `row`. `task` is its task id without `task_ids.PREFIX`.

    Each trace entry is a step's command verb, followed by the item, file or channel that it acted on, if recorded.
    """
    targets = {
        entry["step"]: entry[field]
        for kind, field in (("opens", "id"), ("files", "path"), ("messages", "channel"))
        for entry in row[kind]
    }
    return records.CuratedEpisode(
        task_ids.PREFIX + task,
        facts.get_model_names("short_key")[model_key],
        row["success"],
        row["score"],
        row["steps"],
        row["stop_reason"],
        tuple(
            records.CuratedCheck(check["name"], check["role"], check["passed"], check["judge"])
            for check in row["checks"]
        ),
        tuple(f"{verb} {targets.get(step) or ''}".strip() for step, verb in enumerate(row["verb_trace"])),
    )


if __name__ == "__main__":
    write_atomically(records.BUNDLE_PATH, [encode_bundle(import_release(read_files(pins.get_release_directory())))])
