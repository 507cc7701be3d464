"""Classifiers that model each feature given the class, and apply Bayes' rule."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_one_per_bag, preview
from mi_prob._support.progress import Report
from mi_prob.bags import Bags, as_bags
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.bayesian import BayesianClassifier
from mi_prob.estimators.cut_point import empirical_cut_point
from mi_prob.estimators.families import Family, FamilyFit
from mi_prob.estimators.training import Training, as_seed, refuse_covariates, solver_limits
from mi_prob.inference.draws import Sampling
from mi_prob.inference.separable import Solver
from mi_prob.inference.settings import resolve_inference
from mi_prob.inference.sites import FEATURES
from mi_prob.posterior.named import NamedDraws, spread_columns


class _Fitted(NamedTuple):
    fitted: FamilyFit
    log_shares: np.ndarray
    cut_point: float
    separation: np.ndarray
    objective: float


class BagPosteriors(NamedTuple):
    """Posterior expectations of each bag's own mean and variance, as (bags, features) tables."""

    mean: pd.DataFrame
    variance: pd.DataFrame


def refuse_nominal_and_covariates(estimator: Any, bags: Bags) -> None:
    name = type(estimator).__name__
    if bags.levels:
        raise ValueError(f"{name} takes numeric features only, but these are nominal: {preview(bags.levels)}.")
    refuse_covariates(estimator, bags)


def solver_of(estimator: Any) -> Solver:
    method = resolve_inference(estimator.inference)
    return Solver(**solver_limits(estimator), method=method, seed=as_seed(estimator.random_state))


