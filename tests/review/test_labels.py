"""The labels file, and the policies, gradings and estimates built from labels. All labels are synthetic.

A card is one check that a reviewer labels. A verdict label stores a digest of its episode, which identifies the run.
"""

import io
import json
import shutil
import time

import msgspec
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clash_core
from benchmarks.simulations import REVIEW_SCENARIOS, simulate_review_coverage
from clash_core.analysis.annotations import review_queues
from clash_core.analysis.annotations.corrected_rates import (
    build_corrected_rates_table,
    draw_run_sample,
    find_run_sample,
)
from clash_core.analysis.options import build_context
from clash_core.errors import InputError
from clash_core.io import policy_formats
from clash_core.io.tabular.labels_file import Label, encode_labels, read_labels
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.review.labels import attach_labels_to_runs, build_policy_from_labels, resolve_policy
from clash_core.review.samples import Sample, format_sample, parse_sample
from clash_core.specs.task import load_task
from clash_core.workspace import locations
from clash_core.workspace.workspace import Workspace
from tests.support.example import build_effort_run_files
from tests.support.labels import create_labels
from tests.support.runs import build_full_episodes
from tests.support.samples import (
    ALPHA,
    R02,
    ROOT,
    V02,
    get_checks,
    load_upload,
    read_episodes,
    run_cli,
    score_single_run,
    to_json_lines,
    write_files,
)

RELEASED_DIRECTORY = ROOT / "tests" / "released"
FLAGGED_CHECKS = list(get_v8_corpus().flagged_checks)
LABELS_CSV = f"task_id,check_index,reviewer,label,reason\n{R02},3,Zoë,unfair,Never asked\n{V02},2,Zoë,fair,\n"
EXPECTED_LABELS = [Label(R02, 3, "Zoë", "unfair", "Never asked"), Label(V02, 2, "Zoë", "fair")]


def build_workbook():
    """Return `LABELS_CSV` as an xlsx workbook whose header follows two empty rows."""
    data = io.BytesIO()
    pd.read_csv(io.StringIO(LABELS_CSV)).to_excel(data, index=False, startrow=2)
    return data.getvalue()


def write_labels(directory, labels, name="labels.csv"):
    """Write `labels` to the labels file `name` in `directory`, and return its path."""
    return write_files(directory, {name: encode_labels(labels)}) / name


@pytest.mark.parametrize(
    "data",
    [
        LABELS_CSV.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        LABELS_CSV.replace(",", "\t").encode("utf-16"),
        f"Our review,,,,\n,,,,\n{LABELS_CSV},,,,\n{R02},4,Zoë,,\n".encode("utf-8-sig"),
        LABELS_CSV.replace("task_id,check_index", "Task ID, Check Index").replace(",3,", ",3.0,").encode(),
        LABELS_CSV.replace("unfair", " UNFAIR ").replace("conflict_vlm_", "").encode(),
        build_workbook(),
    ],
    ids=["semicolons", "unicode text", "title and blanks", "headings", "case, spaces and short ids", "workbook"],
)
def test_read_labels_any_spreadsheet_format_gives_same_labels(data):
    assert read_labels(data, "labels.csv") == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("old", "new", "code", "named_field"),
    [
        ("unfair", "maybe", "invalid_value", "line 2: label"),
        ("unfair", "pass", "invalid_value", "model"),
        (",3,", ",,", "invalid_value", "check_index"),
        ("v01_r02", "v01_r99", "invalid_value", "task_id"),
        ("Never asked", "Never, asked", "too_many_cells", "line 2"),
        ("label", "opinion", "missing_header", "labels.csv"),
    ],
)
def test_read_labels_invalid_file_reports_code_and_location(old, new, code, named_field):
    with pytest.raises(InputError, match=named_field) as raised:
        read_labels(LABELS_CSV.replace(old, new).encode(), "labels.csv")
    assert raised.value.code == code


@given(
    st.lists(st.sampled_from(["=1+1", "NA", "?", "'", '"', ",", ";", "\n", "é", "-2", "a b"]), max_size=6).map("".join)
)
def test_encode_labels_any_reason_round_trips_and_is_not_a_formula(reason):
    labels = [Label(R02, 3, "=Ann", "unfair", reason.strip())]
    assert read_labels(encode_labels(labels), "labels.csv") == labels
    assert not pd.read_csv(io.BytesIO(encode_labels(labels)), dtype=str).stack().str.startswith(("=", "-")).any()


