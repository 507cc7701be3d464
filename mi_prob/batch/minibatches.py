"""Whole bags in batches of a few fixed shapes, so that a pass over any amount of data compiles once for each."""

import math
from collections.abc import Iterator

import numpy as np

from mi_prob.batch.batch import TOTAL_WEIGHT
from mi_prob.batch.blocks import size_class
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout

# Steps on smaller bags for each one on larger bags.
_MOST_STEPS_BETWEEN = 40


class _Tier:
    """Bags of similar sizes, at most `max_instances` instances at a time, or the largest bag's."""

    def __init__(self, members: np.ndarray, sizes: np.ndarray, max_instances: int) -> None:
        self.members, self.sizes = members, sizes
        self.most_rows = int(np.clip(max_instances, sizes.max(), sizes.sum()))
        self.most_bags = min(len(sizes), int(1.5 * self.most_rows / sizes.mean()) + 8)
        self.n_batches = math.ceil(sizes.sum() / self.most_rows)
        n_bags = size_class(self.most_bags + 1, 4)
        self.shape = (n_bags, size_class(self.most_rows + n_bags, 8))

    def batches(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each takes about an even share of the rest, since a small last one would add noise."""
        order = rng.permutation(len(self.members))
        offsets, cuts = np.concatenate([[0], np.cumsum(self.sizes[order])]), [0]
        while (rest := offsets[-1] - offsets[cuts[-1]]) > self.most_rows or len(order) - cuts[-1] > self.most_bags:
            even = np.searchsorted(offsets, offsets[cuts[-1]] + rest / max(2, np.ceil(rest / self.most_rows)))
            full = np.searchsorted(offsets, offsets[cuts[-1]] + self.most_rows, side="right") - 1
            cuts.append(int(min(even, full, cuts[-1] + self.most_bags, len(order) - 1)))
        return np.split(self.members[order], cuts[1:])


class Minibatches:
    """The bags of positive weight. Those far above `max_instances` get larger batches of their own."""

    def __init__(self, data: Dataset, fold: Fold, max_instances: int) -> None:
        self.data, self.tiers = data, []
        self.fold = fold._replace(learned={**fold.learned, TOTAL_WEIGHT: np.array(fold.weights.sum())})
        rest = np.flatnonzero(fold.weights > 0)
        self.n_instances = int(data.sizes[rest].sum())
        while len(rest):
            sizes = data.sizes[rest]
            is_large = (sizes > max(sizes.max() / 4, max_instances)) | (sizes.max() <= 2 * max_instances)
            self.tiers.append(_Tier(rest[is_large], sizes[is_large], max_instances))
            rest = rest[~is_large]
        self.is_whole = self.tiers[0].most_rows == self.n_instances

    def epoch(self, rng: np.random.Generator, thrifty: bool = False) -> Iterator[tuple[Layout, Fold, np.ndarray]]:
        """Each bag once, with its position. The weights grow so that the mean over the batches stands for the data.

        If `thrifty`, small bags come several times at less weight, so that most steps are cheap.
        """
        repeats = self._repeats() if thrifty else [1] * len(self.tiers)
        pairs = zip(self.tiers, repeats, strict=True)
        groups = [(bags, tier, count) for tier, count in pairs for _ in range(count) for bags in tier.batches(rng)]
        for k in rng.permutation(len(groups)):
            bags, tier, count = groups[k]
            layout = Layout(self.data.select(bags).load(), tier.shape, self.fold.origins)
            yield layout, self.fold._replace(weights=self.fold.weights[bags] * len(groups) / count), bags

    def _repeats(self) -> list[int]:
        """A tier costs no more than the largest bags do. For a given cost, the root of the sizes' ratio is best."""
        first, found = self.tiers[0], []
        for tier in self.tiers:
            costs, sizes = first.sizes.sum() / tier.sizes.sum(), first.sizes.mean() / tier.sizes.mean()
            found.append(max(1, int(min(costs, sizes**0.5, _MOST_STEPS_BETWEEN * first.n_batches / tier.n_batches))))
        return found
