"""The deviance of predicted counts. The truth is (bags, 2): the count, and its exposure or number of trials."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div
from sklearn.base import BaseEstimator

from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics
from mi_prob.outcomes.metrics.scales import OF_SQUARES, Gain, Loss, Scale


def poisson_deviances(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return 2 * kl_div(truth[:, 0], predicted)


def binomial_deviances(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    successes, trials = truth.T
    return 2 * (kl_div(successes, predicted) + kl_div(trials - successes, trials - predicted))


@dataclass(frozen=True)
class CountMetrics(Metrics):
    deviances: Callable[[np.ndarray, np.ndarray], np.ndarray]
    read_truth: Callable[[ArrayLike, Bags], np.ndarray]
    """From a user's counts, and the bags that know their sizes."""

    figures = ("deviance", "d2", "rmse", "mae")
    kind = "counts"
    baseline_name = "overall rate"

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        errors = tested.predicted - truth[:, 0]
        return {
            "deviance": float(self.deviances(tested.predicted, truth).mean()),
            "d2": self._explained(tested.predicted, truth),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        return {"deviance": Loss(), "d2": Gain(), "rmse": OF_SQUARES, "mae": Loss()}

    def read(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        return self.read_truth(y, bags)

    def as_columns(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, np.ndarray]:
        return super().as_columns(tested, truth[:, 0].astype(int))

    def score(self, model: BaseEstimator, bags: Bags, y: ArrayLike, weights: np.ndarray | None) -> float:
        return self._explained(model.predict(bags), self.read_truth(y, bags), weights)

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        return self.tested(test_truth[:, 1] * np.divide(*training_truth.sum(axis=0)))

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[BaseEstimator, np.ndarray]:
        return super().replay(tested, truth[:, 0])

    def _explained(self, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> float:
        """The share of the deviance of one rate for all bags."""
        at_one_rate = truth[:, 1] * np.divide(*np.average(truth, axis=0, weights=weights))
        own, plain = (np.average(self.deviances(each, truth), weights=weights) for each in (predicted, at_one_rate))
        return float(1 - own / plain) if plain > 1e-12 else np.nan
