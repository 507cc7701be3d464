"""The negative log-likelihood of the bags' labels, as a function of their (bags, scores) combined scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from mi_prob.outcomes.measured import LEAST_NOISE

NO_SITES = np.zeros(0)
# Jeffreys' half a bag of each class. Without it, classes that never overlap would leave a regression no curvature.
_PSEUDO_BAGS = 0.5


class Slopes(NamedTuple):
    value: float
    of_scores: np.ndarray
    of_sites: np.ndarray = NO_SITES


@dataclass(frozen=True)
class Loss:
    """`sites` are the likelihood's own parameters, such as cutpoints, as one vector without bounds."""

    y: np.ndarray
    weights: np.ndarray

    @property
    def n_sites(self) -> int:
        return 0

    def __call__(self, scores: np.ndarray, sites: np.ndarray) -> Slopes:
        raise NotImplementedError

    def curvature(self, design: np.ndarray, coef: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """In the coefficients and then the sites, where the scores are `design @ coef`."""
        raise NotImplementedError

    def residuals(self, scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Like the scores: the slope of each bag's own log-likelihood."""
        return -self(scores, sites).of_scores / self.weights[:, None]

    def dispersion(self, scores: np.ndarray, sites: np.ndarray) -> float:
        """How many times more the labels vary around these scores than the likelihood allows; at least 1."""
        return 1.0

    def times(self, factor: float) -> Self:
        """As if each bag counted for so much."""
        return replace(self, weights=self.weights * factor)

    def with_finite_optimum(self) -> Self:
        return self


class OfClasses(Loss):
    """y indicates the class. Two classes have one score, the log-odds of the second."""

    def __call__(self, scores: np.ndarray, sites: np.ndarray) -> Slopes:
        log_p = log_probabilities(scores)
        width = scores.shape[1]
        truth = self.y if width > 1 else np.hstack([1 - self.y, self.y])
        gradient = self.weights[:, None] * (np.exp(log_p[:, -width:]) - self.y)
        return Slopes(-self.weights @ np.sum(truth * log_p, axis=1), gradient)

    def curvature(self, design: np.ndarray, coef: np.ndarray, sites: np.ndarray) -> np.ndarray:
        p = np.exp(log_probabilities(design @ coef)[:, -design.shape[1] :])
        return sum_of_squares(design, self.weights[:, None, None] * p[..., None] * (np.eye(p.shape[1]) - p[:, None]))

    def with_finite_optimum(self) -> Self:
        count = self.weights.sum()
        n_classes = max(2, self.y.shape[1])
        return replace(self, y=(count * self.y + _PSEUDO_BAGS) / (count + n_classes * _PSEUDO_BAGS))


class OfValues(Loss):
    """Normal noise, whose size is set to its best."""

    def __call__(self, scores: np.ndarray, sites: np.ndarray) -> Slopes:
        variance = self._variance(scores)
        return Slopes(self.weights.sum() * np.log(variance) / 2, self.weights[:, None] * (scores - self.y) / variance)

    def curvature(self, design: np.ndarray, coef: np.ndarray, sites: np.ndarray) -> np.ndarray:
        return sum_of_squares(design, self.weights[:, None, None] / self._variance(design @ coef))

    def _variance(self, scores: np.ndarray) -> float:
        return float(np.average((scores - self.y)[:, 0] ** 2, weights=self.weights)) + LEAST_NOISE**2


def sum_of_squares(design: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """From each bag's (scores, scores) curvature to that of all bags in the coefficients."""
    flat = design.reshape(-1, design.shape[2])
    return flat.T @ (curvatures @ design).reshape(flat.shape)


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """(bags, codes)"""
    return log_softmax(scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores]), axis=1)


def log_odds_against_rest(scores: np.ndarray) -> np.ndarray:
    """(bags, codes)"""
    log_p = log_probabilities(scores)
    is_own = np.eye(log_p.shape[1], dtype=bool)
    return log_p - logsumexp(np.where(is_own, -np.inf, log_p[:, None]), axis=2)
