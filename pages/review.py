"""The Review page: second opinions on checks and verdicts, from reviewers and from another judge.

A card is one check, or one verdict on it, that is shown for labeling. A queue is a sequence of cards.
"""

import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import msgspec
import streamlit as st

from clash_core.analysis.annotations import corrected_rates, review_queues
from clash_core.analysis.annotations.second_gradings import SECOND_JUDGE_BIAS, build_second_grading_tables
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.published import audit
from clash_core.analysis.topics.base import require_check_counts, select_single_runs
from clash_core.formatting import format_count
from clash_core.io.tabular.labels_file import Label
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.review.samples import format_sample, shuffle_by_hash
from clash_core.scoring.corpus import V8, CheckId
from clash_core.scoring.grading import Grading
from pages.components import dataset_downloads, elements, layout, scripts, uploads
from pages.components.controls import audit_filters
from pages.state import actions, links, session, url, workspaces
from pages.views import review_cards
from pages.views.labels import render_labels
from pages.views.review_cards import ReviewQueue
from pages.views.reviewer_select import render_reviewer_select

SAMPLE_SIZES = ("10", "20", "40", "100", "200")
# Values of the URL parameter `pool`, the set of checks that a queue is taken from.
ALL_CHECKS_POOL = "all"
FLAGGED_POOL = "listed"
FILTER_POOL = "filter"
# A value of the URL parameter `pick`, which selects the verdicts of a queue.
RANDOM_SELECTION = "drawn"
REGRADE_OPTIONS = "--judge MODEL --base-url URL --output second.csv"


def render_page(context: AnalysisContext) -> None:
    """Render the selected review tab for the runs and labels in `context`."""
    tabs = {
        "checks": url.Tab("Is this check fair?", partial(render_check_review, context)),
        "verdicts": url.Tab("Is this verdict right?", partial(render_verdict_review, context)),
        "labels": url.Tab("Labels and agreement", partial(render_labels, context)),
        "judge": url.Tab("Another judge", partial(render_second_judge, context)),
    }
    url.render_tabs("review_view", tabs)


def render_sample_controls(size_label: str) -> tuple[int, int]:
    """Render the inputs for a random sample, the first labeled `size_label`, and return its size and its seed."""
    size = int(url.render_select(size_label, "size", SAMPLE_SIZES, default="20"))
    return size, url.render_number_input("Random seed", "seed", 1)


def render_corpus_select(context: AnalysisContext) -> str:
    """Render a select of the corpus to review, write its value to the URL and return it. With only v8, return that.

    The default is the first corpus with task specs, or v8 if none has any or the URL has a `pool`.
    """
    corpora = review_queues.list_corpora(context)
    if len(corpora) <= 1:
        return V8
    default = V8
    if "pool" not in st.query_params:
        default = next((corpus for corpus in corpora if review_queues.has_specs(context, corpus)), V8)
    format_title = partial(round_view.format_corpus_title, context)
    corpus = url.render_select("Corpus", "corpus", corpora, format_title, default, lenient=True)
    scripts.pin_parameters({"corpus": corpus})  # the default depends on what is loaded
    return corpus


def render_check_review(context: AnalysisContext) -> None:
    """Render a queue of checks to label as fair or unfair: those in the link, the audit's filter or a sample."""
    cards = review_cards.parse_link_cards("cards")
    with st.container(horizontal=True):
        reviewer = render_reviewer_select()
        corpus = render_corpus_select(context)
        pool = ALL_CHECKS_POOL
        if corpus == V8 and not cards:
            pool_titles = {**review_queues.CHECK_POOL_TITLES, FILTER_POOL: "The Audit page's filter"}
            pool = url.render_select("Checks", "pool", list(pool_titles), pool_titles.__getitem__)
        is_sampled = pool != FILTER_POOL and not cards
        size, seed = render_sample_controls("Sample size") if is_sampled else (0, 0)

    uses_loaded_data = corpus != V8 or (is_sampled and pool != FLAGGED_POOL)
    known_checks = {}
    with elements.show_progress("Reading the task specs") as progress:
        if uses_loaded_data:
            cache_key = ("checks", corpus, session.get_finished_download_count())
            find_checks = partial(review_queues.find_known_checks, context, corpus, progress)
            known_checks = context.get_or_compute(cache_key, find_checks)
    with st.container():
        if pool == FILTER_POOL:
            cards = render_card_filters(context)
        elif corpus == V8 and uses_loaded_data:
            render_known_checks_note(len(known_checks))

    queue = ReviewQueue(cards, corpus, families=known_checks)
    if is_sampled:
        sampled_cards = shuffle_by_hash(review_queues.select_pool(known_checks, pool), seed)[:size]
        queue = replace(queue, cards=sampled_cards, sample=f"seed {seed}, {pool}")
    is_finished = review_cards.render_queue(context, queue, reviewer)
    render_queue_footer(queue, is_finished=is_finished, include_cards=is_sampled and uses_loaded_data)


