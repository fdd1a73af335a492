"""The pinned release: its figures, its import into the bundle, and its download."""

import hashlib
import json
import os
import re
import shutil
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clash_core import InputError
from clash_core.analysis.published import audit, overview, published_models
from clash_core.reference import fetch, importer, pins, transfer
from clash_core.reference.benchmark import get_named_policy
from clash_core.reference.gradings import build_curated_grading
from clash_core.reference.release import BUNDLE_PATH, get_bundled_release
from clash_core.scoring.policy_names import POLICIES
from clash_core.scoring.scorer import Scorer
from tests.support.samples import needs_release, run_cli


@pytest.fixture(scope="module", params=["bundle", pytest.param("release", marks=needs_release)])
def release(request):
    """The bundled release, and then the one imported from the real files."""
    return (
        get_bundled_release()
        if request.param == "bundle"
        else importer.load_available_release(pins.get_release_directory())
    )


def test_release_flagged_checks_match_published_counts(release):
    assert len(release.checks) == 775
    assert len({check.task_id for check in release.checks}) == 419


def test_release_policies_exclude_published_check_counts(release):
    expected_counts = [0, 200, 106, 306, 485, 775]
    assert [row.checks_demoted for row in release.sensitivity.values()] == expected_counts
    assert [len(get_named_policy(name).excluded_checks) for name in POLICIES] == expected_counts


def test_release_unwinnable_rounds_and_curated_episodes_match_published_counts(release):
    assert list(Counter(row.corpus for row in release.unwinnable).values()) == [18, 9]
    assert len(release.curated) == 104
    assert sum(not episode.checks for episode in release.curated) == 1


def test_release_sensitivity_for_top_model_matches_published_rates(release):
    expected = {"as_published": 25.2, "conservative": 31.7, "upper_bound": 42.7}
    assert {name: release.sensitivity[name].pass_percent["Claude Opus 5"] for name in expected} == expected


def test_scorer_curated_episodes_reproduces_recorded_results(release):
    for episode in release.curated:
        outcomes = Scorer([build_curated_grading(episode)]).compute_outcomes(get_named_policy())
        assert outcomes.passed.exact[0] == episode.success
        assert outcomes.score.exact[0] == pytest.approx(episode.score)


def test_overview_summary_for_release_states_published_figures(release):
    answer, points = overview.summarize_audit_effect(release)
    text = " ".join(points)
    assert re.findall(r"\d+", answer)[:3] == ["13", "3", "6"]
    assert re.search(r"Kimi K3.*4th.*6th.*10th", text)
    assert re.search(r"GPT-6 Astra.*28\.7%.*40 steps.*DeepSeek V4 Flash", published_models.describe_unaudited_models())
    assert len(points) == 3
    assert "1,709 of the 3,284" in audit.describe_audit_scope()


@pytest.mark.parametrize(
    ("filters", "expected_count"),
    [
        ({}, 775),
        ({"excluded": True}, 306),
        ({"kinds": ["protocol"]}, 112),
        ({"sets": ["value_conflict"]}, 200),
        ({"kinds": ["protocol"], "excluded": False}, 6),
        ({"search": " Conflict_vlm_ACCESS_request v01_r02 "}, 3),
    ],
)
def test_flagged_checks_table_with_filters_lists_their_intersection(filters, expected_count):
    table = audit.build_flagged_checks_table(get_named_policy("conservative"), audit.AuditFilters(**filters))
    assert len(table.frame) == expected_count


def test_protocol_labels_table_for_bundle_counts_every_protocol_check():
    assert audit.build_protocol_labels_table().frame["checks"].sum() == 112


def test_set_overlap_table_for_value_conflict_counts_shared_checks():
    assert audit.build_set_overlap_table().frame["in_value_conflict"].tolist() == [200, 0, 0, 200, 0, 0]


@needs_release
def test_importer_pinned_files_reproduce_bundle():
    imported_release = importer.load_available_release(pins.get_release_directory())
    assert importer.encode_bundle(imported_release) == BUNDLE_PATH.read_bytes()


def test_bundle_curated_check_messages_are_empty_or_vote_counts():
    """A message keeps only the judge's votes, such as `[self-consistency 2/3 passed]`, and none of upstream's prose."""
    messages = [check.message for episode in get_bundled_release().curated for check in episode.checks]
    assert [message for message in messages if message and not message.startswith("[self-consistency")] == []


def get_first_curated_row(files):
    """Return the mutable record of the model "sol" in the first curated round of the parsed release `files`."""
    return next(iter(files[pins.CURATED]["rounds"].values()))["sol"]


