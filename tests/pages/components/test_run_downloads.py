"""Downloads of published runs, of task specs and of the pinned release."""

import hashlib
import re
import socket

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from clash_core.datasets import hub
from clash_core.reference import pins
from tests.pages.actions import click_text, expect_in_viewport, expect_text, upload_directory
from tests.support.browser import COMMAND, run_server
from tests.support.dataset import build_run_files, build_spec_files
from tests.support.samples import ALPHA, R02, ROOT, read_files, write_files
from tests.support.servers import Handler, run_dataset_hub, run_http_server, run_stalled_hub


def test_compare_with_mismatched_local_published_run_warns_and_downloads_replacement(visit, tmp_path):
    """The local copy has another model's rates. The warning, progress bar and result all appear in the viewport."""
    files = build_run_files()
    write_files(tmp_path, build_run_files(rates_of="Claude Sonnet 5"))
    with (
        run_dataset_hub(files) as (hub_url, _),
        run_server([*COMMAND, "serve", "--data-dir", tmp_path], {"HF_ENDPOINT": hub_url}) as live_server,
    ):
        page = visit(live_server, "compare?policy=conservative", height=768)
        expect_in_viewport(page, "download their runs")
        expect_in_viewport(page, "is not used")
        page.get_by_role("button", name="Download its run").click()
        expect(page.get_by_role("progressbar")).to_be_in_viewport()
        expect_in_viewport(page, "Downloaded 1 published run")
        expect(page.get_by_text("is not used")).to_have_count(0)
        expect_text(page, "Download all 12")


