"""Sorting, paging, fitting and downloading a table."""

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from tests.pages.actions import click_text, download_csv_rows, expect_text
from tests.support.browser import COMMAND, run_server, wait_until_idle
from tests.support.inputs import write_run

NARROW_VIEWPORT = {"width": 1100, "height": 700}


@pytest.fixture(scope="module")
def single_run_server(tmp_path_factory):
    """A dashboard that serves one run of 600 rounds, which has a long name."""
    directory = tmp_path_factory.mktemp("served")
    write_run(directory / "one", "a model with a long run name", seed=1, output_length=0)
    with run_server([*COMMAND, "serve", directory]) as live_server:
        yield live_server


def test_table_after_sorting_marks_column_and_downloads_in_that_order(visit, server):
    page = visit(server, "compare?compare_view=pairs")
    for direction in ("ascending", "descending"):
        click_text(page, "A − B, points")
        expect(page.locator(f"th[aria-sort={direction}] a")).to_be_focused()
    displayed_names = page.locator(".sheet td:first-child").all_text_contents()
    rows = download_csv_rows(page)
    assert len(rows) > len(displayed_names)
    assert [row["a"] for row in rows[: len(displayed_names)]] == displayed_names
    assert download_csv_rows(page) == rows


def test_table_after_keyboard_paging_scrolls_to_first_row_and_keeps_focus_on_next_link(visit, single_run_server):
    page = visit(single_run_server, "rounds?rounds_view=list", height=600)
    page.locator(".sheet tbody tr").last.scroll_into_view_if_needed()
    page.get_by_role("link", name="Next rows").focus()
    for first_row in (26, 51):
        page.keyboard.press("Enter")
        expect(page.locator(".pagination")).to_contain_text(f"Rows {first_row} to")
        wait_until_idle(page)
        expect(page.locator(".sheet tbody tr").first).to_be_in_viewport()
        expect(page.get_by_role("link", name="Next rows")).to_be_focused()
        expect(page.get_by_role("link", name="Next rows")).to_be_in_viewport()


@pytest.mark.parametrize("path", ["score", "rounds?rounds_view=cases", "compare?compare_view=paper"])
def test_tables_at_1100_pixels_need_no_horizontal_scrolling(visit, single_run_server, path):
    page = visit(single_run_server, path)
    page.set_viewport_size(NARROW_VIEWPORT)
    expect(page.locator(".sheet").first).to_be_visible()
    page.wait_for_function("[...document.querySelectorAll('.sheet')].every((e) => e.scrollWidth === e.clientWidth)")


def test_paper_table_with_many_columns_after_direct_load_fits_1100_pixels(visit, tmp_path):
    for repeat in (1, 2, 3):
        write_run(tmp_path / "variant" / f"r0{repeat}", "variant", seed=repeat, output_length=0)
    with run_server([*COMMAND, "serve", tmp_path]) as live_server:
        page = visit(live_server, "score")
        click_text(page, "Load a synthetic example")
        expect_text(page, "skip-assets")
        page.set_viewport_size(NARROW_VIEWPORT)
        for policy, column_count in [("as_published", 19), ("upper_bound", 21)]:
            for _ in range(2):  # the second load is cached, so the table can precede `browser.js`
                page.goto(f"{live_server.url}/compare?compare_view=paper&policy={policy}")
                wait_until_idle(page)
            expect(page.locator(".sheet th")).to_have_count(column_count)
            page.wait_for_function("e => e.scrollWidth === e.clientWidth", arg=page.query_selector(".sheet"))


def test_table_with_all_zero_column_hides_it_but_downloads_it(visit, single_run_server):
    page = visit(single_run_server, "score")
    assert "Undecided" not in page.locator(".sheet").first.locator("th").all_text_contents()
    assert download_csv_rows(page)[0]["undecided"] == "0"


def test_table_after_sorting_keeps_each_link_with_its_row():
    script = """
import streamlit as st
from clash_core.analysis.results import ResultTable, to_columns
from pages.components.html_tables import render_paginated_table

st.session_state["page_path"] = "score"
names = [f"run{index:02}" for index in range(70)]
render_paginated_table(ResultTable("rows", "", to_columns({"model": names})), {"model": names})
"""
    app = AppTest.from_string(script, default_timeout=60)
    app.query_params.update(sort="rows.-model", page="rows.2")
    document = BeautifulSoup(app.run().get("html")[0].proto.body, "html.parser")
    links = [(link.text, link["href"]) for link in document.select("td a")]
    # 70 rows in descending order, at 60 a page, leave run09 to run00 for page 2.
    assert links == [(f"run{index:02}", f"run{index:02}") for index in range(9, -1, -1)]
