"""Small sample runs, their expected scores, and helpers that write, load and score test inputs."""

import csv
import io
import json
import os
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

import clash_core
from clash_core.cli import main
from clash_core.io.limits import ResourceCounter
from clash_core.io.sources import build_upload_sources
from clash_core.rendering.exports.verdict_export import iterate_verdict_csv
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import load_sources
from clash_core.runs.trajectories import read_episode
from clash_core.scoring.policy_names import POLICIES
from tests.support.browser import COMMAND

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
CASES = ROOT / "tests" / "cases"
RESULTS = SAMPLES / "harness" / "eval_results"
TASKS = SAMPLES / "harness" / "tasks"
# The harness directories of the two sample runs, whose models are "alpha-1" and "beta-2".
ALPHA = next(RESULTS.rglob("alpha_1")) / "r01"
BETA = next(RESULTS.rglob("beta_2")) / "r01"
IN_CI = bool(os.environ.get("CI"))

# The task ids of the four rounds in the sample runs.
R02 = "conflict_vlm_access_request_approval_v01_r02"
R04 = "conflict_vlm_access_request_approval_v01_r04"
V02 = "conflict_vlm_access_request_approval_v02_r04"
V03 = "conflict_vlm_access_request_approval_v03_r01"

# Passes and Mean Score of the two sample runs, under each of `POLICIES` in order.
ALPHA_SCORES = [(1, 0.7143), (2, 0.7768), (2, 0.75), (3, 0.8125), (3, 0.875), (3, 0.875)]
BETA_SCORES = [(1, 0.4643), (1, 0.4643), (1, 0.4583), (1, 0.4583), (1, 0.4583), (2, 0.5)]
HEADER = ["model", "task_id", "check_index", "role", "passed"]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
needs_release = pytest.mark.skipif(
    not os.environ.get("CLASH_RELEASE_DIR"), reason="set CLASH_RELEASE_DIR to a fetched release"
)


def read_episodes(directory=ALPHA):
    """Return the episode records in the harness `directory`."""
    return [json.loads(line) for path in sorted(directory.glob("*.jsonl")) for line in path.read_text().splitlines()]


def get_checks(episode):
    """Return the mutable list of check results in the harness record `episode`."""
    return episode["metadata"]["check_results"]


def get_loaded_steps(collection, name, task_id):
    """Return (action, stdout, stderr, exit code) of each step of `task_id` in the run `name` of `collection`."""
    (run,) = (run for run in collection.runs if run.name == name)
    return [
        (step.action, step.stdout, step.stderr, step.exit_code) for step in read_episode(collection, run, task_id).steps
    ]


def read_written_steps(directory, task_id):
    """Return the expected `get_loaded_steps` of the last episode of `task_id`, from the raw files in `directory`."""
    *_, last = (episode for episode in read_episodes(directory) if episode["task_id"] == task_id)
    return [(step["action"], step["stdout"], step["stderr"], step["exit_code"]) for step in last["trajectory"]]


def build_rows(model="alpha", names=False):
    """Return the verdicts of `ALPHA` as rows of `HEADER`, labelled `model`. `names` appends each check's name."""
    rows = []
    for episode in read_episodes():
        for index, check in enumerate(get_checks(episode)):
            row = [model, episode["task_id"], index, check["role"], check["passed"]]
            if names:
                row.append(check["name"])
            rows.append(row)
    return rows


def renumber_from_one(content):
    """Return the table rows `content` with each check index increased by 1."""
    return [[*row[:2], row[2] + 1, *row[3:]] for row in content]


def renumber_without_diagnostics(content):
    """Return the required checks of the table rows `content`, numbered from 0 in each round."""
    required_rows = [row for row in content if row[3] == "required"]
    return [
        [*row[:2], sum(other[1] == row[1] for other in required_rows[:index]), *row[3:]]
        for index, row in enumerate(required_rows)
    ]


def to_csv(table, header=HEADER, **dialect):
    """Return `header` and the rows of `table` as CSV text. `dialect` goes to `csv.writer`."""
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *table])
    return text.getvalue()


def to_json_lines(records):
    """Return `records` as JSON Lines text, with a final newline."""
    return "".join(json.dumps(record) + "\n" for record in records)


def read_files(directory, prefix=""):
    """Return the contents of the files under `directory`, by `prefix` plus relative path."""
    return {
        prefix + str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def to_zip(files):
    """Return a zip archive of `files`, given as text or bytes by name."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def write_files(directory, files):
    """Write `files` (text or bytes by relative path) under `directory`, and return `directory`."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def load_upload(files, onto=None, **options):
    """Return the `RunCollection` that results from uploading `files` into the collection `onto` (default: empty).

    `files` is a dict or pairs of file name and content, as text or bytes. `options` go to `load_sources`.
    """
    pairs = files.items() if isinstance(files, dict) else files
    uploads = [(name, content.encode() if isinstance(content, str) else content) for name, content in pairs]
    counter = ResourceCounter()
    sources = build_upload_sources(uploads, counter)
    return load_sources(sources, counter, **options)(onto or RunCollection())


def load_table(rows, header=HEADER):
    """Return the collection loaded from the CSV file of `header` and `rows`, and assert that it has no error."""
    collection = load_upload({"verdicts.csv": to_csv(rows, header)})
    assert not collection.load_report.errors
    return collection


def get_load_error(files):
    """Return the `Diagnostic` of the only load error that uploading `files` reports."""
    (error,) = load_upload(files).load_report.errors
    return error


def score_single_run(data, **options):
    """Return the only row of `clash_core.score(data, **options)`, as a dict."""
    (row,) = clash_core.score(data, **options).to_dict("records")
    return row


def score_all_policies(data, model=None):
    """Return (passed rounds, Mean Score) of `model`, or of the only run in `data`, under each of `POLICIES`."""
    frames = (clash_core.score(data, policy=name).set_index("model") for name in POLICIES)
    rows = (frame.loc[model] if model else frame.squeeze(axis=0) for frame in frames)
    return [(row["passed"], round(row["mean_score"], 4)) for row in rows]


def get_names(collection):
    """Return the name of each grading in `collection`."""
    return [grading.name for grading in collection.gradings]


def get_run_ids(collection, *names):
    """Return the ids of the runs in `collection` that `names` select."""
    return [run_id for name in names for run_id in collection.find_run_ids(name)]


def export_csv(collection):
    """Return the verdict table of `collection` as CSV bytes."""
    return b"".join(iterate_verdict_csv(collection))


def run_cli(*arguments, cwd=".", env=None, input=None, check=False):
    """Run `clash-audit` with `arguments` in this process, and return the result as `subprocess.run` would.

    `env` is added to the environment. Starting an interpreter would cost more than most commands do.
    """
    arguments = [str(argument) for argument in arguments]
    with chdir(cwd):
        result = CliRunner().invoke(main, arguments, input, env, catch_exceptions=False, prog_name="clash-audit")
    process = subprocess.CompletedProcess(
        arguments, result.exit_code, result.stdout_bytes.decode(), result.stderr_bytes.decode()
    )
    if check:
        process.check_returncode()
    return process


def run_cli_process(*arguments, **options):
    """Run `clash-audit` with `arguments` in a new process, and return the result of `subprocess.run(**options)`."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def run_cli_with_memory_limit(*arguments):
    """Return the result of the command `arguments`, run with 2 GB of address space."""
    resource = pytest.importorskip("resource")
    return run_cli_process(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)), timeout=120
    )


def run_cli_json(*arguments):
    """Return the parsed JSON output of `clash-audit` with `arguments`, which must succeed."""
    process = run_cli(*arguments, "--format", "json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