class GenerativeClassifier(BayesianClassifier):
    """A subclass names its `Family`."""

    _state: _Fitted
    _likelihood_site = FEATURES

    def __init__(
        self,
        cut_point: float | str = "empirical",
        *,
        priors: Mapping[str, Any] | None = None,
        inference: Any = "map",
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 500,
        tol: float = 1e-7,
        random_state: Any = 0,
    ) -> None:
        self.cut_point = cut_point
        self.priors = priors
        self.inference = inference
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _family(self) -> Family:
        raise NotImplementedError

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        refuse_nominal_and_covariates(self, training.bags)
        if self.cut_point != "empirical" and not (isinstance(self.cut_point, Real) and np.isfinite(self.cut_point)):
            raise ValueError(f"cut_point must be 'empirical' or a number; got {self.cut_point!r}.")
        if len(training.classes) > 2 and self.cut_point not in ("empirical", 0):
            raise ValueError("A cut_point other than 0 needs two classes.")
        family, moments = self._family().with_priors(self.priors), training.data.moments
        family.check(training.data)
        prepared = [family.fold(moments, training.y, fold.weights, fold.features) for fold in folds]
        fits = family.fit(training.data, training.y, prepared, solver_of(self), report)
        return [self._outcome(training, fitted) for fitted in fits]

    def _outcome(self, training: Training, fitted: FamilyFit) -> Outcome:
        used = fitted.fold.weights > 0
        weights, y = fitted.fold.weights[used], training.y[used]
        log_shares = np.log(np.bincount(y, weights) / weights.sum())
        terms = fitted.record(training.data, "feature_log_likelihood")[0][:, used]
        cut_point = 0.0 if isinstance(self.cut_point, str) else float(self.cut_point)
        if self.cut_point == "empirical" and len(log_shares) == 2:
            joint = terms.sum(axis=2) + log_shares[:, None]
            cut_point = empirical_cut_point(joint[1] - joint[0], y == 1, weights)
        own = (y, np.arange(len(y)))
        gain = log_softmax(terms + log_shares[:, None, None], axis=0)[own] - log_shares[y, None]
        objective = -weights @ terms[own].sum(axis=1)
        return Outcome(
            _Fitted(fitted, log_shares, cut_point, weights @ gain / weights.sum(), objective), fitted.trouble
        )

    def _log_proba_of_folds(self, states: Sequence[_Fitted], data: Dataset) -> np.ndarray:
        return np.stack([_log_proba(state, data) for state in states])

    def _log_proba(self, data: Dataset) -> np.ndarray:
        return _log_proba(self._state, data)

    def _log_proba_draws(self, state: _Fitted, data: Dataset) -> np.ndarray:
        return np.concatenate(list(_log_proba_in_passes(state, data)))

    def _sampling(self, state: _Fitted) -> Sampling | None:
        return state.fitted.fit.sampling

    def _named_draws(self, training: Training, state: _Fitted) -> NamedDraws:
        return state.fitted.named_draws(training.encoding.features.encoded_names, training.classes, training.order)

    def _log_likelihood(self, bags: np.ndarray) -> np.ndarray:
        assert self._training is not None
        data, y, fitted = self._training.data.select(bags), self._training.y[bags], self._state.fitted
        return np.concatenate([part[:, y, np.arange(len(y))] for part in fitted.log_likelihood(data)])

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> _Fitted:
        refuse_nominal_and_covariates(self, training.bags)
        family, y, n_classes = self._family().with_priors(self.priors), training.y, len(training.classes)
        if not y.any():
            if len(y) < n_classes:
                raise ValueError(f"Simulating from this prior needs at least {n_classes} bags, to scale the features.")
            y = np.arange(len(y)) % n_classes
        prepared = family.fold(training.data.moments, y, fold.weights, fold.features)
        log_shares = np.log(np.bincount(y, fold.weights) / fold.weights.sum())
        return _Fitted(
            family.sample_prior(training.data, y, prepared, count, seed), log_shares, 0.0, np.zeros(0), np.nan
        )

    def _publish(self) -> None:
        state = self._state
        self.params_ = {name: values[self._order] for name, values in state.fitted.params().items()}
        self.class_prior_ = np.exp(state.log_shares)[self._order]
        self.cut_point_, self.objective_ = state.cut_point, float(state.objective)
        self.n_iter_ = int(state.fitted.fit.n_iter.max())
        separation = np.maximum(state.separation, 0)
        self.feature_importances_ = separation / (separation.max() or 1)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per feature and class, with the parameters in the data's units; NaN for a feature that is left out.

        `separation` is how much the feature alone raises the training bags' mean log probability of their own class.
        With a posterior, each parameter also has a standard deviation and an equal-tailed interval.
        """
        check_is_fitted(self)
        index = pd.MultiIndex.from_product([self.encoded_feature_names_, self.classes_], names=["feature", "class"])
        draws = {name: values[:, self._order] for name, values in self._state.fitted.draws().items()}
        columns: dict[str, np.ndarray] = {}
        for name, values in self._summary_columns(draws).items():
            for entry in np.ndindex(values.shape[3:]):
                label, own = name + (str(list(entry)) if entry else ""), values[..., *entry].transpose(0, 2, 1)
                columns |= {label: own.mean(axis=0).ravel(), **spread_columns(own, prob, f"{label}_")}
        table = pd.DataFrame(columns, index=index)
        return table.assign(separation=np.repeat(self._state.separation, len(self.classes_)))

    def _summary_columns(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return draws

    def bag_posteriors(self, bags: Any, y: Any = None) -> BagPosteriors:
        """Each bag's own mean and variance, shrunk towards its class's: the one given, or all by their probability."""
        bags = as_bags(bags)
        data, fitted = self._dataset(bags), self._state.fitted
        if y is None:
            shares = np.exp(_log_proba(self._state._replace(cut_point=0.0), data)).T
        else:
            shares = self.classes_[self._order, None] == check_one_per_bag(y, bags, "labels")
            if not shares.any(axis=0).all():
                raise ValueError(f"Some labels are not among the classes {preview(self.classes_)}.")
        shares = shares[..., None]
        mean, variance = (
            np.where(shares > 0, shares * values, 0).sum(axis=0)
            for values in fitted.record(data, "bag_mean", "bag_variance")
        )
        axes = {"index": pd.Index(bags.ids, name="bag"), "columns": self.encoded_feature_names_}
        return BagPosteriors(
            pd.DataFrame(fitted.fold.scaling.mean + mean * fitted.sd, **axes),
            pd.DataFrame(variance * fitted.sd**2, **axes),
        )


def _log_proba_in_passes(state: _Fitted, data: Dataset) -> Iterator[np.ndarray]:
    """(draws, bags, classes), a few draws at a time."""
    for log_likelihood in state.fitted.log_likelihood(data):
        joint = log_likelihood.transpose(0, 2, 1) + state.log_shares
        joint[..., -1] -= state.cut_point
        yield log_softmax(joint, axis=2)


def _log_proba(state: _Fitted, data: Dataset) -> np.ndarray:
    sums = (np.logaddexp.reduce(part) for part in _log_proba_in_passes(state, data))
    return reduce(np.logaddexp, sums) - np.log(state.fitted.n_draws)
