"""Bags as numeric columns, and a fold: a weighting of the bags with the standardisation that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob.bags import Bags
from mi_prob.bags.stored import StoredRows, blocks, rows_of, select_bags
from mi_prob.batch.batch import COUNTS
from mi_prob.batch.blocks import Blocks, is_large
from mi_prob.batch.encoding import GROUP_CODES, Encoding
from mi_prob.batch.moments import Moments, Scaling

_CELLS_PER_BLOCK = 2**21


class Fold(NamedTuple):
    """A weighting of the bags and what was learned from it. Every array may have a leading axis of folds."""

    weights: np.ndarray
    features: Scaling
    covariates: Scaling
    target: Scaling | None = None
    """Of a measured label that the model sees standardised."""
    learned: Mapping[str, np.ndarray] = {}
    """Whatever else the model takes from the training bags, such as a spline's knots. The keys are saved."""

    @property
    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        return self.features.mean, self.covariates.mean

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
    per_bag: dict[str, np.ndarray] = field(default_factory=dict)
    per_instance: dict[str, np.ndarray] = field(default_factory=dict)
    """Further data, which reaches the model as it is."""

    @classmethod
    def of(cls, bags: Bags, encoding: Encoding, per_bag: Any = (), per_instance: Any = ()) -> Dataset:
        per_bag = dict(per_bag) | encoding.further_data(bags)
        further = (_rows(per_bag, len(bags), "bags"), _rows(per_instance, bags.sizes.sum(), "instances"))
        return cls(*encoding.encode(bags), bags.sizes, None, *further)

    @classmethod
    def plain(cls, features: np.ndarray, sizes: np.ndarray) -> Dataset:
        return cls(features, np.empty((len(sizes), 0)), sizes)

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.features, self.sizes, self.precision)

    @property
    def is_sample(self) -> bool:
        """Whether its bags are working sets."""
        return COUNTS in self.per_instance

    @property
    def needs_blocks(self) -> bool:
        """A working set may be small, but a plain `Layout` would be float64."""
        return isinstance(self.features, StoredRows) or is_large(self.features) or self.is_sample

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.features, self.sizes, self.moments, self.is_sample)

    def sharing(self, other: Dataset) -> Dataset:
        """If the other has the very same features, what is made from them is made only once."""
        if self.features is other.features and self.needs_blocks:
            vars(self).update(moments=other.moments, blocks=other.blocks)
        return self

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
        digests = np.array([self.features[first : first + 1].tobytes() for first in self.offsets], object)
        # Only bags that begin alike need to be read whole.
        alike = np.flatnonzero(pd.Series(digests).duplicated(keep=False))
        digests[alike] = [blake2b(np.ascontiguousarray(self.bag(k)).data).digest() for k in alike.tolist()]
        return pd.factorize(digests)[0]

    def bag(self, position: int) -> np.ndarray:
        """Its features, in memory."""
        return self.features[self.offsets[position] : self.ends[position]]

    def sort_keys(self, scaling: Scaling) -> np.ndarray:
        """A number per instance, which follows its values alone and not its place or the features' units.

        Random choices among instances that are sorted by it do not depend on the order of the rows.
        """
        varies = scaling.inverse_scale > 0
        # No rational combination of these is 0, so different rows of whole numbers do not tie.
        direction = np.cos(np.cumsum(varies)) * varies
        return self.map_blocks(lambda block: scaling.apply(block.features) @ direction)

    def sum_per_bag(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.offsets)

    def split(self, per_instance: np.ndarray) -> list[np.ndarray]:
        return np.split(per_instance, self.offsets[1:])

    def select(self, bags: np.ndarray) -> Dataset:
        """Features on disk stay there."""
        has_rows = self.precision is not None or self.per_instance
        rows = rows_of(self.offsets[bags], self.sizes[bags]) if has_rows else None
        return self._with(select_bags(self.features, self.offsets, self.sizes, bags), bags, rows)

    def at_mean_covariates(self) -> Dataset:
        """The same bags with covariates and groups that have no effect."""
        groups = {GROUP_CODES: np.full_like(self.per_bag[GROUP_CODES], -1)} if GROUP_CODES in self.per_bag else {}
        return replace(self, covariates=np.full_like(self.covariates, np.nan), per_bag=self.per_bag | groups)

    def heads(self, count: int) -> Dataset:
        """The first instances of each bag, which must be in memory."""
        rows = rows_of(self.offsets, sizes := np.minimum(self.sizes, count))
        return replace(self._with(self.features[rows], slice(None), rows), sizes=sizes)

    def subset(self, ascending: np.ndarray) -> Dataset:
        """As `select` for distinct bags in their order, without a copy if they are all."""
        return self if len(ascending) == len(self.sizes) else self.select(ascending)

    def part(self, bags: slice, rows: slice) -> Dataset:
        """In memory."""
        return self._with(self.features[rows], bags, rows)

    def without_features(self, bags: slice, rows: slice) -> Dataset:
        return self._with(np.empty((rows.stop - rows.start, 0)), bags, rows)

    def _with(self, features: np.ndarray, bags: Any, rows: Any) -> Dataset:
        precision = None if self.precision is None else self.precision[rows]
        per_bag = {name: values[bags] for name, values in self.per_bag.items()}
        per_instance = {name: values[rows] for name, values in self.per_instance.items()}
        return Dataset(features, self.covariates[bags], self.sizes[bags], precision, per_bag, per_instance)

    def load(self) -> Dataset:
        return self.part(slice(None), slice(None))

    def in_blocks(self, most_rows: int = 2**18) -> Iterator[tuple[slice, Dataset]]:
        """Runs of whole bags, small enough to copy."""
        most_rows = min(most_rows, _CELLS_PER_BLOCK // max(self.features.shape[1], 1))
        return ((bags, self.part(bags, rows)) for bags, rows in blocks(self.sizes, most_rows))

    def map_blocks(self, function: Callable[[Dataset], np.ndarray]) -> np.ndarray:
        """For a result with a row per bag or per instance."""
        return np.concatenate([function(block) for _, block in self.in_blocks()])


def _rows(given: Any, count: int, noun: str) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(values) for name, values in dict(given).items()}
    for name, values in arrays.items():
        if values.shape[:1] != (count,) or values.dtype.kind not in "biuf":
            raise ValueError(f"{name!r} needs a row of numbers for each of the {count} {noun}; got {values.shape}.")
    return arrays
