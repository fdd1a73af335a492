"""Concatenated, appended or manually edited files lose and gain no row, line or sheet without a diagnostic."""

import bz2
import csv
import errno
import io
import json
import lzma
import os
import tarfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clash_core
from clash_core import InputError
from clash_core.io import decoding, limits
from tests.support.runs import build_verdict_rows
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    CASES,
    HEADER,
    R02,
    R04,
    build_rows,
    get_load_error,
    get_names,
    load_table,
    load_upload,
    read_episodes,
    read_files,
    score_all_policies,
    score_single_run,
    to_csv,
    to_json_lines,
    write_files,
)
from tests.support.table_formats import ALPHA_CSV, ALPHA_FRAME, build_workbook

CASE_DIRECTORY = CASES / "files"
ALPHA_JSON_LINES = to_json_lines(read_episodes())


def count_passes(data):
    """Return [passed, rounds] for each run in `data`."""
    return clash_core.score(data)[["passed", "rounds"]].to_numpy().tolist()


def get_skipped_locations(collection):
    """Return the location of each file or sheet that loading `collection` skipped."""
    return [skipped.location for skipped in collection.load_report.skipped_files]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("second-header.csv", [[0, 1], [0, 1]]),
        ("second-sheet.xlsx", [[1, 4], [1, 2]]),
        ("spare-sheet.xlsx", [[0, 1]]),
        ("inch-mark.csv", [[4, 4]]),
        ("torn-line", [[1, 2]]),
        ("beside-rejudge", [[4, 4]]),
        *(
            (f"ordinary/{path.name}", [[1, 4]])
            for path in sorted((CASE_DIRECTORY / "ordinary").iterdir())
            if path.stem != "wide"
        ),
    ],
)
def test_load_case_file_gives_expected_pass_count(name, expected):
    assert count_passes(CASE_DIRECTORY / name) == expected


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("stray-quotes.tsv", "load_failed", "stray-quotes.tsv, line 8 "),
        ("ordinary/wide.csv", "load_failed", "melt"),
        ("sparse-panel.csv.gz", "matrix_too_large", "500 runs on 20,000"),
    ],
)
def test_load_invalid_case_file_reports_cause(name, code, expected):
    with pytest.raises(InputError, match=expected) as raised:
        clash_core.load(CASE_DIRECTORY / name)
    assert raised.value.code == code


def test_load_report_sheet_without_rows_is_skipped():
    report = clash_core.load(CASE_DIRECTORY / "spare-sheet.xlsx").load_report
    (skipped,) = [skipped for skipped in report.skipped_files if skipped.location.endswith("sheet Agent B")]
    assert skipped.code == "no_rows"
    assert skipped.location in " ".join(report.lines())


def test_load_report_file_of_steps_without_verdicts_is_skipped():
    collection = clash_core.load([CASE_DIRECTORY / "renamed-steps.jsonl", ALPHA])
    assert len(collection.runs) == 1
    assert str(CASE_DIRECTORY / "renamed-steps.jsonl") in get_skipped_locations(collection)


def test_load_workbook_invalid_sheet_keeps_other_sheets():
    data = build_workbook(Data=[HEADER, *build_rows()], Notes=[["to do"]], Bad=[HEADER, ["m", R02, 0, "", "huh"]])
    collection = load_upload({"b.xlsx": data})
    assert get_names(collection) == ["alpha"]
    assert "b.xlsx, sheet Notes" in get_skipped_locations(collection)
    assert collection.load_report.errors[0].location == "b.xlsx, sheet Bad, row 2"


def test_load_report_files_with_one_skip_code_share_a_line():
    report = load_upload({"d/v.csv": ALPHA_CSV, "d/a.md": "x", "d/b.py": "x", "d/empty.csv": ""}).load_report
    assert [skipped.code for skipped in report.skipped_files] == ["prose_or_code", "prose_or_code", "empty_file"]
    (line,) = [line for line in report.lines() if "d/a.md" in line]
    assert "d/b.py" in line


