"""Take the covariates and the groups out of a cohort, and leave rows whose labels may be swapped under the null."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

# A numeric covariate with so few values, each in several bags, may well be a batch's number.
_MOST_LEVELS, _BAGS_PER_LEVEL = 12, 4
_BAGS_PER_CURVE, _BAGS_FOR_JOINT_CURVE, _BAGS_PER_STRATUM = 10, 60, 4


class Covariates(NamedTuple):
    numbers: np.ndarray
    """Standardised, and 0 where missing."""
    levels: np.ndarray
    """The codes of each nominal covariate, and of whether each numeric one is missing."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> Covariates:
        numbers, levels = [], []
        for _, column in table.items():
            few = column.nunique() <= min(_MOST_LEVELS, len(column) / _BAGS_PER_LEVEL)
            if few or column.dtype.kind not in "iuf" or column.nunique() <= 2 or _counts_batches(column):
                levels.append(pd.factorize(column, use_na_sentinel=False)[0])
            else:
                column = column.astype(float)
                numbers.append(((column - column.mean()) / column.std()).fillna(0).to_numpy())
                levels.append(column.isna().to_numpy(int))
        return cls(np.reshape(numbers, (-1, len(table))).T, np.array(levels, int).reshape(-1, len(table)).T)

    def design(self, labels: np.ndarray, n_rows: int) -> np.ndarray:
        """Indicators and straight lines, and curves as far as that many rows can afford them."""
        plain = np.hstack([np.ones((len(labels), 1)), self.numbers, *map(_indicators, self.levels.T)])
        curved = list(self.numbers.T) if n_rows >= _BAGS_PER_CURVE * (self.numbers.shape[1] + 1) else []
        if self.numbers.size and plain.shape[1] > 3 and n_rows >= _BAGS_FOR_JOINT_CURVE:
            # Under a link such as the logit, the label's mean bends with the sum of the covariates' effects.
            curved += list((plain @ np.linalg.lstsq(plain, labels)[0]).T[: max(1, labels.shape[1] - 1)])
        return np.hstack([plain, *map(_curves, curved)])


class Adjusted(NamedTuple):
    """The rows are each group's mean, and then the bags' departures from it where a group's labels differ."""

    rows: sparse.csr_array
    """(rows, bags)"""
    strata: np.ndarray
    """Rows with the same number may swap their labels."""
    basis: np.ndarray
    """Orthonormal columns that span the covariates."""

    @classmethod
    def of(cls, covariates: Covariates, labels: np.ndarray, groups: np.ndarray) -> Adjusted:
        """`groups` are 0, 1, ..., and without any each bag has its own."""
        members = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
        means = sparse.csr_array(sparse.diags_array(1 / np.bincount(groups)) @ members.T)
        differ = np.flatnonzero(_varies_within(labels, groups)[groups].any(axis=1))
        within = sparse.eye_array(len(groups), format="csr")[differ] - members[differ] @ means
        shared = ~_varies_within(covariates.levels, groups).any(axis=0)
        first = np.unique(groups, return_index=True)[1]
        parts = [(means, _crossed(np.zeros(len(first), int), covariates.levels[first][:, shared]))]
        parts += [(within, _crossed(groups[differ], covariates.levels[differ]))] if len(differ) else []
        bases = [
            linalg.orth(np.hstack([_indicators(strata), rows @ covariates.design(labels, len(strata))]), 1e-9)
            for rows, strata in parts
        ]
        strata = np.concatenate([own + k * len(groups) for k, (_, own) in enumerate(parts)])
        return cls(sparse.vstack([rows for rows, _ in parts], "csr"), strata, linalg.block_diag(*bases))

    @property
    def freedom(self) -> int:
        return len(self.basis) - self.basis.shape[1]

    def residuals(self, per_bag: np.ndarray) -> np.ndarray:
        return self.without_covariates(self.rows @ (per_bag - per_bag.mean(axis=0)))

    def without_covariates(self, per_row: np.ndarray) -> np.ndarray:
        return per_row - self.basis @ (self.basis.T @ per_row)

    def shuffles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, rows): orders of the rows that keep each in its stratum."""
        orders = np.empty((count, len(self.strata)), int)
        orders[:, np.argsort(self.strata)] = np.argsort(self.strata + rng.random(orders.shape), axis=1)
        return orders

    def uncorrelated(self, residuals: np.ndarray) -> np.ndarray:
        """The same sums of products from `freedom` rows (Theil 1965).

        Residuals add up to 0 in each stratum, so in a cross-validation the training rows would give the others away.
        """
        dropped = linalg.qr(self.basis.T, mode="r", pivoting=True)[1][: self.basis.shape[1]]
        left, lengths, right = np.linalg.svd(self.basis[dropped])
        correction = self.basis @ (right.T / (1 + lengths)) @ (left.T @ residuals[dropped])
        return np.delete(residuals - correction, dropped, axis=0)


def _counts_batches(column: pd.Series) -> bool:
    """Whether it runs through 0 or 1, 2, 3, ... with two bags or more for each number."""
    values = np.sort(column.dropna().unique())
    return 2 * len(values) <= len(column) and any(np.array_equal(values, np.arange(len(values)) + k) for k in (0, 1))


def size_classes(groups: np.ndarray) -> np.ndarray:
    """Of each bag's group: 1, 2, 3, 4 or 5, 6 to 8 bags, and so on."""
    return np.round(np.log(np.bincount(groups)) / np.log(1.55)).astype(int)[groups]


def _indicators(codes: np.ndarray) -> np.ndarray:
    return (codes[:, None] == np.unique(codes)).astype(float)


def _curves(values: np.ndarray) -> np.ndarray:
    """With a straight line, these make a quadratic spline with a knot at the median."""
    centred = (values - np.median(values)) / (values.std() or 1)
    return np.c_[np.minimum(centred, 0), np.maximum(centred, 0)] ** 2


def _varies_within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(groups, columns)"""
    return pd.DataFrame(values).groupby(groups).nunique().to_numpy().reshape(groups.max() + 1, -1) > 1


def _crossed(strata: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Split the strata by the nominal covariates, those with most levels first, for as long as they stay large."""
    for codes in sorted(levels.T, key=lambda own: -len(np.unique(own))):
        finer = np.unique(np.c_[strata, codes], axis=0, return_inverse=True)[1].ravel()
        if not strata.any() or finer.max() < len(strata) / _BAGS_PER_STRATUM:
            strata = finer
    return strata
