"""The `export` command rejects unusable options, and leaves no partial output."""

import subprocess
import sys

import pytest

from clash_core.atomic_file import write_directory_atomically
from tests.support.samples import ALPHA, ROOT, run_cli


@pytest.mark.parametrize(
    "arguments",
    [("--to", "inspect"), ("--to", "inspect", "-o", "."), ("--policy", "conservative", "-o", "a.csv"), ("-o", "a.txt")],
    ids=["inspect without output", "existing directory", "policy with verdict table", "unknown suffix"],
)
def test_export_with_unusable_options_writes_nothing(arguments, tmp_path):
    assert run_cli("export", ALPHA, *arguments, cwd=tmp_path).returncode == 2
    assert not list(tmp_path.iterdir())


def test_export_to_inspect_without_inspect_ai_prints_install_command(tmp_path):
    script = "import sys; sys.modules['inspect_ai'] = None; from clash_core.cli import main; main()"
    command = [sys.executable, "-c", script, "export", ALPHA, "--to", "inspect", "-o", tmp_path / "logs"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 2
    assert "pip install inspect-ai" in process.stderr


def test_write_directory_atomically_after_error_leaves_nothing(tmp_path):
    def iterate_files():
        """Yield one file, then raise `OSError`."""
        yield "first.eval", b"content"
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_directory_atomically(tmp_path / "logs", iterate_files())
    assert not list(tmp_path.iterdir())
