"""Reads the list of rounds to which every run is restricted."""

import re
from collections.abc import Iterable

from clash_core.errors import InputError
from clash_core.io.decoding import decode_text
from clash_core.reference.benchmark import get_v8_corpus

_ID_CHARACTER = r"""[^\s,;"'\[\]]"""
_COMMENT_OR_HEADING = re.compile(rf"(?<!{_ID_CHARACTER})(?:#[^\r\n]*|task[ _]?id(?!{_ID_CHARACTER}))", re.IGNORECASE)


def normalize_round_list(ids: Iterable[str], location: str = "The list of rounds") -> frozenset[str]:
    """Return the set of `ids`, with v8 ids prefixed and in lowercase. If empty, raise `InputError` at `location`."""
    task_ids = frozenset(get_v8_corpus().normalize_task_id(str(task_id)) for task_id in ids)
    if not task_ids:
        raise InputError(f"{location} is empty. Give one task id per line.", "empty_round_list", location)
    return task_ids


def read_round_list(data: bytes, file: str) -> frozenset[str]:
    """Return the task ids in `data`, usually one per line, as normalized by `normalize_round_list`.

    Whitespace, commas, semicolons, quotes and brackets all separate ids. A `task_id` heading and `#` comments are
    ignored. Raise `InputError`, naming `file`, if there are no ids.
    """
    text = _COMMENT_OR_HEADING.sub("", decode_text(data))
    return normalize_round_list(re.findall(f"{_ID_CHARACTER}+", text), file)
