"""Choose prototypes among the training instances, and measure how close each bag comes to each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mi_prob.batch import Dataset, Scaling

_CELLS_PER_BLOCK = 2**18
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
            rows = np.sort(order[sample_by_weight(chance[order], count, rng)])
        points = _squashed(data.features[rows], scaling)
        share = chance[rows] if len(rows) == len(chance) else np.ones(len(rows))
        share = share / share.sum()
        unit = float(np.sqrt(2 * share @ np.sum((points - share @ points) ** 2, axis=1))) or 1.0
        _, first, kind_of = np.unique(points, axis=0, return_index=True, return_inverse=True)
        kept = np.sort(first[sample_by_weight(np.bincount(kind_of.ravel(), share), most, rng)])
        return cls(scaling, unit, points[kept] / unit), rows[kept]

    def near(self, features: np.ndarray, gamma: float) -> np.ndarray:
        """(prototypes, rows): exp(−gamma·d²)."""
        return np.exp(-gamma * self._squares(features))

    def _squares(self, features: np.ndarray) -> np.ndarray:
        block = _squashed(features, self.scaling)
        squares = self.points @ (block.T * (-2 / self.unit))
        squares += np.einsum("ij,ij->i", self.points, self.points)[:, None]
        squares += np.sum(block**2, axis=1) / self.unit**2
        return squares

    def closeness(self, data: Dataset, gammas: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """(bags, prototypes): the least squared distance d², and for each gamma the mean of exp(−gamma·d²)."""
        nearest = np.full((len(self.points), len(data.sizes)), np.inf)
        totals = np.zeros((len(gammas), *nearest.shape))
        bag_of_row = np.repeat(np.arange(len(data.sizes)), data.sizes)
        step = max(16, _CELLS_PER_BLOCK // len(self.points))
        for first in range(0, len(bag_of_row), step):
            squares, own = self._squares(data.features[first : first + step]), bag_of_row[first : first + step]
            bags, starts = slice(own[0], own[-1] + 1), np.flatnonzero(np.diff(own, prepend=-1))
            np.minimum(nearest[:, bags], np.minimum.reduceat(squares, starts, axis=1), out=nearest[:, bags])
            near = squares
            for k, gamma in enumerate(gammas):
                near = np.square(near, out=near) if k and gamma == 2 * gammas[k - 1] else np.exp(-gamma * squares)
                totals[k, :, bags] += np.add.reduceat(near, starts, axis=1)
        totals /= data.sizes
        return nearest.T, totals.transpose(0, 2, 1)


def sample_by_weight(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted positions, drawn without replacement; all of them if there are no more than `count`."""
    if len(weights) <= count:
        return np.arange(len(weights))
    return np.sort(np.argpartition(rng.exponential(size=len(weights)) / weights, count)[:count])


def _squashed(features: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Nearly linear within two standard deviations, and bounded, so that no one outlying value decides a distance."""
    return np.tanh(scaling.apply(features) / 2)
