"""Corpus ids, which identify a corpus other than v8 in a file by hashing the required checks of a few rounds.

As with loaded runs, two ids denote one corpus if they share a round and contradict each other in none.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from clash_core.scoring.families import Family
from clash_core.scoring.verdicts import Role, Verdicts

type Signature = tuple[str, str]  # hashes of the indices and of the families of a round's required checks
type RoundSignatures = Mapping[str, Signature]  # by the hash of the task id

_PREFIX = "other-"
_UNKNOWN_FAMILIES = "00"
_EXTRA_ROUND_COUNT = 5
_CORPUS_ID = re.compile(rf"{_PREFIX}[0-9a-f]{{10}}(\.[0-9a-f]{{10}}){{0,20}}")


def compute_signatures(verdicts: Verdicts) -> RoundSignatures:
    """Return the signature of each round of `verdicts` that lists all its checks and did not crash.

    A signature is a hash of the indices of the round's required checks, and a hash of their families. The keys are
    hashes of the task ids, in sorted order. The result is empty unless `verdicts` are per check.
    """
    rounds = verdicts.rounds
    checks = verdicts.checks
    is_complete = (rounds.check_count == verdicts.count_checks()) & ~rounds.crashed & (verdicts.detail == "checks")
    signatures = {}
    for round_row in np.flatnonzero(is_complete):
        required_rows = [row for row in checks.get_round_range(int(round_row)) if checks.role[row] == Role.REQUIRED]
        family_codes = checks.family[required_rows].tolist()
        family_hash = _UNKNOWN_FAMILIES if Family.UNNAMED in family_codes else _hash_value(family_codes, 2)
        index_hash = _hash_value(checks.index[required_rows].tolist(), 2)
        signatures[_hash_value(rounds.task_id[round_row], 6)] = (index_hash, family_hash)
    return dict(sorted(signatures.items()))


def format_corpus_id(signatures: RoundSignatures, task_id: str) -> str:
    """Return a corpus id that contains the signature of `task_id` and the first few of `signatures`.

    It omits `task_id` if `signatures` lacks it, and is `other-unknown` if `signatures` is empty.
    """
    keys = dict.fromkeys([_hash_value(task_id, 6), *list(signatures)[:_EXTRA_ROUND_COUNT]])
    parts = [key + "".join(signatures[key]) for key in keys if key in signatures]
    return _PREFIX + (".".join(parts) or "unknown")


@lru_cache(maxsize=4096)
def parse_corpus_id(corpus_id: str) -> RoundSignatures:
    """Return the signatures in `corpus_id`. A name that a user typed has none, so it matches no run."""
    parts = corpus_id.removeprefix(_PREFIX).split(".") if _CORPUS_ID.fullmatch(corpus_id) else []
    return {part[:6]: (part[6:8], part[8:]) for part in parts}


def do_signatures_match(first: RoundSignatures, second: RoundSignatures) -> bool:
    """Return whether `first` and `second` share a round, and agree on every round that they share."""
    shared_keys = [key for key in first if key in second]
    return bool(shared_keys) and all(_are_compatible(first[key], second[key]) for key in shared_keys)


def _are_compatible(first: Signature, second: Signature) -> bool:
    """Return whether `first` and `second` have equal indices, and equal families unless either's are unknown."""
    first_indices, first_families = first
    second_indices, second_families = second
    families_agree = first_families == second_families or _UNKNOWN_FAMILIES in (first_families, second_families)
    return first_indices == second_indices and families_agree


def _hash_value(value: object, digit_count: int) -> str:
    """Return the first `digit_count` hexadecimal digits of the SHA-256 hash of `ascii(value)`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digit_count]
