"""The commands whose numbers are pinned, and how their JSON is reduced to those numbers.

After an intended change to a number, run `python -m tests.golden.cases` and review the diff of `expected.json`.
"""

import json
import zlib
from itertools import cycle, product
from pathlib import Path

from click.testing import CliRunner

from clash_core.cli import main

EXPECTED_PATH = Path(__file__).parent / "expected.json"
_TESTS_DIRECTORY = Path(__file__).parents[1]

_POLICIES = ("as_published", "value_conflict", "unrequested_protocol", "conservative", "broad", "upper_bound")
_METHODS = ("clustered", "paper")
_TOPICS = (
    *("failures", "families", "checks", "stops", "domains", "bands", "suspects"),
    *("judges", "effort", "cost", "lift", "resolve", "categories"),
)
# The first two inputs of each scenario are the pair that `gate` and `compare --pair` take.
_SCENARIOS = {
    "complete": ("alpha", "beta", "alpha-repeat", "beta-low", "alpha-second-judge"),
    "partial": ("alpha", "gamma-partial"),
    "undecided": ("alpha", "gamma-undecided"),
    "non-v8": ("alpha-other-corpus", "gamma-other-corpus"),
}
# Text columns that programs match on. All other text is prose, and may be reworded.
_IDENTIFIER_KEYS = frozenset(
    {"task_id", "base_model", "policy", "cause", "family", "outcome", "audit_fit", "corpus", "band", "domain"}
    | {"ending", "metric", "role", "surface", "conclusion", "before", "after", "graded_by", "category", "method"}
)


def build_cases():
    """Return the arguments of each case by its name. `@NAME` stands for an input file."""
    commands = []
    for files in _SCENARIOS.values():
        commands += _build_scenario_commands([f"@{name}" for name in files])
    harness = "samples/harness/eval_results"
    commands += [
        "score --published",
        "compare",
        "compare --method paper",
        "table",
        *(f"analyze {topic}" for topic in _TOPICS),
        f"analyze cost {harness} --price alpha-1=1.25,10 --price beta-2=3,15,0.3,3.75",
        f"show {harness} samples/harness/tasks --round access_request_approval_v01_r02 --policy conservative",
        f"show {harness} --search approval",
        "check-task samples/harness/tasks",
        "labels released/labels-v1.csv",
        "score released/verdicts-v1.csv --policy released/policy-v1.json",
        "score released/verdicts-v1.csv --policy released/policy-v2.json",
    ]
    return {command: command.split() for command in commands}


def _build_scenario_commands(files):
    """Return the command lines to pin for the inputs `files`, each written as `@NAME`."""
    paths = " ".join(files)
    pair = " ".join(name[1:].partition("-")[0] for name in files[:2])
    # Two files are repeats only on request.
    grouped_paths = f"{paths} --group alpha=alpha --group alpha=alpha-repeat" if "@alpha-repeat" in files else paths
    options = [f"--policy {policy} --method {method}" for policy, method in product(_POLICIES, _METHODS)]
    commands = [f"{command} {paths} {option}" for command in ("score", "compare") for option in options]
    commands += [f"gate {files[1]} --baseline {files[0]} --policy {policy}" for policy in _POLICIES]
    commands += [f"score {paths} --policy conservative --table {key}" for key in ("flips", "policies", "rerun")]
    commands += [f"score {paths} --table {key}" for key in ("standing", "so_far")]
    commands += [f"score {grouped_paths} --missing fail --without-unwinnable --average-repeats --published"]
    commands += [f"compare {paths} --metric mean_score", f"compare {paths} --table policy_agreement"]
    # These run as published, and under the other policies and methods in rotation.
    rotating = [f"table {grouped_paths}", f"compare {files[0]} {files[1]} --pair {pair}"]
    rotating += [f"analyze {topic} {paths}" for topic in _TOPICS]
    start = zlib.crc32(paths.encode()) % len(options)
    rotation = cycle(options[start:] + options[:start])
    for command in rotating:
        commands += [command, f"{command} {next(rotation)}", f"{command} {next(rotation)}"]
    return commands


def run_case(arguments):
    """Run the command `arguments`, and return its exit code and a summary of its JSON values by dotted path."""
    result = CliRunner().invoke(main, [*map(_resolve_path, arguments), "--format", "json"])
    values_by_path = {}
    _collect_values(json.loads(result.stdout or "{}"), "", values_by_path)
    return {"exit_code": result.exit_code} | {
        path: _summarize_values(path, values) for path, values in values_by_path.items()
    }


def _resolve_path(argument):
    """Return `argument` as an absolute path if it is `@NAME` or a path under `tests/`, and otherwise unchanged."""
    if argument.startswith("@"):
        return str(_TESTS_DIRECTORY / "golden" / "inputs" / f"{argument[1:]}.csv.gz")
    return str(_TESTS_DIRECTORY / argument) if "/" in argument else argument


def _collect_values(value, path, values_by_path):
    """Append each scalar in the JSON `value` to `values_by_path`, under `path` plus its dotted keys.

    The items of a list share a path. Warnings, notes and the version are omitted.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in ("warnings", "notes", "version"):
                _collect_values(item, f"{path}.{key}".lstrip("."), values_by_path)
    elif isinstance(value, list):
        for item in value:
            _collect_values(item, path, values_by_path)
    else:
        values_by_path.setdefault(path, []).append(value)


def _summarize_values(path, values):
    """Return the only one of `values`, a checksum of several, or "text" if `path` holds prose. Numbers are rounded."""
    if any(isinstance(value, str) for value in values) and path.rpartition(".")[2] not in _IDENTIFIER_KEYS:
        return "text"
    # The offset keeps short fractions away from a rounding boundary, where the last bit would decide.
    rounded = [round(value + 1.234e-8, 6) if isinstance(value, int | float) else value for value in values]
    return rounded[0] if len(rounded) == 1 else f"{zlib.crc32(json.dumps(rounded).encode()):08x}"


if __name__ == "__main__":
    lines = [
        f"{json.dumps(name)}:{json.dumps(run_case(case), separators=',:')}" for name, case in build_cases().items()
    ]
    EXPECTED_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
