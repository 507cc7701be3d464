"""Whole bags in batches of one fixed shape, so that a pass over any amount of data compiles once."""

from collections.abc import Iterator

import numpy as np

from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout, size_class


class Minibatches:
    """The bags of positive weight, at most `max_instances` instances at a time, or the largest bag's."""

    def __init__(self, data: Dataset, fold: Fold, max_instances: int) -> None:
        self.data, self.fold = data, fold
        self.members = np.flatnonzero(fold.weights > 0)
        sizes = data.sizes[self.members]
        self.most_rows = int(np.clip(max_instances, sizes.max(), sizes.sum()))
        self.most_bags = min(len(sizes), int(1.5 * self.most_rows / sizes.mean()) + 8)
        self.is_whole = self.most_rows == sizes.sum()
        n_bags = size_class(self.most_bags + 1, 4)
        self.shape = (n_bags, size_class(self.most_rows + n_bags, 8))

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[Layout, Fold, np.ndarray]]:
        """Each bag once, with its position. Weights grow by the number of batches, so that each stands for the data."""
        order = rng.permutation(self.members)
        groups = np.split(order, self._cuts(self.data.sizes[order]))
        for bags in groups:
            layout = Layout(self.data.select(bags).load(), self.shape, self.fold.origins)
            yield layout, self.fold._replace(weights=self.fold.weights[bags] * len(groups)), bags

    def _cuts(self, sizes: np.ndarray) -> list[int]:
        """Each batch takes about an even share of the rest, since a small last one would add noise."""
        offsets, cuts = np.concatenate([[0], np.cumsum(sizes)]), [0]
        while (rest := offsets[-1] - offsets[cuts[-1]]) > self.most_rows or len(sizes) - cuts[-1] > self.most_bags:
            even = np.searchsorted(offsets, offsets[cuts[-1]] + rest / max(2, np.ceil(rest / self.most_rows)))
            full = np.searchsorted(offsets, offsets[cuts[-1]] + self.most_rows, side="right") - 1
            cuts.append(int(min(even, full, cuts[-1] + self.most_bags, len(sizes) - 1)))
        return cuts[1:]
