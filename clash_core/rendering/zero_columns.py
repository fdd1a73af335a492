"""Hide the columns of a displayed table that count a rare condition, such as a crash, if no row has it."""

from dataclasses import replace

from clash_core.analysis.results import ResultTable
from clash_core.rendering.cells import get_bounds, get_heading
from clash_core.rendering.columns import COLUMNS

# A rate, a count of passes or a difference is never listed here, because its zero is a result.
_HIDEABLE_KEYS = frozenset(
    {
        "crashed",
        "declined",
        "emptied",
        "grader_faults",
        "never_judged",
        "provider_impacted",
        "to_rerun_pair",
        "undecided",
        "undecided_in",
        "unknown_rounds",
        "unsure",
        "unwinnable",
    }
)


def hide_zero_columns(table: ResultTable) -> ResultTable:
    """Return `table` with each `_HIDEABLE_KEYS` column hidden if it is 0 in every row, and a note naming those.

    A column with an unknown value stays visible. `table.columns` is unchanged.
    """
    zero_keys = [key for key in table.visible_keys if key in _HIDEABLE_KEYS and _is_all_zero(table, key)]
    if not zero_keys or not table.row_count:
        return table
    note = f"None in any row, so not shown: {'; '.join(get_heading(table, key) for key in zero_keys)}."
    display_keys = [key for key in table.visible_keys if key not in zero_keys]
    return replace(table, display_keys=display_keys, notes=[*table.notes, note])


def _is_all_zero(table: ResultTable, key: str) -> bool:
    """Return whether the column `key`, or each column that it is computed from, has the bounds (0, 0) in every row."""
    source_keys = COLUMNS[key].sources or (key,)
    return all((bound == 0).all() for source_key in source_keys for bound in get_bounds(table.columns, source_key))
