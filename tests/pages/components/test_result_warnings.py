"""The position of warnings relative to the answer and the scores, at 1366 x 768."""

import json

from playwright.sync_api import expect

from clash_core.errors import Diagnostic
from pages.components.result_warnings import select_leading_warnings
from tests.pages.actions import CHART_MARKS, LAPTOP_VIEWPORT, click_text, expect_in_viewport, expect_text, upload_files
from tests.support.runs import build_full_episodes


def test_select_leading_warnings_omits_detail_codes_and_repeated_per_run_codes():
    """Leading warnings precede the result. Of those with a location, only the first of each code is kept."""
    warnings = [
        Diagnostic("repeats_averaged", "a: averaged", "a"),
        Diagnostic("partial_run", "a: partial", "a"),
        Diagnostic("partial_run", "b: partial", "b"),
        Diagnostic("conditions_differ", "judge"),
        Diagnostic("conditions_differ", "budget"),
        Diagnostic("unlisted_code", "unlisted"),
    ]
    assert select_leading_warnings(warnings) == ["a: partial", "judge", "budget", "unlisted"]


def test_score_and_compare_pages_with_example_show_results_without_scrolling(visit, server):
    """Score shows the synthetic data warning, seven rows and a link to the other warnings. Compare shows its chart."""
    page = visit(server, "score")
    page.set_viewport_size(LAPTOP_VIEWPORT)
    click_text(page, "Load a synthetic example")
    expect_in_viewport(page, "Synthetic data from")
    expect(page.locator(".sheet tbody tr").nth(6)).to_be_in_viewport(ratio=0.9)
    page.get_by_role("link", name="Warnings below: provider errors").click()
    expect_in_viewport(page, "Provider errors affected")
    page.goto(f"{server.url}/compare")
    expect_in_viewport(page, "Synthetic data from")
    expect(page.get_by_test_id("stVegaLiteChart")).to_be_in_viewport(ratio=0.99)


def test_compare_with_different_step_budgets_shows_warning_and_chart_without_scrolling(visit, server):
    page = visit(server, "score")
    page.set_viewport_size(LAPTOP_VIEWPORT)
    for budget in (20, 40):
        run = {"model": f"budget-{budget}", "max_steps_budget": budget}
        episodes = build_full_episodes(budget, model=run["model"])
        upload_files(page, {f"{budget}.json": json.dumps(run | {"episodes": episodes})})
        expect_text(page, f"budget-{budget}")
    page.goto(f"{server.url}/compare")
    expect_in_viewport(page, "The step budget differs")
    expect(page.locator(CHART_MARKS).first).to_be_attached()
    expect(page.get_by_test_id("stVegaLiteChart")).to_be_in_viewport()
