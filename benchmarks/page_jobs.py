"""Benchmarks of pages in a real browser. Each measurement uses a new session, so no result is cached in it.

A baseline page is a minimal Streamlit script that the dashboard is timed against.
"""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean

import psutil
from playwright.sync_api import Browser, Page

import clash_core
from benchmarks.ablation_inputs import SAMPLED_GROUP, write_ablation_tree
from benchmarks.inputs import RUN_COUNT, SHORT_OUTPUT_LENGTH, BenchmarkInputs
from benchmarks.timing import Comparison, Measurement, measure_interleaved, require_correct_result
from clash_core.cli.serve import get_app_path
from tests.support.browser import COMMAND, Server, launch_browser, run_server, set_reviewer, wait_until_idle
from tests.support.views import CHARTS, TABLES

_CLICK_TARGET_SPEEDUP = 1
_UPLOAD_TARGET_SPEEDUP = 1 / 1.5

# The views that need a baseline, repeats or a sample, each with a text that it shows for `write_ablation_tree`.
_ABLATION_VIEWS = {
    "compare?compare_view=ablation": "variant-01",
    "compare?compare_view=pair&a=baseline&b=variant-01": "Does the conclusion hold?",
    f"compare?compare_view=pair&a=baseline&b={SAMPLED_GROUP}": "Projected to all 600 rounds",
    "compare?compare_view=ranks": f"{SAMPLED_GROUP}/r01",
    "compare?compare_view=ranks&repeats=average": "Repeats of a group are averaged",
    "diagnose?run=variant-01": "baseline",
    f"diagnose?run={SAMPLED_GROUP}": "baseline",
    "score": f"{SAMPLED_GROUP}/r01",
    "score?repeats=average": "Repeats of a group are averaged",
}

# Resolves to the milliseconds from the click to the first frame after the last DOM mutation.
_CLICK_TO_PAINT_SCRIPT = """button => new Promise(resolve => {
    let paintTime = 0;
    const recordPaint = () => {
        paintTime = 0; // the timer below must not return the time of an earlier frame
        requestAnimationFrame(() => setTimeout(() => { paintTime = performance.now(); }));
    };
    const options = {subtree: true, childList: true, characterData: true, attributes: true};
    new MutationObserver(recordPaint).observe(document.querySelector('[data-testid=stMainBlockContainer]'), options);
    const clickTime = performance.now();
    button.click();
    const timer = setInterval(() => {
        const isIdle = document.querySelector('[data-test-script-state=notRunning]');
        if (isIdle && paintTime && performance.now() - paintTime > 400) {
            clearInterval(timer);
            resolve(paintTime - clickTime);
        }
    }, 100);
})"""


