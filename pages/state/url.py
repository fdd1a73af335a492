"""Widgets whose state is stored in the URL, so that a page change, a reload, Back and a shared link all agree."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import streamlit as st

from clash_core.formatting import quote_value
from clash_core.io.policy_formats import LINK_KEYS

# Released links must keep opening, so a key is never renamed or reused.
SETTING_KEYS = (*LINK_KEYS, "method", "published", "missing", "repeats", "unwinnable", "emptied", "reviews")
# The menu's links omit these keys.
VIEW_KEYS = ("step", "round", "beside", "list", "round_part", "find", "page", "sort", "cause", "cards", "card", "gain")
KEYS = (
    *SETTING_KEYS,
    *VIEW_KEYS,
    *("leaderboard", "policies", "audit_view", "set", "kind", "label", "domain", "search", "status"),
    *("score_view", "flips_of", "compare_view", "metric", "baseline", "a", "b", "topic", "model"),
    *("rounds_view", "show", "corpus", "case", "case_model", "task", "run", "outcome", "only"),
    *("review_view", "pool", "pick", "size", "seed"),
    *("plan_by", "plan_size", "precision", "plan_seed", "plan_gain", "cost_of"),
    *("provider", "model_id", "effort", "out_dir"),
)
RUN_KEYS = ("flips_of", "baseline", "a", "b", "corpus", "run", "beside", "model", "cost_of")

_MAX_REPORTED_KEYS = 5
_MAX_TEXT_LENGTH = 200
_MAX_NUMBER_DIGITS = 9

# Session state keys.
_WARNINGS_KEY = "url_warnings"  # the messages about ignored parameters
_INVALID_VALUES_KEY = "url_invalid_values"  # the (key, value) pairs that generated links omit
_SELECTED_VALUES_KEY = "url_selected_values"  # the values that the visitor selected in this session, by key

type ParameterValue = str | Sequence[str] | None


class Tab(NamedTuple):
    """A tab's `title` and the function that renders its content."""

    title: str
    render: Callable[[], object]


def validate_keys() -> None:
    """Reset the warnings about the URL, and add one for each of the first few unknown keys, except `utm_*`."""
    unknown_keys = [key for key in st.query_params if key not in KEYS and not key.startswith("utm_")]
    st.session_state[_WARNINGS_KEY] = {}
    st.session_state[_INVALID_VALUES_KEY] = set()
    for key in unknown_keys[:_MAX_REPORTED_KEYS]:
        ignore_parameter(key, f"{quote_value(key, 30)}, which is not a setting")


def ignore_parameter(key: str, description: str, valid_values: Sequence[str] = ()) -> None:
    """Warn "Ignored in this link: `description`", and omit from new links the values of `key` not in `valid_values`."""
    invalid_values = {(key, value) for value in st.query_params.get_all(key) if value not in valid_values}
    st.session_state[_INVALID_VALUES_KEY] |= invalid_values
    st.session_state[_WARNINGS_KEY][key] = f"Ignored in this link: {description}."


def get_warnings() -> list[str]:
    """Return the distinct warnings about parameters that this page ignored."""
    return list(dict.fromkeys(st.session_state[_WARNINGS_KEY].values()))


def get_parameters() -> dict[str, list[str]]:
    """Return the URL's parameters without unknown keys and invalid values."""
    invalid_values = st.session_state.get(_INVALID_VALUES_KEY, ())
    parameters = {}
    for key in st.query_params:
        values = [value for value in st.query_params.get_all(key) if (key, value) not in invalid_values]
        if values and key in KEYS:
            parameters[key] = values
    return parameters


def get_setting_parameters() -> dict[str, list[str]]:
    """Return the URL's parameters that determine how runs are scored."""
    return {key: values for key, values in get_parameters().items() if key in SETTING_KEYS}


def update_parameters(updates: Mapping[str, ParameterValue]) -> None:
    """Apply `updates` to the URL as one history entry, and reset pagination. An empty value removes its key.

    Unknown keys and invalid values are dropped. The session records `updates` as the visitor's own selections.
    """
    st.session_state.setdefault(_SELECTED_VALUES_KEY, {}).update(updates)
    parameters: dict[str, Any] = get_parameters() | {"page": None} | dict(updates)
    st.query_params.from_dict({key: value for key, value in parameters.items() if value})


def drop_run_names() -> None:
    """Remove the parameters that name a run, since a change to the runs can invalidate them."""
    update_parameters(dict.fromkeys(RUN_KEYS))


def read_choices[T: str](key: str, options: Sequence[T]) -> list[T]:
    """Return those of `options` that the URL gives for `key`, in the order of `options`.

    The first value outside `options` gets a warning. New links omit such values, except one that the visitor selected
    in this session with a single-value widget, since it may become an option again.
    """
    values = st.query_params.get_all(key)
    invalid_value = next((value for value in values if value not in options), None)
    if invalid_value is not None and st.session_state.get(_SELECTED_VALUES_KEY, {}).get(key) == invalid_value:
        # The visitor selected it in this session. It stays in the URL, and applies again once it is available.
        st.session_state[_WARNINGS_KEY][f"selected {key}"] = (
            f"{quote_value(invalid_value)} is not available under the current policy, options or filters."
        )
    elif invalid_value is not None:
        hint = " (a link restores the view, never the uploads)" if key in RUN_KEYS else ""
        ignore_parameter(key, f"{key}={quote_value(invalid_value)}, which is not a valid choice{hint}", options)
    return [option for option in options if option in values]


