"""The steps of iterated discrimination (Dietterich, Lathrop and Lozano-Pérez 1997), on plain arrays."""

from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import ndtr, ndtri
from sklearn.utils import gen_batches

from mi_prob.bags.stored import rows_of

# Costs that differ by less are tied, whatever rounding made of them.
_TIE = 1e-9
_ROWS_PER_PASS = 4096


def outside(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """How far each point lies beyond the box along each feature; negative within it."""
    below = lower - points
    return np.maximum(below, points - upper, out=below)


def emptiest_interval(values: np.ndarray, bag_of: np.ndarray, others: np.ndarray, weights: np.ndarray) -> Any:
    """The interval with a value of every bag and the least weight of `others`: that weight, and its two ends.

    Of equally empty intervals it is the shortest. `bag_of` holds each of 0, 1, ... at least once.
    """
    order, counts = np.argsort(values), np.bincount(bag_of)
    ordered, by_bag = np.append(values[order], np.inf), np.argsort(bag_of[order], kind="stable")
    # Once the left end passes a value, the right end must reach the next of the same bag.
    following = np.empty(len(values), int)
    following[by_bag[:-1]] = by_bag[1:]
    following[by_bag[np.cumsum(counts) - 1]] = len(values)
    right = np.maximum.accumulate(np.append(by_bag[np.cumsum(counts) - counts].max(), following[:-1]))
    lower, upper = ordered[:-1][right < len(values)], ordered[right[right < len(values)]]
    by_value = np.argsort(others)
    below, others = np.append(0, np.cumsum(weights[by_value])), others[by_value]
    inside = below[others.searchsorted(upper + _TIE)] - below[others.searchsorted(lower - _TIE)]
    best = np.lexsort(((upper - lower).round(9), inside.round(9)))[0]
    return inside[best].round(9), lower[best], upper[best]


def nearest_of_each_bag(instances: np.ndarray, sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Whether an instance lies in the box, or in a bag without any such, nearest to it."""
    costs = _cost(instances, lower, upper)
    return costs <= np.repeat(np.minimum.reduceat(costs, np.cumsum(sizes) - sizes), sizes) + _TIE


def tight_box(instances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(2, features): the bounds that grow from the instance nearest to the minimax box.

    That box runs from the least of the bags' maxima to the largest of their minima, which any solution must span.
    """
    offsets = np.cumsum(sizes) - sizes
    minimax = [np.maximum.reduceat(instances, offsets).min(axis=0), np.minimum.reduceat(instances, offsets).max(axis=0)]
    points = instances[grow(instances, sizes, _first_least(_cost(instances, *np.sort(minimax, axis=0))))]
    return np.array([points.min(axis=0), points.max(axis=0)])


def grow(instances: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """One row of each bag, taken greedily so that the sum of the sides of the box around them stays least."""
    bag_of, offsets = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    chosen = np.full(len(sizes), -1)
    chosen[bag_of[seed]] = seed
    while len(open_rows := np.flatnonzero(chosen[bag_of] < 0)):
        points = instances[chosen[chosen >= 0]]
        costs = _cost(instances[open_rows], points.min(axis=0), points.max(axis=0))
        # Every bag that is already inside can be taken at once.
        taken = open_rows[costs <= costs.min() + _TIE] if costs.min() < _TIE else open_rows[[_first_least(costs)]]
        chosen[bag_of[taken[::-1]]] = taken[::-1]
        _revisit(instances, offsets, sizes, chosen)
    return chosen


def _revisit(instances: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, chosen: np.ndarray) -> None:
    """Swap a bag's row for another of its own as long as that shrinks the box, the largest gain first."""
    bags = np.flatnonzero(chosen >= 0)
    while True:
        points = instances[chosen[bags]]
        ordered = np.partition(points, sorted({0, 1, len(bags) - 2, len(bags) - 1}), axis=0)
        # Each bag's box without its own row. Only a row that alone holds out a side can gain.
        lower = np.where(points == ordered[0], ordered[1], ordered[0])
        upper = np.where(points == ordered[-1], ordered[-2], ordered[-1])
        now = np.maximum(outside(points, lower, upper), 0).sum(axis=1)
        movable = np.flatnonzero((now > _TIE) & (sizes[bags] > 1))
        if not len(movable):
            return
        counts = sizes[bags[movable]]
        owner = np.repeat(movable, counts)
        rows = rows_of(offsets[bags[movable]], counts)
        gains = now[owner]
        for part in gen_batches(len(rows), _ROWS_PER_PASS):
            beyond = outside(instances[rows[part]], lower[owner[part]], upper[owner[part]])
            gains[part] -= np.maximum(beyond, 0).sum(axis=1)
        if gains.max() < _TIE:
            return
        best = _first_least(-gains)
        chosen[bags[owner[best]]] = rows[best]


def _first_least(costs: np.ndarray) -> int:
    """Rounding must not settle a tie, as between whole numbers, or the order of the sums in a mean would matter."""
    return int(np.argmax(costs <= costs.min() + _TIE / 1000))


def _cost(points: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """By how much each point would lengthen the sides. Among points inside, the most central is the cheapest."""
    costs = np.empty(len(points))
    for part in gen_batches(len(points), _ROWS_PER_PASS):
        off_centre = np.tanh(np.abs(points[part] - (lower + upper) / 2).mean(axis=1))
        costs[part] = np.maximum(outside(points[part], lower, upper), 0).sum(axis=1) + _TIE / 2 * off_centre
    return costs


def discriminate(beyond: np.ndarray, weights: np.ndarray, margin: float) -> np.ndarray:
    """The features that greedily put the negative instances out, from how far `beyond` the box each lies."""
    excludes = (beyond > _TIE) & ((beyond > margin) | (beyond >= beyond.max(axis=1, keepdims=True) - _TIE))
    remaining, chosen = excludes.any(axis=1), []
    while remaining.any():
        chosen.append(int((weights[remaining] @ excludes[remaining]).round(9).argmax()))
        remaining &= ~excludes[:, chosen[-1]]
    return np.sort(chosen).astype(int)


def expand(values: np.ndarray, weights: np.ndarray, tau: float, epsilon: float) -> tuple[float, float, float]:
    """One feature's bounds that leave `epsilon` of a kernel estimate outside, and the kernel's width."""
    low, high = values.min(), values.max()
    width = (high - low) / 2 / ndtri((1 + tau) / 2)
    if width < _TIE:
        return low, high, 0.0

    def quantile(level: float) -> float:
        def excess(bound: float) -> float:
            return np.average(ndtr((bound - values) / width), weights=weights) - level

        return optimize.brentq(excess, low - 40 * width, high + 40 * width)

    return min(low, quantile(epsilon / 2)), max(high, quantile(1 - epsilon / 2)), width
