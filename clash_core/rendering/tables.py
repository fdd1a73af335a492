"""Render a result table as CSV or JSON with raw values, or as text, Markdown or LaTeX with formatted values."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy from tabulate import tabulate

from clash_core.analysis.results import ResultTable
from clash_core.formatting import to_printable
from clash_core.io.tabular.csv_writer import escape_formula, format_csv
from clash_core.rendering.cells import format_table
from clash_core.rendering.columns import COLUMNS, NumberFormat
from clash_core.rendering.escaping import escape_markdown
lazy from clash_core.analysis.scores.paper import CITATIONS

_LATEX_ESCAPES = frozendict(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in '[]*`"'}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "−": "$-$", "“": "``", "”": "''"}
)


def _collect_count_keys() -> frozenset[str]:
    """Return the column keys whose values are counts according to `COLUMNS`, such as `passed` and `passed_min`."""
    keys: set[str] = set()
    for key, column in COLUMNS.items():
        if isinstance(column.formatter, NumberFormat) and column.formatter.is_count:
            keys.update((key, f"{key}_min", f"{key}_max"))
        if column.is_count:
            keys.update(column.sources)
    return frozenset(keys)


_COUNT_KEYS = _collect_count_keys()


def build_records(table: ResultTable) -> list[dict[str, Any]]:
    """Return a JSON-ready dict by column key for each row of `table`. Rates are fractions, and unknown is None."""
    columns = [
        [_to_json_value(key, value) for value in values.tolist()] for key, values in table.export_columns.items()
    ]
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _to_json_value(column_key: str, value: Any) -> Any:
    """Return `value` as a Python value. NaN and infinity become None. In a count column, 3.0 becomes 3."""
    if isinstance(value, np.generic):  # an array of dtype object can contain NumPy scalars
        value = value.item()
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if column_key in _COUNT_KEYS and value.is_integer() else value


def render_json(content: Mapping[str, object]) -> str:
    """Return `content` as indented JSON with a final newline. NaN and infinity raise `ValueError`."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def render_csv(table: ResultTable) -> str:
    """Return every column of `table` as CSV, with keys as headings and spreadsheet formulas escaped."""
    rows = (map(_to_csv_value, record.values()) for record in build_records(table))
    return format_csv([list(table.columns), *rows])


def _to_csv_value(value: Any) -> Any:
    """Return `value` for CSV: a float to 12 significant digits, text with formulas escaped, a container as JSON."""
    if isinstance(value, float):
        return float(f"{value:.12g}")  # otherwise 0.427 may be written as 0.42700000000000005
    if isinstance(value, str):
        return escape_formula(value)
    return json.dumps(value) if isinstance(value, list | tuple | dict) else value


def render_text(table: ResultTable) -> str:
    """Return the title, aligned rows and captions of `table` for a terminal."""
    body = _align_cells(table, "simple", str)
    return "\n".join([to_printable(table.title), "", body, "", *map(to_printable, table.captions), ""])


def render_markdown(table: ResultTable) -> str:
    """Return `table` as a Markdown pipe table, between its title and its captions."""
    blocks = [f"**{escape_markdown(table.title)}**", _align_cells(table, "pipe", escape_markdown)]
    if table.captions:
        blocks.append(escape_markdown(" ".join(table.captions)))
    return "\n\n".join(blocks) + "\n"


def _align_cells(table: ResultTable, tabulate_format: str, escape_text: Callable[[str], str]) -> str:
    """Return the headings and rows of `table` in aligned columns, each cell passed through `escape_text`.

    A table without rows gives "None.".
    """
    headings, rows, is_numeric = format_table(table)
    if not rows:
        return "None."
    return tabulate(
        [[escape_text(to_printable(cell)) for cell in row] for row in rows],
        list(map(escape_text, headings)),
        tabulate_format,
        colalign=["right" if numeric else "left" for numeric in is_numeric],
        disable_numparse=True,
    )


def escape_latex(text: str) -> str:
    """Return `text` on one line, escaped for LaTeX. The sign of a negative decimal becomes a math minus."""
    escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in to_printable(text))
    return re.sub(r"(^| )-(?=\d+\.\d)", r"\1$-$", escaped)


def render_methods_latex(paragraph: str) -> str:
    """Return the methods `paragraph` as LaTeX, with a cite command for each of its `CITATIONS`."""
    text = escape_latex(paragraph)
    for citation, bibtex_key in CITATIONS.items():
        text = text.replace(f" ({citation})", rf"~\cite{{{bibtex_key}}}")
    return text + "\n"


def render_latex(table: ResultTable) -> str:
    """Return `table` as a booktabs table that shrinks to the line width, captioned with its title and captions."""
    headings, rows, is_numeric = format_table(table)
    header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in (headings, *rows))
    caption = escape_latex(" ".join([f"{table.title}.", *table.captions]))
    alignment = "".join("r" if numeric else "l" for numeric in is_numeric)
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


RENDERERS: frozendict[str, Callable[[ResultTable], str]] = frozendict(
    table=render_text, csv=render_csv, markdown=render_markdown, latex=render_latex
)
