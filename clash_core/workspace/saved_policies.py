"""The names of a workspace's saved policies, which must tell different policies apart."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from clash_core.io.policy_formats import encode_policy_file
from clash_core.scoring.policy import Policy

_MAX_STEM_LENGTH = 74  # with its number, a name must fit the 80 characters that a policy file allows


def assign_unique_name(policy: Policy, saved_files: Mapping[str, str]) -> Policy:
    """Return `policy`, with " #2", " #3" and so on appended to its custom name if a different policy has that name.

    `saved_files` maps names to the text of saved policy files. A policy that is unnamed, or already saved under its own
    name, is returned unchanged. One that is already saved under a numbered name gets that name again.
    """
    if not policy.custom_name or encode_policy_file(policy) in saved_files.values():
        return policy
    candidate = policy
    numbers = count(2)
    while candidate.custom_name in saved_files and saved_files[candidate.custom_name] != encode_policy_file(candidate):
        candidate = replace(policy, custom_name=f"{policy.custom_name[:_MAX_STEM_LENGTH].rstrip()} #{next(numbers)}")
    return candidate
