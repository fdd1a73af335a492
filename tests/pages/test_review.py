"""The Review page. The labels are synthetic.

A card shows one check to a reviewer, who labels either its fairness or a run's verdict on it.
"""

import csv
import io
import re
import subprocess

from playwright.sync_api import expect

from tests.pages.actions import click_text, download_csv_rows, download_file, expect_text, upload_files
from tests.support.browser import COMMAND, run_server, set_reviewer, wait_until_idle
from tests.support.example import build_effort_run_files
from tests.support.inputs import write_run
from tests.support.judge import KEY, MODEL, run_judge_server
from tests.support.samples import R02, TASKS, read_files, run_cli, write_files


def press_answer_key(page, key, expected_count):
    """Press the shortcut `key` (a digit answers, "u" undoes), and wait for `expected_count` answered cards."""
    page.keyboard.press(key)
    expect_text(page, f"{expected_count} of ")


def get_card_title(page):
    """Return the line that identifies the round and check of the current card."""
    return page.locator(".card .quiet").first.inner_text()


def test_fairness_review_by_two_reviewers_gives_labels_policy_and_disagreement(visit, server):
    """Answer, undo and reload; answer as a second reviewer; export, create a policy, and upload the other's labels."""
    page = visit(server, "review?size=10&seed=4")
    set_reviewer(page, "Ann")
    first_title = get_card_title(page)
    expect(page.locator("body")).not_to_contain_text("The audit:")
    page.get_by_placeholder("A note, before you answer").fill("<b>Never</b> asked")
    page.get_by_role("button", name="Unfair").dblclick()
    expect_text(page, "1 of 10 cards", "The audit:")
    second_title = get_card_title(page)
    page.get_by_placeholder("A note, before you answer").fill("Hm")
    page.keyboard.press("Enter")
    wait_until_idle(page)
    press_answer_key(page, "1", 2)
    press_answer_key(page, "u", 1)
    expect(page.get_by_placeholder("A note, before you answer")).to_have_value("Hm")
    page.reload()
    expect_text(page, "1 of 10 cards", second_title)

    second_reviewer_page = visit(server, "review?size=10&seed=4")
    expect_text(second_reviewer_page, "0 of 10 cards", first_title)
    set_reviewer(second_reviewer_page, "Bo")
    press_answer_key(second_reviewer_page, "1", 1)
    click_text(second_reviewer_page, "Labels and agreement")
    second_labels_file = download_file(second_reviewer_page, "Download the labels")

    click_text(page, "Labels and agreement")
    (row,) = download_csv_rows(page, "Download the labels")
    assert row["reviewer"] == "Ann"
    assert row["label"] == "unfair"
    assert row["reason"] == "<b>Never</b> asked"
    click_text(page, "Create and apply")
    expect_text(page, "Our review", "The policy's reasons", "<b>Never</b> asked")
    upload_files(page, {"bo.csv": second_labels_file}, "Add a labels file")
    expect_text(page, "Added 1 label", "2 labels by 2 reviewers", "Where reviewers disagree", "Bo: fair")