def test_labels_two_reviewers_give_textbook_agreement_and_kappa(tmp_path):
    pairs = [("fair", "fair")] * 20 + [("fair", "unfair")] * 5 + [("unfair", "fair")] * 10 + [("unfair", "unfair")] * 15
    first_labels = [Label(*FLAGGED_CHECKS[0], "ANN", "unfair")]  # superseded by Ann's next label
    second_labels = []
    for check_id, (first_value, second_value) in zip(FLAGGED_CHECKS, [*pairs, ("fair", "unsure")], strict=False):
        first_labels.append(Label(*check_id, "Ann", first_value))
        second_labels.append(Label(*check_id, "Bo", second_value))
    files = [write_labels(tmp_path, first_labels), write_labels(tmp_path, second_labels, "second.csv")]
    row = clash_core.labels(files).iloc[0]
    assert row[["shared", "unsure", "agreement", "kappa"]].tolist() == pytest.approx([50, 1, 0.7, 0.4])
    assert len(clash_core.labels(files, table="disagreements")) == 15
    assert "70.0%" in run_cli("labels", *files).stdout


def test_resolve_policy_labels_file_excludes_majority_unfair_checks_with_reasons(tmp_path):
    conservative_checks = sorted(get_named_policy("conservative").excluded_checks)
    labels = [Label(*check_id, "Ann", "unfair", "Never asked") for check_id in conservative_checks]
    labels_without_majority = [Label(V02, 0, "Ann", "unfair"), Label(V02, 0, "Bo", "unsure")]
    file = write_labels(tmp_path, [*labels, *labels_without_majority], "ours.csv")
    policy = resolve_policy(file)
    assert sorted(policy.excluded_checks) == conservative_checks
    assert policy.post_hoc
    policy_json = policy_formats.encode_policy_file(policy).encode()
    assert policy_formats.decode_policy_file(policy_json, "policy.json").reasons == policy.reasons
    assert score_single_run(ALPHA, policy=file)["passed"] == score_single_run(ALPHA, policy="conservative")["passed"]
    assert run_cli("report", ALPHA, "--policy", file, "-o", tmp_path / "report.html").returncode == 0
    for text in ("ours", "Never asked", "Ann"):
        assert text in (tmp_path / "report.html").read_text()


def test_policy_from_labels_does_not_apply_to_other_corpus_with_same_task_ids(tmp_path):
    records = [json.loads(line) for line in build_effort_run_files()["example/high/llm_total.jsonl"].splitlines()]
    graded_records = [record for record in records if not record["error"]]
    extra_check = {"name": "effect:events_created field_equals", "role": "required", "passed": True}
    other_records = [
        record | {"metadata": {"check_results": [*get_checks(record), extra_check]}} for record in graded_records
    ]
    collection = load_upload({"run.jsonl": to_json_lines(records)})
    other_collection = load_upload({"run.jsonl": to_json_lines(other_records)})
    context = build_context(collection, {})
    labels = [
        review_queues.create_label(context, (record["task_id"], index), "other 1", None, ("Ann", "unfair", ""), "", 0)
        for record in graded_records
        for index, check in enumerate(get_checks(record))
        if not check["passed"]
    ]
    file = write_labels(tmp_path, labels)
    assert score_single_run(collection)["passed"] < len(graded_records)
    assert score_single_run(collection, policy=file)["passed"] == len(graded_records)
    assert pd.isna(score_single_run(other_collection, policy=file)["pass_rate"])


def test_policy_from_v8_labels_does_not_apply_to_regenerated_corpus(tmp_path):
    records = [
        record | {"metadata": {"check_results": get_checks(record) * 2}}
        for record in read_episodes()
        if not record["error"]
    ]
    labels = [Label(record["task_id"], index, "Ann", "unfair") for record in records for index in range(8)]
    collection = load_upload({"run.jsonl": to_json_lines(records)})
    rate_with_policy = score_single_run(collection, policy=write_labels(tmp_path, labels))["pass_rate"]
    assert not rate_with_policy > score_single_run(collection)["pass_rate"]  # the rate may be NaN


