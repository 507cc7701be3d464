"""One model for each of several labels."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_groups, check_weights
from mi_prob._support.routing import fit_with
from mi_prob.bags import Bags, as_bags
from mi_prob.evaluation.by_label import Label, split_labels
from mi_prob.evaluation.wrapping import Wrapper, if_the_model_has


class MultiOutput(Wrapper):
    """A copy of a model for each column of y, fitted to the bags that have that label.

    It follows scikit-learn's `MultiOutputClassifier` and `MultiOutputRegressor`, but y may have missing values.

    Parameters
    ----------
    estimator : any model of one label; by default `MIStack()`

    Attributes
    ----------
    labels_ : the names of y's columns
    estimators_ : a fitted model for each, which `model["name"]` gives too
    classes_ : for classifiers, a list with each label's classes
    """

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def fit(
        self, bags: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """`y` is a DataFrame or a matrix, with NaN for a label that is not known."""
        bags = as_bags(bags)
        groups = check_groups(groups, bags)
        weights = None if sample_weight is None else check_weights(sample_weight, bags)
        labels = split_labels(y, bags)
        self.estimators_ = []
        for label in labels:
            per_bag = {"sample_weight": label.of(weights), "groups": label.of(groups)}
            own = bags if len(label.known) == len(bags) else bags[label.known]
            self.estimators_.append(label.apply(fit_with, clone(self._model), own, label.values, **per_bag))
        self.labels_ = [label.name for label in labels]
        self.n_features_in_ = bags.n_features
        return self

    @property
    def classes_(self) -> list[np.ndarray]:
        return [own.classes_ for own in self.estimators_]

    @property
    def _fitted(self) -> list[Any]:
        return self.estimators_

    def __getitem__(self, label: Any) -> Any:
        check_is_fitted(self)
        if label not in self.labels_:
            raise KeyError(f"There is no label {label!r}; the labels are {preview(self.labels_)}.")
        return self.estimators_[self.labels_.index(label)]

    def predict(self, bags: Any) -> np.ndarray:
        """(bags, labels)"""
        check_is_fitted(self)
        bags = as_bags(bags)
        return pd.DataFrame(dict(enumerate(own.predict(bags) for own in self.estimators_))).to_numpy()

    @available_if(if_the_model_has("predict_proba"))
    def predict_proba(self, bags: Any) -> list[np.ndarray]:
        """A (bags, classes) array for each label."""
        check_is_fitted(self)
        bags = as_bags(bags)
        return [own.predict_proba(bags) for own in self.estimators_]

    def score(self, X: Any, y: ArrayLike) -> float:
        """The mean of the models' scores, each on the bags that have its label."""
        bags = as_bags(X)
        return float(np.mean([own.score(bags[label.known], label.values) for own, label in self._with_labels(y, bags)]))

    def _with_labels(self, y: Any, bags: Bags) -> list[tuple[Any, Label]]:
        """Columns are matched by name, if both sides have names. A new cohort may lack some."""
        check_is_fitted(self)
        labels = split_labels(y, bags)
        names = [label.name for label in labels]
        by_position = list(range(len(self.labels_)))
        if len(names) == len(by_position) and by_position in (names, self.labels_):
            labels = [label._replace(name=name) for label, name in zip(labels, self.labels_, strict=True)]
        elif by_position == self.labels_ or not set(names) <= set(self.labels_):
            raise ValueError(f"The model knows the labels {preview(self.labels_)}, but y has {preview(names)}.")
        return [(self[label.name], label) for label in labels]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
