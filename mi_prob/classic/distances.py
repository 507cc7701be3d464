"""Distances between bags, a block at a time, so that no instances × instances matrix is ever held."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mi_prob.batch import Dataset

_ROWS_PER_BLOCK = 512
_MOST_CELLS = 2**21
# The product form of a squared distance leaves this much rounding between equal points of size 1.
_ROUNDING = 1e-12


def in_blocks(points: Dataset) -> list[tuple[slice, Dataset]]:
    return list(points.in_blocks(_ROWS_PER_BLOCK))


def bag_distances(first: Dataset, second: Dataset, rank: int | None) -> np.ndarray:
    """(bags, bags) for two blocks. Each instance has a distance to the other bag's nearest.

    The bags' distance is the larger of their `rank`-th smallest such, or without a rank the mean of all.
    """
    if len(first.features) * len(second.features) > _MOST_CELLS:
        others = second.split(second.features)
        return np.array([[_of_large(one, other, rank) for other in others] for one in first.split(first.features)])
    norms = [np.einsum("ij,ij->i", each.features, each.features) for each in (first, second)]
    squares = first.features @ (-2 * second.features).T
    squares += norms[1]
    to_second = np.minimum.reduceat(squares, second.offsets, axis=1) + norms[0][:, None]
    if rank == 1:
        return _root(np.minimum.reduceat(to_second, first.offsets), first)
    squares += norms[0][:, None]
    to_first = np.minimum.reduceat(squares, first.offsets).T
    return _combine(_root(to_second, first), first, _root(to_first, first), second, rank)


def nearest_others(points: Dataset, count: int, rank: int | None) -> np.ndarray:
    """Each bag's distance to its `count`-th nearest other bag, or infinity if there are too few."""
    nearest, parts = np.full((len(points.sizes), count), np.inf), in_blocks(points)

    def offer(bags: slice, distances: np.ndarray) -> None:
        nearest[bags] = np.partition(np.hstack([nearest[bags], distances]), count - 1, axis=1)[:, :count]

    for position, (bags, block) in enumerate(parts):
        if len(block.sizes) > 1:
            offer(bags, bag_distances(block, block, rank) + np.diag(np.full(len(block.sizes), np.inf)))
        for other_bags, other in parts[:position]:
            distances = bag_distances(block, other, rank)
            offer(bags, distances)
            offer(other_bags, distances.T)
    return nearest.max(axis=1)


def _root(squares: np.ndarray, like: Dataset) -> np.ndarray:
    return np.sqrt(np.where(squares > _ROUNDING * like.features.shape[1], squares, 0))


def _combine(
    to_second: np.ndarray, first: Dataset, to_first: np.ndarray, second: Dataset, rank: int | None
) -> np.ndarray:
    """From each block's (instances, the other's bags) distances."""
    if rank is None:
        totals = np.add.reduceat(to_second, first.offsets) + np.add.reduceat(to_first, second.offsets).T
        return totals / (first.sizes[:, None] + second.sizes)

    def ranked(distances: np.ndarray, own: Dataset) -> np.ndarray:
        return np.array([np.sort(part, axis=0)[min(rank, len(part)) - 1] for part in own.split(distances)])

    return np.maximum(ranked(to_second, first), ranked(to_first, second).T)


def _of_large(one: np.ndarray, other: np.ndarray, rank: int | None) -> float:
    first, second = (Dataset.plain(bag, np.array([len(bag)])) for bag in (one, other))
    if len(one) * len(other) <= _MOST_CELLS:
        return bag_distances(first, second, rank).item()

    def to_nearest(queries: np.ndarray, bag: np.ndarray) -> np.ndarray:
        return _root(NearestNeighbors(n_neighbors=1).fit(bag).kneighbors(queries)[0] ** 2, first)

    if rank == 1:
        return to_nearest(one, other).min()
    return _combine(to_nearest(one, other), first, to_nearest(other, one), second, rank).item()
