"""The Plan page in a browser."""

from playwright.sync_api import expect

import clash_core
from tests.pages.actions import download_file, expect_text, select_option
from tests.support.browser import COMMAND, run_server, wait_until_idle
from tests.support.inputs import write_run


def enter_value(page, label, value):
    """Type `value` into the input `label`, submit it and wait for the rerun."""
    page.get_by_label(label, exact=True).fill(value)
    page.get_by_label(label, exact=True).press("Enter")
    wait_until_idle(page)


def test_plan_url_in_new_browser_restores_cost_command_and_split_file(visit, server):
    """Enter a rejected size, then a valid size, seed, model id and cost source, and open the resulting URL."""
    page = visit(server, "plan")
    enter_value(page, "Rounds", "500")
    expect_text(page, "got 500")  # the largest sample has 450 rounds
    enter_value(page, "Rounds", "300")
    enter_value(page, "Sample seed", "4")
    enter_value(page, "Model id", "my **model**")
    select_option(page, "Cost of", "Claude Opus 5")

    linked_page = visit(server, page.url.removeprefix(f"{server.url}/"))
    expect_text(linked_page, "$1,315.50")  # the cost of 300 rounds of Claude Opus 5
    expect(linked_page.get_by_test_id("stCode")).to_contain_text("--model 'my **model**'")
    expect(linked_page.get_by_test_id("stCode")).to_contain_text("--split sample-300-seed-4")
    task_ids = download_file(linked_page, "Split file").decode().splitlines()
    assert task_ids == list(clash_core.plan_sample(300, 4)["task_id"])


def test_output_directory_placeholder_equals_directory_in_command(visit, server):
    page = visit(server, "plan?model_id=alpha&plan_seed=4")
    expect(page.get_by_label("Output directory")).to_have_attribute("placeholder", "runs/alpha-sample4/r01")
    expect(page.get_by_test_id("stCode")).to_contain_text("--out-dir runs/alpha-sample4/r01")


def test_price_select_after_baseline_or_cost_select_changes_takes_same_group(visit, tmp_path):
    """The select box "Price of" takes the group last chosen under "Baseline", and then the one under "Cost of"."""
    for seed, model in enumerate(["alpha", "zeta"]):
        write_run(tmp_path / model, model, seed, output_length=0)
    with run_server([*COMMAND, "serve", tmp_path]) as live_server:
        page = visit(live_server, "plan?baseline=zeta")
        price_select = page.get_by_role("combobox", name="Price of")
        expect(price_select).to_have_value("zeta")
        select_option(page, "Baseline", "alpha")
        expect(price_select).to_have_value("alpha")
        select_option(page, "Cost of", "zeta")
        expect(price_select).to_have_value("zeta")
