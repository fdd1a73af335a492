"""The cost in a plan's headline."""

from clash_core.analysis.options import build_context
from clash_core.analysis.planning.harness_commands import HarnessConfig
from clash_core.analysis.planning.sample_plan import PlanRequest, build_plan
from clash_core.runs.collection import RunCollection


def test_plan_headline_at_low_effort_names_the_effort_of_the_published_cost():
    request = PlanRequest(cost_of="Claude Opus 5", harness=HarnessConfig(effort="low"))
    plan = build_plan(build_context(RunCollection(()), {}), request)
    assert "high effort" in plan.result.answer
