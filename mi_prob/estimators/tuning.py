"""Choose a hyperparameter by cross-validation inside each training fold, with all the inner fits in one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from mi_prob.estimators.training import Training
from mi_prob.inference import engine
from mi_prob.inference.prediction import predict_folds
from mi_prob.inference.problem import Problem
from mi_prob.preparation import Fold
from mi_prob.progress import Report, part_of
from mi_prob.splits import stratified_splits

_INNER_FOLDS = 5
_WEIGHTS_PER_PASS = 2**21


def inner_log_loss(
    problem_with: Callable[[np.ndarray], Problem],
    grid: np.ndarray,
    training: Training,
    folds: Sequence[Fold],
    seed: int,
    report: Report,
) -> np.ndarray:
    """(folds, grid): the mean held-out log loss. `problem_with` takes one value per inner fit."""
    per_pass = max(1, _WEIGHTS_PER_PASS // (len(training.y) * len(grid) * _INNER_FOLDS))
    losses = np.zeros((len(folds), len(grid)))
    for first in range(0, len(folds), per_pass):
        outer = range(first, min(first + per_pass, len(folds)))
        inner = [(k, weights) for k in outer for weights in inner_weights(training, folds[k].weights, seed)]
        repeated = [fold for _, weights in inner for fold in [training.data.fold(weights)] * len(grid)]
        problem = problem_with(np.tile(grid, len(inner)))
        fits = engine.fit_folds(problem, training.data, training.y, repeated, part_of(report, len(outer) / len(folds)))
        log_proba = predict_folds(problem, fits, training.data).log_proba
        of_truth = log_proba[:, np.arange(len(training.y)), training.y].reshape(len(inner), len(grid), -1)
        for (k, weights), values in zip(inner, of_truth, strict=True):
            held_out = folds[k].weights > weights
            losses[k] -= values[:, held_out] @ folds[k].weights[held_out] / folds[k].weights.sum()
    return losses


def inner_weights(training: Training, weights: np.ndarray, seed: int) -> list[np.ndarray]:
    """The weights of each inner fold's training bags."""
    members = np.flatnonzero(weights)
    y, groups = training.y[members], None if training.groups is None else training.groups[members]
    fewest = pd.Series(members if groups is None else groups).groupby(y).nunique().min()
    if fewest < 2:
        unit = "bags" if groups is None else "groups"
        raise ValueError(f"Choosing by cross-validation needs at least two {unit} of each class; give a fixed value.")
    splits = stratified_splits(y, groups, min(_INNER_FOLDS, fewest), 1, seed)
    return [weights * np.isin(np.arange(len(weights)), members[train]) for train, _ in splits]