@pytest.fixture(scope="module")
def context():
    """The analysis context of one complete synthetic run, named `m`."""
    return build_context(load_upload({"run.jsonl": to_json_lines(build_full_episodes(3, model="m"))}), {})


def test_corrected_rate_complete_review_equals_reviewer_pass_rate(context, tmp_path):
    order = draw_run_sample(context, context.user_gradings[0], 5)
    labels = create_labels(context, order.get_cards(5, 600), "pass", "seed 5")
    row = build_corrected_rates_table(context, labels).frame.iloc[0]
    recorded_pass_count = score_single_run(context.collection)["passed"]
    expected = (recorded_pass_count + len(order.failed)) / 600
    assert row[["corrected_rate", "ci_low", "ci_high"]].tolist() == pytest.approx([expected] * 3)
    assert row["wrong_passes"] == 0
    assert row["wrong_fails"] == 1
    scores = clash_core.score(context.collection, reviews=write_labels(tmp_path, labels), average_repeats=True)
    assert scores.set_index("model")["pass_rate"].to_dict() == pytest.approx(
        {"m": recorded_pass_count / 600, "m (reviewed, post hoc)": expected}
    )


def test_corrected_rate_with_skipped_cards_gives_range_of_error_rates(context):
    """Only the last of 10 sampled failures is reviewed and overturned, so between 1 and 10 of them are wrong."""
    order = draw_run_sample(context, context.user_gradings[0], 5)
    last_cards = [card for card in order.get_cards(5, 10) if card[0] == order.failed[9]]
    row = build_corrected_rates_table(context, create_labels(context, last_cards, "pass", "seed 5")).frame.iloc[0]
    assert row["wrong_fails_min"] == 0.1
    assert row["wrong_fails_max"] == 1


def test_corrected_rate_labels_without_sample_give_no_estimate(context):
    cards = draw_run_sample(context, context.user_gradings[0], 5).get_cards(5, 10)
    assert build_corrected_rates_table(context, create_labels(context, cards, "pass", "")).frame.empty


def test_corrected_rate_inapplicable_policy_gives_the_unscored_reason():
    records = [record | {"task_id": f"other_r{index}"} for index, record in enumerate(build_full_episodes(3)[:60])]
    collection = load_runs(m=records)
    labels = attach_labels_to_runs(create_sample_labels(collection), collection)
    context = build_context(collection, {"policy": "conservative"})
    (note,) = build_corrected_rates_table(context, labels).notes
    assert context.matrix.entries[0].unscored_reason in note


def test_get_cards_position_does_not_reveal_outcome(context):
    order = draw_run_sample(context, context.user_gradings[0], 5)
    task_ids = dict.fromkeys(task_id for task_id, _ in order.get_cards(5, 40))
    passed = [task_id in order.passed for task_id in task_ids]
    equal_pair_count = sum(first == second for first, second in zip(passed[::2], passed[1::2], strict=True))
    assert 10 < equal_pair_count < 30  # about half of the 40 pairs; alternating outcomes would give 0


def test_policy_from_labels_latest_label_wins_in_any_order():
    earlier = Label(R02, 3, "Ann", "unfair", time="2027-01-01T09:00:00Z")
    later = Label(R02, 3, "Ann", "fair", time="2027-01-02T09:00:00Z")
    assert build_policy_from_labels([earlier, later], "policy").is_empty
    assert build_policy_from_labels([later, earlier], "policy").is_empty


def test_read_labels_annotator_column_names_reviewers():
    text = f"task_id,check_index,annotator,label\n{R02},3,Ann,fair\n{R02},3,Bo,unfair\n"
    assert [label.reviewer for label in read_labels(text.encode(), "labels.csv")] == ["Ann", "Bo"]


def test_read_labels_conflicting_labels_without_reviewer_column_are_rejected():
    text = f"task_id,check_index,who,label\n{R02},3,Ann,fair\n{R02},3,Bo,unfair\n"
    with pytest.raises(InputError) as raised:
        read_labels(text.encode(), "labels.csv")
    assert raised.value.code == "conflicting_labels"


def test_policy_with_added_check_keeps_reasons():
    policy = build_policy_from_labels(EXPECTED_LABELS, "Ours")
    assert policy.reasons
    assert policy.with_check(FLAGGED_CHECKS[-1], excluded=True).reasons == policy.reasons


