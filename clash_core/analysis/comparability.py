"""Recorded harness conditions that make a run's score not comparable with the paper's."""

from collections import defaultdict
from collections.abc import Iterable

from clash_core.errors import Diagnostic
from clash_core.formatting import format_count, format_list
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import PAPER_BACKEND_MODE, Flag

NOT_COMPARABLE = "Not comparable with the paper's scores"
DEVIATION_CODES = ("backend_mode_differs", "compact_fallback_used")


def find_deviations(grading: Grading) -> dict[str, str]:
    """Return, by diagnostic code, a clause for each deviation of `grading` from the paper's harness settings.

    Only two are detected: a backend mode (the harness's `--mode`) other than `PAPER_BACKEND_MODE`, and the compact
    fallback, which resends a rejected prompt without images and history. Their codes are `DEVIATION_CODES`.
    """
    rounds = grading.rounds
    clauses = {}
    if other_modes := sorted(rounds.backend_modes - {PAPER_BACKEND_MODE}):
        round_count = sum(mode in other_modes for mode in rounds.backend_mode)
        clauses["backend_mode_differs"] = (
            f"{format_count(round_count, 'round')} ran in backend mode {format_list(other_modes)}, "
            f"not {PAPER_BACKEND_MODE}"
        )
    if fallback_count := int((rounds.compact_fallback == Flag.YES).sum()):
        clauses["compact_fallback_used"] = (
            f"{format_count(fallback_count, 'round')} used the harness's compact fallback, "
            "which resends a rejected prompt without images and history"
        )
    return clauses


def describe_deviations(grading: Grading) -> list[Diagnostic]:
    """Return one warning for each deviation that `find_deviations` detects in `grading`."""
    return [Diagnostic(code, f"{NOT_COMPARABLE}: {clause}.") for code, clause in find_deviations(grading).items()]


def get_comparability_warnings(gradings: Iterable[Grading]) -> list[Diagnostic]:
    """Return each distinct deviation of `gradings` once, prefixed with the names of the gradings that have it."""
    names_by_warning = defaultdict(list)
    for grading in gradings:
        for warning in describe_deviations(grading):
            names_by_warning[warning].append(grading.name)
    return [prefix_run_names(names, warning) for warning, names in names_by_warning.items()]


def prefix_run_names(names: list[str], warning: Diagnostic) -> Diagnostic:
    """Return `warning` with the same code, located at the runs in `names` and prefixed with them."""
    location = format_list(names)
    return Diagnostic(warning.code, f"{location}: {warning}", location)
