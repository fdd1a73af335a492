"""Task ids: `conflict_vlm_<domain>_v<NN>_r<NN>`. The paper calls a domain a seed."""

import re

PREFIX = "conflict_vlm_"
_DOMAIN_VERSION_ROUND = re.compile(r"(.+?)(_v\d+)?_r(\d+)")


def strip_prefix(task_id: str) -> str:
    """Return the short form of `task_id`, without `PREFIX`."""
    return task_id.removeprefix(PREFIX)


def get_domain(task_id: str) -> str:
    """Return the domain in `task_id`. An id of another form is its own domain."""
    match = _DOMAIN_VERSION_ROUND.fullmatch(strip_prefix(task_id))
    return match[1] if match else task_id


def get_scenario(task_id: str) -> str:
    """Return the scenario in `task_id`: "<domain>_v<NN>", or only the domain if the id has no version.

    An id that does not end in "_r<NN>" gives "".
    """
    match = _DOMAIN_VERSION_ROUND.fullmatch(strip_prefix(task_id))
    return match[1] + (match[2] or "") if match else ""
