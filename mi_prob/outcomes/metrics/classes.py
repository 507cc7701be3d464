"""The error, AUC and log loss of any classifier. The truth is an index into the sorted classes.

scikit-learn's own metrics give the same values, but over a hundred folds their input checks cost more than the fits.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score

from mi_prob._support.per_bag import check_one_per_bag
from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics, says_it_is_a_regressor
from mi_prob.outcomes.metrics.results import CVFigures, CVResult, Result, from_fields

_SCORERS_OF_TWO = ("f1", "jaccard", "precision", "recall", "roc_auc")


@dataclass(frozen=True, eq=False)
class ClassMetrics(Metrics):
    """The fields are those of `ClassOutcome`. A ranking is for the second of two classes, or for each of more."""

    classes: np.ndarray
    order: np.ndarray
    pos_label: Hashable
    stated: list[Hashable] | None

    figures: ClassVar[tuple[str, ...]] = ("error", "auc", "log_loss")
    baseline_name = "majority class"

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        if tested.ranking.ndim == 1:
            auc = _auc(tested.ranking, truth == 1)
        else:
            auc = float(np.mean([_auc(scores, truth == index) for index, scores in enumerate(tested.ranking.T)]))
        return {"error": _error(tested, truth), "auc": auc, "log_loss": _log_loss(tested, truth)}

    def score(self, model: BaseEstimator, bags: Bags, y: ArrayLike, weights: np.ndarray | None) -> float:
        return accuracy_score(check_one_per_bag(y, bags, "labels"), model.predict(bags), sample_weight=weights)

    def truth(self, y: np.ndarray) -> np.ndarray:
        return self.order[y]

    def tested(self, values: np.ndarray) -> FoldPredictions:
        log_proba = values[:, np.argsort(self.order)]
        ranking = log_proba[:, 1] - log_proba[:, 0] if len(self.classes) == 2 else log_proba
        return FoldPredictions(log_proba.argmax(axis=1), np.exp(log_proba), ranking)

    def test(self, model: BaseEstimator, bags: Bags) -> FoldPredictions:
        """The probabilities are NaN for a model that gives none."""
        predicted = self._per_case(model.predict(bags))
        if not np.isin(predicted, self.classes).all():
            raise ValueError(f"{type(model).__name__} predicted values that are not classes; is it a classifier?")
        probabilities = np.full((len(predicted), len(self.classes)), np.nan)
        if hasattr(model, "predict_proba"):
            in_sorted_order = np.argsort(getattr(model, "classes_", self.classes))
            probabilities = self._per_case(model.predict_proba(bags))[:, in_sorted_order]
        if hasattr(model, "decision_function"):
            ranking = self._per_case(model.decision_function(bags))
        else:
            ranking = probabilities[:, 1] if len(self.classes) == 2 else probabilities
        return FoldPredictions(np.searchsorted(self.classes, predicted), probabilities, ranking)

    def _per_case(self, per_bag: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(per_bag)

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        n_cases = len(test_truth)
        shares = np.bincount(training_truth, minlength=len(self.classes)) / len(training_truth)
        return FoldPredictions(np.full(n_cases, shares.argmax()), np.tile(shares, (n_cases, 1)), np.zeros(n_cases))

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> Result:
        return from_fields(CVResult, fields | self._fields_of_classes(kept, truth))

    def _fields_of_classes(self, kept: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        labels = self.classes[truth]
        return {"probabilities": kept, "classes": self.classes, "labels": labels, "pos_label": self.pos_label}

    def as_seen_by(self, model: BaseEstimator) -> ClassMetrics:
        given = [value for key, value in model.get_params().items() if key.split("__")[-1] == "pos_label"]
        classes = self.classes.tolist()
        chosen = [label for label in classes if label in given]
        return replace(self, pos_label=chosen[0] if chosen else (self.stated or classes)[-1])

    def can_judge_foreign(self, model: BaseEstimator) -> bool:
        return not says_it_is_a_regressor(model)

    def check_scorer(self, scorer: object) -> None:
        if len(self.classes) > 2 and scorer in _SCORERS_OF_TWO:
            instead = "roc_auc_ovr" if scorer == "roc_auc" else f"{scorer}_macro"
            raise ValueError(f"The scorer {scorer!r} is for two classes; use {instead!r}.")

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[BaseEstimator, np.ndarray]:
        is_flipped = len(self.classes) == 2 and self.pos_label == self.classes.tolist()[0]
        order = np.array([1, 0]) if is_flipped else np.arange(len(self.classes))
        return _Replay(tested, order), order[truth]


class InstanceMetrics(ClassMetrics):
    """For labelled instances, which take the place of the bags as cases."""

    def truth(self, y: np.ndarray) -> np.ndarray:
        return self.order[np.concatenate(list(y))]

    def cases(self, bags: Bags, positions: np.ndarray) -> np.ndarray:
        return bags._rows(positions)

    def _per_case(self, per_bag: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(per_bag)


class GradeMetrics(ClassMetrics):
    """The ranked probability score is the mean squared error of the cumulative probabilities."""

    figures = ("rps", "error", "mae", "kappa", "log_loss")
    baseline_name = "class shares"
    other_kinds = ("classes",)

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        grade_of = np.argsort(self.order)
        grades = grade_of[truth]
        predicted = grade_of[tested.predicted]
        misses = tested.kept[:, self.order].cumsum(axis=1) - (grades[:, None] <= np.arange(len(self.classes)))
        by_chance = grades.var() + predicted.var() + (grades.mean() - predicted.mean()) ** 2
        return {
            "rps": float(np.mean(misses[:, :-1] ** 2)),
            "error": _error(tested, truth),
            "mae": float(np.abs(grades - predicted).mean()),
            "kappa": float(1 - np.mean((grades - predicted) ** 2) / by_chance) if by_chance else np.nan,
            "log_loss": _log_loss(tested, truth),
        }

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> CVFigures:
        return CVFigures(self.figures, self.baseline_name, **fields, **self._fields_of_classes(kept, truth))

    def as_seen_by(self, model: BaseEstimator) -> ClassMetrics:
        """The highest grade is the positive one for every model."""
        return self


def _error(tested: FoldPredictions, truth: np.ndarray) -> float:
    return float(np.mean(tested.predicted != truth))


def _log_loss(tested: FoldPredictions, truth: np.ndarray) -> float:
    of_truth = np.maximum(tested.kept[np.arange(len(truth)), truth], np.finfo(float).eps)
    return float(-np.log(of_truth).mean())


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The share of positive–negative pairs in the right order, a tie counting half. NaN without any pair."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    pairs = len(negatives) * len(positives)
    if not pairs or np.isnan(scores).any():
        return np.nan
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.sum() / 2 / pairs)


class _Replay(ClassifierMixin, BaseEstimator):
    """A fold's predictions with the positive class as 1, which is what scikit-learn's named scorers assume."""

    def __init__(self, tested: FoldPredictions, order: np.ndarray) -> None:
        self.tested = tested
        self.order = order
        self.classes_ = np.arange(len(order))

    def predict(self, _: object) -> np.ndarray:
        return self.order[self.tested.predicted]

    def predict_proba(self, _: object) -> np.ndarray:
        return self.tested.kept[:, self.order]

    def decision_function(self, _: object) -> np.ndarray:
        return -self.tested.ranking if self.order[0] else self.tested.ranking
