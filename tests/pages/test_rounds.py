"""The Rounds page with the example loaded: the heat map, What if, and a round's controls."""

import json
from urllib.parse import parse_qs, urlparse

import pytest
from playwright.sync_api import expect

from tests.pages.actions import click_text, expect_text, select_option

TASK_ID = "example_night_release_v01_r02"
MAX_STRIP_LENGTH = 50  # in rounds; an upper bound on the length of the heat map strip that the test clicks


@pytest.fixture
def open_example(visit, server):
    """Return a function that opens a path for a visitor who has loaded the example."""
    page = visit(server, "score")
    click_text(page, "Load a synthetic example")
    expect_text(page, "skip-assets")
    return lambda path: visit(server, path, same_browser_as=page)


def test_heat_map_on_canvas_click_opens_round_under_pointer(open_example):
    """Read the tooltip of a strip (adjacent rounds with one outcome), click it, and find the round in the URL."""
    page = open_example("rounds?rounds_view=map")
    canvas = page.locator("[data-testid=stVegaLiteChart] canvas")
    position = {"x": canvas.bounding_box()["width"] * 0.6, "y": canvas.bounding_box()["height"] / 2}
    canvas.hover(position=position)
    tooltip_values = page.locator("#vg-tooltip-element.visible .value")
    expect(tooltip_values).to_have_count(3)
    first_round_in_strip = tooltip_values.last.text_content()
    task_ids = json.loads(page.locator("[data-task-ids]").get_attribute("data-task-ids"))
    first_index = next(index for index, task_id in enumerate(task_ids) if task_id.endswith(first_round_in_strip))
    canvas.click(position=position)
    expect_text(page, "← Heat map")
    (opened_task_id,) = parse_qs(urlparse(page.url).query)["round"]
    assert first_index <= task_ids.index(opened_task_id) < first_index + MAX_STRIP_LENGTH


def test_heat_map_after_round_is_selected_in_what_if_opens_no_round(open_example):
    page = open_example("rounds?rounds_view=what_if")
    select_option(page, "Round", "access_request_approval_v01_r03")
    click_text(page, "Heat map")
    expect_text(page, "Click to open a round")
    assert "round=" not in page.url


def test_check_exclusion_changes_pass_count_and_is_undone_by_browser_back(open_example):
    """Exclude one failed check of a round, then a second, and go Back to the policy with only the first."""
    page = open_example(f"rounds?round={TASK_ID}")
    click_text(page, "Exclude a check")
    checkboxes = page.get_by_test_id("stCheckbox").filter(has_text="failed in")
    checkboxes.nth(0).locator("label").click()
    expect_text(page, "passed by 7 of 9 runs, and by 4 of 9 runs")
    checkboxes.nth(1).locator("label").click()
    expect_text(page, "excludes 2 checks")
    page.go_back()
    expect_text(page, "excludes 1 check")
    expect(checkboxes.locator("input:checked")).to_have_count(1)


def test_round_link_with_step_0_highlights_step_0_and_shows_task_images(open_example):
    """Open a round with a search and a step in the URL, then open its Materials tab, which has the task's assets."""
    page = open_example(f"rounds?round={TASK_ID}&find=file+create&step=0")
    expect(page.locator(".step.target summary b")).to_have_text("0")
    click_text(page, "Materials")
    expect(page.locator(".material img").first).to_be_visible()
