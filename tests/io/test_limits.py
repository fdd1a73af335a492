"""Input that exceeds a limit is rejected with a clear error, in bounded time and memory."""

import gzip
import io
import json
import os
import tarfile
import tomllib
import zipfile

import pytest

import clash_core
from clash_core import InputError
from clash_core.io import limits
from clash_core.io.limits import MB
from tests.support.inputs import write_table
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    R02,
    ROOT,
    build_rows,
    get_names,
    linux_only,
    load_table,
    load_upload,
    read_files,
    run_cli_process,
    run_cli_with_memory_limit,
    score_all_policies,
    to_csv,
    to_json_lines,
    to_zip,
    write_files,
)


def build_gzip_bomb(start, chunk, repeat_count):
    """Return `start` and `repeat_count` copies of `chunk` as concatenated gzip members, which is fast to build."""
    return gzip.compress(start) + gzip.compress(chunk) * repeat_count


def build_tar_header(name, size, entry_type=tarfile.REGTYPE):
    """Return the header of a tar entry that declares `size` bytes, without its content."""
    entry = tarfile.TarInfo(name)
    entry.size = size
    entry.type = entry_type
    return entry.tobuf()


def build_zip_with_declared_size(declared_size, file_count):
    """Return a zip archive of `file_count` two-byte files, each of which declares `declared_size` unpacked bytes."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for number in range(file_count):
            archive.writestr(f"{number}.jsonl", "{}")
            archive.filelist[-1].file_size = declared_size
    return data.getvalue()


def build_nested_zip(depth):
    """Return a zipped verdict table, inside `depth` more zip archives."""
    return to_zip({"inner.zip": build_nested_zip(depth - 1)} if depth else {"v.csv": to_csv(build_rows())})


EPISODE_PREFIX = b'{"task_id": "t", "metadata": {}, "trajectory": '
# By file name: a function that builds the content, and the limit that the error must state.
OVERSIZED_FILES = {
    "line.jsonl.gz": (lambda: build_gzip_bomb(EPISODE_PREFIX + b'"', b"a" * MB, 3000), "128 MB"),
    "table.csv.gz": (lambda: build_gzip_bomb(b"task_id,passed\n", b"a" * MB, 3000), "128 MB"),
    "blank.jsonl.gz": (lambda: build_gzip_bomb(EPISODE_PREFIX + b"[]}\n", b"\n" * MB, 3000), "5,000,000 lines"),
    "rows.csv.gz": (lambda: build_gzip_bomb(b"task_id,passed\n", b"t,1\n" * (MB // 4), 12), "2,000,000 verdicts"),
    "garbage.jsonl.gz": (lambda: build_gzip_bomb(EPISODE_PREFIX + b"[]}\n", b"{oops\n" * 100_000, 30), "1,000 lines"),
    "values.json.gz": (lambda: build_gzip_bomb(b"[", b"[]," * MB, 40) + gzip.compress(b"[]]"), "8,000,000 values"),
    "deep.jsonl": (lambda: EPISODE_PREFIX + b"[" * 100_000 + b"]" * 100_000 + b"}", "900 levels"),
    "unpacked.zip": (lambda: build_zip_with_declared_size(1500 * MB, 3), "4 GB unpacked"),
    "unpacked.tar.gz": (
        lambda: build_gzip_bomb(build_tar_header("a.bin", 7000 * MB), b"\0" * MB, 7000),
        "4 GB unpacked",
    ),
    "header.tar.gz": (
        lambda: build_gzip_bomb(build_tar_header("a", 3000 * MB, tarfile.XHDTYPE), b"a" * MB, 3000),
        "header is too long",
    ),
    "files.zip": (lambda: build_zip_with_declared_size(2, 50_001), "50,000 files"),
    "directories.zip": (lambda: to_zip({"a/" * 60 + "v.csv": ""}), "40 levels"),
    "archives.zip": (lambda: build_nested_zip(5), "limit of 3"),
    "runs.csv": (lambda: to_csv([[n, R02, 0, "required", 1] for n in range(100_000)]), "500 runs"),
    "runs.jsonl": (
        lambda: to_json_lines({"task_id": R02, "metadata": {}, "model": str(n)} for n in range(100_000)),
        "500 runs",
    ),
}
# Each case needs its own process. The everyday suite runs one for each kind of container.
EVERYDAY_FILES = {"line.jsonl.gz", "deep.jsonl", "unpacked.zip", "unpacked.tar.gz"}


@linux_only
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in EVERYDAY_FILES else pytest.mark.slow) for name in OVERSIZED_FILES]
)
def test_score_oversized_input_reports_limit_within_2_gb(name, tmp_path):
    build_content, expected_limit = OVERSIZED_FILES[name]
    result = run_cli_with_memory_limit("score", write_files(tmp_path, {name: build_content()}) / name)
    assert result.returncode == 2
    assert expected_limit in result.stderr
    assert "Traceback" not in result.stderr


@linux_only
@pytest.mark.slow
def test_compare_21_full_runs_fits_in_2_gb(full_run, tmp_path):
    result = run_cli_with_memory_limit("compare", full_run, write_table(tmp_path / "table.csv", 20), "--format", "json")
    assert len(json.loads(result.stdout)["runs"]) == 21


def test_upload_past_collection_limit_is_rejected_until_runs_are_removed(monkeypatch):
    monkeypatch.setitem(limits.COLLECTION_LIMITS, "verdicts", 40)  # enough for one sample run, but not for two
    collection = load_table(build_rows("first"))
    second_run_files = {"more.csv": to_csv(build_rows("second"))}
    with pytest.raises(InputError) as raised:
        load_upload(second_run_files, collection)
    assert raised.value.code == "too_many_verdicts"
    emptied_collection = collection.remove_runs(collection.find_run_ids("first"))
    assert get_names(load_upload(second_run_files, emptied_collection)) == ["second"]


def test_load_nested_archives_over_total_directory_depth_reports_limit(tmp_path):
    """Each archive is within its own limit of 40 directory levels, but together they exceed 80."""
    directories = "a/" * 39
    middle = to_zip({f"{directories}inner.zip": build_nested_zip(0)})
    write_files(tmp_path, {"runs/outer.zip": to_zip({f"{directories}middle.zip": middle})})
    with pytest.raises(InputError) as raised:
        clash_core.load(tmp_path)
    assert "80 levels" in str(raised.value)


def test_load_directory_with_cyclic_and_broken_symlinks_scores_its_run(tmp_path):
    write_files(tmp_path, read_files(ALPHA, "run/"))
    for name, target in {"run/up": tmp_path, "run/self": "self", "run/gone.jsonl": "absent"}.items():
        (tmp_path / name).symlink_to(target)
    assert score_all_policies(clash_core.load(tmp_path)) == ALPHA_SCORES


def test_score_archive_with_path_traversal_writes_no_file(tmp_path):
    write_files(tmp_path, {"in/runs.zip": to_zip({"../../escaped.csv": to_csv(build_rows())})})
    result = run_cli_process("score", "runs.zip", cwd=tmp_path / "in", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert result.returncode == 0
    assert list(read_files(tmp_path)) == ["in/runs.zip"]


def test_streamlit_config_binds_loopback_limits_uploads_and_disables_telemetry_and_error_details():
    config = tomllib.loads((ROOT / ".streamlit/config.toml").read_text())
    assert config["server"]["address"] == "127.0.0.1"
    assert config["server"]["maxUploadSize"] * MB == limits.UPLOAD_BYTES
    assert config["browser"]["gatherUsageStats"] is False
    assert config["client"]["showErrorDetails"] == "none"