def test_verdict_review_with_output_of_printed_regrade_command_compares_two_gradings(visit, tmp_path, monkeypatch):
    """Answer a card, have the server print the `regrade` command, run it on a mock judge, and upload its output."""
    write_files(tmp_path / "server", {f"served/{name}": data for name, data in read_files(TASKS).items()})
    redirected_command = ["sh", "-c", 'exec "$@" > output.txt', "sh", *COMMAND]
    with (
        run_server(
            [*redirected_command, "serve", "served", "--workspace", "workspace"], cwd=tmp_path / "server"
        ) as live_server,
        run_judge_server() as judge,
    ):
        page = visit(live_server, "score")
        click_text(page, "Load a synthetic example")
        page = visit(live_server, "review?review_view=verdicts&size=10")
        set_reviewer(page, "Ann")
        expect(page.locator("body")).not_to_contain_text("The grader")
        press_answer_key(page, "1", 1)
        expect_text(page, "The grader")
        click_text(page, "The corrected Pass Rate so far")
        expect_text(page, "95% interval")
        click_text(page, "Another judge")
        click_text(page, "Print the command in the server's terminal")
        expect_text(page, "Printed in the terminal")
        expect(page.locator("body")).not_to_contain_text(str(tmp_path))
        command = (tmp_path / "server" / "output.txt").read_text().splitlines()[-1]
        # With another working directory and an empty PATH, the command works only if its paths are absolute.
        command = command.replace("MODEL", MODEL).replace("URL", judge.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        result = subprocess.run(
            ["/bin/sh", "-c", f"PATH= {command} --yes"], cwd=tmp_path, capture_output=True, check=False
        )
        assert result.returncode == 0, result.stderr
        upload_files(page, {"second.csv": (tmp_path / "second.csv").read_bytes()}, "Then drop its result here")
        expect_text(page, "Two gradings of the same episodes", f"(judge {MODEL})", "stopped each episode")


def test_label_upload_without_reviewer_column_rejects_other_labels_under_same_file_name(visit, server):
    """The file name identifies the reviewer. Upload a file, a changed one, the first again, and one named Bo.csv."""
    page = visit(server, "review?review_view=labels")
    text = f"task_id,check_index,label\n{R02},3,fair\n"
    upload_files(page, {"labels.csv": text}, "Add a labels file")
    expect_text(page, "Added 1 label")
    upload_files(page, {"labels.csv": text.replace("fair", "unfair")}, "Add a labels file")
    expect_text(page, "names no reviewer", "1 label by 1 reviewer")
    upload_files(page, {"labels.csv": text}, "Add a labels file")
    expect_text(page, "Already stored: 1")
    upload_files(page, {"Bo.csv": text.replace("fair", "unfair")}, "Add a labels file")
    expect_text(page, "2 labels by 2 reviewers")


def test_review_sample_after_served_run_grows_keeps_its_cards(visit, tmp_path):
    """Answer a card of a 300-round run, add its other 300 rounds, reload, and score with the exported labels."""
    files = read_files(write_run(tmp_path / "complete", "growing", seed=3, output_length=60))
    episode_file_names = sorted(name for name in files if name.endswith(".jsonl") and "log" not in name)
    second_half = episode_file_names[len(episode_file_names) // 2 :]
    runs = write_files(tmp_path / "runs", {name: data for name, data in files.items() if name not in second_half})
    with run_server([*COMMAND, "serve", runs]) as server:
        page = visit(server, "review?review_view=verdicts&size=10")
        set_reviewer(page, "Ann")
        press_answer_key(page, "2", 1)
        next_card_title = get_card_title(page)
        write_files(runs, files)
        expect_text(page, "covers the 300 rounds")
        page.reload()
        expect_text(page, "covers the 300 rounds", "1 of ")
        assert get_card_title(page) == next_card_title
        click_text(page, "The corrected Pass Rate so far")
        expect_text(page, "1 sampled round")
        click_text(page, "Labels and agreement")
        labels = write_files(tmp_path, {"labels.csv": download_file(page, "Download the labels")}) / "labels.csv"
    result = run_cli("score", runs, "--reviews", labels, "--table", "corrected", "--format", "csv")
    (row,) = csv.DictReader(io.StringIO(result.stdout))
    assert row["rounds"] == "300"
    assert row["run_rounds"] == "600"


def test_review_in_shared_workspace_keeps_reviewer_per_browser_and_writes_defaults_to_url(visit, tmp_path):
    """Enter a name, answer, reload, switch tab and go Back; a second browser then starts with no name or answer."""
    runs = write_files(tmp_path / "runs", build_effort_run_files())
    with run_server([*COMMAND, "serve", runs, "--workspace", tmp_path / "shared"]) as server:
        page = visit(server, "review")
        expect(page).to_have_url(re.compile("corpus="))
        wait_until_idle(page)
        reviewer_box = page.get_by_role("combobox", name="Reviewer")
        reviewer_box.press_sequentially("Zoë; <b>")
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Unfair")).to_be_enabled()
        wait_until_idle(page)
        press_answer_key(page, "1", 1)
        page.reload()
        expect_text(page, "1 of 20 cards")
        expect(reviewer_box).to_have_value("Zoë; <b>")

        click_text(page, "Is this verdict right?")
        expect(page).to_have_url(re.compile("run="))
        wait_until_idle(page)
        page.go_back()
        expect_text(page, "1 of 20 cards")

        second_reviewer_page = visit(server, "review")
        expect_text(second_reviewer_page, "0 of 20 cards", "Type your name under Reviewer")
        second_reviewer_page.get_by_role("combobox", name="Reviewer").fill("Bo")
        second_reviewer_page.get_by_role("option").first.click()
        expect(second_reviewer_page.get_by_role("button", name="Unfair")).to_be_enabled()
        wait_until_idle(second_reviewer_page)
        press_answer_key(second_reviewer_page, "2", 1)


def select_removal(page, title):
    """Choose the reviewer or file `title` under Remove labels, without confirming."""
    click_text(page, "Remove labels")
    page.get_by_role("combobox", name="Reviewer or file").click()
    page.get_by_role("option", name=title).click()
    wait_until_idle(page)


def test_remove_labels_after_confirmation_deletes_only_that_file_or_reviewer(visit, server):
    """Upload two labels files and create a policy after each, then remove one reviewer's labels and one file's."""
    page = visit(server, "review?review_view=labels")
    header = "task_id,check_index,reviewer,label\n"
    upload_files(page, {"first.csv": f"{header}{R02},3,Ann,unfair\n{R02},3,Bo,unfair\n"}, "Add a labels file")
    expect_text(page, "2 labels by 2 reviewers")
    click_text(page, "Create and apply")
    upload_files(page, {"second.csv": f"{header}{R02},3,Cy,fair\n{R02},4,ann,unfair\n"}, "Add a labels file")
    expect_text(page, "4 labels by 3 reviewers")
    click_text(page, "Create and apply")
    expect_text(page, "Our review #2 (post hoc)", "Krippendorff's alpha")
    select_removal(page, "Reviewer: Ann")
    expect_text(page, "4 labels by 3 reviewers")
    page.get_by_role("button", name="Yes, delete 2 labels").dblclick()
    expect_text(page, "2 labels by 2 reviewers")
    select_removal(page, "File: second.csv")
    click_text(page, "Yes, delete 1 label")
    page.reload()
    expect_text(page, "1 label by 1 reviewer")


def test_policy_form_appears_only_with_a_fairness_label(visit, server):
    page = visit(server, "review?review_view=labels")
    header = "task_id,check_index,reviewer,label,model\n"
    upload_files(page, {"verdict.csv": f"{header}{R02},3,Ann,pass,alpha-1\n"}, "Add a labels file")
    expect_text(page, "1 label by 1 reviewer")
    expect(page.get_by_role("button", name="Create and apply")).to_have_count(0)
    upload_files(page, {"fairness.csv": f"{header}{R02},3,Ann,unfair,\n"}, "Add a labels file")
    expect_text(page, "2 labels by 1 reviewer", "Create and apply")
