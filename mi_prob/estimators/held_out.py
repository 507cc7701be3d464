"""Fit with some bags held out. Cross-validation, the stack, leave-one-out and discovery each bring their own folds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from mi_prob._support.progress import Report, part_of
from mi_prob._support.routing import fit_with
from mi_prob.bags import Bags
from mi_prob.batch import Fold
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import WEIGHTS_PER_PASS, FoldResult, Training

Part = TypeVar("Part")


def fit_folds(
    estimator: BagEstimator,
    settings: Settings,
    training: Training,
    parts: Sequence[Part],
    fold_of: Callable[[Part], Fold],
    report: Report,
) -> Iterator[list[FoldResult]]:
    """The result for each part, in runs of as many as are fitted side by side. A held-out bag has the weight 0.

    Each fold is made only when its turn comes, so that leave-one-out takes no memory in the square of the bags.
    """
    per_pass = settings.method._folds_per_pass if estimator._can_batch_folds(training.bags) else 1
    per_pass = min(per_pass, max(1, WEIGHTS_PER_PASS // len(training.y)))
    for first in range(0, len(parts), per_pass):
        folds = [fold_of(part) for part in parts[first : first + per_pass]]
        yield estimator._fit_and_diagnose(settings, training, folds, part_of(report, len(folds) / len(parts)))


def fit_copy(estimator: Any, bags: Bags, y: Any, train: np.ndarray, **per_bag: np.ndarray | None) -> Any:
    """For an estimator that cannot take folds as weights, such as a pipeline: a copy, fitted to the bags in `train`."""
    given = {name: values[train] for name, values in per_bag.items() if values is not None}
    return fit_with(clone(estimator), bags[train], y[train], **given)
