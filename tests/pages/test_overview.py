"""The Overview page."""

from playwright.sync_api import expect

from clash_core.scoring.policy_names import POLICIES
from tests.pages.actions import click_text


def test_rates_table_when_expanded_shows_as_published_column(visit, server):
    page = visit(server, "")
    click_text(page, "These rates as a table")
    table = page.get_by_test_id("stExpander").locator(".sheet").first
    expect(table.locator("thead th").nth(1)).to_contain_text(POLICIES["as_published"].title)
    opus_cells = table.locator("tbody tr", has_text="Claude Opus 5").locator("th, td")
    expect(opus_cells.nth(1)).to_contain_text("25.2")
