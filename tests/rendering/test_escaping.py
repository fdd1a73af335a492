"""User-supplied text is escaped in Markdown, and a report omits the user's directories."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from clash_core.rendering.escaping import escape_markdown
from tests.support.samples import ALPHA, read_files, run_cli, write_files


def parse_inline_text(markdown):
    """Return the block types of `markdown`, and its rendered text."""
    tokens = MarkdownIt("commonmark").parse(markdown)
    text = "".join(child.content for token in tokens for child in token.children or [])
    return [token.type for token in tokens], text


@pytest.mark.parametrize("text", ["# model", "## model #", "- model", "+ model", "1. model", "2) model", "---", "> x"])
def test_escape_markdown_with_block_marker_renders_one_paragraph(text):
    assert parse_inline_text(escape_markdown(text)) == (["paragraph_open", "inline", "paragraph_close"], text)


@given(st.text("#-+=1.) a*_`>", min_size=1, max_size=8).filter(str.strip))
def test_escape_markdown_with_any_punctuation_renders_the_same_text(text):
    assert parse_inline_text(escape_markdown(text)) == (["paragraph_open", "inline", "paragraph_close"], text.strip())


def test_escape_markdown_with_signed_number_adds_no_escape():
    assert escape_markdown("-1.5 to +2.0") == "-1.5 to +2.0"


def test_report_with_absolute_inputs_omits_parent_directories(tmp_path):
    run_directory = write_files(tmp_path / "private & secret" / "runs", read_files(ALPHA) | {"notes.md": "skipped"})
    bad_file = write_files(tmp_path / "also_secret", {"bad.csv": "no table"}) / "bad.csv"
    run_cli("report", run_directory, bad_file, "--output", tmp_path / "report.html")
    document = (tmp_path / "report.html").read_text()
    assert "runs/parallel_run.summary" in document
    assert "bad.csv" in document
    assert "secret" not in document


def test_report_with_input_path_ending_in_another_omits_parent_directories(tmp_path):
    run_directory = write_files(tmp_path / "runs", read_files(ALPHA))
    backup_directory = write_files(tmp_path.joinpath("secret", *run_directory.parts[1:]), {"notes.md": "skipped"})
    run_cli("report", run_directory, backup_directory, "--output", tmp_path / "report.html")
    assert "secret" not in (tmp_path / "report.html").read_text()
