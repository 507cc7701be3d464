"""Use any scikit-learn classifier or pipeline on weighted instances."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier

from mi_prob._routing import fit_keyword
from mi_prob.classic.base import Sample, standardised
from mi_prob.estimators.training import Training
from mi_prob.moments import Scaling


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
        by_name = schema.named and hasattr(learner, "steps")
        return cls(scaling, learner is None, schema.encoded_names if by_name else None)

    def __call__(self, features: np.ndarray) -> Any:
        if self.is_standardised:
            return standardised(features, self.scaling)
        filled = np.where(np.isnan(features) | (self.scaling.inverse_scale == 0), self.scaling.mean, features)
        return filled if self.names is None else pd.DataFrame(filled, columns=self.names, copy=False)


def is_plain_classifier(learner: Any) -> bool:
    return hasattr(learner, "__sklearn_tags__") and is_classifier(learner) and not hasattr(learner, "_fit_folds")


def instance_weights(sample: Sample, bag_weights: np.ndarray) -> np.ndarray:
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


def fit_weighted(learner: Any, instances: Any, y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Any:
    """A learner that takes no weights gets a systematic resample, in which equal weights give each row once."""
    if keyword := fit_keyword(learner, "sample_weight"):
        return learner.fit(instances, y, **{keyword: weights})
    marks = (np.arange(len(y)) + rng.uniform(0.01, 0.99)) / len(y)
    rows = np.searchsorted(np.cumsum(weights) / weights.sum(), marks)
    absent = [np.where(y == code, weights, -1).argmax() for code in np.setdiff1d(y, y[rows])]
    rows = np.concatenate([rows, absent]).astype(int)
    return learner.fit(instances.iloc[rows] if hasattr(instances, "iloc") else instances[rows], y[rows])


def instance_probabilities(learner: Any, instances: Any) -> np.ndarray:
    """(instances, classes). Without probabilities of its own, a learner's decision values count as log-odds."""
    if hasattr(learner, "predict_proba"):
        return np.asarray(learner.predict_proba(instances))
    if not hasattr(learner, "decision_function"):
        return 1.0 * (learner.predict(instances)[:, None] == learner.classes_)
    scores = learner.decision_function(instances)
    return expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else softmax(scores, axis=1)
