"""Checked training data: labels, weights and groups beside the encoded bags."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from mi_prob._checks import check_classes, check_count, check_not_negative, check_one_per_bag, preview
from mi_prob.bags import Bags, as_bags
from mi_prob.encoding import Encoding
from mi_prob.preparation import Dataset


@dataclass(frozen=True)
class Training:
    bags: Bags
    encoding: Encoding
    data: Dataset
    classes: np.ndarray
    """Sorted."""
    order: np.ndarray
    """The index in `classes` of each of the model's codes. With two classes, code 1 is the positive one."""
    y: np.ndarray
    """The model's codes."""
    groups: np.ndarray | None

    @classmethod
    def check(cls, bags: Any, y: Any, pos_label: Any, groups: Any) -> Training:
        bags = as_bags(bags)
        _, classes, codes = check_classes(y, bags)
        order = np.arange(len(classes))
        if pos_label is not None:
            if pos_label not in classes.tolist():
                raise ValueError(f"pos_label={pos_label!r} is not among the classes {preview(classes)}.")
            if len(classes) == 2 and classes.tolist().index(pos_label) == 0:
                order, codes = order[::-1], 1 - codes
        groups = None if groups is None else check_one_per_bag(groups, bags, "groups")
        encoding = Encoding.of(bags)
        return cls(bags, encoding, Dataset.of(bags, encoding), classes, order, codes, groups)

    @classmethod
    def unlabelled(cls, bags: Bags) -> Training:
        """As if all were of the first of two classes."""
        encoding, both = Encoding.of(bags), np.arange(2)
        return cls(bags, encoding, Dataset.of(bags, encoding), both, both, np.zeros(len(bags), int), None)

    def need_two_classes(self, estimator: Any) -> None:
        if len(self.classes) > 2:
            name = type(estimator).__name__
            raise ValueError(
                f"{name} takes two classes, but the labels have {len(self.classes)}: {preview(self.classes)}. "
                f"Use sklearn.multiclass.OneVsRestClassifier({name}())."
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
