"""The conversion of token counts to US dollars."""

import math
from collections.abc import Sequence

import numpy as np

from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.scoring.run import TokenUsage

_TOKENS_PER_PRICE_UNIT = 1e6


def compute_token_cost(usage: TokenUsage, price: Sequence[float] | None, run_name: str) -> float:
    """Return the cost of `usage` in US dollars, or NaN if `price` is None or an input, output or cache count is NaN.

    `price` is per million tokens: input, output, cache read and cache write. The last two default to the input price.
    Raise `InputError`, naming `run_name`, unless `price` has 2 to 4 finite, non-negative numbers.
    """
    if price is None:
        return math.nan
    if not 2 <= len(price) <= 4 or not all(0 <= value < math.inf for value in price):
        message = f"The price of {quote_value(run_name)} needs 2 to 4 numbers: input, output, cache read, cache write."
        raise InputError(message, "invalid_price", run_name)
    uncached_input = usage.input - usage.cache_read - usage.cache_write
    token_counts = (uncached_input, usage.output, usage.cache_read, usage.cache_write)
    unit_prices = [*price, price[0], price[0]][: len(token_counts)]
    return float(np.dot(token_counts, unit_prices)) / _TOKENS_PER_PRICE_UNIT
