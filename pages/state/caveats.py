"""The caveats (notes and warnings) that the page has displayed in this script run, so that each appears once."""

from collections.abc import Iterable

import streamlit as st

from clash_core.errors import Diagnostic

_DISPLAYED_KEY = "displayed_caveats"
_SYNTHETIC_CODE = "synthetic_run"  # one caveat, although it names groups in one place and their repeats in another


def reset_displayed() -> None:
    """Forget the caveats of the previous script run."""
    st.session_state[_DISPLAYED_KEY] = []


def mark_displayed(caveats: Iterable[str]) -> None:
    """Record that the page displays `caveats`."""
    st.session_state[_DISPLAYED_KEY].extend(caveats)


def select_undisplayed[T: str](caveats: Iterable[T]) -> list[T]:
    """Return the non-empty `caveats` that repeat neither a displayed one nor an earlier item, in order."""
    selected: list[T] = []
    for caveat in filter(None, caveats):
        if not any(_is_repetition(caveat, other) for other in (*st.session_state[_DISPLAYED_KEY], *selected)):
            selected.append(caveat)
    return selected


def _is_repetition(caveat: str, other: str) -> bool:
    """Return whether `caveat` is one or more whole sentences of `other`, or both warn about synthetic runs."""
    if all(isinstance(item, Diagnostic) and item.code == _SYNTHETIC_CODE for item in (caveat, other)):
        return True
    return f". {caveat} " in f". {other} "
