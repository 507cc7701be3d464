"""Classifiers whose NumPyro model gives the probability of a bag's label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import Distribution
from scipy.special import expit, logsumexp

from mi_prob._checks import preview
from mi_prob.estimators.base import BaseBagClassifier, Outcome
from mi_prob.estimators.training import Training, as_seed, solver_settings
from mi_prob.inference import engine
from mi_prob.inference.engine import Fit, Problem, Report
from mi_prob.inference.minimise import Status, has_converged
from mi_prob.models.distributions import Ridge
from mi_prob.models.pooling import Pooling, positives_needed
from mi_prob.preparation import Dataset, Fold


class Fitted(NamedTuple):
    problem: Problem
    fit: Fit
    chosen: dict[str, Any]
    """Hyperparameters that the fit settled, by attribute name."""


class LabelClassifier(BaseBagClassifier):
    """A subclass states its `Problem`, and the engine does the rest."""

    inference: Any
    max_iter: int
    tol: float
    random_state: Any
    _state: Fitted

    def _problem(self, training: Training) -> Problem:
        raise NotImplementedError

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        problem = self._problem(training)
        fits = self._fit_problem(problem, training, folds, report)
        return [Outcome(Fitted(problem, fit, {}), solver_trouble(fit.status)) for fit in fits]

    def _fit_problem(self, problem: Problem, training: Training, folds: Sequence[Fold], report: Report) -> list[Fit]:
        return engine.fit_folds(problem, training.data, training.y, folds, report)

    def _solver_settings(self) -> dict[str, Any]:
        return solver_settings(self) | {"seed": as_seed(self.random_state)}

    def _log_proba_of_folds(self, states: Sequence[Fitted], data: Dataset) -> np.ndarray:
        return engine.predict_folds(states[0].problem, [state.fit for state in states], data).log_proba

    def _log_proba(self, data: Dataset) -> np.ndarray:
        draws = engine.predict(self._state.problem, self._state.fit, data).log_proba
        return logsumexp(draws, axis=0) - np.log(len(draws))

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's probability of being `pos_label_`, as one array per bag. Covariates play no part."""
        data = self._dataset(bags)
        logit = engine.predict(self._state.problem, self._state.fit, data, instances=True).instance_logit
        return np.split(expit(logit).mean(axis=0), np.cumsum(data.sizes)[:-1])

    def _publish(self) -> None:
        problem, fit, chosen = self._state
        self.objective_, self.n_iter_ = fit.objective, fit.n_iter
        self.params_ = {name: draws.mean(axis=0) for name, draws in problem.in_user_units(fit.params, fit.fold).items()}
        for name, value in chosen.items():
            setattr(self, name, value)


def solver_trouble(status: Status) -> str | None:
    if has_converged(status):
        return None
    advice = " Raise max_iter, or use a stronger prior." if status == Status.ITERATION_LIMIT else ""
    return f"The fit did not converge: {status.message}.{advice}"


def check_poolable(estimator: Any, training: Training, pooling: Pooling) -> None:
    """Pooling rules are about one concept, which a positive bag must have room for."""
    if len(training.classes) > 2:
        name = type(estimator).__name__
        raise ValueError(
            f"{name} takes two classes, but the labels have {len(training.classes)}: {preview(training.classes)}. "
            f"Use sklearn.multiclass.OneVsRestClassifier({name}())."
        )
    too_small = (training.y == 1) & (training.data.sizes < (positives_needed(pooling) or 1))
    if too_small.any():
        raise ValueError(
            f"Under {pooling}, a bag with fewer instances than r cannot be positive, but these are: "
            f"{preview(training.bags.ids[too_small])}. Lower r, or check pos_label."
        )


def check_prior(estimator: Any, name: str, default_ridge: float) -> Distribution:
    prior = getattr(estimator, name)
    if prior is not None and not isinstance(prior, Distribution):
        raise ValueError(f"{name} must be a NumPyro distribution, such as dist.Normal(0, 1); got {prior!r}.")
    return Ridge(default_ridge) if prior is None else prior


def flat_entries(params: dict[str, np.ndarray]) -> dict[str, float]:
    """Parameters of any shape, entry by entry."""
    return {
        f"{name}[{', '.join(map(str, index))}]" if index else name: float(value)
        for name, values in params.items()
        for index, value in np.ndenumerate(values)
    }