def benchmark_policy_switch(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare a policy switch on every view with one on a page of one table and one chart.

    The views are measured with unrelated runs, and then those in `_ABLATION_VIEWS` with the runs of an ablation.
    """
    write_tree = partial(write_ablation_tree, run_count=RUN_COUNT, output_length=SHORT_OUTPUT_LENGTH)
    for job, tree, expected_texts in (
        ("Policy switch", inputs.get_tree(SHORT_OUTPUT_LENGTH), dict.fromkeys([*CHARTS, *TABLES], "")),
        ("Policy switch in an ablation", inputs.get_or_create("ablation_tree", write_tree), _ABLATION_VIEWS),
    ):
        with _run_dashboard_and_baseline(inputs, tree) as (browser, dashboard, measure_baseline):
            for path, expected_text in expected_texts.items():
                view_job = f"{job}, /{path}"
                ours = _measure_policy_switch(browser, dashboard, path)
                require_correct_result(view_job, "As published excludes 0" in ours.result)
                require_correct_result(view_job, expected_text in ours.result)
                yield Comparison(view_job, ours, measure_baseline(), _CLICK_TARGET_SPEEDUP)


def benchmark_navigation(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare opening a round and advancing a review card with a click on a page of one table and one chart."""
    answer_button = ".st-key-answers button:visible"
    next_link = "a:text('Next')"
    tree = inputs.get_tree(SHORT_OUTPUT_LENGTH)
    with _run_dashboard_and_baseline(inputs, tree) as (browser, dashboard, measure_baseline):
        for job, path, selectors, expected_text in (
            ("Open a round", "rounds?rounds_view=list", [".sheet td a", next_link, next_link], "Steps"),
            ("Next card, checks", "review", [answer_button] * 3, "3 of"),
            ("Next card, verdicts", "review?review_view=verdicts", [answer_button] * 3, "3 of"),
        ):
            measure_dashboard = partial(_measure_clicks, browser, dashboard, path, selectors)
            ours, baseline = measure_interleaved(measure_dashboard, measure_baseline, repeats=3)
            require_correct_result(job, expected_text in ours.result)
            yield Comparison(job, ours, baseline, _CLICK_TARGET_SPEEDUP)


def benchmark_upload(inputs: BenchmarkInputs) -> Iterator[Comparison]:
    """Compare uploading and scoring one run with a page that only counts the uploaded bytes."""
    run_directory = inputs.get_run()
    with (
        run_server([*COMMAND, "serve"]) as dashboard,
        _run_baseline_server(inputs, "byte_counter.py") as baseline_server,
        launch_browser() as browser,
    ):
        ours, baseline = measure_interleaved(
            partial(_measure_upload, browser, dashboard, "score", run_directory),
            partial(_measure_upload, browser, baseline_server, "", run_directory),
        )
    pass_rate = clash_core.score(run_directory)["pass_rate"][0]
    require_correct_result("Upload", f"passes {pass_rate:.1%}" in ours.result)
    yield Comparison("Upload of one run, until its scores show", ours, baseline, _UPLOAD_TARGET_SPEEDUP)


@contextmanager
def _run_dashboard_and_baseline(
    inputs: BenchmarkInputs, tree: Path
) -> Iterator[tuple[Browser, Server, Callable[[], Measurement]]]:
    """Yield a browser, the dashboard serving `tree`, and a function that times the baseline page's clicks."""
    with (
        run_server([*COMMAND, "serve", tree]) as dashboard,
        _run_baseline_server(inputs, "one_table_one_chart.py") as baseline_server,
        launch_browser() as browser,
    ):
        measure_baseline = partial(_measure_policy_switch, browser, baseline_server, "")
        # Warm up both servers.
        _measure_policy_switch(browser, dashboard, "score")
        measure_baseline()
        yield browser, dashboard, measure_baseline


@contextmanager
def _run_baseline_server(inputs: BenchmarkInputs, script_name: str) -> Iterator[Server]:
    """Serve `baseline_pages/<script_name>` with the dashboard's Streamlit settings, so only the page differs."""
    directory = inputs.directory / "baseline"
    shutil.copytree(get_app_path().parent / ".streamlit", directory / ".streamlit", dirs_exist_ok=True)
    script = shutil.copy(Path(__file__).parent / "baseline_pages" / script_name, directory)
    with run_server([sys.executable, "-m", "streamlit", "run", script], cwd=directory) as server:
        yield server


@contextmanager
def _open_page(browser: Browser, server: Server, path: str) -> Iterator[Page]:
    """Yield the page at `path` of `server` in a new browser context, once it has finished rendering."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.goto(f"{server.url}/{path}")
        wait_until_idle(page)
        page.wait_for_timeout(600)
        yield page


def _measure_policy_switch(browser: Browser, server: Server, path: str) -> Measurement:
    """Return the mean click-to-paint measurement of three policy switches at `path`, ending on "As published"."""
    selectors = [f"button:has-text('{title}')" for title in ("Conservative", "Upper bound", "As published")]
    return _measure_clicks(browser, server, path, selectors)


def _measure_clicks(browser: Browser, server: Server, path: str, selectors: list[str]) -> Measurement:
    """Return the mean click-to-paint time of `selectors` at `path`, the page's final text and the server's memory.

    On the Review page a new reviewer's name is entered first, so that no card is already labelled.
    """
    with _open_page(browser, server, path) as page:
        if path.startswith("review"):
            set_reviewer(page, f"Reviewer {time.time()}")
        milliseconds = [page.locator(selector).first.evaluate(_CLICK_TO_PAINT_SCRIPT) for selector in selectors]
        return Measurement(fmean(milliseconds) / 1000, page.inner_text("body"), _get_resident_mb(server))


def _measure_upload(browser: Browser, server: Server, path: str, run_directory: Path) -> Measurement:
    """Return the time to upload and process `run_directory` at `path`, the page's text and the server's memory."""
    with _open_page(browser, server, path) as page:
        start = time.perf_counter()
        page.locator("input[webkitdirectory]").set_input_files(run_directory)
        page.wait_for_function("/Read 121 files: [^]*(passes|bytes)/.test(document.body.textContent)", timeout=120_000)
        return Measurement(time.perf_counter() - start, page.inner_text("body"), _get_resident_mb(server))


def _get_resident_mb(server: Server) -> float:
    """Return the resident set size of the process of `server`, in megabytes."""
    return float(psutil.Process(server.pid).memory_info().rss / 1e6)
