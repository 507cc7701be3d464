"""Choose prototypes among the training instances, and measure how close each bag comes to each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mi_prob.batch import Dataset, Scaling
from mi_prob.batch.sampling import subset_by_weight
from mi_prob.batch.spaces import squared_distances, squash, typical_distance
from mi_prob.descriptors.pooled import MEAN, MINIMUM, pool

_CELLS_PER_PASS = 2**18
_CANDIDATES_PER_PROTOTYPE = 4


class Prototypes(NamedTuple):
    """Training instances in a space where two typical instances are 1 apart."""

    scaling: Scaling
    unit: float
    points: np.ndarray

    @classmethod
    def choose(
        cls, data: Dataset, weights: np.ndarray, scaling: Scaling, most: int, rng: np.random.Generator
    ) -> tuple[Prototypes, np.ndarray]:
        """All distinct instances, or a sample in which each bag has the same chance. Also returns their rows."""
        chance = np.repeat(weights / data.sizes, data.sizes)
        rows = np.arange(len(chance))
        if len(rows) > (count := _CANDIDATES_PER_PROTOTYPE * most):
            order = np.lexsort((chance, data.sort_keys(scaling)))
            rows = np.sort(order[subset_by_weight(chance[order], count, rng)])
        points = squash(data.features[rows], scaling)
        share = chance[rows] if len(rows) == len(chance) else np.ones(len(rows))
        share = share / share.sum()
        unit = typical_distance(points - share @ points, share)
        _, first, kind_of = np.unique(points, axis=0, return_index=True, return_inverse=True)
        kept = np.sort(first[subset_by_weight(np.bincount(kind_of.ravel(), share), most, rng)])
        return cls(scaling, unit, points[kept] / unit), rows[kept]

    def near(self, features: np.ndarray, gamma: float) -> np.ndarray:
        """(prototypes, rows): exp(−gamma·d²)."""
        return np.exp(-gamma * self._squares(features))

    def _squares(self, features: np.ndarray) -> np.ndarray:
        return squared_distances(self.points, squash(features, self.scaling) / self.unit)

    def closeness(self, data: Dataset, gammas: Sequence[float]) -> tuple[np.ndarray, list[np.ndarray]]:
        """(bags, prototypes): the least squared distance d², and for each gamma the mean of exp(−gamma·d²)."""

        def values_of(features: np.ndarray) -> Iterator[np.ndarray]:
            squares = near = self._squares(features)
            yield squares
            for k, gamma in enumerate(gammas):
                is_doubled = k and gamma == 2 * gammas[k - 1]
                near = np.square(near, out=near) if is_doubled else np.exp(-gamma * squares)
                yield near

        rows_per_pass = max(16, _CELLS_PER_PASS // len(self.points))
        nearest, *means = pool(values_of, [MINIMUM, *[MEAN] * len(gammas)], data, rows_per_pass)
        return nearest, means
