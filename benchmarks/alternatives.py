"""The scripts that a researcher would write without this product. They validate nothing."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

from clash_core.scoring.arrays import Array


def count_passes_with_pandas(verdicts: pd.DataFrame, excluded_checks: pd.DataFrame) -> list[int]:
    """Return the sorted numbers of passed rounds of the models in `verdicts`, ignoring `excluded_checks`."""
    merged = verdicts.merge(excluded_checks, on=["task_id", "check_index"], how="left")
    required = merged[(merged["role"] == "required") & merged["excluded"].isna()]
    round_scores = required["passed"].astype(float).groupby([required["model"], required["task_id"]]).mean()
    return sorted((round_scores == 1).groupby("model").sum())


def count_matches_with_json(run_directory: Path, text: str) -> int:
    """Return how many action, stdout and stderr fields in `run_directory` contain the lowercase `text`, in any case."""
    match_count = 0
    for path in run_directory.glob("*.jsonl"):
        with path.open(encoding="utf-8") as lines:
            for steps in (json.loads(line)["trajectory"] for line in lines):
                match_count += sum(
                    text in (step[key] or "").lower() for step in steps for key in ("action", "stdout", "stderr")
                )
    return match_count


def compute_p_with_scipy(domain_differences: Array) -> float:
    """Return SciPy's Monte Carlo sign-flip p-value of `domain_differences`."""
    test = scipy.stats.permutation_test(
        (domain_differences,), np.mean, permutation_type="samples", n_resamples=9_999, vectorized=True, rng=0
    )
    return float(test.pvalue)
