"""The ablation view and the run table, in a browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

from clash_core.reference.benchmark import get_v8_corpus
from clash_core.reference.sample_order import Sample
from clash_core.scoring.task_ids import get_domain
from tests.pages.actions import (
    click_text,
    download_csv_rows,
    download_file,
    edit_run_cell,
    expect_in_viewport,
    expect_text,
    select_option,
    toggle_baseline_cell,
    upload_directory,
    upload_files,
)
from tests.support.browser import wait_until_idle
from tests.support.runs import build_full_episodes
from tests.support.samples import build_rows, to_csv, to_json_lines, write_files

# By run directory, the `skill` of a synthetic agent. A higher skill passes more rounds.
SKILLS_BY_RUN = {
    "baseline/r01": 0.7,
    "baseline/r02": 0.7,
    "baseline/r03": 0.7,
    "verify-first/r01": 1.2,
    "long-prompt/r01": 0.7,
    "no-tools/r01": 0.2,
}


def read_first_table(page):
    """Return the cells of the page's first table, by first cell and then by heading."""
    table = page.locator(".sheet").first
    headings = table.locator("th").all_text_contents()
    rows = [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]
    return {cells[0]: dict(zip(headings, cells, strict=True)) for cells in rows}


def expect_run_table(page, *rows):
    """Assert that the run table has `rows` of name, group, baseline and note."""
    cells = page.get_by_test_id("data-grid-canvas").locator("td:not(:last-child)")
    expect(cells).to_have_text([cell for row in rows for cell in row])


def compute_reference_sign_flip_p(differences, domains):
    """Return the exact two-sided p-value of per-round `differences`, over every sign pattern of the domain totals."""
    totals = np.zeros(1)
    for domain in set(domains):
        domain_total = differences[domains == domain].sum()
        totals = np.concatenate([totals + domain_total, totals - domain_total])
    return np.mean(np.abs(totals) >= abs(differences.sum()) - 1e-9)


def compute_reference_holm_p_values(p_values):
    """Return Holm's adjustment of `p_values`, which maps names to p-values. The results are not capped at 1."""
    names = sorted(p_values, key=p_values.get)
    scaled_p_values = [p_values[name] * (len(names) - rank) for rank, name in enumerate(names)]
    return dict(zip(names, np.maximum.accumulate(scaled_p_values), strict=True))


def upload_runs(page, *names):
    """Upload a copy of the sample run under each of `names`."""
    upload_files(page, {f"{name}.csv": to_csv(build_rows(name)) for name in names})
    expect_text(page, f"{len(names)} runs")


def test_ablation_of_uploaded_variants_matches_independently_computed_statistics(visit, server, tmp_path):
    """Upload three baseline repeats and three variants, click Compare, and check the table and its CSV export."""
    episodes_by_run = {
        run: build_full_episodes(seed, skill, model="agent-alpha")
        for seed, (run, skill) in enumerate(SKILLS_BY_RUN.items(), start=5)
    }
    files = {f"{run}/llm_total.jsonl": to_json_lines(episodes) for run, episodes in episodes_by_run.items()}
    passed = np.array([[episode["success"] for episode in episodes] for episodes in episodes_by_run.values()])
    domains = np.array([get_domain(episode["task_id"]) for episode in episodes_by_run["baseline/r01"]])
    baseline = passed[:3]
    variants = dict(zip(("verify-first", "long-prompt", "no-tools"), passed[3:], strict=True))
    differences = {name: outcomes - baseline.mean(axis=0) for name, outcomes in variants.items()}
    p_values = {name: compute_reference_sign_flip_p(values, domains) for name, values in differences.items()}

    page = visit(server, "score")
    upload_directory(page, write_files(tmp_path / "runs", files))
    expect_text(page, "6 runs")
    click_text(page, "Compare")
    expect_text(page, "Significantly better than baseline: verify-first")

    rows = read_first_table(page)
    assert list(rows) == ["baseline", "verify-first", "long-prompt", "no-tools"]
    assert [row["Repeats"] for row in rows.values()] == ["3", "1", "1", "1"]
    assert rows["baseline"]["Pass Rate"] == f"{baseline.mean():.1%}"
    assert rows["baseline"]["Repeat SD, points"] == f"{100 * baseline.mean(axis=1).std(ddof=1):.2f}"
    assert rows["baseline"]["pass@3"] == f"{baseline.any(axis=0).mean():.1%}"
    assert rows["baseline"]["pass^3"] == f"{baseline.all(axis=0).mean():.1%}"
    for name, outcomes in variants.items():
        assert rows[name]["Pass Rate"] == f"{outcomes.mean():.1%}"
        assert rows[name]["Difference, points"] == f"{100 * differences[name].mean():+.1f}"
    assert [rows[name]["Finding"] for name in variants] == [
        "Significantly better",
        "Not significant",
        "Significantly worse",
    ]
    exported = {row["group"]: row for row in download_csv_rows(page)}
    adjusted_p_values = {name: float(exported[name]["p_adjusted"]) for name in variants}
    assert adjusted_p_values == pytest.approx(compute_reference_holm_p_values(p_values), abs=1e-6)


