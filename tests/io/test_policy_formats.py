"""Policy files."""

from dataclasses import replace

from clash_core.io.policy_formats import decode_policy_file, encode_policy_file
from clash_core.reference.benchmark import build_custom_policy
from clash_core.scoring.policy import ExclusionReason
from tests.support.samples import R02


def test_encode_policy_file_without_name_keeps_reasons():
    reasons = (ExclusionReason(R02, 1, "synthetic", "unfair", "Not in the instruction", "v8"),)
    policy = replace(build_custom_policy((), [(R02, 1)]), reasons=reasons)
    assert decode_policy_file(encode_policy_file(policy).encode(), "policy.json").reasons == reasons
