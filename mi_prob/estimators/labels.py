"""Estimators whose NumPyro model gives the distribution of a bag's label, and the classifiers among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from mi_prob._support.checks import preview
from mi_prob._support.progress import Report, silent
from mi_prob.bags import Bags
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.bayesian import BayesianClassifier, BayesianEstimator
from mi_prob.estimators.training import Training, as_seed, solver_limits
from mi_prob.inference import engine, prediction, readouts, sampling
from mi_prob.inference.draws import Sampling
from mi_prob.inference.minimise import Status, has_converged
from mi_prob.inference.prediction import Query
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.settings import Method, resolve_inference
from mi_prob.inference.sites import OBSERVATION, Params
from mi_prob.models.distributions import Ridge, check_distribution
from mi_prob.models.pooling import Pooling, positives_needed, resolve_pooling
from mi_prob.posterior.arviz import LeaveOneOut
from mi_prob.posterior.diagnosis import diagnose
from mi_prob.posterior.named import Axis, NamedDraws, interval


class Fitted(NamedTuple):
    problem: Problem
    fit: Fit
    chosen: dict[str, Any]
    """Hyperparameters that the fit settled, by attribute name."""

    def in_user_units(self) -> dict[str, np.ndarray]:
        return self.problem.in_user_units(self.fit.params, self.fit.fold)


class LabelEvidence(NamedTuple):
    """What `compare_loo` needs of a posterior."""

    bags: Bags
    labels: np.ndarray
    are_classes: bool
    weights: np.ndarray
    log_likelihood: np.ndarray
    """(draws, bags)"""
    leave_one_out: LeaveOneOut
    is_trusted: bool
    refit: Callable[[int], tuple[float, bool]]
    """From a bag's position: its log predictive density under a fit without it, and whether that can be trusted."""


