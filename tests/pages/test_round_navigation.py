"""Opening a round from a chart or a list, and what its page shows."""

from playwright.sync_api import expect

from tests.pages.actions import CHART_MARKS, click_text, download_file, expect_text, select_option
from tests.support.browser import COMMAND, run_server, wait_until_idle
from tests.support.samples import R02, read_episodes, to_json_lines, write_files


def expect_heading(page, text):
    """Assert that the page heading comes to contain `text`, and wait until the page is idle."""
    expect(page.locator("h1")).to_contain_text(text)
    wait_until_idle(page)


def test_round_opened_from_filtered_audit_list_links_to_neighbors_and_back_to_list(visit, server):
    """Click a bar, go to page 2, open a round, follow Next, reload, follow Previous, return to page 2, and go Back."""
    page = visit(server, "audit?policy=conservative")
    page.locator(f"{CHART_MARKS}[aria-label*='label: Unasked;']").first.click()
    expect_text(page, "66 checks in")
    click_text(page, "Next rows ›")
    expect_text(page, "Rows 26 to 50 of 66")
    first_round, second_round, *_ = dict.fromkeys(page.locator(".sheet td a").all_text_contents())
    click_text(page, first_round)
    expect_heading(page, first_round)
    expect_text(page, "Must run", "audited models pass this round", "Excluded")
    click_text(page, "Next ›")
    expect_heading(page, second_round)
    page.reload()
    click_text(page, "‹ Previous")
    expect_heading(page, first_round)
    click_text(page, "← Flagged checks")
    expect_text(page, "Rows 26 to 50 of 66")
    page.go_back()
    expect_heading(page, first_round)


def test_heat_map_click_on_last_column_opens_last_round(visit, server):
    page = visit(server, "rounds")
    last_row = page.locator(CHART_MARKS).last
    last_row.click(position={"x": last_row.bounding_box()["width"] - 0.2, "y": 4})
    expect_text(page, "← Heat map", "Outcomes: as published")
    expect(page.locator(".link-row").first).to_contain_text("600 of 600")


def test_example_round_page_shows_images_copies_markdown_and_collapses_solution(visit, server):
    """Compare two runs on a round, load a step's image, copy and download equal Markdown, and open Materials."""
    page = visit(server, "score")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    click_text(page, "Load a synthetic example")
    click_text(page, "example_night_release_v01_r02")
    select_option(page, "Compare with", "baseline/r02")
    expect_text(page, "Failed 3 of 4 required checks", "What the judge saw", "From Build_Watcher")
    page.locator(".step img").first.scroll_into_view_if_needed()
    page.wait_for_function("document.querySelector('.step img').naturalWidth === 640")
    click_text(page, "Copy as Markdown")
    expect_text(page, "Copied.")
    assert page.evaluate("navigator.clipboard.readText()").encode() == download_file(page, "Download as Markdown")
    click_text(page, "Materials")
    expect_text(page, "The solver could not see this")
    expect(page.get_by_text("asset open --id release_board")).to_be_hidden()


def test_round_with_large_html_outputs_shows_every_step_escaped_and_truncated(visit, tmp_path):
    record = read_episodes()[0]
    step = record["trajectory"][1]
    repetition_counts = [600_000] + [900] * 199  # one output of 5 MB, and 199 of 8 kB
    record["trajectory"] = [step | {"stdout": "<b>x</b> " * count} for count in repetition_counts]
    with run_server([*COMMAND, "serve", write_files(tmp_path, {"run.jsonl": to_json_lines([record])})]) as live_server:
        page = visit(live_server, f"rounds?round={R02}")
        expect(page.locator(".step")).to_have_count(200)
        assert page.locator(".step pre b").count() == 0
        assert len(page.content()) < 2_000_000
