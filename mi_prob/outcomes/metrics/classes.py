"""The error, AUC and log loss of any classifier. The truth is an index into the sorted classes.

scikit-learn's own metrics give the same values, but over a hundred folds their input checks cost more than the fits.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_instance_classes, check_one_per_bag, id_text
from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics, says_it_is_a_regressor
from mi_prob.outcomes.metrics.calibration import calibration_slope
from mi_prob.outcomes.metrics.held_out import TestSet
from mi_prob.outcomes.metrics.results import CVFigures, CVResult, Result, from_fields
from mi_prob.outcomes.metrics.scales import Gain, Loss, Scale, Share
from mi_prob.outcomes.metrics.uneven_folds import ranked_within_uneven_folds

_SCORERS_OF_TWO = ("f1", "jaccard", "precision", "recall", "roc_auc")
_SCORERS_OF_SHARES = (*_SCORERS_OF_TWO, "average_precision", "balanced_accuracy")


@dataclass(frozen=True, eq=False)
class ClassMetrics(Metrics):
    """The fields are those of `ClassOutcome`. A ranking is for the second of two classes, or for each of more."""

    classes: np.ndarray
    order: np.ndarray
    pos_label: Hashable
    stated: list[Hashable] | None

    figures: ClassVar[tuple[str, ...]] = ("error", "auc", "log_loss")
    kind = "classes"
    baseline_name = "majority class"

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        if tested.ranking.ndim == 1:
            auc = _auc(tested.ranking, truth == 1)
        else:
            aucs = [_auc(tested.ranking[:, index], truth == index) for index in np.unique(truth)]
            auc = float(np.mean(aucs))
        return {"error": _error(tested, truth), "auc": auc, "log_loss": _log_loss(tested, truth)}

    def details(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        slope = {"calibration_slope": calibration_slope(tested.kept, truth)}
        is_right = tested.predicted == truth
        among = self._denominators(tested.predicted, truth)
        return {name: float(is_right[own].mean()) if own.any() else np.nan for name, own in among.items()} | slope

    def comparable(self, sets: list[TestSet], truth: np.ndarray) -> list[TestSet]:
        return ranked_within_uneven_folds(sets, truth, len(self.classes))

    def scores_for(self, tested: FoldPredictions, index: int) -> np.ndarray:
        """By which one class is told from the rest."""
        return tested.ranking[:, index] if tested.ranking.ndim > 1 else tested.ranking * (1 if index else -1)

    def auc_of(self, index: int, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        return {"auc": _auc(self.scores_for(tested, index), truth == index)}

    def auc_scale(self, truth: np.ndarray) -> Share:
        """A misplaced case loses half of its pairs, so each case of the rarer of two classes is worth two trials."""
        counts = np.unique(truth, return_counts=True)[1]
        return Share(2 * counts.min() if len(counts) < 3 else len(counts) ** 2 / np.sum(1 / counts))

    def _denominators(self, predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
        """For two classes, the cases of which each of these figures is the share that is classed rightly."""
        if len(self.classes) > 2:
            return {}
        positive = self.classes.tolist().index(self.pos_label)
        of_truth = {"sensitivity": truth == positive, "specificity": truth != positive}
        return of_truth | {"ppv": predicted == positive, "npv": predicted != positive}

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        mistakes = -np.log(np.maximum(tested.kept.min(axis=1), np.finfo(float).eps))
        # A model that rules a class out may do so wrongly, which would outweigh all other losses.
        mistake = np.mean(mistakes**2) ** 0.5 if tested.kept.all() else mistakes.max()
        scales = {"error": Share(len(truth)), "auc": self.auc_scale(truth), "log_loss": Loss(mistake)}
        return scales | {name: Share(own.sum()) for name, own in self._denominators(tested.predicted, truth).items()}

    def scale_of_scorer(self, scorer: str, scales: dict[str, Scale]) -> Scale:
        if scorer.startswith(_SCORERS_OF_SHARES):
            return scales.get("auc", scales["error"])
        if scorer.endswith("likelihood_ratio"):
            return Loss() if scorer.startswith("positive") else Gain(best=0.0)
        return scales["error"] if scorer.endswith("accuracy") else super().scale_of_scorer(scorer, scales)

    def read(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        codes, labels = pd.factorize(self._labels(y, bags))
        exact = {label: index for index, label in enumerate(self.classes.tolist())}
        spelled = {_spelling(label): index for label, index in exact.items()}
        indices = np.array([exact.get(label, spelled.get(_spelling(label), -1)) for label in labels.tolist()])
        if (indices < 0).any():
            raise ValueError(
                f"The cohort has the labels {preview(labels[indices < 0])}, but the model knows only "
                f"{preview(self.classes)}."
            )
        if not np.ptp(indices):
            raise ValueError(
                f"The whole cohort has one class, {preview(labels[:1])}, and a model is judged by telling classes "
                "apart. Add bags of another class, or count the results of predict."
            )
        return indices[codes]

    def _labels(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        return check_one_per_bag(y, bags, "labels")

    def as_columns(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, np.ndarray]:
        columns = {"truth": self.classes[truth], "prediction": self.classes[tested.predicted]}
        if np.isnan(tested.kept).all():
            return columns
        is_binary = "auc" in self.figures and len(self.classes) == 2
        shown = [self.classes.tolist().index(self.pos_label)] if is_binary else self.order
        return columns | {f"probability_{self.classes[index]}": tested.kept[:, index] for index in shown}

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

    kind = "instances' labels"

    def _labels(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        return check_instance_classes(y, bags, least=1)[0]

    def truth(self, y: np.ndarray) -> np.ndarray:
        return self.order[np.concatenate(list(y))]

    def cases(self, bags: Bags, positions: np.ndarray) -> np.ndarray:
        return bags._rows(positions)

    def _per_case(self, per_bag: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(per_bag)


class GradeMetrics(ClassMetrics):
    """The ranked probability score is the mean squared error of the cumulative probabilities."""

    figures = ("rps", "error", "mae", "kappa", "log_loss")
    kind = "ordered classes"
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

    def details(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        return {}

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        of_grades = {"rps": Loss(0.25 / (len(self.classes) - 1)), "mae": Loss(1.0), "kappa": Gain(loss=Loss(1.0))}
        return super().scales(tested, truth) | of_grades

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> CVFigures:
        return CVFigures(self.figures, self.baseline_name, **fields, **self._fields_of_classes(kept, truth))

    def as_seen_by(self, model: BaseEstimator) -> ClassMetrics:
        """The highest grade is the positive one for every model."""
        return self


def _spelling(label: Hashable) -> str:
    """One file gives a class as 1, and another as "1" or 1.0."""
    return id_text(label).removesuffix(".0")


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
