"""An unexpected exception in a page leaves the navigation and a way to recover."""

from unittest.mock import Mock

import pytest
from streamlit.testing.v1 import AppTest

from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from pages.components.layout import PAGES
from tests.support.samples import ROOT


@pytest.mark.parametrize(
    "failing_function",
    [
        "pages.state.session.begin_page",
        "pages.state.session.build_context",
        "clash_core.analysis.published.overview.summarize_audit_effect",
    ],
)
def test_page_after_exception_keeps_menu_hides_message_and_can_be_reset(failing_function, monkeypatch):
    """The page names only the exception's type. Its reset button clears the URL parameters and the error."""
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")
    app = AppTest.from_file(ROOT / "app.py", default_timeout=60)
    app.query_params["policy"] = "conservative"
    with monkeypatch.context() as patch:
        patch.setattr(failing_function, Mock(side_effect=ZeroDivisionError("/server/path")))
        app.run()
    html = "".join(element.proto.body for element in app.get("html"))
    assert not app.exception
    link_labels = {link.label.strip("*") for link in app.get("page_link")}
    assert link_labels == PAGES.keys() - {"Review"}  # Review is in the More menu, which is closed
    assert "ZeroDivisionError" in html
    assert "/server/path" not in html

    app.button(key="reset_view_1").click().run()
    assert dict(app.query_params) == {}
    assert 'role="alert"' not in "".join(element.proto.body for element in app.get("html"))
