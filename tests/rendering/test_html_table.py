"""HTML tables: escaping, CSS classes and links."""

from xml.etree import ElementTree

from clash_core.analysis.results import ResultTable, to_columns
from clash_core.rendering.html_table import render_html


def render_tree(columns, cell_urls=None, sort_urls=None):
    """Return the parsed HTML of a table with `columns`. The link targets of cells and headings are by column key."""
    document = render_html(ResultTable("rows", "", to_columns(columns)), cell_urls, sort_urls)
    return ElementTree.fromstring(document.replace("<a data-go ", '<a data-go="" '))  # XML attributes need a value


def test_render_html_with_markup_in_text_and_urls_escapes_it():
    text = '<b>"a" & b</b>'
    tree = render_tree({"model": [text, text]}, {"model": [text, ""]}, {"model": text})
    assert ["".join(cell.itertext()) for cell in tree.iter("td")] == [text, text]
    assert [link.get("href") for link in tree.iter("a")] == [text, text]


def test_render_html_with_outcome_column_sets_good_or_bad_css_class_by_value():
    tree = render_tree({"outcome": ["passed", "failed", "crashed", "undecided", None]})
    assert [cell.get("class") for cell in tree.iter("td")] == ["word good", "word bad", "word bad", "word", "word"]


def test_render_html_with_run_named_failed_sets_css_classes_by_column_type_only():
    long_note = "x" * 31  # a column wraps as "prose" above 30 characters
    tree = render_tree({"model": ["failed"], "pass_rate": [0.5], "note": [long_note]})
    assert [cell.get("class") for cell in tree.iter("td")] == ["word", "figure", "prose"]


def test_render_html_with_comma_in_item_links_each_whole_item():
    tree = render_tree({"examples": [("a, b", "c")]}, {"examples": [["first", "second"]]})
    assert [(link.text, link.get("href")) for link in tree.iter("a")] == [("a, b", "first"), ("c", "second")]
