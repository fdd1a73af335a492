"""The examples in the docs run, and give the results that the docs state."""

import doctest
import re
import shlex
import shutil

import pytest

import clash_core
from clash_core.cli import COMMANDS
from clash_core.examples.episodes import build_example_files
from clash_core.io import limits
from tests.support.samples import ALPHA, RESULTS, ROOT, SAMPLES, TASKS, load_upload, run_cli, write_files

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NETWORK_COMMANDS = {"serve", "fetch", "download", "regrade"}


def get_code_blocks(page, language):
    """Return the text of each fenced `language` code block in the Markdown file `page`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def load_csv_example(page, index):
    """Return the run collection loaded from the CSV code block at `index` in the Markdown file `page`."""
    return load_upload({"verdicts.csv": get_code_blocks(page, "csv")[index]})


def get_anchors(page):
    """Return the link anchor that GitHub generates for each heading of the Markdown file `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page_name", ["notebooks.md", "methods.md"])
def test_python_examples_when_run_give_the_shown_output(page_name, monkeypatch):
    monkeypatch.chdir(ROOT)
    source = "\n".join(get_code_blocks(DOCS / page_name, "pycon"))
    examples = doctest.DocTestParser().get_doctest(source, {}, page_name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    assert result.attempted > 8  # the examples were found
    assert result.failed == 0


@pytest.mark.parametrize(
    ("page_path", "policy", "pass_rate", "mean_score"),
    [
        ("README.md", "as_published", 0, 0.75),
        ("README.md", "conservative", 1, 1),
        ("docs/input.md", "as_published", 0, 0.375),
        ("docs/input.md", "conservative", 0.5, 0.5),
    ],
)
def test_verdict_table_example_under_policy_gives_stated_scores(page_path, policy, pass_rate, mean_score):
    scores = clash_core.score(load_csv_example(ROOT / page_path, 0), policy=policy)
    assert scores["pass_rate"].item() == pass_rate
    assert scores["mean_score"].item() == pytest.approx(mean_score)


@pytest.mark.parametrize(("average_repeats", "expected_rates"), [(False, [0.5, 1]), (True, [0.75])])
def test_round_table_example_with_repeats_gives_stated_rates(average_repeats, expected_rates):
    scores = clash_core.score(load_csv_example(DOCS / "input.md", 1), average_repeats=average_repeats)
    assert sorted(scores["pass_rate"]) == expected_rates


def test_load_report_example_for_sample_runs_matches_output():
    example = get_code_blocks(DOCS / "input.md", "text")[0]
    assert clash_core.load(RESULTS).account.lines() == example.splitlines()


def test_command_examples_on_sample_files_exit_with_zero(tmp_path):
    """command-line.md has an example of every command. Those in `NETWORK_COMMANDS` are not run."""
    shutil.copytree(RESULTS, tmp_path / "runs")
    shutil.copytree(TASKS, tmp_path / "tasks")
    shutil.copytree(SAMPLES / "single-task", tmp_path, dirs_exist_ok=True)
    for name in ("tonight", "main"):
        shutil.copytree(ALPHA, tmp_path / name)
    shutil.copy(ROOT / "tests/released/labels-v1.csv", tmp_path / "labels.csv")
    lines = "".join(get_code_blocks(DOCS / "command-line.md", "sh")).splitlines()
    commands = [line.split()[1:] for line in lines]
    for command in commands:
        if command[0] not in NETWORK_COMMANDS:
            assert run_cli(*command, cwd=tmp_path).returncode == 0, command
    assert {command[0] for command in commands} == COMMANDS.keys()


@pytest.mark.slow
def test_variant_guide_commands_on_the_example_give_the_stated_table(tmp_path):
    """The commands in comparing-variants.md succeed, and its table has the computed Pass Rates and differences."""
    page = DOCS / "comparing-variants.md"
    write_files(tmp_path, {path.replace("example/", "runs/", 1): data for path, data in build_example_files().items()})
    for line in "".join(get_code_blocks(page, "sh")).splitlines():
        assert run_cli(*shlex.split(line)[1:], cwd=tmp_path).returncode == 0, line
    for row in clash_core.paper_table(tmp_path / "runs", baseline="baseline").dropna(subset="difference").itertuples():
        assert f"| {row.group} | {row.pass_rate:.1%} | {100 * row.difference:+.1f} |" in page.read_text()


def test_input_docs_for_each_input_limit_state_its_value():
    text = (DOCS / "input.md").read_text()
    sizes = (limits.UPLOAD_BYTES, limits.LINE_BYTES, limits.WHOLE_FILE_BYTES, limits.WORKBOOK_BYTES)
    counts = [*limits.READ_LIMITS.items(), *limits.COLLECTION_LIMITS.items()]
    expected_phrases = [
        *(f"{size // limits.MB} MB" for size in sizes),
        *(f"{limit:,}" for resource, limit in counts if "bytes" not in resource),
        f"{limits.WORKBOOK_XML_NODES:,} rows",
        f"{limits.WORKBOOK_GRID_CELLS:,} cells",
        f"{limits.WORKBOOK_COLUMNS} columns",
    ]
    assert [phrase for phrase in expected_phrases if phrase not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_on_each_page_have_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in get_anchors(target)
