"""Test any classifier: its error, AUC and log loss.

scikit-learn's own metrics give the same values, but over a hundred folds their input checks cost more than the fits.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from mi_prob.bags import Bags
from mi_prob.outcomes.base import FoldPredictions


def predictions_of(model: Any, bags: Bags, classes: np.ndarray, per_case: Any) -> FoldPredictions:
    """Indices into `classes`, probabilities or NaN, and a ranking: for the second of two classes, or for each."""
    predicted = per_case(model.predict(bags))
    if not np.isin(predicted, classes).all():
        raise ValueError(f"{type(model).__name__} predicted values that are not classes; is it a classifier?")
    probabilities = np.full((len(predicted), len(classes)), np.nan)
    if hasattr(model, "predict_proba"):
        probabilities = per_case(model.predict_proba(bags))[:, np.argsort(getattr(model, "classes_", classes))]
    if hasattr(model, "decision_function"):
        ranking = per_case(model.decision_function(bags))
    else:
        ranking = probabilities[:, 1] if len(classes) == 2 else probabilities
    return FoldPredictions(np.searchsorted(classes, predicted), probabilities, ranking)


def metrics(tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
    if tested.ranking.ndim == 1:
        auc = _auc(tested.ranking, truth == 1)
    else:
        auc = float(np.mean([_auc(scores, truth == index) for index, scores in enumerate(tested.ranking.T)]))
    of_truth = np.maximum(tested.kept[np.arange(len(truth)), truth], np.finfo(float).eps)
    return {"error": float(np.mean(tested.predicted != truth)), "auc": auc, "log_loss": float(-np.log(of_truth).mean())}


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The share of positive–negative pairs in the right order, a tie counting half. NaN without any pair."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    pairs = len(negatives) * len(positives)
    if not pairs or np.isnan(scores).any():
        return np.nan
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.sum() / 2 / pairs)


class Replay(ClassifierMixin, BaseEstimator):
    """A fold's predictions with the positive class as 1, which is what scikit-learn's named scorers assume."""

    def __init__(self, tested: FoldPredictions, order: np.ndarray) -> None:
        self.tested, self.order, self.classes_ = tested, order, np.arange(len(order))

    def predict(self, _: Any) -> np.ndarray:
        return self.order[self.tested.predicted]

    def predict_proba(self, _: Any) -> np.ndarray:
        return self.tested.kept[:, self.order]

    def decision_function(self, _: Any) -> np.ndarray:
        return -self.tested.ranking if self.order[0] else self.tested.ranking
