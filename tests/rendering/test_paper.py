"""Tables, charts and methods text for a paper name their settings, and the LaTeX compiles."""

import csv
import html
import io
import shutil
import subprocess

import pytest

import clash_core
from clash_core.analysis.comparison.ablation import build_ablation
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.comparison.single_pair import compare_pair
from clash_core.analysis.options import build_context
from clash_core.analysis.results import ResultTable
from clash_core.analysis.scores.paper import build_paper_table
from clash_core.analysis.scores.run_scores import score_runs
from clash_core.analysis.topics import TOPICS
from clash_core.errors import Diagnostic
from clash_core.rendering import tables
from clash_core.rendering.charts import images, result_charts
from clash_core.rendering.export_metadata import ExportMetadata, add_metadata_note, build_export_metadata
from tests.support.samples import IN_CI, R02, RESULTS, TASKS, build_rows, load_table, run_cli, run_cli_json

LATEX_SPECIAL_NAME = r"a_b & 50% #1 {x} $y$ ~^\input{z} [é]"


def test_paper_table_for_published_models_matches_upstream():
    opus = clash_core.paper_table().iloc[0]
    expected = {"as_published": 25.2, "mean_score": 64.2, "easy": 32.2, "mid": 25.0, "hard": 13.6}
    assert {key: round(100 * opus[key], 1) for key in expected} == expected


def test_methods_text_with_paper_method_and_custom_policy_names_both():
    result = run_cli_json("table", RESULTS, "--method", "paper", "--policy", "message_over_specified")
    expected = ["4 of the 600", "independent", "after the results", "model-labelled", "gemini-3.6-flash"]
    assert [value for value in expected if value not in result["methods"]] == []
    assert clash_core.__version__ in result["methods"]
    assert "Miller" not in result["methods"] + result["bibtex"]


def test_methods_text_with_single_run_describes_no_significance_test():
    attributes = clash_core.paper_table(load_table(build_rows())).attrs
    assert "not recorded" in attributes["methods"]
    assert "test" not in attributes["methods"]
    assert "2411.00640" in attributes["bibtex"]  # the arXiv id of the source for clustered intervals


def test_methods_text_without_baseline_describes_no_significance_test(example_collection):
    methods = clash_core.paper_table(example_collection).attrs["methods"]
    assert "Holm" not in methods
    assert "sign-flip" not in methods


def test_chart_export_with_three_runs_names_runs_policy_and_method(example_collection):
    context = build_context(example_collection, {"policy": "conservative"})
    runs = compare_runs(context)["runs"]
    metadata = build_export_metadata(context, runs)
    expected_name = "rates_Synthetic-careful+Synthetic-steady+1-more_conservative_clustered.png"
    assert metadata.build_file_name("rates", "png") == expected_name
    chart = result_charts.build_rates_chart(runs)
    svg = images.render_svg(chart, metadata.caption)
    assert "Pass Rate" in chart.title
    assert chart.title in svg
    assert "Policy: conservative" in svg


def test_build_rates_chart_with_unscored_run_has_no_legend_entry_for_it():
    rows = [*build_rows(), ["outcomes only", R02, "", "round", True]]
    runs = score_runs(build_context(load_table(rows), {"policy": "conservative"}))["runs"]
    assert runs.frame["pass_rate"].isna().tolist() == [False, True]
    chart = result_charts.build_rates_chart(runs)
    assert chart.spec["layer"][0]["encoding"]["color"]["scale"]["domain"] == ["Partial run"]


@pytest.mark.parametrize(("published", "expected_count"), [("context", 0), ("compared", 3)])
def test_build_pair_matrix_chart_marks_user_runs_with_asterisk_only_if_published_models_are_compared(
    example_collection, published, expected_count
):
    context = build_context(example_collection, {}).replace_settings(published=published)
    chart = result_charts.build_pair_matrix_chart(compare_runs(context))
    assert sum(name.endswith(" *") for name in set(chart.frame["name"])) == expected_count


def test_add_metadata_note_for_two_uncompared_runs_does_not_call_them_a_and_b():
    table = ResultTable("rows", "Checks", {}, run_names=["x", "y"])
    assert add_metadata_note(table, ExportMetadata(("x", "y"), "", "")).notes == ["Runs: x and y."]


def test_add_metadata_note_for_pair_names_both_runs(example_collection):
    context = build_context(example_collection, {"policy": "conservative"})
    for table in compare_pair(context, "Synthetic hasty", "Synthetic steady").tables:
        latex = tables.render_latex(add_metadata_note(table, build_export_metadata(context, table)))
        assert "A is Synthetic hasty and B is Synthetic steady" in latex


@pytest.mark.parametrize(
    ("note", "expected_caption"),
    [(Diagnostic("method", "Reworded."), "Policy: broad."), ("Method: text only.", "Policy: broad. Method: exact.")],
)
def test_add_metadata_note_omits_method_only_if_a_note_has_the_method_code(note, expected_caption):
    table = add_metadata_note(ResultTable("rows", "", {}, notes=[note]), ExportMetadata((), "broad", "exact"))
    assert table.notes == [expected_caption, note]


def test_score_as_csv_adds_policy_and_method_columns():
    process = run_cli("score", "--published", "--policy", "upper_bound", "--format", "csv")
    row = next(csv.DictReader(io.StringIO(process.stdout)))
    assert row["pass_rate"] == "0.427"
    assert row["policy"] == "upper_bound"
    assert row["method"] == "clustered"


def test_latex_with_special_characters_compiles_with_citations(tmp_path):
    if not shutil.which("pdflatex"):
        (pytest.fail if IN_CI else pytest.skip)("This test needs pdflatex and bibtex on PATH.")
    passing_rows = [[*row[:4], True] for row in build_rows("other")]
    context = build_context(load_table([*build_rows(LATEX_SPECIAL_NAME), *passing_rows]), {"published": True})
    paper = build_paper_table(context)
    ablation = build_ablation(context.replace_settings(baseline=LATEX_SPECIAL_NAME))
    result_tables = [*paper.tables, *ablation.tables, *compare_pair(context, LATEX_SPECIAL_NAME, "other").tables]
    lines = [r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"]
    for table in result_tables:
        lines.append(tables.render_latex(add_metadata_note(table, build_export_metadata(context, table))))
    lines.append(run_cli("table", RESULTS, "--format", "latex").stdout)
    lines.append(tables.render_methods_latex(ablation.metadata["methods"]))
    lines.append(tables.render_methods_latex(paper.metadata["methods"]))
    lines.append(r"\bibliographystyle{plain}\bibliography{refs}\end{document}")
    (tmp_path / "paper.tex").write_text("\n".join(lines))
    (tmp_path / "refs.bib").write_text(paper.metadata["bibtex"])
    pdflatex = ["pdflatex", "-halt-on-error", "paper"]
    for command in (pdflatex, ["bibtex", "paper"], pdflatex):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL, errors="replace")
        assert process.returncode == 0, process.stdout[-1500:]
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == 2


def test_report_with_selected_round_includes_failures_and_one_episode(tmp_path):
    output_path = tmp_path / "report.html"
    run_cli("report", RESULTS, TASKS, "--round", R02, "--run", "beta-2", "-o", output_path, check=True)
    document = html.unescape(output_path.read_text())
    assert f"<h2>{TOPICS['failures'].title}</h2>" in document
    assert "What the judge saw" in document
    assert document.count("<h4>") == 1
