"""The negative log-likelihood of the bags' labels, as a function of their (bags, scores) combined scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from mi_prob.outcomes.measured import LEAST_NOISE


@dataclass(frozen=True)
class Loss:
    y: np.ndarray
    """Like the scores."""
    weights: np.ndarray

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """And its gradient."""
        raise NotImplementedError

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        """(bags, scores, scores)"""
        raise NotImplementedError


class OfClasses(Loss):
    """y indicates the class. Two classes have one score, the log-odds of the second."""

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, width = log_probabilities(scores), scores.shape[1]
        truth = self.y if width > 1 else np.hstack([1 - self.y, self.y])
        return -self.weights @ np.sum(truth * log_p, axis=1), self.weights[:, None] * (
            np.exp(log_p[:, -width:]) - self.y
        )

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        p = np.exp(log_probabilities(scores)[:, -scores.shape[1] :])
        return self.weights[:, None, None] * p[..., None] * (np.eye(p.shape[1]) - p[:, None])


class OfValues(Loss):
    """Normal noise, whose size is set to its best."""

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        variance = self._variance(scores)
        return self.weights.sum() * np.log(variance) / 2, self.weights[:, None] * (scores - self.y) / variance

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        return self.weights[:, None, None] / self._variance(scores)

    def _variance(self, scores: np.ndarray) -> float:
        return float(np.average((scores - self.y)[:, 0] ** 2, weights=self.weights)) + LEAST_NOISE**2


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """(bags, codes)"""
    return log_softmax(scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores]), axis=1)
