"""A command that is killed, loses a worker or runs out of disk space fails cleanly and leaves no partial output."""

import errno
import os
import subprocess
import sys
import time
from unittest.mock import Mock

import psutil
import pytest
from click.testing import CliRunner

import clash_core
from clash_core.cli import main
from tests.support.browser import COMMAND
from tests.support.samples import ALPHA, RESULTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and RLIMIT_FSIZE")

STALLED_WORKERS_SCRIPT = """
import os, sys, time
from clash_core.cli import main
from clash_core.runs import batches
batches.LARGE_INPUT_BYTES = 0
os.cpu_count = lambda: 2
batches._parse_directory = lambda *_: time.sleep(120)
main(sys.argv[1:])
"""


@pytest.fixture
def stalled_command():
    """A running `score` process and its two workers, which are blocked."""
    arguments = [sys.executable, "-c", STALLED_WORKERS_SCRIPT, "score", RESULTS]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 60
        while len(workers := psutil.Process(process.pid).children()) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        yield process, workers
        process.kill()


def test_score_when_killed_terminates_its_workers(stalled_command):
    process, workers = stalled_command
    process.kill()
    process.communicate(timeout=30)  # the workers keep its standard error open until they exit
    assert len(workers) == 2
    _, remaining_workers = psutil.wait_procs(workers, 2)
    for worker in remaining_workers:
        assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_score_when_worker_dies_exits_with_message(stalled_command):
    process, workers = stalled_command
    workers[0].kill()
    _, stderr = process.communicate(timeout=30)
    assert process.returncode == 2
    assert "died" in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize("unbuffered", ["1", ""], ids=["unbuffered", "buffered"])
@pytest.mark.parametrize("to_file", [False, True], ids=["stdout", "file"])
def test_export_on_full_disk_exits_with_error(unbuffered, to_file, tmp_path):
    resource = pytest.importorskip("resource")
    with (tmp_path / "piped.csv").open("wb") as piped:
        process = subprocess.run(
            [*COMMAND, "export", RESULTS, *(["--output", tmp_path / "out.csv"] if to_file else [])],
            stdout=piped,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9_000, 9_000)),
        )
    assert process.returncode == 2
    assert os.strerror(errno.EFBIG).encode() in process.stderr
    assert b"Exception" not in process.stderr
    assert not (tmp_path / "out.csv").exists()


SLOW_EXPORT_SCRIPT = """
import sys, time
from clash_core.cli import export, main

def write_slowly(*_):
    yield b"model,task_id,passed\\n" * 10_000
    print("writing", file=sys.stderr, flush=True)
    time.sleep(120)

export.iterate_verdict_file = write_slowly
main(sys.argv[1:])
"""


def test_export_when_killed_leaves_no_loadable_file(tmp_path):
    arguments = [sys.executable, "-c", SLOW_EXPORT_SCRIPT, "export", RESULTS, "--output", tmp_path / "out.csv"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert "writing\n" in process.stderr
        process.kill()
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith(".")] == []
    assert clash_core.load(tmp_path, skip_bad_files=True).load_report.files_read == 0


@pytest.mark.parametrize("name", ["file/out.csv", "x" * 300 + ".csv"], ids=["parent is a file", "name too long"])
def test_regrade_with_unwritable_output_stops_before_reading(name, tmp_path):
    (tmp_path / "file").touch()
    arguments = ["regrade", str(tmp_path / "absent"), "--judge", "m", "--output", str(tmp_path / name)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert str(tmp_path / name) in result.stderr


@pytest.mark.parametrize(("error", "expected_code"), [(ZeroDivisionError, 2), (KeyboardInterrupt, 130)])
def test_gate_on_crash_or_interrupt_does_not_exit_with_regression_code(error, expected_code, monkeypatch):
    monkeypatch.setattr("clash_core.analysis.gate.regression.run_gate", Mock(side_effect=error))
    result = CliRunner().invoke(main, ["gate", str(ALPHA), "--baseline", str(ALPHA)])
    assert result.exit_code == expected_code
