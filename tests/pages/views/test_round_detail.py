"""The links and the report toggle of one round."""

import html
import re
from urllib.parse import parse_qsl

import pytest
from streamlit.testing.v1 import AppTest

from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import ROOT, to_json_lines


@pytest.fixture
def open_round(monkeypatch):
    """Return a function that uploads episodes by file name, and opens the Rounds page with URL parameters."""
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")

    def open_with_episodes(episodes_by_file, parameters):
        app = AppTest.from_file(ROOT / "app.py", default_timeout=60).run()
        files = [(name, to_json_lines(episodes).encode()) for name, episodes in episodes_by_file.items()]
        app.session_state["workspace"].upload_files(files)
        app.switch_page("pages/rounds.py")
        app.query_params.update(parameters)
        return app.run()

    return open_with_episodes


def get_page_html(app):
    """Return the concatenated markup of the HTML elements in the `AppTest` `app`."""
    return "".join(element.proto.body for element in app.get("html"))


def follow_next_link(app):
    """Return `app` after opening the round that its Next link points to."""
    query = html.unescape(re.search(r'href="rounds\?([^"]*)"[^>]*>Next', get_page_html(app))[1])
    app.query_params = dict(parse_qsl(query))
    return app.run()


def test_next_link_without_run_in_url_keeps_displayed_run(open_round):
    episodes = build_full_episodes(1, model="full")[:3]
    files = {"a.jsonl": build_full_episodes(2, model="a")[1:3], "full.jsonl": episodes}
    app = open_round(files, {"round": episodes[0]["task_id"]})
    assert app.selectbox(key="url_run").value == "full"
    assert follow_next_link(app).selectbox(key="url_run").value == "full"


def test_next_link_from_v8_round_with_run_of_other_corpus_shows_no_run_select(open_round):
    """The only run reuses v8's task ids with other checks, so neither this round nor the next has a Run select box."""
    episodes = build_full_episodes(1, model="other")[:40]
    for episode in episodes:
        episode["metadata"]["check_results"] = [{"name": "other_check", "role": "required", "passed": True}]
        episode.update(success=True, score=1)
    app = open_round({"other.jsonl": episodes}, {"round": episodes[0]["task_id"], "corpus": "v8"})
    assert "Run" not in [select.label for select in app.selectbox]
    assert "Run" not in [select.label for select in follow_next_link(app).selectbox]


def test_report_toggle_with_two_gradings_of_one_run_stores_episode_once(open_round):
    episodes = build_full_episodes(1, model="m", judge_model="first")[:20]
    files = {"first.jsonl": episodes, "second.jsonl": regrade_episodes(episodes, judge_model="second")}
    app = open_round(files, {"round": episodes[0]["task_id"]})
    app.selectbox(key="url_beside").select_index(1).run()
    next(toggle for toggle in app.toggle if toggle.label == "Include in the report").set_value(True).run()
    assert len(app.session_state["workspace_view"].state.report_episodes) == 1


def test_round_outcomes_tab_with_round_excluded_by_settings_says_no_run_is_scored(open_round):
    episodes = build_full_episodes(1, model="m")[:3]
    app = open_round({"m.jsonl": episodes}, {"round": episodes[0]["task_id"], "round_part": "runs"})
    with app.session_state["workspace"].edit_settings() as state:
        state.rounds = [episodes[1]["task_id"]]
    assert "No run is scored on this round" in get_page_html(app.run())
