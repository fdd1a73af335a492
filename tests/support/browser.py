"""A dashboard on loopback, and a real browser to drive it."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import requests
from playwright.sync_api import Browser, Page, sync_playwright

COMMAND = [sys.executable, "-m", "clash_core.cli"]  # `clash-audit`, under this interpreter
_STARTUP_TIMEOUT_SECONDS = 90
_PAGE_TIMEOUT_MS = 120_000
_NO_BACKGROUND_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


class Server(NamedTuple):
    """A running dashboard's base URL and process id."""

    url: str
    pid: int


def find_chromium() -> str | None:
    """Return the path of a Chromium executable, or None."""
    names = [os.environ.get("CLASH_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield a headless Chromium."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=_NO_BACKGROUND_NETWORK_FLAGS)


def find_free_port() -> int:
    """Return an unused loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def run_server(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[Server]:
    """Yield the dashboard that `command` starts on a free port, with a temporary data directory.

    `env` is added to the environment, and can override both. On exit, kill the server and print any logged traceback.
    """
    settings = {"STREAMLIT_SERVER_PORT": str(find_free_port()), "STREAMLIT_SERVER_HEADLESS": "true", **(env or {})}
    url = f"http://127.0.0.1:{settings['STREAMLIT_SERVER_PORT']}"
    with (
        tempfile.TemporaryFile() as log,
        tempfile.TemporaryDirectory() as data_directory,
        subprocess.Popen(
            command, env={**os.environ, "CLASH_DATA_DIR": data_directory, **settings}, cwd=cwd, stdout=log, stderr=log
        ) as process,
    ):
        try:
            if not _wait_until_healthy(url, process):
                log.seek(0)
                raise RuntimeError(f"The server did not start:\n{log.read().decode()}")
            yield Server(url, process.pid)
        finally:
            process.kill()
            log.seek(0)
            _, marker, traceback = log.read().decode().partition("Traceback")
            sys.stderr.write(marker + traceback)


def _wait_until_healthy(url: str, process: subprocess.Popen[bytes]) -> bool:
    """Poll the health check of `url`, and return whether it succeeds before `process` exits or startup times out."""
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(requests.RequestException):
            if requests.get(f"{url}/_stcore/health", timeout=2).ok:
                return True
        time.sleep(0.1)
    return False


def wait_until_idle(page: Page) -> None:
    """Wait until Streamlit has finished running the script of `page`, and no element is stale or loading."""
    page.locator("h1").first.wait_for(timeout=_PAGE_TIMEOUT_MS)
    page.wait_for_timeout(150)  # lets a rerun that was just triggered start
    page.locator('[data-testid="stApp"][data-test-script-state="notRunning"]').wait_for(timeout=_PAGE_TIMEOUT_MS)
    page.wait_for_function("!document.querySelector('[data-testid=stSkeleton], [data-stale=true]')")


def set_reviewer(page: Page, name: str) -> None:
    """Enter `name` as the reviewer on the Review page."""
    page.get_by_role("combobox", name="Reviewer").fill(name)
    page.get_by_role("option").filter(has_text=name).first.click()
    wait_until_idle(page)
    page.locator("h1").click()  # moves the focus out of the input
