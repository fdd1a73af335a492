"""Render a round as HTML without scripts, for the dashboard, the report and notebooks."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from clash_core.analysis.episodes.episode_view import EpisodeView
from clash_core.analysis.episodes.materials import Material
from clash_core.analysis.episodes.round_view import RoundView
from clash_core.errors import InputError
from clash_core.rendering.escaping import highlight_matches, truncate_middle
from clash_core.rendering.round_text import VERDICT_TITLES
from clash_core.rendering.template_loader import load_template
from clash_core.specs.task import TaskImage

# Takes a check index and a run name (empty to dispute the check itself), and returns a URL or "".
type DisputeLinkBuilder = Callable[[int, str], str]

STYLE = (Path(__file__).parent / "templates" / "round.css").read_text()
MAX_STEPS = 300
MAX_MATERIALS = 200
MAX_CHECKS = 200
_CHARACTER_BUDGET = 300_000  # divided equally among the texts of one section, within the next two limits
_MIN_TEXT_LENGTH = 400
_MAX_TEXT_LENGTH = 12_000


class _ResolvedImage(NamedTuple):
    """The URL of an image, or an error. Both are empty if the task spec is not loaded."""

    url: str = ""
    error: str = ""  # why the image cannot be displayed


def to_data_url(image: TaskImage) -> str:
    """Return a `data:` URL that embeds `image`."""
    return f"data:{image.mime};base64,{base64.b64encode(image.data).decode()}"


class RoundRenderer:
    """Renders the sections of `view`, highlighting `query`. Long texts are truncated, so that a page cannot freeze."""

    def __init__(
        self,
        view: RoundView,
        query: str = "",
        get_image_url: Callable[[TaskImage], str] = to_data_url,
        build_dispute_url: DisputeLinkBuilder | None = None,
    ) -> None:
        """`get_image_url` gives each image its `src`. Without `build_dispute_url`, checks have no dispute link."""
        self.view = view
        self._query = query.strip()
        self._get_image_url = get_image_url
        self._build_dispute_url = build_dispute_url
        self._images_by_path: dict[str, _ResolvedImage] = {}

    def render_task(self) -> str:
        """Return the instruction and the first `MAX_CHECKS` checks."""
        return self._render_section("task", text_count=2 * len(self.view.checks))

    def render_episodes(self, target_step: int | None = None) -> str:
        """Return the first `MAX_CHECKS` verdicts and `MAX_STEPS` steps of each episode, side by side.

        The first episode's step at the index `target_step` is highlighted.
        """
        item_count = sum(_count_visible_steps(episode) + len(episode.verdicts) for episode in self.view.episodes)
        return self._render_section("episodes", text_count=2 * item_count, target_step=target_step)

    def render_materials(self) -> str:
        """Return the task's materials (its files and images) and its reference solution.

        At most `MAX_MATERIALS` are included, grouped by kind. Those that contain the query are selected first.
        """
        matches: list[Material] = []
        others: list[Material] = []
        for material in self.view.materials:
            (matches if self._matches_query(material.name, material.text) else others).append(material)
        visible = [*matches, *others][:MAX_MATERIALS]
        return self._render_section("materials", text_count=len(visible), materials=visible, has_match=bool(matches))

    def render_card(self, check_index: int, *, is_verdict_card: bool) -> str:
        """Return the card on which a reviewer labels a check, without the audit label or verdict that would bias them.

        A verdict card shows the episode's evidence for `check_index`. Any other card asks whether the check is fair.
        """
        verdict = None
        if is_verdict_card:
            verdicts = (verdict for episode in self.view.episodes for verdict in episode.verdicts)
            verdict = next((verdict for verdict in verdicts if verdict.check.check_index == check_index), None)
        checks = (check for check in self.view.checks if check.check_index == check_index)
        check = verdict.check if verdict else next(checks, None)
        return self._render_section("card", text_count=3, check_index=check_index, check=check, verdict=verdict)

    def render_card_context(self, *, is_verdict_card: bool) -> str:
        """Return the steps of the view's single episode for a verdict card, or the materials for a fairness card.

        Without a task spec there are no materials, and the result is an empty element.
        """
        if not is_verdict_card:
            return self.render_materials() if self.view.task else "<div></div>"
        (episode,) = self.view.episodes
        return self._render_section("steps", text_count=2 * _count_visible_steps(episode), episode=episode)

    def render_all(self) -> str:
        """Return the heading, the task and the episodes."""
        return self._render_section("heading", text_count=1) + self.render_task() + self.render_episodes()

    def _resolve_image(self, path: str) -> _ResolvedImage:
        """Return the cached URL of the task's image at `path`, or the error that prevents its display."""
        if path not in self._images_by_path and self.view.task:
            try:
                self._images_by_path[path] = _ResolvedImage(url=self._get_image_url(self.view.task.get_image(path)))
            except InputError as error:
                self._images_by_path[path] = _ResolvedImage(error=str(error))
        return self._images_by_path.get(path, _ResolvedImage())

    def _matches_query(self, *texts: str | None) -> bool:
        """Return whether any of `texts` contains the query, ignoring case. An empty query matches nothing."""
        return bool(self._query) and any(self._query.lower() in (text or "").lower() for text in texts)

    def _render_section(self, section: str, *, text_count: int, **variables: Any) -> str:
        """Return `section` of the round template with `variables`. Its `text_count` texts share `_CHARACTER_BUDGET`."""
        max_length = min(max(_CHARACTER_BUDGET // max(text_count, 1), _MIN_TEXT_LENGTH), _MAX_TEXT_LENGTH)

        def format_text(text: str) -> Markup:
            """Return `text` as HTML, truncated in the middle to `max_length`, with the query highlighted."""
            return highlight_matches(truncate_middle(text, max_length, self._query), self._query)

        return load_template("round.html").render(
            section=section,
            view=self.view,
            query=self._query,
            format_text=format_text,
            matches_query=self._matches_query,
            resolve_image=self._resolve_image,
            build_dispute_url=self._build_dispute_url,
            verdict_titles=VERDICT_TITLES,
            max_steps=MAX_STEPS,
            max_checks=MAX_CHECKS,
            **variables,
        )


def _count_visible_steps(episode: EpisodeView) -> int:
    """Return the number of steps of `episode`, at most `MAX_STEPS`, and 0 if they are not recorded."""
    return min(len(episode.steps or ()), MAX_STEPS)
