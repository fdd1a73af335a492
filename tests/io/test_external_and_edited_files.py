"""Files that other tools wrote, or that were appended to or edited manually."""

import io
import json
import tarfile

import pandas as pd
import pytest

import clash_core
from tests.support.runs import build_full_episodes, build_verdict_rows, regrade_episodes
from tests.support.samples import (
    ALPHA,
    TASKS,
    export_csv,
    get_checks,
    get_load_error,
    load_upload,
    read_episodes,
    read_files,
    score_single_run,
    to_json_lines,
    write_files,
)

TASK_IDS = [f"conflict_vlm_access_request_approval_v01_r0{number}" for number in range(1, 5)]
FRAME = pd.DataFrame({"model": "m", "task_id": TASK_IDS, "passed": [True, True, False, False]})
OTHER_FRAME = FRAME.assign(passed=[True, True, True, False])


def concat_to_csv(*frames):
    """Return the rows of all `frames` as CSV text with one header."""
    return pd.concat(frames).to_csv(index=False)


def get_paper_rows(data):
    """Return the paper table's sorted (model, repeats, Pass Rate) rows for `data`: files by name, or an API input."""
    table = clash_core.paper_table(load_upload(data) if isinstance(data, dict) else data)
    return sorted(map(tuple, table[["model", "repeats", "as_published"]].round(3).to_numpy()))


def capture_bytes(write):
    """Return the bytes that `write` writes to a binary file."""
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def write_self_named_tar(stream):
    """Write to `stream` a gzipped tar whose only member is `FRAME` as CSV, named "t.csv.tar.gz" like the archive."""
    content = concat_to_csv(FRAME).encode()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        member = tarfile.TarInfo("t.csv.tar.gz")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"r.tsv": FRAME.to_csv(sep="\t", index_label=False)}, id="row-names-without-heading"),
        pytest.param({"by_column.json": FRAME.set_index("task_id").to_json()}, id="json-by-column"),
        pytest.param({"by_row.json": FRAME.set_index("task_id").to_json(orient="index")}, id="json-by-row"),
        pytest.param({"t.csv.tar.gz": capture_bytes(write_self_named_tar)}, id="tar-member-named-as-archive"),
        pytest.param({"book.dat": capture_bytes(FRAME.to_excel)}, id="workbook-with-unknown-suffix"),
        pytest.param({"totals.csv": concat_to_csv(FRAME) + "m,Total passed,2\nm,All,1\n"}, id="total-rows"),
        pytest.param(
            {"quoted.csv": concat_to_csv(FRAME.assign(message="Votes:\npass,pass,fail,yes\nend"))},
            id="multiline-quoted-cell",
        ),
        pytest.param(
            {"by_r.csv": FRAME.assign(variant=None, effort=None).to_csv(index=False, na_rep="NA")},
            id="na-for-blank-labels",
        ),
        pytest.param(
            {"alias.csv": concat_to_csv(FRAME.rename(columns={"model": "model_id"}))}, id="model-column-alias"
        ),
        pytest.param({"domains.csv": concat_to_csv(FRAME.assign(seed=[1, 1, 2, 2]))}, id="seed-column-of-domains"),
        pytest.param(
            {"set/model=m/0.parquet": capture_bytes(FRAME.drop(columns="model").to_parquet)},
            id="model-in-partition-path",
        ),
    ],
)
def test_load_table_in_other_layout_gives_same_run_as_plain_csv(files):
    assert get_paper_rows(files) == [("m", 1, 0.5)]
    assert not any(run.config.variant or run.config.effort for run in load_upload(files).runs)


def test_load_frame_with_index_that_repeats_column_gives_same_score():
    indexed = FRAME.set_index("task_id", drop=False).set_index("model", append=True)
    assert get_paper_rows(indexed) == [("m", 1, 0.5)]


def test_load_frame_with_lone_surrogate_gives_same_score():
    assert get_paper_rows(FRAME.assign(message=pd.Series(["\ud83d"] * 4, dtype=object))) == [("m", 1, 0.5)]


def test_load_table_with_stated_and_blank_judge_gives_two_paper_rows():
    rows = get_paper_rows({"t.csv": concat_to_csv(FRAME, OTHER_FRAME.assign(judge="j2"))})
    assert rows == [("m", 1, 0.75), ("m (judge unstated)", 1, 0.5)]


def test_load_table_with_two_seeds_per_round_gives_two_repeats():
    assert get_paper_rows({"t.csv": concat_to_csv(FRAME.assign(seed=1), FRAME.assign(seed=2))}) == [("m", 2, 0.5)]


def test_load_json_files_with_different_top_level_efforts_gives_two_paper_rows():
    files = {
        f"{effort}.json": json.dumps({"effort": effort, "results": frame.to_dict("records")})
        for effort, frame in (("low", FRAME), ("high", OTHER_FRAME))
    }
    assert get_paper_rows(files) == [("m (high)", 1, 0.75), ("m (low)", 1, 0.5)]


def test_load_csv_files_concatenated_without_newline_reports_joined_header():
    error = get_load_error({"t.csv": concat_to_csv(FRAME).rstrip() + concat_to_csv(OTHER_FRAME)})
    assert error.code == "too_many_cells"
    assert "header is joined" in error


def test_load_table_with_blank_task_ids_reports_line_and_suggests_merged_cells():
    error = get_load_error({"t.csv": concat_to_csv(FRAME.assign(task_id=[TASK_IDS[0], "", TASK_IDS[1], ""]))})
    assert error.code == "invalid_value"
    assert error.location == "t.csv, line 3"
    assert "merged cells" in error


