"""Playwright helpers for user actions and assertions on the dashboard."""

import csv
import io
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import wait_until_idle

MENU_LABELS_BY_FORMAT = {
    **dict.fromkeys(("CSV", "Markdown", "LaTeX"), "Download table"),
    **dict.fromkeys(("PNG", "SVG", "PDF"), "Download chart"),
}
LAPTOP_VIEWPORT = {"width": 1366, "height": 768}
CHART_MARKS = "[data-testid=stVegaLiteChart] .role-mark path"
KEY_DELAY_MS = 100
RUN_TABLE_DEBOUNCE_MS = 300  # the grid reports an edit, and updates its accessible table, after a delay


def click_text(page, text):
    """Click the first control whose label is exactly `text`, and wait for the rerun."""
    page.locator("button, a, [role=tab], summary, label").filter(has=page.get_by_text(text, exact=True)).first.click()
    wait_until_idle(page)


def select_option(page, label, option):
    """Choose `option` in the select box `label`, and wait for the rerun."""
    page.get_by_role("combobox", name=label).first.click()
    page.get_by_role("option", name=option, exact=True).click()
    wait_until_idle(page)


def upload_files(page, files, label="Drop files"):
    """Start uploading `files` (text or bytes by name) to the uploader whose label contains `label`."""
    payloads = [
        {
            "name": name,
            "mimeType": "application/octet-stream",
            "buffer": data.encode() if isinstance(data, str) else data,
        }
        for name, data in files.items()
    ]
    page.get_by_test_id("stFileUploader").filter(has_text=label).locator("input").set_input_files(payloads)


def upload_directory(page, directory):
    """Start uploading `directory` through the directory picker."""
    page.locator("input[webkitdirectory]").set_input_files(directory)


def expect_text(page, *texts):
    """Assert that `page` comes to contain each of `texts`, and wait until it is idle."""
    for text in texts:
        expect(page.locator("body")).to_contain_text(text)
    wait_until_idle(page)


def get_row_cells(page, name):
    """Return the cell texts of the first table row that has a cell whose text is exactly `name`."""
    row = page.locator(".sheet tr").filter(has=page.get_by_text(name, exact=True)).first
    return row.locator("td").all_text_contents()


def focus_run_cell(page, run_name, heading):
    """Select the run table's cell in the row of `run_name` and the column `heading`."""
    grid = page.get_by_test_id("data-grid-canvas")
    grid.scroll_into_view_if_needed()
    expect(grid.locator("td:first-child").filter(has_text=run_name).first).to_be_attached()
    row_index = grid.locator("td:first-child").all_text_contents().index(run_name)
    column_index = grid.locator("th").all_text_contents().index(heading)
    # The cells are drawn on a canvas, so the selection is moved by keyboard and read from its accessible table.
    grid.hover(force=True)  # the grid ignores selection changes after the pointer has left it
    grid.focus()
    page.wait_for_timeout(RUN_TABLE_DEBOUNCE_MS)
    selected_cell = grid.locator("td[aria-selected=true]")
    selected_column, selected_row = map(int, selected_cell.get_attribute("id").split("-")[-2:])
    for offset, backward_key, forward_key in (
        (row_index - selected_row, "ArrowUp", "ArrowDown"),
        (column_index - selected_column, "ArrowLeft", "ArrowRight"),
    ):
        for _ in range(abs(offset)):
            page.keyboard.press(forward_key if offset > 0 else backward_key, delay=KEY_DELAY_MS)
    expect(selected_cell).to_have_id(f"glide-cell-{column_index}-{row_index}")


def edit_run_cell(page, run_name, heading, text):
    """Type `text` into a cell of the run table, without saving."""
    focus_run_cell(page, run_name, heading)
    page.keyboard.press("Enter")
    page.locator("#portal textarea").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#portal textarea")).to_have_count(0)
    page.wait_for_timeout(RUN_TABLE_DEBOUNCE_MS)
    wait_until_idle(page)


def toggle_baseline_cell(page, run_name):
    """Check or uncheck the Baseline cell of `run_name`, without saving."""
    focus_run_cell(page, run_name, "Baseline")
    page.keyboard.press("Space")
    page.wait_for_timeout(RUN_TABLE_DEBOUNCE_MS)
    wait_until_idle(page)


def rename_run(page, old_name, new_name):
    """Change a run's name in the run table, and save."""
    edit_run_cell(page, old_name, "Name", new_name)
    click_text(page, "Save changes")


def download_file(page, label, nth=0):
    """Click the `nth` download button with `label`, and return the file's bytes.

    If `label` is a format such as "CSV", choose it in the `nth` table or chart download menu instead.
    """
    if label in MENU_LABELS_BY_FORMAT:
        page.get_by_role("button", name=MENU_LABELS_BY_FORMAT[label]).nth(nth).click()
        control = page.get_by_role("menuitem", name=label)
    else:
        control = page.locator("[class*=st-key-download_] button:visible").filter(has_text=label).nth(nth)
    with page.expect_download() as download_info:
        control.click()
    wait_until_idle(page)
    return Path(download_info.value.path()).read_bytes()


def download_csv_rows(page, label="CSV"):
    """Return the rows, as dicts, of the CSV file that `download_file` gets for `label`."""
    return list(csv.DictReader(io.StringIO(download_file(page, label).decode("utf-8-sig"))))


def delete_workspace(page):
    """Delete the visitor's workspace, and confirm."""
    click_text(page, "Delete everything")
    click_text(page, "Yes, delete it all")


def expect_in_viewport(page, text):
    """Assert that `text` is in the viewport and not covered by another element."""
    message = page.get_by_text(text).first
    expect(message).to_be_in_viewport()
    message.hover(trial=True)
