"""Use any scikit-learn classifier or pipeline on weighted instances."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier

from mi_prob._support.checks import preview
from mi_prob._support.routing import fit_keyword, fit_with, with_group_folds
from mi_prob.batch import Scaling
from mi_prob.classic.base import Sample, standardised
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.training import Training


class View(NamedTuple):
    """How a base learner sees instances: ours standardised, and a user's in the data's own units and columns."""

    scaling: Scaling
    is_standardised: bool
    names: list[str] | None

    @classmethod
    def for_learner(cls, learner: Any, training: Training, scaling: Scaling) -> View:
        if learner is not None and (isinstance(learner, type) or not is_plain_classifier(learner)):
            raise ValueError(
                f"estimator must be a scikit-learn classifier of instances, such as SVC(); got {learner!r}."
            )
        schema = training.encoding.features
        by_name = schema.named and learner is not None and any(hasattr(part, "steps") for part in parts_of(learner))
        return cls(scaling, learner is None, schema.encoded_names if by_name else None)

    def export(self) -> dict[str, Any]:
        return {"feature_scaling": self.scaling, "is_standardised": self.is_standardised, "columns": self.names}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> View:
        return cls(saved["feature_scaling"], saved["is_standardised"], saved["columns"])

    def __call__(self, features: np.ndarray) -> Any:
        if self.is_standardised:
            return standardised(features, self.scaling)
        filled = np.where(np.isnan(features) | (self.scaling.inverse_scale == 0), self.scaling.mean, features)
        return filled if self.names is None else pd.DataFrame(filled, columns=self.names, copy=False)


def parts_of(estimator: Any) -> list[Any]:
    """Itself and every estimator within it."""
    return [estimator, *(value for value in estimator.get_params().values() if hasattr(value, "fit"))]


def is_plain_classifier(learner: Any) -> bool:
    return hasattr(learner, "__sklearn_tags__") and is_classifier(learner) and not isinstance(learner, BagEstimator)


def _instance_weights(sample: Sample, bag_weights: np.ndarray) -> np.ndarray:
    """Each bag's weight spread over its instances. They average 1, with a bag counted as often as it is repeated."""
    sizes = sample.data.sizes
    return np.repeat(bag_weights / sizes, sizes) * (sample.weights @ sizes / bag_weights.sum())


def seeded(estimator: Any, rng: np.random.Generator, keep_given: bool = False) -> Any:
    """A clone with a new seed wherever it takes one."""
    seeds = {
        name: int(rng.integers(2**31))
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and not (keep_given and value is not None)
    }
    return clone(estimator).set_params(**seeds)


def for_codes(learner: Any, training: Training) -> Any:
    """A clone whose own class weights name the codes that it will see, where the user's name the labels."""
    code_of = {label: code for code, label in enumerate(training.outcome.axes["class"].tolist())}
    translated = {}
    for name, weights in learner.get_params().items():
        if name.split("__")[-1] == "class_weight" and isinstance(weights, Mapping):
            if strangers := [label for label in weights if label not in code_of]:
                raise ValueError(f"{name} names {preview(strangers)}, but the classes are {preview(sorted(code_of))}.")
            translated[name] = {code_of[label]: weight for label, weight in weights.items()}
    return with_group_folds(clone(learner).set_params(**translated))


def fit_weighted(
    learner: Any, instances: Any, sample: Sample, bag_weights: np.ndarray, rng: np.random.Generator
) -> Any:
    """Fit to the instances, each with its bag's label. A search inside keeps each bag, or its group, in one fold.

    A learner that takes no weights gets a systematic resample, in which equal weights give each row once.
    """
    bag_of = np.repeat(np.arange(len(sample.y)), sample.data.sizes)
    y, weights = sample.y[bag_of], _instance_weights(sample, bag_weights)
    groups = bag_of if sample.groups is None else sample.groups[bag_of]
    if fit_keyword(learner, "sample_weight"):
        return fit_with(learner, instances, y, sample_weight=weights, groups=groups)
    marks = (np.arange(len(y)) + rng.uniform(0.01, 0.99)) / len(y)
    rows = np.searchsorted(np.cumsum(weights) / weights.sum(), marks)
    absent = [np.where(y == code, weights, -1).argmax() for code in np.setdiff1d(y, y[rows])]
    rows = np.concatenate([rows, absent]).astype(int)
    resampled = instances.iloc[rows] if hasattr(instances, "iloc") else instances[rows]
    return fit_with(learner, resampled, y[rows], groups=groups[rows])


def instance_probabilities(learner: Any, instances: Any) -> np.ndarray:
    """(instances, classes). Without probabilities of its own, a learner's decision values count as log-odds."""
    if hasattr(learner, "predict_proba"):
        return np.asarray(learner.predict_proba(instances), float)
    if not hasattr(learner, "decision_function"):
        return 1.0 * (learner.predict(instances)[:, None] == learner.classes_)
    scores = np.asarray(learner.decision_function(instances), float)
    return expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else softmax(scores, axis=1)
