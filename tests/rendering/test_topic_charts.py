"""The charts of topics: heat map shading and the bars of suspect checks."""

import re

import pandas as pd

from clash_core.analysis.behaviors.rules import BEHAVIORS
from clash_core.analysis.plots import BarPlot, HeatMap
from clash_core.analysis.results import AnalysisResult, ResultTable, to_columns
from clash_core.analysis.topics import behaviors, suspects
from clash_core.rendering.charts.images import render_svg
from clash_core.rendering.charts.plots import build_chart
from clash_core.rendering.charts.result_charts import build_round_map_chart
from clash_core.scoring import families


def build_heat_map():
    """Return a heat map of a user's run and a published model with equal rates."""
    frame = pd.DataFrame({"model": ["mine", "theirs"], "domain": "a", "pass_rate": 0.5, "context": [False, True]})
    return build_chart(HeatMap("Rates", frame, "domain", "pass_rate"))


def build_suspects_chart(block_counts):
    """Return the chart of 20 checks, each the only failure in as many rounds as its entry in `block_counts`.

    5 checks are in one family. 15 are in another, and the audit flags 2 of those.
    """
    columns = {
        "task_id": [f"task_r{index:02}" for index in range(20)],
        "check_index": 0,
        "family": [families.KEYS[0]] * 5 + [families.KEYS[1]] * 15,
        "audited": [False] * 18 + [True] * 2,
        "blocks": block_counts,
    }
    return build_chart(suspects.TOPIC.build_plot(AnalysisResult("", [ResultTable("rows", "", to_columns(columns))])))


def build_behaviors_chart(run_names):
    """Return the chart in which each of `run_names` has the shares 0, 0.1, 0.2 and so on."""
    rows = [(name, key, index / 10) for name in run_names for index, key in enumerate(BEHAVIORS)]
    table = ResultTable("rows", "", to_columns(pd.DataFrame(rows, columns=["model", "behavior", "share"])))
    return build_chart(behaviors.TOPIC.build_plot(AnalysisResult("", [table])))


def test_behaviors_chart_with_one_group_has_row_per_behavior():
    frame = build_behaviors_chart(["mine"]).frame
    assert frame["name"].tolist() == [behavior.title for behavior in BEHAVIORS.values()]
    assert frame["value"].tolist() == [index / 10 for index in range(len(BEHAVIORS))]


def test_behaviors_chart_with_two_groups_has_horizontal_labels():
    chart = build_behaviors_chart(["mine", "other"])
    assert set(chart.frame["name"]) == {"mine", "other"}
    assert not re.search(r"rotate\((270|-90)", render_svg(chart))


def test_heat_map_with_many_columns_rotates_labels():
    frame = pd.DataFrame({"model": "mine", "domain": [f"domain_{index}" for index in range(20)], "pass_rate": 0.5})
    assert re.search(r"rotate\((270|-90)", render_svg(build_chart(HeatMap("Rates", frame, "domain", "pass_rate"))))


def test_heat_map_with_context_row_shades_equal_rates_equally():
    cells = re.findall(r'aria-roledescription="rect mark" d="[^"]*"([^>]*)>', render_svg(build_heat_map()))
    assert len(cells) == 2
    assert cells[0] == cells[1]


def test_heat_map_with_context_row_marks_user_run_with_asterisk():
    assert build_heat_map().frame["label"].tolist() == ["mine *", "theirs"]


def test_bar_chart_with_range_explains_lower_bound():
    columns = {"model": ["mine"], "what": "Gained", "rounds_gained_min": 3, "rounds_gained_max": 9}
    chart = build_chart(BarPlot("Gains", pd.DataFrame(columns), "model", "what", "rounds_gained", ["Gained"]))
    assert chart.frame["value"].tolist() == [3]
    assert "lower bound" in chart.note
    assert "thick line" not in chart.note


def test_round_map_with_context_row_colors_equal_outcomes_equally():
    columns = {"model": ["mine", "theirs"], "outcome": "passed", "start": 0, "end": 1, "task_id": "a"}
    chart = build_round_map_chart(ResultTable("strips", "", to_columns(columns | {"context": [False, True]})))
    (marks,) = re.findall(r'class="mark-rect role-mark.*?</g>', render_svg(chart))
    user_style, published_style = re.findall(r' d="[^"]*"([^>]*)>', marks)
    assert user_style == published_style
    assert chart.frame["label"].tolist() == ["mine *", "theirs"]
    assert chart.frame["key"].tolist() == ["mine", "theirs"]


def test_suspects_chart_with_tied_checks_sums_all_checks_by_family():
    frame = build_suspects_chart([1.0] * 20).frame
    assert frame.groupby("order")["value"].apply(sorted).tolist() == [[2, 13], [5]]


def test_suspects_chart_with_distinct_counts_draws_top_checks():
    frame = build_suspects_chart(list(range(20, 0, -1))).frame
    assert frame["value"].tolist() == list(range(20, 5, -1))  # at most 15 bars