def test_example_ablation_exports_each_format_and_links_variants_to_pair_view(visit, server):
    """Download the chart and table, click the worse variant's row, go Back, and click another variant's chart mark."""
    page = visit(server, "score")
    click_text(page, "Load a synthetic example")
    click_text(page, "Compare")
    expect_text(page, "Significantly worse than baseline: skip-assets")
    regression = read_first_table(page)["skip-assets"]
    for chart_format, file_signature in {"PNG": b"\x89PNG", "SVG": b"<svg", "PDF": b"%PDF"}.items():
        assert download_file(page, chart_format).startswith(file_signature)
    for table_format in ("LaTeX", "Markdown"):
        table_text = download_file(page, table_format).decode()
        assert "skip-assets" in table_text
        assert "27.8" in table_text  # its difference from the baseline, in points

    click_text(page, "skip-assets")
    expect(page.get_by_role("combobox", name="Run B")).to_have_value("skip-assets (3 repeats)")
    expect(page.locator(".sheet").first).to_contain_text(regression["Adjusted p"])
    expect_text(page, "27.8 points")
    page.go_back()
    expect_text(page, "Significantly worse than baseline")
    page.locator("[class*=clickable_chart] .mark-symbol.role-mark path").first.click()
    expect(page.get_by_role("combobox", name="Run B")).to_have_value("verify-first (3 repeats)")


def test_sampled_variants_show_estimate_progress_and_recommendation(visit, server):
    """Upload a full baseline and a better, a worse and an unfinished sample, and read Score and then Compare."""
    sample_ids = set(get_v8_corpus().task_id[Sample(150, 0).positions])
    episodes_by_run = {"baseline": build_full_episodes(1, model="baseline")}
    for name, seed, skill, round_count in (("better", 2, 1.2, 150), ("worse", 3, -0.3, 150), ("running", 4, 0.7, 70)):
        episodes = build_full_episodes(seed, skill, model=name)
        episodes_by_run[name] = [episode for episode in episodes if episode["task_id"] in sample_ids][:round_count]
    page = visit(server, "score")
    upload_files(page, {f"{name}.jsonl": to_json_lines(episodes) for name, episodes in episodes_by_run.items()})
    expect_text(page, "4 runs", "70 of at least 150")
    scores = read_first_table(page)
    raw_rate = np.mean([episode["success"] for episode in episodes_by_run["better"]])
    displayed_percent = float(scores["better"]["Pass Rate"].removesuffix("%"))
    assert displayed_percent < 100 * raw_rate - 1  # an estimate, not the raw rate
    assert scores["running"]["Pass Rate"] == "–"

    click_text(page, "Compare")
    expect_text(page, "70 of at least 150", "plan --size 300")
    rows = read_first_table(page)
    assert rows["better"]["Pass Rate"] == scores["better"]["Pass Rate"]
    for name, recommendation in (("better", "continue"), ("worse", "stop")):
        message = page.locator(".page-message p").filter(has_text=f"Pass Rate of {name} differs")
        expect(message).to_contain_text(f"{rows[name]['Difference, points']} points")
        expect(message).to_contain_text(f"Recommendation: {recommendation}")


