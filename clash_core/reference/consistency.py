"""Recompute the totals in upstream's pinned files from their rows, and reject a release in which they differ."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from clash_core.errors import InputError
from clash_core.reference import facts, pins
from clash_core.reference.benchmark import get_named_policy
from clash_core.reference.gradings import build_curated_grading
from clash_core.reference.release import V8_CORPUS, Release
from clash_core.scoring import task_ids
from clash_core.scoring.policy_names import POLICIES, SETS
from clash_core.scoring.scorer import find_recorded_result_mismatches
from clash_core.stats.agreement import compute_kendall_tau_b

type Json = dict[str, Any]
type Claim = tuple[str, object, object]  # the subject, its stated value and its recomputed value

_UNREQUESTED_LABELS = {"unasked", "contradicted"}


def validate_release(release: Release, files: dict[str, Json]) -> None:
    """Raise `InputError` if a total stated in `files` differs from the one recomputed from the rows of `release`."""
    for name, iterate_claims in (
        (pins.AUDIT, _iterate_audit_claims),
        (pins.UNWINNABLE, _iterate_unwinnable_claims),
        (pins.COST, _iterate_cost_claims),
        (pins.CURATED, _iterate_curated_claims),
    ):
        for subject, stated, recomputed in iterate_claims(release, files[name]):
            if stated != recomputed:
                message = f"{name} is inconsistent on {subject}: it states {stated}, and its rows give {recomputed}."
                raise InputError(message, "inconsistent_release", name)


def _iterate_audit_claims(release: Release, audit: Json) -> Iterator[Claim]:
    """Yield the claims of the `audit` file: totals, set membership, and each policy's size and Kendall's tau-b."""
    checks = release.checks
    totals = audit["totals"]
    flagged_task_ids = {check.task_id for check in checks}
    yield "the flagged checks", totals["checks_listed"], len(checks)
    yield "distinct checks", len(checks), len({(check.task_id, check.check_index) for check in checks})
    yield "the flagged rounds", totals["tasks"], len(flagged_task_ids)
    yield "ids outside v8", set(), flagged_task_ids - {row["task_id"] for row in facts.read_rows("rounds")}
    for kind in ("message", "protocol"):
        yield f"{kind} checks", totals[kind], sum(check.kind == kind for check in checks)
    set_sizes = Counter(name for check in checks for name in check.sets)
    for name in SETS:
        yield f"the size of {name}", audit["sets"][name]["checks"], set_sizes[name]
    for row in audit["checks"]:
        yield f"the sets of {row['task_id']} {row['check_id']}", set(row["in_sets"]), _derive_audit_sets(row["audit"])

    published_percents = next(iter(release.sensitivity.values())).pass_percent
    for name, row in release.sensitivity.items():
        excluded_count = sum(not POLICIES[name].sets.isdisjoint(check.sets) for check in checks)
        yield f"the checks that {name} excludes", row.checks_demoted, excluded_count
        tau = compute_kendall_tau_b(
            list(published_percents.values()), [row.pass_percent[model] for model in published_percents]
        )
        yield f"Kendall's tau-b under {name}", row.kendall_tau_b, round(float(tau), 2)


def _derive_audit_sets(labels: Json) -> set[str]:
    """Return the names of the audit sets that a check belongs to, given `labels`, its `audit` object in the file.

    A message check grades what the agent wrote, and has one audit label, under `verdict`. A protocol check grades an
    action, and has a label from each of the two auditors.
    """
    if "verdict" not in labels:
        opus = labels["opus_5_5"]
        gemini = labels["gemini_3_1_pro"]
        is_member_by_set = {
            "protocol_unrequested_both_judges": {opus, gemini} <= _UNREQUESTED_LABELS,
            "protocol_unrequested_or_ambiguous_opus": opus in {*_UNREQUESTED_LABELS, "ambiguous"},
        }
    else:
        is_member_by_set = {
            "value_conflict": labels["value_conflict"],
            "message_unsupported_or_unasked": labels["verdict"] in ("unsupported", "unasked_message"),
            "message_over_specified": labels["verdict"] == "over_specified",
            "message_ambiguous_or_no_verdict": labels["verdict"] in ("ambiguous", None),
        }
    return {name for name, is_member in is_member_by_set.items() if is_member}


def _iterate_unwinnable_claims(release: Release, file: Json) -> Iterator[Claim]:
    """Yield the claims that the two lists of unwinnable rounds in `file` match each other and the bundled rounds."""
    listed_rounds = {(row.corpus, row.task_id) for row in release.unwinnable}
    excluded_rounds = {(corpus, f"{task_ids.PREFIX}{slug}_{number}") for corpus, slug, number in file["exclude"]}
    yield "rounds in only one of its two lists", set(), listed_rounds ^ excluded_rounds
    bundled_rounds = {(V8_CORPUS, row["task_id"]) for row in facts.read_rows("rounds") if row["unwinnable"] == "true"}
    yield "the unwinnable v8 rounds", bundled_rounds, {row for row in listed_rounds if row[0] == V8_CORPUS}


def _iterate_cost_claims(release: Release, file: Json) -> Iterator[Claim]:
    """Yield the claims of `file` on each model's total tokens and cost per solved round."""
    for cost, row in zip(release.costs, file["models"].values(), strict=True):
        tokens = cost.input_tokens + cost.visible_tokens + (cost.reasoning_tokens or 0)
        yield f"the tokens of {cost.model}", row["tok_total"], tokens
        if cost.cost_usd is not None:
            per_solved = round(cost.cost_usd / cost.passed, 2)
            yield f"the cost per solved round of {cost.model}", round(row["cost_per_solved"], 2), per_solved


def _iterate_curated_claims(release: Release, file: Json) -> Iterator[Claim]:
    """Yield the claims of `file` on the required check counts and result of each of upstream's case study episodes."""
    for task, rows_by_model in file["rounds"].items():
        for model, row in rows_by_model.items():
            verdicts = [check["passed"] for check in row["checks"] if check["role"] == "required"]
            stated = row["n_required"], row["n_required_passed"]
            yield f"the required checks of {model} in {task}", stated, (len(verdicts), sum(verdicts))
    for episode in release.curated:
        mismatches = find_recorded_result_mismatches(build_curated_grading(episode), get_named_policy())
        yield f"the result of {episode.model}", [], mismatches
