"""The chart of a plan: the expected interval width against the sample size."""

import pandas as pd

from clash_core.analysis.planning.precision import VALID_SIZES
from clash_core.analysis.planning.sample_plan import SamplePlan
from clash_core.rendering.charts import vega_specs
from clash_core.rendering.charts.chart import Chart

_SERIES = ("Stratified sample", "Uniform sample")


def build_precision_chart(plan: SamplePlan) -> Chart:
    """Return one line for the stratified sample of `plan` and one for a uniform sample, with points at its size."""
    frames = [
        pd.DataFrame({"size": VALID_SIZES, "value": 100 * half_widths, "series": series})
        for series, half_widths in zip(_SERIES, (plan.curve.stratified, plan.curve.uniform), strict=True)
    ]
    frame = pd.concat(frames, ignore_index=True)
    frame["is_selected"] = frame["size"] == plan.size
    frame["text"] = frame["value"].map("± {:.1f}".format)
    spec = vega_specs.build_curve_spec(
        "Rounds", "95% interval, ± points", _SERIES, (vega_specs.BLUE, vega_specs.ORANGE)
    )
    note = "The points mark the planned size. Sizes from 451 to 599 are not available."
    return Chart("Expected interval width by sample size", frame, spec, note)
