"""The pages show a sampled run's estimated Pass Rate, and never the raw rate of its rounds."""

import numpy as np
import pandas as pd

import clash_core
from benchmarks.sampling_agents import load_published_scores
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import AnalysisSettings
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import get_sample_order
from pages.views.ablation import _describe_sampled_groups
from tests.pages.actions import click_text, expect_text, upload_files

ALL_POSITIONS = get_sample_order(0)
SAMPLE_POSITIONS = ALL_POSITIONS[:150]
RAW_PERCENT = "40.7"  # 61 of the sample's 150 rounds pass


def build_opus_table(model, positions):
    """Return the published outcomes of Claude Opus 5 at the v8 `positions`, as a table of the run `model`."""
    model_names, scores = load_published_scores()
    passed = scores[model_names.index("Claude Opus 5")] == 1
    return pd.DataFrame({"model": model, "task_id": get_v8_corpus().task_id[positions], "success": passed[positions]})


def test_score_page_with_samples_shows_estimate_and_progress(visit, server):
    """Upload a finished and an unfinished sample, and open Score, its Intervals tab and Rounds."""
    page = visit(server, "score")
    runs = {
        "sampled.csv": build_opus_table("sampled", SAMPLE_POSITIONS),
        "running.csv": build_opus_table("running", np.sort(SAMPLE_POSITIONS)[:70]),
    }
    upload_files(page, {name: frame.to_csv(index=False).encode() for name, frame in runs.items()})
    expect_text(page, "an estimated 25.8% of 600 rounds", "70 of at least")
    assert RAW_PERCENT not in page.inner_text("body")
    click_text(page, "Intervals")
    expect_text(page, "Thin lines are 95% intervals", "sampled (estimate)")
    assert RAW_PERCENT not in page.inner_text("body")
    page = visit(server, "rounds?run=sampled", same_browser_as=page)
    expect_text(page, "an estimated 25.8% of 600 rounds", "61 passed")


def test_describe_sampled_groups_with_assigned_group_uses_group_name_not_run_name():
    runs = [build_opus_table("baseline", ALL_POSITIONS), build_opus_table("sampled", SAMPLE_POSITIONS)]
    collection = clash_core.load(runs)
    collection = collection.assign_groups({run.id: "tuned" for run in collection.runs if run.name == "sampled"})
    (description,) = _describe_sampled_groups(AnalysisContext(collection, AnalysisSettings(baseline="baseline")))
    assert "Pass Rate of tuned" in description
