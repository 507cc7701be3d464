"""The folds inside each training fold, on which ridges are compared."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.splits import stratified_splits
from mi_prob.batch import Fold
from mi_prob.estimators.training import WEIGHTS_PER_PASS, Training

_INNER_FOLDS = 5


class TooFewForFoldsError(ValueError):
    pass


def in_passes(folds: Sequence[Fold], weights_per_fold: int) -> list[Sequence[Fold]]:
    step = max(1, WEIGHTS_PER_PASS // (weights_per_fold * _INNER_FOLDS))
    return [folds[first : first + step] for first in range(0, len(folds), step)]


class InnerFolds(NamedTuple):
    outer: Sequence[Fold]
    folds: list[Fold]
    owner: np.ndarray
    """Each inner fold's place among the outer ones."""

    @classmethod
    def of(cls, training: Training, outer: Sequence[Fold], seed: int) -> "InnerFolds":
        parts = [[training.within(fold, own) for own in inner_weights(training, fold.weights, seed)] for fold in outer]
        return cls(outer, list(chain.from_iterable(parts)), np.repeat(np.arange(len(outer)), list(map(len, parts))))

    def mean_losses(self, losses: np.ndarray) -> np.ndarray:
        """From (criteria, inner folds × settings, bags) to (outer folds, settings). The worst criterion counts."""
        losses_of: list[list[np.ndarray]] = [[] for _ in self.outer]
        shares_of: list[list[np.ndarray]] = [[] for _ in self.outer]
        for k, fold, values in zip(self.owner, self.folds, np.split(losses, len(self.folds), axis=1), strict=True):
            weights = self.outer[k].weights
            held_out = weights > fold.weights
            losses_of[k].append(values[..., held_out])
            shares_of[k].append(weights[held_out] / weights.sum())
        totals = [
            _without_a_wild_one(np.concatenate(own, axis=-1)) @ np.concatenate(shares)
            for own, shares in zip(losses_of, shares_of, strict=True)
        ]
        return np.nan_to_num(np.max(totals, axis=1), nan=np.inf, posinf=np.inf)


def _without_a_wild_one(losses: np.ndarray) -> np.ndarray:
    """The largest loss on the last axis is capped far above the next, so that one bag cannot choose the ridge."""
    second = np.sort(losses, axis=-1)[..., -2:-1]
    with np.errstate(invalid="ignore"):
        return np.minimum(losses, second + 3 * (second - np.median(losses, axis=-1, keepdims=True)))


def inner_weights(training: Training, weights: np.ndarray, seed: int) -> list[np.ndarray]:
    """The weights of each inner fold's training bags."""
    members = np.flatnonzero(weights)
    groups = None if training.groups is None else training.groups[members]
    classes = training.outcome.strata(training.y)
    strata = np.zeros(len(members), int) if classes is None else classes.codes[members]
    counts = pd.Series(members if groups is None else groups).groupby(strata).nunique()
    fewest = counts.min()
    least, unit = 3 if classes is None else 2, "bags" if groups is None else "groups"
    if fewest < least:
        needed = f"three {unit}" if classes is None else f"two {unit} of each class"
        rarest = "" if classes is None else f", and {classes.categories.tolist()[counts.idxmin()]!r} has one"
        raise TooFewForFoldsError(
            f"Choosing a ridge by cross-validation needs at least {needed}{rarest}. Give a fixed ridge."
        )
    splits = stratified_splits(strata, groups, min(_INNER_FOLDS, fewest), 1, seed)
    return [weights * np.isin(np.arange(len(weights)), members[train]) for train, _ in splits]
