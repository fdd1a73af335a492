"""Visitors of one server are isolated, and `--keep-nothing` retains no upload."""

import psutil

from tests.pages.actions import click_text, delete_workspace, expect_text, upload_files
from tests.support.browser import COMMAND, run_server
from tests.support.inputs import write_run
from tests.support.samples import (
    build_rows,
    get_checks,
    read_episodes,
    read_files,
    score_single_run,
    to_csv,
    to_json_lines,
    to_zip,
    write_files,
)


def test_two_visitors_have_isolated_runs_and_policies(visit, server):
    first = visit(server, "score")
    second = visit(server, "score")
    upload_files(first, {"v.csv": to_csv(build_rows("first secret"))})
    upload_files(second, {"v.csv": to_csv(build_rows("second secret")[:13])})
    expect_text(first, "first secret passes 25.0%")
    click_text(first, "Conservative")
    expect_text(first, "first secret passes 75.0%")
    for page in (first, second):
        click_text(page, "Compare")
    expect_text(second, "second secret", "As published excludes 0")
    assert "first secret" not in second.content()
    assert "second secret" not in first.content()
    assert "secret" not in visit(server, "compare").content()


def test_ten_concurrent_visitors_get_their_own_scores(visit, server, tmp_path):
    runs = [write_run(tmp_path / str(seed), f"visitor {seed}", seed, output_length=60) for seed in range(10)]
    archives = [to_zip(read_files(run)) for run in runs]
    policies = ["as_published", "conservative"] * 5
    pages = [visit(server, f"score?policy={policy}") for policy in policies]
    for page, archive in zip(pages, archives, strict=True):
        upload_files(page, {"run.zip": archive})
    for page, run, policy in zip(pages, runs, policies, strict=True):
        row = score_single_run(run, policy=policy)
        expect_text(page, f"{row['model']} passes {row['pass_rate']:.1%} of 600 rounds")
        assert page.locator(".sheet tbody tr").count() == 1


def test_keep_nothing_server_writes_no_upload_and_frees_deleted_runs(visit, tmp_path):
    """Upload and delete a large file seven times. The server's RSS stays level, and it writes less than one copy."""
    large_episodes = read_episodes()
    for check in get_checks(large_episodes[0]):
        check["message"] = "x" * 6_000_000
    path = write_files(tmp_path, {"large.jsonl": to_json_lines(large_episodes)}) / "large.jsonl"
    temp_directory = tmp_path / "scratch"
    temp_directory.mkdir()
    with run_server(
        [*COMMAND, "serve", "--keep-nothing"], {"TMPDIR": str(temp_directory), "PYTHONDONTWRITEBYTECODE": "1"}
    ) as live_server:
        process = psutil.Process(live_server.pid)
        page = visit(live_server, "score?score_view=runs")
        rss_samples = []
        for _ in range(7):
            page.locator("input[type=file]").first.evaluate("input => input.value = null")  # as a click on it does
            page.locator("input[type=file]").first.set_input_files(path)
            expect_text(page, "large passes 25.0%")
            delete_workspace(page)
            expect_text(page, "No run is loaded yet")
            page.wait_for_timeout(2_000)
            rss_samples.append(process.memory_info().rss)
        # Retained uploads would add at least three times the file size.
        assert min(rss_samples[3:]) - rss_samples[0] < 2 * path.stat().st_size
        if hasattr(process, "io_counters"):
            assert getattr(process.io_counters(), "write_chars", 0) < path.stat().st_size
