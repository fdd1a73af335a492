"""Workspaces persist across reloads and restarts, and stay private behind a proxy."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
import requests
from playwright.sync_api import expect

import clash_core
from clash_core.workspace.store import DATABASE_NAME, Store
from clash_core.workspace.workspace import UNDO_SECONDS, Workspace
from tests.pages.actions import (
    click_text,
    delete_workspace,
    download_file,
    expect_text,
    get_row_cells,
    rename_run,
    select_option,
    upload_directory,
    upload_files,
)
from tests.support.browser import COMMAND, Server, find_chromium, find_free_port, run_server, wait_until_idle
from tests.support.inputs import write_run
from tests.support.samples import (
    ALPHA,
    BETA,
    IN_CI,
    R02,
    R04,
    ROOT,
    TASKS,
    build_rows,
    read_episodes,
    read_files,
    to_csv,
    to_json_lines,
    to_zip,
    write_files,
)

SERVE = [*COMMAND, "serve"]
STREAMLIT_RUN = [COMMAND[0], "-m", "streamlit", "run", "app.py"]


@pytest.fixture
def restart_env(tmp_path):
    """Environment variables that give successive servers the same port and data directory."""
    return {"CLASH_DATA_DIR": str(tmp_path / "data"), "STREAMLIT_SERVER_PORT": str(find_free_port())}


def test_workspace_after_server_and_browser_restart_is_preserved(chrome, restart_env, tmp_path):
    """A run name, specs, a saved policy and a round list survive. The workspace cookie stays out of the URL."""

    def launch_persistent_browser():
        """Return a browser context whose cookies persist between launches."""
        return chrome.browser_type.launch_persistent_context(tmp_path / "profile", executable_path=find_chromium())

    with run_server(STREAMLIT_RUN, restart_env, ROOT) as server, launch_persistent_browser() as browser:
        page = browser.new_page()
        page.goto(f"{server.url}/score?score_view=runs&policy=custom&sets=message_over_specified")
        wait_until_idle(page)
        upload_directory(page, ALPHA)
        expect_text(page, "alpha-1 passes")
        upload_files(page, {"tasks.zip": to_zip(read_files(TASKS))})
        expect_text(page, "4 task specs")
        rename_run(page, "alpha-1", "mine")
        click_text(page, "More policies")
        page.get_by_label("A name for this policy").fill("strict")
        click_text(page, "Save")
        page.keyboard.press("Escape")
        click_text(page, "Options")
        upload_files(page, {"split.txt": f"{R02}\n{R04}\n"}, "Restrict every run")
        expect_text(page, "restriction to 2 rounds")
        (cookie,) = (cookie for cookie in browser.cookies() if cookie["name"] == "clash_workspace")
        assert cookie["expires"] > time.time() + timedelta(days=399).total_seconds()
        assert cookie["value"] not in page.url
    with run_server(SERVE, restart_env) as server, launch_persistent_browser() as browser:
        page = browser.new_page()
        page.goto(f"{server.url}/score")
        expect_text(page, "mine passes", "of 2 rounds", "for this browser only", restart_env["CLASH_DATA_DIR"])
        click_text(page, "More policies")
        select_option(page, "Saved policies", "strict")
        expect_text(page, "Custom (post hoc) excludes 280")
        page.goto(f"{server.url}/rounds?rounds_view=tasks")
        expect_text(page, "Of 4 tasks")


def test_page_left_open_across_server_restart_still_downloads_and_rescores(visit, restart_env):
    with run_server(SERVE, restart_env) as server:
        page = visit(server, "score")
        upload_files(page, {"v.csv": to_csv(build_rows())})
        expect_text(page, "alpha passes 25.0%")
    with run_server(SERVE, restart_env):
        expect(page.get_by_role("button", name="Load a synthetic example")).to_be_enabled(timeout=90_000)
        page.wait_for_selector('[data-test-connection-state="CONNECTED"]')
        wait_until_idle(page)
        assert b"alpha," in download_file(page, "CSV")
        click_text(page, "Conservative")
        expect_text(page, "alpha passes 75.0%")


def test_workspace_in_second_tab_or_by_recovery_code_shows_same_runs(visit, server):
    """Two tabs upload. Another visitor enters an invalid code, then the valid one, and deletes the workspace."""
    first = visit(server, "score")
    second = visit(server, "score", same_browser_as=first)
    other_visitor = visit(server, "score")
    upload_files(first, {"a.csv": to_csv(build_rows("from one"))})
    upload_files(second, {"b.csv": to_csv(build_rows("from two"))})
    for page in (first, second):
        expect_text(page, "from one and from two")
    click_text(first, "Recovery code")
    code = first.locator("code").text_content()
    other_visitor.reload()
    expect_text(other_visitor, "No run is loaded yet")
    click_text(other_visitor, "Recovery code")
    for recovery_code, expected_text in (
        ("../../etc", "No workspace on this server"),
        (code.lower(), "from one and from two"),
    ):
        other_visitor.get_by_label("Recovery code of another workspace").fill(recovery_code)
        click_text(other_visitor, "Open")
        expect_text(other_visitor, expected_text)
    other_visitor.reload()
    expect_text(other_visitor, "from one and from two")
    delete_workspace(other_visitor)
    expect_text(second, "No run is loaded yet")


def test_recovery_code_of_another_workspace_allows_switching_back(visit, server):
    owner = visit(server, "score")
    visitor = visit(server, "score")
    for page, model in ((owner, "theirs"), (visitor, "mine")):
        upload_files(page, {"v.csv": to_csv(build_rows(model))})
        expect_text(page, f"{model} passes")
        click_text(page, "Recovery code")
    visitor.get_by_label("Recovery code of another workspace").fill(owner.locator("code").text_content())
    click_text(visitor, "Open")
    expect_text(visitor, "theirs passes")
    for expected_model in ("mine", "theirs"):
        visitor.reload()
        wait_until_idle(visitor)
        click_text(visitor, "Recovery code")
        click_text(visitor, "Switch back")
        expect_text(visitor, f"{expected_model} passes")


def test_workspace_with_truncated_database_is_rebuilt_from_unchanged_stored_files(visit, tmp_path):
    """A double click on Rebuild restores the uploaded run in both tabs, and for the API."""
    Workspace(Store(tmp_path)).upload_files(read_files(ALPHA).items())
    (tmp_path / DATABASE_NAME).write_bytes(b"")
    expected_files = read_files(tmp_path / "files")
    with run_server([*SERVE, BETA, "--workspace", tmp_path]) as server:
        page = visit(server, "score")
        second_tab = visit(server, "score", same_browser_as=page)
        expect_text(page, "missing or corrupt")
        page.get_by_role("button", name="Rebuild from stored files").dblclick()
        for tab in (page, second_tab):
            expect_text(tab, "alpha-1")
            expect(tab.get_by_text("missing or corrupt")).to_have_count(0)
    assert read_files(tmp_path / "files") == expected_files
    assert sorted(clash_core.score(tmp_path)["model"]) == ["alpha-1", "beta-2"]


def test_uploaded_full_run_after_server_restart_keeps_conservative_and_upper_bound_scores(visit, restart_env, full_run):
    pass_rates = {
        label: clash_core.score(full_run, policy=policy)["pass_rate"].item()
        for label, policy in (("Conservative", "conservative"), ("Upper bound", "upper_bound"))
    }
    assert pass_rates["Conservative"] < pass_rates["Upper bound"]

    def expect_pass_rates(page):
        """Select each policy of `pass_rates` on `page`, and assert that it shows the API's Pass Rate."""
        for label, pass_rate in pass_rates.items():
            click_text(page, label)
            expect_text(page, f"full-model passes {pass_rate:.1%} of 600 rounds")

    with run_server(SERVE, restart_env) as server:
        page = visit(server, "score")
        upload_files(page, {"run.zip": to_zip(read_files(full_run))})
        expect_text(page, "full-model passes")
        expect_pass_rates(page)
        page.goto("about:blank")
    with run_server(SERVE, restart_env) as server:
        expect_pass_rates(visit(server, "score", same_browser_as=page))


