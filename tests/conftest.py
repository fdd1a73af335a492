"""Process settings, the selection of slow tests, and the fixtures that several packages use."""

import gc
import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support.network import block_external_requests

# Lazy, so that the settings below precede the import of NumPy and of the product.
lazy from clash_core.examples.verdicts import add_example_runs
lazy from clash_core.runs.collection import RunCollection
lazy from tests.support.inputs import write_run
lazy from tests.support.samples import IN_CI

# Container images often disable the bytecode cache. Every server and subprocess would then compile the product again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads busy-wait on the other workers' cores
gc.set_threshold(200_000)  # as the commands do

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test sees what its user has downloaded or cached.
_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
os.environ |= {
    "CLASHARNESS_DATA_ROOT": f"{_TEMPORARY_DIRECTORY.name}/data",
    "CLASH_CACHE_DIR": f"{_TEMPORARY_DIRECTORY.name}/cache",
    "HF_HOME": f"{_TEMPORARY_DIRECTORY.name}/hub",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
block_external_requests()


def pytest_addoption(parser):
    """Add the option `--all`."""
    parser.addoption("--all", action="store_true", help="Also run the slow tests, as CI does.")


def pytest_collection_modifyitems(config, items):
    """Deselect the tests marked `slow` and the browser tests not marked `everyday`, except in CI or with `--all`."""
    if not (IN_CI or config.getoption("--all")):
        browser_tests = {
            item for item in items if "chrome" in item.fixturenames and not item.get_closest_marker("everyday")
        }
        slow_tests = browser_tests | {item for item in items if item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow_tests))
        items[:] = [item for item in items if item not in slow_tests]


@pytest.fixture(scope="session")
def example_collection():
    """The collection of the synthetic example runs."""
    return add_example_runs(RunCollection())


@pytest.fixture(scope="session")
def full_run(tmp_path_factory):
    """The harness directory of the run "full-model", of real size: 600 rounds in 121 files."""
    return write_run(tmp_path_factory.mktemp("full") / "r01", "full-model", seed=7)
