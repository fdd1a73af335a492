"""The methods paragraph of a results table."""

import streamlit as st

from clash_core.analysis.results import AnalysisResult
from clash_core.rendering.tables import render_methods_latex
from pages.components import elements, exports


def render_methods(result: AnalysisResult) -> None:
    """Render the methods paragraph in the metadata of `result`, with LaTeX and BibTeX downloads."""
    paragraph = str(result.metadata["methods"])
    bibtex = str(result.metadata["bibtex"])
    elements.render_heading("A methods paragraph")
    elements.render_message(paragraph)
    latex = exports.ExportFormat("Paragraph as LaTeX", "tex", lambda _: render_methods_latex(paragraph).encode())
    with st.container(horizontal=True):
        exports.render_export_button(latex, "methods", result["runs"])
        exports.render_download_button("References as BibTeX", bibtex.encode, "references.bib")
