"""Build a `Batch`: centre the data once, pad it to a size class, and attach a fold's weights and scaling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Batch, Columns
from mi_prob.encoding import Encoding
from mi_prob.moments import Moments, Scaling, blocks
from mi_prob.stored import rows_of, select_bags

_CELLS_PER_BLOCK = 2**21
_FEWEST_BAGS = 64
_FEWEST_ROWS = 256


class Fold(NamedTuple):
    """A weighting of the bags and what was learned from it. Every array may have a leading axis of folds."""

    weights: np.ndarray
    features: Scaling
    covariates: Scaling
    target: Scaling | None = None
    """Of a measured label that the model sees standardised."""

    def standardised(self, y: np.ndarray) -> np.ndarray:
        return y if self.target is None else (y - self.target.mean) * self.target.inverse_scale

    def in_target_units(self, values: np.ndarray) -> np.ndarray:
        return values if self.target is None else self.target.mean + values * self.target_unit

    @property
    def target_unit(self) -> float:
        return 1.0 if self.target is None else 1 / self.target.inverse_scale.item()


@dataclass(frozen=True)
class Dataset:
    """Bags in a model's numeric columns."""

    features: np.ndarray
    """Or `StoredRows`, for which only rows can be asked."""
    covariates: np.ndarray
    sizes: np.ndarray
    precision: np.ndarray | None = None
    """Each value's weight in its bag's moments."""

    @classmethod
    def of(cls, bags: Bags, encoding: Encoding) -> Dataset:
        return cls(*encoding.encode(bags), bags.sizes)

    @classmethod
    def plain(cls, features: np.ndarray, sizes: np.ndarray) -> Dataset:
        return cls(features, np.empty((len(sizes), 0)), sizes)

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.features, self.sizes, self.precision)

    @cached_property
    def covariate_moments(self) -> Moments:
        return Moments.of(self.covariates, np.ones_like(self.sizes))

    def fold(self, weights: np.ndarray) -> Fold:
        return Fold(weights, self.moments.scaling(weights), self.covariate_moments.scaling(weights))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each bag's first row."""
        return self.ends - self.sizes

    @cached_property
    def ends(self) -> np.ndarray:
        return np.cumsum(self.sizes)

    def kinds(self) -> np.ndarray:
        """A number for each bag, in order of first appearance, which bags with the same features share."""
        digests = [
            blake2b(np.ascontiguousarray(bag).data).digest()
            for _, block in self.in_blocks()
            for bag in block.split(block.features)
        ]
        return pd.factorize(np.array(digests, object))[0]

    def sum_per_bag(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.offsets)

    def split(self, per_instance: np.ndarray) -> list[np.ndarray]:
        return np.split(per_instance, self.offsets[1:])

    def select(self, bags: np.ndarray) -> Dataset:
        """Features on disk stay there."""
        sizes = self.sizes[bags]
        precision = None if self.precision is None else self.precision[rows_of(self.offsets[bags], sizes)]
        return Dataset(
            select_bags(self.features, self.offsets, self.sizes, bags), self.covariates[bags], sizes, precision
        )

    def subset(self, ascending: np.ndarray) -> Dataset:
        """As `select` for distinct bags in their order, without a copy if they are all."""
        return self if len(ascending) == len(self.sizes) else self.select(ascending)

    def part(self, bags: slice, rows: slice) -> Dataset:
        """In memory."""
        precision = None if self.precision is None else self.precision[rows]
        return Dataset(self.features[rows], self.covariates[bags], self.sizes[bags], precision)

    def load(self) -> Dataset:
        return self.part(slice(None), slice(None))

    def in_blocks(self, most_rows: int = 2**18) -> Iterator[tuple[slice, Dataset]]:
        """Runs of whole bags, small enough to copy."""
        most_rows = min(most_rows, _CELLS_PER_BLOCK // max(self.features.shape[1], 1))
        return ((bags, self.part(bags, rows)) for bags, rows in blocks(self.sizes, most_rows))

    def map_blocks(self, function: Callable[[Dataset], np.ndarray]) -> np.ndarray:
        """For a result with a row per bag or per instance."""
        return np.concatenate([function(block) for _, block in self.in_blocks()])


class Layout:
    """A data set on the device, ready to be seen through any fold.

    The numbers of bags and rows are rounded up to a size class with filler of weight 0, so that data sets of similar
    size share compiled code. `filler` is the number of size classes per octave, the exact (bags, rows), or None.
    """

    def __init__(
        self,
        data: Dataset,
        filler: int | tuple[int, int] | None,
        origins: tuple[np.ndarray, np.ndarray] | None = None,
        bag_means: bool = False,
    ) -> None:
        """With `bag_means`, each bag shrinks to one row that any linear function takes to the bag's mean."""
        features = None if bag_means else np.asarray(data.features)  # Before any pass over bags that are on disk.
        self.origins = origins or (data.moments.origin(), data.covariate_moments.origin())
        sizes = np.ones_like(data.sizes) if bag_means else data.sizes
        self.sizes = sizes if filler is None else _with_filler(sizes, filler)
        n_rows = int(self.sizes.sum())
        if features is None:
            observed = data.moments.count / data.sizes[:, None]
            means = _padded((data.moments.mean - self.origins[0]) * observed, n_rows)
            self._features = jax.device_put((means, None if (observed == 1).all() else _padded(1 - observed, n_rows)))
        else:
            self._features = _centred(features, self.origins[0], n_rows)
        self._covariates = _centred(data.covariates, self.origins[1], len(self.sizes))
        self._segments = jax.device_put((np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes), self.sizes))

    def pad(self, per_bag: np.ndarray) -> np.ndarray:
        """Extend the last axis with zeros for the filler bags."""
        return np.pad(per_bag, [(0, 0)] * (per_bag.ndim - 1) + [(0, len(self.sizes) - per_bag.shape[-1])])

    def labels(self, y: np.ndarray) -> np.ndarray:
        """What a model takes as y. One array of labels per bag becomes one label per row."""
        if y.dtype != object:
            return self.pad(y)
        flat = np.concatenate(list(y))
        return np.pad(flat, (0, self.sizes.sum() - len(flat)))

    def batch(self, fold: Fold, wrap: Any = np.asarray) -> Batch:
        """`wrap` is applied to the arrays that depend on the fold."""

        def columns(stored: tuple[Any, Any], scaling: Scaling, origin: np.ndarray) -> Columns:
            return Columns(*stored, wrap(scaling.mean - origin), wrap(scaling.inverse_scale))

        segment_ids, sizes = self._segments
        return Batch(
            columns(self._features, fold.features, self.origins[0]),
            columns(self._covariates, fold.covariates, self.origins[1]),
            segment_ids,
            sizes,
            wrap(self.pad(fold.weights)),
        )


