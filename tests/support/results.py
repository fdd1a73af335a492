"""Helpers that build analysis results and read values from them."""

import clash_core
from clash_core.analysis.episodes.round_view import build_round_views
from clash_core.analysis.options import build_context


def get_warning_codes(frame):
    """Return the codes of the warnings of `frame`, a result of the notebook API, in order."""
    return [warning.code for warning in frame.attrs["warnings"]]


def load_round_view(data, task_id, **options):
    """Return the view of round `task_id` in `data`, which must have that round in only one corpus."""
    (view,) = build_round_views(build_context(clash_core.load(data), options), task_id)
    return view
