"""Small DataFrames in the input format, which stand for sampled and incompletely graded runs."""

import pandas as pd

from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import get_sample_order
from tests.support.samples import V02


def build_undecided_table(model="mine"):
    """Return the verdicts of the round `V02`, in which a required check has no verdict and the others pass."""
    roles = ["diagnostic", *["required"] * 4]
    verdicts = [True, None, True, True, True]
    return pd.DataFrame({"model": model, "task_id": V02, "check_index": range(5), "role": roles, "passed": verdicts})


def build_sample_table():
    """Return the round outcomes of the run `sampled`: a sample of 150 rounds, of which the first 60 pass."""
    task_ids = get_v8_corpus().task_id[get_sample_order(0)[:150]]
    return pd.DataFrame({"model": "sampled", "task_id": task_ids, "passed": [True] * 60 + [False] * 90})
