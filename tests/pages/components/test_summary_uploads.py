"""A summary that is uploaded after its episodes names their run."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from clash_core.io.sources import UNNAMED_RUN
from tests.pages.actions import expect_in_viewport, expect_text, upload_files
from tests.support.samples import ALPHA


def test_summary_uploaded_after_episodes_names_matching_run_and_old_links_resolve(visit, server):
    """Upload unnamed episodes, a summary with another score, then the matching one, and open a link to the old name."""
    summary = (ALPHA / "parallel_run.summary").read_text()
    page = visit(server, "score", height=768)
    upload_files(page, {path.name: path.read_bytes() for path in ALPHA.glob("*.jsonl")})
    expect_text(page, f"{UNNAMED_RUN} passes")
    upload_files(page, {"other.summary": summary.replace("avg=0.750", "avg=0.500")})
    expect_in_viewport(page, "other.summary matches the pass counts and scores of no loaded run")
    upload_files(page, {"parallel_run.summary": summary})
    expect_text(page, "alpha-1 passes", "whose model is now")
    linked_page = visit(server, f"rounds?{urlencode({'run': UNNAMED_RUN})}", same_browser_as=page)
    expect(linked_page).to_have_url(f"{server.url}/rounds?run=alpha-1")