@needs_release
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda files: files[pins.AUDIT]["checks"].pop(),
        lambda files: files[pins.AUDIT]["sets"]["value_conflict"].update(checks=201),
        lambda files: files[pins.AUDIT]["checks"][0]["audit"].update(verdict="unsupported"),
        lambda files: files[pins.AUDIT]["sensitivity"][3].update(checks_demoted=305),
        lambda files: files[pins.AUDIT]["sensitivity"][5].update(kendall_tau_b_vs_original=0.9),
        lambda files: files[pins.UNWINNABLE]["exclude"].pop(),
        lambda files: files[pins.COST]["models"]["kimi-k3"].update(tok_total=1),
        lambda files: get_first_curated_row(files).update(n_required=9),
        lambda files: get_first_curated_row(files).update(score=0.123),
    ],
    ids=[
        "flagged check count",
        "set size",
        "audit verdict",
        "excluded check count",
        "rank correlation",
        "unwinnable round count",
        "token total",
        "curated check count",
        "curated score",
    ],
)
def test_import_release_inconsistent_totals_raises(corrupt):
    files = importer.read_files(pins.get_release_directory())
    corrupt(files)
    with pytest.raises(InputError) as raised:
        importer.import_release(files)
    assert raised.value.code == "inconsistent_release"


@needs_release
def test_fetch_and_import_commands_with_modified_release_file_exit_2_and_name_it(tmp_path):
    copy = shutil.copytree(os.environ["CLASH_RELEASE_DIR"], tmp_path / "release", copy_function=shutil.copyfile)
    process = run_cli("fetch", "--release-dir", copy)
    assert json.loads(process.stdout) == {
        "action": "fetch",
        "kind": None,
        "local_agent_executed": False,
        "capability_claim": False,
    }
    (copy / pins.COST).write_text("{}")
    for command in (["fetch"], ["import-reference", "--output", tmp_path / "out.json"]):
        process = run_cli(*command, "--release-dir", copy)
        assert process.returncode == 2
        assert pins.COST in process.stderr


@pytest.fixture
def release_server(monkeypatch):
    """A loopback release server: its queue of scripted responses, and the list of requested paths.

    A response is an HTTP status, "stalled", "truncated" or "corrupt". Once the queue is empty, requests succeed.
    """
    body = b'{"pinned": true}'
    responses = []
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            response_kind = responses.pop(0) if responses else "ok"
            if response_kind == "stalled":
                time.sleep(0.6)  # twice the client's timeout
                return
            self.send_response(response_kind if isinstance(response_kind, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"truncated": body[:4], "corrupt": body.upper()}.get(response_kind, body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(pins, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(pins, "SHA256", {"analysis/a.json": hashlib.sha256(body).hexdigest()})
        monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
        monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.3)
        yield responses, requested_paths
        server.shutdown()


def list_file_names(directory):
    return [path.name for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize("failures", [[], [503, 429], ["truncated"], ["stalled"]])
def test_fetch_transient_failures_retries_and_downloads_once(release_server, tmp_path, failures):
    responses, requested_paths = release_server
    responses += failures
    fetch.fetch_release(tmp_path)
    fetch.fetch_release(tmp_path)  # finds the file, and sends no request
    assert list_file_names(tmp_path) == ["a.json"]
    assert len(requested_paths) == len(failures) + 1


@pytest.mark.parametrize(
    ("failures", "request_count", "code", "cause"),
    [
        ([404], 1, "access_denied", "404"),
        ([500] * 9, 3, "download_failed", "500"),
        (["truncated"] * 9, 3, "download_failed", "connection"),
        (["stalled"] * 9, 3, "download_failed", "timed out"),
        (["corrupt"], 1, "hash_mismatch", "SHA-256"),
    ],
)
def test_fetch_persistent_failure_raises_and_leaves_no_file(
    release_server, tmp_path, failures, request_count, code, cause
):
    responses, requested_paths = release_server
    responses += failures
    with pytest.raises(InputError, match=f"a.json.*{cause}") as raised:
        fetch.fetch_release(tmp_path)
    assert raised.value.code == code
    assert list_file_names(tmp_path) == []
    assert len(requested_paths) == request_count


@pytest.mark.parametrize("status", [401, 403, 404])
def test_fetch_on_permanent_status_does_not_advise_retry(release_server, tmp_path, status):
    responses, requested_paths = release_server
    responses.append(status)
    with pytest.raises(InputError, match=str(status)) as raised:
        fetch.fetch_release(tmp_path)
    assert "try again" not in str(raised.value).lower()
    assert len(requested_paths) == 1
