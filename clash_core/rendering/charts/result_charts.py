"""Build the charts of scores, comparisons, round outcomes and audit counts."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from clash_core.analysis.comparison.paired_differences import SIGNIFICANT, SIGNIFICANT_UNCORRECTED
from clash_core.analysis.outcomes import OUTCOMES
from clash_core.analysis.plots import BarPlot, DotPlot, IntervalPlot
from clash_core.analysis.published import published_models
from clash_core.analysis.results import PUBLISHED_KEY, AnalysisResult, ResultTable
from clash_core.analysis.sample_estimates import SAMPLE_KEY
from clash_core.analysis.settings import METRIC_TITLES, Metric
from clash_core.formatting import humanize_identifier
from clash_core.rendering.cells import format_column, get_bounds
from clash_core.rendering.charts import plots, vega_specs
from clash_core.rendering.charts.chart import MAX_ROWS, Chart, build_labeled_chart
from clash_core.rendering.charts.vega_specs import BLUE, FAINT_GRAY, GRAY, ORANGE, RED, SKY
from clash_core.scoring.arrays import Array, Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy_names import POLICY_TITLES

_AHEAD = "Row ahead"
_AHEAD_UNCORRECTED = "Ahead only before correction"
_BEHIND = "Row behind"
_BEHIND_UNCORRECTED = "Behind only before correction"
_NOT_SIGNIFICANT = "Not significant"
_PAIR_COLORS = frozendict(
    {
        _AHEAD: BLUE,
        _AHEAD_UNCORRECTED: "#a9d1f2",
        _BEHIND: RED,
        _BEHIND_UNCORRECTED: "#f3bfa9",
        _NOT_SIGNIFICANT: FAINT_GRAY,
    }
)
_OUTCOME_COLORS = frozendict(zip(OUTCOMES, (BLUE, SKY, f"{GRAY}70", RED, ORANGE, f"{GRAY}14"), strict=True))

_EXCLUDED_SERIES = "Excluded"
_REQUIRED_SERIES = "Required"


def build_rates_chart(runs: ResultTable, metric: Metric = "pass_rate") -> Chart | None:
    """Return a chart of `metric` and its 95% interval for each row of `runs`, or None if it has no values.

    Colors distinguish full, partial and sampled runs, and published models whose rate is quoted from upstream because
    it cannot be recomputed. If published models appear beside the user's runs, they are faint, and all rows are sorted
    by descending round count and then rate. A sample counts as having all the rounds that it estimates.
    """
    frame = _label_estimates(_label_other_corpora(runs.frame))
    note = f"{METRIC_TITLES[metric]}. {plots.INTERVAL_NOTE}"
    if plots.find_faint_rows(frame).any():
        # Readers interpret row order as a ranking, so published models are sorted together with the user's runs.
        rates = np.nan_to_num(get_bounds(frame, metric).low, nan=-1)
        round_counts = np.where(_find_sampled_rows(frame), frame["rounds_expected"], frame["rounds"])
        frame = frame.iloc[np.lexsort((-rates, -round_counts))]
        note += f" {published_models.describe_unaudited_models()}"
    is_partial = frame["rounds"] < frame["rounds_expected"]
    is_upstream = frame["passed"].isna()
    series = np.select(
        [is_upstream, _find_sampled_rows(frame), is_partial], ["upstream", "sample", "partial"], "full"
    ).tolist()
    if metric == "mean_score":
        frame = frame.assign(ci_low=frame["score_ci_low"], ci_high=frame["score_ci_high"])
    title = f"{METRIC_TITLES[metric]} with its 95% interval"
    return plots.build_chart(IntervalPlot(title, frame, metric, series=series, note=note))


def build_policies_chart(table: ResultTable, selected_policy: str) -> Chart | None:
    """Return a dot chart of `table` that highlights `selected_policy`, or None if it has no values.

    The first column of `table` labels the rows, and it has a column of rates for each policy to draw.
    """
    policies = [name for name in POLICY_TITLES if name in table.columns]
    label_key = next(iter(table.columns))
    labels = _label_estimates(_label_other_corpora(table.frame))[label_key]
    bounds = [get_bounds(table.frame, name) for name in policies]
    # Long format: one row for each combination of a table row and a policy.
    rates = Bounds(
        np.column_stack([policy_bounds.low for policy_bounds in bounds]).ravel(),
        np.column_stack([policy_bounds.high for policy_bounds in bounds]).ravel(),
    )
    frame = pd.DataFrame(
        {
            label_key: np.repeat(labels.to_numpy(), len(policies)),
            "policy": policies * table.row_count,
            PUBLISHED_KEY: np.repeat(plots.find_faint_rows(table.frame), len(policies)),
            **rates.to_columns("pass_rate"),
        }
    )
    highlighted = selected_policy if selected_policy in policies else ""
    plot = DotPlot(table.title, frame, label_key, "policy", "pass_rate", list(POLICY_TITLES), highlighted)
    return plots.build_chart(plot)


def build_pair_matrix_chart(comparison: AnalysisResult) -> Chart | None:
    """Return a matrix with two mirrored cells for each tested pair in `comparison`, colored by its conclusion.

    Runs are numbered, and the user's are starred beside published models. Only the first `MAX_ROWS` runs are drawn.
    Return None if no pair was tested.
    """
    pairs = comparison["pairs"].frame.dropna(subset="p")
    runs = comparison["runs"].frame
    tested_runs = runs[runs["model"].isin([*pairs["a"], *pairs["b"]])]
    names = list(tested_runs["model"])
    run_numbers = {name: number for number, name in enumerate(names, start=1)}
    visible_names = names[:MAX_ROWS]
    pairs = pairs[pairs["a"].isin(visible_names) & pairs["b"].isin(visible_names)]
    mirrored = pairs.assign(
        a=pairs["b"], b=pairs["a"], difference_min=-pairs["difference_max"], difference_max=-pairs["difference_min"]
    )
    cells = pd.concat([pairs, mirrored], ignore_index=True)
    cells = cells.iloc[np.argsort(cells["a"].map(run_numbers).to_numpy(int), kind="stable")]

    # The user's runs get a star, because pale colors already mean "significant only before correction".
    run_labels, star_note = plots.label_user_runs(tested_runs)
    label_by_name = dict(zip(names, run_labels, strict=True))
    labels = {name: f"{number}. {label_by_name[name]}" for name, number in run_numbers.items()}
    fields = {
        "column_number": cells["b"].map(run_numbers).to_numpy(int),
        "column_label": cells["b"].map(labels),
        "series": _classify_pairs(cells),
        "p": format_column(cells, "p"),
        "p_adjusted": format_column(cells, "p_adjusted"),
        "text": format_column(cells, "difference"),
    }
    note = "Read along a row. Strong colors are significant after correction; pale ones only before correction."
    if len(names) > MAX_ROWS:
        note += f" The chart shows the first {MAX_ROWS} runs."
    if star_note:
        note += f" {star_note}"
    build_spec = partial(vega_specs.build_matrix_spec, series=tuple(_PAIR_COLORS), colors=tuple(_PAIR_COLORS.values()))
    return build_labeled_chart("Which run is ahead of which", cells["a"].map(labels), fields, build_spec, note)


def build_round_map_chart(strips: ResultTable) -> Chart | None:
    """Return a chart with one row per run, colored by outcome, or None if `strips` is empty.

    A row of `strips` is a run's consecutive rounds with one outcome. The user's runs are starred beside published ones.
    """
    frame = strips.frame
    outcomes = set(frame["outcome"])
    colors = {humanize_identifier(outcome): color for outcome, color in _OUTCOME_COLORS.items() if outcome in outcomes}
    fields = {
        "start": frame["start"],
        "end": frame["end"],
        "first_task_id": frame["task_id"],
        "series": format_column(frame, "outcome"),
        "key": frame["model"],
    }
    labels, star_note = plots.label_user_runs(frame)
    build_spec = partial(vega_specs.build_strip_spec, series=tuple(colors), colors=tuple(colors.values()))
    return build_labeled_chart(strips.title, labels, fields, build_spec, star_note)


def build_audit_counts_chart(counts: ResultTable) -> Chart | None:
    """Return a bar of flagged checks per row of `counts`, split into excluded and required, or None if it has none.

    `counts` has a category (such as a domain) in its first column, and at most `MAX_ROWS` rows. The chart's frame has
    a row for each nonempty segment, with `is_excluded` and `key` (its category).
    """
    frame = counts.frame
    label_key = next(iter(counts.columns))
    excluded = frame.assign(checks=frame["set_aside"], what=_EXCLUDED_SERIES)
    required = frame.assign(checks=frame["checks"] - frame["set_aside"], what=_REQUIRED_SERIES)
    segments = pd.concat([excluded, required]).sort_index(kind="stable")
    segments = segments[segments["checks"] > 0]
    stack = (_EXCLUDED_SERIES, _REQUIRED_SERIES)
    # A constant legend keeps the spec equal under every policy, so the browser redraws only the data.
    plot = BarPlot(counts.title, segments, label_key, "what", "checks", stack, label_key, lists_empty_series=True)
    chart = plots.build_chart(plot)
    if chart is None:
        return None
    return replace(chart, frame=chart.frame.assign(is_excluded=segments["what"].to_numpy() == _EXCLUDED_SERIES))


def _label_other_corpora(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with ", on another corpus" after the `model` of non-v8 rows, if it has several corpora."""
    if "corpus" not in frame or frame["corpus"].nunique() < 2:
        return frame
    is_v8 = frame["corpus"].fillna(V8) == V8
    return frame.assign(model=frame["model"].where(is_v8, frame["model"] + ", on another corpus"))


def _label_estimates(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with " (estimate)" after the `model` of sampled runs, so that an exported chart marks them."""
    if SAMPLE_KEY not in frame:
        return frame
    return frame.assign(model=frame["model"].mask(_find_sampled_rows(frame), frame["model"] + " (estimate)"))


def _find_sampled_rows(frame: pd.DataFrame) -> Array:
    """Return a mask of the rows of `frame` whose rates are estimates from a sample."""
    return frame[SAMPLE_KEY].notna().to_numpy() if SAMPLE_KEY in frame else np.zeros(len(frame), bool)


def _classify_pairs(pairs: pd.DataFrame) -> Array:
    """Return the key in `_PAIR_COLORS` for each row of `pairs`, from the perspective of run A."""
    is_behind = pairs["difference_min"] < 0
    return np.select(
        [pairs["conclusion"] == SIGNIFICANT, pairs["conclusion"] == SIGNIFICANT_UNCORRECTED],
        [np.where(is_behind, _BEHIND, _AHEAD), np.where(is_behind, _BEHIND_UNCORRECTED, _AHEAD_UNCORRECTED)],
        _NOT_SIGNIFICANT,
    )
