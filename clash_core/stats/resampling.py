"""A seeded cluster bootstrap. All rows share the same draws, so rows can be compared draw by draw."""

from collections.abc import Iterator

import numpy as np

from clash_core.scoring.arrays import Array, Bounds

SEED = 20261019
DRAWS = 10_000
_BLOCK_CELLS = 20_000  # small enough for a block to stay in the CPU cache
_MIN_BLOCK_DRAWS = 64
_FLOAT32_TOLERANCE = 1e-3  # single-precision totals that are this close are tied


def create_generator() -> np.random.Generator:
    """Return a new random generator with the fixed seed, so that results are reproducible."""
    return np.random.default_rng(SEED)


def resample_sums(cluster_sums: Array, draw_count: int = DRAWS, generator: np.random.Generator | None = None) -> Array:
    """Return bootstrap totals of `cluster_sums`. The last axis, clusters, is replaced by one of `draw_count` draws.

    `generator` defaults to a new one with the fixed seed.
    """
    result_shape = (*cluster_sums.shape[:-1], draw_count)
    if not cluster_sums.size:
        return np.zeros(result_shape)
    rows = cluster_sums.reshape(-1, cluster_sums.shape[-1])
    blocks = _iter_resampled_totals(rows, draw_count, generator or create_generator())
    return np.concatenate(list(blocks), axis=1).reshape(result_shape)


def _iter_resampled_totals(rows: Array, draw_count: int, generator: np.random.Generator) -> Iterator[Array]:
    """Yield the bootstrap totals of `rows` (row x cluster) in blocks shaped row x draw."""
    cluster_count = rows.shape[1]
    index_dtype = np.uint16 if cluster_count < 1 << 16 else np.uint32
    block_size = max(_BLOCK_CELLS // cluster_count, _MIN_BLOCK_DRAWS)
    draw_offsets = np.repeat(np.arange(block_size) * cluster_count, cluster_count)
    for start in range(0, draw_count, block_size):
        cell_count = min(block_size, draw_count - start) * cluster_count
        cluster_indexes = generator.integers(cluster_count, size=cell_count, dtype=index_dtype)
        multiplicities = np.bincount(draw_offsets[:cell_count] + cluster_indexes, minlength=cell_count)
        yield rows @ multiplicities.astype(rows.dtype).reshape(-1, cluster_count).T


def compute_percentile_interval(draws: Bounds) -> Bounds:
    """Return the 95% percentile interval over the last axis of `draws`, ignoring NaN.

    The lower limit comes from `draws.low`, and the upper from `draws.high`. Both are NaN if they would be equal.
    """

    def compute_quantile(values: Array, level: float) -> Array:
        """Return the `level` quantile of the non-NaN `values` along the last axis, without interpolation."""
        last_index = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1, 0)
        return np.take_along_axis(np.sort(values, axis=-1), np.rint(last_index * level).astype(int), -1)[..., 0]

    interval = Bounds(compute_quantile(draws.low, 0.025), compute_quantile(draws.high, 0.975))
    return interval.keep_where(interval.undecided)


def compute_lead_shares(cluster_sums: Bounds) -> Bounds:
    """Return the share of bootstrap draws in which each row of `cluster_sums` has the highest total.

    `cluster_sums` is row x cluster, with two or more rows that cover the same rounds. Tied rows split a draw equally. A
    row's lower bound counts every undecided round against it, and its upper bound in its favor.
    """
    row_count = len(cluster_sums.low)
    win_counts = np.zeros((2, row_count))
    if cluster_sums.undecided.any():
        stacked_bounds = np.concatenate(cluster_sums).astype(np.float32)
        for totals in _iter_resampled_totals(stacked_bounds, DRAWS, create_generator()):
            low_totals, high_totals = np.split(totals, [row_count])
            win_counts += _count_wins(low_totals, high_totals), _count_wins(high_totals, low_totals)
    else:
        for totals in _iter_resampled_totals(cluster_sums.low.astype(np.float32), DRAWS, create_generator()):
            is_highest = (totals >= totals.max(axis=0) - _FLOAT32_TOLERANCE).astype(np.float32)
            win_counts += is_highest @ (1 / is_highest.sum(axis=0))
    return Bounds(*np.round(win_counts / DRAWS, 7))


def _count_wins(totals: Array, competitor_totals: Array) -> Array:
    """Return the number of draws (columns) that each row of `totals` wins against the other `competitor_totals`.

    A row is never compared with its own row of `competitor_totals`. Tied rows split a draw equally.
    """
    sorted_totals: Array = np.sort(competitor_totals, axis=0)
    highest = sorted_totals[-1]
    second_highest = sorted_totals[-2]
    is_highest = competitor_totals == highest
    best_other: Array = np.where(is_highest, second_highest, highest)
    count_at_highest = (competitor_totals >= highest - _FLOAT32_TOLERANCE).sum(axis=0)
    count_at_second = (competitor_totals >= second_highest - _FLOAT32_TOLERANCE).sum(axis=0)
    is_self_counted = competitor_totals >= best_other - _FLOAT32_TOLERANCE
    tied_other_count = np.where(is_highest, count_at_second, count_at_highest) - is_self_counted
    is_winner = totals >= best_other - _FLOAT32_TOLERANCE
    winner_count = 1 + np.where(totals <= best_other + _FLOAT32_TOLERANCE, tied_other_count, 0)
    return np.asarray((is_winner / winner_count).sum(axis=1))
