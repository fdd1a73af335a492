"""Every view renders the expected values under `AppTest`, without a browser."""

from urllib.parse import parse_qsl

import pytest
from bs4 import BeautifulSoup
from streamlit.testing.v1 import AppTest

import clash_core
from clash_core.analysis.topics import TOPICS
from clash_core.cache_directory import KEEP_NOTHING_VARIABLE
from clash_core.errors import Diagnostic
from clash_core.workspace.served.watcher import DirectoryWatcher
from pages.state import workspaces
from tests.support.example import build_effort_run_files
from tests.support.inputs import write_run
from tests.support.runs import build_crashed_episode, build_full_episodes
from tests.support.samples import ROOT, TASKS, to_json_lines, write_files
from tests.support.views import CHARTS, R02, TABLES

NO_RUNS = "No run is loaded"
ROUND_NAME = R02.removeprefix("conflict_vlm_")
# By view: a text that it shows with no runs, and one with runs. {rate} is the Pass Rate of "model 1".
EXPECTED_TEXTS = {
    "": ("Claude Opus 5", "Claude Opus 5"),
    "audit?audit_view=counts": ("775 checks in 419 rounds", "775 checks in 419 rounds"),
    "audit?audit_view=checks": ("1 to 25 of 775", "1 to 25 of 775"),
    "audit?audit_view=sets": ("280", "280"),
    "audit?audit_view=unwinnable": ("3,284", "3,284"),
    **{path: (NO_RUNS, "{rate}") for path in [*CHARTS, *TABLES] if path.startswith("score")},
    "plan": ("A sample of 150 rounds", "A sample of 150 rounds"),
    "compare": ("31.7%", "{rate}"),
    "compare?repeats=average": ("31.7%", "{rate}"),
    "compare?compare_view=pairs": ("Claude Opus 5", "model 2"),
    "compare?compare_view=pair": ("Claude Opus 5", "model 2"),
    "compare?compare_view=paper": ("31.7", "model 2"),
    "rounds?rounds_view=map": ("No round to show", "600 rounds"),
    "rounds?rounds_view=list": ("Load a run", "600 rounds of model 1"),
    "rounds?rounds_view=what_if": ("Load runs", "{rate}"),
    "rounds?rounds_view=cases": ("Claude Opus 5", "Claude Opus 5"),
    "rounds?rounds_view=tasks": ("Load task specs", "the queue wait says 46 min"),
    "rounds?rounds_view=suspects": ("published models", "Why does my run fail?"),
    f"rounds?round={R02}": (ROUND_NAME, "Tells Bo_Manager"),
    **{f"diagnose?topic={topic}": ("published models", "model 1") for topic in TOPICS},
    "review": ("· check ", "· check "),
    "review?corpus=v8&pool=examined": ("required checks", "· check "),
    "review?review_view=verdicts": ("episode files", "· check "),
}


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    """A directory with the two example runs and two complete runs, `model 1` and `model 2`."""
    directory = write_files(tmp_path_factory.mktemp("served"), build_effort_run_files())
    for seed in (1, 2):
        write_run(directory / f"run {seed}", f"model {seed}", seed, output_length=0)
    return directory


@pytest.fixture(scope="module")
def watcher(runs_directory):
    """The watcher of a server that serves `runs_directory` and the sample task specs."""
    return DirectoryWatcher([str(runs_directory), str(TASKS)])


@pytest.fixture(scope="module")
def pass_rate(runs_directory):
    """The Pass Rate of `model 1` under the conservative policy."""
    return clash_core.score(runs_directory / "run 1", policy="conservative")["pass_rate"].item()


def render_view(path, watcher, monkeypatch, **parameters):
    """Return the text of the view at `path` under the conservative policy, after asserting that it shows no error.

    `watcher` provides the served runs, and `parameters` are added to the URL.
    """
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")
    monkeypatch.setattr(workspaces, "watcher", watcher)
    page, _, query = path.partition("?")
    app = AppTest.from_file(ROOT / "app.py", default_timeout=60)
    if page:
        app.switch_page(f"pages/{page}.py")
    app.query_params.update(parse_qsl(query), policy="conservative", **parameters)
    app.run()
    document = BeautifulSoup("".join(element.proto.body for element in app.get("html")), "html.parser")
    assert not app.exception
    assert document.select("[role=alert]") == []
    assert "306 checks" in document.get_text()  # the number that the conservative policy excludes
    return document.get_text(" ")


