"""Synthetic reviewer labels."""

from clash_core.analysis.annotations import review_queues


def create_labels(context, cards, value, sample_text):
    """Return a verdict label with `value` on each (task id, check index) in `cards`, for the first run of `context`.

    `sample_text` names the review sample of the cards, such as "seed 5", or is empty.
    """
    grading = context.user_gradings[0]
    return [
        review_queues.create_label(context, card, "v8", grading, ("Ann", value, ""), sample_text, family=0)
        for card in cards
    ]
