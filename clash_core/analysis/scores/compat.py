"""JSON output of the commands that are compatible with daiwk/auto-research, with its keys and null rules."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Any, Literal

import msgspec

from clash_core.errors import InputError, build_value_error
from clash_core.io.decoding import decode_json, decode_text
from clash_core.io.harness.graded_rounds import CheckResult, GradedRound, build_run_verdicts
from clash_core.reference import facts, pins
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.release import Release
from clash_core.scoring import task_ids
from clash_core.scoring.corpus_fit import build_grading
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.run import Run, RunConfig
from clash_core.scoring.scorer import Scorer, find_excluded_checks
from clash_core.specs.solver_view import build_solver_view

type Json = dict[str, Any]
# The fields that say that no model was evaluated here.
_DISCLAIMER_FIELDS = {"local_capability_score": None, "diagnostic_only": True, "promotion_eligible": False}


class _CheckEntry(msgspec.Struct):
    """One check of an inventory."""

    check_index: Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
    role: Literal["required", "diagnostic"]


class _CheckVerdict(_CheckEntry):
    """One check with its verdict."""

    passed: bool


class _TaskVerdicts(msgspec.Struct):
    """A verdicts file: one round's checks, and optionally its inventory in `expected_checks`."""

    task_id: str
    checks: list[_CheckVerdict]
    expected_checks: list[_CheckEntry] | msgspec.UnsetType | None = msgspec.UNSET


class _PublicData(msgspec.Struct):
    """The `data` object of a task spec, reduced to the part that the agent may see."""

    public: Json = {}


class _PublicSpec(msgspec.Struct):
    """The fields of a task spec that the agent may see."""

    task_id: str
    instruction: str = ""
    visible_constraints: list[Any] = []
    data: _PublicData = msgspec.field(default_factory=_PublicData)


def build_public_view(data: bytes, file_name: str) -> Json:
    """Return the parts of the task spec in `data` that the agent may see.

    Raise `InputError`, naming `file_name`, for malformed JSON or an invalid task id.
    """
    # This call only validates: its errors name the location, but its result would turn NaN into null.
    decode_json(data, _PublicSpec, file_name)
    spec = msgspec.convert(json.loads(decode_text(data), strict=False), _PublicSpec)
    task_id = _validate_task_id(spec.task_id, file_name)
    return build_solver_view(task_id, spec.instruction, spec.data.public, spec.visible_constraints)


