"""A round's HTML states how many checks and verdicts it omits."""

import pytest

from clash_core.rendering import round_html
from tests.support.results import load_round_view
from tests.support.samples import ALPHA, R02


@pytest.fixture
def view():
    """The view of the round `R02` in the sample run alpha."""
    return load_round_view(ALPHA, R02)


@pytest.mark.parametrize("noun", ["checks", "verdicts"])
def test_round_html_over_max_checks_states_the_total_count(noun, view, monkeypatch):
    monkeypatch.setattr(round_html, "MAX_CHECKS", 2)
    assert f"2 of {len(view.checks)} {noun}" in round_html.RoundRenderer(view).render_all()


def test_round_html_at_max_checks_has_no_truncation_note(view, monkeypatch):
    monkeypatch.setattr(round_html, "MAX_CHECKS", len(view.checks))
    assert "Showing the first" not in round_html.RoundRenderer(view).render_all()
