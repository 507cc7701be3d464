"""A linear model on each bag's closeness to the training instances, for classes and for measured labels."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from mi_prob.batch import Dataset
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.regression_problem import RegressionProblem
from mi_prob.models import geometric
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import Priors
from mi_prob.models.scores.polynomial import Linear
from mi_prob.outcomes import Measured, Outcome
from mi_prob.prototypes import evidence
from mi_prob.prototypes.base import PrototypeModel


@dataclass(eq=False, repr=False)
class MIPrototypes(PrototypeModel, ClassifierMixin, BaseEstimator):
    """Logistic regression on how close a bag comes to each training instance.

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
    (['row', 'effect', 'sd', 'lower', 'upper', 'importance'], 476)
    """

    pooling: str = "auto"
    _: KW_ONLY
    gamma: float | str = "auto"
    prior_scale: float | str = "auto"
    max_prototypes: int = 1500
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 3000
    tol: float = 1e-8
    random_state: Any = 0

    _scales = tuple(2.0**power for power in range(-1, 7))
    _evidence = staticmethod(evidence.of_classes)

    def _linear(self, outcome: Outcome, scale: float) -> LinearProblem:
        return LinearProblem.of(outcome, geometric, Priors(Ridge(0.5 / scale**2)), Linear())


@dataclass(eq=False, repr=False)
class MIPrototypesRegressor(PrototypeModel, RegressorMixin, BaseEstimator):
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

    pooling: str = "auto"
    _: KW_ONLY
    noise: str = "normal"
    gamma: float | str = "auto"
    prior_scale: float | str = "auto"
    max_prototypes: int = 1500
    inference: Any = "map"
    max_iter: int = 10_000
    tol: float = 1e-7
    random_state: Any = 0

    _scales = tuple(2.0 ** (power / 2) for power in range(-4, 17))
    _evidence = staticmethod(evidence.of_values)

    def _kind_of_label(self) -> Outcome:
        return Measured(self.noise)

    def _linear(self, outcome: Outcome, scale: float) -> LinearProblem:
        return RegressionProblem.of(outcome, geometric, Priors(Ridge(scale**-2.0)), Linear())

    def _publish(self) -> None:
        super()._publish()
        self.noise_scale_ = float(self.params_["noise_scale"])

    def _interval(self, data: Dataset, prob: float) -> np.ndarray:
        """A point estimate that was saved without its uncertainty has that of the coefficients in closed form."""
        ends = super()._interval(data, prob)
        if self._held_out_errors is not None:
            return _at_least(ends, np.quantile(self._held_out_errors, prob, method="weibull"))
        if Spread.of(self._state):
            return ends
        embedding, total = self._state.problem.embedding, self._state.weights.sum()
        # The axes are uncorrelated in training, so each coefficient's variance, over the noise's, is its own.
        variances = 1 / (self.prior_scale_**-2 + total * embedding.variances)
        rows, middle = embedding.embed(data).features, ends.mean(axis=1, keepdims=True)
        return middle + (ends - middle) * np.sqrt(1 + rows**2 @ variances + 1 / total)[:, None]


def _at_least(ends: np.ndarray, half_width: float) -> np.ndarray:
    """Training bags can pass their noise off as closeness to their own instances, which new bags cannot."""
    missing = np.maximum(half_width - np.diff(ends) / 2, 0)
    return ends + missing * [-1, 1]
