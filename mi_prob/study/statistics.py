"""Score statistics of the labels' residuals against descriptions of the bags, and how to judge many of them at once."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from mi_prob.descriptors.regressions import principal_components

# In units of the mean eigenvalue. A weak ridge finds a signal in the small components, and a strong one in the large.
_RIDGES = np.array([0.1, 1.0, 100.0])
_MOST_COMPONENTS = 200


class Statistic(Protocol):
    """Each is divided by what it would be if the rows were unrelated, so that unequal variances do not inflate it."""

    @property
    def rows(self) -> np.ndarray:
        """The description, or as much of it as counts."""

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        """From (columns, rows, replicates) to (variants, replicates)."""


class Spread(NamedTuple):
    """Many of a description's columns each matter a little. This is a variance-component test, as in SKAT."""

    components: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Spread":
        components, variances = principal_components(rows)
        return cls(components[:, -_MOST_COMPONENTS:], variances[-_MOST_COMPONENTS:] / np.sum(variances / len(rows)))

    @property
    def rows(self) -> np.ndarray:
        return self.components * np.sqrt(self.variances)

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        shrunk = self.variances / (self.variances + _RIDGES[:, None])
        together = shrunk @ np.sum((self.components.T @ residuals) ** 2, axis=0)
        return together / (shrunk @ self.components.T**2 @ np.sum(residuals**2, axis=0) + 1e-300)


class Single(NamedTuple):
    """Just one column matters."""

    rows: np.ndarray

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        together = np.sum((self.rows.T @ residuals) ** 2, axis=0)
        return np.max(together / (self.rows.T**2 @ np.sum(residuals**2, axis=0) + 1e-12), axis=0, keepdims=True)


def log_tails(values: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """For (statistics, replicates): each value's log upper tail under a gamma law with its row's three moments.

    Those are of `like`, if it is given.

    This only puts the statistics on one scale, without the ties of ranks. It treats all replicates alike, the observed
    one too, so a permutation test of the result holds whether or not the law fits.
    """
    like = values if like is None else like
    mean, spread = like.mean(axis=1, keepdims=True), like.std(axis=1, keepdims=True)
    varies = spread > 1e-9 * np.abs(like).max(axis=1, keepdims=True)
    z, usual = (np.divide(own - mean, spread, out=np.zeros_like(own), where=varies) for own in (values, like))
    shape = 4 / np.maximum(np.mean(usual**3, axis=1, keepdims=True), 0.05) ** 2
    # Wilson and Hilferty's cube root, whose logarithm does not underflow.
    return special.log_ndtr(-(np.cbrt(1 + z / np.sqrt(shape)) - 1 + 1 / (9 * shape)) * 3 * np.sqrt(shape))


def evidence(log_p: np.ndarray) -> np.ndarray:
    """Per replicate, the logarithm of the mean of 1/p, which the best statistic leads."""
    return special.logsumexp(-log_p, axis=0) - np.log(len(log_p))


def p_value(replicates: np.ndarray, margin: float = 1.0) -> float:
    """The observed one is first, and counts among them. Each other that reaches it counts `margin` times."""
    # Rounding must not break a tie with it.
    reached = np.sum(replicates[1:] >= replicates[0] - 1e-8)
    return float(min(1, (1 + margin * reached) / len(replicates)))
