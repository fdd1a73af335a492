"""The sentences that describe a check's requirement."""

import json

from clash_core.analysis.check_descriptions import describe_requirement
from clash_core.specs.checks import SpecCheck


def build_deadline_check(**expected):
    """Return a spec check on the time at which messages are sent, with the parameters `expected`."""
    content = json.dumps({"type": "effect", "effect_type": "messages_sent", "expected": expected})
    return SpecCheck("on time", "effect:messages_sent within_window", "required", 1, "", content)


def test_describe_requirement_with_deadline_gives_its_seconds():
    assert "90 s" in describe_requirement(build_deadline_check(max_virtual_time=90))


def test_describe_requirement_without_deadline_names_the_missing_key():
    assert "max_virtual_time" in describe_requirement(build_deadline_check(min_virtual_time=5))