HALF_ROW_COUNT = len(ALPHA_FRAME) // 2
FIRST_HALF = ALPHA_FRAME[:HALF_ROW_COUNT]
SECOND_HALF = ALPHA_FRAME[HALF_ROW_COUNT:]
IRREGULAR_FILES = {
    "reordered.csv": FIRST_HALF.to_csv(index=False) + SECOND_HALF[HEADER[::-1]].to_csv(index=False),
    "wider.csv": FIRST_HALF.to_csv(index=False) + SECOND_HALF.assign(note="x").to_csv(),
    "narrower.csv": FIRST_HALF.assign(note="x", more="y").to_csv() + SECOND_HALF.to_csv(index=False),
    "respelled.csv": FIRST_HALF.to_csv(index=False)
    + SECOND_HALF.rename(columns={"passed": "Result", "task_id": "Task"}).to_csv(),
    "byte_order_marks.csv": b"".join(
        part.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig") for part in (FIRST_HALF, SECOND_HALF)
    ),
    "titles.csv": "".join(
        f"Part {index}\n\n{part.to_csv(index=False)}" for index, part in enumerate((FIRST_HALF, SECOND_HALF))
    ),
    "total.csv": ALPHA_CSV + ",Total,,,19\r\nAverage,,,,0.79\r\n,checked,,,\r\n",
    "words_of_a_header.csv": ALPHA_FRAME.assign(
        kind="task", passed=ALPHA_FRAME["passed"].map({True: "pass", False: "fail"})
    ).to_csv(),
    "reordered.xlsx": build_workbook(
        Data=[
            HEADER,
            *build_rows()[:HALF_ROW_COUNT],
            [],
            HEADER[::-1],
            *(row[::-1] for row in build_rows()[HALF_ROW_COUNT:]),
        ]
    ),
    "arrays.json": FIRST_HALF.to_json(orient="records") + "\n" + SECOND_HALF.to_json(orient="records"),
    "no_line_end.jsonl": FIRST_HALF.to_json(orient="records", lines=True).rstrip()
    + SECOND_HALF.to_json(orient="records", lines=True),
    "one_line/alpha.jsonl": ALPHA_JSON_LINES.replace("}\n", "}"),
    "pretty/alpha.json": "".join(json.dumps(item, indent=2) for item in read_episodes()),
    "byte_order_marks/alpha.jsonl": b"".join(to_json_lines([item]).encode("utf-8-sig") for item in read_episodes()),
    "truncated_twice/alpha.jsonl": ALPHA_JSON_LINES[:300] + ALPHA_JSON_LINES[:2000] + ALPHA_JSON_LINES,
    "appended_steps/alpha.jsonl": ALPHA_JSON_LINES + (CASE_DIRECTORY / "renamed-steps.jsonl").read_text(),
    "stray_record/alpha.jsonl": ALPHA_JSON_LINES + to_json_lines([{"task_id": R04, "note": "look at this one"}]),
    "alpha.jsonl.xz": lzma.compress(ALPHA_JSON_LINES[:500].encode()) + lzma.compress(ALPHA_JSON_LINES[500:].encode()),
    "alpha.jsonl.bz2": bz2.compress(ALPHA_JSON_LINES.encode()),
    "table.csv.zst": pa.compress(ALPHA_CSV.encode(), "zstd", asbytes=True),
    "episodes/alpha.parquet": pd.DataFrame(read_episodes()).to_parquet(),
    "directory/verdicts.dat": ALPHA_CSV,
    "directory/verdicts": ALPHA_FRAME.to_json(orient="records", lines=True),
    **{
        f"{new}.csv": ALPHA_FRAME.rename(columns={old: new}).to_csv(index=False)
        for old, new in [
            ("task_id", "round"),
            ("task_id", "id"),
            ("check_index", "idx"),
            ("passed", "outcome"),
            ("model", "agent"),
        ]
    },
}


@pytest.mark.parametrize("name", IRREGULAR_FILES)
def test_load_concatenated_compressed_or_edited_file_gives_alpha_scores(name):
    collection = load_upload({name: IRREGULAR_FILES[name]})
    assert score_all_policies(collection, "alpha") == ALPHA_SCORES
    assert len(collection.runs) == 1
    assert collection.load_report.errors == []


