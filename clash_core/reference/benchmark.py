"""The v8 corpus and its policies, built from the bundled data."""

from collections.abc import Iterable
from functools import cache

from clash_core.reference import facts
from clash_core.reference.release import get_bundled_release
from clash_core.scoring.corpus import CheckId, Corpus
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES


@cache
def get_v8_corpus() -> Corpus:
    """Return the 600 rounds of v8, with the checks that the audit flagged."""
    return Corpus(facts.read_rows("rounds"), get_bundled_release().checks)


@cache
def get_named_policy(name: str = AS_PUBLISHED) -> Policy:
    """Return the built-in policy `name`, a key of `POLICIES`."""
    return Policy(get_v8_corpus(), POLICIES[name].sets)


def build_custom_policy(sets: Iterable[str], demote: Iterable[CheckId] = (), restore: Iterable[CheckId] = ()) -> Policy:
    """Return the policy that excludes the audit `sets` and the checks in `demote`, except those in `restore`."""
    return Policy.create(get_v8_corpus(), sets, demote, restore)
