"""A review queue, one card at a time. A card presents one check for a reviewer to label.

An answer is stored at once, and only then is the grader's verdict or the audit's finding revealed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import streamlit as st
from markupsafe import Markup

from clash_core.analysis import check_descriptions
from clash_core.analysis.annotations import review_queues
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.round_view import RoundView
from clash_core.errors import InputError
from clash_core.formatting import format_count, quote_value
from clash_core.io import limits
from clash_core.io.tabular.labels_file import Label, LabelValue
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.rendering.round_html import RoundRenderer
from clash_core.review.labels import find_check_row
from clash_core.scoring import families, task_ids
from clash_core.scoring.corpus import SLOTS_PER_ROUND, V8, CheckId
from clash_core.scoring.grading import Grading
from clash_core.scoring.verdicts import Verdict
from clash_core.scoring.votes import parse_judge_reason
from pages.components import elements, exports, templates
from pages.state import actions, links, session, url
from pages.views import round_detail

_MAX_CARDS_PER_LINK = 200
_MAX_REASON_LENGTH = 300
_CHECK_ANSWERS: dict[LabelValue, str] = {"fair": "Fair", "unfair": "Unfair", "unsure": "Unsure"}
_VERDICT_ANSWERS: dict[LabelValue, str] = {"pass": "It passes", "fail": "It fails", "unsure": "Unsure"}
_VERDICT_PHRASES = {Verdict.PASS: "passed it", Verdict.FAIL: "failed it", Verdict.UNKNOWN: "gave no verdict"}


@dataclass
class ReviewQueue:
    """The checks to review, in order. With a `grading`, its verdicts are reviewed; otherwise the checks' fairness."""

    cards: Sequence[CheckId]
    corpus: str
    sample: str = ""  # describes the random sample; empty if the cards were not sampled
    grading: Grading | None = None
    families: Mapping[CheckId, int] = field(default_factory=dict)  # each check's index in `families.KEYS`


def parse_link_cards(key: str) -> list[CheckId]:
    """Return up to `_MAX_CARDS_PER_LINK` checks from URL parameter `key`, which `links.encode_checks` wrote.

    Returns [] if `key` is absent. Raises `InputError` for a malformed item or an unknown round.
    """
    if key not in st.query_params:
        return []
    return [_parse_card(text) for text in st.query_params[key].split(",")[:_MAX_CARDS_PER_LINK]]


def _parse_card(text: str) -> CheckId:
    """Return the check that `text` names as ROUND.CHECK_INDEX, where ROUND is a task id or an index into v8.

    Raises `InputError` if `text` is malformed or the round is unknown.
    """
    round_text, _, index_text = text.rpartition(".")
    v8_task_ids = get_v8_corpus().task_id
    if round_text.isdecimal() and len(round_text) < 4 and int(round_text) < len(v8_task_ids):
        task_id = v8_task_ids[int(round_text)]
    else:
        task_id = st.session_state["known_task_ids"].get(task_ids.strip_prefix(round_text))
    if not (task_id and index_text.isdecimal() and len(index_text) < 5):
        message = f"This link names {quote_value(text)}, which is not a check of v8 or of the loaded data."
        raise InputError(message, "unknown_check")
    return task_id, int(index_text)


