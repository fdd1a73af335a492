"""Fixtures for the browser tests: Chromium, a shared dashboard and its visitors."""

from functools import cache

import pytest
from playwright.sync_api import expect
from streamlit.components.v2 import manifest_scanner

from tests.support.browser import COMMAND, find_chromium, launch_browser, run_server, wait_until_idle
from tests.support.samples import IN_CI

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package", autouse=True)
def cache_component_scan():
    """Scan the installed packages for Streamlit components once. Each `AppTest` would spend 0.2 s on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest_scanner, "scan_component_manifests", cache(manifest_scanner.scan_component_manifests))
        yield


@pytest.fixture(scope="package")
def chrome():
    """A headless Chromium. A test that uses it is slow unless it is marked `everyday`."""
    if not find_chromium():
        (pytest.fail if IN_CI else pytest.skip)("The browser tests need Chromium on PATH, or in CLASH_CHROMIUM.")
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def server():
    """A dashboard that serves no runs, shared by the tests. Each visitor has a private workspace."""
    with run_server([*COMMAND, "serve"]) as live_server:
        yield live_server


@pytest.fixture
def visit(chrome):
    """Yield `open_page`, which opens a page as a new visitor. A crash or an external request fails the test."""
    pages = []
    external_urls = []

    def open_page(live_server, path="", height=1600, same_browser_as=None):
        """Return `path` of `live_server`, rendered in a window 1280 pixels wide and `height` high.

        If `same_browser_as` is a page, open a tab that shares its cookies, workspace and window size instead.
        """

        def record_if_external(request):
            """Add the URL of `request` to `external_urls` if it is for another server."""
            if not request.url.startswith((live_server.url, "data:", "blob:")):
                external_urls.append(request.url)

        if same_browser_as:
            page = same_browser_as.context.new_page()
        else:
            page = chrome.new_context(viewport={"width": 1280, "height": height}).new_page()
        page.set_default_timeout(60_000)
        page.on("request", record_if_external)
        page.goto(f"{live_server.url}/{path}")
        wait_until_idle(page)
        pages.append(page)
        return page

    yield open_page
    crashed_urls = [
        page.url
        for page in pages
        if page.get_by_test_id("stException").count() or page.get_by_text("Unexpected error").count()
    ]
    for page in pages:
        page.context.close()
    assert external_urls == []
    assert crashed_urls == []
