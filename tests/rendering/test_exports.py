"""Exports: verdict tables, policy files, links, rendered tables and reports."""

import csv
import hashlib
import html
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clash_core
from clash_core import InputError
from clash_core.analysis.options import build_context
from clash_core.analysis.scores.run_scores import score_runs
from clash_core.io import policy_formats
from clash_core.io.sources import compute_sha256
from clash_core.io.tabular.csv_writer import escape_formula, format_csv, quote_cell, unescape_formula
from clash_core.reference.benchmark import build_custom_policy, get_named_policy
from clash_core.reference.pins import REVISION
from clash_core.rendering import tables
from clash_core.rendering.exports.verdict_export import iterate_verdict_csv
from clash_core.rendering.report import render_report
from clash_core.review.labels import resolve_policy
from clash_core.scoring.policy_names import POLICIES
from clash_core.stats.resampling import SEED
from tests.support.samples import (
    ALPHA,
    ALPHA_SCORES,
    BETA,
    BETA_SCORES,
    R02,
    R04,
    RESULTS,
    SAMPLES,
    V02,
    build_rows,
    export_csv,
    get_checks,
    get_load_error,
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

RELEASED_DIRECTORY = SAMPLES.parent / "released"
SPECIAL_NAMES = [
    "=1+1",
    "'=quoted",
    "@x",
    "-2",
    "</script><b>bold</b>",
    "![x](http://127.0.0.1/x) **b** | $a_1$",
    r"\input{x} 100% & #",
    'a,"b"',
]
CUSTOM_POLICY = build_custom_policy(["value_conflict"], [(R02, 3)], [(V02, 2)])


@pytest.fixture(scope="module")
def special_name_runs():
    """Runs whose names contain spreadsheet, HTML, Markdown and LaTeX syntax."""
    return load_table([row for name in SPECIAL_NAMES for row in build_rows(name)])


def build_scores_table(collection, **options):
    """Return the `runs` table of `score` for `collection`, under the analysis `options`."""
    return score_runs(build_context(collection, options))["runs"]


def test_export_when_reloaded_gives_same_scores_under_every_policy(example_collection):
    weighted = read_episodes()
    renamed = read_episodes()
    get_checks(weighted[0])[0].update(weight=0.1 + 0.2, score=1 / 3)
    get_checks(weighted[1]).append({"passed": False, "role": "scored", "weight": 2})
    for record in renamed:
        for check in get_checks(record):
            check["name"] = "custom name"
    files = {
        "weighted.jsonl": to_json_lines(weighted),
        "renamed.jsonl": to_json_lines(renamed),
        "foreign.jsonl": to_json_lines(
            [
                *read_episodes(),
                {"task_id": "=own", "metadata": {}, "error": "None"},
                read_episodes()[1] | {"task_id": "own"},
            ]
        ),
        "no_inventory.csv": to_csv([["unknown", "own", 0, "required", True]]),
        "gaps.csv": to_csv([row for row in build_rows("gaps") if row[1:3] not in ([R02, 4], [R04, 1])]),
        "unconfirmed.csv": to_csv([row for row in build_rows("unconfirmed") if row[1] == R02]),
        "from_one.csv": to_csv([[*row[:2], row[2] + 1, *row[3:]] for row in build_rows("from one")]),
        "outcomes.csv": to_csv(
            [[R02, "yes", 1, ""], [R04, "", "", ""], [V02, "", "", "boom"]], ["task_id", "passed", "score", "error"]
        ),
        "special_names.csv": to_csv([row for name in SPECIAL_NAMES for row in build_rows(name)]),
    }
    collection = load_upload(
        files | read_files(RESULTS) | read_files(SAMPLES / "single-task", "one/"), example_collection
    )
    collection = collection.rename_runs(dict.fromkeys(collection.find_run_ids("gaps"), "beta-2"))
    assert len(collection.runs) == 22
    keys = [
        "model",
        "rounds",
        "passed",
        "crashed",
        "undecided",
        "pass_rate",
        "mean_score",
        "grader_faults",
        "provider_impacted",
        "audit_fit",
        "judge",
    ]
    from_csv = load_upload({"export.csv": export_csv(collection)})
    from_frame = clash_core.load(clash_core.verdict_table(collection))
    for policy in (*POLICIES, CUSTOM_POLICY):
        expected = clash_core.score(collection, policy=policy)[keys]
        for reloaded in (from_csv, from_frame):
            pd.testing.assert_frame_equal(clash_core.score(reloaded, policy=policy)[keys], expected)
    for topic in ("judges", "stops", "families"):
        expected = clash_core.analyze(topic, collection)
        for reloaded in (from_csv, from_frame):
            pd.testing.assert_frame_equal(clash_core.analyze(topic, reloaded), expected)


def test_version_1_formats_when_loaded_give_expected_values():
    assert score_all_policies(RELEASED_DIRECTORY / "verdicts-v1.csv", "=alpha") == ALPHA_SCORES
    assert score_all_policies(RELEASED_DIRECTORY / "verdicts-v1.csv", "beta-2") == BETA_SCORES
    assert resolve_policy(RELEASED_DIRECTORY / "policy-v1.json") == CUSTOM_POLICY
    link = {
        "policy": "custom",
        "sets": "value_conflict",
        "demote": "access_request_approval_v01_r02.3",
        "restore": "access_request_approval_v02_r04.2",
    }
    assert policy_formats.decode_policy_link(link) == CUSTOM_POLICY


@pytest.mark.parametrize(
    "policy", [*map(get_named_policy, POLICIES), CUSTOM_POLICY, build_custom_policy(["message_over_specified"])]
)
def test_policy_after_file_and_link_round_trip_is_equal(policy):
    file_content = policy_formats.encode_policy_file(policy).encode("utf-16")
    assert policy_formats.decode_policy_file(file_content, "p.json") == policy
    assert policy_formats.decode_policy_link(policy_formats.encode_policy_link(policy)) == policy


@pytest.mark.parametrize(
    ("old", "new", "expected_code", "expected_value"),
    [
        ('"version": 1', '"version": 3', "unsupported_version", "3"),
        ("value_conflict", "nope", "unknown_audit_set", "nope"),
        ("v01_r02", "v09_r02", "unknown_task_id", "v09_r02"),
        ('"demote"', '"demoted"', "unexpected_json_shape", "demoted"),
        ("clash-audit", "other", "not_a_policy_file", "format"),
    ],
)
def test_decode_policy_file_with_invalid_field_raises(old, new, expected_code, expected_value):
    content = policy_formats.encode_policy_file(CUSTOM_POLICY).replace(old, new).encode()
    with pytest.raises(InputError, match=expected_value) as raised:
        policy_formats.decode_policy_file(content, "p.json")
    assert raised.value.code == expected_code


def test_export_with_edited_cells_scores_the_edits():
    row = score_single_run(clash_core.verdict_table(ALPHA).assign(passed="true", model="edited"))
    assert row["model"] == "edited"
    assert row["pass_rate"] == 1
    assert row["mean_score"] == 1


def test_export_with_newer_version_fails_to_load():
    newer = clash_core.verdict_table(ALPHA).assign(clash_table="2")
    error = get_load_error({"v.csv": newer.to_csv()})
    assert error.code == "invalid_value"
    assert "clash_table" in error


@given(st.text(alphabet="='+-@ \ta"))
def test_escape_formula_with_any_text_is_safe_and_reversible(text):
    escaped = escape_formula(text)
    assert unescape_formula(escaped) == text
    assert not escaped.lstrip().startswith(tuple("=+-@"))


def test_csv_with_special_names_has_no_formula(special_name_runs):
    for text in (tables.render_csv(build_scores_table(special_name_runs)), export_csv(special_name_runs).decode()):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []


def test_render_markdown_with_special_names_escapes_them(special_name_runs):
    markdown = tables.render_markdown(build_scores_table(special_name_runs))
    assert r"\</script\>\<b\>" in markdown
    assert r"!\[x\](http\://127.0.0.1/x) \*\*b\*\* \| \$a\_1\$" in markdown


def test_render_latex_with_special_names_escapes_them(special_name_runs):
    latex = tables.render_latex(build_scores_table(special_name_runs))
    assert r"\textbackslash{}input\{x\} 100\% \& \#" in latex
    assert r"\input" not in latex


def test_render_text_with_escape_sequence_removes_it():
    assert "\x1b" not in tables.render_text(build_scores_table(load_table(build_rows("\x1b[31mred"))))


def test_render_report_with_special_names_escapes_them(special_name_runs):
    document = render_report(build_context(special_name_runs, {}))
    assert "<script" not in document
    assert "<b>" not in document
    text = html.unescape(document)
    assert [name for name in SPECIAL_NAMES if name not in text] == []


@pytest.mark.parametrize("output_format", tables.RENDERERS)
def test_renderer_with_custom_policy_marks_it_post_hoc(output_format):
    table = build_scores_table(clash_core.load(ALPHA), policy=CUSTOM_POLICY)
    assert "post hoc" in tables.RENDERERS[output_format](table).replace("_", " ")


def test_render_report_with_custom_policy_records_provenance():
    document = render_report(build_context(clash_core.load(RESULTS), {"policy": CUSTOM_POLICY, "published": True}))
    hashes = [hashlib.sha256(data).hexdigest() for data in read_files(RESULTS).values()]
    expected = [*hashes, REVISION, clash_core.__version__, f">{SEED}<"]
    expected += ["CC BY 4.0", "sign-flip", "clash-audit-policy", "post hoc"]
    assert [value for value in expected if value not in document] == []


def test_compute_sha256_after_file_changes_returns_unknown(tmp_path):
    collection = clash_core.load(write_files(tmp_path, {"v.csv": to_csv(build_rows())}))
    write_files(tmp_path, {"v.csv": "other"})
    assert compute_sha256(collection.inputs[0]).startswith("unknown")


def test_export_of_two_runs_with_same_long_model_name_reloads_both_names():
    files = {
        path: to_json_lines(episode | {"model": "m" * 200} for episode in episodes)
        for path, episodes in {"a/run.jsonl": read_episodes(ALPHA), "b/run.jsonl": read_episodes(BETA)}.items()
    }
    collection = load_upload(files)
    reloaded = load_upload({"export.csv": export_csv(collection)})
    assert len(reloaded.runs) == 2
    assert [run.name for run in reloaded.runs] == [run.name for run in collection.runs]


def test_export_of_judge_message_with_csv_syntax_reloads_it_on_one_line():
    episodes = read_episodes()
    get_checks(episodes[0])[1]["message"] = '=It says "no",\nrequired,true. [self-consistency 2/3 passed]'
    collection = load_upload({"run.jsonl": to_json_lines(episodes)})
    reloaded = load_upload({"export.csv": export_csv(collection)})
    assert reloaded.gradings[0].checks.message[1] == '=It says "no", required,true. [self-consistency 2/3 passed]'


@given(st.text(st.sampled_from("a ,\"'\r\n\t\0é")))
def test_quote_cell_on_any_text_equals_csv_module(text):
    assert f"{quote_cell(text)},\n" == format_csv([[text, ""]])


def test_export_of_special_names_equals_pandas_csv(special_name_runs):
    expected = clash_core.verdict_table(special_name_runs).to_csv(index=False, lineterminator="\n")
    assert b"".join(iterate_verdict_csv(special_name_runs)) == expected.encode("utf-8-sig")


@pytest.mark.parametrize("judge", ["j1", ""])
def test_export_two_gradings_by_one_judge_reloads_both(judge):
    input_directory = SAMPLES.parent / "golden" / "inputs"
    frames = [pd.read_csv(input_directory / f"{name}.csv.gz") for name in ("alpha", "alpha-second-judge")]
    original = clash_core.load([frame.assign(judge=judge) for frame in frames])
    reloaded = load_upload({"export.csv": export_csv(original)})
    assert len(reloaded.runs) == 1
    assert [grading.verdicts.fingerprint for grading in reloaded.gradings] == [
        grading.verdicts.fingerprint for grading in original.gradings
    ]
