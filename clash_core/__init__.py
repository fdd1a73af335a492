"""Score CLASHarness runs under the policies of its fairness audit.

The notebook functions are imported lazily, so that the command line starts without NumPy or pandas.
"""

from clash_core.errors import InputError
lazy from clash_core.api import (
    analyze,
    check_task,
    compare,
    labels,
    load,
    load_checks,
    load_rounds,
    load_steps,
    paper_table,
    plan_sample,
    regrade,
    score,
    search,
    show,
    verdict_table,
)

__version__ = "0.3.1"
__all__ = [
    "InputError",
    "analyze",
    "check_task",
    "compare",
    "labels",
    "load",
    "load_checks",
    "load_rounds",
    "load_steps",
    "paper_table",
    "plan_sample",
    "regrade",
    "score",
    "search",
    "show",
    "verdict_table",
]
