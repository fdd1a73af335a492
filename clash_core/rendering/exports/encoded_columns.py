"""Dictionary-encoded text columns. A verdict table repeats few values, so an export processes each of them once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from clash_core.scoring.arrays import Array, to_string_array


class EncodedTextColumn(NamedTuple):
    """A column whose cell in row `i` is `texts[codes[i]]`."""

    texts: Sequence[str]
    codes: Array

    def decode(self) -> Array:
        """Return the cell of each row, as an object array."""
        return to_string_array(self.texts).take(self.codes)

    def map(self, function: Callable[[str], str]) -> EncodedTextColumn:
        """Return this column with `function` applied to each cell."""
        return EncodedTextColumn([function(text) for text in self.texts], self.codes)

    def take(self, rows: Array) -> EncodedTextColumn:
        """Return the cells at the indices `rows`. The index -1 gives an empty cell."""
        empty_code = len(self.texts)
        return EncodedTextColumn([*self.texts, ""], np.append(self.codes, np.intp(empty_code)).take(rows))


def encode_values(values: Array, formatter: Callable[[Any], str]) -> EncodedTextColumn:
    """Return the column of `values`, calling `formatter` once per distinct value. NaN gives an empty cell."""
    codes, distinct_values = pd.factorize(values)  # NaN has code -1
    return EncodedTextColumn(["", *map(formatter, distinct_values.tolist())], codes + 1)


def encode_constant(text: str, row_count: int) -> EncodedTextColumn:
    """Return a column that has `text` in each of `row_count` rows."""
    return EncodedTextColumn([text], np.zeros(row_count, np.intp))
