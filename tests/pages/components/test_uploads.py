"""Every uploaded file is either loaded or reported as not read."""

import pytest
from playwright.sync_api import expect

from tests.pages.actions import (
    LAPTOP_VIEWPORT,
    click_text,
    expect_in_viewport,
    expect_text,
    get_row_cells,
    upload_files,
)
from tests.support.browser import COMMAND, run_server
from tests.support.samples import R02, build_rows, read_episodes, to_csv, to_json_lines, to_zip


@pytest.fixture(scope="module")
def slow_archive():
    """A zip archive, by file name, that takes several seconds to parse. It has 400 files of the model "slow"."""
    lines = to_json_lines(episode | {"model": "slow"} for episode in read_episodes()) * 80
    return {"slow.zip": to_zip({f"run/{index}/episodes.jsonl": lines for index in range(400)})}


def intercept_uploads(page):
    """Return a list that collects the upload requests of `page`, which stay pending until released."""
    pending_routes = []
    page.route("**/upload_file/**", lambda route: pending_routes.append(route))
    return pending_routes


def release_upload(page, pending_routes):
    """Wait for an intercepted upload in `pending_routes`, and let the oldest proceed."""
    while not pending_routes:
        page.wait_for_timeout(50)
    pending_routes.pop(0).continue_()


def test_upload_during_parsing_loads_both_runs(visit, server, slow_archive):
    page = visit(server, "score", height=700)
    upload_files(page, slow_archive)
    expect_in_viewport(page, "Reading: ")
    upload_files(page, {"v.csv": to_csv(build_rows("second"))})
    expect_text(page, "second and slow", "Read 400 files", "Read 1 file")


def test_upload_in_transit_during_rerun_is_loaded(visit, server, slow_archive):
    """A second upload's request is held until the first upload has been parsed and the page has rerun."""
    page = visit(server, "score")
    upload_files(page, slow_archive)
    expect(page.get_by_text("Reading: ")).to_be_visible()
    pending_routes = intercept_uploads(page)
    upload_files(page, {"v.csv": to_csv(build_rows("second"))})
    expect_text(page, "slow passes")
    release_upload(page, pending_routes)
    expect_text(page, "second and slow")


def test_upload_with_oversized_aborted_and_invalid_files_names_each_and_loads_valid_one(visit):
    with run_server([*COMMAND, "serve"], {"STREAMLIT_SERVER_MAX_UPLOAD_SIZE": "1"}) as live_server:
        page = visit(live_server, "score", height=700)
        page.route(
            "**/upload_file/**",
            lambda route: route.abort() if b"lost" in route.request.post_data_buffer else route.continue_(),
        )
        invalid_csv = to_csv([["m", R02, 0, "required", "huh"]])
        upload_files(
            page,
            {"big.csv": "x" * 2_000_000, "lost.csv": "lost", "bad.csv": invalid_csv, "good.csv": to_csv(build_rows())},
        )
        expect_text(page, "alpha passes")
        for text in ("Not read: big.csv", "Not read: lost.csv", "bad.csv, line 2"):
            expect_in_viewport(page, text)


def test_page_link_clicked_during_upload_navigates_after_upload_finishes(visit, server):
    page = visit(server, "score")
    pending_routes = intercept_uploads(page)
    upload_files(page, {"v.csv": to_csv(build_rows())})
    click_text(page, "Compare")
    expect_in_viewport(page, "when the upload has finished")
    release_upload(page, pending_routes)
    expect_text(page, "Which differences are real?", "alpha")


def test_browser_back_during_upload_names_interrupted_files(visit, server):
    page = visit(server, "audit")
    click_text(page, "Score")
    intercept_uploads(page)
    upload_files(page, {"cut.csv": to_csv(build_rows())})
    page.get_by_test_id("stFileChipIconSpinner").wait_for()
    page.go_back()
    expect_in_viewport(page, "during the upload: cut.csv")


def test_page_change_during_parsing_shows_run_and_load_error_on_new_page(visit, server, slow_archive):
    page = visit(server, "score")
    upload_files(page, slow_archive | {"bad.csv": "nonsense"})
    expect(page.get_by_text("Reading: ")).to_be_visible()
    click_text(page, "Compare")
    expect_text(page, "bad.csv: no header")
    assert get_row_cells(page, "slow")[1] == "25.0%"


def test_upload_retry_clears_only_that_file_from_failure_notice(visit, server):
    page = visit(server, "score")
    files = {f"{model}.csv": to_csv(build_rows(model)) for model in ("first", "second")}
    page.route("**/upload_file/**", lambda route: route.abort())
    upload_files(page, files)
    notices = page.locator("#notices")
    expect(notices).to_contain_text("first.csv")
    expect(notices).to_contain_text("second.csv")
    expect(notices).not_to_contain_text("AxiosError")
    page.unroute("**/upload_file/**")
    upload_files(page, {"first.csv": files["first.csv"]})
    expect_text(page, "first passes")
    expect(notices).not_to_contain_text("first.csv")
    expect(notices).to_contain_text("second.csv")
    upload_files(page, {"second.csv": files["second.csv"]})
    expect(notices).to_be_empty()
    expect(page.locator("[data-testid=stFileChip]:visible")).to_have_count(0)


def test_score_page_shows_uploader_first_only_while_no_run_is_loaded(visit, server):
    """Once the example is loaded, the viewport shows the scores and a link that scrolls to the uploader."""
    page = visit(server, "score")
    page.set_viewport_size(LAPTOP_VIEWPORT)
    uploader = page.get_by_test_id("stFileUploaderDropzone").first
    expect(uploader).to_be_in_viewport(ratio=1)
    click_text(page, "Load a synthetic example")
    expect(page.locator(".sheet tbody tr").first).to_be_attached()
    expect(page.locator(".sheet tbody tr").first).to_be_in_viewport(ratio=0.9)
    expect_in_viewport(page, "Add runs ↓")
    click_text(page, "Add runs ↓")
    expect(uploader).to_be_in_viewport(ratio=1)
