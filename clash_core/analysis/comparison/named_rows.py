"""Resolve the names in a comparison, each a group, a run or a path, to rows of one score matrix."""

from collections.abc import Sequence

from clash_core.analysis.context import AnalysisContext
from clash_core.errors import InputError
from clash_core.formatting import format_list, quote_value


def select_named_rows(context: AnalysisContext, names: Sequence[str]) -> AnalysisContext:
    """Return `context` arranged so that each of `names` is exactly one row of its score matrix.

    Unnamed groups stay, since p is corrected for their pairs. If a name is a group with repeats, every group is
    averaged, and a repeat that is named alone replaces its group. Otherwise a named repeat turns averaging off.
    Raise `InputError` if a name is unknown, or is a repeat of a named group.
    """
    named_repeats = set(map(context.find_gradings, names))
    named_gradings = {grading for repeats in named_repeats for grading in repeats}
    if all(len(repeats) == 1 for repeats in named_repeats):
        if context.settings.average_repeats and any(
            len(repeats) > 1 and not named_gradings.isdisjoint(repeats) for repeats in context.groups.values()
        ):
            return context.replace_settings(average_repeats=False)
        return context
    if len(named_gradings) < sum(map(len, named_repeats)):
        quoted_names = format_list([quote_value(name) for name in names])
        raise InputError(f"{quoted_names} share a run. A group cannot be compared with its own repeat.", "same_run")
    if named_repeats <= set(context.groups.values()):
        return context.replace_settings(average_repeats=True)
    other_groups = [name for name, repeats in context.groups.items() if named_gradings.isdisjoint(repeats)]
    return context.restrict_to_named_rows([*names, *other_groups])
