"""Copies of a batch on which many chains' gradients are quicker. They serve built-in models only."""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from mi_prob.batch.batch import COUNTS, Batch
from mi_prob.batch.columns import Transposed
from mi_prob.batch.tiles import filled_rows, tile_for

_FEWEST_FOR_SINGLE, _LARGEST_FOR_SINGLE = 2**16, 1e12


def in_single_precision(batch: Batch) -> Batch:
    """On large data, work per instance then takes half as long. The scores keep some 6 digits."""
    columns = jax.device_get(batch.columns)
    if columns.values.size < _FEWEST_FOR_SINGLE:
        return batch
    if max(np.abs(columns.values).max(), np.max(columns.inverse_scale)) > _LARGEST_FOR_SINGLE:
        return batch
    values, missing = jax.tree.map(lambda matrix: np.asarray(matrix, np.float32), (columns.values, columns.missing))
    return replace(batch, columns=replace(batch.columns, values=values, missing=missing))


def transposed(batch: Batch) -> Batch:
    columns = batch.columns
    matrices = jax.device_get((columns.values, columns.missing))
    values, missing = jax.tree.map(lambda matrix: np.ascontiguousarray(np.swapaxes(matrix, -1, -2)), matrices)
    return replace(batch, columns=Transposed(values, missing, columns.shift, columns.inverse_scale))


def in_tiles(batch: Batch) -> Batch:
    """See `tiles.py`."""
    sizes = np.bincount(batch.segment_ids, minlength=batch.n_bags)
    if (tile := tile_for(sizes)) == 1 or batch.instance_data:
        return batch
    owners, rows, is_real = filled_rows(sizes, tile)
    matrices = jax.device_get((batch.columns.values, batch.columns.missing))
    values, missing = jax.tree.map(lambda matrix: matrix[rows], matrices)
    columns = replace(batch.columns, values=values, missing=missing)
    counts: Any = {COUNTS: is_real}
    return replace(batch, columns=columns, segment_ids=cast(Any, owners), instance_data=counts, _tile=tile)


def with_rows_of(other: Batch, batch: Batch) -> Batch:
    """The other's instances, seen through this batch's fold."""
    columns = replace(batch.columns, values=other.columns.values, missing=other.columns.missing)
    rows = {name: getattr(other, name) for name in ("segment_ids", "instance_data", "_tile")}
    return replace(batch, columns=columns, **rows)
