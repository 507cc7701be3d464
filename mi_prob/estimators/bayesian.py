"""Estimators that can have a posterior: intervals, draws and predictive checks, written once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mi_prob._support.checks import check_count
from mi_prob._support.progress import Report, progress_bar, silent
from mi_prob.bags import Bags, as_bags
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.base import BaseBagClassifier, BaseBagEstimator, Outcome
from mi_prob.estimators.posterior import Posterior, WithPosterior
from mi_prob.estimators.training import Training
from mi_prob.inference.draws import Sampling
from mi_prob.inference.settings import resolve_inference
from mi_prob.posterior.named import NamedDraws, interval


class BayesianEstimator(WithPosterior, BaseBagEstimator):
    """A subclass's state holds draws of its parameters, one for a point estimate."""

    inference: Any
    _training: Training | None

    def _sampling(self, state: Any) -> Sampling | None:
        raise NotImplementedError

    def _named_draws(self, training: Training, state: Any) -> NamedDraws:
        raise NotImplementedError

    def _simulate(self, state: Any, data: Dataset, seed: int) -> tuple[Any, np.ndarray]:
        """A label per draw: as the user gets them, and as the (draws, bags) counterpart of `_observed`."""
        raise NotImplementedError

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> Any:
        """A state with draws from the prior. Unless `training` is the fit's own, its labels are all 0."""
        raise NotImplementedError

    def _folds_per_pass(self, training: Training) -> int:
        return 1 if resolve_inference(self.inference) else super()._folds_per_pass(training)

    def _checked_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        if (method := resolve_inference(self.inference)) is None:
            return self._fit_outcomes(training, folds, report)
        # Inside a longer job, that job's bar shows the progress.
        with progress_bar(type(method).__name__, method.progress if report is silent else False) as own:
            [(state, trouble, _)] = self._fit_outcomes(training, folds, own if report is silent else report)
        draws, sampling = self._named_draws(training, state), self._sampling(state)
        assert sampling is not None
        posterior = Posterior.of(draws, sampling, trouble, training.data, training.bags.ids, folds[0].weights)
        return [Outcome(state, posterior.trouble, posterior)]

    def _adopt(self, training: Training, outcome: Outcome) -> Self:
        self._keep(outcome.posterior)
        self._training = None if outcome.posterior is None else training
        return super()._adopt(training, outcome)

    def _observed(self) -> dict[str, np.ndarray]:
        assert self._training is not None
        return {"y": self._training.y}

    def sample_posterior_predictive(self, bags: Any = None, random_state: Any = None) -> np.ndarray:
        """(draws, bags): one simulated label per posterior draw and bag.

        For the training bags, which are the default, they are also added to `idata_`.
        """
        posterior = self._need_posterior("sample_posterior_predictive")
        data = posterior.data if bags is None else self._dataset(bags)
        labels, observed = self._simulate(self._state, data, self._seed(random_state))
        self._record_predictive(data, observed)
        return labels

    def sample_prior_predictive(self, bags: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """(draws, bags): labels simulated under the priors that a posterior for these bags would have.

        It needs no fit, and then gives 1 for the positive class and 0 for the other, or standardised values. For the
        training bags of a posterior, which are the default, the draws and the prior's parameters are also added to
        `idata_`.
        """
        training, weights = self._training_for_prior(bags)
        seed = self._seed(random_state)
        state = self._prior_state(training, self._prior_fold(training, weights), check_count(draws, "draws"), seed)
        labels, observed = self._simulate(state, training.data, seed)
        if training is getattr(self, "_training", None):
            self._record_predictive(training.data, observed, self._named_draws(training, state))
        return labels

    def _prior_fold(self, training: Training, weights: np.ndarray) -> Fold:
        return training.fold(weights)

    def _unlabelled(self, bags: Bags) -> Training:
        return Training.unlabelled(bags)

    def _as_labels(self, codes: np.ndarray) -> np.ndarray:
        return self.classes_[self._order][codes] if hasattr(self, "classes_") else codes

    def _training_for_prior(self, bags: Any) -> tuple[Training, np.ndarray]:
        posterior, training = getattr(self, "_posterior", None), getattr(self, "_training", None)
        if bags is None and not posterior:
            raise ValueError("Give the bags to simulate labels for; only a posterior keeps its training bags.")
        given = None if bags is None else self._unlabelled(as_bags(bags))
        if posterior and training and (given is None or posterior.is_of(given.data)):
            return training, posterior.weights
        assert given is not None
        if hasattr(self, "classes_"):
            given = replace(given, classes=self.classes_, order=self._order)
        return given, np.ones(len(given.y))


class BayesianClassifier(BayesianEstimator, BaseBagClassifier):
    def _log_proba_draws(self, state: Any, data: Dataset) -> np.ndarray:
        """(draws, bags, the model's codes)"""
        raise NotImplementedError

    def predict_draws(self, bags: Any) -> np.ndarray:
        """(draws, bags): each posterior draw's probability of `pos_label_`. Its mean is `predict_proba`.

        With more than two classes, a last axis follows `classes_`.
        """
        self._need_posterior("predict_draws")
        return self._proba_draws(self._dataset(bags))

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): the equal-tailed interval of `predict_draws`; with more than two classes, (bags, classes, 2)."""
        posterior, data = self._need_posterior("predict_interval"), self._dataset(bags)
        parts = posterior.in_blocks(np.arange(len(data.sizes)))
        return np.concatenate([interval(self._proba_draws(data.select(part)), prob) for part in parts])

    def _proba_draws(self, data: Dataset) -> np.ndarray:
        log_proba = self._log_proba_draws(self._state, data)
        return np.exp(log_proba[..., 1] if len(self.classes_) == 2 else log_proba)

    def _simulate(self, state: Any, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
        codes = _draw_classes(self._log_proba_draws(state, data), seed)
        return self._as_labels(codes), codes


def _draw_classes(log_proba: np.ndarray, seed: int) -> np.ndarray:
    uniform = np.random.default_rng([seed, 2]).random((*log_proba.shape[:2], 1))
    return (np.exp(log_proba[..., :-1]).cumsum(axis=2) < uniform).sum(axis=2)