def test_load_report_summary_rows_are_listed_as_ignored():
    report = load_upload({"total.csv": IRREGULAR_FILES["total.csv"]}).load_report
    assert report.ignored_rows == [f"total.csv, line {number}" for number in (26, 27, 28)]
    assert report.ignored_rows[0] in " ".join(report.lines())


def test_load_report_record_that_is_not_an_episode_is_listed():
    report = load_upload({"alpha.jsonl": IRREGULAR_FILES["stray_record/alpha.jsonl"]}).load_report
    assert "alpha.jsonl, line 5" in " ".join(report.lines())


def test_load_round_level_table_does_not_count_summary_rows_as_rounds():
    rows = [[R02, 1], [R04, 0], ["Total", 1], ["Notes", ""]]
    assert count_passes(load_table(rows, ["task_id", "passed"])) == [[1, 2]]


@pytest.mark.parametrize(
    ("name", "content", "code", "expected"),
    [
        ("v.csv", ALPHA_CSV + to_csv(build_rows("b"), delimiter=";"), "mixed_separators", "line 26"),
        ("v.csv", ALPHA_CSV + to_csv(build_rows("b"), [*HEADER[:4], "grade"]), "missing_column", "line 26"),
        ("v.csv", ALPHA_FRAME.assign(run=["r1", *[""] * 23]).to_csv(), "invalid_value", "line 3: run"),
        (
            "v.csv",
            ALPHA_FRAME.assign(note=["x", '"a', "b", 'c"', *["x"] * 20]).to_csv(quoting=csv.QUOTE_NONE),
            "unclosed_quote",
            "line 3",
        ),
        ("v.csv", ALPHA_CSV + f'alpha,{R02},9,required,"tr', "unclosed_quote", "line 26"),
        (
            "v.csv",
            ALPHA_FRAME.assign(note="two\nlines").to_csv() + f"9,alpha,{R02},9,required,huh,\n",
            "invalid_value",
            "line 50: passed",
        ),
        ("all.jsonl", next(ALPHA.glob("log/*")).read_text() + ALPHA_JSON_LINES, "episode_in_log", "line 7"),
        ("v.csv.zst", IRREGULAR_FILES["table.csv.zst"][:-5], "unreadable_file", "Truncated"),
        ("v.csv.xz", IRREGULAR_FILES["alpha.jsonl.xz"][:-9], "corrupt_archive", "v.csv.xz"),
        ("v.parquet", ALPHA_FRAME.to_parquet()[:-20], "corrupt_parquet", "v.parquet"),
        ("v.7z", b"7z\xbc\xaf\x27\x1c", "unsupported_archive", "v.7z"),
        (
            "m.jsonl",
            to_json_lines([{"task_id": "t", "metadata": {"check_results": [{"passed": True}] * 10_000}}]),
            "too_many_checks",
            "9,999",
        ),
    ],
    ids=[
        "second table with other separator",
        "second table without passed",
        "run only in first row",
        "quote closed in later row",
        "truncated in quote",
        "invalid row after multiline cells",
        "episodes appended to log",
        "truncated zstd",
        "truncated xz",
        "truncated parquet",
        "7z archive",
        "10,000 checks",
    ],
)
def test_load_ambiguous_or_corrupt_file_reports_cause(name, content, code, expected):
    error = get_load_error({name: content})
    assert error.code == code
    assert expected in error


def test_load_row_number_column_is_not_check_index():
    outcomes = pd.DataFrame({"task_id": [R02, R04], "passed": [True, False]}).reset_index()
    assert count_passes(load_upload({"v.csv": outcomes.to_csv(index=False)})) == [[1, 2]]
    checks = ALPHA_FRAME.drop(columns="check_index").reset_index()
    error = get_load_error({"v.csv": checks.to_csv(index=False)})
    assert error.code == "invalid_value"
    assert "check_index is empty" in error


