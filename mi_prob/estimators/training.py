"""Checked training data: labels, weights and groups beside the encoded bags."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from mi_prob._support.checks import (
    check_classes,
    check_count,
    check_instance_classes,
    check_not_negative,
    check_one_per_bag,
    check_values,
    one_array_per_bag,
    preview,
)
from mi_prob.bags import Bags, as_bags
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.encoding import Encoding
from mi_prob.batch.moments import Moments


@dataclass(frozen=True)
class Training:
    bags: Bags
    encoding: Encoding
    data: Dataset
    classes: np.ndarray
    """Sorted. A measured label has none."""
    order: np.ndarray
    """The index in `classes` of each of the model's codes. With two classes, code 1 is the positive one."""
    y: np.ndarray
    """Per bag: the model's code, an array of its instances' codes, or the measured value."""
    groups: np.ndarray | None
    standardises_y: bool = False

    @classmethod
    def of_classes(cls, bags: Any, y: Any, pos_label: Any, groups: Any) -> Training:
        bags = as_bags(bags)
        _, classes, codes = check_classes(y, bags)
        if len(classes) > max(10, 0.7 * len(bags)):
            warnings.warn(
                f"The {len(bags)} bags have {len(classes)} classes. If the labels are measured, use a regressor.",
                stacklevel=4,
            )
        return cls._of(bags, *_with_positive_last(classes, codes, pos_label), groups)

    @classmethod
    def of_instance_classes(cls, bags: Any, y: Any, pos_label: Any, groups: Any) -> Training:
        bags = as_bags(bags)
        classes, order, codes = _with_positive_last(*check_instance_classes(y, bags.sizes)[1:], pos_label)
        return cls._of(bags, classes, order, one_array_per_bag(bags.split(codes)), groups)

    @classmethod
    def of_values(cls, bags: Any, y: Any, groups: Any, standardises_y: bool) -> Training:
        bags, none = as_bags(bags), np.zeros(0, int)
        return replace(cls._of(bags, none, none, check_values(y, bags), groups), standardises_y=standardises_y)

    @classmethod
    def unlabelled(cls, bags: Bags) -> Training:
        """As if all were of the first of two classes."""
        return cls._of(bags, np.arange(2), np.arange(2), np.zeros(len(bags), int), None)

    @classmethod
    def _of(cls, bags: Bags, classes: np.ndarray, order: np.ndarray, y: np.ndarray, groups: Any) -> Training:
        groups = None if groups is None else check_one_per_bag(groups, bags, "groups")
        encoding = Encoding.of(bags)
        return cls(bags, encoding, Dataset.of(bags, encoding), classes, order, y, groups)

    def labels(self, codes: np.ndarray) -> np.ndarray:
        """Back in the user's own terms."""
        return self.classes[self.order][codes] if len(self.classes) else codes

    def fold(self, weights: np.ndarray) -> Fold:
        fold = self.data.fold(weights)
        if not self.standardises_y:
            return fold
        target = Moments.of(self.y[:, None], np.ones(len(self.y), int)).scaling(weights)
        if not target.inverse_scale.all():
            raise ValueError(f"Every training bag has the label {target.mean.item():g}, so there is nothing to learn.")
        return fold._replace(target=target)

    def need_two_classes(self, estimator: Any, alternative: str = "") -> None:
        if len(self.classes) > 2:
            name = " ".join(repr(estimator).split())
            raise ValueError(
                f"{name} takes two classes, but the labels have {len(self.classes)}: {preview(self.classes)}. "
                f"Use {alternative}sklearn.multiclass.OneVsRestClassifier({name})."
            )

    def class_totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.y, weights, minlength=len(self.classes))

    def with_class_weight(self, weights: np.ndarray, class_weight: Any) -> np.ndarray:
        """The bags' final weights, in which every class must still be present."""
        labels, totals = self.classes[self.order].tolist(), self.class_totals(weights)
        if class_weight is None:
            factors = np.ones(len(labels))
        elif isinstance(class_weight, Mapping):
            if unknown := [label for label in class_weight if label not in labels]:
                raise ValueError(f"class_weight names {preview(unknown)}, but the classes are {preview(self.classes)}.")
            factors = np.array([class_weight.get(label, 1) for label in labels], float)
            if not (np.isfinite(factors) & (factors >= 0)).all():
                raise ValueError(f"Class weights must be finite and not negative; got {class_weight!r}.")
        elif isinstance(class_weight, str) and class_weight == "balanced":
            factors = totals.mean() / np.where(totals > 0, totals, 1)
        else:
            raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
        if (absent := totals * factors == 0).any():
            raise ValueError(
                f"No bag of class {labels[absent.argmax()]!r} has a positive weight; every class needs one."
            )
        return weights * factors[self.y]


def _with_positive_last(
    classes: np.ndarray, codes: np.ndarray, pos_label: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The classes, their order in the model, and the model's codes."""
    if pos_label is not None and pos_label not in classes.tolist():
        raise ValueError(f"pos_label={pos_label!r} is not among the classes {preview(classes)}.")
    if len(classes) == 2 and pos_label == classes.tolist()[0]:
        return classes, np.array([1, 0]), 1 - codes
    return classes, np.arange(len(classes)), codes


def need_a_varying_feature(fold: Fold) -> None:
    if not fold.features.inverse_scale.any():
        raise ValueError("No feature varies among the training bags, so there is nothing to learn from.")


def refuse_covariates(estimator: Any, bags: Bags) -> None:
    if bags.covariates is not None:
        raise ValueError(
            f"{type(estimator).__name__} cannot use covariates, but the bags have {preview(bags.covariates)}."
        )


def solver_limits(estimator: Any) -> dict[str, Any]:
    return {"max_iter": check_count(estimator.max_iter, "max_iter"), "tol": check_not_negative(estimator.tol, "tol")}


def as_seed(random_state: Any) -> int:
    """An integer is its own seed, so that a fold and a separate fit make the same choices."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int((np.random.RandomState() if random_state is None else check_random_state(random_state)).randint(2**31))
