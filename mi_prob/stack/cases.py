"""The training bags as the stack's members learn from them, and the folds in which they are held out."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from mi_prob.batch import Dataset, Fold
from mi_prob.estimators.training import Training

_FOLDS, _FEWEST_BAGS = 5, 4
# Bags of features with few values, such as nominal ones, are often equal without being copies.
_MOST_DISTINCT, _FEW_VALUES, _BAGS_TO_LOOK_AT, _ROWS_TO_LOOK_AT = 0.25, 10, 20, 1000


class Cases(NamedTuple):
    """A case is a bag with its exact copies."""

    training: Training
    """Of the bags with a positive weight."""
    fold: Fold
    keys: np.ndarray
    """Each instance's `sort_keys`."""
    bags: np.ndarray
    """A position for each case, in an order that follows only their contents and the seed."""
    weights: np.ndarray
    """Of the cases; their mean is 1."""
    blocks: np.ndarray
    """A number per case, shared by those of one group or with the same instances. They would give each other away."""
    held_out_in: np.ndarray
    """Each bag's inner fold."""
    used: np.ndarray
    """Where its bags lie among all that were given."""

    @classmethod
    def of(cls, training: Training, fold: Fold, rng: np.random.Generator) -> Cases:
        if len(used := np.flatnonzero(fold.weights)) < len(fold.weights):
            groups = None if training.groups is None else training.groups[used]
            training = Training.of(training.bags[used], training.encoding, training.outcome, training.y[used], groups)
            fold = fold._replace(weights=fold.weights[used])
        data, keys = training.data, training.data.sort_keys(fold.features)
        kinds = _kinds(data)
        groups = np.arange(len(kinds)) if training.groups is None else pd.factorize(training.groups)[0]
        case_of = np.unique(np.c_[kinds, training.y, np.nan_to_num(data.covariates)], axis=0, return_inverse=True)[
            1
        ].ravel()
        first = np.unique(case_of, return_index=True)[1]
        order = np.lexsort((data.sizes[first], data.sum_per_bag(keys)[first].round(6)))[rng.permutation(len(first))]
        weights, bags = np.bincount(case_of, fold.weights)[order], first[order]
        blocks = pd.factorize(_connected(kinds, groups)[bags])[0]
        held_out_in = _inner_folds(training, bags, blocks)[np.argsort(order)][case_of]
        return cls(training, fold, keys, bags, weights / weights.mean(), blocks, held_out_in, used)

    def among(self, count: int, values: np.ndarray) -> np.ndarray:
        """A value for each of the bags that were given, with 0 for those of no weight."""
        return np.bincount(self.used, values, count)

    @property
    def covariates(self) -> np.ndarray:
        """Standardised."""
        return self.fold.covariates.apply(self.training.data.covariates[self.bags])

    def worth(self, residuals: np.ndarray, scores: np.ndarray) -> float:
        """How many independent cases one case is worth, in judging whether these scores go with the labels.

        It is less than 1 for unequal weights (Kish 1965), and for blocks in which both labels and scores are alike
        (Moulton 1986).
        """
        weights, squares = self.weights, np.sum(residuals**2, axis=1)
        of_weights = min(1, (weights @ squares + 1e-12) / (weights**2 @ squares + 1e-12))
        others = np.sum(np.bincount(self.blocks) ** 2) / len(weights) - 1
        if not others:
            return of_weights

        def inflation(values: np.ndarray) -> np.ndarray:
            """Of the variance of a sum by the blocks, less 1."""
            terms = weights[:, None] * (values - np.average(values, axis=0, weights=weights))
            sums = pd.DataFrame(terms).groupby(self.blocks).sum().to_numpy()
            return np.clip(np.sum(sums**2, axis=0) / (np.sum(terms**2, axis=0) + 1e-300) - 1, 0, others)

        # Held-out scores of noise vary little, so the members that are most alike within blocks set the pace.
        of_scores = np.quantile(inflation(scores.reshape(len(scores), -1)), 0.75)
        return float(of_weights / (1 + inflation(residuals).mean() * of_scores / others))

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


def _kinds(data: Dataset) -> np.ndarray:
    """A number that a bag shares with those whose instances are copies of its own."""
    kinds = data.kinds()
    distinct = np.unique(kinds, return_index=True)[1]
    if len(distinct) > _MOST_DISTINCT * len(kinds):
        return kinds
    some = (data.select(distinct[[k]]).load().features[:_ROWS_TO_LOOK_AT].copy() for k in range(len(distinct)))
    has_few_values = pd.DataFrame(np.vstack(list(islice(some, _BAGS_TO_LOOK_AT)))).nunique().max() <= _FEW_VALUES
    return np.arange(len(kinds)) if has_few_values else kinds


def _connected(kinds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    count = len(kinds)
    links = sparse.coo_array((np.ones(count), (kinds, count + groups)), (2 * count, 2 * count))
    return csgraph.connected_components(links, directed=False)[1][kinds]


def _inner_folds(training: Training, bags: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Deal the groups out, the largest first, each to the fold that has least of its classes."""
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