def render_card_filters(context: AnalysisContext) -> list[CheckId]:
    """Render the Audit page's filters and return the flagged checks that match."""
    columns = audit.build_flagged_checks_table(context.settings.policy, audit_filters.render_filters()).columns
    return list(zip(columns["task_id"].tolist(), columns["check_index"].tolist(), strict=True))


def render_known_checks_note(known_count: int) -> None:
    """Render a note and the spec download button, unless the loaded runs and specs identify all required v8 checks.

    `known_count` is the number that they identify.
    """
    required_count = get_v8_corpus().required_count.sum()
    if known_count < required_count:
        elements.render_message(
            f"The sample is drawn from the {known_count:,} of {required_count:,} required checks that are known here. "
            "A full run, or all task specs, adds the rest.",
            style="note",
        )
        dataset_downloads.render_spec_buttons(key="pool")


def render_verdict_review(context: AnalysisContext) -> None:
    """Render a queue of one run's verdicts to label as pass or fail, and the Pass Rate that the labels imply.

    The queue is the URL's `cards`, a random sample, the checks on which the judge's votes disagree, or those that the
    judge marked as failed. Only runs with episodes are offered.
    """
    recorded_gradings = context.collection.recorded_gradings.values()
    gradings = {grading.run.name: grading for grading in recorded_gradings if grading.run.episodes}
    if not gradings:
        layout.render_upload_prompt("Reviewing a verdict needs the run's episode files, which hold the agent's output.")
        return
    linked_cards = review_cards.parse_link_cards("cards")
    with st.container(horizontal=True):
        reviewer = render_reviewer_select()
        # Another page may have selected a run without episodes. That needs no warning unless the link has cards.
        lenient = st.query_params.get("run") in context.get_gradings_by_name() and not linked_cards
        run_name = url.render_select("Run", "run", list(gradings), lenient=lenient)
        # The default depends on what is loaded. An unknown name stays in the URL, so that its warning stays too.
        scripts.pin_parameters({"run": run_name} if lenient or "run" not in st.query_params else {})
        grading = gradings[run_name]
        titles = {RANDOM_SELECTION: "A random sample", **review_queues.VERDICT_SELECTION_TITLES}
        selection = "" if linked_cards else url.render_select("Verdicts", "pick", list(titles), titles.__getitem__)
        is_sampled = selection == RANDOM_SELECTION
        size, seed = render_sample_controls("Rounds of each outcome") if is_sampled else (0, 0)

    queue = ReviewQueue(linked_cards, round_view.get_corpus(context, grading), grading=grading)
    has_run_grown = False
    if is_sampled:
        sample = corrected_rates.find_run_sample(context.labels, grading, seed)
        population = corrected_rates.get_population(grading, sample)
        sampled_rounds = corrected_rates.draw_run_sample(context, grading, seed).restrict_to(population)
        queue = replace(queue, cards=sampled_rounds.get_cards(seed, size), sample=format_sample(sample))
        has_run_grown = population != grading.task_ids
        note = corrected_rates.describe_population(len(population), len(grading.rounds)) if has_run_grown else ""
    else:
        if selection:
            queue = replace(queue, cards=review_queues.select_verdicts(context, grading, selection))
        note = "These verdicts are not a random sample: their labels give a post hoc grading, not an estimate."
    elements.render_message(note, style="note")
    is_finished = review_cards.render_queue(context, queue, reviewer)
    render_queue_footer(queue, is_finished=is_finished, include_cards=has_run_grown)
    render_corrected_rate(context, grading, queue, is_finished=is_finished)


def render_corrected_rate(context: AnalysisContext, grading: Grading, queue: ReviewQueue, *, is_finished: bool) -> None:
    """Render the Pass Rate of `grading` as corrected by its labels, if it has any, and a link to score with them.

    If `queue` is a random sample, the estimate uses only its labels. The table is collapsed until it `is_finished`.
    """
    labels = [label for label in context.labels if label.run_id == grading.run.id]
    if not labels:
        return
    if queue.sample:
        labels = assign_labels_to_sample(labels, queue, is_finished=is_finished)

    def render_table() -> None:
        """Render the corrected rates table of `labels`."""
        elements.render_table(corrected_rates.build_corrected_rates_table(context, labels))

    if is_finished:
        render_table()
    else:  # the table's counts would reveal the judge's verdict on the current card
        elements.render_expander("The corrected Pass Rate so far", "corrected_rate", render_table)
    score_url = links.build_url("score", url.get_setting_parameters() | {"reviews": "yes"})
    links.render_link_row(links.Link(score_url, f"Score it with {format_count(len(labels), 'label')}, post hoc →"))


