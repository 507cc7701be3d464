"""Each instance's state: as the user gives it, or from clusters. Nothing here sees a label."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mi_prob._support.cautions import ONE_AT_A_TIME
from mi_prob._support.checks import check_count, preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import caution_of_spellings, flatten_per_instance, holds_ids, id_text, is_per_instance
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Encoding, Scaling
from mi_prob.batch.sampling import subset_by_weight
from mi_prob.batch.spaces import squared_distances, squash

_USUAL_CLUSTERS, _INSTANCES_PER_CLUSTER = 24, 100
_MOST_STATES = 1000
_MOST_ROWS, _MOST_CELLS = 20_000, 2**22
_EQUAL_PART = 0.25
_N_MARKERS, _LEAST_MARK = 3, 0.25


class Instances:
    """The bags in numeric columns, on the scale on which states are clustered and named."""

    def __init__(self, bags: Bags) -> None:
        self.encoding = Encoding.of(bags)
        self.data = Dataset.of(bags, self.encoding)
        self.scaling: Scaling = self.data.moments.scaling(np.ones(len(bags)))

    def clusters(self, count: int | None, seed: int) -> pd.Categorical:
        """By k-means on a sample to which every bag gives as much, numbered from the largest."""
        data = self.data
        if not self.scaling.inverse_scale.any():
            raise ValueError("No feature varies among the instances, so they have no clusters.")
        count = count or int(np.clip(data.sizes.sum() // _INSTANCES_PER_CLUSTER, 3, _USUAL_CLUSTERS))
        order = np.argsort(data.sort_keys(self.scaling), kind="stable")
        size = max(10 * count, min(_MOST_ROWS, _MOST_CELLS // data.features.shape[1]))
        chosen = order[
            subset_by_weight(np.repeat(1 / data.sizes, data.sizes)[order], size, np.random.default_rng(seed))
        ]
        # Files are read in their order.
        ascending, places = np.unique(chosen, return_inverse=True)
        points = squash(data.features[ascending][places], self.scaling, np.float32)
        # There may be fewer distinct instances than clusters.
        with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            centres = KMeans(min(count, len(points)), n_init=2, random_state=seed).fit(points).cluster_centers_
        nearest = data.map_blocks(
            lambda block: squared_distances(centres, squash(block.features, self.scaling, np.float32)).argmin(axis=0)
        )
        ranks = np.argsort(-np.bincount(nearest), kind="stable").argsort()[nearest]
        return pd.Categorical.from_codes(ranks, [f"cluster {k + 1}" for k in range(ranks.max() + 1)])

    def sums(self, states: pd.Categorical) -> tuple[np.ndarray, np.ndarray]:
        """Of each state's standardised features, and its size. A last row is for the instances without a state."""
        count = len(states.categories)
        codes = np.where(states.codes < 0, count, states.codes)
        sums = np.zeros((count + 1, self.data.features.shape[1]))
        for bags, block in self.data.in_blocks():
            own = codes[self.data.offsets[bags][0] : self.data.ends[bags][-1]]
            members = sparse.csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (count + 1, len(own)))
            sums += members @ self.scaling.apply(block.features)
        return sums, np.bincount(codes, minlength=count + 1)[:, None]

    def markers(self, sums: np.ndarray, sizes: np.ndarray, without: str | None) -> list[str]:
        """For each state, the features whose means differ most from the other instances', in standard deviations."""
        gaps = (sums / np.maximum(sizes, 1) - (sums.sum(axis=0) - sums) / (sizes.sum() - sizes))[:-1]
        names = np.array(self.encoding.features.encoded_names)
        if without is not None:
            gaps[:, np.char.startswith(names, f"{without}=") | (names == without)] = 0
        return [_in_words(names, own) for own in gaps]


def votes_of_clusters(centres: np.ndarray) -> np.ndarray:
    """For the choice of the stable states. k-means cuts a large population into many clusters, which share a vote.

    A part stays equal, so that one large population still outvotes one small one.
    """
    distances = squared_distances(centres, centres)
    # Half of the pairs may lie within one population.
    reach = np.quantile(distances, 0.75) / 3
    shared = 1 / np.exp(-distances / (reach or 1)).sum(axis=1)
    return _EQUAL_PART / len(centres) + (1 - _EQUAL_PART) * shared / shared.sum()


