"""Upstream's published figures, bundled as CSV files. `data/README.md` gives the source of each."""

import csv
from functools import cache

from clash_core.reference.release import DATA_DIRECTORY

# The per-round counts and curated rounds are of this model's first run; every other figure is of its second.
RERUN_MODEL = "Gemini 3.7 Flash"
FIRST_RUN = f"{RERUN_MODEL} (first run)"


@cache
def read_rows(name: str) -> tuple[dict[str, str], ...]:
    """Return the rows of the bundled table `data/<name>.csv`."""
    with (DATA_DIRECTORY / f"{name}.csv").open(encoding="utf-8", newline="") as stream:
        return tuple(csv.DictReader(stream))


def get_model_names(key_column: str) -> dict[str, str]:
    """Return model names, as the leaderboard spells them, by upstream's key in `key_column` of `data/models.csv`.

    A model without such a key is omitted. Upstream ran `RERUN_MODEL` twice, and "short_key" identifies the first run,
    so for that column its name is `FIRST_RUN`.
    """
    names = {row[key_column]: row["model"] for row in read_rows("models") if row[key_column]}
    if key_column == "short_key":
        return {key: FIRST_RUN if name == RERUN_MODEL else name for key, name in names.items()}
    return names


def get_leaderboard_row(model: str) -> dict[str, str]:
    """Return the row of `data/leaderboard.csv` for `model` at high reasoning effort, which must exist."""
    return next(row for row in read_rows("leaderboard") if row["model"] == model and row["effort"] == "high")