def test_workspace_shared_by_two_servers_shows_both_uploads_on_each_and_to_api(visit, tmp_path):
    command = [*SERVE, "--workspace", tmp_path / "team"]
    with run_server(command) as first_server, run_server(command) as second_server:
        pages = [visit(first_server, "score"), visit(second_server, "score")]
        for page, name in zip(pages, "ab", strict=True):
            upload_files(page, {"v.csv": to_csv(build_rows(name))})
        for page in pages:
            expect_text(page, "a and b: Only 4", "for every visitor")
    assert list(clash_core.score(tmp_path / "team")["model"]) == ["a", "b"]


def test_removed_run_is_restorable_until_purged(visit, restart_env, tmp_path):
    """Remove a run, undo, and remove it again. Its stored file is deleted after `UNDO_SECONDS`, with no page open."""
    with run_server(SERVE, restart_env) as server:
        page = visit(server, "score?score_view=runs")
        upload_files(page, {"v.csv": to_csv(build_rows())})
        expect_text(page, "alpha passes")
        click_text(page, "Remove")
        expect_text(page, "No run is loaded yet", "Removed alpha")
        click_text(page, "Undo")
        expect_text(page, "alpha passes")
        select_option(page, "Run", "alpha")
        click_text(page, "Remove")
        expect_text(page, "Removed alpha")
        page.goto("about:blank")
        assert list(tmp_path.rglob("*.json.gz"))
        deadline = time.time() + UNDO_SECONDS + 20
        while list(tmp_path.rglob("*.json.gz")):
            assert time.time() < deadline, "The removed run's file still exists 20 s after UNDO_SECONDS."
            time.sleep(0.5)


