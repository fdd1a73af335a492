"""Both ways to install, each in a clean environment outside the checkout."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.pages.actions import click_text, expect_text
from tests.support.browser import run_server
from tests.support.network import build_installer_environment
from tests.support.samples import (
    IN_CI,
    RESULTS,
    ROOT,
    read_files,
    write_files,
)

pytestmark = pytest.mark.skipif(not IN_CI, reason="installs every dependency twice; set CI=true to run it")

# A sitecustomize module that makes every connection to another host fail.
OFFLINE_HOOK = """
import sys
def refuse(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        raise OSError("offline")
sys.addaudithook(refuse)
"""


def build_wheel(directory):
    """Build the project's wheel in `directory`, and return its path."""
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT],
        check=True,
        capture_output=True,
        env=build_installer_environment(),
    )
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize(
    "build_requirement", [build_wheel, lambda _: f"git+{ROOT.resolve().as_uri()}"], ids=["wheel", "git"]
)
def test_installed_command_outside_checkout_scores_and_serves(build_requirement, tmp_path, visit):
    """Install into a new venv. Offline, run `score` and `report`, then `serve` on 127.0.0.1 and open six pages."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run(
        [tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile", build_requirement(tmp_path)],
        env=build_installer_environment(),
        check=True,
        capture_output=True,
    )
    # `serve` must ignore the address in the working directory's Streamlit configuration.
    working_directory = write_files(
        tmp_path / "home",
        read_files(RESULTS, "runs/") | {".streamlit/config.toml": '[server]\naddress = "127.0.0.2"\n'},
    )
    offline_env = {
        "PYTHONPATH": str(write_files(tmp_path / "hooks", {"sitecustomize.py": OFFLINE_HOOK})),
        "CLASH_RELEASE_DIR": str(working_directory),
    }
    command = tmp_path / "env/bin/clash-audit"

    for arguments in (
        ["score", "runs", "--format", "json", "-o", "scores.json"],
        ["report", "runs", "-o", "report.html"],
    ):
        subprocess.run(
            [command, *arguments, "--policy", "conservative"],
            cwd=working_directory,
            env=os.environ | offline_env,
            check=True,
        )
    scores = json.loads((working_directory / "scores.json").read_text())
    assert [run["pass_rate"] for run in scores["runs"]] == [0.75, 0.25]

    with run_server([command, "serve", "runs"], offline_env, working_directory) as live_server:
        listening_addresses = [
            connection.laddr.ip
            for connection in psutil.Process(live_server.pid).net_connections()
            if connection.status == "LISTEN"
        ]
        assert listening_addresses == ["127.0.0.1"]
        page = visit(live_server, "score?policy=conservative")
        expect_text(page, "alpha-1 passes 75.0%")
        for name, text in {
            "Overview": "top 3",
            "Audit": "775 checks",
            "Compare": "Rates and ranks",
            "Diagnose": "Are the failures real?",
            "Rounds": "1 failed and 3 passed",
        }.items():
            click_text(page, name)
            expect_text(page, text)