def plain_batch(bags: Any, like: Any) -> Batch:
    bags = as_bags(bags)
    training = bags if like is None else as_bags(like)
    encoding = Encoding.of(training)
    fold = Dataset.of(training, encoding).fold(np.ones(len(training)))
    layout = Layout(Dataset.of(bags, encoding), None, (fold.features.mean, fold.covariates.mean))
    return layout.batch(fold._replace(weights=np.ones(len(bags))), jax.numpy.asarray)


def size_class(count: int, classes_per_octave: int) -> int:
    step = max(1, 2 ** (int(count).bit_length() - 1) // classes_per_octave)
    return -(-int(count) // step) * step


def _with_filler(sizes: np.ndarray, filler: int | tuple[int, int]) -> np.ndarray:
    """Filler bags have one row each, so that no pooling meets an empty bag; the last takes the rows left over."""

    def round_up(count: int, least: int, axis: int) -> int:
        if isinstance(filler, tuple):
            return filler[axis]
        # On large data, compiling again is cheaper than carrying much filler.
        return size_class(max(count, least), filler if count < 2**14 else 16)

    n_bags = round_up(len(sizes) + 1, _FEWEST_BAGS, 0)
    padded = np.concatenate([sizes, np.ones(n_bags - len(sizes), sizes.dtype)])
    padded[-1] += round_up(padded.sum(), _FEWEST_ROWS, 1) - padded.sum()
    return padded


def _aligned_zeros(n_rows: int, n_columns: int) -> np.ndarray:
    """On a CPU, JAX adopts an array that starts on a 64-byte boundary instead of copying it."""
    buffer = np.zeros(n_rows * n_columns + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


def _padded(matrix: np.ndarray, n_rows: int) -> np.ndarray:
    padded = _aligned_zeros(n_rows, matrix.shape[1])
    padded[: len(matrix)] = matrix
    return padded


def _centred(matrix: np.ndarray, origin: np.ndarray, n_rows: int) -> tuple[jax.Array, jax.Array | None]:
    values = _aligned_zeros(n_rows, matrix.shape[1])
    np.subtract(matrix, origin, out=values[: len(matrix)])
    if not np.isnan(values.sum()):
        return jax.device_put(values), None
    missing = np.isnan(values)
    values[missing] = 0
    return jax.device_put(values), jax.device_put(_padded(missing, n_rows))
