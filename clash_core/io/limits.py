"""Resource limits on input. docs/input.md states these values."""

from collections import Counter
from collections.abc import Mapping

from clash_core.errors import LimitError

MB = 1 << 20

UPLOAD_BYTES = 500 * MB
LINE_BYTES = 128 * MB
WHOLE_FILE_BYTES = 400 * MB
WORKBOOK_BYTES = 150 * MB
WORKBOOK_XML_NODES = 1_000_000
WORKBOOK_GRID_CELLS = 10_000_000  # rows times columns of one worksheet, from A1 to its last value
WORKBOOK_COLUMNS = 200
LABEL_BYTES = 20 * MB  # of a file of reviewers' labels
LABELS = 100_000  # reviewers' labels in one workspace
JSON_VALUES = 8_000_000
UNREADABLE_LINES = 1_000
DIRECTORY_DEPTH = 40
ARCHIVE_DEPTH = 3
NAME_CHARACTERS = 200
ROUND_CHECKS = 9_999
MAX_WEIGHT = 1_000_000
COLUMNS = 10_000
MATRIX_CELLS = 10_000_000
SPARSE_MATRIX_CELLS = 500_000  # a larger matrix must have one filled cell in every MAX_SPARSITY
MAX_SPARSITY = 10

COLLECTION_LIMITS = {"verdicts": 2_000_000, "runs": 500, "task specs": 5_000, "characters of text": 300_000_000}
# A table's ids and labels count as text while it is read, so there is room for those of the largest export.
READ_LIMITS = COLLECTION_LIMITS | {
    "files": 50_000,
    "bytes unpacked": 4096 * MB,
    "lines": 5_000_000,
    "characters of text": 400_000_000,
}


class ResourceCounter:
    """Running totals of resources, which begin at `start` and may not exceed `limits`."""

    def __init__(self, limits: Mapping[str, int] = READ_LIMITS, start: Mapping[str, int] | None = None) -> None:
        self._limits = limits
        self.totals = Counter[str]()
        self.add_all(start or {})

    def add(self, resource: str, amount: int = 1) -> None:
        """Add `amount` to the total of `resource`. Raise `LimitError`, which ends the load, if it exceeds its limit."""
        self.totals[resource] += amount
        if self.totals[resource] > (limit := self._limits[resource]):
            description = f"{limit >> 30} GB unpacked" if resource == "bytes unpacked" else f"{limit:,} {resource}"
            raise LimitError(
                f"This exceeds the limit of {description}. Load less at a time, or remove some runs.",
                f"too_many_{resource.replace(' ', '_')}",
            )

    def add_all(self, amounts: Mapping[str, int]) -> None:
        """Call `add` for each of `amounts`, which is keyed by resource."""
        for resource, amount in amounts.items():
            self.add(resource, amount)


def check_matrix_size(run_count: int, round_count: int, filled_cell_count: int) -> None:
    """Raise `LimitError` if a matrix of `run_count` by `round_count` is too large or too sparse.

    Every run takes memory for every round that any run has.
    """
    cell_count = run_count * round_count
    if cell_count > min(max(SPARSE_MATRIX_CELLS, MAX_SPARSITY * filled_cell_count), MATRIX_CELLS):
        raise LimitError(
            f"{run_count:,} runs on {round_count:,} different rounds exceed the limit for runs times rounds. "
            "Load the runs of one corpus at a time.",
            "matrix_too_large",
        )