@given(
    st.lists(st.text('ab ,;"\n\té', max_size=12), min_size=24, max_size=24),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 400),
)
def test_load_csv_any_chunk_size_preserves_messages(messages, separator, quoting, chunk_bytes):
    content = [[*row, message] for row, message in zip(build_rows(), messages, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_CHUNK_BYTES", chunk_bytes)
        collection = load_upload({"v.csv": to_csv(content, [*HEADER, "message"], delimiter=separator, quoting=quoting)})
    assert list(collection.gradings[0].checks.message) == messages


def test_load_csv_long_cell_leaves_field_size_limit_unchanged():
    collection = load_upload({"v.csv": ALPHA_FRAME.assign(transcript="x" * 3_000_000).to_csv()})
    assert score_all_policies(collection) == ALPHA_SCORES
    assert csv.field_size_limit() == 131_072  # Python's default


def test_load_csv_past_whole_file_limit_succeeds(monkeypatch):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", 100)
    assert score_all_policies(load_upload({"v.csv": ALPHA_CSV})) == ALPHA_SCORES


def test_load_unreadable_directory_keeps_other_runs(tmp_path, monkeypatch):
    def scandir(path, original_scandir=os.scandir):
        """Act as `os.scandir`, but raise `PermissionError` for the directory "locked"."""
        if path.endswith("locked"):  # root may read any directory
            raise PermissionError(errno.EACCES, "Permission denied")
        return original_scandir(path)

    write_files(
        tmp_path,
        read_files(ALPHA, "run/") | {"locked/v.csv": ALPHA_CSV, "run/v.csv.bak": ALPHA_CSV, "notes.md": ALPHA_CSV},
    )
    monkeypatch.setattr(os, "scandir", scandir)
    collection = clash_core.load(tmp_path, skip_bad_files=True)
    assert get_names(collection) == ["alpha-1"]
    assert collection.load_report.errors[0].code == "unreadable_directory"
    assert collection.load_report.errors[0].location.endswith("locked")


def test_load_invalid_frames_are_skipped_like_files():
    invalid_frame = ALPHA_FRAME.assign(passed="huh")
    collection = clash_core.load([invalid_frame, ALPHA_FRAME, ALPHA_FRAME[["model"]]], skip_bad_files=True)
    assert get_names(collection) == ["alpha"]
    locations = [error.location for error in collection.load_report.errors]
    assert locations == ["data frame 1, row 0", "data frame 3"]


def test_score_frame_of_episodes_or_of_their_verdicts_gives_alpha_scores():
    assert score_all_policies(pd.read_json(io.StringIO(ALPHA_JSON_LINES), lines=True)) == ALPHA_SCORES
    assert score_all_policies(build_verdict_rows(read_episodes())) == ALPHA_SCORES


def test_verdict_table_misspelled_option_raises_type_error():
    with pytest.raises(TypeError, match="lables"):
        clash_core.verdict_table(ALPHA_FRAME, lables={})


PRICES = {"claude": (5, 25, 0.5)}  # USD per million input, output and cached tokens


def test_cost_anthropic_cache_reads_count_as_input_at_cached_price():
    row = clash_core.analyze("cost", CASES / "tokens/cached", prices=PRICES).iloc[0]
    assert round(row["cost_usd"], 6) == 0.23
    assert row["input_tokens"] == 404_000


def test_cost_openai_cached_tokens_have_cached_price():
    openai_files = {
        name: data.replace(b'"cache_read_input_tokens": 100000', b'"input_tokens_details": {"cached_tokens": 600}')
        for name, data in read_files(CASES / "tokens/cached").items()
    }
    cost = clash_core.analyze("cost", load_upload(openai_files, should_read_tokens=True), prices=PRICES)
    assert cost["cost_usd"][0] == pytest.approx(0.0192)
    assert "$0.0048" in cost.attrs["answer"]  # a quarter of the cost, since the run has four rounds


def test_cost_unreported_reasoning_tokens_add_nothing_to_reasoning_share():
    """As upstream counts them: five replies have 10 visible tokens each, and four report 90 reasoning tokens."""
    assert clash_core.analyze("cost", CASES / "tokens/no-thoughts")["reasoning_share"][0] == pytest.approx(360 / 410)


def test_load_upload_without_reading_tokens_still_names_model():
    assert score_single_run(load_upload(read_files(CASES / "tokens/cached")))["model"] == "claude"


def test_load_csv_error_in_later_chunk_names_its_line(monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", 200)
    rows = build_rows()
    rows[20] = [*rows[20], "extra"]
    error = get_load_error({"v.csv": to_csv(rows, HEADER)})
    assert error.code == "too_many_cells"
    assert error.location == "v.csv, line 22"


@pytest.mark.parametrize("dtype", ["float32", "Int64", "int64[pyarrow]", "category", object])
def test_load_frame_any_numeric_dtype_gives_same_scores(dtype):
    frame = ALPHA_FRAME.astype({"passed": int}).astype({"check_index": dtype, "passed": dtype})
    assert score_all_policies(clash_core.load(frame)) == score_all_policies(clash_core.load(ALPHA_FRAME))


@pytest.mark.parametrize("heading", ['size 5"', '"a,b"', '"a\nb"', '"a"",b"'])
def test_load_csv_quote_in_ignored_heading_keeps_rows(heading):
    text = f'{heading},task_id,check_index,passed,message\n1,t_r01,0,true,"x, y"\n1,t_r01,1,false,z\n'
    (grading,) = load_upload({"v.csv": text}).gradings
    assert grading.checks.message.tolist() == ["x, y", "z"]


def test_load_csv_literal_quote_at_chunk_start_keeps_rows():
    quoted_message = "," * 100
    quoted_rows = [f'u_r{index},0,true,"{quoted_message}"\n' for index in range(limits.COLUMNS // 100 + 1)]
    # The long cell ends the first chunk.
    lines = [
        "task_id,check_index,passed,message,remark\n",
        f"t_r01,0,true,x,{'x' * 70_000}\n",
        't_r02,0,true,5" disk\n',
    ]
    (grading,) = load_upload({"v.csv": "".join(lines + quoted_rows)}).gradings
    assert grading.checks.message.tolist() == ["x", '5" disk', *[quoted_message] * len(quoted_rows)]


def test_load_unrelated_csv_with_late_unclosed_quote_skips_it(tmp_path):
    notes = "task_id,model,remark\n" + "t_r01,m,a remark\n" * 9000 + 't_r02,m,"open\n'
    write_files(tmp_path, {"v.csv": ALPHA_CSV, "notes.csv": notes})
    assert clash_core.load(tmp_path, skip_bad_files=True).load_report.errors == []


@pytest.mark.parametrize("cpu_count", [1, 4])
def test_load_csv_errors_in_two_chunks_reports_first(monkeypatch, cpu_count):
    monkeypatch.setattr(pa, "cpu_count", lambda: cpu_count)
    text = "task_id,check_index,passed\nt_r01,0,true,extra\n" + "t_r02,0,true\n" * 9000 + 't_r03,0,"true\n'
    assert get_load_error({"v.csv": text}).location == "v.csv, line 2"


@pytest.mark.parametrize("other_list", [[], [{"pass_rate": 1.0}]])
def test_load_json_object_with_two_lists_reads_list_with_task_ids(other_list):
    rows = [dict(zip(HEADER, row, strict=True)) for row in build_rows()]
    collection = load_upload({"v.json": json.dumps({"results": other_list, "rows": rows})})
    assert score_all_policies(collection) == ALPHA_SCORES


def test_load_backup_file_passed_explicitly_beside_its_directory_is_read(tmp_path):
    (tmp_path / "new.csv").write_text(to_csv(build_rows("new")))
    (tmp_path / "v.csv.old").write_text(to_csv(build_rows("old")))
    assert sorted(get_names(clash_core.load([tmp_path, tmp_path / "v.csv.old"]))) == ["new", "old"]


@pytest.mark.parametrize("link_type", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_load_tar_with_link_reports_it_as_skipped(link_type):
    link = tarfile.TarInfo("r02/v.csv")
    link.type = link_type
    link.linkname = "elsewhere.csv"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(link)
    (skipped,) = load_upload({"v.csv": ALPHA_CSV, "runs.tar": buffer.getvalue()}).load_report.skipped_files
    assert skipped.code == "archive_link"
    assert skipped.location == "runs.tar/r02/v.csv"
