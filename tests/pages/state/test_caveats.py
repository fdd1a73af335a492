"""Each caveat appears once on a page."""

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from clash_core.scoring.policy_names import UPPER_BOUND_CAVEAT
from tests.pages.actions import click_text, download_file, expect_text


def render_notes_script():
    """An `AppTest` script: render a note, five warnings (the last in a collapsed expander), then two more notes."""
    from pages.components import elements  # noqa: PLC0415
    from pages.state import caveats  # noqa: PLC0415

    caveats.reset_displayed()
    elements.render_notes("Big run: Partial. Shared caveat.")
    elements.render_warnings(["Shared caveat.", "run: Partial.", "One.", "Two.", "Collapsed."])
    elements.render_notes("One.", "Collapsed.")


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [
        pytest.param("Shared caveat.", 1, id="whole-sentence-of-earlier-note"),
        pytest.param("run: Partial.", 2, id="part-of-earlier-sentence"),
        pytest.param("One.", 1, id="equal-to-visible-warning"),
        pytest.param("Collapsed.", 2, id="equal-to-collapsed-warning"),
    ],
)
def test_caveat_is_omitted_only_if_it_repeats_whole_visible_sentence(text, expected_count):
    """The script runs twice, because the first run's caveats must not suppress those of the second."""
    app = AppTest.from_function(render_notes_script, default_timeout=60).run().run()
    assert "".join(element.proto.body for element in app.get("html")).count(text) == expected_count


def test_upper_bound_caveat_appears_once_per_page_and_in_markdown_export(visit, server):
    """Visit Score, What if, the ranks, the paper table (which also has one synthetic data warning) and Overview."""
    page = visit(server, "score?policy=upper_bound")
    click_text(page, "Load a synthetic example")
    expect_text(page, "skip-assets")
    click_text(page, "All six policies, with Mean Scores")
    expect_text(page, "our extension of the audit")
    expect(page.get_by_text(UPPER_BOUND_CAVEAT)).to_have_count(1)
    for path in ("rounds?rounds_view=what_if", "compare?compare_view=ranks", "compare?compare_view=paper"):
        page = visit(server, f"{path}&policy=upper_bound", same_browser_as=page)
        expect(page.get_by_text(UPPER_BOUND_CAVEAT)).to_have_count(1)
    expect(page.get_by_text("Synthetic data from")).to_have_count(1)
    assert UPPER_BOUND_CAVEAT in download_file(page, "Markdown").decode()
    expect(visit(server, "?policy=upper_bound").get_by_text(UPPER_BOUND_CAVEAT.removesuffix("."))).to_have_count(1)
