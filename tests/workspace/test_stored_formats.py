"""What a release stored is written again with the same keys and values, whatever the Python names are."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from clash_core.workspace import serialization
from clash_core.workspace.store import Store
from tests.support.samples import ROOT

RELEASED = ROOT / "tests" / "released"


def assert_contains(actual, expected):
    """Assert that the JSON value `actual` equals `expected`, except that its objects may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def read_database(directory):
    """Return the decoded JSON values in the database of the workspace `directory`, by key."""
    with closing(sqlite3.connect(directory / "workspace.sqlite")) as database:
        return {key: json.loads(value) for key, value in database.execute("SELECT key, value FROM contents")}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("workspace-*/files/*.json.gz")), ids=lambda path: path.name[:8])
def test_released_file_when_encoded_again_keeps_keys_and_values(path):
    data = path.read_bytes()
    if serialization.contains_specs(data):
        encoded = serialization.encode_spec_sets(serialization.decode_spec_sets(data, Path()))
    else:
        encoded = serialization.encode_parsed_run(serialization.decode_parsed_run(data, ""))
    actual = json.loads(gzip.decompress(encoded), parse_constant=str)  # as text, NaN equals itself
    expected = json.loads(gzip.decompress(data), parse_constant=str)
    assert_contains(actual, expected)


@pytest.mark.parametrize("name", ["workspace-v1", "workspace-v2", "workspace-v3", "served-v2/workspace"])
def test_released_database_when_copied_to_new_store_keeps_keys_and_values(name, tmp_path):
    released = shutil.copytree(RELEASED / name, tmp_path / "released")
    (tmp_path / "new" / "files").mkdir(parents=True)
    with Store(released).read_state() as stored, Store(tmp_path / "new").write_state() as new:
        new.copy_from(stored)
    assert_contains(read_database(tmp_path / "new"), read_database(released))
