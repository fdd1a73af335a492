"""The position of a result's warnings: those that can change its conclusion precede it, and the others follow it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import streamlit as st

from clash_core.errors import Diagnostic
from clash_core.formatting import format_list, humanize_identifier
from pages.components import elements
from pages.state import caveats, links

_ANCHOR = "warnings"
# These give detail on what the answer or the table shows. Any other code, including a new one, precedes the result.
_DETAIL_CODES = frozenset(
    {
        "audit_not_applicable",
        "bonferroni_correction",
        "mixed_corpora",
        "provider_errors",
        "repeats_averaged",
        "unaudited_models",
    }
)


@contextmanager
def show_warnings(warnings: Sequence[Diagnostic]) -> Iterator[None]:
    """Render `select_leading_warnings(warnings)` before the `with` block, and the rest of `warnings` after it.

    A link above the block leads to the rest. A warning that the page has already displayed is omitted.
    """
    leading_warnings = select_leading_warnings(caveats.select_undisplayed(warnings))
    caveats.mark_displayed(leading_warnings)
    with st.container(gap="xsmall"):
        elements.render_message(*leading_warnings, style="warning")
        link_container = st.container()
    with st.container():
        yield
    remaining_warnings = sorted(caveats.select_undisplayed(warnings), key=lambda warning: warning.code in _DETAIL_CODES)
    with elements.create_anchor(_ANCHOR):
        if remaining_warnings:
            with link_container:
                _render_anchor_link(remaining_warnings)
            elements.render_heading("Warnings")
            elements.render_warnings(remaining_warnings)


def select_leading_warnings(warnings: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Return the `warnings` that precede a result: those whose code is not in `_DETAIL_CODES`.

    Of the warnings that have a `location`, only the first of each code is returned.
    """
    warnings_by_key: dict[str, Diagnostic] = {}
    for warning in warnings:
        if warning.code not in _DETAIL_CODES:
            key = warning.code if warning.location else warning
            warnings_by_key.setdefault(key, warning)
    return list(warnings_by_key.values())


def _render_anchor_link(warnings: Sequence[Diagnostic]) -> None:
    """Render a link to the Warnings section, whose label lists the distinct codes of `warnings` in words."""
    topics = list(dict.fromkeys(humanize_identifier(warning.code).lower() for warning in warnings))
    label = f"Warnings below: {format_list(topics, len(topics))} ↓"
    links.render_link_row(links.Link(f"{links.build_current_url()}#{_ANCHOR}", label))
