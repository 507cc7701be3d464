"""Notice features that no longer vary together as they did, although each keeps its range, as with another encoder."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mi_prob.batch import Moments, Scaling

_FEWEST_BAGS, _FEWEST_COLUMNS = 20, 4
_MOST_BAGS_FOR_AXES, _MOST_BAGS_FOR_LIMIT, _MOST_AXES = 64, 512, 16
_MARGIN = 1.5
_LEAST_SQUARE_PER_COLUMN = 0.01
"""Columns that depend on each other exactly leave only rounding errors."""


class Pattern(NamedTuple):
    """The principal axes of the training bags' standardised means. The names are part of the saved format."""

    columns: np.ndarray
    centre: np.ndarray
    inverse_scale: np.ndarray
    axes: np.ndarray
    """(axes, columns)"""
    limit: float
    """Of a bag's squared distance from the axes."""
    within: float
    """The standardised variances within a bag, added up."""
    usual_count: float

    @classmethod
    def of(cls, training: Moments, columns: np.ndarray) -> Pattern | None:
        """The limit comes from other bags than the axes do, as new bags will."""
        n_bags = len(training.mean)
        if n_bags < _FEWEST_BAGS or len(columns) < _FEWEST_COLUMNS:
            return None
        for_axes = _spaced(np.arange(0, n_bags, 2), _MOST_BAGS_FOR_AXES)
        for_limit = _spaced(np.delete(np.arange(n_bags), for_axes), _MOST_BAGS_FOR_LIMIT)
        own = Moments(*(part[np.ix_(np.r_[for_axes, for_limit], columns)] for part in training))
        scaling = own.scaling(np.ones(len(own.mean)))
        fitted, held_out = np.split(_standardised(own, scaling), [len(for_axes)])
        n_axes = min(_MOST_AXES, len(fitted) // 3, len(columns) // 2)
        axes = np.linalg.svd(fitted, full_matrices=False)[2][:n_axes].copy()
        high, highest = np.quantile(_residuals(held_out, axes).sum(axis=1), [0.9, 0.99])
        limit = max(_MARGIN**2 * high, highest, _LEAST_SQUARE_PER_COLUMN * len(columns))
        within = own.variance.mean(axis=0) @ scaling.inverse_scale**2
        return cls(columns, *scaling, axes, float(limit), float(within), float(np.median(own.count.max(axis=1))))

    def departures(self, new: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Each bag's distance in multiples of the limit, and what each of `columns` adds to those beyond it."""
        own = Moments(*(part[:, self.columns] for part in new))
        squares = _residuals(_standardised(own, Scaling(self.centre, self.inverse_scale)), self.axes)
        # The mean of a smaller bag is noisier.
        noise = self.within * np.maximum(1 / np.maximum(own.count.max(axis=1), 1) - 1 / self.usual_count, 0)
        distances = np.sqrt(squares.sum(axis=1) / (self.limit + _MARGIN**2 * noise))
        return distances, (distances > 1) @ squares


def _spaced(positions: np.ndarray, most: int) -> np.ndarray:
    return positions[np.linspace(0, len(positions) - 1, min(most, len(positions))).astype(int)]


def _standardised(moments: Moments, scaling: Scaling) -> np.ndarray:
    return scaling.apply(np.where(moments.count > 0, moments.mean, np.nan))


def _residuals(means: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Squared."""
    return (means - means @ axes.T @ axes) ** 2
