"""The run-to-run noise that a plan assumes."""

import numpy as np
import pandas as pd

import clash_core
from clash_core.reference.benchmark import get_v8_corpus


def test_plan_identical_repeats_with_undecided_round_uses_published_noise():
    passed = pd.array(np.arange(600) % 4 == 0, dtype="boolean")
    passed[0] = None
    run = pd.DataFrame({"model": "agent", "task_id": list(get_v8_corpus().position), "success": passed})
    table = clash_core.plan_sample(data=pd.concat([run.assign(run=1), run.assign(run=2)]), gain=2, table="repeats")
    # The two published repeats differ in 69 rounds, and 2.954 is the sum of the t quantiles for level and power.
    assert table["required_repeats"][0] == 5  # 2.954² x 69 / 600² / 0.02² = 4.2
