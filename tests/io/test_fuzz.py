"""Fuzz tests: any input loads or raises `InputError`."""

import gzip
import json
from contextlib import suppress
from copy import deepcopy

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clash_core
from clash_core import InputError
from clash_core.io import policy_formats
from tests.support.samples import (
    ALPHA_SCORES,
    BETA,
    HEADER,
    R02,
    R04,
    RESULTS,
    SAMPLES,
    TASKS,
    build_rows,
    export_csv,
    get_checks,
    load_table,
    load_upload,
    read_episodes,
    read_files,
    score_all_policies,
    to_json_lines,
    to_zip,
)
from tests.support.table_formats import EQUIVALENT_TABLES

VALID_FILES = {name: data.encode() if isinstance(data, str) else data for name, data in EQUIVALENT_TABLES.items()}
VALID_FILES |= read_files(BETA) | read_files(SAMPLES / "single-task") | read_files(TASKS / R04)
VALID_FILES |= {
    "run.zip": to_zip(read_files(BETA)),
    "m.jsonl.gz": gzip.compress(to_json_lines(read_episodes()).encode()),
}
VALID_FILES["export.csv"] = export_csv(clash_core.load(RESULTS))
VALID_DOCUMENTS = {
    "m.jsonl": read_episodes()[0] | {"trajectory": []},
    "verdicts.json": json.loads(VALID_FILES["verdicts.json"]),
    "specs.json": json.loads(VALID_FILES["specs.json"]),
    "report.json": {"llm_model": "m", "results": [read_episodes()[2] | {"trajectory": []}]},
    "recorded.json": {"task_id": R02, "evaluation": {"success": True, "details": get_checks(read_episodes()[0])}},
    "rows.json": [dict(zip(HEADER, row, strict=True)) for row in build_rows()[:3]],
    "columns.json": json.loads(EQUIVALENT_TABLES["split.json"]),
    "a.interactions.jsonl": json.loads(next(BETA.glob("log/*")).read_text().splitlines()[1]),
}
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(["task_id", "passed", "value", "x"]), children)
    ),
    max_leaves=5,
)


def assert_loads_or_raises_input_error(files):
    """Assert that loading `files` raises only `InputError`, and that any scores are valid and survive an export."""
    try:
        collection = load_upload(files, should_read_tokens=True)
    except InputError as error:
        assert str(error)
        return
    assert collection.runs or collection.specs or collection.load_report.errors
    if collection.specs:
        assert len(clash_core.check_task(collection))
    if collection.runs:
        scores = clash_core.score(collection, policy="conservative")
        assert scores[["as_published", "mean_score"]].stack().dropna().between(0, 1).all()
        reloaded_scores = clash_core.score(load_upload({"again.csv": export_csv(collection)}), policy="conservative")
        keys = ["model", "rounds", "crashed", "pass_rate", "as_published", "mean_score"]
        pd.testing.assert_frame_equal(reloaded_scores[keys], scores[keys])


@settings(max_examples=200)
@given(st.sampled_from(sorted(VALID_FILES)), st.binary(max_size=200))
def test_load_arbitrary_bytes_raises_only_input_error(name, data):
    assert_loads_or_raises_input_error({name: data})
    with suppress(InputError):
        policy_formats.decode_policy_file(data, name)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.sampled_from(sorted(VALID_FILES)), st.randoms(use_true_random=True))
def test_load_corrupted_file_raises_only_input_error(name, random):
    data = bytearray(VALID_FILES[name])
    for _ in range(random.randint(1, 3)):
        index = random.randrange(len(data) + 1)
        replacements = [
            b"",
            b'"',
            b",",
            b"\n",
            b"\r",
            b"\0",
            b"\xff",
            b"9",
            b"-",
            b"[",
            b"}",
            b"e999",
            random.randbytes(2),
        ]
        data[index : index + random.choice([0, 1, 2, 30, 10**6])] = random.choice(replacements)
    assert_loads_or_raises_input_error({name: bytes(data)})


def iterate_fields(document):
    """Yield each (container, key) in `document`, at any depth."""
    if not isinstance(document, dict | list):
        return
    children = document.items() if isinstance(document, dict) else enumerate(document)
    for key, value in children:
        yield document, key
        yield from iterate_fields(value)


@pytest.mark.parametrize("name", VALID_DOCUMENTS)
@given(random=st.randoms(use_true_random=True), value=json_values)
def test_load_arbitrary_json_field_raises_only_input_error(name, random, value):
    document = deepcopy(VALID_DOCUMENTS[name])
    container, key = random.choice(list(iterate_fields(document)))
    container[key] = value
    assert_loads_or_raises_input_error({name: json.dumps(document)})


# Run a is complete and has four duplicate rows, b lacks three verdicts of one round, and c has only a crash.
MIXED_ROWS = [*build_rows("a"), *build_rows("b")[3:], *build_rows("a")[:4], ["c", R02, "", "", "", "boom"]]


@settings(max_examples=25)
@given(st.permutations(MIXED_ROWS))
def test_score_shuffled_rows_is_unchanged(shuffled):
    collection = load_table(shuffled, [*HEADER, "error"])
    assert score_all_policies(collection, "a") == ALPHA_SCORES
    undecided = clash_core.score(collection, policy="conservative").set_index("model")["undecided"]
    assert dict(undecided) == {"a": 0, "b": 1, "c": 0}
