"""Serialization of a policy as an option value, a file or a link. Released formats must always load."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from clash_core.errors import InputError
from clash_core.formatting import format_list, quote_value
from clash_core.io.decoding import decode_json, read_file
from clash_core.io.schema import cell_parsers
from clash_core.reference.benchmark import build_custom_policy, get_named_policy, get_v8_corpus
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import CheckId
from clash_core.scoring.policy import MAX_INDIVIDUAL_CHECKS, ExclusionReason, Policy
from clash_core.scoring.policy_names import AS_PUBLISHED, CUSTOM, POLICIES, SETS

FILE_FORMAT = "clash-audit-policy"
FILE_VERSION = 2  # written only for a policy that version 1 cannot represent
LINK_KEYS = ("policy", "sets", "demote", "restore", "demote_other", "kept")
_MAX_LINKED_OTHER_CHECKS = 100  # each takes about 130 characters
_HASH_KEY = "kept"  # the link key for the hash of a saved policy file
_SAVED_POLICY_NAME = "kept"  # the `policy` value of a link that has only that hash


class _StoredCheck(msgspec.Struct):
    task_id: str
    check_index: int


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _FileV1(_Header, forbid_unknown_fields=True):
    sets: list[str] = []
    demote: list[_StoredCheck] = []
    restore: list[_StoredCheck] = []


class _OtherCorpusCheck(_StoredCheck):
    corpus: str


class _StoredReason(_OtherCorpusCheck):
    reviewer: str
    label: str
    reason: str


class _FileV2(_FileV1):
    name: str = ""
    other_corpora: list[_OtherCorpusCheck] = []
    reasons: list[_StoredReason] = []


def parse_policy_option(value: str | Path | Policy, decode: Callable[[bytes, str], Policy]) -> Policy:
    """Return the policy for `value`: a policy name, set names joined by `+`, or a file, which `decode` parses.

    `decode` takes the file's content and name. A `Policy` is returned unchanged. An unknown name raises `InputError`.
    """
    if isinstance(value, Policy):
        return value
    name = _normalize_name(str(value))
    if name in POLICIES:
        return get_named_policy(name)
    if SETS.keys() >= set(name.split("+")):
        return build_custom_policy(name.split("+"))
    if Path(value).is_file():
        return decode(*read_file(Path(value)))
    raise InputError(
        f"There is no policy {quote_value(value)}. Use {', '.join(POLICIES)}, set names joined by +, or a file.",
        "unknown_policy",
    )


def encode_policy_file(policy: Policy) -> str:
    """Return `policy` as JSON, in the oldest file version that can represent it."""
    demote = [_StoredCheck(*check) for check in sorted(policy.demote)]
    restore = [_StoredCheck(*check) for check in sorted(policy.restore)]
    content = _FileV1(FILE_FORMAT, 1, sorted(policy.sets), demote, restore)
    if policy.custom_name or policy.other_corpus_checks or policy.reasons:
        other_corpus_checks = [
            _OtherCorpusCheck(*check, corpus) for corpus, check in sorted(policy.other_corpus_checks)
        ]
        reasons = [
            _StoredReason(
                reason.task_id, reason.check_index, reason.corpus, reason.reviewer, reason.label, reason.reason
            )
            for reason in policy.reasons
        ]
        content = _FileV2(
            FILE_FORMAT, FILE_VERSION, content.sets, demote, restore, policy.custom_name, other_corpus_checks, reasons
        )
    return json.dumps(msgspec.to_builtins(content), indent=2) + "\n"


def decode_policy_file(data: bytes, file_name: str) -> Policy:
    """Return the policy in `data`, a policy file of any released version.

    Raise `InputError`, naming `file_name`, if it is invalid or has a later version. A custom name is truncated to 80
    characters.
    """
    header = decode_json(data, _Header, file_name, lax=True)
    if header.format != FILE_FORMAT:
        raise InputError(
            f'{file_name} is not a policy file: it lacks "format": "{FILE_FORMAT}".', "not_a_policy_file", file_name
        )
    if not 1 <= header.version <= FILE_VERSION:
        raise InputError(
            f"{file_name} has version {header.version}, and this release reads up to {FILE_VERSION}. "
            "Upgrade CLASHarness Audit, or correct the file.",
            "unsupported_version",
            file_name,
        )
    content = decode_json(data, _FileV2, file_name, lax=True)
    demote = [(check.task_id, check.check_index) for check in content.demote]
    restore = [(check.task_id, check.check_index) for check in content.restore]
    try:
        policy = Policy.create(
            get_v8_corpus(), content.sets, demote, restore, cell_parsers.normalize_line(content.name)[:80]
        )
    except InputError as error:
        raise InputError(f"{file_name}: {error}", error.code, file_name) from None
    other_corpus_checks = frozenset(
        (check.corpus, (check.task_id, check.check_index)) for check in content.other_corpora
    )
    reasons = tuple(
        ExclusionReason(stored.task_id, stored.check_index, stored.reviewer, stored.label, stored.reason, stored.corpus)
        for stored in content.reasons
    )
    return replace(policy, other_corpus_checks=other_corpus_checks, reasons=reasons)


def encode_policy_link(policy: Policy) -> dict[str, str]:
    """Return the query parameters for `policy`, with keys among `LINK_KEYS`. The default policy has none.

    `kept` is the hash of the policy's file if it has a custom name or checks of another corpus. A policy with too
    many checks for a link has only that hash and `policy=kept`.
    """
    if not policy.post_hoc and policy == get_named_policy(policy.name):
        return {} if policy.name == AS_PUBLISHED else {"policy": policy.name}
    needs_hash = bool(policy.custom_name or policy.other_corpus_checks)
    file_hash = _hash_policy_file(encode_policy_file(policy)) if needs_hash else ""
    other_checks = sorted(policy.other_corpus_checks)
    check_count = len(policy.demote) + len(policy.restore)
    if len(other_checks) > _MAX_LINKED_OTHER_CHECKS or check_count > MAX_INDIVIDUAL_CHECKS:
        return {"policy": _SAVED_POLICY_NAME, _HASH_KEY: file_hash}
    parameters = {
        _HASH_KEY: file_hash,
        "policy": CUSTOM,
        "sets": ",".join(sorted(policy.sets)),
        "demote": _format_checks(policy.demote),
        "restore": _format_checks(policy.restore),
        "demote_other": msgspec.json.encode(other_checks).decode() if other_checks else "",
    }
    return {key: value for key, value in parameters.items() if value}


def decode_policy_link(parameters: Mapping[str, str], saved_files: Iterable[str] = ()) -> Policy:
    """Return the policy in the query `parameters`, or the default one if they name none.

    A link has no custom name and no reasons, so a file in the visitor's `saved_files` whose hash is the `kept`
    parameter takes precedence. Raise `InputError` if the link is invalid, or needs a file that is not saved.
    """
    name = _normalize_name(parameters.get("policy") or AS_PUBLISHED)
    if _HASH_KEY in parameters:
        for file_text in saved_files:
            if _hash_policy_file(file_text) == parameters[_HASH_KEY]:
                return decode_saved_policy(file_text)
    if name == _SAVED_POLICY_NAME:
        raise InputError("It is too large for a link. Ask for its policy file.", "policy_not_in_link")
    if name == CUSTOM:
        sets, demote, restore = (list(filter(None, parameters.get(key, "").split(","))) for key in LINK_KEYS[1:4])
        policy = build_custom_policy(sets, map(_parse_check, demote), map(_parse_check, restore))
        return replace(policy, other_corpus_checks=_parse_other_checks(parameters.get("demote_other") or "[]"))
    if name not in POLICIES:
        raise InputError(f"There is no policy {quote_value(parameters['policy'])}.", "unknown_policy")
    if unexpected_keys := [key for key in LINK_KEYS[1:] if key in parameters]:
        raise InputError(f"Only policy=custom takes {format_list(unexpected_keys)}.", "unexpected_link_keys")
    return get_named_policy(name)


@lru_cache(maxsize=4)
def decode_saved_policy(file_text: str) -> Policy:
    """Return the policy in `file_text`, from a policy file that a workspace stores."""
    return decode_policy_file(file_text.encode(), "The saved policy")


def _hash_policy_file(file_text: str) -> str:
    """Return 10 hex digits of the SHA-256 of `file_text`."""
    return hashlib.sha256(file_text.encode()).hexdigest()[:10]


def _normalize_name(text: str) -> str:
    """Return `text` stripped and in lowercase, with underscores for spaces and hyphens."""
    return re.sub(r"[ -]", "_", text.strip().lower())


def _format_checks(checks: frozenset[CheckId]) -> str:
    """Return `checks` as sorted, comma-separated `TASK_ID.INDEX` items, without `task_ids.PREFIX`."""
    return ",".join(f"{task_ids.strip_prefix(task_id)}.{index}" for task_id, index in sorted(checks))


def _parse_other_checks(text: str) -> frozenset[tuple[str, CheckId]]:
    """Return the checks in `text`, a JSON array of `[corpus id, [task id, index]]`. Raise `InputError` if invalid."""
    try:
        return msgspec.json.decode(text, type=frozenset[tuple[str, tuple[str, int]]])
    except msgspec.DecodeError:
        raise InputError(f"{quote_value(text)} does not list checks of another corpus.", "invalid_check_id") from None


def _parse_check(text: str) -> CheckId:
    """Return the check that `text` names as `round.index`. Raise `InputError` for any other form."""
    match = re.fullmatch(r"(.+)\.([0-9]{1,4})", text)
    if not match:
        raise InputError(f"{quote_value(text)} does not name a check as round.index.", "invalid_check_id")
    return match[1], int(match[2])