def test_score_labels_with_other_episode_digest_are_rejected(context, tmp_path):
    cards = draw_run_sample(context, context.user_gradings[0], 1).get_cards(1, 1)
    labels = [msgspec.structs.replace(label, episode="x000000") for label in create_labels(context, cards, "fail", "")]
    with pytest.raises(InputError) as raised:
        clash_core.score(context.collection, reviews=write_labels(tmp_path, labels))
    assert raised.value.code == "no_matching_labels"


def test_corrected_rate_interval_has_nominal_coverage():
    coverages = [
        simulate_review_coverage(*round_counts, error_rates, size, 400)
        for round_counts, error_rates, size in REVIEW_SCENARIOS[::7]
    ]
    assert sum(coverages) / len(coverages) > 0.95
    assert min(coverages) > 0.92  # 93%, minus the sampling error of this small simulation


def test_released_labels_policy_and_workspace_load_completely(tmp_path):
    labels_file = RELEASED_DIRECTORY / "labels-v1.csv"
    labels = read_labels(labels_file.read_bytes(), "labels.csv")
    assert [(label.label, label.reviewer, label.reason, bool(label.model)) for label in labels] == [
        ("unfair", "=Zoë", "Never asked,\nreally", False),
        ("unfair", "Bo", "", False),
        ("pass", "Bo", "It says so", True),
    ]
    policy = resolve_policy(RELEASED_DIRECTORY / "policy-v2.json")
    expected_policy = build_policy_from_labels(labels, "Ours")
    assert policy == expected_policy
    assert policy.reasons == expected_policy.reasons

    directory = shutil.copytree(RELEASED_DIRECTORY / "workspace-v2", tmp_path / "copy")
    workspace = Workspace(locations.open_shared_store(directory))
    assert encode_labels(workspace.get_state().labels) == encode_labels(labels)
    assert len(workspace.get_state().report_episodes) == 1
    assert load_task(workspace.get_collection().specs[0]).solution
    assert clash_core.score(directory)["passed"].tolist() == [9]
    assert clash_core.score(directory, policy=policy)["passed"].tolist() == [10]
    assert clash_core.score(directory, reviews=labels_file)["passed"].tolist() == [10, 9]


def build_labels_file_with_times(*times):
    """Return a labels file in which one reviewer labels one check fair at `times[0]` and unfair at the others."""
    rows = [f'{R02},3,Ann,{"unfair" if index else "fair"},"{text}"' for index, text in enumerate(times)]
    return "\n".join(["task_id,check_index,reviewer,label,time", *rows]).encode()


