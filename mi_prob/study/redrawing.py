"""How the labels' residuals might as well have fallen, if the instances say nothing beyond the covariates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_prob.study.covariates import normal_scores
from mi_prob.study.selection import select_terms

_ROWS_PER_SET, _LEAST_SHARE_EXPLAINED = 5, 0.15
_LEAST_FREEDOM_OF_A_ROW, _LEVEL_FOR_SPREAD, _NEWTON_STEPS = 0.05, 0.01, 8
_FEWEST_ROWS_TO_FLIP = 20
# Sets and spreads that were fitted to the labels gave levels of up to 6.5% for 5% in simulations.
_MARGIN_IF_FITTED = 1.3


class Swaps(NamedTuple):
    """One value per row."""

    sets: np.ndarray
    """Rows with the same number may swap."""
    spreads: np.ndarray
    """A residual is scaled from the spread of the row that it leaves to that of the row where it arrives."""
    margin: float
    """By which a p-value is raised."""

    @classmethod
    def of(cls, strata: np.ndarray, sets: np.ndarray, spreads: np.ndarray) -> Swaps:
        is_fitted = len(np.unique(sets)) > len(np.unique(strata)) or np.ptp(spreads) > 0
        return cls(sets, spreads, _MARGIN_IF_FITTED if is_fitted else 1.0)

    def redrawn(self, residuals: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """From (rows, columns) to (columns, rows, count)."""
        orders = np.empty((count, len(self.sets)), int)
        orders[:, np.argsort(self.sets)] = np.argsort(self.sets + rng.random(orders.shape), axis=1)
        spreads = self.spreads[:, None]
        return (residuals / spreads).T[:, orders.T] * spreads


class Flips(NamedTuple):
    """Each residual stays in its row and gets a random sign, which needs no model of their spreads."""

    leverages: np.ndarray
    margin: float = 1.0

    @staticmethod
    def suit(residuals: np.ndarray) -> bool:
        """Not if a few outweigh all others, as in a rare class: their signs could never give a small p-value."""
        squares = np.sum(residuals**2, axis=1)
        return squares.sum() ** 2 >= _FEWEST_ROWS_TO_FLIP * np.sum(squares**2)

    def redrawn(self, residuals: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """From (rows, columns) to (columns, rows, count)."""
        unshrunk = residuals.T / np.sqrt(np.maximum(1 - self.leverages, _LEAST_FREEDOM_OF_A_ROW))
        return unshrunk[..., None] * rng.choice([-1.0, 1.0], (len(residuals), count))


def alike_in_mean(strata: np.ndarray, fitted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Split the strata into small sets by the labels' fitted departures from their stratum's mean, if those are large.

    For classes, counts and times, the whole distribution of a residual depends on its fitted value.
    """
    explained = np.sum(fitted**2)
    if explained <= _LEAST_SHARE_EXPLAINED * (explained + np.sum(residuals**2)):
        return strata
    axis = np.linalg.svd(fitted, full_matrices=False)[2][0]
    along = fitted @ axis * np.sign(axis[np.argmax(np.abs(axis).round(9))])
    ranks = pd.Series(along.round(9)).groupby(strata).rank(method="first").to_numpy(int) - 1
    counts = np.bincount(strata)[strata]
    places = ranks * np.maximum(counts // _ROWS_PER_SET, 1) // counts
    return pd.factorize(strata * len(strata) + places)[0]


def fitted_spreads(residuals: np.ndarray, leverages: np.ndarray, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A log-linear regression of the residuals' sizes, on such curves in `numbers` and such indicators as they need."""
    is_free = 1 - leverages > _LEAST_FREEDOM_OF_A_ROW
    sizes = np.linalg.norm(residuals[is_free], axis=1) / np.sqrt(1 - leverages[is_free])
    if not np.any(sizes > 1e-7):
        return np.ones(len(residuals))
    sizes /= sizes.mean()
    scores = [normal_scores(own) for own in numbers.T]
    curves = [curve for own in scores for curve in (own, np.abs(own), np.maximum(own, 0), np.minimum(own, 0))]

    def centred(values: np.ndarray) -> np.ndarray:
        return values[is_free] - values[is_free].mean(axis=0)

    # The root keeps one wild residual from choosing a term.
    roots = np.sqrt(sizes)[:, None]
    terms = [own[:, None] for own in (*curves, *levels.T)]
    if not (chosen := select_terms(terms, [roots - roots.mean()], centred, len(sizes) - 1, _LEVEL_FOR_SPREAD)):
        return np.ones(len(residuals))
    design = np.column_stack([np.ones(len(residuals)), *chosen])
    free = design[is_free]
    coef = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        means = np.exp(free @ coef)
        step = np.linalg.solve(free.T * means @ free + np.eye(len(coef)), free.T @ (sizes - means) - coef)
        coef += step / max(1, np.abs(free @ step).max())
    return np.exp(design @ coef)
