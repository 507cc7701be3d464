"""The bags, labels and folds that all the models of a comparison share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import get_scorer

from mi_prob._support.checks import (
    check_classes,
    check_instance_classes,
    check_one_per_bag,
    check_values,
    one_array_per_bag,
)
from mi_prob._support.routing import innermost
from mi_prob._support.splits import Split, make_splits
from mi_prob.bags import Bags, as_bags

Scorers = dict[str, str | Callable[..., float]]

FOLD_COLUMNS = ("repeat", "fold", "n_train", "n_test")
_OF_TWO_CLASSES = ("f1", "jaccard", "precision", "recall", "roc_auc")
_RESERVED = {*FOLD_COLUMNS, "p_value", "seconds"}
_OF_CLASSES = {"error", "error_sd", "auc", "log_loss", "baseline_error"}
# Not "r2", which as a named scorer means just what the standard column does.
_OF_VALUES = {"rmse", "rmse_sd", "mae", "baseline_rmse"}


@dataclass(frozen=True)
class Experiment:
    """A case is what has a label: a bag, or for labelled instances an instance."""

    bags: Bags
    y: np.ndarray
    """Per bag, as the models take it."""
    classes: np.ndarray
    """Sorted. Regression has none."""
    truth: np.ndarray
    """Per case, the index of its class or its value."""
    groups: np.ndarray | None
    splits: list[Split]
    scorers: Scorers
    labels_instances: bool

    @property
    def is_regression(self) -> bool:
        return not len(self.classes)

    def cases(self, bags: np.ndarray) -> np.ndarray:
        return self.bags._rows(bags) if self.labels_instances else bags


def plan(
    models: Iterable[Any], bags: Any, y: Any, cv: Any, repeats: int, groups: Any, scoring: Any, random_state: Any
) -> Experiment:
    models, bags = list(models), as_bags(bags)
    for model in models:
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise ValueError(f"Expected an estimator, such as MILogistic(); got {model!r}.")
    regresses = {hasattr(model, "__sklearn_tags__") and is_regressor(model) for model in models}
    if len(regresses) > 1:
        raise ValueError("Classifiers and regressors cannot be ranked together; compare each kind on its own.")
    strata, per_instance = None, any(getattr(innermost(model), "_labels_instances", False) for model in models)
    if per_instance and any(_labels_bags(innermost(model)) for model in models):
        raise ValueError("Models of bags' labels and of instances' labels cannot be ranked together.")
    if regresses.pop():
        classes, labels = np.zeros(0), check_values(y, bags)
        truth = labels
    elif per_instance:
        flat, classes, truth = check_instance_classes(y, bags.sizes)
        labels = one_array_per_bag(bags.split(flat))
    else:
        labels, classes, truth = check_classes(y, bags)
        strata = labels
    groups = None if groups is None else check_one_per_bag(groups, bags, "groups")
    scorers = _check_scoring(scoring, _RESERVED | (_OF_CLASSES if len(classes) else _OF_VALUES))
    if len(classes) > 2 and (binary := [each for each in scorers.values() if each in _OF_TWO_CLASSES]):
        instead = "roc_auc_ovr" if binary[0] == "roc_auc" else f"{binary[0]}_macro"
        raise ValueError(f"The scorer {binary[0]!r} is for two classes; use {instead!r}.")
    splits = make_splits(cv, repeats, bags, labels, strata, groups, random_state)
    return Experiment(bags, labels, classes, truth, groups, splits, scorers, per_instance)


def _labels_bags(model: Any) -> bool:
    return hasattr(model, "_fit_folds") and not getattr(model, "_labels_instances", False)


def _check_scoring(scoring: Any, reserved: set[str]) -> Scorers:
    if isinstance(scoring, Mapping):
        scorers = dict(scoring)
    else:
        listed = (
            [] if scoring is None else [scoring] if isinstance(scoring, str) or callable(scoring) else list(scoring)
        )
        scorers = {scorer if isinstance(scorer, str) else "score": scorer for scorer in listed}
        if len(scorers) < len(listed):
            raise ValueError("Give several scorers distinct names, as a dict.")
    for name, scorer in scorers.items():
        get_scorer(scorer)
        if name in reserved or ("rmse" in reserved and name == "r2" != scorer):
            raise ValueError(f"The name {name!r} is taken by a standard column; give that scorer another.")
    return scorers
