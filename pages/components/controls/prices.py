"""The token price inputs of the cost topic."""

from collections.abc import Sequence

import streamlit as st

from clash_core.runs.collection import RunCollection
from clash_core.scoring.grading import Grading
from pages.components import elements
from pages.state import actions, session

_TOKEN_TYPES = ("Input", "Output", "Cache read", "Cache write")
_NO_PRICES = (None,) * len(_TOKEN_TYPES)

type _PricesByModel = dict[str, list[float | None]]  # in the order of `_TOKEN_TYPES`


def get_run_prices(collection: RunCollection) -> tuple[tuple[str, tuple[float, ...]], ...]:
    """Return `(run id, prices)` for each run with token counts whose model has a stored input and output price.

    `prices` are in US dollars per million tokens, in the order of `_TOKEN_TYPES`.
    """
    prices = _complete_prices(session.get_workspace_state().prices)
    priced_runs = [run for run in collection.runs if run.usage and run.config.model in prices]
    return tuple((run.id, prices[run.config.model]) for run in priced_runs)


def render_price_inputs(
    collection: RunCollection, selected: Sequence[Grading] = (), default_model: str = ""
) -> tuple[tuple[str, tuple[float, ...]], ...]:
    """Render the price inputs of one model, chosen among those of `selected`, or of all runs if it is empty.

    Only models with token counts are listed, and the select opens on `default_model` if it is among them.
    Return `get_run_prices(collection)`. If no model is listed, render nothing and return ().
    """
    runs = [run for run in collection.runs if run.usage]
    selected_ids = {grading.run.id for grading in selected}
    models = list(dict.fromkeys(run.config.model for run in runs if not selected or run.id in selected_ids))
    if not models:
        return ()
    stored_prices = session.get_workspace_state().prices
    with st.container(horizontal=True):
        model = st.selectbox("Price of", models, index=models.index(default_model) if default_model in models else 0)
        for type_index, price in enumerate(stored_prices.get(model, _NO_PRICES)):
            widget_key = f"price_{type_index}_{hash(model)}"
            st.session_state[widget_key] = price
            st.number_input(
                _TOKEN_TYPES[type_index],
                min_value=0.0,
                value=None,  # allows clearing the input
                format="%g",
                key=widget_key,
                on_change=_store_price,
                args=(model, type_index, widget_key),
                width=130,
                placeholder="USD",
            )
    actions.render_messages("prices")
    elements.render_message("US dollars per million tokens. An empty cache price means the input price.", style="note")
    return get_run_prices(collection)


def _store_price(model: str, type_index: int, widget_key: str) -> None:
    """Store the value of `widget_key` as the price of `model` for `_TOKEN_TYPES[type_index]`."""

    def update_prices(stored_prices: _PricesByModel) -> _PricesByModel:
        """Return a copy of `stored_prices` with that one price replaced."""
        model_prices = list(stored_prices.get(model, _NO_PRICES))
        model_prices[type_index] = st.session_state[widget_key]
        return stored_prices | {model: model_prices}

    actions.save_settings("prices", prices=update_prices)


def _complete_prices(stored_prices: _PricesByModel) -> dict[str, tuple[float, ...]]:
    """Return the prices of each model with an input and an output price. A missing cache price is the input price."""
    complete_prices = {}
    for model, prices in stored_prices.items():
        input_price, output_price = prices[:2]
        if input_price is not None and output_price is not None:
            complete_prices[model] = tuple(input_price if price is None else price for price in prices)
    return complete_prices