def render_queue(context: AnalysisContext, queue: ReviewQueue, reviewer: str) -> bool:
    """Render the progress of `reviewer` in `queue`, the last answer with an Undo button, and the next card.

    Return whether no card is left. Invalid cards are skipped. The URL's `card` comes first if it is in `queue`,
    even if it is answered.
    """
    cards = [card for card in queue.cards if _is_valid_card(card, queue)]
    answers = review_queues.find_answered_cards(context, context.labels, reviewer, queue.corpus, queue.grading)
    requested_cards = [card for card in parse_link_cards("card") if card in cards]
    pending_cards = [*requested_cards, *(card for card in cards if card not in answers)]
    last_label = _find_last_answer(context.labels, {card: answers[card] for card in cards if card in answers})

    with st.container(horizontal=True, vertical_alignment="center", key="queue"):
        answered_count = sum(card in answers for card in cards)
        progress_text = f"{answered_count:,} of {format_count(len(cards), 'card')} answered"
        st.progress(answered_count / max(len(cards), 1), progress_text)
        undo_arguments = []
        if last_label:
            stored_label = session.get_workspace_state().labels[context.labels.index(last_label)]
            undo_arguments = [stored_label, _build_note_key(_get_card(last_label), queue, reviewer)]
        st.button(
            "Undo",
            shortcut="U",
            key=f"undo_{len(answers)}",
            disabled=last_label is None,
            on_click=_undo_answer,
            args=undo_arguments,
        )
    next_task_id = pending_cards[0][0] if pending_cards else ""
    elements.render_message(_describe_answer(last_label, queue, next_task_id) if last_label else "", style="note")
    if pending_cards:
        _render_card(context, queue, pending_cards[0], reviewer, len(answers))
    else:
        message = "This queue is finished." if cards else "This queue is empty. Choose another."
        elements.render_message(message, style="info")
    return not pending_cards


def _get_card(label: Label) -> CheckId:
    """Return the task id and check index that `label` is about."""
    return label.task_id, label.check_index


def _find_last_answer(labels: Sequence[Label], answers: Mapping[CheckId, Label]) -> Label | None:
    """Return the value of `answers` that comes last in `labels`, or None if there is none."""
    return next((label for label in reversed(labels) if answers.get(_get_card(label)) is label), None)


def _is_valid_card(card: CheckId, queue: ReviewQueue) -> bool:
    """Return whether `card` is a check of the queue's grading or, without a grading, of its corpus.

    Without a grading, a v8 round accepts any index below `SLOTS_PER_ROUND`, even one that it has no check for. A card
    of another corpus must be in `queue.families`.
    """
    task_id, check_index = card
    if queue.grading:
        return find_check_row(queue.grading, task_id, check_index) is not None
    if queue.corpus == V8:
        return task_id in get_v8_corpus().position and check_index < SLOTS_PER_ROUND
    return card in queue.families


def _build_note_key(card: CheckId, queue: ReviewQueue, reviewer: str) -> str:
    """Return the widget key of the note that `reviewer` types for `card`."""
    return f"note {card} {queue.grading.run.id if queue.grading else queue.corpus} {reviewer}"


def _build_card_view(context: AnalysisContext, queue: ReviewQueue, task_id: str) -> RoundView:
    """Return the round to show on a card. Without a task spec, any episode of it supplies at least the instruction."""
    view = round_view.build_round_view(context, task_id, [queue.grading] if queue.grading else [], queue.corpus)
    if view.spec or queue.grading:
        return view
    for grading in round_view.find_gradings_with_round(context, task_id).values():
        if task_id in grading.run.episodes and round_view.get_corpus(context, grading) == queue.corpus:
            return round_view.build_round_view(context, task_id, [grading], queue.corpus)
    return view


def _render_card(context: AnalysisContext, queue: ReviewQueue, card: CheckId, reviewer: str, answer_count: int) -> None:
    """Render `card`, its answer buttons and note input, and below them the episode's steps or the task's materials.

    The buttons are disabled without a `reviewer`. `answer_count`, the reviewer's answers so far, is in their keys, so
    a late click answers no other card.
    """
    task_id, check_index = card
    view = _build_card_view(context, queue, task_id)
    renderer = RoundRenderer(view, "", round_detail.register_image)
    note_key = _build_note_key(card, queue, reviewer)
    is_verdict_card = queue.grading is not None
    family = 0
    if view.spec and check_index < len(view.spec.checks):
        family = families.classify_check(view.spec.checks[check_index].kind)
    family = family or queue.families.get(card, 0)

    def store_answer(value: LabelValue) -> None:
        """Store `value` and the typed note as the label of `card`, and remove the `card` parameter from the URL."""
        answer = (reviewer, value, st.session_state.get(note_key, "").strip())
        label = review_queues.create_label(context, card, queue.corpus, queue.grading, answer, queue.sample, family)
        add_labels([label], "answer")
        if "card" in st.query_params:
            url.update_parameters({"card": None})

    card_html = Markup(renderer.render_card(check_index, is_verdict_card=is_verdict_card))
    scroll_id = f"card{hash((note_key, answer_count))}" if reviewer else ""
    st.html(templates.SCROLL_TARGET.render(content=card_html, scroll_id=scroll_id))
    with st.container(horizontal=True, vertical_alignment="bottom", key="answers"):
        titles = _VERDICT_ANSWERS if is_verdict_card else _CHECK_ANSWERS
        for shortcut, (value, title) in enumerate(titles.items(), start=1):
            st.button(
                title,
                shortcut=str(shortcut),
                key=f"{value} {answer_count} {note_key}",
                disabled=not reviewer,
                on_click=store_answer,
                args=[value],
            )
        note_label = "A note, before you answer"
        st.text_input(note_label, key=note_key, max_chars=2000, placeholder=note_label, label_visibility="collapsed")
    actions.render_messages("answer")
    elements.render_message("" if reviewer else "Type your name under Reviewer to begin.", style="info")
    with st.container():
        round_detail.render_spec_prompt(view)
    st.html(renderer.render_card_context(is_verdict_card=is_verdict_card))


