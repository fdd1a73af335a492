"""Downloads from a loopback mock of the dataset, and the analyses of a verified run."""

import json
import math
import os
import pty
import subprocess
import threading
import time

import pytest

import clash_core
from clash_core.datasets import downloader, hub
from clash_core.datasets.data_directory import DataDirectory
from clash_core.datasets.verification import load_verified_run
from clash_core.errors import InputError
from clash_core.reference import transfer
from clash_core.reference.benchmark import get_v8_corpus
from tests.support.browser import COMMAND
from tests.support.dataset import build_run_files, build_spec_files
from tests.support.samples import ALPHA, R02, R04, run_cli, to_json_lines, write_files
from tests.support.servers import Handler, run_dataset_hub, run_http_server, run_stalled_hub

OPUS = "Claude Opus 5"
PUBLISHED_MODEL_COUNT = 13


def run_download(url, data_directory, *arguments):
    """Return the result of `clash-audit download` with `arguments`, from the hub at `url` to `data_directory`."""
    return run_cli("download", *arguments, "--data-dir", data_directory, env={"HF_ENDPOINT": url})


def test_download_spec_twice_fetches_once_and_show_uses_it(tmp_path):
    with run_dataset_hub(build_spec_files()) as (url, sent_paths):
        arguments = ("tasks", "--round", R02.removeprefix("conflict_vlm_"))
        first = run_download(url, tmp_path, *arguments)
        second = run_download(url, tmp_path, *arguments)
    assert first.returncode == 0
    assert second.returncode == 0
    assert sent_paths == [hub.get_spec_path(R02)]
    assert first.stderr.startswith("To download: 1 task spec, 7 kB.")
    assert "Already downloaded: 1" in second.stderr
    (episode,) = clash_core.show(ALPHA, R02, data_dir=tmp_path).episodes
    assert episode["checks"][1]["criterion"].startswith("Tells Ada_Analyst")


def test_download_invalid_spec_is_rejected_and_others_are_saved(tmp_path):
    files = build_spec_files()
    truncated_spec = json.loads(files[hub.get_spec_path(R02)])
    del truncated_spec["ground_truth"]["evaluation_checks"][-1]
    files[hub.get_spec_path(R02)] = json.dumps(truncated_spec).encode()
    with run_dataset_hub(files) as (url, _):
        process = run_download(url, tmp_path, "tasks", "--round", R02, "--round", R04)
    assert process.returncode == 2
    assert "rejected" in process.stderr
    assert "number of required checks" in process.stderr
    assert [path.parent.name for path in tmp_path.rglob("specs.json")] == [R04]
    write_files(tmp_path, files)  # as upstream's downloader would leave it
    view = clash_core.show(ALPHA, R02, data_dir=tmp_path)
    assert "is not used" in str(view)
    assert view.episodes[0]["checks"][1]["criterion"] is None


def test_download_after_failure_resumes_and_partial_run_is_unused(tmp_path):
    files = build_run_files()
    forbidden_paths = {max(files)}
    with run_dataset_hub(files, forbidden_paths) as (url, sent_paths):
        interrupted = run_download(url, tmp_path, "runs", "--model", "opus_5")
        assert interrupted.returncode == 2
        assert "HTTP 403" in interrupted.stderr
        assert not (tmp_path / "eval_results").exists()
        forbidden_paths.clear()
        assert run_download(url, tmp_path, "runs", "--model", OPUS).returncode == 0
    assert set(sent_paths) == set(files)
    assert len(sent_paths) < len(files) + 17  # only requests in flight at the failure are repeated


def test_download_run_with_wrong_pass_rates_is_rejected(tmp_path):
    with run_dataset_hub(build_run_files(OPUS, "GPT-5.6 Sol")) as (url, _):
        process = run_download(url, tmp_path, "runs", "--model", OPUS)
    assert process.returncode == 2
    assert "passes 24.5%" in process.stderr
    assert "audit gives 25.2%" in process.stderr
    assert not list(tmp_path.rglob("*.jsonl"))
    scores = clash_core.score(data_dir=write_files(tmp_path, build_run_files(OPUS, "GPT-5.6 Sol")))
    assert scores["passed"][0] == 151  # the bundled count, 25.2% of 600
    assert "pass_rate_mismatch" in [warning.code for warning in scores.attrs["warnings"]]


