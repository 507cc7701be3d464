"""The training bags with their copies merged, and the groups and folds in which they are held out."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from mi_prob.batch import Dataset, Fold
from mi_prob.batch.sampling import draw_by_weight
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.estimators.training import Training

_FOLDS = 5
_FEWEST_BAGS = 4
# Bags of features with few values, such as nominal ones, are often equal without being copies.
_MOST_DISTINCT = 0.25
_FEW_VALUES = 10
_BAGS_TO_LOOK_AT = 20
_ROWS_TO_LOOK_AT = 1000


class DistinctBags(NamedTuple):
    """Each stands for a bag and its exact copies."""

    training: Training
    """Of all bags with a positive weight, copies included."""
    fold: Fold
    """Its weights are relative: they add up to the number of distinct bags."""
    sort_keys: np.ndarray
    """Of each instance in `training`."""
    positions: np.ndarray
    """Of the distinct bags in `training`, in an order that follows only their contents and the seed."""
    weights: np.ndarray
    """Of the distinct bags; their mean is 1."""
    groups: np.ndarray
    """0, 1, ... per distinct bag: the user's groups, joined where bags have the same instances."""
    held_out_in: np.ndarray
    """The inner fold of each bag in `training`."""
    used: np.ndarray
    """Where the bags in `training` lie among all that were given."""
    working_sets: WorkingSets | None

    @classmethod
    def of(cls, training: Training, fold: Fold, rng: np.random.Generator) -> DistinctBags:
        used = np.flatnonzero(fold.weights)
        sets = training.working_sets
        if len(used) < len(fold.weights):
            given = None if training.groups is None else training.groups[used]
            training = Training.of(training.bags[used], training.encoding, training.outcome, training.y[used], given)
            fold = fold._replace(weights=fold.weights[used])
        data = training.data
        kinds = _kinds(data)
        first, copy_of = find_copies(kinds, training.y, data.covariates)
        # Dividing by the largest first makes equal weights exactly 1.
        relative = fold.weights / fold.weights.max()
        relative *= len(first) / relative.sum()
        if not np.array_equal(relative, fold.weights):
            fold = training.weighted(relative)
        sort_keys = data.sort_keys(fold.features)
        by_contents = np.lexsort((data.sizes[first], data.sum_per_bag(sort_keys)[first].round(6)))
        order = by_contents[rng.permutation(len(first))]
        positions = first[order]
        weights = np.bincount(copy_of, fold.weights)[order]
        groups = pd.factorize(_joined_groups(kinds, training.groups)[positions])[0]
        held_out_in = _inner_folds(training, positions, groups)[np.argsort(order)][copy_of]
        return cls(training, fold, sort_keys, positions, weights / weights.mean(), groups, held_out_in, used, sets)

    def among(self, count: int, values: np.ndarray) -> np.ndarray:
        """A value for each of the bags that were given, with 0 for those of no weight."""
        return np.bincount(self.used, values, count)

    @property
    def covariates(self) -> np.ndarray:
        """Standardised."""
        return self.fold.covariates.apply(self.training.data.covariates[self.positions])

    def sample_instances(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Instances in random order, and their shares. Each distinct bag has its own chance, whatever its size."""
        data = self.training.data
        rank = np.full(len(data.sizes), -1)
        rank[self.positions] = np.arange(len(self.positions))
        owners = np.repeat(rank, data.sizes)
        rows = np.lexsort((self.sort_keys, owners))[np.count_nonzero(owners < 0) :]
        chance = (self.weights / data.sizes[self.positions])[owners[rows]]
        drawn = draw_by_weight(chance, count, rng)
        shares = chance[drawn] if len(drawn) == len(rows) else np.ones(count)
        # Files are read in their order.
        ascending, places = np.unique(rows[drawn], return_inverse=True)
        return data.features[ascending][places], shares / shares.sum()


def find_copies(kinds: np.ndarray, y: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of bags with equal instances, labels and covariates, and each bag's set."""
    keys = np.column_stack([kinds, y, np.nan_to_num(covariates)])
    _, first, copy_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return first, copy_of.ravel()


def _kinds(data: Dataset) -> np.ndarray:
    """A number that a bag shares with those whose instances are copies of its own."""
    kinds = data.kinds()
    distinct = np.unique(kinds, return_index=True)[1]
    if len(distinct) > _MOST_DISTINCT * len(kinds):
        return kinds
    some = (data.select(distinct[[k]]).load().features[:_ROWS_TO_LOOK_AT].copy() for k in range(len(distinct)))
    has_few_values = pd.DataFrame(np.vstack(list(islice(some, _BAGS_TO_LOOK_AT)))).nunique().max() <= _FEW_VALUES
    return np.arange(len(kinds)) if has_few_values else kinds


def _joined_groups(kinds: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    count = len(kinds)
    codes = np.arange(count) if groups is None else pd.factorize(groups)[0]
    links = sparse.coo_array((np.ones(count), (kinds, count + codes)), (2 * count, 2 * count))
    return csgraph.connected_components(links, directed=False)[1][kinds]


def _inner_folds(training: Training, positions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Deal the groups out, the largest first, each to the fold that has least of its classes."""
    if len(positions) < _FEWEST_BAGS or not groups.max():
        raise ValueError(
            f"The stack judges its members on held-out bags, so it needs at least {_FEWEST_BAGS} different bags and "
            f"2 groups; got {len(positions)} and {groups.max() + 1}. Use one model, such as MIPrototypes."
        )
    strata = training.outcome.strata(training.y)
    counts = pd.crosstab(groups, np.zeros(len(positions)) if strata is None else strata.codes[positions]).to_numpy()
    loads = np.zeros((min(_FOLDS, len(counts)), counts.shape[1]), int)
    fold_of = np.empty(len(counts), int)
    for group in np.argsort(-counts.sum(axis=1), kind="stable"):
        fold_of[group] = np.lexsort((loads.sum(axis=1), loads @ counts[group]))[0]
        loads[fold_of[group]] += counts[group]
    return fold_of[groups]
