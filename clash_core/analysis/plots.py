"""Descriptions of charts, independent of the charting library. `rendering/charts` draws them."""

from collections.abc import Sequence
from typing import NamedTuple

lazy import pandas as pd

# NamedTuple evaluates its annotations, and an alias keeps that from importing pandas.
type _DataFrame = pd.DataFrame


class IntervalPlot(NamedTuple):
    """One point and interval per row of `frame`, from the columns `value_key`, `ci_low` and `ci_high`."""

    title: str
    frame: _DataFrame
    value_key: str
    reference_line: float | None = None
    series: Sequence[str] = ()  # each row's series, which sets its color
    note: str = ""


class DotPlot(NamedTuple):
    """One dot per row of `frame`.

    `label_key`, `series_key` and `value_key` name the columns of its axis label, series and position.
    """

    title: str
    frame: _DataFrame
    label_key: str
    series_key: str
    value_key: str
    fixed_series: Sequence[str] = ()  # series that keep their color and shape in every chart; any others follow
    highlighted: str = ""  # the series to emphasize


class BarPlot(NamedTuple):
    """Stacked bars. `label_key`, `series_key` and `value_key` are the columns of a segment's bar, series and length."""

    title: str
    frame: _DataFrame
    label_key: str
    series_key: str
    value_key: str
    stack: Sequence[str]  # the series, in stacking order
    click_key: str = ""  # the column whose value a click on a bar selects
    lists_empty_series: bool = False  # whether the legend also has the series of `stack` that no bar has


class HeatMap(NamedTuple):
    """A grid of runs against the column `column_key` of `frame`, colored by the column `value_key`."""

    title: str
    frame: _DataFrame
    column_key: str
    value_key: str
    columns: Sequence[str] = ()  # the values of `column_key`, in display order


Plot = IntervalPlot | DotPlot | BarPlot | HeatMap
