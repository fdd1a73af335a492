"""Every view renders in a browser, and shows user text literally."""

import pytest
from playwright.sync_api import expect

from tests.pages.actions import click_text, expect_text, upload_files
from tests.support.browser import COMMAND, run_server
from tests.support.inputs import write_run
from tests.support.samples import (
    R02,
    TASKS,
    get_checks,
    read_episodes,
    to_csv,
    to_json_lines,
    write_files,
)
from tests.support.views import CHARTS, TABLES

MARKUP = "</script><img src=x> ![a](/a.png) **b** $c$ :smile:"


@pytest.fixture(scope="module")
def markup_server(tmp_path_factory):
    """A dashboard that serves runs with `MARKUP` as a model name, a check's message and a task id."""
    directory = tmp_path_factory.mktemp("served")
    write_run(directory / "one", MARKUP, seed=1, output_length=0)
    write_run(directory / "two", "plain", seed=2, output_length=0)
    episodes = read_episodes()
    get_checks(episodes[0])[1]["message"] = MARKUP
    write_files(
        directory,
        {"markup.jsonl": to_json_lines(episodes), "own.csv": to_csv([["own", MARKUP, 0, "required", False]])},
    )
    with run_server([*COMMAND, "serve", directory, TASKS]) as live_server:
        yield live_server


@pytest.mark.parametrize("path", [*CHARTS, *TABLES])
def test_view_with_markup_in_user_text_renders_it_literally(visit, markup_server, path):
    separator = "&" if "?" in path else "?"
    page = visit(markup_server, f"{path}{separator}policy=conservative")
    if path in CHARTS:
        expect(page.locator("[data-testid=stVegaLiteChart] :is(.role-mark path, canvas)").first).to_be_attached()
    else:
        expect(page.locator(".sheet, .evidence").first).to_be_visible()
    main = page.get_by_test_id("stMain")
    assert main.locator("img, .katex, [role=alert], strong:text-is('b')").count() == 0
    assert "😄" not in main.inner_text()
    if path.startswith(("score", "rounds?round=")):
        expect_text(page, MARKUP)


def test_upload_error_with_markup_renders_it_literally(visit, server):
    page = visit(server, "score")
    upload_files(page, {"**x** <i>.csv": to_csv([["m", R02, 0, "required", MARKUP]])})
    expect_text(page, "**x** <i>.csv, line 2", MARKUP)


def test_table_with_many_rows_paginates_and_sorts(visit, server):
    page = visit(server, "compare?compare_view=pairs")
    expect_text(page, "Rows 1 to 60 of")
    for _ in range(2):  # the second click reverses the order
        click_text(page, "A − B, points")
    differences = [float(text) for text in page.locator(".sheet td:nth-child(4)").all_text_contents()]
    assert differences == sorted(differences, reverse=True)
