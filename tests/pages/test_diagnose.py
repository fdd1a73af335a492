"""The Diagnose page on groups: the changes against the baseline, behavior links and prices."""

import json

import pytest
from playwright.sync_api import expect

from clash_core.examples.episodes import build_example_files
from tests.pages.actions import expect_text, select_option
from tests.support.browser import COMMAND, run_server, wait_until_idle


@pytest.fixture(scope="module")
def variants_server(tmp_path_factory):
    """A dashboard that serves the example's groups, and a copy of one run under the model "zeta"."""
    directory = tmp_path_factory.mktemp("served")
    for name, content in build_example_files().items():
        copies = {name: content}
        if name.startswith("example/verify-first/r01/"):
            model = json.dumps("Synthetic reader").encode()
            copies[name.replace("verify-first/r01", "zeta")] = content.replace(model, b'"zeta"')
        for path, data in copies.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(data)
    with run_server([*COMMAND, "serve", directory]) as live_server:
        yield live_server


def test_failures_topic_with_baseline_lists_regressed_check_family_first(visit, variants_server):
    page = visit(variants_server, "diagnose?run=skip-assets")
    expect(page.locator(".sheet tbody td").first).to_have_text("F3 asset opened")


def test_behavior_example_link_scrolls_to_its_step_also_after_back_and_reload(visit, variants_server):
    page = visit(variants_server, "diagnose?run=skip-assets&topic=behaviors", height=700)
    for _ in range(2):  # the second visit follows Back
        page.locator(".sheet tr").filter(has_text="No image opened").locator("a").first.click()
        expect(page.locator(".step.target")).to_be_in_viewport()
        expect(page.locator(".step.target code").first).to_contain_text("file create")
        page.go_back()
        wait_until_idle(page)
    page.go_forward()
    page.reload()
    expect(page.locator(".step.target")).to_be_in_viewport(timeout=30_000)


def test_prices_entered_for_one_model_do_not_apply_to_run_of_another_model(visit, variants_server):
    page = visit(variants_server, "diagnose?run=zeta&topic=cost")
    for kind in ("Input", "Output"):
        page.get_by_role("spinbutton", name=kind, exact=True).fill("2")
        page.keyboard.press("Enter")
        wait_until_idle(page)
    expect_text(page, "a solved round costs")
    select_option(page, "Run", "baseline (mean of 3)")
    expect_text(page, "No price was given")
