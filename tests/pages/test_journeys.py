"""Tasks that span several pages, from an upload or a link to a result."""

import re
import sys

import pytest
from playwright.sync_api import expect

import clash_core
from clash_core.io import policy_formats
from tests.pages.actions import (
    click_text,
    download_csv_rows,
    download_file,
    expect_text,
    get_row_cells,
    rename_run,
    select_option,
    upload_directory,
    upload_files,
)
from tests.support.browser import run_server, wait_until_idle
from tests.support.samples import (
    ALPHA,
    BETA,
    R02,
    R04,
    RESULTS,
    ROOT,
    TASKS,
    build_rows,
    read_episodes,
    read_files,
    to_csv,
    to_json_lines,
    to_zip,
)


@pytest.mark.everyday
def test_deep_link_to_new_server_then_upload_scores_run_under_three_policies(visit):
    """Open Audit by link, upload a directory, view its flipped rounds, switch policy, and visit Rounds and Score."""
    with run_server([sys.executable, "-m", "streamlit", "run", "app.py"], cwd=ROOT) as fresh_server:
        page = visit(fresh_server, "audit?policy=conservative")
        expect_text(page, "775 checks in 419 rounds; this policy excludes 306.", "model-labelled", "1,709 of the 3,284")
        click_text(page, "Score")
        upload_directory(page, ALPHA)
        expect_text(page, "alpha-1 passes 75.0% of 4 rounds under the conservative policy", "Read 7 files")
        assert get_row_cells(page, "alpha-1")[:7] == ["alpha-1", "75.0%", "4 of 600", "–", "25.0%", "75.0%", "81.2%"]
        click_text(page, "Flipped rounds")
        expect_text(page, "flips 2 rounds of alpha-1", "4: unasked")
        click_text(page, "Upper bound")
        expect_text(page, "excludes 775 checks", "87.5%")
        click_text(page, "Rounds")
        expect_text(page, "4 rounds of alpha-1: 1 failed and 3 passed")
        assert "policy=upper_bound" in page.url
        click_text(page, "As published")
        click_text(page, "Score")
        expect_text(page, "alpha-1 passes 25.0% of 4 rounds as published")


def test_policy_and_filters_after_navigation_reload_and_back_are_preserved(visit, server):
    page = visit(server, "audit?policy=broad&kind=protocol")
    expect_text(page, "112 checks", "Broad excludes 485")
    assert len(download_csv_rows(page)) == 112
    click_text(page, "Overview")
    expect_text(page, "top 3", "Broad excludes 485")
    click_text(page, "Audit")
    click_text(page, "Conservative")
    page.reload()
    expect_text(page, "112 checks", "this policy excludes 106.")
    click_text(page, "Upper bound")
    expect_text(page, "this policy excludes 112.")
    page.go_back()
    expect_text(page, "this policy excludes 106.")


def test_policy_menu_single_audit_set_is_post_hoc_unless_chosen_as_named_policy(visit, server):
    """The Over-specified set gives a custom policy with no published rates. Value conflict is a named policy."""
    page = visit(server)
    click_text(page, "More policies")
    click_text(page, "Over-specified")
    expect_text(page, "Custom (post hoc) excludes 280 checks", "has no published rates")
    click_text(page, "Value conflict (200 checks)")
    expect_text(page, "Value conflict excludes 200")


def test_link_with_invalid_parameters_opens_and_lists_them(visit, server):
    page = visit(server, "compare?policy=<b>x</b>&method=magic&compare_view=pair&a=gone&colour=red")
    expect_text(page, "<b>x</b>", "so scores are as published")  # unknown policy, shown as text
    expect_text(page, 'method="magic"')  # unknown value
    expect_text(page, "never the uploads")  # unknown run
    expect_text(page, '"colour"')  # unknown key
    expect_text(page, "not significant")  # the default pair is still compared


def test_link_with_exclusion_of_unknown_round_reports_it_and_excludes_nothing(visit, server):
    page = visit(server, "rounds?policy=custom&demote=nope.3&rounds_view=what_if")
    expect_text(page, "not one of the 600", "excludes 0")


def test_upload_with_invalid_file_reports_line_and_keeps_other_runs(visit, server):
    page = visit(server, "score")
    upload_files(page, {"runs.zip": to_zip(read_files(RESULTS))})
    expect_text(page, "2 runs")
    valid_csv = to_csv(build_rows("Café"), delimiter=";").encode("cp1252")
    upload_files(page, {"bad.csv": to_csv([["m", R02, 0, "required", "huh"]]), "good.csv": valid_csv})
    expect_text(page, 'bad.csv, line 2: passed is "huh"')
    mean_score_index = 6
    mean_scores = [get_row_cells(page, name)[mean_score_index] for name in ("alpha-1", "beta-2", "Café")]
    assert mean_scores == ["71.4%", "46.4%", "71.4%"]