class LabelModel(BayesianEstimator):
    """A subclass states its `Problem`, and the engine does the rest."""

    max_iter: int
    tol: float
    _state: Fitted
    _likelihood_site = OBSERVATION
    _instance_site = readouts.INSTANCE_LOGIT

    def _problem(self, training: Training, sampled: bool) -> Problem:
        """A problem that is to be `sampled` needs proper priors."""
        raise NotImplementedError

    def _dims(self, training: Training, params: Params) -> Mapping[str, Sequence[str | None]]:
        """The names of the parameters' axes."""
        raise NotImplementedError

    def _starts(self, problem: Problem, training: Training, folds: Sequence[Fold]) -> list[Params]:
        return [problem.starts(training.data, training.y, fold) for fold in folds]

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        method = resolve_inference(self.inference)
        problem = self._problem(training, method is not None)
        fits = self._fit_problem(problem, method, training, folds, report)
        return [Outcome(Fitted(problem, fit, {}), solver_trouble(fit.status)) for fit in fits]

    def _fit_problem(
        self, problem: Problem, method: Method | None, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[Fit]:
        starts = self._starts(problem, training, folds)
        if method is None:
            return engine.fit_folds(problem, training.data, training.y, folds, report, starts)
        [fold], [start] = folds, starts
        return [sampling.sample_posterior(problem, method, training.data, training.y, fold, start, report)]

    def _solver_settings(self) -> dict[str, Any]:
        return solver_limits(self) | {"seed": as_seed(self.random_state)}

    def _priors(self, point_ridges: Mapping[str, float], sampled: bool) -> dict[str, Any]:
        """The user's priors. One that is not given is the model's own if `sampled`, and otherwise a ridge."""
        defaults = {name: None if sampled else Ridge(ridge) for name, ridge in point_ridges.items()}
        given = {name: getattr(self, name, None) for name in defaults}
        return defaults | {name: check_distribution(prior, name) for name, prior in given.items() if prior is not None}

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's score, as one array per bag. Covariates play no part.

        It is the probability of `pos_label_`; with more classes, a column for each; and in regression, a value of y.
        """
        data, (problem, fit, _) = self._dataset(bags), self._state
        query = Query(instances=self._instance_site)
        return data.split(
            prediction.mean_over_draws(
                problem, fit, self._scored_as(data), query, lambda part: self._instance_scores(part.instances)
            )
        )

    def predict_instance_intervals(self, bags: Any, prob: float = 0.9) -> list[np.ndarray]:
        """The equal-tailed intervals of `predict_instances`, with their two ends on a further axis."""
        self._need_posterior("predict_instance_intervals")
        data, (problem, fit, _) = self._dataset(bags), self._state

        def summary(values: np.ndarray) -> np.ndarray:
            return interval(self._instance_scores(values), prob)

        return data.split(
            prediction.summarise_instances(problem, fit, self._scored_as(data), self._instance_site, summary)
        )

    def _instance_scores(self, recorded: np.ndarray) -> np.ndarray:
        return expit(recorded)

    def _scored_as(self, data: Dataset) -> Dataset:
        """The bags in which the instances get their scores."""
        return data

    def _publish(self) -> None:
        self.objective_, self.n_iter_ = float(self._state.fit.objective), self._state.fit.n_iter
        self.params_ = {name: draws.mean(axis=0) for name, draws in self._state.in_user_units().items()}
        for name, value in self._state.chosen.items():
            setattr(self, name, value)

    def _sampling(self, state: Fitted) -> Sampling | None:
        return state.fit.sampling

    def _axes_of(self, training: Training, state: Fitted) -> dict[str, Axis]:
        fold, encoding = state.fit.fold, training.encoding
        return {
            "feature": Axis(encoding.features.encoded_names, fold.features.inverse_scale > 0),
            "covariate": Axis(encoding.covariates.encoded_names, fold.covariates.inverse_scale > 0),
            "class": Axis(training.classes[training.order]),
        }

    def _named_draws(self, training: Training, state: Fitted) -> NamedDraws:
        params = {name: draws for name, draws in state.in_user_units().items() if name in state.fit.params}
        return NamedDraws.of(params, self._dims(training, params), self._axes_of(training, state))

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> Fitted:
        is_own = training is getattr(self, "_training", None)
        problem = self._state.problem if is_own else self._problem(training, sampled=True)
        return Fitted(*sampling.sample_prior(replace(problem, seed=seed), training.data, training.y, fold, count), {})

    def _log_likelihood(self, bags: np.ndarray) -> np.ndarray:
        return self._log_density(self._state, bags)

    def _log_density(self, state: Fitted, bags: np.ndarray) -> np.ndarray:
        """(draws, bags), of these training bags' labels in their own units."""
        assert self._training is not None
        # Importance sampling needs the very likelihood that was sampled.
        problem, fit = replace(state.problem, predictive_hyper={}), state.fit
        data, y = self._training.data.select(bags), fit.fold.standardised(self._training.y[bags])
        return prediction.predict(problem, fit, data, Query(readouts.log_density), y).bags - np.log(
            fit.fold.target_unit
        )

    def _refit(self, training: Training, fold: Fold, method: Method) -> Fitted:
        [fit] = self._fit_problem(self._state.problem, method, training, [fold], silent)
        return self._state._replace(fit=fit)

    def _label_evidence(self) -> LabelEvidence:
        posterior, training = self._need_posterior("compare_loo"), self._training
        assert training is not None
        log_likelihood = self._weighted_log_likelihood()
        members = np.flatnonzero(posterior.used)

        def refit(position: int) -> tuple[float, bool]:
            bag = members[position]
            fold = training.fold(posterior.weights * (np.arange(len(training.y)) != bag))
            state = self._refit(training, fold, posterior.sampling.method)
            assert state.fit.sampling is not None
            diagnosis = diagnose(self._named_draws(training, state), state.fit.sampling)
            return logsumexp(self._log_density(state, np.array([bag])), b=1 / state.fit.n_draws), diagnosis.ok

        return LabelEvidence(
            training.bags[members],
            training.labels(np.hstack(list(training.y[members]))),
            bool(len(training.classes)),
            posterior.weights[members],
            log_likelihood,
            self._leave_one_out(log_likelihood),
            posterior.diagnosis.ok,
            refit,
        )


class LabelClassifier(LabelModel, BayesianClassifier):
    def _log_proba_of_folds(self, states: Sequence[Fitted], data: Dataset) -> np.ndarray:
        if states[0].fit.sampling:
            return np.stack([prediction.mean_log_proba(state.problem, state.fit, data) for state in states])
        return prediction.predict_folds(states[0].problem, [state.fit for state in states], data).bags

    def _log_proba(self, data: Dataset) -> np.ndarray:
        return prediction.mean_log_proba(self._state.problem, self._state.fit, data)

    def _log_proba_draws(self, state: Fitted, data: Dataset) -> np.ndarray:
        return prediction.predict(state.problem, state.fit, data).bags


def check_pooling(pooling: Any, training: Training) -> Pooling:
    """A positive bag must have room for the instances that the rule counts."""
    pooling = resolve_pooling(pooling)
    too_small = (training.y == 1) & (training.data.sizes < (positives_needed(pooling) or 1))
    if too_small.any():
        raise ValueError(
            f"Under {pooling}, a bag with fewer instances than r cannot be positive, but these are: "
            f"{preview(training.bags.ids[too_small])}. Lower r, or check pos_label."
        )
    return pooling


def solver_trouble(status: Status) -> str | None:
    if has_converged(status):
        return None
    advice = " Raise max_iter, or use a stronger prior." if status == Status.ITERATION_LIMIT else ""
    return f"The fit did not converge: {status.message}.{advice}"


def flat_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each entry of a parameter."""
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]