def read_choice[T: str](key: str, options: Sequence[T], default: T, *, lenient: bool = False) -> T:
    """Return the option that the URL gives for `key`, or `default`.

    A value outside `options` gives `default` and a warning. `lenient` suppresses the warning, for a key that views
    with different options share.
    """
    if lenient and st.query_params.get(key) not in options:
        return default
    return next(iter(read_choices(key, options)), default)


def _bind_widget(
    key: str, value: object, encode: Callable[[Any], ParameterValue], cleared_keys: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the keyword arguments that make a widget show `value` and write `encode(new_value)` to parameter `key`.

    A change also removes `cleared_keys` from the URL.
    """
    widget_key = f"url_{key}"
    st.session_state[widget_key] = value

    def write_parameter() -> None:
        """Write the widget's new value to the URL, and remove `cleared_keys`."""
        update_parameters(dict.fromkeys(cleared_keys) | {key: encode(st.session_state[widget_key])})

    return {"key": widget_key, "on_change": write_parameter}


def render_select[T: str](
    label: str,
    key: str,
    options: Sequence[T],
    format_option: Callable[[T], str] = str,
    default: T | None = None,
    *,
    lenient: bool = False,
    cleared_keys: Sequence[str] = (),
) -> T:
    """Render a select box for the URL parameter `key`, and return its value, else `default` or the first option.

    A change removes `cleared_keys` from the URL. `lenient` suppresses the warning about a value outside `options`.
    Options are not parsed as Markdown, so user text is safe.
    """
    selected = read_choice(key, options, options[0] if default is None else default, lenient=lenient)
    binding = _bind_widget(key, selected, lambda value: value, cleared_keys)
    st.selectbox(label, options, format_func=format_option, **binding)
    return selected


def render_multiselect(label: str, key: str, options: Sequence[str], format_option: Callable[[str], str]) -> list[str]:
    """Render a multiselect for the URL parameter `key`, and return the selected `options`."""
    selected = read_choices(key, options)
    st.multiselect(label, options, format_func=format_option, placeholder="All", **_bind_widget(key, selected, list))
    return selected


def render_pills(label: str, key: str, titles: Mapping[str, str]) -> list[str]:
    """Render multi-select pills for the URL parameter `key`, and return the selected keys of `titles`."""
    selected = read_choices(key, list(titles))
    binding = _bind_widget(key, selected, list)
    st.pills(label, list(titles), selection_mode="multi", format_func=titles.__getitem__, wrap=True, **binding)
    return selected


def render_segments[T: str](label: str, key: str, titles: Mapping[T, str]) -> T:
    """Render a segmented control for the URL parameter `key`, and return the selected key of `titles`, or the first."""
    default = next(iter(titles))
    selected = read_choice(key, list(titles), default)
    binding = _bind_widget(key, selected, lambda value: None if value == default else value)
    st.segmented_control(label, list(titles), required=True, format_func=titles.__getitem__, wrap=True, **binding)
    return selected


def render_tabs(
    key: str, tabs: Mapping[str, Tab], default: str = "", *, lenient: bool = False, cleared_keys: Sequence[str] = ()
) -> None:
    """Render the titles of `tabs`, and the content of only the one that parameter `key` selects.

    Without a valid value, the tab `default` or else the first is selected, and `lenient` suppresses the warning. A
    change of tab removes `cleared_keys` and the review queue's parameters (`cards` and `card`) from the URL.
    """
    names_by_title = {tab.title: name for name, tab in tabs.items()}
    selected = read_choice(key, list(tabs), default or next(iter(tabs)), lenient=lenient)
    binding = _bind_widget(key, tabs[selected].title, names_by_title.get, cleared_keys=("cards", "card", *cleared_keys))
    containers = st.tabs(list(names_by_title), **binding)
    with containers[list(tabs).index(selected)]:
        tabs[selected].render()


def render_toggle(label: str, key: str, enabled_value: str) -> None:
    """Render a toggle that sets parameter `key` to `enabled_value`, or removes it."""
    is_enabled = bool(read_choices(key, [enabled_value]))
    st.toggle(label, **_bind_widget(key, is_enabled, lambda enabled: enabled_value if enabled else None))


def render_number_input(label: str, key: str, default: int) -> int:
    """Render an input for the non-negative integer in `key`. Return it, or `default` if it is missing or invalid."""
    text = st.query_params.get(key, "")
    value = int(text) if text.isdecimal() and len(text) <= _MAX_NUMBER_DIGITS else default
    st.number_input(label, 0, 10**_MAX_NUMBER_DIGITS - 1, width=130, **_bind_widget(key, value, str))
    return value


def render_bounded_input[T: (int, float)](label: str, key: str, default: T, minimum: T, maximum: T, *, step: T) -> T:
    """Render an input for the number in `key`, from `minimum` to `maximum`, and return it.

    Returns `default` if the number is missing, and also, with a warning, if it is invalid.
    """
    text = st.query_params.get(key, str(default))
    value = None
    with suppress(ValueError):
        value = type(default)(text)
    if value is None or not minimum <= value <= maximum:
        ignore_parameter(key, f"{key}={quote_value(text)}, which is not a valid number from {minimum} to {maximum}")
        value = default
    st.number_input(label, minimum, maximum, step=step, width=150, **_bind_widget(key, value, str))
    return value


def render_text_input(label: str, key: str, placeholder: str) -> str:
    """Render a text input for the URL parameter `key`, and return its value, truncated to `_MAX_TEXT_LENGTH`."""
    value = st.query_params.get(key, "")[:_MAX_TEXT_LENGTH]
    st.text_input(label, placeholder=placeholder, max_chars=_MAX_TEXT_LENGTH, **_bind_widget(key, value, str))
    return value