def are_clusters(states: Any) -> bool:
    return states is None or isinstance(states, Integral)


def _in_words(names: np.ndarray, gaps: np.ndarray) -> str:
    chosen = [k for k in np.argsort(-np.abs(gaps), kind="stable")[:_N_MARKERS] if abs(gaps[k]) >= _LEAST_MARK]
    return ", ".join(f"{names[k]} {'high' if gaps[k] > 0 else 'low'}" for k in chosen)


def states_of(states: Any, bags: Bags, instances: Instances, seed: int) -> pd.Categorical:
    """One per instance, in the bags' order. Every category occurs."""
    if are_clusters(states):
        count = None if states is None else check_count(states, "As a number of clusters, states", least=2)
        _check_number(count or 2)
        found = instances.clusters(count, seed)
    else:
        found = pd.Categorical(_given(states, bags)).remove_unused_categories()
        found = found.remove_categories(found.categories[found.categories.isin([""])])
        if found.categories.dtype.kind == "f" and (found.categories % 1).any():
            raise ValueError("The states hold fractions, and must be names or whole numbers.")
        caution_of_spellings(found.categories, "The states have names")
    _check_number(len(found.categories))
    return found


def _check_number(count: int) -> None:
    if not 2 <= count <= _MOST_STATES:
        raise ValueError(
            f"The instances must fall into 2 to {_MOST_STATES:,} states, such as cell types, but they have {count:,}."
        )


def _given(states: Any, bags: Bags) -> Any:
    if isinstance(states, str):
        return _feature(bags, states)
    states = as_pandas(states)
    if isinstance(states, pd.DataFrame):
        raise ValueError(f"states takes one column, and got a table of {preview(states.columns)}.")
    if not np.iterable(states):
        raise ValueError(
            f"states takes a state per instance, a feature's name or a number of clusters; got {states!r}."
        )
    if isinstance(states, Mapping) or is_per_instance(states):
        return flatten_per_instance(states, bags, "states", object)
    if isinstance(states, pd.Series) and bags.instance_ids is not None:
        are_numbers = np.asarray(bags.instance_ids).dtype.kind in "iu"
        if holds_ids(states.index) or (are_numbers and not isinstance(states.index, pd.RangeIndex)):
            return _by_instance_id(states, bags)
    if len(states) != (count := bags.sizes.sum()):
        raise ValueError(f"Got {len(states):,} states for {count:,} instances; give one per instance.")
    if bags._rows_were_moved:
        raise ValueError(
            "The instances are no longer in the order of their table, so states cannot be matched by position. Give a "
            'Series whose index holds their names, such as adata.obs["cell_type"], or the name of a nominal feature. '
            "For states in the order of bags.instances, pass bags.split(states)."
        )
    return states.array if isinstance(states, pd.Series) else states


def _feature(bags: Bags, name: str) -> Any:
    if name not in bags.feature_names:
        raise ValueError(f"states names no feature: {name!r}. The nominal ones are {preview(bags.levels) or 'none'}.")
    values = np.concatenate([own[:, bags.feature_names.index(name)] for own in bags])
    codes = np.where(np.isnan(values), -1, values)
    if name in bags.levels:
        return pd.Categorical.from_codes(codes.astype(int), bags.levels[name])
    if (codes % 1).any():
        raise ValueError(f"The feature {name!r} holds fractions, and states are names or whole numbers.")
    return pd.Series(values).astype("Int64").array


def _by_instance_id(states: pd.Series, bags: Bags) -> Any:
    wanted = pd.Index(bags.instance_ids)
    given = states.index
    if given.dtype.kind != wanted.dtype.kind:
        wanted, given = wanted.map(id_text), given.map(id_text)
    if given.equals(wanted):
        return states.array
    if given.has_duplicates or wanted.has_duplicates:
        raise ValueError("The instances' names repeat, so states cannot be matched by them. Give one array per bag.")
    places = given.get_indexer(wanted)
    if (places < 0).any():
        raise ValueError(
            f"The states' index lacks {np.sum(places < 0):,} of the {len(wanted):,} instances, such as "
            f"{preview(wanted[places < 0][:3])}. It holds {preview(given[:3])}."
        )
    return states.array[places]
