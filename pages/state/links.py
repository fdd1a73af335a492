"""URLs within the dashboard, and the list that a round was opened from.

`browser.js` follows a link with the attribute `data-go` without reloading the page.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import streamlit as st
from markupsafe import Markup

from clash_core.analysis.published.audit import SECOND_CORPUS
from clash_core.analysis.results import ResultTable
from clash_core.errors import Diagnostic
from clash_core.formatting import to_printable
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.rendering.html_table import render_link
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import CheckId
from pages.components import templates
from pages.state import url

_MAX_NAVIGATIONS = 40
_TASK_ID_PATTERN = re.compile(r"(?<![\w/])(\w{1,150}_r\d\d)(?![\w/])")

type Query = Mapping[str, str | Sequence[str] | None]


class Link(NamedTuple):
    """A link to `url` within the dashboard, with the plain text `label`."""

    url: str
    label: str

    def __html__(self) -> str:
        """Return the anchor element. Jinja and MarkupSafe call this instead of escaping the link."""
        return render_link(self.url, self.label)


class RoundTarget(NamedTuple):
    """A round to open, with the names of the runs to show in it. An empty field selects the default."""

    task_id: str
    run: str = ""
    second_run: str = ""
    corpus: str = ""
    step: int | None = None  # the index of the step of `run` to scroll to


class RoundNavigation(NamedTuple):
    """The rounds that Previous and Next step through, and the `page` and `query` of the list that shows them."""

    title: str
    page: str
    query: dict[str, list[str]]
    targets: tuple[RoundTarget, ...]


def build_url(page: str, query: Query) -> str:
    """Return the relative URL of `page`, where "" is the Overview, with the non-empty values of `query`."""
    parameters = {key: value for key, value in query.items() if value}
    return f"{page or '.'}?{urlencode(parameters, doseq=True)}"


def build_current_url(**changes: str | None) -> str:
    """Return the current URL with `changes` applied and pagination reset. None removes a parameter."""
    return build_url(st.session_state["page_path"], url.get_parameters() | {"page": None} | changes)


def build_round_url(target: RoundTarget, navigation_id: str = "", **extra_parameters: str | None) -> str:
    """Return the URL that opens `target` under the current settings, within the list `navigation_id`.

    The search text (`find`) is kept. `extra_parameters` override any other parameter.
    """
    parameters = {
        "find": st.query_params.get("find"),
        "round": target.task_id,
        "run": target.run,
        "beside": target.second_run,
        "corpus": target.corpus,
        "step": None if target.step is None else str(target.step),
        "list": navigation_id,
    }
    return build_url("rounds", url.get_setting_parameters() | parameters | extra_parameters)


def render_link_row(*items: Link | str | None) -> None:
    """Render `items`, which are links or plain text, in one row. None is omitted."""
    st.html(templates.LINK_ROW.render(items=[item for item in items if item]))


def encode_checks(checks: Sequence[CheckId]) -> str:
    """Return `checks` as a URL value: comma-separated ROUND.CHECK_INDEX items.

    ROUND is the index of a v8 round, which keeps a long queue's link short, or else the task id.
    """
    round_indices = get_v8_corpus().position
    return ",".join(f"{round_indices.get(task_id, task_id)}.{check_index}" for task_id, check_index in checks)


def get_round_targets(table: ResultTable) -> list[RoundTarget]:
    """Return the round that each row of `table` opens, with the row's `model` or else the table's first run.

    A table of exactly two runs also sets `second_run`. `task_id` is empty for a row of `SECOND_CORPUS`, an audited
    corpus that reuses v8's task ids for different tasks, since the id would open the wrong round.
    """
    columns = table.columns
    default_run = table.run_names[0] if table.run_names else ""
    second_run = table.run_names[1] if len(table.run_names) == 2 else ""
    runs = columns["model"].tolist() if "model" in columns else [default_run] * table.row_count
    corpora = columns["corpus"].tolist() if "corpus" in columns else [""] * table.row_count
    return [
        RoundTarget(task_id if corpus != SECOND_CORPUS else "", run, second_run, corpus)
        for task_id, run, corpus in zip(columns["task_id"].tolist(), runs, corpora, strict=True)
    ]


def register_navigation(title: str, targets: Sequence[RoundTarget]) -> str:
    """Store `targets` as the `RoundNavigation` `title`, which links back to the current page, and return its id.

    Duplicates and targets without a task id are dropped. The workspace holds the `_MAX_NAVIGATIONS` most recently
    registered lists, in memory only.
    """
    query = {key: values for key, values in url.get_parameters().items() if key not in url.SETTING_KEYS}
    unique_targets = tuple(dict.fromkeys(target for target in targets if target.task_id))
    navigation = RoundNavigation(title, st.session_state["page_path"], query, unique_targets)
    navigation_id = hashlib.sha256(repr(navigation).encode()).hexdigest()[:10]
    navigations = st.session_state["navigations"]
    navigations[navigation_id] = navigations.pop(navigation_id, navigation)  # marks it as the most recently used
    for expired_id in list(navigations)[:-_MAX_NAVIGATIONS]:
        navigations.pop(expired_id, None)
    return navigation_id


def get_navigation(navigation_id: str) -> RoundNavigation | None:
    """Return the list registered as `navigation_id`, or None if it is unknown or has expired."""
    navigations: dict[str, RoundNavigation] = st.session_state["navigations"]
    return navigations.get(navigation_id)


def link_task_ids(message: str) -> Markup:
    """Return `message` as HTML in which each task id of v8 or of the loaded data links to its round.

    If `message` is a `Diagnostic` whose location is a run, the links open that run.
    """
    known_task_ids: dict[str, str] = st.session_state.get("known_task_ids", {})
    run = ""
    if isinstance(message, Diagnostic) and message.location in st.session_state.get("run_names", ()):
        run = message.location
    parts: list[Link | str] = []
    for text in _TASK_ID_PATTERN.split(to_printable(message)):
        task_id = known_task_ids.get(task_ids.strip_prefix(text))
        parts.append(Link(build_round_url(RoundTarget(task_id, run)), text) if task_id else text)
    return Markup().join(parts)
