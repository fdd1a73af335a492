"""The judge's error rates, and the corrected Pass Rate, estimated from a random sample of reviewed rounds.

Here a "sample" is a review sample. A "sampled run" is a run of a stratified sample of the benchmark.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.rates import build_interval_columns
from clash_core.analysis.results import ResultTable, to_columns
from clash_core.formatting import format_count, format_percent
from clash_core.io.tabular.labels_file import Label
from clash_core.review.labels import compute_reviewed_verdicts
from clash_core.review.samples import ReviewSample, Sample, draw_review_sample, group_sampled_rounds
from clash_core.scoring.arrays import Bounds
from clash_core.scoring.corpus import CheckId
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Verdict
from clash_core.stats.review_correction import ReviewStratum, compute_rate_correction

_DISPLAY_KEYS = [
    "model",
    "corrected_rate",
    "interval",
    "pass_rate",
    "rounds",
    "wrong_passes",
    "passes_reviewed",
    "wrong_fails",
    "fails_reviewed",
    "seed",
]
_RANGE_KEYS = ("pass_rate", "corrected_rate", "wrong_passes", "wrong_fails")
_COLUMN_KEYS = [
    "model",
    *(f"{key}{suffix}" for key in _RANGE_KEYS for suffix in ("", "_min", "_max")),
    *("ci_low", "ci_high", "passes_reviewed", "fails_reviewed", "seed", "rounds", "run_rounds", "unreviewed_rounds"),
]
_TITLE = "Pass Rate corrected by review"
_METHOD_NOTE = (
    "Unlike the other intervals, this one is for these rounds and not for new domains. Unsure answers, and checks not "
    "yet reviewed in a sampled round, count both ways. Wrong passes are a share of the sampled passes, and wrong fails "
    "of the sampled fails."
)
_NO_SAMPLE_NOTE = "Verdicts that were not sampled at random give no estimate. Review a random sample."


def draw_run_sample(context: AnalysisContext, grading: Grading, seed: int) -> ReviewSample:
    """Return the random review order, for `seed`, of the rounds of `grading` whose outcome depends on the judge.

    It applies the policy of `context`, and ignores its round filters.
    """
    unfiltered = _isolate_unfiltered(context, grading)
    passed = unfiltered.matrix.passed.select(0, unfiltered.matrix.round_columns[grading])
    return draw_review_sample(grading, unfiltered.find_required_checks(grading), passed, seed)


def find_run_sample(labels: Sequence[Label], grading: Grading, seed: int) -> Sample:
    """Return the `Sample` (a seed and a population) under which the reviews of `grading` with `seed` are stored.

    The population is the set of rounds that the sample is drawn from. It is taken from `labels` if any belongs to this
    run and `seed`, and is otherwise the run's current rounds.
    """
    for run_id, sample in group_sampled_rounds(labels):
        if run_id == grading.run.id and sample.seed == seed:
            return sample
    return Sample(seed, grading.task_ids)


def get_population(grading: Grading, sample: Sample | None) -> frozenset[str]:
    """Return the task ids of `grading` that `sample` covers: all of them if its population is unknown."""
    if sample is None or sample.population is None:
        return grading.task_ids
    return sample.population & grading.task_ids


def build_corrected_rates_table(context: AnalysisContext, labels: Sequence[Label]) -> ResultTable:
    """Return the corrected Pass Rate and the judge's error rates for each run and review sample in `labels`.

    The sample with the most labeled rounds is first. `labels` must come from `attach_labels_to_runs`. A sample is
    omitted if its run cannot be scored on the rounds that it was drawn from. A sampled run has only error rates.
    """
    rows = []
    unscored_notes = {}
    sampled_rounds = group_sampled_rounds(labels)
    for run_id, sample in sorted(sampled_rounds, key=lambda key: -len(sampled_rounds[key])):
        grading = context.collection.recorded_gradings[run_id]
        verdicts = compute_reviewed_verdicts(labels, run_id)
        if row := _build_corrected_rate_row(context, grading, sample, sampled_rounds[run_id, sample], verdicts):
            rows.append(row)
        elif reason := _isolate_unfiltered(context, grading).matrix.entries[0].unscored_reason:
            unscored_notes[run_id] = f"{grading.name}: {reason}"
    columns = to_columns({key: [row[key] for row in rows] for key in _COLUMN_KEYS})
    if not rows:
        return ResultTable("corrected", _TITLE, columns, _DISPLAY_KEYS, [*unscored_notes.values()] or [_NO_SAMPLE_NOTE])
    sampled_run_notes = dict.fromkeys(_describe_estimate(row) for row in rows if np.isnan(row["pass_rate_min"]))
    summary = _describe_estimate(rows[0])
    notes = [note for note in sampled_run_notes if note != summary]
    notes += unscored_notes.values()
    notes += [note for row in rows for note in _describe_coverage(row)]
    return ResultTable("corrected", _TITLE, columns, _DISPLAY_KEYS, [*notes, _METHOD_NOTE], summary)


def describe_population(round_count: int, run_round_count: int) -> str:
    """Return a note that a review sample covers only the `round_count` rounds that its run had when it was drawn.

    `run_round_count` is the number of rounds that the run has now.
    """
    return (
        f"The sample covers the {format_count(round_count, 'round')} that the run had when it was drawn, of "
        f"{run_round_count:,} now. Another seed draws from all of them."
    )


def _isolate_unfiltered(context: AnalysisContext, grading: Grading) -> AnalysisContext:
    """Return a context of `grading` alone that scores exactly the rounds it has, under the policy of `context`."""
    return context.isolate_grading(grading).replace_settings(
        rounds=None, missing_fail=False, without_unwinnable=False, without_emptied=False
    )


def _describe_estimate(row: Mapping[str, Any]) -> str:
    """Return a sentence with the corrected rate of `row`, its interval and the rate as judged.

    For a sampled run, the sentence says why it has no corrected rate.
    """
    if np.isnan(row["pass_rate_min"]):
        return (
            f"{row['model']} has no corrected Pass Rate, because it is a sampled run: its rounds favor those that can "
            "be passed, and the correction does not weight them. Its wrong passes and fails describe only those "
            "rounds. Review a full run to get one."
        )
    corrected_rate = format_percent(row["corrected_rate_min"], row["corrected_rate_max"])
    judged_rate = format_percent(row["pass_rate_min"], row["pass_rate_max"])
    scope = f"its {format_count(row['rounds'], 'round')}"
    if row["rounds"] < row["run_rounds"]:
        scope = f"the {format_count(row['rounds'], 'round')} that the sample covers"
    return (
        f"By a review of {format_count(row['passes_reviewed'] + row['fails_reviewed'], 'sampled round')}, "
        f"{row['model']} passes {corrected_rate} of {scope} "
        f"(95% interval {format_percent(row['ci_low'], row['ci_high'])}), against {judged_rate} as judged."
    )


def _describe_coverage(row: Mapping[str, Any]) -> list[str]:
    """Return notes on the rounds that the sample of `row` does not cover, or that are not fully reviewed."""
    prefix = f"{row['model']}, seed {row['seed']}:"
    notes = []
    if row["rounds"] < row["run_rounds"]:
        notes.append(f"{prefix} {describe_population(row['rounds'], row['run_rounds'])}")
    if row["unreviewed_rounds"]:
        notes.append(f"{prefix} {format_count(row['unreviewed_rounds'], 'more sampled round')} not fully reviewed.")
    return notes


def _build_corrected_rate_row(
    context: AnalysisContext,
    grading: Grading,
    sample: Sample,
    labeled_ids: Collection[str],
    verdicts: Mapping[CheckId, int],
) -> dict[str, Any] | None:
    """Return the table row for `sample`, or None if `grading` cannot be scored on the sample's population.

    `labeled_ids` are the rounds with a label from `sample`, and `verdicts` are the reviewers' majority verdicts. For a
    sampled run the row has the judge's error rates and no Pass Rate, which would be unweighted. The keys are
    `_COLUMN_KEYS`.
    """
    population = get_population(grading, sample)
    if not population:
        return None
    unfiltered = _isolate_unfiltered(context, grading)
    rate = unfiltered.replace_settings(rounds=population).matrix.pass_rate.select(0)
    if np.isnan(rate.low):
        return None
    rate = rate.keep_where(~unfiltered.matrix.is_sample[0])
    review_order = draw_run_sample(context, grading, sample.seed).restrict_to(population)

    def count_reviews(task_ids: list[str], *, judged_as_passed: bool) -> tuple[ReviewStratum, int]:
        """Return the counts of reviewed, overturned and unsure rounds in `task_ids`, and how many are fully reviewed.

        `task_ids` are in review order, and `judged_as_passed` is their recorded outcome. All rounds up to the last
        labeled one count as reviewed, because omitting a skipped round would bias the sample.
        """
        reached_count = max((index + 1 for index, task_id in enumerate(task_ids) if task_id in labeled_ids), default=0)
        verdict_sets = [
            {verdicts.get((task_id, check_index)) for check_index in review_order.check_indices[task_id]}
            for task_id in task_ids[:reached_count]
        ]
        fail_count = sum(Verdict.FAIL in verdict_set for verdict_set in verdict_sets)
        pass_count = sum(verdict_set == {Verdict.PASS} for verdict_set in verdict_sets)
        complete_count = sum(Verdict.FAIL in verdict_set or None not in verdict_set for verdict_set in verdict_sets)
        overturned_count = fail_count if judged_as_passed else pass_count
        unsure_count = reached_count - fail_count - pass_count
        return ReviewStratum(len(task_ids), reached_count, overturned_count, unsure_count), complete_count

    passed, passes_reviewed = count_reviews(review_order.passed, judged_as_passed=True)
    failed, fails_reviewed = count_reviews(review_order.failed, judged_as_passed=False)
    correction, correction_interval = compute_rate_correction(passed, failed, len(population))
    corrected_rate = Bounds(*np.clip(np.add(rate, correction), 0, 1))
    interval = Bounds(*np.clip(np.add(rate, correction_interval), 0, 1))
    values = rate.to_columns("pass_rate") | corrected_rate.to_columns("corrected_rate")
    values |= build_interval_columns(interval)
    for key, stratum in (("wrong_passes", passed), ("wrong_fails", failed)):
        overturned_share = Bounds(*np.array(stratum.compute_overturned_share(), float))
        values |= overturned_share.keep_where(stratum.reviewed_count > 0).to_columns(key)
    return {
        "model": grading.name,
        **{key: float(value) for key, value in values.items()},
        "passes_reviewed": passes_reviewed,
        "fails_reviewed": fails_reviewed,
        "seed": str(sample.seed),
        "rounds": len(population),
        "run_rounds": len(grading.rounds),
        "unreviewed_rounds": passed.reviewed_count + failed.reviewed_count - passes_reviewed - fails_reviewed,
    }
