"""What every supervised estimator shares, fitting one fold or many the same way, and what classifiers add."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_weights
from mi_prob._support.progress import Report, part_of, silent
from mi_prob.bags import as_bags
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.training import Training
from mi_prob.posterior.named import Effects

# Folds × bags that are fitted in one go, which bounds the memory of leave-one-out.
_WEIGHTS_PER_PASS = 2**21


class Outcome(NamedTuple):
    """What fitting one fold gave."""

    state: Any
    trouble: str | None
    """Why the fit cannot be trusted, if it cannot."""
    posterior: Any = None


class BaseBagEstimator(BaseEstimator):
    """A subclass fits a list of folds and predicts from the results; a single fit is a list of one."""

    _batches_folds = True

    def _check_training(self, bags: Any, y: Any, groups: Any) -> Training:
        raise NotImplementedError

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        raise NotImplementedError

    def _checked_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        return self._fit_outcomes(training, folds, report)

    def _folds_per_pass(self, training: Training) -> int:
        return max(1, _WEIGHTS_PER_PASS // len(training.y))

    def _predict_folds(self, states: Sequence[Any], training: Training) -> np.ndarray:
        """(folds, bags, ...): what cross-validation needs, for the data that the folds came from."""
        raise NotImplementedError

    def _publish(self) -> None:
        """Set the fitted attributes from `self._state`."""
        raise NotImplementedError

    def fit(
        self, bags: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit to `bags` (a `Bags`, or a list of 2-D arrays or DataFrames) and their labels.

        A `sample_weight` of 2 is the same as giving the bag twice, apart from any random draws. `groups` keeps related
        bags together in any cross-validation inside the fit.
        """
        training = self._check_training(bags, y, groups)
        fold = self._fold(training, check_weights(sample_weight, training.bags))
        [outcome] = self._checked_outcomes(training, [fold], silent)
        if outcome.trouble:
            warnings.warn(outcome.trouble, ConvergenceWarning, stacklevel=2)
        return self._adopt(training, outcome)

    def _fit_folds(
        self, bags: Any, y: Any, train_sets: Sequence[np.ndarray], groups: Any, report: Report
    ) -> Iterator[tuple[np.ndarray, Callable[[], Self]]] | None:
        """Cross-validation's batched path: per fold, `_predict_folds` and a way to get the fitted model.

        None if that gains nothing, or a subclass fits or predicts in a way of its own that this would pass over.
        """
        own = type(self)
        mirrored = next(base for base in own.__mro__ if "_predict_folds" in vars(base))
        public = ("fit", "predict", "predict_proba", "predict_log_proba", "decision_function")
        if not self._batches_folds or any(getattr(own, each, 0) is not getattr(mirrored, each, 0) for each in public):
            return None
        return self._batched_folds(self._check_training(bags, y, groups), train_sets, report)

    def _batched_folds(
        self, training: Training, train_sets: Sequence[np.ndarray], report: Report
    ) -> Iterator[tuple[np.ndarray, Callable[[], Self]]]:
        troubles: dict[str, list[str]] = {}
        per_pass = self._folds_per_pass(training)
        for first in range(0, len(train_sets), per_pass):
            counts = [np.bincount(train, minlength=len(training.y)) for train in train_sets[first : first + per_pass]]
            folds = [self._fold(training, count.astype(float)) for count in counts]
            outcomes = self._checked_outcomes(training, folds, part_of(report, len(folds) / len(train_sets)))
            for trouble in filter(None, (outcome.trouble for outcome in outcomes)):
                troubles.setdefault(trouble.splitlines()[0], []).append(trouble)
            predictions = self._predict_folds([outcome.state for outcome in outcomes], training)
            for outcome, values in zip(outcomes, predictions, strict=True):
                yield values, partial(self._fitted_clone, training, outcome)
        for alike in troubles.values():
            example = alike[0].replace("\n", " In the first:\n", 1)
            warnings.warn(f"In {len(alike)} of {len(train_sets)} folds: {example}", ConvergenceWarning, stacklevel=2)

    def _fitted_clone(self, training: Training, outcome: Outcome) -> Self:
        return clone(self)._adopt(training, outcome)

    def _positive_class(self) -> Any:
        return getattr(self, "pos_label", None)

    def _fold(self, training: Training, weights: np.ndarray) -> Fold:
        return training.fold(weights)

    def _adopt(self, training: Training, outcome: Outcome) -> Self:
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        self._state, self._encoding, self._order = outcome.state, training.encoding, training.order
        if len(training.classes):
            self.classes_, given = training.classes, self._positive_class()
            self.pos_label_ = training.classes.tolist()[training.order[-1]] if given is None else given
        self.converged_ = outcome.trouble is None
        self.n_features_in_ = training.bags.n_features
        if training.bags.has_feature_names:
            self.feature_names_in_ = np.array(training.bags.feature_names, dtype=object)
        self.encoded_feature_names_ = np.array(training.encoding.features.encoded_names, dtype=object)
        self._publish()
        return self

    def _effects(self) -> Effects:
        if not hasattr(self, "feature_importances_"):
            raise ValueError(f"{type(self).__name__} does not weigh its features.")
        draws = {"importance": self.feature_importances_[None]}
        return Effects("Feature", list(self.encoded_feature_names_), "Importance, relative to the largest", draws)

    def _dataset(self, bags: Any) -> Dataset:
        check_is_fitted(self)
        return Dataset.of(as_bags(bags), self._encoding)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.allow_nan = False, True, True
        return tags


class BaseBagClassifier(ClassifierMixin, BaseBagEstimator):
    """Its state predicts the model's codes, in which the positive one of two classes is 1."""

    pos_label: Any
    class_weight: Any
    _two_classes_only = False

    def _log_proba_of_folds(self, states: Sequence[Any], data: Dataset) -> np.ndarray:
        """(folds, bags, the model's codes), on the data that the folds came from."""
        raise NotImplementedError

    def _log_proba(self, data: Dataset) -> np.ndarray:
        """(bags, the model's codes), from `self._state`."""
        raise NotImplementedError

    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays exact where that rounds to 0 or 1."""
        return self._log_proba(self._dataset(bags))[:, self._order]

    def predict_proba(self, bags: Any) -> np.ndarray:
        """(bags, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(bags))

    def decision_function(self, bags: Any) -> np.ndarray:
        """The log-odds of `classes_[1]`; with more than two classes, each one's log probability."""
        log_proba = self.predict_log_proba(bags)
        return log_proba[:, 1] - log_proba[:, 0] if log_proba.shape[1] == 2 else log_proba

    def predict(self, bags: Any) -> np.ndarray:
        """The most probable class of each bag."""
        most_probable = self.predict_log_proba(bags).argmax(axis=1)
        return self.classes_[most_probable]

    def _check_training(self, bags: Any, y: Any, groups: Any) -> Training:
        training = Training.of_classes(bags, y, self._positive_class(), groups)
        if self._two_classes_only:
            training.need_two_classes(self)
        return training

    def _predict_folds(self, states: Sequence[Any], training: Training) -> np.ndarray:
        return self._log_proba_of_folds(states, training.data)[..., training.order]

    def _fold(self, training: Training, weights: np.ndarray) -> Fold:
        return training.fold(training.with_class_weight(weights, self.class_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._two_classes_only
        return tags