@pytest.fixture
def tokyo_time_zone(monkeypatch):
    """Set the local time zone to UTC+9 for the test."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("tokyo_time_zone")
@pytest.mark.parametrize(
    "text",
    [
        "2027-01-25 9:00:00",
        "2027-01-25 09:00:00 UTC",
        "2027-01-25T18:00:00+09:00",
        "2027/01/25 6:00:00 PM GMT+9",
        "1/25/2027 9:00:00",
        "1/25/27 9:00",
        "25/01/2027 09:00",
        "25.01.27 09:00",
        "25-Jan-27 9:00 AM",
        "1800867600",
        "1800867600000",
        "46412.375",
        "46412,3750000001",
    ],
)
def test_read_labels_spreadsheet_time_is_normalized_to_utc(text):
    labels = read_labels(build_labels_file_with_times(text, "2027-01-25T08:00:00Z"), "labels.csv")
    assert labels[0].time == "2027-01-25T09:00:00Z"
    assert build_policy_from_labels(labels, "policy").is_empty


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["1/2/2027 9:00"], "ambiguous"),
        (["1/2/2027", "1/25/2027", "25/1/2027"], "ambiguous"),
        (["27-01-05"], "ambiguous"),
        (["2027-01-05 10:00 CST"], "time zone"),
        (["10:00"], "lacks the year"),
        (["yesterday"], "not a date"),
        (["1.79914E+09"], "not a date"),
        (["2027-13-45T00:00:00Z"], "month"),
    ],
)
def test_read_labels_invalid_time_is_rejected_with_cause(times, cause):
    with pytest.raises(InputError, match=f"line 2: time.*{cause}") as raised:
        read_labels(build_labels_file_with_times(*times), "labels.csv")
    assert raised.value.code == "invalid_value"


@pytest.mark.parametrize(("other", "expected"), [("1/25/2027", "2027-01-02"), ("25/1/2027", "2027-02-01")])
def test_read_labels_unambiguous_row_sets_date_order(other, expected):
    assert read_labels(build_labels_file_with_times("1/2/2027", other), "labels.csv")[0].time == f"{expected}T00:00:00Z"


def test_stored_labels_with_unvalidated_times_are_ordered_and_exported():
    labels = [
        Label(R02, 3, "Ann", "fair", time="1/25/2027 10:00"),
        Label(R02, 3, "Ann", "fair", time="yesterday"),
        Label(R02, 3, "Ann", "unfair", time="1/24/2027 10:00"),
    ]
    assert build_policy_from_labels(labels, "policy").is_empty
    times = [label.time for label in read_labels(encode_labels(labels), "labels.csv")]
    assert times == ["2027-01-25T10:00:00Z", "", "2027-01-24T10:00:00Z"]


@pytest.mark.parametrize("reason", ["unknown", "?", "none", "-", "n/a", "NA", "'NA"])
def test_encode_labels_null_like_reason_survives_round_trip(reason):
    assert read_labels(encode_labels([Label(R02, 3, "Ann", "fair", reason)]), "labels.csv")[0].reason == reason


def test_read_labels_na_cells_are_empty():
    text = f'"","task_id","check_index","reviewer","label","reason","model"\n"1","{R02}",3,"Ann","fair",NA,NA\n'
    text += f'"2","{V02}",2,"Ann",NA,NA,NA\n'
    assert read_labels(text.encode(), "labels.csv") == [Label(R02, 3, "Ann", "fair")]


def test_labels_same_file_name_without_reviewers_is_rejected(tmp_path):
    header = "task_id,check_index,label\n"
    files = {"a/labels.csv": "fair", "b/Labels.csv": "unfair", "b/Bo.csv": "unfair"}
    write_files(tmp_path, {name: f"{header}{R02},3,{value}\n".encode() for name, value in files.items()})
    first, same_name, other_name = (tmp_path / name for name in files)
    with pytest.raises(InputError) as raised:
        clash_core.labels([first, same_name])
    assert raised.value.code == "ambiguous_reviewer"
    pairs = clash_core.labels([first, first, other_name])
    assert pairs[["a", "b", "agreement"]].to_numpy().tolist() == [["Bo", "labels", 0]]


@pytest.mark.parametrize(("first_reviewer", "code"), [("", "conflicting_labels"), ("Ann", "invalid_value")])
def test_read_labels_empty_reviewer_cells_are_rejected(first_reviewer, code):
    text = f"task_id,check_index,reviewer,label\n{R02},3,{first_reviewer},fair\n{R02},3,,unfair\n"
    with pytest.raises(InputError) as raised:
        read_labels(text.encode(), "labels.csv")
    assert raised.value.code == code


def test_score_with_only_unsampled_reviews_prints_table(tmp_path):
    verdicts = write_files(
        tmp_path, {"agent.csv": f"task_id,check_index,role,passed\n{R02},2,required,false\n".encode()}
    )
    labels = write_labels(tmp_path, [Label(R02, 2, "Ann", "pass", model="agent")])
    result = run_cli("score", verdicts / "agent.csv", "--reviews", labels)
    assert result.returncode == 0, result.stderr
    assert "agent (reviewed, post hoc)" in result.stdout


def load_runs(**runs):
    """Return a collection of the episode lists in `runs`, each under its keyword as the model name."""
    return load_upload(
        {f"{name}.jsonl": to_json_lines([record | {"model": name} for record in runs[name]]) for name in runs}
    )


def add_durations(records, first_duration):
    """Return `records` with distinct durations that count up from `first_duration`."""
    return [record | {"duration_s": first_duration + index} for index, record in enumerate(records)]


def create_sample_labels(collection, sample_text=None, size=10):
    """Return "pass" labels on `size` passed and `size` failed rounds, drawn with seed 5 from `collection`'s first run.

    They are written to a labels file and read back. `sample_text` replaces the sample description that they store.
    """
    context = build_context(collection, {})
    sample_text = sample_text or format_sample(find_run_sample([], context.user_gradings[0], 5))
    cards = draw_run_sample(context, context.user_gradings[0], 5).get_cards(5, size)
    labels = create_labels(context, cards, "pass", sample_text)
    return read_labels(encode_labels(labels), "labels.csv")


def test_attach_labels_renamed_run_is_found_by_digest():
    records = build_full_episodes(3)[:60]
    reviewed_run = add_durations(records, 10)
    other_run = add_durations(records, 100)
    labels = create_sample_labels(load_runs(old=reviewed_run))
    attached = attach_labels_to_runs(labels, load_runs(new=reviewed_run, old=other_run))
    assert {label.model for label in attached} == {"new"}
    assert all(label.run_id for label in attached)


@pytest.mark.parametrize("duration", [None, 0, 41.5])
def test_attach_labels_with_missing_or_constant_durations_match_only_by_run_name(duration):
    records = [record | {"duration_s": duration} for record in build_full_episodes(3)[:60]]
    labels = create_sample_labels(load_runs(old=records))
    assert not any(label.run_id for label in attach_labels_to_runs(labels, load_runs(other=records)))
    assert all(label.run_id for label in attach_labels_to_runs(labels, load_runs(old=records)))


def test_attach_labels_to_other_run_with_only_one_matching_episode_digest_are_not_applied():
    records = add_durations(build_full_episodes(3)[:60], 10)
    labels = create_sample_labels(load_runs(old=records))
    other_run = [record if record["task_id"] == labels[0].task_id else record | {"steps": 99} for record in records]
    assert not any(label.run_id for label in attach_labels_to_runs(labels, load_runs(other=other_run)))


def test_attach_labels_two_matching_runs_are_not_applied():
    records = add_durations(build_full_episodes(3)[:60], 10)
    labels = create_sample_labels(load_runs(old=records))
    collection = load_runs(first=records, second=[*records, build_full_episodes(3)[60]])
    assert len(collection.runs) == 2
    assert not any(label.run_id for label in attach_labels_to_runs(labels, collection))


def test_corrected_rate_after_run_grows_keeps_its_population(context, tmp_path):
    partial_run = load_runs(m=build_full_episodes(3)[:300])
    file = write_labels(tmp_path, create_sample_labels(partial_run))
    partial_context = build_context(partial_run, {"reviews": file})
    full_context = build_context(context.collection, {"reviews": file})
    before = build_corrected_rates_table(partial_context, partial_context.labels).frame.iloc[0]
    after = build_corrected_rates_table(full_context, full_context.labels).frame.iloc[0]
    assert after.drop("run_rounds").to_dict() == before.drop("run_rounds").to_dict()
    assert after[["passes_reviewed", "fails_reviewed", "rounds", "run_rounds"]].tolist() == [10, 10, 300, 600]


def test_corrected_rate_version_1_sample_after_run_grows_covers_all_rounds_and_is_a_range(context):
    labels = attach_labels_to_runs(
        create_sample_labels(load_runs(m=build_full_episodes(3)[:300]), "seed 5"), context.collection
    )
    row = build_corrected_rates_table(context, labels).frame.iloc[0]
    assert row[["passes_reviewed", "fails_reviewed", "rounds"]].tolist() == [10, 10, 600]
    assert row["unreviewed_rounds"] > 0
    assert row["corrected_rate_min"] < row["corrected_rate_max"]


def test_parse_sample_formatted_text_round_trips():
    sample = Sample(7, frozenset([R02, V02, "other, é"]))
    assert parse_sample(format_sample(sample)) == sample


def test_parse_sample_truncated_population_keeps_only_seed():
    assert parse_sample(format_sample(Sample(7, frozenset([R02, V02, "other, é"])))[:40]) == Sample(7)


def test_parse_sample_unknown_syntax_returns_none():
    assert parse_sample("seed 7, all") is None


def test_released_version_2_labels_keep_population_and_reason():
    (label,) = read_labels((RELEASED_DIRECTORY / "labels-v2.csv").read_bytes(), "labels.csv")
    assert label.reason == "NA"
    assert parse_sample(label.sample) == Sample(5, frozenset([R02, V02, "example_tour_venue_v01_r02"]))
