"""What the base class needs of an estimator's fitted state, which is otherwise the estimator's own affair."""

from __future__ import annotations

from typing import Any, Protocol, Self

import numpy as np

from mi_prob.batch import Dataset, Encoding
from mi_prob.estimators.training import Training
from mi_prob.outcomes.base import Predictive
from mi_prob.posterior import NamedDraws


class Predictor(Protocol):
    def mean(self, data: Dataset) -> np.ndarray:
        """In the form of `Outcome.expectation`: for classes, the log probability of each code."""


class BayesianState(Predictor, Predictive, Protocol):
    """The state of a Bayesian estimator. A point estimate is one draw."""

    @property
    def fit(self) -> Any:
        """What the inference method returned. Its `sampling` says how the draws were made."""

    @property
    def weights(self) -> np.ndarray:
        """Of the training bags."""

    def named_draws(self, encoding: Encoding) -> NamedDraws: ...

    def observed(self, training: Training) -> tuple[str, dict[str, np.ndarray]]:
        """The name of the observed site, and the data that ArviZ shows for it."""

    def log_likelihood(self, data: Dataset, y: np.ndarray) -> np.ndarray:
        """(draws, bags)"""

    def from_prior(self, training: Training, count: int, seed: int) -> Self: ...