def _describe_answer(label: Label, queue: ReviewQueue, next_task_id: str) -> str:
    """Return the reviewer's answer in `label`, followed by the grader's verdict or, for v8, the audit's finding.

    The round is not named if it is `next_task_id`, the round of the next card.
    """
    card = _get_card(label)
    # A task id becomes a link to the round, which would reveal the verdicts that are still to be reviewed.
    round_name = "this round" if label.task_id == next_task_id else task_ids.strip_prefix(label.task_id)
    answer = f"You answered “{label.label}” for check {label.check_index} of {round_name}."
    if queue.grading and (row := find_check_row(queue.grading, *card)) is not None:
        checks = queue.grading.checks
        reason = parse_judge_reason(checks.message[row])[:_MAX_REASON_LENGTH]
        return f"{answer} The grader {_VERDICT_PHRASES[checks.verdict[row]]}. {reason}"
    if queue.corpus != V8:
        return answer
    family = families.KEYS.index(label.family) if label.family in families.KEYS else 0
    finding, explanation = check_descriptions.describe_audit_finding(*card, family)
    return f"{answer} The audit: {finding.lower()}. {explanation}"


def add_labels(labels: Sequence[Label], control: str) -> None:
    """Append `labels` to the workspace, and show any error beside `control`."""

    def append_labels(stored_labels: list[Label]) -> list[Label]:
        """Return `stored_labels` plus `labels`. Raises `InputError` if that exceeds `limits.LABELS`."""
        if len(stored_labels) + len(labels) > limits.LABELS:
            raise InputError(f"A workspace stores at most {limits.LABELS:,} labels.", "too_many_labels")
        return [*stored_labels, *labels]

    actions.save_settings(control, labels=append_labels)


def _undo_answer(label: Label, note_key: str) -> None:
    """Remove the last stored copy of `label`, and restore its note to the input `note_key`."""

    def remove_label(stored_labels: list[Label]) -> list[Label]:
        """Return `stored_labels` without the last copy of `label`, if it has one."""
        for index in reversed(range(len(stored_labels))):
            if stored_labels[index] == label:
                return [*stored_labels[:index], *stored_labels[index + 1 :]]
        return stored_labels

    actions.save_settings("answer", labels=remove_label)
    st.session_state[note_key] = label.reason


def render_queue_link(queue: ReviewQueue, *, include_cards: bool) -> None:
    """Render a button that copies a link to `queue`.

    `include_cards` puts the first `_MAX_CARDS_PER_LINK` cards in the link, for a queue sampled from data that the
    recipient may not have.
    """
    parameters = {"run": queue.grading.run.name} if queue.grading else {"corpus": queue.corpus}
    if include_cards and queue.cards:
        parameters["cards"] = links.encode_checks(queue.cards[:_MAX_CARDS_PER_LINK])
    relative_url = links.build_current_url(card=None, **parameters)
    base_url = str(st.context.url).rpartition("/")[0]
    exports.render_copy_button("Copy a link to this queue", lambda: f"{base_url}/{relative_url}")
