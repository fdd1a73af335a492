"""The filters on the audit's flagged checks, which also define a review queue."""

import streamlit as st

from clash_core.analysis import check_descriptions
from clash_core.analysis.published import audit
from clash_core.formatting import humanize_identifier
from clash_core.scoring.policy_names import SETS
from pages.state import links, url

UNFLAGGED_LABELS = (check_descriptions.NOT_EXAMINED, check_descriptions.FAIR)
_STATUS_TITLES = {"all": "All", "aside": "Excluded", "required": "Still required"}  # by URL value
_FILTER_KEYS = ("search", "label", "domain", "status", "kind", "set")


def render_filters() -> audit.AuditFilters:
    """Render the filter widgets and return their values."""
    with st.container(horizontal=True, gap="xsmall", key="audit_filters"):
        search = url.render_text_input("Search by round", "search", "expense v02")
        label_options = [*audit.get_filter_options("label"), *UNFLAGGED_LABELS]
        labels = url.render_multiselect("Label", "label", label_options, humanize_identifier)
        domains = url.render_multiselect("Domain", "domain", audit.get_filter_options("domain"), humanize_identifier)
        status = url.render_select("Under this policy", "status", list(_STATUS_TITLES), _STATUS_TITLES.__getitem__)
        kinds = url.render_multiselect("Check type", "kind", audit.get_filter_options("kind"), humanize_identifier)
        sets = url.render_multiselect("Audit set", "set", list(SETS), lambda name: SETS[name].title)
    is_excluded = None if status == "all" else status == "aside"
    return audit.AuditFilters(sets, kinds, labels, domains, search, is_excluded)


def build_filter_url(key: str, value: str, *, is_excluded: bool) -> str:
    """Return the URL of the flagged checks with `key=value` that the policy excludes, or keeps if not `is_excluded`.

    All other filters are cleared.
    """
    filters = dict.fromkeys(_FILTER_KEYS) | {key: value, "status": "aside" if is_excluded else "required"}
    return links.build_current_url(**filters) + "#flagged"
