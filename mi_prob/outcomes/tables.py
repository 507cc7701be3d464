"""The columns of a table of predictions. `ends` holds intervals, with their two ends on the last axis, or is None."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from mi_prob.bags import Bags

Table = dict[str, np.ndarray]


class Columns:
    """For a label that is one number, in whose units the instances' scores are too."""

    def of_bags(self, model: BaseEstimator, bags: Bags, ends: np.ndarray | None) -> Table:
        return {"prediction": model.predict(bags)} | _interval(ends)

    def of_instances(self, scores: np.ndarray, ends: np.ndarray | None) -> Table:
        return {"score": scores} | _interval(ends)

    def bag_scores(self, model: BaseEstimator, bags: Bags) -> np.ndarray | None:
        """The bags' predictions in the form of `predict_instances`, if a public method gives them so."""
        return model.predict(bags)


@dataclass(frozen=True)
class LinkColumns(Columns):
    """For an outcome whose instances' scores are not in the units of its predictions."""

    prediction: str = "prediction"

    def of_bags(self, model: BaseEstimator, bags: Bags, ends: np.ndarray | None) -> Table:
        return {self.prediction: model.predict(bags)} | _interval(ends)

    def bag_scores(self, model: BaseEstimator, bags: Bags) -> None:
        return None


@dataclass(frozen=True, eq=False)
class GradeColumns(Columns):
    """A bag has a probability for each grade, from the lowest up. An instance has one score."""

    classes: np.ndarray
    order: np.ndarray

    def of_bags(self, model: BaseEstimator, bags: Bags, ends: np.ndarray | None) -> Table:
        per_grade = _per_class(self.classes, self.order, model.predict_proba(bags), ends)
        return {"prediction": model.predict(bags)} | per_grade

    def bag_scores(self, model: BaseEstimator, bags: Bags) -> None:
        return None


@dataclass(frozen=True, eq=False)
class ClassColumns(Columns):
    """The probability of the positive one of two classes, or of each of several. Some classifiers give none."""

    classes: np.ndarray
    pos_label: Hashable

    def of_bags(self, model: BaseEstimator, bags: Bags, ends: np.ndarray | None) -> Table:
        probabilities = self.bag_scores(model, bags)
        further = {} if probabilities is None else self.of_instances(probabilities, ends)
        return {"prediction": model.predict(bags)} | further

    def of_instances(self, scores: np.ndarray, ends: np.ndarray | None) -> Table:
        if len(self.classes) > 2:
            return _per_class(self.classes, np.arange(len(self.classes)), scores, ends)
        return {f"probability_{self.pos_label}": scores} | _interval(ends)

    def bag_scores(self, model: BaseEstimator, bags: Bags) -> np.ndarray | None:
        if not hasattr(model, "predict_proba"):
            return None
        probabilities = model.predict_proba(bags)
        return probabilities if len(self.classes) > 2 else probabilities[:, self.classes.tolist().index(self.pos_label)]


class InstanceClassColumns(ClassColumns):
    """For labelled instances, whose bags have no prediction."""

    def bag_scores(self, model: BaseEstimator, bags: Bags) -> None:
        return None


def _interval(ends: np.ndarray | None, suffix: str = "") -> Table:
    return {} if ends is None else {f"lower{suffix}": ends[:, 0], f"upper{suffix}": ends[:, 1]}


def _per_class(classes: np.ndarray, order: np.ndarray, probabilities: np.ndarray, ends: np.ndarray | None) -> Table:
    table = {}
    for index in order:
        table[f"probability_{classes[index]}"] = probabilities[:, index]
        table |= _interval(None if ends is None else ends[:, index], f"_{classes[index]}")
    return table
