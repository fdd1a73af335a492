"""Run keys, run ids and episode digests are stored in users' files, so their values never change."""

import shutil

import pytest

from clash_core.review.labels import attach_labels_to_runs, compute_episode_digest
from clash_core.workspace.store import Store
from clash_core.workspace.workspace import Workspace
from tests.support.samples import ALPHA, BETA, HEADER, R02, ROOT, build_rows, get_names, load_upload, read_files, to_csv

RELEASED = ROOT / "tests" / "released" / "served-v2"


@pytest.mark.parametrize(
    ("directory", "run_id", "run_key", "digest"),
    [(ALPHA, "f04462eec655", "kb6381418", "xb23826"), (BETA, "31d839c25127", "kce4cd791", "x6b5d2d")],
    ids=["alpha", "beta"],
)
def test_identifiers_of_harness_run_match_released_values(directory, run_id, run_key, digest):
    (grading,) = load_upload(read_files(directory, "srv/runs/r01/")).gradings
    assert grading.run.id == run_id
    assert grading.parsed_run.key == run_key
    assert compute_episode_digest(grading, R02) == digest


def test_identifiers_of_table_named_by_its_file_match_released_values():
    (grading,) = load_upload({"it's é.csv": to_csv([row[1:] for row in build_rows()], HEADER[1:])}).gradings
    assert grading.run.id == "131ebf1de74d"
    assert grading.parsed_run.key == "k477a4226"


def test_released_workspace_with_served_tables_keeps_rename_join_and_label(tmp_path):
    # A run id depends on the path, and the workspace was made while /srv/runs was served.
    served = load_upload(read_files(RELEASED / "runs", "srv/runs/"))
    workspace = Workspace(Store(shutil.copytree(RELEASED / "workspace", tmp_path / "workspace")), lambda: served)
    (label,) = attach_labels_to_runs(workspace.get_state().labels, workspace.get_collection())
    assert sorted(get_names(workspace.get_collection())) == ["renamed-model", "split-model"]
    assert label.run_id == "469dc321b9b2"
    assert workspace.get_state().prices == {"renamed-model": [1.0, 2.0, None, None]}
