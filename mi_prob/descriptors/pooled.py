"""Pool values of instances into a description of their bag, and share that description out among them again.

Both go a few rows at a time, also within a bag, since an instance may have thousands of values.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mi_prob.batch import Dataset

_ROWS_PER_PASS = 256
_FEWEST_FOR_A_LOOP = 100

Measure = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""From some rows of features to (values, rows) arrays by name."""


class Reduction:
    """From the values of a bag's instances to one value, and back to each instance's part in it."""

    combine: np.ufunc = np.add
    start = 0.0

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The pooled values, from the combined ones. It may overwrite those."""
        raise NotImplementedError

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """What each instance has beyond a pooled value."""
        raise NotImplementedError

    def rate(self, pooled: np.ndarray, reference: np.ndarray, excess: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """What a unit of an instance's excess adds to the pooled value. `excess` is the whole bag's."""
        raise NotImplementedError


class Mean(Reduction):
    """Each instance has its part in a departure from the reference."""

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.divide(totals, sizes, out=totals)

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return values - reference

    def rate(self, pooled: np.ndarray, reference: np.ndarray, excess: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.ones_like(pooled) / sizes


class RootOfMean(Reduction):
    """The root steadies the variance of a share, as it does that of a count."""

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.sqrt(totals / sizes)

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return values - reference**2

    def rate(self, pooled: np.ndarray, reference: np.ndarray, excess: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return 1 / (sizes * (pooled + reference) + 1e-300)


class Extreme(Reduction):
    """The instances beyond the reference share the departure. If there are none, it is no one instance's doing."""

    def __init__(self, combine: np.ufunc, start: float) -> None:
        self.combine = combine
        self.start = start

    def finish(self, totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return totals

    def excess(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return self.combine(values - reference, 0)

    def rate(self, pooled: np.ndarray, reference: np.ndarray, excess: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.divide(pooled - reference, excess, out=np.zeros_like(pooled), where=excess != 0)


MEAN = Mean()
ROOT_OF_MEAN = RootOfMean()
MAXIMUM = Extreme(np.maximum, -np.inf)
MINIMUM = Extreme(np.minimum, np.inf)


class Part(NamedTuple):
    """Some columns of a description."""

    feature: str
    """The name of one of a `Measure`'s arrays."""
    reduction: Reduction


def pool(
    values_of: Callable[[np.ndarray], Iterable[np.ndarray]],
    reductions: Sequence[Reduction],
    data: Dataset,
    rows_per_pass: int = _ROWS_PER_PASS,
) -> list[np.ndarray]:
    """One (bags, values) array per reduction.

    `values_of` gives a (values, rows) array for each. They are used in turn, so it may write each over the last.
    """
    totals = _totals(values_of, reductions, data, rows_per_pass)
    return [reduction.finish(total, data.sizes[:, None]) for reduction, total in zip(reductions, totals, strict=True)]


def describe(measure: Measure, parts: Sequence[Part], data: Dataset) -> list[np.ndarray]:
    """One (bags, values) array per part. A part that is repeated is pooled once."""
    distinct = list(dict.fromkeys(parts))

    def values_of(features: np.ndarray) -> list[np.ndarray]:
        measured = measure(features)
        return [measured[part.feature] for part in distinct]

    found = pool(values_of, [part.reduction for part in distinct], data)
    return [found[distinct.index(part)] for part in parts]


def shares(
    measure: Measure,
    parts: Sequence[Part],
    data: Dataset,
    pooled: Sequence[np.ndarray],
    references: Sequence[np.ndarray],
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """For a few rows at a time: their bags, and per part their (rows, values) shares of `pooled` less the reference."""

    def excesses(features: np.ndarray) -> list[np.ndarray]:
        measured = measure(features)
        pairs = zip(parts, references, strict=True)
        return [part.reduction.excess(measured[part.feature], reference[:, None]) for part, reference in pairs]

    totals = _totals(excesses, [MEAN] * len(parts), data, _ROWS_PER_PASS)
    each = zip(parts, pooled, references, totals, strict=True)
    rates = [part.reduction.rate(own, reference, total, data.sizes[:, None]) for part, own, reference, total in each]
    for owners, features in _in_passes(data, _ROWS_PER_PASS):
        yield owners, [excess.T * rate[owners] for excess, rate in zip(excesses(features), rates, strict=True)]


def _in_passes(data: Dataset, rows_per_pass: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few rows at a time: each one's bag, and their features."""
    owners = np.repeat(np.arange(len(data.sizes)), data.sizes)
    for first in range(0, len(owners), rows_per_pass):
        rows = slice(first, first + rows_per_pass)
        yield owners[rows], data.features[rows]


def _totals(
    values_of: Callable[[np.ndarray], Iterable[np.ndarray]],
    reductions: Sequence[Reduction],
    data: Dataset,
    rows_per_pass: int,
) -> list[np.ndarray]:
    totals: list[np.ndarray] = []
    for owners, features in _in_passes(data, rows_per_pass):
        bags = slice(owners[0], owners[-1] + 1)
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        for k, (reduction, values) in enumerate(zip(reductions, values_of(features), strict=True)):
            if k == len(totals):
                totals.append(np.full((len(data.sizes), len(values)), reduction.start))
            of_pass = _of_runs(reduction.combine, values, starts)
            reduction.combine(totals[k][bags], of_pass, out=totals[k][bags])
    return totals


def _of_runs(combine: np.ufunc, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(runs, values). `reduceat` is slow across the order in memory."""
    if values.strides[0] >= values.strides[1] or len(values) < _FEWEST_FOR_A_LOOP:
        return combine.reduceat(values, starts, axis=1).T
    return np.array([combine.reduce(values.T[start:stop]) for start, stop in pairwise([*starts, values.shape[1]])])
