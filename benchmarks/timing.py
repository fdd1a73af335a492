"""Measure time and peak memory, and format the results."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from clash_core.cache_directory import CACHE_DIRECTORY_VARIABLE

TABLE_HEADER = (
    "| Job | Ours, ms | Alternative, ms | Speedup | Target | | Peak MB, ours / alternative |\n"
    "|---|--:|--:|--:|--:|---|--:|"
)

# A child process inherits its parent's peak memory, so a small launcher starts the command and measures it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
process = subprocess.run(sys.argv[1:])
peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak_bytes / 1e6, file=sys.stderr)
sys.exit(process.returncode)
"""


class Measurement(NamedTuple):
    """The duration, result and peak memory of one job."""

    seconds: float
    result: Any
    peak_mb: float | None = None


class Comparison(NamedTuple):
    """The measurements of our implementation of `job` and of the alternative."""

    job: str
    ours: Measurement
    alternative: Measurement
    target_speedup: float  # below 1 allows ours to be slower

    def format_row(self) -> str:
        """Return this comparison as a Markdown row under `TABLE_HEADER`."""
        measurements = (self.ours, self.alternative)
        speedup = self.alternative.seconds / self.ours.seconds
        times = " | ".join(f"{1000 * measurement.seconds:,.1f}" for measurement in measurements)
        peaks = " / ".join(_format_megabytes(measurement.peak_mb) for measurement in measurements)
        status = "met" if speedup >= self.target_speedup else "missed"
        return f"| {self.job} | {times} | {speedup:.2f} | {round(self.target_speedup, 2)} | {status} | {peaks} |"


def _format_megabytes(megabytes: float | None) -> str:
    """Return `megabytes` as a whole number, or a dash if it was not measured."""
    return "–" if megabytes is None else f"{megabytes:,.0f}"


def measure_interleaved(*jobs: Callable[[], Measurement], repeats: int = 5) -> list[Measurement]:
    """Return for each of `jobs` its last measurement, with the median duration of `repeats` calls after a warm-up.

    The jobs alternate, so that a load spike affects all of them equally.
    """
    iterations = [[job() for job in jobs] for _ in range(repeats + 1)]
    return [
        measurements[-1]._replace(seconds=median(measurement.seconds for measurement in measurements))
        for measurements in zip(*iterations[1:], strict=True)
    ]


def measure_call(function: Callable[[], Any]) -> Measurement:
    """Return the duration and result of one call of `function`."""
    start = time.perf_counter()
    result = function()
    return Measurement(time.perf_counter() - start, result)


def measure_functions(*functions: Callable[[], Any], repeats: int = 7) -> list[Measurement]:
    """Return for each of `functions` its median duration over `repeats` calls, its result and its peak allocation."""
    measurements = measure_interleaved(*(partial(measure_call, function) for function in functions), repeats=repeats)
    return [
        measurement._replace(peak_mb=_trace_peak_mb(function))
        for measurement, function in zip(measurements, functions, strict=True)
    ]


def _trace_peak_mb(function: Callable[[], Any]) -> float:
    """Return the peak megabytes that Python and NumPy allocate during one more call of `function`."""
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_command(*arguments: str | Path) -> Measurement:
    """Return the duration, standard output and peak memory of the command `arguments`. Exit if it fails."""
    process = subprocess.run([sys.executable, "-c", _LAUNCHER_SCRIPT, *arguments], capture_output=True)
    if process.returncode:
        raise SystemExit(f"{arguments} exited with {process.returncode}:\n{process.stderr.decode()}")
    seconds, peak_mb = map(float, process.stderr.splitlines()[-1].split())
    return Measurement(seconds, process.stdout, peak_mb)


def measure_uncached_command(*arguments: str | Path) -> Measurement:
    """Return `measure_command` of `arguments`, run with an empty cache directory."""
    with TemporaryDirectory() as cache_directory:
        return measure_command("env", f"{CACHE_DIRECTORY_VARIABLE}={cache_directory}", *arguments)


def require_correct_result(job: str, is_correct: bool) -> None:
    """Exit unless `is_correct`: the timing of a `job` that gave a wrong result is meaningless."""
    if not is_correct:
        raise SystemExit(f"{job}: the result is not the expected one, so its timing is invalid.")
