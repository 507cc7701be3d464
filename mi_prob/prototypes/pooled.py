"""Pool values of instances into a description of their bag, and share that description out among them again.

Both go a few rows at a time, also within a bag, since an instance may have thousands of values.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mi_prob.batch import Dataset

_ROWS_PER_PASS = 256

Views = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""From some rows of features to (values, rows) arrays by name."""


class Mean:
    """Each instance has its part in a departure from the reference."""

    combine: Any = np.add
    start = 0.0

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return totals / sizes

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return values - reference

    def rate(self, pooled: np.ndarray, reference: np.ndarray, total_excess: np.ndarray, sizes: np.ndarray) -> Any:
        """What a unit of an instance's excess adds to the pooled value."""
        return np.ones_like(pooled) / sizes


class RootOfMean(Mean):
    """The root steadies the variance of a share, as it does that of a count."""

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.sqrt(totals / sizes)

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return values - reference**2

    def rate(self, pooled: np.ndarray, reference: np.ndarray, total_excess: np.ndarray, sizes: np.ndarray) -> Any:
        return 1 / (sizes * (pooled + reference) + 1e-300)


class Extreme(Mean):
    """The instances beyond the reference share the departure. If there are none, it is no one instance's doing."""

    def __init__(self, sign: int) -> None:
        self.combine, self.start = np.maximum if sign > 0 else np.minimum, -sign * np.inf

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return totals

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return self.combine(values - reference, 0)

    def rate(self, pooled: np.ndarray, reference: np.ndarray, total_excess: np.ndarray, sizes: np.ndarray) -> Any:
        return np.divide(pooled - reference, total_excess, out=np.zeros_like(pooled), where=total_excess != 0)


MEAN, ROOT_OF_MEAN, MAXIMUM, MINIMUM = Mean(), RootOfMean(), Extreme(1), Extreme(-1)


class Part(NamedTuple):
    view: str
    reduction: Mean


def describe(views: Views, parts: Sequence[Part], data: Dataset) -> list[np.ndarray]:
    """One (bags, values) array per part."""

    def values_of(seen: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [seen[part.view] for part in parts]

    totals = _reduce(views, values_of, [part.reduction for part in parts], data)
    return [part.reduction.finish(own, data.sizes[:, None]) for part, own in zip(parts, totals, strict=True)]


def shares(
    views: Views, parts: Sequence[Part], data: Dataset, pooled: Sequence[np.ndarray], references: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """For a few rows at a time: their bags, and per part their (rows, values) shares of `pooled` less the reference."""

    def excesses(seen: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        pairs = zip(parts, references, strict=True)
        return [part.reduction.excess(seen[part.view], reference[:, None]) for part, reference in pairs]

    totals = _reduce(views, excesses, [MEAN] * len(parts), data)
    each = zip(parts, pooled, references, totals, strict=True)
    rates = [part.reduction.rate(own, reference, total, data.sizes[:, None]) for part, own, reference, total in each]
    for owners, seen in in_passes(views, data):
        yield owners, [excess.T * rate[owners] for excess, rate in zip(excesses(seen), rates, strict=True)]


def in_passes(views: Views, data: Dataset) -> Iterator[tuple[np.ndarray, Mapping[str, np.ndarray]]]:
    """A few rows at a time: each one's bag, and their views."""
    owners = np.repeat(np.arange(len(data.sizes)), data.sizes)
    for first in range(0, len(owners), _ROWS_PER_PASS):
        rows = slice(first, first + _ROWS_PER_PASS)
        yield owners[rows], views(data.features[rows])


def _reduce(views: Views, values_of: Callable[..., Any], reductions: Sequence[Mean], data: Dataset) -> list[np.ndarray]:
    totals: list[np.ndarray] = []
    for owners, seen in in_passes(views, data):
        pairs = list(zip(reductions, values_of(seen), strict=True))
        totals = totals or [np.full((len(data.sizes), len(values)), own.start) for own, values in pairs]
        bags, starts = slice(owners[0], owners[-1] + 1), np.flatnonzero(np.diff(owners, prepend=-1))
        for total, (own, values) in zip(totals, pairs, strict=True):
            own.combine(total[bags], own.combine.reduceat(values, starts, axis=1).T, out=total[bags])
    return totals
