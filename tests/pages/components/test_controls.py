"""Controls under quick or repeated clicks, and messages beside them on a laptop's screen."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect

from clash_core.reference import pins
from tests.pages.actions import (
    click_text,
    download_csv_rows,
    download_file,
    expect_in_viewport,
    expect_text,
    get_row_cells,
    rename_run,
    select_option,
    upload_files,
)
from tests.support.browser import COMMAND, find_free_port, run_server, wait_until_idle
from tests.support.samples import R02, R04, ROOT, build_rows, needs_release, read_episodes, to_csv, to_json_lines

FLAGGED_CHECK_COUNT = 775


def select_options(page, label, *options):
    """Add each of `options` to the multiselect `label`."""
    for option in options:
        page.get_by_role("combobox", name=label).scroll_into_view_if_needed()
        page.wait_for_timeout(200)  # a scroll closes an open list
        page.get_by_role("combobox", name=label).click()
        page.get_by_role("option", name=option, exact=True).click()
        page.keyboard.press("Escape")
        wait_until_idle(page)


def get_run_names(page):
    """Return the first column of the page's first table."""
    return page.locator(".sheet").first.locator("tbody td:first-child").all_text_contents()


def test_run_editor_separate_after_join_and_rename_restores_two_runs(visit, server):
    """Upload two halves of a run, join them, rename the result, and separate it again."""
    page = visit(server, "score?score_view=runs")
    episodes = read_episodes()
    upload_files(
        page, {"access_request_approval_v01.jsonl": to_json_lines(episodes[:2]), "b.jsonl": to_json_lines(episodes[2:])}
    )
    expect_text(page, "2 runs")
    select_option(page, "Run", "b")
    select_options(page, "Parts of one run", "Unnamed run", "b")
    click_text(page, "Join")
    expect_text(page, "b passes 25.0% of 4 rounds")
    rename_run(page, "b", "mine")
    expect_text(page, "mine passes 25.0% of 4 rounds")
    click_text(page, "Separate")
    assert len(get_run_names(page)) == 2


def test_remove_button_double_click_removes_one_run(visit, server):
    """Of three runs, a fast and a slow double click each remove one. "Delete everything" then only asks to confirm."""
    page = visit(server, "score?score_view=runs")
    for part in (read_episodes()[:1], read_episodes()[1:2], read_episodes()[2:]):
        upload_files(page, {"run.jsonl": to_json_lines(part)})
        page.wait_for_timeout(500)
        wait_until_idle(page)
    for delay_ms, expected_names in ((0, ["run #2", "run #3"]), (400, ["run #3"])):
        select_option(page, "Run", sorted(get_run_names(page))[0])
        page.get_by_role("button", name="Remove", exact=True).click(click_count=2, delay=delay_ms)
        expect_text(page, "Removed run")
        assert sorted(get_run_names(page)) == expected_names
    click_text(page, "Delete everything")
    expect_text(page, "It cannot be undone", "run #3 passes")


def test_action_error_stays_visible_until_next_action(visit, server):
    """A failed join's error survives opening a menu, and is replaced by the error of an invalid policy file."""
    page = visit(server, "score?score_view=runs", height=700)
    upload_files(page, {"a.csv": to_csv(build_rows("a")), "b.csv": to_csv(build_rows("b"))})
    expect_text(page, "2 runs")
    select_options(page, "Parts of one run", "a", "b")
    click_text(page, "Join")
    expect_in_viewport(page, "neither is a retry")
    click_text(page, "Options")
    expect_text(page, "neither is a retry")
    page.keyboard.press("Escape")
    click_text(page, "More policies")
    upload_files(page, {"policy.json": "{}"}, "Load a policy file")
    expect_in_viewport(page, "is not a policy file")
    assert "neither is a retry" not in page.content()


def test_release_fetch_without_connection_shows_error_in_viewport(visit, tmp_path):
    closed_proxy_env = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{find_free_port()}")
    with run_server(
        [*COMMAND, "serve"], closed_proxy_env | {pins.DIRECTORY_VARIABLE: str(tmp_path), "NO_PROXY": "", "no_proxy": ""}
    ) as live_server:
        page = visit(live_server, height=700)
        click_text(page, "Fetch and verify the release")
        expect_in_viewport(page, "Could not download")


@needs_release
def test_release_fetch_with_corrupt_cached_file_replaces_it(visit, tmp_path):
    source = os.environ[pins.DIRECTORY_VARIABLE]
    cache = shutil.copytree(source, tmp_path / "cache", copy_function=shutil.copyfile)
    (cache / pins.AUDIT).write_text("corrupt")
    server_script = f"""
from pathlib import Path
from unittest.mock import patch
from streamlit.web.cli import main
from clash_core.reference import fetch
patch.object(fetch, "_download_file", lambda name: Path({source!r}, name).read_bytes()).start()
main(["run", {str(ROOT / "app.py")!r}])
"""
    with run_server([COMMAND[0], "-c", server_script], {pins.DIRECTORY_VARIABLE: str(cache)}) as live_server:
        page = visit(live_server)
        expect_text(page, "does not have the pinned SHA-256")
        click_text(page, "Fetch and verify the release")
        expect_text(page, "The release is verified", "the fetched release, verified")
        assert "pinned SHA-256" not in page.content()
        expect_text(visit(live_server, "rounds?rounds_view=cases"), "LLM semantic match")


