"""Links of version 0.2.0 open the runs that they named."""

from playwright.sync_api import expect

from tests.support.browser import COMMAND, run_server
from tests.support.runs import build_full_episodes
from tests.support.samples import to_json_lines


def test_released_link_to_served_repeat_opens_that_run(visit, tmp_path):
    """Version 0.2.0 named a run "m (r02)" where today's name is "baseline/r02"."""
    for seed, path in enumerate(("baseline/r01", "baseline/r02", "verify-first/r01"), start=1):
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "episodes.jsonl").write_text(to_json_lines(build_full_episodes(seed, model="m")[:30]))
    with run_server([*COMMAND, "serve", tmp_path]) as server:
        page = visit(server, "rounds?run=m+(r02)")
        expect(page.get_by_role("combobox", name="Run", exact=True)).to_have_value("baseline/r02")
        page = visit(server, "compare?compare_view=pair&a=m+(r01,+verify-first)&b=m+(r02)", same_browser_as=page)
        expect(page.get_by_role("combobox", name="Run A")).to_have_value("verify-first")
        expect(page.get_by_role("combobox", name="Run B")).to_have_value("baseline/r02")
