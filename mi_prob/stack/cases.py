"""The training bags as the stack's members learn from them, and the folds in which they are held out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_prob.batch import Dataset, Fold
from mi_prob.estimators.training import Training

_FOLDS, _FEWEST_BAGS = 5, 4
# Where fewer than this share of the bags differ, they are alike by nature, as with a few nominal features.
_LEAST_DISTINCT = 0.25


class Cases(NamedTuple):
    """A case is a bag with its copies. A copy that stayed in training would give away a held-out bag's label."""

    training: Training
    """Of the bags with a positive weight."""
    fold: Fold
    keys: np.ndarray
    """Each instance's `sort_keys`."""
    bags: np.ndarray
    """A position for each case, in an order that follows only their contents and the seed."""
    weights: np.ndarray
    """Of the cases; their mean is 1."""
    held_out_in: np.ndarray
    """Each bag's inner fold."""

    @classmethod
    def of(cls, training: Training, fold: Fold, rng: np.random.Generator) -> Cases:
        if len(used := np.flatnonzero(fold.weights)) < len(fold.weights):
            groups = None if training.groups is None else training.groups[used]
            training = Training.of(training.bags[used], training.encoding, training.outcome, training.y[used], groups)
            fold = fold._replace(weights=fold.weights[used])
        data, keys = training.data, training.data.sort_keys(fold.features)
        case_of = _cases(training)
        first = np.unique(case_of, return_index=True)[1]
        order = np.lexsort((data.sizes[first], data.sum_per_bag(keys)[first].round(6)))[rng.permutation(len(first))]
        weights, bags = np.bincount(case_of, fold.weights)[order], first[order]
        held_out_in = np.empty(len(bags), int)
        held_out_in[order] = _inner_folds(training, bags)
        return cls(training, fold, keys, bags, weights / weights.mean(), held_out_in[case_of])

    @property
    def covariates(self) -> np.ndarray:
        """Standardised."""
        return self.fold.covariates.apply(self.training.data.covariates[self.bags])

    @property
    def blocks(self) -> np.ndarray | None:
        """The cases' inner folds, if groups rule out leaving them out one by one."""
        return None if self.training.groups is None else self.held_out_in[self.bags]

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Instances in random order, and their weights. Each case has its own chance, whatever its size."""
        data: Dataset = self.training.data
        rank = np.full(len(data.sizes), -1)
        rank[self.bags] = np.arange(len(self.bags))
        owners = np.repeat(rank, data.sizes)
        rows = np.lexsort((self.keys, owners))[np.count_nonzero(owners < 0) :]
        chance = (self.weights / data.sizes[self.bags])[owners[rows]]
        drawn = np.argsort(rng.exponential(size=len(rows)) / chance)[:count]
        share = chance[drawn] if len(drawn) == len(rows) else np.ones(count)
        # Files are read in their order.
        ascending, places = np.unique(rows[drawn], return_inverse=True)
        return data.features[ascending][places], share / share.sum()


def _cases(training: Training) -> np.ndarray:
    groups = [] if training.groups is None else [pd.factorize(training.groups)[0]]
    keys = np.column_stack([training.data.kinds(), training.y, np.nan_to_num(training.data.covariates), *groups])
    case_of = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return case_of if case_of.max() + 1 > _LEAST_DISTINCT * len(case_of) else np.arange(len(case_of))


def _inner_folds(training: Training, bags: np.ndarray) -> np.ndarray:
    """Deal the groups out, the largest first, each to the fold that has least of its classes."""
    groups = np.arange(len(bags)) if training.groups is None else pd.factorize(training.groups[bags])[0]
    if len(bags) < _FEWEST_BAGS or not groups.max():
        raise ValueError(
            f"The stack judges its members on held-out bags, so it needs at least {_FEWEST_BAGS} different bags and "
            f"2 groups; got {len(bags)} and {groups.max() + 1}. Use one model, such as MIPrototypes."
        )
    strata = training.outcome.strata(training.y)
    counts = pd.crosstab(groups, np.zeros(len(bags)) if strata is None else strata.codes[bags]).to_numpy()
    loads, fold_of = np.zeros((min(_FOLDS, len(counts)), counts.shape[1]), int), np.empty(len(counts), int)
    for group in np.argsort(-counts.sum(axis=1), kind="stable"):
        fold_of[group] = np.lexsort((loads.sum(axis=1), loads @ counts[group]))[0]
        loads[fold_of[group]] += counts[group]
    return fold_of[groups]
