"""The failed rounds of each run, counted by cause."""

from collections import Counter
from typing import Any

lazy import pandas as pd

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.failure_attribution import CAUSES, attribute_failures
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.topics.base import (
    average_over_repeats,
    format_mean,
    format_mean_count,
    format_mean_qualifier,
    format_pool_name,
    select_pool,
)
from clash_core.formatting import format_list
from clash_core.scoring.grading import Grading

_CAUSES_BY_PHRASE = frozendict(
    {  # each phrase follows a count in the answer
        "from a crash, a provider error or a grader error": ("crashed", "provider", "grader_fault"),
        "from flagged checks or unwinnable rounds": ("unwinnable", "conservative", "upper_bound"),
        "from split votes": ("split_vote",),
        "with no required check left": ("emptied",),
        "not run": ("not_run",),
    }
)
UNKNOWN_CAUSE_SUFFIX = "is not known: that needs per-check verdicts."


def count_causes(context: AnalysisContext, matrix: ScoreMatrix) -> pd.DataFrame:
    """Return a row for each entry of `matrix` and each cause for which it has a failed round, averaging repeats.

    The columns are `model`, `cause`, `rounds`, `of_failures` (the share of its failed rounds) and `meaning`. `context`
    must have a row per repeat.
    """

    def count_rounds(grading: Grading) -> list[int]:
        """Return the number of failed rounds of `grading` for each of `CAUSES`, in that order.

        "not_run" counts the rounds that the matrix scores as failed although `grading` lacks them.
        """
        counts = Counter(cause for cause in attribute_failures(context, grading).tolist() if cause)
        failed_count = int((context.matrix.passed.high[context.gradings.index(grading)] == 0).sum())
        counts["not_run"] = failed_count - counts.total()
        return [counts[key] for key in CAUSES]

    rows = []
    for entry in matrix.entries:
        counts = average_over_repeats(entry, count_rounds)
        for (key, cause), count in zip(CAUSES.items(), counts, strict=True):
            if count:
                rows.append((entry.name, key, count, count / counts.sum(), cause.meaning))
    return pd.DataFrame(rows, columns=["model", "cause", "rounds", "of_failures", "meaning"])


def describe_failures(
    context: AnalysisContext, matrix: ScoreMatrix, causes: pd.DataFrame, pooled_names: list[str]
) -> str:
    """Return the answer: the failed rounds of `pooled_names` by cause, and their undecided rounds.

    `causes` is the result of `count_causes`. `context` must have a row per repeat.
    """
    counts = causes[causes["model"].isin(pooled_names)].groupby("cause")["rounds"].sum()
    pool_name = format_pool_name(matrix, pooled_names)
    mean_qualifier = format_mean_qualifier(matrix, pooled_names)
    answer = _describe_causes(pool_name, mean_qualifier, Counter(counts.to_dict()))
    undecided_counts = dict(zip(context.gradings, context.matrix.passed.undecided.sum(axis=1), strict=True))
    entries = select_pool(matrix, pooled_names).entries
    if undecided_count := sum(average_over_repeats(entry, undecided_counts.__getitem__).item() for entry in entries):
        answer += f" Undecided, and not counted here: {format_mean_count(undecided_count, 'round')}{mean_qualifier}."
    return answer


def _describe_causes(pool_name: str, mean_qualifier: str, counts: Counter[Any]) -> str:
    """Return sentences on `counts`, the number of failed rounds of `pool_name` by key in `CAUSES`.

    `mean_qualifier` is a suffix for the total, such as " (mean per run)", or "".
    """
    if not counts.total():
        return f"No round of {pool_name} is known to have failed."
    if counts["unknown"] == counts.total():
        failed_rounds = format_mean_count(counts.total(), "round")
        return f"Why {pool_name} failed {failed_rounds}{mean_qualifier} {UNKNOWN_CAUSE_SUFFIX}"
    phrases = []
    for phrase, causes in _CAUSES_BY_PHRASE.items():
        if count := sum(counts[cause] for cause in causes):
            phrases.append(f"{format_mean(count)} {phrase}")
    external_causes = format_list(phrases, len(_CAUSES_BY_PHRASE))
    prefix = f"Of {format_mean_count(counts.total(), 'failed round')} of {pool_name}{mean_qualifier}"
    if counts["remaining"]:
        verb = "has" if counts["remaining"] == 1 else "have"
        sentences = [f"{prefix}, {format_mean(counts['remaining'])} {verb} no recorded external cause."]
        if phrases:
            sentences.append(f"{'Others' if counts['unknown'] else 'The others'}: {external_causes}.")
    else:
        sentences = [f"{prefix}, these have an external cause: {external_causes}."]
    if counts["unknown"]:
        sentences.append(f"The cause of {format_mean(counts['unknown'])} {UNKNOWN_CAUSE_SUFFIX}")
    return " ".join(sentences)
