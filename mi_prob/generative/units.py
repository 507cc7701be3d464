"""The independent units of the training data: bags, or groups of related bags."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True)
class Units:
    """The training bags that have a weight, and what is held out at a time: a whole group, or else one bag."""

    used: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    repeats: np.ndarray
    """How many independent copies each bag stands for. A class's smallest weight counts once, even if it is above 1."""
    unit_of: np.ndarray
    are_groups: bool

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> Units:
        used = np.flatnonzero(weights > 0)
        y, weights = y[used], weights[used]
        unit_of = np.arange(len(used)) if groups is None else pd.factorize(groups[used], use_na_sentinel=False)[0]
        smallest = np.array([max(1, weights[y == code].min()) for code in range(y.max() + 1)])
        are_groups = unit_of.max() + 1 < len(used)
        return cls(used, y, weights, np.maximum(weights / smallest[y], 1), unit_of, are_groups)

    def totals(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(units, ...): weighted sums of the bags' values."""
        members = sparse.csr_array((weights, (self.unit_of, np.arange(len(weights)))))
        return (members @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def count(self, code: int) -> int:
        """How many units have bags of this class."""
        return len(np.unique(self.unit_of[self.y == code]))

    @property
    def held_out_weights(self) -> np.ndarray:
        """What each bag loses when its unit is held out."""
        return self.weights if self.are_groups else self.weights / self.repeats

    def as_evidence(self, importance: np.ndarray) -> np.ndarray:
        """Weights in these proportions that add up to the number of independent bags.

        A class with a single unit cannot be fitted without it, so its bags get none.
        """
        sizes = self.totals(np.ones(len(self.y)), self.weights)
        count = sizes.sum() ** 2 / np.sum(sizes**2) if self.are_groups else self.repeats.sum()
        has_others = np.array([self.count(code) > 1 for code in range(self.y.max() + 1)])
        return importance * count / importance.sum() * has_others[self.y]