def test_report_after_run_removal_omits_its_file_names(visit, server):
    page = visit(server, "score?score_view=runs")
    upload_files(page, {"kept.csv": to_csv(build_rows("kept"))})
    expect_text(page, "kept passes")
    upload_files(page, {"private.csv": to_csv(build_rows("other")), "private-notes.csv": "nonsense"})
    expect_text(page, "private-notes.csv")
    select_option(page, "Run", "other")
    click_text(page, "Remove")
    click_text(page, "Share")
    report = download_file(page, "Download the report")
    assert b"kept.csv" in report
    assert b"private" not in report


def test_check_numbering_confirmation_applies_to_one_run_and_is_reversible(visit, server):
    """A run too small for the v8 test gets a conservative score only while the user confirms its check indices."""
    page = visit(server, "score?policy=conservative")
    rows = build_rows("one") + build_rows("two")
    upload_files(page, {"v.csv": to_csv([row for row in rows if R02 in row])})
    expect_text(page, "No score under the conservative policy")
    select_options(page, "Runs whose check numbers", "one")
    expect_text(page, "one passes 100.0% of 1 round", "two: No score under the conservative policy")
    page.reload()
    wait_until_idle(page)
    page.get_by_role("combobox", name="Runs whose check numbers").press("Backspace")
    expect_text(page, "one and two have no score")


def test_custom_policy_after_set_toggles_and_policy_switch_keeps_individual_exclusion(visit, server):
    """Toggle each audit set on and off, switch to Conservative, reload, and switch back to the custom policy."""
    page = visit(server, "audit?policy=custom&demote=access_request_approval_v01_r02.4")
    click_text(page, "More policies")
    checkboxes = page.get_by_test_id("stPopoverBody").get_by_test_id("stCheckbox").locator("label").all()
    for checkbox in checkboxes * 2:  # on, then off
        checkbox.click(position={"x": 5, "y": 10})
        wait_until_idle(page)
    page.keyboard.press("Escape")
    expect_text(page, "excludes 1 check: 1 individual check")
    click_text(page, "Conservative")
    page.reload()
    expect_text(page, "Conservative excludes 306")
    click_text(page, "Custom (post hoc)")
    expect_text(page, "excludes 1 check: 1 individual check")


def test_policy_file_with_unflagged_check_counts_it_apart_from_flagged_checks(visit, server):
    """The page cannot verify that check index 60 exists, so it counts that exclusion as "up to 1 more"."""
    page = visit(server, "audit")
    click_text(page, "More policies")
    sets = ["value_conflict", "protocol_unrequested_both_judges"]
    policy = {
        "format": "clash-audit-policy",
        "version": 1,
        "sets": sets,
        "demote": [{"task_id": R02, "check_index": 60}],
    }
    upload_files(page, {"policy.json": json.dumps(policy)}, "Load a policy file")
    expect_text(page, "excludes 306 flagged checks, and up to 1 more", "this policy excludes 306.")


def test_csv_download_with_unsubmitted_search_text_applies_search(visit, server):
    page = visit(server, "audit")
    page.get_by_label("Search by round").fill("conflict")
    rows = download_csv_rows(page)
    assert rows
    assert len(rows) < FLAGGED_CHECK_COUNT
    assert all("conflict" in row["task_id"].removeprefix("conflict_vlm_") for row in rows)


def test_share_view_with_round_list_offers_list_and_no_longer_promises_same_scores(visit, server):
    page = visit(server, "score?score_view=share")
    upload_files(page, {"v.csv": to_csv(build_rows())})
    expect_text(page, "to the same scores")
    click_text(page, "Options")
    upload_files(page, {"split.txt": f"{R02}\n{R04}\n"}, "Restrict every run")
    expect_text(page, "in neither the table nor the link")
    page.keyboard.press("Escape")
    assert download_file(page, "Download the list of rounds").decode().split() == [R02, R04]
    assert "to the same scores" not in page.content()
    assert get_row_cells(page, "alpha")[0] == "alpha"


def test_link_with_valid_and_invalid_filter_values_keeps_only_valid_one(visit, server):
    page = visit(server, "audit?kind=protocol&kind=gone")
    expect_text(page, "112 checks", "Ignored in this link")
    click_text(page, "Conservative")
    expect_text(page, "112 checks")
    assert "kind=protocol" in page.url
    assert "gone" not in page.url


def test_page_link_clicked_before_policy_rerun_finishes_keeps_new_policy(visit, server):
    page = visit(server, "audit")
    boxes = [page.get_by_text(text, exact=True).first.bounding_box() for text in ("Upper bound", "Compare")]
    for box in boxes:  # raw mouse clicks do not wait for the rerun
        page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(page.locator("h1")).to_have_text("Which differences are real?")
    expect_text(page, "excludes 775")


@pytest.mark.parametrize("menu", ["Options", "More policies"])
def test_popover_opened_by_keyboard_takes_and_returns_focus(visit, server, menu):
    page = visit(server, "score")
    button = page.get_by_role("button", name=menu)
    button.press("Enter")
    expect(page.get_by_test_id("stPopoverBody").locator("input").first).to_be_attached()
    wait_until_idle(page)
    for _ in range(3):
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.closest('[data-testid=stPopoverBody]') !== null")
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
