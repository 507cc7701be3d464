"""Per-bag statistics, and from them the standardisation of any weighting of the bags."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mi_prob.bags.stored import blocks

_BLOCK_CELLS = 2**17
# Sums of squares must stay finite.
_LARGEST_SINGLE = 1e15


class Scaling(NamedTuple):
    """Each column's mean and the inverse of its standard deviation, which is 0 if the column never varies."""

    mean: np.ndarray
    inverse_scale: np.ndarray

    def apply(self, matrix: np.ndarray, dtype: Any = float) -> np.ndarray:
        """A standardised copy, with a missing value at the mean. Float32 is for large data, where it saves time."""
        working = np.promote_types(matrix.dtype, dtype)
        values = matrix - self.mean.astype(working, copy=False)
        values *= self.inverse_scale.astype(working, copy=False)
        values[np.isnan(values)] = 0
        if dtype == np.float32:
            np.clip(values, -_LARGEST_SINGLE, _LARGEST_SINGLE, out=values)
        return values.astype(dtype, copy=False)


class Moments(NamedTuple):
    """(bags, columns) arrays over the values that are not missing. Without any, the mean and variance are 0."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    variance: np.ndarray
    """The mean squared deviation within the bag; exactly 0 if all its values are equal."""

    @classmethod
    def of(cls, matrix: np.ndarray, sizes: np.ndarray, precision: np.ndarray | None = None) -> Moments:
        """With `precision`, each value counts that many times."""
        from scipy import sparse  # Reading bags does not need it.

        moments = cls(*np.zeros((3, len(sizes), matrix.shape[1])))
        for bags, rows in blocks(sizes, _BLOCK_CELLS // max(matrix.shape[1], 1)):
            counts, values = sizes[bags], matrix[rows]
            if len(counts) == 1 and precision is None:
                moments.count[bags], moments.mean[bags], moments.variance[bags] = _of_one_bag(values)
                continue
            values = values.astype(float)
            starts, missing = np.cumsum(counts) - counts, np.isnan(values)
            is_plain = precision is None and not missing.any()
            # Measured from one of its own values, a constant bag is exactly zero and a feature near 1e9 cannot cancel.
            anchor = values[starts] if is_plain else np.nan_to_num(np.fmin.reduceat(values, starts))
            weight = None if is_plain else np.where(missing, 0, 1.0 if precision is None else precision[rows])
            # A sparse product adds up rows several times faster than reduceat does.
            members = sparse.csr_array((np.ones(len(values)), np.arange(len(values)), np.append(starts, len(values))))
            count = counts[:, None] if weight is None else members @ weight
            divisor = np.where(count > 0, count, 1)
            values -= np.repeat(anchor, counts, axis=0)
            if weight is not None:
                values[missing] = 0
            mean = members @ (values if weight is None else values * weight) / divisor
            values -= np.repeat(mean, counts, axis=0)
            values *= values
            moments.count[bags], moments.mean[bags] = count, anchor + mean
            moments.variance[bags] = members @ (values if weight is None else values * weight) / divisor
        return moments

    def origin(self) -> np.ndarray:
        """A point near the data to measure from. A median, so that one wild bag costs the others no precision."""
        ordered = np.sort(np.where(self.count > 0, self.mean, np.nan), axis=0)
        return np.nan_to_num(np.take_along_axis(ordered, (self.count > 0).sum(axis=0, keepdims=True) // 2, axis=0)[0])

    def scaling(self, weights: np.ndarray) -> Scaling:
        """Every bag counts `weights` times whatever its size, and the variance divides by their sum less 1."""
        if not self.mean.shape[1]:
            return Scaling(np.zeros(0), np.zeros(0))
        used = np.flatnonzero(weights > 0)
        own, observed, gaps = weights[used], self.count[used] > 0, self.mean[used]
        is_complete = observed.all()

        def summed(values: np.ndarray) -> np.ndarray:
            return own @ (values if is_complete else np.where(observed, values, 0))

        total = np.full(gaps.shape[1], own.sum()) if is_complete else own @ observed
        anchor = gaps[0].copy() if is_complete else gaps[observed.argmax(axis=0), np.arange(len(total))]
        divisor = np.where(total > 0, total, 1)
        gaps -= anchor
        shift = summed(gaps) / divisor
        gaps -= shift
        mean, squares = anchor + shift, summed(np.square(gaps, out=gaps)) + own @ self.variance[used]
        deviation = np.sqrt(squares / np.where(total < 2, divisor, total - 1))
        # Differences in the last bits, as between 0.3 and 0.1 + 0.2, are rounding; scaling would blow them up.
        varies = deviation > 4 * np.finfo(float).eps * np.abs(mean)
        return Scaling(mean, np.divide(1, deviation, out=np.zeros_like(deviation), where=varies))


def _of_one_bag(bag: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """A few rows at a time, since a bag may be large. Measured from its own value, the squares hardly cancel."""
    anchor = bag[0] if not np.isnan(bag[0]).any() else np.nan_to_num(np.fmin.reduce(bag))
    count, total, squares = np.full(bag.shape[1], float(len(bag))), np.zeros(bag.shape[1]), np.zeros(bag.shape[1])
    step = max(1, _BLOCK_CELLS // 4 // max(bag.shape[1], 1))
    for first in range(0, len(bag), step):
        gaps = np.subtract(bag[first : first + step], anchor, dtype=float)
        if np.isnan(own := gaps.sum(axis=0)).any():
            count -= (missing := np.isnan(gaps)).sum(axis=0)
            gaps[missing] = 0
            own = gaps.sum(axis=0)
        total += own
        squares += np.einsum("ij,ij->j", gaps, gaps)
    shift = total / np.maximum(count, 1)
    return count, anchor + shift, np.maximum(squares / np.maximum(count, 1) - shift**2, 0)
