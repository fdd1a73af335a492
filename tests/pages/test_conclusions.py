"""What the pages conclude, beside the published models and with verdicts missing."""

from tests.pages.actions import click_text, expect_text, get_row_cells, select_option, upload_files
from tests.support.runs import build_full_episodes, regrade_episodes
from tests.support.samples import CASES, R02, read_episodes, to_json_lines


def read_case(name):
    """Return the verdict table of the case `name`, as bytes by file name."""
    return {f"{name}.csv.gz": (CASES / "conclusions" / f"{name}.csv.gz").read_bytes()}


def get_chart_labels(page):
    """Return the row labels of the first chart, from top to bottom."""
    labels = page.locator(".vega-embed").first.locator(".role-axis-label text").all()
    positioned_labels = sorted((label.bounding_box()["y"], label.text_content()) for label in labels)
    return [text for _, text in positioned_labels if not text.endswith("%")]


def test_compare_charts_published_models_but_tests_them_only_on_request(visit, server):
    """By default the p-value of A against B is not adjusted for them. With the option, all 105 pairs are tested."""
    page = visit(server, "score?policy=conservative")
    upload_files(page, read_case("no-blanks"))
    expect_text(page, "A passes 38.3%")
    click_text(page, "Compare")
    expect_text(page, "A is ahead of B by 8.5 points", "(p = 0.026, adjusted p = 0.026)", "GPT-6 Astra")
    assert get_chart_labels(page)[:4] == ["A", "Claude Opus 5", "B", "GPT-5.6 Sol"]  # 38.3, 31.7, 29.8 and 28.8%
    click_text(page, "As published")
    click_text(page, "Options")
    click_text(page, "Rank and test with them")
    expect_text(page, "Among 2 runs and the 13 audited models", "of 105 differences")
    assert "published=yes" in page.url


def test_pair_view_with_one_run_compares_only_after_published_model_is_chosen(visit, server):
    page = visit(server, "score?compare_view=pair")
    upload_files(page, {"run.jsonl": to_json_lines(read_episodes())})
    expect_text(page, "passes 25.0%")
    click_text(page, "Compare")
    click_text(page, "One pair")
    expect_text(page, "Choose a published model")
    select_option(page, "Run B", "Kimi K3")
    expect_text(page, "on 4 shared rounds")


def test_compare_mean_score_metric_reorders_chart(visit, server):
    page = visit(server, "compare")
    assert get_chart_labels(page).index("Kimi K3") == 3
    click_text(page, "Mean Score")
    expect_text(page, "Mean Score. Thin lines")
    assert get_chart_labels(page).index("Kimi K3") > 8


def test_score_with_missing_verdicts_shows_ranges_and_no_winner(visit, server):
    page = visit(server, "score")
    upload_files(page, read_case("many-blanks"))
    expect_text(page, "Undecided rounds leave open whether A scores higher")
    assert get_row_cells(page, "A")[1] == "12.0 to 36.5%"
    click_text(page, "Compare")
    expect_text(page, "either could be")


def test_score_with_provider_error_lists_round_to_rerun(visit, server):
    page = visit(server, "score?score_view=rerun")
    episodes = [episode | {"provider_impacted": episode["task_id"] == R02} for episode in read_episodes()]
    upload_files(page, {"run.jsonl": to_json_lines(episodes)})
    expect_text(page, "passes 25.0% of 4 rounds", "provider error")
    assert R02.removeprefix("conflict_vlm_") in page.locator(".sheet").last.text_content()


def test_pair_view_with_default_selection_names_each_run_in_failure_headings(visit, server):
    variant = build_full_episodes(model="variant")
    page = visit(server, "score?compare_view=pair")
    upload_files(
        page,
        {"base.jsonl": to_json_lines(regrade_episodes(variant, model="base")), "variant.jsonl": to_json_lines(variant)},
    )
    expect_text(page, "variant passes")
    click_text(page, "Compare")
    click_text(page, "One pair")
    expect_text(page, "What changed from variant to base", "Fail only in base", "Fail only in variant")
