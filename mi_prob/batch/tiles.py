"""Bags filled up to a multiple of some rows with copies that count for nothing, so that pooling is quick.

Most of a reduction then runs along contiguous memory. It suits a model that sees instances only through sums and
extremes.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mi_prob._support.memory import aligned_zeros
from mi_prob.batch.batch import COUNTS, Batch
from mi_prob.batch.blocks import size_class
from mi_prob.batch.columns import Transposed
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout, with_padding

_TILES, _MOST_FILLING = (32, 16, 8), 0.12
# One tile, and one size that holds all the usual working sets, let folds share compiled code.
TILE_OF_ROUGH_FITS = 8
_MOST_FILLING_OF_ROUGH_FITS = 0.5
_FEWEST_BAGS, _FEWEST_TILES = 64, 640
_ROWS_AT_A_TIME = 256


def tile_for(sizes: np.ndarray, tiles: tuple[int, ...] = _TILES, most_filling: float = _MOST_FILLING) -> int:
    """The largest that adds few rows, or else 1."""
    return next((tile for tile in tiles if np.sum(-sizes % tile) <= most_filling * sizes.sum()), 1)


def filled_rows(sizes: np.ndarray, tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of the filled bags: its bag, the row that it holds, and whether it counts."""
    filled = sizes + -sizes % tile
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), filled)
    place = np.arange(len(owners)) - (np.cumsum(filled) - filled)[owners]
    counts = place < sizes[owners]
    return owners, (np.cumsum(sizes) - sizes)[owners] + place * counts, counts


class TiledLayout(Layout):
    """A copy for a rough fit, on which all work per instance is in the precision of the data's blocks."""

    def __init__(self, data: Dataset) -> None:
        self._tile = tile = tile_for(data.sizes, (TILE_OF_ROUGH_FITS,), _MOST_FILLING_OF_ROUGH_FITS)
        blocks, n_tiles = data.blocks, -(-data.sizes // tile)
        _, rows, counts = filled_rows(data.sizes, tile)
        if COUNTS in data.per_instance:
            counts = counts * data.per_instance[COUNTS][rows]
        sizes = tile * with_padding(n_tiles, _size_class(n_tiles))
        counts = np.pad(counts.astype(blocks.dtype), (0, sizes.sum() - len(rows)), constant_values=1)
        self.origins = (blocks.origin, data.covariate_moments.origin())
        self._hold(data, sizes, _transposed(data, rows, sizes.sum()), {COUNTS: counts})

    def batch(self, fold: Fold, wrap: Any = np.asarray) -> Batch:
        batch = super().batch(fold, wrap)
        return replace(batch, columns=Transposed(**vars(batch.columns)), _tile=self._tile)


def _size_class(n_tiles: np.ndarray) -> tuple[int, int]:
    """Of bags and tiles."""
    n_bags = max(_FEWEST_BAGS, size_class(len(n_tiles) + 1, 2))
    return n_bags, max(_FEWEST_TILES, size_class(n_tiles.sum() + n_bags - len(n_tiles), 4))


def _transposed(data: Dataset, rows: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The centred features of those rows, with 0 where they are missing, and where that is."""
    origin = data.blocks.origin
    values = aligned_zeros(len(origin), n_rows, origin.dtype)
    # In parts that stay in the processor's cache.
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        part = data.features[rows[first : first + _ROWS_AT_A_TIME]]
        values[:, first : first + len(part)] = (part - origin).T
    if not data.blocks.has_missing:
        return values, None
    missing = np.isnan(values)
    values[missing] = 0
    return values, missing
