"""Choose a ridge by cross-validation inside each training fold, with all the inner fits in one batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.progress import Report, part_of
from mi_prob._support.splits import stratified_splits
from mi_prob.batch import Fold
from mi_prob.estimators.training import Training
from mi_prob.inference.engine import Fit, LabelTarget

_INNER_FOLDS = 5
WEIGHTS_PER_PASS = 2**21


def inner_loss(
    target: Any,
    grid: np.ndarray,
    loss: Callable[[LabelTarget, Sequence[Fit]], np.ndarray],
    training: Training,
    folds: Sequence[Fold],
    report: Report,
) -> np.ndarray:
    """(folds, grid): the mean held-out loss of each ridge.

    `loss` gives (criteria, fits, bags), and the worst of the criteria's means counts.
    """
    per_pass = max(1, WEIGHTS_PER_PASS // (len(training.y) * len(grid) * _INNER_FOLDS))
    losses = [0.0] * len(folds)
    for first in range(0, len(folds), per_pass):
        outer = range(first, min(first + per_pass, len(folds)))
        seed = target.solver.seed
        inner = [(k, weights) for k in outer for weights in inner_weights(training, folds[k].weights, seed)]
        scaled = [training.data.fold(weights)._replace(target=folds[k].target) for k, weights in inner]
        repeated = [fold for fold in scaled for _ in grid]
        each = replace(target, problem=target.problem.with_ridges(np.tile(grid, len(inner))))
        fits = each.maximise(repeated, part_of(report, len(outer) / len(folds)))
        for (k, weights), values in zip(inner, np.split(loss(each, fits), len(inner), axis=1), strict=True):
            held_out = folds[k].weights > weights
            losses[k] += values[..., held_out] @ (folds[k].weights[held_out] / folds[k].weights.sum())
    return np.max(losses, axis=1)


def inner_weights(training: Training, weights: np.ndarray, seed: int) -> list[np.ndarray]:
    """The weights of each inner fold's training bags."""
    members = np.flatnonzero(weights)
    groups = None if training.groups is None else training.groups[members]
    classes = training.outcome.strata(training.y)
    strata = np.zeros(len(members), int) if classes is None else classes.codes[members]
    fewest = pd.Series(members if groups is None else groups).groupby(strata).nunique().min()
    least, unit = 3 if classes is None else 2, "bags" if groups is None else "groups"
    if fewest < least:
        needed = f"three {unit}" if classes is None else f"two {unit} of each class"
        raise ValueError(f"Choosing by cross-validation needs at least {needed}; give a fixed value.")
    splits = stratified_splits(strata, groups, min(_INNER_FOLDS, fewest), 1, seed)
    return [weights * np.isin(np.arange(len(weights)), members[train]) for train, _ in splits]
