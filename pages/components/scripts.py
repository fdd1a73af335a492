"""Scripts that run in the browser, such as the one that changes the URL of the current history entry."""

import json
from collections.abc import Mapping

import streamlit as st

# Streamlit renders the current URL on every popstate event.
_REPLACE_PARAMETERS = """(page, parameters) => {
  const url = new URL(location);
  if (!url.pathname.endsWith(`/${page}`)) return;
  for (const [key, value] of Object.entries(parameters)) url.searchParams.set(key, value);
  history.replaceState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}"""
_HIDE_CONTAINER = "[data-testid=stElementContainer]:has(.script-only) { display: none; }"


def build_script_tag(function_source: str, *arguments: object) -> str:
    """Return a `<script>` element that calls the JavaScript function `function_source` with `arguments` as JSON."""
    encoded_arguments = json.dumps(arguments).replace("<", "\\u003c")
    return f"<script>({function_source})(...{encoded_arguments})</script>"


def run_script(function_source: str, *arguments: object) -> None:
    """Call the JavaScript function `function_source` with `arguments` in the browser, again whenever they change."""
    script = build_script_tag(function_source, *arguments)
    st.html(f'<span class="script-only"><style>{_HIDE_CONTAINER}</style></span>{script}', unsafe_allow_javascript=True)


def pin_parameters(parameters: Mapping[str, str]) -> None:
    """Write those of `parameters` that differ from the URL's into it, without a new history entry.

    Writing to `st.query_params` would add an entry, and Back would then return to a page that adds it again.
    """
    if changes := {key: value for key, value in parameters.items() if st.query_params.get(key) != value}:
        run_script(_REPLACE_PARAMETERS, st.session_state["page_path"], changes)
    else:
        st.empty()