def test_baseline_select_opens_ablation_and_is_stored(visit, server):
    """Choose a baseline on Compare, then reload, and open two links without a baseline in new tabs."""
    page = visit(server, "score")
    upload_runs(page, "control", "variant")
    click_text(page, "Compare")
    select_option(page, "Baseline", "control")
    expect_text(page, "from control: variant")
    page.reload()
    expect_text(page, "from control: variant")
    for path in ("compare", "compare?compare_view=order&model=control"):
        second_tab = visit(server, path, same_browser_as=page)
        expect_text(second_tab, "from control: variant")
        expect(second_tab.get_by_text("Ignored in this link")).to_have_count(0)


def test_run_table_with_duplicate_name_keeps_unsaved_edits_and_saves_them_once_corrected(visit, server):
    page = visit(server, "score?score_view=runs", height=900)
    upload_runs(page, "a", "b", "c")
    edit_run_cell(page, "c", "Note", "**new** prompt")
    toggle_baseline_cell(page, "c")
    edit_run_cell(page, "a", "Name", "b")
    click_text(page, "Save changes")
    expect_in_viewport(page, "is already called")
    expect_run_table(page, ("b", "a", "false", ""), ("b", "b", "false", ""), ("c", "c", "true", "**new** prompt"))

    edit_run_cell(page, "b", "Name", "a2")
    page.get_by_role("button", name="Save changes").dblclick()
    expect_text(page, "Saved.")
    page.reload()
    wait_until_idle(page)
    expect_run_table(page, ("a2", "a2", "false", ""), ("b", "b", "false", ""), ("c", "c", "true", "**new** prompt"))


def test_run_table_edits_from_two_tabs_are_both_stored(visit, server):
    """Edit one run in two browser tabs, save the first, upload another run, and save the second."""
    page = visit(server, "score?score_view=runs")
    upload_runs(page, "baseline", "variant")
    second_tab = visit(server, "score?score_view=runs", same_browser_as=page)
    edit_run_cell(second_tab, "baseline", "Note", "second tab")
    page.bring_to_front()
    edit_run_cell(page, "baseline", "Group", "zero-shot")
    click_text(page, "Save changes")
    second_tab.bring_to_front()
    upload_files(page, {"added.csv": to_csv(build_rows("added"))})
    expect(second_tab.locator(".sheet").first).to_contain_text("added")
    click_text(second_tab, "Save changes")
    page.reload()
    expect_run_table(
        page,
        ("added", "added", "false", ""),
        ("variant", "variant", "false", ""),
        ("baseline", "zero-shot", "true", "second tab"),
    )


def test_run_table_with_several_baselines_is_rejected_and_with_none_is_saved(visit, server):
    """Check two more Baseline cells and save, then uncheck all and save: Compare opens on Ranks, not the ablation."""
    page = visit(server, "score?score_view=runs")
    upload_runs(page, "a", "b", "baseline")
    toggle_baseline_cell(page, "a")
    toggle_baseline_cell(page, "b")
    click_text(page, "Save changes")
    expect_in_viewport(page, "Only one group can be the baseline")
    for name in ("a", "b", "baseline"):
        toggle_baseline_cell(page, name)
    click_text(page, "Save changes")
    click_text(page, "Compare")
    expect(page.get_by_role("tab", name="Ranks")).to_have_attribute("aria-selected", "true")
