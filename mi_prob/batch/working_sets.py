"""Large bags cut down to the instances that matter to a fit, and a weighted sample of the others.

A sum over a bag's working set estimates the sum over the whole bag (priority sampling: Duffield, Lund and Thorup 2007),
so pooling rules that are made of sums run on it unchanged. Scaling the counts to the bag's size adds a small bias.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches

from mi_prob._support.cautions import ONE_AT_A_TIME
from mi_prob._support.memory import aligned_zeros
from mi_prob._support.parallel import one_thread
from mi_prob.batch.batch import COUNTS
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.spaces import squared_distances
from mi_prob.batch.tiles import TILE_OF_ROUGH_FITS

# With their padding they fill one size class, so that folds share compiled code.
_USUAL_ROWS = 2**12 - 2**8
_FEWEST_PER_BAG, _ENOUGH_PER_BAG = 32, 128
# Of a bag, while all the sets together have no more than so many values.
_USUAL_SHARE = 1 / 16
_MOST_CELLS = 2**24
_CELLS_AT_A_TIME = 2**17
_N_KINDS = 32
_ROWS_FOR_KINDS = 4096
# A smaller cluster may be the very lesion that is sought.
_LEAST_SHARE_OF_A_KIND = 0.01
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class WorkingSets:
    """For one fold and the folds inside it. Nothing is read of a bag that has no weight there."""

    data: Dataset
    fold: Fold
    per_bag: int

    @classmethod
    def of(cls, data: Dataset, fold: Fold) -> WorkingSets | None:
        """None unless they would at least halve the work."""
        sizes = data.sizes[fold.weights > 0]
        by_share = min(_USUAL_SHARE * sizes.sum(), _MOST_CELLS / max(1, data.features.shape[1]))
        usual = np.clip(_USUAL_ROWS / len(sizes), _FEWEST_PER_BAG, _ENOUGH_PER_BAG)
        per_bag = TILE_OF_ROUGH_FITS * round(max(usual, by_share / len(sizes)) / TILE_OF_ROUGH_FITS)
        sets = cls(data, fold, per_bag)
        return sets if sets.share <= 1 / 2 else None

    @property
    def share(self) -> float:
        """Of the instances."""
        sizes = self.data.sizes[self.fold.weights > 0]
        return np.minimum(sizes, self.per_bag).sum() / sizes.sum()

    def unusual(self, count: int) -> np.ndarray:
        """A sample of the instances that lie farthest from the common kinds. The labels play no part."""
        per_bag = -(-count // np.count_nonzero(self.fold.weights))
        found = [rows[np.lexsort((self._lots[bag], ~self._is_unusual[bag]))[:per_bag]] for bag, rows in self._bags()]
        rows = np.vstack(found)
        keys = self.fold.features.apply(rows).sum(axis=1)
        return rows[np.argsort(keys)[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]]

    def draw(self, directions: np.ndarray, like: Dataset) -> Dataset:
        """A third of each set is unusual instances, a third is those that lie far in the directions, and a third any.

        `directions` is (count, features), in the features' own units. An instance's chance follows the softmax of its
        products with them. `like` has the same features as the sets, and gives all that is per bag.
        """
        directions = directions[directions.any(axis=1)]

        def chances(bag: int, rows: np.ndarray) -> np.ndarray:
            found = 1 / len(rows) + self._is_unusual[bag] / self._is_unusual[bag].sum()
            return found + self._emphasis(rows, directions) if len(directions) else found

        with one_thread():
            features, sizes, counts = self._sample(self.per_bag, chances)
        return replace(like, features=features, sizes=sizes, per_instance={COUNTS: counts})

    def _sample(self, per_bag: int, chances: Callable[[int, np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...]:
        """The features, the bags' sizes and the rows' counts."""
        data = self.data
        sizes = np.where(self.fold.weights > 0, np.minimum(data.sizes, per_bag), 1)
        features = aligned_zeros(sizes.sum(), data.features.shape[1], data.features.dtype)
        features[:] = self.fold.features.mean
        counts = np.ones(len(features))
        ends = np.cumsum(sizes)
        for bag, rows in self._bags():
            place = slice(ends[bag] - sizes[bag], ends[bag])
            if len(rows) > per_bag:
                kept, counts[place] = _by_priority(chances(bag, rows), self._lots[bag], per_bag)
                rows = rows[kept]
            features[place] = rows
        return features, sizes, counts

    def _bags(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((bag, self.data.bag(bag)) for bag in np.flatnonzero(self.fold.weights).tolist())

    def _standardised(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for part in gen_batches(len(rows), max(1, _CELLS_AT_A_TIME // rows.shape[1])):
            yield self.fold.features.apply(rows[part], rows.dtype)

    def _emphasis(self, rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
        products = rows @ directions.T.astype(rows.dtype)
        if np.isnan(products).any():
            products = np.where(np.isnan(rows), self.fold.features.mean, rows) @ directions.T
        # SciPy's softmax takes longer to check its arguments than to work through a bag.
        powers = products.T.astype(float, order="C")
        powers -= powers.max(axis=1, keepdims=True)
        np.exp(powers, out=powers)
        return 1 / (len(powers) * powers.sum(axis=1)) @ powers

    @cached_property
    def _lots(self) -> dict[int, np.ndarray]:
        """Each instance's stand-in for a uniform random number. It follows its values, and not its place in the bag."""
        varies = self.fold.features.inverse_scale > 0
        # The second direction settles the ties that float32 leaves.
        directions = (np.array([np.sin(np.cumsum(varies)), np.cos(np.cumsum(varies))]) * varies).astype(np.float32)
        lots = {}
        for bag, rows in self._bags():
            keys = np.hstack([np.einsum("ij,kj->ki", part, directions) for part in self._standardised(rows)])
            lots[bag] = (1 + np.lexsort(keys).argsort()) * _GOLDEN_RATIO % 1
        return lots

    @cached_property
    def _is_unusual(self) -> dict[int, np.ndarray]:
        """The instances that lie farthest from all common kinds. A first fit would otherwise miss a small lesion."""
        centres = self._common_kinds()
        found = {}
        for bag, rows in self._bags():
            gaps = np.concatenate([squared_distances(centres, part).min(axis=0) for part in self._standardised(rows)])
            found[bag] = gaps >= np.sort(gaps)[-min(len(gaps), self.per_bag // 3)]
        return found

    def _common_kinds(self) -> np.ndarray:
        is_used = self.fold.weights > 0
        sample, sizes, _ = self._sample(-(-_ROWS_FOR_KINDS // is_used.sum()), lambda _, rows: np.ones(len(rows)))
        points = self.fold.features.apply(sample[np.repeat(is_used, sizes)], np.float32)
        points = points[np.argsort(points.sum(axis=1))]
        # There may be fewer distinct instances than clusters.
        with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kinds = KMeans(_N_KINDS, init="random", n_init=1, max_iter=10, random_state=0).fit(points)
        shares = np.bincount(kinds.labels_, minlength=_N_KINDS) / len(points)
        return kinds.cluster_centers_[shares > _LEAST_SHARE_OF_A_KIND]


def _by_priority(chances: np.ndarray, lots: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions that are kept, and how many instances each stands for."""
    priorities = chances / lots
    order = np.argsort(-priorities)
    kept = order[:count]
    others = np.maximum(priorities[order[count]] / chances[kept] - 1, 0)
    # The bag's size is known, so the counts are made to add up to it.
    return kept, 1 + (len(chances) - count) * (others + 1e-12) / (others + 1e-12).sum()
