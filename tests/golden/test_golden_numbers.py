"""Every number and JSON key of the commands stays as recorded, whatever happens to the code or the prose."""

import json

import pytest

from tests.golden.cases import EXPECTED_PATH, build_cases, run_case

CASES = build_cases()
EXPECTED = json.loads(EXPECTED_PATH.read_text())
EVERYDAY_INTERVAL = 7  # the everyday suite runs every seventh case


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if index % EVERYDAY_INTERVAL else [])
        for index, name in enumerate(CASES)
    ],
)
def test_command_on_recorded_inputs_gives_recorded_numbers(name):
    actual = run_case(CASES[name])
    assert {key: actual.get(key, "missing") for key in EXPECTED[name]} == EXPECTED[name]
