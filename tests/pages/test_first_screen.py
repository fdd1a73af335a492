"""What a 1366 x 768 window shows without scrolling, and the header that stays in view."""

import re

import pytest
from playwright.sync_api import expect

from clash_core.datasets import hub
from tests.pages.actions import LAPTOP_VIEWPORT, click_text, expect_text
from tests.support.browser import wait_until_idle

BARS = ".mark-rect.role-mark path"
POINTS = ".mark-symbol.role-mark path"
PUBLISHED_MODEL_COUNT = 13
GET_BACKGROUND = "element => getComputedStyle(element).backgroundColor"


@pytest.fixture
def open_page(visit, server):
    """A function that opens a path as a new visitor, in a 1366 x 768 window, and returns the page."""

    def open_path(path):
        page = visit(server, path)
        page.set_viewport_size(LAPTOP_VIEWPORT)
        return page

    return open_path


def open_more_link(page, label):
    """Follow the link `label` in the header's More menu."""
    page.locator(".st-key-menu").get_by_role("button").click()
    page.get_by_test_id("stPopoverBody").get_by_role("link", name=label).click()
    expect(page.get_by_test_id("stPopoverBody")).to_have_count(0)
    wait_until_idle(page)


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_header_after_scrolling_stays_visible_opaque_and_clickable(open_page, color_scheme):
    page = open_page("")
    page.emulate_media(color_scheme=color_scheme)
    page.reload()
    page.get_by_text("at revision").scroll_into_view_if_needed()
    header = page.locator(".st-key-header")
    expect(page.locator("h1")).not_to_be_in_viewport()
    expect(header).to_be_in_viewport(ratio=1)
    assert header.locator("..").evaluate(GET_BACKGROUND) == page.get_by_test_id("stApp").evaluate(GET_BACKGROUND)
    header.get_by_text("Conservative", exact=True).click()
    expect(page).to_have_url(re.compile("policy=conservative"))


def test_overview_policy_switch_changes_figures_and_bars(open_page):
    page = open_page("")
    figures = page.locator(".key-figures .value")
    expect(figures).to_have_text(["0", "0", "25.2%", "0"])
    expect(page.locator(BARS)).to_have_count(PUBLISHED_MODEL_COUNT)
    published_width = page.locator(BARS).first.bounding_box()["width"]
    click_text(page, "Conservative")
    expect(figures).to_have_text(["306", "169", "31.7%", "5"])
    expect(page.locator(BARS).first).to_have_attribute("aria-label", re.compile("Conservative"))
    assert page.locator(BARS).first.bounding_box()["width"] > published_width + 50
    expect(page.locator(".key-figures")).to_be_in_viewport(ratio=1)
    expect(page.locator(BARS).last).to_be_in_viewport(ratio=1)


def test_overview_chart_plots_three_main_policies_plus_selected_one_or_all_six_on_request(open_page):
    page = open_page("")
    expect(page.locator(POINTS)).to_have_count(PUBLISHED_MODEL_COUNT * 3)
    click_text(page, "All six policies")
    expect(page.locator(POINTS)).to_have_count(PUBLISHED_MODEL_COUNT * 6)
    expect(open_page("?policy=broad").locator(POINTS)).to_have_count(PUBLISHED_MODEL_COUNT * 4)


def test_overview_policy_comparison_shows_which_policies_exclude_two_checks_and_links_to_round(open_page):
    page = open_page("")
    comparison = page.locator(".policy-comparison")
    expect(comparison).to_be_in_viewport(ratio=1)
    expect(comparison.locator("th")).to_have_text(["As published", "Conservative", "Upper bound"])
    action_row, message_row = comparison.locator(".effect").all()
    expect(action_row.locator("td")).to_have_text(["Required", "Excluded", "Excluded"])
    expect(message_row.locator("td")).to_have_text(["Required", "Required", "Excluded"])
    comparison.get_by_role("link").first.click()
    expect_text(page, "audited models pass this round", "Must run")


def test_audit_shows_filters_rows_and_chart_without_scrolling(open_page):
    page = open_page("audit")
    expect(page.locator(".st-key-audit_filters")).to_be_in_viewport(ratio=1)
    expect(page.locator(".sheet tbody tr").nth(3)).to_be_in_viewport()
    expect(page.get_by_test_id("stVegaLiteChart").first).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_text("663 by Claude Opus 5.5 alone")).to_be_in_viewport()
    expect(page.locator(".sheet th").last).to_contain_text("round")
    expect(page.locator(".sheet th").last).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(
    "query", ["", "sort=audit_checks.-task_id&page=audit_checks.2"], ids=["default", "sorted-page-2"]
)
def test_audit_spec_button_counts_visible_rounds(open_page, query):
    page = open_page(f"audit?{query}")
    round_count = len(set(page.locator(".sheet td a").all_text_contents()))
    button = page.get_by_role("button", name=re.compile(r"Download .*specs"))
    expect(button).to_have_text(re.compile(rf"\b{round_count} specs.*{round_count * hub.SPEC_MB:.1f} MB"))
    expect(button).to_be_in_viewport(ratio=1)


def test_audit_segment_click_replaces_filters_and_lists_its_checks(open_page):
    """Click three bar segments of the label chart and one of the domain chart, then go Back to the third list."""
    page = open_page("audit?policy=conservative&search=expense&kind=protocol")
    for label, series, check_count in [
        ("Unsupported", "Excluded", 196),
        ("Unsupported", "Required", 137),
        ("Over specified", "Required", 280),
    ]:
        page.locator(f"{BARS}[aria-label*='label: {label};'][aria-label*='{series}']").click()
        expect_text(page, f"{check_count} checks in")
    domain_segment = page.get_by_test_id("stVegaLiteChart").last.locator(BARS).first
    check_count = domain_segment.evaluate("element => element.__data__.datum.value")
    domain_segment.click()
    expect(page.locator(".st-key-anchor_flagged h3")).to_have_text(re.compile(f"^{check_count} checks in"))
    expect(page.locator(".st-key-anchor_flagged h3")).to_be_in_viewport()
    page.go_back()
    expect_text(page, "280 checks in")


def test_more_menu_opens_secondary_views_and_keeps_policy(open_page):
    page = open_page("?policy=broad")
    expect(page.get_by_role("link", name="Review")).to_have_count(0)
    for label, text in [
        ("Review", "Is this check fair?"),
        ("Check a task", "Load task specs"),
        ("Co-failure lift", "Why does my run fail?"),
    ]:
        open_more_link(page, label)
        expect_text(page, text, "Broad excludes 485")
    open_more_link(page, "Conflict categories")
    expect(page).to_have_url(re.compile("topic=categories"))