def assign_labels_to_sample(labels: list[Label], queue: ReviewQueue, *, is_finished: bool) -> list[Label]:
    """Return `labels` with `sample` set to that of `queue` if they belong to it, and otherwise empty.

    A label belongs to it if it was answered in that sample. Once the queue `is_finished`, so does any other label on
    one of its cards.
    """
    completed_cards = set(queue.cards) if is_finished else set()
    assigned_labels = []
    for label in labels:
        is_in_sample = label.sample == queue.sample or (label.task_id, label.check_index) in completed_cards
        assigned_labels.append(msgspec.structs.replace(label, sample=queue.sample if is_in_sample else ""))
    return assigned_labels


def render_queue_footer(queue: ReviewQueue, *, is_finished: bool, include_cards: bool) -> None:
    """Render the status of any spec download, the links that leave `queue`, and a button that copies a link to it.

    `include_cards` lists its cards in the copied link. If it `is_finished`, a link leads to the labels.
    """
    dataset_downloads.render_download_status()
    footer_links = []
    if is_finished:
        footer_links.append(links.Link(links.build_current_url(review_view="labels"), "See the labels →"))
    if "cards" in st.query_params:
        footer_links.append(links.Link(links.build_current_url(cards=None, card=None), "Choose another queue"))
    links.render_link_row(*footer_links)
    review_cards.render_queue_link(queue, include_cards=include_cards)


def render_second_judge(context: AnalysisContext) -> None:
    """Render the comparison with any second gradings, the command that creates one, and an uploader for its output."""
    with st.container():  # keeps the uploader's position fixed; moving it would discard its files
        actions.render_messages("load_report")
        tables = []
        if context.user_gradings:
            tables = build_second_grading_tables(*select_single_runs(context, require_check_counts)[:2])
        for table in tables:
            elements.render_message(table.summary, style="answer")
            elements.render_table(replace(table, summary=""))
        elements.render_heading("Have another judge grade your runs")
        render_regrade_command()
        elements.render_message(
            "It needs the runs' episodes, their task specs, and an OpenAI-compatible server, with its key in "
            "OPENAI_API_KEY. Add --only-faults to grade only the checks with a grader error.",
            "" if tables else SECOND_JUDGE_BIAS,
            style="note",
        )
    uploads.render_runs_uploader("Then drop its result here", "files", "runs")
    uploads.render_upload_status("runs")


def render_regrade_command() -> None:
    """Render the `regrade` command's general form, and a button that prints the exact one, if runs are on disk.

    The exact command has the server's absolute paths, so it is printed to the server's terminal.
    """
    elements.render_message(
        "This page never calls a judge: the regrade command does. It estimates the calls, and asks before it starts."
    )
    if paths := list_input_paths():
        st.button("Print the command in the server's terminal", on_click=print_regrade_command, args=[paths])
        actions.render_messages("regrade_command")
    elements.render_message("Wherever clash-audit is installed, give it the directories of your runs and task specs:")
    st.code(f"clash-audit regrade RUNS TASKS {REGRADE_OPTIONS}", language=None, wrap_lines=True)


def list_input_paths() -> list[str]:
    """Return the absolute paths that are served, and that of the visitor's workspace if it has uploads."""
    paths = [Path(path) for path in workspaces.watcher.paths]
    store = workspaces.get_workspace().store
    if store and session.get_workspace_state().get_decoded_file_ids():
        paths.append(store.directory)
    return [str(path.expanduser().absolute()) for path in paths]


def print_regrade_command(paths: list[str]) -> None:
    """Print to standard output the command that regrades `paths`. It runs in any directory, and with any PATH.

    A message beside the button says where it was printed.
    """
    command = shlex.join([sys.executable, "-P", "-m", "clash_core.cli", "regrade", *paths])
    click.echo(f"\nTo regrade the dashboard's runs, replace MODEL and URL in:\n{command} {REGRADE_OPTIONS}")
    actions.clear_messages()
    message = "Printed in the terminal that started this server. Copy it from there, and replace MODEL and URL."
    actions.add_message("regrade_command", message, style="info")


layout.run_page(
    "Review",
    "Would a second opinion agree?",
    render_page,
    includes_runs=True,
    with_options=False,
    upload_controls=["runs"] if st.query_params.get("review_view") == "judge" else [],
)