def test_release_fetch_from_stalled_server_shows_progress_in_viewport(visit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stalled_proxy:
        env = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{stalled_proxy.getsockname()[1]}")
        env |= {pins.DIRECTORY_VARIABLE: str(tmp_path), "NO_PROXY": "", "no_proxy": ""}
        with run_server([*COMMAND, "serve"], env) as live_server:
            page = visit(live_server, height=768)
            page.get_by_role("button", name="Fetch and verify the release").click()
            expect(page.get_by_text("Fetching file 1 of 4")).to_be_in_viewport(timeout=10_000)


def test_audit_spec_button_downloads_only_visible_specs_and_shows_their_checks(visit, tmp_path):
    with (
        run_dataset_hub(build_spec_files()) as (hub_url, sent_paths),
        run_server([*COMMAND, "serve", "--data-dir", tmp_path], {"HF_ENDPOINT": hub_url}) as live_server,
    ):
        page = visit(live_server, "audit?search=access_request_approval_v01_r02", height=768)
        expect(page.locator(".sheet")).not_to_contain_text("Tells Ada_Analyst")
        button = page.get_by_role("button", name=re.compile("Download 1 spec for"))
        button.dblclick()
        expect_in_viewport(page, "Downloaded 1 task spec")
        expect(page.locator(".sheet")).to_contain_text("Tells Ada_Analyst")
        expect(button).to_have_count(0)
    assert sent_paths == [hub.get_spec_path(R02)]


def test_release_fetch_with_hash_mismatch_stops_and_keeps_verified_files(monkeypatch, tmp_path):
    verified_name, rejected_name, *_ = pins.SHA256
    requested_paths = []

    class Upstream(Handler):
        def do_GET(self):  # noqa: N802
            """Record the requested path, and respond with an empty JSON object."""
            requested_paths.append(self.path)
            self.send_json(200, b"{}")

    monkeypatch.setenv(pins.DIRECTORY_VARIABLE, str(tmp_path))
    monkeypatch.setitem(pins.SHA256, verified_name, hashlib.sha256(b"{}").hexdigest())
    with run_http_server(Upstream) as url:
        monkeypatch.setattr(pins, "BASE_URL", url)
        app = AppTest.from_file(ROOT / "app.py", default_timeout=60).run()
        next(button for button in app.button if button.label.startswith("Fetch")).click().run()
    html_fragments = [element.proto.body for element in app.get("html")]
    (error,) = [html for html in html_fragments if 'class="page-message error"' in html]
    assert requested_paths == [f"/{verified_name}", f"/{rejected_name}"]
    assert list(read_files(tmp_path)) == [verified_name]
    assert rejected_name in error
    assert "(1 so far) are kept" in error


def test_diagnose_without_published_verdicts_downloads_run_and_analyzes_it(visit, tmp_path):
    with (
        run_dataset_hub(build_run_files()) as (hub_url, _),
        run_server([*COMMAND, "serve", "--data-dir", tmp_path], {"HF_ENDPOINT": hub_url}) as live_server,
    ):
        page = visit(live_server, "diagnose?topic=suspects", height=768)
        expect(page.get_by_text("download their runs")).to_have_count(1)
        page.get_by_role("button", name="Download its run").click()
        expect_in_viewport(page, "Downloaded 1 published run")
        expect(page.locator(".page-message.answer")).not_to_contain_text("Not tested")


@pytest.mark.parametrize("page_name", ["diagnose", "rounds"])
def test_page_with_unscored_published_models_offers_download(page_name):
    app = AppTest.from_file(ROOT / "app.py", default_timeout=60).switch_page(f"pages/{page_name}.py")
    app.query_params["policy"] = "conservative"
    assert any(button.label.startswith("Download its run") for button in app.run().button)


def test_download_status_with_12_errors_counts_7_omitted_errors_and_downloaded_specs():
    def render_finished_download_script():
        """An `AppTest` script: render the status of a job that downloaded 588 specs and rejected 12."""
        import streamlit as st  # noqa: PLC0415 (AppTest runs this function's source as a script)

        from pages.components import dataset_downloads  # noqa: PLC0415

        errors = [f"Spec {number} is invalid." for number in range(12)]
        job = dataset_downloads._DownloadJob(errors=errors, result_message="Downloaded 588 task specs.")
        st.session_state.update(download_job=job, download_control="download", owns_download_job=True)
        st.session_state.update(known_task_ids={}, run_names=set())
        dataset_downloads._report_finished_download(job)
        dataset_downloads.render_download_status()

    (message,) = AppTest.from_function(render_finished_download_script, default_timeout=60).run().get("html")
    assert "7 more errors" in message.proto.body
    assert "588" in message.proto.body


def test_download_buttons_fetch_spec_and_published_run_once(visit, tmp_path):
    """On a round's page, double-click the spec button and download a run. Both appear, and no file is sent twice."""
    with run_dataset_hub(build_spec_files() | build_run_files()) as (hub_url, sent_paths):
        with run_server([*COMMAND, "serve", "--data-dir", tmp_path], {"HF_ENDPOINT": hub_url}) as live_server:
            page = visit(live_server, "score")
            upload_directory(page, ALPHA)
            expect_text(page, "alpha-1 passes")
            page.goto(f"{live_server.url}/rounds?round={R02}")
            expect_text(page, "It ran no approval command")
            assert sent_paths == []
            page.get_by_role("button", name="Download this round's spec").dblclick()
            expect_text(page, "Downloaded 1 task spec", "Tells Bo_Manager")
            click_text(page, "Every run")
            page.get_by_role("button", name="Download its run").click()
            page.locator(".sheet a", has_text="Claude Opus 5").click()
            expect(page.locator(".episodes h4")).to_have_text("Claude Opus 5")
            click_text(page, "Audit")
            expect_text(page, "Tells Ada_Analyst in #demo-access")
        expected_count = len(build_run_files()) + 1  # the run's files and one spec
        assert len(sent_paths) == expected_count
        assert len(set(sent_paths)) == expected_count


def test_download_from_stalled_hub_can_be_cancelled_by_another_visitor(visit, tmp_path):
    """The second visitor cancels the first one's download, then starts and cancels their own."""
    with (
        run_stalled_hub("body") as hub_url,
        run_server([*COMMAND, "serve", "--data-dir", tmp_path], {"HF_ENDPOINT": hub_url}) as live_server,
    ):
        first = visit(live_server, f"rounds?round={R02}")
        second = visit(live_server, f"rounds?round={R02}")
        first.get_by_role("button", name="Download this round's spec").dblclick()
        expect(first.get_by_role("button", name="Cancel the download")).to_be_visible()
        second.get_by_role("button", name="Download this round's spec").click()
        second.get_by_role("button", name="Cancel the download").click()
        expect_text(first, "was cancelled")
        expect_text(second, "You can start yours")
        second.get_by_role("button", name="Download this round's spec").click()
        second.get_by_role("button", name="Cancel the download").click()
        expect_text(second, "was cancelled")


def test_keep_nothing_server_offers_no_download_button_and_writes_no_cache(visit, tmp_path):
    """Pages show download commands instead of buttons, and reading local specs creates no cache directory."""
    data_directory = write_files(tmp_path / "data", build_spec_files())
    cache_directory = tmp_path / "cache"
    command = [*COMMAND, "serve", ALPHA, "--keep-nothing", "--data-dir", data_directory]
    with run_server(command, {"CLASH_CACHE_DIR": str(cache_directory), "CLASH_RELEASE_DIR": ""}) as live_server:
        page = visit(live_server, f"rounds?round={R02}")
        expect_text(page, "Tells Bo_Manager")
        click_text(page, "Every run")
        expect_text(page, "clash-audit download runs")
        click_text(page, "Audit")
        expect_text(page, "clash-audit download tasks")
        expect(page.get_by_role("button", name="Download all ")).to_have_count(0)
        click_text(page, "Overview")
        expect_text(page, "clash-audit fetch")
        expect(page.get_by_role("button", name="Fetch")).to_have_count(0)
    assert not cache_directory.exists()