def _validate_task_id(task_id: str, file_name: str) -> str:
    """Return `task_id`, or raise `InputError` if it is empty or has a character that the format forbids."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", task_id):
        raise build_value_error(file_name, "task_id", task_id, "Use only letters, digits, _, . and -.")
    return task_id


def score_checks(verdicts: tuple[bytes, str], inventory: tuple[bytes, str] | None, policy: Policy) -> Json:
    """Return the score of the one round in `verdicts` under `policy`. Each file is a pair of its bytes and its name.

    `all_pass` and `required_pass_fraction` are null unless an inventory confirms that no check is missing. Their
    `observed_` counterparts need no inventory. All four are null if no check is required. Raise `InputError` for a
    malformed file, or an inventory that does not match.
    """
    data, file_name = verdicts
    task = decode_json(data, _TaskVerdicts, file_name)
    is_verified = _verify_inventory(task, file_name, inventory)
    grading = _build_task_grading(task, file_name)
    outcomes = Scorer([grading]).compute_outcomes(policy)
    required_count = int(outcomes.required_count[0])
    all_pass = bool(outcomes.passed.low[0]) if required_count else None
    pass_fraction = float(outcomes.score.low[0]) if required_count else None
    return {
        "task_id": task.task_id,
        "policy": policy.name,
        "required_checks": required_count,
        "required_passed": required_count - int(outcomes.failed_count.low[0]),
        "diagnostic_checks": len(task.checks) - required_count,
        "demoted_indices": grading.checks.index[find_excluded_checks(grading, policy)].tolist(),
        "observed_checks_all_pass": all_pass,
        "observed_required_pass_fraction": pass_fraction,
        "coverage_verified": is_verified,
        "coverage_basis": "caller_supplied_complete_check_inventory"
        if is_verified
        else "unverified_observed_checks_only",
        "official_task_inventory_verified": False,
        "all_pass": all_pass if is_verified else None,
        "required_pass_fraction": pass_fraction if is_verified else None,
        "kind": "external_check_verdict_aggregation",
        "semantic_judging_performed": False,
        **_DISCLAIMER_FIELDS,
    }


def _verify_inventory(task: _TaskVerdicts, file_name: str, inventory: tuple[bytes, str] | None) -> bool:
    """Return whether `task` has an inventory, inline or in `inventory`. Raise `InputError` if its checks differ.

    Giving both inventories, or a check index twice, is also an `InputError`.
    """
    roles = _get_roles_by_index(task.checks, file_name)
    expected_checks = task.expected_checks
    if inventory is not None:
        if expected_checks is not msgspec.UNSET:
            message = f"{file_name} has expected_checks, and --expected-checks is given too. Keep one."
            raise InputError(message, "duplicate_inventory", file_name)
        inventory_data, inventory_name = inventory
        expected_checks = decode_json(inventory_data, list[_CheckEntry], inventory_name)
    if not isinstance(expected_checks, list):
        return False
    if differences := _get_roles_by_index(expected_checks, "The inventory").items() ^ roles.items():
        index, _ = min(differences)
        message = f"{file_name} and its inventory differ at check {index}. Indices and roles must match exactly."
        raise InputError(message, "inventory_mismatch", file_name)
    return True


def _build_task_grading(task: _TaskVerdicts, file_name: str) -> Grading:
    """Return a one-round v8 grading of the verdicts in `task`.

    It skips the v8 test. Raise `InputError`, naming `file_name`, for an invalid task id.
    """
    checks = sorted(task.checks, key=lambda check: check.check_index)
    results = [CheckResult(passed=check.passed, role=check.role) for check in checks]
    task_id = get_v8_corpus().normalize_task_id(_validate_task_id(task.task_id, file_name))
    graded = GradedRound(task_id, results, len(results), [check.check_index for check in checks])
    return build_grading(Run("", "", RunConfig()), "", build_run_verdicts([graded]), get_v8_corpus(), assume_v8=True)


def _get_roles_by_index(entries: Sequence[_CheckEntry], location: str) -> dict[int, str]:
    """Return the role of each of `entries` by check index. Raise `InputError` at `location` for a duplicate index."""
    index_counts = Counter(entry.check_index for entry in entries)
    if duplicates := [index for index, count in index_counts.items() if count > 1]:
        message = f"{location} gives check_index {duplicates[0]} twice. Keep one."
        raise InputError(message, "duplicate_check_index", location)
    return {entry.check_index: entry.role for entry in entries}


def summarize_release(release: Release, files: dict[str, Json] | None) -> Json:
    """Return the JSON summary of `release`: its revision, audit counts, case studies and number of cost estimates.

    The sensitivity rows, which are upstream's Pass Rates and tests by policy, are copied from `files` (the decoded
    release files by name), or rebuilt if it is None.
    """
    return {
        "schema_version": 2,
        "method": "clasharness",
        "kind": "official_reference_import",
        "upstream_revision": release.revision,
        "input_sha256": pins.SHA256,
        "audit": {
            "listed_checks": len(release.checks),
            "set_counts": Counter(name for check in release.checks for name in check.sets),
            "conservative_demoted_checks": len(get_named_policy("conservative").excluded_checks),
            "pre_repair_dead_rounds": Counter(row.corpus for row in release.unwinnable),
            "sensitivity": files[pins.AUDIT]["sensitivity"] if files else _build_sensitivity_rows(release),
            "sensitivity_is_upstream_report": True,
        },
        "curated": _summarize_curated_episodes(release),
        "cost_reference": {
            "effort": "high",
            "models": len(release.costs),
            "source": "Upstream's estimates. Nothing was spent here.",
        },
        "local_agent_executed": False,
        **_DISCLAIMER_FIELDS,
        "full_experiment_status": "not_reproduced_high_cost",
    }


def _get_upstream_keys(key_column: Literal["audit_key", "short_key"]) -> dict[str, str]:
    """Return, by model name, its id in upstream's audit ("audit_key") or case studies ("short_key")."""
    return {name: key for key, name in facts.get_model_names(key_column).items()}


def _build_sensitivity_rows(release: Release) -> list[Json]:
    """Return one row per policy of `release`, in upstream's JSON keys: its sets, Pass Rates and tests.

    Each row also has Kendall's tau between the policy's ranking and the published one.
    """
    key_by_model = _get_upstream_keys("audit_key")
    return [
        {
            "row": row.row,
            "demoted_sets": " + ".join(sorted(POLICIES[name].sets)),
            "checks_demoted": row.checks_demoted,
            "pass_rate_pct": {key_by_model[model]: rate for model, rate in row.pass_percent.items()},
            "kendall_tau_b_vs_original": row.kendall_tau_b,
            "mcnemar_exact_p": {f"{key_by_model[test.a]}_vs_{key_by_model[test.b]}": test.p for test in row.tests},
        }
        for name, row in release.sensitivity.items()
    ]


def _summarize_curated_episodes(release: Release) -> Json:
    """Return the JSON summary of the case studies in `release`: totals by model, and the episodes without checks."""
    key_by_model = _get_upstream_keys("short_key")
    episodes_by_key = defaultdict(list)
    for episode in release.curated:
        episodes_by_key[key_by_model[episode.model]].append(episode)
    return {
        "selected_rounds": len({episode.task_id for episode in release.curated}),
        "models": {
            key: {
                "records": len(episodes),
                "published_successes": sum(episode.success for episode in episodes),
                "selected_mean_recorded_score": fmean(episode.score for episode in episodes),
            }
            for key, episodes in sorted(episodes_by_key.items())
        },
        "unscorable_required_checks": [
            {
                "round": task_ids.strip_prefix(episode.task_id),
                "model": key_by_model[episode.model],
                "reason": "no_required_checks_in_curated_record",
            }
            for episode in release.curated
            if not episode.checks
        ],
        "fairness_recomputed_from_curated": False,
        "limitation": "Eight chosen rounds: they are not joined to the audit, and give no rate for the whole corpus.",
    }
