"""A file has one encoding, wherever its chunks end."""

import gzip
import json

import pytest

from clash_core.errors import InputError
from clash_core.io.tabular.labels_file import read_labels
from tests.support.samples import (
    ALPHA_SCORES,
    HEADER,
    R02,
    build_rows,
    get_load_error,
    get_names,
    load_upload,
    score_all_policies,
    to_csv,
)

MODEL = "modèle"
PADDING = "x" * 70_000  # longer than the first chunk


def build_table(suffix, notes, model=MODEL):
    """Return a verdict table of `model` as text in the format `suffix`. An unused column ends with `notes`."""
    rows = build_rows(model)
    notes = [""] * (len(rows) - len(notes)) + notes
    header = [*HEADER, "note"]
    rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    if suffix == "csv":
        return to_csv(rows, header)
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if suffix == "json":
        return json.dumps(records, indent=1, ensure_ascii=False)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.mark.parametrize("padding", ["", PADDING], ids=["one chunk", "two chunks"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_load_utf8_with_one_invalid_byte_reports_line_and_byte(suffix, padding):
    data = build_table(suffix, [padding, "", "INVALID"]).encode().replace(b"INVALID", b"caf\xe9")
    line = data[: data.index(b"caf\xe9")].count(b"\n") + 1
    error = get_load_error({f"v.{suffix}.gz": gzip.compress(data)})
    assert error.code == "mixed_encodings"
    assert error.location == f"v.{suffix}.gz, line {line}"
    assert "0xE9" in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_load_single_encoding_gives_one_run(suffix, encoding):
    collection = load_upload({f"v.{suffix}": build_table(suffix, [PADDING, "", "café"]).encode(encoding)})
    assert get_names(collection) == [MODEL]
    assert score_all_policies(collection) == ALPHA_SCORES


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_load_windows_1252_after_ascii_chunk_keeps_name(suffix):
    text = build_table(suffix, [PADDING], "ascii") + build_table(suffix, [])
    assert get_names(load_upload({f"v.{suffix}": text.encode("cp1252")})) == ["ascii", MODEL]


@pytest.mark.parametrize("padding", ["", PADDING], ids=["one chunk", "two chunks"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_load_utf8_after_windows_1252_reports_line(suffix, padding):
    head, _, tail = build_table(suffix, [padding, "", ""]).rpartition(MODEL)
    error = get_load_error({f"v.{suffix}": head.encode("cp1252") + (MODEL + tail).encode()})
    assert error.code == "mixed_encodings"
    assert error.location == f"v.{suffix}, line {head.count('\n') + 1}"


@pytest.mark.parametrize("note", ["„Maß“", "«\xa0café\xa0»", "“CAFÉ”"])
def test_load_windows_1252_with_accidental_utf8_character_gives_one_run(note):
    assert get_names(load_upload({"v.csv": build_table("csv", [note]).encode("cp1252")})) == [MODEL]


def test_read_labels_utf8_after_windows_1252_is_rejected():
    row = f"{R02},0,fair,Zoë\n"
    with pytest.raises(InputError) as raised:
        read_labels(b"task_id,check_index,label,reviewer\n" + row.encode("cp1252") + row.encode(), "labels.csv")
    assert raised.value.code == "mixed_encodings"


@pytest.mark.parametrize("layout", ["{line}{head}", "{head}{line}", "{head}\n{line}", "{tail}{line}"])
def test_load_json_lines_truncated_within_character_skips_one_line(layout):
    """In `layout`, `head` and `tail` are the two parts of `line`, split inside a two-byte UTF-8 character."""
    episode = {"task_id": R02, "model": MODEL, "metadata": {"check_results": [{"name": "a", "passed": True}]}}
    line = (json.dumps(episode, ensure_ascii=False) + "\n").encode().decode("latin-1")
    offset = line.index("\xc3") + 1
    tail = line[offset : line.index("\n") + 1]
    collection = load_upload({"v.jsonl": layout.format(line=line, head=line[:offset], tail=tail).encode("latin-1")})
    assert get_names(collection) == [MODEL]
    assert len(collection.load_report.unreadable_lines) == 1


def test_load_utf8_byte_order_mark_logs_no_warning(caplog):
    collection = load_upload({"verdicts.csv": to_csv(build_rows()).encode("utf-8-sig")})
    assert len(collection.runs) == 1
    assert caplog.records == []


@pytest.mark.parametrize("separator", [b"", b"\n"], ids=["same line", "next line"])
def test_load_json_lines_truncated_in_first_non_ascii_word_skips_one_line(separator):
    episode = {"task_id": R02, "model": "模型", "metadata": {"check_results": [{"name": "a", "passed": True}]}}
    line = json.dumps(episode, ensure_ascii=False).encode()
    collection = load_upload({"v.jsonl": line[: line.index("型".encode()) + 1] + separator + line})
    assert get_names(collection) == ["模型"]
    assert len(collection.load_report.unreadable_lines) == 1