@pytest.mark.parametrize("path", [*CHARTS, *TABLES])
def test_view_without_runs_shows_published_values_or_prompt(path, monkeypatch):
    expected_text, _ = EXPECTED_TEXTS[path]
    text = render_view(path, DirectoryWatcher([]), monkeypatch)
    assert expected_text in text
    assert "model 1" not in text


@pytest.mark.parametrize("path", [*CHARTS, *TABLES])
def test_view_with_runs_shows_their_values(path, watcher, pass_rate, monkeypatch):
    _, expected_template = EXPECTED_TEXTS[path]
    text = render_view(path, watcher, monkeypatch, run="model 1")
    assert expected_template.format(rate=f"{pass_rate:.1%}") in text


def test_csv_menu_item_click_renders_download(monkeypatch):
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")
    app = AppTest.from_file(ROOT / "app.py", default_timeout=60).run()
    next(menu for menu in app.menu_button if "CSV" in menu.options).click("CSV").run()
    assert [button.proto.label for button in app.get("download_button")] == ["CSV"]


@pytest.mark.parametrize(("location", "expected_query"), [("b", f"round={R02}&run=b"), ("v.csv", f"round={R02}")])
def test_render_message_links_task_id_with_run_only_if_diagnostic_location_is_a_run_name(location, expected_query):
    def run_script(message):
        from pages.components import elements  # noqa: PLC0415 (AppTest runs this function's source as a script)

        elements.render_message(message)

    app = AppTest.from_function(run_script, args=[Diagnostic("example", f"a <b>: {ROUND_NAME}", location)])
    app.session_state["known_task_ids"] = {ROUND_NAME: R02}
    app.session_state["run_names"] = {"a", "b"}
    document = BeautifulSoup(app.run().get("html")[0].proto.body, "html.parser")
    assert document.a["href"] == f"rounds?{expected_query}"
    assert document.get_text() == f"a <b>: {ROUND_NAME}"


@pytest.mark.parametrize(
    ("path", "title"),
    [("compare", "Pass Rate with its 95% interval"), ("compare?compare_view=pairs", "Which run is ahead of which")],
)
def test_compare_chart_shows_its_title(path, title, watcher, monkeypatch):
    assert title in render_view(path, watcher, monkeypatch)


@pytest.mark.parametrize(("name_a", "name_b"), [("baseline", "one"), ("one", "baseline")])
def test_pair_view_with_baseline_on_either_side_corrects_only_for_pairs_with_baseline(
    name_a, name_b, tmp_path, monkeypatch
):
    """Three runs form 3 pairs, but the multiple-testing correction counts only the 2 that include the baseline."""
    for seed, name in enumerate(("baseline", "one", "two")):
        write_run(tmp_path / name, name, seed, output_length=0)
    watcher = DirectoryWatcher([str(tmp_path)])
    assert "the 2 pairs tested" in render_view("compare?compare_view=pair", watcher, monkeypatch, a=name_a, b=name_b)


def test_rerun_tab_with_unscored_run_reports_its_rounds_to_rerun_as_unknown(tmp_path, monkeypatch):
    episodes = [
        episode | {"task_id": f"own_{index}"} for index, episode in enumerate(build_full_episodes(model="m")[:3])
    ]
    write_files(tmp_path, {"own.jsonl": to_json_lines([build_crashed_episode(episodes[0]), *episodes[1:]])})
    text = render_view("score?score_view=rerun", DirectoryWatcher([str(tmp_path)]), monkeypatch)
    assert "No round crashed" not in text
    assert "Rounds to rerun are unknown for m" in text


@pytest.mark.parametrize(("filter_name", "expects_hint"), [("flipped", True), ("behind", False)])
def test_empty_round_list_suggests_another_policy_only_for_flipped_filter(
    filter_name, expects_hint, watcher, monkeypatch
):
    """Filter "flipped" selects rounds that the policy changes, "behind" failures that most published models pass."""
    monkeypatch.setenv(KEEP_NOTHING_VARIABLE, "1")
    monkeypatch.setattr(workspaces, "watcher", watcher)
    app = AppTest.from_file(ROOT / "app.py", default_timeout=60).switch_page("pages/rounds.py")
    app.query_params.update(rounds_view="list", outcome="passed", only=filter_name)
    (message,) = [element.proto.body for element in app.run().get("html") if "No round matches" in element.proto.body]
    assert ("another policy" in message) == expects_hint
