"""Classifiers that model each feature given the class, and apply Bayes' rule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_one_per_bag
from mi_prob._support.progress import Report
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, as_seed, refuse_covariates, solver_of
from mi_prob.generative.families import Family, FamilyFit
from mi_prob.inference.sites import FEATURES
from mi_prob.outcomes import ClassOutcome
from mi_prob.posterior import NamedDraws, spread_columns


@dataclass(frozen=True)
class _BayesRule(FamilyFit):
    """A family's fit for each class, with the classes' shares."""

    outcome: Any
    log_shares: np.ndarray
    cut_point: float = 0.0
    separation: Any = None

    @classmethod
    def of(cls, fitted: FamilyFit, *rest: Any) -> _BayesRule:
        return cls(fitted.family, fitted.fold, fitted.fit, *rest)

    def named_draws(self, encoding: Encoding, *_: Any) -> NamedDraws:
        return super().named_draws(encoding, self.outcome.classes, self.outcome.order)

    def observed(self, training: Training) -> tuple[str, dict[str, np.ndarray]]:
        return FEATURES, training.outcome.observed(training.y)

    def mean(self, data: Dataset) -> np.ndarray:
        return self.outcome.average(self._passes(data), self.n_draws)

    def draws(self, data: Dataset) -> np.ndarray:
        return np.concatenate(list(self._passes(data)))

    def log_likelihood(self, data: Dataset, y: np.ndarray) -> np.ndarray:
        return np.concatenate([part[:, y, np.arange(len(y))] for part in self.under_each_class(data)])

    def from_prior(self, training: Training, count: int, seed: int) -> _BayesRule:
        drawn = self.family.sample_prior(training.data, training.y, self.weights, count, seed)
        return self.of(drawn, self.outcome, self.log_shares)

    def _passes(self, data: Dataset) -> Iterator[np.ndarray]:
        """(draws, bags, classes) log probabilities, a few draws at a time."""
        for log_likelihood in self.under_each_class(data):
            joint = log_likelihood.transpose(0, 2, 1) + self.log_shares
            joint[..., -1] -= self.cut_point
            yield log_softmax(joint, axis=2)


class BagPosteriors(NamedTuple):
    """Posterior expectations of each bag's own mean and variance, as (bags, features) tables."""

    mean: pd.DataFrame
    variance: pd.DataFrame


def refuse_nominal_and_covariates(estimator: Any, bags: Bags) -> None:
    name = type(estimator).__name__
    if bags.levels:
        raise ValueError(f"{name} takes numeric features only, but these are nominal: {preview(bags.levels)}.")
    refuse_covariates(estimator, bags)


class GenerativeClassifier(BagEstimator, ClassifierMixin, BaseEstimator):
    """A subclass names its `Family`."""

    _state: _BayesRule
    _outcome: ClassOutcome

    def _family(self) -> Family:
        raise NotImplementedError

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        refuse_nominal_and_covariates(self, training.bags)
        if self.cut_point != "empirical" and not (isinstance(self.cut_point, Real) and math.isfinite(self.cut_point)):
            raise ValueError(f"cut_point must be 'empirical' or a number; got {self.cut_point!r}.")
        if training.outcome.shape and self.cut_point not in ("empirical", 0):
            raise ValueError("A cut_point other than 0 needs two classes.")
        family, moments = self._family().with_priors(self.priors), training.data.moments
        family.check(training.data)
        prepared = [family.fold(moments, training.y, fold.weights, fold.features) for fold in folds]
        solver = solver_of(self, as_seed(self.random_state))
        fits = family.fit(settings.method, solver, training.data, training.y, prepared, report)
        return [self._result(training, fitted) for fitted in fits]

    def _result(self, training: Training, fitted: FamilyFit) -> FoldResult:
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
        state = _BayesRule.of(fitted, training.outcome, log_shares, cut_point, weights @ gain / weights.sum())
        attributes = {"objective_": float(-weights @ terms[own].sum(axis=1))}
        return FoldResult(state, fitted.warning, attributes, caution=fitted.family.caution(fitted, training))

    def _prior(self, training: Training, count: int, seed: int) -> _BayesRule:  # type: ignore[override]
        refuse_nominal_and_covariates(self, training.bags)
        if len(training.y) < (n_classes := len(training.outcome.axes["class"])):
            raise ValueError(f"Simulating from this prior needs at least {n_classes} bags, to scale the features.")
        y = np.arange(len(training.y)) % n_classes
        drawn = self._family().with_priors(self.priors).sample_prior(training.data, y, np.ones(len(y)), count, seed)
        return _BayesRule.of(drawn, training.outcome, np.log(np.bincount(y) / len(y)))

    def _export_state(self) -> dict[str, Any]:
        state = self._state
        return state.export() | {"log_shares": state.log_shares, "separation": state.separation}

    def _restore_state(self, saved: dict[str, Any]) -> _BayesRule:
        fitted = self._family().with_priors(self.priors).restored(saved)
        return _BayesRule.of(fitted, self._outcome, saved["log_shares"], self.cut_point_, saved["separation"])

    def _publish(self) -> None:
        state = self._state
        self.params_ = {name: values[self._outcome.order] for name, values in state.params().items()}
        self.class_prior_ = np.exp(state.log_shares)[self._outcome.order]
        self.cut_point_, self.n_iter_ = state.cut_point, int(state.fit.n_iter.max())
        separation = np.maximum(state.separation, 0)
        self.feature_importances_ = separation / (separation.max() or 1)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per feature and class, with the parameters in the data's units; NaN for a feature that is left out.

        `separation` is how much the feature alone raises the training bags' mean log probability of their own class.
        With a posterior, each parameter also has a standard deviation and an equal-tailed interval.
        """
        check_is_fitted(self)
        index = pd.MultiIndex.from_product([self.encoded_feature_names_, self.classes_], names=["feature", "class"])
        draws = {name: values[:, self._outcome.order] for name, values in self._state.in_user_units().items()}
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
        data, fitted = self._dataset(bags), self._state
        if y is None:
            shares = np.exp(replace(self._state, cut_point=0.0).mean(data)).T
        else:
            shares = self.classes_[self._outcome.order, None] == check_one_per_bag(y, bags, "labels")
            if not shares.any(axis=0).all():
                raise ValueError(f"Some labels are not among the classes {preview(self.classes_)}.")
        shares = shares[..., None]
        recorded = fitted.record(data, "bag_mean", "bag_variance")
        mean, variance = (np.where(shares > 0, shares * values, 0).sum(axis=0) for values in recorded)
        axes = {"index": pd.Index(bags.ids, name="bag"), "columns": self.encoded_feature_names_}
        mean, variance = fitted.fold.scaling.mean + mean * fitted.sd, variance * fitted.sd**2
        return BagPosteriors(pd.DataFrame(mean, **axes), pd.DataFrame(variance, **axes))


def empirical_cut_point(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """The threshold with the fewest errors, and of ties the nearest to 0: 0, a midpoint, or one beyond an end."""
    levels, level_of = np.unique(scores, return_inverse=True)
    candidates = np.concatenate([[0, levels[0] - 1, levels[-1] + 1], (levels[1:] + levels[:-1]) / 2])
    # Raising the threshold past a bag adds an error if it is positive, and removes one if not.
    change = np.concatenate([[0], np.cumsum(np.bincount(level_of, np.where(positive, weights, -weights)))])
    errors = change[np.searchsorted(levels, candidates, side="right")]
    best = candidates[errors <= errors.min() + 1e-12 * weights.sum()]
    return float(best[np.abs(best).argmin()])
