"""Compare each column's mean and spread in a new bag with their ranges over the training bags."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mi_prob.batch import Moments

# A mean departs by widths of its range, and a spread by a factor.
_CLEAR_GAP, _HUGE_GAP = 0.25, 10.0
_CLEAR_FACTOR, _HUGE_FACTOR = 2.0, 50.0
_STANDARD_ERRORS = 2.0
_BAGS_FOR_A_FULL_RANGE = 30
"""With so many training bags the margins are doubled, and with fewer they grow further."""
_FEWEST_VALUES = 5
"""For a spread, or for a range of spreads. A smaller bag may also lack a feature by chance."""
_RARELY = 0.1


class Ranges(NamedTuple):
    """Each array has an entry per column. The names are part of the saved format."""

    n_bags: int
    lowest_mean: np.ndarray
    highest_mean: np.ndarray
    least_spread: np.ndarray
    most_spread: np.ndarray
    share_lacking: np.ndarray
    """Of the bags, those without any value."""
    share_varying: np.ndarray
    """Of the bags, those that hold anything but the column's usual value. It is small for a word in a text."""
    is_numeric: np.ndarray
    """Not the indicator of a level, which has a warning of its own."""

    @classmethod
    def of(cls, training: Moments, is_numeric: np.ndarray) -> Ranges:
        is_seen, spread = training.count > 0, np.sqrt(training.variance)
        means, has_spread = np.where(is_seen, training.mean, np.nan), training.count >= _FEWEST_VALUES
        least_spread = spread.min(axis=0, initial=np.inf, where=has_spread)
        varies = is_seen & ((training.mean != training.origin()) | (spread > 0))
        return cls(
            n_bags=len(means),
            lowest_mean=np.nan_to_num(np.fmin.reduce(means)),
            highest_mean=np.nan_to_num(np.fmax.reduce(means)),
            least_spread=np.where(has_spread.sum(axis=0) >= _FEWEST_VALUES, least_spread, 0),
            most_spread=spread.max(axis=0),
            share_lacking=1 - is_seen.mean(axis=0),
            share_varying=varies.mean(axis=0),
            is_numeric=is_numeric,
        )

    @property
    def is_used(self) -> np.ndarray:
        """A model ignores a column that never varied in training, or only by rounding."""
        reach = self.highest_mean - self.lowest_mean + self.most_spread
        return reach > 16 * np.finfo(float).eps * np.abs(self.highest_mean)

    @property
    def is_dense(self) -> np.ndarray:
        """A column that most bags hold constant has no usual scale, so no single value of it is a surprise."""
        return self.is_used & self.is_numeric & (self.share_varying > 0.5)

    def clear_departures(self, new: Moments) -> np.ndarray:
        """(bags, columns). Healthy data has a few."""
        is_lacking = (new.count == 0) & (self.share_lacking < _RARELY)
        return self.is_used & (is_lacking | (self.is_numeric & self._beyond(new, _CLEAR_GAP, _CLEAR_FACTOR)))

    def huge_departures(self, new: Moments, n_values: np.ndarray) -> np.ndarray:
        """(bags, columns), given how many values each could have."""
        is_lacking = (new.count == 0) & (self.share_lacking == 0) & (n_values >= _FEWEST_VALUES)
        return (self.is_used & is_lacking) | (self.is_dense & self._beyond(new, _HUGE_GAP, _HUGE_FACTOR))

    def _beyond(self, new: Moments, gaps: float, factor: float) -> np.ndarray:
        doubt, width = 1 + _BAGS_FOR_A_FULL_RANGE / self.n_bags, self.highest_mean - self.lowest_mean
        noise = _STANDARD_ERRORS * self.most_spread / np.sqrt(np.maximum(new.count, 1))
        gap = np.maximum(self.lowest_mean - new.mean, new.mean - self.highest_mean)
        is_apart = (new.count > 0) & (gap > noise + doubt * gaps * (width + noise))
        most_ratio = doubt * factor**2
        is_wider = new.variance > most_ratio * np.maximum(self.most_spread, width) ** 2
        has_spread = (new.count >= _FEWEST_VALUES) & (new.variance > 0)
        return is_apart | is_wider | (has_spread & (most_ratio * new.variance < self.least_spread**2))

    def contrast(self, bag: Moments, column: int) -> str:
        """How one bag departs, in words that follow the column's name."""
        count, mean, variance = (part[0, column] for part in bag)
        lowest, highest = self.lowest_mean[column], self.highest_mean[column]
        least, most, spread = self.least_spread[column], self.most_spread[column], np.sqrt(variance)
        if not count:
            return "is missing"
        if count > 1 and (lowest <= mean <= highest or spread > abs(mean - lowest) + abs(mean - highest) + most):
            return f"has a standard deviation of about {spread:.3g}, against {least:.3g} to {most:.3g} in training"
        return f"is about {mean:.4g}, against {lowest:.4g} to {highest:.4g} in training"