def test_run_editor_rename_join_and_remove_update_scores(visit, server):
    page = visit(server, "score?score_view=runs")
    upload_files(page, {"a.jsonl": to_json_lines(read_episodes()[:2]), "b.jsonl": to_json_lines(read_episodes()[2:])})
    expect_text(page, "2 runs")
    rename_run(page, "a", "mine")
    expect(page.get_by_role("combobox", name="Run", exact=True)).to_have_value("mine")
    expect_text(page, "mine passes 50.0% of 2 rounds")
    page.get_by_role("combobox", name="Parts of one run").click()
    for name in ("mine", "b"):
        page.get_by_role("option", name=name, exact=True).click()
    page.keyboard.press("Escape")
    click_text(page, "Join")
    expect_text(page, "mine passes 25.0% of 4 rounds")
    click_text(page, "Remove")
    expect_text(page, "No run is loaded yet")


def test_what_if_toggle_changes_scores_and_exports_policy(visit, server):
    """Exclude a check and download the policy. Another visitor opens the link, undoes it, and loads the file."""
    page = visit(server, "score")
    upload_files(page, {"v.csv": to_csv(build_rows())})
    expect_text(page, "passes 25.0%")
    click_text(page, "Rounds")
    click_text(page, "What if")
    page.get_by_text(re.compile("^Check 4")).click()
    expect_text(page, "Custom (post hoc) excludes 1 check", "+25.0")
    policy_file = download_file(page, "Download this policy")
    assert policy_formats.decode_policy_file(policy_file, "policy.json").excluded_checks == {(R02, 4)}
    other_visitor = visit(server, page.url.removeprefix(server.url + "/"))
    expect_text(other_visitor, "excludes 1 check", "Load runs of your own")
    click_text(other_visitor, "Undo all per-check changes")
    expect_text(other_visitor, "excludes 0 checks")
    upload_files(other_visitor, {"policy.json": policy_file}, "Load a policy file")
    expect_text(other_visitor, "excludes 1 check")


def test_round_list_upload_rejects_unknown_ids_and_restricts_scores_to_known_ones(visit, server):
    page = visit(server, "compare")
    click_text(page, "Options")
    upload_files(page, {"split.txt": "nope"}, "Restrict every run")
    expect_text(page, "neither v8 nor a loaded run")
    upload_files(page, {"split.txt": f"{R02}\n{R04}\n"}, "Restrict every run")
    expect_text(page, "restriction to 2 rounds")
    round_count_index = 3
    assert get_row_cells(page, "Claude Opus 5")[round_count_index] == "2"


def test_cost_topic_with_prices_shows_and_stores_cost(visit, server):
    """Enter two prices and get the API's cost. It survives a reload, and disappears when a price is cleared."""
    page = visit(server, "score")
    upload_directory(page, BETA)
    expect_text(page, "beta-2 passes")
    click_text(page, "Diagnose")
    select_option(page, "Topic", "Tokens and cost")
    expect_text(page, "No price was given")
    for kind, price in (("Input", "2"), ("Output", "10")):
        page.get_by_role("spinbutton", name=kind, exact=True).fill(price)
        page.keyboard.press("Enter")
        wait_until_idle(page)
    cost = clash_core.analyze("cost", BETA, prices={"beta-2": (2, 10)})["cost_usd"][0]
    expect_text(page, f"${cost:.2f}")
    assert get_row_cells(page, "beta-2")[1] == f"${cost:.2f}"
    page.reload()
    expect_text(page, f"costs ${cost:.2f}")
    page.get_by_role("spinbutton", name="Output", exact=True).fill("")
    page.keyboard.press("Enter")
    expect_text(page, "No price was given")


def test_spec_upload_reports_leaks(visit, server):
    page = visit(server, "rounds?rounds_view=tasks")
    upload_files(page, {"tasks.zip": to_zip(read_files(TASKS))}, "Drop specs.json")
    expect_text(page, "Of 4 tasks: 1 with a leak found", "the queue wait says 46 min", "ticket TCK-3107 is on hold")


def test_exports_of_example_are_valid_and_reuploaded_verdicts_give_same_scores(visit, server, chrome, tmp_path):
    """Download each format, upload the verdicts and the template as another visitor, and open the report offline."""
    page = visit(server, "score?policy=conservative")
    template = download_file(page, "Download a template")
    click_text(page, "Load a synthetic example")
    expect_text(page, "this project's generator")
    top_row = get_row_cells(page, "Synthetic careful")
    assert top_row[1].encode() in download_file(page, "Markdown")
    assert b"\\toprule" in download_file(page, "LaTeX")
    assert download_file(page, "PNG").startswith(b"\x89PNG")
    assert b"Synthetic careful" in download_file(page, "SVG")
    click_text(page, "Share")
    (tmp_path / "report.html").write_bytes(download_file(page, "Download the report"))
    other_visitor = visit(server, "score?policy=conservative")
    upload_files(
        other_visitor, {"verdicts.csv": download_file(page, "Download all verdicts"), "template.csv": template}
    )
    expect_text(other_visitor, "13 runs")
    assert sorted(get_row_cells(other_visitor, "Synthetic careful")[:-1]) == sorted(top_row[:-1])

    with chrome.new_context(offline=True) as context:
        report = context.new_page()
        report.goto((tmp_path / "report.html").as_uri())
        image_heights = report.locator("img").evaluate_all("images => images.map(image => image.naturalHeight)")
        assert len(image_heights) == 11
        assert min(image_heights) > 80
        expect(report.locator("body")).to_contain_text(f"Synthetic careful passes {top_row[1]}")
