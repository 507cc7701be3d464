"""A classifier's threshold for a stated sensitivity."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_probability
from mi_prob._support.routing import fit_with
from mi_prob.bags import as_bags
from mi_prob.evaluation.experiment import plan
from mi_prob.evaluation.validation import run_experiment
from mi_prob.evaluation.wrapping import Wrapper, if_the_model_has


class AtSensitivity(ClassifierMixin, Wrapper):
    """A classifier whose `predict` finds a stated share of the positive bags, on average, in bags like its own.

    The threshold is chosen on held-out training bags, and is saved with the model. Probabilities do not change.

    Parameters
    ----------
    estimator : a classifier of two classes that has `predict_proba`; by default `MIStack()`
        Its `pos_label` says which class must be found.
    sensitivity : the share to find. 0.9 needs 9 positive bags or groups, 0.95 needs 19, and 0.99 needs 99
    cv, random_state : the folds, as in `cross_validate`

    Attributes
    ----------
    threshold_ : a bag is called positive if its probability is at least this
    estimator_ : the model, fitted to all the bags
    """

    _passes_bags_on = True

    def __init__(self, estimator: Any = None, sensitivity: float = 0.9, *, cv: Any = 5, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.sensitivity = sensitivity
        self.cv = cv
        self.random_state = random_state

    def fit(self, bags: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Cross-validate the model for the threshold, and then fit it to all the bags."""
        check_probability(self.sensitivity, "sensitivity")
        experiment = plan([self._model], as_bags(bags), y, self.cv, 1, groups, None, self.random_state)
        metrics: Any = experiment.metrics.as_seen_by(self._model)
        if metrics.kind != "classes" or len(metrics.classes) != 2 or not hasattr(self._model, "predict_proba"):
            raise ValueError("A sensitivity needs labels of two classes, and a model that gives their probabilities.")
        column = metrics.classes.tolist().index(metrics.pos_label)
        is_tested = np.isin(np.arange(len(experiment.truth)), np.concatenate([test for _, test in experiment.splits]))
        is_positive = is_tested & (experiment.truth == column)
        self._check_enough(is_positive, experiment.groups)
        result = run_experiment(self._model, experiment, None, False, "")
        held_out = result.probabilities[:, is_positive, column]
        self.threshold_ = _threshold(held_out[~np.isnan(held_out)], self._may_miss(is_positive, experiment.groups))
        self.estimator_ = fit_with(clone(self._model), experiment.bags, experiment.y, groups=experiment.groups)
        self.classes_ = metrics.classes
        self.pos_label_ = metrics.pos_label
        self.n_features_in_ = experiment.bags.n_features
        return self

    def _may_miss(self, is_positive: np.ndarray, groups: np.ndarray | None) -> float:
        """The share of the held-out positive bags that may lie below the threshold, given that a new one might too."""
        count = is_positive.sum() if groups is None else len(set(groups[is_positive].tolist()))
        return ((1 - self.sensitivity) * (count + 1) - 1) / count + 1e-12

    def _check_enough(self, is_positive: np.ndarray, groups: np.ndarray | None) -> None:
        if self._may_miss(is_positive, groups) < 0:
            needed = int(np.ceil(self.sensitivity / (1 - self.sensitivity) - 1e-9))
            raise ValueError(
                f"A sensitivity of {self.sensitivity:g} needs at least {needed} held-out positive "
                f"{'bags' if groups is None else 'groups'} to choose the threshold on. Ask for less, or give more."
            )

    @property
    def _fitted(self) -> list[Any]:
        return [self.estimator_]

    def predict(self, bags: Any) -> np.ndarray:
        """The positive class wherever its probability reaches `threshold_`."""
        probabilities = self.predict_proba(bags)
        if np.isnan(probabilities).any():
            return self.estimator_.predict(bags)  # It says why some bags have no probability.
        column = self.classes_.tolist().index(self.pos_label_)
        return self.classes_[np.where(probabilities[:, column] >= self.threshold_, column, 1 - column)]

    def predict_proba(self, bags: Any) -> np.ndarray:
        """That of `estimator_`."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(bags)

    @available_if(if_the_model_has("decision_function"))
    def decision_function(self, bags: Any) -> np.ndarray:
        """That of `estimator_`, whose 0 is not the threshold."""
        check_is_fitted(self)
        return self.estimator_.decision_function(bags)


def _threshold(probabilities: np.ndarray, may_miss: float) -> float:
    """The order statistic of conformal prediction."""
    return float(np.sort(probabilities)[int(may_miss * len(probabilities))])