def test_served_directory_with_new_files_updates_page(visit, tmp_path):
    """A run in progress shows 120 rounds and no error, then 600 without a reload. Its cost topic still opens."""
    files = read_files(write_run(tmp_path / "whole", "growing", seed=3, output_length=60))
    episode_paths = sorted(path for path in files if path.endswith(".jsonl") and "log" not in path)
    initial_files = {path: data for path, data in files.items() if path in episode_paths[:12] or "log" in path}
    incomplete_path = episode_paths[12]
    initial_files[incomplete_path] = files[incomplete_path][:500]  # ends in the middle of its first line
    with run_server([*SERVE, write_files(tmp_path / "runs", initial_files)]) as server:
        page = visit(server, "score")
        expect_text(page, "of 120 rounds", "Last checked", "So far, beside the published models on the same rounds")
        assert get_row_cells(page, "growing")[2] == "120 of 600"
        assert not page.locator(".page-message.error").count()
        write_files(tmp_path / "runs", files)
        expect_text(page, "% of 600 rounds")
        click_text(page, "Diagnose")
        select_option(page, "Topic", "Tokens and cost")
        expect_text(page, "No price was given")


@contextmanager
def run_nginx_proxy(server, directory):
    """Yield an nginx proxy for `server`, configured with the `location` block of docs/hosting.md."""
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        (pytest.fail if IN_CI else pytest.skip)("This test needs nginx.")
    location = (ROOT / "docs/hosting.md").read_text().split("```nginx")[1].split("```")[0]
    port = find_free_port()
    temp_path_directives = "".join(
        f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    site = f"server {{ listen 127.0.0.1:{port}; {location.replace('http://127.0.0.1:8501', server.url)} }}"
    config = (
        f"daemon off; master_process off; pid {directory}/pid; events {{}} "
        f"http {{ access_log off; {temp_path_directives} {site} }}"
    )
    with subprocess.Popen([nginx, "-e", "stderr", "-c", write_files(directory, {"conf": config}) / "conf"]) as process:
        try:
            retrying_session = requests.Session()
            retrying_session.mount(
                "http://", requests.adapters.HTTPAdapter(max_retries=requests.adapters.Retry(8, backoff_factor=0.05))
            )
            retrying_session.get(f"http://127.0.0.1:{port}/_stcore/health", timeout=5).raise_for_status()
            yield Server(f"http://clash.localhost:{port}", process.pid)
        finally:
            process.kill()


def test_visitors_behind_proxy_have_isolated_persistent_workspaces(visit, full_run, tmp_path):
    host_env = dict.fromkeys(("STREAMLIT_SERVER_ALLOWED_HOSTS", "STREAMLIT_BROWSER_SERVER_ADDRESS"), "clash.localhost")
    with run_server([*SERVE, ALPHA], host_env) as server, run_nginx_proxy(server, tmp_path) as proxy:
        first = visit(proxy, "score")
        second = visit(proxy, "score")
        upload_files(first, {"run.zip": to_zip(read_files(full_run))})
        expect_text(first, "full-model passes")
        for page in (first, second):
            page.reload()
            expect_text(page, "alpha-1")
        assert b"full-model" in download_file(first, "CSV")
        assert "full-model" not in second.content()


def test_directory_used_as_served_path_and_workspace_lists_served_and_uploaded_run_once(visit, tmp_path):
    directory = write_files(tmp_path, {"run.jsonl": to_json_lines(read_episodes())})
    Workspace(Store(directory)).upload_files([("upload.csv", to_csv(build_rows("uploaded")[:13]).encode())])
    with run_server([*COMMAND, "serve", directory, "--workspace", directory]) as live_server:
        page = visit(live_server, "score")
        expect_text(page, "uploaded")
        expect(page.locator(".sheet").first.locator("tbody tr")).to_have_count(2)
