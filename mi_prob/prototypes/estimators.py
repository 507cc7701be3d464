"""A linear model on each bag's closeness to the training instances, for classes and for measured labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mi_prob import models
from mi_prob._support.progress import Report
from mi_prob.batch.dataset import Fold
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.labels import LabelClassifier
from mi_prob.estimators.linear import LinearProblem
from mi_prob.estimators.logistic import LogisticProblem
from mi_prob.estimators.regression import RegressionProblem, least_squares_starts
from mi_prob.estimators.regressor import LabelRegressor
from mi_prob.estimators.training import Training
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.models.distributions import Ridge
from mi_prob.models.regression import check_noise
from mi_prob.prototypes import evidence
from mi_prob.prototypes.base import PrototypeModel


class MIPrototypes(PrototypeModel, LabelClassifier):
    """The model to try first: logistic regression on how close a bag comes to each training instance.

    A bag's closeness to a prototype c is the maximum or the mean of exp(−gamma·‖x − c‖²) over its instances. The
    coefficients have a normal prior, and the Laplace evidence of the training labels chooses all three settings. It
    takes any number of classes. Describing a bag by closeness to instances comes from MILES (Chen, Bi and Wang 2006).

    Parameters
    ----------
    pooling : "max", "mean", "both" or "auto"
    gamma : a number or "auto"; two typical instances are 1 apart
    prior_scale : a number or "auto"; the prior's standard deviation of a typical bag's log-odds
    max_prototypes : beyond this many distinct instances, the prototypes are a sample
    inference, class_weight, pos_label, max_iter, tol : as in `MILogistic`
    random_state : seeds any sample of prototypes or bags, and any draws

    Attributes
    ----------
    prototypes_ : (prototypes, encoded features), in the features' own units
    prototype_bags_, prototype_rows_ : the id of each one's training bag, and its position there
    pooling_, gamma_, prior_scale_, log_evidence_ : the settings, and their evidence
    params_, idata_ : "coef" refers to the principal axes of the closeness; `summary` has it per prototype
    covariate_coef_, covariate_mean_, classes_, pos_label_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MIPrototypes().fit(bags, y)
    >>> model.summary().columns.tolist(), len(model.prototypes_)
    (['row', 'effect', 'importance'], 476)
    """

    _scales = tuple(2.0**power for power in range(-1, 7))
    _evidence = staticmethod(evidence.of_classes)

    def __init__(
        self,
        pooling: str = "auto",
        *,
        gamma: float | str = "auto",
        prior_scale: float | str = "auto",
        max_prototypes: int = 1500,
        inference: Any = "map",
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 3000,
        tol: float = 1e-8,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.gamma = gamma
        self.prior_scale = prior_scale
        self.max_prototypes = max_prototypes
        self.inference = inference
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _linear(self, training: Training, scale: float, hyper: Params, settings: Params) -> LinearProblem:
        hyper = hyper | {"pooling": models.geometric, "prior": Ridge(0.5 / scale**2)}
        return LogisticProblem.of(len(training.classes), hyper, **settings)


class MIPrototypesRegressor(PrototypeModel, LabelRegressor):
    """`MIPrototypes` for a measured label: ridge regression on a bag's closeness to each training instance.

    Parameters
    ----------
    noise : "normal" or "student_t"; the settings are always chosen as for normal noise
    prior_scale : a number or "auto"; the prior's standard deviation of a typical bag's value, over the noise's
    pooling, gamma, max_prototypes, inference, max_iter, tol, random_state : as in `MIPrototypes`

    Attributes
    ----------
    noise_scale_ : as in `MIRegression`; the others are as in `MIPrototypes`
    """

    _scales = tuple(2.0 ** (power / 2) for power in range(-4, 17))
    _evidence = staticmethod(evidence.of_values)
    _uncertainty: np.ndarray

    def __init__(
        self,
        pooling: str = "auto",
        *,
        noise: str = "normal",
        gamma: float | str = "auto",
        prior_scale: float | str = "auto",
        max_prototypes: int = 1500,
        inference: Any = "map",
        max_iter: int = 10_000,
        tol: float = 1e-7,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.noise = noise
        self.gamma = gamma
        self.prior_scale = prior_scale
        self.max_prototypes = max_prototypes
        self.inference = inference
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _linear(self, training: Training, scale: float, hyper: Params, settings: Params) -> LinearProblem:
        hyper = hyper | {"noise": check_noise(self.noise), "prior": Ridge(scale**-2.0)}
        return RegressionProblem(models.regression, hyper, n_classes=None, **settings)

    def _starts(self, problem: Problem, training: Training, folds: Sequence[Fold]) -> list[Params]:
        return least_squares_starts(problem, training, folds)

    def _publish(self) -> None:
        super()._publish()
        self.noise_scale_ = float(self.params_["noise_scale"])

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        [outcome], weights = super()._fit_outcomes(training, folds, report), folds[0].weights
        problem, _, chosen = outcome.state
        # The axes are uncorrelated in training, so each coefficient's variance, over the noise's, is its own.
        precision = chosen["prior_scale_"] ** -2 + weights.sum() * problem.embedding.variances
        chosen["_uncertainty"] = np.append(1 / precision, 1 / weights.sum())
        return [outcome]

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): the equal-tailed interval of a new measurement of y, noise included.

        A point estimate widens the noise's interval by the coefficients' uncertainty, as for normal noise.
        """
        ends = super().predict_interval(bags, prob)
        if self._posterior is not None:
            return ends
        rows, middle = self._state.problem.prepare(self._dataset(bags)).features, ends.mean(axis=1, keepdims=True)
        return middle + (ends - middle) * np.sqrt(1 + rows**2 @ self._uncertainty[:-1] + self._uncertainty[-1])[:, None]
