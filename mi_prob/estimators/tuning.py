"""Choose a hyperparameter by cross-validation inside each training fold, with all the inner fits in one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from mi_prob._support.progress import Report, part_of
from mi_prob._support.splits import stratified_splits
from mi_prob.batch.dataset import Fold
from mi_prob.estimators.training import Training
from mi_prob.inference import engine
from mi_prob.inference.prediction import predict_folds
from mi_prob.inference.problem import Fit, Problem

_INNER_FOLDS = 5
_WEIGHTS_PER_PASS = 2**21


def inner_loss(
    problem_with: Callable[[np.ndarray], Problem],
    grid: np.ndarray,
    loss: Callable[[Sequence[Fit], np.ndarray, np.ndarray], np.ndarray],
    training: Training,
    folds: Sequence[Fold],
    seed: int,
    report: Report,
) -> np.ndarray:
    """(folds, grid): the mean held-out loss. `problem_with` takes one value per inner fit.

    `loss` gives (criteria, fits, bags), and the worst of the criteria's means counts.
    """
    per_pass = max(1, _WEIGHTS_PER_PASS // (len(training.y) * len(grid) * _INNER_FOLDS))
    losses = [0.0] * len(folds)
    for first in range(0, len(folds), per_pass):
        outer = range(first, min(first + per_pass, len(folds)))
        inner = [(k, weights) for k in outer for weights in inner_weights(training, folds[k].weights, seed)]
        repeated = [
            fold
            for k, weights in inner
            for fold in [training.data.fold(weights)._replace(target=folds[k].target)] * len(grid)
        ]
        problem = problem_with(np.tile(grid, len(inner)))
        fits = engine.fit_folds(problem, training.data, training.y, repeated, part_of(report, len(outer) / len(folds)))
        predicted = np.split(predict_folds(problem, fits, training.data).bags, len(inner))
        for position, ((k, weights), values) in enumerate(zip(inner, predicted, strict=True)):
            held_out, own = folds[k].weights > weights, fits[position * len(grid) : (position + 1) * len(grid)]
            shares = folds[k].weights[held_out] / folds[k].weights.sum()
            losses[k] += loss(own, values[:, held_out], training.y[held_out]) @ shares
    return np.max(losses, axis=1)


def inner_weights(training: Training, weights: np.ndarray, seed: int) -> list[np.ndarray]:
    """The weights of each inner fold's training bags."""
    members = np.flatnonzero(weights)
    groups = None if training.groups is None else training.groups[members]
    strata = training.y[members] if len(training.classes) else np.zeros(len(members), int)
    fewest = pd.Series(members if groups is None else groups).groupby(strata).nunique().min()
    least, unit = 2 if len(training.classes) else 3, "bags" if groups is None else "groups"
    if fewest < least:
        needed = f"two {unit} of each class" if len(training.classes) else f"three {unit}"
        raise ValueError(f"Choosing by cross-validation needs at least {needed}; give a fixed value.")
    splits = stratified_splits(strata, groups, min(_INNER_FOLDS, fewest), 1, seed)
    return [weights * np.isin(np.arange(len(weights)), members[train]) for train, _ in splits]
