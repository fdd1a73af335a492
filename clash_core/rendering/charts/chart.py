"""A chart's data and its Vega-Lite spec. They are separate, so that cached specs contain no rows of user data."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

type VegaLiteSpec = dict[str, Any]

MAX_ROWS = 60  # a chart with more labeled rows is unreadable
_MAX_LINE_LENGTH = 28  # the characters of a label that fit beside a chart on a phone


@dataclass(frozen=True, eq=False)
class Chart:
    """A `spec`, the `frame` that it draws, and a `note` to display beside it."""

    title: str
    frame: pd.DataFrame
    spec: VegaLiteSpec
    note: str = ""
    is_paper_figure: bool = False  # its images have no title or caption, which the paper supplies


def _wrap_labels(labels: Iterable[str]) -> list[str]:
    """Return `labels` with line breaks in the long ones, which would be clipped. Distinct labels remain distinct."""
    labels = list(labels)
    wrapped_by_label: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        wrapped = label
        if len(label) > _MAX_LINE_LENGTH:
            width = max(_MAX_LINE_LENGTH, len(label) // 4)
            wrapped = "\n".join(textwrap.wrap(label, width, break_on_hyphens=False))
        while wrapped in wrapped_by_label.values():
            wrapped += " "
        wrapped_by_label[label] = wrapped
    return [wrapped_by_label[label] for label in labels]


def build_labeled_chart(
    title: str,
    labels: Iterable[str],
    fields: Mapping[str, Any],
    build_spec: Callable[[int], VegaLiteSpec],
    note: str = "",
) -> Chart | None:
    """Return a chart with one row for each distinct label, in the order of `labels`, or None if it would be empty.

    Each column of `fields` is parallel to `labels`. The frame also gets `name`, `label` (wrapped) and `order`.
    `build_spec` takes the row height in pixels. Rows whose `value` field is NaN are dropped. Only the first `MAX_ROWS`
    labels are drawn, and `note` then says so.
    """
    frame = pd.DataFrame({"name": list(labels), **{key: np.asarray(values) for key, values in fields.items()}})
    if "value" in frame:
        frame = frame[frame["value"].notna()]
    if frame.empty:
        return None
    row_indices, names = pd.factorize(frame["name"])
    frame = frame.assign(order=row_indices)[row_indices < MAX_ROWS]
    wrapped_labels = _wrap_labels(names[:MAX_ROWS])
    frame = frame.assign(label=np.array(wrapped_labels, object)[frame["order"]])
    if len(names) > MAX_ROWS:
        note = f"{note} The chart shows the first {MAX_ROWS} of {len(names):,} rows; the table has all of them.".strip()
    line_count = 1 + max(label.count("\n") for label in wrapped_labels)
    row_height = max(24, 14 * line_count + 4)
    return Chart(title, frame, build_spec(row_height), note)
