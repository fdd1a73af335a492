"""The Overview's chart: the audited models' Pass Rates under several policies."""

from collections.abc import Collection
from dataclasses import replace

from clash_core.analysis.results import ResultTable
from clash_core.rendering.charts.chart import Chart
from clash_core.rendering.charts.result_charts import build_policies_chart
from clash_core.scoring.policy_names import POLICIES


def build_leaderboard_chart(rates: ResultTable, policy_names: Collection[str], selected_policy: str) -> Chart | None:
    """Return a dot chart of `rates` under `policy_names` and `selected_policy`, or None if it has no values.

    Each point of `selected_policy` also has a bar from 0 behind it, unless that is a custom policy. `rates` must have
    values under at least two of the drawn policies.
    """
    hidden_policies = POLICIES.keys() - {*policy_names, selected_policy}
    columns = {key: values for key, values in rates.columns.items() if key not in hidden_policies}
    chart = build_policies_chart(replace(rates, columns=columns), selected_policy)
    if chart is None or selected_policy not in POLICIES:
        return chart
    layers = chart.spec["layer"]
    point_encoding = next(layer["encoding"] for layer in layers if layer["mark"]["type"] == "point")
    color = point_encoding["color"]
    opaque_color = color | {"legend": color["legend"] | {"symbolOpacity": 1}}  # the first layer styles the legend
    bars = {
        "mark": {"type": "bar", "opacity": 0.3, "height": {"band": 0.7}, "cornerRadiusEnd": 3},
        "transform": [{"filter": "datum.is_highlighted"}],
        "encoding": {channel: point_encoding[channel] for channel in ("x", "y", "tooltip")} | {"color": opaque_color},
    }
    return replace(chart, spec=chart.spec | {"layer": [bars, *layers]})
