"""What the learners that work on a plain matrix of instances share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from mi_prob._support.progress import Report
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, need_a_varying_feature, refuse_covariates


class Sample(NamedTuple):
    """The training bags of positive weight, in an order that depends only on their contents."""

    data: Dataset
    y: np.ndarray
    weights: np.ndarray
    scaling: Scaling
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, training: Training, fold: Fold) -> Sample:
        need_a_varying_feature(fold)
        used = np.flatnonzero(fold.weights)
        given = training.data.subset(used)
        keys = given.sort_keys(fold.features)
        bags = np.lexsort((fold.weights[used], given.sum_per_bag(keys).round(9), training.y[used]))
        rows = np.lexsort((keys, np.repeat(np.argsort(bags), given.sizes)))
        data, used = Dataset.plain(given.features[rows], given.sizes[bags]), used[bags]
        groups = None if training.groups is None else training.groups[used]
        return cls(data, training.y[used], fold.weights[used], fold.features, groups)

    def without_copies(self) -> tuple[Dataset, np.ndarray]:
        """The distinct bags, and for each the (bags, classes) weight of its labels."""
        kind_of = self.data.kinds()
        weights = np.zeros((kind_of.max() + 1, self.y.max() + 1))
        np.add.at(weights, (kind_of, self.y), self.weights)
        return self.data.subset(np.unique(kind_of, return_index=True)[1]), weights


class PlainClassifier(BagEstimator, ClassifierMixin, BaseEstimator):
    """A subclass fits one fold at a time, so cross-validation spreads the folds over joblib's workers."""

    _batches_folds = False

    def _read(self, bags: Any, y: Any, groups: Any) -> Training:
        training = super()._read(bags, y, groups)
        np.asarray(training.data.features)  # Bags on disk refuse this.
        return training

    def _fit_one(self, training: Training, fold: Fold) -> FoldResult:
        raise NotImplementedError

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        refuse_covariates(self, training.bags)
        return [self._fit_one(training, fold) for fold in folds]


def standardised(features: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The columns that vary in training, with a missing value at the mean."""
    varies = scaling.inverse_scale > 0
    return Scaling(*(part[varies] for part in scaling)).apply(features[:, varies])


def two_class_log_proba(log_odds: Any) -> np.ndarray:
    return -np.logaddexp(0, np.stack([log_odds, -log_odds], axis=-1))