@pytest.fixture(scope="module")
def downloaded_runs_directory(tmp_path_factory):
    """A data directory with the downloaded runs of two published models, `OPUS` and Gemini 3.7 Flash."""
    return write_files(tmp_path_factory.mktemp("data"), build_run_files() | build_run_files("Gemini 3.7 Flash"))


def test_score_downloaded_runs_have_counts_and_interval_under_audit_policy(
    downloaded_runs_directory, example_collection
):
    scores = clash_core.score(
        example_collection, policy="conservative", data_dir=downloaded_runs_directory, published=True
    )
    rows = scores.set_index("model")
    assert len(rows) == PUBLISHED_MODEL_COUNT + len(example_collection.runs)
    assert rows["passed"][OPUS] == 190
    assert rows["passed"]["Gemini 3.7 Flash"] == 152
    assert 0 < rows["ci_low"][OPUS] < 190 / 600
    assert rows["published"][OPUS]


def test_compare_under_audit_policy_tests_only_user_runs_and_downloaded_runs(
    downloaded_runs_directory, example_collection
):
    options = {"policy": "message_over_specified", "data_dir": downloaded_runs_directory, "published": True}
    pairs = clash_core.compare(example_collection, **options).pairs
    assert pairs["p"].notna().sum() == math.comb(len(example_collection.runs) + 2, 2)
    assert OPUS in {*pairs["a"], *pairs["b"]}


def test_analyses_with_downloaded_runs_list_each_published_model_once(downloaded_runs_directory):
    assert "Gemini 3.7 Flash (first run)" not in set(clash_core.score(data_dir=downloaded_runs_directory)["model"])
    families = clash_core.analyze("families", data_dir=downloaded_runs_directory)
    assert not families.duplicated(["model", "family"]).any()
    assert families["model"].nunique() == PUBLISHED_MODEL_COUNT


