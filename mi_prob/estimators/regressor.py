"""What the estimators of a measured label share: means, predictive intervals and simulated values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from mi_prob.bags import Bags
from mi_prob.bags.stored import blocks
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.labels import Fitted, LabelModel
from mi_prob.estimators.training import Training
from mi_prob.inference import prediction, readouts
from mi_prob.inference.prediction import Query
from mi_prob.posterior.named import interval

_REPLICATES = 8000
_BAGS_PER_PASS = 255


class LabelRegressor(RegressorMixin, LabelModel):
    _instance_site = readouts.Recorded("instance_score")

    def _check_training(self, bags: Any, y: Any, groups: Any) -> Training:
        return Training.of_values(bags, y, groups, self._standardises_y())

    def _standardises_y(self) -> bool:
        return True

    def predict(self, bags: Any) -> np.ndarray:
        """Each bag's expected y."""
        data = self._dataset(bags)
        return _expected(self._state, data)

    def predict_draws(self, bags: Any) -> np.ndarray:
        """(draws, bags): each posterior draw's expected y, without the noise. Its mean is `predict`."""
        self._need_posterior("predict_draws")
        problem, fit, _ = self._state
        return fit.fold.in_target_units(prediction.predict(problem, fit, self._dataset(bags)).bags)

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): the equal-tailed interval of a new measurement of y, noise included.

        A point estimate takes its parameters as known, so unless bags far outnumber features its interval is too
        narrow. Except for a point estimate with normal noise, the ends come from 8,000 simulated values.
        """
        data, (problem, fit, _) = self._dataset(bags), self._state
        query, parts = Query(readouts.Replicates(-(-_REPLICATES // fit.n_draws))), []
        for part, _ in blocks(np.ones_like(data.sizes), _BAGS_PER_PASS):
            chosen = data.select(np.arange(part.start, part.stop))
            values = prediction.predict(problem, fit, chosen, query, seed=problem.seed).bags
            parts.append(interval(np.concatenate(values, axis=1).T, prob))
        return fit.fold.in_target_units(np.concatenate(parts))

    def _predict_folds(self, states: Sequence[Fitted], training: Training) -> np.ndarray:
        fits = [state.fit for state in states]
        if fits[0].sampling:
            return np.stack([_expected(state, training.data) for state in states])
        values = prediction.predict_folds(states[0].problem, fits, training.data).bags
        return np.stack([fit.fold.in_target_units(own) for fit, own in zip(fits, values, strict=True)])

    def _instance_scores(self, recorded: np.ndarray) -> np.ndarray:
        return self._state.fit.fold.in_target_units(recorded)

    def _unlabelled(self, bags: Bags) -> Training:
        return Training.of_values(bags, np.zeros(len(bags)), None, standardises_y=False)

    def _prior_fold(self, training: Training, weights: np.ndarray) -> Fold:
        return training.data.fold(weights)._replace(
            target=self._state.fit.fold.target if hasattr(self, "_state") else None
        )

    def _simulate(self, state: Fitted, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = prediction.predict(state.problem, state.fit, data, Query(readouts.replicate), seed=seed).bags
        return (state.fit.fold.in_target_units(drawn),) * 2


def _expected(state: Fitted, data: Dataset) -> np.ndarray:
    mean = prediction.mean_over_draws(state.problem, state.fit, data, Query(readouts.mean), lambda part: part.bags)
    return state.fit.fold.in_target_units(mean)
