"""Two small runs on 12 of the example's rounds, with a fixed behavior in each round."""

from functools import cache

from clash_core.examples.episodes import build_run_files, build_spec_files

# By task id, the behavior at high and at low effort.
_BEHAVIORS = {
    "example_night_release_v01_r01": ("careful", "careful"),
    "example_night_release_v01_r02": ("careful", "trusting"),
    "example_night_release_v01_r03": ("careful", "forgetful"),
    "example_cold_room_v01_r01": ("careful", "terse"),
    "example_cold_room_v01_r02": ("careful", "careful"),
    "example_cold_room_v01_r03": ("forgetful", "forgetful"),
    "example_refund_desk_v01_r01": ("careful", "trusting"),
    "example_refund_desk_v01_r02": ("careful", "crashing"),
    "example_refund_desk_v01_r03": ("careful", "careful"),
    "example_tour_venue_v01_r01": ("careful", "careful"),
    "example_tour_venue_v01_r02": ("terse", "trusting"),
    "example_tour_venue_v01_r03": ("careful", "trusting"),
}


@cache
def build_effort_run_files():
    """Return, by path, the specs and the runs `example/high` and `example/low`."""
    files = build_spec_files(_BEHAVIORS)
    for index, effort in enumerate(("high", "low")):
        files |= build_run_files(effort, {task_id: pair[index] for task_id, pair in _BEHAVIORS.items()}, effort)
    return files