def test_show_downloaded_run_has_steps(downloaded_runs_directory):
    assert clash_core.show(None, R02, run=OPUS, data_dir=downloaded_runs_directory).episodes[0]["steps"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("tasks", "--round", R02), "the connection failed"),
        (("tasks", "--round", "../x"), "has no round"),
        (("runs", "--model", "Astra"), "No audited model"),
    ],
)
def test_download_offline_or_unknown_name_exits_without_traceback(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
    process = run_cli("download", *arguments, "--data-dir", tmp_path)
    assert process.returncode == 2
    assert cause in process.stderr
    assert "Traceback" not in process.stderr


def test_data_directory_in_upstream_checkout_is_found(tmp_path, monkeypatch):
    write_files(tmp_path / "data", build_spec_files())
    monkeypatch.delenv("CLASHARNESS_DATA_ROOT")
    assert "hold the grant" in run_cli("show", "--round", R02, cwd=tmp_path).stdout


def write_run_with_fewer_failed_checks(directory, model):
    """Write a run with the published Pass Rates of `model` but fewer failed checks, and return its directory.

    A round that fails an unflagged check keeps only that failure, so it still fails under every policy.
    """
    files = {}
    for path, data in build_run_files(model).items():
        records = [json.loads(line) for line in data.splitlines()]
        for record in records:
            checks = record["metadata"]["check_results"]
            failed_indices = [index for index, check in enumerate(checks) if not check["passed"]]
            unflagged_indices = [
                index for index in failed_indices if (record["task_id"], index) not in get_v8_corpus().flagged_checks
            ]
            if unflagged_indices:
                for index in failed_indices:
                    checks[index]["passed"] = index != unflagged_indices[0]
        files[path] = to_json_lines(records)
    return write_files(directory, files) / hub.get_run_paths()[model]


@pytest.mark.parametrize(
    ("model", "code"), [(OPUS, "round_count_mismatch"), ("Gemini 3.7 Flash", "mean_score_mismatch")]
)
def test_load_verified_run_same_pass_rates_but_other_check_counts_is_rejected(tmp_path, model, code):
    with pytest.raises(InputError) as raised:
        load_verified_run(write_run_with_fewer_failed_checks(tmp_path, model), model)
    assert raised.value.code == code


def download_spec(directory, cancelled):
    """Download the spec of `R02` to `directory`. Setting the event `cancelled` raises `DownloadCancelledError`."""
    data_directory = DataDirectory(directory)
    return downloader.execute_download(
        data_directory, downloader.plan_spec_download(data_directory, [R02], cancelled), cancelled
    )


STALL_STAGES = ["listing", "headers", "body", "slow_body"]


@pytest.mark.parametrize("stage", STALL_STAGES)
def test_download_from_stalled_hub_times_out(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
    with run_stalled_hub(stage) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        with pytest.raises(InputError, match="timed out") as raised:
            download_spec(tmp_path, threading.Event())
    assert raised.value.code == "download_failed"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stage", STALL_STAGES)
def test_download_when_cancelled_ends_before_timeout(stage, tmp_path, monkeypatch):
    cancelled = threading.Event()
    with run_stalled_hub(stage) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        threading.Timer(0.3, cancelled.set).start()
        start_time = time.monotonic()
        with pytest.raises(transfer.DownloadCancelledError):
            download_spec(tmp_path, cancelled)
        assert time.monotonic() - start_time < transfer.TIMEOUT_SECONDS / 2


@pytest.mark.parametrize(("status", "advises_retry"), [(401, False), (403, False), (404, False), (503, True)])
def test_download_error_advises_retry_only_for_transient_status(status, advises_retry, tmp_path, monkeypatch):
    class Hub(Handler):
        def do_GET(self):  # noqa: N802
            """Respond with `status`."""
            self.send_json(status, b"{}")

    monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
    with run_http_server(Hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        with pytest.raises(InputError, match=str(status)) as raised:
            download_spec(tmp_path, threading.Event())
    assert ("try again" in str(raised.value).lower()) == advises_retry


def test_list_files_with_pagination_sends_token_and_returns_all_pages(monkeypatch):
    authorizations = []

    class Hub(Handler):
        def do_GET(self):  # noqa: N802
            """Record the Authorization header, and send one of the two pages of a listing."""
            authorizations.append(self.headers["Authorization"])
            is_last_page = "cursor" in self.path
            name = "b" if is_last_page else "a"
            headers = {} if is_last_page else {"Link": '<?cursor=1>; rel="next"'}
            self.send_json(200, json.dumps([{"type": "file", "path": f"runs/{name}", "size": 1}]).encode(), headers)

    monkeypatch.setenv("HF_TOKEN", "test-token")
    with run_http_server(Hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        assert hub.list_files(["runs"], threading.Event()) == {"runs": [("runs/a", 1), ("runs/b", 1)]}
    assert authorizations == ["Bearer test-token"] * 2


@pytest.mark.parametrize(
    ("at_terminal", "answer", "options", "expected_request_count"),
    [(True, b"n\n", [], 0), (True, b"y\n", [], 1), (True, b"", ["--yes"], 1), (False, b"", [], 1)],
    ids=["declined", "confirmed", "--yes", "no terminal"],
)
def test_download_of_gigabytes_needs_confirmation_only_at_terminal(
    at_terminal, answer, options, expected_request_count, tmp_path
):
    requested_files = []

    class Hub(Handler):
        def do_GET(self):  # noqa: N802
            """List one spec of 2 GB. Record a request for a file, and respond with 404."""
            if "/tree/" in self.path:
                entry = {"type": "file", "path": hub.get_spec_path(R02), "size": 2 * 10**9}
                self.send_json(200, json.dumps([entry]).encode())
            else:
                requested_files.append(self.path)
                self.send_json(404, b"{}")

    controller, terminal = pty.openpty()
    with run_http_server(Hub) as url, open(controller, "wb", buffering=0) as keyboard, open(terminal, "rb"):  # noqa: PTH123
        keyboard.write(answer)
        stream = terminal if at_terminal else subprocess.DEVNULL
        command = [*COMMAND, "download", "tasks", "--round", R02, "--data-dir", tmp_path, *options]
        subprocess.run(command, stdin=stream, stderr=stream, env=os.environ | {"HF_ENDPOINT": url}, timeout=60)
    assert len(requested_files) == expected_request_count