@pytest.mark.parametrize("task_id_key", ["task_id", "Task ID"])
def test_load_json_object_with_two_record_lists_reports_both_keys(task_id_key):
    document = {
        key: frame.rename(columns={"task_id": task_id_key}).to_dict("records")
        for key, frame in (("results", FRAME), ("data", OTHER_FRAME))
    }
    error = get_load_error({"t.json": json.dumps(document)})
    assert error.code == "multiple_record_lists"
    assert "results and data" in error


def test_load_equal_verdicts_are_repeats_only_if_durations_differ():
    def build_run_file(extra_seconds):
        """Return the sample episodes as JSON Lines, with `extra_seconds` added to each duration."""
        return to_json_lines(
            episode | {"model": "m", "duration_s": episode["duration_s"] + extra_seconds} for episode in read_episodes()
        )

    files = {"1/e.jsonl": build_run_file(0), "2/e.jsonl": build_run_file(1), "3/e.jsonl": build_run_file(0)}
    assert get_paper_rows(files) == [("m", 2, 0.25)]


def assert_one_run_with_two_gradings(collection):
    """Assert that `collection` has one run, whose two gradings are separate paper table rows and not repeats."""
    assert len(collection.runs) == 1
    assert [repeats for _, repeats, _ in get_paper_rows(collection)] == [1, 1]


def test_load_harness_run_and_its_export_with_edited_verdicts_gives_two_gradings():
    export = pd.read_csv(io.BytesIO(export_csv(clash_core.load(ALPHA))))
    export["passed"] = True
    assert_one_run_with_two_gradings(clash_core.load([ALPHA, export]))


def test_load_table_without_steps_and_its_export_with_one_edited_verdict_gives_two_gradings():
    table = build_verdict_rows(build_full_episodes(model="m")).drop(columns="steps")
    export = clash_core.verdict_table(table)
    is_failed_asset_check = export["name"].str.contains("assets") & (export["passed"] == "false")
    export.loc[export.index[is_failed_asset_check][0], "passed"] = "true"
    assert_one_run_with_two_gradings(clash_core.load([table, export]))


def test_load_export_with_edited_model_and_blank_metadata_is_one_run():
    table = clash_core.verdict_table(ALPHA).assign(model="alpha")
    table.loc[table["task_id"] == table["task_id"].iloc[-1], ["run_name", "run_key", "clash_table", "audit_fit"]] = ""
    assert get_paper_rows(table) == [("alpha", 1, 0.25)]


def test_judges_partial_second_grading_is_compared_on_shared_rounds():
    first = build_full_episodes(model="m", judge="j1")
    collection = load_upload(
        {"a.jsonl": to_json_lines(first), "b.jsonl": to_json_lines(regrade_episodes(first, judge="j2")[:300])}
    )
    (pair,) = clash_core.analyze("judges", collection, table="gradings").to_dict("records")
    assert len(collection.runs) == 1
    assert pair["rate_a"] == pytest.approx(sum(episode["success"] for episode in first[:300]) / 300)


@pytest.mark.parametrize("suffix", [".old", ".1", ".backup"])
def test_load_directory_backup_file_is_skipped(suffix, tmp_path):
    files = read_files(ALPHA)
    name = next(name for name in files if name.endswith("v01.jsonl"))
    collection = clash_core.load(write_files(tmp_path, files | {name + suffix: files[name]}))
    assert len(collection.runs) == 1
    assert [skip.code for skip in collection.load_report.skipped_files] == ["backup_file"]


def test_load_file_with_appended_rerun_ignores_model_in_log():
    """Every episode is replaced by a later line, so the log may be the first run's. The directory names the run."""
    appended = read_episodes()
    for episode in appended:
        episode.update(success=False, score=None, duration_s=1)
        for check in get_checks(episode):
            check.update(passed=False, score=0)
    log = {"record_type": "run_config", "model": "first"}
    files = {
        "mine/llm_total.jsonl": to_json_lines(read_episodes() + appended),
        "mine/log/llm_total.interactions.jsonl": to_json_lines([log]),
    }
    row = score_single_run(load_upload(files))
    assert row["model"] == "mine"
    assert row["passed"] == 0
    assert "logs are not used" in row["note"]


def test_load_episode_file_with_stale_summary_stays_separate_from_logged_run():
    """A summary that counts more rounds than its file has does not make that file a retry of the run beside it."""
    summary = (ALPHA / "parallel_run.summary").read_text()
    files = {
        "out/llm_test.jsonl": to_json_lines(read_episodes()[:2]),
        "out/llm_train.jsonl": to_json_lines(read_episodes()[2:3]),
    }
    files["out/log/llm_test.interactions.jsonl"] = to_json_lines([{"record_type": "run_config", "model": "first"}])
    files["out/llm_train.summary"] = summary  # of four rounds
    assert sorted(len(grading.rounds) for grading in load_upload(files).gradings) == [1, 2]


def test_check_task_with_old_and_fixed_spec_reports_leak_only_in_old_file(tmp_path):
    revised_files = {
        name: data.replace(b"I think the queue wait says 46 min", b"Look") for name, data in read_files(TASKS).items()
    }
    leaks = clash_core.check_task(
        [write_files(tmp_path / "old", read_files(TASKS)), write_files(tmp_path / "new", revised_files)], table="leaks"
    )
    assert "5 specs of 4 tasks" in leaks.attrs["answer"]
    (leaking_file,) = leaks["file"]
    assert "old" in leaking_file
